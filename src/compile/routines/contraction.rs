//! Matches a nest that sums products of two strided arrays, which may be widened and padded as they are read.

use super::{strided, view};
use crate::common::*;
use crate::compile::Target;
use crate::compile::nest::{Expr, Id, Index, Nest, Role};
use crate::ir::*;
use crate::machine::{MOST_TAPS, product_arithmetic};
use tracelo_runtime::execute::routines::{
    Arithmetic, Axis, BaseAddress, Borders, Depthwise, FEWEST_FEATURES, Place, Segment, extent, offsets,
};

/// In each array of three, the first is the left operand's, the second the right one's and the third the result's. The right
/// operand is the one that changes along the result's rows, and is never padded.
pub(crate) struct Contraction {
    pub(super) arithmetic: Arithmetic,
    pub(super) stored: [DType; 2],
    pub(super) origins: [BaseAddress; 3],
    /// The loop along which the result is dense, and the other parallel ones.
    pub(super) columns: Loop,
    pub(super) parallel: Vec<Loop>,
    pub(super) reduced: Vec<Loop>,
    /// The padding of the left operand. [`Self::borders`] fills in its rows and its reach.
    borders: Option<Borders>,
}

#[derive(Clone, Copy)]
pub(super) struct Loop {
    pub dim: usize,
    pub axis: Axis<3>,
    /// How far a step moves along the padded axes.
    pub moves: Place,
}

struct Factor {
    stored: DType,
    view: (BaseAddress, Vec<i64>),
    /// For each padded axis, the coordinate, the extent and the stride.
    padded: Vec<(Index, i64, i64)>,
}

impl Contraction {
    pub fn of(nest: &Nest) -> Option<Self> {
        let ([sum], [store]) = (&nest.accumulators[..], &nest.stores[..]) else { return None };
        let Expr::Binary(BinaryOp::Mul, x, y) = nest.graph[sum.element].expr else { return None };
        let (dtype, mut factors) =
            (nest.graph[sum.element].dtype, [Factor::of(nest, x)?, Factor::of(nest, y)?]);
        let result = view(nest, store.operand, &store.index, dtype)?;
        let n = nest.dims_with(Role::Parallel).find(|&dim| result.1[dim] == 1)?;
        let is_shared =
            |it: &Factor| nest.dims_with(Role::Parallel).all(|dim| dim == n || it.view.1[dim] == 0);
        if factors[0].view.1[n] != 0 && (factors[1].view.1[n] == 0 || is_shared(&factors[0])) {
            factors.swap(0, 1);
        }
        let [left, right] = factors;
        let arithmetic = product_arithmetic(left.stored, dtype)?;
        if product_arithmetic(right.stored, dtype) != Some(arithmetic) || !right.padded.is_empty() {
            return None;
        }
        let place = |of: &dyn Fn(&(Index, i64, i64)) -> i64, unused: isize| {
            [0, 1, 2].map(|axis| left.padded.get(axis).map_or(unused, |it| of(it) as isize))
        };
        let along = |dim: usize| Loop {
            dim,
            axis: Axis {
                extent: nest.dims[dim].extent,
                strides: [&left.view, &right.view, &result].map(|view| view.1[dim] as isize),
            },
            moves: place(&|it| nest.stride(&it.0, dim), 0),
        };
        let borders = (!left.padded.is_empty()).then(|| Borders {
            extents: place(&|it| it.1, 1),
            strides: place(&|it| it.2, 0),
            origin: place(&|it| it.0.constant, 0),
            rows: Vec::new(),
            reach: Default::default(),
        });
        let (columns, reduced) = (along(n), nest.dims_with(Role::Reduced).map(along).collect_vec());
        let parallel = nest.dims_with(Role::Parallel).filter(|&dim| dim != n).map(along).collect();
        let (stored, origins) = ([left.stored, right.stored], [left.view.0, right.view.0, result.0]);
        let is_suited = columns.moves == [0; 3] && !reduced.is_empty();
        is_suited.then_some(Self { arithmetic, stored, origins, columns, parallel, reduced, borders })
    }

