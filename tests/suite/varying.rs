//! Functions whose extents are known only in a call, and state that lasts between calls. `random_programs::symbolic` and
//! `oracle/varying_shapes.py` check the values of each op.

use tracelo::prelude::*;
use tracelo::{AheadOfTime, CompileOptions, Engine, Executable, Module, Stage};
use tracelo_runtime::{Array as Plain, Program};

use crate::random_programs::difference;
use crate::support::{Seeded, says};

const ROW_SUMS: &str = "func.func @main(%x: tensor<?x?xi32>) -> tensor<?xi32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %0 = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1]
    : (tensor<?x?xi32>, tensor<i32>) -> tensor<?xi32>
  return %0 : tensor<?xi32>
}";

fn module(text: &str) -> Module {
    Module::parse("varying.mlir", text).unwrap()
}

fn sums_rows(function: &Executable, [rows, columns]: [usize; 2]) {
    let sums = function.call(vec![ones([rows, columns], DType::I32)]).unwrap();
    assert_eq!(sums[0].to_vec::<i32>().unwrap(), vec![columns as i32; rows]);
}

#[test]
fn an_extent_past_its_bound_is_refused() {
    let options = CompileOptions::default().with_bound("arg0_dim0", 4);
    says(Executable::compile(&module(ROW_SUMS), &options), &["needs a bound for arg0_dim1"]);
    let function = Executable::compile(&module(ROW_SUMS), &options.with_bound("arg0_dim1", 9)).unwrap();
    [[4, 9], [0, 3], [2, 0]].into_iter().for_each(|shape| sums_rows(&function, shape));
    says(function.call(vec![ones([2, 10], DType::I32)]), &["arg0_dim1 is 10 in input 0", "at most 9"]);
    says(function.call(vec![ones([2], DType::I32)]), &["should be i32[arg0_dim0,arg0_dim1], but is i32[2]"]);
}

#[test]
fn a_function_that_keeps_meeting_new_shapes_stops_compiling_and_specializes_a_hot_one() {
    let function = Executable::compile(&module(ROW_SUMS), &Default::default()).unwrap();
    (1..200).for_each(|number| sums_rows(&function, [number % 7, number]));
    assert_eq!(function.compiled_shapes(), 5);
    says(function.call(vec![ones([2], DType::I32)]), &["i32[2]"]);
    (0..130).for_each(|_| sums_rows(&function, [3, 500]));
    assert_eq!(function.compiled_shapes(), 6);
    assert!(function.dump(Stage::Optimized).unwrap().contains("tensor<3x500xi32>"));
}

#[test]
fn a_function_that_needs_static_extents_is_compiled_for_each_shape() {
    let text = "func.func @main(%x: tensor<?x?xf32>) -> tensor<?x?xf32> {
      %0 = stablehlo.cholesky %x, lower = true : tensor<?x?xf32>
      return %0 : tensor<?x?xf32>
    }";
    let bounded = CompileOptions::default().with_bound("arg0_dim0", 9).with_bound("arg0_dim1", 9);
    says(Executable::compile(&module(text), &bounded), &["cholesky", "varies from call to call"]);
    let function = Executable::compile(&module(text), &Default::default()).unwrap();
    for order in 1..8 {
        let root = function.call(vec![eye(order, DType::F32) * 4.0]).unwrap().remove(0);
        assert_eq!(root.sum(..).item::<f32>().unwrap(), 2.0 * order as f32);
    }
}

