//! What a program costs in kernels and memory, which its plan shows without any timing.

use tracelo::Stage;
use tracelo::prelude::*;

/// The plan, and the bytes that a call allocates.
fn plan<In: Tree, Out: Tree>(function: impl Fn(In) -> Out, argument: In) -> (String, usize) {
    let compiled = jit(function).compile(&argument).unwrap();
    (compiled.executable().dump(Stage::Plan).unwrap(), compiled.executable().peak_bytes().unwrap())
}

fn floats(shape: &[usize]) -> Array {
    Array::new(shape, vec![0.5f32; shape.iter().product()])
}

#[test]
fn a_chain_of_ops_is_one_kernel_of_packed_instructions() {
    let gelu = jit(|(x, bias): (Array, Array)| nn::gelu(&(x.flip(0) + bias)));
    let compiled = gelu.compile(&(floats(&[64, 256]), floats(&[256]))).unwrap();
    assert_eq!(compiled.executable().dump(Stage::Plan).unwrap().matches("generated").count(), 1);
    let assembly = compiled.executable().dump(Stage::Asm).unwrap();
    assert!(assembly.contains(if cfg!(target_arch = "x86_64") { "mulps" } else { ".4s" }), "{assembly}");
}

#[test]
fn attention_never_holds_all_its_scores() {
    let attend = |x: Array| nn::softmax(&x.matmul(&x.swapaxes(1, 2)), -1).matmul(&x);
    let (plan, peak) = plan(attend, floats(&[16, 512, 32]));
    let per_thread = 1 << 20;
    assert!(peak < 16 * 512 * 32 * 4 + rayon::current_num_threads() * per_thread, "{plan}");
}

#[test]
fn packing_a_narrow_operand_takes_no_more_room_than_the_operand() {
    let (plan, peak) =
        plan(|(x, w): (Array, Array)| x.matmul(&w), (floats(&[512, 1024]), floats(&[1024, 16])));
    let per_thread = 1024 * 16 * 4 + 1000;
    assert!(peak < 512 * 16 * 4 + rayon::current_num_threads() * per_thread, "{plan}");
}

#[test]
fn a_scan_over_small_arrays_is_one_native_function_that_copies_no_history() {
    let decay =
        |xs: Array| scan(xs.get(0), &xs, |state, x| (floats(&[3, 3]).matmul(&state).sin() + x, state)).1;
    let (plan, peak) = plan(decay, floats(&[10_000, 3]));
    assert!(plan.lines().any(|line| line.contains("generated kernel") && line.ends_with("while")), "{plan}");
    assert!(peak < 10_000 * 3 * 4 + 1000, "{plan}");
}

#[test]
fn the_gradient_of_a_loop_that_reads_rows_touches_only_those() {
    type Read = fn(&Array, &Array) -> Array;
    let reads: [Read; 7] = [
        |x, i| x.get(i.broadcast_to(8)).mean(0),
        |x, i| x.get(i),
        |x, i| x.get(stack([i, i], 0)).mean(0),
        |x, i| x.t().get((.., i)),
        |x, i| (x * 1.0f32).flip(1).astype(DType::F64).get(i).astype(DType::F32),
        |x, i| cond(i.ge(0), || x.get(i), || zeros(16, DType::F32)),
        |x, i| checkpoint(|x: &Array| x.get(i))(x),
    ];
    for read in reads {
        let loss =
            |x: &Array| fori_loop(0, 1000, Array::from(0f32), |i, sum| sum + read(x, i).square().sum(..));
        assert_updates_only_rows(|x| grad(loss)(&x));
    }
    // As JAX writes it: each step adds an array that is zero but for one row.
    assert_updates_only_rows(|x| {
        fori_loop(0, 1000, x.zeros_like(), |i, total| {
            let row =
                lax::dynamic_update_slice(&x.zeros_like(), &x.get(i).expand_dims(0), &[i.clone(), 0.into()]);
            total + (row + x.zeros_like().at(i.expand_dims(0)).add(x.get(i)))
        })
    });
}

