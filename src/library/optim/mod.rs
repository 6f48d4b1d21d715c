//! Optimizers, as transformations of gradients that compose in the manner of Optax.
//!
//! ```
//! # use tracelo::prelude::*;
//! let rate = optim::schedule::cosine_decay(0.3, 100, 0.0);
//! let optimizer = optim::chain([optim::clip_by_global_norm(1.0), optim::adamw(rate, 1e-4)]);
//! let step = jit(|(x, state): (Array, optim::State)| {
//!     let gradient = grad(|x: &Array| (x - 3).square())(&x);
//!     optimizer.step(&x, &gradient, state)
//! });
//! let (mut x, mut state) = (Array::from(0f32), optimizer.init(&Array::from(0f32)));
//! for _ in 0..100 {
//!     (x, state) = step.call((x, state))?;
//! }
//! assert!((x.item::<f32>()? - 3.0).abs() < 0.05);
//! # Ok::<(), tracelo::Error>(())
//! ```

mod combine;
mod line_search;
mod loss_scale;
mod moments;
mod muon;
mod quasi_newton;
mod scaling;
pub mod schedule;
mod state;

use std::collections::BTreeMap;
use std::sync::Arc;

use tracelo::Error;
use tracelo::extend::same_types;

use crate::library::common::*;

pub use combine::{chain, partition};
pub use line_search::scale_by_line_search;
pub use loss_scale::LossScale;
pub use moments::{adam, adamw, lion, rmsprop, scale_by_adam, scale_by_nadam, scale_by_rms, sgd, trace};
pub use muon::{muon, scale_by_muon};
pub use quasi_newton::{Minimum, lbfgs, minimize, scale_by_lbfgs};
pub use scaling::{
    add_decayed_weights, clip, clip_by_global_norm, scale, scale_by_learning_rate, set_to_zero,
};
pub use schedule::Schedule;
pub use state::State;

/// What a transformation sees of a tree: its float and complex leaves, by their [names](Tree::leaf_names). Gradients come
/// in at least `f32`.
pub type Leaves = BTreeMap<String, Array>;

/// A rule that turns gradients into updates. It holds no arrays of its own: those are in its [`State`].
#[derive(Clone, derive_more::Debug)]
#[debug("Optimizer")]
#[must_use]
pub struct Optimizer {
    init: Arc<Init>,
    update: Arc<Update>,
}

type Init = dyn Fn(&Leaves) -> State + Send + Sync;
type Update = dyn Fn(Leaves, &State, Point) -> (Leaves, State) + Send + Sync;

/// Where a step starts.
#[derive(Clone, Copy)]
struct Point<'a> {
    params: &'a Leaves,
    objective: Option<&'a Objective<'a>>,
}

/// What a line search needs.
struct Objective<'a> {
    /// The loss as a function of some parameters. The others keep their values.
    function: &'a dyn Fn(&Leaves) -> Array,
    value: Array,
    gradients: Leaves,
}

