"""JAX's values for the random programs of `tests/suite/sharding/random_maps.rs`, which says what each op means."""

import json
import os
import sys
from pathlib import Path

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=6 --xla_backend_optimization_level=0"

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

jax.config.update("jax_enable_x64", True)
MESH = jax.make_mesh((3, 2), ("x", "y"), axis_types=(AxisType.Auto,) * 2)


def parts(axes):
    return int(np.prod([MESH.shape[axis] for axis in axes]))


def varying(x):
    return jax.typeof(x).mat.varying


def widened(x, axes):
    missing = tuple(sorted(set(axes) - varying(x)))
    return lax.pcast(x, missing, to="varying") if missing else x


@jax.custom_vjp
def squashed_gradient(x):
    return x


squashed_gradient.defvjp(lambda x: (x, None), lambda _, cotangent: (jnp.tanh(cotangent),))


@jax.custom_jvp
def odd_product(x, y):
    return x * y


odd_product.defjvp(lambda xs, dxs: (odd_product(*xs), jnp.cos(xs[1]) * dxs[0] + 2 * xs[0] * dxs[1]))


def mapped(axes, kept, body, outer, x):
    """JAX cannot lower the gradient of every nested map. So the outermost takes all axes, and an inner one is spelled out."""
    length, splits = len(x) // parts(axes), [(), (), axes[:1], axes[-1:], axes]
    arguments = [whole[: length * parts(split)] for whole, split in zip([outer, x, x, x, x], splits, strict=True)]

    def local(*shards):
        summed = tuple(axis for axis in axes if axis not in kept)
        return lax.psum(widened(body(shards), summed), summed) if summed else body(shards)

    def own_part(whole, split):
        return (whole.reshape(-1, length) * own_row(split)).sum(0) if split else whole

    def own_row(split):
        return (jnp.arange(parts(split)) == lax.axis_index(split))[:, None]

    if jax.sharding.get_abstract_mesh().manual_axes:
        result = local(*map(own_part, arguments, splits))
        result = lax.psum(result * own_row(kept), kept).ravel() if kept else result
    else:
        specs = tuple(P(split or None) for split in splits)
        result = jax.shard_map(local, mesh=MESH, in_specs=specs, out_specs=P(kept or None))(*arguments)
    return jnp.tile(result, parts(axes) // parts(kept))


def scanned(step, x):
    """JAX wants the carry to vary from the start as it will in the end."""
    while more := varying(step(x)) - varying(x):
        x = widened(x, more)
    return lax.scan(lambda carry, _: (widened(step(carry), varying(x)), None), x, length=2)[0]


def branched(x, y):
    x, y = widened(x, varying(y)), widened(y, varying(x))
    return lax.cond(x[0] > 0, lambda: jnp.sin(y), lambda: x * y)


def evaluate(node, scope):
    op, axes, number = node["op"], tuple(node["axes"]), node["number"]
    if op == "variable":
        return scope[-1 - number % len(scope)]
    x, count = evaluate(node["operands"][0], scope), parts(axes)

    def second(inner=scope):
        return evaluate(node["operands"][1], inner)

    def body(value):
        return second([*scope, value])

    def gathered():
        return (lax.all_gather(x, axes, tiled=True).reshape(count, -1) * np.arange(1, count + 1)[:, None]).sum(0)

    return {
        "multiply": lambda: jnp.sin(x) * second(),
        "add": lambda: x + second(),
        "custom_jvp": lambda: odd_product(x, second()),
        "cond": lambda: branched(x, second()),
        "custom_vjp": lambda: squashed_gradient(x),
        "ones_like": lambda: jnp.ones_like(x),
        "psum": lambda: lax.psum(widened(x, axes), axes),
        "pmean": lambda: lax.pmean(widened(x, axes), axes),
        "pvary": lambda: widened(x, axes),
        "axis_index": lambda: x + lax.axis_index(axes),
        "all_gather": gathered,
        "psum_scatter": lambda: jnp.tile(lax.psum_scatter(widened(x, axes), axes, tiled=True), count),
        "all_to_all": lambda: lax.all_to_all(x, axes, 0, 0, tiled=True),
        "ppermute": lambda: lax.ppermute(x, axes, [(i, (i + 1) % count) for i in range(number % 2, count)]),
        "grad": lambda: jax.grad(lambda value: jnp.sin(body(value) * value[0]).sum())(x),
        "shared_grad": lambda: jax.grad(lambda value: lax.pmean(widened(jnp.sin(body(value)).sum(), axes), axes))(x),
        "jvp": lambda: jax.jvp(body, (x,), (jnp.cos(x),))[1],
        "vmap": lambda: jax.vmap(body)(jnp.stack([x, x * 0.5])).sum(0),
        "scan": lambda: scanned(body, widened(x, axes)),
        "checkpoint": lambda: jax.checkpoint(body)(x),
        "jit": lambda: jax.jit(body)(x),
        "shard_map": lambda: mapped(axes, axes[: number % (len(axes) + 1)], second, scope[-1], x),
    }[op]()


def values(program, x):
    """Also at a point that is a few roundings away, which shows how much the program magnifies them."""
    function = jax.jit(lambda x: evaluate(program, [x]))
    return [function(x * factor).tolist() for factor in (1, 1 + 1e-13)]


cases = json.loads(Path(sys.argv[1]).read_text())
Path(sys.argv[1]).write_text(json.dumps([values(program, np.array(cases["input"])) for program in cases["programs"]]))
