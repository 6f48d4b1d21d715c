//! Programs as real MLIR modules, in which StableHLO's ops are unregistered ops.

use melior::Context;
use melior::dialect::DialectHandle;
use melior::ir::attribute::{
    ArrayAttribute, DenseI64ArrayAttribute, DictionaryAttribute, FlatSymbolRefAttribute, StringAttribute,
    TypeAttribute,
};
use melior::ir::operation::{OperationBuilder, OperationLike, OperationMutLike, OperationPrintingFlags};
use melior::ir::r#type::{FunctionType, RankedTensorType};
use melior::ir::{self as mlir, Attribute, Block, BlockLike, Identifier, RegionLike, TypeLike, ValueLike};
use melior::pass::{PassManager, transform};

use super::UpstreamPass;
use super::attribute::{Attr, Named};
use super::ops::Generic;
use super::read::{Source, read_module};
use super::spelling::Mlir;
use super::symbols::{Symbols, module_attributes};
use crate::common::*;
use crate::ir::*;

/// Builds the program as an MLIR module and calls `lend` with it. No MLIR handle outlives that call.
fn with_module<T>(
    program: &Program,
    lend: impl FnOnce(&Context, &mut mlir::Module) -> Result<T>,
) -> Result<T> {
    let context = Context::new_with_threading(false);
    context.set_allow_unregistered_dialects(true);
    DialectHandle::func().load_dialect(&context);
    // Failures are returned as errors, so this handler keeps MLIR from printing them as well.
    context.attach_diagnostic_handler(|_| true);
    lend(&context, &mut lower(&context, program)?)
}

pub(crate) fn bytecode(program: &Program) -> Result<Vec<u8>> {
    with_module(program, |_, module| Ok(module.as_operation().write_bytecode()))
}

pub(crate) fn generic_text(program: &Program, locations: bool) -> Result<String> {
    let flags = OperationPrintingFlags::new()
        .print_generic_operation_form()
        .use_local_scope()
        .enable_debug_info(locations, false);
    booleans_as_lists(&with_module(program, |_, it| {
        it.as_operation().to_string_with_flags(flags).map_err(mlir_failure)
    })?)
}

impl UpstreamPass {
    /// Runs the pass on an MLIR module and reads that back op by op. What MLIR cannot hold, such as a closure, is lost.
    pub fn run(self, program: &Program) -> Result<Program> {
        with_module(program, |context, module| {
            let manager = PassManager::new(context);
            // MLIR's verifier cannot follow a call out of an unregistered op's region; reading verifies instead.
            manager.enable_verifier(false);
            manager.add_pass(match self {
                Self::Canonicalize => transform::create_canonicalizer(),
                Self::Sccp => transform::create_sccp(),
                Self::StripDebugInfo => transform::create_strip_debug_info(),
                Self::SymbolPrivatize => transform::create_symbol_privatize(),
            });
            manager.run(module).map_err(mlir_failure)?;
            read_module(module)
        })
    }
}

/// Rewrites hexadecimal boolean constants as lists, which every version of MLIR reads. MLIR 22 packs large ones into
/// bits, and later versions reject that.
fn booleans_as_lists(text: &str) -> Result<String> {
    const HEX: &str = "dense<\"0x";
    let (mut out, mut rest) = (String::new(), text);
    while let Some(start) = rest.find(HEX) {
        // The first `>` closes the digits, and the second the type.
        let end = start + rest[start..].match_indices('>').nth(1).map_or(HEX.len(), |(at, _)| at + 1);
        if rest[..end].ends_with("xi1>") {
            let literal = Source::new("<lowered>", &rest.as_bytes()[start..end]).read_literal()?;
            out.extend([&rest[..start], &Mlir(&literal).to_string()]);
        } else {
            out.push_str(&rest[..end]);
        }
        rest = &rest[end..];
    }
    Ok(out + rest.trim_end() + "\n")
}

pub(super) fn mlir_failure(error: melior::Error) -> Error {
    internal!("MLIR failed: {error}")
}

