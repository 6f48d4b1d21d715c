//! Cuts work up for the caches and the threads, and places buffers.
//!
//! The compiler does that once for a plan whose extents are static. Any other plan is *open*: it has formulas in place of its
//! sizes, and a group for each dispatch. Its kernels and the order of its steps serve every shape, and a call *fits* the
//! rest to its own. Fitted plans are kept for the next call of the same shape.

mod arena;
mod blocking;
mod groups;
mod product;
mod routines;
mod threads;
mod tuning;

pub use product::{OpenLoop, OpenProduct, PaddedAxis};
pub use routines::{OpenAddress, OpenAxis, OpenRoutine, OpenShift, OpenTranspose};
pub use tuning::{TYPICAL_CACHES, Tuning};

use super::{Allocation, BufferId, Dispatch, Group, Loop, Plan, Step, Work};
use crate::common::*;
use crate::tensor::{Condition, Formula, Shapes, TensorType};

/// A function keeps the plans for this many shapes.
const KEPT_SHAPES: usize = 64;
/// An extent that depends on data mostly grows from call to call, or is one of a few within a call.
const KEPT_COUNTS: usize = 8;

/// What an open plan has beside its steps.
#[derive(Clone, Debug)]
pub struct Open {
    pub shapes: Shapes,
    /// The bytes of each buffer whose size varies.
    pub bytes: Vec<(BufferId, Formula)>,
    pub fits: Fits,
}

/// The numbers of a dispatch in an open plan.
#[derive(Clone, Debug)]
pub struct OpenDispatch {
    /// A dispatch that has no rows is left out.
    pub rows: Formula,
    pub grain: usize,
    pub cost: Formula,
    /// The locality of each use.
    pub localities: Vec<Formula>,
}

/// Steps with one more symbol, whose value depends on data. They are fitted when that is known, and have an arena of their own.
#[derive(Clone, Debug)]
pub struct Measure {
    /// The symbol's value, which is an `i64` that the steps before have clamped to its bounds.
    pub count: BufferId,
    pub symbol: usize,
    /// The least and the most that it can be.
    pub range: [i64; 2],
    /// The buffer in which the steps find the values of all symbols.
    pub table: BufferId,
    pub steps: Vec<Step>,
    /// The bytes of each buffer that only these steps use.
    pub locals: Vec<(BufferId, Formula)>,
    pub conditions: Vec<Condition>,
    pub threads: usize,
    pub fits: Fits,
}

/// The latest plans that were fitted, with the most recently used last. A clone has none.
#[derive(Debug, Default)]
pub struct Fits(Mutex<Vec<Arc<Plan>>>);

impl Clone for Fits {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Fits {
    /// No lock is held while fitting, so callers never wait for each other's new shapes.
    fn get(&self, symbols: &[i64], kept: usize, fit: impl FnOnce() -> Plan) -> Arc<Plan> {
        let mut plans = self.0.lock();
        if let Some(position) = plans.iter().rposition(|plan| plan.symbols == symbols) {
            plans[position..].rotate_left(1);
            return plans[plans.len() - 1].clone();
        }
        drop(plans);
        let (plan, mut plans) = (Arc::new(fit()), self.0.lock());
        let _oldest = (plans.len() == kept).then(|| plans.remove(0));
        plans.push(plan.clone());
        plan
    }
}

impl Open {
    /// Returns `plan`, which this belongs to, as fitted to inputs of these types.
    pub(super) fn fitted(&self, plan: &Plan, inputs: &[&TensorType]) -> Result<Arc<Plan>> {
        let symbols = self.shapes.solve(inputs)?;
        Ok(self.fits.get(&symbols, KEPT_SHAPES, || self.fit(plan, &symbols)))
    }

    /// Fits `plan`, which this belongs to, to these values of its symbols.
    pub fn fit(&self, plan: &Plan, symbols: &[i64]) -> Plan {
        let mut fitted = plan.with_symbols(symbols, &self.bytes, plan.threads);
        let types = self.shapes.outputs.iter().map(|ty| ty.at(symbols));
        fitted.results = plan.results.iter().map(|result| result.0).zip(types).collect();
        fitted.constants.clone_from(&plan.constants);
        fitted.fit(&plan.steps, |_, offset| Allocation::Arena { offset });
        fitted
    }

    /// The memory that the latest call has allocated, or before any call, what one at the bounds would.
    pub(super) fn peak_bytes(&self, plan: &Plan) -> usize {
        let latest = self.fits.0.lock().last().cloned();
        latest.unwrap_or_else(|| self.fit(plan, &self.shapes.bounds()).into()).peak_bytes()
    }
}

impl Measure {
    /// Returns the plan of the steps for this value of their symbol. `outer` is the plan that has them.
    pub(super) fn fitted(&self, outer: &Plan, count: i64) -> Result<Arc<Plan>> {
        let symbols = self.symbols(outer, count);
        self.conditions.iter().try_for_each(|condition| condition.check(&symbols))?;
        Ok(self.fits.get(&symbols, KEPT_COUNTS, || self.fit(outer, &symbols)))
    }

    /// Returns the symbols of `outer`, with this value for the measure's own.
    pub fn symbols(&self, outer: &Plan, count: i64) -> SmallVec<[i64; 4]> {
        let mut symbols = SmallVec::from_slice(&outer.symbols);
        symbols.resize(symbols.len().max(self.symbol + 1), 0);
        symbols[self.symbol] = count;
        symbols
    }

