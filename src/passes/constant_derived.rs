//! Finds the values that are the same in every call, since they are derived from constants alone.

use super::quantize_products::is_packing;
use crate::common::*;
use crate::ir::*;
use crate::machine::is_scalar_code;

/// For each value of a body that is derived from constants, the size of the data that it comes from.
pub(super) struct ConstantDerived<'a> {
    body: &'a Body,
    source_bytes: Vec<Option<usize>>,
}

impl<'a> ConstantDerived<'a> {
    /// `given` are the values that count as constants.
    pub fn of(body: &'a Body, given: impl IntoIterator<Item = Value>) -> Self {
        let bytes = |value: Value| body.ty(value).as_tensor().map(TensorType::bytes);
        let mut source_bytes = vec![None; body.value_count()];
        given.into_iter().for_each(|param| source_bytes[param.index()] = bytes(param));
        for inst in &body.insts {
            let &[result] = &inst.results[..] else { continue };
            if source_bytes[result.index()].is_some() {
                continue;
            }
            let mut inputs = inst.inputs().map(|input| source_bytes[input.index()]);
            source_bytes[result.index()] = match &inst.op {
                op if op.is_data() => bytes(result),
                Op::Constant(_) | Op::Iota { .. } => Some(0),
                Op::OptimizationBarrier => inputs.try_fold(0, |_, source| source).and(bytes(result)),
                Op::Composite(_) if is_packing(inst) => {
                    inputs.try_fold(0, |_, source| source).and(bytes(result))
                }
                Op::Concatenate { .. } => {
                    inputs.try_fold(0usize, |sum, source| Some(sum.saturating_add(source?)))
                }
                _ if is_plain(inst) => inputs.try_fold(0, |most, source| Some(most.max(source?))),
                _ => None,
            };
        }
        Self { body, source_bytes }
    }

    pub fn contains(&self, value: Value) -> bool {
        self.source_bytes[value.index()].is_some()
    }

    /// Whether the value is derived from constants and worth keeping: it is no larger than its source, or a barrier asks for it.
    pub fn is_weight(&self, value: Value) -> bool {
        self.source_bytes[value.index()]
            .is_some_and(|source| (1..=source).contains(&self.body.tensor(value).bytes()))
    }
}

/// Whether the instruction is arithmetic that takes a bounded time.
fn is_plain(inst: &Inst) -> bool {
    match &inst.op {
        Op::Pad(_) | Op::Gather { .. } | Op::BitcastConvert(_) | Op::DotGeneral(_) => true,
        // Any other region might have effects, or never end.
        Op::Reduce { .. } => is_scalar_code(&inst.regions[0].body),
        op => op.is_view() || op.is_elementwise(),
    }
}

impl Body {
    /// Counts for each value the readers that are left once those that are `chosen` have become constants.
    pub fn remaining_readers(&self, is_chosen: impl Fn(Value) -> bool) -> Vec<usize> {
        let mut readers = vec![0; self.value_count()];
        self.results.iter().for_each(|result| readers[result.index()] += 1);
        for inst in self.insts.iter().rev() {
            if inst.has_effects() || inst.results.iter().any(|&it| readers[it.index()] > 0 && !is_chosen(it))
            {
                inst.inputs().for_each(|input| readers[input.index()] += 1);
            }
        }
        readers
    }
    /// Returns the body that computes `result`, and the values that are its parameters: the constants that are not splats,
    /// and the others that are `given`.
    pub fn computing(&self, result: Value, is_given: impl Fn(Value) -> bool) -> (Body, Vec<Value>) {
        let (mut pending, mut seen, mut positions) = (vec![result], FxHashSet::default(), Vec::new());
        let (mut out, mut images, mut leaves) = (Builder::default(), FxHashMap::default(), Vec::new());
        while let Some(value) = pending.pop() {
            let is_data = self.literal(value).is_some_and(|literal| literal.as_splat().is_none());
            match self.position(value).filter(|_| !is_data && (value == result || !is_given(value))) {
                Some(position) => {
                    pending.extend(self.insts[position].inputs().filter(|&input| seen.insert(input)));
                    positions.push(position);
                }
                None => {
                    images.insert(value, out.param(self.ty(value).clone()));
                    leaves.push(value);
                }
            }
        }
        for inst in positions.into_iter().sorted().dedup().map(|position| &self.insts[position]) {
            let new = |values: &[Value]| values.iter().map(|value| images[value]).collect_vec();
            let regions =
                inst.regions.iter().map(|it| Region { body: it.body.clone(), captures: new(&it.captures) });
            out.location = inst.location.clone();
            let (operands, types) = (new(&inst.operands).into(), self.types(&inst.results));
            let results = out.append(inst.op.clone(), operands, regions.collect(), types);
            images.extend(inst.results.iter().copied().zip(results));
        }
        (out.finish(&[images[&result]]), leaves)
    }
}
