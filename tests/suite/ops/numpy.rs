use tracelo::np::{Between, Border, Indexing, Outside, Overlap, Side};
use tracelo::prelude::*;

const SIDES: [Side; 2] = [Side::Left, Side::Right];
const OVERLAPS: [Overlap; 3] = [Overlap::Full, Overlap::Same, Overlap::Valid];
const BORDERS: [Border; 4] = [Border::Edge, Border::Reflect, Border::Symmetric, Border::Wrap];

fn limits() -> Vec<Array> {
    use DType::*;
    let floats = [F4E2M1FN, F8E4M3FN, F8E5M2, F8E8M0FNU, BF16, F16, F32, C128].map(|dtype| {
        let it = np::finfo(dtype).unwrap();
        Array::from([it.eps, it.max, it.min, it.tiny].map(|limit| limit.abs().log2() * limit.signum()))
    });
    let integers = [I4, U8, I32, U64]
        .map(|dtype| np::iinfo(dtype).map(|it| Array::from([it.min as f64, it.max as f64])).unwrap());
    [&floats[..], &integers].concat()
}

cases! {
    searchsorted(a: Ties [6], v: Ties [4, 3]) => SIDES.map(|side| np::searchsorted(&a.sort(0), v, side)), "[jnp.searchsorted(np.sort(a), v, s) for s in ('left', 'right')]";
    searchsorted_edges(a: Holes [11], v: Holes [12]) => SIDES.map(|side| [0, 1, 2, 11].map(|n| np::searchsorted(&a.get(..n).sort(0), v, side))), "i4([[np.searchsorted(np.sort(a[:n]), v, s) for n in (0, 1, 2, 11)] for s in ('left', 'right')])";
    digitize(x: Holes [12], e: Ties [4]) => [false, true].map(|right| [e.sort(0), e.sort(0).flip(0), e.get(..0)].map(|e| np::digitize(x, &e, right))), "[[jnp.digitize(x, b, r) for b in (np.sort(e), np.sort(e)[::-1], e[:0])] for r in (False, True)]";
    descending(x: Real [4, 5]) => np::sort_descending(x, -2), "jnp.sort(x, -2, descending=True)";
    #[no_grad] descending_edges(x: Holes [2, 12]) => (np::sort_descending(x, -1), np::argsort_descending(x, -1)), "i4((jnp.sort(x, descending=True), jnp.argsort(x, descending=True)))";
    lexsort(a: Holes [2, 12], b: Int [2, 12], c: Ties [2, 12]) => [np::lexsort([a, b, c], -1), np::lexsort([c, a], 0)], "i4([np.lexsort([a, b, c]), np.lexsort([c, a], 0)])";
    partition(x: Real [4, 6]) => [np::partition(x, 2, -1), np::partition(x, -1, 0), np::argpartition(x, 2, 1)], "[jnp.partition(x, 2), jnp.partition(x, -1, 0), jnp.argpartition(x, 2, 1)]";
    #[no_grad] partition_ties(x: Ties [2, 8]) => [np::partition(x, 3, -1), np::argpartition(x, 3, -1)], "[jnp.partition(x, 3), jnp.argpartition(x + 0.0, 3)]";
    unique(x: Int [4, 3]) => [0, 2, 9].map(|size| np::unique_all(x, size)), "i4([tuple(jnp.unique(x, True, True, True, size=n)) if n else (x[0, :0], x[0, :0], np.unique(x, return_inverse=True)[1], x[0, :0]) for n in (0, 2, 9)])";
    #[no_grad] unique_edges(x: Holes [16]) => [np::unique(x, 14), np::unique(&x.get(..0), 0)], "[jnp.unique(x, size=14), x[:0]]";
    nonzero(x: Ties [4, 3]) => (np::nonzero(x, 12), np::argwhere(x, 3), np::flatnonzero(&x.get(..0), 2), np::argwhere(x, 0)), "i4((jnp.nonzero(x, size=12), jnp.argwhere(x, size=3), jnp.flatnonzero(x[:0], size=2), jnp.argwhere(x, size=0)))";
    isin(x: Holes [12], few: Holes [5], many: Holes [40]) => [few, many, &few.get(..0)].map(|members| np::isin(x, members)), "[np.isin(x, m) for m in (few, many, few[:0])]";
    bincount(i: Int [10], w: Real [10]) => [np::bincount(i, None, 2), np::bincount(i, Some(w), 5), np::bincount(&i.get(..0), None, 2)], "i4([jnp.bincount(i, length=2), jnp.bincount(i, w, length=5), jnp.bincount(i[:0], length=2)])";
    histogram(x: Real [20], w: Real [20]) => (np::histogram(x, 4, None), np::histogram_between(x, &Array::from([-1.0, 0.0, 1.5]), Some(w))), "(jnp.histogram(x, 4), jnp.histogram(x, J([-1, 0, 1.5]), weights=w)[0])";
    #[no_grad] histogram_edges(x: Holes [20]) => [np::histogram(x, 4, Some((-2.0, 2.0))), np::histogram(&x.ones_like(), 3, None), np::histogram(&x.get(..0), 2, Some((0.0, 1.0)))], "[jnp.histogram(x, 4, (-2, 2)), jnp.histogram(np.ones(20), 3), jnp.histogram(x[:0], 2, (0, 1))]";

    median(x: Real [4, 3, 2]) => [np::median(x, ..), np::median(x, -2), np::median(x, KeepDims([0, 2]))], "[np.median(x), np.median(x, -2), np.median(x, (0, 2), keepdims=True)]";
    quantile(x: Real [4, 5], q: Unit [3]) => [np::quantile(x, q, -1), np::percentile(x, 30, KeepDims(0))], "[np.quantile(x, q, -1), np.percentile(x, 30, 0, keepdims=True)]";
    quantile_methods(x: Real [2, 5]) => [Between::Lower, Between::Higher, Between::Nearest, Between::Midpoint].map(|method| np::quantile_by(x, Array::from([0.0, 0.375, 0.6, 1.0]), 1, method)), "[jnp.quantile(x, J([0, 0.375, 0.6, 1]), 1, method=m) for m in ('lower', 'higher', 'nearest', 'midpoint')]";
    #[no_grad] quantile_edges(x: Gaps [6, 4], i: Int [6]) => [np::median(x, 1), np::nanmedian(x, 1), np::nanquantile(x, 0.3, 0), np::nanmedian(&x.expand_dims(2), 2), np::median(&x.get((.., ..0)), 1), np::median(i, 0)], "[np.median(x, 1), np.nanmedian(x, 1), np.nanquantile(x, 0.3, 0), x, np.median(x[:, :0], 1), jnp.median(i)]";
    average(x: Real [4, 3], w: Unit [4, 3]) => [np::average(x, .., w), np::average(x, KeepDims(-2), &w.get((.., 0)))], "[np.average(x, weights=w), np.average(x, -2, w[:, 0], keepdims=True)]";
    covariance(x: Real [4, 5], z: Complex [2, 3]) => [np::cov(x, 1), np::cov(&x.get(0), 0), np::corrcoef(x), np::cov(z, 1), np::corrcoef(z)], "[np.cov(x), np.cov(x[0], ddof=0), np.corrcoef(x), np.cov(z), np.corrcoef(z)]";
    variance(x: Real [4, 3], z: Complex [4]) => [np::var(x, -1, 1), np::std(x, KeepDims(..), 2), np::var(z, 0, 1)], "[x.var(-1, ddof=1), x.std(ddof=2, keepdims=True), z.var(ddof=1)]";
    #[no_grad] variance_edges(x: Real [2, 3]) => [np::var(x, 0, 2), np::var(x, 0, 3), np::var(&x.get(..0), 0, 0), np::cov(&x.get((.., ..1)), 1)], "[jnp.var(x, 0, ddof=2), jnp.var(x, 0, ddof=3), jnp.var(x[:0], 0), np.cov(x[:, :1])]";
    without_nans(x: Real [4, 3]) => { let x = &x.at((1, 1)).set(f64::NAN); [np::nansum(x, 0), np::nanprod(x, 1), np::nanmean(x, -1), np::nanmax(x, 0), np::nanmin(x, 1), np::nanstd(x, .., 1)] }, "[f(J(x).at[1, 1].set(np.nan), a) for f, a in [(jnp.nansum, 0), (jnp.nanprod, 1), (jnp.nanmean, -1), (jnp.nanmax, 0), (jnp.nanmin, 1), (partial(jnp.nanstd, ddof=1), None)]]";
    #[no_grad] without_nans_edges(x: Holes [12, 2], i: Int [4]) => [np::nansum(x, 1), np::nanmean(x, 1), np::nanmax(x, KeepDims(1)), np::nanmin(&x.expand_dims(2), 2), np::nanvar(x, 1, 1), np::nanmean(&x.get(..0), 0), np::nanmax(i, 0)], "[np.nansum(x, 1), np.nanmean(x, 1), np.nanmax(x, 1, keepdims=True), x, np.nanvar(x, 1, ddof=1), np.nanmean(x[:0], 0), np.nanmax(i)]";
    masked(x: Real [4, 3]) => { let m = np::masked(x, Array::from([true, false, true])); [m.sum(1), m.prod(0), m.mean(-1), m.var(.., 1), m.max(0, -1), m.min(KeepDims(1), 0), m.all(0), m.any(0)] }, "[f(x, where=J([True, False, True])) for f in (partial(jnp.sum, axis=1), partial(jnp.prod, axis=0), partial(jnp.mean, axis=-1), partial(jnp.var, ddof=1), partial(jnp.max, axis=0, initial=-1), partial(jnp.min, axis=1, keepdims=True, initial=0), partial(jnp.all, axis=0), partial(jnp.any, axis=0))]";
    #[no_grad] masked_edges(x: Holes [12, 2]) => [np::masked(x, x.gt(0)).mean(1), np::masked(&x.get(..0), true).max(0, 7)], "[jnp.mean(x, 1, where=x > 0), jnp.max(x[:0], 0, initial=7)]";

    interp(x: Real [6], p: Real [4], f: Real [4]) => [Outside::Nearest, Outside::Values(-5.0, 5.0), Outside::Extrapolate, Outside::Periodic(1.5)].map(|outside| np::interp_with(x, &(p.sort(0) / 2), f, outside)), "[jnp.interp(x, np.sort(p) / 2, f, *o) for o in [(), (-5, 5), ('extrapolate',) * 2, (None, None, 1.5)]]";
    #[no_grad] interp_edges(x: Holes [12], p: Ties [6], f: Real [6]) => [np::interp(x, &p.sort(0), f), np::interp(x, &p.get(..1), &f.get(..1)), np::interp(x.get(..0), p, f)], "[jnp.interp(x, np.sort(p), f), jnp.interp(x, p[:1], f[:1]), x[:0]]";
    diff(x: Real [4, 3]) => [np::diff(x, 2, 0), np::diff(x, 0, -1), np::diff(x, 5, -1), np::diff(&x.gt(0), 1, 1)], "[np.diff(x, 2, 0), np.diff(x, 0), np.diff(x, 5), np.diff(x > 0)]";
    gradient(y: Real [4, 2], h: Unit [4]) => [np::gradient(y, 0.5, 0), np::gradient(y, h.cumsum(0), -2), np::gradient(y, 1, 1)], "[np.gradient(y, 0.5, axis=0), np.gradient(y, h.cumsum(), axis=0), np.gradient(y, axis=1)]";
    trapezoid(y: Real [4, 3], x: Real [4, 3]) => [np::trapezoid(y, 0.5, -1), np::trapezoid(y, x, 0), np::trapezoid(y, x.get(0), 1), np::trapezoid(&y.get(..0), 1, 0)], "[np.trapezoid(y, dx=0.5), np.trapezoid(y, x, axis=0), np.trapezoid(y, x[0]), np.trapezoid(y[:0], axis=0)]";
    convolve(x: Real [6], y: Real [4]) => OVERLAPS.map(|it| [np::convolve(x, y, it), np::convolve(&y.get(1..), x, it)]), "[[np.convolve(x, y, m), np.convolve(y[1:], x, m)] for m in ('full', 'same', 'valid')]";
    correlate(x: Complex [4], y: Complex [2]) => OVERLAPS.map(|it| [np::correlate(x, y, it), np::correlate(y, x, it)]), "[[np.correlate(x, y, m), np.correlate(y, x, m)] for m in ('full', 'same', 'valid')]";
    polyval(p: Real [4], x: Real [2, 3]) => [np::polyval(p, x), np::polyval(&p.get(..0), x), np::polyval(&p.tile(5), x / 4)], "[np.polyval(p, x), np.polyval(p[:0], x), np.polyval(np.tile(p, 5), x / 4)]";
    polyfit(x: Real [6], y: Real [6, 2], w: Unit [6]) => [np::polyfit(x, y, 2, Some(w)), np::polyfit(x, &y.get((.., 0)), 0, None)], "[np.polyfit(x, y, 2, w=w), np.polyfit(x, y[:, 0], 0)]";
    closeness(x: Holes [12, 1], y: Holes [12]) => [np::isclose(x, y, 0.3, 0.1), np::allclose(x, x, 1e-5, 1e-8), np::allclose(y.get(..0), 1, 0.0, 0.0), np::array_equal(x, y), np::array_equal(&y.gt(0), &y.gt(0))], "[np.isclose(x, y, 0.3, 0.1), np.allclose(x, x), True, False, True]";
    rounding(x: Real [6], y: Real [6], z: Complex [4]) => [np::hypot(x, y), np::sinc(x), np::sinc(&(x / 50)), np::angle(z), np::trunc(x), np::copysign(x, y), np::exp2(x), np::reciprocal(x), np::nan_to_num(x, 0.0)], "[np.hypot(x, y), np.sinc(x), np.sinc(x / 50), np.angle(z), np.trunc(x), np.copysign(x, y), np.exp2(x), 1 / x, x]";
    #[no_grad] rounding_edges(x: Holes [12, 1], y: Holes [12], i: Int [4]) => [np::hypot(x * 1e200, y * 1e200), np::sinc(y), np::angle(y), np::trunc(y), np::copysign(x, y), np::signbit(&np::trunc(&(y / 4))) & !y.is_nan(), np::exp2(y), np::nan_to_num(y, 3.0), np::nan_to_num(&y.complex(y), 0.0), np::trunc(i), np::exp2(i)], "[np.hypot(x * 1e200, y * 1e200), np.sinc(y), np.angle(y), np.trunc(y), np.copysign(x, y), np.signbit(y), np.exp2(y), np.nan_to_num(y, nan=3), jnp.nan_to_num(lax.complex(y, y)), jnp.trunc(i), jnp.exp2(i)]";
    select(x: Real [4, 3], y: Real [3]) => np::select([(x.gt(1), x.square()), (y.gt(0), y.clone())], -1), "np.select([x > 1, y > 0], [x * x, y], -1)";
    limits(i: Int []) => (limits(), i.clone()), "([np.log2(abs(v)) * np.sign(v) for d in ('float4_e2m1fn', 'float8_e4m3fn', 'float8_e5m2', 'float8_e8m0fnu', 'bfloat16', 'f2', 'f4', 'c16') for f in [jnp.finfo(d)] for v in [np.float64([f.eps, f.max, f.min, f.tiny])]], [np.float64([jnp.iinfo(d).min, jnp.iinfo(d).max]) for d in (jnp.int4, 'u1', 'i4', 'u8')], i)";

    diagonals(x: Real [4, 2, 3]) => [-5, -1, 0, 2].map(|k| [np::diagonal(x, k, [0, 1]), np::trace(x, k, [-1, 0]), np::diag(&x.get((.., 0)), k), np::diag(&x.get((0, 0)), k), np::eye(2, 4, k, DType::F64)]), "[[np.diagonal(x, k), np.trace(x, k, -1, 0), np.diag(x[:, 0], k), np.diag(x[0, 0], k), np.eye(2, 4, k)] for k in (-5, -1, 0, 2)]";
    meshgrid(x: Real [2], y: Real [4], z: Real [1]) => (np::meshgrid([x, y, z], Indexing::Xy), np::meshgrid([x, y], Indexing::Ij), np::meshgrid([x], Indexing::Xy)), "(np.meshgrid(x, y, z), np.meshgrid(x, y, indexing='ij'), np.meshgrid(x))";
    ranges(x: Real [2], y: Real []) => [np::arange(1, -0.3, -0.25, DType::F64), np::arange(2, 11, 3, DType::I32), np::arange(3, 1, 1, DType::F32), np::linspace(x, y, 4, true), np::linspace(x, 1, 3, false), np::linspace(x, y, 1, true), np::linspace(x, y, 0, true), np::logspace(y, 2, 3, true, 10.0)], "[np.arange(1, -0.3, -0.25), np.arange(2, 11, 3, 'i4'), np.arange(3, 1, 1, 'f4'), np.linspace(x, y, 4), np.linspace(x, 1, 3, False), np.linspace(x, y, 1), np.linspace(x, y, 0), np.logspace(y, 2, 3)]";
    pad(x: Real [2, 3]) => BORDERS.map(|it| [np::pad(x, &[(1, 0), (2, 1)], it), np::pad(&x.get(..1), &[(2, 7)], it)]), "[[np.pad(x, [(1, 0), (2, 1)], m), np.pad(x[:1], (2, 7), m)] for m in ('edge', 'reflect', 'symmetric', 'wrap')]";
    repeat(x: Real [2, 4], n: Int [4]) => [0, 3, 14].map(|total| np::repeat(x, &n.abs(), -1, total)), "[jnp.repeat(x, abs(n), -1, total_repeat_length=t) for t in (0, 3, 14)]";
    products(x: Real [2, 3, 2], y: Real [4, 2, 3], z: Complex [2]) => [np::dot(x, y), np::dot(x, &x.get((0, 0))), np::dot(&x.get((0, 0, 0)), y), np::tensordot(x, y, ([0, -2], [1, 2])), np::vdot(z, &z.square()), np::kron(&x.get(0), &y.get(..2)), np::dot(&x.get((0, .., ..0)), &y.get((0, ..0)))], "[np.dot(x, y), np.dot(x, x[0, 0]), np.dot(x[0, 0, 0], y), np.tensordot(x, y, ([0, -2], [1, 2])), np.vdot(z, z * z), np.kron(x[0], y[:2]), np.dot(x[0, :, :0], y[0, :0])]";
    cross(x: Real [2, 3], y: Real [2, 3]) => [np::cross(x, &y.get(0), -1), np::cross(x, y, 0), np::cross(&x.get((.., 1..)), y, 1)], "[jnp.cross(x, y[0]), jnp.cross(x, y, axis=0), jnp.cross(x[:, 1:], y)]";
    unstack(x: Real [2, 3]) => (np::unstack(x, -1), np::unstack(&x.get(..0), 0)), "jnp.unstack(x, axis=-1)";
    indices(i: Int [6]) => (np::unravel_index(&(i * 3), [2, 3]), np::triu_indices(3, 4, 1), np::tril_indices(3, 2, -1), np::triu_indices(0, 0, 0)), "i4((jnp.unravel_index(i * 3, (2, 3)), np.triu_indices(3, 1, 4), np.tril_indices(3, -1, 2), np.triu_indices(0)))";
    masks(x: Real [2, 3, 2]) => { let (row, plane) = (Array::from([true, false, true]), Array::from([[true, false], [false, false], [true, true]])); [x.get((.., &row)), x.get((Ellipsis, &plane)), x.at((1, &row)).add(x.get((0, ..2))), x.at(x.gt(0)).set(7), x.at(x.get((.., .., 0)).gt(0)).mul(x.get((0, 0)))] }, "[x[:, [0, 2]], x[..., np.array([[1, 0], [0, 0], [1, 1]], bool)], J(x).at[1, J([0, 2])].add(x[0, :2]), np.where(x > 0, 7, x), np.where(x[..., :1] > 0, x * x[0, 0], x)]";
    filling(x: Real [2, 3, 2], i: Int [4]) => [x.at(i).get_or(9), x.at((NewAxis, .., i, &(i + 1))).get_or(9), x.at((i, 1.., i)).get_or(9), x.at(i.get(0)).get_or(9)], "[J(x).at[k].get(mode='fill', fill_value=9) for k in (i, np.s_[None, :, i, i + 1], np.s_[i, 1:, i], J(i)[0])]";

    frequencies(x: Real [4, 5]) => [fft::fftfreq(5, 0.1, DType::F64), fft::fftfreq(4, 1.0, DType::F64), fft::rfftfreq(5, 2.0, DType::F64), fft::fftshift(x, ..), fft::ifftshift(x, -1)], "[np.fft.fftfreq(5, 0.1), np.fft.fftfreq(4), np.fft.rfftfreq(5, 2), np.fft.fftshift(x), np.fft.ifftshift(x, -1)]";
    fourier_settings(x: Real [4, 3], z: Complex [2, 3]) => { use fft::{Norm, Transform}; [Transform::new().lengths(5).norm(Norm::Ortho).fft(z, -1), Transform::new().lengths(2).norm(Norm::Forward).ifft(z, 1), Transform::new().lengths([2, 6]).norm(Norm::Forward).rfft(x, [1, 0]), Transform::new().norm(Norm::Ortho).irfft(z, -1)] }, "[np.fft.fft(z, 5, -1, 'ortho'), np.fft.ifft(z, 2, 1, 'forward'), np.fft.rfftn(x, (2, 6), (1, 0), 'forward'), np.fft.irfft(z, norm='ortho')]";
}
