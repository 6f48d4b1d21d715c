//! How near a 1024³ matrix product comes to the CPU's peak. The two are measured in turn, since both drift.

use std::hint::black_box;
use std::time::Instant;

use tracelo::prelude::*;

const SIZE: usize = 1024;
const ROUNDS: usize = 41;
const STEPS: usize = 2_000_000;
/// Enough independent sums to keep every multiply-add unit busy.
const CHAINS: usize = 12;

/// Multiplies and adds in registers of `$lanes` floats, and returns the number of operations.
macro_rules! spin {
    ($lanes:literal, $splat:ident, $mul_add:ident) => {{
        let (mut sums, factor) = (black_box([$splat(1.0); CHAINS]), black_box($splat(0.5)));
        for _ in 0..STEPS {
            for sum in &mut sums {
                *sum = $mul_add(*sum, factor, factor);
            }
        }
        black_box(sums);
        2 * STEPS * CHAINS * $lanes
    }};
}

#[cfg(target_arch = "x86_64")]
fn spin_widest() -> usize {
    use std::arch::x86_64::{_mm256_fmadd_ps, _mm256_set1_ps, _mm512_fmadd_ps, _mm512_set1_ps};

    #[target_feature(enable = "avx512f")]
    fn avx512() -> usize {
        spin!(16, _mm512_set1_ps, _mm512_fmadd_ps)
    }

    #[target_feature(enable = "avx2,fma")]
    fn avx2() -> usize {
        spin!(8, _mm256_set1_ps, _mm256_fmadd_ps)
    }

    assert!(is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"), "this CPU has no FMA units");
    // SAFETY: each function runs only where its instructions have been detected.
    unsafe { if is_x86_feature_detected!("avx512f") { avx512() } else { avx2() } }
}

#[cfg(target_arch = "aarch64")]
fn spin_widest() -> usize {
    use std::arch::aarch64::{vdupq_n_f32, vfmaq_f32};

    // SAFETY: NEON is part of AArch64.
    unsafe { spin!(4, vdupq_n_f32, vfmaq_f32) }
}

fn gigaflops(work: impl FnOnce() -> usize) -> f64 {
    let start = Instant::now();
    work() as f64 / start.elapsed().as_nanos() as f64
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn main() -> tracelo::Result<()> {
    let [a, b] = random::split(&random::key(0)).map(|key| random::normal(&key, [SIZE, SIZE], DType::F32));
    let product = jit(|(a, b): (Array, Array)| a.matmul(&b)).compile(&(a.clone(), b.clone()))?;
    let multiply = || {
        product.call((a.clone(), b.clone())).expect("the types are those that it was compiled for");
        2 * SIZE.pow(3)
    };
    // Each thread times itself, so that starting it does not count against the peak.
    let peak = || rayon::broadcast(|_| gigaflops(spin_widest)).into_iter().sum::<f64>();
    // The first product after a pause also pays for waking the threads.
    let round = |_| (peak(), [gigaflops(multiply), gigaflops(multiply)][1]);
    let (peaks, products): (Vec<f64>, Vec<f64>) = (0..ROUNDS).map(round).unzip();
    let (peak, product) = (median(peaks), median(products));
    println!("matmul {product:.0} GFLOP/s, FMA peak {peak:.0} GFLOP/s: {:.0}%", 100.0 * product / peak);
    Ok(())
}
