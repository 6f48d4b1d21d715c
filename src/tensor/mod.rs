//! Operations on tensors in host memory that the interpreter, the passes and the frontend share.

pub(crate) use tracelo_runtime::reference::convert;
pub(crate) use tracelo_runtime::tensor::{
    IndexDomain, View, Writer, assemble, from_complex, overlap, reverse, row_major_strides, scratch, take,
    to_complex, transpose, whole,
};
use tracelo_runtime::tensor::{Reader, Tensor};

pub(crate) fn readers(tensors: &[impl std::borrow::Borrow<Tensor>]) -> Vec<Reader<'_>> {
    Reader::all(tensors)
}
