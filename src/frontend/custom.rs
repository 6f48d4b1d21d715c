//! Ways to change how a function is differentiated, without changing its value.

use crate::frontend::common::*;
use crate::ir::*;

/// The same values, with a derivative of zero.
#[track_caller]
pub fn stop_gradient<T: Tree>(x: &T) -> T {
    mark_leaves(x, Derivative::StopGradient)
}

/// Passes each leaf through an op that leaves its value as it is.
#[track_caller]
pub(super) fn mark_leaves<T: Tree>(x: &T, mark: Derivative) -> T {
    let marked = |leaf: &Array| Ok(emit(Op::Derivative(mark), [leaf])?.weak_if(leaf.weak));
    lift_like(x, || x.leaves().iter().map(marked).collect())
}

/// Gives `f` a derivative: `rule(x, y, dx)` is the tangent of `y = f(x)`, and must be linear in `dx`.
///
/// Reverse mode transposes the rule, and higher derivatives differentiate it. A rule that calls its own function
/// is followed 4 levels deep; one that uses `y` instead has no limit.
///
/// ```
/// # use tracelo::prelude::*;
/// let straight_through = custom_jvp(|x: &Array| x.round(), |_x, _y, dx| dx.clone());
/// assert_eq!(grad(straight_through)(&0.3f32.into()).item::<f32>()?, 1.0);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn custom_jvp<In: Tree, Out: Tree>(
    f: impl Fn(&In) -> Out,
    rule: impl Fn(&In, &Out, &In) -> Out,
) -> impl Fn(&In) -> Out {
    let location = Location::caller();
    lifted(move |x: &In| {
        let (result, function) = trace_call(x, |x| f(&x));
        let emit = || {
            let (mut regions, arguments) = (vec![function?], (copy(x), copy(&result), copy(x)));
            if let Some((dy, closure)) = trace_rule(&location, &arguments, |(x, y, dx)| rule(&x, &y, &dx)) {
                regions.push(closure?);
                same_types("a `custom_jvp` rule must give the types of the function's result", &result, &dy)?;
            }
            emit_with(Op::Derivative(Derivative::CustomJvp), &x.leaves(), &regions)
        };
        with_results(&result, emit())
    })
}

/// A function with its own backward pass. `forward(x)` gives the result and the residuals to keep, and
/// `backward(residuals, dy)` gives the cotangent of `x`; it need not be linear. There is no forward mode.
///
/// ```
/// # use tracelo::prelude::*;
/// let clip_gradient = custom_vjp(|x: &Array| (x.clone(), ()), |_residuals, dy| dy.clip(-1, 1));
/// assert_eq!(grad(|x| clip_gradient(x) * 9)(&0f32.into()).item::<f32>()?, 1.0);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn custom_vjp<In: Tree, Out: Tree, Residuals: Tree>(
    forward: impl Fn(&In) -> (Out, Residuals),
    backward: impl Fn(&Residuals, &Out) -> In,
) -> impl Fn(&In) -> Out {
    let location = Location::caller();
    lifted(move |x: &In| {
        let ((result, residuals), with_residuals) = trace_call(x, |x| forward(&x));
        let emit = || -> Result<Vec<Array>> {
            let with_residuals = with_residuals?;
            let mut body = (*with_residuals.body).clone();
            body.results.truncate(result.leaves().len());
            let mut regions = vec![Closure { body: body.into(), ..with_residuals.clone() }];
            let rule = |(residuals, dy)| backward(&residuals, &dy);
            if let Some((dx, closure)) = trace_rule(&location, &(residuals, copy(&result)), rule) {
                regions.extend([with_residuals, closure?]);
                same_types("a `custom_vjp` backward pass must give the types of the argument", x, &dx)?;
            }
            emit_with(Op::Derivative(Derivative::CustomVjp), &x.leaves(), &regions)
        };
        with_results(&result, emit())
    })
}

/// How many rules of one function may be nested in a trace.
const DEEPEST_RULE: usize = 4;

/// Traces a rule of `function`, or returns `None` at [`DEEPEST_RULE`]. A rule is traced whenever its function is, so
/// tracing a rule that calls its own function would otherwise never end.
fn trace_rule<In: Tree, Out: Tree>(
    function: &Location,
    arguments: &In,
    rule: impl FnOnce(In) -> Out,
) -> Option<(Out, Result<Closure>)> {
    let open = with_context(|context| [&context.custom_rules[..], std::slice::from_ref(function)].concat());
    (open.iter().filter(|other| *other == function).count() <= DEEPEST_RULE)
        .then(|| with_setting(|context| &mut context.custom_rules, open, || trace_call(arguments, rule)))
}
