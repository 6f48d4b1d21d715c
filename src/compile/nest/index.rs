//! Integer expressions that address memory: sums of multiples of a few atoms, with known ranges.

use std::ops::{Add, Mul, Sub};

use num_integer::gcd;

use super::graph::{Expr, Graph, Id};
use crate::common::*;
use crate::tensor::row_major_strides;

/// `constant + Σ coefficient * atom`, where an atom is a loop variable, a quotient, a remainder, an
/// offset read from data, a size, or one of those times a size. Terms are sorted, so equal sums are equal values.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Index {
    pub terms: SmallVec<[(Id, i64); 3]>,
    pub constant: i64,
}

/// One index for each axis of an array.
pub(crate) type Point = Vec<Index>;

impl Index {
    pub fn constant(constant: i64) -> Self {
        Self { terms: SmallVec::new(), constant }
    }

    pub fn atom(atom: Id) -> Self {
        Self { terms: [(atom, 1)].into_iter().collect(), constant: 0 }
    }

    pub fn coefficient(&self, atom: Id) -> i64 {
        self.terms.iter().find(|term| term.0 == atom).map_or(0, |term| term.1)
    }

    /// Returns `(high, low)` such that `self = high * factor + low`, with as much as possible in `high`.
    fn split(&self, factor: i64) -> (Index, Index) {
        let mut high = Index::constant(self.constant.div_euclid(factor));
        let mut low = Index::constant(self.constant.rem_euclid(factor));
        for &(atom, coefficient) in &self.terms {
            if coefficient % factor == 0 {
                high.terms.push((atom, coefficient / factor));
            } else {
                low.terms.push((atom, coefficient));
            }
        }
        (high, low)
    }
}

// Arithmetic wraps, as it does in generated code. Only addresses far outside any array can overflow, and
// `Graph::range` gives those no bounds, so they are checked when the code runs.
impl Add for Index {
    type Output = Index;

    fn add(mut self, other: Index) -> Index {
        self.constant = self.constant.wrapping_add(other.constant);
        for (atom, coefficient) in other.terms {
            match self.terms.binary_search_by_key(&atom, |term| term.0) {
                Ok(found) => self.terms[found].1 = self.terms[found].1.wrapping_add(coefficient),
                Err(place) => self.terms.insert(place, (atom, coefficient)),
            }
        }
        self.terms.retain(|term| term.1 != 0);
        self
    }
}

impl Add<i64> for Index {
    type Output = Index;

    fn add(self, constant: i64) -> Index {
        self + Index::constant(constant)
    }
}

impl Mul<i64> for Index {
    type Output = Index;

    fn mul(mut self, factor: i64) -> Index {
        self.constant = self.constant.wrapping_mul(factor);
        self.terms.iter_mut().for_each(|term| term.1 = term.1.wrapping_mul(factor));
        self.terms.retain(|term| term.1 != 0);
        self
    }
}

impl Sub for Index {
    type Output = Index;

    fn sub(self, other: Index) -> Index {
        self + other * -1
    }
}

impl Graph {
    /// Returns the least and the greatest value that `index` can take.
    pub fn range(&self, index: &Index) -> (i64, i64) {
        let mut terms = index.terms.iter();
        let range =
            terms.try_fold((index.constant, index.constant), |(least, greatest), &(atom, coefficient)| {
                let (low, high) = self.atom_range(atom);
                let (a, b) = (low.checked_mul(coefficient)?, high.checked_mul(coefficient)?);
                Some((least.checked_add(a.min(b))?, greatest.checked_add(a.max(b))?))
            });
        range.unwrap_or((i64::MIN, i64::MAX))
    }

