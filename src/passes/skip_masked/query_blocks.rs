//! A loop over blocks of queries whose count varies, so that each block can skip the keys that are hidden from it. Where extents
//! are static, `block-rows` has made that loop already.

use super::attention::Queries;
use super::window::{Run, measure, number};
use crate::common::*;
use crate::ir::*;

pub(super) struct QueryBlocks {
    pub queries: Queries,
    pub run: Run,
    /// The symbol for a block's number, and the count of blocks.
    symbol: Size,
    count: Size,
}

impl QueryBlocks {
    /// There must be room for more than one block of `rows`.
    pub fn new(queries: Queries, rows: usize, symbol: usize) -> Self {
        let (whole, count) = (queries.size.clone(), queries.size.div_ceil(rows as i64));
        let symbol = Size::symbol(symbol, "block", (0, count.most() as i64 - 1));
        let start = &symbol * rows;
        Self {
            queries,
            run: Run { size: (&whole - &start).at_most(rows).at_least(0), start, whole },
            symbol,
            count,
        }
    }

    /// Emits the loop, which gives a product of type `ty`. `attend` emits one block of that, from the captures.
    pub fn emit(
        &self,
        b: &mut Builder,
        ty: &TensorType,
        captures: &[Value],
        attend: impl FnOnce(&mut Builder, &[Value]) -> Result<Values>,
    ) -> Result<Values> {
        let (Queries { in_product, product: whole, .. }, inits) =
            (&self.queries, [b.scalar(DType::I64, 0.0), b.full(ty, 0.0)]);
        let goes_on = region(b, b.types(&inits), &[], |b, carry, _| {
            let count = number(b, self.count.clone());
            Ok(b.compare(Direction::Lt, carry[0], count).into())
        })?;
        let step = region(b, b.types(&inits), captures, |b, carry, captured| {
            let updated = measure(b, &self.symbol, carry[0], &[&carry[1..], captured].concat(), |b, all| {
                let (mut operands, mut part) = (vec![all[0], attend(b, &all[1..])?[0]], whole.clone());
                operands.resize(2 + ty.rank(), b.scalar(DType::I64, 0.0));
                (operands[2 + in_product], part[*in_product]) =
                    (number(b, self.run.start.clone()), self.run.size.clone());
                Ok(b.emit(Op::Bounded(Bounded::Update { whole: whole.clone(), part }), &operands).into())
            })?;
            let one = b.scalar(DType::I64, 1.0);
            Ok([b.binary(BinaryOp::Add, carry[0], one), updated[0]][..].into())
        })?;
        Ok(b.emit_with(Op::While, &inits, vec![goes_on, step])[1].into())
    }
}
