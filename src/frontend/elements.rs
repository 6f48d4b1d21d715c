//! Data in and out: Rust numbers, vectors and `ndarray`.

use half::{bf16, f16};
use ndarray::{ArrayD, ArrayViewD, Dimension};
use num_complex::{Complex32, Complex64};

use crate::frontend::common::*;
use tracelo_runtime::tensor::addressable;

/// A Rust type that an array's elements can have: `bool`, the integers up to 64 bits, `f32`, `f64`,
/// `half`'s `f16` and `bf16`, and `num_complex`'s `Complex32` and `Complex64`.
pub trait Element: sealed::Stored {
    /// The dtype that holds this type's values.
    const DTYPE: DType;
}

mod sealed {
    pub trait Stored: bytemuck::CheckedBitPattern + bytemuck::NoUninit + Send + Sync {
        type Raw: bytemuck::Pod + Send + Sync;
        fn into_raw(elements: Vec<Self>) -> Vec<Self::Raw>;
    }
}

macro_rules! elements {
    ($($element:ty: $dtype:ident as $raw:ty,)*) => {$(
        impl Element for $element {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Stored for $element {
            type Raw = $raw;

            fn into_raw(elements: Vec<Self>) -> Vec<$raw> {
                bytemuck::cast_vec(elements)
            }
        }

        /// A scalar of this type's dtype.
        impl From<$element> for Array {
            fn from(value: $element) -> Self {
                scalar(value)
            }
        }
    )*};
}

with_elements!(elements);

fn scalar<T: Element>(value: T) -> Array {
    let mut bits = [0; 16];
    bits[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
    Array::from_tensor(Tensor::from_bits(T::DTYPE, u128::from_le_bytes(bits)))
}

impl Array {
    /// Takes over `elements`, in row-major order, without a copy. One extent of `shape` may be -1.
    #[track_caller]
    pub fn new<T: Element>(shape: impl Shape, elements: Vec<T>) -> Self {
        let ty =
            shape.fitted_to(elements.len().into()).and_then(|it| addressable(TensorType::new(T::DTYPE, &it)));
        match ty {
            Ok(ty) => Self::from_tensor(Tensor::from_vec(ty, T::into_raw(elements))),
            Err(error) => poison(error.at(&Location::caller())),
        }
    }

    /// The elements in row-major order, without a copy. `T` must be the array's dtype.
    #[track_caller]
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        let tensor = self.tensor()?;
        let misfit =
            || type_error!("cannot read a {} as {}; convert it with `astype`", tensor.ty(), T::DTYPE);
        require!(tensor.dtype() == T::DTYPE, misfit().at(&Location::caller()));
        Ok(if tensor.bytes().is_empty() { &[] } else { bytemuck::checked::cast_slice(tensor.bytes()) })
    }

    /// A copy of [`as_slice`](Self::as_slice).
    #[track_caller]
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.as_slice().map(<[T]>::to_vec)
    }

    /// The only element. `T` must be the array's dtype.
    #[track_caller]
    pub fn item<T: Element>(&self) -> Result<T> {
        match self.as_slice()? {
            [only] => Ok(*only),
            _ => Err(type_error!("`item` needs one element, not a {}", self.ty()?).at(&Location::caller())),
        }
    }

    /// The data as an `ndarray` view, without a copy. `T` must be the array's dtype.
    #[track_caller]
    pub fn view<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        let elements = self.as_slice()?;
        Ok(ArrayViewD::from_shape(self.shape(), elements).expect("the buffer has the array's size"))
    }

    /// A copy of [`view`](Self::view).
    #[track_caller]
    pub fn to_ndarray<T: Element>(&self) -> Result<ArrayD<T>> {
        self.view().map(|view| view.to_owned())
    }
}

/// A vector, without a copy.
impl<T: Element> From<Vec<T>> for Array {
    fn from(elements: Vec<T>) -> Self {
        Self::new(elements.len(), elements)
    }
}

impl<T: Element> From<&[T]> for Array {
    fn from(elements: &[T]) -> Self {
        elements.to_vec().into()
    }
}

impl<T: Element, const N: usize> From<[T; N]> for Array {
    fn from(elements: [T; N]) -> Self {
        elements.to_vec().into()
    }
}

impl<T: Element, const M: usize, const N: usize> From<[[T; N]; M]> for Array {
    fn from(rows: [[T; N]; M]) -> Self {
        Self::new([M, N], rows.as_flattened().to_vec())
    }
}

/// Without a copy, if the array is in row-major order and fills its allocation.
impl<T: Element, D: Dimension> From<ndarray::Array<T, D>> for Array {
    fn from(array: ndarray::Array<T, D>) -> Self {
        if !array.is_standard_layout() {
            return array.view().into();
        }
        let (shape, len) = (array.shape().to_vec(), array.len());
        let (mut elements, offset) = array.into_raw_vec_and_offset();
        elements.drain(..offset.unwrap_or(0));
        elements.truncate(len);
        Self::new(shape, elements)
    }
}

impl<T: Element, D: Dimension> From<ndarray::ArrayView<'_, T, D>> for Array {
    fn from(view: ndarray::ArrayView<'_, T, D>) -> Self {
        Self::new(view.shape(), view.iter().copied().collect())
    }
}
