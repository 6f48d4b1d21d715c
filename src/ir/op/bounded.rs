//! The ops of a function whose extents are known only at run time, up to bounds.
//!
//! Such a function has static types too. An axis whose size varies has its [capacity](Size::capacity) as its extent, and what
//! lies beyond its size is *padding*, whose elements are arbitrary. Ordinary ops keep their meaning on the whole array, so
//! every pass applies. The ops here are the only ones that know the sizes: they keep the padding out of the results. The
//! planner then finds that nothing needs the padding, and neither stores nor computes it.

use tracelo_runtime::tensor::Condition;

use crate::ir::*;

ops! {
    enum Bounded:
    /// A size, as an `i64`.
    Size(size: Size) => "tracelo.size",
    /// Moves the elements along some axes. Where the result has none of them, it has the second operand, which is a scalar
    /// or has the result's shape. Without one, it has padding there. `is_neutral` says that the second operand is there
    /// only to leave some reduction unchanged, which may therefore skip it.
    Shift { axes: Vec<Option<Shift>>, is_neutral: bool } => "tracelo.shift",
    /// A `reshape` between these sizes.
    Repack { from: Vec<Size>, to: Vec<Size> } => "tracelo.repack",
    /// A `dynamic_update_slice` of arrays that have these sizes.
    Update { whole: Vec<Size>, part: Vec<Size> } => "tracelo.update",
    /// Runs its region with one more symbol, whose value is the `i64` operand. That must be within the symbol's range.
    Measure { symbol: Size, requirements: Vec<Requirement> } => "tracelo.measure",
}

/// Along one axis, the result's element `i` is the operand's `offset + step * i`, if that is within its `size`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Shift {
    pub offset: Size,
    pub step: i64,
    pub size: Size,
    /// The result's extent.
    pub extent: usize,
}

impl Shift {
    pub fn moves(&self) -> bool {
        self.offset != 0 || self.step != 1
    }
}

/// What the symbols must satisfy, as a [`Condition`] has it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Requirement {
    pub holds: Size,
    pub message: String,
    pub values: Vec<Size>,
}

impl Requirement {
    pub fn condition(&self) -> Condition {
        let values = self.values.iter().map(Size::formula).collect();
        Condition { holds: self.holds.formula(), message: self.message.clone(), values }
    }
}

/// The sizes of a function's parameters and results, in terms of its symbols.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sizes {
    /// Each symbol at its number, with those that depend on data.
    pub symbols: Vec<Size>,
    /// An entry for each parameter and each result, which is empty for one that is no array.
    pub params: Vec<Vec<Size>>,
    pub results: Vec<Vec<Size>>,
    /// The same, as a call needs it.
    pub shapes: tracelo_runtime::tensor::Shapes,
}

impl Op {
    pub fn is_bounded(&self) -> bool {
        matches!(self, Op::Bounded(_))
    }

    /// Whether the op's regions are code like any other, which it runs some number of times.
    pub fn is_control_flow(&self) -> bool {
        matches!(self, Op::While | Op::If | Op::Case | Op::Bounded(Bounded::Measure { .. }))
    }
}