fn lower<'c>(context: &'c Context, program: &Program) -> Result<mlir::Module<'c>> {
    let symbols = Symbols::of(program)?;
    let mut lowering = Lowering {
        context,
        symbols: &symbols,
        dtypes: FxHashMap::default(),
        types: FxHashMap::default(),
        locations: FxHashMap::default(),
        ops: FxHashMap::default(),
    };
    let mut module = mlir::Module::new(mlir::Location::unknown(context));
    for (name, value) in &module_attributes(program) {
        module.as_operation_mut().set_attribute(name, lowering.attribute(value)?);
    }
    for mesh in symbols.mesh_attributes() {
        let attributes = lowering.named(&mesh)?;
        let builder = OperationBuilder::new("sdy.mesh", mlir::Location::unknown(context));
        module.body().append_operation(builder.add_attributes(&attributes).build().map_err(mlir_failure)?);
    }
    for function in &symbols.functions {
        module.body().append_operation(lowering.function(function)?);
    }
    Ok(module)
}

/// An op with its carried attributes, shardings and callees.
type OpKey<'p> = (&'p Op, &'p Attributes, Option<&'p [TensorSharding]>, Vec<&'p str>);
type NamedAttributes<'c> = Vec<(Identifier<'c>, Attribute<'c>)>;

/// Builds a module. MLIR interns everything that is cached here, but its look-ups cost more than making the op.
struct Lowering<'c, 'p> {
    context: &'c Context,
    symbols: &'p Symbols,
    dtypes: FxHashMap<DType, mlir::Type<'c>>,
    types: FxHashMap<&'p Type, mlir::Type<'c>>,
    locations: FxHashMap<&'p Location, mlir::Location<'c>>,
    ops: FxHashMap<OpKey<'p>, (&'p str, NamedAttributes<'c>)>,
}

impl<'c, 'p> Lowering<'c, 'p> {
    fn function(&mut self, function: &'p Function) -> Result<mlir::Operation<'c>> {
        let body = &*function.body;
        let named = self.symbols.function_attributes(function);
        let mut attributes = self.named(&named).map_err(|error| error.at(&function.location))?;
        let [params, results] = [&body.params, &body.results]
            .map(|values| values.iter().map(|&value| self.ty(body.ty(value))).collect_vec());
        let signature = TypeAttribute::new(FunctionType::new(self.context, &params, &results).into());
        attributes.push((Identifier::new(self.context, "function_type"), signature.into()));
        let location = self.location(&function.location);
        let region = self.region(body, &[], "func.return", location)?;
        let builder = OperationBuilder::new("func.func", location).add_attributes(&attributes);
        builder.add_regions([region]).build().map_err(mlir_failure)
    }

    /// The last parameters of `body` stand for `captures`; the others become arguments of the block.
    fn region(
        &mut self,
        body: &'p Body,
        captures: &[mlir::Value<'c, '_>],
        terminator: &str,
        location: mlir::Location<'c>,
    ) -> Result<mlir::Region<'c>> {
        let block = Block::new(&[]);
        let mut values = vec![None; body.value_count()];
        let (arguments, captured) = body.params.split_at(body.params.len() - captures.len());
        for &argument in arguments {
            values[argument.index()] = Some(block.add_argument(self.ty(body.ty(argument)), location));
        }
        captured.iter().zip(captures).for_each(|(param, &outer)| values[param.index()] = Some(outer));
        for inst in &body.insts {
            let operation =
                self.instruction(body, inst, &values).map_err(|error| error.at(&inst.location))?;
            let operation = block.append_operation(operation);
            for (position, result) in inst.results.iter().enumerate() {
                let value = operation.result(position).map_err(mlir_failure)?;
                // SAFETY: the block owns the op, and outlives `values`.
                values[result.index()] = Some(unsafe { mlir::Value::from_raw(value.to_raw()) });
            }
        }
        let end = OperationBuilder::new(terminator, location).add_operands(&look_up(&values, &body.results));
        block.append_operation(end.build().map_err(mlir_failure)?);
        let region = mlir::Region::new();
        region.append_block(block);
        Ok(region)
    }

