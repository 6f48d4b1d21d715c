//! Computes once, while compiling, what a function derives from its weights alone: packed panels, for the most part.
//!
//! ```mlir
//! %0 = transpose %weights
//! %1 = optimization_barrier %0    =>    %1 = constant dense<...>
//! %2 = dot_general %x, %1               %2 = dot_general %x, %1
//! ```
//!
//! A computation on constants that never meets an argument is the program itself, and is left to run when it is called.

use std::cmp::Reverse;
use std::sync::{LazyLock, Weak};

use tracelo_runtime::system::threads::try_map;
use tracelo_runtime::tensor::pool;

use super::constant_derived::ConstantDerived;
use super::inverse::inverse;
use super::quantize_products::is_packing;
use super::walk::rewrite_functions;
use super::{Compiler, Context, Pass};
use crate::channels::Environment;
use crate::common::*;
use crate::ir::*;
use crate::weights::Weights;
use crate::{explain, interpret};

/// The results may take this many times the memory of the constants. The rest is computed in each call.
const MOST_COPIES: usize = 8;
/// A result of up to this size is not counted, since the op that makes it takes as much.
const UNCOUNTED_BYTES: usize = 1 << 10;

/// These take a computation that ends in packed panels to what the planner takes.
const PACKING_TO_OPTIMIZED: &[Pass] = &[Pass::Simplify, Pass::ExpandOps, Pass::Simplify];

/// The large results that some compiled function still holds. One function at many shapes shares them.
static DERIVED: LazyLock<Mutex<FxHashMap<Recipe, Weak<Weights>>>> = LazyLock::new(Mutex::default);

/// A computation, and the constants that it is applied to.
type Recipe = (Structure, Vec<Identity>);

struct Job {
    result: Value,
    leaves: Vec<Value>,
}

/// The memory that results may still take. Without a limit, a weight that meets a different scale in each of many
/// unrolled steps would be copied for each.
struct Allowance {
    bytes: usize,
    /// The results that have been paid for, which other bodies share.
    paid: FxHashSet<Recipe>,
}

impl Allowance {
    fn of(body: &Body) -> Self {
        let mut constants = FxHashMap::default();
        body.find_map(&mut BodyCache::default(), |inst| {
            if let Op::Constant(literal) = &inst.op
                && literal.as_splat().is_none()
            {
                constants.insert(literal.identity(), literal.ty().bytes());
            }
            None::<()>
        });
        Self { bytes: MOST_COPIES * constants.values().sum::<usize>(), paid: FxHashSet::default() }
    }

    /// Pays for a value that is derived from constants, if there is enough left.
    fn pay(&mut self, body: &Body, value: Value) -> bool {
        let bytes = body.tensor(value).bytes();
        if bytes <= UNCOUNTED_BYTES {
            return true;
        }
        let (computation, leaves) = body.computing(value, |_| false);
        let constants = leaves.iter().filter_map(|&leaf| body.literal(leaf)).map(Literal::identity);
        let recipe = (Structure(computation.into()), constants.collect());
        if bytes > self.bytes {
            return self.paid.contains(&recipe);
        }
        self.bytes -= if self.paid.insert(recipe) { bytes } else { 0 };
        true
    }
}

/// Says for each of a body's values whether to compute it.
type Choice = fn(&Body, &mut Allowance) -> Vec<bool>;

pub(super) fn run(program: &Program, context: &Context) -> Result<Program> {
    rewrite_functions(program, |body| within(&mut Allowance::of(body), body, context, chosen_values))
}

/// The pass `precompute-panels`. It runs before the ops that decode weights are expanded, while they can still be undone.
pub(super) fn panels(program: &Program, context: &Context) -> Result<Program> {
    if program.find(is_packing).is_none() {
        return Ok(program.clone());
    }
    rewrite_functions(program, |body| within(&mut Allowance::of(body), body, context, chosen_panels))
}

