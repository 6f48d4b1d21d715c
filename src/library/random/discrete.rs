//! Counts, and choices among the elements of an array.

use tracelo::np::Side;

use super::{element_count, gumbel, parameter, permutation, randint, split, uniform};
use crate::library::common::*;

/// The slices of `x` along an axis, in a random order: JAX's `permutation` of an array.
#[track_caller]
pub fn shuffle(key: &Array, x: &Array, axis: impl Int) -> Array {
    lift(|| Ok(x.take(&permutation(key, x.shape()[x.axis(axis)?]), axis)))
}

/// Rows of `x`, drawn with or without replacement, and with equal probabilities or those given.
#[track_caller]
pub fn choice(key: &Array, x: &Array, shape: impl Shape, replace: bool, p: Option<&Array>) -> Array {
    lift(|| {
        require!(x.ndim() > 0, type_error!("choice needs rows to choose from; use `arange`"));
        let count = x.shape()[0];
        let shape = &extend::extents(&shape)?[..];
        let draws = element_count(shape, DType::I32);
        require!(draws <= count || (replace && count > 0), invalid!("cannot draw {draws} of {count} rows"));
        let p = p.map(|p| stop_gradient(p).to_inexact());
        if let Some(p) = p.as_ref().filter(|p| p.shape() != [count]) {
            return Err(type_error!("the probabilities {} do not fit {count} rows", p.type_name()));
        }
        let chosen = match (p.filter(|_| draws > 0), replace) {
            (None, true) => {
                let end = i32::try_from(count).map_err(|_| invalid!("{count} rows are too many"))?;
                randint(key, shape, 0..end)
            }
            (None, false) => permutation(key, count).get(..draws),
            (Some(p), true) => {
                let sums = p.cumsum(0);
                let drawn = sums.get(-1) * (1 - uniform(key, shape, 0.0..1.0, p.dtype()));
                np::searchsorted(&sums, drawn, Side::Left)
            }
            (Some(p), false) => (gumbel(key, count, p.dtype()) + p.log()).top_k(draws).1,
        };
        Ok(x.get(chosen.reshape(shape)))
    })
}

/// Adds `step` of a uniform number to each sum while `goes_on` holds of it, and counts the additions after the
/// first. `own` says which half of each split key is drawn from, since JAX's samplers differ in that.
fn steps_taken(
    key: &Array,
    like: &Array,
    own: usize,
    goes_on: impl Fn(&Array) -> Array,
    step: impl Fn(Array) -> Array,
) -> Array {
    let start = [key.clone(), like.full_like(-1), like.zeros_like()];
    let add = |[key, count, sum]: [Array; 3]| {
        let keys: [Array; 2] = split(&key);
        let next = &sum + step(uniform(&keys[own], like.shape(), 0.0..1.0, like.dtype()));
        [keys[1 - own].clone(), where_(goes_on(&sum), &count + 1, count), next]
    };
    let [_, count, _] = while_loop(start, |[.., sum]| goes_on(sum).any(..), add);
    count
}

/// Samples by Hörmann's transformed rejection. `propose(u, v)` gives counts, and whether each is accepted. As in JAX,
/// an element goes on drawing until every one has been accepted.
fn by_rejection(key: &Array, like: &Array, propose: impl Fn(Array, Array) -> [Array; 2]) -> Array {
    let start = [key.clone(), like.full_like(-1), like.zeros_like().astype(DType::Bool)];
    let draw = |[key, counts, is_done]: [Array; 3]| {
        let [key, first, second] = split(&key);
        let [u, v] = [first, second].map(|key| uniform(&key, like.shape(), 0.0..1.0, like.dtype()));
        let [proposed, is_accepted] = propose(u - 0.5, v);
        [key, where_(&is_accepted, proposed, counts), is_done | is_accepted]
    };
    let [_, counts, _] = while_loop(start, |[.., is_done]| !is_done.all(..), draw);
    counts
}

