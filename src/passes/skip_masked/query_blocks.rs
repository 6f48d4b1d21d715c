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
    rows: usize,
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
            rows,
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
        // The loop fills whole blocks. So their place needs no symbol, and they are written outside the measure, in place.
        let (axis, rows) = (self.queries.in_product, self.rows);
        let [mut whole, mut part] = [0; 2].map(|_| self.queries.product.clone());
        (whole[axis], part[axis]) = (&self.count * rows, rows.into());
        let mut rounded = ty.clone();
        rounded.shape[axis] = whole[axis].capacity();
        let resized = |b: &mut Builder, x: &[Value], size: &Size, extent: usize| {
            let mut axes = vec![None; ty.rank()];
            axes[axis] = Some(Shift { offset: Size::ZERO, step: 1, size: size.clone(), extent });
            b.emit(Op::Bounded(Bounded::Shift { axes, is_neutral: false }), x)
        };
        let inits = [b.scalar(DType::I64, 0.0), b.full(&rounded, 0.0)];
        let goes_on = region(b, b.types(&inits), &[], |b, carry, _| {
            let count = number(b, self.count.clone());
            Ok(b.compare(Direction::Lt, carry[0], count).into())
        })?;
        let step = region(b, b.types(&inits), captures, |b, carry, captured| {
            let block = measure(b, &self.symbol, carry[0], captured, |b, captured| {
                let filled = [attend(b, captured)?[0], b.scalar(ty.dtype, 0.0)];
                Ok(resized(b, &filled, &self.run.size, rows).into())
            })?;
            let [zero, one, rows] = [0, 1, rows].map(|it| b.scalar(DType::I64, it as f64));
            let mut starts = vec![zero; ty.rank()];
            starts[axis] = b.binary(BinaryOp::Mul, carry[0], rows);
            let update = Op::Bounded(Bounded::Update { whole, part });
            let updated = b.emit(update, &[&[carry[1], block[0]], &starts[..]].concat());
            Ok([b.binary(BinaryOp::Add, carry[0], one), updated][..].into())
        })?;
        let all = b.emit_with(Op::While, &inits, vec![goes_on, step])[1];
        Ok(resized(b, &[all], &self.run.whole, ty.shape[axis]).into())
    }
}
