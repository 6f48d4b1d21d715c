//! Visits each body of a program once.

use crate::common::*;
use crate::explain;
use crate::ir::*;

/// Rewrites every body, innermost first, so `rule` sees only regions and callees that it has finished.
pub(super) fn rewrite_bodies(
    program: &Program,
    mut rule: impl FnMut(&Body) -> Result<Body>,
) -> Result<Program> {
    let (mut program, mut done) = (program.clone(), BodyCache::default());
    for function in &mut program.functions {
        function.body = rewrite_body(&function.body, &mut rule, &mut done)?;
    }
    Ok(program)
}

/// Offers `rule` each instruction that `is_wanted`, as [`Body::rewrite`] does. If there is none, no body is copied.
pub(crate) fn replace_ops(
    program: &Program,
    is_wanted: impl Fn(&Inst) -> bool,
    mut rule: impl FnMut(&mut Builder, &mut Rewriter, &Inst) -> Result<Option<Values>>,
) -> Result<Program> {
    if program.find(&is_wanted).is_none() {
        return Ok(program.clone());
    }
    rewrite_bodies(program, |body| {
        body.rewrite(|out, rewriter, inst| {
            let results = if is_wanted(inst) { rule(out, rewriter, inst)? } else { None };
            Ok(results
                .inspect(|_| explain::applied(&inst.location, format_args!("rewrote {}", inst.op.name()))))
        })
    })
}

fn rewrite_body(
    body: &Arc<Body>,
    rule: &mut impl FnMut(&Body) -> Result<Body>,
    done: &mut BodyCache<Arc<Body>>,
) -> Result<Arc<Body>> {
    if let Some(known) = done.get(body) {
        return Ok(known.clone());
    }
    let mut updated = Body::clone(body);
    for region in updated.insts.iter_mut().flat_map(|inst| &mut inst.regions) {
        region.body = rewrite_body(&region.body, rule, done)?;
    }
    let rewritten = Arc::new(rule(&updated)?);
    done.insert(body, rewritten.clone());
    Ok(rewritten)
}
