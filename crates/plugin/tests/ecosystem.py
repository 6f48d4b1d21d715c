"""Programs of three libraries give XLA's results on the plugin."""

import functools
import unittest

import blackjax
import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn

jax.config.update("jax_platforms", "tracelo,cpu")


class Network(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.BatchNorm(use_running_average=False)(nn.Conv(8, (3, 3))(x))
        x = nn.max_pool(nn.relu(x), (2, 2), (2, 2)).reshape(len(x), -1, 8)
        return nn.Dense(4)(nn.Dropout(0.1, deterministic=False)(x + nn.MultiHeadAttention(2)(x)).mean(1))


def train():
    optimizer = optax.chain(optax.clip_by_global_norm(1), optax.adamw(optax.cosine_decay_schedule(1e-2, 30)))
    labels = jnp.arange(32) % 4
    images = jax.random.normal(jax.random.key(1), (32, 8, 8, 1)) + labels[:, None, None, None]
    statistics = Network().init(jax.random.key(0), images)
    params = statistics.pop("params")

    @functools.partial(jax.jit, donate_argnums=0)
    def step(state, key):
        def loss(params):
            logits, updated = Network().apply({"params": params, **statistics}, images, rngs=key, mutable="batch_stats")
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), updated

        params, statistics, moments = state
        (value, updated), gradients = jax.value_and_grad(loss, has_aux=True)(params)
        updates, moments = optimizer.update(gradients, moments, params)
        return (optax.apply_updates(params, updates), updated, moments), value

    state, losses = (params, statistics, optimizer.init(params)), []
    for key in jax.random.split(jax.random.key(2), 30):
        state, value = step(state, key)
        losses.append(value)
    return jnp.stack(losses)


MEAN, COVARIANCE = np.array([1.0, -2.0], np.float32), np.array([[1.0, 0.6], [0.6, 2.0]], np.float32)


def sample():
    def density(x):
        return jax.scipy.stats.multivariate_normal.logpdf(x, MEAN, COVARIANCE)

    warm_up = blackjax.window_adaptation(blackjax.nuts, density)
    (state, parameters), _ = warm_up.run(jax.random.key(0), jnp.zeros(2), num_steps=500)
    kernel = blackjax.nuts(density, **parameters).step

    def step(state, key):
        state, _ = kernel(key, state)
        return state, state.position

    return jax.lax.scan(step, state, jax.random.split(jax.random.key(1), 8000))[1]


def solve():
    def end(rates, solver):
        def field(t, y, _):
            return jnp.array([rates[0] * y[0] - y[0] * y[1], y[0] * y[1] - rates[1] * y[1]])

        controller = diffrax.PIDController(rtol=1e-5, atol=1e-6)
        term, start = diffrax.ODETerm(field), jnp.array([1.0, 0.5])
        return diffrax.diffeqsolve(term, solver, 0, 5, 0.1, start, stepsize_controller=controller).ys.sum()

    solvers = [diffrax.Tsit5(), diffrax.Kvaerno5()]
    return jnp.stack([jnp.hstack(jax.value_and_grad(end)(jnp.array([1.1, 0.7]), solver)) for solver in solvers])


class Ecosystem(unittest.TestCase):
    def run_on(self, platform, program):
        with jax.default_device(jax.devices(platform)[0]):
            result = program()
        self.assertEqual(result.device, jax.devices(platform)[0])
        return np.asarray(result)

    def test_flax_trains_with_optax(self):
        losses = self.run_on("tracelo", train)
        np.testing.assert_allclose(losses, self.run_on("cpu", train), rtol=1e-3)
        self.assertLess(losses[-1], losses[0] / 1.5)

    def test_blackjax_samples_the_density(self):
        draws = self.run_on("tracelo", sample)
        np.testing.assert_allclose(draws.mean(0), MEAN, atol=0.1)
        np.testing.assert_allclose(np.cov(draws.T), COVARIANCE, atol=0.2)

    def test_diffrax_solves_and_differentiates(self):
        np.testing.assert_allclose(self.run_on("tracelo", solve), self.run_on("cpu", solve), rtol=2e-3)

    def test_diffrax_raises_its_own_error(self):
        with self.assertRaisesRegex(Exception, "maximum number of solver steps"):
            diffrax.diffeqsolve(diffrax.ODETerm(lambda t, y, _: -y), diffrax.Euler(), 0, 1, 0.01, 1.0, max_steps=5)


if __name__ == "__main__":
    print("JAX", jax.__version__)
    unittest.main()
