"""What producers write beyond plain StableHLO, and the corners in which XLA's meaning is the one to follow."""

import io

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
from command import assert_same, run_tracelo, tracelo
from jax import lax
from jax.experimental.layout import Layout, with_layout_constraint
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from xla import run_xla

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 4)
rng = np.random.default_rng(0)
ENGINES = ("jit", "interpreter")


def normal(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def export(function, *inputs, platform="cpu"):
    return jax.jit(function).trace(*inputs).lower(lowering_platforms=(platform,)).as_text().encode()


def check(text, inputs, expected, name):
    for engine in ENGINES:
        assert_same(run_tracelo(text, inputs, engine), jax.tree.leaves(expected), f"{name} under {engine}")


def agrees(function, *inputs, platform="cpu", mentions=b""):
    text = export(function, *inputs, platform=platform)
    assert mentions in text, f"{function.__name__} no longer has {mentions}"
    check(text, inputs, jax.jit(function)(*inputs), function.__name__)
    check(tracelo("opt", "-", text=text), inputs, jax.jit(function)(*inputs), f"{function.__name__} printed")


def test_recent_elementwise_ops():
    def recent(x, seed):
        return jnp.exp2(x), jnp.log2(abs(x)), jnp.exp2(x + 1j * x), jax.random.normal(jax.random.key(seed), (50,))

    agrees(recent, normal(40), np.int32(7))


def test_annotations_and_their_gradients():
    def annotated(x):
        return with_layout_constraint(jnp.sin(x), Layout((1, 0))) * x

    x = normal(3, 4)
    agrees(annotated, x, mentions=b"LayoutConstraint")
    check(tracelo("grad", "-", text=export(annotated, x)), [x, x], jax.vjp(annotated, x)[1](x), "gradient")


def test_approximate_top_k():
    def extremes(x):
        return lax.approx_max_k(x, 3), lax.approx_min_k(x, 2, reduction_dimension=0)

    def partial(x):
        return lax.approx_max_k(x, 3, recall_target=0.5, aggregate_to_topk=False)

    x = normal(5, 1000)
    agrees(extremes, x, mentions=b"ApproxTopK")
    agrees(partial, x)
    mapped = tracelo("vmap", "-", "--size", "2", text=export(extremes, x))
    check(mapped, [np.stack([x, -x])], jax.vmap(extremes)(np.stack([x, -x])), "mapped")


def test_singular_values_alone():
    def values(x):
        return [jnp.linalg.svd(m, full_matrices=full, compute_uv=False) for m in (x, x.mT) for full in (False, True)]

    agrees(values, normal(2, 6, 3))


def test_ragged_dots():
    def by_rows(x, w, sizes):
        return jax.value_and_grad(lambda x, w: jnp.sin(lax.ragged_dot(x, w, sizes)).sum(), (0, 1))(x, w)

    def batched(x, w, sizes):
        numbers = lax.RaggedDotDimensionNumbers((((2,), (2,)), ((0,), (1,))), [1], [0])
        return lax.ragged_dot_general(x, w, sizes, numbers)

    sizes = np.array([[2, 0, 4], [1, 3, 3]], np.int32)
    agrees(by_rows, normal(7, 4), normal(3, 4, 5), sizes[0], platform="tpu", mentions=b"chlo.ragged_dot")
    agrees(batched, normal(2, 7, 4), normal(3, 2, 4, 5), sizes, platform="tpu", mentions=b"chlo.ragged_dot")


def test_einsums():
    for equation, *shapes in [
        ("bij,bjk->kbi", (2, 3, 4), (2, 4, 5)),
        ("iij,k->ik", (3, 3, 2), (4,)),
        ("...a,ab->...b", (2, 3, 4), (4, 2)),
        ("abc->ca", (2, 3, 4)),
    ]:
        inputs = [normal(*shape) for shape in shapes]
        expected = np.einsum(equation, *inputs)
        *operands, result = [f"tensor<{'x'.join(map(str, x.shape))}xf32>" for x in (*inputs, expected)]
        names = [f"%x{index}" for index in range(len(inputs))]
        text = f"""func.func @main({", ".join(map(": ".join, zip(names, operands, strict=True)))}) -> {result} {{
          %y = stablehlo.{"unary_" * (len(inputs) == 1)}einsum {", ".join(names)}, config = "{equation}"
            : ({", ".join(operands)}) -> {result}
          return %y : {result}
        }}"""
        check(text.encode(), inputs, expected, equation)


def test_index_select():
    text = b"""func.func @main(%x: tensor<2x3x5x4xf32>, %i: tensor<2x6xi32>) -> tensor<2x3x6x4xf32> {
      %y = "stablehlo.torch_index_select"(%x, %i) {dim = 2 : i64, batch_dims = 1 : i64}
        : (tensor<2x3x5x4xf32>, tensor<2x6xi32>) -> tensor<2x3x6x4xf32>
      return %y : tensor<2x3x6x4xf32>
    }"""
    inputs = [normal(2, 3, 5, 4), rng.integers(0, 5, (2, 6), np.int32)]
    check(text, inputs, run_xla(text, inputs), "torch_index_select")


def test_windows_that_are_partly_outside():
    reads = lax.GatherDimensionNumbers((1, 2), (), (0, 1))
    writes = lax.ScatterDimensionNumbers((1, 2), (), (0, 1))

    def filled(x, starts):
        return jax.grad(lambda x: (lax.gather(x, starts, reads, (2, 3), mode="fill", fill_value=0) ** 2).sum())(x)

    def dropped(x, updates, starts):
        return lax.scatter_add(x, starts, updates, writes, mode="drop")

    x, updates, starts = normal(4, 5), normal(5, 2, 3), np.array([[0, 0], [3, 1], [-1, 0], [1, 3], [2, 2]], np.int32)
    agrees(filled, x, starts)
    agrees(dropped, x, updates, starts)
    expected = jax.vjp(lambda x, updates: dropped(x, updates, starts), x, updates)[1](x)
    check(tracelo("grad", "-", text=export(dropped, x, updates, starts)), [x, updates, starts, x], expected, "gradient")


def test_sums_of_narrow_floats():
    for dtype in (jnp.bfloat16, jnp.float16):

        def sums(ones, places, dtype=dtype):
            x, zero = ones.astype(dtype), np.zeros((), dtype)
            results = [
                lax.reduce(x, zero, lax.add, (0,)),
                lax.reduce((x, x), (zero, zero), lambda a, b: (b[0] + a[0], a[1] + b[1]), (0,))[1],
                lax.reduce_window(x, zero, lax.add, (4096,), (4096,), "VALID")[0],
                lax.cumsum(x)[-1],
                jnp.zeros(3, dtype).at[places].add(x)[1],
                jax.grad(lambda bias: (x + bias).astype(float).sum())(zero),
            ]
            return jnp.stack(results).astype(np.float32)

        inputs = [np.ones(4096, np.float32), np.ones(4096, np.int32)]
        check(export(sums, *inputs), inputs, np.full(6, 4096, np.float32), f"sums of {dtype}")


def test_gradients_of_exported_activations():
    x = np.array([-200, -80, -20, -1, 0, 1, 20, 80, 200], np.float32)
    wide = x.astype(float)
    up, down = 1 / (1 + np.exp(-wide)), 1 / (1 + np.exp(wide))
    for function, slope in [
        (jax.nn.sigmoid, up * down),
        (jax.nn.silu, up + wide * up * down),
        (jax.nn.softplus, up),
        (jax.nn.log_sigmoid, down),
        (lambda x: jnp.where(x > 50, x, jnp.log1p(jnp.exp(x))), up),
        (jnp.tanh, np.cosh(wide) ** -2),
        (jax.nn.elu, np.exp(np.minimum(wide, 0))),
    ]:
        for engine in ENGINES:
            (ours,) = run_tracelo(tracelo("grad", "-", text=export(function, x)), [x, np.ones_like(x)], engine)
            np.testing.assert_allclose(ours, slope.astype(np.float32), rtol=1e-5, err_msg=function.__name__)


def test_complex_functions_near_their_limits():
    parts = np.array([0.0, 1e-300, 0.5, 1.0, 3.0, 30.0, 705.0, 710.2, 800.0, 1e160, 1.7e308])
    parts = np.concatenate([parts, -parts])
    z = np.array([complex(x, y) for x in parts for y in parts])
    for name in "sin cos tan sinh cosh tanh exp log sqrt arcsin arccos arctan arcsinh arccosh arctanh".split():
        op = {"sin": "sine", "cos": "cosine", "exp": "exponential"}.get(name, name.replace("arc", "a"))
        dialect = "chlo" if name.startswith("arc") or name in ("sinh", "cosh") else "stablehlo"
        ty = f"tensor<{len(z)}xcomplex<f64>>"
        text = f'func.func @main(%z: {ty}) -> {ty} {{ %w = "{dialect}.{op}"(%z) : ({ty}) -> {ty} return %w : {ty} }}'
        with np.errstate(all="ignore"):
            expected = getattr(np, name)(z)
        (ours,) = run_tracelo(text.encode(), [z])
        np.testing.assert_allclose(ours.view(float), expected.view(float), rtol=1e-14, atol=1e-320, err_msg=name)


def test_meshes_in_another_order():
    devices = np.array(jax.devices())
    mesh = Mesh(devices.reshape(2, 2), ("x", "y"))

    def local(c):
        turned = lax.ppermute(c, "y", [(0, 1), (1, 0)])
        return lax.all_gather(turned, "x", tiled=True) + lax.psum(c, ("y", "x")).sum() + lax.axis_index("y")

    def manual(a):
        return jax.shard_map(local, mesh=mesh, in_specs=P("x", "y"), out_specs=P("x", "y"))(a)

    def automatic(a):
        return lax.with_sharding_constraint(a @ a, NamedSharding(mesh, P("y", "x"))).cumsum(0)

    a = normal(4, 4)
    agrees(manual, a)
    reordered = export(automatic, a).replace(b'"y"=2]>', b'"y"=2], device_ids=[2, 0, 3, 1]>')
    assert b"device_ids=[2, 0, 3, 1]" in tracelo("opt", "-", text=reordered)
    check(reordered, [a], automatic(a), "reordered")


def test_python_callbacks_fail_only_when_reached():
    def guarded(x):
        return lax.cond(x.sum() > 0, lambda: x, lambda: jax.pure_callback(np.abs, jax.typeof(x), x))

    x = np.ones(3, np.float32)
    agrees(guarded, x, mentions=b"python_cpu_callback")
    for engine in ENGINES:
        with np.testing.assert_raises_regex(AssertionError, "call back into Python"):
            run_tracelo(export(guarded, x), [-x], engine)


def test_narrow_types_in_files():
    for dtype in (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.int4, ml_dtypes.float4_e2m1fn):
        x = np.array([-3, 0, 1, 2], dtype)
        (ours,) = run_tracelo(export(lax.neg, x), [x])
        assert ours.view(dtype).astype(float).tolist() == [3, 0, -1, -2], dtype


def test_narrow_floats_in_bytecode():
    names = ["e5m2", "e4m3", "e4m3fn", "e5m2fnuz", "e4m3fnuz", "e4m3b11fnuz", "e3m4", "e8m0fnu"]

    def rounded(x):
        dtypes = [jnp.float4_e2m1fn, *(getattr(jnp, f"float8_{name}") for name in names)]
        return [lax.optimization_barrier(x.astype(dtype)).astype(x.dtype) for dtype in dtypes]

    x, bytecode = np.abs(normal(16)) + 0.1, io.BytesIO()
    jax.jit(rounded).lower(x).compiler_ir().operation.write_bytecode(bytecode)
    check(bytecode.getvalue(), [x], jax.jit(rounded)(x), "narrow floats in bytecode")


for test in [value for name, value in globals().items() if name.startswith("test_")]:
    test()
