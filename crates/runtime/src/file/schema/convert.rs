//! Converts the records of a file to the executor's types, and back.
//!
//! The two tables say which field or variant of the executor's each one of a record is. They are exhaustive on both sides,
//! so a change to the executor stops the build here. Then give a renamed field its `record = executor`, compute a new
//! one after a `+`, or write the two conversions by hand, as the FFT's are. The schema stays as it is.

use std::borrow::Cow;

use crate::common::*;
use crate::tensor::{Condition, DType, Formula, TensorType};

/// The executor's types, under the names of their records.
mod live {
    pub(crate) use crate::execute::routines::*;
    pub(crate) use crate::execute::*;

    pub(crate) type Axis2 = Axis<2>;
    pub(crate) type Axis3 = Axis<3>;
}

pub(in crate::file) trait Convert<To> {
    fn convert(self) -> Result<To>;
}

/// Implements [`Convert`] with an expression.
macro_rules! conversion {
    ($(<$($generic:ident: $other:ident),*>)? |$value:ident: $from:ty| -> $to:ty $body:block) => {
        impl $(<$($generic: Convert<$other>, $other),*>)? Convert<$to> for $from {
            fn convert(self) -> Result<$to> {
                let $value = self;
                Ok($body)
            }
        }
    };
}

macro_rules! structs {
    ($($name:ident { $($field:ident $(= $live:ident)?),* } $(+ { $($derived:ident: $value:expr),* })?)*) => {$(
        conversion!(|record: super::$name| -> live::$name {
            let super::$name { $($field),* } = record;
            $(let $field = $field.convert()?;)*
            live::$name { $($($derived: $value,)*)? $($($live:)? $field),* }
        });
        conversion!(|value: live::$name| -> super::$name {
            let live::$name { $($($derived: _,)*)? $($($live:)? $field),* } = value;
            super::$name { $($field: $field.convert()?),* }
        });
    )*};
}

macro_rules! enums {
    ($($name:ident { $($variant:ident $(= $live:ident)? $(($only:ident))? $({ $($field:ident),* })?),* $(,)? })*) => {$(
        const _: () = {
            use live::$name::{$($($live as)? $variant),*};

            impl Convert<live::$name> for super::$name {
                fn convert(self) -> crate::error::Result<live::$name> {
                    Ok(match self {$(
                        Self::$variant $(($only))? $({ $($field),* })? =>
                            $variant $(($only.convert()?))? $({ $($field: $field.convert()?),* })?,
                    )*})
                }
            }

            impl Convert<super::$name> for live::$name {
                fn convert(self) -> crate::error::Result<super::$name> {
                    Ok(match self {$(
                        $variant $(($only))? $({ $($field),* })? =>
                            super::$name::$variant $(($only.convert()?))? $({ $($field: $field.convert()?),* })?,
                    )*})
                }
            }
        };
    )*};
}

structs! {
    Symbols { functions, imports }
    Plan { steps, buffers, results, arena_bytes, threads } + {
        constants: Vec::new(), tuning: Default::default(), open: None, symbols: Vec::new(), measured: None
    }
    Slot { bytes, home = allocation }
    Loop { condition, predicate, body, swaps, wavefront } + { trip_count: None }
    Wavefront { sweeps, most_lag, strip, threads }
    Sweep { first, step, reaches }
    Waves { waves, alone, shared, scratch }
    Wave { threads, alone, shared }
    Iteration { steps, counter, locals, bytes }
    Group { stages = dispatches, rows, block, threads, scratch }
    Measure { count, symbol, range, table, steps, locals, conditions, threads } + { fits: Default::default() }
    Dispatch { work, uses, rows, workspace, origin, open } + { grain: 0, cost: 0, source: None }
    OpenDispatch { rows, grain, cost, localities }
    Use { buffer, written, shift, block } + { overwritable: false, locality: 0 }
    Origin { ops, result, location, flops, bytes }

    Axis2 { extent, strides }
    Axis3 { extent, strides }
    BaseAddress { operand, constant, shifts }
    Shift { operand, position, dtype, range, scale }
    Segment { offsets, length, tap }
    Borders { extents, strides, origin, rows, reach }
    Gemm {
        arithmetic, stored, isa, origins, batch, m, n, k_strides, k_blocks, block_columns, strips, reading, borders, stages_rows
    }
    QuantizedProduct { instructions, format, activations, rows, columns, stack, block_rows, shares_columns }
    WeightFormat { values, depth, group, zero, has_zeros, scales, offsets }
    Factors { dtype, shared_by }
    Depthwise { isa, origins, pixels, features, taps, borders }
    Winograd { isa, transform }
    WinogradTransform { side, tile, image, tiles, before }
    Transpose { isa, element_size, origins, rows, between, columns }
    Rank { is_wide, length, kept }
    FftLayout { isa, transform, outer, inner, width, number_bytes, scratch }
    Transform { length, is_inverse, is_real }
    Linalg { routine, isa, threads, batch, inputs, outputs }
    Part { dtype, shape }

    OpenAxis { extent, strides }
    OpenAddress { operand, constant, shifts }
    OpenShift { operand, position, dtype, range, scale }
    OpenProduct { arithmetic, stored, isa, origins, batch, m, n, k, panel_stride, padded }
    OpenLoop { axis, moves }
    PaddedAxis { extent, stride, origin }
    OpenTranspose { isa, element_size, origins, rows, between, columns }
}

