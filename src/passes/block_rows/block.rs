//! Writes the code for one block of an intermediate's rows.

use super::intermediates::Intermediate;
use crate::common::*;
use crate::ir::*;
use crate::passes::factors::{Factors, resize};

pub(super) struct Block<'a> {
    body: &'a Body,
    intermediate: &'a Intermediate,
    size: usize,
    out: Builder,
    start: Value,
    /// Each value's block along an axis, or the whole of it.
    parts: FxHashMap<(Value, Option<usize>), Value>,
    leaves: Vec<Value>,
}

impl<'a> Block<'a> {
    /// Returns a body that takes a block's first row and gives a block of each exit, and the outer values that it also takes.
    pub fn of(
        body: &'a Body,
        intermediate: &'a Intermediate,
        size: usize,
        exits: &[Value],
        axes: &[Option<usize>],
    ) -> (Body, Vec<Value>) {
        let mut out = Builder::default();
        let start = out.param(TensorType::scalar(DType::I64));
        let mut block =
            Self { body, intermediate, size, out, start, parts: FxHashMap::default(), leaves: Vec::new() };
        let compute = |(&exit, &axis): (&Value, &Option<usize>)| {
            let position = body.position(exit).expect("an exit is computed");
            let known = axis.and_then(|_| block.parts.get(&(exit, axis)).copied());
            let number =
                body.insts[position].results.iter().position(|&it| it == exit).expect("it is a result");
            known.unwrap_or_else(|| block.write(position, intermediate.factors[&position])[number])
        };
        let results = exits.iter().zip(axes).map(compute).collect_vec();
        (block.out.finish(&results), block.leaves)
    }

    fn part(&mut self, value: Value, axis: Option<usize>) -> Value {
        if let Some(&known) = self.parts.get(&(value, axis)) {
            return known;
        }
        if let Some((position, factor)) = axis.and_then(|axis| self.computed_here(value, axis)) {
            stacker::maybe_grow(64 << 10, 1 << 20, || self.write(position, factor));
            return self.parts[&(value, axis)];
        }
        let (mut ty, op) =
            (self.body.tensor(value).clone(), self.body.definition(value).map(|inst| &inst.op));
        axis.inspect(|&axis| ty.shape[axis] = self.size);
        let part = match (self.body.splat(value), op, axis) {
            (Some(element), ..) => self.out.constant(Literal::splat(element.clone(), &ty.shape)),
            (_, Some(&Op::Iota { dimension, .. }), Some(axis)) if dimension != axis => {
                self.out.iota(ty, dimension)
            }
            (_, Some(Op::Iota { .. }), Some(axis)) if ty.dtype.is_integer() => {
                let start = self.out.convert(self.start, ty.dtype);
                let (start, within) = (self.out.broadcast(start, &ty.shape, &[]), self.out.iota(ty, axis));
                self.out.binary(BinaryOp::Add, start, within)
            }
            (.., Some(axis)) => {
                let (whole, zero) = (self.part(value, None), self.out.scalar(DType::I64, 0.0));
                let starts = (0..ty.rank()).map(|it| if it == axis { self.start } else { zero });
                let operands = [whole].into_iter().chain(starts).collect_vec();
                self.out.emit(Op::DynamicSlice { sizes: ty.shape }, &operands)
            }
            (.., None) => {
                self.leaves.push(value);
                self.out.param(ty)
            }
        };
        self.parts.insert((value, axis), part);
        part
    }

    /// Returns the instruction and its factor, if the block is computed and not sliced from a whole array. Masks and biases
    /// are computed too, since they would be as large as the intermediate.
    fn computed_here(&self, value: Value, axis: usize) -> Option<(usize, usize)> {
        let position = self.body.position(value)?;
        if let Some(&rows) = self.intermediate.inner.get(&value) {
            return (axis == rows).then(|| (position, self.intermediate.factors[&position]));
        }
        let inst = &self.body.insts[position];
        let is_cheap =
            inst.op.is_view() || inst.op.is_elementwise() || matches!(inst.op, Op::BitcastConvert(_));
        let is_large = self.body.tensor(value).len() >= self.intermediate.elements;
        let factors = (is_cheap && is_large).then(|| Factors::of(self.body, inst))?;
        let factor = factors.results[0][axis]?;
        factors.is_blockwise(self.body, inst, factor, self.intermediate.rows).then_some((position, factor))
    }

    fn write(&mut self, position: usize, factor: usize) -> Values {
        let inst = &self.body.insts[position];
        let factors = Factors::of(self.body, inst);
        let mut places =
            factors.places(inst).map(|(value, it)| (value, it.iter().position(|&it| it == Some(factor))));
        let operands: Values =
            places.by_ref().take(inst.operands.len()).map(|it| self.part(it.0, it.1)).collect();
        let (places, mut op) = (places.collect_vec(), inst.op.clone());
        let ty = |&(result, axis): &(Value, Option<usize>)| {
            let mut ty = self.body.tensor(result).clone();
            axis.inspect(|&axis| ty.shape[axis] = self.size);
            Type::from(ty)
        };
        let types = places.iter().map(ty).collect_vec();
        resize(&mut op, &self.out, &operands, &types);
        self.out.location = inst.location.clone();
        let results = self.out.append(op, operands, inst.regions.clone(), types);
        self.parts.extend(places.into_iter().zip(results.clone()).filter(|it| it.0.1.is_some()));
        results
    }
}
