//! Reads, writes and converts all the elements of a tensor.

use num_complex::Complex64;
use tracelo_runtime::Result;
use tracelo_runtime::reference::{Elementwise, apply};
use tracelo_runtime::tensor::{
    Bits, Buffer, Codec, DType, OutOfMemory, Reader, Tensor, TensorType, check_room, load_element,
    store_element, tabulate,
};

use super::TensorTypeMethods as _;

/// A tensor that is being written.
pub(crate) struct Writer {
    ty: TensorType,
    size: usize,
    buffer: Buffer,
}

impl Writer {
    /// The memory is recycled, so every element must be set before [`Self::finish`].
    pub fn new(ty: TensorType) -> Result<Self> {
        Ok(Self { size: ty.dtype.size(), buffer: Buffer::recycled(ty.bytes())?, ty })
    }

    pub fn all(types: &[TensorType]) -> Result<Vec<Self>> {
        types.iter().cloned().map(Self::new).collect()
    }

    pub fn over(tensor: Tensor) -> Result<Self> {
        Ok(Self { ty: tensor.ty().clone(), size: tensor.dtype().size(), buffer: tensor.into_buffer()? })
    }

    #[inline]
    pub fn get(&self, position: usize) -> Bits {
        load_element(self.buffer.bytes(), self.size, position)
    }

    #[inline]
    pub fn set(&mut self, position: usize, bits: Bits) {
        store_element(self.buffer.bytes_mut(), self.size, position, bits)
    }

    /// Each of `moves` is a position in `source` and the position here that its element is copied to.
    pub fn copy(&mut self, source: &Tensor, moves: impl Iterator<Item = (usize, usize)>) {
        let (from, to) = (source.bytes(), self.buffer.bytes_mut());
        with_size!(self.size, N => {
            let (from, to) = (from.as_chunks::<N>().0, to.as_chunks_mut::<N>().0);
            moves.for_each(|(source, target)| to[target] = from[source]);
        });
    }

    pub fn finish(self) -> Tensor {
        Tensor::new(self.ty, self.buffer)
    }

    pub fn finish_all(writers: Vec<Self>) -> Vec<Tensor> {
        writers.into_iter().map(Self::finish).collect()
    }
}

pub(crate) fn readers(tensors: &[impl std::borrow::Borrow<Tensor>]) -> Vec<Reader<'_>> {
    tensors.iter().map(|tensor| Reader::new(tensor.borrow())).collect()
}

pub(crate) fn convert(x: &Tensor, dtype: DType) -> Result<Tensor> {
    if x.dtype() == dtype {
        Ok(x.clone())
    } else {
        apply(Elementwise::Convert(dtype), &[x], x.ty().with_dtype(dtype))
    }
}

/// Allocates working memory of `len` items, and fails where `collect` would abort.
pub(crate) fn scratch<T>(len: usize, item: impl FnMut(usize) -> T) -> Result<Vec<T>> {
    let (mut items, bytes) = (Vec::new(), len.saturating_mul(size_of::<T>()));
    check_room(bytes)?;
    items.try_reserve_exact(len).map_err(|_| OutOfMemory { bytes })?;
    items.extend((0..len).map(item));
    Ok(items)
}

pub(crate) fn to_complex(x: &Tensor) -> Result<Vec<Complex64>> {
    let (codec, reader) = (Codec::new(x.dtype()), Reader::new(x));
    scratch(x.ty().len(), |position| codec.complex(reader.get(position)))
}

pub(crate) fn from_complex(ty: TensorType, values: &[Complex64]) -> Result<Tensor> {
    let codec = Codec::new(ty.dtype);
    tabulate(ty, |position| codec.encode_complex(values[position]))
}
