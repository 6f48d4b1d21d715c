//! Prepares a function, and as many VJPs of it as are wanted, for a portable artifact.

use super::expand_recent_ops::VERSION_WITH_RECENT_OPS;
pub(crate) use super::generalize::GUESSED_SIZES;
use super::generalize::Generalized;
use super::transform::dense_vjp;
use super::{Pass, run, to_stablehlo};
use crate::common::*;
use crate::ir::*;
use crate::lower::{MlirPass, Version};

/// The largest batch size that the library treats as a special case. Above it, the library only compares sizes with
/// bounds and divides them, and either shows at any larger size. So a function whose own code never reads the size is
/// checked at every size only up to this one.
const MOST_SPECIAL_SIZE: usize = 32;
/// Above [`MOST_SPECIAL_SIZE`], the checked sizes grow geometrically to this one, the largest count that an `f32` holds
/// exactly.
const LARGEST_SIZE: usize = 1 << 24;

/// A function as traced for one batch size.
pub(crate) struct Sample {
    pub program: Program,
    /// The shapes that code outside the library read during the trace.
    pub shapes_read: Vec<Dims>,
}

/// What an export is to hold.
#[derive(Clone, Copy)]
pub(crate) struct Contents<'a> {
    pub vjp_order: usize,
    pub target: Version,
    /// Whether factorizations are calls of LAPACK, not composites.
    pub calls_lapack: bool,
    pub mlir_passes: &'a [MlirPass],
}

impl Contents<'_> {
    /// Lowers the program to what a portable artifact can hold.
    pub fn portable(self, program: &Program) -> Result<Program> {
        if let Some(inst) = program.find(|inst| matches!(inst.op, Op::Callback(_))) {
            return Err(unsupported!("a callback cannot be exported; a saved program can hold one")
                .at(&inst.location));
        }
        let program = run(if self.calls_lapack { &[Pass::CallLapack] } else { &[] }, program)?;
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

/// Prepares a function with static shapes. If the interface lists no types, it gets the function's.
pub(crate) fn of_trace(trace: Program, mut interface: Interface, contents: Contents) -> Result<Program> {
    let mut all = with_vjps(trace, contents)?;
    let first = all.remove(0);
    if interface.inputs.is_empty() {
        let flat = Program { interface: None, ..first.clone() }.interface_or_flat()?;
        (interface.inputs, interface.outputs) = (flat.inputs.clone(), flat.outputs.clone());
    }
    Ok(chained(first, all.into_iter(), interface))
}

/// Prepares a function whose parameter `batched` has a symbolic leading extent. The export accepts only the sizes at
/// which it is known to match what `trace` returns. If the function's own code reads the size, no size above `checked`
/// is accepted.
pub(crate) fn of_samples(
    mut trace: impl FnMut(usize) -> Result<Sample>,
    [batched, checked]: [usize; 2],
    interface: Interface,
    contents: Contents,
) -> Result<Program> {
    let mut sample = |size| -> Result<(Vec<Arc<Body>>, Vec<Dims>)> {
        let Sample { program, shapes_read } = trace(size)?;
        let programs = with_vjps(program, contents)?;
        Ok((programs.into_iter().map(Program::into_main).collect(), shapes_read))
    };
    let first: Vec<_> = GUESSED_SIZES.into_iter().map(&mut sample).try_collect()?;
    let guess = |order: usize| Generalized::new([0, 1, 2].map(|it| first[it].0[order].clone()), batched);
    let mut guesses: Vec<_> = (0..=contents.vjp_order).map(guess).try_collect()?;

    let reads_the_size = !first.iter().map(|sample| &sample.1).all_equal();
    let one_by_one = if reads_the_size { checked } else { MOST_SPECIAL_SIZE };
    let larger = std::iter::successors(Some(2 * MOST_SPECIAL_SIZE + 3), |size| Some(4 * size - 9));
    let larger =
        larger.take_while(|&size| size < LARGEST_SIZE).chain([LARGEST_SIZE]).filter(|_| !reads_the_size);
    let mut goes_on = vec![true; guesses.len()];
    for size in (1..=one_by_one).chain(larger) {
        // A function that fails at a size, as it may at a small one, is refused for that size alone.
        let found = sample(size).ok().filter(|found| size <= one_by_one || found.1 == first[0].1);
        for ((order, guess), goes_on) in guesses.iter_mut().enumerate().zip(&mut goes_on).filter(|it| *it.1) {
            *goes_on = guess.check(size, found.as_ref().map(|found| &*found.0[order]))? || size < one_by_one;
        }
        if !goes_on[0] {
            break;
        }
    }

    let avals = |side: fn(&Body) -> &[Value]| -> Result<Vec<Aval>> {
        let body = &first[0].0[0];
        let aval = |(lines, &value): (Vec<_>, _)| {
            Aval::plain(body.tensor(value).dtype, lines.iter().map(ToString::to_string).collect())
        };
        Ok(guesses[0].extents(side)?.into_iter().zip(side(body)).map(aval).collect())
    };
    let interface =
        Interface { inputs: avals(|it| &it.params)?, outputs: avals(|it| &it.results)?, ..interface };
    let advice =
        if reads_the_size { "; ExportOptions::checked_sizes says how many sizes are tried" } else { "" };
    let program = |guess: &Generalized| -> Result<Program> {
        let attributes = vec![("jax.uses_shape_polymorphism".into(), "true".into())];
        Ok(Program { attributes, ..Program::with_main(guess.guarded(advice)?) })
    };
    let mut all: Vec<_> = guesses.iter().map(program).try_collect()?;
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
