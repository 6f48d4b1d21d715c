//! Converts an in-memory MLIR module, op by op, into the same operations that the parser makes of text.

use melior::ir::attribute::ArrayAttribute;
use melior::ir::operation::OperationLike;
use melior::ir::{self as mlir, Attribute, AttributeLike, BlockLike, RegionLike, TypeLike, ValueLike};
use typed_arena::Arena;

use super::{Block, Name, Operation, Parser, Place, Source, Use, build};
use crate::common::*;
use crate::ir::*;
use crate::lower::attribute::{Attr, Named};
use crate::lower::mlir::{Meanings, mlir_failure};
use tracelo_runtime::tensor::Buffer;

/// `meanings` and `meshes` are what the module was built from.
pub(in crate::lower) fn read_module(
    module: &mlir::Module,
    meanings: &Meanings,
    meshes: &[(String, Arc<LogicalMesh>)],
) -> Result<Program> {
    let texts = Arena::new();
    let mut walk = Walk { meanings, texts: &texts, locations: Vec::new(), depth: 0 };
    let root = walk.operation(module.as_operation())?;
    build::program(&texts.alloc(Source::without_text(walk.locations)).parser(), vec![root], meshes)
}

struct Walk<'a> {
    meanings: &'a Meanings<'a>,
    /// Storage for the text of what a pass has made. MLIR has only text for an unregistered dialect's attributes and types.
    texts: &'a Arena<Source<'a>>,
    /// The location of each op. There is no text, so an op's `offset` is an index into this list.
    locations: Vec<Location>,
    depth: usize,
}

impl<'a> Walk<'a> {
    fn operation<'c: 'a>(&mut self, op: mlir::OperationRef<'c, '_>) -> Result<Operation<'a>> {
        let offset = self.locations.len();
        self.locations.push(self.location(op.location())?);
        let mut read = Operation { offset, name: spelling(op.name())?.into(), ..Operation::default() };
        self.fill(&mut read, op).map_err(|error| error.at(&self.locations[offset]))?;
        Ok(read)
    }

    fn fill<'c: 'a>(&mut self, read: &mut Operation<'a>, op: mlir::OperationRef<'c, '_>) -> Result<()> {
        for (name, value) in op.attributes() {
            read.attributes.push((spelling(name)?.into(), self.attribute(value)?));
        }
        read.attributes.sort_by(|a, b| a.0.cmp(&b.0));
        read.operand_types.reserve_exact(op.operand_count());
        for operand in op.operands() {
            read.operands.push(Use { offset: read.offset, name: name_of(operand), index: 0 });
            read.operand_types.push(self.ty(operand.r#type())?);
        }
        for result in op.results() {
            read.results.push((name_of(result.into()), 1));
            read.result_types.push(self.ty(result.r#type())?);
        }
        for block in op.regions().filter_map(|region| region.first_block()) {
            require!(
                block.next_in_region().is_none(),
                unsupported!("a region of StableHLO has only one block")
            );
            // The module and the function are two levels more than the limit counts.
            require!(
                self.depth < MAX_NESTING + 2,
                unsupported!("the nesting is deeper than the limit of {MAX_NESTING}")
            );
            self.depth += 1;
            read.regions.push(self.block(block, read.offset)?);
            self.depth -= 1;
        }
        Ok(())
    }

    fn block<'c: 'a>(&mut self, block: mlir::BlockRef<'c, '_>, offset: usize) -> Result<Block<'a>> {
        let mut read = Block::default();
        for argument in (0..block.argument_count()).filter_map(|position| block.argument(position).ok()) {
            let name = Use { offset, name: name_of(argument.into()), index: 0 };
            read.arguments.push((name, self.ty(argument.r#type())?));
        }
        let inner = || std::iter::successors(block.first_operation(), |op| op.next_in_block());
        read.operations.reserve_exact(inner().count());
        for op in inner() {
            read.operations.push(self.operation(op)?);
        }
        Ok(read)
    }

    fn parser(&self, text: impl ToString) -> Parser<'a> {
        self.texts.alloc(Source::of_text("<mlir>", text.to_string().into())).parser()
    }

    fn location(&self, location: mlir::Location) -> Result<Location> {
        if let Some(known) = self.meanings.locations.get(&location.to_raw().ptr.addr()) {
            return Ok(known.clone());
        }
        let place = self.parser(location).optional_location()?;
        Ok(if let Some(Place::Known(known)) = place { known } else { Location::Unknown })
    }

    fn ty(&self, ty: mlir::Type) -> Result<Type> {
        self.meanings
            .types
            .get(&ty.to_raw().ptr.addr())
            .map_or_else(|| self.parser(ty).ty(), |it| Ok(it.clone()))
    }

    /// Decodes the parts of an attribute that the IR had carried as text.
    fn decoded(&self, attr: &Attr<'a>) -> Result<Attr<'a>> {
        match attr {
            Attr::Text(text) => self.parser(text).attribute(),
            Attr::List(items) => items.iter().map(|item| self.decoded(item)).try_collect().map(Attr::List),
            Attr::Dictionary(entries) => {
                let mut entries: Named = entries
                    .iter()
                    .map(|(name, value)| Ok((name.clone(), self.decoded(value)?)))
                    .collect::<Result<_>>()?;
                entries.sort_by(|a, b| a.0.cmp(&b.0));
                Ok(Attr::Dictionary(entries))
            }
            _ => Ok(attr.clone()),
        }
    }

    fn attribute(&self, attr: Attribute) -> Result<Attr<'a>> {
        if let Some(known) = self.meanings.attributes.get(&attr.to_raw().ptr.addr()) {
            return self.decoded(known);
        } else if let Ok(list) = ArrayAttribute::try_from(attr) {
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

/// Names a value after its address, which is unique.
fn name_of(value: mlir::Value) -> Name<'static> {
    Name::Numbered(value.to_raw().ptr.addr())
}

fn spelling<'c>(identifier: mlir::Identifier<'c>) -> Result<&'c str> {
    // SAFETY: the context keeps an identifier's text for as long as it lives.
    let text = unsafe { melior::StringRef::from_raw(identifier.as_string_ref().to_raw()) };
    text.as_str().map_err(|error| mlir_failure(error.into()))
}
