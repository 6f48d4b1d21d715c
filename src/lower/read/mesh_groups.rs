//! A collective's groups, named by the axes of a mesh along which their devices differ.

use super::Parser;
use super::shardings::SubAxis;
use super::shardy::Meshes;
use crate::common::*;
use crate::ir::*;
use crate::lower::ops::Fields;

pub(super) const MESH_GROUPS: &str = "#stablehlo.replica_group_mesh_axes";

impl Parser<'_> {
    /// `<mesh = @mesh, axes = [...]>`, as lists of device ids.
    pub fn mesh_groups(&mut self, meshes: &Meshes) -> Result<Vec<Vec<i64>>> {
        self.expect("<")?;
        self.label("mesh")?;
        let mesh = if self.peek() == b'@' { self.named_mesh(meshes)? } else { self.stablehlo_mesh()? };
        self.expect(",")?;
        self.label("axes")?;
        let axes = self.list("[]", |parser| parser.axis_reference(&mesh))?;
        let is_first =
            |position: &usize| axes.iter().all(|axis| (position / axis.stride).is_multiple_of(axis.size));
        let firsts: Vec<usize> = (0..mesh.size()).filter(is_first).collect();
        let overlap = || self.error(0, "the axes of the replica groups overlap");
        if axes.iter().fold(firsts.len(), |count, axis| count.saturating_mul(axis.size)) != mesh.size() {
            return Err(overlap());
        }
        let group = |first: usize| {
            let positions = axes.iter().fold(vec![first], |positions, axis| {
                let along = |start: usize| (0..axis.size).map(move |step| start + step * axis.stride);
                positions.into_iter().flat_map(along).collect()
            });
            let id = |position| (position < mesh.size()).then(|| mesh.device_id(position) as i64);
            positions.into_iter().map(id).collect::<Option<_>>().ok_or_else(overlap)
        };
        firsts.into_iter().map(group).collect()
    }

    /// `#stablehlo.mesh<axes = [#stablehlo.mesh_axis<name = "x", size = 2>], device_ids = dense<...>>`.
    fn stablehlo_mesh(&mut self) -> Result<Arc<LogicalMesh>> {
        self.expect("#stablehlo.mesh<")?;
        self.label("axes")?;
        let axes = self.list("[]", |parser| {
            parser.eat("#stablehlo.mesh_axis");
            parser.expect("<")?;
            parser.label("name")?;
            let name = parser.string()?.into();
            parser.expect(",")?;
            parser.label("size")?;
            let size = parser.integer()?;
            parser.expect(">").map(|()| (name, size))
        })?;
        let mut ids = Vec::new();
        if self.eat(",") {
            self.label("device_ids")?;
            let mut fields = Fields(vec![("device_ids".into(), self.attribute()?)]);
            ids.extend(fields.required::<Dims>("device_ids").map_err(|why| self.error(0, &why))?);
        }
        self.expect(">")?;
        self.checked_grid(axes, ids)
    }

    /// `#stablehlo.axis_ref<name = "x">`, or with `sub_axis_info = (2)4` the 4 parts that come after 2 major ones.
    fn axis_reference(&mut self, mesh: &LogicalMesh) -> Result<SubAxis> {
        self.eat("#stablehlo.axis_ref");
        self.expect("<")?;
        self.label("name")?;
        let axis = self.grid_axis(mesh)?;
        let is_part = self.eat(",");
        if is_part {
            self.label("sub_axis_info")?;
        }
        let part = self.sub_axis(mesh, axis, is_part)?;
        self.expect(">").map(|()| part)
    }
}
