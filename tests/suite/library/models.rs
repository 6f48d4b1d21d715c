//! Models as they are shipped: read from JAX, written for JAX, and damaged.

use std::path::Path;

use tracelo::prelude::*;
use tracelo::{AheadOfTime, CompileOptions, Executable, ExportOptions, Model, Module, Nested};

use crate::support::{Seeded, for_all, in_project, oracle_python, says, succeed};

/// Runs Python with `file` set to the path.
pub fn in_jax(code: &str, file: &Path) {
    let imports =
        "import sys, jax, jax.numpy as jnp, numpy as np\nfrom jax import export\nfile = sys.argv[1]\n";
    succeed(oracle_python().arg("-c").arg(format!("{imports}{code}")).arg(file));
}

fn assert_close(got: &Array, want: &Array) {
    assert_eq!(got.shape(), want.shape());
    let error = (got - want).abs().max(..).item::<f32>().unwrap();
    assert!(error < 1e-5, "{got} is not {want}");
}

/// A layer whose fields are not in the order of their names, which is the order that JAX uses.
#[derive(Clone, Tree)]
struct Dense {
    kernel: Array,
    bias: Array,
}

fn dense() -> Dense {
    Dense { kernel: Seeded(1).array(&[3, 2]), bias: Seeded(2).array(&[2]) }
}

fn activations(layer: &Dense, x: &Array) -> Array {
    (x.matmul(&layer.kernel) + &layer.bias).tanh()
}

fn model_from_jax() -> Model {
    const EXPORT: &str = "
def layer(params, unused, x):
    y = jnp.tanh(x @ params['kernel'] + params['bias'])
    return {'y': y, 'rest': [y.mean(0), y * jax.lax.stop_gradient(y)]}
params = {'kernel': np.ones((3, 2), 'f'), 'bias': np.ones(2, 'f')}
x = jax.ShapeDtypeStruct(export.symbolic_shape('b, 3'), 'f')
exported = export.export(jax.jit(layer), platforms=['tpu', 'cpu'])(params, np.float32(0), x)
open(file, 'wb').write(exported.serialize(vjp_order=1))";
    static MODEL: std::sync::OnceLock<Model> = std::sync::OnceLock::new();
    let load = || {
        let file = tempfile::NamedTempFile::new().unwrap();
        in_jax(EXPORT, file.path());
        Model::load(file.path()).unwrap()
    };
    MODEL.get_or_init(load).clone()
}

#[test]
fn threads_share_a_model_that_takes_and_returns_named_trees() {
    let model = model_from_jax();
    std::thread::scope(|scope| {
        for batch in [1, 5, 5, 12] {
            let model = &model;
            scope.spawn(move || {
                let x = Seeded(3).array(&[batch, 3]);
                let result = model.call(&(dense(), Array::from(0f32), x.clone())).unwrap();
                assert_close(&result.leaf("y"), &activations(&dense(), &x));
                assert_close(&result.leaf("rest.0"), &activations(&dense(), &x).mean(0));
            });
        }
    });
}

#[test]
fn arguments_that_do_not_fit_are_named() {
    let (model, unused, x) = (model_from_jax(), Array::from(0f32), Seeded(3).array(&[4, 3]));
    let misspelled = Nested::from_paths([("kernel", dense().kernel), ("bais", dense().bias)]);
    says(model.call(&(misspelled, unused.clone(), x.clone())), &["arguments.0.bias is missing"]);
    says(model.call(&(dense(), x)), &["arguments should be"]);
    says(model.call(&(dense(), unused, ones([4, 4], DType::F32))), &["f32[?,3]", "f32[4,4]"]);
}

#[test]
fn a_model_runs_inside_jit_grad_and_vmap() {
    let (model, x) = (model_from_jax(), Seeded(3).array(&[4, 3]));
    let part = |path, layer: &Dense, x: &Array| {
        model.apply(&(layer.clone(), Array::from(0f32), x.clone())).leaf(path)
    };
    let y = activations(&dense(), &x);

    assert_close(&jit(|x: Array| part("y", &dense(), &x) * 2.0).call(x.clone()).unwrap(), &(&y * 2.0));
    let rows = vmap(|x: &Array| part("y", &dense(), x))(&x.reshape([2, 2, 3]));
    assert_close(&rows, &y.reshape([2, 2, 2]));
    // Only the stored VJP knows that one factor is held constant.
    let slopes = grad(|layer: &Dense| part("rest.1", layer, &x).sum(..))(&dense());
    assert_close(&slopes.bias, &(&y * (1.0 - y.square())).sum(0));
}