    /// Returns the depthwise routine and the nest's dims that make its rows, if each column is a convolution of its own.
    pub fn depthwise(&self, target: &Target) -> Option<(Depthwise, Vec<usize>)> {
        let is_suited = self.stored == [DType::F32; 2]
            && self.columns.axis.strides == [1; 3]
            && self.columns.axis.extent >= FEWEST_FEATURES
            && self.parallel.iter().all(|it| it.axis.strides[1] == 0)
            && extent(&axes(&self.reduced)) <= MOST_TAPS;
        let (_, lines) = self.parallel.split_last().filter(|_| is_suited)?;
        let depthwise = Depthwise {
            isa: target.isa,
            origins: self.origins.clone(),
            pixels: axes(&self.parallel),
            features: self.columns.axis.extent,
            taps: segments(&self.reduced, 1).collect(),
            borders: self.borders(&self.parallel),
        };
        Some((depthwise, lines.iter().map(|it| it.dim).collect()))
    }

    pub(super) fn borders(&self, rows: &[Loop]) -> Option<Borders> {
        let furthest = |limit: fn(isize, isize) -> isize| {
            let reach = |it: &Loop, axis: usize| limit(0, it.moves[axis] * (it.axis.extent as isize - 1));
            [0, 1, 2].map(|axis| self.reduced.iter().map(|it| reach(it, axis)).sum())
        };
        let reach = [furthest(isize::min), furthest(isize::max)];
        self.borders.clone().map(|borders| Borders { rows: moves(rows), reach, ..borders })
    }

    /// Estimates the time of the arithmetic. The model's rate is for vectors of 32 bytes: wider ones often run in halves.
    pub fn cycles(&self, target: &Target) -> usize {
        let loops = self.parallel.iter().chain(&self.reduced);
        let products = loops.map(|it| it.axis.extent).fold(self.columns.axis.extent, usize::saturating_mul);
        let bytes_per_cycle = target.machine.multiply_adds_per_cycle * size_of::<f32>();
        products / (bytes_per_cycle * target.isa.vector_bytes().min(32) / 32 / self.arithmetic.word_bytes())
    }
}

impl Factor {
    fn of(nest: &Nest, mut id: Id) -> Option<Self> {
        let (graph, mut conditions) = (&nest.graph, Vec::new());
        if let Expr::Select(inside, element, outside) = graph[id].expr {
            (id, conditions) =
                (Some(element).filter(|_| graph[outside].expr == Expr::Const(0))?, vec![inside]);
        }
        if let Expr::Convert(narrow) = graph[id].expr {
            id = narrow;
        }
        let Expr::Load { operand, index } = &graph[id].expr else { return None };
        // The index is `rest`, plus each coordinate times its stride, which adds something in `inside`.
        let (mut padded, mut rest, mut inside) = (Vec::new(), index.clone(), (0i64, 0i64));
        while let Some(condition) = conditions.pop() {
            match &graph[condition].expr {
                &Expr::Binary(BinaryOp::And, x, y) => conditions.extend([x, y]),
                Expr::InRange(coordinate, extent) if padded.len() < 3 => {
                    let &(variable, step) = coordinate.terms.first()?;
                    let stride = index.coefficient(variable) / step;
                    let far = stride.checked_mul(extent - 1)?;
                    inside = (inside.0.checked_add(far.min(0))?, inside.1.checked_add(far.max(0))?);
                    rest = rest - coordinate.clone() * stride;
                    padded.push((coordinate.clone(), *extent, stride));
                }
                _ => return None,
            }
        }
        let is_plain = |coordinate: &Index| {
            let (low, high) = graph.range(coordinate);
            coordinate.terms.iter().all(|term| matches!(graph[term.0].expr, Expr::Var { .. }))
                && [low, high].into_iter().all(|end| i32::try_from(end).is_ok())
        };
        let (stored, (low, high)) = (graph[id].dtype, graph.range(&rest));
        let is_safe = low.checked_add(inside.0)? >= 0
            && high.checked_add(inside.1)? < (nest.operands[*operand].bytes / stored.size()) as i64
            && padded.iter().all(|it| is_plain(&it.0));
        Some(Self { stored, view: strided(nest, *operand, index).filter(|_| is_safe)?, padded })
    }
}

pub(super) fn axes(loops: &[Loop]) -> Vec<Axis<3>> {
    loops.iter().map(|it| it.axis).collect()
}

fn moves(loops: &[Loop]) -> Vec<Axis<3>> {
    loops.iter().map(|it| Axis { strides: it.moves, ..it.axis }).collect()
}

/// Makes a segment of `length` at each point of the loops.
pub(super) fn segments(loops: &[Loop], length: usize) -> impl Iterator<Item = Segment> + use<> {
    let (axes, moves) = (axes(loops), moves(loops));
    (0..extent(&axes)).map(move |position| {
        let [left, right, _] = offsets(&axes, position);
        Segment { offsets: [left, right], length, tap: offsets(&moves, position) }
    })
}
