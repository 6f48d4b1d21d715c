//! Convolutions of a dilated input, written as plain ones that never multiply its holes.
//!
//! Which taps fall on the input's elements repeats along the result. The results that are a period apart form a *phase*,
//! which is a plain convolution with some of the taps. Neighbouring phases that read the same elements can be one
//! convolution, with the features of them all. The kernel is never padded, since a zero would make NaN of an infinite input.

use num_integer::gcd;

use super::contractions::plain_convolution;
use super::tap_products::{TapProducts, has_tap_products};
use crate::common::*;
use crate::ir::*;
use crate::machine::MachineModel;
use tracelo_runtime::execute::routines::FEWEST_FEATURES;

/// These bound the time that compiling takes: how many convolutions one may become, how many of them are tolerated where
/// phases could be joined, and how many taps are tried along an axis.
const MOST_PARTS: usize = 512;
const MOST_UNJOINED_PARTS: usize = 16;
const MOST_TRIALS: usize = 1 << 26;

/// The phases along one spatial axis.
struct Phases {
    runs: Vec<Run>,
    /// The number of results in each phase.
    length: usize,
    /// The results start this far into the first period.
    skipped: usize,
    /// The distance between the taps of a phase.
    tap_stride: usize,
}

/// Neighbouring phases that read the same elements of the input. The taps of each lie just before those of the one before.
#[derive(Clone, Copy)]
struct Run {
    phases: usize,
    /// The first tap of the last phase.
    lowest_tap: usize,
    /// Its size is zero if the phases meet only holes.
    window: WindowAxis,
}

impl Phases {
    /// Leaves an axis with `results` results as it is.
    fn whole(window: WindowAxis, results: usize) -> Self {
        Self {
            runs: vec![Run { phases: 1, lowest_tap: 0, window }],
            length: results,
            skipped: 0,
            tap_stride: 1,
        }
    }

    fn of(window: WindowAxis, [inputs, results]: [usize; 2], joins: bool) -> Self {
        let WindowAxis { size, stride, low, base_dilation: gap, window_dilation, .. } = window;
        let [period, tap_stride] = [stride, window_dilation].map(|step| gap / gcd(gap, step));
        if gap == 1 || period.min(results).saturating_mul(tap_stride.min(size)) > MOST_TRIALS {
            return Self::whole(window, results);
        }
        // A period that starts where the taps wrap around has the fewest runs, but each phase may get one more result.
        let is_aligned = joins && (stride, window_dilation) == (1, 1) && results >= 4 * period;
        let skipped = if is_aligned { (-1 - low).rem_euclid(gap as i64) as usize } else { 0 };
        let length = (skipped + results).div_ceil(period);
        let plain = WindowAxis {
            stride: stride / gcd(gap, stride),
            window_dilation: window_dilation / gcd(gap, window_dilation),
            ..WindowAxis::of_size(0)
        };
        let phase = |phase: usize| {
            let place = |tap: usize| {
                (phase as i64 - skipped as i64) * stride as i64 + (tap * window_dilation) as i64 - low
            };
            let Some(tap) = (0..tap_stride.min(size)).find(|&tap| place(tap) % gap as i64 == 0) else {
                return Run { phases: 1, lowest_tap: 0, window: plain };
            };
            let (size, low) = ((size - tap).div_ceil(tap_stride), -place(tap) / gap as i64);
            let span = (length - 1) * plain.stride + (size - 1) * plain.window_dilation + 1;
            let high = span as i64 - inputs as i64 - low;
            Run { phases: 1, lowest_tap: tap, window: WindowAxis { size, low, high, ..plain } }
        };
        let follows = |run: &Run, next: &Run| {
            run.window == next.window
                && (run.window.size == 0 || (joins && next.lowest_tap + 1 == run.lowest_tap))
        };
        let mut runs = Vec::<Run>::new();
        for next in (0..period.min(skipped + results)).map(phase) {
            match runs.last_mut() {
                Some(run) if follows(run, &next) => *run = Run { phases: run.phases + 1, ..next },
                _ => runs.push(next),
            }
        }
        Self { runs, length, skipped, tap_stride }
    }
}