impl Optimizer {
    /// A transformation of your own. `init(params)` gives its state, which is any tree, and
    /// `update(gradients, state, params)` gives the updates and the next state.
    pub fn new<S: Tree + Send + Sync + 'static>(
        init: impl Fn(&Leaves) -> S + Send + Sync + 'static,
        update: impl Fn(Leaves, &S, &Leaves) -> (Leaves, S) + Send + Sync + 'static,
    ) -> Self {
        Self::at_point(init, move |updates, state, point| update(updates, state, point.params))
    }

    /// A transformation with no state: `update(gradients, params)` gives the updates.
    pub fn stateless(update: impl Fn(Leaves, &Leaves) -> Leaves + Send + Sync + 'static) -> Self {
        Self::new(|_| (), move |updates, (), params| (update(updates, params), ()))
    }

    fn at_point<S: Tree + Send + Sync + 'static>(
        init: impl Fn(&Leaves) -> S + Send + Sync + 'static,
        update: impl Fn(Leaves, &S, Point) -> (Leaves, S) + Send + Sync + 'static,
    ) -> Self {
        let update = move |updates, state: &State, point: Point| {
            let (updates, state) =
                update(updates, state.inner().unwrap_or_else(|| abandon(foreign_state())), point);
            (updates, State::new(state))
        };
        Self { init: Arc::new(move |params| State::new(init(params))), update: Arc::new(update) }
    }

    /// The state before the first step. Moments are at least `f32`, and are sharded as their parameters are.
    #[track_caller]
    pub fn init(&self, params: &impl Tree) -> State {
        lift(|| Ok((self.init)(&trainable(params)?)))
    }

    /// What to [add](apply_updates) to the parameters, and the next state.
    #[track_caller]
    pub fn update<P: Tree>(&self, gradients: &P, state: State, params: &P) -> (P, State) {
        with_state(params, &state, || self.updates(gradients, &state, params, None))
    }

    /// The next parameters and the next state.
    #[track_caller]
    pub fn step<P: Tree>(&self, params: &P, gradients: &P, state: State) -> (P, State) {
        with_state(params, &state, || {
            let (updates, state) = self.updates(gradients, &state, params, None)?;
            Ok((apply_updates(params, &updates), state))
        })
    }

    /// Differentiates `loss` and takes a [step](Self::step). It gives the loss before the step, the next parameters and the
    /// next state. An optimizer with a line search needs this form.
    #[track_caller]
    pub fn descend<P: Tree>(
        &self,
        loss: impl Fn(&P) -> Array,
        params: &P,
        state: State,
    ) -> (Array, P, State) {
        let like = (Array::from(0), copy(params));
        let ((value, params), state) = with_state(&like, &state, || {
            let (value, gradients) = value_and_grad(&loss)(params);
            let function = |given: &Leaves| loss(&replaced(params, given));
            let objective =
                Objective { function: &function, value: value.clone(), gradients: trainable(&gradients)? };
            let (updates, state) = self.updates(&gradients, &state, params, Some(&objective))?;
            Ok(((value, apply_updates(params, &updates)), state))
        });
        (value, params, state)
    }

    fn updates<P: Tree>(
        &self,
        gradients: &P,
        state: &State,
        params: &P,
        objective: Option<&Objective>,
    ) -> Result<(P, State)> {
        let (own, given) = (trainable(params)?, trainable(gradients)?);
        let shapes = |leaves: &Leaves| {
            leaves.iter().map(|(name, leaf)| (name.clone(), leaf.shape().to_vec())).collect_vec()
        };
        let fits = shapes(&own) == shapes(&given);
        require!(fits, type_error!("the gradients do not have the parameters' names and shapes"));
        let widened = given.zip_map(&own, |gradient, param| gradient.astype(param.dtype().widened()));
        let (updates, next) = (self.update)(widened, state, Point { params: &own, objective });
        same_types("the state", state, &next).map_err(|_| foreign_state())?;
        Ok((replaced(&params.map_leaves(Array::zeros_like), &updates), next))
    }
}

/// Adds updates to parameters, which keep their dtypes.
#[track_caller]
pub fn apply_updates<P: Tree>(params: &P, updates: &P) -> P {
    lift_like(params, || Ok(params.zip_map(updates, |x, update| (x + update).astype(x.dtype()))))
}

fn foreign_state() -> Error {
    type_error!(
        "the state does not fit; it must come from this optimizer's `init`, for parameters of these types"
    )
}

#[track_caller]
fn with_state<T: Tree>(like: &T, state: &State, step: impl FnOnce() -> Result<(T, State)>) -> (T, State) {
    lift_or(step, |poisoned| (filled(like, poisoned), filled(state, poisoned)))
}

fn trainable(tree: &impl Tree) -> Result<Leaves> {
    let mut leaves = tree::named(tree)?;
    leaves.retain(|_, leaf| leaf.dtype().real().is_float());
    Ok(leaves)
}

fn replaced<P: Tree>(tree: &P, leaves: &Leaves) -> P {
    tree::map_named(tree, |name, leaf| leaves.get(name).unwrap_or(leaf).clone())
}

fn zero_moments(params: &Leaves) -> Leaves {
    params.map_leaves(|param| {
        let moment = zeros(param.extents(), param.dtype().widened());
        let sharding = param.is_committed().then(|| param.sharding().ok()).flatten();
        sharding.map_or(moment.clone(), |sharding| device_put(&moment, &sharding))
    })
}

/// Multiplies by a real scalar, whatever its dtype.
fn scaled(x: &Array, factor: &Array) -> Array {
    x * factor.astype(x.dtype().real())
}

/// Adds 1 to a count of steps, which stops at its highest value.
fn incremented(count: &Array) -> Array {
    count.minimum(i32::MAX - 1) + 1
}
