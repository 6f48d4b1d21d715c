//! Divide and conquer, after Cuppen and after Gu and Eisenstat: the eigenvectors of a tridiagonal matrix, and the singular
//! vectors of a bidiagonal one. Either matrix is two halves and a term of rank one, so both share how halves are merged.

use ndarray::s;

use super::cpu::{Cpu, in_vectors};
use super::matrix::{COLUMNS, ROWS, ViewMut, quarters};
use super::product::{Update, multiply};
use super::reductions::Band;
use super::rotations;
use super::scalar::{Real, dot};
use super::secular::{CHUNK, Equation, Root};
use crate::common::*;

/// Up to this order threads take a half each. Above it they share each merge.
const LARGEST_HALVED: usize = 384;
/// A term of the secular equation takes as long as this many multiply-adds of a product.
const TERM_WORK: usize = 200;
/// A thread takes this many roots at a time.
const SHARE: usize = 32;
/// With this weight a root is zero for all purposes, but its terms neither vanish nor overflow.
const LEAST_COUPLING: f64 = 1e-60;

/// A block on the diagonal. Its matrices have dense columns.
pub(super) struct Block<'a, R> {
    /// The diagonal, which becomes the eigenvalues or the singular values, in no order.
    values: &'a mut [f64],
    /// The elements beside the diagonal. A bidiagonal block with as many of these as `values` has one column more than
    /// rows.
    beside: &'a [f64],
    /// Eigenvectors or right singular vectors, as columns. They start as the identity.
    vectors: ViewMut<'a, R>,
    left: Option<ViewMut<'a, R>>,
    spare: [ViewMut<'a, R>; 2],
}

/// Which rows of a vector may be other than zero.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Support {
    Top,
    Both,
    Bottom,
}