#[test]
fn extents_may_depend_on_data() {
    let text = "func.func @main(%x: tensor<6x2xi32>, %count: tensor<i32>, %starts: tensor<2xi32>, %limits: tensor<2xi32>)
        -> (tensor<?x2xi32>, tensor<2xi32>, tensor<?x?xi32>) {
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %strides = stablehlo.constant dense<[2, 1]> : tensor<2xi32>
      %0 = stablehlo.set_dimension_size %x, %count, dim = 0 : (tensor<6x2xi32>, tensor<i32>) -> tensor<?x2xi32>
      %1 = stablehlo.negate %0 : tensor<?x2xi32>
      %2 = stablehlo.reduce(%0 init: %zero) applies stablehlo.add across dimensions = [0]
        : (tensor<?x2xi32>, tensor<i32>) -> tensor<2xi32>
      %3 = stablehlo.real_dynamic_slice %x, %starts, %limits, %strides
        : (tensor<6x2xi32>, tensor<2xi32>, tensor<2xi32>, tensor<2xi32>) -> tensor<?x?xi32>
      return %1, %2, %3 : tensor<?x2xi32>, tensor<2xi32>, tensor<?x?xi32>
    }";
    let mut file = AheadOfTime::for_targets(&["native"]).unwrap();
    file.add("main", &module(text), &Default::default()).unwrap();
    let loaded = Executable::from_bytes(&file.to_bytes().unwrap(), &Default::default()).unwrap();
    for function in [Executable::compile(&module(text), &Default::default()).unwrap(), loaded] {
        for (count, [top, left], [bottom, right]) in
            [(3, [1, 0], [6, 2]), (0, [2, 1], [2, 2]), (6, [0, 1], [4, 2])]
        {
            let x = arange(0..12).reshape([6, 2]).astype(DType::I32);
            let results =
                function.call(vec![x, count.into(), [top, left].into(), [bottom, right].into()]).unwrap();
            let rows = (top..bottom).step_by(2);
            let block: Vec<i32> =
                rows.clone().flat_map(|row| (left..right).map(move |it| 2 * row + it)).collect();
            let expected = [
                (vec![count as usize, 2], (0..2 * count).map(|it| -it).collect()),
                (vec![2], vec![count * (count - 1), count * count]),
                (vec![rows.len(), (right - left) as usize], block),
            ];
            let found: Vec<_> =
                results.iter().map(|it| (it.shape().to_vec(), it.to_vec::<i32>().unwrap())).collect();
            assert_eq!(found, expected);
        }
    }
}

/// The interpreter, which skips nothing, is the oracle.
#[test]
fn attention_skips_what_its_mask_hides() {
    let mut interpreted = CompileOptions::default();
    interpreted.engine = Engine::Interpreter;
    for (queries, keys, window) in
        [(1, 1024, None), (3, 700, Some(40)), (768, 768, None), (640, 640, Some(70))]
    {
        let attend = |(q, k, v, start): (Array, Array, Array, Array)| {
            let causal = nn::Attention::new().causal().offset(start);
            window.into_iter().fold(causal, |it, before| it.window(before, 0)).apply(&q, &k, &v)
        };
        let (fast, plain, mut data) = (jit(attend), jit(attend).with_options(interpreted.clone()), Seeded(1));
        let (q, [k, v]) = (data.array(&[queries, 4, 8]), [(); 2].map(|()| data.array(&[keys, 2, 8])));
        let [q, k, v] = [q, k, v].map(|it| it.astype(DType::F32));
        let starts = if queries < keys { vec![0, 31, 32, 500, keys as i32, -2] } else { vec![0] };
        for start in starts {
            let inputs = (q.clone(), k.clone(), v.clone(), Array::from(start));
            let (got, want) = (fast.call(inputs.clone()).unwrap(), plain.call(inputs.clone()).unwrap());
            assert_eq!(difference(&got, &want), None, "{queries} queries from {start}");
            let traced = fast.trace(&inputs).unwrap();
            let plan = Executable::compile(traced.module(), &Default::default()).unwrap().dump(Stage::Plan);
            assert!(start != 0 || plan.unwrap().contains("with first"), "{queries} queries");
        }
    }
}

#[test]
fn attention_over_a_symbolic_length_skips_for_each_block_of_queries() {
    let [batch, length] =
        [("batch", 3), ("length", 200)].map(|(name, most)| Extent::symbol(name, 0..=most).unwrap());
    // The keys are those of the queries, or a cache with room for more.
    for (window, cache) in [(None, None), (Some(9), None), (None, Some(210)), (Some(30), Some(256))] {
        let attend = |(q, k, v, shown): (Array, Array, Array, Array)| {
            let causal = nn::Attention::new().causal().mask(&shown.expand_dims([1, 2]));
            window.into_iter().fold(causal, |it, before| it.window(before, 0)).apply(&q, &k, &v)
        };
        let keys = cache.map_or(length, Extent::from);
        let [q, k] =
            [(length, 4), (keys, 2)].map(|(count, heads)| placeholder((batch, count, heads, 8), DType::F32));
        let like = (q, k.clone(), k, placeholder((batch, keys), DType::Bool));
        let any = jit(attend).with_options(CompileOptions::for_tests("native", 8)).compile(&like).unwrap();
        assert!(any.executable().dump(Stage::Plan).unwrap().contains("with block"), "{window:?}, {cache:?}");
        let mut interpreted = CompileOptions::default();
        interpreted.engine = Engine::Interpreter;
        for [rows, count] in [[0, 50], [1, 1], [2, 31], [1, 32], [3, 65], [1, 200]] {
            let (mut data, keys) = (Seeded(count as u64), cache.unwrap_or(count));
            let [q, k, v] = [[count, 4], [keys, 2], [keys, 2]]
                .map(|it| data.array(&[rows, it[0], it[1], 8]).astype(DType::F32));
            // The second sequence is padded at its start, so that its first queries see nothing.
            let inputs = (q, k, v, arange(..keys).ge(arange(..rows).expand_dims(1) * 20));
            let want = jit(attend).with_options(interpreted.clone()).call(inputs.clone()).unwrap();
            assert_eq!(
                difference(&any.call(inputs).unwrap(), &want),
                None,
                "{rows} by {count}, {window:?}, {cache:?}"
            );
        }
    }
}

