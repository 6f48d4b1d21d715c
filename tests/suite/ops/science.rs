use tracelo::lax::DimensionNumbers;
use tracelo::linalg::Iteration;
use tracelo::prelude::*;

fn flat<const N: usize>(arrays: [Array; N]) -> Array {
    concatenate(arrays.map(|x| x.ravel()), 0)
}

fn adjoint(a: &Array) -> Array {
    a.swapaxes(-1, -2).conj()
}

fn shifted(a: &Array, by: f64) -> Array {
    a + by * eye(a.extent(-1), a.real().dtype())
}

/// Returns a matrix whose singular values are well apart from one another and from zero, so that finite differences of
/// the second order hold.
fn spread(a: &Array) -> Array {
    let [rows, columns] = [2, 1].map(|back| lax::iota(a.extents(), a.ndim() - back, a.real().dtype()));
    a / 4 + where_(rows.equal(columns), 2 + 2 * &rows, 0)
}

/// Combines the factors of an SVD into unique arrays, since its vectors are unique only up to their phases.
fn polar((u, s, vh): (Array, Array, Array)) -> Array {
    let count = s.extent(0);
    flat([(u.get((.., ..count)) * s.sqrt()).matmul(&vh.get(..count)), u.matmul(&adjoint(&u)), s])
}

fn spectral((values, vectors): (Array, Array)) -> Array {
    (&vectors * values.sin().expand_dims(-2)).matmul(&adjoint(&vectors))
}

fn cube_root(a: &Array) -> Array {
    let newton = |f: &dyn Fn(&Array) -> Array, guess: &Array| {
        fori_loop(0, 30, guess.clone(), |_, x| &x - f(&x) / (3 * x.square()))
    };
    lax::custom_root(|x: &Array| x.powi(3) - a, &a.ones_like(), newton, |g, y| y / g(&y.ones_like()))
}

fn coupled_root(a: &Array, b: &Array) -> Array {
    let iterate =
        |f: &dyn Fn(&Array) -> Array, guess: &Array| fori_loop(0, 60, guess.clone(), |_, x| &x - f(&x));
    let f = |x: &Array| x - (a.matmul(x) / 12 + b).tanh();
    lax::custom_root(f, &b.zeros_like(), iterate, |g, y| linalg::solve(&jacfwd(g)(y), y))
}

fn growth(x: &Array, rate: &Array, most: Option<i32>) -> Array {
    let goes_on = |(steps, x): &(Array, Array)| {
        most.iter().fold(x.sum(..).lt(6), |goes_on, &most| goes_on & steps.lt(most))
    };
    while_loop((Array::from(0), x.clone()), goes_on, |(steps, x)| {
        (steps + 1, &x + 0.2 * (rate + x.sin().square()))
    })
    .1
}

fn places() -> (Array, DimensionNumbers) {
    (Array::new([5, 1], vec![2, 0, 2, 7, 2]), DimensionNumbers::new(&[1], &[0], &[0]))
}

