//! The work on a kernel's results.

use std::any::Any;

use super::dtype::{Packed, with_whole_leaves};
use super::graph::{Graph, replay};
use super::push::{Piece, Tiled};
use super::tile::PieceKind;
use super::tiler::{Tiler, wholes};
use super::{FusibleDType, Fusion, Tile};
use crate::frontend::common::*;
use crate::ir::*;

/// The work that the caller of a fusible does on one group of its results.
///
/// That work may have other results than the kernel, in number and in type. So its results come back bundled, in a tree
/// of the structure that was given. The kernel returns that tree unchanged, through any loops and branches, and
/// [`unpack`](super::unpack) of its first leaf shows them.
#[derive(Clone, derive_more::Debug)]
#[debug("OutputFusion({:?} -> {:?})", self.input_types(), self.output_types())]
pub struct OutputFusion {
    pub(super) graph: Arc<Graph>,
    pub(super) group: usize,
    /// The kernel's results in this group.
    pub(super) inputs: Vec<Value>,
    /// The positions in the graph's body of the ops that it runs.
    pub(super) work: Vec<usize>,
}

/// The fusible dtype of a bundle. A bundle's parts are whole values of the graph, or the parts of their `blocks` if it
/// has any.
#[derive(Clone)]
pub(super) struct Bundle {
    pub group: usize,
    pub values: Vec<Value>,
    /// For each value, its shape and what one tile writes of it.
    pub blocks: Option<Vec<(Dims, Vec<PieceKind>)>>,
}

impl OutputFusion {
    /// The shape and dtype of each array that it takes.
    pub fn input_types(&self) -> Vec<(&[usize], DType)> {
        self.types(&self.inputs)
    }

    /// The shape and dtype of each array that [`call`](Self::call) gives.
    pub fn output_types(&self) -> Vec<(&[usize], DType)> {
        self.types(&self.read_outside(&self.work))
    }

    /// Does the work on the group's whole results.
    #[track_caller]
    pub fn call<T: Tree>(&self, results: &T) -> T {
        self.bundle(results, || {
            let (body, mut arrays) = (&self.graph.body, self.graph.whole.clone());
            let given = self.checked(results, &[])?;
            self.inputs.iter().zip(given).for_each(|(input, array)| arrays[input.index()] = Some(array));
            self.work.iter().try_for_each(|&position| replay(body, &body.insts[position], &mut arrays))?;
            let values = self.read_outside(&self.work);
            let parts = values.iter().filter_map(|value| arrays[value.index()].clone()).collect();
            Ok((Bundle { group: self.group, values, blocks: None }, parts))
        })
    }

    /// Does the work on one tile of the group's results, which must all have one shape. Return what this gives from the
    /// body of [`tiles`](super::tiles). An op that has no tile rule runs after the kernel.
    #[track_caller]
    pub fn tile<T: Tree>(&self, results: &T, tile: &Tile) -> T {
        self.bundle(results, || {
            let (body, ty) = (&self.graph.body, self.graph.body.tensor(self.inputs[0]));
            if self.inputs.iter().any(|&input| body.shape(input) != &ty.shape[..]) {
                return Err(type_error!("one tile cannot serve a group of {:?}", self.input_types()));
            }
            self.push(results, &tile.within(ty)?)
        })
    }

    /// Like [`tile`](Self::tile), for a tile that cuts only the first axes and takes the others whole.
    pub(super) fn leading_tile<T: Tree>(&self, results: &T, tile: &Tile) -> T {
        if self.inputs.is_empty() { copy(results) } else { self.bundle(results, || self.push(results, tile)) }
    }

    fn push(&self, results: &impl Tree, tile: &Tile) -> Result<(Bundle, Vec<Array>)> {
        let (graph, given) = (&*self.graph, self.checked(results, tile.shape())?);
        let (mut tiler, leading) = Tiler::new(graph, tile, graph.body.shape(self.inputs[0]));
        let piece = |(&input, x): (&Value, Array)| {
            let others = wholes(&graph.body.shape(input)[leading.len()..]);
            (input, vec![Piece::new(x, leading.iter().copied().chain(others).collect())])
        };
        let mut tiled: Tiled = self.inputs.iter().zip(given).map(piece).collect();
        let mut done = Vec::new();
        // An empty group has no tiles, so nothing would write a result that is not empty, such as a sum. Its work runs
        // after the kernel.
        let is_empty = graph.body.shape(self.inputs[0])[..leading.len()].contains(&0);
        for &position in self.work.iter().filter(|_| !is_empty) {
            let inst = &graph.body.insts[position];
            if !inst.inputs().all(|it| tiled.contains_key(&it) || graph.whole[it.index()].is_some()) {
                continue;
            }
            match tiler.push(inst, &tiled)? {
                Some(pieces) => {
                    tiled.extend(inst.results.iter().copied().zip(pieces));
                    done.push(position);
                }
                None => graph.fall_back(position, "after")?,
            }
        }
        let (values, mut parts) = (self.read_outside(&done), Vec::new());
        let mut block = |piece: &Piece| {
            let starts = piece.spans.iter().map(|&span| tiler.start(span));
            let mask = piece.mask.iter().map(|mask| &mask.array);
            parts.extend([&piece.tile].into_iter().chain(starts).chain(mask).cloned());
            PieceKind { is_masked: piece.mask.is_some(), is_invariant: piece.is_invariant }
        };
        let blocks = values
            .iter()
            .map(|value| (graph.body.shape(*value).into(), tiled[value].iter().map(&mut block).collect()));
        Ok((Bundle { group: self.group, blocks: Some(blocks.collect()), values }, parts))
    }

