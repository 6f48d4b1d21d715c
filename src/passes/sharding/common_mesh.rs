//! One mesh for a function whose annotations arrange the same devices in several ways.

use std::collections::BTreeSet;

use crate::common::*;
use crate::ir::*;

/// A mesh that subdivides every mesh of a function: `[4]` and `[2, 2]` give `[2, 2]`.
pub(super) struct CommonMesh {
    pub mesh: Arc<LogicalMesh>,
}

/// The products of the first 0, 1, 2, ... sizes.
fn cuts(mesh: &LogicalMesh) -> Vec<usize> {
    (0..=mesh.axes.len()).map(|end| mesh.axes[..end].iter().map(|axis| axis.1).product()).collect()
}

/// Returns the axes of `fine` that make up these `axes` of `coarse`, leaving out those of size 1.
fn covering(fine: &LogicalMesh, coarse: &LogicalMesh, axes: &[usize]) -> Dims {
    let (own, theirs) = (cuts(fine), cuts(coarse));
    let is_within = |new: usize, old: usize| {
        theirs[old] <= own[new] && own[new] < own[new + 1] && own[new + 1] <= theirs[old + 1]
    };
    axes.iter().flat_map(|&old| (0..fine.axes.len()).filter(move |&new| is_within(new, old))).collect()
}

impl CommonMesh {
    pub fn of(function: &Function) -> Result<Self> {
        let mut meshes = function.meshes();
        let size = meshes.iter().map(|mesh| mesh.size()).max().unwrap_or(1);
        if let Some(only) = meshes.iter().find_map(|mesh| mesh.only.filter(|&only| only >= size && size > 1))
        {
            return Err(invalid!("an op is placed on device {only}, but the computation has {size}")
                .at(&function.location));
        }
        // Next to larger meshes, a mesh of one device only says that nothing is split, so it is ignored.
        meshes.retain(|mesh| !mesh.axes.is_empty() && (mesh.size() > 1 || size == 1));
        let all: BTreeSet<usize> = meshes.iter().flat_map(|mesh| cuts(mesh)).collect();
        let steps = || all.iter().zip(all.iter().skip(1));
        if meshes.iter().any(|mesh| mesh.size() != size) || steps().any(|(a, b)| b % a != 0) {
            let shapes: Vec<_> = meshes.iter().map(|mesh| &mesh.axes).collect();
            let error =
                unsupported!("one function cannot use the meshes {shapes:?}: no mesh subdivides them all");
            return Err(error.at(&function.location));
        }
        let finest = meshes.iter().find(|mesh| BTreeSet::from_iter(cuts(mesh)) == all).cloned();
        let axes = steps().enumerate().map(|(axis, (a, b))| (format!("axis_{axis}").into(), b / a)).collect();
        let binding = meshes.iter().find_map(|mesh| mesh.binding.clone());
        let axes = finest.map_or(axes, |finest| finest.axes.clone());
        let mut common = LogicalMesh { axes, binding, ..LogicalMesh::default() };
        let explicit = meshes.iter().flat_map(|mesh| covering(&common, mesh, &mesh.explicit));
        common.explicit = explicit.sorted().dedup().collect();
        Ok(Self { mesh: common.into() })
    }

    pub fn replicated(&self, ty: &Type) -> TensorSharding {
        TensorSharding::replicated(&self.mesh, ty.rank())
    }

    /// Translates `sharding` to this mesh. Axes of size 1 are dropped, and so are those that do not divide the value
    /// evenly.
    pub fn adopt(&self, sharding: &TensorSharding, ty: &Type) -> TensorSharding {
        let (Type::Tensor(tensor), None) = (ty, sharding.mesh.only) else { return self.replicated(ty) };

        let adopt = |(dim, extent): (&DimSharding, &usize)| {
            let mut axes = covering(&self.mesh, &sharding.mesh, &dim.axes);
            while !extent.is_multiple_of(self.mesh.parts(&axes)) {
                axes.pop();
            }
            DimSharding { axes, open: dim.open }
        };
        let dims = sharding.dims.iter().zip(&tensor.shape).map(adopt).collect();
        TensorSharding { mesh: self.mesh.clone(), dims }
    }

    /// Returns a value's final sharding: `sharding` with every dimension closed, or replicated if there is none.
    pub fn settled(&self, sharding: Option<&TensorSharding>, ty: &Type) -> TensorSharding {
        let close = |sharding: TensorSharding| {
            TensorSharding::closed(&self.mesh, sharding.dims.into_iter().map(|dim| dim.axes))
        };
        sharding.map_or_else(|| self.replicated(ty), |sharding| close(self.adopt(sharding, ty)))
    }

    pub fn results(&self, body: &Body, inst: &Inst) -> Vec<TensorSharding> {
        let said = |index: usize| inst.shardings.as_deref().and_then(|shardings| shardings.get(index));
        let settled = |(index, &result): (usize, &Value)| self.settled(said(index), body.ty(result));
        inst.results.iter().enumerate().map(settled).collect()
    }

    /// The shardings of a manual computation's operands and results. Along its other axes, the body is replicated.
    pub fn boundary(&self, body: &Body, inst: &Inst, manual: &Manual) -> [Vec<TensorSharding>; 2] {
        let adopt = |(sharding, &value): (&TensorSharding, &Value)| {
            self.adopt(&sharding.along(&manual.axes), body.ty(value))
        };
        [(&manual.inputs, &inst.operands), (&manual.outputs, &inst.results)]
            .map(|(shardings, values)| shardings.iter().zip(values).map(adopt).collect())
    }
}
