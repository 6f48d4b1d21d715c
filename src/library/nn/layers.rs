//! Layers with weights that multiply.

use tracelo::tree::StaticFloat;

use super::init;
use crate::library::common::*;

/// Converts weights to the dtype of the input that they meet.
pub(super) fn matching(weights: &Array, x: &Array) -> Array {
    weights.astype(inexact(x.dtype()))
}

pub(super) fn with_bias(y: Array, bias: Option<&Array>) -> Array {
    bias.map_or(y.clone(), |bias| &y + matching(bias, &y))
}

/// Sums over the last axis of `x` and an axis of the weights, in the dtype of `x`. Quantized weights decode to a dtype of
/// their own, so `x` is converted to that for the product.
fn multiplied(x: &Array, weights: &Array, axis: usize) -> Array {
    let product = |x: &Array, weights: &Array| lax::dot_general(x, weights, (-1, axis), ((), ()));
    match weights.fusible_dtype() {
        Some(_) => matching(&product(&x.astype(weights.dtype()), weights), x),
        None => product(x, &matching(weights, x)),
    }
}

/// `x @ weight + bias` over the last axis: Flax's `Dense`.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Linear {
    /// The matrix, inputs by outputs unless it is transposed. It may be [quantized](crate::kernels).
    pub weight: Array,
    /// The bias of each output.
    pub bias: Option<Array>,
    /// A change to the weight.
    pub adapter: Option<Lora>,
    /// Whether the weight is outputs by inputs.
    #[tree(static)]
    pub is_transposed: bool,
}

impl Linear {
    /// Makes a layer with [`init::lecun_normal`] weights and a bias of zero.
    #[track_caller]
    pub fn new(key: &Array, inputs: usize, outputs: usize) -> Self {
        Self::from_weights(init::lecun_normal(key, [inputs, outputs], DType::F32), zeros(outputs, DType::F32))
    }

    /// Makes a layer with these weights.
    pub fn from_weights(weight: Array, bias: impl Into<Option<Array>>) -> Self {
        Self { weight, bias: bias.into(), adapter: None, is_transposed: false }
    }

    /// Makes a layer with weights that are outputs by inputs, as PyTorch stores them. They are used as they are.
    pub fn from_transposed(weight: Array, bias: impl Into<Option<Array>>) -> Self {
        Self { is_transposed: true, ..Self::from_weights(weight, bias) }
    }

    /// The numbers of inputs and outputs.
    pub(super) fn extents(&self) -> Result<[usize; 2]> {
        let [rows, columns] = self.weight.matrix_shape()?;
        Ok(if self.is_transposed { [columns, rows] } else { [rows, columns] })
    }

    /// Drops the bias.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// The layer's result.
    #[track_caller]
    pub fn apply(&self, x: &Array) -> Array {
        lift(|| {
            let inputs = self.extents()?[0];
            let fits = self.weight.ndim() == 2 && x.extents().last() == Some(&inputs.into());
            let (weight, given) = (self.weight.type_name(), x.type_name());
            require!(fits, type_error!("a linear layer with the weight {weight} cannot take {given}"));
            let y = with_bias(multiplied(x, &self.weight, self.is_transposed.into()), self.bias.as_ref());
            Ok(self.adapter.as_ref().map_or(y.clone(), |adapter| y + adapter.apply(x)))
        })
    }
}

/// A change of low rank to a [`Linear`] layer's weight, `scale * down @ up`, which is trained in its place.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Lora {
    /// The first factor, inputs by rank.
    pub down: Array,
    /// The second factor, rank by outputs.
    pub up: Array,
    /// LoRA's alpha, divided by the rank.
    #[tree(static)]
    pub scale: StaticFloat,
}

impl Lora {
    /// An adapter for `layer` that changes nothing yet, with a scale of 1.
    #[track_caller]
    pub fn new(key: &Array, layer: &Linear, rank: usize) -> Self {
        let (down, up) = lift(|| {
            let [inputs, outputs] = layer.extents()?;
            Ok((init::he_uniform(key, [inputs, rank], DType::F32), zeros([rank, outputs], DType::F32)))
        });
        Self { down, up, scale: 1.0.into() }
    }

