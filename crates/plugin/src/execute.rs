//! One call of an executable.

use std::sync::atomic::Ordering::Relaxed;

use tracelo::Result;
use tracelo::pjrt::abi as api;
use tracelo::pjrt::server::Shard;

use crate::buffer::Buffer;
use crate::device::Device;
use crate::event;
use crate::executable::{Executable, executable};
use crate::table::{Functions, get, owned};
use crate::transfers::Callbacks;

impl Executable {
    /// Checks one device's arguments, and returns its arrays. Any buffer is accepted for a token.
    fn arguments(&self, buffers: &[&Buffer]) -> Result<Vec<Shard>> {
        let (params, mut shards) = (&self.function.params, Vec::with_capacity(buffers.len()));
        if buffers.len() != params.len() {
            return Err(error!(
                InvalidArgument,
                "the function takes {} argument(s), but was given {}",
                params.len(),
                buffers.len()
            ));
        }
        for (position, (buffer, port)) in buffers.iter().zip(params).enumerate() {
            let Some((dtype, shape)) = &port.shard else { continue };
            let shard = buffer.array()?;
            if (shard.dtype(), shard.shape()) != (*dtype, shape) {
                let (given, extents) = (shard.dtype(), shard.shape());
                return Err(error!(
                    InvalidArgument,
                    "argument {position} should be {dtype}{shape:?}, but is {given}{extents:?}"
                ));
            }
            shards.push(shard);
        }
        Ok(shards)
    }

    fn run(&self, lists: &[&[&Buffer]], kept: &[i64], callbacks: Callbacks) -> Result<Vec<Vec<Shard>>> {
        if self.is_deleted.load(Relaxed) {
            return Err(error!(InvalidArgument, "the executable has been deleted"));
        } else if lists.len() != self.devices.len() {
            let (wanted, given) = (self.devices.len(), lists.len());
            return Err(error!(
                InvalidArgument,
                "the function runs on {wanted} device(s), but was given arguments for {given}"
            ));
        }
        // Every argument is held before any is donated, so an error loses nothing, and a buffer may be given twice.
        let arguments = lists.iter().map(|buffers| self.arguments(buffers)).collect::<Result<_>>()?;
        for (position, port) in self.function.params.iter().enumerate() {
            if port.is_donated && !kept.contains(&(position as i64)) {
                lists.iter().for_each(|buffers| buffers[position].donate());
            }
        }
        self.function.run(arguments, callbacks)
    }

    fn results(&self, shards: Vec<Shard>, device: &'static Device) -> impl Iterator<Item = Buffer> {
        let (mut shards, ports) = (shards.into_iter(), self.function.results.iter());
        ports.zip(&self.results.memories).zip(&self.results.layouts).map(move |((port, &memory), layout)| {
            Buffer::new(
                port.shard.as_ref().and_then(|_| shards.next()),
                device.memories()[memory],
                layout.clone(),
            )
        })
    }
}

pub fn serve(table: &mut Functions) {
    // SAFETY: the function is given live objects, and lists with an entry for each device, argument or result.
    unsafe {
        table.try_set(|it: &mut api::Execute| {
            let (executable, options) = (executable(it.executable), &*it.options);
            let list =
                |device| api::slice(it.argument_lists.add(device).read().cast::<&Buffer>(), it.num_args);
            let lists: Vec<_> =
                (0..it.num_devices).map(|device| if it.num_args == 0 { &[] } else { list(device) }).collect();
            let kept =
                api::slice(options.non_donatable_input_indices, options.num_non_donatable_input_indices);
            for (position, shards) in
                executable.run(&lists, kept, Callbacks::of(options))?.into_iter().enumerate()
            {
                let device = if it.execute_device.is_null() {
                    executable.devices[position]
                } else {
                    get(it.execute_device)
                };
                for (result, buffer) in executable.results(shards, device).enumerate() {
                    it.output_lists.add(position).read().add(result).write(owned(buffer));
                }
                if !it.device_complete_events.is_null() {
                    it.device_complete_events.add(position).write(event::ready());
                }
            }
            Ok(())
        });
    }
}
