//! Tracks the mesh axes along which each traced array varies. Derivatives inside a map depend on them.

use crate::frontend::common::*;
use crate::passes::transform::{Boundary, vary};
use crate::passes::{AxisSet, ManualAxes, Variance};
use crate::runtime::device::Mesh;

/// The `shard_map`s or the `pmap` that are being traced.
#[derive(Clone, Hash)]
pub(in crate::frontend) struct OpenMap {
    /// The mesh, whose manual axes are those of all the open maps.
    pub mesh: Mesh,
    /// The axes along which no value counts as shared, whatever it comes from. Only a `pmap` has one.
    pub never_shared: AxisSet,
}

impl OpenMap {
    pub fn current() -> Option<Self> {
        with_context(|context| context.open_map.clone())
    }

    pub fn manual_axes(&self) -> ManualAxes {
        let mesh = self.mesh.logical.clone();
        ManualAxes { all: AxisSet::of(&mesh, self.mesh.manual_axes()), mesh }
    }
}

impl Array {
    pub(in crate::frontend) fn varying_axes(&self) -> AxisSet {
        if let Repr::Traced(tracer) = &self.repr { tracer.varying } else { AxisSet::default() }
    }

    /// Returns the same values, marked as varying along `axes` too.
    pub(in crate::frontend) fn varying_along(self, axes: AxisSet) -> Result<Array> {
        let missing = axes - self.varying_axes();
        let Some(map) = (!missing.is_empty()).then(OpenMap::current).flatten() else { return Ok(self) };
        Ok(build_one([&self], |b, x| Ok(vary(b, &map.mesh.logical, missing, x[0])))?.weak_if(self.weak))
    }
}

/// Makes each array vary along at least the axes at its position. Arrays past the end of `axes` stay as they are.
pub(in crate::frontend) fn varying_along(arrays: Vec<Array>, axes: &[AxisSet]) -> Result<Vec<Array>> {
    let axes = axes.iter().copied().chain(std::iter::repeat(AxisSet::default()));
    arrays.into_iter().zip(axes).map(|(array, axes)| array.varying_along(axes)).collect()
}

pub(in crate::frontend) fn varying_axes(tree: &impl Tree) -> Vec<AxisSet> {
    tree.leaves().iter().map(Array::varying_axes).collect()
}

/// Returns the mesh axes along which the parameters and the results of `closure` vary when it is applied to
/// `arguments`.
pub(in crate::frontend) fn boundary(closure: &Closure, arguments: &[Array]) -> Boundary {
    let Some(map) = OpenMap::current() else { return Boundary::default() };
    let inputs = arguments.iter().chain(&closure.captures);
    let params = inputs.map(|input| input.varying_axes() | map.never_shared).collect_vec();
    let results = Variance::new(map.manual_axes()).results(&closure.body, params.clone());
    let results = results.into_iter().map(|axes| axes | map.never_shared).collect();
    Boundary { manual: map.manual_axes(), params, results }
}

/// Records that a derivative has communicated in a way that follows from which arrays vary.
pub(in crate::frontend) fn note_derivative_across_devices() {
    with_context(|context| {
        let is_tracked = context.open_map.as_ref().is_some_and(|map| map.never_shared.is_empty());
        context.derivatives_across_devices += u64::from(is_tracked);
    });
}

/// Runs `code`, and also returns whether it has traced a derivative that communicates.
pub(in crate::frontend) fn noting_derivatives<T>(code: impl FnOnce() -> T) -> (T, bool) {
    let count = || with_context(|context| context.derivatives_across_devices);
    let before = count();
    (code(), count() != before)
}

/// Returns the position of the first array that varies along more than its `axes`, and the name of such an axis.
pub(in crate::frontend) fn first_wider(arrays: &[Array], axes: &[AxisSet]) -> Option<(usize, String)> {
    let map = OpenMap::current()?;
    arrays.iter().enumerate().find_map(|(position, array)| {
        let more = array.varying_axes() - axes.get(position).copied().unwrap_or_default();
        Some((position, map.mesh.axis_names()[*more.list(&map.mesh.logical).first()?].to_string()))
    })
}
