//! Where a nest's indices go, for every value of the symbols that its extents and strides depend on.

use std::collections::BTreeMap;

use super::{Access, Expr, Id, Index, Nest};
use crate::extent::Size;

impl Nest {
    /// Whether any extent, stride or element depends on a symbol.
    pub fn has_sizes(&self) -> bool {
        let is_size = |id: Id| {
            matches!(
                self.graph[id].expr,
                Expr::Size(_) | Expr::Times(..) | Expr::Within(..) | Expr::Clamped(..)
            )
        };
        self.is_limited() || (self.graph.has_sizes && self.live().into_iter().any(is_size))
    }

    /// Whether the work or the buffers depend on a symbol.
    pub fn is_limited(&self) -> bool {
        self.dims.iter().any(|dim| dim.size.varies()) || self.operands.iter().any(|it| it.size.varies())
    }

    /// How far an index moves with a step along a dim.
    pub fn slope(&self, index: &Index, dim: usize) -> Size {
        let Some(variable) = self.variable(dim) else { return Size::ZERO };
        if !self.graph.has_sizes {
            return index.coefficient(variable).into();
        }
        let own = self.graph.scaled_terms(index).filter(|term| term.0 == Some(variable));
        own.fold(Size::ZERO, |sum, term| sum + term.1)
    }

    /// The [slope](Self::slope) at its steepest, for choices that only speed depends on.
    pub fn stride(&self, index: &Index, dim: usize) -> i64 {
        let (low, high) = self.slope(index, dim).range();
        if high > 0 { high } else { low }
    }

    pub fn size(&self, dims: impl IntoIterator<Item = usize>) -> Size {
        dims.into_iter().map(|dim| &self.dims[dim].size).product()
    }

    /// Returns the least and the greatest value of an index. With `is_guarded`, it counts only where there is room for what is
    /// clamped in it.
    pub fn reach(&self, index: &Index, is_guarded: bool) -> [Size; 2] {
        let whole = || <[i64; 2]>::from(self.graph.range(index)).map(Size::from);
        if !self.graph.has_sizes && !self.is_limited() {
            return whole();
        }
        let mut reach = [index.constant.into(), index.constant.into()];
        // A stride such as `n - 1` is several terms of one atom, and only their sum has a sign.
        let mut terms = BTreeMap::<Option<Id>, Size>::new();
        for (atom, scale) in self.graph.scaled_terms(index) {
            let sum = terms.entry(atom).or_default();
            *sum = &*sum + scale;
        }
        for (atom, scale) in terms {
            let [low, high] = match atom.map(|atom| (atom, &self.graph[atom].expr)) {
                None => [1.into(), 1.into()],
                Some((_, Expr::Var { dim, .. })) => [Size::ZERO, &self.dims[*dim].size - 1],
                Some((_, Expr::Clamped(_, highest))) if is_guarded => [Size::ZERO, highest.clone()],
                Some((_, Expr::Clamped(_, highest))) => [Size::ZERO, highest.at_least(0)],
                Some((_, Expr::Div(index, divisor))) => {
                    self.reach(index, is_guarded).map(|it| it.div_floor(*divisor))
                }
                Some((atom, _)) => <[i64; 2]>::from(self.graph.range(&Index::atom(atom))).map(Size::from),
            };
            let [low, high] = match () {
                () if low == high || scale.is_at_least(0) => [low, high],
                () if scale.is_at_most(0) => [high, low],
                () => return whole(),
            };
            reach = [low * &scale + &reach[0], high * &scale + &reach[1]];
        }
        // A bound that has overflowed is none.
        if self.graph.range(index) == (i64::MIN, i64::MAX) { whole() } else { reach }
    }

    pub fn is_below(&self, index: &Index, length: &Size) -> bool {
        let [low, high] = self.reach(index, false);
        low.is_at_least(0) && high.is_at_most(length - 1)
    }

    /// How many elements of this many bytes an operand has.
    pub fn length(&self, operand: usize, element_bytes: usize) -> Size {
        self.operands[operand].size.div_floor(element_bytes as i64)
    }

    /// Returns the largest number of equal slabs that `operand` and the rows can both be cut into, such that each slab
    /// of rows touches only its own slab of the operand. The rows are the points of `row_dims`, in row-major order.
    pub fn locality(&self, operand: usize, row_dims: &[usize]) -> Size {
        let accesses = self.accesses();
        let is_local = |leading: &[usize], access: &Access| {
            let slab = self.slope(access.index, leading[leading.len() - 1]);
            let (mut rest, mut stride) = (access.index.clone(), slab.clone());
            for &dim in leading.iter().rev() {
                if self.slope(access.index, dim) != stride {
                    return false;
                }
                rest = self.graph.without(&rest, self.variable(dim));
                stride = stride * &self.dims[dim].size;
            }
            stride == self.length(operand, access.dtype.size()) && self.is_below(&rest, &slab)
        };
        let prefixes = (1..=row_dims.len()).rev().map(|count| &row_dims[..count]);
        let own = || accesses.iter().filter(|access| access.operand == operand);
        let longest = { prefixes }.find(|leading| own().all(|access| is_local(leading, access)));
        self.size(longest.unwrap_or_default().iter().copied())
    }
}
