//! `shard_map`, `pmap` and the collectives, against the same formulas on whole arrays.

use tracelo::sharding::{
    all_gather, all_to_all, axis_index, pmax, pmean, pmin, ppermute, psum, psum_scatter,
};

use super::*;

/// An [8, 8] array as its 4 blocks of rows.
fn blocks(x: &Array) -> Array {
    x.reshape([4, 2, 8])
}

#[test]
fn collectives_compute_differentiate_and_map() {
    let cases: [(Function, PartitionSpec, Function); 9] = [
        (|x| psum(x, "x"), spec![], |x| blocks(x).sum(0)),
        (|x| pmean(x, ("y", "x")), spec![], |x| blocks(x).mean(0)),
        (|x| pmax(x, "x"), spec![], |x| blocks(x).max(0)),
        (|x| pmin(x, "x") * x, spec!["x"], |x| blocks(x).min(0).tile([4, 1]) * x),
        (|x| all_gather(x, "x", 0), spec![], Array::clone),
        (|x| psum_scatter(x, "x", 1), spec![None, "x"], |x| blocks(x).sum(0)),
        (|x| all_to_all(x, "x", 1, 0), spec![None, "x"], Array::clone),
        (
            |x| ppermute(x, "x", &[(0, 1), (1, 2), (2, 3)]),
            spec!["x"],
            |x| x.get(..6).pad(&[(2, 0), (0, 0)], 0),
        ),
        (|x| x * axis_index("x"), spec!["x"], |x| x * (arange(0..4).repeat(2, 0)).expand_dims(1)),
    ];
    let (x, w) = (noise(0, &[8, 8]), noise(1, &[8, 8]));
    for (local, out, whole) in cases {
        let all = |f: &dyn Fn(&Array, &Array) -> Array| {
            let loss = |(x, w): &(Array, Array)| f(x, w).sin().sum(..);
            let (both, batch) = ((x.clone(), w.clone()), stack([&x, &w], 0));
            let second = grad(|both: &(Array, Array)| grad(loss)(both).0.square().sum(..));
            (
                jvp(|x: &Array| f(x, &w), &x, &w),
                grad(loss)(&both),
                second(&both),
                vmap(|x: &Array| f(x, &w))(&batch),
            )
        };
        let mapped = |x: &Array, w: &Array| {
            shard_map(|x: &Array| local(&x.matmul(w).tanh()).exp(), &grid(), spec!["x"], out.clone())(x)
        };
        assert_close(&all(&mapped), &all(&|x, w| whole(&x.matmul(w).tanh()).exp()));
    }
}

#[test]
fn collectives_work_in_loops_and_jitted_functions() {
    let (x, total) = (noise(0, &[8, 3]), jit(|x: Array| psum(&x.sum(..), "x")));
    let whole = |x: &Array| fori_loop(0, 3, x.clone(), |_, x| (&x * x.sum(..)).sin());
    for mesh in [line(&devices(4)), grid()] {
        let local = |x: &Array| fori_loop(0, 3, x.clone(), |_, x| (&x * total.apply(x.clone())).sin());
        let mapped = shard_map(local, &mesh, spec!["x"], spec!["x"]);
        assert_close(&value_and_grad(|x| mapped(x).sum(..))(&x), &value_and_grad(|x| whole(x).sum(..))(&x));
    }
}

#[test]
fn many_more_devices_than_cores_serve_several_callers() {
    let mesh = line(&devices(48));
    let total = jit(|x: Array| shard_map(|x: &Array| psum(x, "x"), &mesh, spec!["x"], spec![])(&x));
    let call = |shift: f32| {
        assert_eq!(values(&total.call(counting(&[48]) + shift).unwrap()), [1128.0 + 48.0 * shift])
    };
    std::thread::scope(|scope| (0..3).for_each(|shift| drop(scope.spawn(move || call(shift as f32)))));
}

#[test]
fn pmap_puts_each_row_on_its_device() {
    let order: Vec<Device> = devices(4).into_iter().rev().collect();
    let (x, rows) = (counting(&[4, 16]), line(&order).sharding(spec!["x"]).unwrap());
    let y = pmap(|row: &Array| row - pmean(row, "i"), "i", &order)(&put(&x, &line(&devices(4)), spec!["x"]));
    assert!(y.is_committed() && y.sharding().unwrap().is_equivalent_to(&rows, 2));
    assert_eq!(values(&y), values(&(&x - x.mean(0))));
    says(pmap(Array::clone, "i", &order[..3])(&x).check(), &["3 devices", "f32[4,16]"]);
    let x = noise(0, &[4, 2]);
    let slope = grad(|x: &Array| pmap(|row: &Array| psum(row, "i") * row, "i", &order)(x).sum(..))(&x);
    assert_close(&slope, &(2 * x.sum(0).broadcast_to([4, 2])));
}

#[test]
fn misuse_is_an_error() {
    let (x, mesh) = (counting(&[8]), grid());
    let inside =
        |f: &dyn Fn(&Array) -> Array| shard_map(f, &mesh, spec!["x"], spec!["x"])(&x).check().map(drop);
    says(psum(&x, "x").check(), &["\"x\"", "only inside `shard_map`"]);
    says(inside(&|x| psum(x, "z")), &["no axis \"z\""]);
    says(inside(&|x| ppermute(x, "y", &[(0, 2)])), &["(0, 2)", "2 devices"]);
    says(inside(&|x| psum_scatter(x, "x", 0)), &["4 parts"]);
    says(inside(&|x| x.sum(..)), &["1 entries", "0 axes"]);
    says(inside(&shard_map(Array::clone, &mesh, spec![], spec![])), &["nested"]);
    says(
        shard_map(Array::clone, &mesh, spec!["x"], spec![])(&counting(&[6])).check(),
        &["argument 0", "extent 6"],
    );
}

#[test]
fn devices_that_part_ways_fail_instead_of_hanging() {
    let lonely = |x: &Array| cond(axis_index("x").equal(0), || psum(x, "x"), || x.clone());
    says(
        shard_map(lonely, &grid(), spec!["x"], spec!["x"])(&counting(&[8])).check(),
        &["no device is going to send"],
    );
}
