//! Prints kernels in the syntax of MLIR's `llvm` dialect.

use crate::common::*;
use tracelo_runtime::execute::routines::CACHE_LINE;
use tracelo_runtime::execute::{SCRATCH_FUNCTION, STOP_FUNCTION};

use super::kernel::{BOOL, Function, Instruction, Intrinsic, Opcode, Scalar, Ty, Value};

/// A kernel's arrays take at most this much of the stack, so that it runs on a thread of 128 KiB with room to spare.
const MOST_STACK_BYTES: usize = 24 << 10;

/// `probe-stack` makes a frame larger than a page touch each page in turn, so that it cannot skip the stack's guard
/// page.
const ATTRIBUTES: &str = r#"no_unwind, passthrough = [["probe-stack", "inline-asm"]]"#;

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Scalar::Int(bits) => write!(f, "i{bits}"),
            Scalar::Pointer => f.write_str("!llvm.ptr"),
            float => write!(f, "f{}", float.bits()),
        }
    }
}

impl fmt::Display for Ty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.lanes == 1 { self.scalar.fmt(f) } else { write!(f, "vector<{}x{}>", self.lanes, self.scalar) }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.id)
    }
}

fn list<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().join(", ")
}

fn declared(values: &[Value]) -> String {
    list(values.iter().map(|value| format!("{value}: {}", value.ty)))
}

fn jump(label: u32, values: &[Value]) -> String {
    let types = list(values.iter().map(|value| value.ty));
    if values.is_empty() { format!("^b{label}") } else { format!("^b{label}({} : {types})", list(values)) }
}

/// Returns the offset of each array that goes to the thread's scratch memory, and the size of that memory. The smallest
/// arrays stay on the stack, from where LLVM can move them into registers.
fn scratch_layout(function: &Function) -> (FxHashMap<u32, usize>, usize) {
    let arrays = function.body.iter().filter_map(|(id, instruction)| match instruction.opcode {
        Opcode::Alloca(bytes) => Some((bytes, *id)),
        _ => None,
    });
    let (mut offsets, mut on_stack, mut in_scratch) = (FxHashMap::default(), 0, 0);
    for (bytes, id) in arrays.sorted() {
        on_stack += bytes.next_multiple_of(alignment(bytes));
        if on_stack > MOST_STACK_BYTES {
            offsets.insert(id, in_scratch);
            in_scratch += bytes.next_multiple_of(CACHE_LINE);
        }
    }
    (offsets, in_scratch)
}

fn alignment(bytes: usize) -> usize {
    if bytes > super::REGISTER_BYTES { CACHE_LINE } else { 16 }
}

/// Prints everything that follows the function's name.
impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "({}) attributes {{{ATTRIBUTES}}} {{", declared(&self.parameters))?;
        let (offsets, scratch_bytes) = scratch_layout(self);
        if !offsets.is_empty() {
            writeln!(f, "  %scratch_bytes = llvm.mlir.constant({scratch_bytes} : i64) : i64")?;
            writeln!(f, "  %scratch = llvm.call @{SCRATCH_FUNCTION}(%scratch_bytes) : (i64) -> !llvm.ptr")?;
        }
        for (id, instruction) in &self.body {
            match (&instruction.opcode, instruction.ty) {
                (Opcode::Label(label), _) if instruction.operands.is_empty() => writeln!(f, "^b{label}:"),
                (Opcode::Label(label), _) => writeln!(f, "^b{label}({}):", declared(&instruction.operands)),
                (Opcode::Alloca(_), _) if let Some(offset) = offsets.get(id) => {
                    writeln!(
                        f,
                        "  %{id} = llvm.getelementptr %scratch[{offset}] : (!llvm.ptr) -> !llvm.ptr, i8"
                    )
                }
                (Opcode::Alloca(bytes), _) => {
                    let alignment = alignment(*bytes);
                    writeln!(f, "  %bytes{id} = llvm.mlir.constant({bytes} : i64) : i64")?;
                    writeln!(
                        f,
                        "  %{id} = llvm.alloca %bytes{id} x i8 {{alignment = {alignment} : i64}} : (i64) -> !llvm.ptr"
                    )
                }
                (_, Some(_)) => writeln!(f, "  %{id} = {instruction}"),
                (_, None) => writeln!(f, "  {instruction}"),
            }?;
        }
        f.write_str("  llvm.return\n}\n")
    }
}

