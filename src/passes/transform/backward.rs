//! Transposition: the linear ops of a body, in reverse, carry cotangents from results to operands.

use super::Tangents;
use super::rules::transpose_rule;
use super::unzip::linear_values;
use crate::common::*;
use crate::ir::*;

/// The context of an op's transpose rule. At least one result has a cotangent. Inputs are numbered as in
/// [`Inst::inputs`].
pub(super) struct Backward<'a> {
    pub b: &'a mut Builder,
    pub source: &'a Body,
    pub inst: &'a Inst,
    pub cotangents: Tangents,
    /// The value of each input that is not linear.
    pub known: Tangents,
    inputs: Values,
    totals: &'a mut [Option<Value>],
}

/// Transposes an unzipped `body` with respect to the parameters that are not `known`. Returns the parameters'
/// cotangents, added to `seeds`, which may have a wider type. A known value in the place of a linear one counts as
/// zero.
pub(super) fn transpose(
    b: &mut Builder,
    body: &Body,
    known: &[Option<Value>],
    cotangents: &[Option<Value>],
    seeds: &[Option<Value>],
) -> Result<Tangents> {
    let linear = linear_values(body, &known.iter().map(Option::is_none).collect_vec());
    let is_linear = |inst: &&Inst| inst.inputs().any(|input| linear[input.index()]);
    let (mut values, location) = (Rewriter::unbound(body), b.location.clone());
    for (&param, value) in body.params.iter().zip(known) {
        value.inspect(|&value| values.bind(&[param], &[value]));
    }
    b.reserve(2 * body.insts.len());
    body.insts.iter().filter(|inst| !is_linear(inst)).for_each(|inst| drop(values.copy(b, inst)));

    let mut totals = vec![None; body.value_count()];
    body.params.iter().zip(seeds).for_each(|(param, &seed)| totals[param.index()] = seed);
    for (result, cotangent) in
        body.results.iter().zip(cotangents).filter(|(result, _)| linear[result.index()])
    {
        cotangent.iter().for_each(|&cotangent| accumulate(b, &mut totals[result.index()], cotangent));
    }
    for inst in body.insts.iter().rev().filter(is_linear) {
        b.location = inst.location.clone();
        let mut finished =
            |&result: &Value| Some(b.convert(totals[result.index()].take()?, body.tensor(result).dtype));
        let cotangents: Tangents = inst.results.iter().map(&mut finished).collect();
        if cotangents.iter().any(Option::is_some) {
            let known =
                inst.inputs().map(|input| (!linear[input.index()]).then(|| values.get(input))).collect();
            let inputs = inst.inputs().collect();
            let mut cx = Backward { b, source: body, inst, cotangents, known, inputs, totals: &mut totals };
            transpose_rule(&mut cx).map_err(|error| error.at(&inst.location))?;
        }
    }
    b.location = location;
    let finished = |(position, &param): (usize, &Value)| {
        let (total, seed) = (totals[param.index()]?, seeds.get(position).copied().flatten());
        Some(b.convert(total, seed.map_or(body.tensor(param), |seed| b.tensor(seed)).dtype))
    };
    Ok(body.params.iter().enumerate().map(finished).collect())
}

/// Adds `term` to `total`, in the wider of their types and at least in `f32`, since a value may have many uses.
pub(super) fn accumulate(b: &mut Builder, total: &mut Option<Value>, term: Value) {
    *total = Some(total.map_or(term, |total| {
        let dtype = std::cmp::max_by_key(b.tensor(total).dtype, b.tensor(term).dtype, |dtype| dtype.bits());
        let [total, term] = [total, term].map(|value| b.convert(value, dtype.widened()));
        b.binary(BinaryOp::Add, total, term)
    }));
}

impl<'a> Backward<'a> {
    /// The cotangent of an op's only result.
    pub fn cotangent(&self) -> Value {
        self.cotangents[0].expect("an op is transposed only if it has a cotangent")
    }

    /// Returns the cotangent of a result, with an array of zeros in place of a symbolic zero.
    pub fn cotangent_or_zeros(&mut self, result: usize) -> Value {
        self.cotangents[result]
            .unwrap_or_else(|| self.b.full(self.source.tensor(self.inst.results[result]), 0.0))
    }

    pub fn ty(&self, input: usize) -> &'a TensorType {
        self.source.tensor(self.inputs[input])
    }

    /// Returns the value of an input, or an error if the op is being transposed with respect to it.
    pub fn constant(&self, input: usize) -> Result<Value> {
        self.known[input].ok_or_else(|| self.not_linear())
    }

    /// Returns the values of the inputs from `first` on, none of which may be linear.
    pub fn constants(&self, first: usize) -> Result<Vec<Value>> {
        (first..self.known.len()).map(|input| self.constant(input)).collect()
    }

    /// If the input is linear, adds the value that `write` emits to its cotangent, converted to the input's dtype.
    pub fn add(&mut self, input: usize, write: impl FnOnce(&mut Builder) -> Value) {
        if self.known[input].is_none() {
            let term = write(self.b);
            // A symbolic extent may come back as another formula of the same value.
            let term = self.b.reshape(term, &self.ty(input).shape);
            let term = self.b.convert(term, self.ty(input).dtype);
            accumulate(self.b, &mut self.totals[self.inputs[input].index()], term);
        }
    }

    /// Transposes an op that is linear in its first operand. `write` maps the result's cotangent to that of the operand,
    /// whose type it is given.
    pub fn pull_back(&mut self, write: impl FnOnce(&mut Builder, Value, &TensorType) -> Value) -> Result<()> {
        let (cotangent, ty) = (self.cotangent(), self.ty(0));
        self.add(0, |b| write(b, cotangent, ty));
        Ok(())
    }

    /// Transposes an op that applies one linear map to each operand, given the transpose of that map.
    pub fn pull_back_each(&mut self, write: impl Fn(&mut Builder, Value) -> Value) -> Result<()> {
        for (input, cotangent) in self.cotangents.clone().into_iter().enumerate() {
            cotangent.inspect(|&cotangent| self.add(input, |b| write(b, cotangent)));
        }
        Ok(())
    }

    /// Takes a linear input's cotangent so far, for a rule that updates it in place and then [`put`](Self::put)s it
    /// back. It may be of a wider type than the input.
    pub fn take(&mut self, input: usize) -> Value {
        self.take_if_any(input).unwrap_or_else(|| self.b.full(self.ty(input), 0.0))
    }

    pub fn take_if_any(&mut self, input: usize) -> Option<Value> {
        self.totals[self.inputs[input].index()].take()
    }

    /// Like [`Self::add`], but without converting `total` to the input's dtype.
    pub fn put(&mut self, input: usize, total: Value) {
        if self.known[input].is_none() {
            accumulate(self.b, &mut self.totals[self.inputs[input].index()], total);
        }
    }

    pub fn not_linear(&self) -> Error {
        unsupported!(
            "cannot transpose {}: a `custom_jvp` rule must be linear in its tangent, and so must a function that is transposed in its argument",
            self.inst.op.name()
        )
    }
}
