//! The table of microkernels, by the types of the operands and of the sums, and by the instruction set.
//!
//! [`microkernels`] has the rows for strided arrays, and [`packed_kernels`] those for [packed weights](super::WeightFormat).

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::int32x4_t;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use super::microkernel::{Microkernel, Panel, Strip, TILE_ROWS, Upcoming, multiply};
use super::quantized::dot_products::*;
use super::quantized::tiles::{self, TILE_COLUMNS, Tile};
use super::simd::{Isa, PortableIntegers, PortablePairs, arch};
use super::{Arithmetic, WeightValues};
use crate::execute::InstructionSet;

/// Returns the bytes across the widest tile, which has as many vectors as leave registers for the operands.
pub(crate) fn panel_bytes(isa: Isa) -> usize {
    let has_32_registers = matches!(isa, Isa::Avx512 | Isa::Neon);
    isa.vector_bytes() * if has_32_registers { 4 } else { 2 }
}

macro_rules! kernels {
    ($vector:ty, [$($vectors:literal)*] $(, $features:literal)?) => {{
        $(#[target_feature(enable = $features)])?
        unsafe fn sized<const ROWS: usize, const VECTORS: usize>(strip: &Strip, panel: &Panel, next: Upcoming) {
            // SAFETY: as for `Microkernel`.
            unsafe { multiply::<$vector, ROWS, VECTORS>(strip, panel, next) }
        }
        &[$([
            sized::<2, $vectors>, sized::<2, $vectors>, sized::<4, $vectors>,
            sized::<4, $vectors>, sized::<5, $vectors>, sized::<6, $vectors>,
        ]),*]
    }};
}

/// The kernels for SSE2 or NEON, whose widths are those of [`panel_bytes`].
macro_rules! baseline_kernels {
    ($vector:ty) => {{
        #[cfg(target_arch = "x86_64")]
        let kernels: &[[Microkernel; TILE_ROWS]] = kernels!($vector, [1 2]);
        #[cfg(target_arch = "aarch64")]
        let kernels: &[[Microkernel; TILE_ROWS]] = kernels!($vector, [1 2 3 4]);
        kernels
    }};
}

/// Returns the kernels, indexed by their vectors less one and then by their rows less one.
pub(super) fn microkernels(isa: Isa, arithmetic: Arithmetic) -> &'static [[Microkernel; TILE_ROWS]] {
    use Arithmetic::*;
    match (isa, arithmetic) {
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx512, _) => match arithmetic {
            F32 => kernels!(__m512, [1 2 3 4], "avx512f"),
            F64 => kernels!(__m512d, [1 2 3 4], "avx512f"),
            I32 => kernels!(arch::Integers512, [1 2 3 4], "avx512f"),
            IntegerPairs { has_vnni: false } => kernels!(__m512i, [1 2 3 4], "avx512f,avx512bw"),
            IntegerPairs { has_vnni: true } => kernels!(arch::Vnni512, [1 2 3 4], "avx512f,avx512vnni"),
            Bf16Pairs => kernels!(arch::Bf16Pairs, [1 2 3 4], "avx512f,avx512bf16"),
        },
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx2, F32) => kernels!(__m256, [1 2], "avx2,fma"),
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx2, F64) => kernels!(__m256d, [1 2], "avx2,fma"),
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx2, I32) => kernels!(arch::Integers256, [1 2], "avx2"),
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx2, IntegerPairs { has_vnni: false }) => kernels!(__m256i, [1 2], "avx2"),
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx2, IntegerPairs { has_vnni: true }) => kernels!(arch::Vnni256, [1 2], "avx2,avxvnni"),
        (_, F32) => baseline_kernels!(arch::BaselineF32),
        (_, F64) => baseline_kernels!(arch::BaselineF64),
        (_, I32) => baseline_kernels!(PortableIntegers),
        (_, IntegerPairs { .. }) => baseline_kernels!(PortablePairs),
        (_, Bf16Pairs) => unreachable!("only AVX-512 multiplies pairs of bf16"),
    }
}

