//! What calls allocate, and what they keep.

use tracelo::{CompileOptions, Engine, ErrorKind};

use super::*;

#[test]
fn a_transform_that_is_too_long_for_memory_is_an_error() {
    for length in [1 << 44, (1 << 44) + 7] {
        let padded = |x: Array| x.pad(&[(0, length - 4)], 0);
        let complex = jit(|x: Array| fft::fft(&padded(x), &[0][..]).get(..2)).call(ones(4, DType::C64));
        let real = jit(|x: Array| fft::rfft(&padded(x), &[0][..]).get(..2)).call(ones(4, DType::F64));
        for outcome in [complex, real] {
            assert_eq!(says(outcome, &["FFT of length", file!()]).kind(), ErrorKind::OutOfMemory);
        }
        let mut options = CompileOptions::default();
        options.engine = Engine::Interpreter;
        let interpreted = jit(|x: Array| fft::fft(&padded(x), &[0][..])).with_options(options);
        says(interpreted.call(ones(4, DType::C64)), &["out of memory"]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn the_pool_does_not_grow_with_the_number_of_shapes() {
    let resident_megabytes = || {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let field = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        field.split_whitespace().next().unwrap().parse::<usize>().unwrap() >> 10
    };
    in_child(&[], || {
        let spread = jit(|x: Array| x.expand_dims(1).broadcast_to([x.size(), 2048]) + 1);
        spread.call(ones(8, DType::F32)).unwrap();
        let before = resident_megabytes();
        // Each result has 32 MB, and together they have 768 MB.
        (4096..4120).for_each(|length| drop(spread.call(ones(length, DType::F32)).unwrap()));
        let gained = resident_megabytes().saturating_sub(before);
        assert!(gained < 160, "{gained} MB are still held");
    });
}

#[test]
fn a_long_and_thin_problem_needs_room_for_a_few_columns() -> Result<()> {
    const ROWS: usize = 100_000;
    let columns = |function: fn(Array) -> Array| -> Result<usize> {
        let compiled = jit(function).compile(&ones([ROWS, 1], DType::F32))?;
        Ok(compiled.executable().peak_bytes().unwrap() / (4 * ROWS))
    };
    let banded =
        |b: Array| linalg::tridiagonal_solve(&b.reshape(ROWS), &(b.reshape(ROWS) * 4), &b.reshape(ROWS), &b);
    let needed = [columns(banded)?, columns(|a| linalg::qr(&a).0)?, columns(|a| linalg::svd_thin(&a).0)?];
    assert!(needed.iter().all(|&columns| columns <= 8), "{needed:?}");
    Ok(())
}