    fn instruction(
        &mut self,
        body: &'p Body,
        inst: &'p Inst,
        values: &[Option<mlir::Value<'c, '_>>],
    ) -> Result<mlir::Operation<'c>> {
        let (operands, regions) = Generic::structure(inst);
        let location = self.location(&inst.location);
        let terminator =
            if inst.op.written_name().starts_with("sdy.") { "sdy.return" } else { "stablehlo.return" };
        let regions = regions.iter().map(|region| {
            self.region(&region.body, &look_up(values, &region.captures), terminator, location)
        });
        let regions = regions.collect::<Result<Vec<_>>>()?;
        let types: SmallVec<[_; 2]> = inst.results.iter().map(|&result| self.ty(body.ty(result))).collect();
        let key = (&inst.op, &inst.attributes, inst.shardings.as_deref(), self.symbols.callees(inst));
        let (name, attributes) = match self.ops.get(&key) {
            Some(known) => known,
            None => {
                let mut generic = Generic::of(inst, self.symbols);
                generic.inherent.append(&mut generic.carried);
                let attributes = self.named(&generic.inherent)?;
                self.ops.entry(key).or_insert((generic.name, attributes))
            }
        };
        let builder = OperationBuilder::new(name, location).add_attributes(attributes).add_results(&types);
        let operands = look_up(values, &operands);
        builder.add_operands(&operands).add_regions_vec(regions).build().map_err(mlir_failure)
    }

    fn named(&mut self, entries: &Named) -> Result<NamedAttributes<'c>> {
        let context = self.context;
        entries
            .iter()
            .map(|(name, value)| Ok((Identifier::new(context, name), self.attribute(value)?)))
            .collect()
    }

    fn attribute(&mut self, attr: &Attr) -> Result<Attribute<'c>> {
        let context = self.context;
        let made = match attr {
            Attr::String(text) => Some(StringAttribute::new(context, text).into()),
            Attr::Symbol(name) => Some(FlatSymbolRefAttribute::new(context, name).into()),
            Attr::Ints(items) => Some(DenseI64ArrayAttribute::new(context, items).into()),
            Attr::Dictionary(entries) => {
                Some(DictionaryAttribute::new(context, &self.named(entries)?).into())
            }
            Attr::List(items) => {
                let items = items.iter().map(|item| self.attribute(item)).collect::<Result<Vec<_>>>()?;
                Some(ArrayAttribute::new(context, &items).into())
            }
            // MLIR's storage of narrower elements varies, so they go through text instead.
            Attr::Dense(literal) if literal.ty().dtype.bits() >= 8 && literal.ty().len() > 0 => {
                self.dense(literal)
            }
            _ => Attribute::parse(context, &attr.to_string()),
        };
        made.ok_or_else(|| {
            let text = attr.to_string();
            malformed!("MLIR rejects the attribute {:.80}", text.escape_debug().to_string())
        })
    }

    fn dense(&mut self, literal: &Literal) -> Option<Attribute<'c>> {
        let (ty, stored) = (self.new_type(&literal.ty().clone().into()), literal.stored().ok()?);
        let bytes = stored.bytes();
        // SAFETY: the type is a static tensor type; MLIR checks the buffer's size against it, and copies it.
        unsafe {
            let raw =
                mlir_sys::mlirDenseElementsAttrRawBufferGet(ty.to_raw(), bytes.len(), bytes.as_ptr().cast());
            Attribute::from_option_raw(raw)
        }
    }

    fn ty(&mut self, ty: &'p Type) -> mlir::Type<'c> {
        if let Some(&known) = self.types.get(ty) {
            return known;
        }
        let made = self.new_type(ty);
        *self.types.entry(ty).or_insert(made)
    }

    fn new_type(&mut self, ty: &Type) -> mlir::Type<'c> {
        let parse =
            |text: &str| mlir::Type::parse(self.context, text).expect("MLIR reads the types that we print");
        let Type::Tensor(tensor) = ty else { return parse(&Mlir(ty).to_string()) };
        let element = *self.dtypes.entry(tensor.dtype).or_insert_with(|| parse(tensor.dtype.mlir_name()));
        let shape: SmallVec<[u64; 4]> = tensor.shape.iter().map(|&dim| dim as u64).collect();
        RankedTensorType::new(&shape, element, None).into()
    }

    fn location(&mut self, location: &'p Location) -> mlir::Location<'c> {
        *self.locations.entry(location).or_insert_with(|| match location.position() {
            Some((file, line, column)) => {
                mlir::Location::new(self.context, file, line as usize, column as usize)
            }
            None => mlir::Location::unknown(self.context),
        })
    }
}

fn look_up<T: Copy>(table: &[Option<T>], values: &[crate::ir::Value]) -> SmallVec<[T; 4]> {
    values.iter().map(|value| table[value.index()].expect("a value is defined before it is used")).collect()
}
