//! The quantized product as an op: the composite `tracelo.quantized_dot`, which the planner gives to its routine whole.
//!
//! It takes [panels](super::panels), rows `[..., depth]`, perhaps their scales `[..., groups]`, and perhaps the `i32` index of the
//! matrix among several. It gives `[..., columns]`. Its decomposition is what it means to the interpreter.

use tracelo_runtime::execute::routines::{Activations, PANEL_COLUMNS, WeightFormat};

use super::panels::{Records, attributes, format_of, records, repeated};
use crate::common::*;
use crate::ir::*;

const NAME: &str = "tracelo.quantized_dot";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct QuantizedDot {
    pub format: WeightFormat,
    pub activations: Activations,
    pub columns: usize,
    /// How many matrices the panels hold, if an index chooses among them.
    pub stack: Option<usize>,
}

impl QuantizedDot {
    /// The product that an instruction is, if its name, its attributes and its types agree on one.
    pub fn of(body: &Body, inst: &Inst) -> Option<Self> {
        let format = format_of(inst, NAME)?;
        let types: Vec<&TensorType> =
            inst.values().map(|value| body.ty(value).as_tensor()).collect::<Option<_>>()?;
        let (&[panels, rows, ref rest @ .., result], 1) = (&types[..], inst.results.len()) else {
            return None;
        };
        let (&columns, leading) = result.shape.split_last().filter(|_| result.len() > 0)?;
        let activations = match (rows.dtype, result.dtype) {
            (DType::F32, _) => Activations::Floats,
            (_, DType::I32) => Activations::Integers,
            _ => Activations::Scaled,
        };
        let count = panels.shape.first()? / columns.div_ceil(PANEL_COLUMNS);
        let stack = rest.last().is_some_and(|ty| ty.rank() == 0).then_some(count.max(1));
        let product = Self { format, activations, columns, stack };
        let is_suited = match activations {
            Activations::Floats => true,
            Activations::Integers => {
                format.values.is_integer()
                    && (format.groups(), format.scales, format.offsets) == (1, None, None)
            }
            Activations::Scaled => format.values.is_integer(),
        };
        (is_suited && product.types(leading).iter().eq(types)).then_some(product)
    }

    /// Returns the types of the operands, and then that of the result.
    fn types(&self, leading: &[usize]) -> Vec<TensorType> {
        let rows = |dtype: DType, length: usize| TensorType::new(dtype, &[leading, &[length]].concat());
        let panels = self.columns.div_ceil(PANEL_COLUMNS) * self.stack.unwrap_or(1);
        let all = [
            Some(TensorType::new(DType::U32, &[panels, self.format.layout().end, PANEL_COLUMNS])),
            Some(rows(
                if self.activations == Activations::Floats { DType::F32 } else { DType::I8 },
                self.format.depth,
            )),
            (self.activations == Activations::Scaled).then(|| rows(DType::F32, self.format.groups())),
            self.stack.map(|_| TensorType::scalar(DType::I32)),
            Some(rows(self.sum_dtype(), self.columns)),
        ];
        all.into_iter().flatten().collect()
    }

    fn sum_dtype(&self) -> DType {
        if self.activations == Activations::Integers { DType::I32 } else { DType::F32 }
    }

    /// Returns the body that computes the product with plain ops, for rows that have these leading axes.
    pub(super) fn decomposition(&self, leading: &[usize]) -> Body {
        let (mut b, types) = (Builder::default(), self.types(leading));
        let params = b.params(types.into_iter().dropping_back(1).map(Type::from));
        let all = records(&mut b, params[0]);
        let words = self.own_columns(&mut b, all, params[params.len() - 1]);
        let records = Records { format: &self.format, words };
        let weights = if self.activations == Activations::Integers {
            records.centred(&mut b)
        } else {
            records.weights(&mut b)
        };
        let mut rows = b.convert(params[1], self.sum_dtype());
        if self.activations == Activations::Scaled {
            let scales = repeated(&mut b, params[2], self.format.group);
            rows = b.binary(BinaryOp::Mul, rows, scales);
        }
        let dot =
            Dot::new([[leading.len()][..].into(), [1][..].into()], Default::default(), self.sum_dtype());
        let product = b.emit(Op::DotGeneral(dot.into()), &[rows, weights]);
        b.finish(&[product])
    }

    /// Of a matrix with a row for each column of all the panels, returns the rows of this product's columns.
    pub(super) fn own_columns(&self, b: &mut Builder, mut all: Value, index: Value) -> Value {
        if let Some(count) = self.stack {
            let (each, zero) = ([b.shape(all)[0] / count, b.shape(all)[1]], b.scalar(DType::I32, 0.0));
            let stacked = b.reshape(all, &[count, each[0], each[1]]);
            let chosen =
                b.emit(Op::DynamicSlice { sizes: prefixed(1, &each) }, &[stacked, index, zero, zero]);
            all = b.reshape(chosen, &each);
        }
        b.slice_axis(all, 0, 0..self.columns)
    }

    pub(super) fn op(&self) -> Op {
        Composite::named(NAME, attributes(&self.format), 0)
    }
}
