//! Interprets a kernel's instructions one by one. That is far slower than machine code, but it starts at once and gives
//! the same bits, so a function can switch from one to the other between two calls.

mod lanes;

use std::cell::Cell;
use std::ops::Range;

use super::Source;
use super::kernel::{Cast, Function, I64, Instruction, Opcode, Ty, Value};
use crate::common::*;
use tracelo_runtime::execute::{Emulate, ScalarEntry};
use tracelo_runtime::reference::ScalarFunction;
use tracelo_runtime::system::cancellation::should_stop;

pub(super) struct Emulator {
    functions: Vec<Prepared>,
    /// The index in `functions` of each of the plan's kernels.
    numbers: Vec<Option<usize>>,
}

struct Prepared {
    function: Function,
    /// For each value's id, the register of its first lane. For each label, the position of its block in the body.
    places: Vec<usize>,
    registers: usize,
    stack_words: usize,
    /// Whether the target has a fused multiply-add, and so rounds `fmuladd` only once.
    has_fma: bool,
}

/// The state of one call. Each lane of each value has a register, whose unused bits are zero.
struct Frame<'a> {
    code: &'a Prepared,
    registers: &'a [Cell<u64>],
    /// The unused part of the stack.
    stack: *mut u64,
}

impl Emulator {
    pub fn new(Source { functions, numbers }: Source, has_fma: bool) -> Self {
        let functions = functions.into_keys().map(|function| Prepared::new(function, has_fma)).collect();
        Self { functions, numbers }
    }
}

impl Emulate for Emulator {
    unsafe fn run(&self, kernel: usize, pointers: &[*mut u8], rows: Range<usize>) {
        let code = &self.functions[self.numbers[kernel].expect("every dispatch's kernel is written")];
        let mut memory = vec![0u64; code.registers + code.stack_words];
        let (registers, stack) = memory.split_at_mut(code.registers);
        let registers = Cell::from_mut(registers).as_slice_of_cells();
        let mut frame = Frame { code, registers, stack: stack.as_mut_ptr() };
        pointers.iter().for_each(|pointer| _ = pointer.expose_provenance());
        let entry = ScalarFunction::entry as ScalarEntry as usize;
        let arguments = [pointers.as_ptr().expose_provenance(), rows.start, rows.end, entry];
        for (parameter, argument) in code.function.parameters.iter().zip(arguments) {
            frame.lanes(parameter)[0].set(argument as u64);
        }
        // SAFETY: passed on from the caller.
        unsafe { frame.run() }
    }
}

impl Prepared {
    fn new(function: Function, has_fma: bool) -> Self {
        let (mut places, mut registers, mut stack_words) = (Vec::new(), 0, 0);
        let mut values = function.parameters.clone();
        let mut place = |number: u32, at: usize| {
            places.resize(places.len().max(number as usize + 1), 0);
            places[number as usize] = at;
        };
        for (position, (id, instruction)) in function.body.iter().enumerate() {
            values.extend(instruction.ty.map(|ty| Value { id: *id, ty }));
            match instruction.opcode {
                Opcode::Label(label) => {
                    place(label, position);
                    values.extend(&instruction.operands);
                }
                Opcode::Alloca(bytes) => stack_words += bytes.div_ceil(8),
                _ => {}
            }
        }
        for value in values {
            place(value.id, registers);
            registers += value.ty.lanes;
        }
        Self { function, places, registers, stack_words, has_fma }
    }
}

fn address(lane: &Cell<u64>) -> *mut u8 {
    std::ptr::with_exposed_provenance_mut(lane.get() as usize)
}

/// Lists the lanes of a `ty` that `mask` enables, with their addresses. Those are consecutive, unless `at` has one for
/// each lane.
fn accessed<'a>(
    ty: Ty,
    at: &'a [Cell<u64>],
    mask: Option<&'a [Cell<u64>]>,
) -> impl Iterator<Item = (usize, *mut u8)> + 'a {
    (0..ty.lanes).filter(move |&lane| mask.is_none_or(|mask| mask[lane].get() != 0)).map(move |lane| {
        let consecutive = || address(&at[0]).wrapping_add(lane * ty.scalar.bytes());
        (lane, at.get(lane).map_or_else(consecutive, address))
    })
}