    fn types(&self, values: &[Value]) -> Vec<(&[usize], DType)> {
        let types = values.iter().map(|&value| self.graph.body.tensor(value));
        types.map(|ty| (&ty.shape[..], ty.dtype)).collect()
    }

    /// Returns those of the inputs, and of the results of the ops at `positions`, that other ops or the function's
    /// caller read.
    fn read_outside(&self, positions: &[usize]) -> Vec<Value> {
        let body = &self.graph.body;
        let others =
            body.insts.iter().enumerate().filter(|(position, _)| positions.binary_search(position).is_err());
        let read: FxHashSet<Value> =
            others.flat_map(|(_, inst)| inst.inputs()).chain(body.results.clone()).collect();
        let own =
            self.inputs.iter().chain(positions.iter().flat_map(|&position| &body.insts[position].results));
        own.copied().filter(|value| read.contains(value)).collect()
    }

    /// Returns the leaves, after checking that they have the inputs' types with `tile` as their leading extents.
    fn checked(&self, results: &impl Tree, tile: &[usize]) -> Result<Vec<Array>> {
        let given = results.leaves();
        let types = given.iter().map(Array::ty).collect::<Result<Vec<_>>>()?;
        let cut = |(shape, dtype): (&[usize], DType)| {
            TensorType::new(dtype, &[tile, &shape[tile.len()..]].concat())
        };
        let expected: Vec<TensorType> = self.input_types().into_iter().map(cut).collect();
        let misfit = |taken| type_error!("the output fusion takes ({taken}), not ({})", describe(&given));
        require!(types.into_iter().eq(&expected), misfit(expected.iter().join(", ")));
        Ok(given)
    }

    /// A tree like `like`, whose first leaf holds all that `work` gives.
    #[track_caller]
    fn bundle<T: Tree>(&self, like: &T, work: impl FnOnce() -> Result<(Bundle, Vec<Array>)>) -> T {
        let mut first = Some(lift(|| work().map(|(bundle, parts)| Packed::array(Arc::new(bundle), parts))));
        let empty = Arc::new(Bundle { group: self.group, values: Vec::new(), blocks: Some(Vec::new()) });
        with_whole_leaves(|| {
            like.map_leaves(|_| first.take().unwrap_or_else(|| Packed::array(empty.clone(), Vec::new())))
        })
    }
}

impl Bundle {
    /// Returns the bundle that a leaf holds, and its parts.
    pub fn of(leaf: &Array) -> Option<(&Self, &[Array])> {
        let packed = leaf.packed()?;
        Some(((&*packed.dtype as &dyn Any).downcast_ref()?, &packed.parts))
    }

    /// Returns a bundle with the structure that these tiles have once they are put together.
    pub fn assembled(&self) -> Array {
        Packed::array(Arc::new(Self { blocks: None, ..self.clone() }), vec![false.into(); self.values.len()])
    }

    pub fn misused() -> Error {
        type_error!(
            "a kernel must return what an output fusion gives as it is, and a tile of it through one `tiles`, not nested ones"
        )
    }
}

impl FusibleDType for Bundle {
    fn name(&self) -> String {
        let values: Vec<usize> = self.values.iter().map(|value| value.index()).collect();
        let what = if self.blocks.is_some() { "tiles" } else { "results" };
        format!("{what} {values:?} of output fusion {}", self.group)
    }

    fn unpacked_type(&self, _: &[(&[usize], DType)]) -> Option<(Vec<usize>, DType)> {
        None
    }

    fn decode(&self, _: &[Array]) -> Array {
        poison(Self::misused())
    }

    fn tile(&self, _: &[Fusion], _: &Tile) -> Array {
        poison(Self::misused())
    }
}
