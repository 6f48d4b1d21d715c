//! What a caller's options mean for the passes and for the planner.

use tracelo_runtime::execute::InstructionSet;

use super::{CompileOptions, CpuFunction};
use crate::channels::Environment;
use crate::common::*;
use crate::compile::Target;
use crate::engine::Engine;
use crate::explain::Explain;
use crate::ir::{Body, Program};
use crate::machine::{Caches, MachineModel};
use crate::passes::{Consumer, Context, Evaluator, Pass, Pipeline};

/// The loose rewrite that the planner makes.
const BF16_PAIRS: &str = "bf16-pairs";
/// The loose rewrite that a plugin makes, unless `keep-precision` has run. All the others are passes.
const NARROW_PRODUCTS: &str = "narrow-products";

impl CompileOptions {
    pub(super) fn pipeline(&self, consumer: Consumer, is_placed: bool) -> Result<Pipeline<'_>> {
        let passes = || Pass::ALL.iter().filter(|it| it.is_loose()).map(|it| it.name());
        let known = || passes().chain([BF16_PAIRS, NARROW_PRODUCTS]);
        let unknown = self.allow.iter().find(|name| !known().contains(name.as_str()));
        if let Some(name) = unknown.filter(|_| consumer != Consumer::Interpreter) {
            return Err(invalid!(
                "cannot allow {name:?}: the loose rewrites that `allow` and TRACELO_ALLOW may name are {}",
                known().join(", ")
            ));
        }
        let context =
            self.pass_context(if consumer == Consumer::File { Caches::TYPICAL } else { Caches::host() });
        let Self { entry, callbacks, .. } = self;
        let mlir_passes = self.builds_mlir.then_some(&self.mlir_passes[..]);
        Ok(Pipeline {
            context,
            entry,
            consumer,
            is_placed,
            debug_nans: self.debug_nans,
            mlir_passes,
            callbacks,
        })
    }

    pub(super) fn consumer(&self) -> Consumer {
        match self.engine {
            _ if self.plugin.is_some() => Consumer::Plugin { may_narrow: self.allows(NARROW_PRODUCTS) },
            Engine::Jit => Consumer::Jit,
            Engine::Interpreter => Consumer::Interpreter,
        }
    }

    fn allows(&self, rewrite: &str) -> bool {
        self.allow.iter().any(|name| name == rewrite)
    }

    pub(crate) fn pass_context(&self, caches: Caches) -> Context {
        let target = self.target(self.instructions, 1, caches);
        let (machine, multiplies_bf16_pairs) = (target.machine.clone(), target.multiplies_bf16_pairs);
        let compiler = move |body: &Arc<Body>| -> Result<Evaluator> {
            // The body is no code of the user's, so its plan needs no explaining.
            let compile = || CpuFunction::new("precompute", body.clone(), &[], None, Some(target.clone()));
            let function = Explain::default().report("", compile)?;
            Ok(Box::new(move |arguments| function.run(&Environment::default(), arguments)))
        };
        let loose = self.allow.iter().filter_map(|name| Pass::named(name).ok()).collect();
        Context {
            machine,
            bounds: self.bounds.clone(),
            captures: self.captures.clone(),
            loose,
            multiplies_bf16_pairs,
            compiler: Some(Box::new(compiler)),
        }
    }

    pub(super) fn target(&self, instructions: InstructionSet, threads: usize, caches: Caches) -> Target {
        let multiplies_bf16_pairs = instructions == InstructionSet::Avx512Bf16 && self.allows(BF16_PAIRS);
        let target = Target::new(instructions, threads, MachineModel::of(caches, self.size_divisor));
        Target { multiplies_bf16_pairs, start: self.start.clone(), ..target }
    }

    pub(super) fn name<'a>(&'a self, program: &'a Program) -> &'a str {
        // JAX gives its function's name to the module.
        program.name.as_deref().filter(|_| self.entry == "main").unwrap_or(&self.entry)
    }

    /// Names a function in its report. Every jitted function is `main`, so its types and its first line tell it apart.
    pub(super) fn title(&self, program: &Program) -> impl fmt::Display {
        const MOST_TYPES: usize = 4;
        fmt::from_fn(|f| {
            write!(f, "{:?}", self.name(program))?;
            let Ok(function) = program.function(&self.entry) else { return Ok(()) };
            let types = function.param_types();
            let rest = if types.len() > MOST_TYPES { ", ..." } else { "" };
            write!(f, "({}{rest})", types.iter().take(MOST_TYPES).format(", "))?;
            let first = function.body.insts.iter().find(|inst| inst.location != Location::Unknown);
            first.map_or(Ok(()), |inst| write!(f, " at {}", inst.location))
        })
    }

    pub(crate) fn explain(&self) -> Explain {
        Explain { remarks: self.remarks, time_passes: self.time_passes }
    }
}
