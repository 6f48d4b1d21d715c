//! One call of an executable.
//!
//! A quick call whose arguments are ready runs at once, and any other is queued. As on XLA's CPU backend, the caller waits
//! for a call that has callbacks or other effects, and gets its error. The error of any other is in its results.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tracelo::Result;
use tracelo::pjrt::abi::{self as api, Span};
use tracelo::pjrt::server::{Abandon, Event, Eventual, QUICK_CYCLES};
use tracelo_runtime::tensor::{Tensor, TensorType};

use crate::buffer::{Buffer, Shard};
use crate::device::Device;
use crate::executable::{Executable, executable};
use crate::table::{Functions, owned};
use crate::transfers::Callbacks;

/// A call that may take more estimated cycles than this, which is about a second, stops when its results are dropped.
const LONG_CYCLES: usize = 3_000_000_000;
/// From this size on, a call's memory is asked for before it is queued.
const DOUBTFUL_BYTES: usize = 1 << 30;

/// For each device, the arrays among its arguments.
type Arguments = SmallVec<[Shards; 1]>;
type Shards = SmallVec<[Eventual<Shard>; 4]>;

impl Executable {
    /// Checks one device's arguments, and returns its arrays. Any buffer is accepted for a token.
    fn arguments(&self, buffers: &[&Buffer], kept: &[i64]) -> Result<Shards> {
        let (params, mut shards) = (&self.function.params, Shards::with_capacity(buffers.len()));
        let (wanted, given) = (params.len(), buffers.len());
        require!(given == wanted, invalid!("the function takes {wanted} argument(s), but was given {given}"));
        for (position, (buffer, port)) in buffers.iter().zip(params).enumerate() {
            let Some(ty) = &port.shard else { continue };
            let (given, shown) =
                (buffer.array_type()?, |ty: &TensorType| format!("{}{:?}", ty.dtype, ty.shape));
            require!(
                given == ty,
                invalid!("argument {position} should be {}, but is {}", shown(ty), shown(given))
            );
            shards.extend(buffer.shard()?);
        }
        self.check_donations(buffers, kept).map(|()| shards)
    }

    fn donated(&self, kept: &[i64]) -> impl Iterator<Item = usize> {
        let is_donated = |&position: &usize| self.function.params[position].is_donated;
        (0..self.function.params.len()).filter(is_donated).filter(|&it| !kept.contains(&(it as i64)))
    }

    /// Fails if a donated buffer is given a second time. The messages start as XLA's do, which programs look for.
    fn check_donations(&self, buffers: &[&Buffer], kept: &[i64]) -> Result<()> {
        let address = |position: usize| std::ptr::from_ref(buffers[position]);
        let mut donated = FxHashMap::default();
        for position in self.donated(kept) {
            if let Some(first) = donated.insert(address(position), position) {
                return Err(invalid!(
                    "Attempt to donate the same buffer twice in Execute(): it is arguments {first} and {position}"
                ));
            }
        }
        let other_use = |used: usize| Some((*donated.get(&address(used)).filter(|&&it| it != used)?, used));
        let Some((donor, used)) = (0..buffers.len()).find_map(other_use) else { return Ok(()) };
        let fault = if donor < used {
            "use a buffer that was previously donated in"
        } else {
            "donate a buffer which is also used by"
        };
        Err(invalid!("Attempt to {fault} the same call to Execute(): it is arguments {donor} and {used}"))
    }

    /// Holds every argument before any is donated, so that an error loses nothing.
    fn take_arguments(&self, lists: &[&[&Buffer]], kept: &[i64]) -> Result<Arguments> {
        require!(!self.is_deleted.load(Relaxed), invalid!("the executable has been deleted"));
        let (wanted, given) = (self.devices.len(), lists.len());
        require!(
            given == wanted,
            invalid!("the function runs on {wanted} device(s), but was given arguments for {given}")
        );
        let arguments = lists.iter().map(|buffers| self.arguments(buffers, kept)).collect::<Result<_>>()?;
        self.check_memory()?;
        self.donated(kept).for_each(|position| lists.iter().for_each(|buffers| buffers[position].donate()));
        Ok(arguments)
    }

    /// Fails if the system would refuse the call's memory. XLA raises that at the call, not when a result is read.
    fn check_memory(&self) -> Result<()> {
        let bytes = self.function.peak_bytes;
        let is_granted = || std::hint::black_box(&mut Vec::<u8>::new()).try_reserve_exact(bytes).is_ok();
        require!(
            bytes < DOUBTFUL_BYTES || is_granted(),
            error!(OutOfMemory, "the call needs {bytes} bytes, which is more memory than the system has")
        );
        Ok(())
    }