impl fmt::Display for Instruction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (x, ty) = (&self.operands[..], self.ty.unwrap_or(BOOL.times(1)));
        let all = fmt::from_fn(|f| f.write_str(&list(x)));
        let types = fmt::from_fn(|f| f.write_str(&list(x.iter().map(|value| value.ty))));
        let element = |bits: u64| match ty.scalar {
            BOOL => (bits != 0).to_string(),
            Scalar::Int(width) => (bits & (u64::MAX >> (64 - width))).to_string(),
            _ => format!("{bits:#X}"),
        };
        match &self.opcode {
            Opcode::Constant(bits) if ty == BOOL.times(1) => {
                write!(f, "llvm.mlir.constant({}) : i1", element(*bits))
            }
            Opcode::Constant(bits) if ty.lanes == 1 => {
                write!(f, "llvm.mlir.constant({} : {ty}) : {ty}", element(*bits))
            }
            Opcode::Constant(bits) => {
                write!(f, "llvm.mlir.constant(dense<{}> : {ty}) : {ty}", element(*bits))
            }
            Opcode::Table(lanes) => {
                let lanes = list(lanes.iter().map(|&it| element(it as u64)));
                write!(f, "llvm.mlir.constant(dense<[{lanes}]> : {ty}) : {ty}")
            }
            Opcode::Int(op) => write!(f, "llvm.{op} {all} : {ty}"),
            Opcode::Float(op) => write!(f, "llvm.{op} {all} : {ty}"),
            Opcode::FNeg => write!(f, "llvm.fneg {all} : {ty}"),
            Opcode::ICmp(test) => write!(f, r#"llvm.icmp "{test}" {all} : {}"#, x[0].ty),
            Opcode::FCmp(test) => write!(f, r#"llvm.fcmp "{test}" {all} : {}"#, x[0].ty),
            Opcode::Select => write!(f, "llvm.select {all} : {}, {ty}", x[0].ty),
            Opcode::Cast(cast) => write!(f, "llvm.{cast} {all} : {types} to {ty}"),
            Opcode::Intrinsic(Intrinsic::Ctlz) => {
                write!(f, r#""llvm.intr.ctlz"({all}) <{{is_zero_poison = false}}> : ({ty}) -> {ty}"#)
            }
            Opcode::Intrinsic(name) => write!(f, "llvm.intr.{name}({all}) : ({types}) -> {ty}"),
            Opcode::Insert => write!(f, "llvm.insertelement {}, {}[{} : i32] : {ty}", x[1], x[0], x[2]),
            Opcode::Extract => write!(f, "llvm.extractelement {}[{} : i32] : {}", x[0], x[1], x[0].ty),
            Opcode::Shuffle(picks) => write!(f, "llvm.shufflevector {all} [{}] : {}", list(picks), x[0].ty),
            Opcode::Address(of) => {
                write!(f, "llvm.getelementptr {}[{}] : ({types}) -> {ty}, {of}", x[0], x[1])
            }
            Opcode::Load if x.len() == 1 => {
                write!(f, "llvm.load {all} {{alignment = 1 : i64}} : !llvm.ptr -> {ty}")
            }
            Opcode::Load => {
                write!(f, "llvm.intr.masked.load {all} {{alignment = 1 : i32}} : ({types}) -> {ty}")
            }
            Opcode::Store if x.len() == 2 => write!(f, "llvm.store {all} {{alignment = 1 : i64}} : {types}"),
            Opcode::VolatileStore => write!(f, "llvm.store volatile {all} : {types}"),
            Opcode::Store => {
                let name = if x[1].ty.lanes > 1 { "scatter" } else { "store" };
                let types = format!("{}, {} into {}", x[0].ty, x[2].ty, x[1].ty);
                write!(f, "llvm.intr.masked.{name} {all} {{alignment = 1 : i32}} : {types}")
            }
            Opcode::Prefetch => {
                write!(
                    f,
                    r#""llvm.intr.prefetch"({all}) <{{rw = 0 : i32, hint = 2 : i32, cache = 1 : i32}}> : ({types}) -> ()"#
                )
            }
            Opcode::Copy => {
                write!(f, r#""llvm.intr.memcpy"({all}) <{{isVolatile = false}}> : ({types}) -> ()"#)
            }
            Opcode::Call => {
                write!(f, "llvm.call {}({}) : !llvm.ptr, (i64, !llvm.ptr, i64) -> ()", x[0], list(&x[1..]))
            }
            Opcode::ShouldStop => write!(f, "llvm.call @{STOP_FUNCTION}() : () -> i64"),
            Opcode::Jump(label) => write!(f, "llvm.br {}", jump(*label, x)),
            Opcode::Branch { to, split, usual } => {
                let weights = usual.map_or("", |usual| [" weights([2000, 1])", " weights([1, 2000])"][usual]);
                let (first, second) = x[1..].split_at(*split);
                write!(f, "llvm.cond_br {}{weights}, {}, {}", x[0], jump(to[0], first), jump(to[1], second))
            }
            Opcode::Alloca(_) | Opcode::Label(_) => unreachable!("these are printed with their numbers"),
        }
    }
}
