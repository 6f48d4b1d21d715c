//! The ops that combine elements along an axis that varies. Its padding is first replaced by elements that change nothing.

use super::Site;
use super::arrays::dilated;
use crate::common::*;
use crate::interpret::{constant_of, is_running_total};
use crate::ir::*;

/// A [`WindowAxis`] whose size and padding may vary.
#[derive(Clone)]
pub(in crate::passes::refine_shapes) struct Sliding {
    pub size: Size,
    pub low: Size,
    pub high: Size,
    pub fixed: WindowAxis,
}

impl From<&WindowAxis> for Sliding {
    fn from(axis: &WindowAxis) -> Self {
        Self { size: axis.size.into(), low: axis.low.into(), high: axis.high.into(), fixed: *axis }
    }
}

impl Sliding {
    /// Whether the window has no holes, and moves one element at a time.
    fn is_dense(&self) -> bool {
        [self.fixed.stride, self.fixed.base_dilation, self.fixed.window_dilation] == [1; 3]
    }

    fn is_trivial(&self) -> bool {
        self.is_dense() && self.size == 1 && self.low == 0 && self.high == 0
    }
}

impl Site<'_, '_> {
    /// Returns a scalar as a constant, if it is one in all but name.
    fn folded(&mut self, scalar: Value) -> Value {
        constant_of(self.b, scalar).map_or(scalar, |constant| self.b.constant(constant))
    }

    pub(super) fn reduce(
        &mut self,
        axes: &[usize],
        operands: &[Value],
        regions: Vec<Region>,
    ) -> Result<Values> {
        let (mut x, count, rank) = (operands.to_vec(), operands.len() / 2, self.b.ty(operands[0]).rank());
        let shape: Vec<Size> =
            (0..rank).map(|axis| self.tie(&mut x, (0..count).map(move |it| (it, axis)))).try_collect()?;
        (count..2 * count).for_each(|init| x[init] = self.folded(x[init]));
        // The padding becomes the initial value. One that would count each time is combined afterwards instead.
        let identity = regions[0].as_combiner().and_then(|op| match op {
            BinaryOp::Add | BinaryOp::Xor => Some((op, 0.0)),
            BinaryOp::Mul => Some((op, 1.0)),
            _ => None,
        });
        let is_maximum = regions[0].as_combiner() == Some(BinaryOp::Max);
        let is_filled = axes.iter().any(|&axis| shape.get(axis).is_some_and(Size::varies));
        let late = identity.filter(|it| is_filled && !self.b.is_full_of(x[1], it.1)).map(|(op, identity)| {
            let identity = self.b.full_like(x[1], identity);
            (op, std::mem::replace(&mut x[1], identity))
        });
        for input in 0..count {
            x[input] = self.filled(x[input], axes, x[count + input], true)?;
        }
        let kept =
            shape.into_iter().enumerate().filter(|it| !axes.contains(&it.0)).map(|it| it.1).collect_vec();
        let results = self.emit_sized(Op::Reduce { dimensions: axes.into() }, &x, regions, kept.clone())?;
        // `skip-masked` must know which rows of a softmax are padding, and finds their sizes here.
        if is_maximum {
            return Ok(self.limited(results[0]).into());
        }
        let Some((op, init)) = late else { return Ok(results) };
        let ty = self.b.tensor(results[0]).clone();
        let init = self.b.convert(init, ty.dtype);
        let init = self.b.broadcast(init, &ty.shape, &[]);
        self.emit_sized(Op::Binary(op), &[init, results[0]], Vec::new(), kept)
    }

