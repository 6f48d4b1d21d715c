//! Branches and loops whose course depends on traced values.
//!
//! Their closures are traced once, and may use any array of the enclosing traces. So a loop's carry is never weak: its
//! dtype must be settled before the step is seen.

use std::convert::identity;

use super::sharding::varying::{first_wider, noting_derivatives, varying_axes};
use super::tree::{interchangeable, weak_like};
use super::zeros;

use crate::frontend::common::*;
use crate::ir::*;
use crate::passes::transform::stack_of;

/// Runs one of two closures, by a scalar that is true or not zero. Both must give the same types.
///
/// ```
/// # use tracelo::prelude::*;
/// let halve_if_even = jit(|n: Array| cond((&n % 2).equal(0), || &n >> 1, || n.clone()));
/// assert_eq!(halve_if_even.call(10.into())?.item::<i32>()?, 5);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn cond<T: Tree>(
    predicate: impl Operand,
    on_true: impl FnOnce() -> T,
    on_false: impl FnOnce() -> T,
) -> T {
    lift(|| {
        let branches = vec![trace(&(), |()| on_true()), trace(&(), |()| on_false())];
        choose(Op::If, branches, || scalar("the predicate of `cond`", &predicate.into_array(), DType::Bool))
    })
}

/// Runs one of several closures, by an integer scalar that is clamped to their number. All must give the same types.
#[track_caller]
pub fn switch<T: Tree>(index: impl Operand, branches: &[&dyn Fn() -> T]) -> T {
    lift(|| {
        let traced = branches.iter().map(|branch| trace(&(), |()| branch())).collect();
        choose(Op::Case, traced, || {
            let index = index.into_array();
            let ty = index.ty()?;
            let misfit = || type_error!("the index of `switch` must be an integer, not {ty}");
            require!(ty.dtype.is_integer(), misfit());
            // A float holds every small index exactly, and keeps the order of the others.
            scalar("the index of `switch`", &index.astype(DType::F64).clip(0, branches.len() - 1), DType::I32)
        })
    })
}

fn scalar(what: &str, x: &Array, dtype: DType) -> Result<Array> {
    let ty = x.ty()?;
    let misfit =
        || type_error!("{what} must be a scalar, not {ty}; reduce it, or choose elements with `where_`");
    require!(ty.rank() == 0, misfit());
    cast(x, dtype)
}

fn choose<T: Tree>(
    op: Op,
    branches: Vec<(T, Result<Closure>)>,
    selector: impl FnOnce() -> Result<Array>,
) -> Result<T> {
    let (results, closures): (Vec<T>, Vec<_>) = branches.into_iter().unzip();
    let first = results.first().ok_or_else(|| invalid!("`switch` needs at least one branch"))?;
    let emit = || {
        let closures = closures.into_iter().collect::<Result<Vec<_>>>()?;
        results.iter().try_for_each(|other| {
            interchangeable("the branches must give the same types, so convert or reshape one", first, other)
        })?;
        let mut chosen = emit_with(op, [&selector()?], &closures)?;
        let leaves: Vec<Vec<Array>> = results.iter().map(Tree::leaves).collect();
        for (position, result) in chosen.iter_mut().enumerate() {
            result.weak = leaves.iter().all(|branch| branch[position].weak);
        }
        Ok(chosen)
    };
    Ok(with_leaves(first, emit()))
}

const KEEP_THE_CARRY: &str =
    "a loop's carry must keep its types, so convert or reshape the initial value or the result";

/// Applies `step` to the carry for as long as `condition` gives a true scalar.
///
/// `grad` runs the loop again, so it must have no effects. That is cheapest if the condition also compares a count of
/// the steps with a constant.
///
/// ```
/// # use tracelo::prelude::*;
/// let power = while_loop(Array::from(1), |x| x.lt(100), |x| x * 3);
/// assert_eq!(power.item::<i32>()?, 243);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn while_loop<C: Tree>(init: C, condition: impl FnOnce(&C) -> Array, step: impl FnOnce(C) -> C) -> C {
    lift_like(&init, || emit_loop(&init, condition, step))
}

