//! Maps along some of a mesh's axes, the check of their results, and explicit axes.

use tracelo::sharding::{
    AxisType, ShardMap, all_gather, all_to_all, axis_index, pmax, ppermute, psum, psum_scatter,
};

use super::*;

#[test]
fn maps_nest_and_are_differentiated_and_mapped() {
    let (x, w) = (noise(0, &[8, 6]), noise(1, &[3]));
    let nested = |(x, w): &(Array, Array)| {
        let inner = shard_map(|x: &Array| psum(&(x * w).sin(), "y"), &grid(), spec![None, "y"], spec![]);
        let outer = |x: &Array| psum(&inner(&with_sharding_constraint(x, &columns())).exp(), "x");
        ShardMap::new(&grid(), spec!["x"], spec![]).manual_axes("x").of(outer)(x)
    };
    let whole = |(x, w): &(Array, Array)| (x.reshape([4, 2, 2, 3]) * w).sin().sum(2).exp().sum(0);
    let all = |f: &dyn Fn(&(Array, Array)) -> Array| {
        let at = (x.clone(), w.clone());
        (f(&at), grad(|it| f(it).cos().sum(..))(&at), vmap(f)(&at.map_leaves(|it| stack([it, &-it], 0))))
    };
    assert_close(&all(&nested), &all(&whole));
}

fn columns() -> Sharding {
    grid().sharding(spec![None, "y"]).unwrap()
}

#[test]
fn a_map_may_use_only_its_own_axes() {
    let x = counting(&[8, 2]);
    let along_x = |f: &dyn Fn(&Array) -> Array| {
        ShardMap::new(&grid(), spec!["x"], spec!["x"]).manual_axes("x").of(f)(&x).check().map(drop)
    };
    says(along_x(&|x| psum(x, "y")), &["\"y\"", "not manual"]);
    says(
        along_x(&shard_map(Array::clone, &grid(), spec!["x"], spec!["x"])),
        &["\"x\"", "does not make manual"],
    );
    says(
        along_x(&ShardMap::new(&grid(), spec![], spec![]).manual_axes("x").of(Array::clone)),
        &["manual already"],
    );
    says(along_x(&shard_map(Array::clone, &line(&devices(8)), spec![], spec![])), &["mesh of the outer"]);
    says(along_x(&|x| with_sharding_constraint(x, &grid().sharding(spec!["x"]).unwrap())), &["manual here"]);
}

#[test]
fn a_result_declared_replicated_must_be_so() {
    // Each body gets rows that differ along x alone, and whether its result is the same along x, and along y.
    let cases: [(Function, [bool; 2]); 16] = [
        (Array::clone, [false, true]),
        (|x| x.zeros_like() + 1, [true, true]),
        (|x| psum(x, "x").sin(), [true, true]),
        (|x| psum(x, "y"), [false, true]),
        (|x| psum(x, "x") + axis_index("y"), [true, false]),
        (|x| pmax(&(x + axis_index("y")), ("y", "x")), [true, true]),
        (|x| all_gather(x, "x", 0), [true, true]),
        (|x| psum_scatter(&psum(x, "x"), "y", 1), [true, false]),
        (|x| all_to_all(&psum(x, "x"), "x", 1, 0), [false, true]),
        (|x| ppermute(&psum(x, "x"), "y", &[(0, 1)]), [true, false]),
        (|x| ppermute(x, "y", &[(0, 1), (1, 0)]), [false, true]),
        (|x| jit(|x: Array| (psum(&x, "x"), x)).apply(x.clone()).0, [true, true]),
        (|x| fori_loop(0, 2, (x.zeros_like(), x.zeros_like()), |_, (_, b)| (b, x.clone())).0, [false, true]),
        (
            |x| fori_loop(0, 2, (x.zeros_like(), x.clone()), |_, (a, b)| (a + psum(&b, "x"), b * 2)).0,
            [true, true],
        ),
        (|x| fori_loop(0, axis_index("y"), x.zeros_like(), |_, a| a + 1), [true, false]),
        (|x| cond(x.sum(..).gt(50), || x.zeros_like(), || x.zeros_like() + 1), [false, true]),
    ];
    let x = counting(&[8, 4]);
    for (number, (body, expected)) in cases.into_iter().enumerate() {
        let each =
            shard_map(|x| body(x).expand_dims(0).expand_dims(0), &grid(), spec!["x"], spec!["x", "y"])(&x);
        for (axis, (name, other)) in [("x", "y"), ("y", "x")].into_iter().enumerate() {
            let is_same = each.max(axis).equal(each.min(axis)).all(..).item::<bool>().unwrap();
            assert_eq!(is_same, expected[axis], "{number} along {name}");
            let result = ShardMap::new(&grid(), spec!["x"], spec![other]).of(body)(&x);
            if is_same {
                result.check().unwrap();
            } else {
                says(result.check(), &["result 0", &format!("{name:?}"), file!()]);
            }
        }
    }
}

