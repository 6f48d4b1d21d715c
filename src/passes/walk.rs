//! Visits each body of a program once.

use crate::common::*;
use crate::explain;
use crate::ir::*;

/// Replaces the body of each function by what `rewrite` makes of it.
pub(super) fn rewrite_functions(
    program: &Program,
    mut rewrite: impl FnMut(&Arc<Body>) -> Result<Arc<Body>>,
) -> Result<Program> {
    let mut program = program.clone();
    for function in &mut program.functions {
        function.body = rewrite(&function.body)?;
    }
    Ok(program)
}

/// Rewrites every body, innermost first, so `rule` sees only regions and callees that it has finished. A body stays as it
/// is unless it has an instruction that `is_wanted`, at any depth.
pub(super) fn rewrite_bodies(
    program: &Program,
    is_wanted: impl Fn(&Inst) -> bool,
    mut rule: impl FnMut(&Body) -> Result<Body>,
) -> Result<Program> {
    if program.find(&is_wanted).is_none() {
        return Ok(program.clone());
    }
    let mut done = BodyCache::default();
    rewrite_functions(program, |body| rewrite_body(body, &is_wanted, &mut rule, &mut done))
}

/// Offers `rule` each instruction that `is_wanted`, as [`Body::rewrite`] does.
pub(crate) fn replace_ops(
    program: &Program,
    is_wanted: impl Fn(&Inst) -> bool,
    mut rule: impl FnMut(&mut Builder, &mut Rewriter, &Inst) -> Result<Option<Values>>,
) -> Result<Program> {
    rewrite_bodies(program, &is_wanted, |body| {
        body.rewrite(|out, rewriter, inst| {
            let results = if is_wanted(inst) { rule(out, rewriter, inst)? } else { None };
            let name = inst.op.name();
            Ok(results.inspect(|_| explain::applied(&inst.location, format_args!("rewrote {name}"))))
        })
    })
}

fn rewrite_body(
    body: &Arc<Body>,
    is_wanted: &impl Fn(&Inst) -> bool,
    rule: &mut impl FnMut(&Body) -> Result<Body>,
    done: &mut BodyCache<Arc<Body>>,
) -> Result<Arc<Body>> {
    if let Some(known) = done.get(body) {
        return Ok(known.clone());
    }
    let mut updated = body.clone();
    for (position, inst) in body.insts.iter().enumerate() {
        for (index, region) in inst.regions.iter().enumerate() {
            let inner = rewrite_body(&region.body, is_wanted, rule, done)?;
            if !Arc::ptr_eq(&inner, &region.body) {
                Arc::make_mut(&mut updated).insts[position].regions[index].body = inner;
            }
        }
    }
    let is_untouched = Arc::ptr_eq(&updated, body) && !body.insts.iter().any(is_wanted);
    let rewritten = if is_untouched { updated } else { rule(&updated)?.into() };
    done.insert(body, rewritten.clone());
    Ok(rewritten)
}
