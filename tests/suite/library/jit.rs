use std::hash::{Hash, Hasher};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tracelo::prelude::*;
use tracelo::{CompileOptions, Executable, Stage, TextOptions};

use crate::support::says;

#[test]
fn a_function_is_traced_once_for_each_argument_type() {
    let traces = AtomicUsize::new(0);
    let double = jit(|x: Array| (traces.fetch_add(1, Ordering::Relaxed), x * 2).1);
    for x in [Array::from([1, 2]), Array::from([3, 4]), Array::from([1, 2, 3]), Array::from([5, 6])] {
        assert_eq!(
            double.call(x.clone()).unwrap().to_vec::<i32>().unwrap(),
            (&x + &x).to_vec::<i32>().unwrap()
        );
    }
    assert_eq!(traces.into_inner(), 2);
}

#[test]
fn compiled_functions_take_only_their_own_types() {
    let compiled = jit(|x: Array| x.sin()).compile(&Array::from([0f32; 2])).unwrap();
    assert_eq!(compiled.call(Array::from([0f32; 2])).unwrap().to_vec::<f32>().unwrap(), [0.0; 2]);
    assert!(compiled.call(Array::from([0f32; 3])).unwrap_err().to_string().contains("f32[3]"));
    assert_eq!(compiled.executable().interpreted_steps(), 0);
}

#[test]
fn the_users_lines_survive_grad_and_vmap() {
    let (line, function) = (line!(), |x: &Array| nn::gelu(x));
    let lowered = jit(|x: Array| vmap(grad(function))(&x)).lower(&ones(3, DType::F32)).unwrap();
    let mut options = TextOptions::default();
    options.locations = true;
    let text = lowered.to_text(options).unwrap();
    let tanh = text.lines().find(|op| op.contains("stablehlo.tanh")).unwrap();
    assert!(tanh.contains(&format!("{:?}:{line}:", file!())), "{tanh}");
    assert!(!text.contains("src/frontend"), "{text}");
}

#[test]
fn only_the_traced_stage_has_tracelo_ops() {
    let function = jit(|x: Array| checkpoint(|x: &Array| stop_gradient(x).sin())(&x));
    let compiled = function.compile(&ones(3, DType::F32)).unwrap();
    assert!(compiled.executable().dump(Stage::Traced).unwrap().contains("tracelo.checkpoint"));
    assert!(!compiled.executable().dump(Stage::StableHlo).unwrap().contains("tracelo."));
}

#[test]
fn a_checkpoint_is_computed_again_behind_a_barrier() {
    let gradient = jit(|x: Array| value_and_grad(checkpoint(|x: &Array| x.exp().exp()))(&x));
    let text = gradient.lower(&1f32.into()).unwrap().to_string();
    assert_eq!(text.matches("stablehlo.exponential").count(), 4, "{text}");
    assert!(text.contains("optimization_barrier"));
}

#[test]
fn programs_do_not_grow_with_captured_arrays_or_trip_counts() {
    let size = |count: usize| {
        let table = Array::from((0..count as u32).map(f64::from).collect::<Vec<_>>());
        let function = jit(|x: Array| {
            grad(|x: &Array| scan(x.clone(), &table, |x, t| (x + t, ())).0)(&x) + table.max(..)
        });
        assert_eq!(function.call(1.0.into()).unwrap().item::<f64>().unwrap(), count as f64);
        let lowered = function.lower(&1.0.into()).unwrap();
        assert_eq!(lowered.captures().len(), 1);
        lowered.to_string().replace(&count.to_string(), "").replace(&(count - 1).to_string(), "").len()
    };
    assert_eq!(size(1_000), size(1_000_000));
}

