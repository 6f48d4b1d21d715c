//! What an export accepts and refuses: sizes, derivatives and platforms.

use tracelo::prelude::*;
use tracelo::{AheadOfTime, CompileOptions, Engine, Executable, ExportOptions, Model, Module};

use super::models::in_jax;
use crate::support::{Seeded, TRACELO, says};

fn exported<In: Tree>(
    function: impl Fn(In) -> Array,
    like: &In,
    options: &ExportOptions,
) -> tracelo::Result<Module> {
    Module::parse("exported", jit(function).export(like, options)?)
}

fn model(module: Module) -> Model {
    let mut options = CompileOptions::default();
    options.engine = Engine::Interpreter;
    Model::new(module, &options).unwrap()
}

fn batched() -> ExportOptions {
    ExportOptions::default().batched(0)
}

const SIZES: [usize; 12] = [0, 1, 2, 3, 4, 7, 8, 14, 37, 40, 1000, 6000];

/// Returns those of [`SIZES`] that the export accepts. At each, it must give the function's values and gradient.
fn accepted_sizes(function: fn(&Array) -> Array) -> Vec<usize> {
    let model = model(exported(|x: Array| function(&x), &ones([1, 3], DType::F32), &batched()).unwrap());
    let is_accepted = |&size: &usize| {
        let x = Seeded(size as u64).array(&[size, 3]);
        let Ok(result) = model.call(&x) else { return false };
        let slope = |f: &dyn Fn(&Array) -> Array| grad(|x: &Array| f(x).sin().sum(..))(&x);
        let pairs =
            [(result.leaf(""), function(&x)), (slope(&|x| model.apply(x).leaf("")), slope(&function))];
        for (got, want) in pairs {
            assert_eq!(got.check().unwrap().shape(), want.shape(), "at {size}");
            let is_close = (&got - &want).abs().le(1e-3 * (1 + want.abs())).all(..);
            assert!(is_close.item::<bool>().unwrap(), "at {size}, {got} is not {want}");
        }
        true
    };
    SIZES.into_iter().filter(is_accepted).collect()
}

#[test]
fn a_batched_function_is_exported_for_every_size() {
    let functions: [fn(&Array) -> Array; 13] = [
        |x| x.get(..5000).sum(0),
        |x| x.get(..8).mean(0),
        |x| x.get(2..).sum(0),
        |x| x.get(5000..).sum(0),
        |x| x.get(-2..).sum(0),
        |x| np::trace(x, 0, [0, 1]),
        |x| np::median(x, 0) + x.sum(0) / x.extent(0) * (x.extent(0) % 2),
        |x| x / x.square().sum(KeepDims(1)).sqrt(),
        |x| (x - x.mean(0)) * x.max(KeepDims(0)),
        |x| nn::softmax(&nn::gelu(&(x.matmul(&Seeded(1).array(&[3, 4])) + Seeded(2).array(&[4]))), -1).erf(),
        |x| scan(x.get((.., 0)), &x.t(), |h, column| ((&h * column - h.mean(KeepDims(0))).tanh(), ())).0,
        |x| np::convolve(&x.reshape([-1]), &Array::from([1f32, -2.0]), np::Overlap::Full),
        |x| concatenate([x, &x.flip(0)], 0).reshape([-1]),
    ];
    for (number, function) in functions.into_iter().enumerate() {
        assert_eq!(accepted_sizes(function), SIZES[1..], "function {number}");
    }
}

#[test]
fn a_symbolic_size_cannot_be_read_as_a_number() {
    let functions: [fn(&Array) -> Array; 4] = [
        |x| x.sum(0) / x.shape()[0],
        |x| if x.size() == 111 { x.sin() } else { x.cos() },
        |x| np::unstack(x, 0)[0].clone(),
        |x| np::convolve(&x.get((.., 0)), &Seeded(1).array(&[5]), np::Overlap::Valid),
    ];
    let reasons = ["use `extent`", "f32[b,3]", "b is symbolic", "whether b is less than 5"];
    for (function, reason) in functions.into_iter().zip(reasons) {
        says(exported(|x: Array| function(&x), &ones([1, 3], DType::F32), &batched()), &[reason, file!()]);
    }
}

