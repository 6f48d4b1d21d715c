//! The elements that a kernel or a routine touches in one of its buffers.

use crate::common::*;
use crate::compile::nest::{Expr, Id, Index, Nest, Store};
use tracelo_runtime::execute::routines::{
    Axis, BaseAddress, Borders, CACHE_LINE, Depthwise, Gemm, Place, Reading, Segment, Transpose,
};
use tracelo_runtime::execute::{OpenAddress, OpenAxis, OpenLoop, OpenProduct, OpenTranspose};
use tracelo_runtime::tensor::Formula;

/// The elements at some start plus `Σ stride * index`.
pub(super) struct Footprint {
    pub operand: usize,
    pub element_bytes: usize,
    /// The first and the last of them.
    pub reach: [Size; 2],
    pub terms: Vec<Term>,
}

#[derive(Clone)]
pub(super) struct Term {
    pub stride: Size,
    pub extent: Size,
    /// Whether two threads may be at different indices at once.
    pub is_parallel: bool,
}

/// Returns the footprint of each store of a nest whose first `parallel_dims` are divided between threads.
pub(super) fn of_stores(nest: &Nest, parallel_dims: usize) -> Vec<Footprint> {
    let of_store = |store: &Store| {
        let term = |dim: usize| {
            let (stride, extent) = (nest.slope(&store.index, dim), nest.dims[dim].size.clone());
            Term { stride, extent, is_parallel: dim < parallel_dims }
        };
        let mut terms: Vec<Term> = (0..nest.dims.len()).map(term).collect();
        let is_var = |id: &Id| matches!(nest.graph[*id].expr, Expr::Var { .. });
        for (atom, stride) in nest.graph.scaled_terms(&store.index) {
            if let Some(atom) =
                atom.filter(|atom| !is_var(atom) && nest.graph.reachable([*atom]).iter().any(is_var))
            {
                let [low, high] = nest.reach(&Index::atom(atom), true);
                terms.push(Term { stride, extent: high - low + 1, is_parallel: false });
            }
        }
        let (element_bytes, reach) =
            (nest.graph[store.value].dtype.size(), nest.reach(&store.index, store.guard.is_some()));
        Footprint { operand: store.operand, element_bytes, reach, terms }
    };
    nest.stores.iter().map(of_store).collect()
}

/// Finds the footprints of routines, whose formulas are of these symbols.
pub(super) struct Footprints<'a>(pub &'a [Size]);

/// Where an array starts: its operand, and the least and the greatest offset, which differ if a dynamic slice moves it.
type Start = (usize, [Size; 2]);

