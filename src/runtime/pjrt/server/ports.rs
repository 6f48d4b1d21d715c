//! A function's parameters and results, as a caller that holds each device's shard sees them.

use crate::common::*;
use crate::ir::*;
use crate::runtime::pjrt::abi::proto::OpSharding;

use crate::tensor::{IndexDomain, assemble, whole};

pub struct Port {
    /// The type of each shard. A token has none.
    pub shard: Option<TensorType>,
    pub sharding: OpSharding,
    pub memory_kind: Option<String>,
    /// The layout that was asked for, as XLA writes it.
    pub layout: Option<String>,
    pub is_donated: bool,
    /// Each device's block as the caller holds it and as the function wants it, if those differ.
    pub(super) blocks: Option<[Vec<IndexDomain>; 2]>,
}

fn text<'a>(attributes: &'a Attributes, name: &str) -> Option<&'a str> {
    attributes.iter().find(|it| &*it.0 == name).map(|it| it.1.trim_matches('"'))
}

fn unreduced(attributes: &Attributes, sharding: Option<&TensorSharding>) -> Result<Dims> {
    let is_free =
        |axis: &usize| sharding.is_some_and(|it| *axis < it.mesh.axes.len() && !it.axes().contains(axis));
    let numbers = text(attributes, UNREDUCED).unwrap_or_default().split_whitespace();
    let axes = numbers.map(|number| number.parse().ok().filter(is_free)).collect::<Option<Dims>>();
    axes.filter(|axes| axes.iter().all_unique()).ok_or_else(|| {
        unsupported!("a parameter or result can be unreduced only as a sum along whole mesh axes")
    })
}

impl Port {
    /// Describes one parameter or result. `declared` is its sharding in the module, and `chosen` the partitioner's.
    pub(super) fn new(
        ty: &Type,
        attributes: &Attributes,
        [declared, chosen]: [Option<&TensorSharding>; 2],
        partitions: usize,
    ) -> Result<Self> {
        let tensor = match ty {
            Type::Tensor(tensor) => Some(tensor),
            Type::Token => None,
            _ => return Err(unsupported!("a parameter or result must be an array or a token, not a {ty}")),
        };
        let shape = tensor.map_or(&[][..], |tensor| &tensor.shape);
        let terms = unreduced(attributes, declared)?;
        let [declared, chosen] = [declared, chosen]
            .map(|it| it.filter(|it| it.mesh.size() == partitions && it.mesh.only.is_none()));
        let outer = declared.filter(|it| it.dims.iter().all(|dim| !dim.open)).or(chosen);
        let blocks = |sharding: Option<&TensorSharding>| -> Result<Vec<IndexDomain>> {
            let Some(sharding) = sharding else { return Ok(vec![whole(shape); partitions]) };
            let shard = sharding
                .shard_shape(shape)
                .map_err(|why| unsupported!("the shards must be equal, but {why}"))?;
            Ok((0..partitions).map(|id| sharding.block(&shard, sharding.mesh.position(id))).collect())
        };
        let blocks = [blocks(outer)?, blocks(chosen)?];
        let is_reported =
            terms.is_empty() || partitions == 1 || (outer == declared && blocks[0] == blocks[1]);
        require!(is_reported, unsupported!("an unreduced parameter or result needs a definite sharding"));
        let shape = blocks[0][0].iter().map(|range| range.len()).collect();
        Ok(Self {
            shard: tensor.map(|tensor| TensorType { dtype: tensor.dtype, shape }),
            sharding: outer.map(|sharding| for_xla(sharding, &terms)).unwrap_or_default(),
            memory_kind: text(attributes, "mhlo.memory_kind").map(String::from),
            layout: text(attributes, "mhlo.layout_mode").filter(|it| it.starts_with('{')).map(String::from),
            is_donated: is_donor(attributes),
            blocks: (blocks[0] != blocks[1]).then_some(blocks),
        })
    }

    /// Reshards every device's array at `position` from the caller's blocks to the function's, or back.
    pub(super) fn carry(&self, devices: &mut [Vec<Tensor>], position: usize, is_inwards: bool) -> Result<()> {
        let Some([outer, inner]) = &self.blocks else { return Ok(()) };
        let (from, to) = if is_inwards { (outer, inner) } else { (inner, outer) };
        for replica in devices.chunks_mut(from.len()) {
            let sources =
                from.iter().cloned().zip(replica.iter().map(|own| own[position].clone())).collect_vec();
            for (own, block) in replica.iter_mut().zip(to) {
                own[position] = assemble(own[position].dtype(), block, &sources)?;
            }
        }
        Ok(())
    }
}

/// Converts a sharding to XLA's form, which lists the partitions in row-major order of part, copy and term.
pub(super) fn for_xla(sharding: &TensorSharding, unreduced: &[usize]) -> OpSharding {
    let (mesh, split) = (&sharding.mesh, sharding.axes().collect_vec());
    let is_other = |axis: &usize| !split.contains(axis) && !unreduced.contains(axis);
    let others = (0..mesh.axes.len()).filter(is_other).collect_vec();
    let (copies, terms) = (mesh.parts(&others), mesh.parts(unreduced));
    let groups = [(copies, OpSharding::REPLICATED), (terms, OpSharding::UNREDUCED)].into_iter();
    if let Some((_, r#type)) = groups.clone().find(|group| group.0 == mesh.size()) {
        return OpSharding { r#type, ..OpSharding::default() };
    }
    let (counts, kinds): (Vec<_>, Vec<_>) = groups.filter(|group| group.0 > 1).unzip();
    let parts = sharding.dims.iter().map(|dim| mesh.parts(&dim.axes));
    OpSharding {
        r#type: OpSharding::TILED,
        tile_assignment_dimensions: parts.chain(counts).map(|count| count as i64).collect(),
        tile_assignment_devices: mesh.groups(&[&split, &others, unreduced].concat()).swap_remove(0),
        replicate_on_last_tile_dim: copies > 1 && terms == 1,
        last_tile_dims: if terms > 1 { kinds } else { Vec::new() },
    }
}

/// Tells the partitioner which devices hold terms of a sum.
pub(super) fn mark_terms(function: &mut Function) -> Result<()> {
    let shardings = function.param_shardings.iter().chain(&function.result_shardings);
    let attributes = function.param_attributes.iter_mut().chain(&mut function.result_attributes);
    for (sharding, attributes) in shardings.zip(attributes) {
        let axes = unreduced(attributes, sharding.as_ref())?;
        if let Some(sharding) = sharding.as_ref().filter(|it| it.mesh.parts(&axes) > 1) {
            attributes.push(sharding.mesh.terms(&axes));
        }
    }
    Ok(())
}