#[test]
fn along_an_explicit_axis_data_moves_only_when_asked() {
    let mesh = grid().with_axis_types(&[AxisType::Explicit, AxisType::Auto]).unwrap();
    let whole = noise(0, &[8, 8]);
    let [rows, columns, automatic] =
        [spec!["x"], spec![None, "x"], spec!["y"]].map(|it| put(&whole, &mesh, it));
    assert_eq!((&rows * 2).sharding().unwrap(), rows.sharding().unwrap());
    assert_close(&(rows.sum(0), automatic.flip(0)), &(whole.sum(0), whole.flip(0)));
    says((&rows * 2).flip(0).check(), &["stablehlo.reverse", "explicit", "\"x\"", file!()]);
    says((&rows + &columns).check(), &["stablehlo.add", "operand 1", "explicit"]);
    let asked = jit(|(a, b): (Array, Array)| {
        with_sharding_constraint(&a.matmul(&whole), &columns.sharding().unwrap()) + b
    });
    assert_close(&asked.call((rows, columns.clone())).unwrap(), &(whole.matmul(&whole) + &whole));
}

#[test]
fn an_inner_map_may_sum_over_the_outer_axes_too() {
    let mesh = Mesh::new(&devices(4), [2, 2], &["x", "y"]).unwrap();
    let nested = |f: &dyn Fn(&Array) -> Array| {
        let inner = shard_map(f, &mesh, spec!["y"], spec![]);
        let outer = ShardMap::new(&mesh, spec!["x"], spec![]).manual_axes("x").of(inner);
        outer(&Array::from([1f32, 2.0, 3.0, 4.0])).to_vec::<f32>()
    };
    assert_eq!(nested(&|x| psum(x, ("x", "y"))).unwrap(), [10.0]);
    // The slope of Σ (w x)² at w = 3 is 6 Σ x².
    let slope =
        |x: &Array| grad(|w: &Array| psum(&(w * x).square().sum(..), ("x", "y")))(&Array::from([3f32]));
    assert_eq!(nested(&slope).unwrap(), [180.0]);
    crate::support::says(nested(&|x| psum(x, "x")), &["may differ", "\"y\""]);
    crate::support::says(nested(&|x| psum(x, "y")), &["may differ", "\"x\""]);
}

#[test]
fn a_mapped_branch_is_differentiated_through_devices_that_do_not_take_it() {
    let (mesh, x) = (line(&devices(2)), Array::from([1f32, -1.0]));
    // Only the first device takes the branch, so the loss is what `fetch` gives there.
    let slopes = |fetch: &dyn Fn(&Array) -> Array| {
        let body = |(w, x): &(Array, Array)| {
            psum(&vmap(|r: &Array| cond(r.gt(0), || fetch(w).sum(..) * r, || r.zeros_like()))(x).sum(..), "x")
        };
        let loss = |w: &Array| shard_map(body, &mesh, spec!["x"], spec![])(&(w.clone(), x.clone()));
        grad(loss)(&Array::from([1f32, 1.0])).to_vec::<f32>().unwrap()
    };
    assert_eq!(slopes(&|w| all_gather(w, "x", 0)), [1.0, 1.0]);
    assert_eq!(slopes(&|w| psum(&w.square(), "x")), [2.0, 2.0]);
    assert_eq!(slopes(&|w| ppermute(w, "x", &[(0, 1), (1, 0)])), [0.0, 1.0]);
}
