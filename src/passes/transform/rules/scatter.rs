//! Rules for `scatter`. The derivatives hold for repeated indices too.

use super::indexing::{clamped, gather, mapped_dims, scatter};
use super::*;

pub(super) struct Scatter<'a> {
    pub dims: &'a IndexingDims,
    pub unique: bool,
}

/// How a scatter's region combines an element with its update.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Update {
    Replace,
    With(BinaryOp),
}

const ADD: Update = Update::With(BinaryOp::Add);
const MULTIPLY: Update = Update::With(BinaryOp::Mul);

impl Update {
    fn of(region: &Region) -> Option<Self> {
        let replaces = matches!(region.arguments(), [_, update] if region.body.results == [*update]);
        if replaces { Some(Self::Replace) } else { region.as_combiner().map(Self::With) }
    }
}

/// The positions that a scatter writes to, at which other arrays can be written and read as well.
struct Places<'a> {
    scatter: &'a Scatter<'a>,
    indices: Value,
    update_shape: &'a [usize],
}

impl Places<'_> {
    fn write(&self, b: &mut Builder, how: Update, x: Value, updates: Value) -> Value {
        let dtype = b.tensor(x).dtype;
        let region = if let Update::With(op) = how { b.combiner(op, dtype) } else { b.replacer(dtype) };
        let op = scatter(self.scatter.dims.clone(), self.scatter.unique);
        b.emit_with(op, &[x, self.indices, updates], vec![region])[0]
    }

    /// Returns, for each update, the element of `x` that it lands on, or zero if the update is dropped.
    fn read(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let (dims, ty) = (self.scatter.dims, b.tensor(x).clone());
        if ty.len() == 0 || self.update_shape.contains(&0) {
            return Ok(b.full(&TensorType::new(ty.dtype, self.update_shape), 0.0));
        }
        let sizes = dims.window_sizes(ty.rank(), self.update_shape);
        let found = b.emit(gather(dims.clone(), sizes.clone()), &[x, self.indices]);
        let fits = self.fits(b, &ty.shape, &sizes)?;
        let zeros = b.full_like(found, 0.0);
        Ok(b.select(fits, found, zeros))
    }

    /// Returns, for each update, whether its whole window of `sizes` lies inside an array of `shape`.
    fn fits(&self, b: &mut Builder, shape: &[usize], sizes: &[usize]) -> Result<Value> {
        let (dims, vector_dim) = (self.scatter.dims, self.scatter.dims.index_vector_dim);
        // Clamping with and without a margin of 1 differs exactly where a start is out of range.
        let [tight, loose] = [0i64, 1].map(|margin| {
            let last =
                dims.index_map.iter().map(|&axis| Extent::from(shape[axis]) - sizes[axis] + margin).collect();
            let counted =
                clamped(b, self.indices, vector_dim, vec![(-margin).into(); dims.index_map.len()], last);
            counted.map(|counted| formula(b, [counted], |[counted]| counted - margin as f64))
        });
        let (tight, loose) = (tight?, loose?);
        let tight = b.convert(tight, b.tensor(loose).dtype);
        let mut fits = b.compare(Direction::Eq, tight, loose);
        if vector_dim < b.shape(fits).len() {
            fits = b.reduce_from(BinaryOp::And, fits, 1.0, &[vector_dim]);
        }
        let axes: Dims =
            (0..self.update_shape.len()).filter(|axis| !dims.window_dims.contains(axis)).collect();
        Ok(b.broadcast(fits, self.update_shape, &axes))
    }

    /// Returns `updates` with zeros for those that a later update overwrites, in an array of `shape`.
    fn winners(&self, b: &mut Builder, shape: &[usize], updates: Value) -> Result<Value> {
        if self.scatter.unique {
            return Ok(updates);
        }
        let ids = b.iota(TensorType::new(DType::I64, &[Extent::count(self.update_shape).stored()]), 0);
        let (ids, none) =
            (b.reshape(ids, self.update_shape), b.full(&TensorType::new(DType::I64, shape), -1.0));
        let owners = self.write(b, Update::Replace, none, ids);
        let values = [ids, self.read(b, owners)?, updates];
        Ok(formula(b, values, |[id, owner, update]| update.only(id.equals(owner))))
    }
}

