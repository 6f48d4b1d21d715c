//! Runs a plan: gives every buffer an address, then replays the steps.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use super::cuts::Cuts;
use super::loans::{Loans, Memory};
use super::observer::{Activity, GroupClock, Observer};
use super::plan::{Allocation, Dispatch, Group, Iteration, Plan, Step, Waves, Work};
use super::{BufferId, Code, Measure, libcalls, team};
use crate::common::*;
use crate::execute::routines::reset_workspace;
use crate::system::StandardFloats;
use crate::system::cancellation::{checkpoint, should_stop};
use crate::tensor::{Buffer, Tensor, TensorType};

/// Each thread's share of a copy is at least this many bytes. It goes in pieces of this size too, since the C library
/// copies a larger one in a way that is slow for arrays that the caches hold.
const COPY_BLOCK_BYTES: usize = 64 << 10;
/// The addresses of up to this many buffers are passed to a dispatch without an allocation.
const INLINE_POINTERS: usize = 16;

/// A function that serves a [`Step::Call`], given the callee's number, the inputs, the outputs and a [`Lend`].
pub type CallOut<'a> = &'a (dyn Fn(usize, &[&[u8]], &mut [&mut [u8]], Lend) -> Result<()> + Sync);
pub type Lend<'a> = &'a mut dyn FnMut(&[u8]) -> Option<Tensor>;

#[derive(Clone, Copy)]
pub struct Executor<'a> {
    pub(super) plan: &'a Plan,
    code: &'a Code,
    call_out: CallOut<'a>,
    /// Whether a callback has ever kept an array that it was lent: see [`Loans`].
    has_kept: &'a AtomicBool,
    pub(super) observer: Option<&'a dyn Observer>,
}

/// The address of each of the plan's buffers.
#[derive(Clone)]
pub(super) struct Addresses {
    pub buffers: SmallVec<[*mut u8; 16]>,
    /// Inside an iteration that this thread runs alone, this is how many threads run such iterations. Elsewhere it is
    /// zero.
    peers: usize,
    /// Whether the loop around has found its steps to be faster without help.
    pub is_alone: bool,
}

// SAFETY: the threads that share a step write disjoint rows, and read nothing that another writes.
unsafe impl Sync for Addresses {}
// SAFETY: an iteration's temporaries are its thread's alone, and the iterations of a wave touch disjoint blocks of the rest.
unsafe impl Send for Addresses {}

impl<'e> Executor<'e> {
    /// # Safety
    /// `code` has the plan's kernels. Each step keeps within its buffers, which share memory only if they are never
    /// live together, and steps that run side by side write nothing that another uses.
    pub unsafe fn new(
        plan: &'e Plan,
        code: &'e Code,
        call_out: CallOut<'e>,
        has_kept: &'e AtomicBool,
    ) -> Self {
        Self { plan, code, call_out, has_kept, observer: None }
    }

    pub fn observed_by(self, observer: &'e dyn Observer) -> Self {
        Self { observer: Some(observer), ..self }
    }

    pub fn call(&self, arguments: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let Some(open) = &self.plan.open else { return self.run(arguments) };
        let plan = open.fitted(self.plan, &arguments.iter().map(Tensor::ty).collect::<SmallVec<[_; 8]>>())?;
        open.shapes.trim(Executor { plan: &plan, ..*self }.run(arguments)?)
    }

