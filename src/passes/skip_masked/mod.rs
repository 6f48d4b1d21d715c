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
mod window;

use self::attention::Attention;
use self::window::Window;
use super::Context;
use super::walk::rewrite_bodies;
use crate::common::*;
use crate::explain;
use crate::ir::*;

pub(super) fn run(program: &Program, Context { machine, bounds, .. }: &Context) -> Result<Program> {
    let mut first_symbol = bounds.len();
    program.find(|inst| {
        if let Op::Bounded(Bounded::Measure { symbol, .. }) = &inst.op {
            first_symbol = first_symbol.max(symbol.as_symbol().map_or(0, |number| number + 1));
        }
        false
    });
    // A symbol has one range throughout a function, so each count of keys has its own.
    let mut windows = FxHashMap::<usize, Window>::default();
    let is_exp = |inst: &Inst| matches!(inst.op, Op::Unary(UnaryOp::Exp));
    rewrite_bodies(program, is_exp, |body| {
        let (readers, is_variable) = (body.live_readers(), depends_on_params(body));
        let rewritten = body.rewrite(|out, rewriter, inst| {
            let Some(attention) = Attention::of(body, inst) else { return Ok(None) };
            let (keys, scores) = (attention.keys, body.tensor(attention.softmax.scores).len());
            let distinct = attention.mask.distinct_shape(body);
            // An encoder's padding mostly hides little, and code for a static count of keys is faster.
            let is_padding = attention.queries >= machine.block_rows / 2
                && distinct.iter().product::<usize>() < keys * (machine.block_rows / 4);
            let conditions = [
                (keys >= machine.masked_keys && scores >= machine.masked_scores, "it has too few scores"),
                (is_variable[attention.mask.value.index()], "its mask is the same in every call"),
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
            let symbol = first_symbol + 2 * windows.len();
            let window =
                windows.entry(keys).or_insert_with(|| Window::new(keys, machine.masked_block, symbol));
            let ((narrow, leaves), (plain, _)) =
                (attention.within(Some(window), &readers), attention.within(None, &readers));
            let mask = out.slice(rewriter.get(attention.mask.value), &vec![0; distinct.len()], &distinct);
            let visible = window.visible(out, mask, &attention);
            window.attend(out, visible, [&narrow, &plain], &rewriter.all(&leaves)).map(Some)
        });
        rewritten.map(remove_dead_code)
    })
}

fn depends_on_params(body: &Body) -> Vec<bool> {
    let mut depends = vec![false; body.value_count()];
    body.params.iter().for_each(|param| depends[param.index()] = true);
    for inst in &body.insts {
        let any = inst.inputs().any(|input| depends[input.index()]);
        inst.results.iter().for_each(|result| depends[result.index()] = any);
    }
    depends
}
