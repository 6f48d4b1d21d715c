//! The shapes that a function with symbolic extents takes and gives.

use serde::{Deserialize, Serialize};

use super::{Buffer, DType, Formula, Tensor, TensorType, unravel};
use crate::common::*;
use crate::error::printable;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Shapes {
    /// The symbols that the inputs give values to. Each follows from the inputs and from those before it.
    pub symbols: Vec<Symbol>,
    pub inputs: Vec<SymbolicType>,
    /// The results, as they are computed. One that is trimmed afterwards has its bound there.
    pub outputs: Vec<SymbolicType>,
    pub conditions: Vec<Condition>,
    /// The result and the axis of each extent that depends on data. The function computes one more `i64` result for each.
    pub trimmed: Vec<[usize; 2]>,
}

/// A named extent. One input has the extent `scale * symbol + rest` along one axis.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Symbol {
    pub name: String,
    pub number: usize,
    pub least: i64,
    pub most: i64,
    pub input: usize,
    pub axis: usize,
    pub scale: i64,
    pub rest: Formula,
}

#[derive(Clone, Debug, Serialize, Deserialize, derive_more::Display)]
#[display("{text}")]
pub struct SymbolicType {
    pub dtype: DType,
    pub extents: Vec<Formula>,
    /// The type for people to read, such as `f32[batch,3]`.
    pub text: String,
}

/// What the symbols must satisfy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Condition {
    /// The condition holds unless this is zero.
    pub holds: Formula,
    /// What to say if it does not. In it, `{0}` stands for the first of the values.
    pub message: String,
    pub values: Vec<Formula>,
}

impl SymbolicType {
    pub(crate) fn at(&self, symbols: &[i64]) -> TensorType {
        TensorType { dtype: self.dtype, shape: self.extents.iter().map(|it| it.count(symbols)).collect() }
    }
}

impl Condition {
    pub fn check(&self, symbols: &[i64]) -> Result<()> {
        if self.holds.at(symbols) != 0 {
            return Ok(());
        }
        let fill_in = |message: String, (position, value): (usize, &Formula)| {
            message.replace(&format!("{{{position}}}"), &value.at(symbols).to_string())
        };
        let message = self.values.iter().enumerate().fold(self.message.clone(), fill_in);
        Err(invalid!("{}", message.replace(|it| !crate::error::is_printable(it), " ")))
    }
}

impl Shapes {
    /// Returns the value of each symbol, or says why the function does not take inputs of these types.
    pub fn solve(&self, inputs: &[&TensorType]) -> Result<SmallVec<[i64; 4]>> {
        let (taken, given) = (self.inputs.len(), inputs.len());
        require!(taken == given, invalid!("the function takes {taken} input(s), but was given {given}"));
        let pairs = || self.inputs.iter().zip(inputs).enumerate();
        let misfit = |position: usize, known: &str| {
            let (wanted, given) = (printable(&self.inputs[position].text), inputs[position]);
            invalid!("input {position} should be {wanted}{known}, but is {given}")
        };
        let differs = |(ty, given): (&SymbolicType, &&TensorType)| {
            let is_other =
                |(own, &given): (&Formula, &usize)| matches!(*own, Formula::Number(it) if it != given as i64);
            (ty.dtype, ty.extents.len()) != (given.dtype, given.rank())
                || ty.extents.iter().zip(&given.shape).any(is_other)
        };
        if let Some((position, _)) = pairs().find(|it| differs(it.1)) {
            return Err(misfit(position, ""));
        }

        let mut values = SmallVec::from_elem(0, self.symbols.len());
        for Symbol { name, number, least, most, input, axis, scale, rest } in &self.symbols {
            let value = (inputs[*input].shape[*axis] as i64 - rest.at(&values)) / scale;
            let beyond = |limit: fmt::Arguments| {
                invalid!("{} is {value} in input {input}, but {limit}", printable(name))
            };
            require!(value >= *least, beyond(format_args!("must be at least {least}")));
            require!(value <= *most, beyond(format_args!("the function was compiled for at most {most}")));
            values[*number] = value;
        }
        let fits = |(ty, given): (&SymbolicType, &&TensorType)| {
            ty.extents.iter().zip(&given.shape).all(|(own, &given)| own.at(&values) == given as i64)
        };
        if let Some((position, _)) = pairs().find(|it| !fits(it.1)) {
            let known =
                self.symbols.iter().map(|it| format!("{} = {}", printable(&it.name), values[it.number]));
            return Err(misfit(position, &format!(" with {}", known.format(", "))));
        }
        self.conditions.iter().try_for_each(|condition| condition.check(&values))?;
        Ok(values)
    }

    /// The greatest value of each symbol.
    pub(crate) fn bounds(&self) -> Vec<i64> {
        self.symbols.iter().sorted_by_key(|symbol| symbol.number).map(|symbol| symbol.most).collect()
    }

    /// Cuts the results down to the extents that follow them, and drops those.
    pub(crate) fn trim(&self, mut results: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let extents = results.split_off(results.len() - self.trimmed.len());
        for (position, group) in &self.trimmed.iter().zip(extents).chunk_by(|it| it.0[0]) {
            let mut ty = results[position].ty().clone();
            group.for_each(|([_, axis], extent)| ty.shape[*axis] = extent.bits_at(0) as usize);
            results[position] = corner(&results[position], ty)?;
        }
        Ok(results)
    }
}

/// Copies the block of type `ty` that starts at the first element of `whole`.
fn corner(whole: &Tensor, ty: TensorType) -> Result<Tensor> {
    let Some(axis) = ty.shape.iter().zip(whole.shape()).rposition(|(part, all)| part != all) else {
        return Ok(whole.clone());
    };
    let mut memory = Buffer::recycled(ty.bytes())?;
    let [run, spacing] = [&ty, whole.ty()].map(|it| TensorType::new(it.dtype, &it.shape[axis..]).bytes());
    for (number, part) in memory.bytes_mut().chunks_exact_mut(run.max(1)).enumerate() {
        let index = unravel(number, &ty.shape[..axis]);
        let line = index.iter().zip(whole.shape()).fold(0, |line, (index, extent)| line * extent + index);
        part.copy_from_slice(&whole.bytes()[line * spacing..][..run]);
    }
    Ok(Tensor::new(ty, memory))
}
