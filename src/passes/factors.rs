//! How the dimensions of each op's operands and results relate.
//!
//! Dimensions with the same *factor* are split alike, and the op then runs on each shard by itself. For a matrix
//! product that is `(i, k), (k, j) -> (i, j)`. A factor that no result has is reduced over, so the devices' results
//! must be combined. A dimension without a factor must be whole.

use num_integer::gcd;

use crate::interpret::custom_call::is_python_callback;
use crate::ir::*;
use crate::lower::frontend_attribute;

/// The target of a custom call that only shows how its operand is split, by returning it.
pub(super) const INSPECTED: &str = "tracelo.inspected";

/// The factor of each dimension of a value.
pub(crate) type Mapping = Vec<Option<usize>>;

pub(crate) struct Factors {
    pub operands: Vec<Mapping>,
    pub results: Vec<Mapping>,
    /// The size of each factor, which the number of its parts must divide.
    pub sizes: Vec<usize>,
    /// The op that combines the devices' results, if some factor is reduced over.
    pub combiner: Option<BinaryOp>,
}

/// A dimension of an operand or of a result.
#[derive(Clone, Copy)]
enum Place {
    In(usize, usize),
    Out(usize, usize),
}

use Place::{In, Out};

struct Relations<'a> {
    body: &'a Body,
    inst: &'a Inst,
    factors: Factors,
}

impl Factors {
    /// Returns an op's factors. Control flow and manual computations have none here, since the passes follow their regions.
    pub fn of(body: &Body, inst: &Inst) -> Self {
        Self::related(body, inst, Relations::describe)
    }

    /// Like [`Self::of`], but a custom call may be split too. Its author expects that over devices, and nowhere else.
    pub fn over_devices(body: &Body, inst: &Inst) -> Self {
        let Op::CustomCall(call) = &inst.op else { return Self::of(body, inst) };
        let count = batch_rank(body, inst, call);
        Self::related(body, inst, |relations| {
            count.into_iter().for_each(|count| relations.aligned(|axis| axis < count))
        })
    }

    fn related<'a>(body: &'a Body, inst: &'a Inst, relate: impl FnOnce(&mut Relations<'a>)) -> Self {
        let whole =
            |values: &[Value]| values.iter().map(|&value| vec![None; body.ty(value).rank()]).collect();
        let (operands, results) = (whole(&inst.operands), whole(&inst.results));
        let factors = Self { operands, results, sizes: Vec::new(), combiner: None };
        let mut relations = Relations { body, inst, factors };
        relate(&mut relations);
        relations.factors
    }

    pub fn is_reduced(&self, factor: usize) -> bool {
        !self.results.iter().flatten().any(|&other| other == Some(factor))
    }

    /// The operands, then the results, each with its mapping.
    pub fn places<'a>(&'a self, inst: &'a Inst) -> impl Iterator<Item = (Value, &'a Mapping)> {
        inst.operands.iter().chain(&inst.results).copied().zip(self.operands.iter().chain(&self.results))
    }

    /// Whether the op can run on any range of a factor by itself: all its dimensions have this `extent`.
    pub fn is_blockwise(&self, body: &Body, inst: &Inst, factor: usize, extent: usize) -> bool {
        let fits = |(value, mapping): (Value, &Mapping)| {
            body.ty(value).as_tensor().is_some_and(|ty| {
                mapping.iter().zip(&ty.shape).all(|(&own, &size)| own != Some(factor) || size == extent)
            })
        };
        self.places(inst).all(fits) && inst.regions.iter().all(|region| region.captures.is_empty())
    }
}

/// Returns the number of leading axes along which a custom call treats each index by itself, if it says so.
fn batch_rank(body: &Body, inst: &Inst, call: &CustomCall) -> Option<usize> {
    let least_rank = inst.results.iter().map(|&result| body.ty(result).rank()).min()?;
    let is_plain = inst.operands.iter().chain(&inst.results).all(|&it| body.ty(it).as_tensor().is_some());
    if &*call.target == INSPECTED {
        return is_plain.then_some(least_rank);
    }
    let is_everywhere = !call.has_side_effect && !is_python_callback(&call.target);
    frontend_attribute(&inst.attributes, "num_batch_dims")?
        .parse()
        .ok()
        .filter(|&count| is_plain && is_everywhere && count <= least_rank)
}

