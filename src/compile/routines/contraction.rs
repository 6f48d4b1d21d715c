//! Matches a nest that sums products of two strided arrays, which may be widened and padded as they are read.

use super::{View, axis, strided, view};
use crate::common::*;
use crate::compile::Target;
use crate::compile::nest::{Expr, Id, Index, Nest, Role};
use crate::ir::*;
use crate::machine::{MOST_TAPS, product_arithmetic};
use tracelo_runtime::execute::routines::{Arithmetic, FEWEST_FEATURES, Place};
use tracelo_runtime::execute::{OpenAddress, OpenLoop, OpenProduct, PaddedAxis};

/// In each array of three, the first is the left operand's, the second the right one's and the third the result's. The right
/// operand is the one that changes along the result's rows, and is never padded.
pub(crate) struct Contraction {
    pub(super) arithmetic: Arithmetic,
    pub(super) stored: [DType; 2],
    origins: [OpenAddress; 3],
    /// The loop along which the result is dense, and the other parallel ones.
    pub(super) columns: Loop,
    pub(super) parallel: Vec<Loop>,
    pub(super) reduced: Vec<Loop>,
    /// The padding of the left operand.
    padded: Vec<PaddedAxis>,
}

#[derive(Clone)]
pub(super) struct Loop {
    pub dim: usize,
    pub extent: Size,
    pub strides: [Size; 3],
    /// How far a step moves along the padded axes.
    pub moves: Place,
}

struct Factor {
    stored: DType,
    view: View,
    /// For each padded axis, the coordinate, the extent and the stride.
    padded: Vec<(Index, Size, Size)>,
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

        let along = |dim: usize| Loop {
            dim,
            extent: nest.dims[dim].size.clone(),
            strides: [&left.view, &right.view, &result].map(|view| view.1[dim].clone()),
            moves: [0, 1, 2]
                .map(|axis| left.padded.get(axis).map_or(0, |it| nest.stride(&it.0, dim) as isize)),
        };
        let padded_axis = |(coordinate, extent, stride): &(Index, Size, Size)| {
            let sizes = nest.graph.scaled_terms(coordinate).filter(|term| term.0.is_none());
            let origin = sizes.fold(Size::from(coordinate.constant), |sum, term| sum + term.1);
            PaddedAxis { extent: extent.formula(), stride: stride.formula(), origin: origin.formula() }
        };
        let padded = left.padded.iter().map(padded_axis).collect();
        let (columns, reduced) = (along(n), nest.dims_with(Role::Reduced).map(along).collect_vec());
        let parallel = nest.dims_with(Role::Parallel).filter(|&dim| dim != n).map(along).collect();
        let (stored, origins) = ([left.stored, right.stored], [left.view.0, right.view.0, result.0]);
        let is_suited = columns.moves == [0; 3] && !reduced.is_empty();
        is_suited.then_some(Self { arithmetic, stored, origins, columns, parallel, reduced, padded })
    }

    /// Returns the depthwise routine's loops and the nest's dims that make its rows, if each column is a convolution of its own.
    pub fn depthwise(&self, target: &Target) -> Option<(OpenProduct, Vec<usize>)> {
        let is_suited = self.stored == [DType::F32; 2]
            && self.columns.strides.iter().all(|stride| *stride == 1)
            && self.columns.extent.is_at_least(FEWEST_FEATURES)
            && self.parallel.iter().all(|it| it.strides[1] == 0)
            && self.reduced.iter().map(|it| &it.extent).product::<Size>().most() <= MOST_TAPS;
        let (_, lines) = self.parallel.split_last().filter(|_| is_suited)?;
        let loops = self.with_loops(target, [&[], &self.parallel, &self.reduced], &self.columns);
        Some((loops, lines.iter().map(|it| it.dim).collect()))
    }

    /// Returns the product whose batch, rows and terms are these loops.
    pub(super) fn with_loops(&self, target: &Target, loops: [&[Loop]; 3], n: &Loop) -> OpenProduct {
        let one = |it: &Loop| OpenLoop { axis: axis(&it.extent, &it.strides), moves: it.moves };
        let ([batch, m, k], n) = (loops.map(|all| all.iter().map(one).collect()), one(n).axis);
        let (&Self { arithmetic, stored, .. }, origins) = (self, self.origins.clone());
        OpenProduct {
            arithmetic,
            stored,
            isa: target.isa,
            origins,
            batch,
            m,
            n,
            k,
            panel_stride: None,
            padded: self.padded.clone(),
        }
    }

    /// Estimates the time of the arithmetic. The model's rate is for vectors of 32 bytes: wider ones often run in halves.
    pub fn cycles(&self, target: &Target) -> Size {
        let loops = self.parallel.iter().chain(&self.reduced).chain([&self.columns]);
        let bytes_per_cycle = target.machine.multiply_adds_per_cycle * size_of::<f32>();
        let per_cycle =
            bytes_per_cycle * target.isa.vector_bytes().min(32) / 32 / self.arithmetic.word_bytes();
        loops.map(|it| &it.extent).product::<Size>().div_floor(per_cycle as i64)
    }
}

