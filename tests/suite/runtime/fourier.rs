//! Transforms in lanes and one at a time, along each axis.

use tracelo::prelude::*;

use super::{Seeded, agrees};

#[test]
fn every_radix_and_layout_gives_the_interpreters_transform() {
    let shapes: [&[usize]; 8] =
        [&[17, 2], &[16, 64], &[9, 210], &[20, 1], &[2, 12, 35], &[3, 11, 26], &[1, 50, 3], &[8, 6, 16]];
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
