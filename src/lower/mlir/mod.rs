//! Programs as real MLIR modules, in which StableHLO's ops are unregistered ops. No MLIR handle leaves this folder, but
//! for those that a user's pass borrows.

mod build;
mod interner;

use std::cell::{Cell, RefCell};
use std::sync::Once;

use melior::Context;
use melior::diagnostic::DiagnosticSeverity;
use melior::dialect::DialectHandle;
use melior::ir::operation::{OperationLike, OperationPrintingFlags};
use melior::ir::{self as mlir, BlockLike};
use melior::pass::PassManager;

use self::interner::Interner;
pub(super) use self::interner::Meanings;
use super::mlir_pass::{Action, MlirPass};
use super::read::{Source, read_module};
use super::spelling::Mlir;
use super::symbols::Symbols;
use crate::common::*;
use crate::explain::phase;
use crate::ir::*;
use tracelo_runtime::error::{guarded, is_printable};

/// Builds the program as an MLIR module, has MLIR verify it, runs the passes on it, and reads it back op by op. What MLIR
/// cannot hold is kept beside it, except for the closures of `tracelo.*` ops.
pub(crate) fn through_mlir(program: &Program, passes: &[MlirPass]) -> Result<Program> {
    if passes.is_empty() {
        return round_trip(program, None);
    }
    // Each pass gets a module of its own, so none sees ops that break StableHLO's rules, which only our reader knows.
    passes.iter().try_fold(program.clone(), |program, pass| round_trip(&program, Some(pass)))
}

fn round_trip(program: &Program, pass: Option<&MlirPass>) -> Result<Program> {
    let purpose = match pass.map(|pass| &pass.0) {
        None => Purpose::Reading,
        Some(Action::Closure(_)) => Purpose::Closure,
        Some(Action::Pipeline(_)) => Purpose::Pipeline,
    };
    let read = with_module(program, purpose, |built| {
        let Some(pass) = pass else { return built.read() };
        phase("mlir-passes", || built.run(pass))?;
        built.read().map_err(|error| error.within(&format!("the module is invalid after {pass}")))
    })?;
    Ok(Program { bindings: program.bindings.clone(), interface: program.interface.clone(), ..read })
}

pub(crate) fn bytecode(program: &Program) -> Result<Vec<u8>> {
    with_module(program, Purpose::Writing, |built| Ok(built.module.as_operation().write_bytecode()))
}

pub(crate) fn generic_text(program: &Program, locations: bool) -> Result<String> {
    let flags = OperationPrintingFlags::new()
        .print_generic_operation_form()
        .use_local_scope()
        .enable_debug_info(locations, false);
    booleans_as_lists(&with_module(program, Purpose::Writing, |built| {
        built.module.as_operation().to_string_with_flags(flags).map_err(mlir_failure)
    })?)
}

/// What a module is built for, which decides the form of its weights and of its regions.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    /// Weights are copied into dense attributes, which every reader of text or bytecode takes.
    Writing,
    /// Weights are resources without data, since compiling may have freed the originals.
    Reading,
    /// Weights are resources that point at our memory.
    Closure,
    /// Weights are as for a closure, and an op with one region gets a second, empty one. MLIR takes an unregistered op with
    /// exactly one for a table of symbols, at which `symbol-dce` gives up and `inline` crashes.
    Pipeline,
}

/// A module, with what it was made from.
struct Built<'c, 'p> {
    context: &'c Context,
    module: mlir::Module<'c>,
    symbols: &'p Symbols,
    meanings: Meanings<'p>,
    /// The first error that MLIR has reported, and the address of its location.
    reported: &'p RefCell<Option<(String, usize)>>,
}

/// A context frees nothing that it has interned until it is dropped, so it is not used again once it holds this much.
const MOST_INTERNED_BYTES: usize = 1 << 20;

thread_local! {
    /// A context to use again, and the bytes that it holds. Making one takes as long as compiling a small program does.
    static SPARE_CONTEXT: Cell<Option<(Context, usize)>> = const { Cell::new(None) };
}

fn new_context() -> Context {
    let context = Context::new_with_threading(false);
    context.set_allow_unregistered_dialects(true);
    DialectHandle::func().load_dialect(&context);
    context
}

