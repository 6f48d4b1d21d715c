//! Gives the pass `physicalize` the rules of the dtypes that a module's text only names.

use super::FusibleDType;
use super::dtype::{Packed, apply_rule, with_whole_leaves};
use crate::frontend::common::*;
use crate::ir::*;
use crate::passes::{DTypeRules, PackedOp, replace_ops};
use crate::{Module, zeros};

impl Module {
    /// The module, with `dtype` standing for each fusible dtype of its name, so that `physicalize` can apply its rules.
    /// The dtypes of [`kernels`](crate::kernels) need no such call.
    pub fn with_fusible_dtype(&self, dtype: impl FusibleDType) -> Result<Self> {
        with_rules(&self.program, &[Arc::new(dtype)]).map(|program| self.rewritten(program))
    }
}

pub(crate) fn with_rules(program: &Program, dtypes: &[Arc<dyn FusibleDType>]) -> Result<Program> {
    let named = |packing: &Packing| dtypes.iter().find(|dtype| *dtype.name() == *packing.dtype);
    let is_named = |inst: &Inst| matches!(&inst.op, Op::Pack(packing) if named(packing).is_some());
    replace_ops(program, is_named, |out, rewriter, inst| {
        let Op::Pack(packing) = &inst.op else { return Ok(None) };
        let op = Op::Pack(Packing { rules: named(packing).map(rules), ..*packing.clone() }.into());
        Ok(Some(out.emit_with(op, &rewriter.all(&inst.operands), Vec::new())))
    })
}

fn rules(dtype: &Arc<dyn FusibleDType>) -> Handle {
    let dtype = dtype.clone();
    Handle::new(Arc::new(DTypeRules(Box::new(move |op| traced(&dtype, op)))))
}

fn traced(dtype: &Arc<dyn FusibleDType>, op: &PackedOp) -> Result<Body> {
    let like = |ty: &TensorType| zeros(&ty.shape[..], ty.dtype);
    let apply = |inputs: Vec<Array>| -> Result<Vec<Array>> {
        let mut inputs = inputs.into_iter();
        let operand = |parts: &Option<usize>| match parts {
            Some(count) => Some(Packed::array(dtype.clone(), inputs.by_ref().take(*count).collect())),
            None => inputs.next(),
        };
        let operands = op.parts.iter().filter_map(operand).collect();
        let closure = |region: &Region| Closure {
            body: region.body.clone(),
            captures: inputs.by_ref().take(region.captures.len()).collect(),
        };
        let results = apply_rule(op.op, operands, &op.regions.iter().map(closure).collect_vec())?;
        with_whole_leaves(|| results.leaves()).iter().map(as_value).collect()
    };
    let apply = |inputs| apply(inputs).unwrap_or_else(|error| vec![poison(error)]);
    let Closure { body, captures } =
        trace_at(op.location, &op.inputs.iter().map(like).collect_vec(), apply)?.1;
    let mut b = Builder::default();
    let mut arguments = b.params(op.inputs.iter().cloned().map(Type::from));
    for capture in &captures {
        arguments.push(b.constant(capture.tensor()?.clone()));
    }
    let results = b.inline(&body, &arguments);
    Ok(b.finish(&results))
}

fn as_value(result: &Array) -> Result<Array> {
    let Some(packed) = result.packed() else { return Ok(result.clone()) };
    let packing = Packing { rules: Some(rules(&packed.dtype)), ..packed.packing(vec![result.ty()?.clone()]) };
    Ok(emit_with(Op::Pack(packing.into()), &packed.parts, &[])?.remove(0))
}
