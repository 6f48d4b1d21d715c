//! Extents that may be symbolic, while a function is traced and transformed.
//!
//! A symbolic extent is a *handle*: a number too large for any axis, which stands for an interned [`Size`]. Types and ops hold
//! handles where they hold numbers, so all code that only copies extents or tests them for equality serves both kinds. Code
//! that computes with one converts it to an [`Extent`] first. Plain arithmetic on a handle gives no handle, and a type with
//! such an extent is refused as too large.

mod size;

use std::fmt;
use std::hash::BuildHasher;
use std::ops::{Add, Bound, Div, Mul, Neg, RangeBounds, Rem, Sub};
use std::sync::LazyLock;

use parking_lot::RwLock;
use rustc_hash::FxHashMap;
use tracelo_runtime::Result;
use tracelo_runtime::tensor::TensorType;

pub(crate) use self::size::Size;

/// A handle is this, plus its place in the table times [`HANDLE_SPACING`].
const FIRST_HANDLE: i64 = (1 << 62) + 0x5d1f_3b97;
const HANDLE_SPACING: i64 = 1 << 32;
/// StableHLO reports an extent as an `i32`, so this is the bound of a symbol that is given none.
const LARGEST_SYMBOL: usize = i32::MAX as usize;
/// The functions that `jax.export` knows in an extent.
const RESERVED_NAMES: [&str; 5] = ["floordiv", "mod", "max", "min", "_"];

#[derive(Default)]
struct Table {
    sizes: Vec<Size>,
    places: FxHashMap<Size, usize>,
}

static TABLE: LazyLock<RwLock<Table>> = LazyLock::new(RwLock::default);

/// The length of an axis: a number, or a formula of [symbols](Self::symbol).
///
/// A function that is traced on [placeholders](crate::placeholder) with symbolic extents serves every value of the symbols.
/// Extents go wherever a shape, a range or an operand does. Two are equal if they have the same formula.
///
/// ```
/// # use tracelo::prelude::*;
/// let length = Extent::symbol("length", 1..=512)?;
/// let ramp = jit(|x: Array| x * arange(..length) / length).compile(&placeholder(length, DType::F32))?;
/// assert_eq!(ramp.call(ones(4, DType::F32))?.to_vec::<f32>()?, [0.0, 0.25, 0.5, 0.75]);
/// assert_eq!((2 * length + 1 - length).to_string(), "length + 1");
/// # Ok::<(), tracelo::Error>(())
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, derive_more::Debug)]
#[debug("{self}")]
pub struct Extent(i64);

