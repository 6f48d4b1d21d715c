//! Writes a kernel, and checks the types of each instruction.
//!
//! A pure op is written once, in the outermost scope that has all its operands. Code that is vectorized already needs
//! no other optimization, so LLVM only has to select instructions.

use crate::common::*;

use super::kernel::{Function, I64, Instruction, IntTest, Opcode, Scalar, Ty, Value};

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

type Instructions = Vec<(u32, Instruction)>;

#[derive(Default)]
struct Scope {
    body: Instructions,
    written: FxHashMap<Instruction, Reg>,
    /// The results of [`Writer::shared`], by the function's name and its argument.
    shared: FxHashMap<(&'static str, u32), Vec<Reg>>,
}

#[derive(Default)]
pub(super) struct Writer {
    parameters: Vec<Value>,
    /// The stack slots. They go in the entry block, because only there does LLVM give them a static place in the frame.
    slots: Instructions,
    scopes: Vec<Scope>,
    count: u32,
}

#[track_caller]
fn checked(opcode: Opcode, operands: &[Reg], ty: Option<Ty>) -> Instruction {
    let operands = operands.iter().map(|it| Value { id: it.id, ty: it.ty }).collect();
    let instruction = Instruction { opcode, operands, ty };
    assert!(instruction.is_well_typed(), "the compiler built an ill-typed kernel: {instruction:?}");
    instruction
}

impl Writer {
    /// Starts a kernel, and returns its parameters: the table of its buffers, its first row and its last row plus one.
    pub fn new() -> (Self, [Reg; 3]) {
        let mut writer = Self { scopes: vec![Scope::default()], ..Self::default() };
        let all = [Scalar::Pointer, I64, I64, Scalar::Pointer].map(|scalar| writer.fresh(scalar.times(1), 0));
        writer.parameters.extend(all.map(|Reg { id, ty, .. }| Value { id, ty }));
        (writer, [all[0], all[1], all[2]])
    }

    /// Returns the kernel's fourth parameter, a pointer to `ScalarFunction::entry`.
    pub fn scalar_entry(&self) -> Reg {
        let Value { id, ty } = self.parameters[3];
        Reg { id, depth: 0, ty, known: None }
    }

    pub fn finish(mut self) -> Function {
        self.slots.append(&mut self.scopes[0].body);
        Function { parameters: self.parameters, body: self.slots }
    }

    fn number(&mut self) -> u32 {
        self.count += 1;
        self.count - 1
    }

    fn fresh(&mut self, ty: Ty, depth: usize) -> Reg {
        Reg { id: self.number(), depth, ty, known: None }
    }

    fn depth(&self) -> usize {
        self.scopes.len() - 1
    }

    /// Emits an op that cannot trap and depends only on its `operands`, so it may be hoisted, or shared with an equal
    /// one.
    pub fn pure(&mut self, opcode: Opcode, operands: &[Reg], ty: Ty) -> Reg {
        let depth = operands.iter().map(|operand| operand.depth).max().unwrap_or(0);
        let instruction = checked(opcode, operands, Some(ty));
        if let Some(&written) = self.scopes[depth].written.get(&instruction) {
            return written;
        }
        let result = self.fresh(ty, depth);
        self.scopes[depth].body.push((result.id, instruction.clone()));
        self.scopes[depth].written.insert(instruction, result);
        result
    }

    /// Writes a pure function of `x` that has branches, unless an open scope has the function of that `name` already.
    pub fn shared(
        &mut self,
        name: &'static str,
        x: Reg,
        write: impl FnOnce(&mut Self) -> Vec<Reg>,
    ) -> Vec<Reg> {
        if let Some(known) = self.scopes.iter().find_map(|scope| scope.shared.get(&(name, x.id))) {
            return known.clone();
        }
        let (results, depth) = (write(self), self.depth());
        self.scopes[depth].shared.insert((name, x.id), results.clone());
        results
    }

    /// Emits an op with a result, which stays where it is written.
    pub fn impure(&mut self, opcode: Opcode, operands: &[Reg], ty: Ty) -> Reg {
        let result = self.fresh(ty, self.depth());
        self.append([(result.id, checked(opcode, operands, Some(ty)))]);
        result
    }

    pub fn effect(&mut self, opcode: Opcode, operands: &[Reg]) {
        self.append([(0, checked(opcode, operands, None))]);
    }

    /// Reserves stack memory, once for the whole call however often this point is reached.
    pub fn stack(&mut self, bytes: usize) -> Reg {
        let result = self.fresh(Scalar::Pointer.times(1), 0);
        self.slots.push((result.id, checked(Opcode::Alloca(bytes), &[], Some(result.ty))));
        result
    }

