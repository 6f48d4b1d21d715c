//! Any bytes are an error or a module, and a module prints as text that reads back the same.

#![no_main]

use tracelo::{Module, TextOptions};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(module) = Module::parse("input", bytes) else { return };
    let printed = module.to_text(TextOptions::default()).unwrap();
    assert_eq!(Module::parse("printed", &printed).unwrap().to_string(), printed);
    // MLIR may refuse an attribute that we only carry, but must not crash.
    let _ = module.to_bytecode();
});
