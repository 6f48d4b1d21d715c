//! What a build without the feature `jit` does. `make test-features` runs this.

#![cfg(not(feature = "jit"))]

use tracelo::prelude::*;
use tracelo::{
    AheadOfTime, CompileOptions, ErrorKind, Executable, ExportOptions, MlirPass, Module, Result, pjrt,
};

#[test]
fn it_traces_transforms_exports_and_emulates() -> Result<()> {
    let (slopes, x) = (jit(|xs: Array| vmap(grad(|x: &Array| x.powi(3)))(&xs)), Array::from([1f32, 2.0]));
    let (module, options) = (slopes.lower(&x)?, ExportOptions::default());
    for file in [
        module.to_string().into_bytes(),
        module.to_portable_artifact(&options)?,
        slopes.export(&x, &options)?,
    ] {
        let read = Executable::compile(&Module::parse("slopes", file)?, &Default::default())?;
        assert_eq!(read.call(vec![x.clone()])?[0].to_vec::<f32>()?, [3.0, 12.0]);
    }
    assert_eq!((ones([200, 200], DType::F32) * 2).sum(..).item::<f32>()?, 80_000.0);
    Ok(())
}

#[test]
fn it_runs_on_a_plugin() -> Result<()> {
    let plugin = concat!(env!("CARGO_MANIFEST_DIR"), "/.venv/pjrt/xla_cpu_pjrt.so");
    let xla = pjrt::Client::load(plugin, pjrt::Options::default())?;
    let slopes = jit(|x: Array| grad(|x: &Array| x.powi(3).sum(..))(&x)).on(&xla);
    assert_eq!(slopes.call(Array::from([1f32, 2.0]))?.to_vec::<f32>()?, [3.0, 12.0]);
    Ok(())
}

#[test]
fn it_runs_a_compiled_program() -> Result<()> {
    let mut options = CompileOptions::default();
    options.entry = "double".into();
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/crates/runtime/tests/fixtures/compiled-v1.tracelo");
    assert_eq!(
        Executable::load(path, &options)?.call(vec![Array::from([1, 2])])?[0].to_vec::<i32>()?,
        [2, 4]
    );
    Ok(())
}

#[test]
fn what_takes_mlir_names_the_feature() -> Result<()> {
    let module = jit(|x: Array| x.exp()).lower(&ones(4, DType::F32))?;
    let failures = [
        AheadOfTime::default().add("main", &module, &Default::default()),
        module.to_bytecode().map(drop),
        module.run_mlir_pass(&MlirPass::pipeline("builtin.module(cse)")).map(drop),
        module.run_passes(&["canonicalize"], &Default::default()).map(drop),
    ];
    for error in failures.map(Result::unwrap_err) {
        assert!(
            error.kind() == ErrorKind::Unsupported && error.to_string().contains("feature `jit`"),
            "{error}"
        );
    }
    Ok(())
}
