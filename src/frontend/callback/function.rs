//! Host functions over arrays and typed slices, and the names under which they are saved.

use std::sync::LazyLock;

use ndarray::{ArrayViewD, ArrayViewMutD, IxDyn, ShapeBuilder, StrideShape};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{print, thread_map};
use crate::Element;
use crate::channels::Registry;
use crate::frontend::common::*;
use crate::host::{HostFunction, HostOutput, HostResult, HostType, HostView, Payload};
use tracelo_runtime::error::callback_failed;

static CALLBACKS: LazyLock<Registry<HostFunction>> = LazyLock::new(|| {
    let registry = Registry::new("callback");
    registry.register(print::NAME, print::restore).expect("the registry is empty");
    registry.register(thread_map::NAME, thread_map::restore).expect("the names differ");
    registry
});

/// Registers, for the whole process, a way to make a host function from its state. A program whose callbacks are
/// [`HostFunction::registered`] can be saved, and loaded wherever the same names are registered.
pub fn register_callback<State: DeserializeOwned>(
    name: &str,
    make: impl Fn(State) -> HostFunction + Send + Sync + 'static,
) -> Result<()> {
    CALLBACKS.register(name, move |state| Ok(make(state)))
}

impl HostFunction {
    /// A closure from the operands, as arrays that it may keep, to the results.
    #[track_caller]
    pub fn new(closure: impl Fn(&[Array]) -> HostResult<Vec<Array>> + Send + Sync + 'static) -> Self {
        Self::from_fn(&Location::caller().to_string(), move |_, operands, outputs| {
            let operands = operands.iter().map(HostView::to_array).collect::<Result<Vec<_>>>()?;
            let results = untraced(|| closure(&operands)).map_err(callback_failed)?;
            if let Some(extra) = results.get(outputs.len()) {
                let (position, ty) = (outputs.len(), extra.ty()?);
                return Err(type_error!("result {position} of the callback should not exist, but is {ty}"));
            }
            outputs.iter_mut().zip(&results).try_for_each(|(output, result)| {
                output.set(result.check().map_err(|error| callback_failed(error.into()))?)
            })
        })
    }

    /// A closure that borrows the operands where they lie, and writes each result straight into its place.
    #[track_caller]
    pub fn lending(
        closure: impl Fn(&[HostView], &mut [HostOutput]) -> HostResult<()> + Send + Sync + 'static,
    ) -> Self {
        Self::from_fn(&Location::caller().to_string(), move |_, operands, outputs| {
            untraced(|| closure(operands, outputs)).map_err(callback_failed)
        })
    }

    /// The function that [`register_callback`]'s `name` makes from `state`. It is saved as that name and that state.
    pub fn registered(name: &str, state: &impl Serialize) -> Result<Self> {
        Self::restore(Payload::new(name, state)?)
    }

    pub(super) fn restore(payload: Payload) -> Result<Self> {
        Ok(CALLBACKS.restore(&payload)?.named(payload.name()).with_serializer(move || Ok(payload.clone())))
    }
}

impl HostType {
    fn check_element<T: Element>(&self) -> Result<()> {
        require!(self.dtype() == Some(T::DTYPE), type_error!("cannot view a {self} as {}", T::DTYPE));
        Ok(())
    }

    fn strided<T>(&self) -> StrideShape<IxDyn> {
        let is_empty = self.byte_size() == 0;
        let strides: Vec<usize> = self.byte_strides().iter().map(|bytes| bytes / size_of::<T>()).collect();
        if is_empty { IxDyn(self.shape()).into() } else { IxDyn(self.shape()).strides(IxDyn(&strides)) }
    }
}

fn unviewable(error: impl std::fmt::Display) -> Error {
    unsupported!("cannot view this memory in place ({error}); copy it")
}

impl<'a> HostView<'a> {
    /// The elements in the order of their layout, without a copy. `T` must be their dtype.
    pub fn as_slice<T: Element>(&self) -> Result<&'a [T]> {
        self.ty.check_element::<T>()?;
        if self.bytes.is_empty() {
            return Ok(&[]);
        }
        bytemuck::checked::try_cast_slice(self.bytes).map_err(unviewable)
    }

    /// The elements as an `ndarray` view with the layout's strides, without a copy.
    pub fn view<T: Element>(&self) -> Result<ArrayViewD<'a, T>> {
        let elements = self.as_slice()?;
        ArrayViewD::from_shape(self.ty.strided::<T>(), elements).map_err(unviewable)
    }

    /// An array that can be kept. It shares the memory where it can.
    pub fn to_array(&self) -> Result<Array> {
        self.to_tensor().map(Array::from_tensor)
    }
}

impl HostOutput<'_> {
    /// Copies an array of exactly the result's shape and dtype into its layout.
    pub fn set(&mut self, array: &Array) -> Result<()> {
        self.set_tensor(&array.clone().into_tensor()?)
    }

    /// The result's own memory, in the order of its layout. It starts as zeros, and asking for it marks the result as
    /// written.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        self.ty.check_element::<T>()?;
        if !std::mem::replace(&mut self.is_written, true) {
            self.bytes.fill(0);
        }
        if self.bytes.is_empty() {
            return Ok(&mut []);
        }
        bytemuck::checked::try_cast_slice_mut(self.bytes).map_err(unviewable)
    }

    /// [`as_mut_slice`](Self::as_mut_slice) as an `ndarray` view with the layout's strides.
    pub fn view_mut<T: Element>(&mut self) -> Result<ArrayViewMutD<'_, T>> {
        let ty = self.ty;
        let elements = self.as_mut_slice()?;
        ArrayViewMutD::from_shape(ty.strided::<T>(), elements).map_err(unviewable)
    }
}