/// Checks that a function which doubles its argument in a loop writes no whole array in that loop.
#[track_caller]
fn assert_updates_only_rows(function: impl Fn(Array) -> Array) {
    let x = arange(0..16_000).reshape([1000, 16]).astype(DType::F32);
    let ratio = jit(&function).apply(x.clone()).sum(..) / x.sum(..);
    assert!((ratio.item::<f32>().unwrap() - 2.0).abs() < 1e-4, "{ratio}");
    let (plan, _) = plan(function, x);
    let is_whole = |line: &&str| ["[1000,16]", "[16,1000]"].iter().any(|shape| line.contains(shape));
    let in_loops = plan.lines().filter(|line| line.starts_with("    ")).filter(is_whole);
    assert!(in_loops.clone().count() > 0, "{plan}");
    assert!(
        in_loops.into_iter().all(|line| line.contains("dynamic_update_slice") || line.contains("scatter")),
        "{plan}"
    );
    assert!(
        !plan.contains("swap")
            && !plan.lines().any(|line| line.starts_with("      ") && line.contains("copy out")),
        "{plan}"
    );
}

#[test]
fn a_loop_of_many_carries_is_not_one_huge_function() {
    let steps = |xs: Vec<Array>| fori_loop(0, 50, xs, |_, xs| xs.iter().map(|x| x * 0.5 + 1).collect());
    let code =
        jit(steps).compile(&vec![floats(&[]); 1000]).unwrap().executable().dump(Stage::Kernels).unwrap();
    assert!(code.lines().count() < 1000);
}

/// A window of `size` over 12 numbers that have been padded by `edges`, less the first and last results.
fn padded_window(size: i64, edges: [i64; 2], cut: [i64; 2]) -> Option<tracelo::Module> {
    let [padded, windows] = [12 + edges[0] + edges[1], 13 + edges[0] + edges[1] - size];
    let (first, limit) = (cut[0], windows - cut[1]);
    let text = format!(
        "func.func @main(%x: tensor<12xbf16>) -> tensor<{kept}xbf16> {{
           %zero = stablehlo.constant dense<0.0> : tensor<bf16>
           %0 = stablehlo.pad %x, %zero, low = [{}], high = [{}], interior = [0]
             : (tensor<12xbf16>, tensor<bf16>) -> tensor<{padded}xbf16>
           %1 = \"stablehlo.reduce_window\"(%0, %zero) <{{window_dimensions = array<i64: {size}>}}> ({{
           ^bb0(%a: tensor<bf16>, %b: tensor<bf16>):
             %c = stablehlo.add %a, %b : tensor<bf16>
             stablehlo.return %c : tensor<bf16>
           }}) : (tensor<{padded}xbf16>, tensor<bf16>) -> tensor<{windows}xbf16>
           %2 = stablehlo.slice %1 [{first}:{limit}] : (tensor<{windows}xbf16>) -> tensor<{kept}xbf16>
           return %2 : tensor<{kept}xbf16>
         }}",
        edges[0],
        edges[1],
        kept = limit - first
    );
    (first < limit).then(|| tracelo::Module::parse("window", text).unwrap())
}

#[test]
fn a_long_window_over_padding_is_a_running_total() {
    let x = arange(1..13).astype(DType::BF16);
    crate::support::for_all(150, |choices| {
        let (edges, cut) = (
            [(); 2].map(|()| choices.pick(&[-2, 0, 0, 5, 11, 14])),
            [(); 2].map(|()| choices.pick(&[0, 0, 1, 11])),
        );
        if let Some(module) = padded_window(choices.pick(&[10, 12, 13]), edges, cut) {
            super::agrees(&module.to_string(), vec![x.clone()], |x| module.call(&x));
        }
    });
    for (edges, cut) in [([11, 0], [0, 0]), ([0, 11], [0, 0]), ([11, 11], [11, 0])] {
        let module = padded_window(12, edges, cut).unwrap();
        let (plan, _) = plan(|x: Array| module.call(&[x]), x.clone());
        assert!(!plan.contains("pad") && !plan.contains("slice"), "{plan}");
    }
}

