//! Marks where a value of a manual computation passes between being shared by the devices along a mesh axis and being
//! each device's own. Transposition needs that: a shared value's cotangent is the sum of those of all its uses.
//!
//! ```mlir
//! %0 = stablehlo.multiply %shared, %own    =>    %0 = tracelo.vary %shared       // transposes to all_reduce
//! %1 = stablehlo.all_reduce %0                   %1 = stablehlo.multiply %0, %own
//!                                                %2 = tracelo.linear all_reduce %1    // transposes to nothing
//! ```
//!
//! Afterwards the floats that an op combines have one [type](crate::passes::Variance), so every other rule can ignore
//! the mesh. Marks from an earlier differentiation are recomputed, not doubled. In this file, a value's *type* is the
//! set of mesh axes along which it varies.

use super::is_inexact;
use crate::common::*;
use crate::ir::*;
use crate::passes::term::formula;
use crate::passes::{AxisSet, ManualAxes, Variance};

/// The types of the parameters and results of a function that is being differentiated. Outside a manual computation,
/// the lists are empty.
#[derive(Clone, Default)]
pub(crate) struct Boundary {
    pub manual: ManualAxes,
    pub params: Vec<AxisSet>,
    pub results: Vec<AxisSet>,
}

/// Returns the normalized `body` with its marks inserted.
pub(super) fn marked(body: &Arc<Body>, boundary: &Boundary) -> Arc<Body> {
    if boundary.manual.all.is_empty() && body.find_op(|op| matches!(op, Op::Manual(_))).is_none() {
        return body.clone();
    }
    Marker(Variance::new(boundary.manual.clone())).body(body, &boundary.params, &boundary.results)
}

/// Gives each device along `axes` its own copy of `x`: JAX's `pvary`.
pub(crate) fn vary(b: &mut Builder, mesh: &LogicalMesh, axes: AxisSet, x: Value) -> Value {
    if axes.is_empty() {
        return x;
    }
    let sum = |b: &mut Builder, x| b.all_reduce(BinaryOp::Add, mesh, &axes.list(mesh), x);
    with_transpose(b, Derivative::Vary, x, |_, x| x, sum)
}

/// The inverse of [`vary`]: treats the equal copies of `x` on the devices along `axes` as one shared value. Each device
/// gets an equal part of its cotangent.
fn share(b: &mut Builder, mesh: &LogicalMesh, axes: AxisSet, x: Value) -> Value {
    if axes.is_empty() || !has_cotangent(b.ty(x)) {
        return x;
    }
    let copies = mesh.parts(&axes.list(mesh)) as f64;
    with_transpose(b, Derivative::Linear, x, |_, x| x, |b, x| formula(b, [x], |[x]| x / copies))
}

/// Emits a linear op, given its function and its transpose. The result has the tensor type of `x`.
fn with_transpose(
    b: &mut Builder,
    op: Derivative,
    x: Value,
    forward: impl Fn(&mut Builder, Value) -> Value,
    backward: impl Fn(&mut Builder, Value) -> Value,
) -> Value {
    let region = |write: &dyn Fn(&mut Builder, Value) -> Value| {
        let mut inner = Builder::at(b.location.clone());
        let argument = inner.param(b.ty(x).clone());
        let result = write(&mut inner, argument);
        Region::closed(inner.finish(&[result]))
    };
    let regions = vec![region(&forward), region(&backward)];
    b.emit_with(Op::Derivative(op), &[x], regions)[0]
}

fn has_cotangent(ty: &Type) -> bool {
    ty.as_tensor().is_some() && is_inexact(ty)
}

/// The types of a region's own arguments, and those that its first results must be given.
type Signature = (Vec<AxisSet>, Vec<AxisSet>);

/// The types with which an instruction is to be written.
struct Typing {
    /// The type that each input must be given, which includes all the axes that it has already.
    inputs: Vec<AxisSet>,
    /// The signature to mark each region for. A region without one is left as it is.
    regions: Vec<Option<Signature>>,
    /// For each result, the axes along which the op gives each device its own copy of what is really a shared value.
    shared: Vec<AxisSet>,
}

struct Marker(Variance);

