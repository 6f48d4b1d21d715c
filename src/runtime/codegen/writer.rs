//! Writes a function in MLIR's `llvm` dialect, as text.
//!
//! A pure op is written once, in the outermost scope that has all its operands. That is all the
//! optimization that already-vector code needs, so LLVM has only to select instructions.

use std::fmt::{self, Write};

use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scalar {
    Int(u8),
    F16,
    F32,
    F64,
    Pointer,
}

pub(super) const BOOL: Scalar = Scalar::Int(1);
pub(super) const I32: Scalar = Scalar::Int(32);
pub(super) const I64: Scalar = Scalar::Int(64);

/// A scalar if it has one lane, else a vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Ty {
    pub scalar: Scalar,
    pub lanes: usize,
}

/// An SSA value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Reg {
    id: u32,
    /// The depth of the scope that defines it.
    depth: usize,
    pub ty: Ty,
    /// The bits in every lane of a constant.
    pub known: Option<u64>,
}

#[derive(Default)]
struct Scope {
    text: String,
    written: FxHashMap<String, Reg>,
}

pub(super) struct Writer {
    scopes: Vec<Scope>,
    count: u32,
}

impl Scalar {
    pub fn bits(self) -> usize {
        match self {
            Scalar::Int(bits) => bits.into(),
            Scalar::F16 => 16,
            Scalar::F32 => 32,
            Scalar::F64 | Scalar::Pointer => 64,
        }
    }

    pub fn times(self, lanes: usize) -> Ty {
        Ty { scalar: self, lanes }
    }

    pub fn as_int(self) -> Scalar {
        Scalar::Int(self.bits() as u8)
    }
}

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

impl fmt::Display for Reg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.id)
    }
}

