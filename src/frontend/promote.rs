//! NumPy's broadcasting, and JAX's dtype promotion.

use half::{bf16, f16};
use num_complex::{Complex32, Complex64};

use crate::frontend::common::*;
use crate::ir::*;
use crate::runtime::device::Storage;
use crate::tensor::convert;
use tracelo_runtime::tensor::Codec;

/// An array, a reference to one, a plain number or an [`Extent`].
///
/// Numbers are *weak*, as Python's are in JAX: they take the dtype of the array that they meet if it is of their
/// kind or above (bool, integer, float, complex), and otherwise that kind's 32-bit type.
pub trait Operand {
    /// The operand as an array.
    fn into_array(self) -> Array;
}

impl Operand for Array {
    fn into_array(self) -> Array {
        self
    }
}

impl<T: Operand + Clone> Operand for &T {
    fn into_array(self) -> Array {
        self.clone().into_array()
    }
}

/// An extent is a weak integer.
impl Operand for Extent {
    fn into_array(self) -> Array {
        self.number().map_or_else(|| lift(|| emit(Op::Extent(self), [])).weak_if(true), i64::into_array)
    }
}

macro_rules! numbers {
    ($($number:ty)*; $($sized:ty as $fixed:ty),*) => {
        $(impl Operand for $number {
            fn into_array(self) -> Array {
                Array::from(self).weak_if(true)
            }
        })*
        $(impl Operand for $sized {
            fn into_array(self) -> Array {
                (self as $fixed).into_array()
            }
        })*
    };
}

numbers!(bool i8 i16 i32 i64 u8 u16 u32 u64 bf16 f16 f32 f64 Complex32 Complex64; isize as i64, usize as u64);

/// A node of the promotion lattice. A weak node has its kind's default dtype.
#[derive(Clone, Copy)]
struct Promotable {
    dtype: DType,
    weak: bool,
}

impl Promotable {
    fn of(array: &Array) -> Result<Self> {
        let dtype = array.ty()?.dtype;
        let default = [DType::Bool, DType::I32, DType::F32, DType::C64][level(dtype)];
        Ok(Self { dtype: if array.weak { default } else { dtype }, weak: array.weak })
    }

    fn join(self, other: Self) -> Option<Self> {
        let (low, high) = if level(self.dtype) <= level(other.dtype) { (self, other) } else { (other, self) };
        let strong = |dtype| Self { dtype, weak: false };
        let is_narrow = |dtype: DType| dtype.bits() < if dtype.is_float() { 16 } else { 8 };
        Some(match (level(low.dtype), level(high.dtype)) {
            _ if low.weak => high,
            (below, above) if below == above && high.weak => low,
            _ if low.dtype == high.dtype => low,
            (0, _) | (1, 2 | 3) => high,
            _ if is_narrow(low.dtype) || is_narrow(high.dtype) => return None,
            (1, 1) if low.dtype.kind() == high.dtype.kind() => strong(low.dtype.max(high.dtype)),
            (1, 1) => {
                let (signed, unsigned) = (low.dtype.min(high.dtype), low.dtype.max(high.dtype));
                let wide = DType::of(Kind::Signed, signed.bits().max(2 * unsigned.bits()));
                wide.map_or(Self { dtype: DType::F64, weak: false }, strong)
            }
            (2, 2) => strong(low.dtype.max(high.dtype).max(DType::F32)),
            _ if low.dtype.real() == DType::F64 => strong(DType::C128),
            _ => strong(high.dtype),
        })
    }
}

fn level(dtype: DType) -> usize {
    match dtype.kind() {
        Kind::Bool => 0,
        Kind::Signed | Kind::Unsigned => 1,
        Kind::Float => 2,
        Kind::Complex => 3,
    }
}

/// Returns the dtype in which functions such as `sin` compute: `f64` for 64-bit integers, `f32` for narrower ones and
/// bools, and otherwise `dtype` itself.
pub fn inexact(dtype: DType) -> DType {
    match dtype {
        DType::I64 | DType::U64 => DType::F64,
        _ if level(dtype) < 2 => DType::F32,
        _ => dtype,
    }
}

