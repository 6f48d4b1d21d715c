//! Scaled dot-product attention.

use super::softmax;
use crate::library::common::*;

/// Scaled dot-product attention on arrays of shape `[..., positions, heads, features]`. [`Attention`] has more settings.
///
/// A query sees the keys where `mask` is true; it broadcasts to `[..., heads, queries, keys]`.
#[track_caller]
pub fn attention(query: &Array, key: &Array, value: &Array, mask: Option<&Array>) -> Array {
    Attention { mask: mask.cloned(), ..Attention::new() }.apply(query, key, value)
}

/// The mask for [`attention`] under which each position sees itself and those before it.
#[track_caller]
pub fn causal_mask(positions: impl Into<Extent>) -> Array {
    lift(|| Ok(ones([positions.into(); 2], DType::Bool).tril(0)))
}

/// [`attention`] with the settings of JAX's `dot_product_attention`.
///
/// ```
/// # use tracelo::prelude::*;
/// let (queries, keys) = (ones([5, 8, 16], DType::F32), ones([5, 2, 16], DType::F32));
/// assert_eq!(nn::Attention::new().causal().window(3, 0).apply(&queries, &keys, &keys).shape(), [5, 8, 16]);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Attention {
    bias: Option<Array>,
    mask: Option<Array>,
    scale: Option<f64>,
    /// How far back and how far ahead a query sees.
    reach: [Option<usize>; 2],
    offset: Option<Array>,
}

impl Attention {
    /// Every query sees every key.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a bias to the scores. It broadcasts to `[..., heads, queries, keys]`.
    pub fn bias(self, bias: &Array) -> Self {
        Self { bias: Some(bias.clone()), ..self }
    }

    /// Which keys each query sees. It broadcasts as the bias does.
    pub fn mask(self, mask: &Array) -> Self {
        Self { mask: Some(mask.clone()), ..self }
    }

    /// The factor of the scores, in place of one over the root of the features.
    pub fn scale(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// A query sees no key after its own position.
    pub fn causal(self) -> Self {
        Self { reach: [self.reach[0], Some(0)], ..self }
    }

    /// A query sees at most `before` keys before its own position, and `after` keys after it.
    pub fn window(self, before: usize, after: usize) -> Self {
        Self { reach: [Some(before), Some(self.reach[1].map_or(after, |it| it.min(after)))], ..self }
    }

    /// The position among the keys of the first query, which is otherwise 0.
    pub fn offset(self, position: impl Operand) -> Self {
        Self { offset: Some(position.into_array()), ..self }
    }

    /// The values that the queries pick. With fewer heads of keys and values, each serves that share of the queries' heads.
    #[track_caller]
    pub fn apply(&self, query: &Array, key: &Array, value: &Array) -> Array {
        lift(|| {
            let (query_type, key_type) = (query.type_name(), key.type_name());
            let misfit = || type_error!("attention: the queries {query_type} do not fit the keys {key_type}");
            let [queries, heads, features] = *query.extents().last_chunk().ok_or_else(misfit)?;
            let [keys, key_heads, _] = *key.extents().last_chunk().ok_or_else(misfit)?;
            let (heads, key_heads, features) = (heads.known()?, key_heads.known()?, features.known()?);
            let pair = promote("attention", [query.clone(), key.clone()], inexact);
            let dtype = pair[0].dtype();
            let [query, key] = pair.map(|x| x.astype(dtype.widened()));
            let is_grouped = (2..heads).contains(&key_heads);
            require!(!is_grouped || heads % key_heads == 0, misfit());
            // This splits the axis of heads, which is `from_end` axes from the end, into groups and their members.
            let grouped = |x: &Array, from_end: usize| {
                let Some(axis) = x.ndim().checked_sub(from_end).filter(|_| is_grouped) else {
                    return x.clone();
                };
                let (mut shape, groups) = (x.extents(), if x.extent(axis) == heads { key_heads } else { 1 });
                shape.splice(axis..=axis, [groups.into(), x.extent(axis) / groups]);
                x.reshape(shape)
            };
            let [scoring, mixing] = match is_grouped {
                true => ["...qhgd,...khd->...hgqk", "...hgqk,...khd->...qhgd"],
                false => ["...qhd,...khd->...hqk", "...hqk,...khd->...qhd"],
            };
            let mut scores = einsum(scoring, [&grouped(&query, 2), &key])
                * self.scale.unwrap_or((features as f64).sqrt().recip());
            if let Some(bias) = &self.bias {
                scores += grouped(bias, 3).astype(dtype.widened());
            }
            if let Some(mask) = self.visible(queries, keys) {
                // A finite value keeps a row that sees nothing from becoming NaN.
                scores =
                    where_(grouped(&mask, 3), scores, extend::bounds(dtype.widened())[0].next_after(0) / 2);
            }
            let mixed = einsum(mixing, [&softmax(&scores, -1).astype(dtype), value]);
            Ok(match &mixed.extents()[..] {
                [rest @ .., _, _, features] if is_grouped => {
                    mixed.reshape([rest, &[heads.into(), *features]].concat())
                }
                _ => mixed,
            })
        })
    }

    fn visible(&self, queries: Extent, keys: Extent) -> Option<Array> {
        let ahead = || {
            let first = self.offset.as_ref().map_or(0.into(), |offset| offset.astype(DType::I32));
            arange(..keys) - (arange(..queries) + first).expand_dims(1)
        };
        let [before, after] = self.reach.map(|reach| reach.map(|it| it.min(i32::MAX as usize) as i32));
        let mask = self.mask.as_ref().map(|mask| mask.astype(DType::Bool));
        let limits = [mask, before.map(|it| ahead().ge(-it)), after.map(|it| ahead().le(it))];
        limits.into_iter().flatten().reduce(|a, b| a & b)
    }
}
