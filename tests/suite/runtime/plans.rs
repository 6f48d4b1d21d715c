//! What a program costs in kernels and memory, which its plan shows without any timing.

use tracelo::Stage;
use tracelo::prelude::*;

/// The plan, and the bytes that a call allocates.
fn plan<In: Tree, Out: Tree>(function: impl Fn(In) -> Out, argument: In) -> (String, usize) {
    let compiled = jit(function).compile(&argument).unwrap();
    (compiled.executable().dump(Stage::Plan).unwrap(), compiled.executable().peak_bytes().unwrap())
}

fn floats(shape: &[usize]) -> Array {
    Array::from_vec(vec![0.5f32; shape.iter().product()], shape)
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
fn a_result_larger_than_memory_is_an_error() {
    let error = jit(|x: Array| x.broadcast_to([1 << 20, 1 << 20]) + 1.0).call(1f32.into()).unwrap_err();
    assert_eq!(error.kind(), tracelo::ErrorKind::OutOfMemory);
}
