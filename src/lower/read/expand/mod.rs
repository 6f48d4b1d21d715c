//! Ops that are shorthand for a few ops of the IR, and are expanded as they are read.

mod chlo;
mod products;
mod scan;

use crate::common::*;
use crate::ir::*;
use crate::lower::ops::{Declared, Fault, Fields, decode};

pub(in crate::lower) use chlo::element_of;

/// An op as it was written, and the builder that receives its expansion.
pub(super) struct Shorthand<'x, 'a> {
    pub b: &'x mut Builder,
    pub fields: &'x mut Fields<'a>,
    pub types: &'x Declared<'x>,
    pub operands: &'x [Value],
    pub regions: &'x [Region],
}

type Expanded = Result<Values, Fault>;

const BROADCASTING: &str = "chlo.broadcast_";

/// Recognizes a custom call that stands for an op. XLA writes the MHLO ops that StableHLO lacks that way, and JAX
/// writes `lgamma` and `digamma` that way. Returns `Some(None)` for `topk`, the only one that is not a unary op.
fn mhlo_op(fields: &Fields) -> Option<Option<UnaryOp>> {
    let target = fields.text("call_target_name")?;
    let of_jax =
        || target.strip_prefix("cpu_")?.strip_suffix("_ffi").filter(|it| ["lgamma", "digamma"].contains(it));
    match target.strip_prefix("mhlo.").or_else(of_jax)? {
        "topk" => Some(None),
        "tan" => Some(Some(UnaryOp::Tan)),
        stem => UnaryOp::from_name(&format!("chlo.{stem}")).map(Some),
    }
}

type Rule<'x, 'a> = fn(&mut Shorthand<'x, 'a>, &str) -> Expanded;

impl<'x, 'a> Shorthand<'x, 'a> {
    /// Expands the op called `name` and returns its results, or `None` if it is not shorthand.
    pub fn expand(&mut self, name: &str) -> Option<Expanded> {
        Self::rule(name, self.fields, self.regions).map(|rule| rule(self, name))
    }

    pub fn rule(name: &str, fields: &Fields, regions: &[Region]) -> Option<Rule<'x, 'a>> {
        Some(match (name, regions) {
            ("chlo.scan", [_, ..]) => |it, _| it.scan(),
            ("stablehlo.async_start", [_, ..]) => |it, _| it.async_start(),
            ("sdy.named_computation", [_, ..]) => |it, _| it.inline(),
            (_, [_, ..]) => return None,
            ("chlo.constant_like", _) => |it, _| it.constant_like(),
            ("chlo.mulhi", _) => |it, _| it.mulhi(),
            ("chlo.ragged_dot", _) => |it, _| it.ragged_dot(),
            ("stablehlo.einsum" | "stablehlo.unary_einsum", _) => |it, _| it.einsum(),
            ("stablehlo.torch_index_select", _) => |it, _| it.index_select(),
            ("stablehlo.cross-replica-sum", _) => |it, _| it.cross_replica_sum(),
            ("stablehlo.async_done", _) => |it, _| it.emit(Op::GetTupleElement { index: 0 }, it.operands),
            ("stablehlo.custom_call", _) if mhlo_op(fields).is_some() => {
                |it, _| match mhlo_op(it.fields).flatten() {
                    Some(op) => it.emit(Op::Unary(op), it.operands),
                    None => it.mhlo_top_k(),
                }
            }
            // These ops only steer the propagation of shardings, so dropping them cannot change a value.
            ("sdy.sharding_group", _) => |_, _| Ok(Values::new()),
            ("sdy.propagation_barrier" | "sdy.data_flow_edge" | "sdy.func_data_flow_edge", _) => {
                |it, _| Ok(it.operands.into())
            }
            _ if name.starts_with(BROADCASTING) => |it, name| it.broadcasting(&name[BROADCASTING.len()..]),
            _ => return None,
        })
    }

    fn emit(&mut self, op: Op, operands: &[Value]) -> Expanded {
        self.emit_with(op, operands, Vec::new())
    }

    fn emit_with(&mut self, op: Op, operands: &[Value], regions: Vec<Region>) -> Expanded {
        self.b.try_emit(op, operands, regions).map_err(|error| error.message.into())
    }

    /// The operands, if they are `N` tensors.
    fn tensors<const N: usize>(&self) -> Result<[Value; N], Fault> {
        (0..self.operands.len()).try_for_each(|index| self.types.operand(index).map(drop))?;
        let count = self.operands.len();
        self.operands.try_into().map_err(|_| format!("takes {N} operand(s), but has {count}").into())
    }

