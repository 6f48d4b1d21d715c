//! Jacobians and Hessians.

use super::autodiff::{Tape, push_forward};
use super::vmap::map_rows;
use super::{concatenate, eye, zeros};
use crate::frontend::common::*;

/// Returns the standard basis for arrays like `x`, stacked along a new first axis.
fn basis(x: &Array) -> Array {
    let size = Extent::count(x.dims());
    eye(size, x.dtype()).reshape([&[size.stored()], x.dims()].concat())
}

/// Applies `linear` to the basis of each leaf in turn, with zeros for the other leaves.
fn images(leaves: &[Array], linear: impl Fn(&[Array]) -> Result<Vec<Array>>) -> Result<Vec<Vec<Array>>> {
    let of_leaf = |(position, leaf)| {
        map_rows(&basis(leaf), |row| {
            let mut direction = leaves.iter().map(Array::zeros_like).collect_vec();
            direction[position] = row;
            linear(&direction)
        })
    };
    leaves.iter().enumerate().map(of_leaf).collect()
}

/// The blocks of a Jacobian: the derivative of each result in each argument, ordered by result.
type Blocks = Result<Vec<Array>>;

fn forward_blocks(closure: &Closure, primals: &[Array]) -> Blocks {
    let count = closure.body.results.len();
    let columns = images(primals, |tangents| Ok(push_forward(closure, primals, tangents)?.split_off(count)))?;
    let block = |(result, (columns, x)): (usize, (&Vec<Array>, &Array))| {
        columns[result].moveaxis(0, -1).reshape([&columns[result].dims()[1..], x.dims()].concat())
    };
    Ok((0..count).cartesian_product(columns.iter().zip(primals)).map(block).collect())
}

fn reverse_blocks(closure: &Closure, primals: &[Array]) -> Blocks {
    let count = closure.body.results.len();
    let (tape, values) = Tape::record(closure, primals, count)?;
    let rows = images(&values[..count], |cotangents| tape.pull_back(&values[count..], cotangents))?;
    let block = |rows: &Array, y: &Array| rows.reshape([y.dims(), &rows.dims()[1..]].concat());
    Ok(rows.iter().zip(&values).flat_map(|(rows, y)| rows.iter().map(|rows| block(rows, y))).collect())
}

/// Traces `f`, and puts its blocks in the tree that `like` makes of its result.
fn jacobian<In: Tree, Out: Tree, T: Tree>(
    location: &Location,
    (f, x): (&impl Fn(&In) -> Out, &In),
    like: impl FnOnce(Out) -> T,
    blocks: fn(&Closure, &[Array]) -> Blocks,
    stand_in: impl FnOnce(&Array) -> Option<T>,
) -> T {
    let differentiate = || {
        let (result, closure) = trace_call(x, |x| f(&x));
        Ok(with_leaves(&like(result), closure.and_then(|closure| blocks(&closure, &x.leaves()))))
    };
    lift_at(location.clone(), differentiate, stand_in)
}

/// The Jacobian by forward mode, which suits few inputs. Each result gets the axes of the argument after its own. For a
/// tree of arguments there is [`tree::jacfwd`](crate::tree::jacfwd).
#[track_caller]
pub fn jacfwd<Out: Tree>(f: impl Fn(&Array) -> Out) -> impl Fn(&Array) -> Out {
    let location = Location::caller();
    move |x| jacobian(&location, (&f, x), |result| result, forward_blocks, Out::filled_with)
}

/// The Jacobian by reverse mode, which suits few results. Each leaf of the argument gets the axes of the result
/// before its own. For a tree of results there is [`tree::jacrev`](crate::tree::jacrev).
#[track_caller]
pub fn jacrev<In: Tree>(f: impl Fn(&In) -> Array) -> impl Fn(&In) -> In {
    let location = Location::caller();
    move |x| jacobian(&location, (&f, x), |_| copy(x), reverse_blocks, |poisoned| Some(filled(x, poisoned)))
}

/// The second derivatives, by forward mode over reverse mode. For a tree there is [`tree::hessian`](crate::tree::hessian).
#[track_caller]
pub fn hessian(f: impl Fn(&Array) -> Array) -> impl Fn(&Array) -> Array {
    jacfwd(jacrev(f))
}

