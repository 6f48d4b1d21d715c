//! The packed layout of narrow weights as an op, `tracelo.pack_panels`, and the plain ops that write and read that layout.
//!
//! The op takes the values, `[columns, depth]`, and then the parts that a record starts with, in their order. It gives
//! `u32[panels, words, 16]`. [`WeightFormat`] describes the layout.

use tracelo_runtime::execute::routines::{Factors, PANEL_COLUMNS, WeightFormat, WeightValues};

use crate::common::*;
use crate::ir::*;

const NAME: &str = "tracelo.pack_panels";

/// A format as the attributes of a composite.
pub(super) fn attributes(format: &WeightFormat) -> Attributes {
    let number = |number: i64| format!("{number} : i64");
    let factors = |factors: Option<Factors>| match factors {
        Some(Factors { dtype, shared_by: Some(count) }) => format!("\"i8 {count} {dtype}\""),
        Some(Factors { dtype, shared_by: None }) => format!("\"{dtype}\""),
        None => "\"none\"".into(),
    };
    let all = [
        ("depth", number(format.depth as i64)),
        ("group", number(format.group as i64)),
        ("has_zeros", format.has_zeros.to_string()),
        ("offsets", factors(format.offsets)),
        ("scales", factors(format.scales)),
        ("values", format!("\"{:?}\"", format.values).to_lowercase()),
        ("zero", number(format.zero.into())),
    ];
    all.into_iter().map(|(name, text)| (name.into(), text.into())).collect()
}

/// Returns the format of a composite that has this name, and whose attributes are those of a valid one.
pub(super) fn format_of(inst: &Inst, name: &str) -> Option<WeightFormat> {
    let Op::Composite(composite) = &inst.op else { return None };
    (*composite.name == *name).then_some(())?;
    let [depth, group, has_zeros, offsets, scales, values, zero] = composite
        .attributes
        .iter()
        .map(|(_, text)| text.trim_matches('"').trim_end_matches(" : i64"))
        .collect_array()?;
    let factors = |text: &str| {
        let dtype = [DType::F16, DType::F32].into_iter().find(|it| text.ends_with(&it.to_string()))?;
        Some(Factors { dtype, shared_by: text.split(' ').nth(1).and_then(|it| it.parse().ok()) })
    };
    let format = WeightFormat {
        values: WeightValues::ALL.into_iter().find(|it| format!("{it:?}").eq_ignore_ascii_case(values))?,
        depth: depth.parse::<u32>().ok()? as usize,
        group: group.parse().ok()?,
        zero: zero.parse().ok()?,
        has_zeros: has_zeros == "true",
        scales: factors(scales),
        offsets: factors(offsets),
    };
    (format.is_valid() && attributes(&format) == composite.attributes).then_some(format)
}

pub(in crate::passes) fn is_packing(inst: &Inst) -> bool {
    format_of(inst, NAME).is_some()
}

/// The count of the parts' rows must be a multiple of a panel's columns.
pub(super) fn pack(b: &mut Builder, format: &WeightFormat, parts: &[Value]) -> Value {
    let mut inner = Builder::at(b.location.clone());
    let params = inner.params(b.types(parts));
    let mut words = params[1..].iter().map(|&part| as_words(&mut inner, part)).collect_vec();
    let (values, high_bits) = (as_words(&mut inner, params[0]), format.values.high_bits());
    words.extend((high_bits > 0).then(|| plane(&mut inner, values, 4, high_bits)));
    words.push(if format.values.bits() < 8 { plane(&mut inner, values, 0, 4) } else { values });
    let records = inner.concatenate(&words, 1);
    let split =
        inner.reshape(records, &[b.shape(parts[0])[0] / PANEL_COLUMNS, PANEL_COLUMNS, format.layout().end]);
    let panels = inner.transpose(split, &[0, 2, 1]);
    b.emit_with(
        Composite::named(NAME, attributes(format), 0),
        parts,
        vec![Region::closed(inner.finish(&[panels]))],
    )[0]
}

