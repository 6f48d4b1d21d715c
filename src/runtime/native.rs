//! A plan with its code loaded, or with an emulation of that code until LLVM is worth waiting for.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use super::compilation::with_room;
use super::profile::{self, Labels, Sampler};
use crate::common::*;
use crate::compile::{self, External, Objects, PlanBuilder, Source, Target, TargetMachine};
use crate::explain::Explain;
use crate::ir::*;
use crate::settings::Settings;
use tracelo_runtime::execute::routines::Isa;
use tracelo_runtime::execute::{CallOut, Code, Executor};

pub(crate) struct Native {
    pub plan: PlanBuilder,
    /// The machine code. A function that starts without it has an emulation instead.
    compiled: OnceLock<(Code, Objects)>,
    emulation: Option<Emulation>,
    has_kept: AtomicBool,
    labels: OnceLock<Labels>,
}

struct Emulation {
    code: Code,
    /// How many more calls are emulated. The call that finds this at zero compiles.
    calls_left: AtomicUsize,
}

impl Native {
    pub fn compile(body: &Body, donated: &[usize], sizes: Option<&Sizes>, target: Target) -> Result<Self> {
        let plan = PlanBuilder::new(body, donated, sizes, target)?;
        let calls = plan.target.start.emulated_cycles.map(|all| all / plan.generated_cycles().max(1));
        // Without LLVM, there is nothing to wait for.
        let emulation = if cfg!(feature = "jit") { calls } else { Some(usize::MAX) }
            .filter(|&calls| calls > 0)
            .map(|calls| Emulation {
                code: Source::new(&plan).emulated(plan.target.isa != Isa::Sse2),
                calls_left: calls.into(),
            });
        let compiled = if emulation.is_some() { OnceLock::new() } else { load(&plan, Source::new)?.into() };
        Ok(Self { plan, compiled, emulation, has_kept: false.into(), labels: OnceLock::new() })
    }

    /// Returns the executor for one call.
    pub fn executor<'a>(&'a self, call_out: CallOut<'a>) -> Result<Executor<'a>> {
        let code = match (self.compiled.get(), &self.emulation) {
            (Some(compiled), _) => &compiled.0,
            // The count wraps around, so calls on other threads go on emulating while one compiles.
            (None, Some(it)) if it.calls_left.fetch_sub(1, Relaxed) != 0 => &it.code,
            (None, _) => {
                let explain = Explain { remarks: false, time_passes: Settings::get().time_passes };
                let compiled = explain.report("the kernels of a function that was emulated", || {
                    load(&self.plan, Source::new)
                })?;
                &self.compiled.get_or_init(|| compiled).0
            }
        };
        // SAFETY: the code is the plan's, and the planner keeps to the rules that `verify` checks.
        Ok(unsafe { Executor::new(&self.plan, code, call_out, &self.has_kept) })
    }

    /// Runs the function for about `duration`, and tabulates the time, arithmetic and traffic of each kernel.
    pub fn profile(&self, call_out: CallOut, arguments: &[Tensor], duration: Duration) -> Result<String> {
        let (sampler, described) = (Sampler::new(&self.plan), (&*self.plan, self.labels()));
        if sampler.is_idle() || !cfg!(feature = "jit") {
            return profile::tabulate(self.executor(call_out)?, described, None, arguments, duration);
        }
        let (code, _) = with_room(|| load(&self.plan, Source::probed))?;
        // SAFETY: as in `executor`. With a sampler, `tabulate` gives the probed kernels their probe.
        let executor = unsafe { Executor::new(&self.plan, &code, call_out, &self.has_kept) };
        profile::tabulate(executor, described, Some(&sampler), arguments, duration)
    }

    pub fn labels(&self) -> &Labels {
        let callee = |External { inst, .. }: &External| {
            let name = match &inst.op {
                Op::CustomCall(call) => format!("custom_call {:?}", call.target),
                op => op.name().rsplit('.').next().unwrap_or_default().into(),
            };
            (name, inst.location.clone())
        };
        self.labels.get_or_init(|| profile::labels(&self.plan, self.plan.externals.iter().map(callee)))
    }

    /// Returns the object code, if there is any yet, as [`Start::saved`](compile::Start::saved) takes it.
    pub fn saved(&self) -> Option<Vec<u8>> {
        self.compiled.get().map(|compiled| self.source().save(&self.machine(), &compiled.1))
    }

    pub fn code_bytes(&self) -> usize {
        self.compiled.get().map_or(0, |compiled| compiled.1.iter().map(Vec::len).sum())
    }

    pub fn source(&self) -> Source {
        Source::new(&self.plan)
    }

    pub fn machine(&self) -> TargetMachine {
        TargetMachine::host(self.plan.target.isa)
    }

    pub fn describe(&self) -> String {
        compile::describe(&self.plan, &self.source().numbers)
    }
}

fn load(plan: &PlanBuilder, write: fn(&PlanBuilder) -> Source) -> Result<(Code, Objects)> {
    // A function that has been emulated comes here from a call, and writing its kernels computes constants.
    let _floats = tracelo_runtime::system::StandardFloats::enter();
    let source = write(plan);
    let (image, objects) =
        source.compile(&TargetMachine::host(plan.target.isa), plan.target.start.saved.as_deref())?;
    Ok((Code::load(&image.bytes, &image.symbols, &source.numbers)?, objects))
}
