//! Puts the features innermost in every convolution, and keeps them there from one to the next.
//!
//! ```mlir
//! %0 = convolution %x, %w [b, f, 0, 1]          %a = transpose %x, dims = [0, 2, 3, 1]
//! %1 = tanh %0                            =>    %0 = convolution %a, %w [b, 0, 1, f]
//!                                               %b = tanh %0
//!                                               %1 = transpose %b, dims = [0, 3, 1, 2]
//! ```
//!
//! A convolution's result is transposed back to the order that was asked for. That transposition then sinks through
//! each op that can work in any order, until the next convolution's cancels it. It stops at a reduction whose result could
//! depend on the order of its elements, such as the choice among a pooling window's equal maxima.

use super::Context;
use super::expand_ops::has_tap_products;
use super::walk::rewrite_bodies;
use crate::common::*;
use crate::explain;
use crate::ir::*;
use crate::machine::MachineModel;

/// How far a transposition is pushed up through elementwise ops, to the broadcasts that absorb it.
const MOST_LIFTED_OPS: usize = 4;

pub(super) fn run(program: &Program, Context { machine, .. }: &Context) -> Result<Program> {
    let is_convolution = |inst: &Inst| matches!(inst.op, Op::Convolution(_));
    rewrite_bodies(program, is_convolution, |body| {
        let mut sinking = FxHashSet::default();
        let rewritten = body.rewrite(|out, rewriter, inst| {
            let (operands, regions) = (rewriter.all(&inst.operands), rewriter.regions(inst));
            let mut layouts = Layouts { out, machine, sinking: &mut sinking };
            Ok::<_, Error>(layouts.rewrite(&inst.op, &operands, regions))
        });
        Ok(remove_dead_code(rewritten?))
    })
}

struct Layouts<'a> {
    out: &'a mut Builder,
    machine: &'a MachineModel,
    /// The transpositions that are on their way down.
    sinking: &'a mut FxHashSet<Value>,
}

