//! `einsum` and `ragged_dot`, as `dot_general`s.

use super::{Expanded, Shorthand};
use crate::common::*;
use crate::ir::*;
use crate::lower::ops::{DOT_LISTS, Fault, Fields, lists, precision};

impl Shorthand<'_, '_> {
    pub(super) fn einsum(&mut self) -> Expanded {
        let (equation, dtype) =
            (self.fields.required::<Arc<str>>("einsum_config")?, self.types.result(0)?.dtype);
        let shapes = (0..self.operands.len()).map(|index| Ok(&self.types.operand(index)?.shape[..]));
        let shapes = shapes.collect::<Result<Vec<_>, String>>()?;
        let steps = plan_einsum(&equation, &shapes).map_err(|why| format!("{equation:?}: {why}"))?;
        let mut terms: Values = self.operands.iter().map(|&operand| self.b.convert(operand, dtype)).collect();
        for step in steps {
            let b = &mut *self.b;
            let zero = b.scalar(dtype, 0.0);
            match step {
                EinsumStep::Squeeze { term, axis } => {
                    terms[term] = b.reduce(BinaryOp::Add, terms[term], zero, &[axis])
                }
                EinsumStep::Sum { term, axes } => {
                    terms[term] = b.reduce(BinaryOp::Add, terms[term], zero, &axes)
                }
                EinsumStep::Diagonal { term, axis, twin } => {
                    let positions = b.tensor(terms[term]).with_dtype(DType::I32);
                    let [own, other] = [axis, twin].map(|axis| b.iota(positions.clone(), axis));
                    let (on_diagonal, zeros) =
                        (b.compare(Direction::Eq, own, other), b.full_like(terms[term], 0.0));
                    let masked = b.select(on_diagonal, terms[term], zeros);
                    terms[term] = b.reduce(BinaryOp::Add, masked, zero, &[axis]);
                }
                EinsumStep::Contract { terms: [left, right], contracting, batch } => {
                    let product = Op::DotGeneral(Dot::new(contracting, batch, dtype).into());
                    terms[left] = self.emit(product, &[terms[left], terms[right]])?[0];
                    terms.remove(right);
                }
                EinsumStep::Transpose(permutation) => terms[0] = b.transpose(terms[0], &permutation),
            }
        }
        Ok(terms)
    }

    /// Gives the left operand a leading axis of groups, with zeros outside each group's range of the ragged axis, so
    /// that an ordinary product gives the result.
    pub(super) fn ragged_dot(&mut self) -> Expanded {
        let [lhs, rhs, sizes] = self.tensors()?;
        let mut numbers: Fields = self.fields.required("ragged_dot_dimension_numbers")?;
        let [lhs_batching, rhs_batching, lhs_contracting, rhs_contracting] = lists(DOT_LISTS, &mut numbers)?;
        let [ragged, grouped] = lists(["lhs_ragged_dimensions", "rhs_group_dimensions"], &mut numbers)?;
        numbers.finish()?;
        let (contracting, batch) = ([lhs_contracting, rhs_contracting], [lhs_batching, rhs_batching]);
        let mut dot = Dot::new(contracting, batch, self.types.result(0)?.dtype);
        dot.precision = precision(self.fields)?;

        let rank = self.b.shape(lhs).len();
        let lists = [&dot.lhs_batching, &dot.lhs_contracting, &dot.lhs_free(rank)];
        let found = lists.iter().enumerate().find_map(|(role, list)| {
            Some((role, list.iter().position(|&axis| ragged[..] == [axis] && axis < rank)?))
        });
        let (role, position) = found.ok_or("needs exactly one ragged axis of the left operand")?;
        let (is_batched, is_free) = (role == 0, role == 2);
        require!(
            grouped.len() == usize::from(is_free),
            "the right operand has a group axis if, and only if, the ragged axis is a free one"
        );
        let leading =
            [&lists[0][..if is_batched { 0 } else { lists[0].len() }], &lists[role][..position]].concat();
        let masked = self.masked_by_group(lhs, ragged[0], sizes, &leading)?;
        if is_batched {
            return self.emit(Op::DotGeneral(dot.into()), &[lhs, rhs]);
        }
        dot.lhs_batching.iter_mut().chain(&mut dot.lhs_contracting).for_each(|axis| *axis += 1);
        if is_free {
            dot.lhs_contracting.insert(0, 0);
            dot.rhs_contracting.insert(0, grouped[0]);
        }
        let (batched, product) =
            (dot.lhs_batching.len(), self.emit(Op::DotGeneral(dot.into()), &[masked, rhs])?);
        if is_free {
            return Ok(product);
        }
        let rest = batched + 1..self.b.shape(product[0]).len();
        let permutation = [batched].into_iter().chain(0..batched).chain(rest).collect();
        self.emit(Op::Transpose { permutation }, &product)
    }

    /// Returns a copy of `x` for each group, with zeros outside that group's range of the axis `ragged`. `sizes` is
    /// either one list of group sizes, or one list for each index of the `leading` axes of `x`.
    fn masked_by_group(
        &mut self,
        x: Value,
        ragged: usize,
        sizes: Value,
        leading: &[usize],
    ) -> Result<Value, Fault> {
        let (ty, given) = (self.b.tensor(x).clone(), self.b.tensor(sizes).clone());
        let extents: Option<Dims> = leading.iter().map(|&axis| ty.shape.get(axis).copied()).collect();
        let fits = |lists: &[usize]| lists.is_empty() || Some(lists) == extents.as_deref();
        let Some((&groups, lists)) =
            given.shape.split_last().filter(|it| given.dtype.is_integer() && fits(it.1))
        else {
            return Err(format!("the group sizes, {given}, do not fit the left operand, {ty}").into());
        };
        let shape = prefixed(groups, &ty.shape);
        let axes: Dims = leading[..lists.len()].iter().map(|axis| axis + 1).chain([0]).collect();
        let positions =
            self.emit(Op::Iota { ty: TensorType::new(DType::I64, &shape), dimension: ragged + 1 }, &[])?[0];
        let broadcast = Op::BroadcastInDim { shape: shape.clone(), dimensions: (1..shape.len()).collect() };
        let copies = self.emit(broadcast, &[x])?[0];

        let (sizes, zero) =
            (self.emit(Op::Convert(DType::I64), &[sizes])?[0], self.b.scalar(DType::I64, 0.0));
        let mut window = vec![WindowAxis::of_size(1); given.rank()];
        window[lists.len()] = WindowAxis::running(groups);
        let add = self.b.combiner(BinaryOp::Add, DType::I64);
        let ends = self.emit_with(Op::ReduceWindow(window), &[sizes, zero], vec![add])?[0];
        let starts = self.b.binary(BinaryOp::Sub, ends, sizes);
        let mut within = Values::new();
        for (direction, bounds) in [(Direction::Ge, starts), (Direction::Lt, ends)] {
            let bounds =
                self.emit(Op::BroadcastInDim { shape: shape.clone(), dimensions: axes.clone() }, &[bounds])?;
            within.push(self.b.compare(direction, positions, bounds[0]));
        }
        let (inside, zeros) =
            (self.b.binary(BinaryOp::And, within[0], within[1]), self.b.full_like(copies, 0.0));
        Ok(self.b.select(inside, copies, zeros))
    }
}
