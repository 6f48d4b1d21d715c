//! Gives the pass `physicalize` the rules of a fusible dtype, as bodies.

use super::dtype::{Packed, with_whole_leaves};
use super::packing::as_value;
use super::{FusibleDType, Operation};
use crate::frontend::common::*;
use crate::ir::*;
use crate::passes::{DTypeRules, PackedOp, no_rule, replace_ops};
use crate::{Module, placeholder};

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
        let op = Op::Pack(Packing { rules: named(packing).map(rules_of), ..*packing.clone() }.into());
        Ok(Some(out.emit_with(op, &rewriter.all(&inst.operands), Vec::new())))
    })
}

pub(super) fn rules_of(dtype: &Arc<dyn FusibleDType>) -> Handle {
    Handle::new(Arc::new(DTypeRules { dtype: Handle::new(Arc::new(dtype.clone())), apply: traced }))
}

pub(super) fn dtype_of(rules: &DTypeRules) -> Arc<dyn FusibleDType> {
    rules.dtype.get::<Arc<dyn FusibleDType>>().expect("`rules_of` made them").clone()
}

fn traced(rules: &DTypeRules, op: &PackedOp) -> Result<Body> {
    let dtype = dtype_of(rules);
    let like = |ty: &TensorType| placeholder(&ty.shape[..], ty.dtype);
    let apply = |inputs: Vec<Array>| -> Result<Vec<Array>> {
        let mut inputs = inputs.into_iter();
        let operand = |parts: &Option<usize>| match parts {
            Some(count) => Some(Packed::array(dtype.clone(), inputs.by_ref().take(*count).collect())),
            None => inputs.next(),
        };
        let operands: Vec<Array> = op.parts.iter().filter_map(operand).collect();
        let closure = |region: &Region| Closure {
            body: region.body.clone(),
            captures: inputs.by_ref().take(region.captures.len()).collect(),
        };
        operands.iter().try_for_each(|operand| operand.ty().map(drop))?;
        let operation =
            Operation { op: op.op, operands, closures: &op.regions.iter().map(closure).collect_vec() };
        // A cast has no rule, so that no values are decoded unasked.
        let results = if matches!(op.op, Op::Convert(_)) { None } else { dtype.rule(&operation) };
        let results = results.filter(|results| !results.is_empty());
        let results = results.ok_or_else(|| no_rule(op.op.name(), &[&dtype.name()]))?;
        with_whole_leaves(|| results.leaves()).iter().map(as_value).collect()
    };
    let apply = |inputs| apply(inputs).unwrap_or_else(|error| vec![poison(error)]);
    let Closure { body, captures } =
        trace_at(op.location, &op.inputs.iter().map(like).collect_vec(), apply)?.1;
    let mut b = Builder::default();
    let mut arguments = b.params(op.inputs.iter().cloned().map(Type::from));
    for capture in &captures {
        let is_traced = || {
            let (dtype, op) = (dtype.name(), op.op.name());
            type_error!("the rule of {dtype:?} for {op} captures a traced array; make that one of the parts")
        };
        require!(!matches!(capture.repr, Repr::Traced(_)), is_traced());
        arguments.push(b.constant(capture.tensor()?.clone()));
    }
    let results = b.inline(&body, &arguments);
    Ok(b.finish(&results))
}