/// Fills the rows of a matrix with zeros up to a multiple of `count`, and splits them into runs of that many.
fn in_runs(b: &mut Builder, x: Value, count: usize) -> Value {
    let [rows, length] = [0, 1].map(|axis| b.shape(x)[axis]);
    let high = (length.next_multiple_of(count) - length) as i64;
    let padded = b.pad_with_zeros(x, vec![Padding::default(), Padding { high, ..Padding::default() }]);
    b.reshape(padded, &[rows, length.div_ceil(count), count])
}

fn as_words(b: &mut Builder, x: Value) -> Value {
    let per_word = size_of::<u32>() / b.tensor(x).dtype.size();
    let runs = if per_word == 1 { x } else { in_runs(b, x, per_word) };
    b.bitcast(runs, DType::U32)
}

fn with_number(b: &mut Builder, op: BinaryOp, x: Value, number: usize) -> Value {
    let number = b.full_like(x, number as f64);
    b.binary(op, x, number)
}

/// Takes some `bits` of each byte of some words, from the `lowest` on, and makes a plane of them.
fn plane(b: &mut Builder, words: Value, lowest: usize, bits: usize) -> Value {
    let runs = in_runs(b, words, 8 / bits);
    let shape = Dims::from(&b.shape(runs)[..2]);
    let placed = (0..8 / bits).map(|field| {
        let own = b.slice_axis(runs, 2, field..field + 1);
        let own = b.reshape(own, &shape);
        let lowered = with_number(b, BinaryOp::ShiftRightLogical, own, lowest);
        let masked = with_number(b, BinaryOp::And, lowered, ((1 << bits) - 1) * 0x0101_0101);
        with_number(b, BinaryOp::ShiftLeft, masked, field * bits)
    });
    placed
        .collect_vec()
        .into_iter()
        .reduce(|all, one| b.binary(BinaryOp::Or, all, one))
        .expect("a byte has fields")
}

/// Returns a view of panels that has the record of each column as a row.
pub(super) fn records(b: &mut Builder, panels: Value) -> Value {
    let (shape, turned) = (Dims::from(b.shape(panels)), b.transpose(panels, &[0, 2, 1]));
    b.reshape(turned, &[shape[0] * shape[2], shape[1]])
}

/// Emits the first operand of the packing op `inst`, given its result.
pub(in crate::passes) fn unpacked_values(b: &mut Builder, inst: &Inst, panels: Value) -> Option<Value> {
    let (format, words) = (format_of(inst, NAME)?, b.ty(panels).as_tensor()?.clone());
    (words.dtype == DType::U32 && words.shape.get(1..) == Some(&[format.layout().end, PANEL_COLUMNS]))
        .then_some(())?;
    let (words, layout) = (records(b, panels), format.layout());
    // The interpreter runs this, and is quick only with bit casts.
    let (columns, own) = (b.shape(words)[0], b.slice_axis(words, 1, layout.values..layout.end));
    let values = match format.values {
        WeightValues::U8 => b.bitcast(own, DType::U8),
        WeightValues::Bf16 => b.bitcast(own, DType::BF16),
        WeightValues::F16 => b.bitcast(own, DType::F16),
        WeightValues::U4 => {
            let bytes = b.bitcast(own, DType::U8);
            let nibbles = b.bitcast(bytes, DType::U4);
            b.transpose(nibbles, &[0, 1, 3, 2])
        }
        WeightValues::U5 | WeightValues::U6 => Records { format: &format, words }.values(b),
    };
    let values = b.reshape(values, &[columns, format.depth]);
    Some(if format.values.is_integer() { b.convert(values, DType::U8) } else { values })
}

/// Records along the last axis of some `words`. No width changes by a bit cast here, since that would have to be stored.
pub(super) struct Records<'a> {
    pub format: &'a WeightFormat,
    pub words: Value,
}