    /// Returns the same value, but nothing computed from it will be hoisted out of the current scope.
    pub fn anchored(&self, value: Reg) -> Reg {
        Reg { depth: self.depth(), ..value }
    }

    /// Runs `body` in a scope of its own, so that what it anchors is forgotten afterwards.
    pub fn scope<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        let (instructions, result) = self.nested(body);
        self.append(instructions);
        result
    }

    fn nested<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> (Instructions, T) {
        self.scopes.push(Scope::default());
        let result = body(self);
        (self.scopes.pop().expect("the scope pushed above").body, result)
    }

    fn append(&mut self, instructions: impl IntoIterator<Item = (u32, Instruction)>) {
        self.scopes.last_mut().expect("the function's scope").body.extend(instructions);
    }

    /// Starts a block, to which some branch passes `incoming`.
    fn block(&mut self, label: u32, arguments: &[Reg], incoming: &[Reg]) {
        let fits = arguments.iter().map(|it| it.ty).eq(incoming.iter().map(|it| it.ty));
        assert!(fits, "the compiler built an ill-typed kernel: {incoming:?} for {arguments:?}");
        self.effect(Opcode::Label(label), arguments);
    }

    /// Runs `body` at least once, and again while the flag that it returns is true.
    pub fn repeat(
        &mut self,
        state: &[Reg],
        body: impl FnOnce(&mut Self, &[Reg]) -> (Reg, Vec<Reg>),
    ) -> Vec<Reg> {
        let (head, exit) = (self.number(), self.number());
        let carried: Vec<Reg> = state.iter().map(|value| self.fresh(value.ty, self.depth() + 1)).collect();
        let (instructions, (again, next)) = self.nested(|writer| body(writer, &carried));
        self.effect(Opcode::Jump(head), state);
        self.block(head, &carried, &next);
        self.append(instructions);
        let branch = Opcode::Branch { to: [head, exit], split: next.len(), usual: None };
        self.effect(branch, &[&[again], &next[..]].concat());
        self.block(exit, &[], &[]);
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
            (writer.icmp(IntTest::Slt, next[state.len()], end), next)
        });
        last.pop();
        last
    }

    /// Emits a branch, whose values are the results of `body` if the scalar `condition` holds, and `otherwise` if not.
    pub fn when(
        &mut self,
        condition: Reg,
        otherwise: &[Reg],
        body: impl FnOnce(&mut Self) -> Vec<Reg>,
    ) -> Vec<Reg> {
        self.branch(condition, None, otherwise, body)
    }

    /// Like [`Self::when`], but tells LLVM to keep the body and its spills off the hot path.
    pub fn rarely(
        &mut self,
        condition: Reg,
        otherwise: &[Reg],
        body: impl FnOnce(&mut Self) -> Vec<Reg>,
    ) -> Vec<Reg> {
        self.branch(condition, Some(1), otherwise, body)
    }

    /// Runs `body` if the scalar `condition` holds, as it nearly always does.
    pub fn usually(&mut self, condition: Reg, body: impl FnOnce(&mut Self) -> Vec<Reg>) -> Vec<Reg> {
        self.branch(condition, Some(0), &[], body)
    }

    /// Emits a branch with two arms, of which the first is the usual one.
    pub fn either(&mut self, condition: Reg, usual: impl FnOnce(&mut Self), other: impl FnOnce(&mut Self)) {
        let (labels, join) = ([self.number(), self.number()], self.number());
        let arms = [self.nested(usual).0, self.nested(other).0];
        self.effect(Opcode::Branch { to: labels, split: 0, usual: Some(0) }, &[condition]);
        for (label, instructions) in labels.into_iter().zip(arms) {
            self.block(label, &[], &[]);
            self.append(instructions);
            self.effect(Opcode::Jump(join), &[]);
        }
        self.block(join, &[], &[]);
    }

    fn branch(
        &mut self,
        condition: Reg,
        usual: Option<usize>,
        otherwise: &[Reg],
        body: impl FnOnce(&mut Self) -> Vec<Reg>,
    ) -> Vec<Reg> {
        let (taken, join) = (self.number(), self.number());
        let (instructions, results) = self.nested(body);
        let branch = Opcode::Branch { to: [taken, join], split: 0, usual };
        self.effect(branch, &[&[condition], otherwise].concat());
        self.block(taken, &[], &[]);
        self.append(instructions);
        self.effect(Opcode::Jump(join), &results);
        let joined: Vec<Reg> = otherwise.iter().map(|value| self.fresh(value.ty, self.depth())).collect();
        self.block(join, &joined, &results);
        joined
    }
}
