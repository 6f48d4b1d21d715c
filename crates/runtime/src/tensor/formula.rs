//! Whole numbers that follow from a function's symbolic extents, such as the size of a buffer.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Formula {
    Number(i64),
    /// The value of the symbol with this number.
    Symbol(usize),
    Sum(Vec<Formula>),
    Product(Vec<Formula>),
    /// A quotient by a positive number, rounded down.
    Quotient(Box<Formula>, i64),
    Max(Box<[Formula; 2]>),
    Min(Box<[Formula; 2]>),
    /// One if the formula is at least zero, and otherwise zero.
    IsNonNegative(Box<Formula>),
}

impl Formula {
    /// Evaluates the formula, given the value of each symbol.
    pub fn at(&self, symbols: &[i64]) -> i64 {
        match self {
            Self::Number(number) => *number,
            Self::Symbol(number) => symbols[*number],
            Self::Sum(terms) => terms.iter().map(|it| it.at(symbols)).fold(0, i64::saturating_add),
            Self::Product(factors) => factors.iter().map(|it| it.at(symbols)).fold(1, i64::saturating_mul),
            Self::Quotient(dividend, divisor) => dividend.at(symbols).div_euclid(*divisor),
            Self::Max(pair) => pair[0].at(symbols).max(pair[1].at(symbols)),
            Self::Min(pair) => pair[0].at(symbols).min(pair[1].at(symbols)),
            Self::IsNonNegative(tested) => i64::from(tested.at(symbols) >= 0),
        }
    }

    /// Evaluates a formula that counts something.
    pub(crate) fn count(&self, symbols: &[i64]) -> usize {
        self.at(symbols).max(0) as usize
    }
}
