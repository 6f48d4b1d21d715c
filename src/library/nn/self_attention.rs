//! The attention layer of today's language models.

use tracelo::tree::StaticFloat;

use super::{Attention, Linear};
use crate::library::common::*;

/// Rotary positions: pairs of features turn by angles that grow with the position.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Rotary {
    frequencies: Vec<StaticFloat>,
    is_interleaved: bool,
}

impl Rotary {
    /// Turns the first `features` features of each head, at frequencies that fall from 1 toward `1 / base`. As in
    /// Hugging Face's Llama, a feature of the first half pairs with its counterpart in the second.
    pub fn new(features: usize, base: f64) -> Self {
        Self::from_frequencies((0..features / 2).map(|pair| base.powf(-2.0 * pair as f64 / features as f64)))
    }

    /// Takes the angle by which each pair turns from one position to the next, as models that stretch their context
    /// need.
    pub fn from_frequencies(frequencies: impl IntoIterator<Item = f64>) -> Self {
        Self { frequencies: frequencies.into_iter().map(StaticFloat).collect(), is_interleaved: false }
    }

    /// Pairs each even feature with the next one, and not with its counterpart in the second half.
    pub fn interleaved(self) -> Self {
        Self { is_interleaved: true, ..self }
    }

    /// Turns `x`, of shape `[..., positions, heads, features]`, by `positions`, which broadcast to `[..., positions]`.
    #[track_caller]
    pub fn apply(&self, x: &Array, positions: &Array) -> Array {
        lift(|| {
            let pairs = self.frequencies.len();
            let fits = x.ndim() >= 3 && x.extent(-1).is_at_least(2 * pairs);
            require!(fits, type_error!("{} has no heads of {} features to turn", x.type_name(), 2 * pairs));
            in_wide_floats(x, |x| {
                let frequencies = Array::from(self.frequencies.iter().map(|it| it.0).collect_vec());
                let angles =
                    positions.astype(x.dtype()).expand_dims([-2, -1]) * frequencies.astype(x.dtype());
                let (turned, cos, sin) = (x.get((Ellipsis, ..2 * pairs)), angles.cos(), angles.sin());
                let (outer, axis) = (&x.extents()[..x.ndim() - 1], if self.is_interleaved { -1 } else { -2 });
                let split = turned.reshape(
                    [outer, &if self.is_interleaved { [pairs, 2] } else { [2, pairs] }.map(Extent::from)]
                        .concat(),
                );
                let [a, b] = split.split(axis).map(|half| half.squeeze(axis));
                let turned =
                    stack([&a * &cos - &b * &sin, a * sin + b * cos], axis).reshape(turned.extents());
                Ok(concatenate([turned, x.get((Ellipsis, 2 * pairs..))], -1))
            })
        })
    }
}

/// Self-attention on `[..., positions, features]`, in which groups of query heads share a head of keys and values.
///
/// ```
/// # use tracelo::prelude::*;
/// let layer = nn::GroupedQueryAttention::new(&random::key(0), 32, 4, 2).with_rotary(nn::Rotary::new(8, 1e4));
/// let x = random::normal(&random::key(1), [5, 32], DType::F32);
/// let mut cache = layer.cache((), 16, DType::F32);
/// layer.decode(&x.get(..4), &mut cache, nn::Attention::new());
/// let last = layer.decode(&x.get(4..), &mut cache, nn::Attention::new());
/// assert!(np::allclose(last, layer.apply(&x, nn::Attention::new().causal()).get(4..), 1e-4, 1e-5).item::<bool>()?);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct GroupedQueryAttention {
    /// The projection to all the heads of queries.
    pub query: Linear,
    /// The projection to all the heads of keys.
    pub key: Linear,
    /// The projection to all the heads of values.
    pub value: Linear,
    /// The projection from all the heads to the result.
    pub output: Linear,
    /// The number of features of a head.
    #[tree(static)]
    pub head_features: usize,
    /// The rotary positions that turn the queries and the keys.
    #[tree(static)]
    pub rotary: Option<Rotary>,
}

/// The keys and the values of the positions that a [`GroupedQueryAttention`] has read.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct KeyValueCache {
    /// The keys, `[..., heads, capacity, features]`.
    pub keys: Array,
    /// The values, laid out as the keys are.
    pub values: Array,
    /// How many positions are filled, as an `i32`.
    pub length: Array,
}