    fn atom_range(&self, atom: Id) -> (i64, i64) {
        match &self[atom].expr {
            Expr::Var { extent, .. } => (0, *extent as i64 - 1),
            Expr::Mod(_, divisor) => (0, divisor - 1),
            Expr::Offset { min, max, .. } => (*min, *max),
            Expr::Div(index, divisor) => {
                let (low, high) = self.range(index);
                (low.div_euclid(*divisor), high.div_euclid(*divisor))
            }
            Expr::Size(size) => size.range(),
            Expr::Clamped(_, highest) => (0, highest.most() as i64),
            Expr::Times(atom, size) => {
                let (own, theirs) =
                    (<[i64; 2]>::from(self.atom_range(*atom)), <[i64; 2]>::from(size.range()));
                let products = own.into_iter().cartesian_product(theirs).map(|(a, b)| a.saturating_mul(b));
                products.minmax().into_option().expect("four products")
            }
            other => unreachable!("{other:?} is not an index"),
        }
    }

    pub fn is_within(&self, index: &Index, extent: i64) -> bool {
        let (low, high) = self.range(index);
        low >= 0 && high < extent
    }

    pub fn var(&mut self, dim: usize, extent: usize) -> Index {
        if extent == 1 { Index::default() } else { self.atom(Expr::Var { dim, extent }) }
    }

    /// Makes an index of the integer `value`, clamped to `min..=max`.
    pub fn offset(&mut self, value: Id, min: i64, max: i64) -> Index {
        match self.integer_constant(value) {
            Some(known) => Index::constant(known.clamp(min.into(), max.into()) as i64),
            None if min == max => Index::constant(min),
            None => self.atom(Expr::Offset { value, min, max }),
        }
    }

    /// Returns the quotient, rounded down, and the remainder.
    pub fn div_mod(&mut self, index: &Index, divisor: i64) -> (Index, Index) {
        let (whole, rest) = index.split(divisor);
        let (low, high) = self.range(&rest);
        let first = low.div_euclid(divisor);
        if first == high.div_euclid(divisor) {
            return (whole + first, rest + -first * divisor);
        }
        // Terms too small to carry stay out of the division: with b < 64, (64a + b) / 128 is a / 2.
        let factors = rest.terms.iter().map(|term| gcd(term.1, divisor));
        let factor =
            factors.filter(|&factor| self.is_within(&rest.split(factor).1, factor)).max().unwrap_or(1);
        let (coarse, fine) = rest.split(factor);
        let quotient = self.atom(Expr::Div(coarse.clone(), divisor / factor));
        let remainder = self.atom(Expr::Mod(coarse, divisor / factor));
        (whole + quotient, remainder * factor + fine)
    }

    /// Whether `0 <= index < extent`.
    pub fn in_range(&mut self, index: Index, extent: i64) -> Id {
        let (low, high) = self.range(&index);
        if high < 0 || low >= extent || extent == 0 {
            self.boolean(false)
        } else if low >= 0 && high < extent {
            self.boolean(true)
        } else {
            self.node(Expr::InRange(index, extent), DType::Bool)
        }
    }

    /// [`Self::in_range`] for a size.
    pub fn within(&mut self, index: Index, size: &Size) -> Id {
        match size.as_number() {
            Some(extent) => self.in_range(index, extent),
            None if self.is_within(&index, size.range().0) => self.boolean(true),
            None => self.sized(Expr::Within(index, size.clone()), DType::Bool),
        }
    }

    /// Clamps an index to `0..=highest`. If that is empty, the result is zero.
    pub fn clamped(&mut self, index: Index, highest: &Size) -> Index {
        match self.range(&index) {
            (low @ 0.., high) if highest.at_least(0).is_at_least(high.max(low)) => index,
            // One that varies stays, since it shows the verifier that a guarded store has room.
            _ if !highest.varies() && highest.is_at_most(0) => Index::default(),
            _ => Index::atom(self.sized(Expr::Clamped(index, highest.clone()), DType::I64)),
        }
    }

    pub fn size(&mut self, size: &Size) -> Index {
        self.times(&Index::constant(1), size)
    }

    pub fn times(&mut self, index: &Index, size: &Size) -> Index {
        if let Some(factor) = size.as_number() {
            return index.clone() * factor;
        }
        let terms = self.scaled_terms(index).chain([(None, index.constant.into())]).collect_vec();
        let mut product = Index::default();
        for (atom, scale) in terms {
            let scale = scale * size;
            let (constant, parts) = scale.expanded();
            product = product + atom.map_or(Index::constant(1), Index::atom) * constant;
            for (part, coefficient) in parts {
                let expr = if let Some(atom) = atom { Expr::Times(atom, part) } else { Expr::Size(part) };
                product = product + Index::atom(self.sized(expr, DType::I64)) * coefficient;
            }
        }
        product
    }

