//! Tiles, and the loop that builds arrays from them.

use num_integer::gcd;

use super::dtype::with_whole_leaves;
use super::output::Bundle;
use crate::frontend::common::*;
use crate::ir::*;
use crate::lax;
use tracelo_runtime::tensor::addressable;

/// A block of an array: a static shape at start indices that may be traced.
#[derive(Clone, Debug)]
pub struct Tile {
    starts: Vec<Array>,
    shape: Vec<usize>,
    /// For each start, a number that it is known to be a multiple of.
    pub(super) multiples: Vec<usize>,
}

impl Tile {
    /// Starts are integer scalars. Where a tile is used, they are clamped so that it fits.
    #[track_caller]
    pub fn new(starts: impl IntoIterator<Item = impl Operand>, shape: impl Shape) -> Self {
        let starts = starts.into_iter().map(Operand::into_array).collect_vec();
        let multiples = vec![1; starts.len()];
        match shape.extents() {
            Ok(shape) => Self { starts, shape: shape.to_vec(), multiples },
            Err(error) => {
                let poisoned = poison(error.at(&Location::caller()));
                Self { starts: vec![poisoned; starts.len()], multiples, shape: vec![0; shape.list().len()] }
            }
        }
    }

    /// The index of the first element along each axis.
    pub fn starts(&self) -> &[Array] {
        &self.starts
    }

    /// The extents.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The tile of an ordinary array.
    #[track_caller]
    pub fn of(&self, x: &Array) -> Array {
        lax::dynamic_slice(x, &self.starts, &self.shape)
    }

    /// The tile with `i32` starts that put it within an array of type `ty`.
    pub(super) fn within(&self, ty: &TensorType) -> Result<Self> {
        let fits =
            self.shape.iter().zip(&ty.shape).all(|(&size, &extent)| size <= extent && extent <= MOST_INDICES);
        if !fits || [self.shape.len(), self.starts.len()] != [ty.rank(); 2] {
            let (shape, starts) = (&self.shape, self.starts.len());
            return Err(type_error!("a tile of {shape:?} with {starts} start(s) does not fit a {ty}"));
        }
        for start in &self.starts {
            let ty = start.ty()?;
            let misfit = || type_error!("a tile starts at integer scalars, not at a {ty}");
            require!(ty.dtype.is_integer() && ty.rank() == 0, misfit());
        }
        let room = |axis: usize| ty.shape[axis] - self.shape[axis];
        let starts = build(&self.starts, |b, starts| {
            Ok(starts.iter().enumerate().map(|(axis, &start)| clamped(b, start, room(axis))).collect())
        })?;
        let multiples =
            self.multiples.iter().enumerate().map(|(axis, &known)| gcd(known, room(axis))).collect();
        Ok(Self { starts, shape: self.shape.clone(), multiples })
    }
}

/// One write of a tile loop. Its parts are the elements, their starts, and a mask if it has one.
#[derive(Clone, Copy, Default)]
pub(super) struct PieceKind {
    pub is_masked: bool,
    /// Whether it is the same for every tile, and so is written once.
    pub is_invariant: bool,
}

/// The largest extent that can be tiled. Starts are `i32`, and the sum of two must not overflow.
pub(super) const MOST_INDICES: usize = 1 << 30;

/// Clamps an integer scalar between 0 and `highest`, and converts it to `i32`.
pub(super) fn clamped(b: &mut Builder, index: Value, highest: usize) -> Value {
    if highest == 0 {
        return b.scalar(DType::I32, 0.0);
    }
    let (low, high) = (b.full_like(index, 0.0), b.full_like(index, highest as f64));
    let index = b.emit(Op::Clamp, &[low, index, high]);
    b.convert(index, DType::I32)
}

