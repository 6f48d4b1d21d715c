"""Handlers that are built against this jaxlib's headers. Expected values are NumPy's, or XLA's in the same process."""

import ctypes
import functools
import gc
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

os.environ.update(JAX_PLATFORMS="tracelo,cpu", JAX_NUM_CPU_DEVICES="4", JAX_ENABLE_X64="1")

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import ml_dtypes  # noqa: E402
import numpy as np  # noqa: E402
from jax.experimental import io_callback, serialize_executable  # noqa: E402
from jax.experimental.buffer_callback import buffer_callback  # noqa: E402
from jax.extend.core import Primitive  # noqa: E402
from jax.ffi import ffi_call, pycapsule, register_ffi_target  # noqa: E402
from jax.interpreters import mlir  # noqa: E402
from jax.sharding import Mesh, NamedSharding  # noqa: E402
from jax.sharding import PartitionSpec as P  # noqa: E402
from jaxlib import _jax  # noqa: E402
from numpy.testing import assert_array_equal  # noqa: E402

FOLDER = tempfile.TemporaryDirectory()
PATH = f"{FOLDER.name}/handlers.so"
SOURCE = Path(__file__).parents[3] / "tests/ffi/handlers.cc"
subprocess.run(
    ["c++", "-std=c++17", "-shared", "-fPIC", "-w", "-I", jax.ffi.include_dir(), SOURCE, "-o", PATH], check=True
)
LIBRARY = ctypes.CDLL(PATH)
LIBRARY.CounterId.restype = LIBRARY.CounterInfo.restype = ctypes.c_void_p

MATRIX = np.arange(16, dtype=np.float32).reshape(4, 4)
CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
COUNT, TEXT = jax.ShapeDtypeStruct((), np.int32), jax.ShapeDtypeStruct((4096,), np.uint8)


def register(*names, **options):
    for name in names:
        register_ffi_target(name, pycapsule(getattr(LIBRARY, name)), platform="cpu", **options)


def register_stages(name, **stages):
    register_ffi_target(name, {stage: pycapsule(getattr(LIBRARY, it)) for stage, it in stages.items()})


# These are registered before JAX starts its backends, the next ones after it, and the last with jaxlib directly.
jax.ffi.register_ffi_type(
    "Counter", dict(type_id=pycapsule(LIBRARY.CounterId()), type_info=pycapsule(LIBRARY.CounterInfo()))
)
register_stages("Next", instantiate="Instantiate", execute="Next")
register("Describe", "Copy", "Totals", "Count", "Fail")
register("UntypedSum", api_version=0)
BACKENDS = {name: jax.devices(name) for name in ("tracelo", "cpu")}
register_stages("Stages", instantiate="Instantiate", prepare="Prepare", initialize="Initialize", execute="Initialized")
register("InPlace", "Scratch", "Place", "ForGpu", "Internal")
register("UntypedPair", api_version=0)
_jax.register_custom_call_target("Square", pycapsule(LIBRARY.Square), "Host", 1)


def on_both(run):
    """Returns what `run` makes of four of Tracelo's devices, and of four of XLA's."""

    def on(devices):
        with jax.default_device(devices[0]):
            return jax.tree.map(np.asarray, run(devices))

    return [on(devices) for devices in BACKENDS.values()]


def split(devices, *axes):
    return NamedSharding(Mesh(np.reshape(devices, (2, 2)), ("a", "b")), P(*axes))


def totals(x, scale=1, **options):
    return ffi_call("Totals", jax.ShapeDtypeStruct(x.shape, x.dtype), **options)(x, scale=np.float32(scale))


def in_place(step, x):
    return ffi_call("InPlace", x, input_output_aliases={1: 0})(step, x)


def effect(name, **attributes):
    return jax.block_until_ready(ffi_call(name, COUNT, has_side_effect=True)(**attributes))


