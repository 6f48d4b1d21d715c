//! The slicing ops that have no direct static counterpart.

use super::Site;
use crate::common::*;
use crate::ir::*;

impl Site<'_, '_> {
    /// Refines a slice whose starts may depend on data, as long as its extents do not.
    pub(super) fn real_dynamic_slice(&mut self) -> Result<Values> {
        let (&[x, starts, limits, strides], [declared]) = (self.operands, self.declared) else {
            return Err(self.misfit());
        };
        let rank = self.b.ty(x).rank();
        let is_index = |it: Value| {
            self.b.ty(it).as_tensor().is_some_and(|it| it.dtype.is_integer() && it.shape[..] == [rank])
        };
        require!([starts, limits, strides].into_iter().all(is_index), self.misfit());
        let strides = self.extents(strides)?;
        if self.known.has_symbols() && self.known(starts).and(self.known(limits)).is_none() {
            return self.slice_between(x, [starts, limits], &strides);
        } else if self.known(starts).and(self.known(limits)).is_some() {
            let (starts, limits) = (self.extents(starts)?, self.extents(limits)?);
            return self.emit(Op::Slice { starts, limits, strides }, &[x]);
        }
        let sum = self.b.definition(limits).filter(|sum| sum.op == Op::Binary(BinaryOp::Add));
        let sizes = match (sum.map(|sum| &sum.operands[..]), declared.as_tensor()) {
            (Some(&[start, size] | &[size, start]), _) if start == starts => self.extents(size)?,
            (_, Some(result)) => {
                let span = |(&count, &stride): (&usize, &usize)| {
                    count.saturating_mul(stride).saturating_sub(stride.max(1) - 1)
                };
                result.shape.iter().zip(&strides).map(span).collect()
            }
            _ => return Err(self.depends_on_data()),
        };
        let mut operands = vec![x];
        for axis in 0..rank {
            let start = self.b.slice_axis(starts, 0, axis..axis + 1);
            operands.push(self.b.reshape(start, &[]));
        }
        let block = self.emit(Op::DynamicSlice { sizes: sizes.clone() }, &operands)?;
        if strides.iter().all(|&stride| stride == 1) {
            return Ok(block);
        }
        self.emit(Op::Slice { starts: Dims::from_elem(0, rank), limits: sizes, strides }, &block)
    }

    pub(super) fn set_dimension_size(&mut self) -> Result<Values> {
        let dimension =
            self.attribute("dimension").and_then(|text| text.split(' ').next()?.parse::<usize>().ok());
        let (&[x, size], Some(dimension)) = (self.operands, dimension) else { return Err(self.misfit()) };
        if self.known.has_symbols() && (self.varies(x) || self.known(size).is_none()) {
            return self.first_elements(x, dimension, size);
        }
        let mut limits = self.b.ty(x).as_tensor().ok_or_else(|| self.misfit())?.shape.clone();
        let (Some(limit), &[size]) = (limits.get_mut(dimension), &self.extents(size)?[..]) else {
            return Err(self.misfit());
        };
        *limit = size;
        let [starts, strides] = [0, 1].map(|value| Dims::from_elem(value, limits.len()));
        self.emit(Op::Slice { starts, limits, strides }, &[x])
    }
}