impl Records<'_> {
    /// Returns `count` numbers of some `bits` that lie from the word `start` on, each in a `u32`.
    fn fields(&self, b: &mut Builder, start: usize, count: usize, bits: usize) -> Value {
        let (last, per_word) = (b.shape(self.words).len() - 1, 32 / bits);
        let words = b.slice_axis(self.words, last, start..start + count.div_ceil(per_word));
        let place =
            |field: usize| if bits < 8 { field % 4 * 8 + field / 4 * bits } else { field * bits } as u32;
        let places = b.constant(Tensor::from_vec(
            TensorType::new(DType::U32, &[per_word]),
            (0..per_word).map(place).collect(),
        ));
        let shape = [b.shape(words), &[per_word]].concat();
        let (repeated, places) =
            (b.broadcast(words, &shape, &(0..=last).collect_vec()), b.broadcast(places, &shape, &[last + 1]));
        let lowered = b.binary(BinaryOp::ShiftRightLogical, repeated, places);
        let masked = with_number(b, BinaryOp::And, lowered, (1 << bits) - 1);
        let joined = b.reshape(masked, &[&shape[..last], &[shape[last] * per_word]].concat());
        b.slice_axis(joined, last, 0..count)
    }

    /// Returns `count` elements of a type of 8, 16 or 32 bits.
    fn elements(&self, b: &mut Builder, start: usize, count: usize, dtype: DType) -> Value {
        let fields = self.fields(b, start, count, dtype.bits());
        let narrow = b.convert(fields, DType::of(Kind::Unsigned, dtype.bits()).expect("it has whole bytes"));
        b.bitcast(narrow, dtype)
    }

    /// Returns the floats as they are, or the integers as `u32`.
    fn values(&self, b: &mut Builder) -> Value {
        let (layout, WeightFormat { values, depth, .. }) = (self.format.layout(), *self.format);
        let low = match values {
            WeightValues::Bf16 => return self.elements(b, layout.values, depth, DType::BF16),
            WeightValues::F16 => return self.elements(b, layout.values, depth, DType::F16),
            _ => self.fields(b, layout.values, depth, values.bits() - values.high_bits()),
        };
        if values.high_bits() == 0 {
            return low;
        }
        let high = self.fields(b, layout.high_plane, depth, values.high_bits());
        let high = with_number(b, BinaryOp::ShiftLeft, high, 4);
        b.binary(BinaryOp::Or, low, high)
    }

    /// Returns integer values less their zero points, as `i32`.
    pub fn centred(&self, b: &mut Builder) -> Value {
        let values = self.values(b);
        let (values, format) = (b.convert(values, DType::I32), self.format);
        let mut zeros = b.full_like(values, format.zero.into());
        if format.has_zeros {
            let own = self.elements(b, format.layout().zeros, format.groups(), DType::U8);
            let own = b.convert(own, DType::I32);
            let own = repeated(b, own, format.group);
            zeros = b.binary(BinaryOp::Add, zeros, own);
        }
        b.binary(BinaryOp::Sub, values, zeros)
    }

    /// Returns the weights, as `f32`.
    pub fn weights(&self, b: &mut Builder) -> Value {
        let (format, layout) = (self.format, self.format.layout());
        let values = if format.values.is_integer() { self.centred(b) } else { self.values(b) };
        let mut weights = b.convert(values, DType::F32);
        for (op, factors, starts) in
            [(BinaryOp::Mul, format.scales, layout.scales), (BinaryOp::Add, format.offsets, layout.offsets)]
        {
            let Some(Factors { dtype, shared_by }) = factors else { continue };
            let floats = self.elements(b, starts[0], format.groups() / shared_by.unwrap_or(1), dtype);
            let mut factors = b.convert(floats, DType::F32);
            if let Some(count) = shared_by {
                let bytes = self.elements(b, starts[1], format.groups(), DType::I8);
                let (bytes, floats) = (b.convert(bytes, DType::F32), repeated(b, factors, count));
                factors = b.binary(BinaryOp::Mul, bytes, floats);
            }
            let factors = repeated(b, factors, format.group);
            weights = b.binary(op, weights, factors);
        }
        weights
    }
}

/// Repeats each element along the last axis.
pub(super) fn repeated(b: &mut Builder, x: Value, times: usize) -> Value {
    let (mut shape, axes) = (Dims::from(b.shape(x)), (0..b.shape(x).len()).collect_vec());
    let spread = b.broadcast(x, &[&shape[..], &[times]].concat(), &axes);
    shape[axes.len() - 1] *= times;
    b.reshape(spread, &shape)
}
