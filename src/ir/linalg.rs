//! How a routine of linear algebra is spelled: by LAPACK's name and letters, and as the custom call that JAX makes of them.

use itertools::iproduct;

use super::*;
use crate::execute::routines::{Isa, Linalg, Part};

const PERTURBED: &str = "tridiagonal_solve_perturbed_ffi";
const SPARSE: &str = "cpu_csr_sparse_dense_ffi";
const PRECISIONS: [(char, DType); 4] =
    [('s', DType::F32), ('d', DType::F64), ('c', DType::C64), ('z', DType::C128)];
/// The names that differ for a complex matrix.
const COMPLEX_NAMES: [[&str; 2]; 4] =
    [["orgqr", "ungqr"], ["ormqr", "unmqr"], ["syevd", "heevd"], ["sytrd", "hetrd"]];

impl Routine {
    /// The largest order at which generated code, with a lane for each matrix, beats the built-in routine.
    pub const LARGEST_IN_LANES: usize = 32;

    fn all() -> impl Iterator<Item = Self> {
        let flags = [false, true];
        iproduct!(flags, flags, flags, 0..3).flat_map(|(a, b, c, d)| {
            [
                Self::Cholesky { lower: a },
                Self::Lu,
                Self::TriangularSolve {
                    left_side: a,
                    lower: b,
                    unit_diagonal: c,
                    transposed: d > 0,
                    adjoint: d > 1,
                },
                Self::Qr,
                Self::PivotedQr,
                Self::HouseholderProduct,
                Self::ApplyHouseholder { left_side: a, adjoint: b },
                Self::Eigh { lower: a, vectors: b },
                Self::Svd { full: a, vectors: b },
                Self::Eig { left: a, right: b },
                Self::Schur { vectors: a },
                Self::Hessenberg,
                Self::Tridiagonal { lower: a },
                Self::TridiagonalSolve { perturbed: a },
                Self::SparseProduct,
            ]
        })
    }

