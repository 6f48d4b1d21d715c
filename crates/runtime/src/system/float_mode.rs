//! The floating-point mode of a thread.
//!
//! Flushing subnormals and the direction of rounding are settings of each thread, and a new thread inherits them from the
//! one that starts it. Other libraries change them, so whatever computes for a call sets them first.

use std::arch::asm;
use std::marker::PhantomData;

/// While this lives, its thread rounds to nearest, keeps subnormals and traps on nothing. Dropping it brings back the mode
/// that it found, also if some code has changed the mode in between.
#[must_use = "the mode is restored when this is dropped"]
pub struct StandardFloats {
    found: Mode,
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl StandardFloats {
    #[inline]
    pub fn enter() -> Self {
        let found = read();
        // Reading the register takes a few cycles, but writing it stalls the pipeline.
        if found != STANDARD {
            write(STANDARD);
        }
        Self { found, _stays_on_its_thread: PhantomData }
    }
}

impl Drop for StandardFloats {
    #[inline]
    fn drop(&mut self) {
        if read() != self.found {
            write(self.found);
        }
    }
}

/// The bits of MXCSR or FPCR that control arithmetic.
type Mode = u32;

const STANDARD: Mode = if cfg!(target_arch = "x86_64") { 0x1f80 } else { 0 };

#[cfg(target_arch = "x86_64")]
#[inline]
fn read() -> Mode {
    /// These bits only record which exceptions have occurred.
    const STATUS: u32 = 0x3f;
    let mut register = 0u32;
    // SAFETY: the instruction writes only the four bytes of `register`.
    unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut register, options(nostack, preserves_flags)) };
    register & !STATUS
}

#[cfg(target_arch = "x86_64")]
#[cold]
fn write(mode: Mode) {
    // SAFETY: the mode is the one that Rust assumes, or one that this thread had when it came to us.
    unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack)) };
}

#[cfg(target_arch = "aarch64")]
#[inline]
fn read() -> Mode {
    let register: u64;
    // SAFETY: the instruction only reads a register that every program may read.
    unsafe { asm!("mrs {}, fpcr", out(reg) register, options(nostack, preserves_flags)) };
    register as Mode
}

#[cfg(target_arch = "aarch64")]
#[cold]
fn write(mode: Mode) {
    // SAFETY: the mode is the one that Rust assumes, or one that this thread had when it came to us.
    unsafe { asm!("msr fpcr, {}", in(reg) u64::from(mode), options(nostack)) };
}
