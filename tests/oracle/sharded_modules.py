"""On 4 devices, XLA gives our values for our sharded modules, and we give XLA's for those that JAX writes."""

import io
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from command import FORMS, assert_same, run_tracelo, tracelo
from jax import lax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxlib import xla_client
from xla import verified

jax.config.update("jax_num_cpu_devices", 4)
mesh = jax.make_mesh((2, 2), ("x", "y"), axis_types=(AxisType.Auto,) * 2)
rng = np.random.default_rng(0)


def run_xla_on_mesh(text, inputs):
    """XLA chooses the shardings that the module leaves open, so it is asked for them."""
    devices, options = xla_client.DeviceList(tuple(jax.devices())), xla_client.CompileOptions()
    build = options.executable_build_options
    build.num_partitions, build.use_spmd_partitioning, build.use_shardy_partitioner = 4, True, True
    build.device_assignment = xla_client.DeviceAssignment.create(np.arange(4).reshape(1, 4))
    executable = devices[0].client.compile_and_load(verified(text), devices, options)

    def shardings(protos):
        return [jax._src.sharding_impls.GSPMDSharding(devices, proto) for proto in protos]

    arguments = list(map(jax.device_put, inputs, shardings(executable.get_parameter_shardings())))
    results = executable.execute_sharded(arguments).disassemble_into_single_device_arrays()
    # The module must outlive the ops and types that are read from it.
    module = verified(text)
    types = next(op for op in module.body.operations if op.operation.name == "func.func").type.results
    whole = map(
        jax.make_array_from_single_device_arrays,
        (tuple(ty.shape) for ty in types),
        shardings(executable.get_output_shardings()),
        results,
    )
    return list(map(np.asarray, whole))


def normal(*shapes):
    return [rng.standard_normal(shape).astype(np.float32) for shape in shapes]


for name, inputs in [("sharded_matmul", normal((64, 256), (256, 32))), ("shard_map", normal((16, 64), (64, 32)))]:
    ours = run_tracelo(tracelo("dump", name), inputs)
    verified(tracelo("dump", name, "--stage", "partitioned"))
    for form in FORMS:
        assert_same(ours, run_xla_on_mesh(tracelo("dump", name, *form), inputs), f"{name} {form}")


def automatic(a, b):
    product = lax.with_sharding_constraint(a @ b, NamedSharding(mesh, P(("x", "y"), P.UNCONSTRAINED)))
    uneven = lax.with_sharding_constraint(product[:7], NamedSharding(mesh, P("y", "x")))
    slope = jax.grad(lambda b: lax.scan(lambda h, _: (jnp.tanh(h @ b), None), a, length=3)[0].sum())(b)
    return jnp.sort(product, 0), jax.nn.softmax(uneven, 0), slope


def manual(a, b):
    def local(c):
        spread = lax.psum_scatter(lax.all_gather(c, "x", tiled=True), "y", tiled=True)
        swapped = lax.ppermute(lax.all_to_all(spread, "x", 0, 1, tiled=True), "x", [(0, 1)])
        return lax.pmax(c, "y") + lax.axis_index("x"), swapped

    def nested(c):
        inner = jax.shard_map(
            lambda d: d * lax.psum(d, "y"), in_specs=P(None, "y"), out_specs=P(None, "y"), axis_names={"y"}
        )
        return lax.psum(inner(c), "x")

    return (
        jax.shard_map(local, mesh=mesh, in_specs=P("x", "y"), out_specs=(P("x"), P("x", "y")))(a @ b),
        jax.shard_map(nested, mesh=mesh, in_specs=P("x"), out_specs=P(), axis_names={"x"})(a),
    )


for function in automatic, manual:
    inputs, given = (
        [0.4 * x for x in normal((8, 8), (8, 8))],
        (NamedSharding(mesh, P("x")), NamedSharding(mesh, P(None, "y"))),
    )
    lowered = jax.jit(function, in_shardings=given).lower(*inputs)
    text, expected = lowered.as_text(debug_info=True).encode(), jax.tree.leaves(lowered.compile()(*inputs))
    for engine in ("jit", "interpreter"):
        assert_same(run_tracelo(text, inputs, engine), expected, f"{function.__name__} under {engine}")
    assert_same(run_xla_on_mesh(tracelo("opt", "-", text=text), inputs), expected, f"{function.__name__} printed")
    propagated = tracelo("opt", "-", "--pass", "propagate-shardings", text=text)
    assert_same(run_xla_on_mesh(propagated, inputs), expected, f"{function.__name__} propagated")
    # These modules are only verified: XLA takes no `sdy.reshard` from outside, and would partition a second time.
    for passes in "propagate-shardings,insert-reshards", "partition":
        verified(tracelo("opt", "-", "--pass", passes, text=text))

# Shardy itself checks these modules, and writes them in its other forms.
for part in (Path(__file__).parents[1] / "lit/run/shardy.mlir").read_text().split("// -----"):
    module = verified(re.sub(r".*check\.expect.*", "", part).encode())
    generic, bytecode = module.operation.get_asm(print_generic_op_form=True), io.BytesIO()
    module.operation.write_bytecode(bytecode)
    forms = [str(module).encode(), generic.encode(), bytecode.getvalue()]
    assert len({tracelo("opt", "-", text=form) for form in forms}) == 1

explicit = jax.make_mesh((2, 2), ("x", "y"), axis_types=(AxisType.Explicit,) * 2)


def unreduced(a, b):
    terms = jnp.dot(a, b, out_sharding=P("x", unreduced={"y"}))
    local = jax.shard_map(lambda t: t + t, in_specs=P("x", unreduced={"y"}), out_specs=P("x", unreduced={"y"}))
    return jax.sharding.reshard(local(terms) + terms, P("x"))


with jax.set_mesh(explicit):
    inputs = normal((8, 8), (8, 8))
    text = jax.jit(unreduced).lower(*map(jax.device_put, inputs, (P("x", "y"), P("y")))).as_text().encode()
assert b"unreduced" in text
assert_same(run_tracelo(text, inputs), [3 * inputs[0] @ inputs[1]], "unreduced")