/// The input must not be empty.
pub(super) fn by_phases(
    b: &mut Builder,
    conv: &Convolution,
    [input, kernel]: [Value; 2],
    ty: &TensorType,
    machine: &MachineModel,
) -> Option<Value> {
    let groups = conv.feature_group_count * conv.batch_group_count;
    let features = ty.shape[conv.output.feature] / groups;
    let is_depthwise = conv.is_depthwise(b.shape(kernel)) && groups >= FEWEST_FEATURES;
    let flipped = conv.kernel.spatial.iter().zip(&conv.window).filter(|it| it.1.reversed);
    let kernel = b.reverse(kernel, flipped.map(|it| *it.0).collect());
    let window = |spatial: usize| WindowAxis { reversed: false, ..conv.window[spatial] };
    let products = has_tap_products(conv, b.tensor(kernel), machine)
        .then(|| TapProducts::new(b, conv, [input, kernel], machine));
    let results = |spatial: usize| ty.shape[conv.output.spatial[spatial]];
    let split = |joins: bool| {
        let extents = |spatial: usize| [b.shape(input)[conv.input.spatial[spatial]], results(spatial)];
        (0..conv.window.len())
            .map(|spatial| Phases::of(window(spatial), extents(spatial), joins))
            .collect_vec()
    };
    let parts = |axes: &[Phases]| axes.iter().map(|axis| axis.runs.len()).fold(1, usize::saturating_mul);
    let mut axes = split(features < machine.joined_features && !is_depthwise && products.is_none());
    if products.is_none() && parts(&axes) > MOST_UNJOINED_PARTS * if is_depthwise { 4 } else { 1 } {
        axes = split(true);
    }
    while parts(&axes) > MOST_PARTS {
        let worst = axes.iter().position_max_by_key(|axis| axis.runs.len())?;
        axes[worst] = Phases::whole(window(worst), results(worst));
    }
    let split =
        Split { conv, operands: [input, kernel], products, ty, axes: &axes, groups, features, machine };
    let interleaved = split.interleaved(b, &[])?;
    let (mut shape, mut starts) = (ty.shape.clone(), Dims::from_elem(0, ty.rank()));
    for (&axis, phases) in conv.output.spatial.iter().zip(&axes) {
        shape[axis] = phases.length * phases.runs.iter().map(|run| run.phases).sum::<usize>();
        starts[axis] = phases.skipped;
    }
    let limits: Dims = starts.iter().zip(&ty.shape).map(|(start, extent)| start + extent).collect();
    let whole_periods = b.reshape(interleaved, &shape);
    Some(b.slice(whole_periods, &starts, &limits))
}

struct Split<'a> {
    conv: &'a Convolution,
    operands: [Value; 2],
    /// With these, each phase is a run of its own, and a sum of them.
    products: Option<TapProducts>,
    ty: &'a TensorType,
    axes: &'a [Phases],
    groups: usize,
    /// The number of the result's features in each group.
    features: usize,
    machine: &'a MachineModel,
}

