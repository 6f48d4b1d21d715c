//! Convolutions whose few features would leave the matrix routine's vectors empty. Every tap is first multiplied with every
//! pixel, in one product whose rows are the taps and the features. The result is then a sum of shifted planes of that.

use super::contractions::dot;
use crate::common::*;
use crate::ir::*;
use crate::machine::MachineModel;

/// These bound the code that is written: the planes that are summed, and the phases that each get a kernel for it.
const MOST_TAPS: usize = 128;
const MOST_PHASES: usize = 16;

/// Whether a convolution with this kernel is best done by its [`TapProducts`].
pub(in crate::passes) fn has_tap_products(
    conv: &Convolution,
    kernel: &TensorType,
    machine: &MachineModel,
) -> bool {
    let (features, inputs) = (kernel.shape[conv.kernel.batch], kernel.shape[conv.kernel.feature]);
    let [taps, phases] = [|axis: &WindowAxis| axis.size, |axis: &WindowAxis| axis.base_dilation]
        .map(|of| conv.window.iter().map(of).fold(1, usize::saturating_mul));
    conv.feature_group_count * conv.batch_group_count == 1
        && matches!(conv.dtype, DType::F32 | DType::F64)
        && kernel.dtype == conv.dtype
        && conv.window.iter().all(|axis| axis.stride == 1)
        && features < machine.innermost_features
        && inputs >= machine.long_axis
        && (2..=MOST_TAPS).contains(&taps)
        && phases <= MOST_PHASES
        && taps * features <= machine.tap_product_growth * inputs
}

/// The products have the kernel's spatial axes, its features, the batch, and the input's spatial axes.
#[derive(Clone, Copy)]
pub(super) struct TapProducts(Value);

impl TapProducts {
    pub fn new(
        b: &mut Builder,
        conv: &Convolution,
        [input, kernel]: [Value; 2],
        machine: &MachineModel,
    ) -> Self {
        let (pixels, taps) = (&conv.input, &conv.kernel);
        let kernel = b.transpose(kernel, &[&taps.spatial[..], &[taps.batch, taps.feature]].concat());
        let input = b.transpose(input, &[&[pixels.batch], &pixels.spatial[..], &[pixels.feature]].concat());
        let contracted = [(); 2].map(|()| Dims::from_elem(conv.window.len() + 1, 1));
        let product =
            Dot { precision: conv.precision.clone(), ..Dot::new(contracted, Default::default(), conv.dtype) };
        let kernel = b.barrier(kernel);
        Self(dot(b, &product, kernel, input, machine))
    }

    /// Returns the layout of a [`Self::sum`].
    pub fn layout(rank: usize) -> ConvLayout {
        ConvLayout { feature: 0, batch: 1, spatial: (2..rank).collect() }
    }

    /// Sums the products under a window of stride 1, which adds nothing where it is padded. Along each axis, `taps` gives the
    /// kernel's tap for the window's first, and the step to the next.
    pub fn sum(self, b: &mut Builder, window: &[WindowAxis], taps: &[(usize, isize)]) -> Value {
        let (shape, spatial) = (Dims::from(b.shape(self.0)), window.len());
        let plane = |b: &mut Builder, place: &[usize]| {
            let (mut starts, mut limits) = (Dims::from_elem(0, shape.len()), shape.clone());
            let mut shift = vec![Padding::default(); spatial + 2];
            for (axis, (window, &(first, step))) in window.iter().zip(taps).enumerate() {
                starts[axis] = first.wrapping_add_signed(step * place[axis] as isize);
                limits[axis] = starts[axis] + 1;
                let [before, after] = [place[axis], window.size - 1 - place[axis]]
                    .map(|it| (it * window.window_dilation) as i64);
                shift[2 + axis] =
                    Padding { low: window.low - before, high: window.high - after, interior: 0 };
            }
            let plane = b.slice(self.0, &starts, &limits);
            let plane = b.reshape(plane, &shape[spatial..]);
            b.pad_with_zeros(plane, shift)
        };
        let places = window.iter().map(|axis| 0..axis.size).multi_cartesian_product();
        let planes = places.map(|place| plane(b, &place)).collect_vec();
        let sum = planes.into_iter().tree_reduce(|x, y| b.binary(BinaryOp::Add, x, y)).expect("a tap");
        // Fused into a reader that has the features innermost, the planes would be gathered from.
        b.barrier(sum)
    }
}

/// Writes a convolution that [`has_tap_products`], and whose input has no holes.
pub(super) fn by_tap_products(
    b: &mut Builder,
    conv: &Convolution,
    [input, kernel]: [Value; 2],
    machine: &MachineModel,
) -> Value {
    let (rank, mut window) = (b.tensor(input).rank(), conv.window.clone());
    let mut padding = vec![Padding::default(); rank];
    for (&axis, window) in conv.input.spatial.iter().zip(&mut window) {
        (padding[axis], window.low, window.high) = (window.padding(), 0, 0);
    }
    // The padding is multiplied too, since it makes NaN of an infinite tap.
    let input = b.pad_with_zeros(input, padding);
    let taps =
        window.iter().map(|axis| if axis.reversed { (axis.size - 1, -1) } else { (0, 1) }).collect_vec();
    let sum = TapProducts::new(b, conv, [input, kernel], machine).sum(b, &window, &taps);
    let places = [&[conv.output.feature, conv.output.batch], &conv.output.spatial[..]].concat();
    b.transpose(sum, &argsort(&places))
}