impl Scatter<'_> {
    /// Expands any scatter into a loop over the elements of its updates. `x` is its operands, then its region's
    /// captures.
    fn one_by_one(&self, b: &mut Builder, x: &[Value], combiner: &Body) -> Result<Values> {
        let count = combiner.results.len();
        let (shape, update_shape) = (Dims::from(b.shape(x[0])), Dims::from(b.shape(x[count + 1])));
        let [length, updates] = [&shape, &update_shape].map(|shape| Extent::count(shape).stored());
        // Elements are numbered from 1, so that dropped updates land on a spare element 0.
        let numbers = b.iota(TensorType::new(DType::I64, &[length]), 0);
        let numbers = formula(b, [numbers], |[numbers]| numbers + 1.0);
        let numbers = b.reshape(numbers, &shape);
        let places =
            Places { scatter: self, indices: x[count], update_shape: &update_shape }.read(b, numbers)?;
        let places = b.reshape(places, &[updates]);
        let (mut arrays, mut captures) = (Vec::new(), vec![places]);
        for (own, &result) in combiner.results.iter().enumerate() {
            let [array, update] = [(x[own], length), (x[count + 1 + own], updates)].map(|(it, length)| {
                let flat = b.reshape(it, &[length]);
                b.convert(flat, combiner.tensor(result).dtype)
            });
            arrays.push(formula(b, [array], |[array]| array.padded(-1, 1, 0)));
            captures
                .push(formula(b, [update, places], |[update, place]| update.unless(place.equals(0.0), 1.0)));
        }
        captures.extend(&x[2 * count + 1..]);
        let arrays = repeat(b, updates, &arrays, &captures, |b, index, arrays, captured| {
            let read: Values = captured[..=count].iter().map(|&all| read_row(b, all, index)).collect();
            let old: Values = arrays.iter().map(|&array| read_row(b, array, read[0])).collect();
            let new = b.inline(combiner, &[&old, &read[1..], &captured[count + 1..]].concat());
            Ok(arrays.iter().zip(new).map(|(&array, new)| write_row(b, array, read[0], new)).collect())
        })?;
        let restore = |array: Value| {
            let array = b.slice_axis(array, 0, 1..(Extent::from(length) + 1).stored());
            b.reshape(array, &shape)
        };
        Ok(arrays.into_iter().map(restore).collect())
    }

    pub fn jvp(&self, cx: &mut Forward) -> Result<Tangents> {
        use BinaryOp::{Add, Max, Min, Mul, Sub};
        let has_formula =
            |how: &Update| matches!(how, Update::Replace | Update::With(Add | Sub | Max | Min | Mul));
        let Some(how) = Update::of(&cx.regions[0]).filter(has_formula) else {
            let combiner = cx.regions[0].body.clone();
            return cx.through(|b, x| self.one_by_one(b, x, &combiner));
        };
        let places =
            Places { scatter: self, indices: cx.x[1], update_shape: cx.source.shape(cx.inst.operands[2]) };
        let (y, TensorType { dtype, shape }) = (cx.result(), cx.source.tensor(cx.inst.result()));
        let [x, u, dx, du] =
            [cx.x[0], cx.x[2], cx.tangent(0), cx.tangent(2)].map(|value| cx.b.convert(value, *dtype));
        let b = &mut *cx.b;
        tangent(match how {
            Update::With(BinaryOp::Add | BinaryOp::Sub) => places.write(b, how, dx, du),
            Update::Replace if self.unique => places.write(b, how, dx, du),
            Update::Replace => {
                let (kept, zeros) = (places.winners(b, shape, du)?, b.full_like(du, 0.0));
                let cleared = places.write(b, how, dx, zeros);
                places.write(b, ADD, cleared, kept)
            }
            Update::With(BinaryOp::Max | BinaryOp::Min) => {
                // The elements that tie for the extreme share its derivative evenly.
                let reached = places.read(b, y)?;
                let [own, theirs] =
                    [[x, y], [u, reached]].map(|pair| formula(b, pair, |[x, y]| x.equals(y).like(x)));
                let [dx, du] = [[dx, own], [du, theirs]].map(|pair| formula(b, pair, |[t, wins]| t * wins));
                let totals = [places.write(b, ADD, dx, du), places.write(b, ADD, own, theirs)];
                formula(b, totals, |[sum, count]| sum / count.unless(count.equals(0.0), 1.0))
            }
            MULTIPLY => {
                // An update's partial derivative is the product of the other factors. That is the product of the
                // nonzero ones, or zero if another factor is zero.
                let (ones, zeros) = (b.full_like(x, 1.0), b.full_like(x, 0.0));
                let is_zero = formula(b, [u], |[u]| u.equals(0.0).like(u));
                let nonzero = formula(b, [u], |[u]| u.unless(u.equals(0.0), 1.0));
                let (product, zero_count) =
                    (places.write(b, how, x, nonzero), places.write(b, ADD, zeros, is_zero));
                let values = [places.read(b, product)?, places.read(b, zero_count)?, is_zero, nonzero, du];
                let du = formula(b, values, |[product, count, own, u, du]| {
                    du * u.constant(0.0).unless(count.equals(own), product / u)
                });
                let factors = places.write(b, how, ones, u);
                let dx = b.binary(BinaryOp::Mul, dx, factors);
                places.write(b, ADD, dx, du)
            }
            Update::With(_) => unreachable!("it has no formula"),
        })
    }

    pub fn transpose(&self, cx: &mut Backward) -> Result<()> {
        let how = Update::of(&cx.inst.regions[0]).ok_or_else(|| cx.not_linear())?;
        let places = Places { scatter: self, indices: cx.constant(1)?, update_shape: &cx.ty(2).shape };
        let t = cx.cotangent();
        let read = places.read(cx.b, t)?;
        match how {
            ADD | Update::With(BinaryOp::Sub) => {
                cx.add(2, |b| if how == ADD { read } else { formula(b, [read], |[t]| -t) });
                cx.add(0, |_| t);
            }
            Update::Replace => {
                let (kept, zeros) = (places.winners(cx.b, &cx.ty(0).shape, read)?, cx.b.full_like(read, 0.0));
                cx.add(2, |_| kept);
                cx.add(0, |b| places.write(b, how, t, zeros));
            }
            Update::With(_) => return Err(cx.not_linear()),
        }
        Ok(())
    }

    pub fn batch(&self, cx: &mut Batch) -> Result<Values> {
        let (count, indices) = (cx.inst.operands.len(), cx.inst.results.len());
        if cx.mapped[count..].contains(&true) {
            return cx.one_by_one();
        }
        let operands: Values =
            (0..count).map(|input| if input == indices { cx.x[input] } else { cx.input(input) }).collect();
        let op = scatter(mapped_dims(self.dims, true, cx.mapped[indices]), self.unique);
        Ok(cx.b.emit_with(op, &operands, cx.regions.clone()))
    }
}
