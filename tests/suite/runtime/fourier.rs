//! Transforms in lanes and one at a time, along each axis.

use tracelo::prelude::*;

use super::{Seeded, agrees};

#[test]
fn every_radix_and_layout_gives_the_interpreters_transform() {
    let shapes: [&[usize]; 16] = [
        &[17, 2],
        &[16, 64],
        &[9, 210],
        &[20, 1],
        &[2, 12, 35],
        &[3, 11, 26],
        &[1, 50, 3],
        &[8, 6, 16],
        // These have blocks that outgrow the cache, and radices that are loops.
        &[9, 2048],
        &[19, 13 * 17 * 3],
        &[1, 11 * 19, 2 * 23],
        &[8, 127],
        // These are convolutions with a chirp.
        &[17, 131],
        &[9, 2 * 139],
        &[1, 149, 37],
        &[8, 67 * 71],
    ];
    for (shape, dtype) in
        shapes.into_iter().flat_map(|shape| [DType::F32, DType::F64].map(|dtype| (shape, dtype)))
    {
        let inputs = [1, 2].map(|seed| Seeded(seed).array(shape).astype(dtype));
        agrees(&format!("{dtype}{shape:?}"), inputs.into(), |x| {
            let (z, axes, length) =
                (x[0].complex(&x[1]), (1..shape.len()).collect::<Vec<_>>(), shape[shape.len() - 1]);
            let real = fft::irfft(&z.get((Ellipsis, ..length / 2 + 1)), length, &axes[..]);
            let complex = [fft::fft(&z, &axes[..]), fft::ifft(&z, &axes[..]), fft::rfft(&x[0], &axes[..])];
            complex.iter().flat_map(|z| [z.real(), z.imag()]).chain([real]).collect()
        });
    }
}

#[test]
fn a_nan_stays_in_its_own_transform() {
    for length in [15, 16, 131] {
        let x = Seeded(0).array(&[20, length]);
        let is_spoiled = Array::from((0..20).map(|row| row == 5).collect::<Vec<_>>()).reshape([20, 1]);
        let spectrum =
            jit(|x: Array| fft::rfft(&x, &[1][..]).real()).call(where_(&is_spoiled, f64::NAN, &x)).unwrap();
        for (row, numbers) in spectrum.to_vec::<f32>().unwrap().chunks(length / 2 + 1).enumerate() {
            assert!(
                numbers.iter().all(|number| number.is_nan() == (row == 5)),
                "row {row} of length {length}"
            );
        }
    }
}
