//! Binds a file's functions to the closures and the custom calls that this process has.

use tracelo_runtime::program::{Function, no_entry_point};

use super::callees::{INFEED, OUTFEED, arrays, is_served};
use crate::channels::{Environment, LoadedCallback};
use crate::common::*;
use crate::engine::Engine;
use crate::interpret::{Datum, custom_call};
use crate::ir::*;
use crate::runtime::profile::{self, Labels};
use crate::runtime::{Compilation, CompileOptions};
use tracelo_runtime::execute::Step;
use tracelo_runtime::file::{self, Action, Callee, File, Index};

/// Loads the entry point `options.entry` for each of its sets of input types. `open` takes a count of threads, and
/// `restore` rebuilds a saved callback.
pub(crate) fn load(
    open: impl FnOnce(usize) -> Result<(File, Index)>,
    options: &CompileOptions,
    restore: fn(&[u8]) -> Result<LoadedCallback>,
) -> Result<Vec<Arc<Compilation>>> {
    require!(
        options.engine == Engine::Jit && options.plugin.is_none(),
        invalid!("a compiled program holds only machine code, which no other engine runs")
    );
    require!(!options.debug_nans, unsupported!("a compiled program cannot search for NaNs"));
    require!(options.mlir_passes.is_empty(), invalid!("a compiled program holds no module for an MLIR pass"));
    let threads = tracelo_runtime::program::usable_threads(options.threads);
    let (file, Index { entries }) = open(threads)?;
    let (own, others): (Vec<_>, Vec<_>) =
        entries.into_iter().partition(|record| record.name == options.entry);
    require!(!own.is_empty(), no_entry_point(others.iter(), &options.entry));
    let bound = |record| {
        let mut function = Function::load(&file, record, threads)?;
        bind_channels(&mut function, &options.callbacks, restore)?;
        bind_names(&mut function, &options.callbacks)?;
        function.check_bound().map(|()| Compilation::loaded(function).into())
    };
    own.into_iter().map(bound).collect()
}

/// Whether the action is an op without a kernel, as opposed to a call of the host.
pub(crate) fn is_interpreted(action: &Action) -> bool {
    !matches!(action, Action::Send(_) | Action::Recv(_) | Action::Named { .. })
}

pub(crate) fn interpreted_steps(Function { plan, callees, .. }: &Function) -> usize {
    let is_counted =
        |step: &&Step| matches!(step, Step::Call { callee, .. } if is_interpreted(&callees[*callee].action));
    plan.all_steps().into_iter().filter(is_counted).count()
}

/// The `given` closures take the place of saved ones.
fn bind_channels(
    function: &mut Function,
    given: &[LoadedCallback],
    restore: fn(&[u8]) -> Result<LoadedCallback>,
) -> Result<()> {
    let channels = || given.iter().flat_map(|it| it.0.sends.iter().chain(&it.0.recvs));
    if let Some(twice) = channels().duplicates().next() {
        return Err(invalid!("two callbacks are bound to channel {twice}"));
    }
    let is_given = |it: &&file::Callback| it.sends.iter().chain(&it.recvs).any(|id| channels().contains(id));
    let kept = function.record.callbacks.iter().filter(|it| !is_given(it));
    let saved: Vec<_> = kept.filter_map(|it| it.saved.as_deref().map(restore)).try_collect()?;
    for callback in saved.iter().chain(given) {
        if is_served(callback, &function.record.channels)? {
            callback.0.function.prepare(Engine::Jit)?;
            let own = callback.clone();
            let serve = move |operands| own.serve(&Environment::default(), operands);
            function.serve_channels(&callback.0.sends, &callback.0.recvs, Box::new(serve));
        }
    }
    Ok(())
}

fn bind_names(function: &mut Function, given: &[LoadedCallback]) -> Result<()> {
    let feeds =
        given.iter().filter(|it| it.0.sends.is_empty() && it.0.recvs.is_empty()).cloned().collect_vec();
    let feed = move |operands: &[TensorType], results: &[TensorType]| {
        let found =
            feeds.iter().find(|it| arrays(&it.0.operands) == operands && arrays(&it.0.results) == results);
        let carried = operands.iter().chain(results).format(", ");
        found.cloned().ok_or_else(|| invalid!("no callback is bound to this feed of ({carried})"))
    };
    let mut names = FxHashSet::default();
    for callee in &function.callees {
        let Action::Named { name, .. } = &callee.action else { continue };
        let found = match [INFEED, OUTFEED].contains(&name.as_str()) {
            true => feed(&callee.inputs, &callee.outputs).map(drop),
            false => custom_call::lookup(name).map(drop),
        };
        found.map_err(|error| error.at(&callee.location))?;
        names.insert(name.clone());
    }
    for name in names {
        let (feed, target) = (feed.clone(), Arc::<str>::from(&*name));
        let serve = move |attributes: &[(String, String)], operands: Vec<Tensor>, results: &[TensorType]| {
            if [INFEED, OUTFEED].contains(&&*target) {
                let feed = feed(&operands.iter().map(|it| it.ty().clone()).collect_vec(), results)?;
                return Ok(feed.serve(&Environment::default(), operands)?.into_iter().flatten().collect());
            }
            let config = attributes.iter().map(|(key, value)| (key.as_str().into(), value.as_str().into()));
            let call = CustomCall {
                has_side_effect: true,
                config: config.collect(),
                ..CustomCall::pure(&target, results.iter().cloned().map_into().collect())
            };
            let operands: Vec<Datum> = operands.into_iter().map_into().collect();
            let results = custom_call::lookup(&target)?(&call, &operands)?;
            Ok(results.iter().map(|result| result.tensor().clone()).collect())
        };
        function.serve_name(&name, Arc::new(serve));
    }
    Ok(())
}

pub(crate) fn labels(function: &Function) -> Labels {
    let callee = |Callee { action, location, .. }: &Callee| {
        let name = match action {
            Action::Named { name, .. } => format!("custom_call {name:?}"),
            Action::Send(_) | Action::Recv(_) => "callback".into(),
            _ => "interpreted op".into(),
        };
        (name, location.clone())
    };
    profile::labels(&function.plan, function.callees.iter().map(callee))
}