#[test]
fn donation_reuses_memory_that_nothing_else_holds() {
    let update = jit(|(cache, row): (Array, Array)| cache.at(3).set(row)).donate(0);
    let (cache, row) = (zeros([64, 64], DType::F32), ones(64, DType::F32));
    let first = update.call((cache.clone(), row.clone())).unwrap();
    assert_eq!(cache.sum(..).item::<f32>().unwrap(), 0.0);
    let address = first.as_slice::<f32>().unwrap().as_ptr();
    let second = update.call((first, row * 2)).unwrap();
    assert_eq!(second.as_slice::<f32>().unwrap().as_ptr(), address);
    assert_eq!(second.sum(..).item::<f32>().unwrap(), 128.0);
    assert!(jit(|x: Array| x).donate(1).call(cache).is_err());
}

#[test]
fn derivatives_nest_to_any_order() {
    fn derivative(order: usize, x: &Array) -> Array {
        match order {
            0 => fori_loop(0, 2, x.clone(), |_, y| y * x).powi(2),
            _ if order.is_multiple_of(2) => jvp(|x| derivative(order - 1, x), x, &x.ones_like()).1,
            _ => grad(|x| derivative(order - 1, x))(x),
        }
    }
    assert_eq!(derivative(5, &2.0.into()).item::<f64>().unwrap(), 1440.0);
}

#[test]
fn a_long_chain_needs_no_deep_stack() {
    let chain = |x: &Array| (0..50_000).fold(x.clone(), |x, _| x.sin() * &x);
    let trace = move || jit(|x: Array| grad(chain)(&x)).trace(&1f32.into()).map(drop);
    std::thread::Builder::new().stack_size(256 << 10).spawn(trace).unwrap().join().unwrap().unwrap();
}

#[test]
fn many_threads_trace_compile_and_run_at_once() {
    fn is_shareable<T: Send + Sync>() {}
    is_shareable::<(Array, Executable, tracelo::Specialized<Array, Array>, tracelo::Error)>();
    let total = jit(|x: Array| grad(|x: &Array| x.square().sum(..))(&x).sum(..));
    std::thread::scope(|scope| {
        for thread in 0..6 {
            let total = &total;
            scope.spawn(move || {
                for size in 1..4 {
                    let result = total.call(full(size, thread, DType::F32)).unwrap();
                    assert_eq!(result.item::<f32>().unwrap(), (2 * size * thread) as f32);
                }
            });
        }
    });
}

#[test]
fn the_dump_variable_writes_every_stage_of_a_users_program() {
    let folder = tempfile::tempdir().unwrap();
    let mut program = std::process::Command::new(std::env::current_exe().unwrap());
    program.arg("compiled_functions_take_only_their_own_types").env("TRACELO_DUMP", folder.path());
    assert!(program.output().unwrap().status.success());
    let stages = folder.path().read_dir().unwrap().next().unwrap().unwrap().path();
    let stage = |name: &str| std::fs::read_to_string(stages.join(name)).unwrap();
    assert!(stage("0-traced.mlir").contains(file!()) && stage("1-stablehlo.mlir").contains("stablehlo.sine"));
    assert!(
        ["2-plan.txt", "3-kernels.mlir", "4-llvm.ll", "5-asm.s"].iter().all(|name| !stage(name).is_empty())
    );
}

#[test]
fn later_options_keep_the_earlier_ones_that_they_do_not_set() {
    let (mut first, mut second) = (CompileOptions::default(), CompileOptions::default());
    (first.debug_nans, second.threads) = (true, Some(1));
    let update = jit(|cache: Array| cache.at(3).set(1)).donate(0).with_options(second.clone());
    let cache = update.call(zeros([64, 64], DType::F32)).unwrap();
    let address = cache.as_slice::<f32>().unwrap().as_ptr();
    assert_eq!(update.call(cache).unwrap().as_slice::<f32>().unwrap().as_ptr(), address);

    says(jit(|x: Array| x.log()).with_options(first).with_options(second).call((-1f32).into()), &["NaN"]);
}