fn within(
    allowance: &mut Allowance,
    body: &Arc<Body>,
    context: &Context,
    choose: Choice,
) -> Result<Arc<Body>> {
    if body.find_op(Op::is_data).is_none() {
        return Ok(body.clone());
    }
    let is_chosen = choose(body, allowance);
    let known = evaluate(body, &is_chosen, context)?;
    let tables = rearranged_tables(body, &is_chosen, context);
    let rewritten = body.rewrite(|out, rewriter, inst| {
        if let Some(literal) = inst.results.first().and_then(|result| known.get(result)) {
            explain::applied(&inst.location, format_args!("computed a {} while compiling", literal.ty()));
            return Ok::<_, Error>(Some(out.constant(literal.clone()).into()));
        }
        if let Op::Gather { .. } = inst.op
            && let Some((copy, undo)) = tables.get(&inst.operands[0])
        {
            let copy = out.constant(known[copy].clone());
            let table = out.inline(undo, &[copy])[0];
            return Ok(Some(out.emit(inst.op.clone(), &[table, rewriter.get(inst.operands[1])]).into()));
        }
        let mut regions = rewriter.regions(inst);
        for region in regions.iter_mut().filter(|_| inst.op.is_control_flow()) {
            region.body = within(allowance, &region.body, context, choose)?;
        }
        Ok(Some(rewriter.copy_with(out, inst, regions)))
    })?;
    Ok(remove_dead_code(rewritten).into())
}

/// Finds the large constants that are also kept in another order, as an embedding is that a product is tied to. Each comes with
/// that copy, and with the views that restore it. A gather reads through those, so that the weights are held once.
fn rearranged_tables(body: &Body, is_chosen: &[bool], context: &Context) -> FxHashMap<Value, (Value, Body)> {
    let gathers = body.insts.iter().filter(|inst| matches!(inst.op, Op::Gather { .. }));
    let is_large = |table: &Value| {
        body.literal(*table).is_some_and(|it| it.ty().bytes() >= context.machine.single_row_weight_bytes)
    };
    let tables: FxHashSet<Value> = gathers.map(|inst| inst.operands[0]).filter(is_large).collect();
    let rearranged = |copy: Value| {
        let (computation, leaves) = body.computing(copy, |_| false);
        let (position, undo) = inverse(&computation)?;
        Some((leaves[position], (copy, undo))).filter(|it| tables.contains(&it.0))
    };
    body.values().filter(|it| !tables.is_empty() && is_chosen[it.index()]).filter_map(rearranged).collect()
}

/// For each value, whether to compute it: it is a weight that meets the function's arguments, or several such weights
/// need it.
fn chosen_values(body: &Body, allowance: &mut Allowance) -> Vec<bool> {
    let (derived, count) = (ConstantDerived::of(body, []), body.value_count());
    let (varies, mut is_wanted, mut is_chosen, mut readers) =
        (body.variable_values(), vec![false; count], vec![false; count], vec![0; count]);
    for inst in body.insts.iter().rev() {
        let Some(&result) = inst.results.first() else { continue };
        let (at, does_work) = (result.index(), !inst.op.is_view() && !inst.operands.is_empty());
        let is_useful = does_work && derived.is_weight(result) && (is_wanted[at] || readers[at] > 1);
        let reason = "the copies of the weights would take too much memory";
        is_chosen[at] = is_useful
            && explain::all_hold(&inst.location, inst.op.name(), [(allowance.pay(body, result), reason)]);
        for input in inst.inputs() {
            is_wanted[input.index()] |=
                varies[at] || (derived.contains(result) && is_wanted[at] && !is_chosen[at]);
            readers[input.index()] += if is_chosen[at] { 1 } else { readers[at].min(2) };
        }
    }
    is_chosen
}

fn chosen_panels(body: &Body, allowance: &mut Allowance) -> Vec<bool> {
    let derived = ConstantDerived::of(body, []);
    let is_panels = |value: Value| body.definition(value).is_some_and(is_packing) && derived.contains(value);
    body.values().map(|value| is_panels(value) && allowance.pay(body, value)).collect()
}

