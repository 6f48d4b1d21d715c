//! Rules for hand-written kernels.

use super::super::forward::jvp;
use super::super::loops::prefixed;
use super::control::batched;
use super::*;
use crate::ir::{Dims, Fusible};

impl Rules for &Fusible {
    fn jvp(&self, cx: &mut Forward) -> Result<Tangents> {
        let body = &cx.regions[0].body;
        let (results, tangents) = jvp(cx.b, body, (&cx.x, &cx.dx), &body.results, cx.mode)?;
        cx.y = Some(results);
        Ok(tangents)
    }

    fn batch(&self, cx: &mut Batch) -> Result<Values> {
        let count = cx.inst.operands.len();
        if cx.size == 1 && !cx.mapped[count..].contains(&true) {
            let plain = |(&x, &old): (&Value, &Value)| cx.b.reshape(x, &Dims::from(cx.source.shape(old)));
            let operands: Values = cx.x.iter().zip(&cx.inst.operands).map(plain).collect();
            let results = cx.b.emit_with(cx.inst.op.clone(), &operands, cx.regions.clone());
            return Ok(results.into_iter().map(|y| cx.b.reshape(y, &prefixed(1, cx.b.shape(y)))).collect());
        }
        // The closure is written for one element, so only its trace can follow.
        let region = batched(cx, &cx.regions[0], &cx.mapped[..count], &vec![false; cx.inst.results.len()])?;
        let op = Op::Fusible(Fusible { kernel: None, ..Fusible::clone(self) }.into());
        Ok(cx.b.emit_with(op, &cx.x[..count], vec![region]))
    }
}
