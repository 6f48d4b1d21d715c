//! The PJRT backend, on XLA's CPU plugin and on small plugins built here.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tracelo::ErrorKind;
use tracelo::pjrt::{Client, KeyValueStore, Options, Value};
use tracelo::prelude::*;

use crate::support::{TRACELO, in_project, oracle_python, says, succeed};

fn plugin() -> PathBuf {
    drop(oracle_python());
    in_project(".venv/pjrt/xla_cpu_pjrt.so")
}

fn xla() -> Client {
    Client::load(plugin(), Options::default()).unwrap()
}

/// Builds a shared library from C++ that may use the plugin's header.
fn build(folder: &Path, name: &str, source: &str) -> PathBuf {
    let (library, file) = (folder.join(name), folder.join("source.cc"));
    std::fs::write(&file, source).unwrap();
    let header = plugin().with_file_name("include/pjrt_c_api.h");
    let mut compiler = Command::new("c++");
    succeed(
        compiler
            .args(["-w", "-fpermissive", "-shared", "-fPIC", "-include"])
            .arg(header)
            .arg(file)
            .arg("-o")
            .arg(&library),
    );
    library
}

#[test]
fn options_reach_the_plugin_and_its_devices_are_listed() {
    let client = Client::load(plugin(), Options::default().set("cpu_device_count", Value::Int(3))).unwrap();
    let devices: Vec<_> =
        client.devices().iter().map(|device| (device.id(), device.is_addressable())).collect();
    assert_eq!((client.platform(), devices), ("cpu", vec![(0, true), (1, true), (2, true)]));
}

#[test]
fn results_feed_later_calls_on_either_engine() {
    let weights = Array::new([64, 64], vec![0.5f32; 64 * 64]);
    let function = |(x, steps): (Array, Array)| (x.matmul(&weights) / 16.0, steps + 1);
    let (there, here) = (jit(function).on(&xla()), jit(function));
    let mut state = (ones([3, 64], DType::F32), Array::from(0u8));
    for _ in 0..3 {
        state = there.call(state).unwrap();
    }
    let (x, steps) = there.call(here.call(state).unwrap()).unwrap();
    assert_eq!((x.to_vec::<f32>().unwrap(), (steps * 2).item::<u8>().unwrap()), (vec![32.0; 3 * 64], 10));
}

#[test]
fn a_donated_array_is_given_up_unless_a_clone_holds_it() {
    let donating = jit(|x: Array| x + 1).donate(0).on(&xla());
    let first = donating.call(zeros(100, DType::I32)).unwrap();
    let second = donating.call(donating.call(first.clone()).unwrap()).unwrap();
    let third = donating.call(second).unwrap();
    assert_eq!([first, third].map(|it| it.to_vec::<i32>().unwrap()), [[1; 100], [4; 100]]);
}

#[test]
fn tuples_are_taken_and_given_as_their_arrays() {
    let text = "func.func @main(%t: tuple<tensor<i32>, tuple<tensor<2xi32>>>) -> (tuple<tensor<2xi32>, tensor<i32>>, tensor<i32>) {
      %a = stablehlo.get_tuple_element %t[0] : (tuple<tensor<i32>, tuple<tensor<2xi32>>>) -> tensor<i32>
      %u = stablehlo.get_tuple_element %t[1] : (tuple<tensor<i32>, tuple<tensor<2xi32>>>) -> tuple<tensor<2xi32>>
      %b = stablehlo.get_tuple_element %u[0] : (tuple<tensor<2xi32>>) -> tensor<2xi32>
      %n = stablehlo.negate %a : tensor<i32>
      %r = stablehlo.tuple %b, %n : tuple<tensor<2xi32>, tensor<i32>>
      return %r, %a : tuple<tensor<2xi32>, tensor<i32>>, tensor<i32>
    }";
    let mut options = tracelo::CompileOptions::default();
    options.plugin = Some(xla());
    let code =
        tracelo::Executable::compile(&tracelo::Module::parse("tuples", text).unwrap(), &options).unwrap();
    let results = code.call(vec![7.into(), [1, 2].into()]).unwrap();
    assert_eq!(results.iter().flat_map(|it| it.to_vec::<i32>().unwrap()).collect::<Vec<_>>(), [1, 2, -7, 7]);
}

