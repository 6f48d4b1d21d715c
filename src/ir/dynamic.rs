//! The `dynamic_*` ops: once their shape operands have values, each is the same as a static op, its twin.

use super::*;

impl DynamicOp {
    /// How many operands come before those that give the shape.
    pub fn data_operands(&self) -> usize {
        match self {
            Self::Iota { .. } => 0,
            Self::BroadcastInDim { .. } | Self::Reshape => 1,
            Self::Conv(_) | Self::Gather { .. } | Self::Pad => 2,
        }
    }

    /// Returns the static op that this is when the operands after the [data](Self::data_operands) are `shapes`.
    pub fn twin(&self, shapes: &[Tensor], dtype: DType) -> Result<Op> {
        let invalid = |message| invalid!("{}: {message}", self.name());
        let sizes = |position: usize| -> Result<Dims> {
            let size =
                |size| usize::try_from(size).map_err(|_| invalid(format!("the size {size} is negative")));
            shapes[position].to_indices()?.into_iter().map(size).collect()
        };
        Ok(match self.clone() {
            Self::BroadcastInDim { dimensions } => Op::BroadcastInDim { shape: sizes(0)?, dimensions },
            Self::Conv(mut convolution) => {
                for (axis, edges) in
                    convolution.window.iter_mut().zip(shapes[0].to_indices()?.chunks_exact(2))
                {
                    (axis.low, axis.high) = (edges[0], edges[1]);
                }
                Op::Convolution(convolution.into())
            }
            Self::Gather { dims, indices_are_sorted } => {
                Op::Gather { dims: dims.into(), slice_sizes: sizes(0)?, indices_are_sorted }
            }
            Self::Iota { dimension } => Op::Iota { ty: TensorType::new(dtype, &sizes(0)?), dimension },
            Self::Pad => {
                let amounts = shapes[0].to_indices()?.into_iter().zip(shapes[1].to_indices()?).zip(sizes(2)?);
                Op::Pad(amounts.map(|((low, high), interior)| Padding { low, high, interior }).collect())
            }
            Self::Reshape => Op::Reshape { shape: sizes(0)? },
        })
    }

    /// Returns the [twin](Self::twin), if that gives `ty` from `data`.
    pub fn static_twin(&self, data: &[Type], shapes: &[Tensor], ty: &TensorType) -> Result<Op> {
        let (twin, invalid) =
            (self.twin(shapes, ty.dtype)?, |message| invalid!("{}: {message}", self.name()));
        match &infer(&twin, &data.iter().collect_vec(), &[])?[0] {
            actual if actual.as_tensor() == Some(ty) => Ok(twin),
            actual => Err(invalid(format!("its operands give a {actual}, but it declares a {ty}"))),
        }
    }
}

impl Body {
    /// Checks that the shape operands of `inst`, if they are constants, agree with its result.
    pub fn check_shape_operands(&self, inst: &Inst) -> Result<()> {
        if let Op::Rng { shape, .. } = &inst.op
            && let Some(given) = self.literal(inst.operands[2])
            && !given.to_tensor()?.to_indices()?.into_iter().eq(shape.iter().map(|&extent| extent as i64))
        {
            return Err(type_error!("stablehlo.rng: (C3) the shape operand must be {shape:?}"));
        }
        self.static_twin(inst).transpose().map(drop)
    }

    /// The [static twin](DynamicOp::static_twin) of a `dynamic_*` op whose shape operands are constants.
    pub fn static_twin(&self, inst: &Inst) -> Option<Result<Op>> {
        let Op::Dynamic { op, ty } = &inst.op else { return None };
        let (data, shapes) = inst.operands.split_at(op.data_operands());
        let shapes: Option<Vec<Tensor>> =
            shapes.iter().map(|&shape| self.literal(shape)?.to_tensor().ok()).collect();
        Some(op.static_twin(&self.types(data), &shapes?, ty))
    }
}
