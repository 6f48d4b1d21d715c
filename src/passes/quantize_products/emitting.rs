//! Writes the quantized product that has been matched, with the plain ops before and after it.

use tracelo_runtime::execute::routines::{CHUNK, WeightFormat};

use super::dequantized::{Facts, Integers};
use super::matching::{Match, Rows, centre};
use super::panels::{Records, records};
use super::product::QuantizedDot;
use super::views::Viewed;
use super::weights::{Weights, every};
use crate::common::*;
use crate::explain;
use crate::ir::*;

/// What the products of one body share.
pub(super) struct Emitter<'a> {
    pub facts: &'a Facts<'a>,
    pub panels: FxHashMap<Weights, Value>,
    pub decompositions: FxHashMap<(QuantizedDot, Dims), Arc<Body>>,
}

impl Emitter<'_> {
    fn panels(&mut self, b: &mut Builder, rewriter: &Rewriter, weights: &Weights) -> Result<Value> {
        if !self.panels.contains_key(weights) {
            self.panels.insert(weights.clone(), weights.emit(b, rewriter, self.facts)?);
        }
        Ok(self.panels[weights])
    }

    pub fn product(
        &mut self,
        b: &mut Builder,
        rewriter: &Rewriter,
        inst: &Inst,
        it: &Match,
    ) -> Result<Value> {
        let (body, weights) = (self.facts.body, &it.weights);
        let (format, [columns, depth]) = (weights.format(self.facts), weights.extents(body));
        let product = QuantizedDot {
            format,
            activations: it.rows.activations(),
            columns,
            stack: weights.layer.map(|it| it.count),
        };
        let mut operands = vec![self.panels(b, rewriter, weights)?];
        let (input, zero) = match &it.rows {
            Rows::Floats => (b.convert(rewriter.get(it.input), DType::F32), 0),
            Rows::Integers { values, .. } | Rows::Scaled { values, .. } => {
                (values.emit(b, rewriter, centre(values), DType::I8), -centre(values))
            }
        };
        let mut rows = it.arrangement.emit(b, input);
        if let Some(conv) = it.convolution {
            rows = patches(b, conv, rows, zero, body.shape(inst.result()));
        }
        let leading = Dims::from(b.shape(rows).split_last().expect("the depth is last").1);
        let mut padding = vec![Padding::default(); leading.len() + 1];
        padding[leading.len()].high = (depth.next_multiple_of(CHUNK) - depth) as i64;
        operands.push(b.pad_with_zeros(rows, padding));
        if let Rows::Scaled { scale, .. } = &it.rows {
            let shape = [&leading[..], &[format.groups()]].concat();
            operands.push(match scale {
                Some(scale) => it.scales_of_rows(b, rewriter, scale, &shape),
                None => b.full(&TensorType::new(DType::F32, &shape), 1.0),
            });
        }
        operands.extend(weights.layer.map(|layer| layer.clamped_index(b, rewriter)));

        let decomposition = self
            .decompositions
            .entry((product, leading.clone()))
            .or_insert_with(|| product.decomposition(&leading).into());
        let mut result = b.emit_with(product.op(), &operands, vec![Region::closed(decomposition.clone())])[0];
        if let Rows::Integers { values, zeros, scales } = &it.rows {
            result = it.without_zero_points(b, rewriter, (&product, &operands), result, (values, zeros));
            result = it.scaled(b, rewriter, result, scales);
        }
        let (bits, kind) = (format.values.bits(), product.activations);
        explain::applied(
            &inst.location,
            format_args!("made a quantized product of {bits}-bit weights, with rows of {kind:?}"),
        );
        Ok(it.as_result(b, result, body.tensor(inst.result())))
    }

    /// If `inst` gathers whole rows of a table that a product packs, emits a gather from the panels, so that the table is held once.
    pub fn gather<'w>(
        &mut self,
        b: &mut Builder,
        rewriter: &Rewriter,
        inst: &Inst,
        packed: impl IntoIterator<Item = &'w Weights>,
    ) -> Result<Option<Value>> {
        let (body, Op::Gather { dims, slice_sizes, indices_are_sorted }) = (self.facts.body, &inst.op) else {
            return Ok(None);
        };
        let (result, &[_, depth]) = (body.tensor(inst.result()), body.shape(inst.operands[0])) else {
            return Ok(None);
        };
        let takes_rows = slice_sizes[..] == [1, depth]
            && (&dims.index_map[..], &dims.collapsed_dims[..]) == (&[0], &[0])
            && dims.window_dims[..] == [result.rank() - 1];
        let Some(table) = self.facts.dequantized(inst.operands[0], result.dtype).filter(|_| takes_rows)
        else {
            return Ok(None);
        };
        let is_table = |it: &&Weights| {
            let is_unscaled = it.parts.narrow == table.narrow
                && it.parts.scale.is_none()
                && it.parts.offset.is_none()
                && table.offset.is_none();
            (&it.arrangement.order[..], it.arrangement.contracted, it.layer) == (&[0, 1], 1, None)
                && (it.parts == table || is_unscaled)
        };
        let Some(weights) = packed.into_iter().find(is_table) else { return Ok(None) };

        let (format, indices): (WeightFormat, _) =
            (weights.format(self.facts), rewriter.get(inst.operands[1]));
        let panels = self.panels(b, rewriter, weights)?;
        let all = records(b, panels);
        // An index is clamped to the table's own rows, not to the columns that fill the last panel.
        let own = b.slice_axis(all, 0, 0..body.shape(inst.operands[0])[0]);
        let slice_sizes = [1, format.layout().end][..].into();
        let words = b.emit(
            Op::Gather { dims: dims.clone(), slice_sizes, indices_are_sorted: *indices_are_sorted },
            &[own, indices],
        );
        let words = b.barrier(words);
        let rows = Records { format: &format, words }.weights(b);
        let mut rows = b.slice_axis(rows, result.rank() - 1, 0..depth);
        if let (Some(scale), None) = (&table.scale, &weights.parts.scale) {
            let scales = scale.emit_as_f32(b, rewriter);
            let scales = b.emit(inst.op.clone(), &[scales, indices]);
            rows = b.binary(BinaryOp::Mul, rows, scales);
        }
        explain::applied(&inst.location, format_args!("gathered from a product's panels"));
        Ok(Some(b.convert(rows, result.dtype)))
    }
}

