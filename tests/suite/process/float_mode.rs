//! Results do not depend on the floating-point mode of any thread, and a call leaves its caller's as it was.

use std::arch::asm;

use tracelo::{CompileOptions, Engine, Module};

use super::*;

/// A mode that flushes subnormal operands and results, and rounds towards zero.
const ODD_MODE: u64 = if cfg!(target_arch = "x86_64") { 0xffc0 } else { 0x1c0_0000 };

/// Sets the thread's mode, and returns the previous one.
fn swap_mode(new: u64) -> u64 {
    let mut old = 0u64;
    // SAFETY: the instructions touch only these two values and the register, and the tests do no arithmetic of their own.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &raw mut old, in(reg) &raw const new);
        #[cfg(target_arch = "aarch64")]
        asm!("mrs {}, fpcr", "msr fpcr, {}", inout(reg) old, in(reg) new);
    }
    // The lowest bits only record exceptions.
    old & !0x3f
}

/// By IEEE 754, three subnormal units times a half is a tie that goes to two, and a third ends in `ab`, not in `aa`.
const EXPECTED: [u32; 2] = [2, 0x3eaa_aaab];

fn operands(length: usize) -> (Array, Array) {
    (Array::from(vec![f32::from_bits(3); length]), Array::from(vec![3f32; length]))
}

fn sensitive((tiny, three): (Array, Array)) -> Vec<Array> {
    vec![tiny * 0.5, 1.0 / three]
}

#[track_caller]
fn check(results: Result<Vec<Array>>) {
    let results = results.unwrap();
    assert_eq!(results.len(), 2);
    for (result, expected) in results.iter().zip(EXPECTED) {
        assert_eq!(
            result.to_vec::<f32>().unwrap().iter().map(|x| x.to_bits()).find(|&bits| bits != expected),
            None
        );
    }
    assert_eq!(swap_mode(ODD_MODE), ODD_MODE, "the caller's mode has changed");
}

#[test]
fn every_way_of_computing_has_the_standard_mode() {
    in_child(&[("RAYON_NUM_THREADS", "3")], || {
        // The threads that start from here on inherit this mode.
        swap_mode(ODD_MODE);
        let mut interpreted = CompileOptions::default();
        interpreted.engine = Engine::Interpreter;
        for length in [2, 1 << 16] {
            check(Ok(sensitive(operands(length))));
            check(jit(sensitive).with_options(interpreted.clone()).call(operands(length)));
            check(jit(sensitive).asynchronous().call(operands(length)));
            check(
                jit(sensitive)
                    .call(device_put(&operands(length), &line(&devices(2)).sharding(spec!["x"]).unwrap())),
            );
            let frozen = tracelo::freeze(operands(length));
            check(jit(|one: Array| sensitive(frozen.clone()).map_leaves(|x| x * &one)).call(1f32.into()));
        }
        let (shared, large) = (jit(sensitive), operands(1 << 20));
        (0..5).for_each(|_| check(shared.call(large.clone())));

        let text = "func.func @main() -> (tensor<f32>, tensor<f32>) {
            %tiny = stablehlo.constant dense<4.2e-45> : tensor<f32>
            %half = stablehlo.constant dense<0.5> : tensor<f32>
            %larger = stablehlo.constant dense<1.5> : tensor<f32>
            %0 = stablehlo.multiply %tiny, %half : tensor<f32>
            %1 = stablehlo.divide %half, %larger : tensor<f32>
            return %0, %1 : tensor<f32>, tensor<f32>
        }";
        let mut program = AheadOfTime::for_targets(&["native"]).unwrap();
        program.add("main", &Module::parse("folded.mlir", text).unwrap(), &Default::default()).unwrap();
        check(
            Executable::from_bytes(&program.to_bytes().unwrap(), &Default::default())
                .unwrap()
                .call(Vec::new()),
        );

        let meddle = Callback::new(|x: &(Array, Array)| Ok((swap_mode(ODD_MODE), x.clone()).1));
        for options in [CompileOptions::default(), interpreted] {
            check(
                jit(|x: (Array, Array)| sensitive(meddle.io(&x, &x))).with_options(options).call(operands(2)),
            );
        }
    });
}
