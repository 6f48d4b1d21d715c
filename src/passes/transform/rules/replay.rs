//! Reverse mode for a loop whose trip count depends on its data. The backward pass runs the loop again, and saves
//! states.
//!
//! If the condition bounds the iterations and the states are small, it saves them all. Otherwise state `i` goes into
//! the slot `popcount(i)`. The slots then hold every state whose number is a binary prefix of `i` followed by zeros,
//! and the reverse sweep recomputes the others from those. So `n` iterations take `n log n / 2` steps, and `log n`
//! states.

use super::super::{Linearized, stack_of};
use super::custom::transposed;
use super::*;

const MOST_KEPT_BYTES: usize = 64 << 20;
/// The number of slots for a loop without a bound, enough for more iterations than can ever run.
const MOST_SLOTS: usize = 41;

#[derive(Clone, Copy)]
struct Slots {
    count: usize,
    keeps_all: bool,
}

impl Slots {
    fn of(self, b: &mut Builder, iteration: Value) -> Value {
        if self.keeps_all { iteration } else { b.unary(UnaryOp::Popcnt, iteration) }
    }

    fn read(self, b: &mut Builder, stacks: &[Value], iteration: Value) -> Values {
        let slot = self.of(b, iteration);
        stacks.iter().map(|&stack| read_row(b, stack, slot)).collect()
    }

    fn write(self, b: &mut Builder, stacks: &[Value], iteration: Value, state: &[Value]) -> Values {
        let slot = self.of(b, iteration);
        stacks.iter().zip(state).map(|(&stack, &row)| write_row(b, stack, slot, row)).collect()
    }
}

/// Emits a loop whose first carry is a counter that advances by `stride`. `step` returns the other carries.
fn counting(
    b: &mut Builder,
    (carry, captures, stride): (&[Value], &[Value], f64),
    goes_on: impl FnOnce(&mut Builder, &[Value], &[Value]) -> Value,
    step: impl FnOnce(&mut Builder, &[Value], &[Value]) -> Result<Values>,
) -> Result<Values> {
    let condition =
        region(b, b.types(carry), captures, |b, carry, captured| Ok(goes_on(b, carry, captured).into()))?;
    let body = region(b, b.types(carry), captures, |b, carry, captured| {
        let mut results = step(b, carry, captured)?;
        results.insert(0, formula(b, [carry[0]], |[count]| count + stride));
        Ok(results)
    })?;
    Ok(b.emit_with(Op::While, carry, vec![condition, body]))
}

