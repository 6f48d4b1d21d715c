//! An `sdy.reshard` as each device carries it out.

use crate::common::*;
use crate::ir::*;

/// Turns the shard `x` under `from` into the shard under `to`. A mesh axis that moves to another dimension takes an
/// all-to-all, one that is removed takes an all-gather, and one that is added takes a slice.
pub(super) fn reshard(b: &mut Builder, mut x: Value, from: &TensorSharding, to: &TensorSharding) -> Value {
    let (mesh, rank) = (&from.mesh, from.dims.len());
    let mut now: Vec<Dims> = from.dims.iter().map(|dim| dim.axes.clone()).collect();
    for dimension in 0..rank {
        let kept = now[dimension].iter().zip(&to.dims[dimension].axes).take_while(|(a, b)| a == b).count();
        let leaving: Dims = now[dimension].drain(kept..).collect();
        if leaving.is_empty() {
            continue;
        }
        let (count, is_next) = (mesh.parts(&leaving), |rest: &[usize]| rest.starts_with(&leaving));
        let target =
            (0..rank).find(|&other| to.dims[other].axes.strip_prefix(&now[other][..]).is_some_and(is_next));
        let kind = target.map_or(CollectiveKind::AllGather { dimension, count }, |split_dimension| {
            now[split_dimension].extend_from_slice(&leaving);
            CollectiveKind::AllToAll { split_dimension, concat_dimension: dimension, split_count: count }
        });
        x = b.collective(kind, mesh, &leaving, x);
    }
    let arriving = |dimension: usize| &to.dims[dimension].axes[now[dimension].len()..];
    let sizes: Dims =
        (0..rank).map(|dimension| b.shape(x)[dimension] / mesh.parts(arriving(dimension))).collect();
    if rank == 0 || sizes[..] == *b.shape(x) {
        return x;
    } else if let Some(element) = b.splat(x) {
        return b.constant(Literal::splat(element.clone(), &sizes));
    }
    if let Some(&Op::Iota { ref ty, dimension }) = b.definition(x).map(|inst| &inst.op)
        && ty.dtype.is_integer()
    {
        let ty = TensorType::new(ty.dtype, &sizes);
        let start = b.own_part(mesh, arriving(dimension), sizes[dimension]);
        let start = b.convert(start, ty.dtype);
        let start = b.emit(Op::BroadcastInDim { shape: sizes, dimensions: Dims::new() }, &[start]);
        let own = b.emit(Op::Iota { ty, dimension }, &[]);
        return b.emit(Op::Binary(BinaryOp::Add), &[own, start]);
    }
    let starts = (0..rank).map(|dimension| b.own_part(mesh, arriving(dimension), sizes[dimension]));
    let operands: Values = [x].into_iter().chain(starts).collect();
    b.emit(Op::DynamicSlice { sizes }, &operands)
}