/// Brings the extents that an op holds in line with operands and results that are parts of the original ones.
pub(super) fn resize(op: &mut Op, body: &Body, operands: &[Value], results: &[Type]) {
    match op {
        Op::BroadcastInDim { shape, .. } | Op::Reshape { shape } if let [Type::Tensor(ty)] = results => {
            shape.clone_from(&ty.shape)
        }
        Op::Slice { limits: sizes, .. }
        | Op::DynamicSlice { sizes }
        | Op::Gather { slice_sizes: sizes, .. } => {
            for (size, &extent) in sizes.iter_mut().zip(body.shape(operands[0])) {
                *size = extent.min(*size);
            }
        }
        Op::CustomCall(call) => call.results = results.into(),
        _ => {}
    }
}

impl Relations<'_> {
    fn describe(&mut self) {
        let (body, inst) = (self.body, self.inst);
        let shape = |operand: usize| body.shape(inst.operands[operand]);
        match &inst.op {
            op if op.is_elementwise() => self.aligned(|_| true),
            Op::Map { .. } | Op::ShardingConstraint(_) => self.aligned(|_| true),
            Op::BitcastConvert(_) => self.aligned(|axis| axis < shape(0).len()),
            Op::OptimizationBarrier => {
                for (index, &operand) in inst.operands.iter().enumerate() {
                    (0..body.ty(operand).rank())
                        .for_each(|axis| self.link([In(index, axis), Out(index, axis)]));
                }
            }

            Op::BroadcastInDim { shape: result, dimensions } => {
                for (axis, extent) in result.iter().enumerate() {
                    let source = dimensions.iter().position(|&to| to == axis);
                    let source = source.filter(|&from| shape(0)[from] == *extent);
                    self.link(source.map(|from| In(0, from)).into_iter().chain([Out(0, axis)]));
                }
            }
            Op::Reshape { shape: result } => self.reshape(shape(0), result),
            Op::Transpose { permutation } => {
                permutation.iter().enumerate().for_each(|(to, &from)| self.link([In(0, from), Out(0, to)]));
            }
            Op::Reverse { dimensions } => self.aligned(|axis| !dimensions.contains(&axis)),
            Op::Pad(padding) => self.aligned(|axis| padding[axis] == Padding::default()),
            Op::Concatenate { dimension } | Op::Sort { dimension, .. } => {
                self.aligned(|axis| axis != *dimension)
            }
            Op::Slice { .. } | Op::DynamicSlice { .. } => {
                self.aligned(|axis| shape(0)[axis] == body.shape(inst.result())[axis]);
            }
            Op::DynamicUpdateSlice => self.aligned(|axis| shape(0)[axis] == shape(1)[axis]),
            Op::Gather { dims, .. } => {
                self.indexing(dims, body.shape(inst.result()), |axis| Out(0, axis), None)
            }
            Op::Scatter { dims, .. } if inst.results.len() == 1 => {
                self.factors.combiner = self.combiner();
                self.indexing(dims, shape(2), |axis| In(2, axis), Some(|axis| Out(0, axis)));
            }

            Op::Reduce { dimensions } => self.reduce(dimensions),
            Op::ReduceWindow(window) | Op::SelectAndScatter(window) => {
                self.aligned(|axis| window[axis] == WindowAxis::of_size(1));
            }
            Op::TopK { .. } => self.aligned(|axis| axis + 1 < shape(0).len()),
            Op::Fft { lengths, .. } => self.aligned(|axis| axis + lengths.len() < shape(0).len()),
            Op::Cholesky { .. } | Op::TriangularSolve { .. } => {
                self.aligned(|axis| axis + 2 < shape(0).len())
            }

            Op::Linalg(routine) => {
                self.aligned(|axis| axis < routine.batch_rank(body.tensor(inst.operands[0])))
            }

            Op::DotGeneral(dot) => {
                self.factors.combiner = Some(BinaryOp::Add);
                let batched =
                    dot.lhs_batching.iter().zip(&dot.rhs_batching).map(|(&l, &r)| vec![In(0, l), In(1, r)]);
                let left = dot.lhs_free(shape(0).len()).into_iter().map(|axis| vec![In(0, axis)]);
                let right = dot.rhs_free(shape(1).len()).into_iter().map(|axis| vec![In(1, axis)]);
                for (axis, sources) in batched.chain(left).chain(right).enumerate() {
                    self.link(sources.into_iter().chain([Out(0, axis)]));
                }
                for (&l, &r) in dot.lhs_contracting.iter().zip(&dot.rhs_contracting) {
                    self.link([In(0, l), In(1, r)]);
                }
            }
            Op::Convolution(conv) => {
                self.factors.combiner = Some(BinaryOp::Add);
                if conv.batch_group_count == 1 {
                    self.link([In(0, conv.input.batch), Out(0, conv.output.batch)]);
                }
                if conv.feature_group_count == 1 {
                    self.link([In(0, conv.input.feature), In(1, conv.kernel.feature)]);
                }
                if conv.batch_group_count == 1 && conv.feature_group_count == 1 {
                    self.link([In(1, conv.kernel.batch), Out(0, conv.output.feature)]);
                }
            }
            // Every other op runs whole on each device, which is right for any op.
            _ => {}
        }
    }

    /// Gives the places a new factor.
    fn link(&mut self, places: impl IntoIterator<Item = Place>) {
        let (Self { body, inst, factors }, mut size) = (self, 0);
        for place in places {
            let (mapping, value, axis) = match place {
                In(index, axis) => (&mut factors.operands[index], inst.operands[index], axis),
                Out(index, axis) => (&mut factors.results[index], inst.results[index], axis),
            };
            mapping[axis] = Some(factors.sizes.len());
            size = gcd(size, body.shape(value)[axis]);
        }
        factors.sizes.push(size);
    }

    /// Links the chosen axes of the first result with the same axes of all the values that have them.
    fn aligned(&mut self, is_chosen: impl Fn(usize) -> bool) {
        let (body, inst) = (self.body, self.inst);
        for axis in (0..body.shape(inst.results[0]).len()).filter(|&axis| is_chosen(axis)) {
            let operands =
                (0..inst.operands.len()).filter(|&index| axis < body.shape(inst.operands[index]).len());
            let results = (0..inst.results.len()).map(|index| Out(index, axis));
            self.link(operands.map(|index| In(index, axis)).chain(results));
        }
    }

    /// Two axes with equally many elements before them cut the row-major order in the same places.
    fn reshape(&mut self, from: &[usize], to: &[usize]) {
        let before = |shape: &[usize], axis: usize| shape[..axis].iter().product::<usize>();
        for old in (0..from.len()).filter(|&old| from[old] > 1 && !from.contains(&0)) {
            if let Some(new) = (0..to.len()).find(|&new| to[new] > 1 && before(to, new) == before(from, old))
            {
                self.link([In(0, old), Out(0, new)]);
            }
        }
    }

    /// The op's region, if it is one by which the devices' results can be combined.
    fn combiner(&self) -> Option<BinaryOp> {
        let [operand, result] = [self.inst.operands[0], self.inst.results[0]].map(|it| self.body.tensor(it));
        self.inst.regions[0].as_combiner().filter(|op| op.is_commutative() && operand.dtype == result.dtype)
    }

    fn reduce(&mut self, dimensions: &[usize]) {
        let (count, mut kept) = (self.inst.results.len(), 0);
        self.factors.combiner = self.combiner().filter(|_| count == 1);
        for axis in 0..self.body.shape(self.inst.operands[0]).len() {
            let inputs = (0..count).map(|index| In(index, axis));
            if !dimensions.contains(&axis) {
                self.link(inputs.chain((0..count).map(|index| Out(index, kept))));
                kept += 1;
            } else if self.factors.combiner.is_some() {
                self.link(inputs);
            }
        }
    }

    /// `slices` is a gather's result or a scatter's updates. `updated` is a scatter's result.
    fn indexing(
        &mut self,
        dims: &IndexingDims,
        shape: &[usize],
        slices: fn(usize) -> Place,
        updated: Option<fn(usize) -> Place>,
    ) {
        let [operand, indices] = [0, 1].map(|index| self.body.shape(self.inst.operands[index]));
        let of_operand = |axis: usize| [In(0, axis)].into_iter().chain(updated.map(|place| place(axis)));
        for (&axis, source) in dims.window_dims.iter().zip(dims.operand_window_dims(operand.len())) {
            if shape[axis] == operand[source] && !dims.index_map.contains(&source) {
                self.link(of_operand(source).chain([slices(axis)]));
            }
        }
        let batch = (0..shape.len()).filter(|axis| !dims.window_dims.contains(axis));
        for (axis, index_axis) in batch.zip((0..indices.len()).filter(|&axis| axis != dims.index_vector_dim))
        {
            let own = [In(1, index_axis), slices(axis)];
            match dims.indices_batching_dims.iter().position(|&batched| batched == index_axis) {
                Some(pair) => self.link(of_operand(dims.operand_batching_dims[pair]).chain(own)),
                None if updated.is_none() || self.factors.combiner.is_some() => self.link(own),
                None => {}
            }
        }
    }
}