/// Differentiates the loop. `active` says which carries have tangents, and then which captures of the loop's body do.
pub(super) fn jvp(cx: &mut Forward, active: &[bool]) -> Result<Tangents> {
    let (carried, [condition, step]) = (cx.inst.operands.len(), &cx.regions.clone()[..]) else {
        unreachable!("two regions")
    };
    let types: Option<Vec<TensorType>> =
        cx.x[..carried].iter().map(|&init| cx.b.ty(init).as_tensor().cloned()).collect();
    let types = types.filter(|_| !cx.inst.has_effects()).ok_or_else(|| {
        unsupported!("cannot differentiate in reverse through a `while` that has effects or tuples, unless its trip count is a \
            constant; use `scan`, `fori_loop` with constant bounds, `jvp`, or `custom_vjp`")
    })?;
    let bytes = types.iter().fold(0usize, |sum, ty| sum.saturating_add(ty.bytes()));
    let bound = Counter::bound(cx.source, cx.inst).map(|iterations| iterations.max(1));
    let all = bound.filter(|iterations| iterations.saturating_mul(bytes) <= MOST_KEPT_BYTES);
    let logarithmic = bound.map_or(MOST_SLOTS, |iterations| iterations.ilog2() as usize + 1);
    let slots = Slots { count: all.unwrap_or(logarithmic), keeps_all: all.is_some() };
    let (linearized, results) = (Linearized::in_some(&step.body, active.to_vec(), carried)?, cx.results());
    let (outputs, first_capture) = (select(&results, active, true), cx.x.len() - step.captures.len());
    let inputs = select(&(0..carried).chain(first_capture..cx.x.len()).collect_vec(), active, true);

    let backward = region(cx.b, cx.b.types(&outputs), &cx.x, |b, cotangents, x| {
        let (inits, captures, tested) = (&x[..carried], &x[carried..], condition.captures.len());
        let mut carry = [&[b.scalar(DType::I64, 0.0)], inits].concat();
        types.iter().try_for_each(|ty| stack_of(b, slots.count, ty).map(|stack| carry.push(stack)))?;
        let holds = |b: &mut Builder, carry: &[Value], captured: &[Value]| {
            b.inline(&condition.body, &[&carry[1..=carried], &captured[..tested]].concat())[0]
        };
        let ran = counting(b, (&carry, captures, 1.0), holds, |b, carry, captured| {
            let (state, stacks) = carry[1..].split_at(carried);
            let stacks = slots.write(b, stacks, carry[0], state);
            Ok([b.inline(&step.body, &[state, &captured[tested..]].concat()), stacks].concat().into())
        })?;

        let last = formula(b, [ran[0]], |[iterations]| iterations - 1.0);
        let mut carry = [&[last], &ran[1 + carried..], cotangents].concat();
        let totals = inputs[cotangents.len()..].iter().map(|&input| b.tensor(x[input]).clone()).collect_vec();
        carry.extend(totals.iter().map(|ty| b.full(&ty.with_dtype(ty.dtype.widened()), 0.0)));
        let goes_on = |b: &mut Builder, carry: &[Value], _: &[Value]| {
            formula(b, [carry[0]], |[iteration]| iteration.is(Direction::Ge, 0.0))
        };
        let found = counting(b, (&carry, &captures[tested..], -1.0), goes_on, |b, carry, captured| {
            let (iteration, (stacks, sums)) = (carry[0], carry[1..].split_at(carried));
            let (state, own) = (slots.read(b, stacks, iteration), &sums[..cotangents.len()]);
            let residuals = b.inline(&linearized.forward, &[&state[..], captured].concat());
            let pulled =
                linearized.pull_back(b, &residuals[carried..], &with_gaps(&active[..carried], own))?;
            let sum = |(position, (term, &old)): (usize, (Option<Value>, &Value))| match term {
                _ if position < own.len() => term.unwrap_or_else(|| b.full_like(old, 0.0)),
                Some(term) => formula(b, [old, term], |[old, term]| old + term.like(old)),
                None => old,
            };
            let terms = select(&pulled, active, true);
            let sums: Values = terms.into_iter().zip(sums).enumerate().map(sum).collect();
            let stacks = if slots.keeps_all {
                stacks.into()
            } else {
                recompute(b, slots, &step.body, iteration, stacks, captured)?
            };
            Ok([stacks, sums].concat().into())
        })?;
        let narrowed = |(&sum, &input): (&Value, &usize)| b.convert(sum, b.tensor(x[input]).dtype);
        Ok(found[1 + carried..].iter().zip(&inputs).map(narrowed).collect())
    })?;
    let tangents: Values = inputs.iter().map(|&input| cx.tangent(input)).collect();
    Ok(with_gaps(&active[..carried], &transposed(cx.b, &tangents, backward)))
}

/// Recomputes the states up to the one before `iteration`, starting from the last saved one that precedes both.
fn recompute(
    b: &mut Builder,
    slots: Slots,
    step: &Body,
    iteration: Value,
    stacks: &[Value],
    captures: &[Value],
) -> Result<Values> {
    let first = formula(b, [iteration], |[iteration]| iteration & (iteration - 1.0));
    let goes_on = |b: &mut Builder, carry: &[Value], captured: &[Value]| {
        formula(b, [carry[0], captured[0]], |[at, iteration]| at.is(Direction::Lt, iteration - 1.0))
    };
    let (carry, captures) = ([&[first], stacks].concat(), [&[iteration], captures].concat());
    let found = counting(b, (&carry, &captures, 1.0), goes_on, |b, carry, captured| {
        let state = slots.read(b, &carry[1..], carry[0]);
        let (next, at) =
            (b.inline(step, &[&state, &captured[1..]].concat()), formula(b, [carry[0]], |[at]| at + 1.0));
        Ok(slots.write(b, &carry[1..], at, &next))
    })?;
    Ok(found[1..].into())
}
