//! Compiles functions into a file that `tracelo-runtime` runs, and makes such a file's functions ready to launch.

mod callees;
mod load;
mod targets;

pub(crate) use load::{interpreted_steps, is_interpreted, labels, load};
pub(crate) use targets::Targets;

use super::CompileOptions;
use super::compilation::with_room;
use super::signature::Signature;
use crate::channels::LoadedCallback;
use crate::common::*;
use crate::compile::{PlanBuilder, Source, TargetMachine};
use crate::engine::Engine;
use crate::ir::*;
use crate::machine::Caches;
use crate::passes::{Consumer, Rewritten};
use tracelo_runtime::execute::routines::{Activations, Arithmetic};
use tracelo_runtime::execute::{InstructionSet, OpenRoutine, Work};
use tracelo_runtime::file::{EntryRecord, Variant, Writer};
use tracelo_runtime::system::threads::try_map;

/// The plans for one instruction set, each with its kernels.
type Plans = Vec<(PlanBuilder, Source)>;

/// Adds the function `options.entry` as the entry point `name`. `save` gives a callback's saved form, if it has one.
pub(crate) fn add(
    file: &mut Writer,
    name: &str,
    traced: &Program,
    options: &CompileOptions,
    targets: &Targets,
    save: fn(&LoadedCallback) -> Option<Vec<u8>>,
) -> Result<()> {
    require!(
        options.engine == Engine::Jit && options.plugin.is_none(),
        invalid!("only the jit engine compiles ahead of time")
    );
    traced.check_platform()?;
    require!(!options.debug_nans, unsupported!("a compiled program cannot search for NaNs"));
    with_room(|| {
        let rewrite = || options.pipeline(Consumer::File, false)?.run(traced, |_, _| Ok(()));
        let Rewritten { lowered, body, sizes, .. } =
            options.explain().report(options.title(traced), rewrite)?;
        let entry = lowered.function(&options.entry)?;
        let Signature { inputs, mut outputs, donated_params } = Signature::of(traced, entry, options)?;
        let shapes = sizes.as_ref().map(|sizes| sizes.shapes.clone());
        outputs.truncate(outputs.len() - shapes.as_ref().map_or(0, |it| it.trimmed.len()));
        let mut thread_counts = targets.thread_counts(options.threads);
        // A call fits such a plan to its threads too.
        thread_counts.drain(
            ..if shapes.as_ref().is_some_and(|it| !it.symbols.is_empty()) {
                thread_counts.len() - 1
            } else {
                0
            },
        );
        let is_twin = |other: &EntryRecord| {
            other.name == name && other.inputs == inputs && other.shapes.is_some() == shapes.is_some()
        };
        if let Some(twin) = file.index.entries.iter().find(|other| is_twin(other)) {
            return Err(invalid!("the program already has the entry point {}", twin.signature()));
        }

        let plans = |set: InstructionSet| {
            let plan = || plans(&body, &donated_params, sizes.as_ref(), set, &thread_counts, options);
            options.explain().report(format_args!("{} for {}", options.title(traced), set.name()), plan)
        };
        // Only products of narrow numbers tell the sets of one vector width apart.
        let plain = targets.sets.iter().map(|&set| targets::plain(set)).dedup().collect_vec();
        let mut planned: Vec<Plans> = try_map(plain, plans)?;
        if planned.iter().flatten().any(|(plan, _)| has_narrow_products(plan)) {
            planned.retain(|plans| targets.sets.contains(&plans[0].0.target.instructions));
            let others = targets.sets.iter().copied().filter(|&set| set != targets::plain(set));
            planned.extend(try_map(others, plans)?);
            planned.sort_by_key(|plans| plans[0].0.target.instructions);
        }

        let externals = &planned[0][0].0.externals;
        let (channels, needs) = (callees::channels(externals)?, callees::needed_names(externals));
        let bound = LoadedCallback::all(&lowered).into_iter();
        let callbacks =
            bound.filter_map(|it| callees::callback(&it, &channels, save).transpose()).try_collect()?;
        let interface = traced.interface_of(&options.entry).map(ToString::to_string);
        let mut variants = Vec::new();
        for (_, same_vectors) in &planned.into_iter().flatten().chunk_by(|(plan, _)| plan.target.isa) {
            variants.extend(write(file, same_vectors.collect())?);
        }
        let name = name.into();
        let record =
            EntryRecord { name, inputs, outputs, interface, channels, callbacks, needs, variants, shapes };
        file.index.entries.push(record);
        Ok(())
    })
}

/// Makes a plan for each count of threads, up to the first count that the function has too little work for.
fn plans(
    body: &Body,
    donated: &[usize],
    sizes: Option<&Sizes>,
    set: InstructionSet,
    thread_counts: &[usize],
    options: &CompileOptions,
) -> Result<Plans> {
    let mut plans = Plans::new();
    for &threads in thread_counts {
        let target = options.target(set, threads, Caches::TYPICAL);
        let plan = with_room(|| PlanBuilder::new(body, donated, sizes, target))?;
        let source = with_room(|| Ok(Source::new(&plan)))?;
        let has_idle_threads = plan.most_threads() < threads;
        plans.push((plan, source));
        if has_idle_threads {
            break;
        }
    }
    Ok(plans)
}

fn has_narrow_products(plan: &PlanBuilder) -> bool {
    let is_narrow = |stored: [DType; 2], arithmetic| {
        stored == [DType::BF16; 2] || matches!(arithmetic, Arithmetic::IntegerPairs { .. })
    };
    plan.dispatches().any(|dispatch| match &dispatch.work {
        Work::Gemm(gemm) => is_narrow(gemm.stored, gemm.arithmetic),
        Work::Quantized(product) => product.activations != Activations::Floats,
        Work::Open(routine) => match &**routine {
            OpenRoutine::Gemm { product, .. } => is_narrow(product.stored, product.arithmetic),
            OpenRoutine::Quantized { product, .. } => product.activations != Activations::Floats,
            _ => false,
        },
        _ => false,
    })
}

/// Writes plans whose vectors have one width. They share one image, and most of its kernels.
fn write(file: &mut Writer, plans: Plans) -> Result<Vec<Variant>> {
    let (machine, mut all, mut records) =
        (TargetMachine::portable(plans[0].0.target.isa), Source::default(), Vec::new());
    for (PlanBuilder { plan, externals, target, .. }, source) in plans {
        let callees = externals.iter().map(|external| callees::callee(external, file)).try_collect()?;
        records.push((target.instructions, target.threads, file.plan(plan, all.merge(source), callees)?));
    }
    let (image, _) = all.compile(&machine, None)?;
    file.variants(records, image.bytes, image.symbols)
}
