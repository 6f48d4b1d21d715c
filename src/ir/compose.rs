//! Shorthands for the ops that passes and rules write most. Those that would do nothing emit nothing.

use super::*;

impl Builder {
    pub fn constant(&mut self, literal: impl Into<Literal>) -> Value {
        self.emit(Op::Constant(literal.into()), &[])
    }

    /// An array of type `ty` filled with the element nearest to `value`.
    pub fn full(&mut self, ty: &TensorType, value: f64) -> Value {
        self.constant(Literal::splat(Tensor::scalar(ty.dtype, value), &ty.shape))
    }

    pub fn full_like(&mut self, like: Value, value: f64) -> Value {
        self.full(&self.tensor(like).clone(), value)
    }

    pub fn scalar(&mut self, dtype: DType, value: f64) -> Value {
        self.full(&TensorType::scalar(dtype), value)
    }

    pub fn iota(&mut self, ty: TensorType, dimension: usize) -> Value {
        self.emit(Op::Iota { ty, dimension }, &[])
    }

    #[track_caller]
    pub fn unary(&mut self, op: UnaryOp, x: Value) -> Value {
        self.emit(Op::Unary(op), &[x])
    }

    #[track_caller]
    pub fn binary(&mut self, op: BinaryOp, x: Value, y: Value) -> Value {
        self.emit(Op::Binary(op), &[x, y])
    }

    #[track_caller]
    pub fn compare(&mut self, direction: Direction, x: Value, y: Value) -> Value {
        let compare_type = CompareType::natural(self.tensor(x).dtype);
        self.emit(Op::Compare { direction, compare_type }, &[x, y])
    }

    #[track_caller]
    pub fn select(&mut self, predicate: Value, on_true: Value, on_false: Value) -> Value {
        self.emit(Op::Select, &[predicate, on_true, on_false])
    }

    pub fn convert(&mut self, x: Value, dtype: DType) -> Value {
        if self.tensor(x).dtype == dtype { x } else { self.emit(Op::Convert(dtype), &[x]) }
    }

    #[track_caller]
    pub fn bitcast(&mut self, x: Value, dtype: DType) -> Value {
        if self.tensor(x).dtype == dtype { x } else { self.emit(Op::BitcastConvert(dtype), &[x]) }
    }

    #[track_caller]
    pub fn reshape(&mut self, x: Value, shape: &[usize]) -> Value {
        if self.shape(x) == shape { x } else { self.emit(Op::Reshape { shape: shape.into() }, &[x]) }
    }

    /// Axis `i` of `x` becomes axis `dimensions[i]` of the result.
    #[track_caller]
    pub fn broadcast(&mut self, x: Value, shape: &[usize], dimensions: &[usize]) -> Value {
        if self.shape(x) == shape && dimensions.is_sorted() {
            return x;
        }
        self.emit(Op::BroadcastInDim { shape: shape.into(), dimensions: dimensions.into() }, &[x])
    }

    #[track_caller]
    pub fn transpose(&mut self, x: Value, permutation: &[usize]) -> Value {
        if permutation.is_sorted() {
            x
        } else {
            self.emit(Op::Transpose { permutation: permutation.into() }, &[x])
        }
    }

    #[track_caller]
    pub fn slice(&mut self, x: Value, starts: &[usize], limits: &[usize]) -> Value {
        if starts.iter().all(|&start| start == 0) && self.shape(x) == limits {
            return x;
        }
        let strides = Dims::from_elem(1, starts.len());
        self.emit(Op::Slice { starts: starts.into(), limits: limits.into(), strides }, &[x])
    }

    #[track_caller]
    pub fn slice_axis(&mut self, x: Value, axis: usize, range: std::ops::Range<usize>) -> Value {
        let mut limits = Dims::from(self.shape(x));
        let mut starts = Dims::from_elem(0, limits.len());
        (starts[axis], limits[axis]) = (range.start, range.end);
        self.slice(x, &starts, &limits)
    }

