//! The part of `bind-callbacks` that joins each custom call of a foreign handler to a [`Site`] of its own.
//!
//! ```mlir
//! %1 = stablehlo.custom_call @f(%x) {operand_layouts = [dense<[0, 1]>], ...}
//!   =>  %0 = (%x transposed, and reshaped to its own shape)
//!       %1 = stablehlo.custom_call @f(%0)
//! ```
//!
//! It assumes the shapes that one device has. A handler is told an array's shape whatever its layout, so an array in
//! another layout than ours becomes one of the same shape whose row-major memory is what the handler expects.

use super::expand_custom_calls::reinterpreted;
use super::walk::replace_ops;
use crate::common::*;
use crate::ffi::{Foreign, Form, Site};
use crate::interpret::custom_call::{Target, registered};
use crate::ir::*;
use crate::lower::{aliases_of, config_of, layouts_of};

const LAYOUTS: [&str; 2] = ["operand_layouts", "result_layouts"];

pub(super) fn run(program: &Program) -> Result<Program> {
    replace_ops(
        program,
        |inst| unbound(inst).is_some(),
        |b, rewriter, inst| {
            let bound = unbound(inst)
                .map(|(call, foreign)| bind(b, inst, call, foreign, &rewriter.all(&inst.operands)));
            bound.transpose().map_err(|error| error.at(&inst.location))
        },
    )
}

fn unbound(inst: &Inst) -> Option<(&CustomCall, Foreign)> {
    let Op::CustomCall(call) = &inst.op else { return None };
    let Some(Target::Foreign(foreign)) = registered(&call.target) else { return None };
    call.site.is_none().then_some((call, foreign))
}

fn bind(
    b: &mut Builder,
    inst: &Inst,
    call: &CustomCall,
    foreign: Foreign,
    operands: &[Value],
) -> Result<Values> {
    let within = |error: Error| error.within(&format!("custom call {:?}", call.target));
    let (config, form) = (config_of(&inst.attributes), form(inst, call, b.types(operands)));
    let site = Site::new(foreign, form.map_err(within)?, config.map_err(within)?)?;

    let operands = in_layouts(b, operands, layouts_of(&inst.attributes, LAYOUTS[0])?, false);
    // The layouts of a single tuple are those of its parts.
    let parts = if let [Type::Tuple(parts)] = &call.results[..] { Some(parts.to_vec()) } else { None };
    let (is_tuple, results) = (parts.is_some(), parts.unwrap_or_else(|| call.results.clone()));
    let (site, called_computations) = (Some(Handle::of_value(site)), Vec::new());
    let bound = CustomCall { results, site, called_computations, ..call.clone() };
    let results = b.emit_with(Op::CustomCall(bound.into()), &operands, Vec::new());
    b.annotate(inst.attributes.iter().filter(|(name, _)| !LAYOUTS.contains(&&**name)).cloned().collect());
    let results = in_layouts(b, &results, layouts_of(&inst.attributes, LAYOUTS[1])?, true);
    Ok(if is_tuple { b.emit(Op::Tuple, &results).into() } else { results })
}

fn in_layouts(b: &mut Builder, values: &[Value], layouts: Vec<Dims>, are_results: bool) -> Values {
    let one = |(position, &x): (usize, &Value)| {
        let Some(stated) = layouts.get(position).filter(|it| it.len() > 1 && it.len() == b.ty(x).rank())
        else {
            return x;
        };
        let mut layouts = [stated.clone(), (0..stated.len()).rev().collect()];
        layouts.rotate_left(usize::from(are_results));
        reinterpreted(b, x, layouts)
    };
    values.iter().enumerate().map(one).collect()
}

fn form(inst: &Inst, call: &CustomCall, operands: Vec<Type>) -> Result<Form> {
    let whole =
        if let [only] = &call.results[..] { only.clone() } else { Type::Tuple(call.results[..].into()) };
    let (operands, results) = (leaves(&Type::Tuple(operands.into())), leaves(&whole));
    let mut aliases = vec![None; results.len()];
    for [result, operand] in aliases_of(&inst.attributes)? {
        let under = |leaves: &[Leaf], path: &[usize]| {
            leaves.iter().positions(|it| it.0.starts_with(path)).collect_vec()
        };
        for (result, operand) in under(&results, &result).into_iter().zip(under(&operands, &operand)) {
            let is_valid = results[result].1 == operands[operand].1
                && aliases[result].is_none()
                && !aliases.contains(&Some(operand));
            require!(is_valid, invalid!("an alias must join one result and one operand, of the same type"));
            aliases[result] = Some(operand);
        }
    }
    let [operands, results] =
        [operands, results].map(|leaves| leaves.into_iter().map(|leaf| leaf.1).collect());
    Ok(Form {
        target: call.target.clone(),
        operands,
        results,
        aliases,
        gives_tuple: matches!(whole, Type::Tuple(_)),
    })
}

/// An array or a token, after the path to it through tuples.
type Leaf = (Dims, Option<TensorType>);

fn leaves(ty: &Type) -> Vec<Leaf> {
    let Type::Tuple(parts) = ty else { return vec![(Dims::new(), ty.as_tensor().cloned())] };
    let within = |(index, part): (usize, &Type)| {
        leaves(part).into_iter().map(move |(path, ty)| ([index].into_iter().chain(path).collect(), ty))
    };
    parts.iter().enumerate().flat_map(within).collect()
}