/// Converts the operands of `op` to what `adjust` makes of their common dtype.
pub(super) fn promote(op: &str, operands: &mut [Array], adjust: fn(DType) -> DType) -> Result<()> {
    let mut common = Promotable { dtype: DType::Bool, weak: true };
    for operand in &*operands {
        let next = Promotable::of(operand)?;
        let unrelated =
            || type_error!("{op}: {} and {} have no common type; use `astype`", common.dtype, next.dtype);
        common = common.join(next).ok_or_else(unrelated)?;
    }
    for operand in operands {
        *operand = cast(operand, adjust(common.dtype))?.weak_if(common.weak);
    }
    Ok(())
}

/// Promotes the operands of `op` and broadcasts them to one shape.
pub(super) fn align<const N: usize>(
    op: &str,
    mut operands: [Array; N],
    adjust: fn(DType) -> DType,
) -> Result<[Array; N]> {
    let shape = common_shape(op, &operands)?;
    promote(op, &mut operands, adjust)?;
    for operand in &mut operands {
        *operand = broadcast(operand, &shape)?;
    }
    Ok(operands)
}

pub(super) fn cast(x: &Array, dtype: DType) -> Result<Array> {
    match &x.repr {
        _ if x.ty()?.dtype == dtype => Ok(x.clone().weak_if(false)),
        Repr::Concrete(Storage::Host(number)) if number.shape().is_empty() => {
            let converted = convert(number, dtype)?;
            if x.weak && number.dtype().is_integer() && dtype.is_integer() {
                let given = Codec::new(number.dtype()).integer(number.bits_at(0));
                if given != Codec::new(dtype).integer(converted.bits_at(0)) {
                    return Err(invalid!("the number {given} does not fit {dtype}"));
                }
            }
            Ok(Array::from_tensor(converted))
        }
        _ => emit(Op::Convert(dtype), [x]),
    }
}

pub(super) fn broadcast_shapes<'a>(shapes: impl IntoIterator<Item = &'a [usize]>) -> Option<Dims> {
    let mut common = Dims::new();
    for shape in shapes {
        common.insert_many(0, (common.len()..shape.len()).map(|_| 1));
        for (extent, &other) in common.iter_mut().rev().zip(shape.iter().rev()) {
            match (*extent, other) {
                (1, _) => *extent = other,
                (size, _) if other == 1 || other == size => {}
                _ => return None,
            }
        }
    }
    Some(common)
}

pub(super) fn common_shape(op: &str, operands: &[Array]) -> Result<Dims> {
    operands.iter().try_for_each(|operand| operand.check().map(drop))?;
    broadcast_shapes(operands.iter().map(|it| it.dims()))
        .ok_or_else(|| type_error!("{op}: the shapes of {} do not broadcast", describe(operands)))
}

/// Lists the types of arrays, for a message.
pub(super) fn describe(arrays: &[Array]) -> String {
    spelled(&arrays.iter().flat_map(Array::ty).join(", "))
}

pub(super) fn broadcast(x: &Array, shape: &[usize]) -> Result<Array> {
    let ty = x.ty()?;
    if ty.shape[..] == *shape {
        return Ok(x.clone());
    } else if broadcast_shapes([&ty.shape[..], shape]).as_deref() != Some(shape) {
        return Err(type_error!("cannot broadcast {ty} to the shape {shape:?}"));
    }
    let dimensions = (shape.len() - ty.rank()..shape.len()).collect();
    Ok(emit(Op::BroadcastInDim { shape: shape.into(), dimensions }, [x])?.weak_if(x.weak))
}

/// Applies `function` to `x` in its [`inexact`] dtype, or in `f32` if that is narrower. Float results are then rounded,
/// once, to the narrow dtype.
pub fn in_wide_floats<T: Tree>(x: &Array, function: impl FnOnce(&Array) -> Result<T>) -> Result<T> {
    let dtype = inexact(x.ty()?.dtype);
    let result = function(lift(|| cast(x, dtype.widened())).check()?)?;
    Ok(if dtype == dtype.widened() { result } else { super::tree::cast(&result, dtype) })
}