    #[track_caller]
    pub fn pad(&mut self, x: Value, fill: Value, padding: Vec<Padding>) -> Value {
        if padding.iter().all(|axis| *axis == Padding::default()) {
            x
        } else {
            self.emit(Op::Pad(padding), &[x, fill])
        }
    }

    #[track_caller]
    pub fn pad_with_zeros(&mut self, x: Value, padding: Vec<Padding>) -> Value {
        let zero = self.scalar(self.tensor(x).dtype, 0.0);
        self.pad(x, zero, padding)
    }

    #[track_caller]
    pub fn reverse(&mut self, x: Value, dimensions: Dims) -> Value {
        if dimensions.is_empty() { x } else { self.emit(Op::Reverse { dimensions }, &[x]) }
    }

    #[track_caller]
    pub fn concatenate(&mut self, parts: &[Value], dimension: usize) -> Value {
        if let [only] = parts { *only } else { self.emit(Op::Concatenate { dimension }, parts) }
    }

    /// Puts `x` behind an optimization barrier, so that it is stored as it is.
    pub fn barrier(&mut self, x: Value) -> Value {
        self.emit(Op::OptimizationBarrier, &[x])
    }

    /// Gathers from each line of `x` along `axis` the elements that the same line of `indices` names.
    #[track_caller]
    pub fn take_along_axis(&mut self, x: Value, indices: Value, axis: usize) -> Value {
        let rank = self.shape(x).len();
        let others: Dims = (0..rank).filter(|&other| other != axis).collect();
        let dims = IndexingDims {
            window_dims: Dims::new(),
            collapsed_dims: [axis][..].into(),
            operand_batching_dims: others.clone(),
            indices_batching_dims: others,
            index_map: [axis][..].into(),
            index_vector_dim: rank,
        };
        let slice_sizes = self.shape(x).iter().map(|&size| size.min(1)).collect();
        self.emit(Op::Gather { dims: dims.into(), slice_sizes, indices_are_sorted: false }, &[x, indices])
    }

    /// The region `(a, b) -> op(a, b)` over scalars, as reductions and scatters take.
    pub fn combiner(&self, op: BinaryOp, dtype: DType) -> Region {
        let mut inner = Builder::at(self.location.clone());
        let (a, b) = (inner.param(TensorType::scalar(dtype)), inner.param(TensorType::scalar(dtype)));
        let combined = inner.binary(op, a, b);
        Region::closed(inner.finish(&[combined]))
    }

    /// The region `(a, b) -> b` of a scatter that overwrites.
    pub fn replacer(&self, dtype: DType) -> Region {
        let mut inner = Builder::at(self.location.clone());
        let [_, update] = [(); 2].map(|()| inner.param(TensorType::scalar(dtype)));
        Region::closed(inner.finish(&[update]))
    }

    #[track_caller]
    pub fn reduce(&mut self, op: BinaryOp, x: Value, init: Value, dimensions: &[usize]) -> Value {
        let combiner = self.combiner(op, self.tensor(x).dtype);
        self.emit_with(Op::Reduce { dimensions: dimensions.into() }, &[x, init], vec![combiner])[0]
    }

    /// [`Self::reduce`] from the element nearest to `init`.
    pub fn reduce_from(&mut self, op: BinaryOp, x: Value, init: f64, dimensions: &[usize]) -> Value {
        let init = self.scalar(self.tensor(x).dtype, init);
        self.reduce(op, x, init, dimensions)
    }

    pub fn sum(&mut self, x: Value, dimensions: &[usize]) -> Value {
        if dimensions.is_empty() { x } else { self.reduce_from(BinaryOp::Add, x, 0.0, dimensions) }
    }
}

/// The items, in the order of a transposition's result.
pub(crate) fn permuted<T: Copy, C: FromIterator<T>>(items: &[T], permutation: &[usize]) -> C {
    permutation.iter().map(|&axis| items[axis]).collect()
}

/// The positions of the keys, from the least to the greatest. For a permutation, that is the one that undoes it.
pub(crate) fn argsort(keys: &[usize]) -> Dims {
    (0..keys.len()).sorted_by_key(|&position| keys[position]).collect()
}
