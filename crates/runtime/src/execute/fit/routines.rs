//! Calls of the built-in routines, with formulas for their extents and strides.

use super::{OpenProduct, Tuning};
use crate::execute::routines::{Axis, BaseAddress, Fft, Isa, Linalg, QuantizedProduct, Shift, Transpose};
use crate::execute::{Dispatch, Work};
use crate::tensor::{DType, Formula};

#[derive(Clone, Debug)]
pub enum OpenRoutine {
    /// A matrix product. If its threads share the columns, its rows run over the batch alone, and each use has the
    /// locality that is given here.
    Gemm {
        product: OpenProduct,
        batch_localities: Vec<Formula>,
    },
    /// Fitting gives the product its rows, and cuts them into blocks.
    Quantized {
        product: QuantizedProduct,
        rows: Formula,
    },
    Depthwise(OpenProduct),
    Transpose(OpenTranspose),
    Fft {
        fft: Fft,
        outer: Formula,
    },
    Linalg {
        linalg: Linalg,
        batch: Formula,
    },
}

/// A [`Transpose`].
#[derive(Clone, Debug)]
pub struct OpenTranspose {
    pub isa: Isa,
    pub element_size: usize,
    pub origins: [OpenAddress; 2],
    pub rows: Vec<OpenAxis>,
    pub between: Vec<OpenAxis>,
    pub columns: OpenAxis,
}

/// An [`Axis`].
#[derive(Clone, Debug)]
pub struct OpenAxis {
    pub extent: Formula,
    pub strides: Vec<Formula>,
}

/// A [`BaseAddress`].
#[derive(Clone, Debug)]
pub struct OpenAddress {
    pub operand: usize,
    pub constant: Formula,
    pub shifts: Vec<OpenShift>,
}

/// A [`Shift`].
#[derive(Clone, Debug)]
pub struct OpenShift {
    pub operand: usize,
    pub position: usize,
    pub dtype: DType,
    pub range: [Formula; 2],
    pub scale: Formula,
}

impl OpenAxis {
    pub(super) fn at<const N: usize>(&self, symbols: &[i64]) -> Axis<N> {
        let strides = std::array::from_fn(|side| self.strides[side].at(symbols) as isize);
        Axis { extent: self.extent.count(symbols), strides }
    }
}

impl OpenAddress {
    pub(super) fn at(&self, symbols: &[i64]) -> BaseAddress {
        let shift = |&OpenShift { operand, position, dtype, ref range, ref scale }: &OpenShift| {
            let range = (range[0].at(symbols), range[1].at(symbols));
            Shift { operand, position, dtype, range, scale: scale.at(symbols) }
        };
        let shifts = self.shifts.iter().map(shift).collect();
        BaseAddress { operand: self.operand, constant: self.constant.at(symbols) as isize, shifts }
    }
}

impl OpenRoutine {
    /// Gives a dispatch the routine for these values of the symbols, for which it must have some work.
    pub fn fit(&self, dispatch: &mut Dispatch, symbols: &[i64], tuning: &Tuning) {
        dispatch.work = match self {
            Self::Gemm { product, batch_localities } => {
                let (gemm, grain) = product.at(symbols).blocked(tuning);
                (dispatch.rows, dispatch.grain) = (gemm.rows(), grain);
                if gemm.block_columns < gemm.n.extent {
                    let uses = dispatch.uses.iter_mut().zip(batch_localities);
                    uses.for_each(|(used, locality)| used.locality = locality.count(symbols));
                }
                Work::Gemm(gemm.into())
            }
            Self::Quantized { product, rows } => {
                let (product, grain) =
                    QuantizedProduct { rows: rows.count(symbols), ..product.clone() }.blocked(tuning);
                (dispatch.rows, dispatch.grain) = (product.dispatch_rows(), grain);
                if product.shares_columns {
                    dispatch.uses.iter_mut().for_each(|used| used.locality = 1);
                }
                Work::Quantized(product.into())
            }
            Self::Depthwise(product) => Work::Depthwise(product.at(symbols).depthwise().into()),
            Self::Transpose(OpenTranspose { isa, element_size, origins, rows, between, columns }) => {
                let [rows, between] =
                    [rows, between].map(|all| all.iter().map(|it| it.at(symbols)).collect());
                let (origins, columns) = (origins.each_ref().map(|it| it.at(symbols)), columns.at(symbols));
                Work::Transpose(
                    Transpose { isa: *isa, element_size: *element_size, origins, rows, between, columns }
                        .into(),
                )
            }
            Self::Fft { fft, outer } => {
                let mut fft = fft.clone();
                fft.layout.outer = outer.count(symbols);
                dispatch.rows = fft.rows();
                Work::Fft(fft)
            }
            Self::Linalg { linalg, batch } => {
                let linalg = Linalg { batch: batch.count(symbols), ..linalg.clone() };
                dispatch.grain = linalg.systems_in_lanes().unwrap_or(1);
                Work::Linalg(linalg.into())
            }
        }
    }
}
