//! Writes the loops that run a block's code on each block of rows, and put the exits together.

use crate::common::*;
use crate::ir::*;

#[derive(Clone, Copy)]
pub(super) struct Blocks<'a> {
    /// The code for one block, which takes its first row and the captures, and gives a block of each exit.
    pub block: &'a Body,
    /// The rows of a block.
    pub size: usize,
    /// Each exit's axis of rows. An exit that has none is a sum over the blocks.
    pub axes: &'a [Option<usize>],
    pub longest_chain: usize,
}

impl Blocks<'_> {
    /// Adds the block that begins at row `start` to `wholes`, the exits so far.
    pub fn emit_one(&self, b: &mut Builder, start: Value, wholes: &[Value], captures: &[Value]) -> Values {
        let (parts, zero) = (b.inline(self.block, &[&[start], captures].concat()), b.full_like(start, 0.0));
        let place = |((&whole, part), axis): ((&Value, Value), &Option<usize>)| match *axis {
            Some(axis) => {
                let starts = (0..b.shape(whole).len()).map(|it| if it == axis { start } else { zero });
                b.emit(Op::DynamicUpdateSlice, &[whole, part].into_iter().chain(starts).collect_vec())
            }
            None => b.binary(BinaryOp::Add, whole, part),
        };
        wholes.iter().zip(parts).zip(self.axes).map(place).collect()
    }

    /// Adds `count` blocks from row `start` to the exits. Where many blocks are summed, the loop is over runs of them,
    /// each of which is summed by itself first.
    pub fn emit(
        &self,
        b: &mut Builder,
        start: Value,
        count: usize,
        wholes: &[Value],
        captures: &[Value],
    ) -> Result<Values> {
        let is_long_sum = self.axes.contains(&None) && count > 4 * self.longest_chain;
        let run = if is_long_sum { self.longest_chain.pow((count - 1).ilog(self.longest_chain)) } else { 1 };
        let offset = |b: &mut Builder, start: Value, runs: Value| {
            let (runs, rows) = (b.convert(runs, DType::I64), b.scalar(DType::I64, (run * self.size) as f64));
            let rows = b.binary(BinaryOp::Mul, runs, rows);
            b.binary(BinaryOp::Add, start, rows)
        };
        let wholes =
            repeat(b, count / run, wholes, &[&[start], captures].concat(), |b, iteration, wholes, given| {
                let start = offset(b, given[0], iteration);
                match run {
                    1 => Ok(self.emit_one(b, start, wholes, &given[1..])),
                    _ => self.emit_run(b, start, run, wholes, &given[1..]),
                }
            })?;
        if count.is_multiple_of(run) {
            return Ok(wholes);
        }
        let runs = b.scalar(DType::I64, (count / run) as f64);
        let start = offset(b, start, runs);
        self.emit_run(b, start, count % run, &wholes, captures)
    }

    /// [`Self::emit`] with the sums started from zero, and added to their totals at the end.
    fn emit_run(
        &self,
        b: &mut Builder,
        start: Value,
        count: usize,
        wholes: &[Value],
        captures: &[Value],
    ) -> Result<Values> {
        let exits = || wholes.iter().zip(self.axes).map(|(&whole, axis)| (whole, axis.is_none()));
        let fresh =
            exits().map(|(whole, is_sum)| if is_sum { b.full_like(whole, 0.0) } else { whole }).collect_vec();
        let parts = self.emit(b, start, count, &fresh, captures)?;
        let join = |((whole, is_sum), part)| if is_sum { b.binary(BinaryOp::Add, whole, part) } else { part };
        Ok(exits().zip(parts).map(join).collect())
    }
}