fn emit_loop<C: Tree>(
    init: &C,
    condition: impl FnOnce(&C) -> Array,
    step: impl FnOnce(C) -> C,
) -> Result<Vec<Array>> {
    let (((verdict, condition), (next, step)), communicates) =
        noting_derivatives(|| (trace(init, |carry| condition(&carry)), trace(init, step)));
    let regions = [condition?, step?];
    let misfit = |ty| type_error!("a loop's condition must give a bool scalar, not {ty}; use `any` or `all`");
    require!(verdict.dtype() == DType::Bool && verdict.ndim() == 0, misfit(verdict.ty()?));
    interchangeable(KEEP_THE_CARRY, init, &next)?;
    let finals = emit_with(Op::While, &init.leaves(), &regions)?;
    if communicates {
        keeps_its_axes(init, &finals)?;
    }
    Ok(finals)
}

/// Checks that the final carry varies along no more mesh axes than `init`. The step was traced once, for a carry that
/// varies as `init` does, so a derivative in it that sums over devices would otherwise be wrong.
fn keeps_its_axes(init: &impl Tree, finals: &[Array]) -> Result<()> {
    let Some((_, axis)) = first_wider(finals, &varying_axes(init)) else { return Ok(()) };
    Err(type_error!(
        "a part of this loop's carry starts the same along the mesh axis {axis:?} and comes to vary, while a \
         derivative in the loop sums over devices; apply `pvary` to its initial value"
    ))
}

/// Applies `step` to the carry for each index from `start` up to, but without, `end`.
///
/// ```
/// # use tracelo::prelude::*;
/// let factorial = fori_loop(1, 6, Array::from(1), |i, product| product * i);
/// assert_eq!(factorial.item::<i32>()?, 120);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn fori_loop<C: Tree>(
    start: impl Operand,
    end: impl Operand,
    init: C,
    step: impl FnOnce(&Array, C) -> C,
) -> C {
    lift_like(&init, || {
        let mut bounds = [start.into_array(), end.into_array()];
        promote("fori_loop", &mut bounds, identity)?;
        if let Some(bound) = bounds.iter().find(|bound| !bound.dtype().is_integer() || bound.ndim() != 0) {
            let ty = bound.ty()?;
            return Err(type_error!("the bounds of `fori_loop` must be integer scalars, not {ty}"));
        }
        let [start, end] = bounds;
        let advance = |(index, carry): (Array, C)| (&index + 1, step(&index, carry));
        Ok(emit_loop(&(start, copy(&init)), |(index, _)| index.lt(&end), advance)?.split_off(1))
    })
}

/// Threads a carry through the rows of `xs`, and stacks what each step gives besides: `step(carry, x)` is
/// `(carry, y)`. [`Scan`] also goes backwards.
///
/// ```
/// # use tracelo::prelude::*;
/// let (total, before) = scan(Array::from(0), &arange(1..5), |sum, x| (&sum + x, sum));
/// assert_eq!((total.item::<i32>()?, before.to_vec::<i32>()?), (10, vec![0, 1, 3, 6]));
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn scan<C: Tree, X: Tree, Y: Tree>(init: C, xs: &X, step: impl FnOnce(C, X) -> (C, Y)) -> (C, Y) {
    lift(|| Ok(emit_scan(Scan::new(), init, xs, None, step)))
}

/// [`scan`] for a number of steps that read nothing.
#[track_caller]
pub fn scan_steps<C: Tree, Y: Tree>(
    init: C,
    count: impl Into<Extent>,
    step: impl FnOnce(C) -> (C, Y),
) -> (C, Y) {
    lift(|| {
        let count = count.into();
        assume(count, || invalid!("scan: the number of steps is {count}, which is negative"))?;
        Ok(emit_scan(Scan::new(), init, &(), Some(count.stored()), |carry, ()| step(carry)))
    })
}

/// [`scan`] with all of its settings.
///
/// ```
/// # use tracelo::prelude::*;
/// let (_, later) = Scan::new().reverse().run(Array::from(0), &arange(1..4), |sum, x| (&sum + x, sum));
/// assert_eq!(later.to_vec::<i32>()?, [5, 3, 0]);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Scan {
    is_reversed: bool,
    unroll: usize,
}

impl Scan {
    /// From the first row to the last, one at a time.
    pub fn new() -> Self {
        Self::default()
    }

    /// Goes from the last row to the first. Each result still lands in the row that it came from.
    pub fn reverse(self) -> Self {
        Self { is_reversed: true, ..self }
    }

    /// Makes `steps` steps in each iteration of the loop, where they can fuse. The results stay the same.
    pub fn unroll(self, steps: usize) -> Self {
        Self { unroll: steps, ..self }
    }

