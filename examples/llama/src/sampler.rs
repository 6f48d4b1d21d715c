//! The two functions that generating compiles. Both take the caches of several sequences, and choose next tokens.

use tracelo::prelude::*;

use crate::model::{Cache, Llama};

pub struct Sampler<'a> {
    pub model: &'a Llama,
    /// At 0, it always takes the likeliest token.
    pub temperature: f64,
    pub seed: u64,
}

impl Sampler<'_> {
    /// Starts the sequence numbered `slot` anew. Returns the token after its prompt, the caches, and that token's logits.
    pub fn read(&self, prompt: &Array, slot: &Array, caches: &Cache) -> (Array, Cache, Array) {
        let mut own = caches.map_leaves(|all| lax::dynamic_slice_in_dim(all, slot, 1, 0).squeeze(0));
        own.iter_mut().for_each(|layer| layer.length = layer.length.zeros_like());
        let (token, logits) = self.next(prompt, &mut own);
        let put_back =
            |all: &Array, own: &Array| lax::dynamic_update_slice_in_dim(all, &own.expand_dims(0), slot, 0);
        (token, caches.zip_map(&own, put_back), logits)
    }

    /// Adds one token to each sequence, and returns the next of each.
    pub fn advance(&self, tokens: Array, caches: Cache) -> (Array, Cache) {
        vmap(|(token, cache): &(Array, Cache)| {
            let mut cache = cache.clone();
            (self.next(&token.reshape(1), &mut cache).0, cache)
        })(&(tokens, caches))
    }

    fn next(&self, tokens: &Array, cache: &mut Cache) -> (Array, Array) {
        let logits = self.model.logits(&self.model.features(tokens, Some(cache)).get(-1));
        let position = cache.first().map_or(0.into(), |it| it.length.clone());
        let token = match self.temperature {
            ..=0.0 => logits.top_k(1).1.squeeze(0),
            temperature => random::categorical(
                &random::fold_in(&random::key(self.seed), position),
                &(&logits / temperature),
                0,
            ),
        };
        (token.astype(DType::U32), logits)
    }
}
