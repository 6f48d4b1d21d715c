//! Convolution and pooling.

use std::convert::identity;

use crate::arguments::sealed::List;
use crate::frontend::common::*;
use crate::ir::*;

/// What surrounds an array before a window slides over it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Padding {
    /// No padding.
    #[default]
    Valid,
    /// Enough padding that there is one result for each stride; an odd element goes at the end.
    Same,
    /// The amounts before and after each axis of the window. Negative ones crop.
    Explicit(Vec<(i64, i64)>),
}

/// How a window moves. Each list is empty for ones, or has one entry for all axes, or one for each.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Motion {
    strides: SmallVec<[i64; 4]>,
    input_dilation: SmallVec<[i64; 4]>,
    window_dilation: SmallVec<[i64; 4]>,
    padding: Padding,
}

impl Motion {
    fn window(&self, sizes: &[usize], extents: &[usize]) -> Result<Vec<WindowAxis>> {
        let rank = sizes.len();
        let entry = |what: &str, list: &[i64], axis: usize| {
            let entry = match list {
                [] => Some(1),
                [only] => Some(*only),
                _ => (list.len() == rank).then(|| list[axis]),
            };
            let positive = entry.and_then(|entry| u32::try_from(entry).ok()).filter(|&entry| entry > 0);
            let misfit = || invalid!("the {what} {list:?} must be 1 or {rank} positive numbers");
            positive.map(|entry| entry as usize).ok_or_else(misfit)
        };
        let window_axis = |axis: usize| {
            let stride = entry("strides", &self.strides, axis)?;
            let base_dilation = entry("input dilation", &self.input_dilation, axis)?;
            let window_dilation = entry("dilation", &self.window_dilation, axis)?;
            let (low, high) = match &self.padding {
                Padding::Valid => (0, 0),
                Padding::Explicit(edges) if edges.len() == rank => edges[axis],
                Padding::Explicit(edges) => {
                    return Err(invalid!("the padding {edges:?} must have {rank} entries"));
                }
                Padding::Same => {
                    let last = |count: usize, dilation: usize| (Extent::from(count) - 1).max(0) * dilation;
                    let slack = last(extents[axis], base_dilation) % stride;
                    let total = (last(sizes[axis], window_dilation) - slack).max(0);
                    ((total / 2).signed(), (total - total / 2).signed())
                }
            };
            let plain = WindowAxis::of_size(sizes[axis]);
            Ok(WindowAxis { stride, low, high, base_dilation, window_dilation, ..plain })
        };
        (0..rank).map(window_axis).collect()
    }
}

/// The settings of [`Array::conv`]. By default the input and the result are `[batch, spatial.., features]`, the
/// kernel is `[spatial.., inputs, outputs]`, and there is no padding.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Conv {
    motion: Motion,
    layout: Option<[String; 3]>,
    feature_groups: Option<usize>,
    batch_groups: Option<usize>,
}

/// A sliding window, for pooling and [`lax::reduce_window`](crate::lax::reduce_window).
#[derive(Clone, Debug)]
#[must_use]
pub struct Pool {
    motion: Motion,
    sizes: Vec<i64>,
}

macro_rules! motion_settings {
    () => {
        /// How far the window moves, on all its axes or on each.
        pub fn strides(mut self, strides: impl Shape) -> Self {
            self.motion.strides = strides.list();
            self
        }

        /// What surrounds the input.
        pub fn padding(mut self, padding: Padding) -> Self {
            self.motion.padding = padding;
            self
        }

        /// The distance between the window's elements.
        pub fn dilation(mut self, dilation: impl Shape) -> Self {
            self.motion.window_dilation = dilation.list();
            self
        }

        /// The distance to which the input's elements are spread first, as in a transposed convolution.
        pub fn input_dilation(mut self, dilation: impl Shape) -> Self {
            self.motion.input_dilation = dilation.list();
            self
        }
    };
}

impl Conv {
    /// The default settings.
    pub fn new() -> Self {
        Self::default()
    }

    motion_settings!();

    /// The roles of the axes, in JAX's notation: PyTorch's are `layout("NCHW", "OIHW", "NCHW")`.
    pub fn layout(self, input: &str, kernel: &str, output: &str) -> Self {
        Self { layout: Some([input, kernel, output].map(String::from)), ..self }
    }

    /// Splits the features into groups that are convolved apart; one for each feature is a depthwise convolution.
    pub fn feature_groups(self, count: usize) -> Self {
        Self { feature_groups: Some(count), ..self }
    }

    /// Splits the batch into groups, each of which meets its own share of the kernel's outputs.
    pub fn batch_groups(self, count: usize) -> Self {
        Self { batch_groups: Some(count), ..self }
    }

    /// The axis that holds the features in a result of `rank`, which is the axis along which a bias varies.
    pub fn feature_axis(&self, rank: usize) -> usize {
        self.layouts(rank).map_or(rank.saturating_sub(1), |[.., result]| result.feature)
    }