#[test]
fn only_so_many_shapes_stay_compiled() {
    let mut options = CompileOptions::default();
    options.cached_shapes = 2;
    let executable = Executable::compile(model_from_jax().module().unwrap(), &options).unwrap();
    for (batch, count) in [(1, 1), (1, 1), (2, 2), (3, 2), (1, 2)] {
        let (Dense { kernel, bias }, x) = (dense(), Seeded(3).array(&[batch, 3]));
        let results = executable.call(vec![bias, kernel, 0f32.into(), x.clone()]).unwrap();
        assert_close(&results[2], &activations(&dense(), &x));
        assert_eq!(executable.compiled_shapes(), count);
    }
}

#[derive(Tree)]
struct Prediction {
    y: Array,
    centred: Array,
}

/// Exports a layer with a symbolic batch, a captured array, and a VJP.
fn exported_layer() -> Vec<u8> {
    let offset = Array::from([0.5f32, -1.0]);
    let predict = jit(move |(layer, x): (Dense, Array)| {
        let y = activations(&layer, &x) + &offset;
        Prediction { centred: (&y - y.mean(0)).reshape([-1]), y }
    });
    predict.export(&(dense(), ones([1, 3], DType::F32)), &ExportOptions::default().batched(1)).unwrap()
}

/// Compiles the module for each set of shapes, into a file whose name does not tell its format.
fn compiled(module: &Module, shapes: &[&[&[usize]]]) -> tempfile::NamedTempFile {
    let mut program = AheadOfTime::for_targets(&["native"]).unwrap().with_threads(&[1]);
    for shapes in shapes {
        program.add("main", &module.with_shapes("main", shapes).unwrap(), &Default::default()).unwrap();
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    program.save(&file).unwrap();
    file
}

#[test]
fn a_model_from_a_compiled_program_keeps_its_trees() {
    let module = Module::parse("layer", exported_layer()).unwrap();
    let file = compiled(&module, &[&[&[2], &[3, 2], &[1, 3]], &[&[2], &[3, 2], &[4, 3]]]);
    let (source, model) = (Model::new(module, &Default::default()).unwrap(), Model::load(&file).unwrap());
    assert_eq!(model.to_string(), source.to_string());
    for batch in [1, 4] {
        let arguments = (dense(), Seeded(3).array(&[batch, 3]));
        let [got, want] = [&model, &source].map(|it| it.call(&arguments).unwrap());
        ["y", "centred"].into_iter().for_each(|name| assert_close(&got.leaf(name), &want.leaf(name)));
    }
    let x = ones([1, 3], DType::F32);
    says(model.call(&(dense(), ones([2, 3], DType::F32))), &["not compiled for"]);
    says(model.call(&x), &["arguments should be"]);
    says(jit(|x: Array| model.apply(&(dense(), x)).leaf("y")).call(x), &["compiled program", file!()]);
    says(model.module(), &["compiled program"]);

    let executable = Executable::compile(source.module().unwrap(), &Default::default()).unwrap();
    says(Model::try_from(executable), &["Model::new"]);
}

#[test]
fn keywords_come_last_and_any_key_survives_compiling() {
    const EXPORT: &str = r#"
def f(x, nothing, *, scale):
    return {'a "b": [c], \\ \t\n\0\x7f\'é': [(x * scale,), None, ()], '': x + 1}
f.__name__ = 'f(x) -> (y'
exported = export.export(jax.jit(f))(np.ones(2, 'f'), None, scale=np.float32(1))
open(file, 'wb').write(exported.serialize())"#;
    let export = tempfile::NamedTempFile::new().unwrap();
    in_jax(EXPORT, export.path());
    let program = compiled(&Module::load(&export).unwrap(), &[&[&[2], &[]]]);
    let (x, keywords) = (Array::from([1f32, 2.0]), Nested::from_paths([("scale", 3f32.into())]));
    let [want, got] = [export, program].map(|file| {
        let model = Model::load(file).unwrap();
        says(model.call(&(x.clone(), Nested::None)), &["should be"]);
        model.call(&(x.clone(), Nested::None, keywords.clone())).unwrap()
    });
    assert_close(&got.leaves()[1], &(x * 3));
    assert_eq!(format!("{got:?}"), format!("{want:?}"));
}

#[test]
fn a_lowered_module_supplies_its_captures_everywhere() -> tracelo::Result<()> {
    let (weights, x) = (Seeded(1).array(&[40, 40]), Seeded(2).array(&[1, 40]));
    let layer = jit(|x: Array| x.matmul(&weights));
    let (module, want, options) = (layer.lower(&x)?, layer.call(x.clone())?, CompileOptions::default());
    assert_eq!((module.captures().len(), module.input_types("main")?.len()), (1, 1));
    assert_eq!(module.entry_points(), [("main", 1)]);

    let executable = Executable::compile(&module, &options)?;
    assert_close(&executable.call(vec![x.clone()])?[0], &want);
    says(executable.call(vec![]), &["takes 1 input(s), but was given 0"]);
    assert_close(&module.call(std::slice::from_ref(&x))[0], &want);
    assert_close(&module.vmap(1)?.call(&[x.reshape([1, 1, 40])])[0].get(0), &want);
    assert_close(&module.grad()?.call(&[x.clone(), x.clone()])[0], &x.matmul(&weights.t()));

    let [saved, exported] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
    module.save(&saved)?;
    module.save_exported(&exported, &ExportOptions::default())?;
    for file in [compiled(&Module::load(&saved)?, &[&[&[1, 40]]]), saved, exported] {
        let model = Model::load(file)?;
        assert_eq!(model.to_string(), "main(f32[1,40]) -> (f32[1,40])");
        assert_close(&model.call(&x)?.leaf("0"), &want);
    }
    Ok(())
}

#[test]
fn jax_calls_and_differentiates_what_was_traced_here() {
    const COMPARE: &str = "
def predict(layer, x):
    y = jnp.tanh(x @ layer['kernel'] + layer['bias']) + np.float32([0.5, -1])
    return {'y': y, 'centred': (y - y.mean(0)).ravel()}
ours, rng = export.deserialize(bytearray(open(file, 'rb').read())), np.random.default_rng(0)
for batch in (1, 7):
    arguments = {'kernel': rng.random((3, 2), 'f'), 'bias': rng.random(2, 'f')}, rng.random((batch, 3), 'f')
    loss = lambda f: lambda *arguments: sum((leaf**3).sum() for leaf in f(*arguments).values())
    got, want = ((f(*arguments), jax.grad(loss(f), (0, 1))(*arguments)) for f in (ours.call, predict))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5, rtol=1e-5, strict=True), got, want)";
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, exported_layer()).unwrap();
    in_jax(COMPARE, file.path());
}

