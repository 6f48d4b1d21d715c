//! The operands that a closure is lent, the results that it writes, and their types.

use crate::common::*;
use crate::ir::*;
use crate::tensor::transpose;
use tracelo_runtime::tensor::{Buffer, addressable};

/// The type of a callback's operand or result, with its layout in memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostType {
    pub(crate) ty: Type,
    /// The axes from the slowest to the fastest, unless that is their own order.
    pub(crate) order: Option<Dims>,
}

impl HostType {
    /// A row-major array.
    pub fn array(shape: &[usize], dtype: DType) -> Result<Self> {
        addressable(TensorType::new(dtype, shape)).map(Self::of)
    }

    /// A token, which carries no data.
    pub fn token() -> Self {
        Self::of(Type::Token)
    }

    /// A tuple. Modules have such types, but no callback accepts one.
    pub fn tuple(parts: &[HostType]) -> Self {
        Self::of(Type::Tuple(parts.iter().map(|part| part.ty.clone()).collect()))
    }

    /// The same array with its axes stored from the fastest to the slowest: `[0, 1, 2]` is column-major.
    pub fn with_layout(self, minor_to_major: &[usize]) -> Result<Self> {
        let rank = self.shape().len();
        if minor_to_major.len() != rank || !(0..rank).all(|axis| minor_to_major.contains(&axis)) {
            return Err(invalid!("the layout {minor_to_major:?} does not list each axis of {self} once"));
        }
        let order: Dims = minor_to_major.iter().rev().copied().collect();
        Ok(Self { order: (!order.is_sorted()).then_some(order), ..self })
    }

    /// The extents, which are empty unless this is an array.
    pub fn shape(&self) -> &[usize] {
        self.ty.as_tensor().map_or(&[], |ty| &ty.shape)
    }

    /// The type of the elements, if this is an array.
    pub fn dtype(&self) -> Option<DType> {
        self.ty.as_tensor().map(|ty| ty.dtype)
    }

    /// The bytes between neighbours along each axis.
    pub fn byte_strides(&self) -> Vec<usize> {
        let (shape, mut stride) = (self.shape(), self.dtype().map_or(0, DType::size));
        let mut strides = vec![0; shape.len()];
        for position in (0..shape.len()).rev() {
            let axis = self.order.as_ref().map_or(position, |order| order[position]);
            strides[axis] = stride;
            stride *= shape[axis];
        }
        strides
    }

    /// The bytes that the elements take.
    pub fn byte_size(&self) -> usize {
        self.ty.as_tensor().map_or(0, TensorType::bytes)
    }

    pub(crate) fn of(ty: impl Into<Type>) -> Self {
        Self { ty: ty.into(), order: None }
    }

    /// Returns the elements of `tensor` in this layout.
    pub(crate) fn stored(&self, tensor: &Tensor) -> Result<Tensor> {
        self.order.as_ref().map_or_else(|| Ok(tensor.clone()), |order| transpose(tensor, order))
    }
}

impl fmt::Display for HostType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ty.fmt(f)
    }
}

/// An operand, lent to a closure for the length of its call.
#[derive(Clone, Copy, Debug)]
pub struct HostView<'a> {
    pub(crate) ty: &'a HostType,
    pub(crate) bytes: &'a [u8],
    /// The same bytes, in a form that can be kept.
    pub(crate) shared: Option<&'a Tensor>,
}

impl<'a> HostView<'a> {
    /// The type and layout.
    pub fn ty(&self) -> &'a HostType {
        self.ty
    }

    /// The elements in their layout. Types narrower than a byte take one each.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// Returns the elements in row-major order.
    pub(crate) fn to_tensor(self) -> Result<Tensor> {
        let ty = self.ty.ty.as_tensor().ok_or_else(|| type_error!("a token is not an array"))?;
        if let (Some(shared), None) = (self.shared, &self.ty.order) {
            return Ok(shared.reinterpreted(ty)?);
        }
        let buffer = Buffer::copy_of(self.bytes)?;
        let Some(order) = &self.ty.order else { return Ok(Tensor::new(ty.clone(), buffer)) };
        let mut inverse = order.clone();
        order.iter().enumerate().for_each(|(position, &axis)| inverse[axis] = position);
        let shape = order.iter().map(|&axis| ty.shape[axis]).collect();
        transpose(&Tensor::new(TensorType { dtype: ty.dtype, shape }, buffer), &inverse)
    }
}

/// The memory of a result, which a closure must fill.
#[derive(Debug)]
pub struct HostOutput<'a> {
    pub(crate) ty: &'a HostType,
    pub(crate) position: usize,
    pub(crate) bytes: &'a mut [u8],
    pub(crate) is_written: bool,
}

impl<'a> HostOutput<'a> {
    pub(crate) fn new(ty: &'a HostType, position: usize, bytes: &'a mut [u8]) -> Self {
        Self { ty, position, bytes, is_written: false }
    }

    /// The type and layout.
    pub fn ty(&self) -> &'a HostType {
        self.ty
    }

    /// Gives the placeholder that a token result needs.
    pub fn set_token(&mut self) -> Result<()> {
        self.expect(&Type::Token).map(|()| self.is_written = true)
    }

    pub(crate) fn set_tensor(&mut self, tensor: &Tensor) -> Result<()> {
        self.expect(&tensor.ty().clone().into())?;
        match self.ty.order {
            None => self.bytes.copy_from_slice(tensor.bytes()),
            Some(_) => self.bytes.copy_from_slice(self.ty.stored(tensor)?.bytes()),
        }
        self.is_written = true;
        Ok(())
    }

    pub(crate) fn expect(&self, actual: &Type) -> Result<()> {
        if self.ty.ty == *actual {
            return Ok(());
        }
        Err(type_error!("result {} of the callback should be {}, but is {actual}", self.position, self.ty))
    }
}
