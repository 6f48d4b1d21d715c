//! The copies from one layout to another, around what takes or gives only row-major arrays.

use super::steps::{BodyPlanner, Leaves};
use crate::common::*;
use crate::compile::nest::{Layout, Nest};
use crate::ir::*;
use crate::tensor::transpose;
use tracelo_runtime::execute::{BufferId, Origin};

impl BodyPlanner<'_> {
    /// Runs `plan` with the instruction's inputs in row-major buffers, and takes its results from such buffers.
    pub(super) fn in_row_major(
        &mut self,
        inst: &Inst,
        plan: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let moved =
            inst.inputs().filter(|&input| !self.layouts.of(input).is_row_major()).unique().collect_vec();
        let mut copies: Vec<(Value, Option<Leaves>)> =
            moved.into_iter().map(|input| (input, Some(self.row_major(input, &inst.location)))).collect();
        self.exchange(&mut copies);
        plan(self)?;
        self.exchange(&mut copies);
        inst.results.iter().for_each(|&result| self.adopt(result, &inst.location));
        Ok(())
    }

    /// Returns buffers that hold a stored value in row-major order.
    pub(super) fn row_major(&mut self, value: Value, location: &Location) -> Leaves {
        let (own, layout) = (self.leaves([value].into_iter()), self.layouts.of(value));
        match layout.is_row_major() {
            true => own.into(),
            false => [self.rearranged(value, own[0], [layout, Layout::ROW_MAJOR], location)].into(),
        }
    }

    /// Gives a value that is bound to a row-major buffer its own layout.
    pub(super) fn adopt(&mut self, value: Value, location: &Location) {
        let layout = self.layouts.of(value);
        if !layout.is_row_major() && self.fusion.is_read(value) {
            let given = self.leaves([value].into_iter())[0];
            let own = self.rearranged(value, given, [Layout::ROW_MAJOR, layout], location);
            self.bind(&[value], &[own]);
        }
    }

    fn rearranged(
        &mut self,
        value: Value,
        from: BufferId,
        layouts: [Layout; 2],
        location: &Location,
    ) -> BufferId {
        let ty = self.body.tensor(value);
        let to = self.plan.temporary(ty.bytes());
        let nest = Nest::rearrangement(ty, [from, to], layouts).normalized();
        let (ops, result) = (vec!["rearrange".into()], Some(ty.clone()));
        let origin = Origin { ops, result, location: location.clone(), flops: 0, bytes: nest.traffic() };
        self.run_nest(value, nest, origin);
        to
    }
}

/// Returns a constant's elements in the order of a layout.
pub(super) fn laid_out(constant: Tensor, Layout { long, trailing }: Layout) -> Result<Tensor> {
    if trailing == 1 {
        return Ok(constant);
    }
    let blocks =
        TensorType::new(constant.dtype(), &[constant.ty().len() / (long * trailing), long, trailing]);
    transpose(&constant.reinterpreted(&blocks)?, &[0, 2, 1])
}
