//! Rust functions that are traced once, with symbolic extents. `ops::symbolic` checks each function of the library so.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tracelo::kernels::{Int4Blocks, Int8Channels};
use tracelo::prelude::*;
use tracelo::{AheadOfTime, CompileOptions, Engine, ExportOptions, Module};
use tracelo_runtime::{Array as Plain, Program};

use crate::library::models::in_jax;
use crate::support::{Seeded, says};

#[track_caller]
fn assert_close(found: &Array, expected: &Array) {
    let tolerance = if found.dtype() == DType::F64 { 1e-9 } else { 1e-4 };
    assert_eq!(found.shape(), expected.shape());
    assert!(
        np::allclose(found, expected, tolerance, tolerance).item::<bool>().unwrap(),
        "{found} is not {expected}"
    );
}

fn symbols(least: usize) -> [Extent; 2] {
    [("batch", 5), ("length", 40)].map(|(name, most)| Extent::symbol(name, least..=most).unwrap())
}

/// Compares one plan for `f32[batch,length,4]`, and the interpreter on the same trace, with a trace for each shape.
#[track_caller]
fn agrees(least: usize, function: impl Fn(&Array) -> Array) {
    let [batch, length] = symbols(least);
    let both = |x: Array| (function(&x), grad(|x: &Array| function(x).sin().sum(..))(&x));
    let mut interpreted = CompileOptions::default();
    interpreted.engine = Engine::Interpreter;
    for options in [CompileOptions::default(), interpreted.clone()] {
        let any =
            jit(both).with_options(options).compile(&placeholder((batch, length, 4), DType::F64)).unwrap();
        for shape in [[least, 7], [3, least], [1, 1], [2, 2], [3, 9], [5, 40]]
            .into_iter()
            .filter(|it| it.iter().all(|&it| it >= least))
        {
            let x = Seeded(1).array(&[shape[0], shape[1], 4]).astype(DType::F64);
            let (found, expected) =
                (any.call(x.clone()).unwrap(), jit(both).with_options(interpreted.clone()).call(x).unwrap());
            assert_close(&found.0, &expected.0);
            assert_close(&found.1, &expected.1);
        }
    }
}

#[test]
fn slices_follow_pythons_rules_at_every_size() {
    agrees(0, |x| x.get((.., 2..)) - x.get((.., Slice::new(1, -1))) * x.get((.., ..-2)));
    agrees(0, |x| concatenate([x.get((.., 8..)), x.get((.., ..8))], 1) * x);
    agrees(0, |x| x.get((Slice::from(..).step(-2), Slice::from(1..).step(3))));
    agrees(1, |x| x.at((.., -3..)).mul(x.get((-1, x.extent(1) - 1))).roll(3, 1));
}

#[test]
fn extents_are_shapes_and_operands() {
    agrees(0, |x| {
        (x.cumsum(1).reshape((2 * x.extent(1), x.extent(0), 2)) * x.extent(1)).reshape(-1)
            + arange(..x.ravel().extent(0))
    });
    agrees(0, |x| vmap(|row: &Array| row.sin() * row.sum(0))(x));
    agrees(1, |x| vmap(|row: &Array| row.get(row.get((.., 0)).argsort(0)))(x));
    agrees(1, |x| (x - x.mean(KeepDims([0, 1]))) * x.argmax([0, 1]) + x.prod(KeepDims(1)));
    agrees(1, |x| {
        x * random::normal(&random::key(3), x.extents(), DType::F64)
            + Seeded(2).array(&[40, 4]).get(..x.extent(1))
    });
}

#[test]
fn loops_and_windows_run_along_a_symbolic_axis() {
    agrees(1, |x| {
        Scan::new().reverse().run(x.get((.., 0)), &x.swapaxes(0, 1), |h, row| ((&h * row).tanh(), h)).1
    });
    agrees(1, |x| fori_loop(0, x.extent(0), x.clone(), |_, x| x.sin()));
    agrees(1, |x| x.conv(&Seeded(2).array(&[3, 4, 2]), &Conv::new().strides(2).padding(Padding::Same)));
    agrees(2, |x| x.max_pool(&Pool::new([1, 2, 1])) + x.avg_pool(&Pool::new([1, 2, 1])));
}

