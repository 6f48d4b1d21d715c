//! Which routines there are. Their operands and results are those of JAX's calls of LAPACK.

/// A routine that can fail has a last result, `info`, which is 0 if it has not. Positions are counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Routine {
    /// `a -> (factor, info)`. The other triangle is kept.
    Cholesky { lower: bool },
    /// `a -> (factors, pivots, info)`.
    Lu,
    /// `(a, b) -> x`. `adjoint` implies `transposed`.
    TriangularSolve { left_side: bool, lower: bool, unit_diagonal: bool, transposed: bool, adjoint: bool },
    /// `a -> (r and reflectors, taus)`.
    Qr,
    /// `(a, marks of the columns that go first) -> (r and reflectors, order, taus)`.
    PivotedQr,
    /// `(reflectors, taus) -> q`.
    HouseholderProduct,
    /// `(reflectors, taus, c) -> product of c with q`.
    ApplyHouseholder { left_side: bool, adjoint: bool },
    /// `a -> (vectors, values, info)`.
    Eigh { lower: bool, vectors: bool },
    /// `a -> (a, values, u, vh, info)`.
    Svd { full: bool, vectors: bool },
    /// `a -> (values, left vectors, right vectors, info)`. A real matrix's values are two results, one for each part.
    Eig { left: bool, right: bool },
    /// `a -> (form, vectors, values, 0, info)`, with the values as for `Eig`.
    Schur { vectors: bool },
    /// `a -> (form and reflectors, taus, info)`.
    Hessenberg,
    /// `a -> (form and reflectors, diagonal, beside, taus, info)`.
    Tridiagonal { lower: bool },
    /// `(lower, diagonal, upper, b) -> (what is left of the three, x, info)`, or only `x` if it is `perturbed`.
    TridiagonalSolve { perturbed: bool },
    /// `(entries, row starts, columns, dense) -> product`, with no batch.
    SparseProduct,
}

impl Routine {
    /// Whether the routine computes this result. A result that it does not compute is zeros.
    pub fn computes(self, result: usize, is_complex: bool) -> bool {
        match (self, result + usize::from(is_complex && matches!(self, Self::Eig { .. }))) {
            (Self::Eigh { vectors, .. }, 0)
            | (Self::Svd { vectors, .. }, 2 | 3)
            | (Self::Schur { vectors }, 1) => vectors,
            (Self::Eig { left: vectors, .. }, 2) | (Self::Eig { right: vectors, .. }, 3) => vectors,
            _ => true,
        }
    }
}