impl Marker {
    fn body(&mut self, body: &Body, params: &[AxisSet], results: &[AxisSet]) -> Arc<Body> {
        let (mut b, mesh) = (Builder::default(), self.0.manual.mesh.clone());
        let arguments = b.params(body.types(&body.params));
        let (mut values, found) = self.write(&mut b, body, &arguments, params);
        for ((value, found), &wanted) in values.iter_mut().zip(found).zip(results) {
            if has_cotangent(b.ty(*value)) {
                let widened = vary(&mut b, &mesh, wanted - found, *value);
                *value = share(&mut b, &mesh, found - wanted, widened);
            }
        }
        b.finish(&values).into()
    }

    /// Appends `body` with its marks, and returns its results with their types.
    fn write(
        &mut self,
        b: &mut Builder,
        body: &Body,
        arguments: &[Value],
        params: &[AxisSet],
    ) -> (Values, Vec<AxisSet>) {
        let (types, mesh) = (self.0.values(body, params), self.0.manual.mesh.clone());
        let (mut rewriter, mut copies) = (Rewriter::new(body, arguments), FxHashMap::default());
        // A value that is derived from constants alone has no cotangent. It gets no mark, because some rules need to
        // see that it is constant.
        let mut may_be_active = vec![false; body.value_count()];
        body.params.iter().for_each(|param| may_be_active[param.index()] = true);
        for inst in &body.insts {
            b.location = inst.location.clone();
            let given = inst.inputs().map(|input| types[input.index()]).collect_vec();
            let results = inst.results.iter().map(|result| types[result.index()]).collect_vec();
            let typing = self.typing(body, inst, &given, &results);
            let widen = |(input, &wanted): (Value, &AxisSet)| {
                let (x, missing) = (rewriter.get(input), wanted - types[input.index()]);
                if may_be_active[input.index()] && has_cotangent(body.ty(input)) {
                    *copies.entry((x, missing)).or_insert_with(|| vary(b, &mesh, missing, x))
                } else {
                    x
                }
            };
            let inputs: Values = inst.inputs().zip(&typing.inputs).map(widen).collect();
            let values = match inst.op {
                Op::Derivative(Derivative::Linear) => self.write(b, &inst.regions[0].body, &inputs, &given).0,
                Op::Derivative(Derivative::Vary) => vary(b, &mesh, results[0] - given[0], inputs[0]).into(),
                _ => self.copy(b, body, inst, &inputs, &typing),
            };
            rewriter.bind(&inst.results, &values);
            let is_active = inst.inputs().any(|input| may_be_active[input.index()]);
            inst.results.iter().for_each(|result| may_be_active[result.index()] = is_active);
        }
        (rewriter.results(), body.results.iter().map(|result| types[result.index()]).collect())
    }

    fn typing(&mut self, body: &Body, inst: &Inst, given: &[AxisSet], results: &[AxisSet]) -> Typing {
        let (count, site) = (inst.operands.len(), (inst, given));
        let (mut inputs, mut own) = (given.to_vec(), AxisSet::default());
        let widen = |sets: &mut [AxisSet], more| sets.iter_mut().for_each(|set| *set |= more);
        let to_results = |arguments: &[AxisSet]| Some((arguments.to_vec(), results.to_vec()));
        let regions = match &inst.op {
            // Devices may take different branches, so a sum over them must not end up inside one.
            Op::If | Op::Case => {
                widen(&mut inputs, given[0]);
                vec![to_results(&[]); inst.regions.len()]
            }
            Op::While => {
                inputs[..count].copy_from_slice(results);
                widen(&mut inputs, self.0.region(site, 0, results)[0]);
                self.sum_after_the_loop(body, inst, &mut inputs, results);
                vec![None, to_results(results)]
            }
            Op::Manual(manual) => {
                let split = |shardings| AxisSet::split_by(manual, shardings).into_iter();
                let arguments = split(&manual.inputs).zip(given).map(|(own, &outer)| own | outer).collect();
                let returned = split(&manual.outputs).zip(results).map(|(own, &outer)| own | outer).collect();
                vec![Some((arguments, returned))]
            }
            Op::Derivative(Derivative::CustomJvp) => {
                let x = &given[..count];
                vec![to_results(x), to_results(&[x, results, x].concat())]
            }
            Op::Derivative(Derivative::CustomVjp) if inst.regions.len() == 3 => {
                // A custom backward pass may leave a shared operand's cotangent unsummed. Each device then applies the
                // function to a copy of its own.
                let residuals = self.0.region(site, 1, &given[..count]).split_off(results.len());
                let found = self.0.region(site, 2, &[&residuals, results].concat());
                for ((&operand, found), &given) in inst.operands.iter().zip(found).zip(given) {
                    if has_cotangent(body.ty(operand)) {
                        own |= found - given;
                    }
                }
                widen(&mut inputs[..count], own);
                let (x, y) = (inputs[..count].to_vec(), results.iter().map(|&it| it | own).collect_vec());
                let residuals = self.0.region(site, 1, &x).split_off(y.len());
                let forward = Some((x.clone(), y.clone()));
                vec![forward.clone(), forward, Some(([residuals, y].concat(), x))]
            }
            Op::Derivative(op @ (Derivative::LinearSolve | Derivative::Root)) => {
                inputs[..count].copy_from_slice(results);
                let mut regions = vec![to_results(results); inst.regions.len()];
                if *op == Derivative::Root {
                    regions[2] = to_results(&results.repeat(2));
                }
                regions
            }
            Op::Derivative(Derivative::Fused) => vec![None, to_results(&[])],
            Op::Derivative(Derivative::Linear | Derivative::Vary) | Op::OptimizationBarrier => Vec::new(),
            Op::Fusible(_) | Op::Derivative(_) => vec![to_results(&given[..count])],
            Op::Collective(collective) => {
                own = self.0.manual.reach(collective).axes;
                widen(&mut inputs, AxisSet::union(given) | own);
                Vec::new()
            }
            _ => {
                widen(&mut inputs, AxisSet::union(results));
                Vec::new()
            }
        };
        Typing { inputs, regions, shared: results.iter().map(|&result| own - result).collect() }
    }

