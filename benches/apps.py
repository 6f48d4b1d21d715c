"""Whole JAX programs, written as their libraries are ordinarily used.

race_apps.py runs them. Each builder returns a function that does one unit of steady work, and gives a tree of arrays
that should agree between backends.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Unit = Callable[[], Any]


class App(NamedTuple):
    build: Callable[[], Unit]
    x64: bool
    rtol: float  # the error allowed in each result, as a share of its largest element
    devices: int


APPS: dict[str, App] = {}


def app(x64: bool = False, rtol: float | None = None, devices: int = 1) -> Callable[[Callable[[], Unit]], None]:
    def register(build: Callable[[], Unit]) -> None:
        APPS[build.__name__] = App(build, x64, rtol or (1e-7 if x64 else 1e-3), devices)

    return register


def norm(tree: Any) -> Array:
    return jnp.sqrt(sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(tree)))


def _grouped_regression(groups: int = 85, rows: int = 1000) -> tuple[Callable[..., None], tuple[Array, ...]]:
    import numpyro
    import numpyro.distributions as dist

    rng = np.random.default_rng(0)
    group, x = rng.integers(0, groups, rows), rng.normal(size=rows)
    y = rng.normal(1.5, 0.5, groups)[group] + rng.normal(-0.7, 0.3, groups)[group] * x + rng.normal(0, 0.6, rows)

    def model(group: Array, x: Array, y: Array) -> None:
        centre = numpyro.sample("centre", dist.Normal(0, 5).expand([2]).to_event(1))
        spread = numpyro.sample("spread", dist.HalfNormal(2).expand([2]).to_event(1))
        noise = numpyro.sample("noise", dist.Exponential(1.0))
        with numpyro.plate("groups", groups):
            level = numpyro.sample("level", dist.Normal(centre[0], spread[0]))
            slope = numpyro.sample("slope", dist.Normal(centre[1], spread[1]))
        with numpyro.plate("rows", rows):
            numpyro.sample("y", dist.Normal(level[group] + slope[group] * x, noise), obs=y)

    return model, (jnp.asarray(group), jnp.asarray(x), jnp.asarray(y))


@app(rtol=0.05)
def numpyro_nuts() -> Unit:
    """500 + 500 draws of NUTS on a regression with a level and a slope for each of 85 groups."""
    from numpyro.infer import MCMC, NUTS

    model, data = _grouped_regression()

    @jax.jit
    def fit(key: Array) -> Any:
        mcmc = MCMC(NUTS(model), num_warmup=500, num_samples=500, progress_bar=False)
        mcmc.run(key, *data)
        return {name: mcmc.get_samples()[name].mean(0) for name in ("centre", "spread", "noise")}

    return lambda: fit(jax.random.key(0))


@app(x64=True, rtol=0.05, devices=2)
def numpyro_chains() -> Unit:
    """The same model with a chain on each device. NumPyro compiles again for each run, so that is part of the unit."""
    from numpyro.infer import MCMC, NUTS

    model, data = _grouped_regression()
    mcmc = MCMC(NUTS(model), num_warmup=500, num_samples=500, num_chains=2, progress_bar=False)

    def run() -> Any:
        mcmc.run(jax.random.key(0), *data)
        return {name: mcmc.get_samples()[name].mean(0) for name in ("centre", "spread", "noise")}

    return run


@app(rtol=0.02)
def numpyro_svi() -> Unit:
    """300 steps of SVI on a negative binomial regression with a horseshoe prior, on minibatches."""
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer import SVI, Trace_ELBO, autoguide

    rng = np.random.default_rng(0)
    x = rng.normal(size=(5000, 50)).astype("f")
    y = jnp.asarray(rng.poisson(np.exp(0.5 * x[:, 0] - 0.3 * x[:, 1] + 1)))
    features = jnp.asarray(x)

    def model() -> None:
        overall = numpyro.sample("overall", dist.HalfCauchy(0.1))
        with numpyro.plate("features", 50):
            local = numpyro.sample("local", dist.HalfCauchy(0.1))
            weight = numpyro.sample("weight", dist.Normal(0, overall * local))
        bias = numpyro.sample("bias", dist.Normal(0, 2))
        shape = numpyro.sample("shape", dist.Gamma(2.0, 0.1))
        rows = jax.random.randint(numpyro.prng_key(), (256,), 0, 5000)
        with numpyro.plate("rows", 256), numpyro.handlers.scale(scale=5000 / 256):
            numpyro.sample("y", dist.NegativeBinomial2(jnp.exp(features[rows] @ weight + bias), shape), obs=y[rows])

    guide = autoguide.AutoNormal(model, init_loc_fn=numpyro.infer.init_to_median)
    svi = SVI(model, guide, numpyro.optim.Adam(0.01), Trace_ELBO(num_particles=4))
    start = svi.init(jax.random.key(0))

    @jax.jit
    def fit(state: Any) -> Any:
        state, losses = lax.scan(lambda state, _: svi.update(state), state, length=300)
        return losses[-50:].mean(), svi.get_params(state)["weight_auto_loc"]

    return lambda: fit(start)


@app(x64=True, rtol=1e-5)
def diffrax_stiff() -> Unit:
    """An implicit solver with adaptive steps on a reaction and diffusion system of 64 unknowns."""
    import diffrax

    def field(t: Array, y: Any, rate: Array) -> Any:
        u, v = y

        def diffuse(a: Array) -> Array:
            return 20.0 * (jnp.roll(a, 1) - 2 * a + jnp.roll(a, -1))

        return 1 + u * u * v - (rate + 1) * u + diffuse(u), rate * u - u * u * v + diffuse(v)

    start = (1 + jnp.sin(jnp.linspace(0, 2 * jnp.pi, 32, endpoint=False)), jnp.full(32, 3.0))

    @jax.jit
    def solve(rate: Any) -> Any:
        return diffrax.diffeqsolve(
            diffrax.ODETerm(field),
            diffrax.Kvaerno5(),
            0.0,
            20.0,
            1e-3,
            start,
            rate,
            saveat=diffrax.SaveAt(ts=jnp.linspace(0, 20, 50)),
            stepsize_controller=diffrax.PIDController(rtol=1e-8, atol=1e-8),
        ).ys

    return lambda: solve(3.0)


@app(rtol=5e-3)
def diffrax_neural_ode() -> Unit:
    """The gradient of a neural ODE through an adaptive solver, with the default checkpointed adjoint."""
    import diffrax
    import equinox as eqx

    net = eqx.nn.MLP(2, 2, 64, 2, activation=jax.nn.softplus, key=jax.random.key(0))
    times = jnp.linspace(0, 10, 50)
    phase = jnp.linspace(0, 6, 32)[:, None] + times
    targets = jnp.stack([jnp.sin(phase), jnp.cos(phase)], -1)

    def solve(net: Any, start: Array) -> Any:
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, _: net(y)),
            diffrax.Tsit5(),
            0.0,
            10.0,
            0.1,
            start,
            saveat=diffrax.SaveAt(ts=times),
            stepsize_controller=diffrax.PIDController(rtol=1e-5, atol=1e-6),
        ).ys

    @eqx.filter_jit
    @eqx.filter_value_and_grad
    def loss(net: Any, targets: Array) -> Any:
        return jnp.mean((jax.vmap(solve, (None, 0))(net, targets[:, 0]) - targets) ** 2)

    return lambda: jax.tree.leaves(loss(net, targets))


@app(x64=True, rtol=1e-5)
def lineax_gmres() -> Unit:
    """Restarted GMRES, without a matrix, on advection and diffusion over a grid of 96 by 96."""
    import lineax as lx

    def apply(u: Array) -> Any:
        p = jnp.pad(u, 1)
        return 4.02 * u - 1.2 * p[:-2, 1:-1] - 0.8 * p[2:, 1:-1] - p[1:-1, :-2] - p[1:-1, 2:]

    source = jnp.asarray(np.random.default_rng(0).normal(size=(96, 96)))

    @jax.jit
    def solve(source: Array) -> Any:
        operator = lx.FunctionLinearOperator(apply, jax.eval_shape(lambda: source))
        return lx.linear_solve(operator, source, lx.GMRES(rtol=1e-8, atol=1e-8, restart=30)).value

    return lambda: solve(source)


@app()
def nnx_transformer() -> Unit:
    """A step of AdamW on a causal transformer with dropout: 4 layers of width 128, on 8 x 128 tokens."""
    import optax
    from flax import nnx

    class Block(nnx.Module):
        def __init__(self, rngs: Any) -> None:
            self.before, self.between = nnx.LayerNorm(128, rngs=rngs), nnx.LayerNorm(128, rngs=rngs)
            self.attend = nnx.MultiHeadAttention(4, 128, decode=False, rngs=rngs)
            self.up, self.down = nnx.Linear(128, 512, rngs=rngs), nnx.Linear(512, 128, rngs=rngs)
            self.drop = nnx.Dropout(0.1, rngs=rngs)

        def __call__(self, x: Array, mask: Array) -> Array:
            x = x + self.drop(self.attend(self.before(x), mask=mask))
            return x + self.drop(self.down(nnx.gelu(self.up(self.between(x)))))

    class Model(nnx.Module):
        def __init__(self, rngs: Any) -> None:
            self.words, self.places = nnx.Embed(2000, 128, rngs=rngs), nnx.Embed(128, 128, rngs=rngs)
            self.blocks = nnx.List([Block(rngs) for _ in range(4)])

        def __call__(self, tokens: Array) -> Array:
            x, mask = self.words(tokens) + self.places(jnp.arange(128)), nnx.make_causal_mask(tokens)
            for block in self.blocks:
                x = block(x, mask)
            return self.words.attend(x)

    model = Model(nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(1e-4)), wrt=nnx.Param)
    graph, state = nnx.split((model, optimizer))
    tokens = jnp.asarray(np.random.default_rng(0).integers(0, 2000, (8, 129)))

    @jax.jit
    def step(state: Any, tokens: Array) -> Any:
        model, optimizer = nnx.merge(graph, state)

        def loss(m: Any) -> Any:
            return optax.softmax_cross_entropy_with_integer_labels(m(tokens[:, :-1]), tokens[:, 1:]).mean()

        value, grads = nnx.value_and_grad(loss)(model)
        optimizer.update(model, grads)
        return (value, norm(grads)), nnx.state((model, optimizer))

    return lambda: step(state, tokens)[0]


def _equinox_trainer(model: Any, loss: Any, *batch: Any) -> Unit:
    import equinox as eqx
    import optax

    optimizer = optax.adam(1e-3)
    state = optimizer.init(eqx.filter(model, eqx.is_array))

    @eqx.filter_jit
    def step(model: Any, state: Any, *batch: Any) -> Any:
        value, grads = eqx.filter_value_and_grad(loss)(model, *batch)
        updates, state = optimizer.update(grads, state)
        return (value, norm(grads)), eqx.apply_updates(model, updates), state

    return lambda: step(model, state, *batch)[0]


@app()
def equinox_unet() -> Unit:
    """A step of Adam on a U-Net with group norm, pooling and transposed convolutions, on 8 images of 64 x 64."""
    import equinox as eqx

    keys = iter(jax.random.split(jax.random.key(0), 20))

    def stage(a: int, b: int) -> Any:
        def conv(a: int, b: int) -> Any:
            return eqx.nn.Conv2d(a, b, 3, padding=1, key=next(keys))

        silu = eqx.nn.Lambda(jax.nn.silu)
        return eqx.nn.Sequential([conv(a, b), eqx.nn.GroupNorm(4, b), silu, conv(b, b), silu])

    model = dict(
        down=[stage(3, 16), stage(16, 32)],
        middle=stage(32, 64),
        grow=[eqx.nn.ConvTranspose2d(2 * c, c, 4, 2, padding=1, key=next(keys)) for c in (32, 16)],
        up=[stage(64, 32), stage(32, 16)],
        last=eqx.nn.Conv2d(16, 3, 1, key=next(keys)),
    )

    def forward(model: Any, x: Array) -> Any:
        skips = []
        for layer in model["down"]:
            skips.append(layer(x))
            x = eqx.nn.MaxPool2d(2, 2)(skips[-1])
        x = model["middle"](x)
        for grow, layer in zip(model["grow"], model["up"], strict=False):
            x = layer(jnp.concatenate([grow(x), skips.pop()]))
        return model["last"](x)

    images = jnp.asarray(np.random.default_rng(0).normal(size=(8, 3, 64, 64)), jnp.float32)
    return _equinox_trainer(model, lambda m, x: jnp.mean((jax.vmap(lambda x: forward(m, x))(x) - x) ** 2), images)


@app(rtol=5e-3)
def mjx_quadruped() -> Unit:
    """10 steps of 64 four-legged robots that stand on a floor."""
    import mujoco
    from mujoco import mjx

    corners = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    legs = "".join(
        f"""<body pos="{0.2 * x} {0.2 * y} 0"><joint name="hip{i}" axis="0 0 1" range="-30 30"/>
        <geom type="capsule" size=".06" fromto="0 0 0 {0.2 * x} {0.2 * y} 0"/>
        <body pos="{0.2 * x} {0.2 * y} 0"><joint name="knee{i}" axis="{-y} {x} 0" range="-40 40"/>
        <geom type="capsule" size=".06" contype="1" fromto="0 0 0 {0.1 * x} {0.1 * y} -.3"/></body></body>"""
        for i, (x, y) in enumerate(corners)
    )
    motors = "".join(f'<motor joint="{joint}{i}" gear="20"/>' for i in range(4) for joint in ("hip", "knee"))
    host = mujoco.MjModel.from_xml_string(
        f"""<mujoco><option timestep="0.004" iterations="4" ls_iterations="8"/>
        <default><joint damping="1" armature=".1"/><geom contype="0" conaffinity="0" density="300"/></default>
        <worldbody><geom type="plane" size="10 10 1" conaffinity="1"/>
        <body pos="0 0 .355"><freejoint/><geom size=".2" contype="1"/>{legs}</body></worldbody>
        <actuator>{motors}</actuator></mujoco>"""
    )
    model, one = mjx.put_model(host, impl="jax"), mjx.make_data(host, impl="jax")
    batch = jax.vmap(lambda c: one.replace(ctrl=c))(np.random.default_rng(0).uniform(-1, 1, (64, 8)).astype("f"))

    @jax.jit
    def roll(batch: Any) -> Any:
        last = lax.scan(lambda d, _: (jax.vmap(mjx.step, (None, 0))(model, d), None), batch, length=10)[0]
        return last.qpos, last.qvel

    return lambda: roll(batch)


@app(x64=True, rtol=1e-5)
def jaxmd_liquid() -> Unit:
    """20 steps of 2,197 Lennard-Jones atoms, with a neighbour list that is built from cells."""
    from jax_md import energy, simulate, space

    side, box = 13, 14.0
    grid = np.stack(np.meshgrid(*[np.arange(side)] * 3), -1).reshape(-1, 3)
    places = jnp.asarray((grid + 0.5) * box / side + np.random.default_rng(0).normal(0, 0.02, grid.shape))
    displacement, shift = space.periodic(box)
    neighbours, potential = energy.lennard_jones_neighbor_list(displacement, box, dr_threshold=0.3)
    init, advance = simulate.nve(potential, shift, 5e-3)
    listed = neighbours.allocate(places)
    start = init(jax.random.key(0), places, kT=1.5, neighbor=listed)

    @jax.jit
    def run(state: Any, listed: Any) -> Any:
        def step(_: Any, carry: Any) -> Any:
            state, listed = carry
            listed = listed.update(state.position)
            return advance(state, neighbor=listed), listed

        state, listed = lax.fori_loop(0, 20, step, (state, listed))
        return state.momentum, potential(state.position, neighbor=listed)

    return lambda: run(start, listed)


@app(x64=True)
def spectral_flow() -> Unit:
    """10 steps of RK4 on the vorticity of a periodic flow, 256 x 256, by real Fourier transforms."""
    n = 256
    kx, ky = jnp.fft.fftfreq(n, 1 / n)[:, None], jnp.fft.rfftfreq(n, 1 / n)[None]
    k2 = kx**2 + ky**2
    inverse, keep = jnp.where(k2 > 0, 1 / jnp.maximum(k2, 1), 0), k2 < (n / 3) ** 2

    def rate(w: Array) -> Any:
        real = jnp.fft.irfft2
        advected = real(1j * ky * inverse * w) * real(1j * kx * w) - real(1j * kx * inverse * w) * real(1j * ky * w)
        return -jnp.fft.rfft2(advected) * keep - 1e-3 * k2 * w

    def step(w: Array, _: Any, dt: float = 2e-3) -> Any:
        a = rate(w)
        b = rate(w + dt / 2 * a)
        c = rate(w + dt / 2 * b)
        return w + dt / 6 * (a + 2 * b + 2 * c + rate(w + dt * c)), None

    start = jnp.fft.rfft2(np.random.default_rng(0).normal(size=(n, n))) * jnp.exp(-k2 / 200) * 20
    run = jax.jit(lambda w: jnp.fft.irfft2(lax.scan(step, w, length=10)[0]))
    return lambda: run(start)


@app(x64=True)
def lattice_boltzmann() -> Unit:
    """50 steps of flow past a cylinder on a D2Q9 lattice of 300 x 80, with the velocities innermost."""
    moves = np.array([[0, 1, 0, -1, 0, 1, -1, -1, 1], [0, 0, 1, 0, -1, 1, 1, -1, -1]])
    shares, opposite = np.array([16, 4, 4, 4, 4, 1, 1, 1, 1]) / 36, np.array([0, 3, 4, 1, 2, 7, 8, 5, 6])
    solid = (np.arange(300)[:, None] - 60) ** 2 + (np.arange(80) - 41) ** 2 < 81

    def equilibrium(density: Array, u: Array) -> Any:
        along = jnp.einsum("dq,xyd->xyq", moves, u)
        return density[..., None] * shares * (1 + 3 * along + 4.5 * along**2 - 1.5 * (u**2).sum(-1, keepdims=True))

    start = equilibrium(jnp.ones((300, 80)), jnp.zeros((300, 80, 2)).at[..., 0].set(0.04))

    def step(f: Array, _: Any) -> Any:
        f = f.at[-1, :, [3, 6, 7]].set(f[-2, :, [3, 6, 7]]).at[0].set(start[0])
        density = f.sum(-1)
        u = jnp.einsum("xyq,dq->xyd", f, moves) / density[..., None]
        out = jnp.where(solid[..., None], f[..., opposite], f - 1.7 * (f - equilibrium(density, u)))
        for q in range(9):
            f = f.at[..., q].set(jnp.roll(out[..., q], tuple(moves[:, q]), (0, 1)))
        return f, None

    run = jax.jit(lambda f: lax.scan(step, f, length=50)[0])
    return lambda: run(start)


@app(x64=True)
def wave_inversion() -> Unit:
    """The gradient of a seismic misfit by the wave speed, through 200 checkpointed steps on 160 x 160."""
    n = 160
    pulse = jnp.exp(-((jnp.arange(200) - 20.0) ** 2) / 40).reshape(10, 20)

    def misfit(speed: Array) -> Any:
        def step(carry: Any, kick: Array) -> Any:
            old, u = carry
            p = jnp.pad(u, 2)
            near = p[1:-3, 2:-2] + p[3:-1, 2:-2] + p[2:-2, 1:-3] + p[2:-2, 3:-1]
            far = p[:-4, 2:-2] + p[4:, 2:-2] + p[2:-2, :-4] + p[2:-2, 4:]
            new = (2 * u - old + speed**2 * (4 / 3 * near - far / 12 - 5 * u)).at[5, n // 2].add(kick)
            return (u, new), new[3, ::4]

        still = jnp.zeros((n, n))
        return jnp.sum(lax.scan(jax.checkpoint(functools.partial(lax.scan, step)), (still, still), pulse)[1] ** 2)

    speed = jnp.asarray(0.4 + 0.05 * np.random.default_rng(0).random((n, n)))
    run = jax.jit(jax.value_and_grad(misfit))
    return lambda: run(speed)


@app()
def ott_sinkhorn() -> Unit:
    """The cost of entropic transport between clouds of 1,000 points, and its gradient."""
    from ott.geometry import pointcloud
    from ott.solvers import linear

    rng = np.random.default_rng(0)
    x, y = (jnp.asarray(rng.normal(centre, 1, (1000, 3)), jnp.float32) for centre in (0, 1))

    def cost(x: Array, y: Array) -> Array:
        return linear.solve(pointcloud.PointCloud(x, y, epsilon=0.5)).reg_ot_cost

    run = jax.jit(jax.value_and_grad(cost))
    return lambda: run(x, y)


@app(x64=True)
def state_space() -> Unit:
    """Gradients of the likelihoods of a hidden Markov model and a Kalman filter over 5,000 steps, and a Viterbi path."""
    rng = np.random.default_rng(0)
    ys = jnp.asarray(rng.normal(size=(5000, 2)))
    logits, centres = jnp.asarray(rng.normal(size=(10, 10))), jnp.asarray(rng.normal(size=(10, 2)))
    motion, view = jnp.asarray(0.9 * np.eye(6) + rng.normal(0, 0.02, (6, 6))), jnp.asarray(rng.normal(size=(2, 6)))

    def emissions(centres: Array, ys: Array) -> Array:
        return jax.scipy.stats.norm.logpdf(ys[:, None], centres).sum(-1)

    def markov(logits: Array, centres: Array, ys: Array) -> Any:
        moves = jax.nn.log_softmax(logits)

        def step(belief: Array, e: Array) -> Any:
            return (jax.nn.logsumexp(belief[:, None] + moves, 0) + e, None)

        return jax.nn.logsumexp(lax.scan(step, jnp.zeros(10), emissions(centres, ys))[0])

    def viterbi(logits: Array, centres: Array, ys: Array) -> Any:
        def step(best: Array, e: Array) -> Any:
            scores = best[:, None] + jax.nn.log_softmax(logits)
            return scores.max(0) + e, scores.argmax(0)

        best, came_from = lax.scan(step, jnp.zeros(10), emissions(centres, ys))
        return lax.scan(lambda at, row: (row[at], at), best.argmax(), came_from, reverse=True)[1]

    def kalman(motion: Array, view: Array, ys: Array) -> Any:
        def step(carry: Any, y: Array) -> Any:
            mean, cov = motion @ carry[0], motion @ carry[1] @ motion.T + 0.1 * jnp.eye(6)
            spread = view @ cov @ view.T + jnp.eye(2)
            gain = jax.scipy.linalg.solve(spread, view @ cov, assume_a="pos").T
            score = jax.scipy.stats.multivariate_normal.logpdf(y, view @ mean, spread)
            return (mean + gain @ (y - view @ mean), cov - gain @ spread @ gain.T), score

        return lax.scan(step, (jnp.zeros(6), jnp.eye(6)), ys)[1].sum()

    @jax.jit
    def run(logits: Array, centres: Array, motion: Array, view: Array, ys: Array) -> Any:
        def both(f: Callable[..., Any]) -> Any:
            return jax.value_and_grad(f, (0, 1))

        return both(markov)(logits, centres, ys), viterbi(logits, centres, ys), both(kalman)(motion, view, ys)

    return lambda: run(logits, centres, motion, view, ys)


@app()
def pallas_attention() -> Unit:
    """Blockwise attention as a Pallas kernel with `interpret=True`: 4 heads over 1,024 positions."""
    from jax.experimental import pallas as pl

    def kernel(q: Any, k: Any, v: Any, out: Any) -> None:
        def block(i: Array, carry: Any) -> Any:
            total, top, weight = carry
            rows = pl.ds(i * 128, 128)
            scores = q[...] @ k[rows, :].T / 8
            new = jnp.maximum(top, scores.max(-1, keepdims=True))
            p, fade = jnp.exp(scores - new), jnp.exp(top - new)
            return total * fade + p @ v[rows, :], new, weight * fade + p.sum(-1, keepdims=True)

        start = (jnp.zeros((128, 64)), jnp.full((128, 1), -1e30), jnp.zeros((128, 1)))
        total, _, weight = lax.fori_loop(0, 8, block, start)
        out[...] = total / weight

    q, k, v = jnp.asarray(np.random.default_rng(0).normal(size=(3, 4, 1024, 64)), jnp.float32)
    part = pl.BlockSpec((None, 128, 64), lambda h, i: (h, i, 0))
    whole = pl.BlockSpec((None, 1024, 64), lambda h, i: (h, 0, 0))
    shape = jax.ShapeDtypeStruct(q.shape, q.dtype)
    run = jax.jit(
        pl.pallas_call(kernel, shape, grid=(4, 8), in_specs=[part, whole, whole], out_specs=part, interpret=True)
    )
    return lambda: run(q, k, v)


@app()
def kv_generation() -> Unit:
    """Samples 64 tokens from the top 40 in a `while_loop`, with a scan over 6 stacked layers and their caches."""
    layers, width, heads, room, words = 6, 256, 8, 512, 8000
    rng = np.random.default_rng(0)

    def draw(*shape: int) -> Array:
        return jnp.asarray(rng.standard_normal(shape, "f") * shape[-2] ** -0.5)

    stack = [
        draw(layers, width, 3 * width),
        draw(layers, width, width),
        draw(layers, width, 1024),
        draw(layers, 1024, width),
    ]
    table = draw(words, width) * 30

    def rms(x: Array) -> Array:
        return x * lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6)

    @jax.jit
    def generate(stack: Any, table: Array, key: Array) -> Any:
        def token(carry: Any) -> Any:
            at, tokens, scores, caches = carry

            def layer(x: Array, its: Any) -> Any:
                (qkv, mix, up, down), (keys, values) = its
                q, k, v = (rms(x) @ qkv).reshape(3, 1, heads, -1)
                keys, values = (lax.dynamic_update_slice(c, new, (at, 0, 0)) for c, new in ((keys, k), (values, v)))
                seen = jax.nn.dot_product_attention(q, keys, values, mask=(jnp.arange(room) <= at)[None, None])
                x = x + seen.ravel() @ mix
                return x + jax.nn.gelu(rms(x) @ up) @ down, (keys, values)

            x, caches = lax.scan(layer, table[tokens[at]], (stack, caches))
            best, names = lax.top_k(table @ rms(x) / 4, 40)
            pick = jax.random.categorical(jax.random.fold_in(key, at), best)
            return at + 1, tokens.at[at + 1].set(names[pick]), scores.at[at].set(best[0]), caches

        empty = jnp.zeros((layers, room, heads, width // heads))
        start = (0, jnp.ones(65, jnp.int32), jnp.zeros(64), (empty, empty))
        return lax.while_loop(lambda c: (c[0] < 64) & (c[1][c[0]] != 0), token, start)[1:3]

    return lambda: generate(stack, table, jax.random.key(0))


@app(x64=True, rtol=1e-6)
def notebook() -> Unit:
    """An analysis without `jit`: cleaning, summaries, components, clusters, a spectrum and a fit by `grad`."""
    rng = np.random.default_rng(0)
    raw = rng.normal(size=(20000, 16)) @ rng.normal(size=(16, 16))
    raw[rng.random(raw.shape) < 0.01] = np.nan

    def run() -> Any:
        x = jnp.asarray(raw)
        x = jnp.where(jnp.isnan(x), jnp.nanmedian(x, 0), x)
        x = (x - x.mean(0)) / x.std(0)
        x = x[jnp.abs(x).max(1) < 3.5]
        quartiles, counts = jnp.percentile(x, jnp.array([25, 50, 75]), 0), jnp.histogram(x[:, 0], 30)[0]
        strengths = jnp.linalg.svd(x, full_matrices=False)[1]
        centres = x[:8]
        for _ in range(10):
            nearest = ((x[:, None] - centres) ** 2).sum(-1).argmin(1)
            centres = jax.ops.segment_sum(x, nearest, 8) / jnp.bincount(nearest, length=8)[:, None]
        sizes = jnp.unique(nearest, return_counts=True)[1]
        smooth = jnp.convolve(x[:, 1], jnp.hanning(51), "same")
        power = jnp.abs(jnp.fft.rfft(smooth))[:100]
        between = jnp.interp(jnp.linspace(0, 999, 5000), jnp.arange(1000.0), jnp.cumsum(smooth[:1000]))
        w, label = jnp.zeros(15), x[:, 0] > 0
        for _ in range(20):
            w -= jax.grad(lambda w: jnp.mean(jnp.logaddexp(0, jnp.where(label, -1, 1) * (x[:, 1:] @ w))))(w)
        return quartiles, counts, strengths, centres, sizes, power, between, w, jnp.corrcoef(x.T)

    return run