/// The derivatives of one tree in another, of type `In`. A block has the axes of a leaf of the result, then those of a
/// leaf of the argument.
///
/// ```
/// # use tracelo::prelude::*;
/// #[derive(Tree)]
/// struct Point { x: Array, y: Array }
///
/// let curvature = tree::hessian(|p: &Point| p.x.square() * &p.y)(&Point { x: 3f32.into(), y: 5f32.into() });
/// assert_eq!(curvature.of("x").y.item::<f32>()?, 6.0);
/// assert_eq!(curvature.matrix().to_vec::<f32>()?, [10.0, 6.0, 6.0, 0.0]);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[derive(Clone, Debug, Tree)]
pub struct Jacobian<In> {
    rows: Vec<In>,
    /// The name and the number of elements of each leaf of the result.
    #[tree(static)]
    results: Vec<(String, usize)>,
}

impl<In: Tree> Jacobian<In> {
    /// The derivatives of each leaf of the result, in order.
    pub fn rows(&self) -> &[In] {
        &self.rows
    }

    /// The derivatives of the leaf of the result that has this [name](Tree::leaf_names). A lone array's name is empty.
    #[track_caller]
    pub fn of(&self, name: &str) -> In {
        let Some(row) = self.results.iter().position(|result| result.0 == name) else {
            let names = self.results.iter().map(|result| &result.0).collect_vec();
            let missing = || invalid!("the result has no leaf named {name:?}, only {names:?}");
            let error = self.leaves().iter().find_map(|leaf| leaf.ty().err()).unwrap_or_else(missing);
            return filled(&self.rows[0], &poison(error.at(&Location::caller())));
        };
        copy(&self.rows[row])
    }

    /// All the blocks as one matrix, whose rows and columns are in the order of [`tree::ravel`](crate::tree::ravel).
    #[track_caller]
    pub fn matrix(&self) -> Array {
        lift(|| {
            self.leaves().iter().try_for_each(|block| block.check().map(drop))?;
            let band = |(row, &(_, size)): (&In, &(String, usize))| {
                concatenate(row.leaves().iter().map(|block| block.reshape((size, -1))), 1)
            };
            let bands = self.rows.iter().zip(&self.results).filter(|it| it.1.1 > 0).map(band).collect_vec();
            Ok(if bands.is_empty() { zeros([0, 0], DType::F32) } else { concatenate(bands, 0) })
        })
    }
}

/// Jacobians and Hessians of functions from any tree to any other.
pub(super) mod of_trees {
    use super::*;

    #[track_caller]
    fn by<In: Tree, Out: Tree>(
        f: impl Fn(&In) -> Out,
        blocks: fn(&Closure, &[Array]) -> Blocks,
    ) -> impl Fn(&In) -> Jacobian<In> {
        let location = Location::caller();
        move |x| {
            let like = |result: Out| {
                let sizes = result
                    .leaves()
                    .into_iter()
                    .map(|leaf| leaf.ty().map_or(0, |ty| Extent::count(&ty.shape).stored()));
                let results = result.leaf_names().into_iter().zip(sizes).collect_vec();
                Jacobian { rows: results.iter().map(|_| copy(x)).collect(), results }
            };
            let failed = |poisoned: &Array| Jacobian { rows: vec![filled(x, poisoned)], results: Vec::new() };
            let found = jacobian(&location, (&f, x), like, blocks, |poisoned| Some(failed(poisoned)));
            let no_array = || poison(invalid!("the function gives no array to differentiate").at(&location));
            if found.rows.is_empty() { failed(&no_array()) } else { found }
        }
    }

    /// The Jacobian by forward mode, which suits few inputs.
    #[track_caller]
    pub fn jacfwd<In: Tree, Out: Tree>(f: impl Fn(&In) -> Out) -> impl Fn(&In) -> Jacobian<In> {
        by(f, forward_blocks)
    }

    /// The Jacobian by reverse mode, which suits few results.
    #[track_caller]
    pub fn jacrev<In: Tree, Out: Tree>(f: impl Fn(&In) -> Out) -> impl Fn(&In) -> Jacobian<In> {
        by(f, reverse_blocks)
    }

    /// The second derivatives, by forward mode over reverse mode.
    #[track_caller]
    pub fn hessian<In: Tree>(f: impl Fn(&In) -> Array) -> impl Fn(&In) -> Jacobian<In> {
        jacfwd(super::jacrev(f))
    }
}
