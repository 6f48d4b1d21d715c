//! Reduces an angle of any size to within π/4 of a multiple of π/2, by Payne and Hanek's method: it multiplies by as
//! many bits of 2/π as matter, and keeps the product exact modulo 4.

use std::f64::consts::FRAC_PI_2;

use super::formula::Term;
use super::kernel::{I32, I64, Opcode, Scalar};
use super::math::{HALF_PI_REST, exact_product, exact_sum};
use crate::ir::UnaryOp::RoundEven;
use tracelo_runtime::reference::special::Arithmetic;

const DIGIT_BITS: i32 = 52;

/// The digits of 2/π, in base 2⁵².
#[rustfmt::skip]
const DIGITS: [u64; 22] = [
    0xA_2F98_36E4_E441, 0x5_29FC_2757_D1F5, 0x3_4DDC_0DB6_2959, 0x9_3C43_9041_FE51, 0x6_3ABD_EBBC_561B,
    0x7_246E_3A42_4DD2, 0xE_0064_92EE_A09D, 0x1_921C_FE1D_EB1C, 0xB_129A_73EE_8823, 0x5_F52E_BB44_84E9,
    0x9_C702_6B45_F7E4, 0x1_3991_D639_8353, 0x3_9F49_C845_F8BB, 0xD_F928_3B1F_F897, 0xF_FDE0_5980_FEF2,
    0xF_118B_5A0A_6D1F, 0x6_D367_ECF2_7CB0, 0x9_B74F_463F_669E, 0x5_FEA2_D752_7BAC, 0x7_EBE5_F17B_3D07,
    0x3_9F78_A529_2EA6, 0xB_FB5F_B11F_8D5D,
];

/// Returns `[n, r]` such that `x = n π/2 + r` but for whole turns, for a finite `f64`, which may have been an `f32`.
///
/// All lanes take the digits in the same order, so none has to be gathered. The leading digits give a large lane only
/// whole turns, and the loop ends once the rest are too small for every lane.
pub(super) fn quarter_turns(x: Term, was_single: bool) -> [Term; 2] {
    // No `f32` is nearer to a multiple of π/2 than 2⁻³⁰, and no `f64` than 2⁻⁶².
    let (largest, finest) = if was_single { (f32::MAX_EXP, 60) } else { (f64::MAX_EXP, 118) };
    let digits = &DIGITS[..((largest + finest) as usize).div_ceil(DIGIT_BITS as usize)];
    let (step, zero) = (2f64.powi(-DIGIT_BITS), x.constant(0.0));
    let last = x.formula.repeat(&[x.formula.int(0), x * step, zero, zero, zero], |state| {
        let &[place, scaled, mut turns, mut high, mut low] = state else { unreachable!("five are carried") };
        for part in exact_product(scaled, scaled.constant(digit(digits, place))) {
            let within_a_turn = (part * 0.25).unary(RoundEven).fma(-4.0, part);
            let whole = within_a_turn.unary(RoundEven);
            let [sum, lost] = exact_sum(high, within_a_turn - whole);
            (turns, high, low) = (turns + whole, sum, low + lost);
        }
        let (whole, matters) = (high.unary(RoundEven), scaled.abs().gt(2f64.powi(-finest)));
        let [high, low] = exact_sum(high - whole, low);
        (matters, vec![place + 1, zero.unless(matters, scaled * step), turns + whole, high, low])
    });
    let [turns, high, low] = [last[2], last[3], last[4]];
    [turns, high.fma(FRAC_PI_2, high.fma(HALF_PI_REST, low * FRAC_PI_2))]
}

/// Returns the digit at a place that is known only at run time, as an `f64`.
fn digit<'a>(digits: &[u64], place: Term<'a>) -> Term<'a> {
    place.with(|writer, place| {
        let table = writer.table(I64.times(digits.len()), |at| (digits[at] as f64).to_bits() as i64);
        let lane = writer.resize(place, I32, false);
        let bits = writer.pure(Opcode::Extract, &[table, lane], I64.times(1));
        writer.bitcast(bits, Scalar::F64)
    })
}
