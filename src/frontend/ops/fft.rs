//! Discrete Fourier transforms, with NumPy's scaling.

use crate::arguments::sealed::List;
use crate::frontend::common::*;
use crate::frontend::lax;
use crate::ir::*;

/// The transform over the axes.
#[track_caller]
pub fn fft(x: &Array, axes: impl Axes) -> Array {
    lift(|| Ok(Transform::new().fft(x, &axes.select(x.ndim())?[..])))
}

/// The inverse of [`fft`].
#[track_caller]
pub fn ifft(x: &Array, axes: impl Axes) -> Array {
    lift(|| Ok(Transform::new().ifft(x, &axes.select(x.ndim())?[..])))
}

/// The transform of real data. The last of the axes keeps its first `n / 2 + 1` frequencies.
#[track_caller]
pub fn rfft(x: &Array, axes: impl Axes) -> Array {
    lift(|| Ok(Transform::new().rfft(x, &axes.select(x.ndim())?[..])))
}

/// The inverse of [`rfft`], which gives the last of the axes the extent `length`.
#[track_caller]
pub fn irfft(x: &Array, length: impl Int, axes: impl Axes) -> Array {
    lift(|| {
        let axes = axes.select(x.ndim())?;
        let mut lengths = axes.iter().map(|&axis| x.dims()[axis] as i64).collect_vec();
        lengths.last_mut().into_iter().for_each(|last| *last = length.wide());
        Ok(Transform::new().lengths(lengths).irfft(x, &axes[..]))
    })
}

/// The frequency of each element of a transform of `count` samples that are `spacing` apart.
#[track_caller]
pub fn fftfreq(count: usize, spacing: f64, dtype: DType) -> Array {
    lift(|| {
        let cycles = ifftshift(&(lax::iota(count, 0, DType::F64) - count / 2), 0);
        Ok((cycles / (count as f64 * spacing)).astype(dtype))
    })
}

/// [`fftfreq`] for [`rfft`].
#[track_caller]
pub fn rfftfreq(count: usize, spacing: f64, dtype: DType) -> Array {
    lift(|| Ok((lax::iota(count / 2 + 1, 0, DType::F64) / (count as f64 * spacing)).astype(dtype)))
}

/// Moves the zero frequency to the middle of the axes.
#[track_caller]
pub fn fftshift(x: &Array, axes: impl Axes) -> Array {
    lift(|| rolled_by_halves(x, axes, 1))
}

/// The inverse of [`fftshift`].
#[track_caller]
pub fn ifftshift(x: &Array, axes: impl Axes) -> Array {
    lift(|| rolled_by_halves(x, axes, -1))
}

fn rolled_by_halves(x: &Array, axes: impl Axes, sign: i64) -> Result<Array> {
    let roll = |x: Array, axis: usize| x.roll(x.extent(axis) / 2 * sign, axis);
    Ok(axes.select(x.ndim())?.into_iter().fold(x.clone(), roll))
}

/// Which direction divides by the number of samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Norm {
    /// The inverse transform divides.
    #[default]
    Backward,
    /// Both divide by the square root of that number.
    Ortho,
    /// The forward transform divides.
    Forward,
}

/// The transforms with NumPy's `n`, `s` and `norm`: `Transform::new().lengths(64).norm(Norm::Ortho).rfft(&x, -1)`. Their axes
/// count in the order given.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Transform {
    lengths: Option<Vec<i64>>,
    norm: Norm,
}

macro_rules! transforms {
    ($($name:ident $kind:ident $doc:literal;)*) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $name(&self, x: &Array, axes: impl Shape) -> Array {
            lift(|| self.apply(FftKind::$kind, x, &axes.axes(x.ndim())?))
        }
    )*};
}

impl Transform {
    /// Starts with NumPy's defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The number of samples along each of the axes. The input is cut, or filled with zeros.
    pub fn lengths(self, lengths: impl Shape) -> Self {
        Self { lengths: Some(lengths.list().to_vec()), ..self }
    }

    /// Sets which direction is scaled.
    pub fn norm(self, norm: Norm) -> Self {
        Self { norm, ..self }
    }

    transforms! {
        fft Fft "See [`fft`].";
        ifft Ifft "See [`ifft`].";
        rfft Rfft "See [`rfft`].";
        irfft Irfft "See [`irfft`]. Without lengths, the last of the axes gets an even one.";
    }

    fn apply(&self, kind: FftKind, x: &Array, axes: &[usize]) -> Result<Array> {
        let mut lengths: Dims = axes.iter().map(|&axis| x.extent(axis).known()).try_collect()?;
        let is_half = |position: usize| kind == FftKind::Irfft && position + 1 == axes.len();
        if let Some(given) = &self.lengths {
            let fits = given.len() == axes.len()
                && given.iter().enumerate().all(|(at, &len)| len > 0 || (len == 0 && !is_half(at)));
            let misfit =
                || invalid!("the lengths {given:?} must be positive, and one for each of the axes {axes:?}");
            require!(fits, misfit());
            lengths = given.extents()?;
        } else if let (FftKind::Irfft, Some(last)) = (kind, lengths.last_mut()) {
            require!(*last > 1, invalid!("irfft needs at least 2 frequencies, or a length"));
            *last = 2 * (*last - 1);
        }
        let mut edges = vec![(0, 0, 0); x.ndim()];
        for (position, (&axis, &length)) in axes.iter().zip(&lengths).enumerate() {
            edges[axis].1 =
                if is_half(position) { length / 2 + 1 } else { length } as i64 - x.dims()[axis] as i64;
        }
        let fitted = if edges.iter().all(|edge| edge.1 == 0) { x.clone() } else { lax::pad(x, 0, &edges) };
        let power = [0.0, 0.5, 1.0][self.norm as usize]
            * if let FftKind::Fft | FftKind::Rfft = kind { -1.0 } else { 1.0 };
        let scale = lengths.iter().map(|&length| length as f64).product::<f64>().powf(power);
        over_axes(kind, &fitted, axes, lengths)
            .map(|result| if power == 0.0 { result } else { result * scale })
    }
}

fn over_axes(kind: FftKind, x: &Array, axes: &[usize], lengths: Dims) -> Result<Array> {
    let (dtype, rank) = (inexact(x.ty()?.dtype), x.ndim());
    let dtype = match (kind == FftKind::Rfft && !dtype.is_complex(), dtype.real() == DType::F64) {
        (true, true) => DType::F64,
        (true, false) => DType::F32,
        (false, true) => DType::C128,
        (false, false) => DType::C64,
    };
    let order: Vec<usize> =
        (0..rank).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()).collect();
    let x = cast(x, dtype)?.transpose(&order);
    let mut back: Vec<usize> = (0..rank).collect();
    back.sort_by_key(|&position| order[position]);
    Ok(emit(Op::Fft { kind, lengths }, [&x])?.transpose(back))
}
