//! Einstein summation, planned as a sequence of simpler ops.

use std::collections::BTreeMap;

use super::*;

/// One step of an einsum. It works on a list of terms, which starts as the operands and ends as the result.
pub(crate) enum EinsumStep {
    /// Removes an axis of extent 1, which only broadcasts.
    Squeeze {
        term: usize,
        axis: usize,
    },
    /// Removes `axis`, keeping the elements whose index on it equals that on `twin`.
    Diagonal {
        term: usize,
        axis: usize,
        twin: usize,
    },
    Sum {
        term: usize,
        axes: Dims,
    },
    /// Replaces the first term by its `dot_general` with the second, and removes that one.
    Contract {
        terms: [usize; 2],
        contracting: [Dims; 2],
        batch: [Dims; 2],
    },
    /// Transposes the one term that is left.
    Transpose(Dims),
}

/// The name of an axis. Those under an ellipsis are numbered from the right, and sort from the left.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Elided(isize),
    Letter(char),
}

type Term = Vec<Label>;

/// The steps of NumPy's `einsum` on operands of these shapes. The pair with the smallest product goes first.
pub(crate) fn plan_einsum(equation: &str, shapes: &[&[usize]]) -> Result<Vec<EinsumStep>, String> {
    let (mut terms, output) = parse(equation, shapes)?;
    let (sizes, mut steps) = (extents(&terms, shapes)?, Vec::new());
    for (term, (labels, shape)) in terms.iter_mut().zip(shapes).enumerate() {
        for axis in (0..labels.len()).rev() {
            let (label, size) = (labels[axis], sizes[&labels[axis]]);
            steps.push(match (0..axis).find(|&other| labels[other] == label && shape[other] == size) {
                _ if shape[axis] != size => EinsumStep::Squeeze { term, axis },
                Some(twin) => EinsumStep::Diagonal { term, axis, twin },
                None => continue,
            });
            labels.remove(axis);
        }
    }
    let needed = |terms: &[Term], label: &Label, except: &[usize]| {
        let mut others = terms.iter().enumerate().filter(|(position, _)| !except.contains(position));
        output.contains(label) || others.any(|(_, term)| term.contains(label))
    };
    let sum_unneeded = |terms: &mut [Term], term: usize| {
        let (kept, dropped): (Term, Term) =
            terms[term].iter().partition(|label| needed(terms, label, &[term]));
        let axes = axes(&std::mem::replace(&mut terms[term], kept), &dropped);
        (!axes.is_empty()).then_some(EinsumStep::Sum { term, axes })
    };
    loop {
        let cost = |pair: &[usize; 2]| {
            let kept =
                |label: &Label| pair.iter().any(|&i| terms[i].contains(label)) && needed(&terms, label, pair);
            let extents = sizes.iter().filter(|(label, _)| kept(label)).map(|(_, &size)| size);
            extents.fold(1, usize::saturating_mul)
        };
        let pairs = (0..terms.len()).flat_map(|j| (0..j).map(move |i| [i, j]));
        let Some(pair @ [i, j]) = pairs.min_by_key(cost) else { break };
        steps.extend(pair.into_iter().filter_map(|term| sum_unneeded(&mut terms, term)));
        let shared = |label: &&Label| terms[i].contains(label) && terms[j].contains(label);
        let (batch, contracted): (Term, Term) =
            terms[i].iter().filter(shared).partition(|label| needed(&terms, label, &pair));
        let both = |labels: &[Label]| pair.map(|term| axes(&terms[term], labels));
        steps.push(EinsumStep::Contract { terms: pair, contracting: both(&contracted), batch: both(&batch) });
        let free = terms[i].iter().chain(&terms[j]).filter(|label| !shared(label));
        terms[i] = batch.iter().chain(free).copied().collect();
        terms.remove(j);
    }
    steps.extend(sum_unneeded(&mut terms, 0));
    steps.push(EinsumStep::Transpose(axes(&terms[0], &output)));
    Ok(steps)
}

fn axes(term: &[Label], labels: &[Label]) -> Dims {
    labels.iter().filter_map(|label| term.iter().position(|own| own == label)).collect()
}

fn parse(equation: &str, shapes: &[&[usize]]) -> Result<(Vec<Term>, Term), String> {
    let equation = equation.replace(' ', "");
    let (inputs, output) =
        equation.split_once("->").map_or((&*equation, None), |(inputs, output)| (inputs, Some(output)));
    require!(inputs.split(',').count() == shapes.len(), "it names {} operand(s)", inputs.split(',').count());
    let mut terms = Vec::new();
    for (text, shape) in inputs.split(',').zip(shapes) {
        let labels = labels(text, (shape.len() + 3).saturating_sub(text.len()))?;
        require!(labels.len() == shape.len(), "{text:?} does not name {} axes", shape.len());
        terms.push(labels);
    }
    let mut uses = BTreeMap::<Label, usize>::new();
    terms.iter().flatten().for_each(|&label| *uses.entry(label).or_default() += 1);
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
fn labels(text: &str, elided: usize) -> Result<Term, String> {
    let (before, elided, after) =
        text.split_once("...").map_or((text, 0, ""), |(before, after)| (before, elided, after));
    let letter =
        |c: char| c.is_ascii_alphabetic().then_some(Label::Letter(c)).ok_or(format!("{c:?} is not a letter"));
    let middle = (-(elided as isize)..0).map(|number| Ok(Label::Elided(number)));
    before.chars().map(letter).chain(middle).chain(after.chars().map(letter)).collect()
}

fn extents(terms: &[Term], shapes: &[&[usize]]) -> Result<BTreeMap<Label, usize>, String> {
    let mut sizes = BTreeMap::new();
    for (&label, &size) in terms.iter().flatten().zip(shapes.iter().copied().flatten()) {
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
