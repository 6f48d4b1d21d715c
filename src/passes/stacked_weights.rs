//! The weights of a `scan` over layers are slices of constant stacks. What a layer derives from its slices alone is computed for
//! the whole stack instead, and so only once.

use super::constant_derived::ConstantDerived;
use super::transform::batch;
use crate::common::*;
use crate::ir::*;

/// One of `count` layers, chosen by an `index` that is clamped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Layer {
    pub index: Value,
    pub count: usize,
}

/// The values of a body that are derived from constants and from layers of constants.
#[derive(derive_more::Deref)]
pub(super) struct KnownWeights<'a> {
    body: &'a Body,
    #[deref]
    derived: ConstantDerived<'a>,
    has_layers: bool,
}

impl<'a> KnownWeights<'a> {
    /// `given` are the parameters that count as constants.
    pub fn of(body: &'a Body, given: impl IntoIterator<Item = Value> + Clone) -> Self {
        let constants = ConstantDerived::of(body, given.clone());
        let is_layer =
            |&value: &Value| Layer::of(body, value).is_some_and(|(stack, _)| constants.contains(stack));
        let layers = body.values().filter(|&value| !constants.contains(value)).filter(is_layer).collect_vec();
        let has_layers = !layers.is_empty();
        let derived =
            if has_layers { ConstantDerived::of(body, given.into_iter().chain(layers)) } else { constants };
        Self { body, derived, has_layers }
    }

    /// Returns the layer that a known value belongs to, if it belongs to one, or `None` if it mixes several.
    pub fn layer(&self, value: Value) -> Option<Option<Layer>> {
        if !self.has_layers {
            return Some(None);
        }
        let is_layer = |value: Value| Layer::of(self.body, value).is_some();
        let leaves = if is_layer(value) { vec![value] } else { self.body.computing(value, is_layer).1 };
        leaves.into_iter().filter_map(|leaf| Some(Layer::of(self.body, leaf)?.1)).unique().at_most_one().ok()
    }
}

impl Layer {
    /// If a value is one whole slice along the first axis of an array, returns that array and the layer.
    fn of(body: &Body, value: Value) -> Option<(Value, Self)> {
        let Inst { op: Op::DynamicSlice { sizes }, operands, .. } = body.definition(value)? else {
            return None;
        };
        let (&count, rest) = body.shape(operands[0]).split_first()?;
        (count > 1 && sizes[0] == 1 && sizes[1..] == *rest)
            .then(|| (operands[0], Self { index: operands[1], count }))
    }

    /// Emits what `value` is in every layer, stacked. It must be derived from constants and from this layer of them.
    pub fn for_all(&self, b: &mut Builder, value: Value) -> Result<Value> {
        // A view comes first, so that the value itself is never the slice.
        let result = b.emit(Op::Reshape { shape: b.shape(value).into() }, &[value]);
        let (computation, leaves) = b.computing(result, |value| Self::of(b, value).is_some());
        let whole = |leaf: Value| match Self::of(b, leaf) {
            Some((stack, _)) => b.reshape(stack, &prefixed(self.count, b.shape(leaf))),
            None => leaf,
        };
        let arguments = leaves.into_iter().map(whole).collect_vec();
        Ok(batch(b, &computation, &arguments, self.count, |_| true)?[0])
    }

    /// Emits this layer of a stack.
    pub fn of_stack(&self, b: &mut Builder, rewriter: &Rewriter, stack: Value) -> Value {
        let (shape, index) = (Dims::from(&b.shape(stack)[1..]), rewriter.get(self.index));
        let starts = std::iter::repeat_n(b.full_like(index, 0.0), shape.len());
        let slice = b.emit(
            Op::DynamicSlice { sizes: prefixed(1, &shape) },
            &[stack, index].into_iter().chain(starts).collect_vec(),
        );
        b.reshape(slice, &shape)
    }

    /// Emits the index as an `i32`.
    pub fn clamped_index(&self, b: &mut Builder, rewriter: &Rewriter) -> Value {
        let indices = b.iota(TensorType::new(DType::I32, &[self.count]), 0);
        self.of_stack(b, rewriter, indices)
    }
}
