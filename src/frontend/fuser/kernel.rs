//! A kernel's body, kept so that `fuse` can trace it again with fusions.

use super::{Fusion, OutputFusion, Tile, tiles};
use crate::frontend::common::*;
use crate::frontend::trace::with_aliases;
use crate::ir::*;

/// The leaves of each group of results. A packed array is one leaf.
pub(super) type Groups = Vec<Vec<Array>>;

/// Runs the body, from a fusion for each physical operand and for each group.
type KernelBody = dyn Fn(Vec<Fusion>, Vec<Option<OutputFusion>>) -> Result<Groups> + Send + Sync;

/// What a `tracelo.fusible` holds for `fuse`.
#[derive(Clone)]
pub(super) struct Kernel {
    pub(super) run: Arc<KernelBody>,
    /// The arrays that the closure holds, for which the op's first operands stand.
    pub(super) captures: Vec<Array>,
    /// How many of the op's results each group has.
    pub(super) group_sizes: Vec<usize>,
    /// The `vmap`s that have been applied to the op.
    pub(super) maps: Vec<KernelMap>,
}

impl Kernel {
    pub(super) fn of(op: &Fusible) -> Option<Self> {
        Some(Self { maps: op.maps.clone(), ..op.kernel.as_ref()?.get::<Self>()?.clone() })
    }

    /// Whether it is mapped over an empty axis, and so has no element to be traced for.
    pub(super) fn is_empty(&self) -> bool {
        self.maps.iter().any(|map| map.size == 0)
    }

    /// Traces the body. `operands` start with the captures.
    ///
    /// A mapped body runs for one element after another. Its inputs fuse as usual, and the output fusions are applied
    /// to each element's results.
    pub(super) fn trace(&self, operands: Vec<Fusion>, outputs: &[OutputFusion]) -> Result<Groups> {
        if self.maps.is_empty() {
            let offered = outputs.iter().map(|output| (!output.work.is_empty()).then(|| output.clone()));
            return self.trace_element(operands, offered.collect());
        }
        let (sizes, ones): (Vec<usize>, Vec<usize>) = self.maps.iter().map(|map| (map.size, 1)).unzip();
        let element = |place: &Tile| {
            let row = |(operand, fusion): (usize, Fusion)| {
                let own = self.maps.iter().zip(place.starts()).filter(|(map, _)| map.is_mapped[operand]);
                fusion.row(own.map(|(_, index)| index.clone()).collect())
            };
            let groups =
                self.trace_element(operands.into_iter().enumerate().map(row).collect(), Vec::new())?;
            let finished = |(output, group): (&OutputFusion, &Vec<Array>)| {
                let stacked = |leaf: &Array| leaf.reshape([&ones, leaf.shape()].concat());
                output.leading_tile(&group.leaves().iter().map(stacked).collect_vec(), place)
            };
            Ok(outputs.iter().zip(&groups).map(finished).collect())
        };
        let groups: Groups = tiles(&sizes[..], &ones[..], |place| {
            element(place).unwrap_or_else(|error| vec![vec![poison(error)]])
        });
        groups.leaves().iter().try_for_each(|leaf| leaf.ty().map(drop))?;
        Ok(groups)
    }

    fn trace_element(&self, mut operands: Vec<Fusion>, outputs: Vec<Option<OutputFusion>>) -> Result<Groups> {
        let captured: Vec<Array> = operands.drain(..self.captures.len()).map(|it| it.call()).collect();
        with_aliases(self.captures.iter().zip(&captured), || (self.run)(operands, outputs))
    }
}
