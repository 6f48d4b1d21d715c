//! The arrays of a function at any depth, the loops over their axes that each op implies, and the classes of axes
//! that this ties together.

use disjoint::DisjointSet;
use num_integer::gcd;

use super::super::classify::{self, classify};
use super::Class;
use crate::common::*;
use crate::compile::nest::scanned_axis;
use crate::interpret::Counter;
use crate::ir::*;
use crate::machine::MachineModel;
use crate::passes::Factors;

/// The values of each body have consecutive numbers.
pub(super) type ArrayId = usize;

pub(super) struct Array<'a> {
    pub shape: &'a [usize],
    pub element_bytes: usize,
    pub innermost: usize,
    /// The operations that read or write it.
    pub users: Vec<usize>,
    /// The number of its first axis, among the axes of all arrays.
    first_axis: usize,
}

pub(super) struct Operation {
    /// How often it runs.
    pub weight: f64,
    pub work: Work,
    /// The loops that must run in order, and so cannot fill lanes.
    pub ordered: Dims,
    /// Its arrays but for scalars, each with the loop that runs along each axis. The first sets the loops' extents.
    pub arrays: Vec<(ArrayId, Dims)>,
}

#[derive(Clone, Copy)]
pub(super) enum Work {
    /// A nest with `depth` points for each element of its first array.
    Nest { depth: usize },
    /// A nest with a point for each element of its first array, which sums along the loops that its result lacks.
    Reduction,
    /// A nest that goes over the elements of each array once.
    Concatenation,
    /// A nest that reads or writes a table at places that are data.
    Indexed { table: ArrayId, is_written: bool },
    /// A call of the matrix routine.
    Product { depth: usize },
    /// A nest, or a call of the routine that moves each element once.
    Transposition,
    /// It is free if both arrays have the same layout.
    Reshape,
    /// It takes and gives only row-major arrays.
    RowMajor,
}

pub(super) struct Ties<'a> {
    pub arrays: Vec<Array<'a>>,
    pub operations: Vec<Operation>,
    /// The bodies of loops and branches, each with its first array.
    pub regions: Vec<(&'a Arc<Body>, ArrayId)>,
    first_arrays: BodyCache<ArrayId>,
    axes: DisjointSet,
    shifted_axes: Vec<usize>,
    merged_axes: Vec<usize>,
    machine: &'a MachineModel,
}

impl Array<'_> {
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn trailing(&self, axis: usize) -> usize {
        self.shape.iter().skip(axis + 1).product()
    }
}

impl<'a> Ties<'a> {
    pub fn of(body: &'a Body, machine: &'a MachineModel) -> Self {
        let (arrays, operations, regions, first_arrays, axes, shifted_axes, merged_axes) = Default::default();
        let mut ties =
            Self { arrays, operations, regions, first_arrays, axes, shifted_axes, merged_axes, machine };
        ties.add_body(body, 1.0);
        for value in body.params.iter().chain(&body.results) {
            ties.add_operation(1.0, Work::RowMajor, vec![(value.index(), Dims::new())]);
        }
        ties
    }

    /// Lists the classes whose axes all have at least this extent.
    pub fn classes(&self, least_extent: usize) -> Vec<Class> {
        let mut classes = indexmap::IndexMap::<_, Class, rustc_hash::FxBuildHasher>::default();
        let mut short = FxHashSet::default();
        for (number, array) in self.arrays.iter().enumerate().filter(|it| it.1.len() > 0) {
            for (axis, &extent) in array.shape.iter().enumerate().rev().filter(|it| *it.1 > 1) {
                let root = self.axes.root_of(array.first_axis + axis);
                let class = classes.entry(root).or_default();
                class.common_extent = gcd(class.common_extent, extent);
                short.extend((extent < least_extent).then_some(root));
                if class.axes.last().is_none_or(|last| last.0 != number) {
                    class.axes.push((number, axis));
                }
            }
        }
        for &axis in &self.shifted_axes {
            classes.entry(self.axes.root_of(axis)).or_default().is_shifted = true;
        }
        for &axis in &self.merged_axes {
            classes.entry(self.axes.root_of(axis)).or_default().is_merged = true;
        }
        classes.into_iter().filter(|it| !short.contains(&it.0)).map(|it| it.1).collect()
    }

    fn add_body(&mut self, body: &'a Body, weight: f64) -> ArrayId {
        let first = self.arrays.len();
        for value in body.values() {
            let (shape, element_bytes) =
                body.ty(value).as_tensor().map_or((&[][..], 0), |ty| (&ty.shape, ty.dtype.real().size()));
            let (innermost, first_axis) =
                (shape.iter().rposition(|&it| it > 1).unwrap_or(0), self.axes.len());
            shape.iter().for_each(|_| _ = self.axes.add_singleton());
            self.arrays.push(Array { shape, element_bytes, innermost, users: Vec::new(), first_axis });
        }
        for inst in &body.insts {
            match classify(body, inst, self.machine) {
                classify::Class::Loop | classify::Class::Branch => {
                    self.add_control(body, first, inst, weight)
                }
                class => self.add_op(body, first, inst, class, weight),
            }
        }
        first
    }