    /// Fits the steps to these values of all symbols. The plan's arena holds only its [`Plan::measured`] buffers.
    pub fn fit(&self, outer: &Plan, symbols: &[i64]) -> Plan {
        let (mut fitted, mut measured) =
            (outer.with_symbols(symbols, &self.locals, self.threads), Vec::new());
        self.locals.iter().for_each(|(local, _)| fitted.buffers[local.0].allocation = Allocation::Nowhere);
        fitted.fit(&self.steps, |buffer, offset| {
            measured.push((buffer, offset));
            Allocation::Measured
        });
        Plan { measured: Some(measured), ..fitted }
    }
}

impl Plan {
    /// The most memory that a measure among the steps takes, at either end of its symbol's range.
    pub(super) fn measured_bytes(&self) -> usize {
        let mut steps = self.steps.iter().flat_map(Step::flattened);
        let mut most = 0;
        while let Some(step) = steps.next() {
            let Step::Measure(measure) = step else { continue };
            for count in measure.range {
                let inner = measure.fit(self, &measure.symbols(self, count));
                most = most.max(inner.arena_bytes.saturating_add(inner.measured_bytes()));
            }
            steps.by_ref().take(step.flattened().len() - 1).for_each(drop);
        }
        most
    }

    /// Starts a plan that has the same buffers, some of them with other sizes.
    fn with_symbols(&self, symbols: &[i64], bytes: &[(BufferId, Formula)], threads: usize) -> Plan {
        let mut buffers = self.buffers.clone();
        bytes.iter().for_each(|(buffer, bytes)| buffers[buffer.0].bytes = bytes.count(symbols));
        Plan { buffers, threads, symbols: symbols.into(), tuning: self.tuning.clone(), ..Plan::default() }
    }

    fn fit(&mut self, open: &[Step], allocation: impl FnMut(BufferId, usize) -> Allocation) {
        let mut steps = self.joined(open);
        let mut mentions = vec![0; self.buffers.len()];
        steps.iter().flat_map(Step::mentions).for_each(|(buffer, _)| mentions[buffer.0] += 1);
        // What has memory already is seen from outside.
        let placed = self.buffers.iter().positions(|slot| !matches!(slot.allocation, Allocation::Nowhere));
        placed.for_each(|buffer| mentions[buffer] += 1);
        self.lay_out_all(&mut steps, &mentions);
        self.arena_bytes = self.place(&steps, 0, allocation);
        self.steps = steps;
    }

    /// Gives the steps their numbers, and lets each dispatch join the group before it where that pays.
    fn joined(&self, open: &[Step]) -> Vec<Step> {
        let mut steps = Vec::new();
        for step in open {
            match step {
                Step::Group(group) if group.dispatches[0].open.is_some() => {
                    let Some(guest) = self.sized(&group.dispatches[0]) else { continue };
                    if let Some(Step::Group(host)) = steps.last_mut()
                        && let Ok(rows) = self.rows_with(host, &guest)
                    {
                        host.rows = rows;
                        host.dispatches.push(guest);
                    } else {
                        steps.push(Step::Group(Group::of(guest)));
                    }
                }
                Step::Copy { to, .. } if self.bytes(*to) == 0 => {}
                Step::Loop(repeated) => steps.push(Step::Loop(Loop {
                    condition: self.joined(&repeated.condition),
                    body: self.joined(&repeated.body),
                    swaps: repeated.swaps.clone(),
                    wavefront: repeated.wavefront.clone(),
                    ..*repeated
                })),
                Step::Branch { selector, branches } => {
                    let branches = branches.iter().map(|branch| self.joined(branch)).collect();
                    steps.push(Step::Branch { selector: *selector, branches });
                }
                _ => {
                    let mut copy = step.clone();
                    let mut originals = step.flattened().into_iter().flat_map(Step::dispatches);
                    copy.for_each_dispatch(&mut |it| it.source = originals.next().map(Dispatch::activity));
                    steps.push(copy);
                }
            }
        }
        steps
    }

    fn sized(&self, dispatch: &Dispatch) -> Option<Dispatch> {
        let numbers = dispatch.open.as_ref()?;
        let rows = Some(numbers.rows.count(&self.symbols)).filter(|&rows| rows > 0)?;
        let (grain, cost, source) =
            (numbers.grain, numbers.cost.count(&self.symbols), Some(dispatch.activity()));
        let mut sized = Dispatch { rows, grain, cost, source, ..dispatch.clone() };
        for (used, locality) in sized.uses.iter_mut().zip(&numbers.localities) {
            used.locality = locality.count(&self.symbols).max(1);
        }
        if let Work::Open(routine) = &dispatch.work {
            routine.fit(&mut sized, &self.symbols, &self.tuning);
        }
        Some(sized)
    }

    /// `mentions` says how often the whole plan mentions each buffer.
    fn lay_out_all(&mut self, steps: &mut [Step], mentions: &[usize]) {
        // The dispatches of one body are either all open, or have all been grouped by the compiler.
        let is_open = steps.iter().flat_map(Step::dispatches).any(|dispatch| dispatch.open.is_some());
        if is_open {
            self.choose_threads(steps);
        }
        for step in steps {
            match step {
                Step::Group(group) if is_open => {
                    let own =
                        group.dispatches.iter().flat_map(|it| &it.uses).map(|used| used.buffer).collect_vec();
                    self.lay_out(group, &|buffer| {
                        own.iter().filter(|&&it| it == buffer).count() < mentions[buffer.0]
                    });
                }
                Step::Loop(Loop { condition, body, .. }) => {
                    [condition, body].into_iter().for_each(|steps| self.lay_out_all(steps, mentions))
                }
                Step::Branch { branches, .. } => {
                    branches.iter_mut().for_each(|it| self.lay_out_all(it, mentions))
                }
                _ => {}
            }
        }
    }
}
