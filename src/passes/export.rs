//! Prepares a function, and as many VJPs of it as are wanted, for a portable artifact.

use super::expand_recent_ops::VERSION_WITH_RECENT_OPS;

use super::transform::dense_vjp;
use super::{Pass, dynamic_shapes, run, to_stablehlo, without_own_ops};
use crate::common::*;
use crate::ir::*;
use crate::lower::{MlirPass, Version};

/// What an export is to hold.
#[derive(Clone, Copy)]
pub(crate) struct Contents<'a> {
    pub vjp_order: usize,
    pub target: Version,
    /// Whether factorizations are calls of LAPACK, not composites.
    pub calls_lapack: bool,
    pub mlir_passes: &'a [MlirPass],
    pub assumptions: &'a [Assumption],
}

impl Contents<'_> {
    /// Lowers the program to what a portable artifact can hold.
    pub fn portable(self, program: &Program) -> Result<Program> {
        if let Some(inst) = program.find(|inst| matches!(inst.op, Op::Callback(_))) {
            return Err(unsupported!("a callback cannot be exported; a saved program can hold one")
                .at(&inst.location));
        }
        let mut program = run(if self.calls_lapack { &[Pass::CallLapack] } else { &[] }, program)?;
        if program.function("main")?.body.is_symbolic() {
            // These passes write ops that hold extents, which they cannot do once those are dynamic.
            program = dynamic_shapes::lowered(
                &for_release(&without_own_ops(&program)?, self.target)?,
                self.assumptions,
            )?;
        }
        for_release(&to_stablehlo(&program, self.mlir_passes)?, self.target)
    }
}

/// Rewrites StableHLO into the ops that VHLO has at the release `target`, wherever such a rewrite exists.
pub(crate) fn for_release(program: &Program, target: Version) -> Result<Program> {
    let program = run(&[Pass::ExpandChlo], program)?;
    if target < VERSION_WITH_RECENT_OPS { run(&[Pass::ExpandRecentOps], &program) } else { Ok(program) }
}

/// Returns `body` with its arguments and results in the given orders, and with `constants` for its last parameters.
pub(crate) fn rearranged(
    body: &Body,
    inputs: &[usize],
    constants: Vec<Literal>,
    outputs: &[usize],
) -> Program {
    let mut b = Builder::default();
    let params = inputs.iter().map(|&input| (input, b.param(body.ty(body.params[input]).clone())));
    let mut arguments = params.sorted().map(|param| param.1).collect_vec();
    arguments.extend(constants.into_iter().map(|literal| b.constant(literal)));
    let results = b.inline(body, &arguments);
    Program::with_main(b.finish(&outputs.iter().map(|&output| results[output]).collect_vec()))
}

/// Returns the function followed by its VJPs, each the VJP of the program before it.
fn with_vjps(function: Program, contents: Contents) -> Result<Vec<Program>> {
    let mut all = vec![function];
    for at in 0..contents.vjp_order {
        let advice = |error: Error| error.within("the function has no VJP, so it needs a `vjp_order` of 0");
        all.push(dense_vjp(&all[at]).map_err(advice)?);
    }
    all.iter().map(|program| contents.portable(program)).collect()
}

/// Nests the programs of [`with_vjps`], so that each one's interface holds the next.
fn chained(first: Program, mut vjps: impl Iterator<Item = Program>, mut interface: Interface) -> Program {
    interface.vjp = vjps.next().map(|vjp| chained(vjp, vjps, interface.of_vjp()));
    Program { interface: Some(interface.into()), ..first }
}

/// Prepares a function whose types are not open. If the interface lists no types, it gets the function's.
pub(crate) fn of_trace(trace: Program, mut interface: Interface, contents: Contents) -> Result<Program> {
    if interface.inputs.is_empty() {
        let flat = Program { interface: None, ..trace.clone() }.interface_or_flat()?;
        (interface.inputs, interface.outputs) = (flat.inputs.clone(), flat.outputs.clone());
    }
    let mut all = with_vjps(trace, contents)?;
    Ok(chained(all.remove(0), all.into_iter(), interface))
}

/// Prepares a module that was read. One that was exported before keeps the VJPs that it came with, and is
/// differentiated only if its interface allows that.
pub(crate) fn of_module(program: &Program, contents: Contents) -> Result<Program> {
    let vjp_order = contents.vjp_order;
    program.check_platform()?;
    let (mut interface, main) = (Interface::clone(&*program.interface_or_flat()?), program.function("main")?);
    let is_symbolic = main.param_types().iter().any(Type::is_symbolic);
    if interface.vjp.is_none() && !is_symbolic {
        let vjp_order = if program.needs_own_vjp() { 0 } else { vjp_order };
        return of_trace(
            super::specialized(program, "main", None)?,
            interface,
            Contents { vjp_order, ..contents },
        );
    }
    let unnamed =
        || unsupported!("JAX needs names for a module's unknown extents; give the module static shapes");
    require!(program.interface.is_some(), unnamed());
    let vjp = interface.vjp.take().filter(|_| vjp_order > 0);
    interface.vjp =
        vjp.map(|vjp| of_module(&vjp, Contents { vjp_order: vjp_order - 1, ..contents })).transpose()?;
    Ok(Program { interface: Some(interface.into()), ..contents.portable(program)? })
}