impl Split<'_> {
    /// Returns the results of the `chosen` runs along the first spatial axes, and of all runs along the others. They have the
    /// result's axes, with the phases after each spatial one and the groups before the features.
    fn interleaved(&self, b: &mut Builder, chosen: &[Run]) -> Option<Value> {
        let Some(axis) = self.axes.get(chosen.len()) else { return self.part(b, chosen) };
        let parts = axis.runs.iter().map(|&run| self.interleaved(b, &[chosen, &[run]].concat()));
        let parts: Vec<Value> = parts.collect::<Option<_>>()?;
        let output = &self.conv.output;
        Some(b.concatenate(&parts, place_of_pair(output, output.spatial[chosen.len()]) + 1))
    }

    fn part(&self, b: &mut Builder, runs: &[Run]) -> Option<Value> {
        let (output, rank) = (&self.conv.output, self.ty.rank());
        let phases: Dims = runs.iter().map(|run| run.phases).collect();
        let width = self.features * phases.iter().product::<usize>();
        let moves_features = width > self.features && width >= self.machine.innermost_features;
        let layout = match self.products {
            Some(_) => TapProducts::layout(rank),
            None if moves_features && output.feature != rank - 1 => ConvLayout::features_last(rank),
            None => output.clone(),
        };
        // Each axis of the plain convolution's result, with its features taken apart, and where that axis goes.
        let mut axes = vec![Vec::new(); rank];
        axes[layout.batch].push((self.ty.shape[output.batch], place_of_pair(output, output.batch)));
        axes[layout.feature].push((self.groups, place_of_pair(output, output.feature)));
        for (spatial, &axis) in output.spatial.iter().enumerate() {
            axes[layout.spatial[spatial]].push((self.axes[spatial].length, place_of_pair(output, axis)));
            axes[layout.feature].push((phases[spatial], place_of_pair(output, axis) + 1));
        }
        axes[layout.feature].push((self.features, place_of_pair(output, output.feature) + 1));
        let (shape, places): (Dims, Dims) = axes.into_iter().flatten().unzip();
        let order = argsort(&places);
        if runs.iter().any(|run| run.window.size == 0) {
            return Some(b.full(&TensorType { dtype: self.ty.dtype, shape: permuted(&shape, &order) }, 0.0));
        }
        let window = runs.iter().map(|run| run.window).collect_vec();
        let result = if let Some(products) = self.products {
            let taps =
                runs.iter().zip(self.axes).map(|(run, axis)| (run.lowest_tap, axis.tap_stride as isize));
            products.sum(b, &window, &taps.collect_vec())
        } else {
            let (kernel, kernel_layout) = self.taps(b, runs);
            let plain = Convolution { window, kernel: kernel_layout, output: layout, ..self.conv.clone() };
            plain_convolution(b, &plain, self.operands[0], kernel, self.machine)?
        };
        let result = b.reshape(result, &shape);
        Some(b.transpose(result, &order))
    }

    /// Returns the kernel of the runs, and its layout. Within each group, its features are those of each phase in turn.
    fn taps(&self, b: &mut Builder, runs: &[Run]) -> (Value, ConvLayout) {
        let (kernel, layout, spatial) = (self.operands[1], &self.conv.kernel, runs.len());
        let (mut limits, rank) = (Dims::from(b.shape(kernel)), spatial + 2);
        let (mut starts, mut strides) = (Dims::from_elem(0, rank), Dims::from_elem(1, rank));
        for ((&axis, run), phases) in layout.spatial.iter().zip(runs).zip(self.axes) {
            (starts[axis], strides[axis]) = (run.lowest_tap, phases.tap_stride);
            limits[axis] = run.lowest_tap + (run.window.size - 1) * phases.tap_stride + run.phases;
        }
        if runs.iter().all(|run| run.phases == 1) {
            return (b.emit(Op::Slice { starts, limits, strides }, &[kernel]), layout.clone());
        }
        let taps = b.slice(kernel, &starts, &limits);
        let taps = b.transpose(taps, &[&layout.spatial[..], &[layout.feature, layout.batch]].concat());
        // Each spatial axis is cut into strides, of which the first few taps are kept. So none of this padding is read.
        let (mut padding, mut cut, mut kept) = (vec![Padding::default(); rank], Dims::new(), Dims::new());
        for ((padding, run), phases) in padding.iter_mut().zip(runs).zip(self.axes) {
            let stride = if run.window.size == 1 { run.phases } else { phases.tap_stride };
            padding.high = (stride - run.phases) as i64;
            cut.extend([run.window.size, stride]);
            kept.extend([run.window.size, run.phases]);
        }
        let inputs = b.shape(kernel)[layout.feature];
        [&mut cut, &mut kept]
            .into_iter()
            .for_each(|shape| shape.extend([inputs, self.groups, self.features]));
        let taps = b.pad_with_zeros(taps, padding);
        let taps = b.reshape(taps, &cut);
        let taps = b.slice(taps, &Dims::from_elem(0, kept.len()), &kept);
        let [tap_axes, phase_axes] = [0, 1].map(|first| (first..2 * spatial).step_by(2).collect::<Dims>());
        let taps = b.reverse(taps, phase_axes.clone());
        let order =
            [&tap_axes[..], &[2 * spatial, 2 * spatial + 1], &phase_axes, &[2 * spatial + 2]].concat();
        let taps = b.transpose(taps, &order);
        let (leading, features) = b.shape(taps).split_at(spatial + 1);
        let shape = [leading, &[features.iter().product()]].concat();
        let taps = b.reshape(taps, &shape);
        // Through strides, the matrix routine would take the phases for a batch of thin products.
        (
            b.barrier(taps),
            ConvLayout { batch: spatial + 1, feature: spatial, spatial: (0..spatial).collect() },
        )
    }
}

/// Returns where an axis starts once every axis but the batch has become two.
fn place_of_pair(layout: &ConvLayout, axis: usize) -> usize {
    2 * axis - usize::from(layout.batch < axis)
}
