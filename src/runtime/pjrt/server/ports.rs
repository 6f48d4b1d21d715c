//! A function's parameters and results, as a caller that holds each device's shard sees them.

use crate::common::*;
use crate::ir::*;

use crate::tensor::{IndexDomain, assemble, whole};

pub struct Port {
    /// The dtype and shape of each shard. A token has none.
    pub shard: Option<(DType, Vec<usize>)>,
    pub tiling: Tiling,
    pub memory_kind: Option<String>,
    /// The layout that was asked for, as XLA writes it.
    pub layout: Option<String>,
    pub is_donated: bool,
    /// Each device's block as the caller holds it and as the function wants it, if those differ.
    pub(super) blocks: Option<[Vec<IndexDomain>; 2]>,
}

/// Which part of an array each partition holds.
#[derive(Default)]
pub struct Tiling {
    /// The number of parts that each axis is split into.
    pub parts: Vec<usize>,
    /// How many partitions have copies of each part, and how many have terms that add up to it.
    pub copies: usize,
    pub terms: usize,
    /// The partitions, in row-major order of part, copy and term.
    pub partitions: Vec<usize>,
}

/// The parameters or the results of a function, with their shardings and attributes.
pub(super) type End<'a> = (&'a [Value], &'a [Option<TensorSharding>], &'a [Attributes]);

pub(super) fn ends(function: &Function) -> [End<'_>; 2] {
    [
        (&function.body.params, &function.param_shardings, &function.param_attributes),
        (&function.body.results, &function.result_shardings, &function.result_attributes),
    ]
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
        Ok(Self {
            shard: tensor
                .map(|tensor| (tensor.dtype, blocks[0][0].iter().map(|range| range.len()).collect())),
            tiling: outer.map(|sharding| Tiling::of(sharding, &terms)).unwrap_or_default(),
            memory_kind: text(attributes, "mhlo.memory_kind").map(String::from),
            layout: text(attributes, "mhlo.layout_mode").filter(|it| it.starts_with('{')).map(String::from),
            is_donated: Self::is_donated(attributes),
            blocks: (blocks[0] != blocks[1]).then_some(blocks),
        })
    }

    pub(super) fn is_donated(attributes: &Attributes) -> bool {
        text(attributes, "tf.aliasing_output").is_some()
            || text(attributes, "jax.buffer_donor") == Some("true")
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

impl Tiling {
    fn of(sharding: &TensorSharding, unreduced: &[usize]) -> Self {
        let (mesh, split) = (&sharding.mesh, sharding.axes().collect_vec());
        let others = (0..mesh.axes.len())
            .filter(|axis| !split.contains(axis) && !unreduced.contains(axis))
            .collect_vec();
        Self {
            parts: sharding.dims.iter().map(|dim| mesh.parts(&dim.axes)).collect(),
            copies: mesh.parts(&others),
            terms: mesh.parts(unreduced),
            partitions: mesh.groups(&[&split, &others, unreduced].concat())[0]
                .iter()
                .map(|&id| id as usize)
                .collect(),
        }
    }
}

/// Tells the partitioner which devices hold terms of a sum.
pub(super) fn mark_terms(function: &mut Function) -> Result<()> {
    let shardings = function.param_shardings.iter().chain(&function.result_shardings);
    for (sharding, attributes) in
        shardings.zip(function.param_attributes.iter_mut().chain(&mut function.result_attributes))
    {
        let axes = unreduced(attributes, sharding.as_ref())?;
        if let Some(sharding) = sharding.as_ref().filter(|it| it.mesh.parts(&axes) > 1) {
            attributes.push(sharding.mesh.terms(&axes));
        }
    }
    Ok(())
}
