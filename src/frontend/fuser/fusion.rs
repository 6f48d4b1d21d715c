//! A kernel's inputs.

use super::Tile;
use super::dtype::Packed;
use super::graph::Graph;
use super::tiler::Tiler;
use crate::frontend::common::*;
use crate::ir::*;

/// An input of a fusible that has not been computed yet. It can be asked, any number of times, for all of its value
/// or for a tile.
#[derive(Clone, derive_more::Debug)]
#[debug("Fusion({whole})")]
pub struct Fusion {
    whole: Array,
    source: Source,
}

#[derive(Clone)]
enum Source {
    /// The caller's own array, as it is outside `fuse`.
    Given,
    Computed(Arc<Graph>, Value),
    Parts(Vec<Fusion>),
    /// Another fusion, indexed along its first axes.
    Row(Box<Fusion>, Vec<Array>),
}

impl Fusion {
    pub(super) fn given(whole: Array) -> Self {
        Self { whole, source: Source::Given }
    }

    pub(super) fn computed(graph: &Arc<Graph>, value: Value) -> Self {
        Self { whole: graph.whole(value).clone(), source: Source::Computed(graph.clone(), value) }
    }

    /// The fusion for an array like `like`, from one for each of its physical parts.
    pub(super) fn assemble(like: &Array, parts: &mut dyn Iterator<Item = Fusion>) -> Self {
        let Some(packed) = like.packed() else { return parts.next().expect("a fusion for each part") };
        let parts: Vec<Self> = parts.take(packed.parts.len()).collect();
        let whole = Packed::array(packed.dtype.clone(), parts.iter().map(Self::call).collect());
        Self { whole, source: Source::Parts(parts) }
    }

    /// The part at `indices` along the first axes, without those axes.
    pub(super) fn row(self, indices: Vec<Array>) -> Self {
        if indices.is_empty() {
            return self;
        }
        let shape = &self.shape()[indices.len()..];
        let whole = self.tile_in_row(&indices, &Tile::new(vec![0; shape.len()], shape));
        Self { whole, source: Source::Row(self.into(), indices) }
    }

    fn tile_in_row(&self, indices: &[Array], tile: &Tile) -> Array {
        let shape = [&vec![1; indices.len()], tile.shape()].concat();
        self.tile(&Tile::new([indices, tile.starts()].concat(), shape)).reshape(tile.shape())
    }

    /// The shape of the value.
    #[track_caller]
    pub fn shape(&self) -> &[usize] {
        self.whole.shape()
    }

    /// The dtype of the value; for a fusible dtype, what it decodes to.
    #[track_caller]
    pub fn dtype(&self) -> DType {
        self.whole.dtype()
    }

    /// Whether each tile that is asked for is computed, and not just read. A kernel may then choose to ask for fewer.
    pub fn is_computed(&self) -> bool {
        match &self.source {
            Source::Given => false,
            Source::Computed(graph, value) => graph.body.position(*value).is_some(),
            Source::Parts(_) => true,
            Source::Row(all, _) => all.is_computed(),
        }
    }

    /// The whole value. It is computed once, before the kernel.
    pub fn call(&self) -> Array {
        self.whole.clone()
    }

    /// The slice of the value at `tile`, computed here from the matching slices of what it reads.
    #[track_caller]
    pub fn tile(&self, tile: &Tile) -> Array {
        lift(|| {
            let tile = tile.within(self.whole.ty()?)?;
            match (&self.source, self.whole.fusible_dtype()) {
                (Source::Parts(parts), Some(dtype)) => Ok(dtype.tile(parts, &tile)),
                _ if tile.shape() == self.shape() => Ok(self.call()),
                (Source::Computed(graph, value), _) => {
                    let (mut tiler, spans) = Tiler::new(graph, &tile, self.shape());
                    tiler.pull(*value, &spans)
                }
                (Source::Row(all, indices), _) => Ok(all.tile_in_row(indices, &tile)),
                _ => Ok(tile.of(&self.whole)),
            }
        })
    }
}
