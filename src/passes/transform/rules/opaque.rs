//! Rules for ops with no known derivative or batched form, such as custom calls.

use super::*;

pub(super) struct Opaque;

impl Rules for Opaque {
    fn jvp(&self, cx: &mut Forward) -> Result<Tangents> {
        let detail = if let Op::CustomCall(call) = &cx.inst.op {
            format!(" {:?}", call.target)
        } else {
            String::new()
        };
        Err(cx.no_rule(&detail))
    }

    fn batch(&self, cx: &mut Batch) -> Result<Values> {
        cx.one_by_one()
    }
}
