//! Every record of a compiled file, in version 4 of the format.
//!
//! A record is CBOR under the names of its fields and variants, so neither a name nor a meaning here ever changes. Nothing
//! here is the executor's: [`convert`] maps the records to its types and back, and is all that changes when they do.
//!
//! The records also hold [`Channel`], [`TensorType`], [`DType`], [`Shapes`], [`Location`], and the enums of [`crate::reference`] that
//! name an op. Those say what to compute and not how, and may only gain variants.

mod convert;

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

pub(super) use convert::Convert;

use super::Channel;
use crate::error::Location;
use crate::reference::{Closeness, Elementwise, RngAlgorithm, RngDistribution};
use crate::tensor::{Condition, DType, Formula, Shapes, TensorType};

/// An older version only lacks variants, and the fields that have a default.
pub(super) const VERSION: u32 = 4;

macro_rules! records {
    ($($record:item)*) => { $(#[derive(Serialize, Deserialize)] $record)* };
}

// The index, which ends the file.
records! {
    #[derive(Default)]
    pub struct Index { pub entries: Vec<EntryRecord> }

    /// The place of a blob in the file.
    #[derive(Clone, Copy)]
    pub struct Span { pub offset: usize, pub bytes: usize }

    /// A function for one set of input types, or for all up to some bounds. Several may have one name.
    pub struct EntryRecord {
        pub name: String,
        pub inputs: Vec<TensorType>,
        pub outputs: Vec<TensorType>,
        /// How the inputs and results were nested and named when the function was exported, as [`super::Trees`] reads it.
        pub interface: Option<String>,
        pub channels: Vec<Channel>,
        pub callbacks: Vec<Callback>,
        /// The names of the [`Action::Named`] that must be bound before a call.
        pub needs: Vec<String>,
        pub variants: Vec<Variant>,
        /// If the function has symbolic extents, its shapes. The types above are then those at the bounds.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub shapes: Option<Shapes>,
    }

    /// The channels that one closure served when the function was compiled.
    #[derive(Clone)]
    pub struct Callback {
        pub name: String,
        pub sends: Vec<u16>,
        pub recvs: Vec<u16>,
        /// Whether the only operand is a dummy, which the closure does not see.
        pub is_triggered: bool,
        /// The types that the closure returns. An empty one may have no channel, and a channel that is left over takes zeros.
        pub results: Vec<TensorType>,
        /// The closure as a saved callback, if it could be saved. Only the compiler's crate can restore one.
        pub saved: Option<Vec<u8>>,
    }

    /// A function for one kind of CPU and one count of threads. The blobs are a `PlanRecord`, machine code that runs at
    /// the start of any page, and that code's `Symbols`.
    pub struct Variant {
        pub(super) instructions: InstructionSet,
        pub(super) threads: usize,
        pub(super) plan: Span,
        pub(super) image: Span,
        pub(super) symbols: Span,
    }

    #[derive(Clone, Copy)]
    pub(super) enum InstructionSet { Sse2, Avx2, AvxVnni, Avx512, Avx512Vnni, Avx512Bf16, Neon }

    /// The offset of each function in an image, and of each word that must hold the address of a library function.
    pub(super) struct Symbols { functions: Vec<usize>, imports: Vec<(String, usize)> }
}

// A plan: its memory, its steps, and what they call.
records! {
    pub(super) struct PlanRecord {
        pub plan: Plan,
        pub constants: Vec<Span>,
        /// The position of each kernel among [`Symbols::functions`]. A kernel that only a native loop runs has none.
        pub kernels: Vec<Option<usize>>,
        pub callees: Vec<Callee>,
        /// The bytes of workspace that each dispatch has, in the order of the steps. A routine must make do with them.
        pub workspaces: Vec<usize>,
        /// If the entry point has [`Shapes`], the bytes of each buffer whose size varies.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub bytes: Vec<(usize, Formula)>,
    }

    pub(super) struct Plan {
        steps: Vec<Step>, buffers: Vec<Slot>, results: Vec<(BufferId, TensorType)>, arena_bytes: usize, threads: usize,
    }
    /// A position in [`Plan::buffers`].
    struct BufferId(usize);
    struct Slot { bytes: usize, home: Allocation }
    /// `Trip` is among an [`Iteration`]'s locals. The numbers are positions among the arguments or the constants. `Measured` is
    /// among a [`Measure`]'s locals, and `Symbols` has an `i64` for each symbol.
    enum Allocation {
        Nowhere, Arena { offset: usize }, Trip, Result, Argument(usize), Donated(usize), Constant(usize), Measured, Symbols,
    }

    enum Step {
        Group(Group),
        Copy { from: BufferId, to: BufferId },
        Loop(Loop),
        Waves(Box<Waves>),
        Measure(Box<Measure>),
        /// A selector that is out of range takes the last branch.
        Branch { selector: BufferId, branches: Vec<Vec<Step>> },
        Call { callee: usize, inputs: Vec<BufferId>, outputs: Vec<BufferId> },
    }
    /// The buffers of each of `swaps` trade places after each iteration, one pair after the other.
    struct Loop {
        condition: Vec<Step>, predicate: BufferId, body: Vec<Step>, swaps: Vec<(BufferId, BufferId)>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        wavefront: Option<Box<Wavefront>>,
    }
    /// The body's groups that have a sweep may be put off, and run strip by strip. Places are on a circle of length 2⁴⁴.
    struct Wavefront { sweeps: Vec<Option<Sweep>>, most_lag: i64, strip: i64, threads: usize }
    /// Row `i` lies at `first + i * step`. There is a reach for each use of each dispatch.
    struct Sweep { first: i64, step: i64, reaches: Vec<Reach> }
    /// A `Copied` buffer is read as it is when the group is put off. A row touches only what lies `Within` this of itself.
    enum Reach { Unshared, Copied, Within { low: i64, high: i64 } }
    /// A counted loop. Each wave lists the counts whose iterations run side by side, and those that all threads share.
    struct Waves { waves: Vec<Wave>, alone: Iteration, shared: Option<Iteration>, scratch: BufferId }
    struct Wave { threads: usize, alone: Vec<i64>, shared: Vec<i64> }
    /// Each thread has `bytes` of [`Waves::scratch`], and `locals` gives offsets in them.
    struct Iteration { steps: Vec<Step>, counter: BufferId, locals: Vec<(BufferId, usize)>, bytes: usize }

    /// Steps for which `symbol` has the value of the `i64` in `count`. They find all symbols in `table`.
    struct Measure {
        count: BufferId, symbol: usize, range: [i64; 2], table: BufferId, steps: Vec<Step>,
        locals: Vec<(BufferId, Formula)>, conditions: Vec<Condition>, threads: usize,
    }

    /// Dispatches that run in turn on each `block` of the `rows`. `scratch` has the given bytes for each thread.
    struct Group { stages: Vec<Dispatch>, rows: usize, block: usize, threads: usize, scratch: Option<(BufferId, usize)> }
    /// `workspace` is an offset in the thread's scratch memory.
    struct Dispatch {
        work: Work, uses: Vec<Use>, rows: usize, workspace: usize, origin: Origin,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        open: Option<Box<OpenDispatch>>,
    }
    /// The dispatch is alone in its group, and is left out if it has no `rows`. If those are cut into equal shares whose count
    /// divides a use's locality, each touches only its share of that buffer. `grain` and `cost` are only advice.
    struct OpenDispatch { rows: Formula, grain: usize, cost: Formula, localities: Vec<Formula> }
    /// `shift` is added to the address. With a `block`, the rows are in scratch memory: it is an offset and a row's bytes.
    struct Use { buffer: BufferId, written: bool, shift: usize, block: Option<(usize, usize)> }
    /// What a profile says of a dispatch.
    struct Origin { ops: Vec<Cow<'static, str>>, result: Option<TensorType>, location: Location, flops: usize, bytes: usize }

    /// What a `Step::Call` does.
    pub struct Callee { pub action: Action, pub inputs: Vec<TensorType>, pub outputs: Vec<TensorType>, pub location: Location }
    pub enum Action {
        Send(u16),
        Recv(u16),
        /// A custom call, an infeed or an outfeed, which the host serves by name.
        Named { name: String, attributes: Vec<(String, String)> },
        Elementwise(Elementwise),
        Bitcast,
        Rng(RngDistribution),
        RngBitGenerator(RngAlgorithm),
        /// Compares the first operand with the `expected` bytes, or else with the second operand.
        Check { name: String, closeness: Closeness, expected: Option<Span> },
        CheckEq,
    }
}

// The work of a dispatch. A record fixes what is computed, the order of its sums, and which results each row writes, since
// the group's other dispatches rely on that. How a routine gets there, with which tiles and packing, is up to the release.
records! {
    enum Work {
        Generated(usize), Gemm(Box<Gemm>), Depthwise(Box<Depthwise>), Winograd(Box<Winograd>), Transpose(Box<Transpose>),
        Rank(Rank), Fft(FftLayout), Linalg(Box<Linalg>), Open(Box<OpenRoutine>), Quantized(Box<QuantizedProduct>),
    }
    enum Isa { Sse2, Avx2, Avx512, Neon }

    /// A loop over two or three arrays. Strides and offsets count elements, here and below.
    struct Axis2 { extent: usize, strides: [isize; 2] }
    struct Axis3 { extent: usize, strides: [isize; 3] }
    /// An array starts at `constant` in the dispatch's use number `operand`, plus each shift.
    struct BaseAddress { operand: usize, constant: isize, shifts: Vec<Shift> }
    /// The integer at `position` in the use number `operand`, clamped to `range` and multiplied by `scale`.
    struct Shift { operand: usize, position: usize, dtype: DType, range: (i64, i64), scale: i64 }
    /// A run of terms: its offsets in the two operands, and its place along the padded axes.
    struct Segment { offsets: [isize; 2], length: usize, tap: [isize; 3] }
    /// The left operand is zero outside `extents`. A term's place is `origin`, plus its row's offset, plus its tap.
    struct Borders { extents: [isize; 3], strides: [isize; 3], origin: [isize; 3], rows: Vec<Axis3>, reach: [[isize; 3]; 2] }

    /// A product. Each of `k_blocks` is summed by itself and then added to the result. The rows run over `batch`, then
    /// blocks of `block_columns` of `n`, then `m`. `strips` and `stages_rows` are only advice, and so is `reading`
    /// unless it is `Panels`.
    struct Gemm {
        arithmetic: Arithmetic, stored: [DType; 2], isa: Isa, origins: [BaseAddress; 3],
        batch: Vec<Axis3>, m: Vec<Axis3>, n: Axis3, k_strides: [isize; 3], k_blocks: Vec<Vec<Segment>>,
        block_columns: usize, strips: usize, reading: Reading, borders: Option<Borders>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        stages_rows: bool,
    }
    enum Arithmetic { F32, F64, I32, IntegerPairs { has_vnni: bool }, Bf16Pairs }
    /// With `Panels`, the right operand lies in panels that are 64 bytes wide and `stride` apart.
    enum Reading { Packed, Streamed, InPlace, Panels { stride: isize } }

    /// A product with packed weights. Its uses are the result, the panels, the rows, their scales if they are `Scaled`, and the
    /// index into a `stack`. A row is one of the result, or with `shares_columns` 32 columns of a block of `block_rows`.
    struct QuantizedProduct {
        instructions: InstructionSet, format: WeightFormat, activations: Activations, rows: usize, columns: usize,
        stack: Option<usize>, block_rows: usize, shares_columns: bool,
    }
    enum Activations { Floats, Integers, Scaled }
    /// The panels are laid out as `routines/quantized/format.rs` says, and another layout needs another record.
    struct WeightFormat {
        values: WeightValues, depth: usize, group: usize, zero: i32, has_zeros: bool, scales: Option<Factors>, offsets: Option<Factors>,
    }
    enum WeightValues { U4, U5, U6, U8, Bf16, F16 }
    struct Factors { dtype: DType, shared_by: Option<usize> }

    /// A convolution of each feature by itself. A row is a line along the last axis of `pixels`.
    struct Depthwise {
        isa: Isa, origins: [BaseAddress; 3], pixels: Vec<Axis3>, features: usize, taps: Vec<Segment>, borders: Option<Borders>,
    }

    /// A transform of Winograd's convolution, between an NHWC image and `[points, tiles, features]`. A row is a tile.
    struct Winograd { isa: Isa, transform: WinogradTransform }
    struct WinogradTransform { side: WinogradSide, tile: WinogradTile, image: [usize; 4], tiles: [usize; 2], before: [usize; 2] }
    enum WinogradSide { Input, Output }
    enum WinogradTile { Two, Four }

    /// A copy whose source is contiguous along the last of `rows`, and whose result is along `columns`.
    struct Transpose {
        isa: Isa, element_size: usize, origins: [BaseAddress; 2], rows: Vec<Axis2>, between: Vec<Axis2>, columns: Axis2,
    }

    /// The positions of the `kept` largest of each row's `length` keys, which are `u32`, or `u64` if `is_wide`.
    struct Rank { is_wide: bool, length: usize, kept: usize }

    /// Transforms along the middle axis of `[outer, length, inner]`, `width` to a row. Loading computes their tables.
    /// With `scratch`, which counts real numbers, they run one at a time; without it, in the lanes of vectors.
    struct FftLayout {
        isa: Isa, transform: Transform, outer: usize, inner: usize, width: usize, number_bytes: usize, scratch: Option<usize>,
    }
    struct Transform { length: usize, is_inverse: bool, is_real: bool }

    /// A batch of problems for one of LAPACK's routines. A row is one problem, or the whole batch if there are `threads`.
    struct Linalg { routine: Routine, isa: Isa, threads: Option<usize>, batch: usize, inputs: Vec<Part>, outputs: Vec<Part> }
    struct Part { dtype: DType, shape: [usize; 2] }
    enum Routine {
        Cholesky { lower: bool }, Lu,
        TriangularSolve { left_side: bool, lower: bool, unit_diagonal: bool, transposed: bool, adjoint: bool },
        Qr, PivotedQr, HouseholderProduct, ApplyHouseholder { left_side: bool, adjoint: bool },
        Eigh { lower: bool, vectors: bool }, Svd { full: bool, vectors: bool }, Eig { left: bool, right: bool },
        Schur { vectors: bool }, Hessenberg, Tridiagonal { lower: bool }, TridiagonalSolve { perturbed: bool }, SparseProduct,
    }
}

// The same work with formulas. A product's blocks, and so the order of its sums, are up to the release.
records! {
    /// `batch_localities` hold if a product's rows run over its batch alone.
    enum OpenRoutine {
        Gemm { product: OpenProduct, batch_localities: Vec<Formula> }, Depthwise(OpenProduct), Transpose(OpenTranspose),
        Fft { fft: FftLayout, outer: Formula }, Linalg { linalg: Linalg, batch: Formula },
        Quantized { product: QuantizedProduct, rows: Formula },
    }
    struct OpenAxis { extent: Formula, strides: Vec<Formula> }
    struct OpenAddress { operand: usize, constant: Formula, shifts: Vec<OpenShift> }
    struct OpenShift { operand: usize, position: usize, dtype: DType, range: [Formula; 2], scale: Formula }
    /// The left operand is zero beyond the `padded` axes. For a depthwise convolution, `m` are the pixels and `k` the taps.
    struct OpenProduct {
        arithmetic: Arithmetic, stored: [DType; 2], isa: Isa, origins: [OpenAddress; 3],
        batch: Vec<OpenLoop>, m: Vec<OpenLoop>, n: OpenAxis, k: Vec<OpenLoop>, panel_stride: Option<Formula>, padded: Vec<PaddedAxis>,
    }
    /// `moves` is how far a step goes along each padded axis.
    struct OpenLoop { axis: OpenAxis, moves: [isize; 3] }
    struct PaddedAxis { extent: Formula, stride: Formula, origin: Formula }
    struct OpenTranspose {
        isa: Isa, element_size: usize, origins: [OpenAddress; 2], rows: Vec<OpenAxis>, between: Vec<OpenAxis>, columns: OpenAxis,
    }
}

#[cfg(test)]
#[path = "../../../tests/unit/schema.rs"]
mod tests;
