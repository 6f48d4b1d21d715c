//! Users' own custom calls.

use std::error::Error;

use tracelo::host::register_custom_call;
use tracelo::{Array, CompileOptions, Engine, Executable, Module, Result};

fn call(target: &str, engine: Engine) -> Result<Vec<f32>> {
    let text = format!(
        "func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {{
           %0 = stablehlo.custom_call @{target}(%x) {{mhlo.backend_config = {{by = 3}}}} : (tensor<2xf32>) -> tensor<2xf32>
           %1 = stablehlo.add %0, %x : tensor<2xf32>
           return %1 : tensor<2xf32>
         }}"
    );
    let mut options = CompileOptions::default();
    options.engine = engine;
    let executable = Executable::compile(&Module::parse("test", text)?, &options)?;
    executable.call(vec![Array::new([2], vec![1f32, 2.0])])?[0].to_vec()
}

#[test]
fn a_registered_target_runs_and_its_faults_are_errors() {
    register_custom_call("scale", |call| {
        let factor: f32 = call.attribute("by").ok_or("no factor")?.parse()?;
        Ok(vec![&call.operands()[0] * factor])
    });
    register_custom_call("refuse", |_| Err("not today".into()));
    register_custom_call("wrong_shape", |call| Ok(vec![call.operands()[0].sum(..)]));
    register_custom_call("panic", |_| panic!("out of tea"));
    for engine in [Engine::Jit, Engine::Interpreter] {
        let error = |target| call(target, engine).unwrap_err();
        assert_eq!(call("scale", engine).unwrap(), [4.0, 8.0]);
        assert_eq!(error("refuse").source().unwrap().to_string(), "not today");
        assert!(error("panic").to_string().contains("panicked: out of tea"));
        assert!(error("wrong_shape").to_string().contains("returned (f32[]), but must return (f32[2])"));
        assert!(error("unheard_of").to_string().contains("unknown custom call target \"unheard_of\""));
        assert!(error("lapack_sgetrf_ffi").to_string().contains("a matrix"));
    }
}