impl Footprints<'_> {
    pub fn size(&self, formula: &Formula) -> Size {
        Size::of_formula(formula, self.0)
    }

    pub fn gemm(&self, gemm: &Gemm) -> Vec<Footprint> {
        let (sizes, mut axes) = (gemm.element_bytes(), [&gemm.m[..], &gemm.batch, &[gemm.n]].concat());
        if let Reading::Panels { stride } = gemm.reading {
            let width = CACHE_LINE / sizes[1];
            *axes.last_mut().expect("the columns") = Axis { extent: width, ..gemm.n };
            axes.push(Axis { extent: gemm.n.extent.div_ceil(width), strides: [0, stride, width as isize] });
        }
        let factors = gemm.k_blocks.iter().flatten().flat_map(|segment| {
            let axes = [&axes[..], &[Axis { extent: segment.length, strides: gemm.k_strides }]].concat();
            factors(&gemm.origins, [sizes[0], sizes[1]], &axes, segment, &gemm.borders)
        });
        factors.chain([strided(&gemm.origins[2], sizes[2], &axes, 2)]).collect()
    }

    pub fn depthwise(&self, it: &Depthwise) -> Vec<Footprint> {
        let axes = [&it.pixels[..], &[Axis { extent: it.features, strides: [1; 3] }]].concat();
        let factors = it.taps.iter().flat_map(|tap| factors(&it.origins, [4; 2], &axes, tap, &it.borders));
        factors.chain([strided(&it.origins[2], 4, &axes, 2)]).collect()
    }

    pub fn transpose(&self, it: &Transpose) -> Vec<Footprint> {
        let axes = [&it.rows[..], &it.between, &[it.columns]].concat();
        (0..2).map(|side| strided(&it.origins[side], it.element_size, &axes, side)).collect()
    }

    pub fn open_transpose(&self, it: &OpenTranspose) -> Vec<Footprint> {
        let terms = |side| {
            it.rows.iter().chain(&it.between).chain([&it.columns]).map(|axis| self.term(axis, side)).collect()
        };
        (0..2).map(|side| footprint(self.start(&it.origins[side]), it.element_size, terms(side))).collect()
    }

    pub fn open_product(&self, it: &OpenProduct) -> Vec<Footprint> {
        let sizes = [it.stored[0].size(), it.stored[1].size(), it.arithmetic.word_bytes()];
        let of_side = |side: usize| {
            let (mut start, padded) =
                (self.start(&it.origins[side]), if side == 0 { &it.padded[..] } else { &[] });
            // The padding is never read, so the padded axes replace the parts of other axes' strides that move along them.
            let along = |own: &OpenLoop| {
                let moved =
                    padded.iter().zip(own.moves).map(|(axis, moves)| self.size(&axis.stride) * moves as i64);
                let term = self.term(&own.axis, side);
                Term { stride: moved.fold(term.stride, |rest, moved| rest - moved), ..term }
            };
            let loops = it.batch.iter().chain(&it.m).chain(if side < 2 { &it.k[..] } else { &[] });
            let (mut terms, mut columns) = (loops.map(along).collect_vec(), self.term(&it.n, side));
            if let Some(stride) = it.panel_stride.as_ref().filter(|_| side == 1) {
                let width = (CACHE_LINE / sizes[1]) as i64;
                terms.push(Term {
                    stride: self.size(stride),
                    extent: columns.extent.div_ceil(width),
                    is_parallel: true,
                });
                columns.extent = width.into();
            }
            for axis in padded {
                let (stride, extent) = (self.size(&axis.stride), self.size(&axis.extent));
                start.1 = start.1.map(|end| end - self.size(&axis.origin) * &stride);
                terms.push(Term { stride, extent, is_parallel: true });
            }
            footprint(start, sizes[side], [terms, vec![columns]].concat())
        };
        (0..3).map(of_side).collect()
    }

    fn term(&self, axis: &OpenAxis, side: usize) -> Term {
        Term { stride: self.size(&axis.strides[side]), extent: self.size(&axis.extent), is_parallel: true }
    }

    fn start(&self, address: &OpenAddress) -> Start {
        let shifts = address
            .shifts
            .iter()
            .map(|it| it.range.each_ref().map(|end| self.size(end) * self.size(&it.scale)));
        start(address.operand, self.size(&address.constant), shifts)
    }
}

fn start(operand: usize, constant: Size, shifts: impl Iterator<Item = [Size; 2]>) -> Start {
    let add = |[low, high]: [Size; 2], [a, b]: [Size; 2]| [low + a.at_most(&b), high + a.at_least(b)];
    (operand, shifts.fold([constant.clone(), constant], add))
}

/// A routine runs only if none of its extents is zero.
fn footprint((operand, [mut low, mut high]): Start, element_bytes: usize, terms: Vec<Term>) -> Footprint {
    for Term { stride, extent, .. } in &terms {
        (low, high) = (low + stride.at_most(0) * (extent - 1), high + stride.at_least(0) * (extent - 1));
    }
    Footprint { operand, element_bytes, reach: [low, high], terms }
}

/// Returns what a segment reads of both operands of a product. `axes` start with the rows.
fn factors(
    origins: &[BaseAddress; 3],
    sizes: [usize; 2],
    axes: &[Axis<3>],
    segment: &Segment,
    borders: &Option<Borders>,
) -> [Footprint; 2] {
    let (mut origins, mut axes) = (origins.clone(), axes.to_vec());
    (0..2).for_each(|side| origins[side].constant += segment.offsets[side]);
    if let Some(borders) = borders {
        let offset = |place: Place| (0..3).map(|axis| place[axis] * borders.strides[axis]).sum::<isize>();
        origins[0].constant -= offset(borders.origin) + offset(segment.tap);
        axes.iter_mut().zip(&borders.rows).for_each(|(axis, row)| axis.strides[0] -= offset(row.strides));
        let padded = borders.extents.iter().zip(borders.strides);
        axes.extend(
            padded.map(|(&extent, stride)| Axis { extent: extent as usize, strides: [stride, 0, 0] }),
        );
    }
    [0, 1].map(|side| strided(&origins[side], sizes[side], &axes, side))
}

fn strided<const N: usize>(
    origin: &BaseAddress,
    element_bytes: usize,
    axes: &[Axis<N>],
    side: usize,
) -> Footprint {
    let shifts =
        origin.shifts.iter().map(|it| [it.range.0, it.range.1].map(|end| Size::from(end) * it.scale));
    let term = |it: &Axis<N>| Term {
        stride: (it.strides[side] as i64).into(),
        extent: it.extent.into(),
        is_parallel: true,
    };
    footprint(
        start(origin.operand, (origin.constant as i64).into(), shifts),
        element_bytes,
        axes.iter().map(term).collect(),
    )
}
