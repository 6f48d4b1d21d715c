//! Derivatives of traced functions.
//!
//! A function is differentiated in all the float and complex leaves of its argument; to hold an array constant, capture
//! it. The derivatives of integer leaves are zeros.

use super::sharding::varying::{boundary, first_wider, note_derivative_across_devices, varying_along};
use crate::frontend::common::*;
use crate::passes::transform::{self, Boundary, Linearized, Mode, is_inexact, normalize, or_zeros};

/// `f(primals)` and its derivative in the direction `tangents`: forward mode.
///
/// ```
/// # use tracelo::prelude::*;
/// let (value, change) = jvp(|x| x.powi(3), &Array::from(2f32), &Array::from(0.5f32));
/// assert_eq!([value.item::<f32>()?, change.item()?], [8.0, 6.0]);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn jvp<In: Tree, Out: Tree>(f: impl FnOnce(&In) -> Out, primals: &In, tangents: &In) -> (Out, Out) {
    lift(|| {
        let (result, closure) = trace_call(primals, |x| f(&x));
        let leaves = closure.and_then(|closure| {
            same_types("the tangents of `jvp` must have the types of its primals", primals, tangents)?;
            push_forward(&closure, &primals.leaves(), &tangents.leaves())
        });
        Ok(with_results(&(copy(&result), result), leaves))
    })
}

/// Returns the function's results, followed by their tangents.
pub(super) fn push_forward(closure: &Closure, primals: &[Array], tangents: &[Array]) -> Result<Vec<Array>> {
    let body = normalize(&closure.body)?;
    let both = build(tangents.iter().chain(primals).chain(&closure.captures), |b, inputs| {
        let (tangents, arguments) = inputs.split_at(tangents.len());
        let tangents: Vec<_> = tangents.iter().copied().map(Some).collect();
        let (mut results, tangents) =
            transform::jvp(b, &body, (arguments, &tangents), &body.results, Mode::Evaluate)?;
        for (position, tangent) in tangents.into_iter().enumerate() {
            results.push(or_zeros(b, tangent, results[position]));
        }
        Ok(results)
    })?;
    varying_along(both, &boundary(closure, primals).results.repeat(2))
}

/// The record of a forward pass, from which the backward pass is traced.
pub(super) struct Tape {
    /// The original function, kept only if its linear part has no forward mode, as that of a `custom_vjp` has not.
    without_forward_mode: Option<Closure>,
    linearized: Linearized,
    input_types: Vec<TensorType>,
    boundary: Boundary,
}

impl Tape {
    /// Traces the forward pass. Returns the tape, and the results followed by the residuals. Only the first `wanted`
    /// results can have cotangents.
    pub fn record(closure: &Closure, primals: &[Array], wanted: usize) -> Result<(Self, Vec<Array>)> {
        let (body, params) = (&closure.body, &closure.body.params[..primals.len()]);
        if !params.is_empty() && !params.iter().any(|&param| is_inexact(body.ty(param))) {
            let types = super::promote::describe(primals);
            return Err(type_error!(
                "cannot differentiate in ({types}), which has no floats; convert it with `astype`"
            ));
        }
        let boundary = boundary(closure, primals);
        let linearized = Linearized::new(body, primals.len(), wanted, &boundary)?;
        let values = varying_along(closure.inline(&linearized.forward, primals)?, &boundary.results)?;
        let without_forward_mode = (!linearized.has_forward_mode()).then(|| closure.clone());
        let input_types = params.iter().map(|&param| body.tensor(param).clone()).collect();
        Ok((Self { without_forward_mode, linearized, input_types, boundary }, values))
    }

    pub fn pull_back(&self, residuals: &[Array], cotangents: &[Array]) -> Result<Vec<Array>> {
        if !self.boundary.manual.all.is_empty() && self.linearized.communicates() {
            check_across_devices(&self.boundary, cotangents)?;
        }
        let found = build(residuals.iter().chain(cotangents), |b, inputs| {
            let (residuals, cotangents) = inputs.split_at(residuals.len());
            let cotangents = cotangents.iter().copied().map(Some).collect_vec();
            let found = self.linearized.pull_back(b, residuals, &cotangents)?.into_iter();
            Ok(found.zip(&self.input_types).map(|(t, ty)| t.unwrap_or_else(|| b.full(ty, 0.0))).collect())
        })?;
        varying_along(found, &self.boundary.params)
    }
}

