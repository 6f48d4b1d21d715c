//! Programs that are compiled ahead of time. The runtime's own tests have the file format and its loading.

use std::process::Command;
use std::sync::{Arc, Mutex, Once};

use tracelo::host::{HostFunction, HostType, LoadedCallback, register_callback, register_custom_call};
use tracelo::prelude::*;
use tracelo::{AheadOfTime, CompileOptions, Engine, ErrorKind, Executable, Module, Result};
use tracelo_runtime::{Array as Plain, Program};

use crate::random_programs::{self, bits, difference};
use crate::support::{Seeded, TRACELO, for_all, in_project, says};

fn file(module: &Module, options: &CompileOptions) -> Result<Vec<u8>> {
    let mut program = AheadOfTime::for_targets(&["native"])?.with_threads(&[2]);
    program.add("main", module, options)?;
    program.to_bytes()
}

fn compiled(text: &str, options: &CompileOptions) -> Result<Executable> {
    Executable::from_bytes(&file(&Module::parse("compiled.mlir", text)?, &Default::default())?, options)
}

/// With small thresholds, plans for more threads than there are differ from the others.
#[test]
fn random_programs_agree_with_the_interpreter() {
    for_all(60, |choices| {
        let (inputs, text) = random_programs::Program::random(choices);
        let inputs = random_programs::run(&inputs, Engine::Interpreter, Vec::new()).unwrap();
        let expected = random_programs::run(&text, Engine::Interpreter, inputs.clone()).unwrap();
        let mut options = CompileOptions::for_tests("", choices.pick(&[1, 512, 4096]));
        options.donated = (0..inputs.len()).filter(|_| choices.pick(&[false, true])).collect();
        // The code that cannot run here is at least linked.
        let targets = [choices.pick(&["native", "sse2"]), choices.pick(&["neon", "avx512"])];
        let mut program =
            AheadOfTime::for_targets(&targets).unwrap().with_threads(&[choices.pick(&[1, 2, 8])]);
        let added = program.add("main", &Module::parse("random", &text).unwrap(), &options);
        added.unwrap_or_else(|error| panic!("{error}\n{text}"));
        options.threads = Some(choices.pick(&[1, 2]));
        let results =
            Executable::from_bytes(&program.to_bytes().unwrap(), &options).unwrap().call(inputs).unwrap();
        results
            .iter()
            .zip(&expected)
            .for_each(|(got, want)| assert_eq!(difference(got, want), None, "{text}"));
    });
}

/// SSE2 has no instruction for any of these.
#[test]
fn kernels_call_the_runtime_for_what_a_cpu_lacks() -> Result<()> {
    let function = |x: Array| {
        let rounded = [DType::F32, DType::F64].map(|dtype| {
            let x = x.astype(dtype);
            vec![x.floor(), x.ceil(), x.round(), x.astype(DType::F16).square(), x.exp().floor()]
        });
        rounded.concat()
    };
    let x = Array::from([0.5f64, 1.5, -2.5, 2.7, -0.2, 1e-6, 1.000_488_281_3, 9.0, f64::NAN]);
    let mut interpreted = CompileOptions::default();
    interpreted.engine = Engine::Interpreter;
    let [ours, theirs] = [CompileOptions::for_tests("baseline", 1), interpreted]
        .map(|options| jit(function).with_options(options).call(x.clone()));
    assert_eq!(ours?.iter().map(bits).collect::<Vec<_>>(), theirs?.iter().map(bits).collect::<Vec<_>>());
    Ok(())
}

#[test]
fn narrow_elements_move_in_generated_code() -> Result<()> {
    for dtype in [DType::I4, DType::U2, DType::F8E4M3FN, DType::F4E2M1FN] {
        let moves = jit(|(x, at): (Array, Array)| {
            let both = concatenate(&[x.transpose([1, 0]), x.reshape([4, 6])], 0);
            let set = both.at(&at).set(x.reshape([4, 6]).get(..2));
            vec![both.get(&at), where_(eye(8, DType::Bool).get((.., ..6)), &set, &both), set]
        });
        let x = (arange(0..24) % 7 - 3).reshape([6, 4]).astype(dtype);
        let arguments = (x, Array::from([5, 2]));
        let module = moves.lower(&arguments)?;
        let loaded = Executable::from_bytes(&file(&module, &Default::default())?, &Default::default())?;
        assert_eq!(loaded.interpreted_steps(), 0, "{dtype}");
        let inputs = arguments.leaves();
        let expected = random_programs::run(&module.to_string(), Engine::Interpreter, inputs.clone())?;
        let elements = |all: Vec<Array>| all.iter().map(bits).collect::<Vec<_>>();
        assert_eq!(elements(loaded.call(inputs)?), elements(expected), "{dtype}");
    }
    Ok(())
}