    /// Returns the arrays among the results, device by device.
    fn run(
        &self,
        arguments: Arguments,
        callbacks: Callbacks,
        chosen: Option<&'static Device>,
    ) -> Result<Vec<Shard>> {
        // Each argument is let go of here, so that a donated one has no other owner.
        let tensors = |own: Shards| -> Result<Vec<Tensor>> {
            own.into_iter().map(|shard| Ok(shard.wait()?.tensor.clone())).collect()
        };
        let results =
            self.function.run(arguments.into_iter().map(tensors).collect::<Result<_>>()?, callbacks)?;
        let shards = results.into_iter().zip(&self.devices).flat_map(|(own, &device)| {
            own.into_iter().map(move |tensor| Shard::new(tensor, chosen.unwrap_or(device)))
        });
        Ok(shards.collect())
    }

    /// Starts a call, and returns its results and the event of its end.
    fn call(
        self: &Arc<Self>,
        arguments: Arguments,
        callbacks: Callbacks,
        chosen: Option<&'static Device>,
    ) -> Result<(Shards, Event)> {
        let (function, inputs) = (&self.function, || arguments.iter().flatten());
        if function.most_cycles <= QUICK_CYCLES && inputs().all(|input| input.get().is_some()) {
            let results = self.run(arguments, callbacks, chosen)?;
            return Ok((results.into_iter().map(Eventual::ready).collect(), Event::default()));
        }
        let abandon = if function.has_effects {
            Abandon::Never
        } else if function.most_cycles > LONG_CYCLES || inputs().any(Eventual::is_far_off) {
            Abandon::AtOnce
        } else {
            Abandon::IfSuspended
        };
        let (own, count) = (self.clone(), self.devices.len() * function.results.len());
        let mut call = self.calls.submit(abandon, count, move || own.run(arguments, callbacks, chosen))?;
        if function.has_effects || !self.calls.is_asynchronous {
            match self.calls.wait(call.event()) {
                Ok(outcome) => outcome?,
                // The caller gets the interruption in place of these results, so nothing can want them.
                Err(_) => call.cancel(),
            }
        } else {
            self.calls.keep_pace();
        }
        Ok((call.results.drain(..).collect(), call.event().clone()))
    }

    /// Makes one device's buffers, from the next of the `shards`.
    fn results(
        &self,
        shards: &mut impl Iterator<Item = Eventual<Shard>>,
        device: &'static Device,
    ) -> impl Iterator<Item = Buffer> {
        let ports = self.function.results.iter();
        ports.zip(&self.results.memories).zip(&self.results.layouts).map(move |((port, &memory), layout)| {
            let array = port.shard.clone().and_then(|ty| Some((ty, shards.next()?)));
            Buffer::new(array, device.memories()[memory], layout.clone(), &self.calls)
        })
    }
}

pub fn serve(table: &mut Functions) {
    // SAFETY: the function is given live objects, and lists with an entry for each device, argument or result. The
    // callbacks last until the call's event, and devices live for ever.
    unsafe {
        table.try_set(|it: &mut api::Execute| {
            let (executable, options) = (executable(it.executable), &*it.options);
            let (start, len) = (it.argument_lists.cast::<*const &Buffer>(), it.num_args);
            let list =
                |device| if len == 0 { &[] } else { Span { start: start.add(device).read(), len }.get() };
            let lists: SmallVec<[_; 1]> = (0..it.num_devices).map(list).collect();
            let arguments = executable.take_arguments(&lists, options.non_donatable_input_indices.get())?;
            let chosen = it.execute_device.cast::<Device>().as_ref();
            let ids = executable.devices.iter().map(|own| chosen.unwrap_or(own).id).collect();
            let (shards, end) = executable.call(arguments, Callbacks::of(options, ids), chosen)?;
            let mut shards = shards.into_iter();
            for (position, &device) in executable.devices.iter().enumerate() {
                for (result, buffer) in executable.results(&mut shards, chosen.unwrap_or(device)).enumerate()
                {
                    it.output_lists.add(position).read().add(result).write(owned(buffer));
                }
                if !it.device_complete_events.is_null() {
                    it.device_complete_events.add(position).write(owned(end.clone()));
                }
            }
            Ok(())
        });
    }
}
