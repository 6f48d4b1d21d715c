//! Slices, updates, gathers and scatters at places that depend on data. They clamp to the sizes, not to the capacities.

use super::Site;
use crate::common::*;
use crate::ir::*;
use crate::passes::expand_ops::with_vector_axis;

impl Site<'_, '_> {
    /// Converts a scalar index to `i64`. An unsigned one that is too large for that stays too large for any array.
    pub(super) fn as_wide(&mut self, index: Value) -> Result<Value> {
        require!(
            self.b.ty(index).as_tensor().is_some_and(|ty| ty.dtype.is_integer() && ty.rank() == 0),
            self.misfit()
        );
        let wide = with_vector_axis(self.b, index, &IndexingDims::default());
        Ok(self.b.reshape(wide, &[]))
    }

    /// Makes room for windows of the capacities of `part`, wherever windows of its sizes may start. Returns the array, and the
    /// last start along each axis that the static op would not clamp to.
    fn with_room(&mut self, x: Value, part: &[Size]) -> Result<(Value, Vec<Option<Size>>)> {
        let (shape, mut axes, mut lasts) = (self.shape(x), Vec::new(), Vec::new());
        require!(shape.len() == part.len(), self.misfit());
        for (size, part) in shape.into_iter().zip(part) {
            self.require(size.reaches(part), "a slice of {0} does not fit an extent of {1}", &[part, &size])?;
            let last = ((size.varies() || part.varies()) && size != *part).then(|| &size - part);
            let extent = last
                .as_ref()
                .map_or(size.capacity(), |last| size.capacity().max(last.most() + part.capacity()));
            axes.push((size.varies() || last.is_some()).then_some(Shift {
                offset: Size::ZERO,
                step: 1,
                size,
                extent,
            }));
            lasts.push(last);
        }
        // An array that needs no room stays as it is, so that later passes still know it for a weight.
        if axes.iter().all(Option::is_none) {
            return Ok((x, lasts));
        }
        Ok((
            self.b.try_emit(Op::Bounded(Bounded::Shift { axes, is_neutral: false }), &[x], Vec::new())?[0],
            lasts,
        ))
    }

    pub(super) fn dynamic_slice(&mut self, x: Value, starts: &[Value], part: Vec<Size>) -> Result<Value> {
        let (x, lasts) = self.with_room(x, &part)?;
        require!(starts.len() == lasts.len(), self.misfit());
        let mut operands = vec![x];
        for (&start, last) in starts.iter().zip(lasts) {
            let (start, last) = (self.as_wide(start)?, last.map(|last| self.number(&last)));
            operands.push(last.map_or(Ok(start), |last| {
                self.b.try_emit(Op::Binary(BinaryOp::Min), &[start, last], Vec::new()).map(|it| it[0])
            })?);
        }
        let sizes = part.iter().map(Size::capacity).collect();
        Ok(self.emit_sized(Op::DynamicSlice { sizes }, &operands, Vec::new(), part)?[0])
    }

    pub(super) fn update(&mut self, x: &[Value]) -> Result<Value> {
        let (whole, part) = (self.shape(x[0]), self.shape(x[1]));
        for (size, part) in whole.iter().zip(&part) {
            self.require(
                size.reaches(part),
                "an update of {0} does not fit an extent of {1}",
                &[part, size],
            )?;
        }
        let is_plain =
            whole.iter().zip(&part).all(|(size, part)| size == part || !(size.varies() || part.varies()));
        let op = if is_plain {
            Op::DynamicUpdateSlice
        } else {
            Op::Bounded(Bounded::Update { whole: whole.clone(), part })
        };
        Ok(self.emit_sized(op, x, Vec::new(), whole)?[0])
    }