#[test]
fn narrow_elements_are_reduced_and_multiplied_in_wider_ones() -> Result<()> {
    for dtype in ["i4", "ui2", "f8E4M3FN"] {
        let (matrix, row, scalar) =
            (format!("tensor<3x3x{dtype}>"), format!("tensor<3x{dtype}>"), format!("tensor<{dtype}>"));
        let second = if dtype.starts_with('f') { "minimum" } else { "multiply" };
        let text = format!(
            "func.func @main(%wide: tensor<3x3xi32>) -> ({row}, {row}, {matrix}) {{
               %x = stablehlo.convert %wide : (tensor<3x3xi32>) -> {matrix}
               %first = stablehlo.slice %x [0:1, 0:1] : ({matrix}) -> tensor<1x1x{dtype}>
               %init = stablehlo.reshape %first : (tensor<1x1x{dtype}>) -> {scalar}
               %0 = stablehlo.reduce(%x init: %init) applies stablehlo.maximum across dimensions = [0] : ({matrix}, {scalar}) -> {row}
               %1 = stablehlo.reduce(%x init: %init) applies stablehlo.{second} across dimensions = [1] : ({matrix}, {scalar}) -> {row}
               %2 = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0] : ({matrix}, {matrix}) -> {matrix}
               return %0, %1, %2 : {row}, {row}, {matrix}
             }}"
        );
        let inputs = vec![Array::from([[1, -3, 2], [7, -5, 3], [0, 6, -2]])];
        let expected = random_programs::run(&text, Engine::Interpreter, inputs.clone())?;
        for (got, want) in compiled(&text, &Default::default())?.call(inputs)?.iter().zip(&expected) {
            assert_eq!(bits(got), bits(want), "{dtype}");
        }
    }
    Ok(())
}

#[test]
fn captures_become_weights_that_all_shapes_and_targets_share() -> Result<()> {
    let (mut data, folder) = (Seeded(1), tempfile::tempdir().unwrap());
    let (weights, path) = (data.array(&[512, 512]), folder.path().join("layer.tracelo"));
    let (layer, mut program) =
        (jit(|x: Array| x.matmul(&weights).tanh()), AheadOfTime::for_targets(&["sse2", "neon"])?);
    let inputs = [1, 7, 16].map(|batch| data.array(&[batch, 512]) / 16);
    inputs.iter().try_for_each(|x| program.add_traced("main", &layer.trace(x)?))?;
    says(program.add_traced("main", &layer.trace(&inputs[0])?), &["already has", "main(f32[1,512])"]);
    program.save(&path)?;
    assert!((1.0..1.2).contains(&(path.metadata().unwrap().len() as f64 / f64::from(4 * 512 * 512))));

    let loaded = Executable::load(&path, &Default::default())?;
    // A loaded program keeps the file that it has mapped.
    says(AheadOfTime::default().save(&path), &["no entry point"]);
    std::fs::remove_file(&path).unwrap();
    for x in inputs {
        let error = (&loaded.call(vec![x.clone()])?[0] - layer.call(x)?).abs().max(..).item::<f32>()?;
        assert!(error < 1e-5, "{error}");
    }
    assert_eq!((loaded.compiled_shapes(), loaded.peak_bytes().is_some()), (3, true));
    says(loaded.call(vec![ones([2, 512], DType::F32)]), &["not compiled for (f32[2,512])"]);
    says(loaded.dump(tracelo::Stage::Optimized), &["does not keep its stages"]);
    Ok(())
}

#[test]
#[cfg(target_arch = "x86_64")]
fn code_for_another_cpu_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let run = |target: &str, limit: &str| {
        let (path, mut program) = (folder.path().join(target), AheadOfTime::for_targets(&[target]).unwrap());
        program.add_traced("main", &jit(|x: Array| x.exp()).trace(&ones(64, DType::F32)).unwrap()).unwrap();
        program.save(&path).unwrap();
        let output = Command::new(TRACELO)
            .args(["run", "--zeros"])
            .arg(path)
            .env("TRACELO_ISA", limit)
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(1));
        String::from_utf8(output.stderr).unwrap()
    };
    assert!(run("aarch64", "").contains("has code only for aarch64, and this CPU is x86-64"));
    let why = if is_x86_feature_detected!("avx512f") {
        "TRACELO_ISA rules that out"
    } else {
        "this CPU lacks avx512f,"
    };
    assert!(run("avx512", "avx2").contains(&format!("needs at least avx512, but {why}")));
}