/// Checks that no cotangent varies along a mesh axis along which its result is shared. A backward pass that
/// communicates relies on that.
fn check_across_devices(boundary: &Boundary, cotangents: &[Array]) -> Result<()> {
    note_derivative_across_devices();
    let Some((position, axis)) = first_wider(cotangents, &boundary.results) else { return Ok(()) };
    Err(type_error!(
        "cotangent {position} varies along the mesh axis {axis:?}, but its result does not; apply `pvary` to the \
         result, or `psum` to the cotangent"
    ))
}

/// A tape that outlives the call that made it, with its residuals.
struct Recording {
    tape: Option<Tape>,
    /// If the forward pass has failed, there is no tape and one of the residuals is poisoned.
    residuals: Vec<Array>,
}

impl Recording {
    #[track_caller]
    fn new<In: Tree, Out: Tree>(f: impl FnOnce(&In) -> Out, primals: &In) -> (Out, Self) {
        let mut tape = None;
        let forward = || {
            let (result, closure) = trace_call(primals, |x| f(&x));
            let count = result.leaves().len();
            let values = closure.and_then(|closure| Tape::record(&closure, &primals.leaves(), count));
            let values = values.map(|(recorded, values)| (tape = Some(recorded), values).1);
            let residuals = vec![0.into(); values.as_ref().map_or(1, |values| values.len() - count)];
            Ok(with_results(&(result, residuals), values))
        };
        let stand_in = |poisoned: &Array| Some((Out::filled_with(poisoned)?, vec![poisoned.clone()]));
        let (result, residuals) = lift_at(Location::caller(), forward, stand_in);
        (result, Self { tape, residuals })
    }

    fn replay<T: Tree>(
        &self,
        location: &Location,
        like: &T,
        pass: impl FnOnce(&Tape, &[Array]) -> Result<Vec<Array>>,
    ) -> T {
        let leaves = || {
            self.residuals.iter().try_for_each(|residual| residual.check().map(drop))?;
            pass(self.tape.as_ref().expect("no residual is poisoned"), &self.residuals)
        };
        lift_at(location.clone(), || Ok(with_leaves(like, leaves())), |poisoned| Some(filled(like, poisoned)))
    }
}

/// `f(primals)`, and the function from a cotangent of that result to the cotangent of `primals`: reverse mode.
///
/// ```
/// # use tracelo::prelude::*;
/// let (_, pull_back) = vjp(|x| x.cumsum(0), &zeros(3, DType::F32));
/// assert_eq!(pull_back(&ones(3, DType::F32)).to_vec::<f32>()?, [3.0, 2.0, 1.0]);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn vjp<In: Tree, Out: Tree, F: FnOnce(&In) -> Out>(
    f: F,
    primals: &In,
) -> (Out, impl Fn(&Out) -> In + use<In, Out, F>) {
    let location = Location::caller();
    let (result, recording) = Recording::new(f, primals);
    let (like_input, like_result) = (without_data(primals), without_data(&result));
    let pull_back = move |cotangent: &Out| {
        recording.replay(&location, &like_input, |tape, residuals| {
            same_types("a cotangent must have the types of the result", &like_result, cotangent)?;
            tape.pull_back(residuals, &cotangent.leaves())
        })
    };
    (result, pull_back)
}

/// The gradient of a function whose result is a real scalar.
///
/// ```
/// # use tracelo::prelude::*;
/// let slope = grad(|x: &Array| x.square().sum(..));
/// assert_eq!(slope(&Array::from([1f32, 2.0])).to_vec::<f32>()?, [2.0, 4.0]);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn grad<In: Tree>(f: impl Fn(&In) -> Array) -> impl Fn(&In) -> In {
    let both = value_and_grad(f);
    move |x| both(x).1
}

/// The value and the gradient of a function whose result is a real scalar.
///
/// ```
/// # use tracelo::prelude::*;
/// let (value, (dx, dy)) = value_and_grad(|(x, y): &(Array, Array)| x * y)(&(2f32.into(), 3f32.into()));
/// assert_eq!([value.item::<f32>()?, dx.item()?, dy.item()?], [6.0, 3.0, 2.0]);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn value_and_grad<In: Tree>(f: impl Fn(&In) -> Array) -> impl Fn(&In) -> (Array, In) {
    let all = value_and_grad_aux(move |x| (f(x), ()));
    move |x| {
        let ((value, ()), gradient) = all(x);
        (value, gradient)
    }
}

