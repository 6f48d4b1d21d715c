//! The order of an array's elements in its buffer.

use super::graph::Graph;
use super::index::{Index, Point};
use super::{Dim, Nest, Operand, Role};
use crate::common::*;
use crate::ir::*;
use tracelo_runtime::execute::BufferId;

/// Takes the elements as a row-major `[_, long, trailing]`, and stores them as `[_, trailing, long]`. It names no axes,
/// so an array and its reshapes can share a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub long: usize,
    pub trailing: usize,
}

impl Layout {
    pub const ROW_MAJOR: Self = Self { long: 1, trailing: 1 };

    pub fn is_row_major(self) -> bool {
        self == Self::ROW_MAJOR
    }
}

/// The layouts of the values of one body. Values that control flow passes to one another have the same.
#[derive(Clone, Default)]
pub(crate) struct BodyLayouts(Option<Arc<[Layout]>>);

impl BodyLayouts {
    pub fn new(layouts: &[Layout]) -> Self {
        Self(layouts.iter().any(|layout| !layout.is_row_major()).then(|| layouts.into()))
    }

    pub fn of(&self, value: Value) -> Layout {
        self.0.as_ref().map_or(Layout::ROW_MAJOR, |all| all[value.index()])
    }
}

impl Nest {
    /// The nest that copies an array from the first buffer and layout to the second.
    pub fn rearrangement(ty: &TensorType, buffers: [BufferId; 2], layouts: [Layout; 2]) -> Self {
        let dims = ty.shape.iter().map(|&extent| Dim::new(extent, Role::Parallel)).collect();
        let operand = |side: usize| Operand::new(buffers[side], ty.bytes().into(), false);
        let mut nest = Self { dims, operands: vec![operand(0), operand(1)], ..Self::default() };
        let point =
            ty.shape.iter().enumerate().map(|(dim, &extent)| nest.graph.var(dim, extent)).collect_vec();
        let [from, to] = layouts.map(|layout| nest.graph.locate(&point, &ty.shape, layout));
        let element = nest.graph.load(0, from, ty.dtype);
        nest.store(1, to, element, None);
        nest
    }
}

impl Graph {
    /// The position of a point in its buffer.
    pub(super) fn locate(&mut self, point: &[Index], shape: &[usize], layout: Layout) -> Index {
        if layout.is_row_major() {
            return self.flatten(point, shape);
        }
        let (mut point, mut shape) = (point.to_vec(), Dims::from(shape));
        let [trailing, long] = [layout.trailing, layout.long].map(|it| self.peel(&mut point, &mut shape, it));
        let outer = self.flatten(&point, &shape) * layout.trailing as i64;
        self.recombine((outer + trailing) * layout.long as i64 + long)
    }

    /// Removes the last axes of a point, which span `count` elements, and returns the position within those. Axes are
    /// kept apart where they can be, since a division does not simplify for a point that may lie in the padding.
    fn peel(&mut self, point: &mut Point, shape: &mut Dims, count: usize) -> Index {
        let (mut first, mut spanned) = (shape.len(), 1);
        while first > 0 && count.is_multiple_of(spanned * shape[first - 1]) {
            (first, spanned) = (first - 1, spanned * shape[first - 1]);
        }
        let within = self.flatten(&point.split_off(first), &shape.drain(first..).collect::<Dims>());
        let rest = count / spanned;
        if rest == 1 {
            return within;
        }
        if !shape[first - 1].is_multiple_of(rest) {
            *point = vec![self.flatten(point, shape)];
            *shape = [shape.iter().product()].into_iter().collect();
        }
        let (outer, inner) = self.div_mod(&point.pop().expect("an axis is left"), rest as i64);
        point.push(outer);
        *shape.last_mut().expect("an axis is left") /= rest;
        inner * spanned as i64 + within
    }
}
