//! The loops and stores around the elements: one method for each way of writing a result.

use std::ops::Range;

use super::graph::Id;
use super::index::{Index, Point};
use super::{NestBuilder, Role, scattered_sizes};
use crate::common::*;
use crate::ir::*;
use tracelo_runtime::execute::BufferId;

impl NestBuilder<'_> {
    /// Writes every element of a fusible op's result.
    pub fn map(&mut self, value: Value, out: BufferId) {
        let point = self.dims_of(value);
        let element = self.compute(value, &point);
        self.store(out, value, &point, element, None);
    }

    /// Writes the block of a value that has these sizes.
    pub fn block(&mut self, value: Value, sizes: &[Size], out: BufferId) {
        let point = self.dims(sizes, Role::Parallel);
        let element = self.element(value, &point);
        let (operand, index) = self.locate(out, value, Some(sizes), &point);
        self.nest.store(operand, index, element, None);
    }

    /// The sizes of a part of `whole`. Only an axis that it spans can be limited.
    fn sizes_within(&self, part: Value, whole: Value) -> Vec<Size> {
        let extents = self.body.shape(part).iter().zip(self.body.shape(whole));
        let needed = self.limits.needed(self.body, whole);
        extents
            .zip(&*needed)
            .map(|((&own, &all), size)| if own == all { size.clone() } else { own.into() })
            .collect()
    }

    /// Writes `part` into `whole`, where this padding puts it.
    pub fn place(&mut self, part: Value, whole: Value, padding: &[Padding], out: BufferId) {
        self.enter(whole);
        let point = self.dims(&self.sizes_within(part, whole), Role::Parallel);
        let element = self.element(part, &point);
        self.store(out, whole, &padded_point(point, padding), element, None);
    }

    /// Writes some `columns` of what a `pad` spreads along its last axis, each with the first `holes` after it. Elements and
    /// holes together fill whole vectors.
    pub fn spread(&mut self, result: Value, columns: Range<usize>, holes: usize, out: BufferId) {
        let inst = self.enter(result);
        let (Op::Pad(padding), &[part, fill]) = (&inst.op, &inst.operands[..]) else {
            unreachable!("not a pad")
        };
        let last = padding.len() - 1;
        let mut point = self.dims(&self.sizes_within(part, result)[..last], Role::Parallel);
        point.push(self.dim(columns.len(), Role::Parallel) + columns.start as i64);
        let (element, fill) = (self.element(part, &point), self.element(fill, &[]));
        let mut target = padded_point(point, padding);
        for value in [element].into_iter().chain(std::iter::repeat_n(fill, holes)) {
            self.store(out, result, &target, value, None);
            target[last] = target[last].clone() + 1;
        }
    }

    pub fn zeros(&mut self, value: Value, out: BufferId) {
        let (point, zero) = (self.dims_of(value), self.nest.graph.constant(self.body.tensor(value).dtype, 0));
        self.store(out, value, &point, zero, None);
    }

    /// Writes a scalar to every element of `whole`.
    pub fn fill(&mut self, scalar: Value, whole: Value, out: BufferId) {
        self.enter(whole);
        let (point, element) = (self.dims_of(whole), self.element(scalar, &[]));
        self.store(out, whole, &point, element, None);
    }

    /// Applies a `dynamic_update_slice` to `out`, which holds its operand.
    pub fn update(&mut self, result: Value, out: BufferId) {
        let inst = self.enter(result);
        let (update, starts, shape) = (inst.operands[1], &inst.operands[2..], self.body.shape(result));
        let (point, starts) = if let Op::Bounded(Bounded::Update { whole, part }) = &inst.op {
            let sizes = part.iter().zip(whole).map(|(part, whole)| part.at_most(whole)).collect_vec();
            let mut clamp = |axis: usize| {
                let start = self.clamped_start(starts[axis], shape[axis]);
                self.nest.graph.clamped(start, &(&whole[axis] - &part[axis]))
            };
            let starts = (0..shape.len()).map(&mut clamp).collect();
            (self.dims(&sizes, Role::Parallel), starts)
        } else {
            let point = self.dims(&self.sizes_within(update, result), Role::Parallel);
            (point, self.clamped_starts(starts, shape, self.body.shape(update)))
        };
        let element = self.element(update, &point);
        let target: Point = starts.into_iter().zip(point).map(|(start, index)| start + index).collect();
        self.store(out, result, &target, element, None);
    }

    /// Applies a `scatter` to `outs`, which hold its inputs.
    pub fn scatter(&mut self, result: Value, outs: &[BufferId]) {
        let (body, inst) = (self.body, self.enter(result));
        let Op::Scatter { dims, .. } = &inst.op else { unreachable!("not a scatter") };
        let (indices, updates) = (inst.operands[outs.len()], &inst.operands[outs.len() + 1..]);
        let (shape, extents) = (body.shape(result), body.shape(updates[0]));

        let mut index_axes = (0..).filter(|&axis| axis != dims.index_vector_dim);
        let mut role = |axis: usize| match dims.window_dims.contains(&axis) {
            true => Role::Window,
            false if index_axes.next().is_some_and(|axis| dims.indices_batching_dims.contains(&axis)) => {
                Role::Parallel
            }
            false => Role::Ordered,
        };
        let needed = self.limits.needed(body, result);
        let sizes = scattered_sizes(body, inst, &needed);
        let point: Point = (0..extents.len()).map(|axis| self.dim(&sizes[axis], role(axis))).collect();

        let window_axes = dims.operand_window_dims(shape.len());
        let mut guard = self.nest.graph.boolean(true);
        let target = self.indexed_point(dims, result, indices, &point, |builder, axis, start| {
            let (graph, extent) = (&mut builder.nest.graph, shape[axis] as i64);
            let along =
                window_axes.iter().position(|&other| other == axis).map(|window| dims.window_dims[window]);
            // With the start taken as unsigned, one comparison checks the whole window, and one minimum bounds the
            // address.
            let last = extent - along.map_or(1, |along| extents[along] as i64);
            let (wide, limit) =
                (graph.convert(start, DType::U64), graph.constant(DType::U64, (last + 1) as u128));
            let (inside, offset) = (graph.compare(Direction::Lt, wide, limit), graph.offset(wide, 0, last));
            guard = graph.binary(BinaryOp::And, guard, inside);
            if !needed[axis].varies() || last == 0 {
                return offset;
            }
            // Such a window has one element, and what goes to the padding is dropped.
            let is_needed = graph.within(offset.clone(), &needed[axis]);
            guard = graph.binary(BinaryOp::And, guard, is_needed);
            graph.clamped(offset, &(&needed[axis] - 1))
        });

        let mut arguments: Vec<Id> = Vec::new();
        arguments
            .extend(outs.iter().zip(&inst.results).map(|(&out, &result)| self.load(out, result, &target)));
        arguments.extend(updates.iter().map(|&update| self.element(update, &point)));
        let combined = self.call(&inst.regions[0], &arguments);
        for ((&out, &result), value) in outs.iter().zip(&inst.results).zip(combined) {
            self.store(out, result, &target, value, Some(guard));
        }
    }
}

fn padded_point(point: Point, padding: &[Padding]) -> Point {
    let moved =
        |(index, axis): (Index, &Padding)| index * (axis.interior as i64).saturating_add(1) + axis.low;
    point.into_iter().zip(padding).map(moved).collect()
}