impl Match<'_> {
    /// Takes a part of the input that `step` neighbours share, and spreads one of each run over `shape`.
    fn for_rows(&self, b: &mut Builder, part: Value, step: usize, shape: &[usize]) -> Value {
        let arranged = self.arrangement.emit(b, part);
        let own = match self.convolution {
            Some(_) => {
                b.slice(arranged, &vec![0; shape.len()], &prefixed(shape[0], &vec![1; shape.len() - 1]))
            }
            None => every(b, arranged, step),
        };
        b.broadcast(own, shape, &(0..shape.len()).collect_vec())
    }

    /// An infinite scale gives terms of both signs, whose sum is NaN. Applied after the sum it would give an infinity, which a
    /// later `maximum` could hide, so it is made NaN first.
    fn scales_of_rows(&self, b: &mut Builder, rewriter: &Rewriter, scale: &Viewed, shape: &[usize]) -> Value {
        let scale = scale.emit_as_f32(b, rewriter);
        let zero_or_nan = b.binary(BinaryOp::Sub, scale, scale);
        let scale = b.binary(BinaryOp::Sub, scale, zero_or_nan);
        self.for_rows(b, scale, self.weights.group, shape)
    }

    /// A row's integers were moved to fit an `i8`, and may have a zero point. Each sum lacks that difference times its weights.
    fn without_zero_points(
        &self,
        b: &mut Builder,
        rewriter: &Rewriter,
        (product, operands): (&QuantizedDot, &[Value]),
        sums: Value,
        (values, zeros): (&Integers, &Option<Integers>),
    ) -> Value {
        let (shape, depth) = (Dims::from(b.shape(sums)), self.weights.group);
        let lacking = match zeros.as_ref().map(|it| it.emit(b, rewriter, centre(values), DType::I32)) {
            Some(excess) => {
                let excess = self.for_rows(b, excess, depth, &shape);
                b.unary(UnaryOp::Neg, excess)
            }
            None if centre(values) == 0 => return sums,
            None => b.full_like(sums, centre(values) as f64),
        };
        // The columns are summed from the panels, so that nothing needs the original weights again.
        let words = records(b, operands[0]);
        let weights = Records { format: &product.format, words }.centred(b);
        let weights = b.slice_axis(weights, 1, 0..depth);
        let totals = b.sum(weights, &[1]);
        let totals = b.reshape(totals, &[b.shape(totals)[0], 1]);
        let totals = product.own_columns(b, totals, operands[operands.len() - 1]);
        let totals = along_columns(b, totals, &shape);
        let correction = b.binary(BinaryOp::Mul, lacking, totals);
        b.binary(BinaryOp::Add, sums, correction)
    }

    fn scaled(
        &self,
        b: &mut Builder,
        rewriter: &Rewriter,
        sums: Value,
        [of_rows, of_columns]: &[Option<Viewed>; 2],
    ) -> Value {
        let (shape, depth) = (Dims::from(b.shape(sums)), self.weights.group);
        let of_rows = of_rows.as_ref().map(|scale| self.scales_of_rows(b, rewriter, scale, &shape));
        let of_columns = of_columns.as_ref().map(|scale| {
            let scale = scale.emit_as_f32(b, rewriter);
            let arranged = self.weights.arrangement.emit(b, scale);
            let own = every(b, arranged, depth);
            along_columns(b, own, &shape)
        });
        // The weights' scale comes first: a whole number times that is never subnormal, as a product of two scales might be.
        of_columns.into_iter().chain(of_rows).fold(sums, |sums, scale| {
            let floats = b.convert(sums, DType::F32);
            b.binary(BinaryOp::Mul, floats, scale)
        })
    }

    /// Gives `[..., columns]` the type and the axes of the op's result.
    fn as_result(&self, b: &mut Builder, result: Value, ty: &TensorType) -> Value {
        let (result, last) = (b.convert(result, ty.dtype), b.shape(result).len() - 1);
        let order = match self.convolution {
            Some(conv) => {
                argsort(&[&[conv.output.batch], &conv.output.spatial[..], &[conv.output.feature]].concat())
            }
            None if self.is_swapped => [last].into_iter().chain(0..last).collect(),
            None => (0..=last).collect(),
        };
        let ordered = b.transpose(result, &order);
        b.reshape(ordered, &ty.shape)
    }
}

