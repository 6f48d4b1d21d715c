//! Any bytes are an error or a GGUF file, whose arrays together are no larger than it is.

#![no_main]

use tracelo::{Gguf, tree};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let path = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&path, bytes).unwrap();
    let Ok(file) = Gguf::open(&path) else { return };
    let arrays: Vec<_> = file.names().filter_map(|name| file.get(name).ok()).collect();
    assert!(tree::reduce(&arrays, 0, |sum, part| sum + part.size() * part.dtype().size()) <= bytes.len());
});
