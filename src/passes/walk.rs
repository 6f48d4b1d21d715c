//! Visits each body of a program once.

use std::sync::Arc;

use crate::Result;
use crate::ir::{Body, BodyCache, Program};

/// Rewrites every body, innermost first, so `rule` sees only regions and callees that it has finished.
pub(crate) fn rewrite_bodies(
    program: &Program,
    mut rule: impl FnMut(&Body) -> Result<Body>,
) -> Result<Program> {
    let (mut program, mut done) = (program.clone(), BodyCache::default());
    for function in &mut program.functions {
        function.body = rewrite_body(&function.body, &mut rule, &mut done)?;
    }
    Ok(program)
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