    /// Runs the loop.
    #[track_caller]
    pub fn run<C: Tree, X: Tree, Y: Tree>(
        self,
        init: C,
        xs: &X,
        step: impl FnOnce(C, X) -> (C, Y),
    ) -> (C, Y) {
        lift(|| Ok(emit_scan(self, init, xs, None, step)))
    }
}

fn emit_scan<C: Tree, X: Tree, Y: Tree>(
    settings: Scan,
    init: C,
    xs: &X,
    count: Option<usize>,
    step: impl FnOnce(C, X) -> (C, Y),
) -> (C, Y) {
    let arguments = (init, xs.map_leaves(|x| example(x, 0)));
    let ((result, closure), communicates) =
        noting_derivatives(|| trace(&arguments, |(carry, x)| step(carry, weak_like(xs, &x))));
    let emit = || {
        let (closure, inits, xs) = (closure?, arguments.0.leaves(), xs.leaves());
        interchangeable(KEEP_THE_CARRY, &arguments.0, &result.0)?;
        let count = common_extent("scan", count.into_iter().chain(xs.iter().map(|x| x.dims()[0])))?;
        if communicates {
            keeps_its_axes(&arguments.0, &result.0.leaves())?;
        }
        build(inits.iter().chain(&xs).chain(&closure.captures), |b, inputs| {
            let (body, mut carry) = (&closure.body, Values::from(&inputs[..inits.len()]));
            for &y in &body.results[inits.len()..] {
                carry.push(stack_of(b, count, body.tensor(y))?);
            }
            let step = |b: &mut Builder, done: Value, carry: &[Value], captured: &[Value]| -> Values {
                let ((state, stacks), (xs, captured)) =
                    (carry.split_at(inits.len()), captured.split_at(xs.len()));
                let mut index = done;
                if settings.is_reversed {
                    let last = b.full_of(&b.tensor(done).clone(), Extent::from(count) - 1);
                    index = b.binary(BinaryOp::Sub, last, done);
                }
                let rows: Values = xs.iter().map(|&x| read_row(b, x, index)).collect();
                let mut results = b.inline(body, &[state, &rows, captured].concat());
                for (y, &stack) in results[state.len()..].iter_mut().zip(stacks) {
                    *y = write_row(b, stack, index, *y);
                }
                results
            };
            // The steps that unrolling leaves over are written out, so their number must be known.
            let width = if is_symbolic(&[count]) { 1 } else { settings.unroll.clamp(1, count.max(1)) };
            let captured = &inputs[inits.len()..];
            let carry = repeat(b, count / width, &carry, captured, |b, iteration, carry, captured| {
                Ok((0..width).fold(carry.into(), |carry: Values, within| {
                    let mut done = iteration;
                    if width > 1 {
                        let [width, within] =
                            [width, within].map(|number| b.full_like(iteration, number as f64));
                        let first = b.binary(BinaryOp::Mul, iteration, width);
                        done = b.binary(BinaryOp::Add, first, within);
                    }
                    step(b, done, &carry, captured)
                }))
            })?;
            Ok((count / width * width..count).fold(carry, |carry, done| {
                let done = b.scalar(DType::I64, done as f64);
                step(b, done, &carry, captured)
            }))
        })
    };
    let (carry, ys) = with_leaves(&result, emit());
    (carry, weak_like(&result.1, &ys))
}

/// An array of the type that `x` has without one of its axes.
pub(super) fn example(x: &Array, axis: i64) -> Array {
    lift(|| {
        let mut ty = x.ty()?.clone();
        let missing = |_| type_error!("{ty} has no axis {axis} to go along");
        ty.shape.remove(crate::arguments::axis(axis, ty.rank()).map_err(missing)?);
        zeros(&ty.shape[..], ty.dtype).weak_if(x.weak).varying_along(x.varying_axes())
    })
}

/// Returns the extent of the axes that `op` goes along, or an error if they differ.
pub(super) fn common_extent(op: &str, extents: impl Iterator<Item = usize>) -> Result<usize> {
    let extents: Vec<usize> = extents.collect();
    match extents[..] {
        [] => Err(invalid!("`{op}` needs at least one array to go along")),
        [first, ..] if extents.iter().all(|&extent| extent == first) => Ok(first),
        _ => Err(type_error!(
            "`{op}` goes along axes of unequal sizes, {extents:?}; make them equal, or capture the arrays that are to stay whole"
        )),
    }
}
