//! The three batch normalization ops, computed in `f64` and rounded once.

use crate::common::*;
use crate::ir::*;
use crate::tensor::{row_major_strides, scratch};
use tracelo_runtime::tensor::{Codec, Reader, tabulate};

pub(super) fn batch_norm(
    kind: BatchNormKind,
    epsilon: f64,
    axis: usize,
    operands: &[&Tensor],
) -> Result<Vec<Tensor>> {
    let (ty, codec) = (operands[0].ty(), Codec::new(operands[0].dtype()));
    let (features, stride) = (ty.shape[axis], row_major_strides(&ty.shape)[axis]);
    let count = (ty.len() / features) as f64;
    let feature = |position: usize| position / stride % features;
    let at = |operand: usize, position: usize| codec.real(Reader::new(operands[operand]).get(position));
    let given = |operand: usize| scratch(features, |f| at(operand, f));
    let means = |term: &dyn Fn(usize) -> f64| -> Result<Vec<f64>> {
        let mut means = scratch(features, |_| 0.0)?;
        (0..ty.len()).for_each(|position| means[feature(position)] += term(position));
        means.iter_mut().for_each(|sum| *sum /= count);
        Ok(means)
    };
    let whole = |element: &dyn Fn(usize, usize) -> f64| {
        tabulate(ty.clone(), |position| codec.encode_real(element(position, feature(position))))
    };
    let per_feature = |values: &[f64], scale: f64| {
        tabulate(operands[1].ty().clone(), |f| codec.encode_real(values[f] * scale))
    };

    let (mean, variance) = match kind {
        BatchNormKind::Inference => (given(3)?, given(4)?),
        BatchNormKind::Grad => (given(2)?, given(3)?),
        BatchNormKind::Training => {
            let mean = means(&|i| at(0, i))?;
            let variance = means(&|i| (at(0, i) - mean[feature(i)]).powi(2))?;
            (mean, variance)
        }
    };
    let deviation = |f: usize| (variance[f] + epsilon).sqrt();
    let normalized = |i: usize| (at(0, i) - mean[feature(i)]) / deviation(feature(i));
    let output = || whole(&|i, f| at(1, f) * normalized(i) + at(2, f));
    Ok(match kind {
        BatchNormKind::Inference => vec![output()?],
        BatchNormKind::Training => vec![output()?, per_feature(&mean, 1.0)?, per_feature(&variance, 1.0)?],
        BatchNormKind::Grad => {
            let (scale, offset) = (means(&|i| at(4, i) * normalized(i))?, means(&|i| at(4, i))?);
            let operand =
                whole(&|i, f| at(1, f) / deviation(f) * (at(4, i) - offset[f] - normalized(i) * scale[f]))?;
            vec![operand, per_feature(&scale, count)?, per_feature(&offset, count)?]
        }
    })
}
