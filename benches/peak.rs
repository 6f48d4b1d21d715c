//! How near a 1024³ matrix product comes to the CPU's peak. The two are measured in turn, since both drift.

use std::hint::black_box;
use std::time::Instant;

use tracelo::prelude::*;

const SIZE: usize = 1024;
const ROUNDS: usize = 41;
const STEPS: usize = 2_000_000;
/// Enough independent sums to keep every multiply-add unit busy.
const CHAINS: usize = 12;

/// Multiplies and adds in registers, and returns how many operations that was.
#[inline(always)]
fn spin<const LANES: usize>() -> usize {
    let (mut sums, factor) = (black_box([[1.0f32; LANES]; CHAINS]), black_box([0.5f32; LANES]));
    for _ in 0..STEPS {
        for sum in &mut sums {
            *sum = std::array::from_fn(|lane| sum[lane].mul_add(factor[lane], factor[lane]));
        }
    }
    black_box(sums);
    2 * STEPS * CHAINS * LANES
}

#[cfg(target_arch = "x86_64")]
fn spin_widest() -> usize {
    #[target_feature(enable = "avx512f")]
    fn avx512() -> usize {
        spin::<16>()
    }

    #[target_feature(enable = "avx2,fma")]
    fn avx2() -> usize {
        spin::<8>()
    }

    assert!(is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"), "this CPU has no FMA units");
    // SAFETY: each runs only where its instructions have been detected.
    unsafe { if is_x86_feature_detected!("avx512f") { avx512() } else { avx2() } }
}

#[cfg(not(target_arch = "x86_64"))]
fn spin_widest() -> usize {
    spin::<8>()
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
    let (peaks, products): (Vec<f64>, Vec<f64>) = (0..ROUNDS).map(|_| (peak(), gigaflops(multiply))).unzip();
    let (peak, product) = (median(peaks), median(products));
    println!("matmul {product:.0} GFLOP/s, FMA peak {peak:.0} GFLOP/s: {:.0}%", 100.0 * product / peak);
    Ok(())
}