#[test]
fn a_pseudo_inverse_is_exported_for_any_number_of_rows() {
    let like = placeholder((Extent::symbol("rows", 2..).unwrap(), 2), DType::F32);
    let file = jit(|a: Array| linalg::pinv(&a)).export(&like, &ExportOptions::default()).unwrap();
    let a = Seeded(5).array(&[9, 2]);
    let product = Module::parse("pinv", file).unwrap().call(std::slice::from_ref(&a))[0].matmul(&a);
    assert!((product - eye(2, DType::F32)).abs().max(..).item::<f32>().unwrap() < 1e-5);
}

#[test]
fn factorizations_are_exported_for_any_batch() {
    const COMPARE: &str = "
def spectra(a, w):
    return jnp.linalg.inv(a).sum(-1) + jnp.linalg.svdvals(a) + jnp.linalg.eigvalsh(a) * jnp.linalg.qr(w)[1][0]
ours, rng = export.deserialize(bytearray(open(file, 'rb').read())), np.random.default_rng(0)
for batch in (1, 5):
    a, w = rng.random((batch, 3, 3), 'f') + np.diag(np.float32([2, 4, 6])), rng.random((3, 3), 'f')
    got, want = ((f(a, w), jax.grad(lambda a: f(a, w).sum())(a)) for f in (ours.call, spectra))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4, strict=True), got, want)";
    let function = jit(|(a, w): (Array, Array)| {
        linalg::inv(&a).sum(-1) + linalg::svdvals(&a) + linalg::eigvalsh(&a) * linalg::qr(&w).1.get(0)
    });
    let (a, w) = (Seeded(3).array(&[5, 3, 3]) + 4 * eye(3, DType::F32), Seeded(4).array(&[3, 3]));
    for lapack in [false, true] {
        let (file, mut options) =
            (tempfile::NamedTempFile::new().unwrap(), ExportOptions::default().batched(0));
        options.lapack = lapack;
        std::fs::write(&file, function.export(&(a.clone(), w.clone()), &options).unwrap()).unwrap();
        in_jax(COMPARE, file.path());

        let module = Module::load(&file).unwrap();
        assert_eq!(module.to_string().contains("@lapack_"), lapack);
        let found = module.call(&[a.clone(), w.clone()]).remove(0);
        let difference = found - function.call((a.clone(), w.clone())).unwrap();
        assert!(difference.abs().max(..).item::<f32>().unwrap() < 1e-5);
        let fixed = module.with_shapes("main", &[a.shape(), w.shape()]).unwrap();
        let optimized =
            Executable::compile(&fixed, &Default::default()).unwrap().dump(tracelo::Stage::Optimized);
        let optimized = optimized.unwrap();
        for routine in ["getrf", "gesdd", "syevd", "geqrf"] {
            assert!(optimized.contains(&format!("routine = \"{routine}")), "{routine} in {optimized}");
        }
    }
}

