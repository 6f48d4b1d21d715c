//! Matrix products.

use crate::frontend::common::*;
use crate::frontend::lax;
use crate::frontend::promote::broadcast_shapes;

impl Array {
    /// The matrix product, NumPy's `@`: a vector counts as a row on the left and as a column on the right, and
    /// leading axes broadcast.
    #[track_caller]
    pub fn matmul(&self, other: &Array) -> Array {
        lift(|| {
            let (left, right) = (self.ty()?, other.ty()?);
            let misfit = |why: &str| type_error!("matmul: cannot multiply {left} by {right}: {why}");
            require!(left.rank() != 0 && right.rank() != 0, misfit("a scalar has no axis to contract"));
            let (inner, other_inner) = (left.rank() - 1, right.rank().saturating_sub(2));
            require!(left.shape[inner] == right.shape[other_inner], misfit("the inner extents differ"));
            if left.rank() == 1 || right.rank() <= 2 {
                return Ok(lax::dot_general(self, other, (inner, other_inner), ((), ())));
            }
            let ((left_batch, left_matrix), (right_batch, right_matrix)) =
                (left.shape.split_at(inner - 1), right.shape.split_at(other_inner));
            let batch = broadcast_shapes([left_batch, right_batch])
                .ok_or_else(|| misfit("the leading axes do not broadcast"))?;
            let x = broadcast(self, &[&batch, left_matrix].concat())?;
            let y = broadcast(other, &[&batch, right_matrix].concat())?;
            let axes: Vec<usize> = (0..batch.len()).collect();
            Ok(lax::dot_general(&x, &y, (batch.len() + 1, batch.len()), (&axes, &axes)))
        })
    }

    /// The products of every element of this array with every element of another, as a matrix.
    #[track_caller]
    pub fn outer(&self, other: &Array) -> Array {
        lift(|| Ok(self.ravel().expand_dims(1) * other.ravel()))
    }
}
