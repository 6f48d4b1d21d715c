//! How a routine of linear algebra is written: by LAPACK's name and letters, as a composite, and as JAX's custom call.

use itertools::iproduct;

use super::*;

/// This attribute of a call holds the [spelling](RoutineFacts::spelling) of the routine that its callee computes.
pub(crate) const CALLED_ROUTINE: &str = "tracelo.routine";
const PERTURBED: &str = "tridiagonal_solve_perturbed_ffi";
const SPARSE: &str = "cpu_csr_sparse_dense_ffi";
const PRECISIONS: [(char, DType); 4] =
    [('s', DType::F32), ('d', DType::F64), ('c', DType::C64), ('z', DType::C128)];
/// The names that differ for a complex matrix.
const COMPLEX_NAMES: [[&str; 2]; 4] =
    [["orgqr", "ungqr"], ["ormqr", "unmqr"], ["syevd", "heevd"], ["sytrd", "hetrd"]];

/// What the compiler knows of a routine.
pub(crate) trait RoutineFacts: Copy {
    fn lapack_name(self) -> &'static str;
    /// The routine's name and letters, such as `trsm L U N N`.
    fn spelling(self) -> String;
    fn from_spelling(spelling: &str) -> Option<Self>;
    /// The composite that stands for the routine, such as `tracelo.eigh` with the options `V L`.
    fn as_composite(self) -> Op;
    fn of_composite(composite: &Composite) -> Option<Self>;
    /// The routines that have this target for some dtype.
    fn with_target(target: &str) -> impl Iterator<Item = Self>;
    /// Whether the call asks for this routine, given that it has its target.
    fn is_meant_by(self, call: &CustomCall, first: &TensorType) -> bool;
    /// The call that JAX would make, with the attributes that have XLA hand its matrices over column by column.
    fn as_call(self, operands: &[Type], results: Vec<Type>) -> (CustomCall, Attributes);
    /// The order in which the library takes the axes of an operand or a result to lie in memory, the innermost first.
    fn layout(self, first: &TensorType, rank: usize) -> Dims;
    /// How many leading axes of every operand and result count the problems.
    fn batch_rank(self, first: &TensorType) -> usize;
}

impl RoutineFacts for Routine {
    fn lapack_name(self) -> &'static str {
        lapack(self).0
    }

    fn spelling(self) -> String {
        let (name, options) = lapack(self);
        let unused = (self == Self::Svd { full: true, vectors: false }).then_some('A');
        let letters = options.into_iter().map(|it| it.1).chain(unused);
        letters.fold(name.into(), |text, letter| format!("{text} {letter}"))
    }

    fn from_spelling(spelling: &str) -> Option<Self> {
        all_routines().find(|routine| routine.spelling() == spelling)
    }

    fn as_composite(self) -> Op {
        Composite::named(composite_name(self), composite_attributes(self), 0)
    }

    fn of_composite(composite: &Composite) -> Option<Self> {
        let mut named = all_routines().filter(|&routine| composite_name(routine) == &*composite.name);
        named.find(|&routine| composite.version == 0 && composite_attributes(routine) == composite.attributes)
    }

    fn with_target(target: &str) -> impl Iterator<Item = Self> {
        let target = target.replace("gesvd", "gesdd");
        let is_possible = target.starts_with("lapack_") || [SPARSE, PERTURBED].contains(&&*target);
        let all = is_possible.then(|| all_routines().unique()).into_iter().flatten();
        all.filter(move |routine| {
            PRECISIONS.iter().any(|it| target_of(*routine, it.1).as_ref() == Some(&target))
        })
    }

    fn is_meant_by(self, call: &CustomCall, first: &TensorType) -> bool {
        let number = |text: &str| text.split(' ').next().map(str::to_owned);
        target_of(self, first.dtype) == Some(call.target.replace("gesvd", "gesdd"))
            && config_of(self, first)
                .iter()
                .all(|(name, value)| call.option(name).and_then(number) == number(value))
    }

    fn as_call(self, operands: &[Type], results: Vec<Type>) -> (CustomCall, Attributes) {
        let first = operands[0].as_tensor().expect("the op's constraints require a tensor");
        let layout = |ty: &Type| {
            let axes = self.layout(first, ty.rank());
            let axes = if axes.is_empty() { String::new() } else { format!("{axes:?}") };
            format!("dense<{axes}> : tensor<{}xindex>", ty.rank())
        };
        let layouts = [("operand_layouts", operands), ("result_layouts", &results)]
            .map(|(name, types)| (name.into(), format!("[{}]", types.iter().map(layout).join(", ")).into()));
        let config = config_of(self, first);
        let written =
            format!("{{{}}}", config.iter().map(|(name, value)| format!("{name} = {value}")).join(", "));
        let attributes =
            [("api_version".into(), "4 : i32".into()), ("backend_config".into(), written.into())];
        let target = target_of(self, first.dtype).expect("the op's constraints require such a dtype");
        let call = CustomCall { config, ..CustomCall::pure(&target, results) };
        (call, attributes.into_iter().chain(layouts).collect())
    }

    fn layout(self, first: &TensorType, rank: usize) -> Dims {
        let mut axes: Dims = (0..rank).rev().collect();
        if rank == self.batch_rank(first) + 2 && self != Self::SparseProduct {
            axes.swap(0, 1);
        }
        axes
    }

    fn batch_rank(self, first: &TensorType) -> usize {
        let is_vector = matches!(self, Self::TridiagonalSolve { .. } | Self::SparseProduct);
        first.rank().saturating_sub(if is_vector { 1 } else { 2 })
    }
}

