//! A function that a plugin has compiled.

use super::api::{self, Shared, Span, arguments};
use super::buffers::ShardLayout;
use super::source::{artifact, compile_options};
use super::transfers::{self, Host};
use super::{Buffers, Client};
use crate::channels::{Environment, LoadedCallback};
use crate::common::*;
use crate::interpret::{self, Datum};
use crate::ir::*;
use crate::runtime::device::{Placed, Storage};
use crate::runtime::pjrt::largest_mesh;
use crate::tensor::whole;

pub(crate) struct LoadedFunction {
    client: Client,
    handle: Shared,
    /// How many of the devices that run it belong to this process.
    device_count: usize,
    params: Vec<ShardLayout>,
    results: Vec<ShardLayout>,
    /// The parameters whose buffers the function may take over.
    donated: Vec<usize>,
    /// A test module's assertions, which run on the host. Their operands are the last results.
    checks: Vec<Inst>,
    callbacks: Vec<LoadedCallback>,
}

impl LoadedFunction {
    pub fn compile(
        client: &Client,
        program: &Program,
        function: &Function,
        donated: Vec<usize>,
    ) -> Result<Self> {
        let callbacks = transfers::callbacks(&program.only(function))?;
        let partitions = function.device_count();
        let count = client.devices().len();
        let too_few =
            || invalid!("the module's mesh has {partitions} devices, but the PJRT client has {count}");
        let devices = client.devices().get(..partitions).ok_or_else(too_few)?;
        // An unsharded program runs on a device of this process.
        let own = client.devices().iter().find(|device| device.is_addressable()).filter(|_| partitions == 1);
        let devices = own.map_or(devices, std::slice::from_ref);

        let (mut function, checks) = without_checks(function);
        for (position, attributes) in function.param_attributes.iter_mut().enumerate() {
            let is_marked = attributes.iter().any(|(name, _)| matches!(&**name, DONOR | ALIAS));
            if donated.contains(&position) && !is_marked {
                attributes.push((DONOR.into(), "true".into()));
            }
        }
        let code = artifact(client, program, &function)?;
        let options = compile_options(&devices.iter().map(|device| device.id()).collect_vec(), &function);
        let source = arguments!(api::Program { code: Span::of(&code), format: Span::of("mlir") });
        let compile_options = Span::of(&options);
        let arguments =
            arguments!(api::Compile { client: client.handle(), program: &source, compile_options });
        // SAFETY: the program and the options outlive the call, and the list of devices lives as long as the executable.
        let (mut executable, addressable) = unsafe {
            let blame = |error: Error| match callbacks.is_empty() {
                true => error,
                false => error.within("host callbacks need a plugin that has send and recv"),
            };
            let handle = client.plugin().call(arguments).map_err(blame)?.executable;
            let executable = Self {
                client: client.clone(),
                handle: Shared(handle),
                device_count: 0,
                params: Vec::new(),
                results: Vec::new(),
                donated,
                checks,
                callbacks,
            };
            let listed = client.plugin().call(arguments!(api::LoadedDevices { executable: handle }))?;
            (executable, listed.addressable_devices.get())
        };

        let place = |ty: &Type, sharding: &Option<TensorSharding>| {
            let unsupported = || unsupported!("a PJRT plugin takes and returns only arrays, not a {ty}");
            let ty = ty.as_tensor().ok_or_else(unsupported)?;
            api::array_type(ty.dtype)?;
            let sharding = sharding.as_ref().filter(|sharding| sharding.mesh.only.is_none());
            let shard = sharding.map_or(Ok(ty.shape.clone()), |it| it.shard_shape(&ty.shape));
            let shard = shard.map_err(|why| type_error!("{why}"))?;
            let held = |&handle| {
                let id = devices.iter().position(|device| device.handle.0 == handle)?;
                let block = sharding.map(|it| it.block(&shard, it.mesh.position(id)));
                Some((Shared(handle), block.unwrap_or_else(|| whole(&shard))))
            };
            let blocks =
                addressable.iter().map(held).collect::<Option<Vec<_>>>().filter(|blocks| !blocks.is_empty());
            let elsewhere = || error!(Plugin, "the program runs on none of this process's devices");
            Ok(ShardLayout { ty: ty.clone(), shard, blocks: blocks.ok_or_else(elsewhere)? })
        };
        let place_all = |values: &[_], shardings| -> Result<Vec<ShardLayout>> {
            std::iter::zip(values, shardings)
                .map(|(&value, sharding)| place(function.body.ty(value), sharding))
                .collect()
        };
        executable.params = place_all(&function.body.params, &function.param_shardings)?;
        executable.results = place_all(&function.body.results, &function.result_shardings)?;
        executable.device_count = addressable.len();
        Ok(executable)
    }

    /// Uploads an argument to where parameter `position` wants it, unless it is there already.
    pub fn place(&self, position: usize, input: &Storage) -> Result<Arc<Buffers>> {
        let (placement, held) =
            (&self.params[position], input.as_placed().map(Placed::plugin_buffers).transpose()?.flatten());
        match held.filter(|held| held.placement == *placement) {
            Some(held) => Ok(held),
            None => Buffers::upload(&self.client, placement, input.host()?).map(Arc::new),
        }
    }