    fn run(&self, arguments: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let _floats = StandardFloats::enter();
        let mut memory =
            Memory { arguments: arguments.into_iter().map(Some).collect(), owned: SmallVec::new() };
        let Memory { arguments: tensors, owned } = &mut memory;
        for (buffer, slot) in self.plan.buffers.iter().enumerate() {
            if let Allocation::Argument(position) | Allocation::Donated(position) = slot.allocation {
                let bytes = tensors[position].as_ref().map(|it| it.bytes().len());
                assert_eq!(bytes, Some(slot.bytes), "an argument's size");
            }
            match slot.allocation {
                Allocation::Result => owned.push((buffer, Some(Buffer::recycled(slot.bytes)?))),
                Allocation::Donated(position) => {
                    owned.push((buffer, tensors[position].take().map(Tensor::into_buffer).transpose()?))
                }
                _ => {}
            }
        }
        owned.push((usize::MAX, Some(Buffer::at_least(self.plan.arena_bytes)?)));
        // Small buffers hold their bytes inline, so nothing may move from here until the steps have run.
        let start = |entry: &mut (usize, Option<Buffer>)| {
            entry.1.as_mut().expect("not yet handed over").bytes_mut().as_mut_ptr()
        };
        let (arena, results) = owned.split_last_mut().expect("the arena is there");
        let base = start(arena);
        let address = |allocation: &Allocation| match allocation {
            Allocation::Arena { offset } => base.wrapping_add(*offset),
            Allocation::Argument(position) => {
                tensors[*position].as_ref().expect("not donated").bytes().as_ptr().cast_mut()
            }
            Allocation::Constant(position) => self.plan.constants[*position].bytes().as_ptr().cast_mut(),
            Allocation::Symbols => self.plan.symbols.as_ptr().cast_mut().cast(),
            Allocation::Nowhere | Allocation::Iteration | Allocation::Measured => base,
            Allocation::Result | Allocation::Donated(_) => base,
        };
        let buffers = self
            .plan
            .buffers
            .iter()
            .map(|slot| if slot.bytes == 0 { empty() } else { address(&slot.allocation) })
            .collect();
        let mut addresses = Addresses { buffers, peers: 0, is_alone: false };
        let filled = results.iter_mut().filter(|entry| self.plan.buffers[entry.0].bytes > 0);
        filled.for_each(|entry| addresses.buffers[entry.0] = start(entry));
        let outcome = self.steps(&self.plan.steps, &mut addresses, &mut memory);
        drop(libcalls::take_late_scratch());
        outcome?;

        let Memory { arguments: tensors, owned } = &mut memory;
        let unowned = |allocation: &'_ Allocation| match allocation {
            Allocation::Argument(position) => tensors[*position].clone(),
            Allocation::Constant(position) => Some(self.plan.constants[*position].clone()),
            _ => None,
        };