#[test]
fn a_least_squares_fit_is_exported_for_any_number_of_rows() {
    const COMPARE: &str = "
ours, rng = export.deserialize(bytearray(open(file, 'rb').read())), np.random.default_rng(0)
for rows in (3, 4, 40):
    a, y = rng.random((rows, 3), 'f') + np.eye(rows, 3, dtype='f'), rng.random((rows, 1), 'f')
    np.testing.assert_allclose(ours.call(a, y), np.linalg.lstsq(a, y)[0], atol=1e-4)";
    let fit = jit(|(a, y): (Array, Array)| {
        let (u, values, vh) = linalg::svd_thin(&a);
        (vh.t() / values).matmul(&u.t().matmul(&y))
    });
    let (file, rows) = (tempfile::NamedTempFile::new().unwrap(), Extent::symbol("rows", 3..).unwrap());
    let like = |columns: usize| placeholder((rows, columns), DType::F32);
    let saved = fit.export(&(like(3), like(1)), &ExportOptions::default()).unwrap();
    std::fs::write(&file, saved).unwrap();
    in_jax(COMPARE, file.path());
}

/// These are what `tracelo export` has written for `erf(x @ [[1, 2], [3, 4]])`, the last two in JAX's formats 3 and 13.
/// Never write them again.
#[test]
fn files_that_an_earlier_release_wrote_still_run() {
    for name in ["artifact-1.15.0.mlirbc", "exported-v1.jax", "exported-v2.jax"] {
        let model = Model::load(in_project("tests/fixtures").join(name)).unwrap();
        let result = model.call(&Array::from([[0.5f32, 0.0], [-0.25, 0.0]])).unwrap();
        let erf = Array::from([[0.520_499_9f32, 0.842_700_8], [-0.276_326_4, -0.520_499_9]]);
        assert_close(&result.leaves()[0], &erf);
    }
}

fn artifact() -> Vec<u8> {
    std::fs::read(in_project("tests/fixtures/artifact-1.15.0.mlirbc")).unwrap()
}

#[test]
fn a_newer_version_is_named_beside_ours() {
    let mut newer = artifact();
    let version = newer.windows(6).position(|bytes| bytes == b"1.15.0").unwrap();
    newer[version..][..6].copy_from_slice(b"1.99.0");
    says(Module::parse("newer", newer), &["1.99.0", "1.27.0"]);
}

#[test]
fn a_truncated_file_is_an_error() {
    for whole in [artifact(), exported_layer()] {
        // A flatbuffer may end in padding, and an empty file is an empty module.
        for length in (1..whole.len() - 8).step_by(7) {
            assert!(Module::parse("cut", &whole[..length]).is_err(), "{length} bytes were accepted");
        }
    }
}

#[test]
fn a_corrupt_file_is_an_error_or_a_module_that_prints() {
    let files = [artifact(), exported_layer()];
    for_all(2000, |choices| {
        let mut bytes = choices.pick(&files);
        for _ in 0..=choices.below(3) {
            let position = choices.below(bytes.len());
            bytes[position] = choices.below(256) as u8;
        }
        match Module::parse("corrupt", bytes) {
            Ok(module) => assert!(module.to_string().contains("module")),
            Err(error) => assert_ne!(error.kind(), tracelo::ErrorKind::Internal, "{error}"),
        }
    });
}
