//! A function for one CPU device, on either engine.

use std::time::Duration;

use super::Native;
use super::profile::recorded;
use crate::channels::Environment;
use crate::common::*;
use crate::compile::{External, Target};
use crate::ffi::Site;
use crate::interpret::Datum;
use crate::ir::*;
use crate::{channels, interpret};
use tracelo_runtime::execute::{CallOut, Lend, Step};
use tracelo_runtime::system::cancellation::checkpoint;
use tracelo_runtime::tensor::Buffer;

pub(crate) struct CpuFunction {
    /// What a profile calls the function.
    name: String,
    body: Arc<Body>,
    native: Option<Native>,
    /// An estimate of the most cycles that a call may take, or `usize::MAX` if there is none.
    pub most_cycles: usize,
}

impl CpuFunction {
    /// Without a target, the body is interpreted. `donated` are the positions of the parameters that it may overwrite.
    pub fn new(
        name: &str,
        body: Arc<Body>,
        donated: &[usize],
        sizes: Option<&Sizes>,
        target: Option<Target>,
    ) -> Result<Self> {
        let native = target.map(|target| Native::compile(&body, donated, sizes, target)).transpose()?;
        let most_cycles = native.as_ref().map_or(usize::MAX, |it| it.plan.most_cycles());
        Ok(Self { name: name.into(), body, native, most_cycles })
    }

    /// The arguments and the results are flat lists of tensors, without tuples or tokens.
    pub fn run(&self, env: &Environment, arguments: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let Some(native) = &self.native else {
            return checkpoint().and_then(|()| interpret::run_flat(&self.body, arguments, env));
        };
        let call_out: CallOut =
            &|callee, x, y, lend| call_out(&native.plan.externals[callee], env, x, y, lend);
        recorded(native.executor(call_out)?, &self.name, || native.labels(), arguments)
    }

    /// Runs the function for about `duration`, and tabulates the time, arithmetic and traffic of each kernel.
    pub fn profile(&self, arguments: &[Tensor], duration: Duration) -> Result<String> {
        let (native, env) = (self.native()?, &Environment::default());
        let call_out: CallOut =
            &|callee, x, y, lend| call_out(&native.plan.externals[callee], env, x, y, lend);
        native.profile(call_out, arguments, duration)
    }

    pub fn native(&self) -> Result<&Native> {
        self.native.as_ref().ok_or_else(|| invalid!("only the jit engine has a plan and kernels"))
    }

    pub fn interpreted_steps(&self) -> usize {
        let Some(Native { plan, .. }) = &self.native else { return self.body.insts.len() };
        let is_interpreted = |step: &&Step| matches!(step, Step::Call { callee, .. } if plan.externals[*callee].is_interpreted());
        plan.all_steps().into_iter().filter(is_interpreted).count()
    }
}

/// Runs an instruction that the plan has no kernel for. Only a callback or a foreign handler borrows the plan's memory.
fn call_out(
    External { inst, input_types, .. }: &External,
    env: &Environment,
    inputs: &[&[u8]],
    outputs: &mut [&mut [u8]],
    lend: Lend,
) -> Result<()> {
    if let Some(site) = Site::of(&inst.op) {
        return site.call(env.run(), inputs, outputs).map_err(|error| error.at(&inst.location));
    }
    let (mut inputs, mut outputs) = (inputs.iter().copied(), outputs.iter_mut().map(|bytes| &mut **bytes));
    if let Op::Callback(callback) = &inst.op {
        let called = channels::call(
            callback,
            env,
            input_types.iter().zip(inputs).map(|(ty, bytes)| (ty.clone(), bytes, lend(bytes))),
            outputs,
        );
        return called.map_err(|error| error.at(&inst.location));
    }
    let mut next = |ty: &TensorType| {
        Ok(Tensor::new(ty.clone(), Buffer::copy_of(inputs.next().expect("a buffer for each tensor"))?))
    };
    let operands: Vec<Datum> =
        input_types.iter().map(|ty| Datum::from_tensors(ty, &mut next)).collect::<Result<_>>()?;
    for result in interpret::evaluate(inst, &operands, env)? {
        result.into_tensors(&mut |it| {
            outputs.next().expect("a buffer for each tensor").copy_from_slice(it.bytes())
        });
    }
    Ok(())
}