#[test]
fn a_cache_that_the_module_donates_is_updated_in_place() {
    let text = "func.func @main(%cache: tensor<?x64xf32> {jax.buffer_donor = true}, %at: tensor<i32>) -> tensor<?x64xf32> {
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %row = stablehlo.constant dense<1.0> : tensor<1x64xf32>
      %0 = stablehlo.dynamic_update_slice %cache, %row, %at, %zero
        : (tensor<?x64xf32>, tensor<1x64xf32>, tensor<i32>, tensor<i32>) -> tensor<?x64xf32>
      return %0 : tensor<?x64xf32>
    }";
    let bounded = CompileOptions::default().with_bound("arg0_dim0", 99);
    for (module, options) in [(module(&text.replace('?', "9")), Default::default()), (module(text), bounded)]
    {
        let mut file = AheadOfTime::for_targets(&["native"]).unwrap();
        file.add("write", &module, &options).unwrap();
        let program = Program::from_bytes(&file.to_bytes().unwrap(), &Default::default()).unwrap();
        let write = |cache, at: i32| {
            program.call("write", vec![cache, Plain::new(&[], vec![at]).unwrap()]).unwrap().remove(0)
        };
        let first = write(Plain::new(&[9, 64], vec![0f32; 9 * 64]).unwrap(), 0);
        let copy = write(first.clone(), 1);
        let address = first.bytes().as_ptr();
        let second = write(first, 2);
        assert_eq!(second.bytes().as_ptr(), address);
        let rows = |cache: &Plain| {
            cache.as_slice::<f32>().unwrap().iter().step_by(64).take(3).copied().collect::<Vec<_>>()
        };
        assert_eq!([rows(&copy), rows(&second)], [[1.0, 1.0, 0.0], [1.0, 0.0, 1.0]]);
    }
}

#[test]
fn a_table_that_a_product_is_tied_to_is_stored_once_and_never_copied() {
    let table = Seeded(2).array(&[4100, 48]).astype(DType::F32);
    let tied = |tokens: Array| table.get(&tokens).matmul(&table.t());
    let (tokens, mut file) = (Array::from([4099, 0, 17]), AheadOfTime::for_targets(&["native"]).unwrap());
    file.add_traced("main", &jit(tied).trace(&tokens).unwrap()).unwrap();
    let (file, weights) = (file.to_bytes().unwrap(), 4 * table.size());
    let function = Executable::from_bytes(&file, &Default::default()).unwrap();
    assert_eq!(difference(&function.call(vec![tokens.clone()]).unwrap()[0], &tied(tokens)), None);
    assert!(file.len() < weights * 11 / 10, "{} bytes", file.len());
    assert!(function.peak_bytes().unwrap() < weights / 4);
}

#[test]
fn a_rare_transposition_leaves_a_loop_of_tiny_steps_native() {
    let turn =
        |m: Array| fori_loop(0, 1000, m, |i, m: Array| cond((i % 400).equal(0), || m.t() + 1, || m.clone()));
    let m = arange(0..1600).reshape([40, 40]).astype(DType::F32);
    let function = Executable::compile(jit(turn).trace(&m).unwrap().module(), &Default::default()).unwrap();
    assert_eq!(difference(&function.call(vec![m.clone()]).unwrap()[0], &(m.t() + 3)), None);
    assert!(!function.dump(Stage::Plan).unwrap().contains("library transpose"));
}