    /// Lists each term as the size that it is, or as an atom without a size and what that is multiplied by.
    pub fn scaled_terms(&self, index: &Index) -> impl Iterator<Item = (Option<Id>, Size)> {
        index.terms.iter().map(|&(atom, coefficient)| match &self[atom].expr {
            Expr::Size(size) => (None, size * coefficient),
            Expr::Times(inner, size) => (Some(*inner), size * coefficient),
            _ => (Some(atom), coefficient.into()),
        })
    }

    /// Drops the multiples of an atom.
    pub fn without(&self, index: &Index, atom: Option<Id>) -> Index {
        let kept =
            index.terms.iter().zip(self.scaled_terms(index)).filter(|it| atom.is_none() || it.1.0 != atom);
        Index { terms: kept.map(|it| *it.0).collect(), constant: index.constant }
    }

    fn sized(&mut self, expr: Expr, dtype: DType) -> Id {
        self.has_sizes = true;
        self.node(expr, dtype)
    }

    /// [`Self::flatten`] for an array of these sizes.
    pub fn flatten_sizes(&mut self, point: &[Index], sizes: &[Size]) -> Index {
        let position = point
            .iter()
            .zip(sizes)
            .fold(Index::default(), |outer, (index, size)| self.times(&outer, size) + index.clone());
        self.recombine(position)
    }

    /// The row-major position of a point.
    pub fn flatten(&mut self, point: &[Index], shape: &[usize]) -> Index {
        let scaled =
            point.iter().zip(row_major_strides(shape)).map(|(index, stride)| index.clone() * stride as i64);
        self.recombine(scaled.fold(Index::default(), Add::add))
    }

    pub fn unflatten(&mut self, mut position: Index, shape: &[usize]) -> Point {
        let mut point = vec![Index::default(); shape.len()];
        let Some(outermost) = shape.iter().position(|&extent| extent != 1) else { return point };
        for axis in (outermost + 1..shape.len()).rev() {
            (position, point[axis]) = self.div_mod(&position, shape[axis] as i64);
        }
        point[outermost] = position;
        point
    }

    /// Returns the point of the shape `to` that has the row-major position of a point of `from`. Each run of axes that
    /// the two shapes have in common is mapped by itself, so that it needs no division even for a point in the padding.
    pub fn reshaped(&mut self, point: &[Index], from: &[usize], to: &[usize]) -> Point {
        let (mut reshaped, mut first) = (Point::new(), 0);
        for end in 1..=from.len() {
            let (count, rest) = (from[first..end].iter().product::<usize>(), &to[reshaped.len()..]);
            let axes = (0..=rest.len()).find(|&axes| rest[..axes].iter().product::<usize>() == count);
            if let Some(axes) = axes {
                let position = self.flatten(&point[first..end], &from[first..end]);
                reshaped.extend(self.unflatten(position, &rest[..axes]));
                first = end;
            }
        }
        reshaped.resize(to.len(), Index::default());
        reshaped
    }

    /// Rewrites `c * (x / c) + x % c` to `x`, which undoes a reshape that moved nothing.
    pub fn recombine(&self, mut index: Index) -> Index {
        let undo = |index: &Index, &(remainder, scale): &(Id, i64)| {
            let Expr::Mod(whole, divisor) = &self[remainder].expr else { return None };
            let quotient = self.find(Expr::Div(whole.clone(), *divisor), DType::I64)?;
            let parts = Index::atom(quotient) * *divisor + Index::atom(remainder);
            (index.coefficient(quotient) == scale.wrapping_mul(*divisor))
                .then(|| (whole.clone() - parts) * scale)
        };
        while let Some(correction) = index.terms.iter().find_map(|term| undo(&index, term)) {
            index = index + correction;
        }
        index
    }

    fn atom(&mut self, expr: Expr) -> Index {
        Index::atom(self.node(expr, DType::I64))
    }
}
