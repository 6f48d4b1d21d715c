//! Computes sizes from the table of symbols that a kernel is given. The writer hoists that work out of all loops.

use tracelo_runtime::tensor::Formula;

use super::kernel::{I64, IntTest, Intrinsic};
use super::writer::{Reg, Writer};
use crate::extent::Size;

impl Writer {
    /// A kernel has no `table` if none of its sizes vary.
    pub fn size(&mut self, size: &Size, table: Option<Reg>) -> Reg {
        self.evaluate_size(&size.formula(), table)
    }

    fn evaluate_size(&mut self, formula: &Formula, table: Option<Reg>) -> Reg {
        let mut fold = |parts: &[Formula], join: fn(&mut Self, Reg, Reg) -> Reg| {
            let parts: Vec<Reg> = parts.iter().map(|part| self.evaluate_size(part, table)).collect();
            parts.into_iter().reduce(|a, b| join(self, a, b)).expect("a formula has no empty list")
        };
        match formula {
            Formula::Sum(terms) => fold(terms, Self::add),
            Formula::Product(factors) => fold(factors, Self::mul),
            Formula::Max(pair) => fold(&**pair, |writer, a, b| writer.intrinsic(Intrinsic::SMax, [a, b])),
            Formula::Min(pair) => fold(&**pair, |writer, a, b| writer.intrinsic(Intrinsic::SMin, [a, b])),
            Formula::Number(number) => self.int(*number),
            Formula::Symbol(number) => {
                let position = self.int(*number as i64);
                let address = self.address(table.expect("the kernel is given its symbols"), position, I64);
                self.load(I64.times(1), address, None, true)
            }
            Formula::Quotient(dividend, divisor) => {
                let dividend = self.evaluate_size(dividend, table);
                self.div_floor(dividend, *divisor)
            }
            Formula::IsNonNegative(tested) => {
                let tested = self.evaluate_size(tested, table);
                let holds = self.icmp(IntTest::Sge, tested, 0);
                self.resize(holds, I64, false)
            }
        }
    }

    /// Divides a signed number by a positive one, and rounds down.
    pub fn div_floor(&mut self, dividend: Reg, divisor: i64) -> Reg {
        // For negative x, x / d is !(!x / d).
        let sign = self.ashr(dividend, dividend.ty.scalar.bits() as i64 - 1);
        let positive = self.xor(dividend, sign);
        let quotient = self.udiv(positive, divisor);
        self.xor(quotient, sign)
    }
}