fn offset(by: f32) -> HostFunction {
    static REGISTER: Once = Once::new();
    let make = |by: f32| HostFunction::new(move |x| Ok(vec![&x[0] + by]));
    REGISTER.call_once(|| register_callback("compiled.offset", make).unwrap());
    HostFunction::registered("compiled.offset", &by).unwrap()
}

/// Compiles a loop of two iterations, each of which doubles, has a saved callback add a half, and adds the result of a
/// callback without operands.
fn with_callbacks() -> Result<Vec<u8>> {
    let function = jit(|x: Array| {
        let next = HostFunction::new(|_| Ok(vec![zeros(0, DType::I32), Array::from(0f32)])).named("next");
        let (next, like) =
            (Callback::<(), _>::from(next).ordered(), (zeros(0, DType::I32), Array::from(0f32)));
        fori_loop(0, 2, x, |_, x| Callback::from(offset(0.5)).pure(&x, &(&x * 2)) + next.io(&like, &()).1)
    });
    let mut program = AheadOfTime::for_targets(&["sse2", "neon"])?.with_threads(&[1]);
    program.add_traced("main", &function.trace(&ones(100, DType::F32))?)?;
    program.to_bytes()
}

fn callbacks_are_served(file: &[u8]) -> Result<()> {
    let mut program = Program::from_bytes(file, &Default::default())?;
    let call = |program: &Program| program.call("main", vec![Plain::new(&[100], vec![1f32; 100])?]);
    assert_eq!(program.entries()[0].callbacks(), ["compiled.offset", "next"]);
    program.bind("compiled.offset", |call| Ok(call.operands().into()))?;
    says(call(&program), &["no closure is bound to the callback \"next\""]);
    let count = Mutex::new(0f32);
    program.bind("next", move |call| {
        assert!(call.operands().is_empty());
        let mut count = count.lock().unwrap();
        *count += 10.0;
        Ok(vec![Plain::new::<i32>(&[0], vec![])?, Plain::new(&[], vec![*count])?])
    })?;
    assert_eq!(call(&program)?[0].as_slice::<f32>()?, [(2.0 + 10.0) * 2.0 + 20.0; 100]);

    // With the compiler's crate, the callback that was saved needs no binding.
    offset(0.0);
    says(
        Executable::from_bytes(file, &Default::default()),
        &["no closure is bound to the callback \"next\""],
    );
    let (channels, mut options) = (&program.entries()[0].channels()[2..], CompileOptions::default());
    let [send, recv] =
        [0, 1].map(|at| channels[at].array_type().map(|(shape, dtype)| HostType::array(shape, dtype)));
    let (next, ids) =
        (HostFunction::new(|_| Ok(vec![Array::from(1f32)])), [0, 1].map(|at| [channels[at].id()]));
    options.callbacks =
        vec![LoadedCallback::new(next, &[send.unwrap()?], &[recv.unwrap()?], &ids[0], &ids[1])?];
    let results = Executable::from_bytes(file, &options)?.call(vec![ones(100, DType::F32)])?;
    assert_eq!(results[0].to_vec::<f32>()?, [3.5 * 2.0 + 1.5; 100]);
    Ok(())
}

#[test]
fn traced_callbacks_are_bound_by_name_or_restored() -> Result<()> {
    callbacks_are_served(&with_callbacks()?)
}

#[test]
fn callbacks_in_a_file_of_the_first_format_still_run() -> Result<()> {
    callbacks_are_served(&std::fs::read(in_project("tests/fixtures/compiled-v1-callbacks.tracelo")).unwrap())
}

#[test]
fn feeds_and_custom_calls_are_found_when_loading() -> Result<()> {
    let text = r#"func.func @main(%t0: !stablehlo.token) {
        %x, %t1 = "stablehlo.infeed"(%t0) : (!stablehlo.token) -> (tensor<i32>, !stablehlo.token)
        %y = stablehlo.custom_call @compiled.scale(%x) {api_version = 4 : i32, backend_config = {by = 3 : i64}}
          : (tensor<i32>) -> tensor<i32>
        %t2 = "stablehlo.outfeed"(%y, %t1) : (tensor<i32>, !stablehlo.token) -> !stablehlo.token
        return
    }"#;
    let (seen, scalar) = (Arc::new(Mutex::new(Vec::new())), [HostType::array(&[], DType::I32)?]);
    let (mut options, sink) = (CompileOptions::default(), seen.clone());
    says(compiled(text, &options), &["compiled.mlir:2", "no callback is bound to this feed of (i32[])"]);
    let keep = move |x: &[Array]| {
        sink.lock().unwrap().push(x[0].item::<i32>()?);
        Ok(Vec::new())
    };
    options.callbacks = vec![
        LoadedCallback::infeed(HostFunction::new(|_| Ok(vec![7.into()])), &scalar)?,
        LoadedCallback::outfeed(HostFunction::new(keep), &scalar)?,
    ];
    says(compiled(text, &options), &["unknown custom call target \"compiled.scale\""]);
    register_custom_call("compiled.scale", |call| {
        Ok(vec![&call.operands()[0] * call.attribute("by").unwrap()[..1].parse::<i32>()?])
    });
    compiled(text, &options)?.call(Vec::new())?;
    assert_eq!(*seen.lock().unwrap(), [21]);
    Ok(())
}

