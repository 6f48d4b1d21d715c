//! The ops that only move elements, on axes that vary.

use super::{Known, Site};
use crate::common::*;
use crate::ir::*;

/// Along one axis: the offset, the step, and the size of the result.
pub(super) type Move = (Size, i64, Size);

impl Known<'_> {
    /// Emits a shift along the axes that have a move.
    fn shift(
        &mut self,
        b: &mut Builder,
        x: Value,
        moves: Vec<Option<Move>>,
        fill: Option<Value>,
        is_neutral: bool,
    ) -> Result<Value> {
        if moves.iter().all(Option::is_none) {
            return Ok(x);
        }
        let mut shape = self.shape(b, x);
        let along = |(size, moved): (&mut Size, Option<Move>)| {
            moved.map(|(offset, step, new)| Shift {
                offset,
                step,
                extent: new.capacity(),
                size: std::mem::replace(size, new),
            })
        };
        let axes = shape.iter_mut().zip(moves).map(along).collect();
        let result = b.try_emit(
            Op::Bounded(Bounded::Shift { axes, is_neutral }),
            &[&[x], fill.as_slice()].concat(),
            Vec::new(),
        )?[0];
        self.shapes.extend(shape.iter().any(Size::varies).then_some((result, shape)));
        Ok(result)
    }

    /// Says that what lies beyond the array's sizes is padding, for a reader that would otherwise need all of it.
    pub(super) fn limited(&mut self, b: &mut Builder, x: Value) -> Value {
        let moves =
            self.shape(b, x).into_iter().map(|size| size.varies().then_some((Size::ZERO, 1, size))).collect();
        self.shift(b, x, moves, None, false).expect("the type stays the same")
    }
}

/// The size of an axis with this many holes between neighbours.
pub(super) fn dilated(size: &Size, holes: usize) -> Size {
    (size + (size - 1) * holes).at_least(0)
}

impl Site<'_, '_> {
    pub(super) fn shift(
        &mut self,
        x: Value,
        moves: Vec<Option<Move>>,
        fill: Option<Value>,
        is_neutral: bool,
    ) -> Result<Value> {
        self.known.shift(self.b, x, moves, fill, is_neutral)
    }

    pub(super) fn limited(&mut self, x: Value) -> Value {
        self.known.limited(self.b, x)
    }

    /// Replaces the padding along some axes by a scalar.
    pub(super) fn filled(
        &mut self,
        x: Value,
        axes: &[usize],
        fill: Value,
        is_neutral: bool,
    ) -> Result<Value> {
        let kept = |(axis, size): (usize, Size)| {
            (axes.contains(&axis) && size.varies()).then_some((Size::ZERO, 1, size))
        };
        self.shift(x, self.shape(x).into_iter().enumerate().map(kept).collect(), Some(fill), is_neutral)
    }

    /// Notes the sizes of a new value, and gives it their capacities.
    pub(in crate::passes::refine_shapes) fn sized(&mut self, x: Value, shape: Vec<Size>) -> Value {
        let Some(ty) = self.b.ty(x).as_tensor() else { return x };
        let resized = |(size, &extent): (&Size, &usize)| {
            (size.capacity() != extent).then(|| (Size::ZERO, 1, size.clone()))
        };
        let moves = shape.iter().zip(&ty.shape).map(resized).collect_vec();
        if shape.iter().any(Size::varies) || moves.iter().any(Option::is_some) {
            self.known.shapes.insert(x, shape);
        }
        self.shift(x, moves, None, false).expect("the capacities fit an address")
    }

    /// Emits an op whose results all have these sizes.
    pub(super) fn emit_sized(
        &mut self,
        op: Op,
        x: &[Value],
        regions: Vec<Region>,
        shape: Vec<Size>,
    ) -> Result<Values> {
        let results = self.b.try_emit(op, x, regions)?;
        Ok(results.into_iter().map(|result| self.sized(result, shape.clone())).collect())
    }

    /// Returns an array whose sizes must be the `wanted` ones, as one that is known to have them.
    pub(super) fn reshaped_to(&mut self, x: Value, wanted: &[Size]) -> Result<Value> {
        let (own, mut moves) = (self.shape(x), Vec::new());
        require!(own.len() == wanted.len(), self.misfit());
        for (own, wanted) in own.iter().zip(wanted) {
            self.require(own.equals(wanted), "an extent is {0}, but must be {1}", &[own, wanted])?;
            moves.push((own != wanted).then(|| (Size::ZERO, 1, wanted.clone())));
        }
        self.shift(x, moves, None, false)
    }