/// Poisson's distribution, as `i32`. A rate that is negative or NaN gives -1.
#[track_caller]
pub fn poisson(key: &Array, rate: impl Operand, shape: impl Shape) -> Array {
    lift(|| {
        let given = stop_gradient(&parameter(rate, &extend::extents(&shape)?, DType::F32)?);
        let is_large = given.ge(10) & given.is_finite();
        let (small, rate) = (where_(given.lt(10), &given, 0), where_(&is_large, &given, 1e5));
        let few = steps_taken(key, &given, 1, |sum| sum.gt(-&small), |u| u.log());
        let b = 0.931 + 2.53 * rate.sqrt();
        let a = -0.059 + 0.02483 * &b;
        let many = by_rejection(key, &given, |u, v| {
            let margin = 0.5 - u.abs();
            let k = ((2 * &a / &margin + &b) * u + &rate + 0.43).floor();
            let height = (&v * (1.1239 + 1.1328 / (&b - 3.4)) / (&a / margin.square() + &b)).log();
            let is_squeezed = margin.ge(0.07) & v.le(0.9277 - 3.6224 / (&b - 2));
            let is_outside = k.lt(0) | (margin.lt(0.013) & v.gt(&margin));
            let is_under = height.le(-&rate + &k * rate.log() - (&k + 1).lgamma());
            [k, is_squeezed | (!is_outside & is_under)]
        });
        let is_itself = given.equal(0) | given.equal(f64::INFINITY);
        Ok(where_(is_itself, &given, where_(is_large, many, few)).astype(DType::I32))
    })
}

/// The successes in `n` trials of probability `p`, as floats of `dtype`. Parameters that make no sense give NaN.
#[track_caller]
pub fn binomial(key: &Array, n: impl Operand, p: impl Operand, shape: impl Shape, dtype: DType) -> Array {
    lift(|| {
        let (p, shape) = (p.into_array(), &extend::extents(&shape)?[..]);
        let own = if extend::is_weak(&p) { dtype } else { inexact(p.dtype()) }.widened();
        let [given, p] = stop_gradient(&[parameter(n, shape, own)?, parameter(p, shape, own)?]);
        let (is_valid, rare) = (given.ge(0) & p.ge(0) & p.le(1), where_(p.lt(0.5), &p, 1 - &p));
        let rare = where_(rare.ge(0), rare.abs(), 0.01);
        let is_large = (&given * &rare).gt(10) & given.is_finite();
        let trials = where_(&is_large | !(given.ge(0) & given.is_finite()), 0, given.floor());
        let few = steps_taken(key, &p, 0, |sum| sum.le(&trials), |u| (u.log() / (-&rare).log1p()).ceil());
        let (n, q) = (where_(&is_large, given.floor(), 1e4), where_(&is_large, &rare, 0.5));
        let (deviation, odds, mode) = ((&n * &q * (1 - &q)).sqrt(), &q / (1 - &q), ((&n + 1) * &q).floor());
        let b = 1.15 + 2.53 * &deviation;
        let a = -0.0873 + 0.0248 * &b + 0.01 * &q;
        let many = by_rejection(key, &p, |u, v| {
            let margin = 0.5 - u.abs();
            let k = ((2 * &a / &margin + &b) * u + (&n * &q + 0.5)).floor();
            let height = (&v * ((2.83 + 5.1 / &b) * &deviation) / (&a / margin.square() + &b)).log();
            let limit = (&mode + 0.5) * ((&mode + 1) / (&odds * (&n - &mode + 1))).log()
                + (&n + 1) * ((&n - &mode + 1) / (&n - &k + 1)).log()
                + (&k + 0.5) * (&odds * (&n - &k + 1) / (&k + 1)).log()
                + stirling_error(&mode)
                + stirling_error(&(&n - &mode))
                - stirling_error(&k)
                - stirling_error(&(&n - &k));
            let is_under = k.ge(0) & k.le(&n) & height.le(limit);
            [k, (margin.ge(0.07) & v.le(0.92 - 4.2 / &b)) | is_under]
        });
        let drawn = where_(is_large, many, few);
        let counted = where_(given.is_infinite(), &given, where_(p.lt(0.5), &drawn, given.floor() - &drawn));
        Ok(where_(is_valid, counted, f64::NAN).astype(dtype))
    })
}

/// By how much `log(k!)` exceeds Stirling's formula. JAX's stream needs it held constant past 9.
fn stirling_error(k: &Array) -> Array {
    let next = k.clip(0, 9).astype(DType::F64) + 1;
    (next.lgamma() - (&next - 0.5) * next.log() + next - std::f64::consts::TAU.ln() / 2.0).astype(k.dtype())
}