#[test]
fn equal_layers_share_their_code() {
    let kernels = |layers: usize| {
        let network = jit(move |(x, w): (Array, Array)| {
            (0..layers).fold(x, |x, _| nn::layer_norm(&x.matmul(&w), 1e-5))
        });
        let compiled = network.compile(&(floats(&[64, 64]), floats(&[64, 64]))).unwrap();
        compiled.executable().dump(Stage::Kernels).unwrap().matches("llvm.func").count()
    };
    assert_eq!(kernels(2), kernels(20));
}

#[test]
fn a_donated_array_is_updated_in_place() {
    let update = jit(|(cache, at): (Array, Array)| cache.at(&at).set(cache.get(&at - 1) + 1.0)).donate(0);
    let cache = floats(&[1000, 64]);
    let before = cache.as_slice::<f32>().unwrap().as_ptr();
    let updated = update.call((cache, 7.into())).unwrap();
    let elements = updated.as_slice::<f32>().unwrap();
    assert_eq!((elements.as_ptr(), elements[7 * 64 - 1], elements[7 * 64]), (before, 0.5, 1.5));
    assert!(update.compile(&(updated, 7.into())).unwrap().executable().peak_bytes().unwrap() < 1000);
}

#[test]
fn an_update_is_in_place_whatever_part_of_a_vector_is_left_over() {
    let once = jit(|x: Array| x * 3.0 + 1.0).donate(0);
    let twice = jit(|x: Array| fori_loop(0, 2, x, |_, x| x * 3.0 + 1.0)).donate(0);
    for length in [65, 71, 100, 1000, 1001] {
        let x = Array::new([length], (0..length).map(|at| at as f32).collect());
        let before = x.as_slice::<f32>().unwrap().as_ptr();
        assert!(twice.compile(&x).unwrap().executable().peak_bytes().unwrap() < 4 * length, "{length}");
        let y = twice.call(once.call(x).unwrap()).unwrap();
        let elements = y.as_slice::<f32>().unwrap();
        assert_eq!(elements, (0..length).map(|at| (27 * at + 13) as f32).collect::<Vec<_>>());
        assert_eq!(elements.as_ptr(), before, "{length}");
    }
}

#[test]
fn a_result_larger_than_memory_is_an_error() {
    let error = jit(|x: Array| x.broadcast_to([1 << 20, 1 << 20]) + 1.0).call(1f32.into()).unwrap_err();
    assert_eq!(error.kind(), tracelo::ErrorKind::OutOfMemory);
}

#[test]
fn a_convolution_larger_than_memory_is_an_error() {
    let convolve = |x: Array| {
        np::convolve(&x.broadcast_to(1usize << 33), &x.broadcast_to(1usize << 32), np::Overlap::Full)
    };
    assert_eq!(jit(convolve).call(1f32.into()).unwrap_err().kind(), tracelo::ErrorKind::OutOfMemory);
}

#[test]
fn the_plan_of_a_very_deep_product_is_short() {
    let (plan, _) = plan(|x: Array| x.t().matmul(&x), placeholder([1usize << 36, 8], DType::F32));
    assert!(plan.lines().count() < 20, "{plan}");
}

/// The lines of a plan that are inside a loop or a branch.
fn nested_lines(plan: &str) -> impl Iterator<Item = &str> {
    plan.lines().filter(|line| line.starts_with("  "))
}

#[test]
fn a_branch_that_passes_a_carry_through_does_not_copy_it() {
    let rarely =
        |x: Array| fori_loop(0, 1000, x, |i, x| cond((i % 200).lt(1), || &x * 0.5f32 + 1f32, || x.clone()));
    let (plan, peak) = plan(rarely, floats(&[256, 256]));
    assert!(!nested_lines(&plan).any(|line| line.contains("copy") && line.contains("out")), "{plan}");
    assert!(peak < 256 * 256 * 4 + 4096, "{plan}");
}

