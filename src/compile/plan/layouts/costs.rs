//! Estimates how long an op takes with the layouts that its arrays have now. Fusion comes later, so each op counts as a
//! nest of its own: an op that wastes lanes by itself also wastes them in the nest that it joins.

use super::ties::{Array, ArrayId, Operation, Ties, Work};
use crate::common::*;
use crate::compile::Target;
use crate::compile::nest::access_cycles;

/// Adding up the lanes of a vector takes this long.
const TREE_CYCLES: f64 = 8.0;
/// An op that needs the result of the one before takes this much longer.
const CHAINED_CYCLES: f64 = 3.0;

impl Array<'_> {
    fn is_row_major(&self) -> bool {
        self.trailing(self.innermost) == 1
    }

    /// Lists the axes that are longer than 1, from the innermost outwards.
    fn axes_in_memory(&self) -> impl Iterator<Item = usize> {
        let others =
            (0..self.shape.len()).rev().filter(|&axis| self.shape[axis] > 1 && axis != self.innermost);
        [self.innermost].into_iter().chain(others)
    }
}

impl Ties<'_> {
    pub fn cycles(&self, operation: usize, target: &Target) -> f64 {
        let operation = &self.operations[operation];
        let arrays = || operation.arrays.iter().map(|it| &self.arrays[it.0]);
        let elements =
            |arrays: &mut dyn Iterator<Item = &Array>| arrays.map(|it| it.len() as f64).sum::<f64>();
        let once = match operation.work {
            Work::RowMajor => elements(&mut arrays().filter(|it| !it.is_row_major())),
            Work::Reshape if arrays().map(|it| it.trailing(it.innermost)).all_equal() => 0.0,
            Work::Reshape => 2.0 * elements(&mut arrays()),
            // The routine keeps a tile in registers, but first packs its operands.
            Work::Product { .. } if arrays().all(Array::is_row_major) => {
                let nest = self.nest_cycles(operation, target);
                nest.min(nest / 4.0 + elements(&mut arrays()))
            }
            Work::Transposition => self.nest_cycles(operation, target).min(elements(&mut arrays().take(1))),
            _ => self.nest_cycles(operation, target),
        };
        once * operation.weight
    }

    fn nest_cycles(&self, operation: &Operation, target: &Target) -> f64 {
        let first = &self.arrays[operation.arrays[0].0];
        let depth =
            if let Work::Nest { depth } | Work::Product { depth } = operation.work { depth } else { 1 };
        // The scalar result of a product is not listed, so its operands come first.
        let is_inner_product = operation.arrays.len() == 2 && first.len() == depth;
        let points = first.len() as f64 * if is_inner_product { 1.0 } else { depth as f64 };
        let share = |array: ArrayId| match operation.work {
            Work::Concatenation => self.arrays[array].len() as f64 / points,
            _ => 1.0,
        };
        let in_lanes = |along: usize| {
            let (lanes, run) =
                (target.isa.vector_bytes() / first.element_bytes.max(4), self.run(operation, along));
            let access = |(array, loops): &(ArrayId, Dims)| {
                let stride = match (self.stride(*array, loops, along), operation.work) {
                    (0, Work::Indexed { table, is_written: true }) if table == *array => {
                        return f64::INFINITY;
                    }
                    (0, Work::Indexed { table, .. }) if table == *array => None,
                    (stride, _) => Some(stride as i64),
                };
                share(*array) * access_cycles(stride, lanes.min(run)) as f64
            };
            let vector: f64 = operation.arrays.iter().map(access).sum();
            let is_summed = match operation.work {
                Work::Nest { .. } | Work::Product { .. } if depth > 1 => {
                    !operation.arrays[0].1.contains(&along)
                }
                Work::Reduction => {
                    operation.arrays[1..].last().is_none_or(|result| !result.1.contains(&along))
                }
                _ => false,
            };
            points / run as f64
                * (run.div_ceil(lanes) as f64 * vector + if is_summed { TREE_CYCLES } else { 1.0 })
        };
        let waiting = if operation.ordered.is_empty() { 0.0 } else { CHAINED_CYCLES };
        let scalar = points * (waiting + operation.arrays.iter().map(|it| share(it.0) + 0.5).sum::<f64>());
        let innermost = operation.arrays.iter().map(|(array, loops)| loops[self.arrays[*array].innermost]);
        let is_swept = |along: &usize| {
            let is_kept = operation.arrays[0].1.iter().zip(first.shape).any(|it| it.0 == along && *it.1 > 1);
            let is_contracted = depth > 1 && operation.arrays[1..].iter().all(|it| it.1.contains(along));
            (is_kept || is_contracted) && !operation.ordered.contains(along)
        };
        innermost.unique().filter(is_swept).map(in_lanes).fold(scalar, f64::min)
    }

    /// Returns how many elements apart an array is read along a loop, which is 0 if the array does not have that loop.
    fn stride(&self, array: ArrayId, loops: &[usize], along: usize) -> usize {
        let (array, mut stride) = (&self.arrays[array], 1);
        for axis in array.axes_in_memory() {
            if loops[axis] == along {
                return stride;
            }
            stride *= array.shape[axis];
        }
        0
    }

    /// Returns the extent of a loop, once it is merged with those that continue it in every array.
    fn run(&self, operation: &Operation, along: usize) -> usize {
        let in_memory = |(array, loops): &(ArrayId, Dims)| -> SmallVec<[(usize, usize); 6]> {
            let array = &self.arrays[*array];
            array.axes_in_memory().map(|axis| (loops[axis], array.shape[axis])).collect()
        };
        let all = operation.arrays.iter().map(in_memory).collect_vec();
        let has = |axes: &[(usize, usize)], along: usize| axes.iter().any(|axis| axis.0 == along);
        let leading = all.iter().find(|axes| has(axes, along)).expect("some array has the loop");
        if leading[0].0 != along {
            return leading.iter().find(|axis| axis.0 == along).map_or(1, |axis| axis.1);
        }
        let merges = |&count: &usize| {
            let continues = |axes: &[(usize, usize)]| {
                axes.starts_with(&leading[..count])
                    && axes.get(count).map(|it| it.0) == Some(leading[count].0)
            };
            all.iter().all(|axes| continues(axes) || !leading[..=count].iter().any(|it| has(axes, it.0)))
        };
        leading[..=(1..leading.len()).take_while(merges).count()].iter().map(|axis| axis.1).product()
    }
}
