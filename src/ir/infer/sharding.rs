//! Shardy's ops, and the test op that runs several processes.

use super::{Checked, all_tensors, list, signature};
use crate::ir::*;

pub(super) fn constraint(sharding: &TensorSharding, [x]: [&TensorType; 1]) -> Checked<TensorType> {
    sharding.check(x.rank()).map(|()| x.clone())
}

pub(super) fn manual(manual: &Manual, operands: &[&Type], region: &Region) -> Checked<Types> {
    let (Manual { mesh, axes, inputs, outputs }, body) = (manual, &region.body);
    require!(region.captures.is_empty(), "the body may use only its own arguments");
    require!(inputs.len() == operands.len(), "needs one of in_shardings for each operand");
    require!(outputs.len() == body.results.len(), "needs one of out_shardings for each result");
    require!(
        inputs.iter().chain(outputs).all(|sharding| sharding.mesh == *mesh),
        "its shardings must share one mesh"
    );
    require!(mesh.only.is_none(), "its mesh must have axes");
    let local = |(position, (&ty, sharding)): (usize, (&&Type, &TensorSharding))| {
        sharding.check(ty.rank())?;
        let Some(ty) = ty.as_tensor() else { return Ok(ty.clone()) };
        let shard = sharding.along(axes).shard_shape(&ty.shape);
        let shape = shard.map_err(|why| format!("operand {position}: {why}"))?;
        Ok(TensorType { dtype: ty.dtype, shape }.into())
    };
    let arguments = operands.iter().zip(inputs).enumerate().map(local).collect::<Checked<Vec<Type>>>()?;
    let results = body.types(&body.results);
    signature("the body", region, &arguments, &results)?;
    let global = |(mut ty, sharding): (Type, &TensorSharding)| {
        sharding.check(ty.rank())?;
        if let Type::Tensor(ty) = &mut ty {
            for (extent, dim) in ty.shape.iter_mut().zip(sharding.along(axes).dims) {
                *extent = extent.saturating_mul(mesh.parts(&dim.axes));
            }
        }
        Ok(ty)
    };
    results.into_iter().zip(outputs).map(global).collect()
}

/// Checks a `run_parallel`, whose regions are each process's program, then the functions that fill the infeed queue.
pub(super) fn run_parallel(mesh: [usize; 2], operands: &[&Type], regions: &[Region]) -> Checked<Types> {
    let count = mesh[0].saturating_mul(mesh[1]);
    require!((1..=regions.len()).contains(&count), "needs one program for each process");
    require!(count <= MOST_DEVICES, "has too many processes, {count}");
    require!(
        regions.iter().all(|region| region.captures.is_empty()),
        "a program may use only its own arguments"
    );
    let (programs, feeds) = regions.split_at(count);
    for Region { body, .. } in feeds {
        require!(body.params.is_empty(), "an infeed function takes no arguments");
        all_tensors(&body.types(&body.results).iter().collect_vec())?;
    }
    let taken: Vec<Type> = programs.iter().flat_map(|it| it.body.types(&it.body.params)).collect();
    require!(taken.iter().eq(operands.iter().copied()), "the programs take ({})", list(&taken));
    Ok(programs.iter().flat_map(|it| it.body.types(&it.body.results)).collect())
}
