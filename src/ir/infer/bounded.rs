//! The types of the ops that know sizes.

use super::{Checked, all_tensors, indexing, signature, tensors};
use crate::common::*;
use crate::ir::*;

pub(super) fn bounded(op: &Bounded, operands: &[&Type], regions: &[Region]) -> Checked<Types> {
    let single = match op {
        Bounded::Size(_) => tensors::<0>(operands).map(|_| TensorType::scalar(DType::I64))?,
        Bounded::Shift { axes, .. } => {
            let (x, fill) = match all_tensors(operands)?[..] {
                [x] => (x, None),
                [x, fill] => (x, Some(fill)),
                _ => return Err("takes one or two operands".into()),
            };
            require!(axes.len() == x.rank(), "must have an entry for each axis");
            let extents =
                axes.iter().zip(&x.shape).map(|(axis, &own)| axis.as_ref().map_or(own, |it| it.extent));
            let result = TensorType { dtype: x.dtype, shape: extents.collect() };
            let fits = |fill: &TensorType| *fill == result || *fill == TensorType::scalar(x.dtype);
            require!(fill.is_none_or(fits), "the second operand must be a scalar or a {result}");
            result
        }
        Bounded::Repack { from, to } => {
            let [x] = tensors(operands)?;
            require!(from.len() == x.rank(), "must have a size for each axis");
            TensorType { dtype: x.dtype, shape: to.iter().map(Size::capacity).collect() }
        }
        Bounded::Update { whole, part } => {
            let mut all: SmallVec<[TensorType; 4]> = all_tensors(operands)?.into_iter().cloned().collect();
            let has_sizes = all.len() >= 2 && [whole.len(), part.len(), all[1].rank()] == [all[0].rank(); 3];
            require!(has_sizes, "must have two sizes for each axis");
            // The update may have the larger capacity.
            all[1].shape = all[0].shape.clone();
            indexing::dynamic_update_slice(&all.iter().collect_vec())?
        }
        Bounded::Measure { .. } => {
            require!(*tensors::<1>(operands)?[0] == TensorType::scalar(DType::I64), "takes an i64");
            let results = regions[0].body.types(&regions[0].body.results);
            return signature("the region", &regions[0], &[], &results).map(|()| results.into());
        }
    };
    Ok([single.into()].into())
}