impl Layouts<'_> {
    fn rewrite(&mut self, op: &Op, operands: &[Value], regions: Vec<Region>) -> Option<Values> {
        if let Op::Convolution(conv) = op {
            return self.convolution(conv, operands[0], operands[1]).map(Values::from);
        }
        // Axis `i` of the operands is axis `places[i]` in memory.
        let (source, places) = operands.iter().find_map(|&operand| self.in_memory(operand))?;
        let order = argsort(&places);
        let moved = |axes: &Dims| axes.iter().map(|&axis| places[axis]).collect::<Dims>();
        let name = op.name();
        let mut result_places = places.clone();
        if !keeps_result(op, &regions, self.out.ty(operands[0]), &places) {
            return self.decline(format_args!("{name} depends on the order of its elements"));
        }
        let op = match op {
            Op::Transpose { permutation } => return Some(self.transposed(operands[0], permutation).into()),
            Op::Reshape { shape } => {
                let (in_memory, places) = reshaped(self.out.shape(operands[0]), &places, shape)?;
                let result = self.out.reshape(source, &in_memory);
                return Some(self.sink(result, &places).into());
            }
            op if op.is_elementwise() => op.clone(),
            Op::Pad(axes) => Op::Pad(permuted(axes, &order)),
            Op::ReduceWindow(window) => Op::ReduceWindow(permuted(window, &order)),
            Op::SelectAndScatter(window) => Op::SelectAndScatter(permuted(window, &order)),
            Op::Slice { starts, limits, strides } => {
                let [starts, limits, strides] = [starts, limits, strides].map(|it| permuted(it, &order));
                Op::Slice { starts, limits, strides }
            }
            &Op::Bounded(Bounded::Shift { ref axes, is_neutral }) => Op::Bounded(Bounded::Shift {
                axes: order.iter().map(|&axis| axes[axis].clone()).collect(),
                is_neutral,
            }),
            Op::Reverse { dimensions } => Op::Reverse { dimensions: moved(dimensions) },
            &Op::Concatenate { dimension } => Op::Concatenate { dimension: places[dimension] },
            &Op::BatchNorm { kind, epsilon, feature_index } => {
                Op::BatchNorm { kind, epsilon, feature_index: places[feature_index] }
            }
            Op::Reduce { dimensions } => {
                let kept =
                    (0..places.len()).filter(|axis| !dimensions.contains(axis)).map(|axis| places[axis]);
                result_places =
                    kept.clone().map(|own| kept.clone().filter(|&other| other < own).count()).collect();
                Op::Reduce { dimensions: moved(dimensions).into_iter().sorted().collect() }
            }
            _ => return self.decline(format_args!("{name} takes its operands in their first layout")),
        };
        let operands: Values = (operands.iter())
            .map(|&x| if self.out.shape(x).len() == order.len() { self.transposed(x, &order) } else { x })
            .collect();
        let results = self.out.emit_with(op, &operands, regions).into_iter();
        let restore =
            |y| if self.out.shape(y).len() == result_places.len() { self.sink(y, &result_places) } else { y };
        Some(results.map(restore).collect())
    }

    fn convolution(&mut self, conv: &Convolution, input: Value, kernel: Value) -> Option<Value> {
        let (mut conv, shape) = (conv.clone(), Dims::from(self.out.shape(kernel)));
        let (features, groups) =
            (shape[conv.kernel.batch], conv.feature_group_count * conv.batch_group_count);
        let is_depthwise = conv.is_depthwise(&shape);
        let width = if features == groups { features } else { features / groups };
        let fills_vectors = width >= self.machine.innermost_features;
        // The phases of a transposed convolution become more features, whatever the layout of its result.
        let joined = conv.window.iter().map(|axis| axis.base_dilation).fold(width, usize::saturating_mul);
        let joins = groups == 1 && !has_tap_products(&conv, self.out.tensor(kernel), self.machine);
        let has_vectors = fills_vectors || (joins && joined >= self.machine.innermost_features);
        if !has_vectors && (groups > 1 || !self.sinking.contains(&input)) {
            return self.decline(format_args!("the convolution's {width} features would not fill a vector"));
        }
        explain::applied(&self.out.location, "put the convolution's features innermost");
        // The gradient of a kernel is a convolution in which batch and features have traded roles.
        let is_kernel_gradient = conv.input.batch > conv.input.feature;
        let pixels_first =
            |it: &ConvLayout, inner: [usize; 2]| -> Dims { [&it.spatial, &inner[..]].concat().into() };
        let pixels_between = |it: &ConvLayout, [outer, inner]: [usize; 2]| -> Dims {
            [&[outer], &it.spatial[..], &[inner]].concat().into()
        };
        let for_operand = |it: &ConvLayout| match it.spatial.contains(&(shape.len() - 1)) {
            true => pixels_between(it, [it.batch.min(it.feature), it.batch.max(it.feature)]),
            false => (0..shape.len()).collect(),
        };
        let kernel_order = match is_depthwise && fills_vectors {
            true => pixels_first(&conv.kernel, [conv.kernel.feature, conv.kernel.batch]),
            false => for_operand(&conv.kernel),
        };
        let output_order = match (fills_vectors, is_kernel_gradient) {
            (false, _) => (0..shape.len()).collect(),
            (true, true) => pixels_first(&conv.output, [conv.output.batch, conv.output.feature]),
            (true, false) => pixels_between(&conv.output, [conv.output.batch, conv.output.feature]),
        };
        let input_order = for_operand(&conv.input);
        let operands = [self.stored(input, &input_order), self.stored(kernel, &kernel_order)];
        conv.input = conv.input.transposed(&input_order);
        conv.kernel = conv.kernel.transposed(&kernel_order);
        conv.output = conv.output.transposed(&output_order);
        let result = self.out.emit(Op::Convolution(conv.into()), &operands);
        let places = argsort(&output_order);
        // Sinking into an optimizer's update would transpose all of its state.
        Some(if is_kernel_gradient {
            self.out.transpose(result, &places)
        } else {
            self.sink(result, &places)
        })
    }

    fn decline<T>(&self, why: fmt::Arguments) -> Option<T> {
        explain::declined(&self.out.location, why);
        None
    }

    /// Returns the operand and the permutation of a transposition that is sinking.
    fn in_memory(&self, value: Value) -> Option<(Value, Dims)> {
        let inst = self.out.definition(value).filter(|_| self.sinking.contains(&value))?;
        let Op::Transpose { permutation } = &inst.op else { unreachable!("only transpositions sink") };
        Some((inst.operands[0], permutation.clone()))
    }

    fn sink(&mut self, value: Value, places: &[usize]) -> Value {
        let transposed = self.out.transpose(value, places);
        self.sinking.extend((transposed != value).then_some(transposed));
        transposed
    }

    /// Transposes behind a barrier, since the planner would otherwise read the old layout through strides.
    fn stored(&mut self, value: Value, order: &[usize]) -> Value {
        // A plain transposition is much faster, and the reversal is then only a negative stride.
        if let Some(Inst { op: Op::Reverse { dimensions }, operands, .. }) = self.out.definition(value)
            && !dimensions.contains(&order[order.len() - 1])
            && !order.is_sorted()
        {
            let (source, dimensions) = (operands[0], permuted(&argsort(order), dimensions));
            let stored = self.stored(source, order);
            return self.out.reverse(stored, dimensions);
        }
        let transposed = self.transposed(value, order);
        let is_new = transposed != value
            && self.out.definition(transposed).is_some_and(|inst| matches!(inst.op, Op::Transpose { .. }));
        if is_new { self.out.barrier(transposed) } else { transposed }
    }

    fn transposed(&mut self, value: Value, order: &[usize]) -> Value {
        let source = self.out.definition(value).filter(|_| !order.is_sorted()).cloned();
        let Some(Inst { op, operands, .. }) = source else { return self.out.transpose(value, order) };
        let shape: Dims = permuted(self.out.shape(value), order);
        match &op {
            Op::Transpose { permutation } => {
                self.out.transpose(operands[0], &permuted::<_, Dims>(permutation, order))
            }
            Op::BroadcastInDim { dimensions, .. } => {
                self.out.broadcast(operands[0], &shape, &permuted::<_, Dims>(&argsort(order), dimensions))
            }
            Op::Constant(literal) if let Some(element) = literal.as_splat() => {
                self.out.constant(Literal::splat(element.clone(), &shape))
            }
            _ if self.is_of_broadcasts(value, MOST_LIFTED_OPS) => {
                let lift =
                    |&x: &Value| if self.out.shape(x).is_empty() { x } else { self.transposed(x, order) };
                let operands: Values = operands.iter().map(lift).collect();
                self.out.emit(op.clone(), &operands)
            }
            _ => self.out.transpose(value, order),
        }
    }

    fn is_of_broadcasts(&self, value: Value, depth: usize) -> bool {
        self.out.definition(value).is_some_and(|inst| match &inst.op {
            Op::BroadcastInDim { .. } => true,
            Op::Constant(literal) => literal.as_splat().is_some(),
            op if op.is_elementwise() && depth > 0 => {
                inst.operands.iter().all(|&x| self.is_of_broadcasts(x, depth - 1))
            }
            _ => false,
        })
    }
}