    /// Gives these axes of some arrays one size, and returns that. A static one is preferred.
    pub(super) fn tie(
        &mut self,
        arrays: &mut [Value],
        axes: impl Iterator<Item = (usize, usize)> + Clone,
    ) -> Result<Size> {
        let sizes: Option<Vec<Size>> =
            axes.clone().map(|(array, axis)| self.shape(arrays[array]).get(axis).cloned()).collect();
        let common =
            sizes.and_then(|all| all.into_iter().min_by_key(Size::weight)).ok_or_else(|| self.misfit())?;
        for (array, axis) in axes {
            let mut wanted = self.shape(arrays[array]);
            wanted[axis] = common.clone();
            arrays[array] = self.reshaped_to(arrays[array], &wanted)?;
        }
        Ok(common)
    }

    /// Ties the first `rank` axes of all the arrays that are not scalars. Their other axes must be static.
    pub(super) fn common_batch(&mut self, x: &[Value], rank: usize) -> Result<(Vec<Size>, Values)> {
        let (mut x, arrays) =
            (Values::from(x), x.iter().positions(|&it| self.b.ty(it).rank() > 0).collect_vec());
        let batch = (0..rank)
            .map(|axis| self.tie(&mut x, arrays.iter().map(move |&array| (array, axis))))
            .try_collect()?;
        let is_static = x.iter().all(|&it| !self.shape(it).iter().skip(rank).any(Size::varies));
        require!(is_static, self.refused("a length or an order"));
        Ok((batch, x))
    }

    pub(super) fn with_batch(&mut self, results: &[Value], batch: &[Size]) -> Values {
        let sized = |&result: &Value| {
            let rest = self.shape(result).into_iter().skip(batch.len());
            self.sized(result, batch.iter().cloned().chain(rest).collect())
        };
        results.iter().map(sized).collect()
    }

    /// Emits an op that treats each index of its operands' first `rank` axes by itself.
    pub(super) fn on_batch(
        &mut self,
        op: Op,
        x: &[Value],
        regions: Vec<Region>,
        rank: usize,
    ) -> Result<Values> {
        let (batch, mut x) = self.common_batch(x, rank)?;
        if !op.is_elementwise() {
            x.iter_mut().for_each(|x| *x = self.limited(*x));
        }
        let results = self.b.try_emit(op, &x, regions)?;
        Ok(self.with_batch(&results, &batch))
    }

    pub(super) fn broadcast(&mut self, x: Value, shape: Vec<Size>, dimensions: Dims) -> Result<Value> {
        let wanted =
            |(own, &axis): (Size, &usize)| if own == 1 { Some(own) } else { shape.get(axis).cloned() };
        let wanted: Option<Vec<Size>> = self.shape(x).into_iter().zip(&dimensions).map(wanted).collect();
        let x = self.reshaped_to(x, &wanted.ok_or_else(|| self.misfit())?)?;
        let op = Op::BroadcastInDim { shape: shape.iter().map(Size::capacity).collect(), dimensions };
        Ok(self.emit_sized(op, &[x], Vec::new(), shape)?[0])
    }

    pub(super) fn reshape(&mut self, x: Value, to: Vec<Size>) -> Result<Value> {
        let from = self.shape(x);
        let [before, after]: [Size; 2] = [&from, &to].map(|shape| shape.iter().product());
        self.require(before.equals(&after), "{0} elements cannot become {1}", &[&before, &after])?;
        if !after.is_at_most(&before) {
            // The result shares the operand's buffer, which must be known to be large enough.
            let flat = self.reshape(x, vec![before])?;
            let flat = self.reshaped_to(flat, &[after])?;
            return self.reshape(flat, to);
        }
        // The capacities can be reshaped if each axis that varies starts a run of axes that the two shapes have in common.
        let runs = |shape: &[Size]| {
            let starts = shape.iter().positions(Size::varies).chain([shape.len()]);
            let runs = [0].into_iter().chain(starts).tuple_windows().map(|(start, end)| &shape[start..end]);
            runs.map(|run| [run.iter().product::<Size>(), run.iter().map(Size::capacity).product()])
                .collect_vec()
        };
        let op = match runs(&from) == runs(&to) {
            true => Op::Reshape { shape: to.iter().map(Size::capacity).collect() },
            false => Op::Bounded(Bounded::Repack { from, to: to.clone() }),
        };
        Ok(self.emit_sized(op, &[x], Vec::new(), to)?[0])
    }