/// Builds arrays of `shape` from independent tiles: `body` is traced once, and gives the tile of each array.
///
/// A tile is never larger than the array, so `body` should ask it for its [`shape`](Tile::shape). Where that does not
/// divide an extent, the last tile is moved back to fit, and overlaps the one before it. If `body` returns what
/// [`OutputFusion::tile`](super::OutputFusion::tile) gave it, each result goes where the fusion says.
///
/// ```
/// use tracelo::fuser::tiles;
/// # use tracelo::prelude::*;
/// let which = tiles(5, 2, |tile| tile.starts()[0].broadcast_to(tile.shape()));
/// assert_eq!(which.to_vec::<i32>()?, [0, 0, 2, 3, 3]);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn tiles<T: Tree>(shape: impl Shape, tile_shape: impl Shape, body: impl FnOnce(&Tile) -> T) -> T {
    lift(|| {
        let (shape, wanted) = (shape.extents()?, tile_shape.extents()?);
        let sizes: Dims = shape.iter().zip(&wanted).map(|(&extent, &size)| extent.min(size)).collect();
        let counts: Dims =
            shape.iter().zip(&wanted).map(|(&extent, &size)| extent.div_ceil(size.max(1))).collect();
        let count = counts.iter().fold(1usize, |product, &count| product.saturating_mul(count));
        let is_indexable = shape.iter().all(|&extent| extent.max(count) <= MOST_INDICES);
        let fits = shape.len() == wanted.len() && !wanted.contains(&0) && is_indexable;
        require!(fits, invalid!("cannot cover the shape {shape:?} with tiles of {wanted:?}"));
        let (mut structure, mut layout) = (None, Vec::new());
        // The traced function gives the parts of each block of each array.
        let (_, closure) = trace(&vec![Array::from(0); shape.len()], |starts| {
            let multiples = shape.iter().zip(&sizes).map(|(&extent, &size)| gcd(extent, size)).collect();
            let (tile, mut placed) = (Tile { starts, shape: sizes.to_vec(), multiples }, Vec::new());
            let result = body(&tile);
            let mut place = |leaf: &Array| match Bundle::of(leaf) {
                Some((bundle @ Bundle { blocks: Some(blocks), .. }, parts)) => {
                    placed.extend_from_slice(parts);
                    layout.extend_from_slice(blocks);
                    Ok(bundle.assembled())
                }
                Some(_) => Err(Bundle::misused()),
                None if leaf.packed().is_none() && leaf.ty()?.shape == sizes => {
                    placed.extend([leaf].into_iter().chain(&tile.starts).cloned());
                    layout.push((shape.clone(), vec![PieceKind::default()]));
                    Ok(leaf.clone())
                }
                None => Err(type_error!("a tile must be an ordinary array of {sizes:?}, not {leaf}")),
            };
            structure =
                Some(with_whole_leaves(|| result.map_leaves(|leaf| place(leaf).unwrap_or_else(poison))));
            placed
        });
        let assemble = |Closure { body, captures }| {
            build(&captures, |b, captures| {
                let mut arrays = Values::new();
                for ((shape, _), blocks) in layout.iter().zip(pieces_by_result(&layout, &body.results)) {
                    let ty = TensorType::new(body.tensor(blocks[0].1[0]).dtype, shape);
                    arrays.push(b.full(&addressable(ty)?, 0.0));
                }
                let write = |b: &mut Builder, index, arrays: &[Value], captured: &[Value], is_invariant| {
                    let starts = tile_starts(b, index, &shape, &sizes, &counts);
                    write_blocks(b, &body, &[&starts, captured].concat(), &layout, arrays, is_invariant)
                };
                let first = b.scalar(DType::I32, 0.0);
                let arrays = write(b, first, &arrays, captures, true);
                if count == 1 {
                    return Ok(write(b, first, &arrays, captures, false));
                }
                repeat(b, count, &arrays, captures, |b, index, arrays, captured| {
                    Ok(write(b, index, arrays, captured, false))
                })
            })
        };
        Ok(with_leaves(&structure.expect("the body has run"), closure.and_then(assemble)))
    })
}

/// For each array, its shape and its blocks.
type Layout = [(Dims, Vec<PieceKind>)];

/// Gives each block of each array its share of `parts`.
fn pieces_by_result<'a>(layout: &Layout, mut parts: &'a [Value]) -> Vec<Vec<(PieceKind, &'a [Value])>> {
    let mut take = |block: PieceKind, rank: usize| {
        (block, parts.split_off(..1 + rank + usize::from(block.is_masked)).expect("the parts of each block"))
    };
    layout
        .iter()
        .map(|(shape, blocks)| blocks.iter().map(|&block| take(block, shape.len())).collect())
        .collect()
}

/// Writes into the arrays the blocks that `body` gives: the invariant ones if `is_invariant`, and otherwise the rest.
fn write_blocks(
    b: &mut Builder,
    body: &Body,
    arguments: &[Value],
    layout: &Layout,
    arrays: &[Value],
    is_invariant: bool,
) -> Values {
    let mut own = pieces_by_result(layout, &body.results);
    // Effects must run once for each tile, and an invariant block may depend on one. So a body with effects writes
    // every block in the loop.
    let is_due = |block: &PieceKind| (block.is_invariant && !body.has_effects()) == is_invariant;
    own.iter_mut().for_each(|blocks| blocks.retain(|(block, _)| is_due(block)));
    let mut rewriter = Rewriter::new(body, arguments);
    let needed = body.values_needed_for(own.iter().flatten().flat_map(|(_, parts)| parts.iter().copied()));
    let is_wanted = |inst: &&Inst| inst.is_needed(&needed) && !(is_invariant && body.has_effects());
    let location = b.location.clone();
    body.insts.iter().filter(is_wanted).for_each(|inst| drop(rewriter.copy(b, inst)));
    b.location = location;
    let mut write = |array: Value, (block, parts): &(PieceKind, &[Value])| {
        let mut parts = rewriter.all(parts);
        if block.is_masked {
            let (mask, sizes) = (parts.pop().expect("the mask is last"), b.shape(parts[0]).into());
            let old = b.emit(Op::DynamicSlice { sizes }, &[&[array], &parts[1..]].concat());
            parts[0] = b.select(mask, parts[0], old);
        }
        b.emit(Op::DynamicUpdateSlice, &[&[array], &parts[..]].concat())
    };
    arrays.iter().zip(&own).map(|(&array, blocks)| blocks.iter().fold(array, &mut write)).collect()
}

/// Returns the starts of the tile with this number. The last axis runs fastest.
fn tile_starts(
    b: &mut Builder,
    mut number: Value,
    shape: &[usize],
    sizes: &[usize],
    counts: &[usize],
) -> Values {
    let mut starts = Values::new();
    for axis in (0..shape.len()).rev() {
        let (count, size) =
            (b.full_like(number, counts[axis] as f64), b.full_like(number, sizes[axis] as f64));
        let position = b.binary(BinaryOp::Rem, number, count);
        let start = b.binary(BinaryOp::Mul, position, size);
        starts.insert(0, clamped(b, start, shape[axis] - sizes[axis]));
        number = b.binary(BinaryOp::Div, number, count);
    }
    starts
}