    /// Prepares an array for windows along some axes, with `fill` around it. Returns it, the static windows, and how many
    /// of them there are.
    fn slide(
        &mut self,
        mut x: Value,
        axes: &[usize],
        window: &[Sliding],
        fill: Value,
        is_neutral: bool,
    ) -> Result<(Value, Vec<WindowAxis>, Vec<Size>)> {
        let (mut shape, mut fixed, mut counts) = (self.shape(x), Vec::new(), Vec::new());
        let (mut holes, mut moves) = (vec![Padding::default(); shape.len()], vec![None; shape.len()]);
        for (&axis, it) in axes.iter().zip(window) {
            require!(!it.size.varies(), self.refused("a window"));
            let steps = [it.fixed.stride, it.fixed.base_dilation, it.fixed.window_dilation];
            require!(
                axis < shape.len() && steps.iter().all(|&step| (1..1 << 31).contains(&step)),
                self.misfit()
            );
            let spread = dilated(&shape[axis], it.fixed.base_dilation - 1);
            let (padded, span) =
                (&spread + &it.low + &it.high, dilated(&it.size, it.fixed.window_dilation - 1));
            counts.push(((&padded - span).div_floor(it.fixed.stride as i64) + 1).at_least(0));
            let own = WindowAxis { size: it.size.most(), ..it.fixed };
            if let (Some(low), Some(high)) = (it.low.as_number(), it.high.as_number()) {
                moves[axis] = shape[axis].varies().then(|| (Size::ZERO, 1, shape[axis].clone()));
                fixed.push(WindowAxis { low, high, ..own });
            } else {
                (holes[axis].interior, shape[axis]) = (it.fixed.base_dilation - 1, spread);
                moves[axis] = Some((-&it.low, 1, padded.at_least(0)));
                fixed.push(WindowAxis { low: 0, high: 0, base_dilation: 1, ..own });
            }
        }
        if holes.iter().any(|axis| axis.interior > 0) {
            x = self.emit_sized(Op::Pad(holes), &[x, fill], Vec::new(), shape)?[0];
        }
        Ok((self.shift(x, moves, Some(fill), is_neutral)?, fixed, counts))
    }

    pub(in crate::passes::refine_shapes) fn reduce_windows(
        &mut self,
        window: Vec<Sliding>,
        operands: &[Value],
        regions: Vec<Region>,
    ) -> Result<Values> {
        let (mut x, count, axes) = (operands.to_vec(), operands.len() / 2, (0..window.len()).collect_vec());
        require!(count > 0 && regions.len() == 1 && self.b.ty(x[0]).rank() == window.len(), self.misfit());
        let shape: Vec<Size> =
            axes.iter().map(|&axis| self.tie(&mut x, (0..count).map(move |it| (it, axis)))).try_collect()?;
        (count..2 * count).for_each(|init| x[init] = self.folded(x[init]));
        if window.iter().any(|axis| axis.size.varies()) {
            return self.in_long_windows(&window, shape, &x, regions);
        }
        let (mut fixed, mut counts) = (Vec::new(), Vec::new());
        for input in 0..count {
            (x[input], fixed, counts) = self.slide(x[input], &axes, &window, x[count + input], false)?;
        }
        self.emit_sized(Op::ReduceWindow(fixed), &x, regions, counts)
    }

    /// Reduces windows that are as long as their axes: whole axes, or the running totals along one.
    fn in_long_windows(
        &mut self,
        window: &[Sliding],
        mut shape: Vec<Size>,
        x: &[Value],
        regions: Vec<Region>,
    ) -> Result<Values> {
        let axes = window.iter().positions(|it| !it.is_trivial()).collect_vec();

        let is_whole = |&axis: &usize| {
            let Sliding { size, low, high, fixed } = &window[axis];
            *size == shape[axis]
                && *low == 0
                && *high == 0
                && [fixed.base_dilation, fixed.window_dilation] == [1; 2]
        };
        if axes.iter().all(is_whole) {
            axes.iter().for_each(|&axis| shape[axis] = 1.into());
            return self
                .reduce(&axes, x, regions)?
                .into_iter()
                .map(|it| self.reshape(it, shape.clone()))
                .collect();
        }
        let (&[axis], &[input, init]) = (&axes[..], x) else { return Err(self.refused("a window")) };
        let (Sliding { size, low, high, .. }, reach) = (&window[axis], &window[axis].size - 1);
        require!(size.is_at_least(&shape[axis]), self.refused("a window"));
        let reversed = if *high == reach && *low == 0 { &axes[..] } else { &[] };
        let is_running = !reversed.is_empty() || (*low == reach && *high == 0);
        let is_total = is_running_total(self.b, init, &regions[0], !reversed.is_empty());
        require!(window[axis].is_dense() && is_running && is_total, self.refused("a window"));
        let mut fixed = vec![WindowAxis::of_size(1); shape.len()];
        fixed[axis] = WindowAxis::running(shape[axis].capacity());
        let input = self.reverse(input, reversed)?;
        let totals = self.emit_sized(Op::ReduceWindow(fixed), &[input, init], regions, shape)?[0];
        Ok(self.reverse(totals, reversed)?.into())
    }

    fn zero_like(&mut self, x: Value) -> Value {
        self.b.scalar(self.b.tensor(x).dtype, 0.0)
    }

