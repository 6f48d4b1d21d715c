//! Removes the ops that no result or effect depends on, and the private functions that nothing calls.
//! The signatures of functions and regions stay as they are.

use super::symbol_dce;
use super::walk::rewrite_bodies;
use crate::Result;
use crate::ir::{Builder, Program, Region, Rewriter, remove_dead_code};

pub(super) fn run(program: &Program) -> Result<Program> {
    let cleaned = rewrite_bodies(program, |body| {
        let mut body = body.clone();
        body.insts.iter_mut().flat_map(|inst| &mut inst.regions).for_each(drop_unused_captures);
        Ok(remove_dead_code(&body))
    })?;
    symbol_dce::run(&cleaned)
}

/// A capture that the region no longer reads must not keep its definition alive.
fn drop_unused_captures(region: &mut Region) {
    let (body, arguments) = (&region.body, region.arguments());
    let captured = &body.params[arguments.len()..];
    if captured.is_empty() {
        return;
    }
    let live = body.live_values();
    let (kept, captures): (Vec<_>, Vec<_>) = captured
        .iter()
        .copied()
        .zip(region.captures.iter().copied())
        .filter(|(param, _)| live[param.index()])
        .unzip();
    let (mut out, mut rewriter) = (Builder::default(), Rewriter::unbound(body));
    for old in [arguments, &kept] {
        rewriter.bind(old, &out.params(body.types(old)));
    }
    body.insts.iter().for_each(|inst| drop(rewriter.copy(&mut out, inst)));
    *region = Region { body: out.finish(&rewriter.results()).into(), captures };
}