/// The instructions that multiply bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dots {
    /// Those that an instruction set is sure to have.
    Of(InstructionSet),
    #[cfg(target_arch = "aarch64")]
    Sdot,
    #[cfg(target_arch = "aarch64")]
    I8mm,
}

impl Dots {
    /// Arm's dot products change neither a plan nor a result, so they are no instruction sets, and are used wherever they exist.
    pub(super) fn best(instructions: InstructionSet) -> Self {
        #[cfg(target_arch = "aarch64")]
        if std::arch::is_aarch64_feature_detected!("dotprod") {
            return if std::arch::is_aarch64_feature_detected!("i8mm") { Self::I8mm } else { Self::Sdot };
        }
        Self::Of(instructions)
    }

    pub(super) fn may_take_pairs(instructions: InstructionSet) -> bool {
        !instructions.has_vnni()
    }
}

/// A kernel for a tile of up to some `rows`, which it goes over in some `passes`.
pub(super) struct TileKernel {
    pub rows: usize,
    pub passes: usize,
    pub run: unsafe fn(&Tile),
}

impl TileKernel {
    /// Returns the smallest of the kernels that has room for the rows, or else the largest.
    pub(super) fn for_rows(kernels: &[Self], rows: usize) -> &Self {
        kernels.iter().find(|kernel| kernel.rows >= rows).unwrap_or(&kernels[kernels.len() - 1])
    }
}

/// The kernels for one type of weights. Each list goes from one row to many, and no step in it is by more than two.
pub(super) struct PackedKernels {
    /// For rows of `i8`. Weights that are floats have none.
    pub integers: &'static [TileKernel],
    /// See [`DotProducts`].
    pub takes_pairs: bool,
    pub deficit: i32,
    /// For a few rows of `f32`.
    pub floats: &'static [TileKernel],
    pub decode: unsafe fn(&Tile),
}

/// Lists a function's kernels for some tiles, each given as rows `x` vectors.
macro_rules! tile_kernels {
    ($function:ident::<$of:ty, $values:ident>, $words:ty, $features:literal, [$($rows:literal x $vectors:literal),*]) => {{
        #[target_feature(enable = $features)]
        unsafe fn sized<const ROWS: usize, const VECTORS: usize>(tile: &Tile) {
            // SAFETY: passed on from the caller.
            unsafe { tiles::$function::<$of, { WeightValues::$values as usize }, ROWS, VECTORS>(tile) }
        }
        const { &[$(TileKernel { rows: $rows, passes: TILE_COLUMNS * 4 / size_of::<$words>() / $vectors, run: sized::<$rows, $vectors> }),*] }
    }};
}

/// Defines a function that returns the kernels for rows of `f32`, in one kind of register.
macro_rules! for_floats {
    ($name:ident, $words:ty, $features:literal, $tiles:tt) => {
        for_floats!($name, $words, $features, $tiles, U4 U5 U6 U8 Bf16 F16);
    };
    ($name:ident, $words:ty, $features:literal, $tiles:tt, $($values:ident)*) => {
        fn $name(values: WeightValues) -> PackedKernels {
            #[target_feature(enable = $features)]
            unsafe fn decode<const VALUES: usize>(tile: &Tile) {
                // SAFETY: passed on from the caller.
                unsafe { tiles::decode::<$words, VALUES>(tile) }
            }
            let (floats, decode): (&[_], unsafe fn(&Tile)) = match values {$(
                WeightValues::$values => (
                    tile_kernels!(of_floats::<$words, $values>, $words, $features, $tiles),
                    decode::<{ WeightValues::$values as usize }>,
                ),
            )*};
            PackedKernels { integers: &[], takes_pairs: false, deficit: 0, floats, decode }
        }
    };
}

