//! Runs passes over [`Program`]s under MLIR's pass manager, beside MLIR's own.

use std::cell::RefCell;

use melior::ir::operation::OperationLike;
use melior::ir::r#type::TypeId;
use melior::ir::{BlockLike, OperationRef, RegionLike};
use melior::pass::{self, ExternalPass, PassManager, transform};

use super::mlir::{Lowered, internal, lower, raise};
use crate::ir::Program;
use crate::{Error, ErrorKind, Result};

/// A pass that the pass manager can run.
#[derive(Clone, Copy)]
pub(crate) struct Step {
    pub name: &'static str,
    pub summary: &'static str,
    action: Action,
}

#[derive(Clone, Copy)]
enum Action {
    Rewrite(fn(&Program) -> Result<Program>),
    Upstream(fn() -> pass::Pass),
}

impl Step {
    pub const fn new(
        name: &'static str,
        summary: &'static str,
        run: fn(&Program) -> Result<Program>,
    ) -> Self {
        Self { name, summary, action: Action::Rewrite(run) }
    }
}

/// MLIR's own passes that are sound on unregistered ops.
pub(crate) fn upstream_passes() -> [Step; 4] {
    let step = |name, summary, create| Step { name, summary, action: Action::Upstream(create) };
    [
        step("canonicalize", "MLIR's canonicalizer", transform::create_canonicalizer),
        step("sccp", "MLIR's sparse conditional constant propagation", transform::create_sccp),
        step("strip-debuginfo", "MLIR's removal of all locations", transform::create_strip_debug_info),
        step(
            "symbol-privatize",
            "MLIR's marking of all functions as private",
            transform::create_symbol_privatize,
        ),
    ]
}

/// MLIR tells kinds of pass apart by an aligned address.
static REWRITE_PASS: u64 = 0;

pub(super) fn run(lowered: &mut Lowered, steps: &[Step]) -> Result<()> {
    let failure = RefCell::new(None);
    let (outcome, diagnostic) = lowered.edit(|context, module| {
        let manager = PassManager::new(context);
        // MLIR's verifier cannot follow a call out of an unregistered op's region; raising verifies instead.
        manager.enable_verifier(false);
        for step in steps {
            manager.add_pass(match step.action {
                Action::Upstream(create) => create(),
                Action::Rewrite(rewrite) => {
                    let failure = &failure;
                    let run = move |module: OperationRef, pass: ExternalPass| {
                        if let Err(error) = rewrite_in_place(module, rewrite) {
                            failure.replace(Some(error));
                            pass.signal_failure();
                        }
                    };
                    let id = TypeId::create(&REWRITE_PASS);
                    pass::create_external(run, id, step.name, step.name, step.summary, "builtin.module", &[])
                }
            });
        }
        manager.run(module)
    });
    outcome.map_err(|_| {
        let upstream =
            || Error::new(ErrorKind::Unsupported, format!("a pass of MLIR's failed: {diagnostic}"));
        failure.take().unwrap_or_else(upstream)
    })
}

fn rewrite_in_place(module: OperationRef, rewrite: fn(&Program) -> Result<Program>) -> Result<()> {
    let context = module.context();
    // SAFETY: the context outlives the run of the pass manager, and so this call.
    let rewritten = lower(unsafe { context.to_ref() }, &rewrite(&raise(module)?)?)?;
    let (new, old) = (rewritten.as_operation(), module.region(0).map_err(internal)?.first_block());
    let old = old.expect("a module has one block");
    // SAFETY: functions refer to each other only by name, so each can be destroyed or moved on its own, and
    // no handle to one is used afterwards. Setting an attribute leaves all other handles valid.
    unsafe {
        while let Some(function) = old.first_operation() {
            mlir_sys::mlirOperationDestroy(function.to_raw());
        }
        while let Some(function) = rewritten.body().first_operation() {
            mlir_sys::mlirOperationRemoveFromParent(function.to_raw());
            mlir_sys::mlirBlockAppendOwnedOperation(old.to_raw(), function.to_raw());
        }
        for (name, value) in new.attributes() {
            let value = melior::ir::AttributeLike::to_raw(&value);
            mlir_sys::mlirOperationSetAttributeByName(module.to_raw(), name.as_string_ref().to_raw(), value);
        }
    }
    Ok(())
}