    /// Returns `i64` indices whose last axis has their components.
    fn index_vectors(
        &mut self,
        indices: Value,
        dims: &IndexingDims,
    ) -> Result<(Value, Vec<Size>, IndexingDims)> {
        let (mut batch, along) = (self.shape(indices), dims.index_vector_dim);
        require!(along <= batch.len(), self.misfit());
        let components = if along < batch.len() { batch.remove(along) } else { 1.into() };
        require!(components == dims.index_map.len() as i64, self.refused("a count of components"));
        require!(self.b.tensor(indices).dtype.is_integer(), self.misfit());
        let wide = with_vector_axis(self.b, indices, dims);
        let order = (0..=batch.len()).filter(|&axis| axis != along).chain([along]).collect_vec();
        let moved = self.b.emit(Op::Transpose { permutation: order.into() }, &[wide]);
        let indices_batching_dims =
            dims.indices_batching_dims.iter().map(|&axis| axis - usize::from(axis > along)).collect();
        let dims = IndexingDims { indices_batching_dims, index_vector_dim: batch.len(), ..dims.clone() };
        Ok((self.sized(moved, [&batch[..], &[components]].concat()), batch, dims))
    }

    fn tie_batches(&mut self, arrays: &mut [Value], indices: usize, dims: &IndexingDims) -> Result<()> {
        for (&axis, &along) in dims.operand_batching_dims.iter().zip(&dims.indices_batching_dims) {
            self.tie(arrays, (0..indices).map(|array| (array, axis)).chain([(indices, along)]))?;
        }
        Ok(())
    }

    pub(super) fn gather(
        &mut self,
        dims: &IndexingDims,
        mut arrays: [Value; 2],
        part: &[Size],
    ) -> Result<Value> {
        self.tie_batches(&mut arrays, 1, dims)?;
        let ((mut indices, batch, dims), mut window) = (self.index_vectors(arrays[1], dims)?, part.to_vec());
        let shape = self.shape(arrays[0]);
        require!(
            shape.len() == part.len() && dims.index_map.iter().all(|&axis| axis < part.len()),
            self.misfit()
        );
        // Nothing starts anywhere along a batching axis, which may be empty.
        dims.operand_batching_dims.iter().for_each(|&axis| window[axis] = shape[axis].clone());
        // An empty axis has no element to look up, which is right only if there are no lookups.
        let is_idle = Size::ZERO.reaches(batch.iter().product::<Size>());
        for &axis in
            dims.collapsed_dims.iter().filter(|&&axis| axis < shape.len() && !shape[axis].is_at_least(1))
        {
            self.require(
                shape[axis].reaches(1).at_least(&is_idle),
                "an empty axis has no element to take",
                &[],
            )?;
            window[axis] = window[axis].at_most(&shape[axis]);
        }
        let (x, lasts) = self.with_room(arrays[0], &window)?;
        if dims.index_map.iter().any(|&axis| lasts[axis].is_some()) {
            let last = |&axis: &usize| {
                let last = self.number(lasts[axis].as_ref().unwrap_or(&shape[axis]));
                self.b.reshape(last, &[1])
            };
            let lasts = dims.index_map.iter().map(last).collect_vec();
            let (lasts, whole) = (self.b.concatenate(&lasts, 0), Dims::from(self.b.shape(indices)));
            let lasts = self.b.broadcast(lasts, &whole, &[batch.len()]);
            indices = self.b.binary(BinaryOp::Min, indices, lasts);
        }
        let (mut batch, windows) = (batch.into_iter(), dims.operand_window_dims(part.len()));
        let rank = batch.len() + windows.len();
        let along = |axis| match dims.window_dims.iter().position(|&other| other == axis) {
            Some(window) => Some(part[*windows.get(window)?].clone()),
            None => batch.next(),
        };
        let result = (0..rank).map(along).collect::<Option<_>>().ok_or_else(|| self.misfit())?;
        let op = Op::Gather {
            dims: dims.into(),
            slice_sizes: part.iter().map(Size::capacity).collect(),
            indices_are_sorted: false,
        };
        Ok(self.emit_sized(op, &[x, indices], Vec::new(), result)?[0])
    }

