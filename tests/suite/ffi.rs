//! Handlers that are built against jaxlib's headers, called from Rust. The plugin's tests run the same ones beside XLA.

use std::error::Error;
use std::ffi::c_void;
use std::process::Command;
use std::sync::LazyLock;

use libloading::Library;
use tracelo::host::{FfiError, FfiFunction, FfiHandler, register_ffi_handler, register_ffi_type};
use tracelo::{AheadOfTime, Array, CompileOptions, Engine, Executable, Module, Result};

use crate::support::{in_project, oracle_python, says, succeed};

static HANDLERS: LazyLock<Library> = LazyLock::new(|| {
    let jaxlib =
        oracle_python().args(["-c", "import jaxlib; print(jaxlib.__path__[0], end='')"]).output().unwrap();
    let (headers, folder) =
        (String::from_utf8(jaxlib.stdout).unwrap() + "/include", tempfile::tempdir().unwrap());
    let path = folder.path().join("handlers.so");
    let flags = ["-std=c++17", "-shared", "-fPIC", "-w", "-I", &headers, "-o"];
    succeed(Command::new("c++").args(flags).arg(&path).arg(in_project("tests/ffi/handlers.cc")));
    // SAFETY: the symbols have these types, the library stays loaded, and the modules below give each handler its shapes.
    unsafe {
        let library = Library::new(&path).unwrap();
        let function = |name: &str| *library.get::<FfiFunction>(name).unwrap();
        let address = |name: &str| library.get::<extern "C" fn() -> *mut c_void>(name).unwrap()();
        register_ffi_type(address("CounterId").cast(), address("CounterInfo"));
        for name in ["Copy", "Describe", "Fail", "InPlace", "Square", "Totals"] {
            register_ffi_handler(name, function(name)).unwrap();
        }
        let stateful = FfiHandler { instantiate: Some(function("Instantiate")), ..function("Next").into() };
        register_ffi_handler("Next", stateful).unwrap();
        library
    }
});

const ENGINES: [Engine; 2] = [Engine::Jit, Engine::Interpreter];

/// Makes a module that computes `%y` from the matrix `%x`. In `ops`, `!m` is the type of that matrix.
fn module(ops: &str, result: &str) -> Result<Module> {
    LazyLock::force(&HANDLERS);
    let text = format!(
        "!m = tensor<2x3xf32>\nfunc.func @main(%x: !m) -> {result} {{\n{ops}\nreturn %y : {result} }}"
    );
    Module::parse("ffi.mlir", text)
}

fn compile(ops: &str, result: &str, engine: Engine) -> Result<Executable> {
    let mut options = CompileOptions::default();
    options.engine = engine;
    Executable::compile(&module(ops, result)?, &options)
}

fn call(function: &Executable) -> Result<Array> {
    Ok(function.call(vec![Array::new([2, 3], vec![1f32, 2.0, 3.0, 4.0, 5.0, 6.0])])?.remove(0))
}

#[test]
fn handlers_run_on_both_engines() -> Result<()> {
    let cases = [
        (
            "%y = stablehlo.custom_call @Totals(%x) {api_version = 4 : i32, backend_config = {scale = 2.0 : f32}} : (!m) -> !m",
            [2f32, 6.0, 12.0, 8.0, 18.0, 30.0],
        ),
        ("%y = stablehlo.custom_call @Square(%x) : (!m) -> !m", [1.0, 4.0, 9.0, 16.0, 25.0, 36.0]),
        (
            "%t = stablehlo.custom_call @Copy(%x) {operand_layouts = [dense<[1, 0]> : tensor<2xindex>],
               result_layouts = [dense<[0, 1]> : tensor<2xindex>]} : (!m) -> tuple<!m>
             %y = stablehlo.get_tuple_element %t[0] : (tuple<!m>) -> !m",
            [1.0, 3.0, 5.0, 2.0, 4.0, 6.0],
        ),
        (
            "%z = stablehlo.custom_call @InPlace(%x, %x) {output_operand_aliases = [#stablehlo.output_operand_alias<
               output_tuple_indices = [], operand_index = 1, operand_tuple_indices = []>]} : (!m, !m) -> !m
             %y = stablehlo.add %z, %x : !m",
            [8.0, 9.0, 10.0, 11.0, 12.0, 13.0],
        ),
    ];
    for (ops, expected) in cases {
        for engine in ENGINES {
            assert_eq!(call(&compile(ops, "!m", engine)?)?.to_vec::<f32>()?, expected, "{ops}");
        }
    }
    Ok(())
}

#[test]
fn attributes_that_jax_never_writes_arrive_too() -> Result<()> {
    let ops = "%y = stablehlo.custom_call @Describe() {api_version = 4 : i32,
        backend_config = {c = array<i16: -2, 3>, b = array<f32: 1.0>, a = 7}} : () -> tensor<200xui8>";
    let text = String::from_utf8(call(&compile(ops, "tensor<200xui8>", Engine::Jit)?)?.to_vec()?).unwrap();
    let expected = "a = type 5 bytes 7 0 0 0 0 0 0 0; b = array type 11 bytes 0 0 80 3f; c = array type 3 bytes fe ff 3 0; ";
    assert_eq!(text.trim_end_matches('\0'), expected);
    Ok(())
}

#[test]
fn a_state_lives_as_long_as_its_executable() -> Result<()> {
    // SAFETY: the symbol has this type.
    let live = unsafe { HANDLERS.get::<extern "C" fn() -> i32>("LiveStates") }.unwrap();
    let ops =
        "%y = stablehlo.custom_call @Next() {mhlo.backend_config = {start = 5 : i32}} : () -> tensor<i32>";
    for engine in ENGINES {
        let function = compile(ops, "tensor<i32>", engine)?;
        assert_eq!([call(&function)?.item::<i32>()?, call(&function)?.item()?, live()], [5, 6, 1]);
        drop(function);
        assert_eq!(live(), 0);
    }
    Ok(())
}

#[test]
fn failures_name_their_cause_and_place() -> Result<()> {
    let fail = |config: &str| {
        format!("%y = stablehlo.custom_call @Fail() {{mhlo.backend_config = {{{config}}}}} : () -> !m")
    };
    for engine in ENGINES {
        let error = says(
            call(&compile(&fail("code = 7 : i32"), "!m", engine)?),
            &["ffi.mlir:3", "\"Fail\"", "not today"],
        );
        assert_eq!(error.source().and_then(|it| it.downcast_ref()).map(FfiError::code), Some(7));
        says(call(&compile(&fail("code = -1 : i32"), "!m", engine)?), &["out of tea"]);
        says(compile(&fail("code = [1]"), "!m", engine), &["ffi.mlir:3", "\"code\" must be a number"]);
    }
    let mut program = AheadOfTime::for_targets(&["native"])?;
    program.add("main", &module(&fail("code = 0 : i32"), "!m")?, &Default::default())?;
    says(
        Executable::from_bytes(&program.to_bytes()?, &Default::default()),
        &["\"Fail\" is a handler for XLA's FFI"],
    );

    extern "C-unwind" fn silent(_frame: *mut c_void) -> *mut c_void {
        std::ptr::null_mut()
    }
    // SAFETY: the function does nothing.
    says(unsafe { register_ffi_handler("silent", silent as FfiFunction) }, &["\"silent\"", "version 0.0"]);
    Ok(())
}
