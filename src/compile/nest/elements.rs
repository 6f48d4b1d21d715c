//! The value of each fusible op at an index. This is all there is to fusion: an operand that is not
//! stored is simply asked for its own value, at the index that the op needs.

use super::graph::Id;
use super::index::{Index, Point};
use super::{BodyLayouts, Dim, Limits, Nest, Operand, Role};
use crate::common::*;
use crate::ir::*;
use tracelo_runtime::execute::BufferId;

/// Builds one nest from the instructions of a body.
pub(crate) struct NestBuilder<'a> {
    pub(super) body: &'a Body,
    pub(super) nest: Nest,
    layouts: &'a BodyLayouts,
    pub(super) limits: &'a Limits,
    /// The buffer of each value that is stored.
    stored: &'a dyn Fn(Value) -> Option<BufferId>,
    known: FxHashMap<(Value, Point), Id>,
    /// The positions of the instructions that the nest computes.
    pub(super) fused: Vec<usize>,
}

impl<'a> NestBuilder<'a> {
    pub fn new(
        body: &'a Body,
        layouts: &'a BodyLayouts,
        limits: &'a Limits,
        stored: &'a dyn Fn(Value) -> Option<BufferId>,
    ) -> Self {
        Self {
            body,
            nest: Nest::default(),
            layouts,
            limits,
            stored,
            known: FxHashMap::default(),
            fused: Vec::new(),
        }
    }

    /// The nest, and the positions of the instructions that went into it.
    pub fn finish(mut self) -> (Nest, Vec<usize>) {
        self.fused.sort_unstable();
        self.fused.dedup();
        (self.nest, self.fused)
    }

    /// Opens a loop.
    pub(super) fn dim(&mut self, size: impl Into<Size>, role: Role) -> Index {
        let extent = self.nest.dims.push_mut(Dim::new(size, role)).extent;
        self.nest.graph.var(self.nest.dims.len() - 1, extent)
    }

    pub(super) fn dims(&mut self, sizes: &[Size], role: Role) -> Point {
        sizes.iter().map(|size| self.dim(size, role)).collect()
    }

    /// Opens the parallel loops over the needed part of a value.
    pub(super) fn dims_of(&mut self, value: Value) -> Point {
        self.dims(&self.limits.needed(self.body, value), Role::Parallel)
    }

    pub(super) fn load(&mut self, buffer: BufferId, like: Value, point: &[Index]) -> Id {
        let sizes = self.limits.stored.get(&like).or(self.limits.needed.get(&like));
        let (operand, index) = self.locate(buffer, like, sizes.map(AsRef::as_ref), point);
        self.nest.graph.load(operand, index, self.body.tensor(like).dtype)
    }

    pub(super) fn store(
        &mut self,
        buffer: BufferId,
        like: Value,
        point: &[Index],
        value: Id,
        guard: Option<Id>,
    ) {
        let (operand, index) =
            self.locate(buffer, like, self.limits.needed.get(&like).map(AsRef::as_ref), point);
        self.nest.store(operand, index, value, guard);
    }

    /// Returns the operand for a buffer that holds `like`, or the block of it that has these `sizes`, and a point's place there.
    pub(super) fn locate(
        &mut self,
        buffer: BufferId,
        like: Value,
        sizes: Option<&[Size]>,
        point: &[Index],
    ) -> (usize, Index) {
        let (ty, Nest { graph, operands, .. }) = (self.body.tensor(like), &mut self.nest);
        let (bytes, index) = match sizes {
            Some(sizes) => {
                (sizes.iter().product::<Size>() * ty.dtype.size(), graph.flatten_sizes(point, sizes))
            }
            None => (ty.bytes().into(), graph.locate(point, &ty.shape, self.layouts.of(like))),
        };
        let operand = operands.iter().position(|operand| operand.buffer == buffer).unwrap_or_else(|| {
            operands.push(Operand::new(buffer, bytes, false));
            operands.len() - 1
        });
        (operand, index)
    }

    /// Returns the element of `value` at `point`. Outside the array it is arbitrary.
    pub(super) fn element(&mut self, value: Value, point: &[Index]) -> Id {
        let ty = self.body.tensor(value);
        if ty.len() == 0 {
            return self.nest.graph.constant(ty.dtype, 0);
        }
        let inside =
            |(index, &extent): (&Index, &usize)| if extent == 1 { Index::default() } else { index.clone() };
        let key = (value, point.iter().zip(&ty.shape).map(inside).collect::<Point>());
        if let Some(&known) = self.known.get(&key) {
            return known;
        }
        let element = match (self.stored)(value) {
            Some(buffer) => self.load(buffer, value, &key.1),
            None => stacker::maybe_grow(64 << 10, 1 << 20, || self.compute(value, &key.1)),
        };
        self.known.insert(key, element);
        element
    }

