//! Proves that two static bodies compute the same values, even if they differ in op order or in axes of extent 1.
//!
//! This is value numbering, where a number stands for a value's elements in row-major order. Two values share a number
//! if the same op makes them from operands that share numbers. An op that only adds or drops axes of extent 1 passes
//! its operand's number on.

use crate::common::*;
use crate::ir::*;
use tracelo_runtime::tensor::Codec;

/// Whether the bodies, which take the same types, provably compute the same. A `false` does not prove that they differ.
pub(super) fn is_equivalent(a: &Body, b: &Body) -> bool {
    let mut numbering = Numbering::default();
    a.types(&a.results) == b.types(&b.results) && numbering.body(a, &[], 0) == numbering.body(b, &[], 0)
}

type Number = usize;

/// The numbers of a body's results, and those of its ops with effects, in order.
type Outcome = (Vec<Number>, Vec<Number>);

#[derive(PartialEq, Eq, Hash)]
enum Origin {
    Argument {
        depth: usize,
        position: usize,
    },
    Result {
        op: Number,
        position: usize,
    },
    /// One element, and the number of times that it is repeated.
    Repeated(Tensor, usize),
    /// An op, with the number and the element count of each operand.
    Elementwise(Op, Vec<(Number, usize)>),
    /// The operand, and for each axis of the result its extent and the operand's axis that it comes from, if any. Axes
    /// of extent 1 are left out on both sides.
    Broadcast(Number, Vec<(usize, Option<usize>)>),
    /// The combiner, the operand and the initial value, and each extent other than 1 with whether it is reduced.
    Reduction(BinaryOp, [Number; 2], Vec<(usize, bool)>),
    Other {
        op: Op,
        operands: Vec<(Number, Type)>,
        regions: Vec<Outcome>,
        attributes: Attributes,
        shardings: Option<Arc<[TensorSharding]>>,
        /// For an op with effects, the number of effects before it.
        turn: Option<usize>,
    },
}

#[derive(Default)]
struct Numbering(FxHashMap<Origin, Number>);

impl Numbering {
    fn number(&mut self, origin: Origin) -> Number {
        let next = self.0.len();
        *self.0.entry(origin).or_insert(next)
    }

    fn body(&mut self, body: &Body, captures: &[Number], depth: usize) -> Outcome {
        let (mut numbers, mut effects) = (vec![0; body.value_count()], Vec::new());
        let arguments =
            (0..body.params.len() - captures.len()).map(|position| Origin::Argument { depth, position });
        let params = arguments.map(|origin| self.number(origin)).chain(captures.iter().copied());
        body.params.iter().zip(params).for_each(|(param, number)| numbers[param.index()] = number);
        for inst in &body.insts {
            let of = |values: &[Value]| values.iter().map(|value| numbers[value.index()]).collect_vec();
            let operands = of(&inst.operands);
            if let Some(number) = self.without_unit_axes(body, inst, &operands) {
                numbers[inst.result().index()] = number;
                continue;
            }
            let regions = inst.regions.iter().map(|it| self.body(&it.body, &of(&it.captures), depth + 1));
            let origin = Origin::Other {
                op: inst.op.clone(),
                operands: operands.into_iter().zip(body.types(&inst.operands)).collect(),
                regions: regions.collect(),
                attributes: inst.attributes.clone(),
                shardings: inst.shardings.clone(),
                turn: inst.has_effects().then_some(effects.len()),
            };
            let op = self.number(origin);
            effects.extend(inst.has_effects().then_some(op));
            for (position, result) in inst.results.iter().enumerate() {
                numbers[result.index()] = self.number(Origin::Result { op, position });
            }
        }
        (body.results.iter().map(|result| numbers[result.index()]).collect(), effects)
    }

    /// Numbers the result of `inst` without regard to axes of extent 1, if its op allows that.
    fn without_unit_axes(&mut self, body: &Body, inst: &Inst, operands: &[Number]) -> Option<Number> {
        let longer = |value: Value| body.shape(value).iter().copied().enumerate().filter(|axis| axis.1 != 1);
        let origin = match &inst.op {
            Op::Reshape { .. } => return Some(operands[0]),
            Op::Constant(literal) => Origin::Repeated(literal.as_splat()?.clone(), literal.ty().len()),
            op if op.is_elementwise() => {
                let counts = inst.operands.iter().map(|&operand| body.tensor(operand).len());
                Origin::Elementwise(op.clone(), operands.iter().copied().zip(counts).collect())
            }
            Op::BroadcastInDim { dimensions, .. } => {
                let source = |axis| longer(inst.operands[0]).position(|(from, _)| dimensions[from] == axis);
                let axes = longer(inst.result()).map(|(axis, extent)| (extent, source(axis)));
                Origin::Broadcast(operands[0], axes.collect())
            }
            Op::Reduce { dimensions } if let &[x, init] = &inst.operands[..] => {
                let combiner = inst.regions[0].as_combiner()?;
                let dtype = body.tensor(x).dtype;
                (dtype == body.tensor(inst.result()).dtype).then_some(())?;
                let axes = longer(x).map(|(axis, extent)| (extent, dimensions.contains(&axis))).collect_vec();
                let from_zero =
                    body.splat(init).is_some_and(|it| Codec::new(dtype).complex(it.bits_at(0)) == 0.0.into());
                if combiner == BinaryOp::Add && from_zero && axes.iter().all(|(_, is_reduced)| !is_reduced) {
                    return Some(operands[0]);
                }
                Origin::Reduction(combiner, [operands[0], operands[1]], axes)
            }
            _ => return None,
        };
        Some(self.number(origin))
    }
}
