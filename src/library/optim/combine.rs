//! Optimizers that are made of others.

use std::sync::Arc;

use super::{Leaves, Optimizer, Point, State, foreign_state, incremented, set_to_zero, zero_moments};
use crate::library::common::*;

fn with_states<'a>(
    parts: &'a [Optimizer],
    states: &'a [State],
) -> impl Iterator<Item = (&'a Optimizer, &'a State)> {
    if parts.len() != states.len() {
        abandon(foreign_state());
    }
    parts.iter().zip(states)
}

/// Applies transformations one after the other.
pub fn chain(parts: impl IntoIterator<Item = Optimizer>) -> Optimizer {
    let parts = parts.into_iter().collect_vec();
    let for_init = parts.clone();
    Optimizer::at_point(
        move |params| for_init.iter().map(|part| (part.init)(params)).collect_vec(),
        move |updates, states, point| {
            with_states(&parts, states).fold((updates, Vec::new()), |(updates, mut next), (part, state)| {
                let (updates, state) = (part.update)(updates, state, point);
                next.push(state);
                (updates, next)
            })
        },
    )
}

/// Gives each parameter to the one of `parts` whose number `choose(name, parameter)` gives.
pub fn partition(
    parts: impl IntoIterator<Item = Optimizer>,
    choose: impl Fn(&str, &Array) -> usize + Send + Sync + 'static,
) -> Optimizer {
    let parts = parts.into_iter().collect_vec();
    let (for_init, count) = (parts.clone(), parts.len());
    let split = Arc::new(move |params: &Leaves| {
        let mut shares = vec![Leaves::new(); count];
        for (name, param) in params {
            let number = choose(name, param);
            let beyond = || abandon(invalid!("{name:?} is given to optimizer {number} of {count}"));
            shares.get_mut(number).unwrap_or_else(beyond).insert(name.clone(), param.clone());
        }
        shares
    });
    let split_for_init = split.clone();
    Optimizer::at_point(
        move |params| {
            for_init.iter().zip(split_for_init(params)).map(|(part, own)| (part.init)(&own)).collect_vec()
        },
        move |mut updates, states, point| {
            let update = |((part, state), params): ((&Optimizer, _), Leaves)| {
                let own = params.keys().filter_map(|name| updates.remove_entry(name)).collect();
                let (own, state) = (part.update)(own, state, Point { params: &params, ..point });
                updates.extend(own);
                state
            };
            let next = with_states(&parts, states).zip(split(point.params)).map(update).collect();
            (updates, next)
        },
    )
}

#[derive(Tree)]
struct Accumulation {
    count: Array,
    mean: Leaves,
    inner: State,
}

#[derive(Tree)]
struct Skipping {
    skipped: Array,
    inner: State,
}

impl Optimizer {
    /// Transforms the gradients of the parameters that `mask(name, parameter)` picks, and passes the others on unchanged.
    pub fn masked(self, mask: impl Fn(&str, &Array) -> bool + Send + Sync + 'static) -> Self {
        partition([self, chain([])], move |name, param| (!mask(name, param)).into())
    }

    /// Trains the parameters that `mask(name, parameter)` picks, and freezes the others.
    pub fn only(self, mask: impl Fn(&str, &Array) -> bool + Send + Sync + 'static) -> Self {
        partition([self, set_to_zero()], move |name, param| (!mask(name, param)).into())
    }

    /// Acts once in every `steps` steps, on the mean of their gradients: Optax's `MultiSteps`.
    pub fn accumulated(self, steps: usize) -> Self {
        let init = self.init.clone();
        Self::at_point(
            move |params| Accumulation { count: 0.into(), mean: zero_moments(params), inner: init(params) },
            move |gradients, state, point| {
                let count = &state.count + 1;
                let mean = state.mean.zip_map(&gradients, |mean, gradient| mean + (gradient - mean) / &count);
                let is_due = count.ge(steps);
                let (updates, inner) = self.when(&is_due, &mean, &state.inner, point);
                let mean = mean.map_leaves(|mean| where_(&is_due, 0, mean));
                (updates, Accumulation { count: where_(is_due, 0, count), mean, inner })
            },
        )
    }

    /// Skips a step whose gradients are not all finite. After more than `most` of those in a row it takes the step, so that the
    /// fault shows: Optax's `apply_if_finite`.
    pub fn if_finite(self, most: usize) -> Self {
        let init = self.init.clone();
        Self::at_point(
            move |params| Skipping { skipped: 0.into(), inner: init(params) },
            move |gradients, state, point| {
                let is_finite = all_finite(&gradients);
                let skipped = where_(&is_finite, 0, incremented(&state.skipped));
                let is_due = is_finite | skipped.gt(most.min(i32::MAX as usize));
                let (updates, inner) = self.when(&is_due, &gradients, &state.inner, point);
                (updates, Skipping { skipped, inner })
            },
        )
    }

    fn when(&self, is_due: &Array, gradients: &Leaves, state: &State, point: Point) -> (Leaves, State) {
        let skip = || (gradients.map_leaves(Array::zeros_like), copy(state));
        cond(is_due, || (self.update)(gradients.clone(), state, point), skip)
    }
}

pub(super) fn all_finite(tree: &impl Tree) -> Array {
    tree::reduce(tree, true.into(), |all: Array, leaf| all & leaf.abs().is_finite().all(..))
}
