//! Compiles the one function that has to be C++. A build without `jit` needs no compiler but Rust's.

fn main() {
    println!("cargo::rerun-if-changed=src/ffi/catch.cc");
    #[cfg(feature = "jit")]
    cc::Build::new().cpp(true).file("src/ffi/catch.cc").compile("tracelo_catch");
}