        // A buffer may be returned more than once, and under several types.
        let mut finished: SmallVec<[Option<Tensor>; 4]> = owned.iter().map(|_| None).collect();
        let result = |(BufferId(buffer), ty): &(BufferId, TensorType)| {
            let tensor = match owned.binary_search_by_key(buffer, |entry| entry.0) {
                Ok(found) => match owned[found].1.take() {
                    Some(memory) => {
                        return Ok(finished[found].insert(Tensor::new(ty.clone(), memory)).clone());
                    }
                    None => finished[found].clone(),
                },
                Err(_) => unowned(&self.plan.buffers[*buffer].allocation),
            };
            Ok(tensor.expect("every result has memory").reinterpreted(ty)?)
        };
        self.plan.results.iter().map(result).collect()
    }

    pub(super) fn steps(&self, steps: &[Step], addresses: &mut Addresses, memory: &mut Memory) -> Result<()> {
        for step in steps {
            checkpoint()?;
            match step {
                Step::Group(group) => self.group(group, addresses),
                Step::Copy { from, to } => self.copy(*from, *to, addresses),
                Step::Loop(repeated) => self.repeat(repeated, addresses, memory)?,
                Step::Waves(waves) => self.waves(waves, addresses)?,
                Step::Measure(measure) => self.measure(measure, addresses, memory)?,
                Step::Branch { selector, branches } => {
                    let chosen = self.scalar(*selector, addresses).min(branches.len() - 1);
                    self.steps(&branches[chosen], addresses, memory)?;
                }
                Step::Call { callee, inputs, outputs } => {
                    self.leave(*callee, inputs, outputs, addresses, memory)?
                }
            }
        }
        // A step that was cancelled has left its results unfinished.
        checkpoint()
    }

    fn measure(&self, measure: &Measure, addresses: &mut Addresses, memory: &mut Memory) -> Result<()> {
        let plan = measure.fitted(self.plan, self.scalar(measure.count, addresses) as i64)?;
        let mut arena = Buffer::at_least(plan.arena_bytes)?;
        let (base, known) = (arena.bytes_mut().as_mut_ptr(), addresses.buffers.len());
        addresses.buffers.resize(plan.buffers.len(), base);
        for &(buffer, offset) in plan.measured.iter().flatten() {
            addresses.buffers[buffer.0] =
                if plan.bytes(buffer) == 0 { empty() } else { base.wrapping_add(offset) };
        }
        addresses.buffers[measure.table.0] = plan.symbols.as_ptr().cast_mut().cast();
        let outcome = Executor { plan: &plan, ..*self }.steps(&plan.steps, addresses, memory);
        addresses.buffers.truncate(known);
        outcome
    }

    fn waves(&self, Waves { waves, alone, shared, scratch }: &Waves, addresses: &Addresses) -> Result<()> {
        let failure = OnceLock::new();
        let addresses_for = |iteration: &Iteration, thread: usize| {
            let (mut own, memory) =
                (addresses.clone(), addresses.of(*scratch).wrapping_add(thread * iteration.bytes));
            for &(local, offset) in &iteration.locals {
                own.buffers[local.0] = memory.wrapping_add(offset);
            }
            own
        };
        let run = |iteration: &Iteration, count: i64, own: &mut Addresses| {
            let (counter, bytes) = (own.of(iteration.counter), self.plan.bytes(iteration.counter));
            // SAFETY: the counter is this thread's, and an integer of at most 8 bytes.
            unsafe { counter.copy_from(count.to_le_bytes().as_ptr(), bytes) };
            if !should_stop()
                && failure.get().is_none()
                && let Err(error) = self.steps(&iteration.steps, own, &mut Memory::default())
            {
                _ = failure.set(error);
            }
        };
        let (mut threads, mut together) = (Vec::new(), None);
        for wave in waves {
            let first = threads.len();
            threads.extend((first..wave.threads).map(|thread| Mutex::new(addresses_for(alone, thread))));
            team::run(wave.threads, wave.alone.len(), &|thread, iteration| {
                let mut own = threads[thread].lock();
                own.peers = wave.threads;
                run(alone, wave.alone[iteration], &mut own);
            });
            if let Some(shared) = shared {
                let own = together.get_or_insert_with(|| addresses_for(shared, 0));
                wave.shared.iter().for_each(|&count| run(shared, count, own));
            }
        }
        checkpoint()?;
        failure.into_inner().map_or(Ok(()), Err)
    }

    pub(super) fn bytes<'a>(&self, buffer: BufferId, addresses: &'a Addresses) -> &'a [u8] {
        // SAFETY: the buffer has the size that the plan gives it, and no step is running to write it.
        unsafe { std::slice::from_raw_parts(addresses.buffers[buffer.0], self.plan.bytes(buffer)) }
    }

    pub(super) fn scalar(&self, buffer: BufferId, addresses: &Addresses) -> usize {
        self.bytes(buffer, addresses).iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte))
    }

    pub(super) fn copy(&self, from: BufferId, to: BufferId, addresses: &Addresses) {
        let bytes = self.plan.bytes(to);
        let threads = if addresses.peers == 0 && !addresses.is_alone { self.plan.threads } else { 1 };
        let threads = (bytes / COPY_BLOCK_BYTES).clamp(1, threads);
        team::run(threads, threads, &|_, block| {
            let (start, end) = (bytes * block / threads, bytes * (block + 1) / threads);
            let (from, to) = (addresses.of(from), addresses.of(to));
            for start in (start..end).step_by(COPY_BLOCK_BYTES) {
                let length = COPY_BLOCK_BYTES.min(end - start);
                // SAFETY: the two are distinct buffers of one size, and `to` is the plan's to write.
                unsafe { to.add(start).copy_from_nonoverlapping(from.add(start), length) }
            }
        });
    }

    fn leave(
        &self,
        callee: usize,
        inputs: &[BufferId],
        outputs: &[BufferId],
        addresses: &mut Addresses,
        memory: &mut Memory,
    ) -> Result<()> {
        let inputs: SmallVec<[_; 4]> = inputs.iter().map(|&buffer| self.bytes(buffer, addresses)).collect();
        // SAFETY: the buffers are the plan's to write, and distinct from each other and from the step's inputs.
        let output = |&buffer: &BufferId| unsafe {
            std::slice::from_raw_parts_mut(addresses.of(buffer), self.plan.bytes(buffer))
        };
        let (mut outputs, mut loans) =
            (outputs.iter().map(output).collect::<SmallVec<[_; 4]>>(), Loans::new(memory, self.has_kept));
        let observed = self.observer.map(|observer| (observer, Instant::now()));
        (self.call_out)(callee, &inputs, &mut outputs, &mut |bytes| loans.lend(bytes))?;
        observed
            .inspect(|(observer, start)| observer.ran(Activity::Call(callee), *start, start.elapsed(), 1));
        drop((inputs, outputs));
        loans.recall(&mut addresses.buffers)
    }

    #[inline]
    fn group(&self, group: &Group, addresses: &Addresses) {
        // Loops have many steps of a few nanoseconds, for which blocks and threads would be most of the work.
        if let ([Dispatch { work: Work::Generated(kernel), uses, rows, .. }], None) =
            (&group.dispatches[..], self.observer)
            && group.block == group.rows
            && uses.len() <= INLINE_POINTERS
        {
            let mut pointers = [std::ptr::null_mut(); INLINE_POINTERS];
            for (pointer, used) in pointers.iter_mut().zip(uses) {
                *pointer = addresses.of(used.buffer).wrapping_add(used.shift);
            }
            // SAFETY: the plan has given each buffer memory of its size that nothing else has while it is live.
            return unsafe { self.code.run(*kernel, &pointers[..uses.len()], 0..*rows) };
        }
        self.blocks(group, addresses)
    }

    #[inline(never)]
    fn blocks(&self, group: &Group, addresses: &Addresses) {
        for dispatch in group.dispatches.iter().filter(|dispatch| dispatch.work.is_product()) {
            // SAFETY: these are the dispatch's workspaces, and no thread is in them yet.
            (0..group.threads).for_each(|thread| unsafe {
                reset_workspace(addresses.scratch(group, thread).add(dispatch.workspace))
            });
        }
        let clock = self.observer.map(|observer| GroupClock::start(observer, group));
        let threads = if addresses.is_alone { 1 } else { group.threads };
        let cuts = Cuts::new(group.rows, group.block, threads);
        team::run(threads, cuts.count, &|thread, block| {
            self.block(group, cuts.rows(block), thread, addresses, clock.as_ref());
        });
        clock.inspect(|clock| clock.report(group, addresses.peers.max(1)));
    }

    /// Runs each of a group's dispatches on at most a block of its rows, with the scratch memory of this thread.
    pub(super) fn block(
        &self,
        group: &Group,
        Range { start, end }: Range<usize>,
        thread: usize,
        addresses: &Addresses,
        clock: Option<&GroupClock>,
    ) {
        for (position, dispatch) in group.dispatches.iter().enumerate() {
            if should_stop() {
                return;
            }
            let started = clock.and_then(|clock| Some((clock, clock.start_block()?)));
            let (scratch, scale) = (addresses.scratch(group, thread), dispatch.rows / group.rows);
            let pointers = dispatch.uses.iter().map(|used| match used.block {
                // Kernels index the whole array, so they get the address at which its first row would be.
                Some((offset, row_bytes)) => {
                    scratch.wrapping_add(offset + used.shift).wrapping_sub(start * row_bytes)
                }
                None => addresses.of(used.buffer).wrapping_add(used.shift),
            });
            let (mut pointers, rows) =
                (pointers.collect::<SmallVec<[_; INLINE_POINTERS]>>(), start * scale..end * scale);
            if let Some(probe) = self.observer.and_then(|it| it.probe(dispatch.activity())) {
                pointers.push(probe);
            }
            // SAFETY: the plan has given each buffer memory of its size that nothing else has while it is
            // live. The rows are this block's alone, and the scratch memory is this thread's.
            unsafe {
                match &dispatch.work {
                    Work::Generated(kernel) => self.code.run(*kernel, &pointers, rows),
                    Work::Gemm(gemm) => gemm.run(&pointers, rows, scratch.add(dispatch.workspace)),
                    Work::Quantized(product) => product.run(&pointers, rows, scratch.add(dispatch.workspace)),
                    Work::Depthwise(depthwise) => depthwise.run(&pointers, rows),
                    Work::Winograd(winograd) => winograd.run(&pointers, rows),
                    Work::Transpose(transpose) => transpose.run(&pointers, rows),
                    Work::Rank(rank) => rank.run(&pointers, rows, scratch.add(dispatch.workspace)),
                    Work::Linalg(linalg) => {
                        linalg.run(&pointers, rows, scratch.wrapping_add(dispatch.workspace))
                    }
                    Work::Fft(fft) => fft.run(&pointers, rows, scratch.add(dispatch.workspace)),
                    Work::Open(_) => unreachable!("a plan is fitted before it runs"),
                }
            }
            started.inspect(|(clock, start)| clock.add(position, *start));
        }
    }
}

/// Returns the address of a buffer that has no bytes. A load that is clamped to such a buffer reads one element there.
fn empty() -> *mut u8 {
    static ELEMENT: u128 = 0;
    std::ptr::from_ref(&ELEMENT).cast_mut().cast()
}

impl Addresses {
    pub(super) fn of(&self, buffer: BufferId) -> *mut u8 {
        self.buffers[buffer.0]
    }

    fn scratch(&self, group: &Group, thread: usize) -> *mut u8 {
        group
            .scratch
            .map_or(std::ptr::null_mut(), |(buffer, bytes)| self.of(buffer).wrapping_add(thread * bytes))
    }
}