/// Spreads an element for each column over `shape`.
fn along_columns(b: &mut Builder, x: Value, shape: &[usize]) -> Value {
    let flat = b.reshape(x, &shape[shape.len() - 1..]);
    b.broadcast(flat, shape, &[shape.len() - 1])
}

/// Returns the window of each of a convolution's results as a row. `image` has its features last, and is padded with `zero`.
pub(crate) fn patches(
    b: &mut Builder,
    conv: &Convolution,
    image: Value,
    zero: i64,
    result: &[usize],
) -> Value {
    let (edge, zero) = ([Padding::default()], b.scalar(b.tensor(image).dtype, zero as f64));
    let padded = b.pad(
        image,
        zero,
        edge.into_iter().chain(conv.window.iter().map(WindowAxis::padding)).chain(edge).collect(),
    );
    let (whole, last) = (Dims::from(b.shape(padded)), conv.window.len() + 1);
    let tap = |place: Vec<usize>| {
        let (mut starts, mut limits, mut strides) =
            (Dims::from_elem(0, last + 1), whole.clone(), Dims::from_elem(1, last + 1));
        for (axis, window) in conv.window.iter().enumerate() {
            (starts[axis + 1], strides[axis + 1]) = (place[axis] * window.window_dilation, window.stride);
            limits[axis + 1] = starts[axis + 1] + (result[conv.output.spatial[axis]] - 1) * window.stride + 1;
        }
        b.emit(Op::Slice { starts, limits, strides }, &[padded])
    };
    let taps = conv.window.iter().map(|axis| 0..axis.size).multi_cartesian_product().map(tap).collect_vec();
    b.concatenate(&taps, last)
}
