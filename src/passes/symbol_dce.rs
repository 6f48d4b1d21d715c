//! Drops the private functions that no public one reaches, by a call or by a symbol in an attribute.
//!
//! ```mlir
//! func.func public @main() { call @called() }          func.func public @main() { call @called() }
//! func.func private @called() { ... }            =>    func.func private @called() { ... }
//! func.func private @unused() { ... }
//! ```
//!
//! MLIR's pass of this name cannot be used, because it gives up on a module in which an unregistered op has a region.

use crate::common::*;
use crate::ir::*;

pub(super) fn run(program: &Program) -> Result<Program> {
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
    let mut program = program.clone();
    program.functions.retain(|function| reached.contains(&Arc::as_ptr(&function.body)));
    Ok(program)
}

fn leading_symbol(text: &str) -> &str {
    let name = match text.strip_prefix('"') {
        Some(quoted) => quoted.split('"').next(),
        None => text.split([',', ']', '}', '>', ' ']).next(),
    };
    name.unwrap_or_default()
}
