//! Runs an op that was called outside any trace: a small one in the interpreter, a large one as cached native code.

use std::sync::LazyLock;

use super::Executable;
use crate::channels::Environment;
use crate::frontend::common::*;
use crate::ir::*;
use crate::passes::{Pass, run_on_body};
use crate::runtime::device::Placement;
use crate::runtime::{CompileOptions, with_slots};
use crate::settings::Settings;
use crate::{Engine, interpret};

/// Interpreting this many element operations takes about a hundredth of the time that compiling does.
const MOST_INTERPRETED_WORK: usize = 20_000;
const MOST_KERNELS: usize = 1024;

type Key = (Structure, Placement);

static KERNELS: LazyLock<Mutex<FxHashMap<Key, Arc<Executable>>>> = LazyLock::new(Mutex::default);

pub(super) fn run(Closure { body, captures }: Closure) -> Result<Vec<Array>> {
    Settings::check()?;
    // What a dtype's rule does decides how much work there is, and which kernel serves.
    let is_packed = body.find_op(|op| matches!(op, Op::Pack(_))).is_some();
    let body = if is_packed { run_on_body(&[Pass::Physicalize], &body)? } else { body };
    let placement = Placement::of(&body, captures.iter().map(|it| it.commitment().cloned()).collect())?;
    let engine = if work(&body) <= MOST_INTERPRETED_WORK { Engine::Interpreter } else { Engine::Jit };
    if Settings::get().debug_nans {
        // This bypasses the cache, which would blame the line that first ran the same ops.
        return compile(&body, &placement, engine)?.call(captures);
    }
    if engine == Engine::Jit || !placement.is_default() {
        // Each call has new closures, which the cache must neither tell apart nor keep alive.
        let (body, closures) = with_slots(body, engine)?;
        return kernel((Structure(body), placement), engine)?.call_with(captures, &closures);
    }
    let _effects = body.has_effects().then(super::callback::Dispatched::in_order).transpose()?;
    let is_plain = |it: &Inst| it.regions.is_empty() && !matches!(it.op, Op::CustomCall(_));
    let passes =
        [Pass::InlineFusibles, Pass::WidenAccumulators, Pass::ExpandCustomCalls, Pass::BindCallbacks];
    let body = if body.insts.iter().all(is_plain) { body } else { run_on_body(&passes, &body)? };
    let arguments = captures.into_iter().map(Array::into_tensor).try_collect()?;
    let results = interpret::run_flat(&body, arguments, &Environment::default())?;
    Ok(results.into_iter().map(Array::from_tensor).collect())
}

fn compile(body: &Arc<Body>, placement: &Placement, engine: Engine) -> Result<Executable> {
    Executable::placed(
        &placement.program(body),
        placement,
        &CompileOptions { engine, ..Default::default() }.without_mlir(),
    )
}

fn kernel(key: Key, engine: Engine) -> Result<Arc<Executable>> {
    if let Some(kernel) = KERNELS.lock().get(&key) {
        return Ok(kernel.clone());
    }
    let (Structure(body), placement) = &key;
    let kernel = Arc::new(compile(body, placement, engine)?);
    let mut kernels = KERNELS.lock();
    if kernels.len() == MOST_KERNELS {
        kernels.clear();
    }
    kernels.insert(key, kernel.clone());
    Ok(kernel)
}

/// Roughly how many element operations the interpreter would make.
fn work(body: &Body) -> usize {
    let cost = |inst: &Inst| {
        let len = |value| body.ty(value).as_tensor().map_or(0, |ty| ty.len());
        let written = inst.results.iter().map(|&result| len(result)).fold(1, usize::max);
        let read = inst.operands.first().map_or(0, |&operand| len(operand));
        match &inst.op {
            Op::Reshape { .. } => 1,
            Op::While => usize::MAX,
            Op::If | Op::Case | Op::Call { .. } | Op::Derivative(_) | Op::Manual(_) | Op::Fusible(_) => {
                inst.regions.iter().map(|region| work(&region.body)).fold(1, usize::max)
            }
            // Products are the one thing that the interpreter does in vectors.
            Op::DotGeneral(_) => {
                (written.saturating_mul(body.product_depth(inst)) / 16).max(read).max(len(inst.operands[1]))
            }
            Op::Cholesky { .. } | Op::TriangularSolve { .. } | Op::Linalg(_) => {
                written.max(read).saturating_mul(read.isqrt() / 8 + 1)
            }
            Op::Convolution(_) => written.saturating_mul(body.product_depth(inst)),
            Op::ReduceWindow(window) | Op::SelectAndScatter(window) => {
                window.iter().fold(written, |work, axis| work.saturating_mul(axis.size))
            }
            Op::Slice { .. } | Op::DynamicSlice { .. } | Op::Gather { .. } => written,
            _ => inst.operands.iter().map(|&operand| len(operand)).fold(written, usize::max),
        }
    };
    body.insts.iter().map(cost).fold(0, usize::saturating_add)
}
