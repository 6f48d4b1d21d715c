//! Rules for calls into Rust.

use super::*;

pub(super) fn jvp(cx: &mut Forward, callback: &Callback) -> Result<Tangents> {
    Err(match callback.kind {
        CallbackKind::Pure => cx.no_rule(", a pure callback"),
        CallbackKind::Io | CallbackKind::Debug => unsupported!(
            "cannot differentiate an io callback; give it its operands through `stop_gradient`, or use a debug callback"
        ),
    })
}

pub(super) fn batch(cx: &mut Batch, callback: &Callback) -> Result<Values> {
    let method = match (callback.kind, callback.batching) {
        (CallbackKind::Pure, None) => {
            return Err(unsupported!("vmap cannot map a pure callback that has no `vmap_method`"));
        }
        (CallbackKind::Pure, Some(method)) if method != Batching::Sequential => method,
        _ => return cx.one_by_one(),
    };
    let inputs = 0..cx.x.len();
    let operand = |input: usize| match method {
        Batching::ExpandDims if !cx.mapped[input] => {
            cx.b.reshape(cx.x[input], &prefixed(1, cx.b.shape(cx.x[input])))
        }
        _ => cx.input(input),
    };
    let operands: Values = inputs.map(operand).collect();
    let stacked = |ty: &TensorType| TensorType { dtype: ty.dtype, shape: prefixed(cx.size, &ty.shape) };
    let callback = Callback { results: callback.results.iter().map(stacked).collect(), ..callback.clone() };
    Ok(cx.b.try_emit(Op::Callback(callback.into()), &operands, Vec::new())?)
}