#[test]
fn unequal_batches_and_sizes_out_of_range_are_refused_here_and_by_jax() {
    let pair = |first: usize, second: usize| (ones(first, DType::F32), ones(second, DType::F32));
    let gap = jit(|(x, y): (Array, Array)| x.mean(0) - y.mean(0));
    let like = placeholder(Extent::symbol("b", 4..=40).unwrap(), DType::F32);
    let bytes = gap.export(&(like.clone(), like), &ExportOptions::default()).unwrap();
    let model = model(Module::parse("gap", &bytes).unwrap());
    assert_eq!(model.call(&pair(6, 6)).unwrap().leaf("").item::<f32>().unwrap(), 0.0);
    says(model.call(&pair(5, 6)), &["axis 0 of input 1 must be b, which is 5, but is 6"]);
    says(model.call(&pair(3, 3)), &["b is 3, but must be at least 4"]);
    says(model.call(&pair(41, 41)), &["b is 41, but must be at most 40"]);

    const CALL: &str = "
gap = export.deserialize(bytearray(open(file, 'rb').read())).call
assert gap(np.full(4, 3, 'f'), np.ones(4, 'f')) == 2
with np.testing.assert_raises(ValueError) as refusal:
    gap(np.ones(3, 'f'), np.ones(3, 'f'))
assert 'b is 3, but' in str(refusal.exception.__cause__)";
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    in_jax(CALL, file.path());
}

/// `x² * stop_gradient(x)`, whose derivatives at 3 are 18 and 6. The slope of its ops is 27.
fn partly_frozen(vjp_order: usize) -> Module {
    let mut options = ExportOptions::default();
    options.vjp_order = vjp_order;
    exported(|x: Array| x.square() * stop_gradient(&x), &Array::from(3f32), &options).unwrap()
}

#[test]
fn an_export_is_differentiated_only_as_often_as_it_has_vjps() {
    let (x, one) = (Array::from(3f32), Array::from(1f32));
    let call = |module: &Module, x: &Array| module.call(std::slice::from_ref(x)).remove(0);
    let slope = |module: &Module| grad(|x: &Array| call(module, x))(&x).item::<f32>();
    let (none, first) = (partly_frozen(0), partly_frozen(1));
    says(slope(&none), &["no VJP", "differentiate_ops"]);
    says(jvp(|x| call(&none, x), &x, &one).1.check(), &["no VJP"]);
    says(none.grad(), &["no VJP"]);
    says(none.vmap(2).unwrap().grad(), &["no VJP"]);
    says(
        Module::parse("again", none.to_exported(&ExportOptions::default()).unwrap()).unwrap().grad(),
        &["no VJP"],
    );
    assert_eq!(slope(&none.differentiate_ops()).unwrap(), 27.0);
    assert_eq!(grad(|w: &Array| w * call(&none, &x))(&one).item::<f32>().unwrap(), 27.0);

    assert_eq!(slope(&first).unwrap(), 18.0);
    let rows = grad(|x: &Array| call(&first.vmap(2).unwrap(), x).sum(..))(&x.broadcast_to(2));
    assert_eq!(rows.to_vec::<f32>().unwrap(), [18.0; 2]);
    says(grad(grad(|x: &Array| call(&first, x)))(&x).check(), &["no VJP"]);
    says(first.grad().unwrap().grad(), &["no VJP"]);

    // The second derivative of f² also goes through f itself: 2 f'² + 2 f f''.
    let second = partly_frozen(2);
    let curvature =
        |f: &dyn Fn(&Array) -> Array| grad(grad(|x: &Array| f(x).square()))(&x).item::<f32>().unwrap();
    assert_eq!(curvature(&|x| call(&second, x)), 2.0 * 18.0 * 18.0 + 2.0 * 27.0 * 6.0);
    let twice = second.grad().unwrap().grad().unwrap().call(&[x.clone(), one.clone(), one.clone()]);
    assert_eq!(twice[0].item::<f32>().unwrap(), 6.0);
}

