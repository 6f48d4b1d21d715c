//! Tracelo's runtime behind the C interface of `include/tracelo.h`, which says what each function does.
//!
//! # Safety
//! Every pointer that a function is given is null, or valid for what the header says of it.

#![allow(clippy::missing_safety_doc, reason = "all have the one above")]

#[macro_use]
extern crate tracelo_runtime;

mod array;
mod callback;
mod cancellation;
mod inspect;
mod run;

use std::ffi::{CStr, CString, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;

use tracelo_runtime::error::guarded;
use tracelo_runtime::{Error, ErrorKind, LoadOptions, Program, Result};

use callback::{Callback, Function};
use inspect::CEntry;

pub struct CProgram {
    program: Program,
    /// These views point into the program's entry points, which never move.
    entries: Vec<CEntry>,
}

#[repr(C)]
pub struct CError {
    kind: *const c_char,
    message: *const c_char,
    _texts: [CString; 2],
}

fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).expect("no zero is left")
}

/// Runs the body of a function that can fail. A panic must not reach C.
fn outcome(body: impl FnOnce() -> Result<()>) -> *mut CError {
    let Err(error) = guarded(ErrorKind::Internal, format_args!("Tracelo"), body) else { return null_mut() };
    let texts = [format!("{:?}", error.kind()), error.to_string()].map(|text| c_string(&text));
    Box::into_raw(Box::new(CError { kind: texts[0].as_ptr(), message: texts[1].as_ptr(), _texts: texts }))
}

fn is_null(what: &str) -> Error {
    invalid!("{what} is NULL")
}

unsafe fn text<'a>(what: &str, start: *const c_char) -> Result<&'a CStr> {
    require!(!start.is_null(), is_null(what));
    // SAFETY: passed on from the caller.
    Ok(unsafe { CStr::from_ptr(start) })
}

unsafe fn slice<'a, T>(what: &str, start: *const T, count: usize) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    require!(!start.is_null(), is_null(what));
    // SAFETY: passed on from the caller.
    Ok(unsafe { std::slice::from_raw_parts(start, count) })
}

/// Boxes what `make` gives and writes the pointer to `place`, or leaves null there if it fails.
unsafe fn hand_over<T>(place: *mut *mut T, make: impl FnOnce() -> Result<T>) -> *mut CError {
    outcome(|| {
        require!(!place.is_null(), is_null("the place for the result"));
        // SAFETY: passed on from the caller.
        unsafe { place.write(null_mut()) };
        let made = Box::into_raw(Box::new(make()?));
        // SAFETY: as above.
        unsafe { place.write(made) };
        Ok(())
    })
}

/// Frees a pointer that [`hand_over`] or [`outcome`] has given to C.
unsafe fn free<T>(handed_over: *mut T) {
    if !handed_over.is_null() {
        // SAFETY: it came from a box, and the caller is done with it.
        drop(unsafe { Box::from_raw(handed_over) });
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tracelo_load(
    path: *const c_char,
    threads: usize,
    program: *mut *mut CProgram,
) -> *mut CError {
    // SAFETY: the crate's contract.
    unsafe { load(path, threads, false, program) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tracelo_load_shared(
    path: *const c_char,
    threads: usize,
    program: *mut *mut CProgram,
) -> *mut CError {
    // SAFETY: the crate's contract.
    unsafe { load(path, threads, true, program) }
}

unsafe fn load(
    path: *const c_char,
    threads: usize,
    share_weights: bool,
    program: *mut *mut CProgram,
) -> *mut CError {
    let mut options = LoadOptions::default();
    options.threads = (threads > 0).then_some(threads);
    options.share_weights = share_weights;
    // SAFETY: the crate's contract.
    unsafe {
        hand_over(program, || {
            let program =
                Program::load_with(OsStr::from_bytes(text("the path", path)?.to_bytes()), &options)?;
            Ok(CProgram { entries: program.entries().iter().map(CEntry::of).collect(), program })
        })
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn tracelo_entry_count(program: Option<&CProgram>) -> usize {
    program.map_or(0, |program| program.entries.len())
}

#[unsafe(no_mangle)]
pub extern "C" fn tracelo_entry_at(program: Option<&CProgram>, position: usize) -> Option<&CEntry> {
    program?.entries.get(position)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tracelo_bind(
    program: Option<&mut CProgram>,
    name: *const c_char,
    function: Option<Function>,
    context: *mut c_void,
) -> *mut CError {
    outcome(|| {
        // SAFETY: the crate's contract.
        let (name, callback) = unsafe { (text("the name", name)?, Callback::new(function, context)?) };
        let CProgram { program, .. } = program.ok_or_else(|| is_null("the program"))?;
        program.bind(&name.to_string_lossy(), move |call| callback.run(call))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tracelo_bind_channels(
    program: Option<&mut CProgram>,
    sends: *const u16,
    send_count: usize,
    recvs: *const u16,
    recv_count: usize,
    function: Option<Function>,
    context: *mut c_void,
) -> *mut CError {
    outcome(|| {
        // SAFETY: the crate's contract.
        let (sends, recvs) =
            unsafe { (slice("`sends`", sends, send_count)?, slice("`recvs`", recvs, recv_count)?) };
        // SAFETY: as above.
        let callback = unsafe { Callback::new(function, context)? };
        let CProgram { program, .. } = program.ok_or_else(|| is_null("the program"))?;
        program.bind_channels(sends, recvs, move |call| callback.run(call))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tracelo_free(program: *mut CProgram) {
    // SAFETY: the crate's contract.
    unsafe { free(program) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tracelo_free_error(error: *mut CError) {
    // SAFETY: the crate's contract.
    unsafe { free(error) }
}