#[cfg(target_arch = "x86_64")]
for_floats!(avx512, __m512i, "avx512f,avx512bw", [1 x 2, 2 x 2, 4 x 2]);
#[cfg(target_arch = "x86_64")]
for_floats!(avx2, __m256i, "avx2,fma,f16c", [1 x 2, 2 x 1, 4 x 1]);
#[cfg(target_arch = "x86_64")]
for_floats!(baseline, __m128i, "sse2", [1 x 2, 2 x 1, 4 x 1]);
#[cfg(target_arch = "aarch64")]
for_floats!(baseline, int32x4_t, "neon", [1 x 4, 2 x 2, 4 x 2]);

/// Defines [`packed_kernels`] from the rows for integers.
macro_rules! for_integers {
    ($($(#[$only:meta])? $dots:pat, $($values:ident)|* => $products:ty, $features:literal, $tiles:tt;)*) => {
        pub(super) fn packed_kernels(dots: Dots, values: WeightValues) -> PackedKernels {
            use {Dots::*, InstructionSet::*};
            let floats = match dots {
                #[cfg(target_arch = "x86_64")]
                Of(Avx512 | Avx512Vnni | Avx512Bf16) => avx512(values),
                #[cfg(target_arch = "x86_64")]
                Of(Avx2 | AvxVnni) => avx2(values),
                _ => baseline(values),
            };
            $($(#[$only])? if matches!(dots, $dots) {
                $(if values == WeightValues::$values {
                    return PackedKernels {
                        integers: tile_kernels!(of_integers::<$products, $values>, <$products as DotProducts>::Words, $features, $tiles),
                        takes_pairs: <$products>::TAKES_PAIRS,
                        deficit: if values.bits() == 8 { <$products>::DEFICIT } else { 0 },
                        ..floats
                    };
                })*
            })*
            floats
        }
    };
}

for_integers! {
    #[cfg(target_arch = "x86_64")]
    Of(Avx512Vnni | Avx512Bf16), U4 | U5 | U6 | U8 => Quads<__m512i>, "avx512f,avx512bw,avx512vnni", [1 x 2, 2 x 2, 4 x 2, 6 x 2];
    #[cfg(target_arch = "x86_64")]
    Of(Avx512), U4 | U5 | U6 => ShortSums<__m512i>, "avx512f,avx512bw", [1 x 2, 2 x 2, 4 x 2];
    #[cfg(target_arch = "x86_64")]
    Of(Avx512), U8 => Pairs<__m512i>, "avx512f,avx512bw", [1 x 2, 2 x 2, 4 x 2];
    #[cfg(target_arch = "x86_64")]
    Of(AvxVnni), U4 | U5 | U6 | U8 => Quads<__m256i>, "avx2,fma,f16c,avxvnni", [1 x 4, 2 x 2, 4 x 2];
    #[cfg(target_arch = "x86_64")]
    Of(Avx2), U4 | U5 | U6 => ShortSums<__m256i>, "avx2,fma,f16c", [1 x 4, 2 x 2, 4 x 1, 6 x 1];
    #[cfg(target_arch = "x86_64")]
    Of(Avx2), U8 => Pairs<__m256i>, "avx2,fma,f16c", [1 x 4, 2 x 2, 4 x 2];
    #[cfg(target_arch = "x86_64")]
    Of(Sse2), U4 | U5 | U6 | U8 => Pairs<__m128i>, "sse2", [1 x 2, 3 x 2];
    #[cfg(target_arch = "aarch64")]
    I8mm, U4 | U5 | U6 | U8 => Matrices, "neon,i8mm", [2 x 4, 4 x 2];
    #[cfg(target_arch = "aarch64")]
    Sdot, U4 | U5 | U6 | U8 => Quads<int32x4_t>, "neon,dotprod", [1 x 4, 2 x 4, 4 x 4];
    #[cfg(target_arch = "aarch64")]
    Of(Neon), U4 | U5 | U6 | U8 => Pairs<int32x4_t>, "neon", [1 x 4, 3 x 4];
}
