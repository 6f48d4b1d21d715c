//! What passes share: visiting each body once, and finding the functions in use.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::Result;
use crate::ir::{Attributes, Body, BodyCache, Program};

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

/// Drops the private functions that no public one reaches, by a call or by a symbol in an attribute.
pub(super) fn drop_unused_functions(mut program: Program) -> Program {
    let functions = &program.functions;
    let by_name: FxHashMap<&str, &Arc<Body>> = functions.iter().map(|it| (&*it.name, &it.body)).collect();
    let mentioned = |attributes: &Attributes| -> Vec<&Arc<Body>> {
        let symbols = attributes.iter().flat_map(|(_, text)| text.split('@').skip(1));
        symbols.filter_map(|rest| by_name.get(leading_symbol(rest)).copied()).collect()
    };
    let mut pending: Vec<_> = functions.iter().filter(|it| it.public).map(|it| &it.body).collect();
    pending.extend(mentioned(&program.attributes));
    let mut reached = FxHashSet::default();
    while let Some(body) = pending.pop() {
        if reached.insert(Arc::as_ptr(body)) {
            for inst in &body.insts {
                pending.extend(inst.regions.iter().map(|region| &region.body));
                pending.extend(mentioned(&inst.attributes));
            }
        }
    }
    program.functions.retain(|function| reached.contains(&Arc::as_ptr(&function.body)));
    program
}

fn leading_symbol(text: &str) -> &str {
    let name = match text.strip_prefix('"') {
        Some(quoted) => quoted.split('"').next(),
        None => text.split([',', ']', '}', '>', ' ']).next(),
    };
    name.unwrap_or_default()
}