fn all_routines() -> impl Iterator<Item = Routine> {
    let flags = [false, true];
    iproduct!(flags, flags, flags, 0..3).flat_map(|(a, b, c, d)| {
        [
            Routine::Cholesky { lower: a },
            Routine::Lu,
            Routine::TriangularSolve {
                left_side: a,
                lower: b,
                unit_diagonal: c,
                transposed: d > 0,
                adjoint: d > 1,
            },
            Routine::Qr,
            Routine::PivotedQr,
            Routine::HouseholderProduct,
            Routine::ApplyHouseholder { left_side: a, adjoint: b },
            Routine::Eigh { lower: a, vectors: b },
            Routine::Svd { full: a, vectors: b },
            Routine::Eig { left: a, right: b },
            Routine::Schur { vectors: a },
            Routine::Hessenberg,
            Routine::Tridiagonal { lower: a },
            Routine::TridiagonalSolve { perturbed: a },
            Routine::SparseProduct,
        ]
    })
}

/// Saved files hold these names, so they cannot change.
fn composite_name(routine: Routine) -> &'static str {
    match routine {
        Routine::Cholesky { .. } => "tracelo.cholesky",
        Routine::Lu => "tracelo.lu",
        Routine::TriangularSolve { .. } => "tracelo.triangular_solve",
        Routine::Qr => "tracelo.qr",
        Routine::PivotedQr => "tracelo.pivoted_qr",
        Routine::HouseholderProduct => "tracelo.householder_product",
        Routine::ApplyHouseholder { .. } => "tracelo.apply_householder",
        Routine::Eigh { .. } => "tracelo.eigh",
        Routine::Svd { .. } => "tracelo.svd",
        Routine::Eig { .. } => "tracelo.eig",
        Routine::Schur { .. } => "tracelo.schur",
        Routine::Hessenberg => "tracelo.hessenberg",
        Routine::Tridiagonal { .. } => "tracelo.tridiagonal",
        Routine::TridiagonalSolve { perturbed: false } => "tracelo.tridiagonal_solve",
        Routine::TridiagonalSolve { perturbed: true } => "tracelo.perturbed_tridiagonal_solve",
        Routine::SparseProduct => "tracelo.sparse_product",
    }
}

fn composite_attributes(routine: Routine) -> Attributes {
    let options = routine.spelling().split_once(' ').map(|(_, letters)| format!("{letters:?}"));
    options.map(|letters| ("options".into(), letters.into())).into_iter().collect()
}

/// LAPACK's name for a real matrix, and the options under JAX's names.
fn lapack(routine: Routine) -> (&'static str, Vec<(&'static str, char)>) {
    let letter = |flag: bool, yes: char, no: char| if flag { yes } else { no };
    let (uplo, wanted) =
        (|lower| ("uplo", letter(lower, 'L', 'U')), |name, flag| (name, letter(flag, 'V', 'N')));
    match routine {
        Routine::Cholesky { lower } => ("potrf", vec![uplo(lower)]),
        Routine::Lu => ("getrf", vec![]),
        Routine::TriangularSolve { left_side, lower, unit_diagonal, transposed, adjoint } => {
            let (side, diag) = (letter(left_side, 'L', 'R'), letter(unit_diagonal, 'U', 'N'));
            let trans = letter(transposed, letter(adjoint, 'C', 'T'), 'N');
            ("trsm", vec![("side", side), uplo(lower), ("trans_x", trans), ("diag", diag)])
        }
        Routine::Qr => ("geqrf", vec![]),
        Routine::PivotedQr => ("geqp3", vec![]),
        Routine::HouseholderProduct => ("orgqr", vec![]),
        Routine::ApplyHouseholder { left_side, adjoint } => {
            ("ormqr", vec![("left", letter(left_side, 'L', 'R')), ("transpose", letter(adjoint, 'C', 'N'))])
        }
        Routine::Eigh { lower, vectors } => ("syevd", vec![wanted("mode", vectors), uplo(lower)]),
        Routine::Svd { full, vectors } => {
            ("gesdd", vec![("mode", letter(vectors, letter(full, 'A', 'S'), 'N'))])
        }
        Routine::Eig { left, right } => {
            ("geev", vec![wanted("compute_left", left), wanted("compute_right", right)])
        }
        Routine::Schur { vectors } => ("gees", vec![wanted("mode", vectors), ("sort", 'N')]),
        Routine::Hessenberg => ("gehrd", vec![]),
        Routine::Tridiagonal { lower } => ("sytrd", vec![uplo(lower)]),
        Routine::TridiagonalSolve { perturbed } => (if perturbed { "lagts" } else { "gtsv" }, vec![]),
        Routine::SparseProduct => ("csrmm", vec![]),
    }
}