impl Factor {
    fn of(nest: &Nest, mut id: Id) -> Option<Self> {
        let (graph, mut conditions, mut is_widened) = (&nest.graph, Vec::new(), false);
        let (operand, index) = loop {
            id = match graph[id].expr {
                Expr::Select(inside, element, outside) if graph[outside].expr == Expr::Const(0) => {
                    conditions.push(inside);
                    element
                }
                Expr::Convert(narrow) if !std::mem::replace(&mut is_widened, true) => narrow,
                Expr::Load { operand, ref index } => break (operand, index),
                _ => return None,
            }
        };
        let mut ranges: Vec<(&Index, Size)> = Vec::new();
        while let Some(condition) = conditions.pop() {
            let (coordinate, extent) = match &graph[condition].expr {
                &Expr::Binary(BinaryOp::And, x, y) => {
                    conditions.extend([x, y]);
                    continue;
                }
                Expr::InRange(coordinate, extent) => (coordinate, Size::from(*extent)),
                Expr::Within(coordinate, size) => (coordinate, size.clone()),
                _ => return None,
            };
            match ranges.iter_mut().find(|other| other.0 == coordinate) {
                Some(same) => same.1 = extent.at_most(&same.1),
                None => ranges.push((coordinate, extent)),
            }
        }

        // The index is the rest, plus each coordinate times its stride, which adds something between `low` and `high`.
        let (mut rest, mut scratch, mut padded) = (index.clone(), nest.clone(), Vec::new());
        let [mut low, mut high] = [Size::ZERO, Size::ZERO];
        for (coordinate, extent) in ranges {
            let variable = |&(atom, step): &(Id, i64)| match graph[atom].expr {
                Expr::Var { dim, .. } => Some((dim, step)),
                _ => None,
            };
            let (dim, step) = coordinate.terms.iter().find_map(variable)?;
            let stride = (nest.slope(index, dim) * step.signum()).div_floor(step.checked_abs()?);
            let far = &stride * (&extent - 1);
            match stride.is_at_least(0) {
                true => high = high + far,
                false => low = low + stride.is_at_most(0).then_some(far)?,
            }
            rest = rest - scratch.graph.times(coordinate, &stride);
            padded.push((coordinate.clone(), extent, stride));
        }
        let is_plain = |coordinate: &Index| {
            let (low, high) = graph.range(coordinate);
            coordinate.terms.iter().all(|term| matches!(graph[term.0].expr, Expr::Var { .. } | Expr::Size(_)))
                && [low, high].into_iter().all(|end| i32::try_from(end).is_ok())
        };
        let (stored, [first, last]) = (graph[id].dtype, scratch.reach(&rest, false));
        let is_safe = (first + low).is_at_least(0)
            && (last + high).is_at_most(nest.length(operand, stored.size()) - 1)
            && padded.len() <= 3
            && padded.iter().all(|it| is_plain(&it.0));
        Some(Self { stored, view: strided(nest, operand, index).filter(|_| is_safe)?, padded })
    }
}
