//! A module's `@main`, compiled for a grid of devices.

use super::ports::{ends, mark_terms};
use super::{Host, Port, Shard, transfers};
use crate::channels::{Environment, LoadedCallback};
use crate::common::*;
use crate::compile::Start;
use crate::devices::{self, Exchange};
use crate::ir::{self, *};
use crate::passes::{Pass, Stage};
use crate::runtime::device::Placement;
use crate::runtime::{Backend, Compilation, CompileOptions, CpuFunction, Native};
use crate::{lower, passes};

/// How many estimated cycles a function is emulated for before it is compiled. Emulating that many takes about as long
/// as LLVM does for a small function.
const EMULATED_CYCLES: usize = 100_000;

pub struct Request {
    pub replicas: usize,
    pub partitions: usize,
    /// Whether the module describes whole arrays, and not what each partition does.
    pub is_whole: bool,
    /// For the parameters and for the results, whether each one without a sharding may be given any. Those that may not
    /// are replicated. A single flag applies to all.
    pub may_propagate: [Vec<bool>; 2],
    /// Machine code from an earlier call of [`Function::kernels`].
    pub kernels: Option<Vec<u8>>,
}

pub struct Function {
    source: Program,
    compilation: Compilation,
    bindings: Vec<LoadedCallback>,
    replicas: usize,
    partitions: usize,
    /// Whether every partition would compute the same, so that one can do it for all.
    is_shared: bool,
    pub params: Vec<Port>,
    pub results: Vec<Port>,
}

/// The cost of a call on one device. A loop's body counts once, as in XLA.
pub struct Cost {
    pub flops: usize,
    pub bytes_accessed: usize,
    pub code_bytes: usize,
    pub temporary_bytes: usize,
    /// The arguments' memory that results take over.
    pub reused_bytes: usize,
}

impl Function {
    /// Compiles `code`, which is in any form that [`Module::parse`](crate::Module::parse) reads.
    pub fn compile(code: &[u8], request: &Request) -> Result<Self> {
        let &Request { replicas, partitions, .. } = request;
        let source = passes::specialized(&lower::read_bytes("<module>", code)?, "main", None)?;
        let mut main = source.function("main")?.clone();
        let mesh = main.meshes().into_iter().max_by_key(|mesh| mesh.size()).filter(|mesh| mesh.size() > 1);
        if let Some(mesh) = &mesh {
            let size = mesh.size();
            require!(
                size == partitions,
                invalid!("the module's mesh has {size} devices, but it is compiled for {partitions}")
            );
            let lists = [
                (&main.body.params, &mut main.param_shardings),
                (&main.body.results, &mut main.result_shardings),
            ];
            for ((values, shardings), flags) in lists.into_iter().zip(&request.may_propagate) {
                for (position, (&value, sharding)) in values.iter().zip(shardings).enumerate() {
                    if flags.get(if flags.len() == 1 { 0 } else { position }) != Some(&true) {
                        sharding.get_or_insert_with(|| {
                            TensorSharding::replicated(mesh, main.body.ty(value).rank())
                        });
                    }
                }
            }
        }
        mark_terms(&mut main)?;
        let ports =
            |main: &ir::Function, end: usize, chosen: &[Option<TensorSharding>]| -> Result<Vec<Port>> {
                let (values, declared, attributes) = ends(main)[end];
                let port = |(at, &value): (usize, &Value)| {
                    let shardings = [declared, chosen].map(|all| all.get(at)?.as_ref());
                    Port::new(main.body.ty(value), &attributes[at], shardings, partitions)
                };
                values.iter().enumerate().map(port).collect()
            };
        let is_shared = request.is_whole && mesh.is_none();
        let at_once = replicas * if is_shared || mesh.is_some() { 1 } else { partitions };
        let options = CompileOptions {
            donated: main.param_attributes.iter().positions(Port::is_donated).collect(),
            callbacks: transfers::bindings(&source)?,
            threads: Some(rayon::current_num_threads() / at_once),
            start: Start {
                emulated_cycles: Some(EMULATED_CYCLES),
                saved: request.kernels.as_deref().map(Arc::from),
            },
            // The search for NaNs would add a result that the caller does not expect.
            debug_nans: false,
            ..CompileOptions::default()
        };
        let compilation = Compilation::new(&source.only(&main), &Placement::default(), &options)?;
        let chosen = match &compilation.backend {
            Backend::Cpu(_, Some(launch)) => &launch.chosen,
            _ => &Default::default(),
        };
        let (params, results) = (ports(&main, 0, &chosen[0])?, ports(&main, 1, &chosen[1])?);
        Ok(Self {
            source,
            compilation,
            bindings: options.callbacks,
            replicas,
            partitions,
            is_shared,
            params,
            results,
        })
    }

