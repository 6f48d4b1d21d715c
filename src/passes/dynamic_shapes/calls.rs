//! Calls of a module that has dynamic shapes already, from a function with symbolic extents.

use super::Writer;
use crate::common::*;
use crate::ir::*;

/// Returns the op that calls `@main` on arguments of these types. The extents of its results follow from the
/// formulas that the module was exported with.
pub(crate) fn module_call(program: &Program, given: &[TensorType]) -> Result<Op> {
    let unnamed = || unsupported!("only an export, which names its extents, can be called on symbolic ones");
    let (Interface { inputs, outputs, .. }, main) =
        (program.interface_of("main").ok_or_else(unnamed)?, program.function("main")?);
    let fits = |(ty, given): (&Type, &TensorType)| ty.admits(&given.clone().into());
    let params = main.param_types();
    let misfit =
        || type_error!("@main takes ({}), not ({})", params.iter().format(", "), given.iter().format(", "));
    require!(params.len() == given.len() && params.iter().zip(given).all(fits), misfit());

    let is_effect = |op: &Op| {
        op.has_effects()
            && !matches!(op.meaning(), Op::CustomCall(call) if &*call.target == "shape_assertion")
    };
    require!(
        main.body.find_op(is_effect).is_none(),
        unsupported!("a module with effects cannot be called on symbolic extents")
    );

    let mut names = Vec::new();
    let mut parse = |text: &String| {
        let mut symbol = |name: &str| {
            let number = names.iter().position(|it| it == name).unwrap_or_else(|| {
                names.push(name.to_owned());
                names.len() - 1
            });
            Size::symbol(number, name, (0, i32::MAX.into()))
        };
        Size::parse(text, &mut symbol).ok_or_else(|| unsupported!("cannot read the extent {text:?}"))
    };
    let mut sizes = |avals: &[Aval]| -> Result<Vec<Vec<Size>>> {
        avals.iter().map(|aval| aval.extents.iter().map(&mut parse).collect()).collect()
    };
    let (inputs, outputs) = (sizes(inputs)?, sizes(outputs)?);
    let axes = inputs.iter().zip(given).flat_map(|(sizes, ty)| sizes.iter().zip(&ty.shape)).collect_vec();
    let (mut values, mut is_known) = (vec![Size::ZERO; names.len()], vec![false; names.len()]);
    while let Some((extent, (symbol, scale, rest))) =
        axes.iter().find_map(|(size, extent)| Some((**extent, size.linear_in(&|it| !is_known[it])?)))
    {
        let scaled = Extent::from(extent).size() - Size::of_formula(&rest.formula(), &values);
        (values[symbol], is_known[symbol]) =
            ((scaled * scale.signum()).div_floor(scale.saturating_abs()), true);
    }
    require!(!is_known.contains(&false), misfit());

    let result = |(sizes, &result): (&Vec<Size>, &Value)| -> Result<TensorType> {
        let plain = main
            .body
            .ty(result)
            .as_array()
            .filter(|ty| ty.quantization.is_none() && ty.shape.len() == sizes.len());
        let shape = sizes
            .iter()
            .map(|size| Extent::of(Size::of_formula(&size.formula(), &values)).stored())
            .collect();
        traceable(TensorType { dtype: plain.ok_or_else(misfit)?.dtype, shape })
    };
    require!(outputs.len() == main.body.results.len(), misfit());
    let results = outputs.iter().zip(&main.body.results).map(result).try_collect()?;
    Ok(Op::ModuleCall(ModuleCall { main: Structure(main.body.clone()), results }.into()))
}

impl Writer<'_> {
    /// Inlines the callee of a [`module_call`]. It asserts its own constraints.
    pub(super) fn module(&mut self, callee: &Body, operands: &[Value], results: Vec<Type>) -> Values {
        let arguments = self.retyped(operands, callee.types(&callee.params));
        let values = self.b.inline(callee, &arguments);
        self.retyped(&values, results)
    }

    /// A `convert` may change which of an array's extents are written in its type.
    fn retyped(&mut self, values: &[Value], types: Vec<Type>) -> Values {
        let retype = |(&x, ty): (&Value, Type)| match ty.as_array().filter(|_| *self.b.ty(x) != ty) {
            Some(array) => self.b.open(Op::Convert(array.dtype), &[x], array),
            None => x,
        };
        values.iter().zip(types).map(retype).collect()
    }
}