impl Extent {
    /// The extent that each call chooses from `range`. The name is an identifier, by which files and
    /// [bounds](crate::CompileOptions::bounds) know it.
    pub fn symbol(name: &str, range: impl RangeBounds<usize>) -> Result<Self> {
        let is_identifier = name.starts_with(|first: char| !first.is_ascii_digit())
            && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
        require!(
            is_identifier && !RESERVED_NAMES.contains(&name),
            invalid!("an extent's name must be an identifier other than {RESERVED_NAMES:?}, unlike {name:?}")
        );
        let least = match range.start_bound() {
            Bound::Included(&first) => first,
            Bound::Excluded(before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let most = match range.end_bound() {
            Bound::Included(&last) => Some(last),
            Bound::Excluded(end) => end.checked_sub(1),
            Bound::Unbounded => Some(LARGEST_SYMBOL),
        };
        let empty =
            || invalid!("the range of the extent {name} must have a value, and none above {LARGEST_SYMBOL}");
        let most = most.filter(|most| (least..=LARGEST_SYMBOL).contains(most)).ok_or_else(empty)?;
        // A symbol's number orders the terms of a formula, so it must not depend on what else the process has traced.
        let number = rustc_hash::FxBuildHasher.hash_one((name, least, most)) as usize;
        Ok(Self::of(Size::symbol(number, name, (least as i64, most as i64))))
    }

    /// The number that it is, or an error if it is symbolic or negative.
    pub fn known(self) -> Result<usize> {
        let symbolic = || unsupported!("this needs an extent that is a number, but {self} is symbolic");
        usize::try_from(self.number().ok_or_else(symbolic)?)
            .map_err(|_| invalid!("the extent {self} is negative"))
    }

    /// Whether it depends on a symbol.
    #[inline]
    pub fn is_symbolic(self) -> bool {
        self.0 >= FIRST_HANDLE && self.formula().is_some()
    }

    /// Whether the symbols' ranges prove that it is at least `other`.
    pub fn is_at_least(self, other: impl Into<Extent>) -> bool {
        let other = other.into();
        match (self.number(), other.number()) {
            (Some(a), Some(b)) => a >= b,
            _ => self.size().is_at_least(other.size()),
        }
    }

    /// The larger of the two.
    #[must_use]
    pub fn max(self, other: impl Into<Extent>) -> Self {
        self.combined(other.into(), i64::max, |a, b| (a - &b).ramp() + b)
    }

    /// The smaller of the two.
    #[must_use]
    pub fn min(self, other: impl Into<Extent>) -> Self {
        self.combined(other.into(), i64::min, |a, b| &a - (&a - b).ramp())
    }

    /// Divides, and rounds up.
    ///
    /// # Panics
    ///
    /// If the divisor is zero, as `/` and `%` do.
    #[must_use]
    pub fn div_ceil(self, divisor: usize) -> Self {
        if self.is_symbolic() { (self + divisor - 1) / divisor } else { -(-self / divisor) }
    }

    pub(crate) fn of(size: Size) -> Self {
        Self(size.as_number().unwrap_or_else(|| {
            let Table { sizes, places } = &mut *TABLE.write();
            let place = *places.entry(size).or_insert_with_key(|size| {
                sizes.push(size.clone());
                sizes.len() - 1
            });
            FIRST_HANDLE + place as i64 * HANDLE_SPACING
        }))
    }

    pub(crate) fn size(self) -> Size {
        self.formula().unwrap_or_else(|| self.0.into())
    }

    fn formula(self) -> Option<Size> {
        let offset = self.0.checked_sub(FIRST_HANDLE).filter(|it| *it >= 0 && it % HANDLE_SPACING == 0)?;
        TABLE.read().sizes.get((offset / HANDLE_SPACING) as usize).cloned()
    }

    #[inline]
    pub(crate) fn number(self) -> Option<i64> {
        (!self.is_symbolic()).then_some(self.0)
    }

    /// The number or the handle, as a shape holds it.
    pub(crate) fn stored(self) -> usize {
        self.0 as usize
    }

    /// The number or the handle, as an amount of padding holds it.
    pub(crate) fn signed(self) -> i64 {
        self.0
    }

    /// Whether some values of the symbols may make it at most `other`. The call then checks that it is.
    pub(crate) fn may_be_at_most(self, other: impl Into<Extent>) -> bool {
        !(self - other).is_at_least(1)
    }

    pub(crate) fn may_equal(self, other: Extent) -> bool {
        self.may_be_at_most(other) && other.may_be_at_most(self)
    }

    /// The bound that was given to a symbol.
    pub(crate) fn bound(self) -> Option<usize> {
        Some(self.size().most()).filter(|&most| most < LARGEST_SYMBOL)
    }

    /// Whether every value fits an `i32`.
    pub(crate) fn fits_i32(self) -> bool {
        let (least, most) = self.size().range();
        i32::try_from(least).and(i32::try_from(most)).is_ok()
    }

    /// The extent of this many elements that are `dilation` apart.
    pub(crate) fn dilated(self, dilation: usize) -> Self {
        if dilation == 1 { self } else { ((self - 1) * dilation + 1).max(0) }
    }

    /// The extent that `factor` must be multiplied by to give this one, rounded down. The symbols in `factor` must
    /// divide the formula exactly.
    pub(crate) fn quotient(self, factor: Extent) -> Option<Self> {
        match factor.number() {
            Some(number) => (number > 0).then(|| self / number as usize),
            None => {
                let number = factor.size().content();
                Some(Self::of(
                    self.size().exact_quotient(&factor.size().div_floor(number))?.div_floor(number),
                ))
            }
        }
    }

    /// The number of elements of a shape.
    pub(crate) fn count(shape: &[usize]) -> Self {
        shape.iter().map(|&extent| Self::from(extent)).product()
    }

    #[inline]
    fn combined(self, other: Self, numbers: fn(i64, i64) -> i64, sizes: fn(Size, Size) -> Size) -> Self {
        match (self.number(), other.number()) {
            (Some(a), Some(b)) => Self(numbers(a, b)),
            _ => Self::of(sizes(self.size(), other.size())),
        }
    }
}

macro_rules! arithmetic {
    ($($op:ident $method:ident $saturating:ident),*) => {$(
        impl<T: Into<Extent>> $op<T> for Extent {
            type Output = Self;

            #[inline]
            fn $method(self, other: T) -> Self {
                self.combined(other.into(), i64::$saturating, Size::$method)
            }
        }

        impl $op<Extent> for usize {
            type Output = Extent;

            fn $method(self, other: Extent) -> Extent {
                Extent::from(self).$method(other)
            }
        }
    )*};
}

arithmetic!(Add add saturating_add, Sub sub saturating_sub, Mul mul saturating_mul);

impl Neg for Extent {
    type Output = Self;

    fn neg(self) -> Self {
        self * -1
    }
}

/// The quotient is rounded down.
impl Div<usize> for Extent {
    type Output = Self;

    fn div(self, divisor: usize) -> Self {
        let divisor = i64::try_from(divisor).unwrap_or(i64::MAX);
        self.number()
            .map_or_else(|| Self::of(self.size().div_floor(divisor)), |it| Self(it.div_euclid(divisor)))
    }
}

impl Rem<usize> for Extent {
    type Output = Self;

    fn rem(self, divisor: usize) -> Self {
        self - self / divisor * divisor
    }
}

impl std::iter::Product for Extent {
    fn product<I: Iterator<Item = Self>>(factors: I) -> Self {
        factors.fold(Self(1), Mul::mul)
    }
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        impl From<$integer> for Extent {
            #[inline]
            fn from(number: $integer) -> Self {
                Self((number as i128).min(i64::MAX.into()) as i64)
            }
        }
    )*};
}

