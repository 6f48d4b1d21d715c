//! Batching: some values gain a leading axis, and each op that reads one is replaced by an op over that axis.

use super::rules::batch_rule;
use crate::common::*;
use crate::ir::*;

/// The context of an op's batching rule. At least one input is mapped.
pub(super) struct Batch<'a> {
    pub b: &'a mut Builder,
    pub source: &'a Body,
    pub inst: &'a Inst,
    /// The operands, then the regions' captures.
    pub x: Values,
    pub mapped: Vec<bool>,
    pub regions: Vec<Region>,
    pub size: usize,
}

/// Emits a normalized `body` for a batch. An argument that has one more axis than its parameter is mapped over it.
///
/// The results that `force` picks get the leading axis even if they are the same for the whole batch.
pub(crate) fn batch(
    b: &mut Builder,
    body: &Body,
    arguments: &[Value],
    size: usize,
    force: impl Fn(usize) -> bool,
) -> Result<Values> {
    let (mut rewriter, location) = (Rewriter::new(body, arguments), b.location.clone());
    for inst in &body.insts {
        let x: Values = inst.inputs().map(|input| rewriter.get(input)).collect();
        let mapped: Vec<bool> = inst.inputs().zip(&x).map(|(old, &new)| body.ty(old) != b.ty(new)).collect();
        if !mapped.contains(&true) {
            rewriter.copy(b, inst);
            continue;
        }
        b.location = inst.location.clone();
        let mut cx = Batch { b, source: body, inst, x, mapped, regions: rewriter.regions(inst), size };
        let fits = inst.values().try_for_each(|value| mapped_type(body.ty(value), size).map(drop));
        let results = fits.and_then(|()| batch_rule(&mut cx)).map_err(|error| error.at(&inst.location))?;
        rewriter.bind(&inst.results, &results);
    }
    b.location = location;
    let mut results = rewriter.results();
    for (position, result) in results.iter_mut().enumerate().filter(|(position, _)| force(*position)) {
        mapped_type(body.ty(body.results[position]), size)?;
        *result = as_mapped(b, *result, body.ty(body.results[position]), size);
    }
    Ok(results)
}

/// Returns the type with a leading axis of `size`. A token stays as it is.
pub(crate) fn mapped_type(ty: &Type, size: usize) -> Result<Type> {
    match ty {
        Type::Tensor(ty) => {
            Ok(traceable(TensorType { dtype: ty.dtype, shape: prefixed(size, &ty.shape) })?.into())
        }
        Type::Token | Type::Open(_) => Ok(ty.clone()),
        Type::Tuple(_) => Err(unsupported!("vmap cannot map the tuple {ty}")),
    }
}

/// Emits an array of zeros with room for `count` values of the type `row`.
pub(crate) fn stack_of(b: &mut Builder, count: usize, row: &TensorType) -> Result<Value> {
    Ok(b.full(&traceable(TensorType { dtype: row.dtype, shape: prefixed(count, &row.shape) })?, 0.0))
}

/// Returns `value` with the leading axis, by broadcasting it if it still has the unmapped type `plain`.
pub(super) fn as_mapped(b: &mut Builder, value: Value, plain: &Type, size: usize) -> Value {
    match plain {
        Type::Tensor(ty) if b.ty(value) == plain => {
            b.broadcast(value, &prefixed(size, &ty.shape), &shifted(0..ty.rank()))
        }
        _ => value,
    }
}

/// Renumbers axes for an array that has gained a leading axis.
pub(super) fn shifted(axes: impl IntoIterator<Item = impl std::borrow::Borrow<usize>>) -> Dims {
    axes.into_iter().map(|axis| axis.borrow() + 1).collect()
}

impl Batch<'_> {
    /// Returns an input with the leading axis, by broadcasting it if it is not mapped.
    pub fn input(&mut self, input: usize) -> Value {
        let plain = self.b.ty(self.x[input]).clone();
        if self.mapped[input] { self.x[input] } else { as_mapped(self.b, self.x[input], &plain, self.size) }
    }

    /// Emits `op` with the current op's regions. Its first `count` operands get the leading axis, and the others stay
    /// as they are. If one of those others or a capture is mapped, this falls back on a loop.
    pub fn with_leading(&mut self, op: Op, count: usize) -> Result<Values> {
        if self.mapped[count..].contains(&true) {
            return self.one_by_one();
        }
        let mut operands: Values = (0..count).map(|input| self.input(input)).collect();
        operands.extend_from_slice(&self.x[count..self.inst.operands.len()]);
        Ok(self.b.try_emit(op, &operands, self.regions.clone())?)
    }

    /// [`Self::with_leading`] for all the operands.
    pub fn with_all(&mut self, op: Op) -> Result<Values> {
        self.with_leading(op, self.inst.operands.len())
    }

    /// Applies the rule that suits every op: a loop that runs it on each element of the batch in turn.
    pub fn one_by_one(&mut self) -> Result<Values> {
        let Self { source, inst, mapped, size, .. } = self;
        if let Some(ordered) = inst.find_io(true) {
            return Err(unsupported!("vmap cannot map an ordered io callback; make it unordered")
                .at(&ordered.location));
        }
        let mut stacks = Vec::new();
        for &result in &inst.results {
            let passes_token = || unsupported!("vmap cannot map {}, which passes a token on", inst.op.name());
            stacks.push(stack_of(self.b, *size, source.ty(result).as_tensor().ok_or_else(passes_token)?)?);
        }
        repeat(self.b, *size, &stacks, &self.x, |b, index, stacks, inputs| {
            let mut rewriter = Rewriter::unbound(source);
            for ((old, &input), &mapped) in inst.inputs().zip(inputs).zip(&*mapped) {
                rewriter.bind(&[old], &[if mapped { read_row(b, input, index) } else { input }]);
            }
            let rows = rewriter.copy(b, inst);
            Ok(stacks.iter().zip(rows).map(|(&stack, row)| write_row(b, stack, index, row)).collect())
        })
    }
}

/// Applies a region over scalars to arrays of one shape, element by element.
pub(super) fn vectorized(
    b: &mut Builder,
    region: &Region,
    arrays: &[Value],
    captures: &[Value],
) -> Result<Values> {
    if let Some(op) = region.as_combiner() {
        return Ok(b.binary(op, arrays[0], arrays[1]).into());
    }
    let ty = b.tensor(arrays[0]).clone();
    let count = Extent::count(&ty.shape).stored();
    let flat: Values = arrays.iter().map(|&array| b.reshape(array, &[count])).collect();
    let results = batch(b, &region.body, &[&flat, captures].concat(), count, |_| true)?;
    Ok(results.into_iter().map(|result| b.reshape(result, &ty.shape)).collect())
}