#[test]
fn a_decoder_is_traced_and_compiled_once_for_every_prompt() {
    let mut layer =
        nn::GroupedQueryAttention::new(&random::key(0), 32, 4, 2).with_rotary(nn::Rotary::new(8, 1e4));
    layer.query.weight = Int8Channels::quantize(&layer.query.weight, 0);
    layer.output.weight = Int4Blocks::quantize(&layer.output.weight, 8);
    let traces = AtomicUsize::new(0);
    let decode = |(x, mut cache): (Array, nn::KeyValueCache)| {
        traces.fetch_add(1, Relaxed);
        (layer.decode(&x, &mut cache, nn::Attention::new()), cache)
    };
    let (mut cache, x) = (layer.cache((), 300, DType::F32), Seeded(1).array(&[40, 32]));
    let like = (placeholder((symbols(1)[1], 32), DType::F32), cache.clone());
    let step = jit(decode).donate(1).compile(&like).unwrap();
    let whole = layer.apply(&x, nn::Attention::new().causal());
    for part in [0..17, 17..18, 18..40] {
        let y;
        (y, cache) = step.call((x.get(part.clone()), cache)).unwrap();
        assert_close(&y, &whole.get(part));
    }
    assert_eq!((traces.into_inner(), step.executable().compiled_shapes()), (1, 1));
    says(step.call((ones([41, 32], DType::F32), cache.clone())), &["length is 41", "at most 40"]);
    says(step.call((ones([4, 31], DType::F32), cache)), &["f32[length,32]"]);
}

#[test]
fn a_trace_is_compiled_into_a_file_with_its_bounds() {
    let ([batch, length], table) = (symbols(1), Seeded(1).array(&[40, 64]));
    let lookup = jit(|ids: Array| (table.get(&ids) + table.get(..length)).mean(1));
    let mut file = AheadOfTime::default();
    file.add_traced("main", &lookup.trace(&placeholder([batch, length], DType::I32)).unwrap()).unwrap();
    let program = Program::from_bytes(&file.to_bytes().unwrap(), &Default::default()).unwrap();
    assert_eq!(program.entries()[0].bounds(), [("batch", 1..=5), ("length", 1..=40)]);
    let found = program.call("main", vec![Plain::new(&[1, 2], vec![7, 3]).unwrap()]).unwrap();
    let expected = (table.get(7) + table.get(3) + table.get(0) + table.get(1)) / 2;
    assert_close(&Array::from(found[0].as_slice::<f32>().unwrap()), &expected);
}

#[test]
fn jax_calls_and_differentiates_an_export_with_two_symbols() {
    const COMPARE: &str = "
def function(x):
    mixed = jax.nn.dot_product_attention(*[x[:, :, None]] * 3, is_causal=True)[:, :, 0]
    states = jax.lax.scan(lambda h, row: (jnp.tanh(h + row), h), x[:, 0], mixed.swapaxes(0, 1))[1]
    return jax.scipy.special.erf(jnp.cumsum(states, 0)[::2]).reshape(-1), x[:, :3].mean(1)
ours, rng = export.deserialize(bytearray(open(file, 'rb').read())), np.random.default_rng(0)
assert str(ours.in_avals[0]) == 'float32[batch,length,4]'
loss = lambda f: lambda x: sum(jnp.sin(y).sum() for y in f(x))
for shape in [(1, 1, 4), (3, 8, 4), (2, 5, 4)]:
    x = rng.random(shape, 'f')
    got, want = ((f(x), jax.grad(loss(f))(x)) for f in (ours.call, function))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4, strict=True), got, want)";
    let function = jit(|x: Array| {
        let heads = x.expand_dims(2);
        let mixed = nn::Attention::new().causal().apply(&heads, &heads, &heads).squeeze(2);
        let states = scan(x.get((.., 0)), &mixed.swapaxes(0, 1), |h, row| ((&h + row).tanh(), h)).1;
        (states.cumsum(0).get(Slice::from(..).step(2)).erf().ravel(), x.get((.., ..3)).mean(1))
    });
    let [batch, length] = ["batch", "length"].map(|name| Extent::symbol(name, 1..).unwrap());
    let bytes = function.export(&placeholder((batch, length, 4), DType::F32), &ExportOptions::default());
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes.unwrap()).unwrap();
    in_jax(COMPARE, file.path());
}

