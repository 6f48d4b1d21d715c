//! A contraction as a batch of matrix products.

use std::cmp::Reverse;

use super::Contraction;
use super::contraction::Loop;
use crate::common::*;
use crate::machine::MachineModel;
use tracelo_runtime::execute::routines::{Axis, CACHE_LINE, Gemm};

pub(crate) struct Product {
    pub(super) contraction: Contraction,
    pub(super) batch: Vec<Loop>,
    pub(super) m: Vec<Loop>,
    pub(super) n: Axis<3>,
    /// The contracted loops, of which the innermost comes last.
    pub(super) k: Vec<Loop>,
    /// If the right operand lies in panels, the stride from one to the next.
    pub(super) panel_stride: Option<isize>,
}

impl Product {
    pub fn of(contraction: Contraction, machine: &MachineModel) -> Option<Self> {
        let (mut batch, m): (Vec<Loop>, Vec<Loop>) =
            contraction.parallel.iter().partition(|it| it.axis.strides[1] != 0);
        let (mut n, mut k) = (contraction.columns.axis, contraction.reduced.clone());
        let stays = |it: &Loop| it.moves == [0; 3];

        k.sort_by_key(|it| Reverse(it.axis.strides[1]));
        let width = n.extent as isize;
        let above = |below, it: &Loop| (it.axis.strides[1] == below).then(|| below * it.axis.extent as isize);
        let is_panel = contraction.arithmetic.takes(contraction.stored[1])
            && (n.strides[1], n.extent * contraction.stored[1].size()) == (1, CACHE_LINE)
            && k.iter().try_rfold(width, above).is_some();
        let is_across =
            |it: &mut Loop| is_panel && [it.axis.strides[0], it.axis.strides[2]] == [0, width] && stays(it);
        let panels = batch.pop_if(is_across);
        match panels {
            Some(panels) => n.extent *= panels.axis.extent,
            None => k.sort_by_key(|it| {
                (stays(it), it.axis.extent >= machine.long_axis, Reverse(it.axis.strides[0].abs()))
            }),
        }
        let is_matrix = n.strides[0] == 0 && n.extent >= machine.product_columns && !m.is_empty();
        let panel_stride = panels.map(|panels| panels.axis.strides[1]);
        let is_suited = is_matrix && batch.iter().chain(k.last()).all(stays);
        is_suited.then_some(Self { contraction, batch, m, n, k, panel_stride })
    }

    /// Returns the nest's dims that make up the rows of `gemm`, as far as they do so in order.
    pub fn row_dims(&self, gemm: &Gemm) -> Vec<usize> {
        let within = if gemm.block_columns < self.n.extent { &[][..] } else { &self.m };
        self.batch.iter().chain(within).map(|it| it.dim).collect_vec()
    }
}
