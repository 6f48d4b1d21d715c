//! The code of a function with symbolic shapes and no bounds, which is compiled as it meets them.
//!
//! Its first few shapes get code of their own, since many callers have no more. Any further ones share a *general* plan, whose
//! bounds leave room above the extents so far. A shape that takes a large share of the calls then gets its own code after all.

use super::device::Placement;
use super::{Compilation, CompileOptions};
use crate::common::*;
use crate::engine::Engine;
use crate::ir::*;
use crate::passes::{largest_extents, with_inputs};

const SPECIALIZED_AT_ONCE: usize = 4;
/// A bound is this many times the largest extent so far, rounded up to a power of two.
const HEADROOM: usize = 4;
/// A shape is hot once it has had this many calls in one round.
const HOT_CALLS: usize = 64;
const CALLS_IN_A_ROUND: usize = 512;

pub(crate) struct ShapeCache {
    program: Program,
    options: CompileOptions,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The code for single shapes, from the least to the most recently used.
    specialized: Vec<Arc<Compilation>>,
    compilations: usize,
    general: Option<Arc<Compilation>>,
    /// The largest extent that has been compiled for, by symbol.
    largest: FxHashMap<String, usize>,
    /// Whether every shape needs code of its own.
    has_no_general: bool,
    /// The calls in this round, and those of each shape that the general plan has served.
    calls: usize,
    served: FxHashMap<Vec<TensorType>, usize>,
    latest: Option<Arc<Compilation>>,
}

impl State {
    fn specialized_for(&mut self, inputs: &[TensorType]) -> Option<Arc<Compilation>> {
        let position = self.specialized.iter().rposition(|it| it.input_types == inputs)?;
        self.specialized[position..].rotate_left(1);
        self.specialized.last().cloned()
    }

    /// Counts a call that has no code of its own, and says whether it should get some.
    fn is_hot(&mut self, inputs: &[TensorType]) -> bool {
        let count = self.served.entry(inputs.into()).or_default();
        *count += 1;
        count.is_multiple_of(HOT_CALLS)
    }
}

fn takes(general: &Compilation, inputs: &[TensorType]) -> bool {
    general.shapes.as_ref().is_some_and(|shapes| shapes.solve(&inputs.iter().collect_vec()).is_ok())
}

impl ShapeCache {
    pub fn new(program: &Program, options: &CompileOptions) -> Self {
        // The results of an asynchronous call need their shapes before it has run.
        let has_no_general =
            options.engine != Engine::Jit || options.plugin.is_some() || options.asynchronous;
        Self {
            program: program.clone(),
            options: options.clone(),
            state: State { has_no_general, ..State::default() }.into(),
        }
    }

    pub fn get(&self, inputs: &[TensorType]) -> Result<Arc<Compilation>> {
        let mut state = self.state.lock();
        state.calls = (state.calls + 1) % CALLS_IN_A_ROUND;
        if state.calls == 0 {
            state.served.clear();
        }
        if let Some(found) = state.specialized_for(inputs) {
            return Ok(state.latest.insert(found).clone());
        }
        let is_shared =
            !state.has_no_general && state.compilations >= SPECIALIZED_AT_ONCE && !state.is_hot(inputs);
        if let Some(general) = state.general.clone().filter(|it| is_shared && takes(it, inputs)) {
            return Ok(state.latest.insert(general).clone());
        }
        // No lock is held while compiling. Threads that meet a new shape at once each compile it, and one result is kept.
        drop(state);
        let program = with_inputs(&self.program, &self.options.entry, inputs)?;
        let bounds = self.bounds_after(inputs)?;
        let code = match is_shared.then(|| self.general(bounds)).flatten().filter(|it| takes(it, inputs)) {
            Some(general) => general,
            None => self.specialized(&program, inputs)?,
        };
        Ok(self.state.lock().latest.insert(code).clone())
    }

    /// Notes the extents of inputs that the function takes, and returns bounds for all so far.
    fn bounds_after(&self, inputs: &[TensorType]) -> Result<Vec<(String, usize)>> {
        let (function, mut state) = (self.program.function(&self.options.entry)?, self.state.lock());
        let interface = self.program.interface_of(&self.options.entry);
        for (name, extent) in largest_extents(function, interface, inputs) {
            let known = state.largest.entry(name).or_default();
            *known = extent.max(*known);
        }
        let bound =
            |extent: usize| extent.saturating_mul(HEADROOM).checked_next_power_of_two().unwrap_or(extent);
        Ok(state.largest.iter().map(|(name, &extent)| (name.clone(), bound(extent))).collect())
    }

    /// Some ops need static extents. The caller has asked for no general plan, so it is no error if there can be none.
    fn general(&self, bounds: Vec<(String, usize)>) -> Option<Arc<Compilation>> {
        let options = CompileOptions { bounds, ..self.options.clone() };
        let made = Compilation::new(&self.program, &Placement::default(), &options).ok().map(Arc::new);
        let mut state = self.state.lock();
        state.has_no_general |= made.is_none();
        state.general.clone_from(&made);
        made
    }

    fn specialized(&self, program: &Program, inputs: &[TensorType]) -> Result<Arc<Compilation>> {
        let made = Arc::new(Compilation::new(program, &Placement::default(), &self.options)?);
        let mut state = self.state.lock();
        let kept = state.specialized_for(inputs).unwrap_or_else(|| {
            state.compilations += 1;
            state.specialized.push_mut(made).clone()
        });
        let excess = state.specialized.len().saturating_sub(self.options.cached_shapes);
        state.specialized.drain(..excess);
        Ok(kept)
    }

    pub fn latest(&self) -> Option<Arc<Compilation>> {
        self.state.lock().latest.clone()
    }

    pub fn len(&self) -> usize {
        let state = self.state.lock();
        state.specialized.len() + usize::from(state.general.is_some())
    }
}