#[test]
fn an_export_is_called_and_differentiated_on_symbolic_extents() {
    let inner = |x: &Array| concatenate([x.sin() * stop_gradient(x), x.mean(KeepDims(0))], 0);
    let like = placeholder((Extent::symbol("rows", 1..).unwrap(), 4), DType::F64);
    let bytes = jit(|x: Array| inner(&x)).export(&like, &ExportOptions::default()).unwrap();
    let module = Module::parse("inner", bytes).unwrap();
    agrees(1, |x| module.call(&[x.reshape([-1, 4])])[0].get(1..).reshape(x.extents()) * x);
}

#[test]
fn what_cannot_be_symbolic_is_refused_by_name() {
    let ([batch, length], other) = (symbols(0), Extent::symbol("batch", 1..=9).unwrap());
    let refused = |function: &dyn Fn(Array) -> Array, words: &[&str]| {
        says(jit(function).compile(&placeholder(batch, DType::F32)), words);
    };
    refused(&|x| x + zeros(length, DType::F32), &["f32[batch], f32[length] do not broadcast"]);
    refused(&|x| x * length, &["do not say what the extent length is"]);
    refused(&|x| x.get(batch - 1), &["batch - 1 may be negative"]);
    refused(&|x| fft::fft(&x, 0), &["batch is symbolic"]);
    refused(&|x| pure_callback(|x: &Array| Ok(x.clone()), &x, &x), &["cannot have a symbolic extent"]);
    let twins = [batch, other].map(|extent| placeholder(extent, DType::F32));
    says(jit(|x: [Array; 2]| x).compile(&twins), &["two symbolic extents have the name batch"]);
    says(zeros(batch, DType::F32).check(), &["outside a traced function"]);
    says(Extent::symbol("2x", 1..), &["identifier"]);
    says(Extent::symbol("n", 3..3), &["must have a value"]);
}

#[test]
fn entry_points_of_one_name_each_match_their_own_input_names() {
    let mut file = AheadOfTime::default();
    for (names, length) in [(["a", "b"], 1), (["b", "c"], 2)] {
        let like: std::collections::BTreeMap<_, _> =
            names.map(|name| (name.to_owned(), ones(length, DType::F32))).into();
        let gap = jit(|x: std::collections::BTreeMap<String, Array>| &x[names[0]] - &x[names[1]]);
        let module = Module::parse("gap", gap.export(&like, &ExportOptions::default()).unwrap()).unwrap();
        file.add("gap", &module, &CompileOptions::default()).unwrap();
    }
    let program = Program::from_bytes(&file.to_bytes().unwrap(), &Default::default()).unwrap();
    let pair = |value: f32| Plain::new(&[2], vec![value; 2]).unwrap();
    let found = program.call_named("gap", [("c", pair(1.0)), ("b", pair(5.0))]).unwrap();
    assert_eq!(found["0"].as_slice::<f32>().unwrap(), [4.0; 2]);
    says(program.call_named("gap", [("a", pair(1.0)), ("b", pair(5.0))]), &["should be f32[1]"]);
}