#[test]
fn factorizations_need_no_lapack_in_the_plugin() {
    let a = Array::new([2, 2], vec![0f32, 2.0, 4.0, 1.0]);
    let both = jit(|a: Array| (linalg::inv(&a), linalg::det(&a))).on(&xla());
    let (inverse, determinant) = both.call(a).unwrap();
    assert_eq!(inverse.to_vec::<f32>().unwrap(), [-0.125, 0.25, 0.5, 0.0]);
    assert_eq!(determinant.item::<f32>().unwrap(), -8.0);

    let spectra =
        jit(|a: Array| (linalg::eigvalsh(&a), linalg::svdvals(&a), linalg::eigvals(&a).abs().sort(-1)));
    let found = spectra.on(&xla()).call(Array::new([2, 2], vec![1f32, 2.0, 2.0, -2.0])).unwrap();
    for (found, want) in [(found.0, [-3f32, 2.0]), (found.1, [3.0, 2.0]), (found.2, [2.0, 3.0])] {
        assert!((found - Array::from(want)).abs().max(..).item::<f32>().unwrap() < 1e-5);
    }
}

#[test]
fn a_callback_is_refused_when_compiling() {
    let log = jit(|x: Array| tracelo::host::debug_callback(|_: &Array| Ok(()), &x)).on(&xla());
    let error = log.compile(&1f32.into()).map(drop).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Unsupported && error.to_string().contains("host callbacks"),
        "{error}"
    );
}

#[test]
fn the_plugins_own_error_is_passed_on() {
    let text = "func.func @main() -> tensor<f32> {
      %0 = stablehlo.custom_call @nowhere() : () -> tensor<f32>
      return %0 : tensor<f32>
    }";
    let mut options = tracelo::CompileOptions::default();
    options.plugin = Some(xla());
    let module = tracelo::Module::parse("call", text).unwrap();
    let error =
        tracelo::Executable::compile(&module, &options).and_then(|code| code.call(vec![])).unwrap_err();
    assert!(error.to_string().contains("nowhere"), "{error}");
}

