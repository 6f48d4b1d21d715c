//! What is known of a body without running it: small constants, trip counts, and which windows are scans.

use super::{Datum, evaluate, run_flat};
use crate::channels::Environment;
use crate::common::*;
use crate::ir::*;
use crate::machine::is_scalar_code;
use crate::tensor::convert;
use tracelo_runtime::tensor::Codec;

/// The carry that counts a loop's iterations.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Counter {
    pub position: usize,
    pub trip_count: usize,
    start: i128,
    stride: i128,
}

/// Computes the value, if a few ops derive it from small constants.
pub(crate) fn constant_of(body: &Body, value: Value) -> Option<Tensor> {
    fn fold(body: &Body, value: Value, depth: usize) -> Option<Tensor> {
        body.ty(value).as_tensor().filter(|ty| ty.len() <= 64 && depth > 0)?;
        let inst = body
            .definition(value)
            .filter(|inst| inst.regions.is_empty() && !inst.has_effects() && !inst.op.depends_on_device())?;
        if let Op::Callback(_) | Op::CustomCall(_) = inst.op {
            return None;
        }
        let inputs: Option<Vec<Datum>> =
            inst.inputs().map(|input| Some(fold(body, input, depth - 1)?.into())).collect();
        let results = evaluate(inst, &inputs?, &Environment::default()).ok()?;
        Some(results[inst.results.iter().position(|&result| result == value)?].tensor().clone())
    }
    fold(body, value, 6)
}

/// Whether windows that each reach one end of an axis, and are padded there with `init`, give the running totals of
/// `combiner` from that end.
pub(crate) fn is_running_total(body: &Body, init: Value, combiner: &Region, from_the_end: bool) -> bool {
    // A window is reduced from its start, so the scan can run from the end only if the region allows another order. A
    // product of floats is allowed too, since its user has asked for the totals from that end.
    let may_run =
        !from_the_end || combiner.monoids().is_some() || combiner.as_combiner() == Some(BinaryOp::Mul);
    let Some(init) = body.splat(init).filter(|_| may_run && combiner.captures.is_empty()) else {
        return false;
    };
    // The padding changes nothing if the initial value, combined with itself, stays the same.
    let stays = || {
        let init = convert(init, combiner.body.ty(combiner.body.params[0]).as_tensor()?.dtype).ok()?;
        let combined = run_flat(&combiner.body, vec![init.clone(); 2], &Environment::default()).ok()?;
        Some(combined == [init])
    };
    let is_bounded = combiner.as_combiner().is_some() || is_scalar_code(&combiner.body);
    is_bounded && stays() == Some(true)
}

fn integer_of(body: &Body, value: Value) -> Option<i128> {
    let tensor = constant_of(body, value).filter(|tensor| tensor.dtype().is_integer())?;
    Some(Codec::new(tensor.dtype()).integer(tensor.bits_at(0)))
}

impl Counter {
    /// The counter's value after this number of `iterations`.
    pub fn after(&self, iterations: usize) -> i128 {
        self.start + iterations as i128 * self.stride
    }

    /// Finds the counter of a `while` in `body`: a carry that starts at a constant, advances by a constant, and is
    /// compared with a constant.
    pub fn of(body: &Body, inst: &Inst) -> Option<Self> {
        Self::tested_by(body, inst, inst.regions[0].body.results[0])
    }

    /// Returns a bound on the trip count of a `while` whose condition is a conjunction with such a comparison in it.
    pub fn bound(body: &Body, inst: &Inst) -> Option<usize> {
        let condition = &inst.regions[0].body;
        let mut is_required = vec![false; condition.value_count()];
        is_required[condition.results[0].index()] = true;
        let tests = condition.insts.iter().rev().filter_map(|test| {
            let result = test.results.first().copied().filter(|result| is_required[result.index()])?;
            let is_conjunction = test.op == Op::Binary(BinaryOp::And);
            test.operands.iter().for_each(|part| is_required[part.index()] |= is_conjunction);
            Self::tested_by(body, inst, result)
        });
        tests.map(|counter| counter.trip_count).min()
    }

    fn tested_by(body: &Body, inst: &Inst, test: Value) -> Option<Self> {
        let (condition, step) = (&inst.regions[0].body, &inst.regions[1].body);
        let test = condition.definition(test).filter(|_| !condition.has_effects())?;
        let Op::Compare { direction, .. } = test.op else { return None };
        let position =
            |side: usize| inst.regions[0].arguments().iter().position(|&param| param == test.operands[side]);
        let (side, counter) = (0..2).find_map(|side| Some((side, position(side)?)))?;
        let (start, bound) =
            (integer_of(body, inst.operands[counter])?, integer_of(condition, test.operands[1 - side])?);

        let advance = step.definition(step.results[counter])?;
        let stride = match (&advance.op, &advance.operands[..]) {
            (Op::Binary(BinaryOp::Add), &[x, y] | &[y, x]) if x == step.params[counter] => {
                integer_of(step, y)?
            }
            (Op::Binary(BinaryOp::Sub), &[x, y]) if x == step.params[counter] => -integer_of(step, y)?,
            _ => return None,
        };
        let gap = bound - start;
        // `facing` is the sign that the stride must have for the counter to approach the bound.
        let facing = match direction {
            Direction::Lt | Direction::Le => 1 - 2 * side as i128,
            Direction::Gt | Direction::Ge => 2 * side as i128 - 1,
            Direction::Ne if stride != 0 && gap % stride == 0 && gap / stride >= 0 => stride.signum(),
            Direction::Ne | Direction::Eq => return None,
        };
        let distance = gap * facing + i128::from(matches!(direction, Direction::Le | Direction::Ge));
        let count = (distance.max(0) as u128)
            .div_ceil(u128::try_from(stride * facing).ok().filter(|&stride| stride > 0)?);
        let (codec, end) =
            (Codec::new(body.tensor(inst.operands[counter]).dtype), start + count as i128 * stride);
        let fits = codec.integer(codec.encode_integer(end)) == end && count < 1 << 53;
        fits.then_some(Self { position: counter, trip_count: count as usize, start, stride })
    }
}