#[test]
fn a_call_fails_wherever_a_trace_for_its_shapes_would() {
    type Case = (fn(&Array) -> Array, usize, usize);
    let cases: [Case; 12] = [
        (|x| x.at(5).set(0.0), 5, 6),
        (|x| x.at(-5).set(0.0), 4, 5),
        (|x| arange(..5).at(x.extent(0)).set(9), 5, 4),
        (|x| grad(|x: &Array| x.get(7) * 2.0)(x), 7, 8),
        (|x| grad(|x: &Array| lax::dynamic_slice(x, [0], 4).sum(..))(x), 3, 4),
        (|x| (x.reshape((-1, 2)), x.clone()).1, 3, 4),
        (|x| (x.top_k(3), x.clone()).1, 2, 3),
        (|x| (zeros(x.extent(0) - 3, DType::F32), x.clone()).1, 1, 3),
        (|x| scan_steps(x.sum(..), x.extent(0) - 5, |sum| (sum + 1.0, ())).0, 4, 5),
        (|x| x.astype(DType::I8).lt(x.extent(0) * 10), 13, 12),
        (|x| x.argmax(0), 0, 1),
        (|x| x.split::<2>(0).iter().fold(1.into(), |product, half| product * half), 5, 6),
    ];
    for (number, (function, refused, taken)) in cases.into_iter().enumerate() {
        let ([refused, taken], inner) =
            ([refused, taken].map(|n| Seeded(0).array(&[n])), jit(|x: Array| function(&x)));
        assert!(inner.call(refused.clone()).is_err(), "case {number}");
        for length in [Extent::symbol("n", 0..=20), Extent::symbol("n", 0..)] {
            let any = placeholder(length.unwrap(), DType::F32);
            // The outer function meets a trace that is already there, and must take over its assumptions.
            inner.trace(&any).unwrap();
            let outer = jit(|x: Array| inner.apply(x));
            let exported =
                Module::parse("export", outer.export(&any, &ExportOptions::default()).unwrap()).unwrap();
            let (compiled, loaded) = (
                outer.compile(&any).unwrap(),
                tracelo::Executable::compile(&exported, &Default::default()).unwrap(),
            );
            assert!(
                compiled.call(refused.clone()).is_err() && loaded.call(vec![refused.clone()]).is_err(),
                "case {number}"
            );
            let expected = function(&taken).astype(DType::F32);
            assert_close(&compiled.call(taken.clone()).unwrap().astype(DType::F32), &expected);
            assert_close(&loaded.call(vec![taken.clone()]).unwrap()[0].astype(DType::F32), &expected);
        }
    }
    let any = placeholder(Extent::symbol("n", 0..).unwrap(), DType::F32);
    let compiled = jit(|x: Array| x.at(5).set(0.0)).compile(&any).unwrap();
    says(
        compiled.call(ones(3, DType::F32)),
        &["index 5 is out of range for axis 0 of f32[n], with n = 3", file!()],
    );
}

#[test]
fn a_symbol_is_solved_from_any_linear_extent_and_is_never_negative() -> tracelo::Result<()> {
    for past in [Extent::symbol("past", 0..=6)?, Extent::symbol("past", 0..)?] {
        let after = jit(|x: Array| x.sum(..) + past).compile(&placeholder(past + 2, DType::F32))?;
        assert_eq!(after.call(ones(5, DType::F32))?.item::<f32>()?, 8.0);
        says(after.call(ones(1, DType::F32)), &["past is -1", "at least 0"]);
        let room = jit(|x: Array| x.sum(..) * past).compile(&placeholder(12 - 2 * past, DType::F32))?;
        assert_eq!(room.call(ones(4, DType::F32))?.item::<f32>()?, 16.0);
        assert!(room.call(ones(5, DType::F32)).is_err() && room.call(ones(14, DType::F32)).is_err());
    }
    Ok(())
}

#[test]
fn strided_windows_may_be_flattened() {
    let kernel = Seeded(2).array(&[3, 4, 2]).astype(DType::F64);
    agrees(0, |x| x.conv(&kernel, &Conv::new().strides(2).dilation(2)).ravel().cos());
    agrees(1, |x| x.at((.., Slice::from(2..).step(2))).mul(2.0).tanh().ravel().cos());
    agrees(1, |x| concatenate([x, x], 1).reshape((x.extent(0), -1, 2, 4)).sum(2));
}

#[test]
fn a_pool_that_is_wider_than_its_input_has_a_gradient() {
    agrees(1, |x| x.max_pool(&Pool::new([1, 3, 1])));
}

#[test]
fn an_empty_axis_allows_lookups_only_if_there_are_none() -> tracelo::Result<()> {
    agrees(0, |x| x.roll(-5, 1) + x.roll(1, 0));
    agrees(0, |x| x.diagonal());
    agrees(1, |x| np::diagonal(x, -2, [0, 1]));
    let [places, table] = symbols(0).map(|extent| placeholder(extent, DType::I32));
    let lookup = jit(|(places, table): (Array, Array)| table.get(places)).compile(&(places, table))?;
    assert_eq!(lookup.call((arange(..0), arange(..0)))?.shape(), [0]);
    assert_eq!(lookup.call((arange(..3), arange(7..9)))?.to_vec::<i32>()?, [7, 8, 8]);
    says(lookup.call((arange(..2), arange(..0))), &["an empty axis has no element"]);
    Ok(())
}