    /// Gives each device its own copy of what a loop captures, if that changes no type. The cotangents of all the
    /// iterations are then summed over the devices once, after the loop. A loop with a custom backward pass is left
    /// alone, since that pass could tell the difference.
    fn sum_after_the_loop(&mut self, body: &Body, inst: &Inst, inputs: &mut Vec<AxisSet>, carry: &[AxisSet]) {
        let mut widened = inputs.clone();
        for (set, input) in widened.iter_mut().zip(inst.inputs()).skip(carry.len()) {
            if has_cotangent(body.ty(input)) {
                *set |= AxisSet::union(carry);
            }
        }
        let is_custom = |op: &Op| *op == Op::Derivative(Derivative::CustomVjp);
        let may_change = widened != *inputs && inst.find_op(is_custom).is_none();
        if may_change && self.0.inst(body, inst, &widened) == carry {
            *inputs = widened;
        }
    }

    /// Appends `inst` with these inputs, and with its regions marked.
    fn copy(
        &mut self,
        b: &mut Builder,
        body: &Body,
        inst: &Inst,
        inputs: &[Value],
        typing: &Typing,
    ) -> Values {
        let region = |(position, old): (usize, &Region)| {
            let captured = inst.captures_of(position);
            let body = typing.regions.get(position).and_then(Option::as_ref).map(|(arguments, results)| {
                let params = [arguments, &typing.inputs[captured.clone()]].concat();
                match &inst.op {
                    Op::Manual(it) => {
                        Self(Variance::new(self.0.manual.and(it))).body(&old.body, &params, results)
                    }
                    _ => self.body(&old.body, &params, results),
                }
            });
            Region { body: body.unwrap_or_else(|| old.body.clone()), captures: inputs[captured].into() }
        };
        let regions = inst.regions.iter().enumerate().map(region).collect_vec();
        let append = |b: &mut Builder, operands: &[Value]| {
            let results =
                b.append(inst.op.clone(), operands.into(), regions.clone(), body.types(&inst.results));
            b.annotate(inst.attributes.clone());
            b.shard(inst.shardings.clone());
            results
        };
        if !AxisSet::union(&typing.shared).is_empty() && is_plain_sum(body, inst) {
            // Each device has the whole cotangent already, so it need not be divided and summed again.
            let sum = with_transpose(b, Derivative::Linear, inputs[0], |b, x| append(b, &[x])[0], |_, x| x);
            return sum.into();
        }
        let results = append(b, &inputs[..inst.operands.len()]);
        let shared = |(result, &axes): (Value, &AxisSet)| share(b, &self.0.manual.mesh, axes, result);
        results.into_iter().zip(&typing.shared).map(shared).collect()
    }
}

fn is_plain_sum(body: &Body, inst: &Inst) -> bool {
    matches!(inst.op, Op::Collective(_))
        && inst.regions.first().and_then(Region::as_combiner) == Some(BinaryOp::Add)
        && matches!(inst.inputs().collect_vec()[..], [x] if has_cotangent(body.ty(x)) && body.ty(x) == body.ty(inst.result()))
}
