use tracelo::image::Method;
use tracelo::linalg::{Iteration, MatrixNorm};
use tracelo::np::Border;
use tracelo::prelude::*;

const METHODS: [Method; 5] =
    [Method::Nearest, Method::Linear, Method::Cubic, Method::Lanczos3, Method::Lanczos5];

fn dominant(a: &Array) -> Array {
    a / 4 + eye(a.extent(-1), a.dtype()) * 2
}

fn matrix_norms(a: &Array) -> [Array; 8] {
    use MatrixNorm::*;
    [Frobenius, Nuclear, One, MinusOne, Two, MinusTwo, Infinity, MinusInfinity]
        .map(|ord| linalg::matrix_norm(a, ord))
}

fn rosenbrock(x: &Array) -> Array {
    (10 * (x.get(1..) - x.get(..-1).square()).square() + (1 - x.get(..-1)).square()).sum(0)
}

cases! {
    associative_scan(a: Unit [2, 7], b: Real [2, 7]) => [false, true].map(|reverse| lax::associative_scan(|(a, b), (c, d)| (a * c, b * c + d), &(a.clone(), b.clone()), -1, reverse)), "[lax.associative_scan(lambda p, q: (p[0] * q[0], p[1] * q[0] + q[1]), (J(a), J(b)), r, 1) for r in (False, True)]";
    associative_products(m: Real [4, 2, 2]) => [0, 1, 4].map(|n| lax::associative_scan(Array::matmul, &m.get(..n), 0, false)), "[lax.associative_scan(jnp.matmul, J(m[:n])) for n in (0, 1, 4)]";
    scan_settings(x: Real [5, 2]) => [Scan::new().reverse(), Scan::new().unroll(2), Scan::new().reverse().unroll(3), Scan::new().unroll(9)].map(|it| it.run(x.get(0), x, |c, x| (c.sin() * &x, c + x))), "[lax.scan(lambda c, x: (jnp.sin(c) * x, c + x), x[0], x, reverse=r) for r in (True, False, True, False)]";
    map(x: Real [5, 2]) => [None, Some(2), Some(5), Some(8)].map(|size| lax::map(|row: &Array| row.sin().cumsum(0), x, size)), "[lax.map(lambda r: jnp.sin(r).cumsum(), x, batch_size=n) for n in (None, 2, 5, 8)]";
    cumlogsumexp(x: Real [2, 5]) => [lax::cumlogsumexp(&(x + 800), -1, false), lax::cumlogsumexp(x, 0, true)], "[lax.cumlogsumexp(x + 800, 1), lax.cumlogsumexp(x, 0, True)]";
    #[no_grad] cumlogsumexp_edges(x: Holes [6, 3]) => [lax::cumlogsumexp(x, 1, false), lax::cumlogsumexp(&x.get(..0), 0, false)], "[np.logaddexp.accumulate(x, 1), x[:0]]";
    conv_transpose(x: Real [2, 3, 1], k: Real [3, 1, 2]) => [(Padding::Same, 2, 1), (Padding::Valid, 2, 1), (Padding::Same, 4, 1), (Padding::Valid, 4, 1), (Padding::Same, 3, 2), (Padding::Explicit(vec![(1, 2)]), 2, 1)].map(|(padding, stride, dilation)| x.conv_transpose(k, &Conv::new().strides(stride).dilation(dilation).padding(padding))), "[lax.conv_transpose(x, k, (s,), p, (d,)) for p, s, d in [('SAME', 2, 1), ('VALID', 2, 1), ('SAME', 4, 1), ('VALID', 4, 1), ('SAME', 3, 2), ([(1, 2)], 2, 1)]]";
    #[no_grad] wide_products(x: Real [2, 30]) => [(DType::I8, DType::I32), (DType::BF16, DType::F32)].map(|(narrow, wide)| { let x = (x * 60).astype(narrow); lax::dot_general_as(&x, &x, (1, 1), ((), ()), wide) }), "[jnp.dot(J(x * 60).astype(n), J(x * 60).astype(n).T, preferred_element_type=w) for n, w in [('i1', 'i4'), ('bfloat16', 'f4')]]";
    slices_in_dim(x: Real [2, 5], i: Int []) => [i.clone(), i * 4, -i].map(|i| [lax::dynamic_slice_in_dim(x, &i, 2, -1), lax::dynamic_update_slice_in_dim(x, &x.get((.., 3..)).sin(), &i, 1)]), "[[lax.dynamic_slice_in_dim(x, j, 2, -1), lax.dynamic_update_slice_in_dim(x, np.sin(x[:, 3:]), j, 1)] for j in (i, i * 4, -i)]";
    ragged_dot(x: Real [14, 2], w: Real [3, 2, 3], n: Int [3]) => [n.abs(), n.abs() + 3, Array::from([0, 13, 1])].map(|n| lax::ragged_dot(x, w, &n)), "[lax.ragged_dot(x, w, s) for s in (abs(n), abs(n) + 3, np.int32([0, 13, 1]))]";
    segments(x: Real [8, 2], i: Int [8]) => [lax::segment_sum(x, &(i + 1), 3), lax::segment_sum(&x.get(..0), &i.get(..0), 2), lax::segment_max(x, &(i + 1), 3).maximum(-9)], "[jax.ops.segment_sum(x, i + 1, 3), np.zeros((2, 2)), jax.ops.segment_max(x, i + 1, 3).clip(-9)]";
    #[no_grad] segments_edges(x: Holes [12], i: Int [12]) => [lax::segment_prod(x, i, 4), lax::segment_min(x, i, 4), lax::segment_max(i, i, 4)], "[jax.ops.segment_prod(x, i, 4), jax.ops.segment_min(x, i, 4), jax.ops.segment_max(i, i, 4)]";

    vector_norms(x: Real [2, 3]) => [0.0, 1.0, 2.0, 3.0, -1.5, f64::INFINITY, f64::NEG_INFINITY].map(|ord| linalg::vector_norm(x, ord, -1)), "[np.linalg.norm(x, o, -1) for o in (0, 1, 2, 3, -1.5, np.inf, -np.inf)]";
    matrix_norms(a: Real [2, 3, 2]) => matrix_norms(a), "[np.linalg.norm(a, o, (1, 2)) for o in ('fro', 'nuc', 1, -1, 2, -2, np.inf, -np.inf)]";
    #[no_grad] norm_edges(x: Holes [6, 2]) => [linalg::vector_norm(x, f64::INFINITY, 1), linalg::vector_norm(&x.get(..0), f64::INFINITY, 0), linalg::matrix_norm(&x.get(..0), MatrixNorm::One)], "[jnp.linalg.norm(x, np.inf, 1), jnp.linalg.norm(x[:0], np.inf, 0), jnp.linalg.norm(x[:0], 1)]";
    block_diag(a: Real [2, 3], b: Real [2]) => linalg::block_diag([a, b, &b.get(0), &a.get(..0), a]), "sl.block_diag(a, b, b[0], a[:0], a)";
    sqrtm(a: Real [3, 3]) => linalg::sqrtm(&dominant(a)), "jax.scipy.linalg.sqrtm(a / 4 + 2 * np.eye(3))";
    #[no_grad] sqrtm_edges(z: Complex [2, 3, 3]) => [linalg::sqrtm(z), linalg::sqrtm(&z.zeros_like()), linalg::sqrtm(&Array::from([[-4.0, 1.0], [0.0, 9.0]]))], "[np.stack([sl.sqrtm(m) for m in z]), z * 0, sl.sqrtm(np.array([[-4, 1], [0, 9.0]]))]";
    gmres(a: Real [4, 4], b: Real [4]) => linalg::gmres(|x: &Array| dominant(a).matmul(x), b, 20, Iteration::default().rtol(1e-13)), "np.linalg.solve(a / 4 + 2 * np.eye(4), b)";
    #[no_grad] gmres_edges(a: Complex [4, 4], b: Complex [4]) => [linalg::gmres(|x: &Array| dominant(a).matmul(x), b, 2, Iteration::default().rtol(1e-13)), linalg::gmres(|x: &Array| x * 2, b, 3, Iteration::default()), linalg::gmres(|x: &Array| a.matmul(x), &b.zeros_like(), 3, Iteration::default())], "[np.linalg.solve(a / 4 + 2 * np.eye(4), b), b / 2, b * 0]";
    #[iterative] odeint(y: Real [2], k: Unit [], t: Unit [3]) => ode::odeint(|(x, v): &(Array, Array), t| (v.clone(), t.cos() - k * x.sin()), &(y.get(0), y.get(1)), &t.cumsum(0), Iteration::default()), "ode.odeint(lambda y, t: (y[1], jnp.cos(t) - k * jnp.sin(y[0])), (y[0], y[1]), t.cumsum(), rtol=1e-11, atol=1e-11)";
    #[iterative] odeint_edges(z: Complex [2]) => [&[0.0, -1.0, -1.0][..], &[5.0]].map(|t| ode::odeint(|z: &Array, _| -z, z, &t.into(), Iteration::default())), "[z * np.exp([[0], [1], [1]]), z[None]]";
    #[no_grad] minimize(x: Unit [3]) => { let found = optim::minimize(rosenbrock, x, Iteration::default().atol(1e-12)); (found.x, found.value, found.success) }, "(scipy.optimize.fsolve(jax.grad(lambda x: (10 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()), np.full(3, 0.99), xtol=1e-14), 0.0, True)";

    normal_tails(x: Real [6], p: Unit [6]) => [special::log_ndtr(x * 15), special::ndtri(p), special::ndtri(p / 8), special::xlog1py(x, p)], "[sp.log_ndtr(x * 15), sp.ndtri(p), sp.ndtri(p / 8), sp.xlog1py(x, p)]";
    #[no_grad] normal_tails_edges(x: Holes [12]) => { let p = Array::from([0.0, 1e-300, 1e-30, 1e-5, 0.124, 0.5, 1.0 - 1e-12, 1.0, 1.5, -1.0]); [special::log_ndtr(x * 300), special::log_ndtr((x * 9).astype(DType::F32)), special::log_ndtr(x + 8) * 1e18, special::ndtri(&p), special::ndtri(p.astype(DType::F32))] }, "[sp.log_ndtr(x * 300), sp.log_ndtr(np.float32(x * 9)), sp.log_ndtr(x + 8) * 1e18, *[sp.ndtri(np.array([0, 1e-300, 1e-30, 1e-5, 0.124, 0.5, 1 - 1e-12, 1, 1.5, -1], d)) for d in ('f8', 'f4')]]";
    densities(x: Unit [4], a: Unit [4], s: Unit []) => { use stats::*; [norm::logpdf(x, a, s), norm::cdf(x, a, s), norm::logcdf(x, a, s), truncnorm::logpdf(x, -a, a + 9, 0, s), uniform::logpdf(x, -a, s + 2), expon::logpdf(x, -a, s), laplace::logpdf(x, a, s), gamma::logpdf(x, a * 3, 0, s), beta::logpdf(x, a, s * 3, 0, 1), t::logpdf(x, a * 5, 1, s), cauchy::logpdf(x, a, s)] }, "[st.norm.logpdf(x, a, s), st.norm.cdf(x, a, s), st.norm.logcdf(x, a, s), st.truncnorm.logpdf(x, -a, a + 9, 0, s), st.uniform.logpdf(x, -a, s + 2), st.expon.logpdf(x, -a, s), st.laplace.logpdf(x, a, s), st.gamma.logpdf(x, a * 3, 0, s), st.beta.logpdf(x, a, s * 3), st.t.logpdf(x, a * 5, 1, s), st.cauchy.logpdf(x, a, s)]";
    #[no_grad] densities_edges(x: Gaps [12]) => { use stats::*; [norm::logpdf(x, 0, -1), truncnorm::logpdf(x + 41, 40, 42, 0, 1), truncnorm::logpdf(x, 0, f64::INFINITY, 0, 1), expon::logpdf(x, 0, 1), gamma::logpdf(x, 1, 0, 1), gamma::logpdf(x, 2, 0, 1), beta::logpdf(x, 1, 0.5, 0, 1), poisson::logpmf(x, 0), binom::logpmf(x, 1, 1)] }, "[st.norm.logpdf(x, 0, -1), st.truncnorm.logpdf(x + 41, 40, 42), st.truncnorm.logpdf(x, 0, np.inf), st.expon.logpdf(x), st.gamma.logpdf(x, 1), st.gamma.logpdf(x, 2), st.beta.logpdf(x, 1, 0.5), st.poisson.logpmf(x, 0), st.binom.logpmf(x, 1, 1)]";
    masses(k: Int [6], p: Unit [6]) => [stats::poisson::logpmf(k + 3, p * 5), stats::binom::logpmf(k + 3, 5, p), stats::bernoulli::logpmf(k % 2, p)], "[st.poisson.logpmf(k + 3, p * 5), st.binom.logpmf(k + 3, 5, p), st.bernoulli.logpmf(k % 2, p)]";
    vector_densities(x: Unit [2, 3], a: Unit [3], m: Real [2, 3, 3]) => { let c = m.matmul(&m.swapaxes(1, 2)) + eye(3, DType::F64); [stats::dirichlet::logpdf(&(x / 2), a), stats::multivariate_normal::logpdf(x, a, &c.get(0)), stats::multivariate_normal::logpdf(x, a, &c)] }, "[st.dirichlet.logpdf(x / 2, a), *[jax.scipy.stats.multivariate_normal.logpdf(x, a, c) for c in (m[0] @ m[0].T + np.eye(3), m @ m.mT + np.eye(3))]]";

    resize(x: Real [14, 3]) => METHODS.map(|method| image::resize(x, [4, 5], method, true)), "[jax.image.resize(x, (4, 5), m) for m in ('nearest', 'linear', 'cubic', 'lanczos3', 'lanczos5')]";
    #[no_grad] resize_edges(x: Real [14, 1], i: Int [3]) => (METHODS.map(|method| image::resize(x, [3, 2], method, false)), image::resize(i, 5, Method::Linear, true), image::resize(i, 0, Method::Nearest, true)), "([jax.image.resize(x, (3, 2), m, False) for m in ('nearest', 'linear', 'cubic', 'lanczos3', 'lanczos5')], np.float32(jax.image.resize(i, (5,), 'linear')), i[:0])";
    map_coordinates(x: Real [2, 3], r: Real [4], c: Real [4]) => [Border::Edge.into(), Border::Reflect.into(), Border::Symmetric.into(), Border::Wrap.into(), image::Outside::from(0.5)].map(|outside| image::map_coordinates(x, [&(r + 0.5), &(c * 3)], Method::Linear, outside)), "[jax.scipy.ndimage.map_coordinates(x, [r + 0.5, c * 3], 1, m, 0.5) for m in ('nearest', 'mirror', 'reflect', 'wrap', 'constant')]";
    map_coordinates_edges(i: Int [4], at: Ties [8]) => [Method::Nearest, Method::Linear].map(|method| image::map_coordinates(i, [&(at * 1.5)], method, 0.0)), "[jax.scipy.ndimage.map_coordinates(i, [at * 1.5], o) for o in (0, 1)]";
    #[no_grad] limited_steps(a: Real [3, 3], b: Real [3]) => linalg::cg(|x: &Array| a.matmul(&a.t()).matmul(x) + x, b, Iteration::default().max_steps(1)), "b * (b @ b) / (b @ (a @ a.T @ b + b))";
}
