//! One call of an executable.

use std::sync::atomic::Ordering::Relaxed;

use tracelo::Result;
use tracelo::pjrt::abi::{self as api, Span};
use tracelo_runtime::tensor::{Tensor, TensorType};

use crate::buffer::Buffer;
use crate::device::Device;
use crate::event;
use crate::executable::{Executable, executable};
use crate::table::{Functions, owned};
use crate::transfers::Callbacks;

impl Executable {
    /// Checks one device's arguments, and returns its arrays. Any buffer is accepted for a token.
    fn arguments(&self, buffers: &[&Buffer]) -> Result<Vec<Tensor>> {
        let (params, mut shards) = (&self.function.params, Vec::with_capacity(buffers.len()));
        let (wanted, given) = (params.len(), buffers.len());
        require!(given == wanted, invalid!("the function takes {wanted} argument(s), but was given {given}"));
        for (position, (buffer, port)) in buffers.iter().zip(params).enumerate() {
            let Some(ty) = &port.shard else { continue };
            let shard = buffer.array()?;
            let shown = |ty: &TensorType| format!("{}{:?}", ty.dtype, ty.shape);
            require!(
                shard.ty() == ty,
                invalid!("argument {position} should be {}, but is {}", shown(ty), shown(shard.ty()))
            );
            shards.push(shard);
        }
        Ok(shards)
    }

    fn run(&self, lists: &[&[&Buffer]], kept: &[i64], callbacks: Callbacks) -> Result<Vec<Vec<Tensor>>> {
        require!(!self.is_deleted.load(Relaxed), invalid!("the executable has been deleted"));
        let (wanted, given) = (self.devices.len(), lists.len());
        require!(
            given == wanted,
            invalid!("the function runs on {wanted} device(s), but was given arguments for {given}")
        );
        // Every argument is held before any is donated, so an error loses nothing, and a buffer may be given twice.
        let arguments = lists.iter().map(|buffers| self.arguments(buffers)).collect::<Result<_>>()?;
        for (position, port) in self.function.params.iter().enumerate() {
            if port.is_donated && !kept.contains(&(position as i64)) {
                lists.iter().for_each(|buffers| buffers[position].donate());
            }
        }
        self.function.run(arguments, callbacks)
    }

    fn results(&self, shards: Vec<Tensor>, device: &'static Device) -> impl Iterator<Item = Buffer> {
        let (mut shards, ports) = (shards.into_iter(), self.function.results.iter());
        ports.zip(&self.results.memories).zip(&self.results.layouts).map(move |((port, &memory), layout)| {
            let shard = port.shard.as_ref().and_then(|_| shards.next());
            Buffer::new(shard, device.memories()[memory], layout.clone())
        })
    }
}

pub fn serve(table: &mut Functions) {
    // SAFETY: the function is given live objects, and lists with an entry for each device, argument or result.
    unsafe {
        table.try_set(|it: &mut api::Execute| {
            let (executable, options) = (executable(it.executable), &*it.options);
            let (start, len) = (it.argument_lists.cast::<*const &Buffer>(), it.num_args);
            let list =
                |device| if len == 0 { &[] } else { Span { start: start.add(device).read(), len }.get() };
            let lists: Vec<_> = (0..it.num_devices).map(list).collect();
            let results =
                executable.run(&lists, options.non_donatable_input_indices.get(), Callbacks::of(options))?;
            for (position, shards) in results.into_iter().enumerate() {
                let device =
                    it.execute_device.cast::<Device>().as_ref().unwrap_or(executable.devices[position]);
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