#[test]
fn the_command_differentiates_an_exports_ops_only_when_asked() {
    let file = tempfile::NamedTempFile::new().unwrap();
    partly_frozen(0).save_exported(file.path(), &ExportOptions::default()).unwrap();
    let grad = |flags: &[&str]| {
        std::process::Command::new(TRACELO).arg("grad").arg(file.path()).args(flags).output()
    };
    let (refused, asked) = (grad(&[]).unwrap(), grad(&["--differentiate-ops"]).unwrap());
    assert!(
        !refused.status.success() && String::from_utf8_lossy(&refused.stderr).contains("--differentiate-ops")
    );
    let slopes = Module::parse("slopes", asked.stdout).unwrap().call(&[3f32.into(), 1f32.into()]);
    assert_eq!(slopes[0].item::<f32>().unwrap(), 27.0);
}

#[test]
fn an_export_for_other_platforms_runs_only_if_it_has_waived_that_check() {
    const EXPORT: &str = "
waived = [export.DisabledSafetyCheck.platform()]
for name, platforms, checks in [('tpu', ['tpu'], []), ('both', ['tpu', 'cuda'], []), ('waived', ['tpu'], waived)]:
    exported = export.export(jax.jit(jnp.negative), platforms=platforms, disabled_checks=checks)(np.float32(0))
    open(f'{file}/{name}', 'wb').write(exported.serialize())";
    let (folder, x) = (tempfile::tempdir().unwrap(), Array::from(2f32));
    in_jax(EXPORT, folder.path());
    let load = |name| Module::load(folder.path().join(name)).unwrap();
    for module in ["tpu", "both"].map(load) {
        says(Model::new(module.clone(), &CompileOptions::default()), &["exported for [\"tpu\"", "\"cpu\""]);
        says(module.call(std::slice::from_ref(&x))[0].check(), &["exported for"]);
        says(AheadOfTime::default().add("main", &module, &CompileOptions::default()), &["exported for"]);
        says(module.to_exported(&ExportOptions::default()), &["exported for"]);
        for derived in [module.differentiate_ops().grad().unwrap(), module.vmap(2).unwrap(), module] {
            let artifact = derived.to_portable_artifact(&ExportOptions::default()).unwrap();
            for written in [derived.to_string().into_bytes(), derived.to_bytecode().unwrap(), artifact] {
                let again = Module::parse("again", written).unwrap();
                says(Executable::compile(&again, &CompileOptions::default()), &["exported for [\"tpu\""]);
            }
        }
    }
    assert_eq!(model(load("waived")).call(&x).unwrap().leaves()[0].item::<f32>().unwrap(), -2.0);
}

#[test]
fn a_symbolic_extent_is_no_number() {
    let module = exported(|x: Array| -x, &ones([1, 3], DType::F32), &batched()).unwrap();
    let executable = Executable::compile(&module, &CompileOptions::default()).unwrap();
    assert_eq!(executable.input_types(), [(vec![None, Some(3)], DType::F32)]);
    says(executable.zero_inputs()[0].check(), &["input 0", "symbolic"]);
}

#[test]
fn a_map_reaches_a_model_by_its_keys() {
    let layers: Vec<Array> = (0..12).map(Array::from).collect();
    let third = model(exported(|layers: Vec<Array>| &layers[2] * 1f32, &layers, &without_vjp()).unwrap());
    let named = tree::named(&layers).unwrap();
    assert_eq!(third.call(&named).unwrap().leaf("").item::<f32>().unwrap(), 2.0);
    let prefixed: std::collections::HashMap<_, _> =
        named.into_iter().map(|(key, it)| (format!("layer{key}"), it)).collect();
    says(third.call(&prefixed), &["arguments.0.0 is missing"]);

    let by_name = |layers: std::collections::HashMap<String, Array>| &layers["layer10"] * 1f32;
    let tenth = model(exported(by_name, &prefixed, &without_vjp()).unwrap());
    assert_eq!(tenth.call(&prefixed).unwrap().leaf("").item::<f32>().unwrap(), 10.0);
}

fn without_vjp() -> ExportOptions {
    let mut options = ExportOptions::default();
    options.vjp_order = 0;
    options
}