/// Builds the program as a module, which is gone once `lend` has returned.
fn with_module<T>(
    program: &Program,
    purpose: Purpose,
    lend: impl FnOnce(&mut Built) -> Result<T>,
) -> Result<T> {
    let build = || {
        // The context points into these two, so they are declared first, and dropped last.
        let (reported, mut lent_weights) = (RefCell::new(None), Vec::new());
        // A pass may change its context, and a lent weight must not be reachable later.
        let may_share = purpose == Purpose::Reading;
        let spare = may_share.then(|| SPARE_CONTEXT.try_with(Cell::take).ok()?).flatten();
        let (context, mut held) = spare.unwrap_or_else(|| (new_context(), 0));
        let handler = context.attach_diagnostic_handler(|diagnostic| {
            let is_error = matches!(diagnostic.severity(), DiagnosticSeverity::Error);
            if is_error {
                let place = diagnostic.location().to_raw().ptr.addr();
                reported.borrow_mut().get_or_insert_with(|| (diagnostic.to_string(), place));
            }
            is_error
        });
        let outcome = {
            let symbols = Symbols::of(program)?;
            let mut interner = Interner::new(&context, purpose, &mut lent_weights);
            let module = build::module(&mut interner, program, &symbols)?;
            held += interner.bytes();
            let meanings = interner.meanings;
            lend(&mut Built { context: &context, module, symbols: &symbols, meanings, reported: &reported })
        };
        if may_share && held < MOST_INTERNED_BYTES {
            context.detach_diagnostic_handler(handler);
            // A thread that is ending keeps none.
            _ = SPARE_CONTEXT.try_with(|spare| spare.set(Some((context, held))));
        }
        outcome
    };
    // MLIR and our reader both recurse over regions.
    stacker::maybe_grow(4 << 20, 16 << 20, || phase("build-mlir", build))
}

impl Built<'_, '_> {
    /// MLIR verifies each function alone, and the reader matches calls with their callees. For the reason that
    /// [`Purpose::Pipeline`] gives, MLIR would reject every call inside a `reduce`.
    fn read(&self) -> Result<Program> {
        self.reported.take();
        let mut all = std::iter::successors(self.module.body().first_operation(), |op| op.next_in_block());
        require!(phase("verify-mlir", || all.all(|op| op.verify())), self.failure(ErrorKind::Type));
        phase("read-mlir", || read_module(&self.module, &self.meanings, &self.symbols.meshes))
    }

    fn run(&mut self, pass: &MlirPass) -> Result<()> {
        let text = match &pass.0 {
            Action::Pipeline(text) => text,
            Action::Closure(rewrite) => {
                return guarded(ErrorKind::Callback, format_args!("{pass}"), || {
                    rewrite(self.context, &mut self.module)
                        .map_err(|error| error!(Callback, "{pass} failed: {error}").caused_by(error))
                });
            }
        };
        // MLIR's other passes work on dialects that no module of ours has, and would all be linked into every program.
        static REGISTERED: Once = Once::new();
        // SAFETY: this only fills MLIR's table of passes, and `Once` keeps two threads from doing so together.
        REGISTERED.call_once(|| unsafe { mlir_sys::mlirRegisterTransformsPasses() });
        let manager = PassManager::new(self.context);
        melior::utility::parse_pass_pipeline(manager.as_operation_pass_manager(), text).map_err(|error| {
            let melior::Error::ParsePassPipeline(why) = error else { return mlir_failure(error) };
            invalid!("cannot read {pass}: {}", printable(why.lines().next().unwrap_or_default()))
        })?;
        let outcome = manager.run(&mut self.module);
        outcome.map_err(|_| self.failure(ErrorKind::InvalidArgument).within(&format!("{pass} failed")))
    }

    fn failure(&self, kind: ErrorKind) -> Error {
        let (message, place) = self.reported.take().unwrap_or_else(|| ("MLIR gives no reason".into(), 0));
        let location = self.meanings.locations.get(&place).unwrap_or(&Location::Unknown);
        Error::new(kind, printable(&message)).at(location)
    }
}

/// MLIR's messages quote the user's text as it is.
fn printable(message: &str) -> String {
    message.replace(|c| !is_printable(c), " ")
}

/// Rewrites hexadecimal boolean constants as lists, which every version of MLIR reads. MLIR 22 packs large ones into
/// bits, and later versions reject that.
fn booleans_as_lists(text: &str) -> Result<String> {
    const HEX: &str = "dense<\"0x";
    let (mut out, mut rest) = (String::new(), text);
    while let Some(start) = rest.find(HEX) {
        // The first `>` closes the digits, and the second the type.
        let end = start + rest[start..].match_indices('>').nth(1).map_or(HEX.len(), |(at, _)| at + 1);
        if rest[..end].ends_with("xi1>") {
            let literal = Source::new("<lowered>", &rest.as_bytes()[start..end]).read_literal()?;
            out.extend([&rest[..start], &Mlir(&literal).to_string()]);
        } else {
            out.push_str(&rest[..end]);
        }
        rest = &rest[end..];
    }
    Ok(out + rest.trim_end() + "\n")
}

pub(super) fn mlir_failure(error: melior::Error) -> Error {
    internal!("MLIR failed: {error}")
}