    fn add_control(&mut self, body: &Body, first: ArrayId, inst: &'a Inst, weight: f64) {
        let is_loop = inst.op == Op::While;
        let runs = match is_loop {
            true => {
                Counter::of(body, inst).map_or(self.machine.guessed_trip_count, |it| it.trip_count) as f64
            }
            false => 1.0 / inst.regions.len() as f64,
        };
        for (number, region) in inst.regions.iter().enumerate() {
            let known = self.first_arrays.get(&region.body).copied();
            let inner = known.unwrap_or_else(|| self.add_body(&region.body, weight * runs));
            if known.is_none() {
                self.first_arrays.insert(&region.body, inner);
                self.regions.push((&region.body, inner));
            }
            let arguments = if is_loop { &inst.results } else { &inst.operands };
            let arguments = arguments[..region.arguments().len()].iter().chain(&region.captures);
            let results = inst.results.iter().zip(&region.body.results).filter(|_| !is_loop || number == 1);
            for (outside, inside) in arguments.zip(&region.body.params).chain(results) {
                self.tie_all_axes(first + outside.index(), inner + inside.index());
            }
        }
        for (init, carry) in inst.operands.iter().zip(&inst.results).filter(|_| is_loop) {
            self.tie_all_axes(first + init.index(), first + carry.index());
        }
    }

    fn add_op(&mut self, body: &Body, first: ArrayId, inst: &Inst, class: classify::Class, weight: f64) {
        let id = |value: &Value| first + value.index();
        let is_barrier = inst.op == Op::OptimizationBarrier;
        if is_barrier || class == classify::Class::Update {
            inst.operands
                .iter()
                .zip(&inst.results)
                .for_each(|(old, new)| self.tie_all_axes(id(old), id(new)));
        }
        let is_array = |value: &Value| body.ty(*value).as_tensor().is_some_and(|ty| ty.len() > 1);
        if is_barrier || inst.operands.is_empty() || !inst.values().any(|value| is_array(&value)) {
            return;
        }
        if class.needs_row_major(&inst.op) || matches!(inst.op, Op::Convolution(_)) {
            let arrays = inst.values().filter(is_array).map(|value| (id(&value), Dims::new())).collect();
            // A convolution's nest could read any layout, but its routines are fast only in the one that it was given.
            let weight = if matches!(inst.op, Op::Convolution(_)) { f64::from(f32::MAX) } else { weight };
            return self.add_operation(weight, Work::RowMajor, arrays);
        }
        if let Op::Reshape { .. } = inst.op {
            return self.add_reshape(id(&inst.operands[0]), id(&inst.result()), weight);
        }
        let (operands, results) = (inst.operands.len(), inst.results.len());
        let (work, leading) = match &inst.op {
            Op::Reduce { .. } => (Work::Reduction, 0),
            Op::ReduceWindow(window) => {
                let depth = window.iter().map(|axis| axis.size).product::<usize>();
                let depth = if scanned_axis(body, inst).is_some() { 1 } else { depth };
                (Work::Nest { depth: depth.min(self.machine.longest_chain) }, operands)
            }
            Op::DotGeneral(_) if class == classify::Class::Product => {
                (Work::Product { depth: body.product_depth(inst) }, operands)
            }
            Op::DotGeneral(_) => (Work::Nest { depth: body.product_depth(inst) }, operands),
            Op::Transpose { .. } => (Work::Transposition, operands),
            Op::Concatenate { .. } => (Work::Concatenation, operands),
            Op::DynamicUpdateSlice => (Work::Nest { depth: 1 }, 1),
            Op::Gather { .. } => {
                (Work::Indexed { table: id(&inst.operands[0]), is_written: false }, operands)
            }
            Op::Scatter { .. } => {
                (Work::Indexed { table: id(&inst.results[0]), is_written: true }, results + 1)
            }
            _ => (Work::Nest { depth: 1 }, operands),
        };
        let mut arrays =
            inst.operands.iter().chain(&inst.results).map(id).zip(loops(body, inst)).collect_vec();
        arrays.swap(0, leading);
        if class == classify::Class::Update {
            // An update reads no more of its original than of its result.
            arrays.remove(leading);
        }
        if self.arrays[arrays[0].0].len() <= 1 && !matches!(work, Work::Nest { depth: 2.. }) {
            return;
        }
        arrays.retain(|it| self.arrays[it.0].len() > 1);
        if arrays.is_empty() {
            return;
        }
        self.tie_along_loops(&inst.op, &arrays);
        let ordered = ordered_axes(body, inst).into_iter().map(|axis| arrays[0].1[axis]).collect();
        self.add_operation(weight, work, arrays);
        self.operations.last_mut().expect("it was just added").ordered = ordered;
    }