enums! {
    InstructionSet { Sse2, Avx2, AvxVnni, Avx512, Avx512Vnni, Avx512Bf16, Neon }
    Allocation {
        Nowhere, Arena { offset }, Trip = Iteration, Result, Argument(at), Donated(at), Constant(at), Measured, Symbols,
    }
    Reach { Unshared, Copied, Within { low, high } }
    Step {
        Group(it), Copy { from, to }, Loop(it), Waves(it), Measure(it), Branch { selector, branches },
        Call { callee, inputs, outputs },
    }

    Work {
        Generated(it), Gemm(it), Quantized(it), Depthwise(it), Winograd(it), Transpose(it), Rank(it), Fft(it), Linalg(it), Open(it),
    }
    OpenRoutine {
        Gemm { product, batch_localities }, Quantized { product, rows }, Depthwise(it), Transpose(it), Fft { fft, outer },
        Linalg { linalg, batch },
    }
    Activations { Floats, Integers, Scaled }
    WeightValues { U4, U5, U6, U8, Bf16, F16 }
    Isa { Sse2, Avx2, Avx512, Neon }
    Arithmetic { F32, F64, I32, IntegerPairs { has_vnni }, Bf16Pairs }
    Reading { Packed, Streamed, InPlace, Panels { stride } }
    WinogradSide { Input, Output }
    WinogradTile { Two, Four }
    Routine {
        Cholesky { lower }, Lu, TriangularSolve { left_side, lower, unit_diagonal, transposed, adjoint },
        Qr, PivotedQr, HouseholderProduct, ApplyHouseholder { left_side, adjoint },
        Eigh { lower, vectors }, Svd { full, vectors }, Eig { left, right },
        Schur { vectors }, Hessenberg, Tridiagonal { lower }, TridiagonalSolve { perturbed }, SparseProduct,
    }
}

conversion!(|record: super::BufferId| -> live::BufferId { live::BufferId(record.0) });
conversion!(|buffer: live::BufferId| -> super::BufferId { super::BufferId(buffer.0) });
conversion!(|record: super::FftLayout| -> live::Fft {
    match record.scratch {
        Some(_) => live::Fft::one_at_a_time(record.convert()?)?,
        None => live::Fft::in_lanes(record.convert()?)?,
    }
});
conversion!(|fft: live::Fft| -> super::FftLayout { fft.layout.convert()? });

conversion!(<A: B> |all: Vec<A>| -> Vec<B> { all.into_iter().map(A::convert).try_collect()? });
conversion!(<A: B> |some: Option<A>| -> Option<B> { some.map(A::convert).transpose()? });
conversion!(<A: B> |boxed: Box<A>| -> Box<B> { Box::new((*boxed).convert()?) });
conversion!(<A: B> |boxed: Box<A>| -> Arc<B> { Arc::new((*boxed).convert()?) });
conversion!(<A: B, C: D> |pair: (A, C)| -> (B, D) { (pair.0.convert()?, pair.1.convert()?) });

impl<A: Convert<B> + Clone, B> Convert<Box<B>> for Arc<A> {
    fn convert(self) -> Result<Box<B>> {
        Arc::unwrap_or_clone(self).convert().map(Box::new)
    }
}

impl<A: Convert<B>, B, const N: usize> Convert<[B; N]> for [A; N] {
    fn convert(self) -> Result<[B; N]> {
        let converted = self.into_iter().map(A::convert);
        converted.process_results(|all| all.collect_array()).map(|all| all.expect("none has failed"))
    }
}

macro_rules! unchanged {
    ($($ty:ty),*) => { $(conversion!(|value: $ty| -> $ty { value });)* };
}

unchanged!(
    bool,
    usize,
    isize,
    i32,
    i64,
    String,
    Cow<'static, str>,
    DType,
    TensorType,
    Location,
    Formula,
    Condition
);