integers!(i32 i64 isize u32 usize);

impl PartialEq<usize> for Extent {
    fn eq(&self, number: &usize) -> bool {
        *self == Self::from(*number)
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.size().fmt(f)
    }
}

#[inline]
pub(crate) fn is_symbolic(extents: &[usize]) -> bool {
    extents.iter().any(|&extent| Extent::from(extent).is_symbolic())
}

/// Returns the type, if its extents that are numbers leave it addressable.
pub(crate) fn traceable(ty: TensorType) -> Result<TensorType> {
    if is_traceable(&ty) { Ok(ty) } else { tracelo_runtime::tensor::addressable(ty) }
}

#[inline]
pub(crate) fn is_traceable(ty: &TensorType) -> bool {
    let numbers = || ty.shape.iter().copied().filter(|&it| !Extent::from(it).is_symbolic()).collect();
    ty.is_addressable() || TensorType { dtype: ty.dtype, shape: numbers() }.is_addressable()
}

/// Replaces each handle in a text by its formula. Types and shapes print their extents as numbers.
pub(crate) fn spelled(text: &str) -> String {
    let runs = text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let spell = |run| {
        let run = String::from_utf8_lossy(run);
        run.parse().map(Extent).ok().filter(|it| it.is_symbolic()).map_or(run, |it| it.to_string().into())
    };
    runs.map(spell).collect()
}

#[cfg(test)]
#[path = "../../tests/unit/extent.rs"]
mod tests;
