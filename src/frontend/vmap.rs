//! Automatic batching.

use super::arange;
use super::control::{common_extent, example};
use super::tree::{Choice, Choose};
use crate::frontend::common::*;
use crate::passes::transform::{batch, normalize};

/// Which axis of each argument [`vmap_axes`] goes along: an `i32` for all of them; a tuple, array or vector with an `i32`
/// or `None` for each element of the tuple of arguments; or [`tree::by_name`](crate::tree::by_name).
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a choice of axes to map",
    note = "use an `i32`, a tuple of `i32` and `None`, or `tree::by_name`"
)]
pub trait InAxes: Choose<Option<i32>> {}

#[diagnostic::do_not_recommend]
impl<T: Choose<Option<i32>>> InAxes for T {}

impl Choose<Option<i32>> for i32 {
    fn choice(self) -> Choice<Option<i32>> {
        Choice::Listed(vec![Some(self)])
    }
}

/// Applies `f` along the first axis of every leaf, and stacks the results. What `f` captures stays whole.
///
/// ```
/// # use tracelo::prelude::*;
/// let ranges = vmap(|row: &Array| row.max(..) - row.min(..));
/// assert_eq!(ranges(&Array::from([[1, 5], [7, 4]])).to_vec::<i32>()?, [4, 3]);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn vmap<In: Tree, Out: Tree>(f: impl Fn(&In) -> Out) -> impl Fn(&In) -> Out {
    Vmap::new().of(f)
}

/// [`vmap`] along other axes: `vmap_axes(f, (None, 1), 0)` leaves the first argument whole, goes along axis 1 of the
/// second, and stacks on axis 0.
#[track_caller]
pub fn vmap_axes<In: Tree, Out: Tree>(
    f: impl Fn(&In) -> Out,
    in_axes: impl InAxes,
    out_axis: i32,
) -> impl Fn(&In) -> Out {
    Vmap::new().in_axes(in_axes).out_axes(out_axis).of(f)
}

/// [`vmap`] with all of its settings.
///
/// ```
/// # use tracelo::prelude::*;
/// let shares = Vmap::new().axis_name("batch").of(|x: &Array| x / sharding::psum(x, "batch"));
/// assert_eq!(shares(&Array::from([1f32, 3.0])).to_vec::<f32>()?, [0.25, 0.75]);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Vmap {
    in_axes: Choice<Option<i32>>,
    out_axes: Choice<Option<i32>>,
    name: Option<String>,
}

/// The axis of an enclosing `vmap` that has a name.
#[derive(Clone)]
pub(super) struct MappedAxis {
    pub name: String,
    pub size: usize,
    /// The example's position in the batch. No other `vmap` maps this array, which is how a `vmap` recognizes its own
    /// collectives.
    pub index: Array,
}

impl Default for Vmap {
    fn default() -> Self {
        Self { in_axes: 0.choice(), out_axes: 0.choice(), name: None }
    }
}

impl Vmap {
    /// Along the first axis of every argument and result.
    pub fn new() -> Self {
        Self::default()
    }

    /// The axes of the arguments to go along.
    pub fn in_axes(self, axes: impl InAxes) -> Self {
        Self { in_axes: axes.choice(), ..self }
    }

    /// The axes of the results to stack on. A result with `None` must be the same for the whole batch.
    pub fn out_axes(self, axes: impl InAxes) -> Self {
        Self { out_axes: axes.choice(), ..self }
    }

    /// The name by which [`psum`](crate::sharding::psum) and the other collectives know the batch.
    pub fn axis_name(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// The mapped function.
    #[track_caller]
    pub fn of<In: Tree, Out: Tree, F: Fn(&In) -> Out>(self, f: F) -> impl Fn(&In) -> Out + use<In, Out, F> {
        lifted(move |x: &In| self.apply(&f, x))
    }

    fn apply<In: Tree, Out: Tree>(&self, f: impl Fn(&In) -> Out, x: &In) -> Out {
        let misfit = |axes: &[_], count, what| {
            invalid!("`vmap` has {} axes for {count} {what}(s); give one for each", axes.len())
        };
        let axes = self.in_axes.of_leaves(x, |axes, count| misfit(axes, count, "argument"));
        let mut remaining = axes.iter().flatten();
        let examples = x.map_leaves(|leaf| match (remaining.next(), &axes) {
            (_, Err(error)) => poison(error.clone()),
            (Some(Some(axis)), _) => example(leaf, (*axis).into()),
            _ => leaf.clone(),
        });
        let rows = axes.and_then(|axes| mapped_first(x.leaves(), &axes));
        let size = rows.as_ref().map_or(1, |rows| rows.1);
        let arguments = (examples, self.name.as_ref().map(|_| Array::from(0)));
        let (result, closure) = trace_call(&arguments, |(x, index)| {
            let mut open = with_context(|context| context.mapped_axes.clone());
            open.extend(self.name.clone().zip(index).map(|(name, index)| MappedAxis { name, size, index }));
            with_setting(|context| &mut context.mapped_axes, open, || f(&x))
        });
        let stack = || {
            let (closure, (mut rows, _)) = (closure?, rows?);
            rows.extend(self.name.as_ref().map(|_| arange(0..size)));
            let axes = self.out_axes.of_leaves(&result, |axes, count| misfit(axes, count, "result"))?;
            let stacked = map_closure(&closure, &rows, size, |position| axes[position].is_some())?;
            let place = |(position, (stacked, axis)): (usize, (Array, Option<i32>))| match axis {
                Some(axis) => Ok(stacked.moveaxis(0, axis)),
                None if stacked.ndim() == closure.body.ty(closure.body.results[position]).rank() => {
                    Ok(stacked)
                }
                None => {
                    Err(invalid!("result {position} of `vmap` varies over the batch, so it needs an axis"))
                }
            };
            stacked.into_iter().zip(axes).enumerate().map(place).collect()
        };
        with_results(&result, stack())
    }
}

/// Moves each mapped axis to the front, and returns the leaves and the size of the batch.
fn mapped_first(mut leaves: Vec<Array>, axes: &[Option<i32>]) -> Result<(Vec<Array>, usize)> {
    let mut extents = Vec::new();
    for (leaf, axis) in leaves.iter_mut().zip(axes) {
        if let Some(axis) = axis {
            extents.push(leaf.ty()?.shape[arguments::axis(*axis, leaf.ndim())?]);
            *leaf = leaf.moveaxis(*axis, 0);
        }
    }
    Ok((leaves, common_extent("vmap", extents.into_iter())?))
}

fn map_closure(
    closure: &Closure,
    rows: &[Array],
    size: usize,
    force: impl Fn(usize) -> bool,
) -> Result<Vec<Array>> {
    let body = normalize(&closure.body)?;
    build(rows.iter().chain(&closure.captures), |b, inputs| batch(b, &body, inputs, size, force))
}

/// [`vmap`] for the library's own use.
pub(super) fn map_rows(rows: &Array, f: impl FnOnce(Array) -> Result<Vec<Array>>) -> Result<Vec<Array>> {
    let (_, closure) = trace(&example(rows, 0), |row| f(row).unwrap_or_else(|error| vec![poison(error)]));
    map_closure(&closure?, std::slice::from_ref(rows), rows.dims()[0], |_| true)
}