pub(super) fn list<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl Writer {
    /// Starts a function, and returns its parameters.
    pub fn new<const N: usize>(parameters: [Scalar; N]) -> (Self, [Reg; N]) {
        let mut writer = Self { scopes: vec![Scope::default()], count: 0 };
        let parameters = parameters.map(|scalar| writer.fresh(scalar.times(1), 0));
        let signature = list(parameters.map(|parameter| format!("{parameter}: {}", parameter.ty)));
        writer.scopes[0].text = format!("({signature}) attributes {{no_unwind}} {{\n");
        (writer, parameters)
    }

    /// Everything of the function that follows its name.
    pub fn finish(mut self) -> String {
        self.effect(format_args!("llvm.return"));
        self.scopes.remove(0).text + "}\n"
    }

    fn fresh(&mut self, ty: Ty, depth: usize) -> Reg {
        self.count += 1;
        Reg { id: self.count - 1, depth, ty, known: None }
    }

    fn depth(&self) -> usize {
        self.scopes.len() - 1
    }

    /// An op that neither traps nor depends on anything but its `operands`.
    pub fn pure(&mut self, ty: Ty, operands: &[Reg], text: fmt::Arguments) -> Reg {
        let depth = operands.iter().map(|operand| operand.depth).max().unwrap_or(0);
        let text = text.to_string();
        if let Some(&written) = self.scopes[depth].written.get(&text) {
            return written;
        }
        let result = self.fresh(ty, depth);
        let scope = &mut self.scopes[depth];
        let _ = writeln!(scope.text, "  {result} = {text}");
        scope.written.insert(text, result);
        result
    }

    /// An op with a result, which stays where it is written.
    pub fn impure(&mut self, ty: Ty, text: fmt::Arguments) -> Reg {
        let result = self.fresh(ty, self.depth());
        self.effect(format_args!("{result} = {text}"));
        result
    }

    pub fn effect(&mut self, text: fmt::Arguments) {
        let depth = self.depth();
        let _ = writeln!(self.scopes[depth].text, "  {text}");
    }

    /// Stack memory, reserved once however often this point is reached.
    pub fn stack(&mut self, bytes: usize) -> Reg {
        let (count, result) = (self.int(bytes as i64), self.fresh(Scalar::Pointer.times(1), 0));
        let slot =
            format!("  {result} = llvm.alloca {count} x i8 {{alignment = 16 : i64}} : (i64) -> !llvm.ptr\n");
        let text = &mut self.scopes[0].text;
        // LLVM gives a fixed place in the frame only to slots of the entry block.
        let definition = format!("  {count} = ");
        let line = text.find(&definition).expect("constants are in the outermost scope");
        let constant: String =
            text.drain(line..=line + text[line..].find('\n').expect("a whole line")).collect();
        text.insert_str(text.find('\n').expect("a signature") + 1, &(constant + &slot));
        result
    }

    /// The same value, but nothing computed from it will be moved out of the current scope.
    pub fn anchored(&self, value: Reg) -> Reg {
        Reg { depth: self.depth(), ..value }
    }

    /// Runs `body` in a scope of its own, so that what it anchors is forgotten afterwards.
    pub fn scope<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        let (text, result) = self.nested(body);
        self.append(&text);
        result
    }

    fn nested<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> (String, T) {
        self.scopes.push(Scope::default());
        let result = body(self);
        (self.scopes.pop().expect("the scope pushed above").text, result)
    }

    fn append(&mut self, text: &str) {
        let depth = self.depth();
        self.scopes[depth].text.push_str(text);
    }

    fn label(&mut self) -> String {
        self.count += 1;
        format!("^b{}", self.count)
    }

    fn block(&mut self, label: &str, arguments: &[Reg]) {
        let declared = list(arguments.iter().map(|argument| format!("{argument}: {}", argument.ty)));
        self.append(&if arguments.is_empty() {
            format!("{label}:\n")
        } else {
            format!("{label}({declared}):\n")
        });
    }

    fn jump(label: &str, values: &[Reg]) -> String {
        match values {
            [] => label.to_owned(),
            _ => format!("{label}({} : {})", list(values), list(values.iter().map(|value| value.ty))),
        }
    }

    /// Runs `body` at least once, and again while the flag that it returns is true.
    pub fn repeat(
        &mut self,
        state: &[Reg],
        body: impl FnOnce(&mut Self, &[Reg]) -> (Reg, Vec<Reg>),
    ) -> Vec<Reg> {
        let (head, exit) = (self.label(), self.label());
        let carried: Vec<Reg> = state.iter().map(|value| self.fresh(value.ty, self.depth() + 1)).collect();
        let (text, (again, next)) = self.nested(|writer| body(writer, &carried));
        self.effect(format_args!("llvm.br {}", Self::jump(&head, state)));
        self.block(&head, &carried);
        self.append(&text);
        self.effect(format_args!("llvm.cond_br {again}, {}, {exit}", Self::jump(&head, &next)));
        self.block(&exit, &[]);
        next.into_iter().map(|value| self.anchored(value)).collect()
    }

    /// Runs `body` for each counter in `start..end`, which must not be empty.
    pub fn count(
        &mut self,
        (start, end, step): (Reg, Reg, usize),
        state: &[Reg],
        body: impl FnOnce(&mut Self, Reg, &[Reg]) -> Vec<Reg>,
    ) -> Vec<Reg> {
        if start.known.zip(end.known).is_some_and(|(start, end)| start + step as u64 >= end) {
            return body(self, start, state);
        }
        let mut last = self.repeat(&[state, &[start]].concat(), |writer, carried| {
            let (&counter, state) = carried.split_last().expect("the counter");
            let mut next = body(writer, counter, state);
            next.push(writer.add(counter, step as i64));
            (writer.icmp("slt", next[state.len()], end), next)
        });
        last.pop();
        last
    }

    /// The results of `body` if the scalar `condition` holds, and `otherwise` if not.
    pub fn when(
        &mut self,
        condition: Reg,
        otherwise: &[Reg],
        body: impl FnOnce(&mut Self) -> Vec<Reg>,
    ) -> Vec<Reg> {
        self.branch(condition, "", otherwise, body)
    }

    /// [`Self::when`], with the body and whatever it spills kept off the usual path.
    pub fn rarely(
        &mut self,
        condition: Reg,
        otherwise: &[Reg],
        body: impl FnOnce(&mut Self) -> Vec<Reg>,
    ) -> Vec<Reg> {
        self.branch(condition, " weights([1, 2000])", otherwise, body)
    }

    fn branch(
        &mut self,
        condition: Reg,
        weights: &str,
        otherwise: &[Reg],
        body: impl FnOnce(&mut Self) -> Vec<Reg>,
    ) -> Vec<Reg> {
        let (taken, join) = (self.label(), self.label());
        let (text, results) = self.nested(body);
        self.effect(format_args!(
            "llvm.cond_br {condition}{weights}, {taken}, {}",
            Self::jump(&join, otherwise)
        ));
        self.block(&taken, &[]);
        self.append(&text);
        self.effect(format_args!("llvm.br {}", Self::jump(&join, &results)));
        let joined: Vec<Reg> = otherwise.iter().map(|value| self.fresh(value.ty, self.depth())).collect();
        self.block(&join, &joined);
        joined
    }
}