    fn tie_along_loops(&mut self, op: &Op, arrays: &[(ArrayId, Dims)]) {
        let mut firsts: FxHashMap<usize, (usize, usize)> = FxHashMap::default();
        for (array, loops) in arrays {
            let Array { shape, first_axis, .. } = self.arrays[*array];
            for (axis, &along) in
                loops.iter().enumerate().filter(|it| shape[it.0] >= self.machine.vector_axis)
            {
                let (other, extent) = *firsts.entry(along).or_insert((first_axis + axis, shape[axis]));
                self.axes.join(other, first_axis + axis);
                let is_shifted = match op {
                    Op::Pad(padding) => padding[axis] != Padding::default(),
                    Op::Reverse { dimensions } => dimensions.contains(&axis),
                    Op::ReduceWindow(window) => window[axis].size > 1,
                    _ => false,
                };
                self.shifted_axes.extend((is_shifted || extent != shape[axis]).then_some(other));
            }
        }
    }

    /// A layout is the same for two axes with equally many elements after them.
    fn add_reshape(&mut self, from: ArrayId, to: ArrayId, weight: f64) {
        let long = |array: ArrayId| {
            let array = &self.arrays[array];
            let axes = array.shape.iter().enumerate().filter(|it| *it.1 >= self.machine.vector_axis);
            axes.map(|(axis, &extent)| (array.first_axis + axis, extent, array.trailing(axis))).collect_vec()
        };
        for (old, new) in long(from).into_iter().cartesian_product(long(to)).filter(|(a, b)| a.2 == b.2) {
            self.axes.join(old.0, new.0);
            self.merged_axes.extend((old.1 != new.1).then_some(old.0));
        }
        self.add_operation(weight, Work::Reshape, vec![(from, Dims::new()), (to, Dims::new())]);
    }

    fn tie_all_axes(&mut self, a: ArrayId, b: ArrayId) {
        for axis in 0..self.arrays[a].shape.len() {
            self.axes.join(self.arrays[a].first_axis + axis, self.arrays[b].first_axis + axis);
        }
    }

    fn add_operation(&mut self, weight: f64, work: Work, arrays: Vec<(ArrayId, Dims)>) {
        arrays.iter().for_each(|it| self.arrays[it.0].users.push(self.operations.len()));
        self.operations.push(Operation { weight, work, ordered: Dims::new(), arrays });
    }
}

/// Lists the long axes along which a reduction or a running total must take its elements in order, as a product of floats must.
pub(super) fn ordered_axes(body: &Body, inst: &Inst) -> Dims {
    let axes = match &inst.op {
        Op::Reduce { dimensions } if inst.results.len() == 1 => dimensions.clone(),
        Op::ReduceWindow(_) => scanned_axis(body, inst).map(|it| it.0).into_iter().collect(),
        _ => return Dims::new(),
    };
    let is_long = |&axis: &usize| body.shape(inst.operands[0])[axis] > 1;
    axes.into_iter().filter(is_long).filter(|_| inst.regions[0].monoids().is_none()).collect()
}

/// Numbers the loop that runs along each axis of each operand, and then of each result.
fn loops(body: &Body, inst: &Inst) -> Vec<Dims> {
    let values = || inst.operands.iter().chain(&inst.results);
    let rank = body.shape(inst.results[0]).len();
    // An op that only shifts along its axes reads vectors along each, which its factors do not say.
    let has_steps = |axis: usize| match &inst.op {
        Op::Slice { strides, .. } => Some(strides[axis] != 1),
        Op::Pad(padding) => Some(padding[axis].interior != 0),
        Op::ReduceWindow(window) => Some(window[axis].stride != 1),
        Op::DynamicSlice { .. } | Op::DynamicUpdateSlice | Op::Concatenate { .. } | Op::Reverse { .. } => {
            Some(false)
        }
        _ => None,
    };
    if let Some(steps) =
        (0..rank.max(1)).map(|axis| (rank > 0).then(|| has_steps(axis))?).collect::<Option<Vec<_>>>()
    {
        let of_value = |(position, value): (usize, &Value)| {
            let along = |axis: usize| if position == 0 && steps[axis] { rank + axis } else { axis };
            (0..body.shape(*value).len()).map(along).collect()
        };
        return values().enumerate().map(of_value).collect();
    }
    let factors = Factors::of(body, inst);
    let mut unused = factors.sizes.len()..;
    let mut own = |factor: &Option<usize>| factor.or_else(|| unused.next()).expect("the range has no end");
    factors.places(inst).map(|(_, mapping)| mapping.iter().map(&mut own).collect()).collect()
}