fn evaluate(body: &Body, is_chosen: &[bool], context: &Context) -> Result<FxHashMap<Value, Literal>> {
    // Each round needs only the ones before it. Its jobs that differ only in their constants share their code.
    let (mut rounds, mut round_of) = (Vec::<FxHashMap<Structure, Vec<Job>>>::new(), FxHashMap::default());
    let mut readers = body.remaining_readers(|value| is_chosen[value.index()]);
    for &result in body.insts.iter().flat_map(|inst| &inst.results).filter(|it| is_chosen[it.index()]) {
        let (computation, leaves) = body.computing(result, |value| is_chosen[value.index()]);
        let round = leaves.iter().filter_map(|leaf| round_of.get(leaf)).map(|it| it + 1).max().unwrap_or(0);
        round_of.insert(result, round);
        leaves.iter().for_each(|leaf| readers[leaf.index()] += 1);
        rounds.resize_with(rounds.len().max(round + 1), Default::default);
        rounds[round].entry(Structure(computation.into())).or_default().push(Job { result, leaves });
    }
    let mut known = FxHashMap::<Value, Literal>::default();
    for round in rounds {
        let literal = |leaf: &Value| body.literal(*leaf).unwrap_or_else(|| &known[leaf]);
        let run = |(computation, jobs): (&Structure, &Vec<Job>)| {
            let inputs = jobs.iter().map(|job| job.leaves.iter().map(literal).collect_vec()).collect_vec();
            let results = apply(computation, &inputs, context, |job, leaf| {
                readers[jobs[job].leaves[leaf].index()] == 1
            })?;
            if results.iter().any(|result| result.weights().is_some()) {
                // The originals that have been let go are of a size that nothing will ask for again.
                pool::empty();
            }
            Ok(jobs.iter().map(|job| job.result).zip(results).collect_vec())
        };
        // The largest go first, so that their temporaries do not come on top of all the other results.
        let largest_first =
            round.iter().sorted_by_key(|(computation, _)| Reverse(computation.0.largest_array()));
        let results = try_map(largest_first, run)?;
        known.extend(results.into_iter().flatten());
    }
    DERIVED.lock().retain(|_, result| result.strong_count() > 0);
    Ok(known)
}

/// Returns the computation's result for each list of inputs. `is_spent` says whether nothing else reads an input of a list.
fn apply(
    computation: &Structure,
    inputs: &[Vec<&Literal>],
    context: &Context,
    is_spent: impl Fn(usize, usize) -> bool + Sync,
) -> Result<Vec<Literal>> {
    let recipe =
        |inputs: &[&Literal]| (computation.clone(), inputs.iter().map(|it| it.identity()).collect_vec());
    let ty = computation.0.tensor(computation.0.results[0]);
    let find = |inputs: &Vec<_>| {
        Some(Literal::of_weights(ty.clone(), DERIVED.lock().get(&recipe(inputs))?.upgrade()?))
    };
    let found = inputs.iter().map(find).collect_vec();
    let is_compiled =
        found.contains(&None) && computation.0.largest_array() > context.machine.interpreted_elements;
    let is_panels = computation.0.insts.last().is_some_and(is_packing);
    let compile = |compiler: &Compiler| match is_panels {
        true => compiler(
            &context.run(PACKING_TO_OPTIMIZED, &Program::with_main(computation.0.clone()))?.into_main(),
        ),
        false => compiler(&computation.0),
    };
    let compiled = context.compiler.as_ref().filter(|_| is_compiled).map(compile).transpose()?;
    let evaluate = |arguments| match &compiled {
        Some(evaluate) => evaluate(arguments),
        None => interpret::run_flat(&computation.0, arguments, &Environment::default()),
    };
    let undo = inverse(&computation.0).map(|(position, undo)| (position, Arc::new(undo)));
    let one = |(job, (inputs, found)): (usize, (&Vec<&Literal>, Option<Literal>))| {
        let compute = || {
            let arguments = inputs.iter().map(|input| input.to_tensor()).try_collect()?;
            let result = evaluate(arguments)?.remove(0).into();
            Ok::<_, Error>(if is_panels { shared(result) } else { result })
        };
        let result: Literal = found.map_or_else(compute, Ok)?;
        if let Some(weights) = result.weights() {
            DERIVED.lock().insert(recipe(inputs), Arc::downgrade(weights));
        }
        for (position, source) in inputs.iter().enumerate().filter(|it| is_spent(job, it.0)) {
            let Some(source) = source.weights().filter(|it| !it.release_to_keeper()) else { continue };
            if let Some((_, undo)) = undo.clone().filter(|it| it.0 == position) {
                let copy = result.clone();
                let restored =
                    move || interpret::run_flat(&undo, vec![copy.to_tensor()?], &Environment::default());
                source.release(move || Ok(restored()?.remove(0)));
            }
        }
        Ok(result)
    };
    try_map(inputs.iter().zip(found).enumerate(), one)
}

/// Returns equal panels that some function holds already, if there are any, since two functions may spell one packing differently.
/// No other result is shared so: it might be what its own source is rebuilt from.
fn shared(result: Literal) -> Literal {
    let Some(hash) = result.weights().map(|it| it.hash) else { return result };
    let alike = DERIVED.lock().values().filter_map(Weak::upgrade).filter(|it| it.hash == hash).collect_vec();
    alike
        .into_iter()
        .map(|it| Literal::of_weights(result.ty().clone(), it))
        .find(|it| *it == result)
        .unwrap_or(result)
}