cases! {
    lu(a: Real [2, 3, 3]) => flat(linalg::lu(&spread(a).flip(1)).into()), "flat(*sl.lu(spread(a)[:, ::-1]))";
    tall_lu(a: Complex [4, 2]) => flat(linalg::lu(&spread(a).flip(0)).into()), "flat(*sl.lu(spread(a)[::-1]))";
    wide_lu(a: Real [2, 4]) => flat(linalg::lu_factor(&spread(a).flip(0)).into()), "flat(*sl.lu_factor(spread(a)[::-1]))";
    lu_solve(a: Real [3, 3], b: Real [3]) => linalg::lu_solve(&linalg::lu_factor(&spread(a).flip(0)), b), "np.linalg.solve(spread(a)[::-1], b)";
    complex_solve(a: Complex [3, 3], b: Complex [3, 2]) => linalg::solve(&spread(a).flip(0), b), "np.linalg.solve(spread(a)[::-1], b)";
    large_det(a: Real [4, 4]) => linalg::det(&spread(a).roll(1, 0)) / 100, "np.linalg.det(np.roll(spread(a), 1, 0)) / 100";
    slogdet(a: Real [2, 3, 3]) => flat(linalg::slogdet(&spread(a).flip(1)).into()), "flat(*np.linalg.slogdet(spread(a)[:, ::-1]))";
    complex_slogdet(a: Complex [3, 3]) => flat(linalg::slogdet(&spread(a)).into()), "flat(*np.linalg.slogdet(spread(a)))";
    tridiagonal_solve(d: Unit [3, 4], b: Real [4, 2]) => linalg::tridiagonal_solve(&d.get(0), &(d.get(1) + 2), &d.get(2), b),
        "np.linalg.solve(np.diag(d[0, 1:], -1) + np.diag(d[1] + 2) + np.diag(d[2, :-1], 1), b)";

    qr(a: Real [2, 3, 3]) => flat(linalg::qr(&spread(a)).into()), "flat(*np.linalg.qr(spread(a)))";
    tall_qr(a: Complex [4, 2]) => flat(linalg::qr(&spread(a)).into()), "flat(*np.linalg.qr(spread(a)))";
    wide_qr(a: Complex [2, 4]) => flat(linalg::qr(&spread(a)).into()), "flat(*np.linalg.qr(spread(a)))";
    qr_complete(a: Real [4, 2]) => flat(linalg::qr_complete(&spread(a)).into()), "flat(*np.linalg.qr(spread(a), 'complete'))";
    eigh(a: Real [2, 3, 3]) => spectral(linalg::eigh(&spread(a))), "np.array([sl.sinm((x + x.T) / 2) for x in spread(a)])";
    complex_eigh(a: Complex [3, 3]) => spectral(linalg::eigh(&spread(a))), "sl.sinm((spread(a) + spread(a).T.conj()) / 2)";
    eigvalsh(a: Real [3, 3]) => linalg::eigvalsh(&spread(a)), "np.linalg.eigvalsh((spread(a) + spread(a).T) / 2)";
    svd(a: Real [3, 3]) => polar(linalg::svd(&spread(a))), "polar(*np.linalg.svd(spread(a)))";
    tall_svd(a: Complex [4, 2]) => polar(linalg::svd(&spread(a))), "polar(*np.linalg.svd(spread(a)))";
    svd_thin(a: Complex [2, 4]) => polar(linalg::svd_thin(&spread(a))), "polar(*np.linalg.svd(spread(a), False))";
    svdvals(a: Real [2, 3, 2]) => linalg::svdvals(&spread(a)), "np.linalg.svdvals(spread(a))";
    eig(a: Complex [3, 3]) => spectral(linalg::eig(&spread(a))), "(lambda w, v: v * np.sin(w) @ v.T.conj())(*np.linalg.eig(spread(a)))";
    eigvals(a: Real [3, 3]) => linalg::eigvals(&(a / 8 + eye(3, DType::F64).roll(1, 0))).exp().sum(..), "np.exp(np.linalg.eigvals(a / 8 + np.roll(np.eye(3), 1, 0))).sum()";
    #[no_grad] schur(a: Real [4, 4]) => { let (t, z) = linalg::schur(a); flat([z.matmul(&t).matmul(&z.t()), t.tril(-2)]) }, "flat(a, 0 * a)";
    #[no_grad] hessenberg(a: Complex [4, 4]) => flat(linalg::hessenberg(a).into()), "flat(*sl.hessenberg(a, True))";

    pinv(a: Complex [3, 2]) => linalg::pinv(&spread(a)) + linalg::pinv(&spread(&a.t())).t(), "np.linalg.pinv(spread(a)) + np.linalg.pinv(spread(a.T)).T";
    pinv_of_rank_one(x: Unit [3], y: Unit [2]) => linalg::pinv(&(x + 1).outer(&(y + 1))), "np.linalg.pinv(np.outer(x + 1, y + 1))";
    lstsq(a: Real [4, 2], b: Real [4]) => flat(linalg::lstsq(&spread(a), b).into()), "flat(*np.linalg.lstsq(spread(a), b))";
    cond_and_rank(a: Real [3, 3]) => linalg::cond(&spread(a)) + linalg::matrix_rank(&a.get((.., ..2)).matmul(&a.get(..2))), "np.linalg.cond(spread(a)) + 2";
    matrix_power(a: Unit [3, 3]) => linalg::matrix_power(&(a / 2), 5) + linalg::matrix_power(&spread(a), -2) + linalg::matrix_power(a, 0),
        "np.linalg.matrix_power(a / 2, 5) + np.linalg.matrix_power(spread(a), -2) + np.eye(3)";
    expm(a: Real [2, 3, 3]) => linalg::expm(&(a / 2 + 4 * (a - a.swapaxes(1, 2)))) / 20, "sl.expm(a / 2 + 4 * (a - a.mT)) / 20";
    cg(a: Complex [3, 3], b: Complex [3]) => linalg::cg(|x: &Array| shifted(&a.matmul(&adjoint(a)), 9.0).matmul(x), b, Iteration::default().rtol(1e-15)),
        "np.linalg.solve(a @ a.T.conj() + 9 * np.eye(3), b)";
    custom_linear_solve(a: Real [3, 3], b: Real [3]) => {
        let solve = |matvec: &dyn Fn(&Array) -> Array, b: &Array| stop_gradient(&linalg::solve(&jacfwd(matvec)(b), b));
        lax::custom_linear_solve(|x: &Array| spread(a).matmul(x), b, solve, solve)
    }, "np.linalg.solve(spread(a), b)";
    custom_root(a: Unit [3]) => cube_root(&(a + 1)), "np.cbrt(a + 1)";
    coupled_root(a: Real [3, 3], b: Real [3]) => coupled_root(a, b), "iterate(lambda x, _: np.tanh(a @ x / 12 + b), 0 * b, range(60))";

    bounded_while(x: Unit [2], rate: Unit []) => growth(x, rate, Some(9)), "iterate(lambda x, _: x + 0.2 * (rate + np.sin(x)**2) * (x.sum() < 6), x, range(9))";
    unbounded_while(x: Unit [2], rate: Unit []) => growth(x, rate, None), "iterate(lambda x, _: x + 0.2 * (rate + np.sin(x)**2) * (x.sum() < 6), x, range(500))";
    general_scatter(x: Unit [3, 2], u: Unit [5, 2], k: Unit []) => lax::scatter(x, &places().0, u, &places().1, |x, u| x + u + k * x * u),
        "((1 + k * x) * np.array([1 + k * u[1], [1, 1], (1 + k * u[::2]).prod(0)]) - 1) / k";
    variadic_scatter(x: Unit [3, 2], u: Unit [5, 2]) =>
        flat(lax::scatter(&[x.clone(), x.sin()], &places().0, &[u.clone(), u.cos()], &places().1, |[a, b], [c, d]| [a * c, a * d + b * c])),
        "(lambda p, s: flat(x * p, x * p * (s + np.sin(x) / x)))(np.array([u[1], [1, 1], u[::2].prod(0)]), np.array([np.cos(u[1]) / u[1], [0, 0], (np.cos(u) / u)[::2].sum(0)]))";

    error_functions(x: Unit [3]) => flat([special::erf(x), special::erfc(x), special::erfinv(x), special::ndtr(x), special::logit(x)]),
        "flat(sp.erf(x), sp.erfc(x), sp.erfinv(x), sp.ndtr(x), sp.logit(x))";
    gamma_functions(x: Unit [3]) => flat([special::gamma(x / 2 - 1.7), special::gamma(x + 2), special::gammaln(x), special::digamma(x), special::polygamma(1, x + 1)]),
        "flat(sp.gamma(x / 2 - 1.7), sp.gamma(x + 2), sp.gammaln(x), sp.digamma(x), sp.polygamma(1, x + 1))";
    bessel_functions(x: Real [4]) => flat([special::i0(x), special::i1(x), special::i0e(12 * x), special::i1e(12 * x)]), "flat(sp.i0(x), sp.i1(x), sp.i0e(12 * x), sp.i1e(12 * x))";
    betaln(a: Unit [3], b: Unit [3]) => special::betaln(a, b) + special::betaln(a, 200 * b) + special::xlogy(a, b), "sp.betaln(a, b) + sp.betaln(a, 200 * b) + sp.xlogy(a, b)";
    gammainc(a: Unit [4], x: Unit [4]) => special::gammainc(4 * a, 6 * x) + special::gammaincc(a, x) / 2, "sp.gammainc(4 * a, 6 * x) + sp.gammaincc(a, x) / 2";
    betainc(a: Unit [3], b: Unit [3], x: Unit [3]) => special::betainc(4 * a, 3 * b, x), "sp.betainc(4 * a, 3 * b, x)";
}