    /// Emits the gradient of a pooling. The windows that lie in the padding add zeros.
    pub(super) fn select_and_scatter(
        &mut self,
        window: Vec<WindowAxis>,
        operands: &[Value],
        regions: Vec<Region>,
    ) -> Result<Value> {
        let (&[x, source, init], [_, scatter]) = (operands, &regions[..]) else { return Err(self.misfit()) };
        let (shape, mut counts) = (self.shape(x), Vec::new());
        require!(shape.len() == window.len() && window.iter().all(|axis| axis.stride > 0), self.misfit());
        for (size, axis) in shape.iter().zip(&window) {
            // Any other window could select an element of the padding.
            let is_summed_inside = axis.high <= 0 && scatter.as_combiner() == Some(BinaryOp::Add);
            require!(
                !size.varies() || is_summed_inside || *axis == WindowAxis::of_size(1),
                self.refused("a padded axis")
            );
            counts.push(
                ((size + axis.low + axis.high - axis.size).div_floor(axis.stride as i64) + 1).at_least(0),
            );
        }
        let (x, source, zero) = (self.limited(x), self.reshaped_to(source, &counts)?, self.zero_like(source));
        let all = |(&extent, axis): (&usize, &WindowAxis)| {
            let count =
                (extent as i64 + axis.low + axis.high - axis.size as i64).div_euclid(axis.stride as i64) + 1;
            (Size::ZERO, 1, count.max(0).into())
        };
        let moves = self.b.shape(x).iter().zip(&window).map(all).zip(&counts);
        let moves = moves.map(|(all, count)| Some(all).filter(|all| all.2 != *count)).collect();
        let source = self.shift(source, moves, Some(zero), false)?;
        Ok(self.emit_sized(Op::SelectAndScatter(window), &[x, source, init], regions, shape)?[0])
    }

    /// Emits a triangular solve. Each right-hand side is a problem of its own, so their count may vary too.
    pub(super) fn solve(
        &mut self,
        op: Op,
        operands: &[Value],
        left_side: bool,
        carried: Attributes,
    ) -> Result<Value> {
        let (mut x, rank) = (operands.to_vec(), self.b.ty(operands[0]).rank());
        require!(x.len() >= 2 && rank >= 2 && self.b.ty(x[1]).rank() == rank, self.misfit());
        for axis in 0..rank - 2 {
            self.tie(&mut x, [(0, axis), (1, axis)].into_iter())?;
        }
        let (shape, solved) = (self.shape(x[1]), rank - 1 - usize::from(left_side));
        let orders = [&self.shape(x[0])[rank - 2..], &shape[solved..=solved]].concat();
        require!(!orders.iter().any(Size::varies), self.refused("an order"));
        x.iter_mut().for_each(|x| *x = self.limited(*x));
        let solution = self.b.try_emit(op, &x, Vec::new())?[0];
        self.b.annotate(carried);
        Ok(self.sized(solution, shape))
    }

    pub(super) fn dot(&mut self, dot: Box<Dot>, mut x: [Value; 2]) -> Result<Value> {
        let pairs = dot
            .lhs_batching
            .iter()
            .zip(&dot.rhs_batching)
            .chain(dot.lhs_contracting.iter().zip(&dot.rhs_contracting));
        let tied: Vec<Size> = pairs
            .map(|(&left, &right)| self.tie(&mut x, [(0, left), (1, right)].into_iter()))
            .try_collect()?;
        let [left, right] = x.map(|it| self.shape(it));
        let mut shape = tied[..dot.lhs_batching.len().min(tied.len())].to_vec();
        shape.extend(dot.lhs_free(left.len()).into_iter().map(|axis| left[axis].clone()));
        shape.extend(dot.rhs_free(right.len()).into_iter().map(|axis| right[axis].clone()));
        for (x, axes) in x.iter_mut().zip([&dot.lhs_contracting, &dot.rhs_contracting]) {
            let zero = self.zero_like(*x);
            *x = self.filled(*x, axes, zero, true)?;
        }
        Ok(self.emit_sized(Op::DotGeneral(dot), &x, Vec::new(), shape)?[0])
    }