    pub(super) fn scatter(
        &mut self,
        dims: IndexingDims,
        operands: &[Value],
        regions: Vec<Region>,
    ) -> Result<Values> {
        let (mut x, count) = (operands.to_vec(), operands.len() / 2);
        let (rank, updates_rank) = (self.b.ty(x[0]).rank(), self.b.ty(x[x.len() - 1]).rank());
        let updates = count + 1..x.len();
        (0..rank)
            .try_for_each(|axis| self.tie(&mut x, (0..count).map(move |array| (array, axis))).map(drop))?;
        self.tie_batches(&mut x, count, &dims)?;
        for axis in 0..updates_rank {
            let indexed = dims.index_axes(updates_rank).find(|it| it.0 == axis).map(|it| (count, it.1));
            self.tie(&mut x, updates.clone().map(move |array| (array, axis)).chain(indexed))?;
        }
        let (indices, _, dims) = self.index_vectors(x[count], &dims)?;
        let (shape, sizes) = (self.shape(x[0]), self.shape(x[count + 1]));
        let mut partial = Vec::new();
        for (axis, &along) in dims.operand_window_dims(rank).into_iter().zip(&dims.window_dims) {
            let (size, part) = (&shape[axis], &sizes[along]);
            self.require(
                size.reaches(part),
                "an update of {0} does not fit an extent of {1}",
                &[part, size],
            )?;
            let is_one_place = *part == 1 && dims.index_map.contains(&axis);
            partial.extend(
                ((size.varies() || part.varies()) && size != part && !is_one_place).then_some((axis, along)),
            );
        }
        let (indices, dims) = match partial.is_empty() {
            true => (indices, dims),
            false => self.by_elements(indices, &dims, &partial, [&shape, &sizes]),
        };
        // What is scattered outside the array is dropped.
        let outside = self.b.scalar(DType::I64, -1.0);
        x[count] = self.filled(indices, &(0..dims.index_vector_dim).collect_vec(), outside, true)?;
        updates.chain(0..count).for_each(|array| x[array] = self.limited(x[array]));
        self.emit_sized(
            Op::Scatter { dims: dims.into(), indices_are_sorted: false, unique_indices: false },
            &x,
            regions,
            shape,
        )
    }

    /// Gives each element along the `partial` window axes an index of its own. Each is a pair of an axis of the operand, which
    /// has the sizes `shape`, and one of the updates, which have `sizes`.
    fn by_elements(
        &mut self,
        indices: Value,
        dims: &IndexingDims,
        partial: &[(usize, usize)],
        [shape, sizes]: [&[Size]; 2],
    ) -> (Value, IndexingDims) {
        let mut new = dims.clone();
        new.window_dims.retain(|along| partial.iter().all(|it| it.1 != *along));
        new.collapsed_dims =
            dims.collapsed_dims.iter().copied().chain(partial.iter().map(|it| it.0)).sorted().collect();
        new.index_map =
            dims.index_map.iter().copied().chain(partial.iter().map(|it| it.0)).unique().collect();
        let batch = (0..sizes.len()).filter(|along| !new.window_dims.contains(along)).collect_vec();
        let place = |along: usize| batch.iter().position(|&other| other == along).expect("it is no window's");
        let old: Dims = dims.index_axes(sizes.len()).map(|it| place(it.0)).collect();
        (new.indices_batching_dims, new.index_vector_dim) =
            (permuted(&old, &dims.indices_batching_dims), batch.len());
        let ty = TensorType {
            dtype: DType::I64,
            shape: batch.iter().map(|&along| sizes[along].capacity()).chain([1]).collect(),
        };

        let mut components = Vec::new();
        for (component, &axis) in new.index_map.iter().enumerate() {
            let mut start = self.b.full(&ty, 0.0);
            if component < dims.index_map.len() {
                let own = self.b.slice_axis(indices, old.len(), component..component + 1);
                start = self.b.broadcast(own, &ty.shape, &[&old[..], &[batch.len()]].concat());
            }
            if let Some(&(_, along)) = partial.iter().find(|it| it.0 == axis) {
                // A window that is partly outside is dropped whole.
                let last = self.number(&(&shape[axis] - &sizes[along]));
                let (first, last, outside) =
                    (self.b.full(&ty, 0.0), self.b.broadcast(last, &ty.shape, &[]), self.b.full(&ty, -1.0));
                let (clamped, within) =
                    (self.b.emit(Op::Clamp, &[first, start, last]), self.b.iota(ty.clone(), place(along)));
                let (fits, moved) = (
                    self.b.compare(Direction::Eq, clamped, start),
                    self.b.binary(BinaryOp::Add, start, within),
                );
                start = self.b.select(fits, moved, outside);
            }
            components.push(start);
        }
        let joined = self.b.emit(Op::Concatenate { dimension: batch.len() }, &components);
        let batch = batch.iter().map(|&along| sizes[along].clone());
        (self.sized(joined, batch.chain([components.len().into()]).collect()), new)
    }
}