    /// LAPACK's name for a real matrix, and the options under JAX's names.
    fn lapack(self) -> (&'static str, Vec<(&'static str, char)>) {
        let letter = |flag: bool, yes: char, no: char| if flag { yes } else { no };
        let (uplo, wanted) =
            (|lower| ("uplo", letter(lower, 'L', 'U')), |name, flag| (name, letter(flag, 'V', 'N')));
        match self {
            Self::Cholesky { lower } => ("potrf", vec![uplo(lower)]),
            Self::Lu => ("getrf", vec![]),
            Self::TriangularSolve { left_side, lower, unit_diagonal, transposed, adjoint } => {
                let (side, diag) = (letter(left_side, 'L', 'R'), letter(unit_diagonal, 'U', 'N'));
                let trans = letter(transposed, letter(adjoint, 'C', 'T'), 'N');
                ("trsm", vec![("side", side), uplo(lower), ("trans_x", trans), ("diag", diag)])
            }
            Self::Qr => ("geqrf", vec![]),
            Self::PivotedQr => ("geqp3", vec![]),
            Self::HouseholderProduct => ("orgqr", vec![]),
            Self::ApplyHouseholder { left_side, adjoint } => (
                "ormqr",
                vec![("left", letter(left_side, 'L', 'R')), ("transpose", letter(adjoint, 'C', 'N'))],
            ),
            Self::Eigh { lower, vectors } => ("syevd", vec![wanted("mode", vectors), uplo(lower)]),
            Self::Svd { full, vectors } => {
                ("gesdd", vec![("mode", letter(vectors, letter(full, 'A', 'S'), 'N'))])
            }
            Self::Eig { left, right } => {
                ("geev", vec![wanted("compute_left", left), wanted("compute_right", right)])
            }
            Self::Schur { vectors } => ("gees", vec![wanted("mode", vectors), ("sort", 'N')]),
            Self::Hessenberg => ("gehrd", vec![]),
            Self::Tridiagonal { lower } => ("sytrd", vec![uplo(lower)]),
            Self::TridiagonalSolve { perturbed } => (if perturbed { "lagts" } else { "gtsv" }, vec![]),
            Self::SparseProduct => ("csrmm", vec![]),
        }
    }

    pub fn lapack_name(self) -> &'static str {
        self.lapack().0
    }

    /// Like `trsm L U N N`.
    pub fn spelling(self) -> String {
        let (name, options) = self.lapack();
        let unused = (self == Self::Svd { full: true, vectors: false }).then_some('A');
        options
            .into_iter()
            .map(|it| it.1)
            .chain(unused)
            .fold(name.into(), |text, letter| format!("{text} {letter}"))
    }

    pub fn from_spelling(spelling: &str) -> Option<Self> {
        Self::all().find(|routine| routine.spelling() == spelling)
    }

    fn target(self, dtype: DType) -> Option<String> {
        let (name, (precision, _)) = match self {
            Self::SparseProduct => return Some(SPARSE.into()),
            Self::TridiagonalSolve { perturbed: true } => return Some(PERTURBED.into()),
            _ => (self.lapack().0, PRECISIONS.iter().find(|it| it.1 == dtype)?),
        };
        let complex = COMPLEX_NAMES.iter().find(|names| names[0] == name && dtype.is_complex());
        Some(format!("lapack_{precision}{}_ffi", complex.map_or(name, |names| names[1])))
    }

    fn config(self, first: &TensorType) -> Attributes {
        let entry = |(name, letter): (&str, char)| match name {
            "left" | "transpose" => (name.into(), matches!(letter, 'L' | 'C').to_string().into()),
            _ => (name.into(), format!("{} : ui8", letter as u8).into()),
        };
        let order = first.shape.last().copied().unwrap_or(0);
        let range =
            [("high", order), ("low", 1)].map(|(name, at)| (name.into(), format!("{at} : i32").into()));
        let range = range.into_iter().filter(|_| self == Self::Hessenberg);
        self.lapack().1.into_iter().sorted().map(entry).chain(range).collect()
    }

    /// The routines that have this target for some dtype.
    pub fn with_target(target: &str) -> impl Iterator<Item = Self> {
        let target = target.replace("gesvd", "gesdd");
        let is_possible = target.starts_with("lapack_") || [SPARSE, PERTURBED].contains(&&*target);
        let all = is_possible.then(|| Self::all().unique()).into_iter().flatten();
        all.filter(move |routine| PRECISIONS.iter().any(|it| routine.target(it.1).as_ref() == Some(&target)))
    }

    /// Whether the call asks for this routine, given that it has its target.
    pub fn is_meant_by(self, call: &CustomCall, first: &TensorType) -> bool {
        let number = |text: &str| text.split(' ').next().map(str::to_owned);
        self.target(first.dtype) == Some(call.target.replace("gesvd", "gesdd"))
            && self
                .config(first)
                .iter()
                .all(|(name, value)| call.option(name).and_then(number) == number(value))
    }

    /// The call that JAX would make, with the attributes that have XLA hand its matrices over column by column.
    pub fn as_call(self, operands: &[Type], results: Vec<Type>) -> (CustomCall, Attributes) {
        let first = operands[0].as_tensor().expect("the op's constraints require a tensor");
        let matrix_rank = self.batch_rank(first) + 2;
        let layout = |ty: &Type| {
            let mut axes = (0..ty.rank()).rev().collect_vec();
            (ty.rank() == matrix_rank && self != Self::SparseProduct).then(|| axes.swap(0, 1));
            let axes = if axes.is_empty() { String::new() } else { format!("{axes:?}") };
            format!("dense<{axes}> : tensor<{}xindex>", ty.rank())
        };
        let layouts = [("operand_layouts", operands), ("result_layouts", &results)]
            .map(|(name, types)| (name.into(), format!("[{}]", types.iter().map(layout).join(", ")).into()));
        let config = self.config(first);
        let written =
            format!("{{{}}}", config.iter().map(|(name, value)| format!("{name} = {value}")).join(", "));
        let attributes =
            [("api_version".into(), "4 : i32".into()), ("backend_config".into(), written.into())];
        let target = self.target(first.dtype).expect("the op's constraints require such a dtype").into();
        let call =
            CustomCall { target, has_side_effect: false, config, called_computations: Vec::new(), results };
        (call, attributes.into_iter().chain(layouts).collect())
    }

    /// How many leading axes of every operand and result count the problems.
    pub fn batch_rank(self, first: &TensorType) -> usize {
        first.rank().saturating_sub(if matches!(self, Self::TridiagonalSolve { .. } | Self::SparseProduct) {
            1
        } else {
            2
        })
    }

    /// The routine for these types, on one thread. It skips what it can of the results that are not read.
    pub fn planned(
        self,
        isa: Isa,
        [operands, results]: [&[&TensorType]; 2],
        is_read: impl Fn(usize) -> bool,
    ) -> Linalg {
        let (batch, is_complex) = (self.batch_rank(operands[0]), operands[0].dtype.is_complex());
        let part = |ty: &&TensorType| Part {
            dtype: ty.dtype,
            shape: [0, 1].map(|axis| ty.shape.get(batch + axis).copied().unwrap_or(1)),
        };
        let output = |(result, ty): (usize, _)| match self.can_skip(result, is_complex) && !is_read(result) {
            true => Part { shape: [0; 2], ..part(ty) },
            false => part(ty),
        };
        Linalg {
            routine: self,
            isa,
            threads: 1,
            batch: operands[0].shape[..batch].iter().product(),
            inputs: operands.iter().map(part).collect(),
            outputs: results.iter().enumerate().map(output).collect(),
        }
    }
}

impl Builder {
    #[track_caller]
    pub fn linalg(&mut self, routine: Routine, operands: &[Value]) -> Values {
        self.emit_with(Op::Linalg(routine), operands, Vec::new())
    }

    /// The rows that LU's pivots bring to each of so many places: it follows each place back through the swaps.
    pub fn pivoted_rows(&mut self, pivots: Value, rows: usize) -> Result<Value> {
        let TensorType { dtype, mut shape } = self.tensor(pivots).clone();
        let last = shape.len() - 1;
        let count = std::mem::replace(&mut shape[last], rows);
        let (places, swaps) =
            (self.iota(TensorType { dtype, shape }, last), self.transpose(pivots, &last_first(last)));
        let followed = repeat(self, count, &[places], &[swaps], |b, step, places, swaps| {
            let (shape, latest) = (Dims::from(b.shape(places[0])), b.full_like(step, count as f64 - 1.0));
            let step = b.binary(BinaryOp::Sub, latest, step);
            let (other, one) = (read_row(b, swaps[0], step), b.full_like(places[0], 1.0));
            let (own, other) =
                (b.broadcast(step, &shape, &[]), b.broadcast(other, &shape, &(0..last).collect_vec()));
            let other = b.binary(BinaryOp::Sub, other, one);
            let [is_own, is_other] = [own, other].map(|row| b.compare(Direction::Eq, places[0], row));
            let moved = b.select(is_other, own, places[0]);
            Ok([b.select(is_own, other, moved)][..].into())
        });
        Ok(followed?[0])
    }
}

fn last_first(last: usize) -> Dims {
    prefixed(last, &(0..last).collect_vec())
}