    pub(super) fn reverse(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        let shape = self.shape(x);
        let fixed = axes
            .iter()
            .copied()
            .filter(|&axis| shape.get(axis).is_none_or(|it| !it.varies()))
            .collect::<Dims>();
        let x = if fixed.is_empty() {
            x
        } else {
            self.emit_sized(Op::Reverse { dimensions: fixed }, &[x], Vec::new(), shape.clone())?[0]
        };
        let reversed = |(axis, size): (usize, Size)| {
            (axes.contains(&axis) && size.varies()).then(|| (&size - 1, -1, size))
        };
        self.shift(x, shape.into_iter().enumerate().map(reversed).collect(), None, false)
    }

    pub(super) fn slice(
        &mut self,
        x: Value,
        starts: &[Size],
        limits: &[Size],
        strides: &[usize],
    ) -> Result<Value> {
        let (mut shape, mut moves) = (self.shape(x), Vec::new());
        require!(
            [starts.len(), limits.len(), strides.len()] == [shape.len(); 3] && !strides.contains(&0),
            self.misfit()
        );
        let whole = Dims::from(self.b.shape(x));
        let mut fixed = [Dims::from_elem(0, shape.len()), whole.clone(), Dims::from_elem(1, shape.len())];
        for (axis, (size, start, limit, &stride)) in
            itertools::izip!(&mut shape, starts, limits, strides).enumerate()
        {
            let is_inside = start.reaches(0) * limit.reaches(start) * size.reaches(limit);
            self.require(is_inside, "{0} to {1} is not within an extent of {2}", &[start, limit, size])?;
            let count = (limit - start).at_least(0).div_ceil(Size::from(stride).range().1);
            if [&*size, start, limit].into_iter().any(Size::varies) {
                moves.push(
                    (*start != 0 || stride > 1 || count != *size)
                        .then(|| (start.clone(), stride.min(whole[axis] + 1) as i64, count)),
                );
            } else {
                (fixed[0][axis], fixed[1][axis], fixed[2][axis], *size) =
                    (start.most(), limit.most(), stride, count);
                moves.push(None);
            }
        }
        let [starts, limits, strides] = fixed;
        let sliced = self.emit_sized(Op::Slice { starts, limits, strides }, &[x], Vec::new(), shape)?[0];
        self.shift(sliced, moves, None, false)
    }

    /// Each axis has what goes before it, what goes after it, and its holes.
    pub(super) fn pad(&mut self, x: Value, fill: Value, axes: &[(Size, Size, usize)]) -> Result<Value> {
        let (mut shape, mut fixed, mut moves) = (self.shape(x), Vec::new(), Vec::new());
        require!(axes.len() == shape.len(), self.misfit());
        for (size, (low, high, interior)) in shape.iter_mut().zip(axes) {
            let (spread, interior) = (dilated(size, *interior), *interior);
            let padded = &spread + low + high;
            self.require(padded.reaches(0), "the size {0} is negative", &[&padded])?;
            if let (Some(low), Some(high), false) = (low.as_number(), high.as_number(), size.varies()) {
                fixed.push(Padding { low, high, interior });
                moves.push(None);
                *size = padded;
            } else {
                fixed.push(Padding { low: 0, high: 0, interior });
                moves.push((*low != 0 || *high != 0).then(|| (-low, 1, padded.at_least(0))));
                *size = spread;
            }
        }
        let padded = self.emit_sized(Op::Pad(fixed), &[x, fill], Vec::new(), shape)?[0];
        self.shift(padded, moves, Some(fill), false)
    }

    pub(super) fn concatenate(&mut self, parts: &[Value], dimension: usize) -> Result<Value> {
        let (mut parts, count, mut shape) = (parts.to_vec(), parts.len(), self.shape(parts[0]));
        require!(
            dimension < shape.len() && parts.iter().all(|&it| self.b.ty(it).rank() == shape.len()),
            self.misfit()
        );
        for axis in (0..shape.len()).filter(|&axis| axis != dimension) {
            shape[axis] = self.tie(&mut parts, (0..count).map(|part| (part, axis)))?;
        }
        let sizes = parts.iter().map(|&part| self.shape(part).swap_remove(dimension)).collect_vec();
        shape[dimension] = sizes.iter().fold(Size::ZERO, |sum, size| sum + size);
        if !shape[dimension].varies() && !sizes.iter().any(Size::varies) {
            return Ok(self.emit_sized(Op::Concatenate { dimension }, &parts, Vec::new(), shape)?[0]);
        }
        let (mut joined, mut offset) = (None, Size::ZERO);
        for (part, size) in parts.into_iter().zip(sizes) {
            let moved = |axis: usize| (axis == dimension).then(|| (-&offset, 1, shape[dimension].clone()));
            joined = Some(self.shift(part, (0..shape.len()).map(moved).collect(), joined, false)?);
            offset = offset + size;
        }
        joined.ok_or_else(|| self.misfit())
    }
}
