//! Tracelo as a part of someone else's process: its floating-point mode, forks, stacks, memory, environment and exit.

mod exit;
mod float_mode;
mod memory;

use std::process::Command;

use tracelo::prelude::*;
use tracelo::{AheadOfTime, Executable, Result};

use crate::sharding::{devices, line};
use crate::support::{Seeded, TRACELO, in_child, says};

unsafe extern "C" {
    fn fork() -> i32;
    fn alarm(seconds: u32) -> u32;
    fn waitpid(child: i32, status: *mut i32, options: i32) -> i32;
    fn exit(status: i32) -> !;
}

/// Runs `body` in a forked child, which must end well and in time.
fn forked(body: impl FnOnce()) {
    let mut status = 0;
    // SAFETY: these are the C library's functions, and the child never returns to the test harness.
    unsafe {
        let child = fork();
        if child == 0 {
            alarm(100);
            exit(std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).is_err().into());
        }
        waitpid(child, &mut status, 0);
    }
    assert_eq!(status, 0, "the child has failed or hung");
}

/// Compiles several kernels, packs weights, and uses the threads of the pool, of devices and of a queue.
fn use_every_kind_of_thread(size: usize) {
    let weights = tracelo::freeze(Array::new([size, size], vec![1f32; size * size]));
    let work = jit(|x: Array| (x.matmul(&weights), x.sum(0), (x * 3).max(1))).asynchronous();
    let (product, sums, largest) = work.call(ones([size, size], DType::F32)).unwrap();
    let firsts = [product.get((0, 0)), sums.get(0), largest.get(0)].map(|it| it.item::<f32>().unwrap());
    assert_eq!(firsts, [size as f32, size as f32, 3.0]);
    let split = device_put(&ones([size, 2048], DType::F32), &line(&devices(2)).sharding(spec!["x"]).unwrap());
    assert_eq!(split.sum(..).item::<f32>().unwrap(), 2048.0 * size as f32);
    tracelo::host::effects_barrier().unwrap();
}

#[test]
fn a_forked_child_compiles_and_runs_on_threads_of_its_own() {
    in_child(&[("RAYON_NUM_THREADS", "2")], || {
        use_every_kind_of_thread(128);
        let (release, gate) = std::sync::mpsc::channel::<()>();
        let (gate, (has_begun, begun)) = (std::sync::Mutex::new(gate), std::sync::mpsc::channel());
        let held = Callback::new(move |x: &Array| {
            has_begun.send(())?;
            gate.lock().unwrap().recv()?;
            Ok(x.clone())
        });
        let pending = jit(|x: Array| held.io(&x, &x)).asynchronous().call(7.into()).unwrap();
        begun.recv().unwrap();
        forked(|| {
            says(pending.item::<i32>(), &["forked"]);
            use_every_kind_of_thread(130);
            forked(|| use_every_kind_of_thread(132));
        });
        release.send(()).unwrap();
        assert_eq!(pending.item::<i32>().unwrap(), 7);
    });
}

/// Each factorization at the largest order that is generated code, and a loop that has several.
fn factorizations(a: Array) -> Vec<Array> {
    let (real, small) = (a.real(), a.real().get((.., ..12, ..12)));
    let looped = fori_loop(0, 2, small, |_, x| linalg::inv(&linalg::inv(&x)));
    vec![
        linalg::inv(&a).real(),
        linalg::cholesky(&real),
        linalg::eigh(&real).1.abs(),
        linalg::svd(&real).1,
        looped,
    ]
}

#[test]
fn a_compiled_program_runs_on_a_small_stack() -> Result<()> {
    let matrices = eye(32, DType::C64).broadcast_to([16, 32, 32]) * 4;
    let mut program = AheadOfTime::for_targets(&["native"])?.with_threads(&[1]);
    program.add_traced("main", &jit(factorizations).trace(&matrices)?)?;
    let loaded = Executable::from_bytes(&program.to_bytes()?, &Default::default())?;
    let thread = std::thread::Builder::new().stack_size(128 << 10).spawn(move || loaded.call(vec![matrices]));
    let results = thread.unwrap().join().unwrap()?;
    let means: Vec<f32> =
        results.iter().map(|it| it.get(15).sum(..).item::<f32>().unwrap() / it.shape()[1] as f32).collect();
    assert_eq!(means, [0.25, 2.0, 1.0, 4.0, 4.0]);
    Ok(())
}

#[test]
fn matrices_that_leave_the_stack_are_still_inverted() -> Result<()> {
    let matrices = Seeded(3).array(&[16, 32, 32]).astype(DType::F64) + eye(32, DType::F64) * 20;
    let compiled = jit(|a: Array| linalg::inv(&a)).compile(&matrices)?;
    assert!(compiled.executable().dump(tracelo::Stage::Kernels)?.contains("tracelo_scratch"));
    let residual = compiled.call(matrices.clone())?.matmul(&matrices) - eye(32, DType::F64);
    assert!(residual.abs().max(..).item::<f64>()? < 1e-13);
    Ok(())
}

#[test]
fn a_misspelled_setting_is_an_error_that_names_it() {
    let run = |name: &str, value: &str| {
        let output = Command::new(TRACELO)
            .args(["dump", "callback", "--stage", "plan"])
            .env(name, value)
            .output()
            .unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    };
    let foreign = if cfg!(target_arch = "aarch64") { "avx2" } else { "neon" };
    for (name, value) in [
        ("TRACELO_ISA", "avx-2"),
        ("TRACELO_ISA", foreign),
        ("TRACELO_VERIFY", "2"),
        ("TRACELO_DEBUG_NANS", "ture"),
    ] {
        let (status, message) = run(name, value);
        assert!(status == Some(1) && message.contains(&format!("{name} is {value:?}")), "{name}: {message}");
    }
    for (name, value) in [("TRACELO_ISA", ""), ("TRACELO_ISA", "baseline"), ("TRACELO_DEBUG_NANS", "false")] {
        assert_eq!(run(name, value), (Some(0), String::new()));
    }
}
