//! Extents that depend on data. Each is a new symbol, and the rest of its body becomes the region of a `tracelo.measure`.

use super::{Known, Site};
use crate::common::*;
use crate::ir::*;

impl Site<'_, '_> {
    /// Returns the size that an integer scalar stands for, once it is clamped to `0..=most`.
    fn measured(&mut self, count: Value, most: &Size) -> Result<Size> {
        if let Ok([known]) = self.sizes(count).as_deref() {
            return Ok(known.at_least(0).at_most(most));
        }
        let key = (count, most.clone());
        if let Some(known) = self.known.measured.get(&key) {
            return Ok(known.clone());
        }
        let (count, first, last) = (self.as_wide(count)?, self.number(&Size::ZERO), self.number(most));
        let clamped = self.b.try_emit(Op::Clamp, &[first, count, last], Vec::new())?;
        let symbol = self.known.symbols().measured(most.most());
        if symbol.varies() {
            let mark = Op::Bounded(Bounded::Measure { symbol: symbol.clone(), requirements: Vec::new() });
            self.b.try_emit(mark, &clamped, vec![Region::closed(Body::default())])?;
        }
        Ok(self.known.measured.entry(key).or_insert(symbol.at_most(most)).clone())
    }

    /// Keeps the first `count` elements of an axis, or all of them if there are fewer.
    pub(in crate::passes::refine_shapes) fn first_elements(
        &mut self,
        x: Value,
        axis: usize,
        count: Value,
    ) -> Result<Values> {
        let (mut limits, rank) = (self.shape(x), self.b.ty(x).rank());
        limits[axis] = self.measured(count, &limits.get(axis).ok_or_else(|| self.misfit())?.clone())?;
        Ok(self.slice(x, &vec![Size::ZERO; rank], &limits, &vec![1; rank])?.into())
    }

    /// Emits a `real_dynamic_slice`. Its starts are clamped like those of a `dynamic_slice`.
    pub(in crate::passes::refine_shapes) fn slice_between(
        &mut self,
        x: Value,
        [starts, limits]: [Value; 2],
        strides: &[usize],
    ) -> Result<Values> {
        if let (Ok(starts), Ok(limits)) = (self.sizes(starts), self.sizes(limits)) {
            return Ok(self.slice(x, &starts, &limits, strides)?.into());
        }
        let sum = self.b.operands_of(limits, Op::Binary(BinaryOp::Add)).and_then(|both| match *both {
            [start, size] | [size, start] if start == starts => Some(size),
            _ => None,
        });
        let spans = match sum {
            Some(sizes) => sizes,
            None => self.emit(Op::Binary(BinaryOp::Sub), &[limits, starts])?[0],
        };
        let declared = self.declared[0].as_array().map(|ty| ty.shape).unwrap_or_default();
        let (mut part, mut places) = (Vec::new(), Vec::new());
        for (axis, size) in self.shape(x).iter().enumerate() {
            let known = self.elements(spans).and_then(|all| all[axis].clone());
            let fixed = declared
                .get(axis)
                .copied()
                .flatten()
                .map(|count| super::arrays::dilated(&count.into(), strides[axis].saturating_sub(1)));
            let [start, span] = [starts, spans].map(|vector| {
                let one = self.b.slice_axis(vector, 0, axis..axis + 1);
                self.b.reshape(one, &[])
            });
            part.push(known.or(fixed).map_or_else(|| self.measured(span, size), Ok)?);
            places.push(start);
        }
        let block = self.dynamic_slice(x, &places, part.clone())?;
        Ok(self.slice(block, &vec![Size::ZERO; part.len()], &part, strides)?.into())
    }
}

impl Known<'_> {
    /// Finishes a body, with what follows the mark of each measure inside that.
    pub(in crate::passes::refine_shapes) fn finish(&self, b: Builder, results: &[Value]) -> Body {
        let mut body = b.finish(results);
        let is_mark = |inst: &Inst| {
            matches!(inst.op, Op::Bounded(Bounded::Measure { .. })) && inst.regions[0].body.insts.is_empty()
        };
        for position in body.insts.iter().positions(is_mark).rev().collect_vec() {
            body = self.enclosed(&body, position);
        }
        remove_dead_code(body)
    }

    fn enclosed(&self, body: &Body, mark: usize) -> Body {
        let (before, [mark, after @ ..]) = body.insts.split_at(mark) else {
            unreachable!("the mark is there")
        };
        let Op::Bounded(Bounded::Measure { symbol, .. }) = &mark.op else { unreachable!("it is a mark") };
        let mut out = Builder::default();
        let mut outer = Rewriter::new(body, &out.params(body.types(&body.params)));
        before.iter().for_each(|inst| drop(outer.copy(&mut out, inst)));

        let read = after.iter().flat_map(Inst::inputs).chain(body.results.iter().copied());
        let captured = read.filter(|&value| outer.find(value).is_some()).unique().collect_vec();
        let (mut inside, mut inner) = (Builder::default(), Rewriter::unbound(body));
        inner.bind(&captured, &inside.params(body.types(&captured)));
        after.iter().for_each(|inst| drop(inner.copy(&mut inside, inst)));
        // A result that was there before does not need the symbol, and keeps its own buffer.
        let new =
            body.results.iter().copied().filter(|&value| outer.find(value).is_none()).unique().collect_vec();
        let region = Region::live(inside.finish(&inner.all(&new)), outer.all(&captured).to_vec());

        let requirements = self.symbols().requirements_of(symbol.as_symbol().expect("it is a symbol"));
        out.location = mark.location.clone();
        let op = Op::Bounded(Bounded::Measure { symbol: symbol.clone(), requirements });
        outer.bind(&new, &out.emit_with(op, &outer.all(&mark.operands), vec![region]));
        out.finish(&outer.results())
    }
}
