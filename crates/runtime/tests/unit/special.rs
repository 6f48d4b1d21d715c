use std::f64::consts::{FRAC_2_SQRT_PI, PI};

use super::*;

#[test]
fn special_functions_have_their_closed_forms() {
    let [digamma, erf_inv, bessel_i1e] =
        [UnaryOp::Digamma, UnaryOp::ErfInv, UnaryOp::BesselI1e].map(|op| move |x: f64| unary(op, x).unwrap());
    let [zeta, polygamma] =
        [BinaryOp::Zeta, BinaryOp::Polygamma].map(|op| move |x: f64, y| binary(op, x, y).unwrap());
    let euler = 0.577_215_664_901_532_9;
    for (actual, expected) in [
        (digamma(1.0), -euler),
        (digamma(-0.5), 2.0 - euler - 2.0 * 2f64.ln()),
        (zeta(2.0, 1.0), PI * PI / 6.0),
        (zeta(2.0, -0.5), 4.0 + PI * PI / 2.0),
        (zeta(3.0, -1e-20), -1e60),
        (polygamma(3.0, 0.5), PI.powi(4)),
        (erf_inv(libm::erf(0.3)), 0.3),
        (erf_inv(libm::erf(-1.5)), -1.5),
        (erf_inv(1e-200), 1e-200 / FRAC_2_SQRT_PI),
        (bessel_i1e(8f64.next_up()), bessel_i1e(8.0)),
    ] {
        assert!((actual / expected - 1.0).abs() < 1e-13, "{actual} is not {expected}");
    }
}
