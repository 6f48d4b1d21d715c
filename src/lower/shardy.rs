//! The text of Shardy's attributes.

use super::attribute::{Attr, Named, from_carried};
use super::spelling::{Quoted, joined};
use super::symbols::Symbols;
use crate::ir::*;

pub(super) const SHARDING: &str = "sdy.sharding";
pub(super) const ONE: &str = "#sdy.sharding";
pub(super) const PER_VALUE: &str = "#sdy.sharding_per_value";

/// `<["x"=2, "y"=4]>`.
pub(super) fn mesh(mesh: &LogicalMesh) -> String {
    let axes = joined(mesh.axes.iter().map(|(name, size)| format!("{}={size}", Quoted(name.as_bytes()))));
    match mesh.device_ids.as_deref().unwrap_or(mesh.only.as_slice()) {
        [] => format!("<[{axes}]>"),
        ids => format!("<[{axes}], device_ids={ids:?}>"),
    }
}

/// `{"x", ?}`.
pub(super) fn axes(mesh: &LogicalMesh, axes: &[usize], open: bool) -> String {
    let names = axes.iter().map(|&axis| Quoted(mesh.axes[axis].0.as_bytes()).to_string());
    format!("{{{}}}", joined(names.chain(open.then(|| "?".into()))))
}

impl Symbols {
    /// `<@mesh, [{"x"}, {?}]>`.
    pub fn split(&self, sharding: &TensorSharding) -> String {
        let dim = |dim: &DimSharding| axes(&sharding.mesh, &dim.axes, dim.open);
        format!("<@{}, [{}]>", self.mesh_name(&sharding.mesh), joined(sharding.dims.iter().map(dim)))
    }

    pub fn shardings(&self, shardings: &[TensorSharding]) -> String {
        format!("[{}]", joined(shardings.iter().map(|sharding| self.split(sharding))))
    }

    pub fn one(&self, sharding: &TensorSharding) -> Attr<'static> {
        Attr::Text(format!("{ONE}{}", self.split(sharding)).into())
    }

    pub fn per_value(&self, shardings: &[TensorSharding]) -> Attr<'static> {
        Attr::Text(format!("{PER_VALUE}<{}>", self.shardings(shardings)).into())
    }

    /// The attributes of each `sdy.mesh` op.
    pub fn mesh_attributes(&self) -> impl Iterator<Item = Named<'_>> {
        self.meshes.iter().map(|(name, grid)| {
            let text = Attr::Text(format!("#sdy.mesh{}", mesh(grid)).into());
            vec![("mesh".into(), text), ("sym_name".into(), Attr::String(name.into()))]
        })
    }

    /// All the attributes of each of a function's parameters, or of its results.
    pub fn annotations<'a>(
        &self,
        carried: &'a [Attributes],
        shardings: &[Option<TensorSharding>],
    ) -> Vec<Named<'a>> {
        let mut lists: Vec<Named> = carried.iter().map(from_carried).collect();
        for (list, sharding) in lists.iter_mut().zip(shardings) {
            list.extend(sharding.as_ref().map(|sharding| (SHARDING.into(), self.one(sharding))));
            list.sort_by(|a, b| a.0.cmp(&b.0));
        }
        lists
    }
}
