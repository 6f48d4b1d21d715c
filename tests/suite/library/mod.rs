//! The library as its users see it.

mod awkward;
mod edges;
mod errors;
mod exports;
mod extend;
mod files;
mod jit;
pub mod models;
mod modules;
mod nans;
mod precision;
mod quantize;
mod training;
mod transparency;
mod trees;
mod values;
mod weights;

use tracelo::{Array, Error};

fn error_of(array: Array) -> Error {
    array.check().expect_err("the op should fail")
}

/// Checks that an error is about a line of the calling file, and that it says all of `words`.
#[track_caller]
fn assert_error(error: Error, line: u32, words: &[&str]) {
    let file = std::panic::Location::caller().file();
    assert_eq!(error.location().map(|(file, line, _)| (file, line)), Some((file, line)), "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "{word:?} is not in: {error}");
    }
}
