//! What is known of the region by which a reduction, a window or a scatter combines two elements. Any region that is
//! not recognized here may depend on the order of its calls, so it must be called in the interpreter's order.

use super::*;

/// A way of combining elements that gives the same result in any order, but for rounding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Monoid {
    Plain(BinaryOp),
    /// `log(exp(a) + exp(b))`, whose identity is minus infinity.
    LogAddExp,
}

impl Region {
    /// Returns `op` if this is the region `(a, b) -> op(a, b)`.
    pub fn as_combiner(&self) -> Option<BinaryOp> {
        let [inst] = &self.body.insts[..] else { return None };
        let Op::Binary(op) = inst.op else { return None };
        let arguments = self.arguments();
        let swapped = op.is_commutative() && inst.operands.iter().eq(arguments.iter().rev());
        ((inst.operands[..] == *arguments || swapped) && self.body.results == inst.results[..]).then_some(op)
    }

    /// The monoid of each result, if elements may be combined by this region in any order.
    pub fn monoids(&self) -> Option<Vec<Monoid>> {
        if self.is_log_add_exp() {
            return Some(vec![Monoid::LogAddExp]);
        }
        let (body, (earlier, later)) =
            (&*self.body, self.arguments().split_at_checked(self.body.results.len())?);
        let monoid = |((&result, &a), &b): ((&Value, &Value), &Value)| {
            let Inst { op: Op::Binary(op), operands, .. } = body.definition(result)? else { return None };
            let is_reorderable = match (op, body.ty(result).as_tensor()?.dtype.kind()) {
                // Factors such as 10 and 0.1, taken in turn, would overflow if one lane had all the tens.
                (BinaryOp::Mul, Kind::Float | Kind::Complex) => false,
                // A complex NaN loses every comparison, so it wins only from the right.
                (BinaryOp::Max | BinaryOp::Min, Kind::Complex) => false,
                _ => op.is_commutative(),
            };
            (is_reorderable && (operands[..] == [a, b] || operands[..] == [b, a]))
                .then_some(Monoid::Plain(*op))
        };
        (earlier.len() == later.len() && !body.has_effects()).then_some(())?;
        body.results.iter().zip(earlier).zip(later).map(monoid).collect()
    }

    /// Whether the region may be reordered and has a sum that rounds at each step, so that a long one must be taken in a tree.
    pub fn has_rounded_sum(&self) -> bool {
        let rounds = |(monoid, &result): (Monoid, &Value)| {
            matches!(monoid, Monoid::Plain(BinaryOp::Add) | Monoid::LogAddExp)
                && self.body.tensor(result).dtype.real().is_float()
        };
        self.monoids().into_iter().flatten().zip(&self.body.results).any(rounds)
    }

    /// Whether this is `select(isnan(a - b), a + b, max(a, b) + log1p(exp(-abs(a - b))))`, as JAX writes it.
    fn is_log_add_exp(&self) -> bool {
        use BinaryOp::{Add, Max, Sub};
        let (body, arguments) = (&*self.body, self.arguments());
        let matched = || {
            let &[result] = &body.results[..] else { return None };
            let &[is_nan, sum, usual] = body.operands_of(result, Op::Select)? else { return None };
            let &[larger, correction] = body.operands_of(usual, Op::Binary(Add))? else { return None };
            let mut chain = [UnaryOp::Log1p, UnaryOp::Exp, UnaryOp::Neg, UnaryOp::Abs].into_iter();
            let gap =
                chain.try_fold(correction, |value, op| Some(body.operands_of(value, Op::Unary(op))?[0]))?;
            let unequal = Op::Compare { direction: Direction::Ne, compare_type: CompareType::Float };
            let parts = [(gap, Sub), (sum, Add), (larger, Max)];
            let is_of_arguments = |(value, op)| body.operands_of(value, Op::Binary(op)) == Some(arguments);
            Some(body.operands_of(is_nan, unequal)? == [gap, gap] && parts.into_iter().all(is_of_arguments))
        };
        !body.has_effects() && matched() == Some(true)
    }
}
