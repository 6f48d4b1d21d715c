//! Converts a sharding as Shardy writes it to the IR's form, which has neither sub-axes nor unreduced axes.

use std::collections::BTreeSet;

use crate::common::*;
use crate::ir::*;

/// An axis of a mesh, or a part of one: `size` positions that are `stride` apart.
#[derive(Clone, Copy)]
pub(super) struct SubAxis {
    pub axis: usize,
    pub size: usize,
    pub stride: usize,
}

pub(super) struct WrittenSharding {
    pub mesh: Arc<LogicalMesh>,
    /// The axes of each dimension, and whether it is open.
    pub dims: Vec<(Vec<SubAxis>, bool)>,
    /// The axes along which each device holds one term, so that the value is the reduction of those terms.
    pub unreduced: Vec<SubAxis>,
    /// Whether that reduction is a sum, and not, for example, a maximum.
    pub is_sum: bool,
}

impl WrittenSharding {
    /// Returns the same split on a mesh in which each sub-axis is an axis of its own. The value counts as reduced
    /// already, which only changes the moment at which its terms are added.
    pub fn refined(&self) -> Result<TensorSharding, String> {
        let (mut axes, mut places) = (Vec::new(), Vec::new());
        for (axis, (name, whole)) in self.mesh.axes.iter().enumerate() {
            let (least, parts) = (self.mesh.stride(axis), self.dims.iter().flat_map(|dim| &dim.0));
            let own = parts.filter(|part| part.axis == axis).flat_map(|it| [it.stride, it.stride * it.size]);
            let cuts: BTreeSet<usize> = own.chain([least, least * whole]).collect();
            if cuts.len() <= 2 {
                axes.push((name.clone(), *whole));
                places.push((axis, least));
                continue;
            }
            for (outer, inner) in cuts.into_iter().rev().tuple_windows() {
                require!(outer.is_multiple_of(inner), format!("the parts of the axis {name:?} overlap"));
                let (major, size) = (least * whole / outer, outer / inner);
                axes.push((format!("{name}:({major}){size}").into(), size));
                places.push((axis, inner));
            }
        }
        let within = |&SubAxis { axis, size, stride }: &SubAxis| {
            places.iter().positions(move |it| it.0 == axis && (stride..stride * size.max(2)).contains(&it.1))
        };
        let dim = |(parts, open): &(Vec<SubAxis>, bool)| DimSharding {
            axes: parts.iter().flat_map(within).collect(),
            open: *open,
        };
        let mesh = LogicalMesh { axes, ..LogicalMesh::clone(&self.mesh) }.into();
        Ok(TensorSharding { mesh, dims: self.dims.iter().map(dim).collect() })
    }

    /// Returns the split by whole axes alone. A manual computation needs no more, since its manual axes are whole.
    pub fn by_whole_axes(&self) -> TensorSharding {
        let dim = |(parts, open): &(Vec<SubAxis>, bool)| DimSharding { axes: self.whole(parts), open: *open };
        TensorSharding { mesh: self.mesh.clone(), dims: self.dims.iter().map(dim).collect() }
    }

    /// Returns the unreduced axes as axes of `refined`, provided that they are whole axes and the reduction is a sum.
    pub fn unreduced_axes(&self, refined: &LogicalMesh) -> Option<Dims> {
        let axes = self.whole(&self.unreduced);
        (self.is_sum && axes.len() == self.unreduced.len())
            .then(|| axes.iter().map(|&axis| refined.axis(&self.mesh.axes[axis].0)).collect())?
    }

    fn whole(&self, parts: &[SubAxis]) -> Dims {
        parts.iter().filter(|part| part.size == self.mesh.axes[part.axis].1).map(|part| part.axis).collect()
    }
}

/// Rewrites the body of a manual computation to take and return only reduced values. An unreduced result is summed over
/// its devices. An unreduced input arrives as the whole sum on the first device and as zeros on the others, unless
/// `keep-terms` later restores the terms.
pub(super) fn with_reduced_boundary(
    body: &Arc<Body>,
    manual: &Manual,
    [inputs, outputs]: [&[WrittenSharding]; 2],
) -> Result<Arc<Body>, String> {
    let pending = |values: &[Value], shardings: &[WrittenSharding]| -> Result<Vec<(usize, Dims)>, String> {
        let mut found = Vec::new();
        for (position, (&value, sharding)) in values.iter().zip(shardings).enumerate() {
            let mut axes = sharding.whole(&sharding.unreduced);
            axes.retain(|axis| manual.axes.contains(axis) && sharding.mesh == manual.mesh);
            if !axes.is_empty() {
                require!(sharding.is_sum, "only sums can be unreduced along manual axes");
                require!(body.ty(value).as_tensor().is_some(), "an unreduced value must have a static shape");
                require!(axes.iter().all_unique(), "an unreduced axis is repeated");
                found.push((position, axes));
            }
        }
        Ok(found)
    };
    let (taken, given) = (pending(&body.params, inputs)?, pending(&body.results, outputs)?);
    if taken.is_empty() && given.is_empty() {
        return Ok(body.clone());
    }
    let mut b = Builder::default();
    let mut arguments = b.params(body.types(&body.params));
    for (position, axes) in taken {
        let nothing = b.full_like(arguments[position], 0.0);
        arguments[position] = b.on_first(&manual.mesh, &axes, arguments[position], nothing);
        b.annotate(vec![manual.mesh.terms(&axes)]);
    }
    let mut results = b.inline(body, &arguments);
    for (position, axes) in given {
        results[position] = b.all_reduce(BinaryOp::Add, &manual.mesh, &axes, results[position]);
    }
    Ok(b.finish(&results).into())
}
