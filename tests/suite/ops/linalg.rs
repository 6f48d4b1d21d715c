use tracelo::lax::TriangularSolve;
use tracelo::prelude::*;

use super::raw;

fn positive_definite(x: &Array) -> Array {
    x.matmul(&x.swapaxes(-1, -2).conj()) + eye(x.extent(-1), x.real().dtype())
}

fn well_conditioned(x: &Array) -> Array {
    x + 5 * eye(x.extent(-1), x.real().dtype())
}

fn irregular() -> Pool {
    Pool::new([3, 2])
        .strides([2, 1])
        .dilation([1, 2])
        .input_dilation([2, 1])
        .padding(Padding::Explicit(vec![(1, 2), (0, 1)]))
}

cases! {
    matmul(x: Real [2, 3], y: Real [3, 4]) => x.matmul(y), "x @ y";
    vector_products(x: Real [3], y: Real [2, 3, 3]) => x.matmul(y) + y.matmul(x) * x.matmul(x) + x.outer(x).get(..2), "x @ y + y @ x * (x @ x) + np.outer(x, x)[:2]";
    batched_matmul(x: Real [2, 1, 2, 3], y: Real [3, 3, 2]) => x.matmul(y), "x @ y";
    complex_matmul(x: Complex [2, 3], y: Real [3, 2]) => x.matmul(y), "x @ y";
    dot_general(x: Real [2, 3, 4, 2], y: Real [4, 5, 3, 2]) => lax::dot_general(x, y, ([2, 0], [0, 3]), (1, 2)), "np.einsum('abcd,ceba->bde', x, y)";
    einsum_elided(x: Real [2, 3, 2, 4], y: Real [1, 5, 2, 4]) => einsum("...qhd,...khd->...hqk", [x, y]), "np.einsum('...qhd,...khd->...hqk', x, y)";
    einsum_chain(x: Real [2, 3], y: Real [4, 2], z: Real [3, 4]) => einsum("ij, kl, jk", [x, y, z]), "np.einsum('ij,kl,jk', x, y, z)";
    einsum_diagonal(x: Real [3, 2, 3], y: Real [4, 2]) => einsum("iji,kj->i", [x, y]) + einsum("iji->", [x]), "np.einsum('iji,kj->i', x, y) + np.einsum('iji->', x)";

    conv(x: Real [2, 5, 4, 2], k: Real [3, 2, 2, 3]) => x.conv(k, &Conv::new().strides([2, 1]).padding(Padding::Same)),
        "lax.conv_general_dilated(x, k, (2, 1), 'SAME', dimension_numbers=('NHWC', 'HWIO', 'NHWC'))";
    dilated_conv(x: Real [2, 2, 5], k: Real [3, 2, 2]) =>
        x.conv(k, &Conv::new().layout("NCW", "OIW", "WNC").strides(2).dilation(3).input_dilation(2).padding(Padding::Explicit(vec![(2, -1)]))),
        "lax.conv_general_dilated(x, k, (2,), [(2, -1)], (2,), (3,), ('NCW', 'OIW', 'WNC'))";
    feature_groups(x: Real [2, 4, 4], k: Real [2, 2, 6]) => x.conv(k, &Conv::new().feature_groups(2)),
        "lax.conv_general_dilated(x, k, (1,), 'VALID', dimension_numbers=('NWC', 'WIO', 'NWC'), feature_group_count=2)";
    batch_groups(x: Real [4, 4, 2], k: Real [2, 2, 6]) => x.conv(k, &Conv::new().batch_groups(2)),
        "lax.conv_general_dilated(x, k, (1,), 'VALID', dimension_numbers=('NWC', 'WIO', 'NWC'), batch_group_count=2)";
    reversed_conv(x: Real [1, 5, 1], k: Real [3, 1, 1]) => raw("%r = stablehlo.convolution(%0, %1) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f],
        window = {reverse = [true]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (INPUTS) -> RESULT", &[x, k], &[1, 3, 1]),
        "np.convolve(x.ravel(), k.ravel(), 'valid')[None, :, None]";
    max_pool(x: Real [5, 6]) => x.max_pool(&Pool::new([3, 2]).strides(2).padding(Padding::Same)), "lax.reduce_window(x, -np.inf, lax.max, (3, 2), (2, 2), 'SAME')";
    avg_pool(x: Real [4, 5]) => x.avg_pool(&irregular()), "lax.reduce_window(x, 0.0, lax.add, (3, 2), (2, 1), [(1, 2), (0, 1)], (2, 1), (1, 2)) / 6";
    window_product(x: Real [4, 5]) => lax::reduce_window(x, &1.0.into(), &irregular(), |a, b| a * b),
        "lax.reduce_window(x, 1.0, lax.mul, (3, 2), (2, 1), [(1, 2), (0, 1)], (2, 1), (1, 2))";
    select_and_scatter(x: Real [5, 4], t: Real [3, 2]) => lax::select_and_scatter_add(x, t, &Pool::new([3, 2]).strides(2).padding(Padding::Same), |a, b| a.ge(b)),
        "jax.vjp(lambda x: lax.reduce_window(x, -np.inf, lax.max, (3, 2), (2, 2), 'SAME'), x)[1](t)[0]";

    fft(z: Complex [3, 2, 4]) => fft::fft(z, [0, 2]) / 9 + fft::ifft(z, 1), "np.fft.fftn(z, axes=(0, 2)) / 9 + np.fft.ifft(z, axis=1)";
    rfft(x: Real [3, 6]) => fft::rfft(x, ..) / 9, "np.fft.rfftn(x) / 9";
    long_fft(z: Complex [2, 74], x: Real [60]) => (fft::fft(z, -1) / 74, fft::rfft(x, 0) / 60), "(np.fft.fft(z) / 74, np.fft.rfft(x) / 60)";
    even_irfft(z: Complex [3, 3]) => fft::irfft(z, 4, ..), "np.fft.irfftn(z, (3, 4), (0, 1))";
    odd_irfft(z: Complex [2, 2]) => fft::irfft(z, 5, -1), "np.fft.irfft(z, 5)";

    cholesky(x: Real [2, 3, 3]) => linalg::cholesky(&positive_definite(x)), "np.linalg.cholesky(x @ x.mT + np.eye(3))";
    complex_cholesky(x: Complex [3, 3]) => linalg::cholesky(&positive_definite(x)), "np.linalg.cholesky(x @ x.T.conj() + np.eye(3))";
    upper_cholesky(x: Unit [3, 3]) => raw("%r = stablehlo.cholesky %0, lower = false : RESULT", &[&well_conditioned(x)], &[3, 3]).triu(0), "sl.cholesky(x + 5 * np.eye(3))";
    solve_triangular(a: Real [3, 3], b: Real [3]) => linalg::solve_triangular(&well_conditioned(a), b, false), "sl.solve_triangular(a + 5 * np.eye(3), b)";
    right_adjoint_solve(a: Complex [3, 3], b: Complex [2, 3]) =>
        lax::triangular_solve(&(a / 3), &(b / 3), TriangularSolve::lower().right_side().unit_diagonal().adjoint()),
        "b / 3 @ np.linalg.inv(np.tril(a / 3, -1) + np.eye(3)).T.conj()";
    upper_solve(a: Real [3, 3], b: Real [3, 2]) => lax::triangular_solve(&well_conditioned(a), b, TriangularSolve::upper()), "np.linalg.solve(np.triu(a + 5 * np.eye(3)), b)";
    cho_solve(x: Real [3, 3], b: Real [3, 2]) => linalg::cho_solve(&linalg::cholesky(&positive_definite(x)), b), "np.linalg.solve(x @ x.T + np.eye(3), b)";
    solve(a: Real [2, 4, 4], b: Real [4, 2]) => linalg::solve(&well_conditioned(a).roll(1, 1), b), "np.linalg.solve(np.roll(a + 5 * np.eye(4), 1, 1), b)";
    inv(a: Real [3, 3]) => linalg::inv(&well_conditioned(a).flip(0)), "np.linalg.inv((a + 5 * np.eye(3))[::-1])";
    det(a: Real [2, 3, 3]) => linalg::det(a), "np.linalg.det(a)";
    norm(z: Complex [2, 3]) => linalg::norm(z, -1), "np.linalg.norm(z, axis=-1)";
}