#[test]
fn the_trace_that_was_used_longest_ago_is_forgotten() {
    let (traces, mut options) = (AtomicUsize::new(0), CompileOptions::default());
    options.cached_traces = 2;
    let counted = jit(|x: Array| (traces.fetch_add(1, Ordering::Relaxed), x).1).with_options(options);
    for (size, count) in [(1, 1), (2, 2), (1, 2), (3, 3), (1, 3), (2, 4)] {
        counted.trace(&ones(size, DType::F32)).unwrap();
        assert_eq!(traces.load(Ordering::Relaxed), count);
    }
}

#[test]
fn code_for_frozen_weights_goes_when_they_do() {
    // The callback is part of the code, so its share of `witness` shows whether the code lives.
    let witness = Arc::new(());
    let layer = jit(|(w, x): (Array, Array)| {
        let held = witness.clone();
        let copy = move |x: &Array| Ok((held.clone(), x.clone()).1);
        (pure_callback(copy, &x, &x) * &w, w)
    });
    let weights = tracelo::freeze(Array::from([2f32, 3.0]));
    let (y, _) = layer.call((weights.clone(), ones(2, DType::F32))).unwrap();
    assert_eq!(y.to_vec::<f32>().unwrap(), [2.0, 3.0]);
    assert_eq!(Arc::strong_count(&witness), 2);
    drop(weights);
    assert_eq!(Arc::strong_count(&witness), 1);
}

/// A setting whose `Hash` skips the rate, which `Hash` is allowed to do.
#[derive(Clone, PartialEq)]
struct Setting<Name> {
    name: Name,
    rate: f32,
}

impl<Name: Hash> Hash for Setting<Name> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

#[test]
fn settings_that_hash_the_same_are_told_apart_also_if_they_borrow_or_stay_on_their_thread() {
    #[derive(Tree)]
    struct Local(Array, #[tree(static)] Setting<Rc<str>>);
    #[derive(Tree)]
    struct Referring<'a>(Array, #[tree(static)] &'a [Setting<u8>]);
    #[derive(Tree)]
    struct Borrowing<'a>(Array, #[tree(static)] Setting<&'a str>);

    let (traces, one) = (AtomicUsize::new(0), || Array::from(1f32));
    let scaled = |x: Array, rate: f32| (traces.fetch_add(1, Ordering::Relaxed), x * rate).1;
    let lists = [2.0, 3.0, 2.0].map(|rate| [Setting { name: 0, rate }]);
    let local = jit(|it: Local| scaled(it.0, it.1.rate));
    let referring = jit(|it: Referring| scaled(it.0, it.1[0].rate));
    let borrowing = jit(|it: Borrowing| scaled(it.0, it.1.rate));
    for list in &lists {
        let rate = list[0].rate;
        let results = [
            local.call(Local(one(), Setting { name: "sgd".into(), rate })),
            referring.call(Referring(one(), list)),
            borrowing.call(Borrowing(one(), Setting { name: "sgd", rate })),
        ];
        assert_eq!(results.map(|it| it.unwrap().item::<f32>().unwrap()), [rate; 3]);
    }
    assert_eq!(traces.load(Ordering::Relaxed), 2 + 2 + 2);
    let borrowed = |rate| Borrowing(one(), Setting { name: "sgd", rate });
    let compiled = borrowing.compile(&borrowed(2.0)).unwrap();
    assert_eq!(compiled.call(borrowed(2.0)).unwrap().item::<f32>().unwrap(), 2.0);
    says(compiled.call(borrowed(3.0)), &["another argument"]);

    says(cond(false, || borrowed(2.0), || borrowed(3.0)).0.check(), &["another structure"]);
    says(fori_loop(0, 2, borrowed(2.0), |_, _| borrowed(3.0)).0.check(), &["another structure"]);
    let doubled = |it: Borrowing<'static>| Borrowing(it.0 * it.1.rate, it.1);
    let looped = fori_loop(0, 3, borrowed(2.0), |_, it| cond(true, || doubled(it), || borrowed(2.0)));
    assert_eq!(looped.0.item::<f32>().unwrap(), 8.0);
}

