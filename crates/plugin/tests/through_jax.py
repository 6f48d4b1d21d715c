"""The installed wheel, as JAX programs use it. Expected values are NumPy's, or those of XLA in the same process."""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
import unittest
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

os.environ.update(JAX_PLATFORMS="tracelo", TRACELO_DEVICES="4")

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import jax_tracelo  # noqa: E402
import ml_dtypes  # noqa: E402
import numpy as np  # noqa: E402
from jax.experimental import io_callback, serialize_executable  # noqa: E402
from jax.experimental.custom_partitioning import custom_partitioning  # noqa: E402
from jax.experimental.layout import Format, Layout  # noqa: E402
from jax.sharding import AxisType, NamedSharding  # noqa: E402
from jax.sharding import PartitionSpec as P  # noqa: E402
from numpy.testing import assert_array_equal  # noqa: E402

MATRIX = np.arange(16, dtype=np.float32).reshape(4, 4)
OURS, XLAS = "[TraceloCpuDevice(id=0)]", "[CpuDevice(id=0)]"


def python(code, **environment):
    variables = {name: value for name, value in {**os.environ, **environment}.items() if value}
    done = subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True, text=True)
    return done.stdout + done.stderr


def aligned(count):
    memory = np.arange(count + 16, dtype=np.float32)
    return memory[-memory.ctypes.data % 64 // 4 :][:count]


def mesh(axis_type=AxisType.Auto):
    return jax.make_mesh((2, 2), ("a", "b"), axis_types=(axis_type,) * 2)


class Installing(unittest.TestCase):
    def test_the_default_backend_stays(self):
        code = "import jax; print(jax.devices(), jax.devices('tracelo'))"
        self.assertEqual(python(code, JAX_PLATFORMS="", TRACELO_DEVICES=""), f"{XLAS} {OURS}\n")

    def test_it_stands_in_for_the_cpu_unless_both_are_named(self):
        show = "print(jax.default_backend(), jax.devices(), jax.devices('cpu'), jax.devices('tracelo'))"
        for variable, configured, default, cpu in [
            ("tracelo", None, OURS, OURS),
            ("tracelo", "cpu", OURS, OURS),
            ("", "tracelo", OURS, OURS),
            ("tracelo,cpu", None, OURS, XLAS),
            ("tracelo", "cpu,tracelo", XLAS, XLAS),
        ]:
            choice = f"jax.config.update('jax_platforms', {configured!r});" if configured else ""
            said = python(f"import jax; {choice} {show}", JAX_PLATFORMS=variable, TRACELO_DEVICES="")
            self.assertEqual(said, f"cpu {default} {cpu} {OURS}\n")

    def test_a_jax_that_lacks_a_private_name_is_reported_at_import(self):
        said = python("import jax._src.callback as it; del it.emit_python_callback; import jax_tracelo")
        self.assertRegex(said, "ImportError: .* with JAX .*, which lacks jax._src.callback.emit_python_callback")

    def test_devices_are_counted_as_xlas_are(self):
        code, flag = "import jax; print(jax.device_count())", "--xla_force_host_platform_device_count=3"
        self.assertEqual(python(code, TRACELO_DEVICES="", XLA_FLAGS=flag), "3\n")
        self.assertIn("TRACELO_DEVICES must be a number", python(code, TRACELO_DEVICES="many"))

    def test_subnormals_are_kept_whichever_thread_has_started_the_pool(self):
        code = (
            "import jax, numpy as np; x = np.full(1 << 20, -90, np.float32)\n"
            "has_mass = jax.jit(lambda x: jax.numpy.exp(x) > 0)\n"
            "print(all(np.asarray(has_mass(x)).all() for _ in range(20)))"
        )
        self.assertEqual(python(code), f"{np.exp(np.float32(-90)) > 0}\n")

    def test_the_library_exports_only_its_own_symbols_and_needs_no_llvm(self):
        symbols = subprocess.check_output(["nm", "-D", "--defined-only", jax_tracelo.LIBRARY], text=True)
        self.assertEqual([it.split()[-1] for it in symbols.splitlines() if " tracelo_" not in it], ["GetPjrtApi"])
        needed = subprocess.check_output(["readelf", "-d", jax_tracelo.LIBRARY], text=True)
        self.assertNotRegex(needed, "(?i)NEEDED.*(llvm|mlir)")


class Buffers(unittest.TestCase):
    def test_every_dtype_goes_there_and_back(self):
        names = "bool int2 int4 int8 int16 int32 int64 uint2 uint4 uint8 uint16 uint32 uint64 bfloat16 float16 float32"
        names += " float64 complex64 complex128 float4_e2m1fn float8_e3m4 float8_e4m3 float8_e4m3fn float8_e4m3fnuz"
        names += " float8_e4m3b11fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu"
        for name in names.split():
            with self.subTest(name), jax.enable_x64():
                x = np.array([1, 1 if "e8m0" in name else -1, 2]).astype(getattr(ml_dtypes, name, name))
                result = np.asarray(jnp.flip(x))
                self.assertEqual((result.dtype, result.tobytes()), (x.dtype, x[::-1].tobytes()))

    def test_any_strides_are_read(self):
        x = np.arange(70 * 40 * 3, dtype=np.int16).reshape(70, 40, 3)
        for view in [x.T, x[::-1, ::3], x[..., 1].T, np.broadcast_to(x[0, :, :1], (5, 40, 7)), x[:0], x[3, 4, 2]]:
            assert_array_equal(jax.device_put(view), view)

    def test_aligned_memory_is_shared_both_ways_and_given_back(self):
        host = aligned(64)
        x, watcher = jax.device_put(host), weakref.ref(host)
        self.assertEqual({x.unsafe_buffer_pointer(), np.asarray(x).ctypes.data}, {host.ctypes.data})
        del host, x
        jax._src.lib._jax.collect_garbage()
        self.assertIsNone(watcher())

    def test_a_copy_is_one_and_donation_spares_the_host(self):
        host = aligned(64)
        before, copy = host.copy(), jnp.array(host)
        jax.jit(lambda x: x + 1, donate_argnums=0)(jax.device_put(host))
        assert_array_equal(host, before)
        host[:] = -1
        assert_array_equal(copy, before)

    def test_a_view_outlives_deletion_and_donation(self):
        x = jnp.arange(100.0)
        view = np.asarray(x)
        jax.jit(lambda x: x + 1, donate_argnums=0)(x)
        x.delete()
        jnp.zeros(100)
        assert_array_equal(view, np.arange(100))

    def test_dlpack_shares_memory(self):
        x = jnp.arange(64.0)
        self.assertEqual(np.from_dlpack(x).ctypes.data, x.unsafe_buffer_pointer())
        host = aligned(64)
        imported = jnp.from_dlpack(host)
        self.assertEqual((imported.device, imported.unsafe_buffer_pointer()), (jax.devices()[0], host.ctypes.data))

    def test_donation_reuses_memory(self):
        x = jnp.arange(1000.0)
        address = x.unsafe_buffer_pointer()
        y = jax.jit(lambda x: x * 2, donate_argnums=0)(x)
        self.assertEqual((x.is_deleted(), y.unsafe_buffer_pointer(), y[7]), (True, address, 14))

    def test_memory_is_counted(self):
        device = jax.devices()[3]
        before = device.memory_stats()["bytes_in_use"]
        x = jax.device_put(np.zeros(1000, np.float32), device)
        self.assertEqual(device.memory_stats()["bytes_in_use"], before + 4000)
        x.delete()
        self.assertEqual(device.memory_stats()["bytes_in_use"], before)

    def test_memory_kinds_and_layouts_are_kept(self):
        wanted = Format(Layout((1, 0)), NamedSharding(mesh(), P(), memory_kind="pinned_host"))
        y = jax.jit(lambda x: x + 1, out_shardings=wanted)(MATRIX)
        self.assertEqual((y.format.layout.major_to_minor, y.sharding), ((1, 0), wanted.sharding))
        assert_array_equal(y, MATRIX + 1)


class Programs(unittest.TestCase):
    def test_results_are_xlas_in_the_same_process(self):
        code = """if True:
            import jax, jax.numpy as jnp, numpy as np

            @jax.jit
            def program(key):
                a = jax.random.normal(key, (6, 6))
                values = jnp.linalg.eigvalsh(a @ a.T)
                slope = jax.grad(lambda a: jnp.linalg.slogdet(a)[1])(a)
                chosen = jax.lax.platform_dependent(default=lambda: 1.0, cpu=lambda: 2.0)
                doubled = jax.pure_callback(lambda a: a * 2, a, a)
                return values, slope, jnp.fft.rfft(jnp.cumsum(jnp.sort(a))), chosen, doubled

            ours = program(jax.random.key(0))
            theirs = program(jax.device_put(jax.random.key(0), jax.devices("cpu")[0]))
            for got, want in zip(ours, theirs, strict=True):
                np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-4)
            print([got.device], [want.device], "tracelo" in got.device.client.platform_version)"""
        self.assertEqual(python(code, JAX_PLATFORMS="tracelo,cpu"), f"{OURS} {XLAS} True\n")

    def test_a_small_function_gets_machine_code_later_and_keeps_its_bits(self):
        x = np.linspace(-3, 3, 200, dtype=np.float32)
        compiled = jax.jit(lambda x: jnp.tanh(x) * jnp.exp(x).sum()).lower(x).compile()
        self.assertEqual(compiled.memory_analysis().generated_code_size_in_bytes, 0)
        with ThreadPoolExecutor(3) as threads:
            results = set(threads.map(lambda _: np.asarray(compiled(x)).tobytes(), range(1000)))
        self.assertEqual(len(results), 1)
        self.assertGreater(compiled.memory_analysis().generated_code_size_in_bytes, 0)

    def test_generated_code_finds_the_systems_routines(self):
        x = np.linspace(-9, 9, 200_000)
        with jax.enable_x64():
            assert_array_equal(jnp.asarray(x).astype(jnp.float16), x.astype(np.float16))

    def test_a_function_may_have_no_results(self):
        self.assertIsNone(jax.jit(lambda x: None)(jax.device_put(MATRIX, NamedSharding(mesh(), P("a")))))

    def test_an_export_for_a_cpu_runs(self):
        for platforms in (None, ["cpu"]):
            assert_array_equal(
                jax.export.export(jax.jit(jnp.negative), platforms=platforms)(MATRIX).call(MATRIX), -MATRIX
            )

    def test_an_export_for_the_platform_tracelo_runs(self):
        saved = Path(__file__).parents[3] / "tests/fixtures/exported-on-plugin-v1.jax"
        exported = jax.export.deserialize(bytearray(saved.read_bytes()))
        self.assertEqual(exported.platforms, ("tracelo",))
        assert_array_equal(exported.call(MATRIX[0, :3]), [1, 3, 5])

    def test_what_is_unsupported_is_named_with_its_line(self):
        with self.assertRaisesRegex(jax.errors.JaxRuntimeError, r"through_jax.py:\d+:\d+: .*nowhere"):
            jax.jit(lambda x: jax.ffi.ffi_call("nowhere", x)(x))(MATRIX)

    def test_too_much_memory_is_an_exception(self):
        with self.assertRaisesRegex(jax.errors.JaxRuntimeError, "RESOURCE_EXHAUSTED"):
            jnp.zeros((1 << 24, 1 << 24))


class Saving(unittest.TestCase):
    def test_an_executable_is_saved_with_its_machine_code(self):
        x = np.ones(200_000, np.float32)
        compiled = jax.jit(jnp.exp).lower(x).compile()
        saved = serialize_executable.serialize(compiled)
        self.assertGreater(len(saved[0]), compiled.memory_analysis().generated_code_size_in_bytes)
        loaded = serialize_executable.deserialize_and_load(*saved, execution_devices=jax.devices()[:1])
        assert_array_equal(loaded(x), compiled(x))

    def test_the_persistent_cache_is_hit(self):
        code = """if True:
            import jax, numpy
            jax.monitoring.register_event_listener(lambda name: 'cache_hits' in name and print('hit'))
            print(jax.jit(lambda x: x * 3)(numpy.float32(2)))"""
        with tempfile.TemporaryDirectory() as folder:
            variables = {"JAX_COMPILATION_CACHE_DIR": folder, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
            self.assertEqual([python(code, **variables) for _ in range(2)], ["6.0\n", "hit\n6.0\n"])


class Devices(unittest.TestCase):
    def test_the_shardings_that_were_chosen_are_reported(self):
        grid = mesh()
        x, w = (jax.device_put(MATRIX, NamedSharding(grid, spec)) for spec in (P("b"), P(None, "a")))
        y, total = jax.jit(lambda x, w, b: (x @ w + b, x.sum()))(x, w, MATRIX)
        self.assertEqual((y.sharding.spec, total.sharding.spec, total), (P("b", "a"), P(), 120))
        for shard in y.addressable_shards:
            assert_array_equal(shard.data, (MATRIX @ MATRIX + MATRIX)[shard.index])

    def test_shard_map_and_pmap(self):
        summed = jax.shard_map(
            lambda x: jax.lax.psum(x, "a"), mesh=mesh(), in_specs=P("a", "b"), out_specs=P(None, "b")
        )
        assert_array_equal(jax.jit(summed)(MATRIX), MATRIX[:2] + MATRIX[2:])
        assert_array_equal(jax.pmap(lambda x: x - jax.lax.pmax(x, "i"), "i")(MATRIX), MATRIX - MATRIX[3])

    def test_unreduced_arrays_hold_terms(self):
        with jax.set_mesh(mesh(AxisType.Explicit)):
            x, w = jax.device_put(MATRIX, P(None, "b")), jax.device_put(MATRIX, P("b"))
            y = jax.jit(lambda x, w: jnp.einsum("ij,jk", x, w, out_sharding=P(unreduced={"b"})))(x, w)
            assert_array_equal(y.addressable_shards[1].data, MATRIX[:, 2:] @ MATRIX[2:])
            assert_array_equal(jax.sharding.reshard(y, P()), MATRIX @ MATRIX)

    def test_a_custom_partitioning_is_its_function(self):
        double = custom_partitioning(lambda x: x * 2)
        double.def_partition(partition=None, sharding_rule="i j -> i j")
        assert_array_equal(jax.jit(double)(jax.device_put(MATRIX, NamedSharding(mesh(), P("a")))), MATRIX * 2)


class Callbacks(unittest.TestCase):
    def test_they_run_in_order_and_may_keep_their_operands(self):
        kept = []

        def step(count, _):
            io_callback(kept.append, None, jnp.full(64, count), ordered=True)
            jax.debug.print("{}", count, ordered=True)
            return jax.pure_callback(lambda x: x + 1, count, count), None

        with contextlib.redirect_stdout(io.StringIO()) as printed:
            self.assertEqual(jax.lax.scan(step, jnp.int32(0), length=3)[0], 3)
            jax.effects_barrier()
        self.assertEqual(printed.getvalue(), "0\n1\n2\n")
        assert_array_equal(kept, np.arange(3).repeat(64).reshape(3, 64))

    def test_one_runs_once_for_whole_arrays_and_once_for_each_shard(self):
        shapes = []

        def double(x):
            return io_callback(lambda x: shapes.append(x.shape) or x * 2, jax.ShapeDtypeStruct(x.shape, x.dtype), x)

        with jax.set_mesh(mesh()):
            x = jax.device_put(MATRIX, P("a", "b"))
            for function in (double, jax.shard_map(double, in_specs=P("a", "b"), out_specs=P("a", "b"))):
                assert_array_equal(jax.jit(function)(x), MATRIX * 2)
        self.assertEqual(shapes, [(4, 4)] + [(2, 2)] * 4)

    def test_an_exception_comes_back(self):
        def fail(x):
            raise ValueError("from the host")

        with self.assertRaisesRegex(Exception, "from the host"), self.assertLogs("jax", "ERROR"):
            jax.jit(lambda x: jax.pure_callback(fail, x, x))(jax.device_put(MATRIX, NamedSharding(mesh(), P("a"))))


class Explaining(unittest.TestCase):
    def test_remarks_name_the_function_and_the_python_line(self):
        with tempfile.NamedTemporaryFile("w", suffix=".py") as script:
            script.write("import jax\ndef wave(x):\n    y = x + 1\n    return jax.lax.sin(y)\n")
            script.write("jax.jit(wave)(jax.numpy.ones(8))\n")
            script.flush()
            code = f"import runpy; runpy.run_path({script.name!r})"
            said = python(code, TRACELO_REMARKS="1", TRACELO_TIME_PASSES="1")
        self.assertIn('remarks on "jit_wave"', said)
        self.assertRegex(said, r"\.py:3:\d+: fuse applied: fused stablehlo.add into stablehlo.sine at .*\.py:4:")
        self.assertIn('time to compile "jit_wave"', said)


if __name__ == "__main__":
    unittest.main()