    /// Computes the element from its definition, whether or not the value is stored.
    pub(super) fn compute(&mut self, value: Value, point: &[Index]) -> Id {
        let body = self.body;
        let inst = self.enter(value);
        let (operands, shape) = (&inst.operands, body.shape(value));
        let source: Point = match &inst.op {
            _ if let Some(map) = IndexMap::of(body, inst) => self.mapped_point(&map, operands[0], point),
            Op::Iota { ty, dimension } => {
                return self.nest.graph.position(point[*dimension].clone(), ty.dtype);
            }
            Op::Reshape { .. } => self.nest.graph.reshaped(point, shape, body.shape(operands[0])),
            Op::Gather { dims, slice_sizes, .. } => {
                let extents = body.shape(operands[0]);
                self.indexed_point(dims, operands[0], operands[1], point, |builder, axis, start| {
                    builder.nest.graph.offset(start, 0, (extents[axis] - slice_sizes[axis]) as i64)
                })
            }
            Op::Pad(padding) => {
                let fill = self.element(operands[1], &[]);
                return self.padded(operands[0], padding, point, fill);
            }
            Op::Concatenate { dimension } => return self.concatenated(operands, *dimension, point),
            Op::DynamicUpdateSlice => return self.updated(inst, point),
            Op::Bounded(Bounded::Size(size)) => {
                let index = self.nest.graph.size(size);
                return self.nest.graph.position(index, DType::I64);
            }
            Op::Bounded(Bounded::Shift { axes, .. }) => return self.shifted(inst, axes, point),
            Op::Reduce { .. } | Op::ReduceWindow(_) => return self.unrolled_reduction(inst, point),
            Op::DotGeneral(dot) => return self.unrolled_product(inst, dot, point),
            op => {
                let inputs: Vec<Id> = operands.iter().map(|&operand| self.element(operand, point)).collect();
                return self.nest.graph.apply(op, &inputs);
            }
        };
        self.element(operands[0], &source)
    }

    fn mapped_point(&mut self, map: &IndexMap, operand: Value, point: &[Index]) -> Point {
        let mut source = Point::new();
        for (number, axis) in map.axes.iter().enumerate() {
            let index = point[axis.from].clone() * axis.scale + axis.offset;
            let Some((start, highest)) = axis.start else {
                source.push(index);
                continue;
            };
            let mut start = self.clamped_start(start, highest);
            // One element that lies in the padding may as well be another, which the buffer is known to hold.
            if let Some(sizes) =
                self.limits.needed.get(&operand).filter(|_| highest + 1 == self.body.shape(operand)[number])
            {
                start = self.nest.graph.clamped(start, &(&sizes[number] - 1));
            }
            source.push(start + index);
        }
        source
    }

    fn shifted(&mut self, inst: &Inst, axes: &[Option<Shift>], point: &[Index]) -> Id {
        let (needed, graph) = (self.limits.needed(self.body, inst.result()), &mut self.nest.graph);
        let (mut source, mut inside) = (point.to_vec(), graph.boolean(true));
        for (number, axis) in
            axes.iter().enumerate().filter_map(|(number, axis)| Some((number, axis.as_ref()?)))
        {
            source[number] = graph.size(&axis.offset) + point[number].clone() * axis.step;
            if inst.operands.len() > 1 && (axis.moves() || !needed[number].is_at_most(&axis.size)) {
                let within = graph.within(source[number].clone(), &axis.size);
                inside = graph.binary(BinaryOp::And, inside, within);
            }
        }
        let element = self.element(inst.operands[0], &source);
        if self.nest.graph.integer_constant(inside) == Some(1) {
            return element;
        }
        let outside = self.element(inst.operands[1], point);
        self.nest.graph.select(inside, element, outside)
    }

