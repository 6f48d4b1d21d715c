//! Einstein summation, as a sequence of `dot_general`s.

use std::collections::BTreeMap;
use std::convert::identity;

use crate::error::Result;
use crate::frontend::promote::{describe, promote};
use crate::frontend::trace::{lift, type_error};
use crate::frontend::{Array, lax, where_};
use crate::ir::DType;

/// The name of an axis. Those under an ellipsis are numbered from the right, and sort from the left.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Elided(isize),
    Letter(char),
}

struct Term {
    array: Array,
    labels: Vec<Label>,
}

/// NumPy's `einsum`: `einsum("...qd,...kd->...qk", [&q, &k])`.
///
/// Of more than two operands, the pair with the smallest product goes first.
///
/// ```
/// # use tracelo::prelude::*;
/// let x = Array::from([[1, 2], [3, 4]]);
/// assert_eq!(einsum("ij,ij->i", [&x, &x]).to_vec::<i32>()?, [5, 25]);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn einsum<'a>(equation: &str, operands: impl IntoIterator<Item = &'a Array>) -> Array {
    let mut operands: Vec<Array> = operands.into_iter().cloned().collect();
    lift(|| {
        promote("einsum", &mut operands, identity)?;
        let misfit =
            |why: String| type_error(format!("einsum {equation:?} on {}: {why}", describe(&operands)));
        let (mut terms, output) = parse(equation, &operands).map_err(misfit)?;
        let sizes = extents(&terms).map_err(misfit)?;
        terms.iter_mut().try_for_each(|term| term.drop_repeats(&sizes))?;
        loop {
            let needed = |label: &Label, except: &[usize]| {
                let mut others = terms.iter().enumerate().filter(|(position, _)| !except.contains(position));
                output.contains(label) || others.any(|(_, term)| term.labels.contains(label))
            };
            let cost = |pair: &[usize; 2]| {
                let kept = |label: &Label| {
                    pair.iter().any(|&i| terms[i].labels.contains(label)) && needed(label, pair)
                };
                sizes
                    .iter()
                    .filter(|(label, _)| kept(label))
                    .fold(1usize, |cost, (_, &size)| cost.saturating_mul(size))
            };
            let pairs = (0..terms.len()).flat_map(|j| (0..j).map(move |i| [i, j]));
            let Some([i, j]) = pairs.min_by_key(cost) else { break };
            let [left, right] = [i, j].map(|at| terms[at].summed(|label| needed(label, &[at])));
            terms[i] = left.contract(&right, |label| needed(label, &[i, j]));
            terms.remove(j);
        }
        let result = terms[0].summed(|label| output.contains(label));
        Ok(result.array.transpose(result.axes(&output)))
    })
}

fn parse(equation: &str, operands: &[Array]) -> Result<(Vec<Term>, Vec<Label>), String> {
    let equation = equation.replace(' ', "");
    let (inputs, output) =
        equation.split_once("->").map_or((&*equation, None), |(inputs, output)| (inputs, Some(output)));
    if inputs.split(',').count() != operands.len() {
        return Err(format!("it names {} operand(s)", inputs.split(',').count()));
    }
    let mut terms = Vec::new();
    for (text, array) in inputs.split(',').zip(operands) {
        let labels = labels(text, (array.ndim() + 3).saturating_sub(text.len()))?;
        if labels.len() != array.ndim() {
            return Err(format!("{text:?} does not name {} axes", array.ndim()));
        }
        terms.push(Term { array: array.clone(), labels });
    }
    let mut uses = BTreeMap::<Label, usize>::new();
    terms.iter().flat_map(|term| &term.labels).for_each(|&label| *uses.entry(label).or_default() += 1);
    let is_elided = |label: &Label| matches!(label, Label::Elided(_));
    let output = match output {
        Some(text) => labels(text, uses.keys().filter(|label| is_elided(label)).count())?,
        None => uses.keys().copied().filter(|label| is_elided(label) || uses[label] == 1).collect(),
    };
    if output.iter().any(|label| uses.remove(label).is_none()) {
        return Err("each letter of the output must be in an input, and appear once".into());
    }
    Ok((terms, output))
}

/// The labels of one term, in which an ellipsis stands for `elided` axes.
fn labels(text: &str, elided: usize) -> Result<Vec<Label>, String> {
    let (before, elided, after) =
        text.split_once("...").map_or((text, 0, ""), |(before, after)| (before, elided, after));
    let letter =
        |c: char| c.is_ascii_alphabetic().then_some(Label::Letter(c)).ok_or(format!("{c:?} is not a letter"));
    let middle = (-(elided as isize)..0).map(|number| Ok(Label::Elided(number)));
    before.chars().map(letter).chain(middle).chain(after.chars().map(letter)).collect()
}

fn extents(terms: &[Term]) -> Result<BTreeMap<Label, usize>, String> {
    let mut sizes = BTreeMap::new();
    for (&label, &size) in terms.iter().flat_map(|term| term.labels.iter().zip(term.array.shape())) {
        match sizes.entry(label).or_insert(1) {
            known @ 1 => *known = size,
            known if size != 1 && size != *known => {
                return Err(format!("one axis has the extents {known} and {size}"));
            }
            _ => {}
        }
    }
    Ok(sizes)
}

impl Term {
    fn axes(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }

    /// Removes the axes that broadcast, and takes the diagonal of those that share a label.
    fn drop_repeats(&mut self, sizes: &BTreeMap<Label, usize>) -> Result<()> {
        for axis in (0..self.labels.len()).rev() {
            let (label, x) = (self.labels[axis], self.array.check()?);
            let twin =
                (0..axis).find(|&other| self.labels[other] == label && x.shape()[other] == sizes[&label]);
            self.array = match twin {
                _ if x.shape()[axis] != sizes[&label] => x.squeeze(axis),
                Some(twin) => {
                    let iota = |axis: usize| lax::iota(x.shape(), axis, DType::I32);
                    where_(iota(axis).equal(iota(twin)), x, x.zeros_like()).sum(axis).astype(x.dtype())
                }
                None => continue,
            };
            self.labels.remove(axis);
        }
        Ok(())
    }

    fn summed(&self, needed: impl Fn(&Label) -> bool) -> Term {
        let (labels, dropped): (Vec<Label>, Vec<Label>) = self.labels.iter().partition(|label| needed(label));
        let sum = || self.array.sum(self.axes(&dropped)).astype(self.array.dtype());
        Term { array: if dropped.is_empty() { self.array.clone() } else { sum() }, labels }
    }

    fn contract(&self, other: &Term, needed: impl Fn(&Label) -> bool) -> Term {
        let shared = |label: &&Label| self.labels.contains(label) && other.labels.contains(label);
        let (batch, contracted): (Vec<Label>, Vec<Label>) =
            self.labels.iter().filter(shared).partition(|label| needed(label));
        let pair = |labels: &[Label]| (self.axes(labels), other.axes(labels));
        let array = lax::dot_general(&self.array, &other.array, pair(&contracted), pair(&batch));
        let free = self.labels.iter().chain(&other.labels).filter(|label| !shared(label));
        Term { array, labels: batch.iter().chain(free).copied().collect() }
    }
}