#[test]
fn a_setting_that_holds_a_nan_never_stands_for_another() {
    #[derive(Tree)]
    struct Owning(Array, #[tree(static)] Setting<u8>);
    #[derive(Tree)]
    struct Borrowing<'a>(Array, #[tree(static)] Setting<&'a str>);
    #[derive(Tree)]
    struct ByBits(Array, #[tree(static)] tree::StaticFloat);

    fn check<T: Tree>(make: impl Fn() -> T, is_refused: bool) {
        let double = jit(|it: T| &it.leaves()[0] * 2);
        assert_eq!(double.call(make()).unwrap().item::<f32>().unwrap(), 2.0);
        assert_eq!(make().zip_map(&make(), |x, y| x + y).leaves()[0].item::<f32>().unwrap(), 2.0);
        let first = |it: T| it.leaves()[0].item::<f32>();
        for outcome in [
            double.compile(&make()).unwrap().call(make()).and_then(|it| (it / 2).item()),
            first(cond(false, &make, &make)),
            first(fori_loop(0, 2, make(), |_, _| make())),
        ] {
            if is_refused {
                says(outcome, &["NaN", "StaticFloat"]);
            } else {
                assert_eq!(outcome.unwrap(), 1.0);
            }
        }
    }
    check(|| Owning(1f32.into(), Setting { name: 0, rate: f32::NAN }), true);
    check(|| Borrowing(1f32.into(), Setting { name: "sgd", rate: f32::NAN }), true);
    check(|| ByBits(1f32.into(), f64::NAN.into()), false);
}

/// A setting whose `Hash` skips the power, which `Hash` is allowed to do.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Power(i32);

impl Hash for Power {
    fn hash<H: Hasher>(&self, state: &mut H) {
        "power".hash(state);
    }
}

#[test]
fn map_keys_that_hash_the_same_are_told_apart() {
    use std::collections::{BTreeMap, HashMap};

    let (traces, two) = (AtomicUsize::new(0), || Array::from(2f32));
    let raise = jit(|maps: Vec<HashMap<Power, Array>>| {
        traces.fetch_add(1, Ordering::Relaxed);
        maps[0].iter().map(|(key, x)| (key.clone(), x.powi(key.0))).collect::<BTreeMap<_, _>>()
    });
    let maps = |power| vec![HashMap::from([(Power(power), two())])];
    for (power, expected) in [(2, 4.0), (3, 8.0), (2, 4.0), (3, 8.0)] {
        assert_eq!(raise.call(maps(power)).unwrap()[&Power(power)].item::<f32>().unwrap(), expected);
    }
    assert_eq!(traces.load(Ordering::Relaxed), 2);
    says(raise.compile(&maps(2)).unwrap().call(maps(3)), &["another argument"]);
    says(maps(2).zip_map(&maps(3), |x, y| x + y).leaves()[0].check(), &["differ in structure"]);

    let both = BTreeMap::from([(Power(1), two()), (Power(2), two())]);
    let first = jit(|map: BTreeMap<Power, Array>| map.leaves().remove(0));
    says(first.export(&both, &Default::default()), &["both named \"power\""]);
    let file = first.export(&BTreeMap::from([(Power(1), two())]), &Default::default()).unwrap();
    let model = tracelo::Model::new(tracelo::Module::parse("first", file).unwrap(), &Default::default());
    says(model.unwrap().call(&both), &["both named \"power\""]);
}

#[test]
fn map_keys_that_borrow_keep_their_traces() {
    let traces = AtomicUsize::new(0);
    let length = jit(|map: std::collections::BTreeMap<&str, Array>| {
        traces.fetch_add(1, Ordering::Relaxed);
        map.iter().map(|(key, x)| x * key.len()).next().unwrap()
    });
    let names = ["a", "bb", "a"].map(String::from);
    for name in &names {
        let found = length.call([(name.as_str(), Array::from(1))].into()).unwrap();
        assert_eq!(found.item::<i32>().unwrap(), name.len() as i32);
    }
    assert_eq!(traces.load(Ordering::Relaxed), 2);
}