#[test]
fn a_traced_function_keeps_its_donations() -> Result<()> {
    let write = jit(|(at, cache): (Array, Array)| cache.at(at).set(1)).donate(1);
    let mut file = AheadOfTime::for_targets(&["native"])?.with_threads(&[1]);
    file.add_traced("main", &write.trace(&(0.into(), placeholder([64, 64], DType::F32)))?)?;
    let program = Program::from_bytes(&file.to_bytes()?, &Default::default())?;
    let call = |at: i32, cache| program.call("main", vec![Plain::new(&[], vec![at])?, cache]);
    let first = call(0, Plain::new(&[64, 64], vec![0f32; 4096])?)?.remove(0);
    let (second, address) = (call(1, first.clone())?.remove(0), first.bytes().as_ptr());
    assert_eq!([&first, &second].map(|it| it.as_slice::<f32>().unwrap()[64]), [0.0, 1.0]);
    assert_eq!(call(2, first)?[0].bytes().as_ptr(), address);
    Ok(())
}

#[test]
fn a_sharded_function_runs_on_one_device() -> Result<()> {
    let mesh = crate::sharding::line(&crate::sharding::devices(2));
    let x = device_put(&arange(0..4), &mesh.sharding(spec!("x"))?);
    let mut program = AheadOfTime::default();
    program.add_traced("main", &jit(|x: Array| (&x * &x).sum(..)).trace(&x)?)?;
    let loaded = Executable::from_bytes(&program.to_bytes()?, &Default::default())?;
    assert_eq!(loaded.call(vec![x])?[0].item::<i32>()?, 14);
    Ok(())
}

#[test]
fn loops_nest_as_deep_as_in_a_module() -> Result<()> {
    let mut body =
        "%y = stablehlo.custom_call @compiled.deep(%x0) : (tensor<i32>) -> tensor<i32>".to_string();
    for depth in 1..60 {
        body = format!(
            "%y = stablehlo.while(%x{inner} = %x{depth}) : tensor<i32> cond {{
                %more = stablehlo.compare LT, %x{inner}, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
                stablehlo.return %more : tensor<i1>
            }} do {{ {} stablehlo.return %y{inner} : tensor<i32> }}",
            body.replacen("%y ", &format!("%y{} ", depth - 1), 1),
            inner = depth - 1
        );
    }
    let text = format!(
        "func.func @main(%x59: tensor<i32>, %limit: tensor<i32>) -> tensor<i32> {{ {body} return %y : tensor<i32> }}"
    );
    register_custom_call("compiled.deep", |call| Ok(vec![&call.operands()[0] + 1]));
    assert_eq!(compiled(&text, &Default::default())?.call(vec![0.into(), 3.into()])?[0].item::<i32>()?, 3);
    Ok(())
}

#[test]
fn what_needs_the_interpreter_is_refused_with_its_place() {
    let text = "func.func @main(%x: tensor<4xi32>) -> tensor<4xi32> {
        %0 = \"stablehlo.sort\"(%x) ({
        ^bb0(%a: tensor<i32>, %b: tensor<i32>):
          %twice = stablehlo.add %b, %b : tensor<i32>
          %less = stablehlo.compare LT, %a, %twice : (tensor<i32>, tensor<i32>) -> tensor<i1>
          stablehlo.return %less : tensor<i1>
        }) {dimension = 0 : i64} : (tensor<4xi32>) -> tensor<4xi32>
        return %0 : tensor<4xi32>
    }";
    let words = ["compiled.mlir:2", "stablehlo.sort of (i32[4]) cannot be compiled ahead of time"];
    assert_eq!(says(compiled(text, &Default::default()), &words).kind(), ErrorKind::Unsupported);
}