impl<'a, R: Real> Block<'a, R> {
    /// The matrix is bidiagonal if it has `left` vectors.
    pub(crate) fn new(
        band: &'a mut Band,
        vectors: ViewMut<'a, R>,
        left: Option<ViewMut<'a, R>>,
        spare: [ViewMut<'a, R>; 2],
    ) -> Self {
        Self { values: &mut band.diagonal, beside: &band.beside, vectors, left, spare }
    }

    pub(crate) fn solve(mut self, cpu: Cpu) {
        let (order, is_bidiagonal) = (self.values.len(), self.left.is_some());
        if order == 0
            || !is_bidiagonal
                && rotations::diagonalize(cpu, self.values, self.beside, self.vectors.view_mut())
        {
            return;
        }
        // The second half starts at `cut`. In a bidiagonal matrix, the row before it belongs to neither half.
        let cut = order / 2 + usize::from(is_bidiagonal);
        let beside = self.beside.get(cut - 1).copied().unwrap_or(0.0);
        let factors = if is_bidiagonal {
            [std::mem::take(&mut self.values[cut - 1]), beside]
        } else {
            self.values[cut - 1..=cut].iter_mut().for_each(|value| *value -= beside.abs());
            [beside.abs(), beside]
        };
        let work = if order <= LARGEST_HALVED { TERM_WORK * order * (order + 64) } else { 0 };
        cpu.share(work, self.halves(cut), |cpu, half| half.solve(cpu));
        self.merge(cpu, cut, factors);
    }

    fn halves(&mut self, cut: usize) -> [Block<'_, R>; 2] {
        let (rows, (first, second)) = (cut - usize::from(self.left.is_some()), self.values.split_at_mut(cut));
        let [top, _, _, bottom] = quarters(self.vectors.view_mut(), cut);
        let (left_top, left_bottom) = (self.left.as_mut())
            .map(|left| quarters(left.view_mut(), cut))
            .map(|[top, _, _, bottom]| (top.slice_move(s![..rows, ..rows]), bottom))
            .unzip();
        let [[a, _, _, b], [c, _, _, d]] = self.spare.each_mut().map(|it| quarters(it.view_mut(), cut));
        let (early, late) = (&self.beside[..cut - 1], self.beside.get(cut..).unwrap_or_default());
        [
            Block { values: &mut first[..rows], beside: early, vectors: top, left: left_top, spare: [a, c] },
            Block { values: second, beside: late, vectors: bottom, left: left_bottom, spare: [b, d] },
        ]
    }

    /// The term of rank one is made of the halves' neighbouring rows of vectors, times `factors`.
    fn merge(&mut self, cpu: Cpu, cut: usize, factors: [f64; 2]) {
        let (order, middle) = (self.values.len(), self.left.is_some().then_some(cut - 1));
        let unit = self.values.iter().chain(&factors).fold(0.0, |unit: f64, x| unit.max(x.abs()));
        if unit < f64::MIN_POSITIVE {
            return;
        }
        let half = |own: usize| usize::from(own >= cut);
        let coupling =
            |own: usize| factors[half(own)] / unit * self.vectors[(cut - 1 + half(own), own)].into();
        let mut couplings: Vec<f64> = (0..self.vectors.ncols()).map(coupling).collect();
        let mut supports: Vec<_> =
            (0..couplings.len()).map(|own| [Support::Top, Support::Bottom][half(own)]).collect();
        let ascending = self.deflate(&mut couplings, &mut supports, middle, unit);
        if ascending.is_empty() {
            return;
        }

        // Vectors of one support lie together, so that the products can skip their zeros.
        let ranks = (0..ascending.len()).sorted_by_key(|&rank| supports[ascending[rank]]).collect_vec();
        let (kept, mut places) =
            (ranks.iter().map(|&rank| ascending[rank]).collect_vec(), vec![0; ranks.len()]);
        ranks.iter().enumerate().for_each(|(place, &rank)| places[rank] = place);
        let is_singular = middle.is_some_and(|middle| couplings[middle].abs() < LEAST_COUPLING);
        if is_singular {
            couplings[cut - 1] = LEAST_COUPLING;
        }
        let (padded, strength) =
            (kept.len().next_multiple_of(CHUNK), middle.map_or(factors[0] / unit, |_| 1.0));
        let weights = kept.iter().map(|&own| couplings[own].powi(2) / strength);
        let equation = Equation {
            values: kept.iter().map(|&own| self.values[own] / unit).pad_using(padded, |_| 1e3).collect(),
            is_squared: middle.is_some(),
            weights: weights.pad_using(padded, |_| 0.0).collect(),
            tolerance: (R::EPSILON / 16.0).max(2.0 * f64::EPSILON),
        };
        let (mut roots, work) = (vec![Root::default(); kept.len()], TERM_WORK * order * order);
        cpu.share(work, roots.chunks_mut(SHARE).enumerate(), |cpu, (part, roots)| {
            let mut gaps = vec![0.0; padded];
            for (own, root) in (part * SHARE..).zip(roots) {
                let neighbours =
                    [-1, 1].map(|step| places.get(ranks[own].wrapping_add_signed(step)).copied());
                *root = in_vectors!(cpu, equation.root(own, neighbours, &mut gaps));
            }
        });
        // The roots take the first columns. What was set aside there moves to the later columns that were kept.
        let mut is_kept = vec![false; order];
        kept.iter().for_each(|&own| is_kept[own] = true);
        let freed = (kept.len()..order).filter(|&own| is_kept[own]);
        let moves = (0..kept.len()).filter(|&own| !is_kept[own]).zip(freed).collect_vec();
        moves.iter().for_each(|&(from, to)| self.values[to] = self.values[from]);
        self.values.iter_mut().zip(&roots).for_each(|(value, &root)| *value = unit * equation.value(root));
        if is_singular {
            self.values[places[0]] = 0.0;
        }

        let mut exact = in_vectors!(cpu, exact_weights(&equation, &roots));
        for (exact, &own) in exact.iter_mut().zip(&kept) {
            *exact = exact.abs().sqrt().copysign(couplings[own]);
        }
        let bounds =
            [Support::Both, Support::Bottom].map(|it| kept.partition_point(|&own| supports[own] < it));
        let merged = Merged { equation, roots, couplings: exact, kept, moves, cut, bounds };
        merged.rotate(cpu, self.vectors.view_mut(), None, &mut self.spare);
        if let Some(left) = &mut self.left {
            merged.rotate(cpu, left.view_mut(), Some(places[0]), &mut self.spare);
        }
    }

    /// Sets aside each vector that has no coupling, or can be rotated with a neighbour until it has none. Returns the
    /// others in the order of their values.
    fn deflate(
        &mut self,
        couplings: &mut [f64],
        supports: &mut [Support],
        middle: Option<usize>,
        unit: f64,
    ) -> Vec<usize> {
        let (order, tolerance) = (self.values.len(), 2.0 * R::EPSILON);
        let mut kept: Vec<usize> = middle.into_iter().collect();
        let others = (0..order).filter(|&own| Some(own) != middle);
        let others = others.sorted_by(|&a, &b| self.values[a].total_cmp(&self.values[b]));
        // The vector of an extra column has no value. It joins that of the middle row, whose value is zero too.
        for own in (order..couplings.len()).chain(others) {
            let is_close =
                |&last: &usize| own == order || self.values[own] - self.values[last] <= tolerance * unit;
            if couplings[own].abs() <= if own == order { 0.0 } else { tolerance } {
                continue;
            }
            let Some(last) = kept.last().copied().filter(is_close) else {
                kept.push(own);
                continue;
            };
            let length = couplings[last].hypot(couplings[own]).copysign(couplings[last]);
            let turn = [couplings[last] / length, couplings[own] / length];
            couplings[last] = length;
            rotate_pair(&mut self.vectors, [last, own], turn);
            match &mut self.left {
                Some(_) if own == order => {}
                Some(_) if Some(last) == middle => self.values[own] *= turn[0],
                Some(left) => rotate_pair(left, [last, own], turn),
                None => {}
            }
            supports[last] = if supports[last] == supports[own] { supports[own] } else { Support::Both };
        }
        kept
    }
}

fn rotate_pair<R: Real>(vectors: &mut ViewMut<R>, [kept, other]: [usize; 2], turn: [f64; 2]) {
    let ((mut kept, mut other), [cos, sin]) =
        (vectors.multi_slice_mut((s![.., kept], s![.., other])), turn.map(R::of));
    ndarray::Zip::from(&mut kept)
        .and(&mut other)
        .for_each(|x, y| (*x, *y) = (cos * *x + sin * *y, cos * *y - sin * *x));
}

/// Computes the weights for which these roots are exact. Vectors made from them are orthogonal, however close the
/// roots.
#[inline(always)]
fn exact_weights(equation: &Equation, roots: &[Root]) -> Vec<f64> {
    let [mut products, mut from_origin, mut from_own] = [(); 3].map(|()| vec![1.0; equation.values.len()]);
    for (own, root) in roots.iter().enumerate() {
        equation.gaps(root.origin, &mut from_origin);
        equation.gaps(own, &mut from_own);
        from_own[own] = 1.0;
        for (product, (gap, divisor)) in products.iter_mut().zip(from_origin.iter().zip(&from_own)) {
            *product *= (gap - root.offset) / divisor;
        }
    }
    products[roots.len()..].fill(0.0);
    products
}

struct Merged {
    equation: Equation,
    roots: Vec<Root>,
    couplings: Vec<f64>,
    /// The column of each pole.
    kept: Vec<usize>,
    moves: Vec<(usize, usize)>,
    cut: usize,
    /// The positions in `kept` at which the vectors with a nonzero lower half start, and those with a nonzero upper
    /// half end.
    bounds: [usize; 2],
}

impl Merged {
    /// Replaces the kept vectors by those of the roots. For left singular vectors, `middle` is the pole at zero.
    fn rotate<R: Real>(
        &self,
        cpu: Cpu,
        mut vectors: ViewMut<R>,
        middle: Option<usize>,
        spare: &mut [ViewMut<R>; 2],
    ) {
        let (count, [old, coefficients]) = (self.kept.len(), spare);
        let mut old = old.slice_mut(s![..vectors.nrows(), ..count]);
        let mut coefficients = coefficients.slice_mut(s![..count, ..count]);
        let parts = coefficients.axis_chunks_iter_mut(COLUMNS, SHARE).zip(self.roots.chunks(SHARE));
        cpu.share(TERM_WORK / 4 * count * count, parts, |cpu, (mut columns, roots)| {
            let mut vector = vec![0.0; self.couplings.len()];
            for (column, &root) in columns.axis_iter_mut(COLUMNS).zip(roots) {
                let column = column.into_slice().expect("dense");
                in_vectors!(cpu, self.coefficients(root, middle, &mut vector, column));
            }
        });
        for (mut old, &own) in old.axis_iter_mut(COLUMNS).zip(&self.kept) {
            old.assign(&vectors.column(own));
        }
        for &(from, to) in &self.moves {
            let (from, mut to) = vectors.multi_slice_mut((s![.., from], s![.., to]));
            to.assign(&from);
        }
        let [bottoms, tops] = self.bounds;
        let (top, bottom) = vectors.slice_mut(s![.., ..count]).split_at(ROWS, self.cut);
        let halves =
            [(top, s![..self.cut, ..tops], 0..tops), (bottom, s![self.cut.., bottoms..], bottoms..count)];
        for (new, own, poles) in halves {
            multiply(cpu, new, Update::Set, old.slice(own).into(), coefficients.slice(s![poles, ..]).into());
        }
    }

    #[inline(always)]
    fn coefficients<R: Real>(&self, root: Root, middle: Option<usize>, vector: &mut [f64], column: &mut [R]) {
        self.equation.gaps(root.origin, vector);
        for (x, (coupling, value)) in vector.iter_mut().zip(self.couplings.iter().zip(&self.equation.values))
        {
            *x = coupling / (*x - root.offset) * if middle.is_some() { *value } else { 1.0 };
        }
        middle.into_iter().for_each(|middle| vector[middle] = -1.0);
        let factor = 1.0 / dot(vector, vector).sqrt();
        for (to, x) in column.iter_mut().zip(vector) {
            *to = R::of(*x * factor);
        }
    }
}
