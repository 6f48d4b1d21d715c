//! The functions that kernels call: for ops that a CPU has no instruction for, for memory, and to be stopped.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;

use super::routines::CACHE_LINE;
use crate::tensor::{DType, FloatFormat};

unsafe extern "C" {
    fn memcpy(to: *mut c_void, from: *const c_void, bytes: usize) -> *mut c_void;
    fn memmove(to: *mut c_void, from: *const c_void, bytes: usize) -> *mut c_void;
    fn memset(to: *mut c_void, byte: c_int, bytes: usize) -> *mut c_void;
}

/// The name of `scratch` in compiled code, and so in files.
pub const SCRATCH_FUNCTION: &str = "tracelo_scratch";
/// The name of the function by which a native loop asks whether it should stop. It returns 1 if so, and else 0.
pub const STOP_FUNCTION: &str = "tracelo_should_stop";

thread_local! {
    static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
    /// This stands in for `SCRATCH` once that has been destroyed, when another thread-local's destructor calls a program.
    /// Having no destructor, it is always there.
    static LATE_SCRATCH: Cell<ManuallyDrop<Vec<u8>>> = const { Cell::new(ManuallyDrop::new(Vec::new())) };
}

/// Returns memory for the arrays that would make a kernel's frame too large for a small stack. The memory starts on a cache
/// line, and is the kernel's until that returns, since a thread runs one kernel at a time. The planner's limits on the size
/// of a kernel keep it to some hundred kilobytes.
extern "C" fn scratch(bytes: usize) -> *mut u8 {
    let mut memory = SCRATCH.try_with(Cell::take).unwrap_or_else(|_| take_late_scratch());
    memory.reserve_exact(bytes + CACHE_LINE);
    let start = memory.as_mut_ptr();
    if SCRATCH.try_with(|kept| kept.set(std::mem::take(&mut memory))).is_err() {
        LATE_SCRATCH.set(ManuallyDrop::new(memory));
    }
    start.wrapping_add(start.addr().wrapping_neg() % CACHE_LINE)
}

/// Each call of a plan ends by dropping what this returns, since nothing else would free it.
pub(super) fn take_late_scratch() -> Vec<u8> {
    ManuallyDrop::into_inner(LATE_SCRATCH.take())
}

extern "C" fn should_stop() -> i64 {
    crate::system::cancellation::should_stop().into()
}

/// Returns the address of a function that machine code may call by this name.
pub fn library_function(name: &str) -> Option<usize> {
    macro_rules! function {
        (|$($argument:ident: $ty:ty),*| -> $result:ty $body:block) => {{
            extern "C" fn function($($argument: $ty),*) -> $result $body
            function as *const ()
        }};
    }
    let function = match name {
        SCRATCH_FUNCTION => scratch as *const (),
        STOP_FUNCTION => should_stop as *const (),
        "memcpy" => memcpy as *const (),
        "memmove" => memmove as *const (),
        "memset" => memset as *const (),
        "ceil" => function!(|x: f64| -> f64 { x.ceil() }),
        "ceilf" => function!(|x: f32| -> f32 { x.ceil() }),
        "floor" => function!(|x: f64| -> f64 { x.floor() }),
        "floorf" => function!(|x: f32| -> f32 { x.floor() }),
        "round" => function!(|x: f64| -> f64 { x.round() }),
        "roundf" => function!(|x: f32| -> f32 { x.round() }),
        "roundeven" => function!(|x: f64| -> f64 { x.round_ties_even() }),
        "roundevenf" => function!(|x: f32| -> f32 { x.round_ties_even() }),
        "trunc" => function!(|x: f64| -> f64 { x.trunc() }),
        "truncf" => function!(|x: f32| -> f32 { x.trunc() }),
        "fma" => function!(|x: f64, y: f64, z: f64| -> f64 { x.mul_add(y, z) }),
        "fmaf" => function!(|x: f32, y: f32, z: f32| -> f32 { x.mul_add(y, z) }),
        // Rust has no `f16` to pass. It travels in the low bits of the register that an `f32` would take.
        // `half`'s other conversions use F16C even where the system has turned AVX off.
        "__extendhfsf2" => {
            function!(|x: f32| -> f32 { half::f16::from_bits(x.to_bits() as u16).to_f32_const() })
        }
        "__extendhfdf2" => {
            function!(|x: f32| -> f64 { half::f16::from_bits(x.to_bits() as u16).to_f64_const() })
        }
        "__truncsfhf2" => {
            function!(|x: f32| -> f32 { f32::from_bits(half::f16::from_f32_const(x).to_bits().into()) })
        }
        // `half` would round twice.
        "__truncdfhf2" => function!(|x: f64| -> f32 {
            f32::from_bits(FloatFormat::of(DType::F16).map_or(0, |format| format.encode(x)) as u32)
        }),
        _ => return None,
    };
    Some(function.expose_provenance())
}

#[cfg(test)]
#[path = "../../tests/unit/libcalls.rs"]
mod tests;
