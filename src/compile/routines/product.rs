//! A contraction as a batch of matrix products.

use std::cmp::Reverse;

use super::Contraction;
use super::contraction::Loop;
use crate::common::*;
use crate::compile::Target;
use crate::machine::MachineModel;

use tracelo_runtime::execute::OpenProduct;
use tracelo_runtime::execute::routines::{Arithmetic, CACHE_LINE};

pub(crate) struct Product {
    contraction: Contraction,
    batch: Vec<Loop>,
    m: Vec<Loop>,
    n: Loop,
    /// The contracted loops, of which the innermost comes last.
    k: Vec<Loop>,
    /// If the right operand lies in panels, the stride from one to the next.
    panel_stride: Option<Size>,
}

impl Product {
    pub fn of(contraction: Contraction, machine: &MachineModel) -> Option<Self> {
        let (mut batch, m): (Vec<Loop>, Vec<Loop>) =
            contraction.parallel.iter().cloned().partition(|it| it.strides[1] != 0);
        let (mut n, mut k) = (contraction.columns.clone(), contraction.reduced.clone());
        let stays = |it: &Loop| it.moves == [0; 3];

        k.sort_by_key(|it| Reverse(it.strides[1].range().1));
        let above = |below: Size, it: &Loop| (it.strides[1] == below).then(|| below * &it.extent);
        let is_panel = contraction.arithmetic.takes(contraction.stored[1])
            && n.strides[1] == 1
            && &n.extent * contraction.stored[1].size() == CACHE_LINE as i64
            && k.iter().try_rfold(n.extent.clone(), above).is_some();
        let is_across =
            |it: &mut Loop| is_panel && it.strides[0] == 0 && it.strides[2] == n.extent && stays(it);
        let panels = batch.pop_if(is_across);
        let steepness = |it: &Loop| it.strides[0].most().max((-&it.strides[0]).most());
        match &panels {
            Some(panels) => n.extent = &n.extent * &panels.extent,
            None => {
                k.sort_by_key(|it| (stays(it), it.extent.most() >= machine.long_axis, Reverse(steepness(it))))
            }
        }
        let is_matrix = n.strides[0] == 0 && n.extent.most() >= machine.product_columns && !m.is_empty();
        let panel_stride = panels.map(|panels| panels.strides[1].clone());
        let is_suited = is_matrix && batch.iter().chain(k.last()).all(stays);
        is_suited.then_some(Self { contraction, batch, m, n, k, panel_stride })
    }

    pub fn loops(&self, target: &Target) -> OpenProduct {
        let arithmetic = match self.contraction.arithmetic {
            Arithmetic::F32
                if self.contraction.stored == [DType::BF16; 2] && target.multiplies_bf16_pairs =>
            {
                Arithmetic::Bf16Pairs
            }
            Arithmetic::IntegerPairs { .. } => {
                Arithmetic::IntegerPairs { has_vnni: target.instructions.has_vnni() }
            }
            plain => plain,
        };
        let loops = self.contraction.with_loops(target, [&self.batch, &self.m, &self.k], &self.n);
        OpenProduct { arithmetic, panel_stride: self.panel_stride.as_ref().map(Size::formula), ..loops }
    }

    /// Returns the nest's dims that make up the routine's rows: first if its threads share the columns, then if not.
    pub fn row_dims(&self) -> [Vec<usize>; 2] {
        [&[][..], &self.m].map(|within| self.batch.iter().chain(within).map(|it| it.dim).collect())
    }
}
