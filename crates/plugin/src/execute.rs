//! One call of an executable.
//!
//! A call with callbacks or other effects runs on the caller's thread, as on XLA's CPU backend. Its callbacks thus see that
//! thread's settings and locks, and the caller gets its error. So does a quick call whose arguments are ready. Any other
//! is queued, and its error is in its results.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tracelo::Result;
use tracelo::pjrt::abi::{self as api, Span};
use tracelo::pjrt::server::{Abandon, Event, Eventual, QUICK_CYCLES, Submitted};
use tracelo_runtime::system::cancellation::cancelled;
use tracelo_runtime::tensor::{Tensor, TensorType};

use crate::buffer::{Buffer, Shard};
use crate::device::Device;
use crate::event;
use crate::executable::{Executable, executable};
use crate::table::{Functions, owned};
use crate::transfers::Callbacks;

/// A call that may take more estimated cycles than this, which is about a second, stops when its results are dropped.
const LONG_CYCLES: usize = 3_000_000_000;
/// From this size on, a call's memory is asked for before it is queued.
const DOUBTFUL_BYTES: usize = 1 << 30;

/// For each device, its buffers.
type Lists<'a> = &'a [&'a [&'a Buffer]];

impl Executable {
    /// Checks one device's arguments. Any buffer is accepted for a token.
    fn check_arguments(&self, buffers: &[&Buffer], kept: &[i64]) -> Result<()> {
        let (wanted, given) = (self.function.params.len(), buffers.len());
        require!(given == wanted, invalid!("the function takes {wanted} argument(s), but was given {given}"));
        for (position, (buffer, port)) in buffers.iter().zip(&self.function.params).enumerate() {
            let Some(ty) = &port.shard else { continue };
            let (given, shown) =
                (buffer.array_type()?, |ty: &TensorType| format!("{}{:?}", ty.dtype, ty.shape));
            require!(
                given == ty,
                invalid!("argument {position} should be {}, but is {}", shown(ty), shown(given))
            );
        }
        self.check_donations(buffers, kept)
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
        if donated.is_empty() {
            return Ok(());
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

    fn check(&self, lists: Lists, kept: &[i64]) -> Result<()> {
        require!(!self.is_deleted.load(Relaxed), invalid!("the executable has been deleted"));
        let (wanted, given) = (self.devices.len(), lists.len());
        require!(
            given == wanted,
            invalid!("the function runs on {wanted} device(s), but was given arguments for {given}")
        );
        lists.iter().try_for_each(|buffers| self.check_arguments(buffers, kept))?;
        self.check_memory()
    }

    /// Holds each device's arrays as `hold` gives them, and then donates. If `hold` fails for any, nothing is lost.
    fn take_arguments<T, E>(
        &self,
        lists: Lists,
        kept: &[i64],
        hold: impl Fn(&Buffer) -> Result<T, E>,
    ) -> Result<Vec<Vec<T>>, E> {
        let mut arguments = Vec::with_capacity(lists.len());
        for buffers in lists {
            let mut own = Vec::with_capacity(buffers.len());
            for (buffer, _) in buffers.iter().zip(&self.function.params).filter(|it| it.1.shard.is_some()) {
                own.push(hold(buffer)?);
            }
            arguments.push(own);
        }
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

    /// Runs or queues a call, and gives `deliver` each device's position and results. Returns the event of the call's end.
    fn call(
        self: &Arc<Self>,
        (lists, kept): (Lists, &[i64]),
        callbacks: Callbacks,
        devices: &[&'static Device],
        mut deliver: impl FnMut(usize, &mut dyn Iterator<Item = Eventual<Shard>>),
    ) -> Result<Event> {
        self.check(lists, kept)?;
        let (function, is_quick) = (&self.function, self.function.most_cycles <= QUICK_CYCLES);
        let is_synchronous = function.has_effects || !self.calls.is_asynchronous;
        let ready = || self.take_arguments(lists, kept, |buffer| buffer.ready_tensor().ok_or(())).ok();
        let mut arguments = (is_quick || is_synchronous).then(ready).flatten();
        // Every wait comes before the arguments are donated, so that Ctrl-C leaves them to the program.
        if arguments.is_none() && !is_synchronous && self.calls.make_room().is_ok() {
            let call =
                self.queue(self.take_arguments(lists, kept, Buffer::array)?, callbacks, devices.to_vec())?;
            let mut results = call.results.into_iter();
            (0..devices.len()).for_each(|position| deliver(position, &mut results));
            return Ok(call.event);
        } else if arguments.is_none() && is_synchronous && self.wait_for(lists).is_ok() {
            arguments =
                Some(self.take_arguments(lists, kept, |buffer| {
                    buffer.array()?.wait().map(|it| it.tensor.clone())
                })?);
        }
        let run = |arguments| {
            self.calls.run_here(is_quick && !function.has_effects, || function.run(arguments, callbacks))
        };
        let Some(results) = arguments.and_then(run) else {
            // An error would hide the interruption, which Python raises in place of returning these results.
            let mut nothing = std::iter::repeat(Eventual::failed(cancelled()));
            (0..devices.len()).for_each(|position| deliver(position, &mut nothing));
            return Ok(Event::default());
        };
        for (position, own) in results?.into_iter().enumerate() {
            let ready = |tensor| Eventual::ready(Shard::new(tensor, devices[position]));
            deliver(position, &mut own.into_iter().map(ready));
        }
        Ok(Event::default())
    }

    /// Waits until the arguments are ready or have failed. This itself fails only if Python is interrupted.
    fn wait_for(&self, lists: Lists) -> Result<()> {
        let mut arrays = lists.iter().copied().flatten().filter_map(|buffer| buffer.array().ok());
        arrays.try_for_each(|array| self.calls.wait(array.event()).map(drop))
    }

    /// Queues a call, whose results are listed device by device.
    fn queue(
        self: &Arc<Self>,
        arguments: Vec<Vec<Eventual<Shard>>>,
        callbacks: Callbacks,
        devices: Vec<&'static Device>,
    ) -> Result<Submitted<Shard>> {
        let function = &self.function;
        let is_long =
            function.most_cycles > LONG_CYCLES || arguments.iter().flatten().any(Eventual::is_far_off);
        let abandon = if is_long { Abandon::AtOnce } else { Abandon::IfSuspended };
        let arrays = function.results.iter().filter(|port| port.shard.is_some()).count();
        let own = self.clone();
        self.calls.submit(abandon, devices.len() * arrays, move || {
            // Each argument is let go of here, so that a donated one has no other owner.
            let tensor = |shard: Eventual<Shard>| Ok(shard.wait()?.tensor.clone());
            let arguments = arguments.into_iter().map(|own| own.into_iter().map(tensor).collect());
            let results = own.function.run(arguments.collect::<Result<_>>()?, callbacks)?;
            let shards =
                |(own, device): (Vec<Tensor>, _)| own.into_iter().map(move |it| Shard::new(it, device));
            Ok(results.into_iter().zip(devices).flat_map(shards).collect())
        })
    }

    /// Makes one device's buffers, from the next of the `shards`.
    fn results(
        &self,
        shards: &mut dyn Iterator<Item = Eventual<Shard>>,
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
            let chosen = it.execute_device.cast::<Device>().as_ref();
            let devices = chosen
                .as_ref()
                .filter(|_| executable.devices.len() == 1)
                .map_or(&executable.devices[..], std::slice::from_ref);
            let deliver = |position: usize, shards: &mut dyn Iterator<Item = _>| {
                for (result, buffer) in executable.results(shards, devices[position]).enumerate() {
                    it.output_lists.add(position).read().add(result).write(owned(buffer));
                }
            };
            let callbacks =
                Callbacks::of(options, lists.len(), devices.iter().map(|device| device.id).collect());
            let end = executable.call(
                (&lists, options.non_donatable_input_indices.get()),
                callbacks,
                devices,
                deliver,
            )?;
            for position in (0..devices.len()).filter(|_| !it.device_complete_events.is_null()) {
                it.device_complete_events.add(position).write(event::handle(&end));
            }
            Ok(())
        });
    }
}
