//! The work on a kernel's results.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::dtype::{Packed, with_whole_leaves};
use super::graph::{Graph, replay};
use super::pull::Tiler;
use super::push::Tiled;
use super::{FusibleDType, Fusion, Tile};
use crate::frontend::promote::describe;
use crate::frontend::trace::{lift, poison, type_error};
use crate::ir::{Dims, Value};
use crate::{Array, DType, Error, Result, Tree};

/// The work that the caller of a fusible does on one group of its results.
///
/// It may have other results than the kernel, in number and in type. So they come back bundled, in a tree of the
/// structure that was given: the kernel returns that as it is, through any loops and branches, and
/// [`unpack`](super::unpack) of its first leaf shows them.
#[derive(Clone)]
pub struct OutputFusion {
    pub(super) graph: Arc<Graph>,
    pub(super) group: usize,
    /// The kernel's results in this group.
    pub(super) inputs: Vec<Value>,
    /// The positions of its ops.
    pub(super) work: Vec<usize>,
}

/// Poses as the dtype of a bundle, whose parts are whole values of the graph, or else each a tile and its starts.
#[derive(Clone)]
pub(super) struct Fused {
    pub group: usize,
    pub values: Vec<Value>,
    pub shapes: Vec<Dims>,
    pub is_tiled: bool,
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
            let given = self.checked(results, None)?;
            self.inputs.iter().zip(given).for_each(|(input, array)| arrays[input.index()] = Some(array));
            self.work.iter().try_for_each(|&position| replay(body, &body.insts[position], &mut arrays))?;
            let values = self.read_outside(&self.work);
            Ok((false, values.iter().filter_map(|value| arrays[value.index()].clone()).collect(), values))
        })
    }

    /// Does the work on one tile of the group's results, which must all have one shape. Return it from the body of
    /// [`tiles`](super::tiles). What no tile can pass is left until after the kernel.
    #[track_caller]
    pub fn tile<T: Tree>(&self, results: &T, tile: &Tile) -> T {
        self.bundle(results, || {
            let (graph, given) = (&*self.graph, self.checked(results, Some(tile.shape()))?);
            let ty = graph.body.tensor(self.inputs[0]);
            if self.inputs.iter().any(|&input| graph.body.shape(input) != &ty.shape[..]) {
                return Err(type_error(format!("one tile cannot serve a group of {:?}", self.input_types())));
            }
            let (mut tiler, spans) = Tiler::new(graph, &tile.within(ty)?, &ty.shape);
            let mut tiled: Tiled =
                self.inputs.iter().zip(given).map(|(&input, x)| (input, (x, spans.clone()))).collect();
            let mut done = Vec::new();
            for &position in &self.work {
                let inst = &graph.body.insts[position];
                if !inst
                    .inputs()
                    .all(|input| tiled.contains_key(&input) || graph.whole[input.index()].is_some())
                {
                    continue;
                }
                // With no tiles, nothing would write a result that is not empty, such as a sum.
                match if ty.len() == 0 { None } else { tiler.push(inst, &tiled)? } {
                    Some((tiles, spans)) => {
                        tiled.extend(
                            inst.results.iter().zip(tiles).map(|(&result, x)| (result, (x, spans.clone()))),
                        );
                        done.push(position);
                    }
                    None if ty.len() == 0 => {}
                    None => graph.fall_back(position, "after")?,
                }
            }
            let values = self.read_outside(&done);
            let placed = values.iter().flat_map(|value| {
                let (tile, spans) = &tiled[value];
                [tile].into_iter().chain(spans.iter().map(|&span| tiler.start(span))).cloned()
            });
            Ok((true, placed.collect(), values))
        })
    }

    fn types(&self, values: &[Value]) -> Vec<(&[usize], DType)> {
        values
            .iter()
            .map(|&value| self.graph.body.tensor(value))
            .map(|ty| (&ty.shape[..], ty.dtype))
            .collect()
    }

    /// The inputs, and results of the ops at `positions`, that other ops or the function's caller read.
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

    fn checked(&self, results: &impl Tree, tile: Option<&[usize]>) -> Result<Vec<Array>> {
        let given = results.leaves();
        let types =
            given.iter().map(|x| x.ty().map(|ty| (&ty.shape[..], ty.dtype))).collect::<Result<Vec<_>>>()?;
        let expected: Vec<_> =
            self.input_types().into_iter().map(|(shape, dtype)| (tile.unwrap_or(shape), dtype)).collect();
        if types == expected {
            return Ok(given);
        }
        let expected: Vec<_> = expected
            .iter()
            .map(|&(shape, dtype)| crate::ir::TensorType::new(dtype, shape).to_string())
            .collect();
        Err(type_error(format!(
            "the output fusion takes ({}), not ({})",
            expected.join(", "),
            describe(&given)
        )))
    }

    /// A tree like `like`, whose first leaf holds all that `work` gives: whether it is tiles, the parts, the values.
    #[track_caller]
    fn bundle<T: Tree>(&self, like: &T, work: impl FnOnce() -> Result<(bool, Vec<Array>, Vec<Value>)>) -> T {
        let bundled = |is_tiled, parts, values: Vec<Value>| {
            let shapes = values.iter().map(|&value| self.graph.body.shape(value).into()).collect();
            Packed::array(Arc::new(Fused { group: self.group, values, shapes, is_tiled }), parts)
        };
        let mut first =
            Some(lift(|| work().map(|(is_tiled, parts, values)| bundled(is_tiled, parts, values))));
        with_whole_leaves(|| {
            like.map_leaves(|_| first.take().unwrap_or_else(|| bundled(true, Vec::new(), Vec::new())))
        })
    }
}

impl fmt::Debug for OutputFusion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "OutputFusion({:?} -> {:?})", self.input_types(), self.output_types())
    }
}

impl Fused {
    /// What a bundle is, and its parts.
    pub fn of(leaf: &Array) -> Option<(&Self, &[Array])> {
        let packed = leaf.packed()?;
        Some(((&*packed.dtype as &dyn Any).downcast_ref()?, &packed.parts))
    }

    pub fn tiles_in(leaf: &Array) -> Option<(&Self, &[Array])> {
        Self::of(leaf).filter(|(fused, _)| fused.is_tiled)
    }

    /// A bundle of the structure that these tiles have once they are put together.
    pub fn assembled(&self) -> Array {
        Packed::array(
            Arc::new(Self { is_tiled: false, ..self.clone() }),
            vec![false.into(); self.values.len()],
        )
    }

    pub fn misused() -> Error {
        type_error(
            "a kernel must return what an output fusion gives as it is, and a tile of it through `tiles`",
        )
    }
}

impl FusibleDType for Fused {
    fn name(&self) -> String {
        let values: Vec<usize> = self.values.iter().map(|value| value.index()).collect();
        format!(
            "{} {values:?} of output fusion {}",
            if self.is_tiled { "tiles" } else { "results" },
            self.group
        )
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