impl<'a> Frame<'a> {
    fn lanes(&self, value: &Value) -> &'a [Cell<u64>] {
        &self.registers[self.code.places[value.id as usize]..][..value.ty.lanes]
    }

    /// # Safety
    /// As for running the function's machine code.
    unsafe fn run(&mut self) {
        let mut next = 0;
        while let Some((id, instruction)) = self.code.function.body.get(next) {
            let x = &instruction.operands[..];
            next = match (&instruction.opcode, instruction.ty) {
                (Opcode::Jump(label), _) => self.jump(*label, x),
                (Opcode::Branch { to, split, .. }, _) => {
                    let side = usize::from(self.lanes(&x[0])[0].get() == 0);
                    self.jump(to[side], <[_; 2]>::from(x[1..].split_at(*split))[side])
                }
                (_, ty) => {
                    let out = ty.map_or(&[][..], |ty| self.lanes(&Value { id: *id, ty }));
                    // SAFETY: passed on from the caller.
                    unsafe { self.execute(instruction, out) };
                    next + 1
                }
            };
        }
    }

    /// Passes a block its arguments, and returns the position of its first instruction. All the arguments are read
    /// before any is written, since they may be the block's own.
    fn jump(&self, label: u32, arguments: &[Value]) -> usize {
        let start = self.code.places[label as usize];
        let given: SmallVec<[u64; 64]> =
            arguments.iter().flat_map(|it| self.lanes(it)).map(Cell::get).collect();
        let taken = self.code.function.body[start].1.operands.iter().flat_map(|it| self.lanes(it));
        taken.zip(given).for_each(|(lane, bits)| lane.set(bits));
        start + 1
    }

    /// # Safety
    /// As for [`Self::run`].
    unsafe fn execute(&mut self, Instruction { opcode, operands, ty }: &Instruction, out: &[Cell<u64>]) {
        let operand = |position: usize| operands.get(position).map(|it| self.lanes(it));
        let [x, y, z] = [0, 1, 2].map(|position| operand(position).unwrap_or_default());
        let ty = ty.or(operands.first().map(|it| it.ty)).unwrap_or(I64.times(1));
        let (to, from) = (ty.scalar, operands.first().map_or(ty.scalar, |it| it.ty.scalar));
        macro_rules! each {
            ($lane:pat => $bits:expr) => {
                out.iter().enumerate().for_each(|($lane, out)| out.set($bits & to.mask()))
            };
        }
        match opcode {
            Opcode::Constant(bits) => each!(_ => *bits),
            Opcode::Table(table) => each!(at => table[at] as u64),
            Opcode::Int(op) => each!(at => lanes::int(*op, to, x[at].get(), y[at].get())),
            Opcode::Float(op) => each!(at => lanes::float(*op, to, x[at].get(), y[at].get())),
            Opcode::FNeg => each!(at => (x[at].get() ^ to.sign())),
            Opcode::ICmp(test) => each!(at => u64::from(lanes::icmp(*test, from, x[at].get(), y[at].get()))),
            Opcode::FCmp(test) => each!(at => u64::from(lanes::fcmp(*test, from, x[at].get(), y[at].get()))),
            Opcode::Select => each!(at => (if x[at].get() != 0 { y } else { z })[at].get()),
            Opcode::Cast(Cast::Bitcast) if x.len() != out.len() => {
                let bit = |at: usize| x[at / from.bits()].get() >> (at % from.bits()) & 1;
                each!(at => (0..to.bits()).map(|own| bit(at * to.bits() + own) << own).sum::<u64>())
            }
            Opcode::Cast(cast) => each!(at => lanes::cast(*cast, from, to, x[at].get())),
            Opcode::Intrinsic(intrinsic) => {
                let arguments = |at: usize| [x, y, z].map(|lanes| lanes.get(at).map_or(0, Cell::get));
                each!(at => lanes::intrinsic(*intrinsic, to, arguments(at), self.code.has_fma))
            }
            Opcode::Insert => each!(at => (if at as u64 == z[0].get() { &y[0] } else { &x[at] }).get()),
            Opcode::Extract => each!(_ => x.get(y[0].get() as usize).map_or(0, Cell::get)),
            Opcode::Shuffle(picks) => {
                each!(at => x.get(picks[at]).unwrap_or_else(|| &y[picks[at] - x.len()]).get())
            }
            Opcode::Address(element) => {
                let index = |at: usize| operands[1].ty.scalar.signed(y[at].get());
                each!(at => x[0].get().wrapping_add_signed(index(at).wrapping_mul(element.bytes() as i64)))
            }
            Opcode::Alloca(bytes) => {
                each!(_ => self.stack.expose_provenance() as u64);
                self.stack = self.stack.wrapping_add(bytes.div_ceil(8));
            }
            // SAFETY: a load touches only the memory that the machine code would, and the caller vouches for that.
            Opcode::Load => unsafe {
                each!(at => z.get(at).map_or(0, Cell::get));
                accessed(ty, x, operand(1)).for_each(|(lane, at)| out[lane].set(lanes::read(to, at)))
            },
            // SAFETY: as above.
            Opcode::Store | Opcode::VolatileStore => unsafe {
                accessed(ty, y, operand(2)).for_each(|(lane, at)| lanes::write(to, at, x[lane].get()))
            },
            // SAFETY: as above.
            Opcode::Copy => unsafe { address(&x[0]).copy_from(address(&y[0]), z[0].get() as usize) },
            // SAFETY: as above. `ScalarFunction::entry` is the only function whose address a kernel is given.
            Opcode::Call => unsafe {
                let lanes = self.lanes(&operands[3])[0].get();
                ScalarFunction::entry(y[0].get() as i64, address(&z[0]).cast(), lanes as i64)
            },
            Opcode::ShouldStop => out[0].set(should_stop().into()),
            Opcode::Prefetch | Opcode::Label(_) | Opcode::Jump(_) | Opcode::Branch { .. } => {}
        }
    }
}