#[test]
fn a_carry_that_takes_the_value_of_another_is_not_copied() {
    let leapfrog = |x: Array| fori_loop(0, 100, (x.clone(), x), |_, (old, u)| (u.clone(), u.flip(0) - old));
    let (plan, _) = plan(leapfrog, floats(&[256, 256]));
    assert!(plan.contains("swap") && !nested_lines(&plan).any(|line| line.contains("copy")), "{plan}");
}

#[test]
fn a_scan_over_caches_moves_only_what_changes() {
    let layers = |(caches, at): (Array, Array)| {
        scan(floats(&[1, 64]), &caches, |x, cache| {
            let cache = lax::dynamic_update_slice(&cache, &x, &[at.clone(), 0.into()]);
            (cache.max(0).expand_dims(0), cache)
        })
    };
    let (plan, peak) = plan(layers, (floats(&[6, 512, 64]), Array::from(3)));
    assert!(peak < 6 * 512 * 64 * 4 + 4096, "{plan}");
}

#[test]
fn a_stack_that_a_scan_fills_is_not_cleared_first() {
    let history = |x: Array| scan(x, &floats(&[50]), |x, _| (x.flip(0).sin(), x)).1;
    let (plan, _) = plan(history, floats(&[4096]));
    assert!(plan.lines().filter(|line| line.contains("f32[50,4096]")).count() == 1, "{plan}");
}

#[test]
fn a_scatter_of_scalars_takes_updates_that_were_computed_in_vectors() {
    let sums = |(x, at): (Array, Array)| zeros(85, DType::F32).at(at).add(x.exp());
    let (plan, _) = plan(sums, (floats(&[1000]), zeros(1000, DType::I32)));
    assert!(!plan.lines().any(|line| line.contains("scatter") && line.contains("exponential")), "{plan}");
}

#[test]
fn a_column_that_a_product_rereads_is_stored() {
    let product = |(matrix, table): (Array, Array)| matrix.matmul(&table.get((.., 5)));
    let (plan, _) = plan(product, (floats(&[400, 900]), floats(&[900, 128])));
    assert!(!plan.lines().any(|line| line.contains("dot_general") && line.contains("slice")), "{plan}");
}

#[test]
fn a_repeated_layer_of_a_very_large_function_is_planned_once_and_can_be_profiled() {
    let layer = jit(|x: Array| {
        let x = (0..40).fold(x.matmul(&x), |x, _| (x + 1f32).sin());
        fori_loop(0, 20, x, |_, x| x.flip(0).cos())
    });
    let deep = jit(|x: Array| (0..200).fold(x, |x, _| layer.apply(x)));
    // An array that is committed to a device brings a mesh of that one.
    for x in [floats(&[8, 8]), device_put(&floats(&[8, 8]), &Client::cpu(2).devices()[1])] {
        let compiled = deep.compile(&x).unwrap();
        assert_eq!(compiled.executable().dump(Stage::Plan).unwrap().matches("case const").count(), 200);
        let profile = compiled.executable().profile(vec![x], std::time::Duration::ZERO).unwrap();
        assert!(profile.contains("dot_general"), "{profile}");
    }
}

#[test]
fn a_product_of_few_terms_reads_a_transposed_operand_from_a_copy() {
    let (plan, _) = plan(|(a, b): (Array, Array)| a.matmul(&b.t()), (floats(&[1000, 3]), floats(&[1000, 3])));
    assert!(!plan.lines().any(|line| line.contains("dot_general") && line.contains("transpose")), "{plan}");
}

#[test]
fn a_loop_that_reads_a_few_elements_of_an_invariant_does_not_compute_them_all() {
    let sum = |w: Array| fori_loop(0, 20, Array::from(0f32), |i, sum| sum + w.sin().get(i));
    let (plan, peak) = plan(sum, floats(&[100_000]));
    assert!(peak < 4096, "{plan}");
}
