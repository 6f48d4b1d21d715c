//! Has attention compute only with the keys that its mask shows to some query: the filled part of a cache, and what a causal
//! or a windowed mask leaves to a block of rows.
//!
//! ```mlir
//! %scores = select %mask, (dot_general %q, %k), -inf       %first, %count = the blocks of keys in which %mask holds
//! %out = dot_general (softmax %scores), %v            =>   %out = tracelo.measure %first { tracelo.measure %count { ... } }
//! ```
//!
//! A hidden key has a weight of exactly zero if its row has a score far above the one that the mask gives it. Each call checks
//! that, and otherwise takes the plain formula. So it does where the mask hides too little.

mod attention;
mod query_blocks;
mod window;

use std::cell::LazyCell;

use self::attention::{Attention, Tracked};
use self::query_blocks::QueryBlocks;
use self::window::{Window, number};
use super::Context;
use super::walk::rewrite_bodies;
use crate::common::*;
use crate::explain;
use crate::ir::*;
use crate::machine::MachineModel;

pub(super) fn run(program: &Program, Context { machine, bounds, .. }: &Context) -> Result<Program> {
    let mut first_symbol = bounds.len();
    program.find(|inst| {
        if let Op::Bounded(Bounded::Measure { symbol, .. }) = &inst.op {
            first_symbol = first_symbol.max(symbol.as_symbol().map_or(0, |number| number + 1));
        }
        false
    });
    // A symbol has one range throughout a function, so each pair of a count of keys and one of queries has its own three.
    let mut symbols = FxHashMap::<[usize; 2], usize>::default();
    let is_exp = |inst: &Inst| matches!(inst.op, Op::Unary(UnaryOp::Exp));
    rewrite_bodies(program, is_exp, |body| {
        let (readers, is_variable) =
            (LazyCell::new(|| body.live_readers()), LazyCell::new(|| body.variable_values()));
        let rewritten = body.rewrite(|out, rewriter, inst| {
            let Some(attention) = Attention::of(body, inst) else { return Ok(None) };
            let (keys, scores) = (attention.keys, body.tensor(attention.softmax.scores).len());
            let (distinct, queries) = (attention.mask.distinct_shape(body), attention.varying_queries());
            let is_static = |axis: &usize| attention.mask.varying.iter().all(|it| it.0 != *axis);
            let mask_rows =
                (0..distinct.len()).filter(is_static).map(|axis| distinct[axis]).product::<usize>()
                    / keys.max(1);
            // An encoder's padding mostly hides little, and code for all the keys is faster.
            let is_padding = queries.is_none()
                && attention.queries >= machine.masked_queries
                && mask_rows < machine.masked_queries / 2;
            let queries = queries.filter(|it| it.size.most() >= 2 * machine.block_rows);
            let conditions = [
                (keys >= machine.masked_keys && scores >= machine.masked_scores, "it has too few scores"),
                (
                    queries.is_some() || is_variable[attention.mask.value.index()],
                    "its mask is the same in every call",
                ),
                (!is_padding, "its many queries share one row of the mask"),
                (attention.is_private(&readers), "something else reads its scores or its weights"),
            ];
            if !explain::all_hold(
                &inst.location,
                "attention computes the keys that its mask hides",
                conditions,
            ) {
                return Ok(None);
            }
            explain::applied(&inst.location, "attention skips the keys that its mask hides");
            let next = first_symbol + 3 * symbols.len();
            let symbol =
                *symbols.entry([keys, queries.as_ref().map_or(0, |it| it.size.most())]).or_insert(next);
            let blocks = queries.map(|it| QueryBlocks::new(it, machine.block_rows, symbol));
            let window = Window::new(&attention, machine.masked_block, symbol + 1);
            let mask = out.slice(rewriter.get(attention.mask.value), &vec![0; distinct.len()], &distinct);
            Skipping { attention, window, blocks, readers: &readers }
                .emit(out, rewriter, mask, machine)
                .map(Some)
        });
        rewritten.map(remove_dead_code)
    })
}

struct Skipping<'a> {
    attention: Attention<'a>,
    window: Window,
    blocks: Option<QueryBlocks>,
    readers: &'a [usize],
}

impl Skipping<'_> {
    /// Emits the product, given the mask without its repetitions.
    fn emit(
        &self,
        b: &mut Builder,
        rewriter: &Rewriter,
        mask: Value,
        machine: &MachineModel,
    ) -> Result<Values> {
        let Self { attention, window, blocks, readers } = self;
        let queries = blocks.as_ref().map(|it| (&it.queries, &it.run));
        let (narrow, leaves) = attention.within(Some(&window.run()), queries, readers);
        let wide = attention.within(None, queries, readers).0;
        let of_block = |b: &mut Builder, captured: &[Value]| {
            let mut mask = Tracked { value: captured[0], ..attention.mask.clone() };
            if let Some((queries, run)) = queries {
                (mask.value, mask.varying) =
                    (run.shifted(b, mask.value, queries.in_mask), run.among(&mask.varying, queries.in_mask));
            }
            let visible = window.visible(b, mask, attention.hiding);
            window.attend(b, visible, [&narrow, &wide], &captured[1..])
        };
        let skipping = |b: &mut Builder, captured: &[Value]| match blocks {
            Some(blocks) => blocks.emit(b, narrow.tensor(narrow.results[0]), captured, of_block),
            None => of_block(b, captured),
        };
        let captures = [&[mask], &rewriter.all(&leaves)[..]].concat();
        if !attention.softmax.length.varies() {
            return skipping(b, &captures);
        }
        // Whether there are enough keys to pay for the search is known only in the call.
        let (plain, leaves) = attention.within(None, None, readers);
        let is_long = number(b, attention.softmax.length.reaches(machine.masked_keys));
        let is_long = b.convert(is_long, DType::Bool);
        let long = region(b, Vec::new(), &captures, |b, _, captured| skipping(b, captured))?;
        let short = region(b, Vec::new(), &rewriter.all(&leaves), |b, _, leaves| {
            Ok(b.inline(&plain, leaves)[0].into())
        })?;
        Ok(b.emit_with(Op::If, &[is_long], vec![long, short]))
    }
}
