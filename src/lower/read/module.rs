//! Converts an in-memory MLIR module into the same operations that the parser makes of text.

use melior::ir::attribute::ArrayAttribute;
use melior::ir::operation::OperationLike;
use melior::ir::r#type::{DimSize, RankedTensorType};
use melior::ir::{self as mlir, Attribute, AttributeLike, BlockLike, RegionLike, ShapedTypeLike, ValueLike};
use typed_arena::Arena;

use super::{Block, Operation, Parser, Place, Source, Use, build};
use crate::common::*;
use crate::ir::*;
use crate::lower::attribute::{Attr, Named};
use crate::lower::mlir::mlir_failure;
use tracelo_runtime::tensor::Buffer;

pub(in crate::lower) fn read_module(module: &mlir::Module) -> Result<Program> {
    let texts = Arena::new();
    let mut walk = Walk { texts: &texts, locations: Vec::new() };
    let root = walk.operation(module.as_operation())?;
    build::program(&Parser::new(texts.alloc(Source::without_text(walk.locations)), 0..0), vec![root])
}

struct Walk<'a> {
    /// Storage for the names of values and the text of attributes. MLIR has only text for an unregistered dialect's.
    texts: &'a Arena<Source<'a>>,
    /// The location of each op. There is no text, so an op's `offset` is an index into this list.
    locations: Vec<Location>,
}

impl<'a> Walk<'a> {
    fn operation(&mut self, op: mlir::OperationRef) -> Result<Operation<'a>> {
        let (offset, place) = (self.locations.len(), self.parser(op.location()).optional_location()?);
        self.locations.push(if let Some(Place::Known(known)) = &place {
            known.clone()
        } else {
            Location::Unknown
        });
        let name = op.name().as_string_ref().as_str().map_err(|error| mlir_failure(error.into()))?.to_owned();
        let mut read = Operation { offset, name: name.into(), place, ..Operation::default() };
        read.attributes = self.entries(op.attributes())?;
        for operand in op.operands() {
            read.operands.push(self.value(operand, offset));
            read.operand_types.push(self.ty(operand.r#type())?);
        }
        for result in op.results() {
            read.results.push((self.value(result.into(), offset).name, 1));
            read.result_types.push(self.ty(result.r#type())?);
        }
        for block in op.regions().filter_map(|region| region.first_block()) {
            let arguments = (0..block.argument_count()).filter_map(|position| block.argument(position).ok());
            let arguments = arguments
                .map(|it| Ok((self.value(it.into(), offset), self.ty(it.r#type())?)))
                .collect::<Result<_>>()?;
            let inner = std::iter::successors(block.first_operation(), |op| op.next_in_block());
            read.regions.push(Block {
                arguments,
                operations: inner.map(|op| self.operation(op)).collect::<Result<_>>()?,
            });
        }
        Ok(read)
    }

    fn parser(&self, text: impl ToString) -> Parser<'a> {
        let source = self.texts.alloc(Source::of_text("<mlir>", text.to_string().into()));
        Parser::new(source, 0..source.text.len())
    }

    /// Names a value after its address, which is unique.
    fn value(&self, value: mlir::Value, offset: usize) -> Use<'a> {
        Use { offset, name: self.parser(format_args!("%{:p}", value.to_raw().ptr)).text, index: 0 }
    }

    fn ty(&self, ty: mlir::Type) -> Result<Type> {
        let Ok(tensor) = RankedTensorType::try_from(ty) else { return self.parser(ty).ty() };
        let shape = (0..tensor.rank()).map(|axis| match tensor.dim_size(axis) {
            Ok(DimSize::Static(size)) => Some(size as usize),
            _ => None,
        });
        let (dtype, quantization) = self.parser(tensor.element()).element_type()?;
        Ok(OpenType { shape: shape.collect(), dtype, quantization, is_buffer: false }.into())
    }

    fn entries<'c>(
        &self,
        entries: impl Iterator<Item = (mlir::Identifier<'c>, Attribute<'c>)>,
    ) -> Result<Named<'a>> {
        let name =
            |name: mlir::Identifier| name.as_string_ref().as_str().unwrap_or_default().to_owned().into();
        let mut named: Named =
            entries.map(|(key, value)| Ok((name(key), self.attribute(value)?))).collect::<Result<_>>()?;
        named.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(named)
    }

    fn attribute(&self, attr: Attribute) -> Result<Attr<'a>> {
        if let Ok(list) = ArrayAttribute::try_from(attr) {
            let item = |position| self.attribute(list.element(position).map_err(mlir_failure)?);
            return (0..list.len()).map(item).collect::<Result<_>>().map(Attr::List);
        } else if attr.is_dense_elements()
            && let Ok(Type::Tensor(ty)) = self.ty(attr.r#type())
            && ty.dtype.bits() >= 8
            && ty.len() > 0
            // A layout is a tensor of `index`, which is carried as text.
            && !attr.r#type().to_string().ends_with("index>")
        {
            // SAFETY: the attribute is dense, and holds whole bytes: one element if it is a splat, and else all.
            let (is_splat, bytes) = unsafe {
                let is_splat = mlir_sys::mlirDenseElementsAttrIsSplat(attr.to_raw());
                let data = mlir_sys::mlirDenseElementsAttrGetRawData(attr.to_raw()).cast();
                (
                    is_splat,
                    std::slice::from_raw_parts(data, if is_splat { ty.dtype.size() } else { ty.bytes() }),
                )
            };
            let stored = Tensor::new(
                if is_splat { TensorType::scalar(ty.dtype) } else { ty.clone() },
                Buffer::copy_of(bytes)?,
            );
            return Ok(Attr::Dense(if is_splat { Literal::splat(stored, &ty.shape) } else { stored.into() }));
        }
        self.parser(attr).attribute()
    }
}