    pub fn name(&self) -> &str {
        self.source.name.as_deref().unwrap_or("main")
    }

    fn cpu(&self) -> &Arc<CpuFunction> {
        let Backend::Cpu(function, _) = &self.compilation.backend else {
            unreachable!("no plugin was named")
        };
        function
    }

    fn native(&self) -> &Native {
        self.cpu().native().expect("the engine is the default one")
    }

    /// Runs the function. Arguments and results are listed for each device, replica by replica. No result shares its
    /// memory.
    pub fn run(&self, arguments: Vec<Vec<Shard>>, host: impl Host + 'static) -> Result<Vec<Vec<Shard>>> {
        let arrays = |ports| <[Port]>::iter(ports).filter(|port| port.shard.is_some()).enumerate();
        let mut arguments: Vec<Vec<Tensor>> =
            arguments.into_iter().map(|own| own.into_iter().map(|shard| shard.0).collect()).collect();
        assert_eq!(arguments.len(), self.replicas * self.partitions, "the caller has counted the devices");
        arrays(&self.params).try_for_each(|(position, port)| port.carry(&mut arguments, position, true))?;

        let (host, sharers): (Arc<dyn Host>, _) =
            (Arc::new(host), if self.is_shared { self.partitions } else { 1 });
        let closures = |device: usize| transfers::closures(&self.bindings, &host, device);
        let mut results = if arguments.len() == sharers {
            let env = Environment { closures: closures(0), ..Environment::default() };
            vec![self.cpu().run(&env, arguments.swap_remove(0))?]
        } else {
            let job = |(device, arguments)| {
                let (function, closures) = (self.cpu().clone(), closures(device));
                move |process| function.run(&Environment { closures, ..Environment::on(process) }, arguments)
            };
            let jobs = arguments.into_iter().enumerate().step_by(sharers).map(job).collect();
            devices::run(Exchange::new(self.replicas, self.partitions / sharers), jobs)?
        };
        if sharers > 1 {
            results = results.into_iter().flat_map(|own| std::iter::repeat_n(own, sharers)).collect();
        }
        arrays(&self.results).try_for_each(|(position, port)| port.carry(&mut results, position, false))?;
        results.into_iter().map(|own| own.into_iter().map(|it| Shard(it).unshared()).collect()).collect()
    }

    /// The module, in a form that [`Self::compile`] takes.
    pub fn module(&self) -> Result<Vec<u8>> {
        lower::bytecode(&self.source)
    }

    /// The machine code, if there is any yet.
    pub fn kernels(&self) -> Option<Vec<u8>> {
        self.native().saved()
    }

    /// Returns the program that each device runs, as MLIR bytecode of plain StableHLO.
    pub fn partitioned(&self) -> Result<Vec<u8>> {
        let program = passes::run(
            &[Pass::Inline, Pass::Dce, Pass::LowerLinalg, Pass::ExpandChlo],
            self.compilation.program(Stage::Partitioned),
        )?;
        lower::bytecode(&Program { name: self.source.name.clone(), ..program })
    }

    pub fn cost(&self) -> Cost {
        let native = self.native();
        let reused = native
            .plan
            .buffers
            .iter()
            .filter(|it| matches!(it.allocation, tracelo_runtime::execute::Allocation::Donated(_)));
        Cost {
            flops: native.plan.dispatches().map(|dispatch| dispatch.origin.flops).sum(),
            bytes_accessed: native.plan.dispatches().map(|dispatch| dispatch.origin.bytes).sum(),
            code_bytes: native.code_bytes(),
            temporary_bytes: native.plan.arena_bytes,
            reused_bytes: reused.map(|slot| slot.bytes).sum(),
        }
    }
}
