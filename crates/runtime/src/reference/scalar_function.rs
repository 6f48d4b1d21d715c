//! The interpreter's functions, which generated code calls lane by lane for complex numbers that are huge, tiny or not
//! finite. Compiled files may also call the real ones.

use num_complex::Complex64;

use super::complex::{complex_binary, complex_unary};
use super::elementwise::{real_binary, real_unary};
use super::{BinaryOp, UnaryOp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ScalarFunction {
    Unary(UnaryOp),
    Binary(BinaryOp),
    ComplexUnary(UnaryOp),
    ComplexBinary(BinaryOp),
}

impl ScalarFunction {
    /// Returns the number by which generated code asks for the function. With numbers in place of pointers, code can be
    /// saved.
    pub fn code(self) -> i64 {
        match self {
            Self::Unary(op) => 4 * op as i64,
            Self::Binary(op) => 4 * op as i64 + 1,
            Self::ComplexUnary(op) => 4 * op as i64 + 2,
            Self::ComplexBinary(op) => 4 * op as i64 + 3,
        }
    }

    /// Replaces the first arguments by the results.
    ///
    /// # Safety
    /// `code` is from [`Self::code`], and `slots` has `lanes` numbers for each real argument of the function.
    pub unsafe extern "C" fn entry(code: i64, slots: *mut f64, lanes: i64) {
        let (op, kind, lanes) = (code as usize / 4, code as usize % 4, lanes as usize);
        // SAFETY: these are the numbers of real arguments of the four kinds of function.
        let slots = unsafe { std::slice::from_raw_parts_mut(slots, lanes * [1, 2, 2, 4][kind]) };
        for lane in 0..lanes {
            let real = |argument: usize| slots[argument * lanes + lane];
            let complex = |argument: usize| Complex64::new(real(2 * argument), real(2 * argument + 1));
            let result = match kind {
                0 => real_unary(UnaryOp::ALL[op]).map(|f| f(real(0)).into()),
                1 => real_binary(BinaryOp::ALL[op]).map(|f| f(real(0), real(1)).into()),
                2 => complex_unary(UnaryOp::ALL[op]).map(|f| f(complex(0))),
                _ => complex_binary(BinaryOp::ALL[op]).map(|f| f(complex(0), complex(1))),
            };
            let result = result.unwrap_or(f64::NAN.into());
            slots[lane] = result.re;
            if kind >= 2 {
                slots[lanes + lane] = result.im;
            }
        }
    }
}