#[test]
fn what_is_no_plugin_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let with_version = |major: u32, minor: u32| {
        let source = format!(
            "extern \"C\" const PJRT_Api* GetPjrtApi() {{
               static PJRT_Api api = {{offsetof(PJRT_Api, PJRT_Error_Destroy), 0, {{0, 0, {major}, {minor}}}}};
               return &api;
             }}"
        );
        build(folder.path(), &format!("{major}.{minor}.so"), &source)
    };
    for (path, cause) in [
        (folder.path().join("missing.so"), "No such file"),
        (in_project("Cargo.toml"), "not a library"),
        (build(folder.path(), "empty.so", "int unrelated;"), "no plugin"),
        (with_version(1, 81), "API version is 1.81"),
        (with_version(0, 20), "API version is 0.20"),
        (with_version(0, 81), "has no PJRT_Plugin_Initialize"),
    ] {
        let error = Client::load(&path, Options::default()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[derive(Default)]
struct Store(Mutex<HashMap<Vec<u8>, Vec<u8>>>);

impl KeyValueStore for Store {
    fn get(
        &self,
        key: &[u8],
        timeout: Duration,
    ) -> Result<Option<Vec<u8>>, Box<dyn std::error::Error + Send + Sync>> {
        assert!(key != b"panic");
        let value = self.0.lock().unwrap().get(key).cloned();
        Ok(value.map(|value| [value, format!(" in {timeout:?}").into()].concat()))
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        self.0.lock().unwrap().insert(key.into(), value.into());
        Ok(())
    }
}

#[test]
fn a_plugin_gets_its_options_and_reaches_the_key_value_store() {
    let (folder, store) = (tempfile::tempdir().unwrap(), Arc::new(Store::default()));
    let options = (Options::default().key_value_store(store.clone()))
        .set("text", Value::Text("abc".into()))
        .set("int", Value::Int(-7))
        .set("ints", Value::Ints(vec![4, 5]))
        .set("float", Value::Float(0.5))
        .set("flag", Value::Bool(true));
    let error =
        Client::load(build(folder.path(), "echo.so", include_str!("echo_plugin.cc")), options).unwrap_err();
    let expected =
        "text='abc' int=-7 ints=[5] float=0.5f flag=1 get=here in 250ms try=here in 0ns missing=5 panic=13";
    assert!(error.to_string().ends_with(expected), "{error}");
    assert_eq!(store.0.lock().unwrap()[&b"address"[..]], b"here");
}

type Weights = (Array, Array);

fn training_step((weights, x): (Weights, Array)) -> (Weights, Array) {
    let loss = |(up, down): &Weights| (x.matmul(up).tanh().matmul(down) - &x).square().mean(..);
    let (value, slopes) = value_and_grad(loss)(&weights);
    (weights.zip_map(&slopes, |weight, slope| weight - 0.1 * slope), value)
}

/// Rows of the batch split one way, and the hidden layer the other.
fn sharded_arguments() -> (Weights, Array) {
    let mesh = Mesh::new(&tracelo::sharding::Client::cpu(4).devices(), [2, 2], &["data", "model"]).unwrap();
    let noise = |seed, shape: [usize; 2], spec| {
        device_put(
            &(random::normal(&random::key(seed), shape, DType::F32) * 0.3),
            &mesh.sharding(spec).unwrap(),
        )
    };
    (
        (noise(0, [6, 8], spec![None, "model"]), noise(1, [8, 6], spec!["model"])),
        noise(2, [4, 6], spec!["data"]),
    )
}

#[test]
fn sharded_results_stay_split_from_call_to_call() {
    let client = Client::load(plugin(), Options::default().set("cpu_device_count", Value::Int(4))).unwrap();
    let (there, here, (weights, x)) =
        (jit(training_step).on(&client), jit(training_step), sharded_arguments());
    let (mut theirs, mut ours) = (weights.clone(), weights.clone());
    for _ in 0..3 {
        (theirs, ours) =
            (there.call((theirs, x.clone())).unwrap().0, here.call((ours, x.clone())).unwrap().0);
    }
    assert_eq!(theirs.0.sharding().unwrap(), weights.0.sharding().unwrap());
    for (theirs, ours) in [(theirs.0, ours.0), (theirs.1, ours.1)] {
        assert!((theirs - ours).abs().max(..).item::<f32>().unwrap() < 1e-6);
    }
    let small = Client::load(plugin(), Options::default().set("cpu_device_count", Value::Int(2))).unwrap();
    let error = jit(training_step).on(&small).call((weights, x)).unwrap_err().to_string();
    assert!(error.contains("4 devices"), "{error}");
}

#[test]
fn the_command_gives_the_same_values_on_a_plugin() {
    for example in ["mlp_grad", "sharded_matmul", "shard_map"] {
        let run = |engine: &[&str]| {
            let folder = tempfile::tempdir().unwrap();
            succeed(
                Command::new(TRACELO)
                    .args(["run", example])
                    .args(engine)
                    .arg("--output-dir")
                    .arg(folder.path()),
            );
            (0..)
                .map_while(|result| Array::load_npy(folder.path().join(format!("{result}.npy"))).ok())
                .collect::<Vec<_>>()
        };
        let (ours, theirs) = (run(&[]), run(&["--engine", "pjrt", "--plugin", plugin().to_str().unwrap()]));
        assert!(!ours.is_empty() && ours.len() == theirs.len(), "{example}");
        for (ours, theirs) in ours.iter().zip(theirs) {
            let difference = (ours - theirs).abs().max(..) / ours.abs().max(..);
            assert!(difference.item::<f32>().unwrap() < 1e-5, "{example}");
        }
    }
}

#[test]
fn an_exported_training_step_runs_on_two_jaxlib_processes() {
    let (folder, step, arguments) = (tempfile::tempdir().unwrap(), jit(training_step), sharded_arguments());
    std::fs::write(folder.path().join("step.mlir"), step.lower(&arguments).unwrap().to_string()).unwrap();
    let ((up, down), x) = arguments.clone();
    let ((next_up, next_down), loss) = step.call(arguments).unwrap();
    for (name, array) in ["up", "down", "x", "next_up", "next_down", "loss"]
        .iter()
        .zip([up, down, x, next_up, next_down, loss])
    {
        array.save_npy(folder.path().join(format!("{name}.npy"))).unwrap();
    }
    succeed(oracle_python().arg(in_project("tests/oracle/two_processes.py")).arg(folder.path()));
}

#[test]
fn the_command_gives_options_their_types() {
    let folder = tempfile::tempdir().unwrap();
    let echo = build(folder.path(), "echo.so", include_str!("echo_plugin.cc"));
    let options = ["visible_devices=0", "memory_fraction=1", "a=[3]", "b=4,5", "c=2.0", "d=7", "e=\"7\""];
    let mut command = Command::new(TRACELO);
    command
        .args(["devices", "--plugin"])
        .arg(echo)
        .args(options.map(|option| format!("--plugin-option={option}")));
    let seen = String::from_utf8(command.output().unwrap().stderr).unwrap();
    assert!(seen.contains("visible_devices=[0] memory_fraction=1f a=[3] b=[5] c=2f d=7 e='7'"), "{seen}");
}

#[test]
fn modules_mean_the_same_on_a_plugin() {
    let cases = in_project("tests/lit/run/plugin.mlir");
    succeed(Command::new(TRACELO).args(["test", "--engine", "pjrt", "--plugin"]).arg(plugin()).arg(cases));
}

#[test]
fn layouts_and_device_orders_move_no_data() {
    let text = r#"sdy.mesh @line = <["x"=2], device_ids=[1, 0]>
    func.func @main(%x: tensor<4x3xi32> {mhlo.layout_mode = "{0,1}", sdy.sharding = #sdy.sharding<@line, [{"x"}, {}]>})
        -> (tensor<2x3xi32> {mhlo.layout_mode = "{0,1}", sdy.sharding = #sdy.sharding<@line, [{"x"}, {}]>}) {
      %0 = stablehlo.slice %x [2:4, 0:3] : (tensor<4x3xi32>) -> tensor<2x3xi32>
      return %0 : tensor<2x3xi32>
    }"#;
    let mut options = tracelo::CompileOptions::default();
    options.plugin =
        Some(Client::load(plugin(), Options::default().set("cpu_device_count", Value::Int(2))).unwrap());
    let code =
        tracelo::Executable::compile(&tracelo::Module::parse("layout", text).unwrap(), &options).unwrap();
    let results = code.call(vec![arange(0..12).reshape([4, 3])]).unwrap();
    assert_eq!(results[0].to_vec::<i32>().unwrap(), (6..12).collect::<Vec<_>>());
}

/// A plugin that forwards to XLA's, but announces other releases of StableHLO. It saves what it is given to compile beside
/// itself, and fails with that artifact's name for its producer.
fn announcing(folder: &Path, oldest: &str, newest: &str) -> Client {
    let defines = format!("#define XLA {:?}\n#define OLDEST {oldest}\n#define NEWEST {newest}\n", plugin());
    let source = defines + include_str!("announcing_plugin.cc");
    Client::load(build(folder, &format!("{newest}.so"), &source), Options::default()).unwrap()
}

#[test]
fn a_plugin_gets_the_release_that_it_announces() {
    let folder = tempfile::tempdir().unwrap();
    for (oldest, newest, expected) in [
        ("0,9,0", "1,3,0", "StableHLO_v1.3.0"),
        ("0,9,0", "1,20,4", "StableHLO_v1.20.4"),
        ("0,9,0", "9,0,0", "StableHLO_v1.27.0"),
        ("3,0,0", "4,0,0", "reads StableHLO 3.0.0 to 4.0.0"),
    ] {
        let client = announcing(folder.path(), oldest, newest);
        says(jit(|x: Array| x.exp()).on(&client).call(1f32.into()), &[expected]);
    }
}

#[test]
fn products_on_a_plugin_keep_their_precision_unless_narrowing_is_allowed() {
    let folder = tempfile::tempdir().unwrap();
    let client = announcing(folder.path(), "0,9,0", "1,15,0");
    for (allow, is_kept) in [(vec![], true), (vec!["narrow-products".to_owned()], false)] {
        let mut options = tracelo::CompileOptions::default();
        options.allow = allow;
        let square = jit(|x: Array| x.matmul(&x)).with_options(options).on(&client);
        says(square.call(ones([4, 4], DType::F32)), &["StableHLO_v"]);
        let sent = tracelo::Module::load(folder.path().join("1,15,0.so.given")).unwrap().to_string();
        assert_eq!(sent.contains("[HIGHEST, HIGHEST]"), is_kept, "{sent}");
    }
}

#[test]
fn an_installed_plugin_is_found_by_its_platform() {
    let folder = tempfile::tempdir().unwrap();
    let wheel = folder.path().join("jax_plugins/xla_cuda12");
    std::fs::create_dir_all(&wheel).unwrap();
    std::os::unix::fs::symlink(plugin(), wheel.join("xla_cuda_plugin.so")).unwrap();
    let listed = format!("other:/nowhere,tpu:{}", plugin().display());
    let devices = |platform: &str, search_path: &Path| {
        let mut command = Command::new(TRACELO);
        command.args(["devices", "--plugin", platform]).env("PATH", search_path);
        let output = command
            .env("PYTHONPATH", folder.path())
            .env("PJRT_NAMES_AND_LIBRARY_PATHS", &listed)
            .output()
            .unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let (python, nothing) = (&in_project(".venv/bin"), &folder.path().to_owned());
    for (platform, search_path, expected) in [
        ("cpu", python, "cpu:0"),
        ("cuda", python, "cpu:0"),
        ("tpu", nothing, "cpu:0"),
        ("rocm", python, "pip install 'jax-rocm7-pjrt'"),
        ("cuda", nothing, "python3 does not run"),
        ("gpu", python, "name one of cuda, rocm, tpu, cpu"),
    ] {
        let seen = devices(platform, search_path);
        assert!(seen.contains(expected), "{platform}: {seen}");
    }
}

#[test]
fn extremes_keep_nans() {
    let extremes =
        jit(|(x, y): (Array, Array)| stack([x.maximum(&y), y.maximum(&x), x.minimum(&y), y.minimum(&x)], 0));
    let results = extremes.on(&xla()).call((full(40, f32::NAN, DType::F32), ones(40, DType::F32))).unwrap();
    assert!(results.is_nan().all(..).item::<bool>().unwrap(), "{results}");
}
