"""What `jax.export` and jaxlib serialize runs here with JAX's values, and what we serialize runs there with ours."""

import collections
import io
import os
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from command import assert_same, run_tracelo, tracelo
from jax import export, lax
from jax._src.export import serialization_generated
from jax.scipy import special
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxlib.mlir.dialects import stablehlo
from xla import run_xla, verified

jax.config.update("jax_enable_x64", True)
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def check(name, data, function, *arguments, engines=("jit",), **keywords):
    inputs, expected = (
        jax.tree.leaves((arguments, keywords)),
        jax.tree.leaves(jax.jit(function)(*arguments, **keywords)),
    )
    for engine in engines:
        assert_same(run_tracelo(bytes(data), inputs, engine), expected, f"{name} under {engine}")


def refusal(data, *arguments):
    done = subprocess.run([os.environ["TRACELO"], *arguments], input=bytes(data), capture_output=True, timeout=60)
    assert done.returncode == 1, done
    return done.stderr.decode()


def written(data, *options):
    return bytearray(tracelo("export", "-", "--jax", "--output", "-", *options, text=bytes(data)))


def model(params, x, unused, *, scale):
    image = lax.conv_general_dilated(x[None, None], params["kernel"], (1, 2), "SAME")
    pooled = lax.reduce_window(image, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 1, 1), "VALID")
    hidden = jax.nn.gelu(x @ params["dense"][0] + params["dense"][1], approximate=False)
    total, rows = lax.scan(lambda c, row: (lax.cond(row[0] > 0, jnp.sin, jnp.cos, c + row), c), hidden[0], hidden)
    picked = x[jnp.argsort(x[:, 0])].at[jnp.array([0, 2])].add(1) * scale
    masked = jnp.where(np.arange(48).reshape(6, 8) % 5 > 1, x, 0)
    factor = jnp.linalg.cholesky(x @ x.T + jnp.eye(6, dtype=x.dtype))
    return {"z": pooled, "a": [total, rows, lax.top_k(picked, 3)], "m": (masked, factor, jnp.fft.rfft(x))}


def own_arguments_and_platforms():
    arguments = ({"kernel": normal(2, 1, 3, 3), "dense": [normal(8, 4), normal(4)]}, normal(6, 8), normal(3))
    for platforms in (["cpu"], ["cuda", "cpu", "tpu"]):
        exported = export.export(jax.jit(model), platforms=platforms)(*arguments, scale=np.float32(2))
        engines = ("jit", "interpreter")
        check(f"model for {platforms}", exported.serialize(), model, *arguments, engines=engines, scale=np.float32(2))


def every_version():
    """Both ways. Older ones lack the batching dimensions of a gather, and a custom call's dictionary."""

    def function(x, y):
        image = lax.conv_general_dilated(x[None, None], y[None, None, :2, :2], (1, 2), [(1, 0), (2, 1)], (2, 1))
        looped = lax.fori_loop(0, 3, lambda i, z: lax.dynamic_update_slice(z, z[:1] * 2, (i, i * 0)), x)
        return image, looped @ y, jnp.sort(x), x[jnp.array([3, 1])], jnp.cumsum(x > 0, 1), jnp.exp(x.astype("F"))

    inputs = normal(6, 8), normal(8, 3)
    lowered, expected = jax.jit(function).lower(*inputs), function(*inputs)
    text, current = lowered.as_text(), int(stablehlo.get_current_version().split(".")[1])
    for target in [f"0.{it}.0" for it in (9, 10, 12, 14, 15, 19)] + [f"1.{it}.0" for it in (0, 6, 10, current)]:
        check(f"version {target}", stablehlo.serialize_portable_artifact_str(text, target), function, *inputs)
        ours = tracelo("export", "-", "--output", "-", "--target", target, text=text.encode())
        assert f"StableHLO_v{target}".encode() in ours[:40]
        assert_same(run_xla(stablehlo.deserialize_portable_artifact_str(ours), inputs), expected, f"for {target}")


def plain_bytecode():
    arguments = ({"kernel": normal(2, 1, 3, 3), "dense": [normal(8, 4), normal(4)]}, normal(6, 8), normal(3))
    text = jax.jit(model, keep_unused=True).lower(*arguments, scale=np.float32(2)).as_text(debug_info=True)
    for version in range(7):
        file = io.BytesIO()
        verified(text).operation.write_bytecode(file, desired_version=version)
        assert tracelo("opt", "-", text=file.getvalue()).count(b"\n") == tracelo("opt", "-", text=text.encode()).count(
            b"\n"
        )
    check("bytecode", file.getvalue(), model, *arguments, scale=np.float32(2))
    check(
        "our own bytecode",
        tracelo("opt", "-", "--bytecode", text=text.encode()),
        model,
        *arguments,
        scale=np.float32(2),
    )