fn target_of(routine: Routine, dtype: DType) -> Option<String> {
    let (name, (precision, _)) = match routine {
        Routine::SparseProduct => return Some(SPARSE.into()),
        Routine::TridiagonalSolve { perturbed: true } => return Some(PERTURBED.into()),
        _ => (lapack(routine).0, PRECISIONS.iter().find(|it| it.1 == dtype)?),
    };
    let complex = COMPLEX_NAMES.iter().find(|names| names[0] == name && dtype.is_complex());
    Some(format!("lapack_{precision}{}_ffi", complex.map_or(name, |names| names[1])))
}

fn config_of(routine: Routine, first: &TensorType) -> Attributes {
    let entry = |(name, letter): (&str, char)| match name {
        "left" | "transpose" => (name.into(), matches!(letter, 'L' | 'C').to_string().into()),
        _ => (name.into(), format!("{} : ui8", letter as u8).into()),
    };
    let order = first.shape.last().copied().unwrap_or(0);
    let range = [("high", order), ("low", 1)].map(|(name, at)| (name.into(), format!("{at} : i32").into()));
    let range = range.into_iter().filter(|_| routine == Routine::Hessenberg);
    lapack(routine).1.into_iter().sorted().map(entry).chain(range).collect()
}

impl Op {
    /// The routine that this op is, or that it names if it is a composite.
    pub fn routine(&self) -> Option<Routine> {
        match self {
            Op::Linalg(routine) => Some(*routine),
            Op::Composite(composite) => Routine::of_composite(composite),
            _ => None,
        }
    }
}

impl Inst {
    /// The routine that the attribute [`CALLED_ROUTINE`] names.
    pub fn called_routine(&self) -> Option<Routine> {
        let (_, spelling) = self.attributes.iter().find(|(name, _)| &**name == CALLED_ROUTINE)?;
        Routine::from_spelling(spelling.trim_matches('"'))
    }
}

impl Builder {
    #[track_caller]
    pub fn linalg(&mut self, routine: Routine, operands: &[Value]) -> Values {
        self.emit_with(Op::Linalg(routine), operands, Vec::new())
    }

    /// Computes which row LU's pivots bring to each of `rows` places, by following each place back through the swaps.
    pub fn pivoted_rows(&mut self, pivots: Value, rows: usize) -> Result<Value> {
        let TensorType { dtype, mut shape } = self.tensor(pivots).clone();
        let last = shape.len() - 1;
        let count = std::mem::replace(&mut shape[last], rows);
        let leading = (0..last).collect_vec();
        let places = self.iota(TensorType { dtype, shape }, last);
        let swaps = self.transpose(pivots, &prefixed(last, &leading));
        let followed = repeat(self, count, &[places], &[swaps], |b, step, places, swaps| {
            let (shape, latest) =
                (Dims::from(b.shape(places[0])), b.full_of(&b.tensor(step).clone(), Extent::from(count) - 1));
            let step = b.binary(BinaryOp::Sub, latest, step);
            let (other, one) = (read_row(b, swaps[0], step), b.full_like(places[0], 1.0));
            let (own, other) = (b.broadcast(step, &shape, &[]), b.broadcast(other, &shape, &leading));
            let other = b.binary(BinaryOp::Sub, other, one);
            let [is_own, is_other] = [own, other].map(|row| b.compare(Direction::Eq, places[0], row));
            let moved = b.select(is_other, own, places[0]);
            Ok(b.select(is_own, other, moved).into())
        });
        Ok(followed?[0])
    }
}
