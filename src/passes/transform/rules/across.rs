//! Collectives along the named axis of a `vmap`.
//!
//! Their second operand is the example's index in that batch. Only that `vmap` maps the index, which tells batching
//! whether to carry the op out or to pass it through. The ops exist only between tracing and batching, and are never
//! lowered.

use super::*;

#[derive(Clone, Copy)]
pub(crate) enum AcrossBatch {
    /// The sum of all the examples.
    Sum,
    /// All the examples, stacked.
    Stack,
}

impl AcrossBatch {
    fn target(self) -> &'static str {
        match self {
            Self::Sum => "tracelo.batch_sum",
            Self::Stack => "tracelo.batch_stack",
        }
    }

    pub(super) fn of(call: &CustomCall) -> Option<Self> {
        [Self::Sum, Self::Stack].into_iter().find(|it| it.target() == &*call.target)
    }

    pub fn emit(self, b: &mut Builder, x: Value, index: Value, size: usize) -> Value {
        let mut ty = b.tensor(x).clone();
        if let Self::Stack = self {
            ty.shape.insert(0, size);
        }
        b.emit(Op::CustomCall(CustomCall::pure(self.target(), vec![ty.into()]).into()), &[x, index])
    }
}

pub(super) fn transpose(cx: &mut Backward, op: AcrossBatch) -> Result<()> {
    let index = cx.constant(1)?;
    cx.pull_back(|b, cotangent, _| {
        let total = AcrossBatch::Sum.emit(b, cotangent, index, 0);
        if let AcrossBatch::Stack = op { read_row(b, total, index) } else { total }
    })
}

pub(super) fn batch(cx: &mut Batch, op: AcrossBatch) -> Result<Values> {
    let (x, b) = (cx.input(0), &mut *cx.b);
    let batched = match (op, cx.mapped[1]) {
        (AcrossBatch::Sum, true) => b.sum(x, &[0]),
        (AcrossBatch::Stack, true) => x,
        (AcrossBatch::Sum, false) => op.emit(b, x, cx.x[1], 0),
        (AcrossBatch::Stack, false) => {
            let stacked = op.emit(b, x, cx.x[1], cx.source.shape(cx.inst.results[0])[0]);
            b.transpose(stacked, &[1, 0].into_iter().chain(2..b.shape(stacked).len()).collect_vec())
        }
    };
    Ok(batched.into())
}
