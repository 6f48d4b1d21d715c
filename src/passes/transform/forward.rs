//! Forward mode: each op is followed by the ops that carry its operands' tangents to its results.

use super::rules::jvp_rule;
use super::{Tangents, function, is_inexact, or_zeros};
use crate::common::*;
use crate::ir::*;

/// The purpose for which tangents are computed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Evaluate,
    /// The tangents will only be transposed, so a custom backward rule can stand in for them.
    Transpose,
}

/// The context of an op's JVP rule. At least one input has a tangent.
pub(super) struct Forward<'a> {
    pub b: &'a mut Builder,
    pub source: &'a Body,
    pub inst: &'a Inst,
    /// The operands, then the regions' captures.
    pub x: Values,
    pub dx: Tangents,
    pub regions: Vec<Region>,
    /// The op's results. A rule that computes them along with their tangents sets this.
    pub y: Option<Values>,
    pub mode: Mode,
    primals_so_far: &'a Rewriter<'a>,
    tangents: &'a [Option<Value>],
}

/// Emits a normalized `body` and its tangents. Only the results in `wanted` are sure to get tangents.
pub(crate) fn jvp(
    b: &mut Builder,
    body: &Body,
    (arguments, tangents): (&[Value], &[Option<Value>]),
    wanted: &[Value],
    mode: Mode,
) -> Result<(Values, Tangents)> {
    let (mut primals, useful) = (Rewriter::new(body, arguments), useful_values(body, wanted));
    let mut known = vec![None; body.value_count()];
    let record = |known: &mut [Option<Value>], values: &[Value], tangents: &[Option<Value>]| {
        for (value, tangent) in values.iter().zip(tangents) {
            known[value.index()] = tangent.filter(|_| useful[value.index()]);
        }
    };
    record(&mut known, &body.params, tangents);
    let location = b.location.clone();
    // Most ops come with two or so more for their tangents.
    b.reserve(3 * body.insts.len());
    for inst in &body.insts {
        let dx: Tangents = inst.inputs().map(|input| known[input.index()]).collect();
        if dx.iter().all(Option::is_none) || !needs_tangents(inst, &useful) {
            primals.copy(b, inst);
            continue;
        }
        b.location = inst.location.clone();
        let (x, regions) = (inst.inputs().map(|input| primals.get(input)).collect(), primals.regions(inst));
        let (primals_so_far, tangents) = (&primals, &known[..]);
        let mut cx =
            Forward { b, source: body, inst, x, dx, regions, y: None, mode, primals_so_far, tangents };
        let dy = jvp_rule(&mut cx).map_err(|error| error.at(&inst.location))?;
        let results = cx.results();
        primals.bind(&inst.results, &results);
        record(&mut known, &inst.results, &dy);
    }
    b.location = location;
    Ok((primals.results(), body.results.iter().map(|result| known[result.index()]).collect()))
}

/// Finds, for each value, whether its tangent can reach one of `wanted`. An op whose tangents cannot needs no rule.
fn useful_values(body: &Body, wanted: &[Value]) -> Vec<bool> {
    let mut useful = vec![false; body.value_count()];
    let has_tangent =
        |value: Value| is_inexact(body.ty(value)) && body.ty(value).as_tensor().is_none_or(|ty| ty.len() > 0);
    wanted.iter().for_each(|&value| useful[value.index()] = has_tangent(value));
    for inst in
        body.insts.iter().rev().filter(|inst| !matches!(inst.op, Op::Derivative(Derivative::StopGradient)))
    {
        if needs_tangents(inst, &useful) {
            inst.inputs().for_each(|input| useful[input.index()] = has_tangent(input));
        }
    }
    useful
}

/// Whether the op's rule must run. It must for an io callback even if no result is useful, so that the rule reports an
/// error: the effect may depend on the tangent.
fn needs_tangents(inst: &Inst, useful: &[bool]) -> bool {
    let has_own_rule =
        matches!(inst.op, Op::Derivative(op) if !matches!(op, Derivative::Checkpoint | Derivative::Fused));
    inst.results.iter().any(|result| useful[result.index()])
        || (!has_own_rule && inst.find_io(false).is_some())
}

impl Forward<'_> {
    /// Returns the op's results, and emits the op itself on the first call.
    pub fn results(&mut self) -> Values {
        let Self { b, source, inst, x, regions, y, .. } = self;
        let copy = || {
            let operands = x[..inst.operands.len()].into();
            let results = b.append(inst.op.clone(), operands, regions.clone(), source.types(&inst.results));
            b.annotate(inst.attributes.clone());
            results
        };
        y.get_or_insert_with(copy).clone()
    }

    pub fn result(&mut self) -> Value {
        self.results()[0]
    }

    /// Returns the tangent of an input, with an array of zeros in place of a symbolic zero.
    pub fn tangent(&mut self, input: usize) -> Value {
        or_zeros(self.b, self.dx[input], self.x[input])
    }

    /// Returns the new value for `value`, which the source body defines before this op.
    pub fn primal(&self, value: Value) -> Value {
        self.primals_so_far.get(value)
    }

    /// [`Self::primal`] with its tangent, if it has one.
    pub fn earlier(&self, value: Value) -> Option<[Value; 2]> {
        Some([self.primals_so_far.get(value), self.tangents[value.index()]?])
    }

    /// Emits the same op on other operands.
    pub fn same_op(&mut self, operands: &[Value]) -> Value {
        self.b.emit_with(self.inst.op.clone(), operands, self.regions.clone())[0]
    }

    /// Applies the rule of an op that is jointly linear in the operands at `positions`.
    pub fn linear_in(&mut self, positions: std::ops::Range<usize>) -> Result<Tangents> {
        let mut operands = Values::from(&self.x[..self.inst.operands.len()]);
        positions.for_each(|position| operands[position] = self.tangent(position));
        Ok([Some(self.same_op(&operands))][..].into())
    }

    /// Sums one `term` for each input that has a tangent.
    pub fn sum(
        &mut self,
        mut term: impl FnMut(&mut Self, usize, Value) -> Result<Value>,
    ) -> Result<Tangents> {
        let mut total = None;
        for input in 0..self.dx.len() {
            let Some(tangent) = self.dx[input] else { continue };
            let next = term(self, input, tangent)?;
            total = Some(total.map_or(next, |total| self.b.binary(BinaryOp::Add, total, next)));
        }
        Ok([total][..].into())
    }

    /// Applies the product rule to an op that is linear in each operand that has a tangent.
    pub fn bilinear(&mut self) -> Result<Tangents> {
        self.sum(|cx, side, tangent| {
            let mut operands = cx.x.clone();
            operands[side] = tangent;
            Ok(cx.same_op(&operands))
        })
    }

    /// Differentiates the op through an expansion: simpler ops, which `write` emits, that compute the same results.
    pub fn through(
        &mut self,
        write: impl FnOnce(&mut Builder, &[Value]) -> Result<Values>,
    ) -> Result<Tangents> {
        let expansion = function(self.b.types(&self.x), |b, inputs| {
            b.location = self.inst.location.clone();
            write(b, inputs)
        })?;
        Ok(jvp(self.b, &expansion, (&self.x, &self.dx), &expansion.results, self.mode)?.1)
    }

    pub fn no_rule(&self, detail: &str) -> Error {
        unsupported!(
            "cannot differentiate {}{detail}; give it a rule with `custom_jvp` or `custom_vjp`, or use `stop_gradient`",
            self.inst.op.name()
        )
    }
}
