use tracelo::prelude::*;

use super::raw;

cases! {
    exp(x: Real [5]) => x.exp(), "np.exp(x)";
    expm1(x: Real [5]) => x.expm1(), "np.expm1(x)";
    log(x: Unit [5]) => x.log() + x.log2() * x.log10(), "np.log(x) + np.log2(x) * np.log10(x)";
    log1p(x: Unit [5]) => x.log1p(), "np.log1p(x)";
    sqrt(x: Unit [5]) => x.sqrt(), "np.sqrt(x)";
    rsqrt(x: Unit [5]) => x.rsqrt(), "x ** -0.5";
    cbrt(x: Real [5]) => x.cbrt(), "np.cbrt(x)";
    sin(x: Real [5]) => x.sin(), "np.sin(x)";
    cos(x: Real [5]) => x.cos(), "np.cos(x)";
    tan(x: Unit [5]) => x.tan(), "np.tan(x)";
    asin(x: Unit [5]) => x.asin(), "np.arcsin(x)";
    acos(x: Unit [5]) => x.acos(), "np.arccos(x)";
    atan(x: Real [5]) => x.atan(), "np.arctan(x)";
    sinh(x: Real [5]) => x.sinh(), "np.sinh(x)";
    cosh(x: Real [5]) => x.cosh(), "np.cosh(x)";
    tanh(x: Real [5]) => x.tanh(), "np.tanh(x)";
    asinh(x: Real [5]) => x.asinh(), "np.arcsinh(x)";
    acosh(x: Unit [5]) => (x + 1).acosh(), "np.arccosh(x + 1)";
    atanh(x: Unit [5]) => x.atanh(), "np.arctanh(x)";
    sigmoid(x: Real [5]) => x.sigmoid(), "sp.expit(x)";
    erf(x: Real [5]) => x.erf(), "sp.erf(x)";
    erfc(x: Real [5]) => x.erfc(), "sp.erfc(x)";
    erf_inv(x: Unit [5]) => x.erf_inv(), "sp.erfinv(x)";
    lgamma(x: Unit [5]) => (9.0 * x).lgamma(), "sp.gammaln(9 * x)";
    digamma(x: Unit [5]) => (9.0 * x).digamma(), "sp.digamma(9 * x)";
    polygamma(x: Unit [5]) => lax::polygamma(2, x + 1), "sp.polygamma(2, x + 1)";
    zeta(x: Unit [5]) => x.full_like(2.5).zeta(x + 1), "sp.zeta(2.5, x + 1)";
    bessel_i1e(x: Real [9]) => (15.0 * x).bessel_i1e(), "sp.i1e(15 * x)";
    abs_and_sign(x: Real [5]) => x.abs() + x.sign() - -x, "abs(x) + np.sign(x) + x";
    rounding(x: Real [9]) => stack([x.floor(), x.ceil(), x.round(), lax::round(x)], 0), "np.stack([np.floor(x), np.ceil(x), np.round(x), np.round(x)])";
    tests(x: Int [9]) => stack([(1 / x).is_finite(), (1 / x).is_infinite(), (0.0 / x).is_nan()], 0), "np.stack([x != 0, x == 0, x == 0])";

    arithmetic(x: Real [2, 3], y: Unit [3]) => (x + y) * (x - y) / y, "(x + y) * (x - y) / y";
    scalars_on_either_side(x: Unit [3]) => (2.0 - x) / 3 + 1 / x * 0.5f32, "(2 - x) / 3 + 1 / x * 0.5";
    fma(x: Real [5], y: Real [5], z: Real []) => lax::fma(x, y, z), "x * y + z";
    #[no_grad] near_zero(x: Real [5]) => [1e-20, 1e-9].map(|scale| [(x * scale).log1p() / scale, (x * scale).expm1() / scale]), "[f(x * s) / s for s in (1e-20, 1e-9) for f in (np.log1p, np.expm1)]";
    remainder(x: Real [7], y: Real [7]) => x % y + lax::rem(x, y), "x % y + np.fmod(x, y)";
    floor_div(x: Real [7], y: Unit [7]) => x.floor_div(y), "x // y";
    pow(x: Unit [2, 1], y: Real [3]) => x.pow(y), "x ** y";
    powi(x: Real [5]) => x.powi(5) + (x + 3).powi(-2) + x.powi(0) + x.square(), "x ** 5 + (x + 3) ** -2 + 1 + x * x";
    atan2(x: Real [5], y: Real [5]) => x.atan2(y), "np.arctan2(x, y)";
    extremes(x: Real [5], y: Real [5]) => x.maximum(y) * 2 + x.minimum(y), "np.maximum(x, y) * 2 + np.minimum(x, y)";
    tied_maximum(x: Real [5]) => x.maximum(x), "x";
    logaddexp(x: Real [5], y: Real [5]) => x.logaddexp(y), "np.logaddexp(x, y)";
    next_after(x: Real [5]) => x.next_after(9), "np.nextafter(x, 9)";
    clip(x: Real [9], y: Unit []) => x.clip(-y, y), "np.clip(x, -y, y)";
    clamp(x: Real [9], a: Real [9], b: Real []) => lax::clamp(a, x, b), "np.minimum(np.maximum(x, a), b)";
    choice(x: Real [2, 3], y: Real [3]) => where_(x.gt(0), y, x * x), "np.where(x > 0, y, x * x)";
    comparisons(x: Int [9], y: Int [9]) => stack([x.lt(y), x.le(y), x.gt(y), x.ge(y), x.equal(y), x.not_equal(y)], 0),
        "np.stack([x < y, x <= y, x > y, x >= y, x == y, x != y])";
    integer_division(x: Int [9], y: Int [9]) => stack([(x * 5).floor_div(y | 1), x * 5 % (y | 1), lax::div(x * 5, y | 1)], 0),
        "np.stack([x * 5 // (y | 1), x * 5 % (y | 1), np.int32(x * 5 / (y | 1))])";
    bits(x: Int [9], y: Int [9]) => stack([x & y, x ^ !y, x << 3, x >> 1, lax::shift_right_logical(x, 1), x.count_ones(), x.leading_zeros()], 0),
        "np.stack([x & y, x ^ ~y, x << 3, x >> 1, lax.shift_right_logical(x, np.int32(1)), lax.population_count(x), lax.clz(x)])";
    #[no_grad] bitcast(x: Real [3]) => lax::bitcast_convert(x, DType::U16), "x.view(np.uint16).reshape(3, 4)";
    #[no_grad] narrowing(x: Real [5]) => lax::reduce_precision(x, 5, 10) + x.astype(DType::F32), "x.astype(np.float16).astype(float) + np.float32(x)";

    complex_parts(z: Complex [4], x: Real [4]) => z.real().complex(x) * z.conj() + z.imag() + z.abs(), "(z.real + 1j * x) * z.conj() + z.imag + abs(z)";
    complex_sign(z: Complex [4]) => z.sign(), "z / abs(z)";
    complex_arithmetic(z: Complex [4], w: Complex [4]) => z / w + z.pow(w / 4), "z / w + z ** (w / 4)";
    complex_exponentials(z: Complex [6]) => stack([z.exp(), z.expm1(), z.log(), z.log1p(), z.sqrt(), z.rsqrt()], 0),
        "np.stack([np.exp(z), np.expm1(z), np.log(z), np.log1p(z), np.sqrt(z), 1 / np.sqrt(z)])";
    complex_trigonometry(z: Complex [6]) => { let z = z / 2; stack([z.sin(), z.cos(), z.tan(), z.sinh(), z.cosh(), z.tanh()], 0) },
        "np.stack([f(z / 2) for f in (np.sin, np.cos, np.tan, np.sinh, np.cosh, np.tanh)])";
    complex_inverses(z: Complex [6]) => stack([z.asin(), z.acos(), z.atan(), z.asinh(), z.acosh(), z.atanh()], 0),
        "np.stack([f(z) for f in (np.arcsin, np.arccos, np.arctan, np.arcsinh, np.arccosh, np.arctanh)])";

    map(x: Real [2, 3], y: Real [2, 3]) => raw(r#"%r = "stablehlo.map"(%0, %1) ({
            ^bb0(%a: tensor<f64>, %b: tensor<f64>):
              %s = chlo.square %a : tensor<f64> -> tensor<f64>
              %p = stablehlo.multiply %s, %b : tensor<f64>
              stablehlo.return %p : tensor<f64>
            }) {dimensions = array<i64: 0, 1>} : (INPUTS) -> RESULT"#, &[x, y], &[2, 3]), "x * x * y";
    scalar_bounds(a: Real [], x: Real [9], b: Unit []) => raw("%r = stablehlo.clamp %0, %1, %2 : (INPUTS) -> RESULT", &[a, x, b], &[9]),
        "np.minimum(np.maximum(x, a), b)";
}