def symbolic(weights, x):
    batch, length, _ = x.shape
    scores = jax.nn.softmax(jnp.where(jnp.tri(length, dtype=bool), x @ x.mT, -jnp.inf))
    y = jax.nn.gelu(scores @ x @ weights, approximate=False)
    return [
        y.reshape(batch * length, 4).mean(0),
        lax.top_k(y[:, :, 0].T, batch),
        lax.approx_max_k(y[:, :, 1], length // 2)[0],
        jnp.cumsum(y, 1) + jax.random.uniform(jax.random.key(0), y.shape, y.dtype),
        lax.rng_bit_generator(jnp.arange(4, dtype=jnp.uint32), (batch, 3), algorithm=lax.RandomAlgorithm.RNG_PHILOX),
        lax.scan(lambda c, row: (c + row, c), y[0], y),
        lax.reduce_window(y, -jnp.inf, lax.max, (1, length, 1), (1, 1, 1), "SAME"),
        (x[:, 1:], x[::-1, ::2], jnp.pad(x, ((0, batch), (1, 0), (0, 0))), jnp.concatenate([x, x], 1), jnp.sort(x, 1)),
        lax.conv(x.mT, weights.T[:, :, None].repeat(3, 2), (2,), "SAME"),
        lax.dynamic_slice_in_dim(x, jnp.argmax(x[0, :, 0]), length // 2, 1),
        jnp.linalg.solve(x.mT @ x + jnp.eye(3, dtype=x.dtype), x.mT),
        jax.grad(lambda w: jnp.tanh(x @ w)[:, jnp.arange(length) % 2].sum())(weights),
    ]


def symbolic_shapes():
    weights, shape = normal(3, 4), export.symbolic_shape("b, 2*n, 3", constraints=["b <= 100"])
    exported = export.export(jax.jit(symbolic))(weights, jax.ShapeDtypeStruct(shape, np.float32))
    data = exported.serialize()
    for extents in [(1, 2, 3), (3, 8, 3), (5, 6, 3)]:
        check(f"shape {extents}", data, symbolic, weights, normal(*extents))
    x = normal(2, 4, 3)
    for name, form in [("text", exported.mlir_module().encode()), ("printed", tracelo("opt", "-", text=bytes(data)))]:
        check(f"symbolic {name}", form, symbolic, weights, x)
    again = export.deserialize(written(data))
    assert_same(jax.tree.leaves(again.call(weights, x)), jax.tree.leaves(jax.jit(symbolic)(weights, x)), "written")
    assert "Division had remainder 1 when computing the value of 'n'" in refusal(data, "opt", "-", "--shape", "2x5x3")
    assert "b <= 100" in refusal(data, "opt", "-", "--shape", "101x2x3")
    assert "should be f32[?,?,3], but is f32[2,2,4]" in refusal(data, "opt", "-", "--shape", "2x2x4")


def stored_vjp():
    """The rule of `stop_gradient` is in the VJP alone."""

    def function(x, count):
        return jnp.sin(x) * lax.stop_gradient(x), count + 1

    x, count, cotangent = normal(5), np.int32(3), normal(5)
    exported = export.export(jax.jit(function))(jax.ShapeDtypeStruct(export.symbolic_shape("b"), x.dtype), count)
    gradient = tracelo("grad", "-", "--shape", "5", text=bytes(exported.serialize(vjp_order=1)))
    assert_same(run_tracelo(gradient, [x, count, cotangent]), [cotangent * np.cos(x) * x], "the stored VJP")


def our_vjp():
    def function(x, count):
        return special.erf(x) * count, count + 1

    x, count = normal(5), np.int32(3)
    text = jax.jit(function).lower(x, count).as_text().encode()
    ours = export.deserialize(written(text, "--vjp-order", "2"))
    for differentiated in (lambda f: f, jax.grad, lambda f: jax.grad(lambda x: jax.grad(f)(x).sum())):
        got, want = (differentiated(lambda x, f=f: f(x, count)[0].sum())(x) for f in (ours.call, function))
        assert_same([got], [want], "our VJP")


def chlo_decompositions():
    """Before 0.19.0 there are no composites, so XLA runs our formulas."""

    def function(x, z):
        unit, size = x / (1 + abs(x)), abs(x) + 0.1
        real = [
            jnp.arccos(unit),
            jnp.arcsin(unit),
            jnp.arctanh(unit * 0.99),
            jnp.arccosh(size + 1),
            special.erfinv(unit * 0.999),
        ]
        real += [f(x) for f in (lax.atan, jnp.arcsinh, jnp.cosh, jnp.sinh, lax.erf, lax.erfc, lax.lgamma, lax.square)]
        real += [lax.digamma(size), lax.digamma(x.round() + 0.3), lax.bessel_i1e(x * 5), lax.zeta(size + 1, size + 1)]
        real += [lax.polygamma(jnp.full_like(x, 2), size), lax.top_k(x, 4), jnp.isinf(1 / x.round())]
        bits = lax.bitcast_convert_type(jnp.nextafter(x.round(), x[::-1].round()), f"i{x.itemsize}")
        return (
            real,
            bits,
            [f(z) for f in (jnp.arccos, jnp.arcsin, lax.atan, jnp.arccosh, jnp.arcsinh, jnp.arctanh, jnp.sinh)],
        )

    for dtype in "fd":
        inputs = (normal(200) * 3).astype(dtype), (normal(50) + 1j * normal(50)).astype(dtype.upper())
        text, expected = (
            jax.jit(function).lower(*inputs).as_text().encode(),
            jax.tree.leaves(jax.jit(function)(*inputs)),
        )
        for target in ("0.18.0", "1.15.0"):
            ours = tracelo("export", "-", "--output", "-", "--target", target, text=text)
            assert_same(
                run_xla(stablehlo.deserialize_portable_artifact_str(ours), inputs), expected, f"chlo for {target}"
            )
        assert_same(run_tracelo(ours, inputs), expected, "chlo read back")
        assert b"chlo.erf " in tracelo("dump", "-", "--stage", "optimized", text=ours)


def chlo_decompositions_at_their_edges():
    """The exported formulas have no fused product, and must still keep the digits of `1 - x²` and the sign of a zero."""

    def function(below, above, gap, zeros):
        near = jnp.arccos(below), jnp.arccosh(above), special.erfinv(below), lax.zeta(0 * gap + 3, -gap)
        return *near, lax.erf(zeros), jnp.arcsinh(zeros)

    gap, zeros = np.logspace(-15, -1, 29), np.array([0.0, -0.0])
    inputs = 1 - gap, 1 + gap, gap, zeros
    text = jax.jit(function).lower(*inputs).as_text().encode()
    ours = tracelo("export", "-", "--output", "-", "--target", "0.18.0", text=text)
    found = run_xla(stablehlo.deserialize_portable_artifact_str(ours), inputs)
    expected = np.arccos(1 - gap), np.arccosh(1 + gap), scipy.special.erfinv(1 - gap), scipy.special.zeta(3, -gap)
    for got, want in zip(found, (*expected, zeros, zeros), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-13)
        np.testing.assert_array_equal(np.signbit(got), np.signbit(want))


def shardings():
    mesh = jax.make_mesh((2, 2), ("x", "y"), axis_types=(AxisType.Auto,) * 2)
    rows = NamedSharding(mesh, P("x", None))

    def function(x, w):
        local = jax.shard_map(lambda a: lax.psum(a, "y"), mesh=mesh, in_specs=P("x", "y"), out_specs=P("x"))
        return local(lax.with_sharding_constraint(jnp.tanh(x @ w), NamedSharding(mesh, P("x", "y"))))

    jitted, x, w = jax.jit(function, in_shardings=(rows, NamedSharding(mesh, P()))), normal(8, 6), normal(6, 4)
    for shape in (x.shape, export.symbolic_shape("2*b, 6")):
        data = export.export(jitted)(jax.ShapeDtypeStruct(shape, x.dtype), w).serialize()
        check(f"sharded {shape}", data, jitted, x, w)
    data = export.export(jitted)(x, w).serialize()
    assert b"all_reduce" in tracelo("dump", "-", "--stage", "partitioned", text=bytes(data))
    ours = export.deserialize(written(data))
    assert ours.nr_devices == 4
    assert_same([jax.jit(ours.call)(jax.device_put(x, rows), w)], [jitted(x, w)], "sharded, written")


def current_format():
    """JAX is to drop the lists that formats before 10 hold, so what we write must open without them."""
    mesh = jax.make_mesh((2, 2), ("x", "y"), axis_types=(AxisType.Auto,) * 2)
    given = NamedSharding(mesh, P(("y", "x"), None)), NamedSharding(mesh, P(None, "y"))
    jitted = jax.jit(lambda x, w: {"y": jnp.tanh(x @ w), "n": [x.sum()]}, in_shardings=given)
    x, w, shape = normal(8, 6), normal(6, 4), export.symbolic_shape("4*b, 6")
    theirs = export.export(jitted)(jax.ShapeDtypeStruct(shape, x.dtype), w)
    data = written(theirs.serialize(vjp_order=1))
    root = serialization_generated.Exported.GetRootAsExported(data)
    for table in (root, root.Vjp()):
        assert table.SerializationVersion() == 13 and table.NrDevicesShort() == 0
    lists = {f"{side}{name}Length": lambda _: 0 for side in ("In", "Out") for name in ("Avals", "Shardings")}
    indices = {f"{side}{name}IdxsLength": lambda _: 0 for side in ("In", "Out") for name in ("Avals", "Shardings")}

    def gradient(f, inputs):
        return jax.jit(jax.grad(lambda x, w: f(x, w)["y"].sum(), (0, 1)))(*inputs)

    for unread in (lists, indices):
        with mock.patch.multiple(serialization_generated.Exported, **unread):
            ours = export.deserialize(data)
            assert ours.in_shardings_jax(mesh) == given
            assert [str(aval.shape) for aval in ours.in_avals] == ["(4*b, 6)", "(6, 4)"]
            assert (ours.in_tree, ours.out_tree) == (theirs.in_tree, theirs.out_tree)
            inputs = jax.device_put((x, w), given)
            assert_same(gradient(ours.call, inputs), gradient(jitted, inputs), "a sharded VJP")
    # The results mix with the arrays of a mesh that the caller has made in another way.
    explicit = jax.device_put(x, NamedSharding(jax.make_mesh((4,), ("a",), axis_types=(AxisType.Explicit,)), P("a")))
    found = jax.jit(lambda x: ours.call(x, w)["y"] + x[:, :4])(explicit)
    assert_same([found], [np.tanh(x @ w) + x[:, :4]], "on an explicit mesh")


def memory_spaces_and_weak_types():
    """Whichever of these a release of JAX serializes stay as they were."""
    mesh = jax.make_mesh((4,), ("x",), axis_types=(AxisType.Auto,))
    host = NamedSharding(mesh, P("x"), memory_kind="pinned_host")
    function = jax.jit(lambda x, scale: (x, scale * 2), out_shardings=(host, None))
    data = export.export(function)(jax.device_put(normal(8), host), 2.0).serialize()
    ours, theirs = export.deserialize(written(data)), export.deserialize(data)
    assert theirs.in_avals[0].memory_space == jax.memory.Space.Host
    for got, want in zip(ours.in_avals + ours.out_avals, theirs.in_avals + theirs.out_avals, strict=True):
        assert (got.memory_space, got.weak_type) == (want.memory_space, want.weak_type)
    assert ours.in_shardings_jax(mesh)[0] == host


def saved_files():
    """`tracelo export` wrote these for `erf(x @ [[1, 2], [3, 4]])`, in the formats 3 and 13."""
    x, weights = normal(2, 2), np.float32([[1, 2], [3, 4]])
    for name in ("exported-v1.jax", "exported-v2.jax"):
        data = (Path(__file__).parents[1] / "fixtures" / name).read_bytes()
        ours = export.deserialize(written(data))
        assert_same(ours.call(x), [special.erf(x @ weights)], name)
        expected = jax.vjp(lambda x: special.erf(x @ weights), x)[1](x)
        assert_same(jax.vjp(ours.call, x)[1]((x,)), expected, f"the VJP of {name}")


def keys_and_classes():
    def function(key, spare, table):
        return jax.random.normal(key, (4,), jnp.float32) + table["z"] - table["a"]

    table, key = collections.OrderedDict(z=normal(4), a=normal(4)), jax.random.key(7)
    data = export.export(jax.jit(function))(key, key, table).serialize()
    words = np.asarray(jax.random.key_data(key))
    assert_same(run_tracelo(bytes(data), [words, words, *table.values()]), [function(key, key, table)], "keys")


def files():
    """A file is read piece by piece, unlike standard input."""
    weights, x = normal(300, 200), normal(2, 300)
    data = export.export(jax.jit(lambda x: jnp.tanh(x @ weights)))(x).serialize(vjp_order=1)
    with tempfile.TemporaryDirectory() as folder:
        path, written = Path(folder, "model"), Path(folder, "written")
        path.write_bytes(data)
        assert tracelo("opt", path) == tracelo("opt", "-", text=bytes(data))
        tracelo("export", path, "--output", written)
        assert_same(
            run_xla(stablehlo.deserialize_portable_artifact_str(written.read_bytes()), [x]),
            [np.tanh(x @ weights)],
            "file",
        )
        path.write_bytes(data[: len(data) // 2])
        assert "truncated" in refusal(b"", "opt", path)


for case in (
    own_arguments_and_platforms,
    every_version,
    plain_bytecode,
    symbolic_shapes,
    stored_vjp,
    our_vjp,
    chlo_decompositions,
    chlo_decompositions_at_their_edges,
    shardings,
    current_format,
    memory_spaces_and_weak_types,
    saved_files,
    keys_and_classes,
    files,
):
    case()