    /// Adds the instruction that defines `value` to this nest, and returns it.
    pub(super) fn enter(&mut self, value: Value) -> &'a Inst {
        let position = self.body.position(value).expect("parameters are stored");
        self.fused.push(position);
        &self.body.insts[position]
    }

    /// Returns the start indices, clamped so that a block of `sizes` fits in `shape`.
    pub(super) fn clamped_starts(&mut self, starts: &[Value], shape: &[usize], sizes: &[usize]) -> Point {
        let clamp = |(axis, &start): (usize, &Value)| self.clamped_start(start, shape[axis] - sizes[axis]);
        starts.iter().enumerate().map(clamp).collect()
    }

    pub(super) fn clamped_start(&mut self, start: Value, highest: usize) -> Index {
        let start = self.element(start, &[]);
        self.nest.graph.offset(start, 0, highest as i64)
    }

    /// Maps a point of a gather's result, or of a scatter's updates, to the point of `operand` that it stands for.
    /// `start` turns the index that was read for an axis into an offset.
    pub(super) fn indexed_point(
        &mut self,
        dims: &IndexingDims,
        operand: Value,
        indices: Value,
        point: &[Index],
        mut start: impl FnMut(&mut Self, usize, Id) -> Index,
    ) -> Point {
        let batch = (0..point.len()).filter(|axis| !dims.window_dims.contains(axis));
        let mut at: Point = batch.map(|axis| point[axis].clone()).collect();
        // If there is no index vector axis, this adds one past the last axis, which `element` ignores.
        at.insert(dims.index_vector_dim, Index::default());

        let rank = self.body.tensor(operand).rank();
        let mut target = vec![Index::default(); rank];
        for (axis, &along) in dims.operand_window_dims(rank).into_iter().zip(&dims.window_dims) {
            target[axis] = point[along].clone();
        }
        for (&axis, &along) in dims.operand_batching_dims.iter().zip(&dims.indices_batching_dims) {
            target[axis] = at[along].clone();
        }
        for (component, &axis) in dims.index_map.iter().enumerate() {
            at[dims.index_vector_dim] = Index::constant(component as i64);
            let index = self.element(indices, &at);
            target[axis] = target[axis].clone() + start(self, axis, index);
        }
        target
    }

    /// Returns the element of `value`, or `outside` where the point is beyond it along one of `axes`.
    fn element_or(
        &mut self,
        value: Value,
        point: &[Index],
        axes: &[usize],
        mut inside: Id,
        outside: Id,
    ) -> Id {
        let needed = self.limits.needed(self.body, value);
        for &axis in axes {
            let within = self.nest.graph.within(point[axis].clone(), &needed[axis]);
            inside = self.nest.graph.binary(BinaryOp::And, inside, within);
        }
        if self.nest.graph.integer_constant(inside) == Some(0) {
            return outside;
        }
        let element = self.element(value, point);
        let element = self.nest.graph.convert(element, self.nest.graph[outside].dtype);
        self.nest.graph.select(inside, element, outside)
    }

    pub(super) fn padded(&mut self, value: Value, padding: &[Padding], point: &[Index], fill: Id) -> Id {
        let graph = &mut self.nest.graph;
        let (mut source, mut padded_axes, mut on_grid) = (Point::new(), Vec::new(), graph.boolean(true));
        for (axis, (padding, index)) in padding.iter().zip(point).enumerate() {
            let step = (padding.interior as i64).saturating_add(1);
            let (quotient, remainder) = graph.div_mod(&(index.clone() + padding.low.wrapping_neg()), step);
            let exact = graph.in_range(remainder, 1);
            on_grid = graph.binary(BinaryOp::And, on_grid, exact);
            source.push(quotient);
            if *padding != Padding::default() {
                padded_axes.push(axis);
            }
        }
        self.element_or(value, &source, &padded_axes, on_grid, fill)
    }

    fn concatenated(&mut self, parts: &[Value], axis: usize, point: &[Index]) -> Id {
        let (mut source, always) = (point.to_vec(), self.nest.graph.boolean(true));
        let mut element = self.element(parts[0], point);
        for pair in parts.windows(2) {
            source[axis] = source[axis].clone() + -(self.body.shape(pair[0])[axis] as i64);
            element = self.element_or(pair[1], &source, &[axis], always, element);
        }
        element
    }

    fn updated(&mut self, inst: &Inst, point: &[Index]) -> Id {
        let (operand, update) = (inst.operands[0], inst.operands[1]);
        let (shape, sizes) = (self.body.shape(operand), self.body.shape(update));
        let starts = self.clamped_starts(&inst.operands[2..], shape, sizes);
        let source: Point = point.iter().zip(starts).map(|(index, start)| index.clone() - start).collect();
        let partial: Vec<usize> = (0..shape.len()).filter(|&axis| sizes[axis] < shape[axis]).collect();
        let (always, old) = (self.nest.graph.boolean(true), self.element(operand, point));
        self.element_or(update, &source, &partial, always, old)
    }

    /// Applies a region of scalar ops, converting the arguments to the types that it declares.
    pub(super) fn call(&mut self, region: &Region, arguments: &[Id]) -> Vec<Id> {
        let captured: Vec<Id> = region.captures.iter().map(|&capture| self.element(capture, &[])).collect();
        let (body, graph) = (&region.body, &mut self.nest.graph);
        let mut nodes = FxHashMap::default();
        for (&param, &argument) in body.params.iter().zip(arguments.iter().chain(&captured)) {
            nodes.insert(param, graph.convert(argument, body.tensor(param).dtype));
        }
        for inst in &body.insts {
            let inputs: Vec<Id> = inst.operands.iter().map(|operand| nodes[operand]).collect();
            nodes.insert(inst.result(), graph.apply(&inst.op, &inputs));
        }
        body.results.iter().map(|result| nodes[result]).collect()
    }
}
