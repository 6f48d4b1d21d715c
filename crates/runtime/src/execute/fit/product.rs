//! A sum of products of two strided arrays, before it is cut into blocks. In each array of three, the first is the left
//! operand's, the second the right one's and the third the result's.

use super::routines::{OpenAddress, OpenAxis};
use crate::execute::routines::{
    Arithmetic, Axis, BaseAddress, Borders, Depthwise, Isa, Place, Segment, extent, offsets,
};
use crate::tensor::{DType, Formula};

#[derive(Clone, Debug)]
pub struct OpenProduct {
    pub arithmetic: Arithmetic,
    pub stored: [DType; 2],
    pub isa: Isa,
    pub origins: [OpenAddress; 3],
    pub batch: Vec<OpenLoop>,
    pub m: Vec<OpenLoop>,
    pub n: OpenAxis,
    /// The contracted loops, of which the innermost comes last.
    pub k: Vec<OpenLoop>,
    /// If the right operand lies in panels, the stride from one to the next.
    pub panel_stride: Option<Formula>,
    /// Up to three axes, beyond which the left operand is zero.
    pub padded: Vec<PaddedAxis>,
}

#[derive(Clone, Debug)]
pub struct OpenLoop {
    pub axis: OpenAxis,
    /// How far a step moves along the padded axes.
    pub moves: Place,
}

#[derive(Clone, Debug)]
pub struct PaddedAxis {
    pub extent: Formula,
    pub stride: Formula,
    /// The place of the first row's first tap.
    pub origin: Formula,
}

/// An [`OpenProduct`] for one call.
pub(super) struct Product {
    pub arithmetic: Arithmetic,
    pub stored: [DType; 2],
    pub isa: Isa,
    pub origins: [BaseAddress; 3],
    pub batch: Vec<Loop>,
    pub m: Vec<Loop>,
    pub n: Axis<3>,
    pub k: Vec<Loop>,
    pub panel_stride: Option<isize>,
    pub borders: Option<Borders>,
}

#[derive(Clone, Copy)]
pub(super) struct Loop {
    pub axis: Axis<3>,
    pub moves: Place,
}

impl OpenProduct {
    pub(super) fn at(&self, symbols: &[i64]) -> Product {
        let one = |it: &OpenLoop| Loop { axis: it.axis.at(symbols), moves: it.moves };
        let [batch, m, k]: [Vec<Loop>; 3] =
            [&self.batch, &self.m, &self.k].map(|all| all.iter().map(one).collect());
        let place = |of: fn(&PaddedAxis) -> &Formula, unused: isize| {
            [0, 1, 2].map(|axis| self.padded.get(axis).map_or(unused, |it| of(it).at(symbols) as isize))
        };
        let furthest = |limit: fn(isize, isize) -> isize| {
            let reach = |it: &Loop, axis: usize| limit(0, it.moves[axis] * (it.axis.extent as isize - 1));
            [0, 1, 2].map(|axis| k.iter().map(|it| reach(it, axis)).sum())
        };
        let borders = (!self.padded.is_empty()).then(|| Borders {
            extents: place(|it| &it.extent, 1),
            strides: place(|it| &it.stride, 0),
            origin: place(|it| &it.origin, 0),
            rows: moves(&m),
            reach: [furthest(isize::min), furthest(isize::max)],
        });
        Product {
            arithmetic: self.arithmetic,
            stored: self.stored,
            isa: self.isa,
            origins: self.origins.each_ref().map(|origin| origin.at(symbols)),
            batch,
            m,
            n: self.n.at(symbols),
            k,
            panel_stride: self.panel_stride.as_ref().map(|stride| stride.at(symbols) as isize),
            borders,
        }
    }
}

impl Product {
    /// Takes each column as a convolution of its own, over the pixels `m` and with the taps `k`.
    pub(super) fn depthwise(self) -> Depthwise {
        let Self { isa, origins, m, n, k, borders, .. } = self;
        Depthwise {
            isa,
            origins,
            pixels: axes(&m),
            features: n.extent,
            taps: segments(&k, 1).collect(),
            borders,
        }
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