    /// Takes one input of each parameter's type, and returns when the results are ready.
    pub fn run(&self, inputs: Vec<Storage>) -> Result<Vec<Buffers>> {
        assert_eq!(inputs.len(), self.params.len(), "the inputs were counted");
        let inputs: Vec<_> =
            inputs.into_iter().enumerate().map(|(at, it)| self.place(at, &it)).try_collect()?;
        let per_device = |device: usize| inputs.iter().map(|input| input.buffers[device].0).collect_vec();
        let arguments: Vec<Vec<api::Handle>> = (0..self.device_count).map(per_device).collect();
        let mut outputs = vec![vec![std::ptr::null_mut(); self.results.len()]; self.device_count];
        let mut events = vec![std::ptr::null_mut(); self.device_count];
        let argument_lists: Vec<_> = arguments.iter().map(Vec::as_ptr).collect();
        let output_lists: Vec<_> = outputs.iter_mut().map(Vec::as_mut_ptr).collect();
        // An array that anything else can see is never donated, even if the module's own attributes allow that.
        let is_kept = |&at: &usize| !self.donated.contains(&at) || Arc::strong_count(&inputs[at]) > 1;
        let kept: Vec<i64> = (0..inputs.len()).filter(is_kept).map(|at| at as i64).collect();
        let hosts =
            (0..self.device_count).map(|_| Host::new(self.client.plugin(), &self.callbacks)).collect_vec();
        let ends = hosts.iter().map(Host::ends).collect_vec();
        let (sends, recvs): (Vec<_>, Vec<_>) = ends.iter().map(|ends| transfers::lists(ends)).unzip();
        let (send_lists, recv_lists) =
            (sends.iter().map(Vec::as_ptr).collect_vec(), recvs.iter().map(Vec::as_ptr).collect_vec());
        let mut options = arguments!(api::ExecuteOptions {
            send_callbacks: send_lists.as_ptr(),
            recv_callbacks: recv_lists.as_ptr(),
            num_send_ops: sends[0].len(),
            num_recv_ops: recvs[0].len(),
            non_donatable_input_indices: Span::of(&kept)
        });
        let call = arguments!(api::Execute {
            executable: self.handle.0,
            options: &mut options,
            argument_lists: argument_lists.as_ptr(),
            num_devices: self.device_count,
            num_args: inputs.len(),
            output_lists: output_lists.as_ptr(),
            device_complete_events: events.as_mut_ptr()
        });
        // SAFETY: every list has one entry for each device, parameter or result. The buffers and the events
        // that come back are ours.
        let finish = || unsafe {
            self.client.plugin().call(call)?;
            let own = |(position, placement)| {
                let buffers = outputs.iter().map(|list: &Vec<_>| Shared(list[position]));
                Buffers::new(&self.client, placement, buffers.collect())
            };
            let results = self.results.iter().enumerate().map(own).collect();
            let outcomes: Vec<Result<()>> =
                events.into_iter().map(|event| self.client.plugin().finish(event)).collect();
            outcomes.into_iter().collect::<Result<()>>().map(|()| results)
        };
        let results: Result<Vec<Buffers>> = finish();
        // A closure's own error says more than the plugin's report of it.
        let mut results = hosts.iter().find_map(Host::failure).map_or(results, Err)?;
        for check in self.checks.iter().rev() {
            let operands = results.split_off(results.len() - check.operands.len());
            let operands = operands.iter().map(|operand| operand.download().map(Datum::Tensor));
            interpret::evaluate(check, &operands.collect::<Result<Vec<_>>>()?, &Environment::default())?;
        }
        Ok(results)
    }
}

impl Drop for LoadedFunction {
    fn drop(&mut self) {
        // SAFETY: nothing else has the handle, and the client is alive.
        unsafe { self.client.plugin().release(arguments!(api::LoadedDestroy { executable: self.handle.0 })) }
    }
}

/// Removes the function's checks, and returns their operands as extra results. Also returns the checks.
fn without_checks(function: &Function) -> (Function, Vec<Inst>) {
    let (mut checks, mut checked) = (Vec::new(), Vec::new());
    let Ok(mut body) = function.body.rewrite(|_, rewriter, inst| {
        let is_check = match &inst.op {
            Op::CustomCall(call) => call.target.starts_with("check.") && inst.results.is_empty(),
            op => matches!(op, Op::Check(_)),
        };
        Ok::<_, std::convert::Infallible>(is_check.then(|| {
            checks.push(inst.clone());
            checked.extend(rewriter.all(&inst.operands));
            Default::default()
        }))
    });
    let (mut function, mesh) = (function.clone(), largest_mesh(function));
    // Without a sharding, XLA would choose one and not report it.
    let replicated =
        |&value: &Value| mesh.as_ref().map(|mesh| TensorSharding::replicated(mesh, body.ty(value).rank()));
    function.result_shardings.extend(checked.iter().map(replicated));
    body.results.extend(checked);
    function.result_attributes.resize(body.results.len(), Vec::new());
    (Function { body: body.into(), ..function }, checks)
}