    fn layouts(&self, rank: usize) -> Option<[ConvLayout; 3]> {
        let spatial_rank = rank.checked_sub(2)?;
        let Some([input, kernel, output]) = &self.layout else {
            let data = ConvLayout { batch: 0, feature: rank - 1, spatial: (1..rank - 1).collect() };
            let kernel = ConvLayout { batch: rank - 1, feature: rank - 2, spatial: (0..rank - 2).collect() };
            return Some([data.clone(), kernel, data]);
        };
        let parse = |text: &str, batch: char, feature: char| {
            let letters = kernel.chars().filter(|letter| !"OI".contains(*letter));
            let spatial = letters.map(|letter| text.find(letter)).collect::<Option<Dims>>()?;
            let fits = text.len() == rank && spatial.len() == spatial_rank;
            fits.then_some(ConvLayout { batch: text.find(batch)?, feature: text.find(feature)?, spatial })
        };
        Some([parse(input, 'N', 'C')?, parse(kernel, 'O', 'I')?, parse(output, 'N', 'C')?])
    }
}

impl Pool {
    /// A window with one extent for each axis of the array, which by default moves by its own size:
    /// `Pool::new([1, 2, 2, 1])`.
    pub fn new(sizes: impl Shape) -> Self {
        Self { motion: Motion { strides: sizes.list(), ..Motion::default() }, sizes: sizes.list().to_vec() }
    }

    motion_settings!();

    pub(in crate::frontend) fn window(&self, x: &Array) -> Result<Vec<WindowAxis>> {
        let (ty, sizes) = (x.ty()?, self.sizes.extents()?);
        let misfit = || type_error!("the window {sizes:?} needs one extent for each axis of {ty}");
        require!(sizes.len() == ty.rank(), misfit());
        self.motion.window(&sizes, &ty.shape)
    }
}

impl Array {
    /// The convolution of neural networks, which does not flip the kernel: JAX's `conv_general_dilated`.
    #[track_caller]
    pub fn conv(&self, kernel: &Array, settings: &Conv) -> Array {
        lift(|| {
            let mut operands = [self.clone(), kernel.clone()];
            promote("conv", &mut operands, identity)?;
            let [x, y] = &operands;
            let (left, right) = (x.ty()?, y.ty()?);
            let layouts = settings.layouts(left.rank()).filter(|_| left.rank() == right.rank());
            let misfit =
                || type_error!("conv: {left} and the kernel {right} need one rank, which fits the layout");
            let [input, kernel, output] = layouts.ok_or_else(misfit)?;
            let spatial = |array: &Array, layout: &ConvLayout| -> Dims {
                layout.spatial.iter().map(|&axis| array.dims()[axis]).collect()
            };
            let convolution = Convolution {
                window: settings.motion.window(&spatial(y, &kernel), &spatial(x, &input))?,
                input,
                kernel,
                output,
                feature_group_count: settings.feature_groups.unwrap_or(1),
                batch_group_count: settings.batch_groups.unwrap_or(1),
                precision: Vec::new(),
                dtype: left.dtype,
            };
            emit(Op::Convolution(convolution.into()), [x, y])
        })
    }

    /// The convolution that spreads its input by the strides, and so enlarges it: JAX's `lax.conv_transpose`. `Same` and
    /// `Valid` give the input shape of a convolution with that padding, and explicit padding surrounds the spread
    /// input. For a convolution's gradient, flip the kernel and swap its features.
    #[track_caller]
    pub fn conv_transpose(&self, kernel: &Array, settings: &Conv) -> Array {
        lift(|| {
            let misfit = type_error!("conv_transpose: the kernel {} does not fit the layout", kernel.ty()?);
            let [_, layout, _] = settings.layouts(kernel.ndim()).ok_or(misfit)?;
            let (sizes, given) =
                (layout.spatial.iter().map(|&axis| kernel.shape()[axis]).collect_vec(), &settings.motion);
            let edges = |axis: WindowAxis| {
                let (reach, stride) =
                    ((axis.size.saturating_sub(1) * axis.window_dilation) as i64, axis.stride as i64);
                match given.padding {
                    Padding::Valid => (reach, reach.max(stride - 1)),
                    Padding::Explicit(_) => (axis.low, axis.high),
                    Padding::Same => {
                        let before = if stride > reach { reach } else { (reach + stride) / 2 };
                        (before, reach + stride - 1 - before)
                    }
                }
            };
            let padding = Padding::Explicit(given.window(&sizes, &sizes)?.into_iter().map(edges).collect());
            let input_dilation = given.strides.clone();
            let motion = Motion { strides: SmallVec::new(), input_dilation, padding, ..given.clone() };
            Ok(self.conv(kernel, &Conv { motion, ..settings.clone() }))
        })
    }

    /// The largest element of each window.
    #[track_caller]
    pub fn max_pool(&self, pool: &Pool) -> Array {
        lift(|| self.windowed(BinaryOp::Max, pool.window(self)?))
    }

    /// The mean of each window, in which padding counts as zeros.
    #[track_caller]
    pub fn avg_pool(&self, pool: &Pool) -> Array {
        lift(|| {
            let window = pool.window(self)?;
            let count: f64 = window.iter().map(|axis| axis.size as f64).product();
            in_wide_floats(self, |x| Ok(x.windowed(BinaryOp::Add, window)? / count))
        })
    }
}