class Case(unittest.TestCase):
    def assert_as_on_xla(self, function, *arguments):
        ours, theirs = on_both(lambda _: jax.jit(function)(*arguments))
        jax.tree.map(lambda a, b: self.assertEqual((a.dtype, a.tobytes()), (b.dtype, b.tobytes())), ours, theirs)
        return ours

    def assert_described_as_on_xla(self, *operands, options=None, **attributes):
        describe = ffi_call("Describe", TEXT, **options or {})
        texts = on_both(lambda _: jax.jit(lambda *operands: describe(*operands, **attributes))(*operands))
        ours, theirs = (text.tobytes().rstrip(b"\0").decode() for text in texts)
        self.assertEqual(ours, theirs)
        self.assertEqual(ours.count("shape"), len(operands))

    def assert_both_raise(self, pattern, run):
        for name, devices in BACKENDS.items():
            with self.subTest(name), jax.default_device(devices[0]):
                self.assertRaisesRegex(jax.errors.JaxRuntimeError, pattern, lambda: jax.block_until_ready(run()))


class Buffers(Case):
    def test_every_dtype_arrives_and_returns(self):
        names = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
        rare = "bfloat16 float8_e3m4 float8_e4m3 float8_e4m3fn float8_e4m3fnuz float8_e4m3b11fnuz float8_e5m2"
        rare += " float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn int4 uint4 int2 uint2"
        for dtype in [*names.split(), *(getattr(ml_dtypes, name) for name in rare.split())]:
            with self.subTest(dtype):
                x = np.array([[1, -2, 0, 1], [-1, 1, 1, 0]]).astype(dtype)
                self.assert_described_as_on_xla(x)
                self.assertEqual(np.asarray(ffi_call("Copy", x)(x)).tobytes(), x.tobytes())

    def test_any_number_of_arrays_of_any_size_is_aligned(self):
        arrays = [np.float32(1), MATRIX[:0], CUBE, *(np.arange(count, dtype=np.int8) for count in range(1, 70, 7))]
        self.assert_as_on_xla(lambda *x: ffi_call("Copy", x)(*x), *arrays)
        self.assert_described_as_on_xla(*arrays)
        self.assert_described_as_on_xla()

    def test_tokens_pass_through(self):
        def described(x):
            token = jax.lax.create_token()
            return ffi_call("Describe", (jax.typeof(token), TEXT), has_side_effect=True)(token, x)[1]

        self.assertIn(b"type 17", self.assert_as_on_xla(described, MATRIX).tobytes())

    def test_layouts_order_the_memory_and_not_the_shape(self):
        self.assert_described_as_on_xla(CUBE, MATRIX, options={"input_layouts": [(1, 2, 0), (1, 0)]})
        for given, taken in [((0, 1, 2), (2, 0, 1)), ((1, 2, 0), (0, 1, 2)), ((2, 0, 1), (1, 0, 2))]:
            self.assert_as_on_xla(ffi_call("Copy", CUBE, input_layouts=[given], output_layouts=taken), CUBE)

    def test_an_aliased_result_starts_as_its_operand_and_leaves_that_alone(self):
        for x in (CUBE, CUBE[0, 0]):
            self.assert_as_on_xla(
                lambda x: (in_place(x, x), x + 0, in_place(x, 2 * x), in_place(x, jnp.ones_like(x))), x
            )
            self.assert_as_on_xla(lambda x: jax.lax.fori_loop(0, 3, lambda _, y: in_place(x, y), x), x)
            kept = jnp.array(x)
            in_place(kept, kept)
            assert_array_equal(kept, x)

    def test_a_donated_array_is_updated_where_it_is(self):
        x = jnp.ones(1024, np.float32)
        address, update = x.unsafe_buffer_pointer(), jax.jit(in_place, donate_argnums=1).lower(x, x).compile()
        self.assertEqual(update.memory_analysis().temp_size_in_bytes, 0)
        self.assertEqual(update(jnp.ones(1024, np.float32), x).unsafe_buffer_pointer(), address)

    def test_untyped_functions_run(self):
        pair, scalar = np.float32([3, 4]), jax.ShapeDtypeStruct((), np.float32)
        self.assertEqual(ffi_call("UntypedSum", scalar, custom_call_api_version=1)(pair), 7)
        call = ffi_call("UntypedPair", (scalar, scalar), custom_call_api_version=3, legacy_backend_config="abc")
        assert_array_equal(call(pair), [4, 3 + ord("a")])
        self.assertRaisesRegex(
            Exception, "untyped function, but the call is typed", ffi_call("UntypedSum", scalar), pair
        )