impl GroupedQueryAttention {
    /// Makes a layer with new projections and no biases. `heads` must divide `features`, and `key_heads` must divide
    /// `heads`.
    #[track_caller]
    pub fn new(key: &Array, features: usize, heads: usize, key_heads: usize) -> Self {
        let (head, [a, b, c, d]) = (features / heads.max(1), random::split(key));
        let [query, key, value] =
            [(a, heads), (b, key_heads), (c, key_heads)].map(|it| Linear::new(&it.0, features, it.1 * head));
        let output = Linear::new(&d, heads * head, features);
        Self::from_projections([query, key, value, output].map(Linear::without_bias), head)
    }

    /// Makes a layer with these projections: to the queries, the keys and the values, and from the heads.
    pub fn from_projections([query, key, value, output]: [Linear; 4], head_features: usize) -> Self {
        Self { query, key, value, output, head_features, rotary: None }
    }

    /// Gives the layer rotary positions.
    #[must_use]
    pub fn with_rotary(self, rotary: Rotary) -> Self {
        Self { rotary: Some(rotary), ..self }
    }

    /// The result for whole sequences, whose positions count from 0.
    #[track_caller]
    pub fn apply(&self, x: &Array, attention: Attention) -> Array {
        lift(|| {
            let [query, key, value] = self.heads(x, &0.into())?;
            Ok(self.joined(&attention.apply(&query, &key, &value)))
        })
    }

    /// An empty cache with room for `capacity` positions of each sequence of a batch.
    #[track_caller]
    pub fn cache(&self, batch: impl Shape, capacity: usize, dtype: DType) -> KeyValueCache {
        let empty = |projection: &Linear| {
            let heads = projection.extents()?[1] / self.head_features.max(1);
            Ok(zeros(
                [
                    &extend::symbolic_extents(&batch)?[..],
                    &[heads, capacity, self.head_features].map(Extent::from),
                ]
                .concat(),
                dtype,
            ))
        };
        KeyValueCache {
            keys: lift(|| empty(&self.key)),
            values: lift(|| empty(&self.value)),
            length: 0.into(),
        }
    }

    /// The causal result for the positions that follow those in the cache, to which it adds them. If they do not fit,
    /// the result is NaN.
    #[track_caller]
    pub fn decode(&self, x: &Array, cache: &mut KeyValueCache, attention: Attention) -> Array {
        let y;
        (y, *cache) = lift_like(&(x.clone(), cache.clone()), || {
            let ([query, key, value], start) = (self.heads(x, &cache.length)?, &cache.length);
            let [keys, values] = [(&cache.keys, key), (&cache.values, value)].map(|(old, new)| {
                lax::dynamic_update_slice_in_dim(old, &new.swapaxes(-2, -3).astype(old.dtype()), start, -2)
            });
            let [key, value] = [&keys, &values].map(|all| all.swapaxes(-2, -3).astype(query.dtype()));
            let length = start + x.matrix_extents()?[0];
            let mixed = attention.causal().offset(start).apply(&query, &key, &value);
            let y = self.joined(&where_(length.le(keys.matrix_extents()?[0]), mixed, f64::NAN));
            Ok((y, KeyValueCache { keys, values, length }))
        });
        y
    }

    fn heads(&self, x: &Array, start: &Array) -> Result<[Array; 3]> {
        let positions = arange(..x.matrix_extents()?[0]) + start;
        let [query, key, value] = [&self.query, &self.key, &self.value].map(|projection| {
            let y = projection.apply(x);
            let (outer, count) = (&y.extents()[..y.ndim() - 1], y.extent(-1) / self.head_features.max(1));
            y.reshape([outer, &[count, self.head_features.into()]].concat())
        });
        let turned = |x: Array| self.rotary.as_ref().map_or(x.clone(), |rotary| rotary.apply(&x, &positions));
        Ok([turned(query), turned(key), value])
    }

    fn joined(&self, heads: &Array) -> Array {
        let outer = &heads.extents()[..heads.ndim() - 2];
        self.output.apply(&heads.reshape([outer, &[heads.extent(-2) * heads.extent(-1)]].concat()))
    }
}