    /// Inlines the op's one region on its operands.
    fn inline(&mut self) -> Expanded {
        let [region] = self.regions else { return Err("takes one region".into()) };
        let arguments = if region.arguments().is_empty() { &[] } else { self.operands };
        if region.body.types(region.arguments()) != self.b.types(arguments) {
            return Err("the body must take the operands".into());
        }
        Ok(self.b.inline(&region.body, &[arguments, &region.captures].concat()))
    }

    /// Runs the asynchronous op at once, as the specification allows. Its future is a tuple that holds the value.
    fn async_start(&mut self) -> Expanded {
        let may_be_async = |op: &Op| {
            matches!(
                op,
                Op::Collective(_) | Op::Slice { .. } | Op::DynamicSlice { .. } | Op::DynamicUpdateSlice
            )
        };
        if !matches!(&self.regions[0].body.insts[..], [only] if may_be_async(&only.op)) {
            return Err("(C1, C2) the body must be one collective or slicing op".into());
        }
        let results = self.inline()?;
        self.emit(Op::Tuple, &results)
    }

    fn mhlo_top_k(&mut self) -> Expanded {
        let (mut attributes, [x]) = (self.fields.required::<Fields>("mhlo.attributes")?, self.tensors()?);
        let top_k = Op::TopK { k: attributes.required("k")? };
        if attributes.optional("largest")?.unwrap_or(true) {
            return self.emit(top_k, &[x]);
        }
        // Negating floats or inverting integers reverses their order, and doing it again restores them.
        let reverse = Op::Unary(if self.b.tensor(x).dtype.is_float() { UnaryOp::Neg } else { UnaryOp::Not });
        let reversed = self.emit(reverse.clone(), &[x])?;
        let mut results = self.emit(top_k, &reversed)?;
        results[0] = self.b.emit(reverse, &results[..1]);
        Ok(results)
    }

    fn index_select(&mut self) -> Expanded {
        let [x, indices] = self.tensors()?;
        let (mut slice_sizes, index_rank) = (Dims::from(self.b.shape(x)), self.b.shape(indices).len());
        let rank = slice_sizes.len();
        let mut count = |name: &str, rank: usize| -> Result<usize, String> {
            let written: i64 = self.fields.required(name)?;
            Ok(usize::try_from(if written < 0 { written + rank as i64 } else { written })
                .unwrap_or(usize::MAX))
        };
        let (axis, batched) = (count("dim", rank)?, count("batch_dims", index_rank)?);
        if axis >= rank || batched > axis.min(index_rank) {
            return Err("`dim` must be an axis after the `batch_dims`".into());
        }
        (0..batched).chain([axis]).for_each(|axis| slice_sizes[axis] = slice_sizes[axis].min(1));
        let after = axis + index_rank - batched;
        let dims = IndexingDims {
            window_dims: (batched..axis).chain(after..after + rank - axis - 1).collect(),
            collapsed_dims: [axis][..].into(),
            operand_batching_dims: (0..batched).collect(),
            indices_batching_dims: (0..batched).collect(),
            index_map: [axis][..].into(),
            index_vector_dim: index_rank,
        };
        self.emit(Op::Gather { dims: dims.into(), slice_sizes, indices_are_sorted: false }, &[x, indices])
    }

    fn cross_replica_sum(&mut self) -> Expanded {
        let ([x], groups) = (self.tensors()?, self.fields.required("replica_groups")?);
        let kind = CollectiveKind::AllReduce;
        let sum =
            Collective { kind, groups, channel: None, use_global_device_ids: false, dynamic_root: false };
        let add = self.b.combiner(BinaryOp::Add, self.b.tensor(x).dtype);
        self.emit_with(Op::Collective(sum.into()), &[x], vec![add])
    }

    /// Expands `chlo.broadcast_add` and the like into explicit broadcasts and the plain op.
    fn broadcasting(&mut self, stem: &str) -> Expanded {
        let (shape, mut operands) = (&self.types.result(0)?.shape, Values::from(self.operands));
        let explicit = self.fields.optional::<Dims>("broadcast_dimensions")?;
        for (index, operand) in operands.iter_mut().enumerate() {
            let ty = self.types.operand(index)?;
            if ty.shape != *shape {
                let trailing = (shape.len().saturating_sub(ty.rank())..shape.len()).collect();
                let dimensions = explicit.clone().filter(|_| ty.rank() < shape.len()).unwrap_or(trailing);
                *operand =
                    self.emit(Op::BroadcastInDim { shape: shape.clone(), dimensions }, &[*operand])?[0];
            }
        }
        let op = match BinaryOp::from_name(&format!("chlo.{stem}")) {
            Some(op) => Op::Binary(op),
            None => decode(&format!("stablehlo.{stem}"), self.fields, self.types)?,
        };
        self.emit(op, &operands)
    }
}