    /// What the adapter adds to its layer's result.
    #[track_caller]
    pub fn apply(&self, x: &Array) -> Array {
        lift(|| Ok((x.matmul(&matching(&self.down, x)) * self.scale.0).matmul(&matching(&self.up, x))))
    }
}

/// A vector for each token: Flax's `Embed`.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Embedding {
    /// The table, tokens by features. It may be [quantized](crate::kernels).
    pub weight: Array,
}

impl Embedding {
    /// Makes a table of normal vectors, whose lengths are near 1.
    #[track_caller]
    pub fn new(key: &Array, tokens: usize, features: usize) -> Self {
        let deviation = (features as f64).sqrt().recip();
        Self::from_weights(init::normal(key, [tokens, features], DType::F32, deviation))
    }

    /// Makes a table of these vectors.
    pub fn from_weights(weight: Array) -> Self {
        Self { weight }
    }

    /// The vectors of some tokens, along a new last axis. As in Flax, a token that is out of range gives NaN.
    #[track_caller]
    pub fn apply(&self, tokens: &Array) -> Array {
        lift(|| {
            let ([count, _], wide) = (self.weight.matrix_extents()?, tokens.astype(DType::I64));
            let ty = tokens.type_name();
            require!(tokens.dtype().is_integer(), type_error!("tokens must be integers, unlike {ty}"));
            let is_known = wide.lt(count) & wide.ge(-count);
            Ok(where_(is_known.expand_dims(-1), self.weight.get(tokens), f64::NAN))
        })
    }

    /// The products of the vectors along the last axis of `x` with those of all the tokens: the logits of tied weights.
    #[track_caller]
    pub fn attend(&self, x: &Array) -> Array {
        lift(|| Ok(multiplied(x, &self.weight, 1)))
    }
}

/// A convolution with a bias, on `[batch, spatial.., features]`: Flax's `Conv`.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Convolution {
    /// The kernel, `[spatial.., inputs, outputs]`. With feature groups, the inputs are those of one group.
    pub weight: Array,
    /// The bias of each output.
    pub bias: Option<Array>,
    /// The strides, the padding and so on.
    #[tree(static)]
    pub settings: Conv,
}

impl Convolution {
    /// Makes a layer with [`init::lecun_normal`] weights of a shape like `[3, 3, inputs, outputs]`, and a bias of zero.
    #[track_caller]
    pub fn new(key: &Array, shape: impl Shape, settings: Conv) -> Self {
        let bias = zeros(extend::extents(&shape).ok().and_then(|mut it| it.pop()).unwrap_or(0), DType::F32);
        Self::from_weights(init::lecun_normal(key, shape, DType::F32), bias, settings)
    }

    /// Makes a layer with these weights.
    pub fn from_weights(weight: Array, bias: impl Into<Option<Array>>, settings: Conv) -> Self {
        Self { weight, bias: bias.into(), settings }
    }

    /// Drops the bias.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// The layer's result.
    #[track_caller]
    pub fn apply(&self, x: &Array) -> Array {
        lift(|| self.biased(x.conv(&matching(&self.weight, x), &self.settings)))
    }

    /// The result with [`Array::conv_transpose`] in place of the convolution: Flax's `ConvTranspose`.
    #[track_caller]
    pub fn apply_transposed(&self, x: &Array) -> Array {
        lift(|| self.biased(x.conv_transpose(&matching(&self.weight, x), &self.settings)))
    }

    fn biased(&self, y: Array) -> Result<Array> {
        let (rank, features) = (y.ndim(), self.settings.feature_axis(y.ndim()));
        Ok(with_bias(y, self.bias.as_ref().map(|bias| along(bias, features, rank)).as_ref()))
    }
}