/// [`value_and_grad`] of a function that also returns something that is not differentiated: JAX's `has_aux`.
#[track_caller]
pub fn value_and_grad_aux<In: Tree, Aux: Tree>(
    f: impl Fn(&In) -> (Array, Aux),
) -> impl Fn(&In) -> ((Array, Aux), In) {
    let location = Location::caller();
    move |x| {
        let differentiate = || {
            let (result, closure) = trace_call(x, |x| f(&x));
            let leaves = closure.and_then(|closure| {
                let ty = result.0.ty()?;
                if ty.rank() != 0 || !ty.dtype.is_float() {
                    return Err(type_error!(
                        "`grad` needs a function that gives a float scalar, not {ty}; reduce it with `sum` or `mean`, or \
                         use `vjp` or `jacrev`"
                    ));
                }
                let (tape, mut values) = Tape::record(&closure, &x.leaves(), 1)?;
                let residuals = values.split_off(closure.body.results.len());
                values.extend(tape.pull_back(&residuals, &[super::ones((), ty.dtype)])?);
                Ok(values)
            });
            Ok(with_results(&(result, copy(x)), leaves))
        };
        let stand_in = |poisoned: &Array| Some((Tree::filled_with(poisoned)?, filled(x, poisoned)));
        lift_at(location.clone(), differentiate, stand_in)
    }
}

/// `f(primals)`, and the function from a tangent of `primals` to the tangent of that result. Unlike [`jvp`], the
/// returned function does not compute `f` again, unless `f` has a loop whose trip count depends on data.
///
/// ```
/// # use tracelo::prelude::*;
/// let (_, derivative) = linearize(|x| x.powi(3), &Array::from(2f32));
/// assert_eq!(derivative(&0.5f32.into()).item::<f32>()?, 6.0);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn linearize<In: Tree, Out: Tree, F: FnOnce(&In) -> Out>(
    f: F,
    primals: &In,
) -> (Out, impl Fn(&In) -> Out + use<In, Out, F>) {
    let location = Location::caller();
    let (result, recording) = Recording::new(f, primals);
    let (primals, like_result) = (copy(primals), without_data(&result));
    let derivative = move |tangent: &In| {
        recording.replay(&location, &like_result, |tape, residuals| {
            same_types("a tangent must have the types of the argument", &primals, tangent)?;
            let (tangents, count) = (tangent.leaves(), like_result.leaves().len());
            if let Some(closure) = &tape.without_forward_mode {
                return Ok(push_forward(closure, &primals.leaves(), &tangents)?.split_off(count));
            }
            let found = build(residuals.iter().chain(&tangents), |b, inputs| {
                Ok(tape.linearized.push_forward(b, &inputs[..residuals.len()], &inputs[residuals.len()..]))
            })?;
            varying_along(found, &tape.boundary.results)
        })
    };
    (result, derivative)
}

/// The transpose of a function that is linear in an argument of the types of `like`, whose values do not matter. A
/// function that is not linear is an error.
///
/// ```
/// # use tracelo::prelude::*;
/// let spread = linear_transpose(|x: &Array| x.sum(..), &placeholder(2, DType::F32));
/// assert_eq!(spread(&3f32.into()).to_vec::<f32>()?, [3.0, 3.0]);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn linear_transpose<In: Tree, Out: Tree, F: Fn(&In) -> Out>(
    f: F,
    like: &In,
) -> impl Fn(&Out) -> In + use<In, Out, F> {
    let (location, like) = (Location::caller(), without_data(like));
    move |cotangent| {
        let transpose = || {
            let (result, closure) = trace_call(&like, |x| f(&x));
            let (closure, cotangents) = (closure?, cotangent.leaves());
            same_types("a cotangent must have the types of the result", &result, cotangent)?;
            let boundary = boundary(&closure, &like.leaves());
            let linearized = Linearized::of_linear(&closure.body, like.leaves().len(), &boundary)?;
            let input_types = like.leaves().iter().map(|leaf| leaf.ty().cloned()).try_collect()?;
            let tape = Tape { without_forward_mode: None, linearized, input_types, boundary };
            Ok(with_leaves(&like, tape.pull_back(&closure.captures, &cotangents)))
        };
        lift_at(location.clone(), transpose, |poisoned| Some(filled(&like, poisoned)))
    }
}