class Attributes(Case):
    def test_scalars_and_arrays_of_every_type(self):
        for dtype in "int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64".split():
            limits = np.finfo(dtype) if "float" in dtype else np.iinfo(dtype)
            values = np.array([limits.min, limits.max, 1 / 3], dtype)
            arrays = dict(several=values, same=np.full(5, 7, dtype), none=values[:0], matrix=MATRIX.astype(dtype))
            self.assert_described_as_on_xla(least=values[0], most=values[1] // 2, third=values[2], **arrays)

    def test_pythons_values_and_nested_dictionaries(self):
        class Hashable(dict):
            __hash__, __eq__ = object.__hash__, object.__eq__

        inner = {"z": 1, "a": Hashable(deep=np.arange(200), none={}), "Z": "x"}
        self.assert_described_as_on_xla(yes=True, no=False, n=-3, x=0.1, nan=np.nan, tiny=5e-324, inner=inner)
        self.assert_described_as_on_xla(text='a "é"\n\\', raw=b"\xff\0\x01", empty="", **{"b c": np.float32("-inf")})

    def test_a_list_is_refused_by_name(self):
        self.assert_both_raise("INVALID_ARGUMENT.*sizes", lambda: effect("Count", sizes=(1, 2)))


class Programs(Case):
    def test_loops_and_branches(self):
        self.assert_as_on_xla(lambda x: jax.lax.scan(lambda y, row: (totals(y + row, 2), y), x[0], x), MATRIX)
        for is_taken in (False, True):
            self.assert_as_on_xla(lambda p, x: jax.lax.cond(p, totals, jnp.negative, x), is_taken, MATRIX)

    def test_every_vmap_method(self):
        for method in ("sequential", "sequential_unrolled", "expand_dims", "broadcast_all"):
            assert_array_equal(jax.vmap(functools.partial(totals, vmap_method=method), 1, 1)(CUBE), CUBE.cumsum(-1))

    def test_a_custom_vjp(self):
        function = jax.custom_vjp(lambda x: totals(x))
        function.defvjp(lambda x: (totals(x), None), lambda _, g: (totals(g[::-1])[::-1],))
        assert_array_equal(jax.grad(lambda x: function(x).sum())(MATRIX[0]), [4, 3, 2, 1])

    def test_sharded_operands_arrive_whole_except_in_a_shard_map(self):
        def run(devices):
            x = jax.device_put(MATRIX, split(devices, "a", "b"))
            mapped = jax.shard_map(totals, mesh=x.sharding.mesh, in_specs=P("a", "b"), out_specs=P("a", "b"))
            return jax.jit(totals)(x), jax.jit(mapped)(x)

        assert_array_equal(*on_both(run))

    def test_batch_axes_stay_split(self):
        batched = Primitive("batched")
        batched.def_abstract_eval(lambda x: x)

        def lower(ctx, x):
            extra = {"mhlo.frontend_attributes": mlir.ir_attribute({"num_batch_dims": "1"})}
            return jax.ffi.ffi_lowering("Totals", extra_attributes=extra)(ctx, x, scale=np.float32(1))

        mlir.register_lowering(batched, lower)
        y = jax.jit(batched.bind)(jax.device_put(MATRIX, split(jax.devices(), "a", "b")))
        assert_array_equal(y, MATRIX.cumsum(-1))
        self.assertEqual(y.sharding.shard_shape(y.shape), (2, 4))

    def test_only_a_call_with_a_side_effect_is_always_made(self):
        for has_side_effect, count in [(True, 6), (False, 0)]:
            call, before = ffi_call("Count", COUNT, has_side_effect=has_side_effect), LIBRARY.Calls()
            jax.jit(lambda call=call: jax.lax.fori_loop(0, 3, lambda _, n: (call(), call(), n)[2], 0))().item()
            self.assertEqual(LIBRARY.Calls() - before, count)

    def test_a_serialized_executable_finds_its_handler(self):
        saved = serialize_executable.serialize(jax.jit(totals).lower(MATRIX).compile())
        loaded = serialize_executable.deserialize_and_load(*saved, execution_devices=jax.devices()[:1])
        assert_array_equal(loaded(MATRIX), MATRIX.cumsum(-1))

    def test_lapack_stays_tracelos(self):
        code = "import jax; jax.numpy.linalg.cholesky(jax.numpy.eye(40)).block_until_ready()"
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([sys.executable, "-c", code], env={**os.environ, "TRACELO_DUMP": folder}, check=True)
            optimized = "".join(it.read_text() for it in Path(folder).rglob("*optimized*"))
        self.assertIn("tracelo.linalg", optimized)

    def test_handlers_run_without_xlas_backend(self):
        code = (
            f"import ctypes, jax, numpy as np; handler = jax.ffi.pycapsule(ctypes.CDLL({PATH!r}).Copy);"
            "jax.ffi.register_ffi_target('early', handler); jax.devices(); jax.ffi.register_ffi_target('late', handler);"
            "x = np.arange(3); print(*(jax.ffi.ffi_call(it, x)(x) for it in ('early', 'late')), jax.devices('cpu')[0].client.platform_version)"
        )
        said = subprocess.check_output([sys.executable, "-c", code], env={**os.environ, "JAX_PLATFORMS": "tracelo"})
        self.assertRegex(said.decode(), r"(?s)\[0 1 2\] \[0 1 2\] .*tracelo")


class Services(Case):
    def test_a_state_belongs_to_one_call_and_dies_with_its_executable(self):
        def run(_):
            before, count = LIBRARY.LiveStates(), ffi_call("Next", COUNT, has_side_effect=True)
            function = jax.jit(lambda: (count(start=np.int32(5)), count(start=np.int32(5)))).lower().compile()
            seen = [np.array(function()) for _ in range(3)], LIBRARY.LiveStates() - before
            del function
            jax.clear_caches()
            gc.collect()
            return seen, LIBRARY.LiveStates() - before

        jax.clear_caches()
        gc.collect()
        jax.tree.map(assert_array_equal, *on_both(run))
        self.assert_both_raise("INVALID_ARGUMENT.*start is negative", lambda: effect("Next", start=np.int32(-1)))

    def test_each_stage_sees_the_state_of_the_one_before(self):
        self.assertEqual(effect("Stages", start=np.int32(3)), 12)
        before = LIBRARY.LiveStates()
        self.assertEqual((effect("Stages", start=np.int32(3)), LIBRARY.LiveStates()), (12, before))

    def test_tasks_complete_a_future(self):
        self.assert_as_on_xla(lambda x: ffi_call("Square", x)(x) + 1, CUBE)
        self.assert_both_raise("OUT_OF_RANGE.*negative", lambda: ffi_call("Square", CUBE)(CUBE - 5))

    def test_scratch_memory(self):
        effect("Scratch", bytes=100_000)
        self.assertRaisesRegex(Exception, "RESOURCE_EXHAUSTED.*no scratch", effect, "Scratch", bytes=1 << 60)

    def test_devices_have_their_numbers_and_share_a_run(self):
        place, devices = ffi_call("Place", jax.ShapeDtypeStruct((1, 2), np.int32)), BACKENDS["tracelo"]
        mesh = Mesh([devices[3], devices[1]], "a")
        function = jax.jit(jax.shard_map(place, mesh=mesh, in_specs=(), out_specs=P("a")))
        (numbers, runs), (_, later) = np.transpose(function()), np.transpose(function())
        assert_array_equal(numbers, [3, 1])
        self.assertTrue(runs[0] == runs[1] != later[0])
        self.assertEqual(place(jax.device_put(0, devices[2]))[0, 0], 2)

    def test_errors_keep_their_code_and_message(self):
        for code, pattern in [(3, "INVALID_ARGUMENT.*not today"), (15, "DATA_LOSS.*not today")]:
            self.assert_both_raise(pattern, functools.partial(effect, "Fail", code=np.int32(code)))
        self.assert_both_raise("Wrong buffer dtype: expected F32 but got S32", lambda: totals(MATRIX.astype(np.int32)))
        self.assert_both_raise("NOT_FOUND.*No FFI handler registered for Missing", lambda: effect("Missing"))
        thrown = r'UNKNOWN.*ffi_through_jax.py:\d+.*"Fail".*out of tea'
        self.assertRaisesRegex(Exception, thrown, effect, "Fail", code=np.int32(-1))

    def test_what_is_not_served_is_an_error(self):
        self.assertRaisesRegex(Exception, "CPU, which has no stream", effect, "ForGpu")
        self.assertRaisesRegex(Exception, r"UNIMPLEMENTED.*internal C\+\+ API", effect, "Internal")
        wants_stream = buffer_callback(lambda context, _: context.stream, COUNT)
        self.assertRaisesRegex(Exception, "UNIMPLEMENTED", lambda: wants_stream().block_until_ready())


class Python(Case):
    def test_a_buffer_callback_runs_beside_other_callbacks(self):
        def add(_context, y, x):
            np.asarray(y)[...] += np.asarray(x).T

        def function(x):
            y = buffer_callback(add, x, input_output_aliases={0: 0})(x)
            return io_callback(lambda y: y.T, x, jax.pure_callback(np.cumsum, x.ravel(), y).reshape(4, 4), ordered=True)

        self.assert_as_on_xla(function, MATRIX)

    def test_a_partitioned_callback_gets_each_shard(self):
        def run(devices):
            seen = []

            def function(x):
                jax.debug.callback(lambda x: seen.append(x.tolist()), x + 1, partitioned=True)
                jax.debug.callback(lambda x: seen.append(x.tolist()), x)

            for axes in [("a", "b"), (None, "b")]:
                jax.jit(function)(jax.device_put(MATRIX, split(devices, *axes)))
            jax.effects_barrier()
            return str(sorted(seen))

        self.assertEqual(*on_both(run))

    def test_shardings_can_be_inspected_inside_jit(self):
        def run(devices):
            seen = {}

            def inspect(name, x):
                jax.debug.inspect_array_sharding(x, callback=lambda it: seen.update({name: it.shard_shape(x.shape)}))
                return x

            def function(x):
                y = jax.lax.fori_loop(0, 2, lambda _, y: inspect("loop", y + y), inspect("transposed", x.T))
                return inspect("sum", y.sum(0)), inspect("total", x.sum())

            jax.jit(function)(jax.device_put(MATRIX[:, :2], split(devices, "a")))
            return str(sorted(seen.items()))

        self.assertEqual(*on_both(run))
        refuse = jax.jit(lambda x: jax.debug.inspect_array_sharding(x, callback=lambda _: 1 / 0) or x)
        self.assertRaisesRegex(
            Exception, "ZeroDivisionError", refuse, jax.device_put(MATRIX, split(jax.devices(), "a"))
        )

    def test_compiler_options_are_checked(self):
        def run(**options):
            return jax.jit(jnp.negative, compiler_options=options)(MATRIX)

        assert_array_equal(run(xla_cpu_enable_fast_math=False, xla_dump_max_hlo_modules=3), -MATRIX)
        self.assert_both_raise("No such compile option: 'misspelled'", lambda: run(misspelled=1))
        self.assert_both_raise("'often' is not a valid bool", lambda: run(xla_cpu_enable_fast_math="often"))


if __name__ == "__main__":
    unittest.main()
