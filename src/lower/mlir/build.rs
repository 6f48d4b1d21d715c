//! Builds the ops of an MLIR module.

use melior::ir::operation::{OperationBuilder, OperationMutLike};
use melior::ir::{self as mlir, Block, BlockLike, RegionLike, ValueLike};

use super::interner::{Interner, NamedAttributes};
use super::{Purpose, mlir_failure};
use crate::common::*;
use crate::ir::*;
use crate::lower::attribute::Attr;
use crate::lower::ops::Generic;
use crate::lower::symbols::{Symbols, module_attributes};

pub(super) fn module<'c, 'p>(
    interner: &mut Interner<'c, 'p, '_>,
    program: &'p Program,
    symbols: &'p Symbols,
) -> Result<mlir::Module<'c>> {
    let nowhere = interner.location(&Location::Unknown);
    let mut module = mlir::Module::new(nowhere);
    for (name, value) in module_attributes(program) {
        module.as_operation_mut().set_attribute(&name, interner.attribute(value)?);
    }
    for mesh in symbols.mesh_attributes() {
        let builder = OperationBuilder::new("sdy.mesh", nowhere).add_attributes(&interner.named(mesh)?);
        module.body().append_operation(builder.build().map_err(mlir_failure)?);
    }
    let mut lowering = Lowering { interner, symbols, ops: FxHashMap::default() };
    for function in &symbols.functions {
        module.body().append_operation(lowering.function(function)?);
    }
    Ok(module)
}

/// An op with its carried attributes, shardings and callees.
type OpKey<'p> = (&'p Op, &'p Attributes, Option<&'p [TensorSharding]>, Vec<&'p str>);

struct Lowering<'i, 'c, 'p, 'w> {
    interner: &'i mut Interner<'c, 'p, 'w>,
    symbols: &'p Symbols,
    /// The name and the attributes of each op so far. Encoding those costs more than making the op.
    ops: FxHashMap<OpKey<'p>, (&'p str, NamedAttributes<'c>)>,
}

impl<'c, 'p> Lowering<'_, 'c, 'p, '_> {
    fn function(&mut self, function: &'p Function) -> Result<mlir::Operation<'c>> {
        let (body, mut named) = (&*function.body, self.symbols.function_attributes(function));
        let signature = Attr::Signature(body.types(&body.params), body.types(&body.results));
        named.push(("function_type".into(), signature));
        let attributes = self.interner.named(named).map_err(|error| error.at(&function.location))?;
        let location = self.interner.location(&function.location);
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
            values[argument.index()] =
                Some(block.add_argument(self.interner.ty(body.ty(argument)), location));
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
        let location = self.interner.location(&inst.location);
        let terminator =
            if inst.op.written_name().starts_with("sdy.") { "sdy.return" } else { "stablehlo.return" };
        let regions = regions.iter().map(|region| {
            self.region(&region.body, &look_up(values, &region.captures), terminator, location)
        });
        let mut regions = regions.collect::<Result<Vec<_>>>()?;
        if regions.len() == 1 && self.interner.purpose == Purpose::Pipeline {
            regions.push(mlir::Region::new());
        }
        let types: SmallVec<[_; 2]> =
            inst.results.iter().map(|&result| self.interner.ty(body.ty(result))).collect();
        let key = (&inst.op, &inst.attributes, inst.shardings.as_deref(), self.symbols.callees(inst));
        let (name, attributes) = match self.ops.get(&key) {
            Some(known) => known,
            None => {
                let mut generic = Generic::of(inst, self.symbols);
                generic.inherent.append(&mut generic.carried);
                let attributes = self.interner.named(generic.inherent)?;
                self.ops.entry(key).or_insert((generic.name, attributes))
            }
        };
        let builder = OperationBuilder::new(name, location).add_attributes(attributes).add_results(&types);
        let operands = look_up(values, &operands);
        builder.add_operands(&operands).add_regions_vec(regions).build().map_err(mlir_failure)
    }
}

fn look_up<T: Copy>(table: &[Option<T>], values: &[crate::ir::Value]) -> SmallVec<[T; 4]> {
    values.iter().map(|value| table[value.index()].expect("a value is defined before it is used")).collect()
}