/// Whether a reduction gives the same result with its operand's axes moved to `places`: it meets the elements in the same
/// order, or its result does not depend on that.
fn keeps_result(op: &Op, regions: &[Region], operand: &Type, places: &[usize]) -> bool {
    let reduced: Dims = match (op, operand) {
        (Op::ReduceWindow(window) | Op::SelectAndScatter(window), _) => {
            window.iter().positions(|axis| axis.size > 1).collect()
        }
        (Op::Reduce { dimensions }, Type::Tensor(ty)) => {
            dimensions.iter().copied().filter(|&axis| ty.shape[axis] > 1).sorted().collect()
        }
        _ => return true,
    };
    let is_in_order = reduced.iter().map(|&axis| places[axis]).is_sorted();
    // An effect would show the order of the results too.
    regions.iter().all(|region| !region.body.has_effects())
        && (is_in_order || matches!(regions, [combiner] if combiner.monoids().is_some()))
}

/// Reshapes an array whose axes are at `places` in memory, and returns its new shape in memory and the new places. It
/// fails if the reshape merges axes that are not neighbours in memory.
fn reshaped(from: &[usize], places: &[usize], to: &[usize]) -> Option<(Dims, Dims)> {
    let long = |shape: &[usize]| (0..shape.len()).filter(|&axis| shape[axis] != 1).collect_vec();
    let (old, mut new) = (long(from), long(to).into_iter());
    let rank_in_memory = |axis: usize| old.iter().filter(|&&other| places[other] < places[axis]).count();
    // The new axes, each after the rank of the old axis in which it ends. Those of extent 1 come first.
    let mut ranked = (0..to.len()).filter(|&axis| to[axis] == 1).map(|axis| (0, axis)).collect_vec();
    let (mut old_elements, mut new_elements) = (1, 1);
    for (position, &axis) in old.iter().enumerate() {
        let is_merged = old_elements != new_elements;
        if from[axis] == 0 || (is_merged && rank_in_memory(axis) != rank_in_memory(old[position - 1]) + 1) {
            return None;
        }
        old_elements *= from[axis];
        while new_elements < old_elements {
            let next = new.next()?;
            new_elements *= to[next];
            ranked.push((1 + rank_in_memory(axis), next));
        }
    }
    let order: Dims = ranked.into_iter().sorted().map(|it| it.1).collect();
    Some((permuted(to, &order), argsort(&order)))
}