    pub(super) fn convolution(
        &mut self,
        mut conv: Convolution,
        window: Vec<Sliding>,
        mut x: [Value; 2],
    ) -> Result<Value> {
        let ([input, kernel], rank) = (x.map(|it| self.shape(it)), conv.window.len() + 2);
        require!([input.len(), kernel.len()] == [rank; 2], self.misfit());
        require!(conv.kernel.spatial.iter().all(|&axis| !kernel[axis].varies()), self.refused("a window"));
        let features = [&input[conv.input.feature], &kernel[conv.kernel.feature], &kernel[conv.kernel.batch]];
        let splits = |count: usize, sizes: &[&Size]| count != 1 && sizes.iter().any(|it| it.varies());
        let is_split = splits(conv.feature_group_count, &features)
            || splits(conv.batch_group_count, &[&input[conv.input.batch], features[2]]);
        require!(!is_split, self.refused("groups of an extent"));

        let zeros = x.map(|it| self.zero_like(it));
        let counts;
        (x[0], conv.window, counts) = self.slide(x[0], &conv.input.spatial, &window, zeros[0], true)?;
        if features[..2].iter().any(|it| it.varies()) {
            let axes = [conv.input.feature, conv.kernel.feature];
            self.tie(&mut x, axes.into_iter().enumerate())?;
            (0..2).try_for_each(|side| {
                self.filled(x[side], &[axes[side]], zeros[side], true).map(|it| x[side] = it)
            })?;
        }
        let mut shape = vec![features[2].clone(); rank];
        shape[conv.output.batch] = input[conv.input.batch].div_floor(conv.batch_group_count.max(1) as i64);
        conv.output.spatial.iter().zip(counts).for_each(|(&axis, count)| shape[axis] = count);
        Ok(self.emit_sized(Op::Convolution(conv.into()), &x, Vec::new(), shape)?[0])
    }

    /// Along an axis that varies, the padding is sorted along, and a second, stable sort then puts it last.
    pub(super) fn sort(
        &mut self,
        op: Op,
        axis: usize,
        operands: &[Value],
        regions: Vec<Region>,
    ) -> Result<Values> {
        let (shape, mut x) = self.common_batch(operands, self.b.ty(operands[0]).rank())?;
        x.iter_mut().for_each(|x| *x = self.limited(*x));
        if !shape.get(axis).is_some_and(Size::varies) {
            return self.emit_sized(op, &x, regions, shape);
        }
        for x in &mut x {
            let zero = self.zero_like(*x);
            *x = self.filled(*x, &[axis], zero, false)?;
        }
        let (no, yes) =
            (self.b.full(&self.b.tensor(x[0]).with_dtype(DType::U8), 0.0), self.b.scalar(DType::U8, 1.0));
        let no = self.sized(no, shape.clone());
        x.push(self.filled(no, &[axis], yes, false)?);

        let scalars = x
            .iter()
            .flat_map(|&it| vec![Type::from(TensorType::scalar(self.b.tensor(it).dtype)); 2])
            .collect_vec();
        let own = region(self.b, scalars.clone(), &regions[0].captures, |b, pairs, captured| {
            Ok(b.inline(&regions[0].body, &[&pairs[..pairs.len() - 2], captured].concat()))
        })?;
        let by_mark = region(self.b, scalars, &[], |b, pairs, _| {
            Ok(b.compare(Direction::Lt, pairs[pairs.len() - 2], pairs[pairs.len() - 1]).into())
        })?;
        let sorted = self.b.try_emit(op, &x, vec![own])?;
        let mut results =
            self.emit_sized(Op::Sort { dimension: axis, is_stable: true }, &sorted, vec![by_mark], shape)?;
        results.pop();
        Ok(results)
    }

    pub(in crate::passes::refine_shapes) fn top_k(&mut self, x: Value, k: Size) -> Result<Values> {
        let (mut shape, dtype) = (self.shape(x), self.b.tensor(x).dtype);
        let length = shape.pop().ok_or_else(|| self.misfit())?;
        self.require(
            k.reaches(0) * length.reaches(&k),
            "there are no {0} largest of {1} elements",
            &[&k, &length],
        )?;
        let (mut x, last) = (self.limited(x), shape.len());
        if length.varies() || k.capacity() > length.capacity() {
            // Of equal elements the first wins, so nothing loses to the least one. For floats, that is a negative NaN.
            let top = 1u128 << (dtype.bits() - 1);
            let least = match dtype.kind() {
                Kind::Float if dtype.bits() >= 16 => top | (top - 1),
                Kind::Signed if dtype.bits() >= 8 => top,
                Kind::Unsigned | Kind::Bool => 0,
                _ => return Err(self.refused("a length")),
            };
            let (least, mut moves) = (self.b.constant(Tensor::from_bits(dtype, least)), vec![None; last]);
            moves.push(Some((Size::ZERO, 1, length.capacity().max(k.capacity()).into())));
            x = self.shift(x, moves, Some(least), false)?;
        }
        self.emit_sized(Op::TopK { k: k.capacity() }, &[x], Vec::new(), [shape, vec![k]].concat())
    }
}
