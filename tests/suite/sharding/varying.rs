//! Derivatives inside a map, against the same formulas on whole arrays.

use tracelo::sharding::{ShardMap, axis_index, pmax, pmean, psum, pvary};

use super::*;

fn on_rows<Out: Tree>(f: impl Fn(&Array) -> Out, out: PartitionSpec, x: &Array) -> Out {
    shard_map(f, &grid(), spec!["x"], out)(x)
}

#[test]
fn a_data_parallel_step_has_the_gradient_of_the_whole_batch() {
    let (x, w) = (noise(0, &[8, 3]), noise(1, &[3]));
    let loss = |w: &Array, x: &Array| x.matmul(w).tanh().square().mean(..);
    let step = |w: &Array, x: &Array| value_and_grad(|w: &Array| pmean(&loss(w, x), "x"))(w);
    let whole = value_and_grad(|w: &Array| loss(w, &x))(&w);
    assert_close(&on_rows(|x| step(&w, x), spec![], &x), &whole);
    let passed = ShardMap::new(&grid(), [spec![], spec!["x"]], spec![]).unchecked();
    assert_close(&passed.of(|(w, x): &(Array, Array)| step(w, x))(&(w.clone(), x.clone())), &whole);

    // One trace must not serve both a shared argument and one of the device's own.
    let local = jit(|(w, x): (Array, Array)| grad(|w: &Array| loss(w, &x))(&w));
    let both = |x: &Array| {
        let [summed, own] = [w.clone(), pvary(&w, "x")].map(|w| local.apply((w, x.clone())));
        (summed / 4, pmean(&own, "x"))
    };
    assert_close(&on_rows(both, spec![], &x), &(whole.1.clone(), whole.1));
}

#[test]
fn a_shared_result_counts_once() {
    let x = noise(0, &[8]);
    assert_close(&on_rows(grad(|x: &Array| psum(&x.square().sum(..), "x")), spec!["x"], &x), &(2 * &x));
    let peak = on_rows(grad(|x: &Array| pmax(&x.max(..), "x").exp()), spec!["x"], &x);
    assert_close(&peak, &grad(|x: &Array| x.max(..).exp())(&x));
    let spread = |x: &Array| linear_transpose(|x: &Array| psum(x, "x"), x)(&psum(x, "x"));
    assert_close(&on_rows(spread, spec!["x"], &x), &x.reshape([4, 2]).sum(0).tile(4));
    let misfit = on_rows(|x| vjp(|x: &Array| psum(x, "x"), x).1(x), spec!["x"], &x);
    says(misfit.check(), &["cotangent 0", "\"x\"", "pvary"]);
}

#[test]
fn a_result_that_differs_between_devices_is_refused() {
    says(on_rows(|x| x.sum(..), spec![], &counting(&[8])).check(), &["result 0", "\"x\""]);
}

#[test]
fn devices_that_take_unequal_numbers_of_steps_sum_their_gradients() {
    let w = noise(0, &[2]);
    let steps = |count: Array, w: &Array| fori_loop(0, count, w.clone(), |_, h| (h * w).sin()).sum(..);
    let whole =
        grad(|w: &Array| (0..4).fold(Array::from(0f64), |sum, count| sum + steps(count.into(), w)))(&w);
    let local = |w: &Array| psum(&steps(axis_index("x"), w), "x");
    assert_close(&shard_map(grad(local), &grid(), spec![], spec![])(&w), &whole);
    assert_close(&grad(shard_map(local, &grid(), spec![], spec![]))(&w), &whole);
}

#[test]
fn a_backward_pass_may_sum_a_shared_cotangent_or_leave_that() {
    let (x, w) = (noise(0, &[8]), noise(1, &[2]));
    let forward = |(w, x): &(Array, Array)| ((w * x, w.sin()), (w.clone(), x.clone()));
    let whole = grad(|w: &Array| (w * x.reshape([4, 2])).exp().sum(..) + w.sin().sum(..))(&w);
    for sums in [true, false] {
        let backward = |(w, x): &(Array, Array), (own, shared): &(Array, Array)| {
            (if sums { psum(&(own * x), "x") } else { own * x } + shared * w.cos(), own * w)
        };
        let loss = |w: &Array, x: &Array| {
            let (own, shared) = custom_vjp(forward, backward)(&(w.clone(), x.clone()));
            psum(&own.exp().sum(..), "x") + shared.sum(..)
        };
        assert_close(&on_rows(|x| grad(|w: &Array| loss(w, x))(&w), spec![], &x), &whole);
        assert_close(&grad(|w: &Array| on_rows(|x| loss(w, x), spec![], &x))(&w), &whole);
    }
}

#[test]
fn a_solve_of_each_devices_own_system_is_differentiated_in_a_shared_side() {
    let (x, b) = (noise(0, &[8]) + 3, noise(1, &[2]));
    let solved = |b: &Array, x: &Array| {
        let divide = |_: &dyn Fn(&Array) -> Array, b: &Array| b / x;
        lax::custom_linear_solve(|u: &Array| u * x, b, divide, divide).sin().sum(..)
    };
    let slopes = on_rows(|x| grad(|b: &Array| psum(&solved(b, x), "x"))(&b), spec![], &x);
    assert_close(&slopes, &grad(|b: &Array| (b / x.reshape([4, 2])).sin().sum(..))(&b));
}

#[test]
fn a_carry_cannot_come_to_vary_under_a_derivative_that_took_it_for_shared() {
    let (x, start) = (noise(0, &[8]), zeros(2, DType::F64));
    let slope = jit(|(c, x): (Array, Array)| grad(|c: &Array| (c * &x).sum(..))(&c));
    let step = |c: Array, x: &Array| &c + x + slope.apply((c, x.clone()));
    says(on_rows(|x| fori_loop(0, 2, start.clone(), |_, c| step(c, x)), spec!["x"], &x).check(), &["pvary"]);
    says(
        on_rows(|x| scan_steps(start.clone(), 2, |c| (step(c, x), ())), spec!["x"], &x).0.check(),
        &["pvary"],
    );
    let own = on_rows(|x| fori_loop(0, 2, pvary(&start, "x"), |_, c| step(c, x)), spec!["x"], &x);
    assert_close(&own, &(4 * &x));

    // A derivative that does not communicate is right either way.
    let drift = |c: Array, x: &Array| x + grad(|c: &Array| c.sin().sum(..))(&c);
    let drifted = on_rows(|x| fori_loop(0, 2, start.clone(), |_, c| drift(c, x)), spec!["x"], &x);
    assert_close(&drifted, &(&x + (&x + 1).cos()));
}

/// JAX's `pmap` gives these values.
#[test]
fn the_rows_of_a_pmap_share_nothing() {
    let (x, w) = (noise(0, &[4]), Array::from(2f64));
    let slopes = |x: &Array| (grad(|w: &Array| w * x)(&w), grad(|x: &Array| psum(&x.square(), "i"))(x));
    assert_close(&pmap(slopes, "i", &devices(4))(&x), &(x.clone(), 8 * &x));
}
