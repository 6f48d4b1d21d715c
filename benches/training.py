"""The side of `training.rs` in Flax and Optax: training.py MODEL STEPS WEIGHTS.npz.

For each line that it reads, it makes so many steps, and prints the first one's seconds, their median, and the last loss.
"""

import statistics
import sys
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen, traverse_util
from jax import Array

HEADS, KEY_HEADS = 8, 4


def turned(x: Array) -> Array:
    pairs = x.shape[-1] // 2
    angles = jnp.arange(x.shape[1])[:, None, None] * 1e4 ** (-jnp.arange(pairs) / pairs)
    a, b = jnp.split(x, 2, -1)
    return jnp.concatenate([a * jnp.cos(angles) - b * jnp.sin(angles), a * jnp.sin(angles) + b * jnp.cos(angles)], -1)


class Transformer(linen.Module):
    tokens: int = 4096
    width: int = 256
    depth: int = 4

    @linen.compact
    def __call__(self, tokens: Array) -> Array:
        embedding, head = linen.Embed(self.tokens, self.width, name="embedding"), self.width // HEADS
        x = embedding(tokens)
        for block in (f"blocks.{number}" for number in range(self.depth)):
            normal = linen.RMSNorm(name=f"{block}.attention_norm")(x)
            q, k, v = (
                linen.Dense(heads * head, False, name=f"{block}.attention.{name}")(normal).reshape(
                    *tokens.shape, heads, head
                )
                for name, heads in [("query", HEADS), ("key", KEY_HEADS), ("value", KEY_HEADS)]
            )
            mixed = jax.nn.dot_product_attention(turned(q), turned(k), v, is_causal=True).reshape(x.shape)
            x += linen.Dense(self.width, False, name=f"{block}.attention.output")(mixed)
            hidden = linen.Dense(4 * self.width, name=f"{block}.up")(linen.RMSNorm(name=f"{block}.mlp_norm")(x))
            x += linen.Dense(self.width, name=f"{block}.down")(linen.gelu(hidden))
        return embedding.attend(linen.RMSNorm(name="norm")(x))


class Cnn(linen.Module):
    @linen.compact
    def __call__(self, x: Array) -> Array:
        for number, features in enumerate([32, 32, 64, 64, 128, 128]):
            x = linen.Conv(features, (3, 3), use_bias=False, name=f"convolutions.{number}")(x)
            x = linen.relu(linen.BatchNorm(False, name=f"norms.{number}")(x))
            x = linen.max_pool(x, (2, 2), (2, 2)) if number % 2 else x
        return linen.Dense(10, name="head")(x.mean((1, 2)))


def main() -> None:
    model, steps, arrays = (
        {"transformer": Transformer, "cnn": Cnn}[sys.argv[1]](),
        int(sys.argv[2]),
        np.load(sys.argv[3]),
    )
    batch = jnp.array(arrays["inputs"]), jnp.array(arrays["labels"])
    running = dict(jax.jit(model.init)(jax.random.key(0), batch[0]))
    params = traverse_util.path_aware_map(
        lambda path, _: jnp.array(arrays[f"{path[0]}.{'bias' if path[1] == 'bias' else 'weight'}"]),
        running.pop("params"),
    )
    rate = optax.warmup_cosine_decay_schedule(1e-4, 1e-3, 10, 1000)
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(rate, weight_decay=0.01))

    def step(carry: Any, inputs: Array, labels: Array) -> tuple[Any, Array]:
        state, params, running = carry

        def loss(params: Any) -> tuple[Array, Any]:
            logits, changed = model.apply({"params": params, **running}, inputs, mutable="batch_stats")
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), changed

        (value, running), gradients = jax.value_and_grad(loss, has_aux=True)(params)
        updates, state = optimizer.update(gradients, state, params)
        return (state, optax.apply_updates(params, updates), running), value

    compiled, carry = jax.jit(step, donate_argnums=0), (optimizer.init(params), params, running)
    for _ in sys.stdin:
        seconds = []
        for _ in range(steps):
            started = time.perf_counter()
            carry, value = jax.block_until_ready(compiled(carry, *batch))
            seconds.append(time.perf_counter() - started)
        print(seconds[0], statistics.median(seconds), float(value), flush=True)


if __name__ == "__main__":
    main()
