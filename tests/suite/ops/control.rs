use tracelo::prelude::*;

/// An exponential whose custom rule calls the function itself.
fn custom_exp(x: &Array) -> Array {
    custom_jvp(|x: &Array| x.exp(), |x, _, dx| custom_exp(x) * dx)(x)
}

fn custom_product(x: &Array, y: &Array) -> Array {
    let forward = |(x, y): &(Array, Array)| (x.sin() * y, (x.cos() * y, x.sin()));
    custom_vjp(forward, |(by_x, by_y), t| (by_x * t, by_y * t))(&(x.clone(), y.clone()))
}

cases! {
    branch(x: Real [3], y: Real [3], p: Real []) => cond(p.gt(0), || x.sin() * p, || y.exp() * y.matmul(x)), "np.sin(x) * p if p > 0 else np.exp(y) * (y @ x)";
    branch_with_nan(x: Real []) => cond(x.gt(0), || x.sqrt(), || (-x).sqrt()), "np.sqrt(abs(x))";
    constant_branch(x: Real [3], p: Int []) => cond(p.lt(0), || x.square(), || x.ones_like()), "x * x if p < 0 else np.ones(3)";
    switching(x: Real [3], i: Int []) => switch(i + 2, &[&|| x.sin(), &|| x.sort(0) * x, &|| x.cumsum(0)]), "[np.sin(x), np.sort(x) * x, x.cumsum()][np.clip(i + 2, 0, 2)]";
    counted_loop(x: Real [3], y: Real [3]) => fori_loop(1, 4, x.clone(), |i, x| (x * y).sin() + i), "iterate(lambda x, i: np.sin(x * y) + i, x, range(1, 4))";
    loop_of_no_steps(x: Real [3]) => fori_loop(2, 2, x.sin(), |_, x| x.square()), "np.sin(x)";
    countdown(x: Real [3]) => while_loop((Array::from(7), x.clone()), |(i, _)| i.ge(1), |(i, x)| (i - 3, x.cos() * 2)).1, "iterate(lambda x, _: np.cos(x) * 2, x, range(3))";
    #[no_grad] unbounded_loop(x: Unit [], y: Unit []) => while_loop(x.clone(), |x| x.lt(9), |x| x * (1 + y)), "iterate(lambda x, _: x * (1 + y) if x < 9 else x, x, range(99))";
    #[no_grad] traced_bound(x: Real [2], n: Int []) => fori_loop(-2, n, x.clone(), |_, x| x.sin()), "iterate(lambda x, _: np.sin(x), x, range(-2, n))";
    swapping_carries(x: Real [2], y: Real [2]) => fori_loop(0, 3, [x.clone(), x.ones_like(), x.zeros_like(), y.clone()], |_, [a, b, c, y]| [c.cos(), a * &y, b, y])[0].clone(),
        "np.cos(x * y)";
    updates_in_a_loop(x: Real [4]) => fori_loop(1, 4, x.clone(), |i, x| x.at(i).add(x.get(i - 1).sin())), "scan(lambda c, v: (v + np.sin(c),) * 2, 0, x)[1]";
    recurrence(h: Real [3], w: Real [3, 3], xs: Real [4, 3]) => { let (h, ys) = scan(h.clone(), xs, |h, x| ((h.matmul(w) + &x).tanh(), h * x)); ys + h },
        "sum(scan(lambda h, x: (np.tanh(h @ w + x), h * x), h, xs))";
    steps(x: Real [2]) => scan_steps(x.clone(), 3, |x| (x.sin(), x)).1, "scan(lambda x, _: (np.sin(x), x), x, range(3))[1]";
    nested_loops(xs: Real [3, 2], w: Real []) => scan(w.clone(), xs, |c, row| (scan(c, &row, |c, x| (cond(x.gt(0), || (&c * &x).sin(), || &c * w), ())).0, ())).0,
        "iterate(lambda c, x: np.sin(c * x) if x > 0 else c * w, w, xs.ravel())";
    nested_jit(x: Real [3], y: Real [3]) => { let inner = jit(|x: Array| x.sin() * y); inner.apply(inner.apply(x.clone())) }, "np.sin(np.sin(x) * y) * y";
    barrier(x: Real [3]) => lax::optimization_barrier(&x.sin()) * x, "np.sin(x) * x";

    checkpointed(x: Real [3], y: Real [3]) => checkpoint(|x: &Array| (x.sin() * y).cos())(x), "np.cos(np.sin(x) * y)";
    checkpointed_steps(xs: Real [3, 2]) => scan(xs.get(0), xs, |c, x| (checkpoint(|c: &Array| (c * &x).sin())(&c), ())).0, "iterate(lambda c, x: np.sin(c * x), xs[0], xs)";
    jvp_rule(x: Real [3]) => custom_jvp(|x: &Array| stop_gradient(x).tanh(), |_, y, dx| (1 - y * y) * dx)(x), "np.tanh(x)";
    recursive_rule(x: Real [3]) => custom_exp(x), "np.exp(x)";
    rule_with_a_loop(x: Real [3]) => {
        let iterate = |x: &Array| fori_loop(0, 3, x.clone(), |_, x| x.sin());
        custom_jvp(iterate, |x, _, dx| jvp(iterate, x, dx).1)(x)
    }, "np.sin(np.sin(np.sin(x)))";
    #[reverse_only] vjp_rule(x: Real [3], y: Real [3]) => custom_product(x, y), "np.sin(x) * y";
    #[reverse_only] vjp_rule_in_a_loop(x: Real [3], y: Real [3]) => fori_loop(0, 2, x.clone(), |_, x| custom_product(&x, y)), "np.sin(np.sin(x) * y) * y";
    #[no_grad] stopped(x: Real [3]) => grad(|x: &Array| (x * stop_gradient(x)).sum(..))(x), "x";
    #[no_grad] clipped_gradient(x: Real [5]) => grad(|x: &Array| custom_vjp(|x: &Array| (x.clone(), ()), |(), t| t.clip(-1, 1))(x).square().sum(..))(x), "np.clip(2 * x, -1, 1)";

    mapped_axes(x: Real [2, 3], y: Real [2]) => vmap_axes(|(x, y): &(Array, Array)| x * y.sum(..), (-1, None), 1)(&(x.clone(), y.clone())), "x * y.sum()";
    nested_maps(x: Real [2], y: Real [3]) => vmap(|x: &Array| vmap(|y: &Array| x.atan2(y))(y))(x), "np.arctan2(x[:, None], y)";
    gradient_of_mapped_branch(x: Real [6], w: Real []) => vmap(|x: &Array| cond(x.gt(0), || w * x.log(), || x.square()))(x), "np.where(x > 0, w * np.log(abs(x)), x * x)";
    forward_jacobian(x: Real [2, 3]) => jacfwd(|x: &Array| x.sin().sum(0))(x), "np.eye(3)[:, None] * np.cos(x)";
    reverse_jacobian(x: Real [2, 3]) => jacrev(|x: &Array| x.sin().sum(0))(x), "np.eye(3)[:, None] * np.cos(x)";
    second_derivatives(x: Real [3]) => hessian(|x: &Array| x.sum(..).sin() + x.powi(3).sum(..))(x), "np.diag(6 * x) - np.sin(x.sum())";
    perturbations_stay_apart(x: Real []) => grad(|x: &Array| x * grad(|y: &Array| x * y * y)(x))(x), "6 * x * x";
    auxiliary_outputs(x: Real [3]) => { let ((value, aux), g) = value_and_grad_aux(|x: &Array| (x.square().sum(..), x.cos()))(x); value + aux + g }, "x @ x + np.cos(x) + 2 * x";
    values_with_derivatives(x: Real [3], t: Real [3]) => (value_and_grad(|x: &Array| x.sin().sum(..))(x), vjp(Array::exp, x).1(t)), "(np.sin(x).sum(), np.cos(x), np.exp(x) * t)";
}
