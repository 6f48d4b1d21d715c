"""Calls that return before they have run, Ctrl-C, and the profiler, through the installed wheel.

A call that went on when it should have stopped would never end, and so trip the watchdog.
"""

import contextlib
import faulthandler
import gc
import glob
import logging
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

os.environ.update(JAX_PLATFORMS="tracelo", TRACELO_DEVICES="2")

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import numpy as np  # noqa: E402
from jax.experimental import io_callback  # noqa: E402
from jax.sharding import Mesh, NamedSharding  # noqa: E402
from jax.sharding import PartitionSpec as P  # noqa: E402
from numpy.testing import assert_array_equal  # noqa: E402

FOR_EVER = -1
ZEROS = np.zeros(300, np.int32)


def add_ones(x, count):
    step = lambda state: (state[0] + 1, jnp.maximum(state[1] - 1, FOR_EVER))  # noqa: E731
    return jax.lax.while_loop(lambda state: state[1] != 0, step, (x, count))[0]


count, count_in_place = jax.jit(add_ones), jax.jit(add_ones, donate_argnums=0)


def python(code):
    preamble = f"import sys; sys.path[0] = {str(Path(__file__).parent)!r}\nfrom asynchronous import *\n"
    done = subprocess.run([sys.executable, "-c", preamble + code], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def queue_threads():
    """The state of each thread that serves a queue. It is `R` while the thread computes."""
    states = []
    for path in Path("/proc/self/task").glob("*/stat"):
        with contextlib.suppress(OSError):
            states += re.findall(r"\(tracelo-calls\) (.)", path.read_text())
    return states


def wait_until(condition):
    while not condition():
        time.sleep(0.01)


def interrupt(wait):
    """Presses Ctrl-C during `wait`. Returns the exception, whose traceback holds the arrays as a notebook's does."""
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        wait()
    except KeyboardInterrupt as error:
        return error
    raise AssertionError("the wait has ended by itself")


class Case(unittest.TestCase):
    def setUp(self):
        faulthandler.dump_traceback_later(120, exit=True)
        count(jnp.asarray(ZEROS), 1), count(ZEROS, 1), count_in_place(jnp.asarray(ZEROS), 1)

    def tearDown(self):
        # No call is left behind, running or suspended.
        wait_until(lambda: gc.collect() >= 0 and not queue_threads())


class Queueing(Case):
    def test_a_call_returns_first_and_stops_when_its_results_are_dropped(self):
        endless = count(ZEROS, FOR_EVER)
        derived = jax.device_put(endless * 2, jax.devices()[1])
        later = count(ZEROS, 3)
        self.assertEqual([endless.is_ready(), derived.is_ready(), later.is_ready()], [False] * 3)
        self.assertEqual(jnp.add(ZEROS[:2], 5).tolist(), [5, 5])
        endless.delete()
        self.assertFalse(later.is_ready())
        del derived
        assert_array_equal(later, 3)

    def test_results_that_are_not_ready_can_be_read_moved_and_donated(self):
        x = count_in_place(count(ZEROS, 100_000), 1)
        narrow, moved = x.astype(jnp.int4), jax.device_put(x, jax.devices()[1])
        narrow.copy_to_host_async()
        split = count(jax.device_put(x, NamedSharding(Mesh(jax.devices(), "a"), P("a"))), 2)
        self.assertEqual(np.frombuffer(memoryview(x), np.int32)[0], 100_001)
        assert_array_equal([moved, split - 2, np.asarray(narrow).astype(int) + 100_000], 100_001)

    def test_a_result_may_be_polled_just_as_its_call_ends(self):
        # jaxlib frees an event from its listener, which may run on the queue's thread while it is still being added.
        def poll(_):
            return [(y := count(ZEROS, steps % 7)).is_ready() * 0 + int(np.asarray(y)[0]) for steps in range(1000)]

        with ThreadPoolExecutor(4) as threads:
            assert_array_equal(list(threads.map(poll, range(4))), [np.arange(1000) % 7] * 4)

    def test_a_queued_call_reuses_donated_memory(self):
        x = count(np.zeros(10_000, np.int32), 1)
        address = x.unsafe_buffer_pointer()
        for _ in range(100):
            x = count_in_place(x, 50)
        self.assertEqual((x.unsafe_buffer_pointer(), x[7]), (address, 5001))

    def test_a_call_with_callbacks_ends_before_it_returns_and_raises_its_error(self):
        seen = []

        def note(x):
            seen.append(int(count(x, 1)[0]))
            assert len(seen) < 2, "from the host"

        noting = jax.jit(lambda x, steps: io_callback(note, None, add_ones(x, steps), ordered=True))
        noting(ZEROS, 1000)
        self.assertEqual(seen, [1001])
        with self.assertRaisesRegex(Exception, "from the host"), self.assertLogs("jax", "ERROR"):
            noting(ZEROS, 1000)

    def test_callbacks_run_on_the_callers_thread_and_keep_64_bits(self):
        seen, large = [], 2**40 + 5
        note = partial(jax.debug.callback, lambda x: seen.append((threading.get_ident(), int(x[0]))))
        with jax.enable_x64(True):
            x = count(np.full(2, large - 9), 9)
            jax.jit(lambda x, steps: note(add_ones(x, steps)))(x, 0)
            self.assertEqual(seen, [(threading.get_ident(), large)])
            with jax.set_mesh(Mesh(jax.devices(), "a")):
                jax.jit(jax.shard_map(note, in_specs=P("a"), out_specs=None))(np.full(2, large))
        self.assertEqual([value for _, value in seen], [large] * 3)

    def test_a_callback_runs_in_a_shard_map_outside_jit(self):
        def double(x):
            return jax.pure_callback(lambda x: x * 2, jax.ShapeDtypeStruct(x.shape, x.dtype), x)

        with jax.set_mesh(Mesh(jax.devices(), "a")):
            x = jax.device_put(np.arange(4), P("a"))
            assert_array_equal(jax.shard_map(double, in_specs=P("a"), out_specs=P("a"))(x), [0, 2, 4, 6])

    def test_a_buffer_cannot_be_donated_and_given_again(self):
        x = jnp.ones(4)
        for donated, fault in [((0, 1), "donate the same buffer twice"), (0, "previously donated"), (1, "also used")]:
            with self.assertRaisesRegex(Exception, fault):
                jax.jit(lambda a, b: (a + 1, b + 1), donate_argnums=donated)(x, x)
        assert_array_equal(x, 1)

    def test_asynchronous_dispatch_can_be_turned_off(self):
        code = "jax.config.update('jax_cpu_enable_async_dispatch', False); print(count(ZEROS, 500_000).is_ready())"
        self.assertEqual(python(code), (0, "True\n"))

    def test_the_process_ends_with_calls_queued_and_exit_handlers_can_read_them(self):
        code = """if True:
            import atexit
            atexit.register(lambda: print(wanted[0]))
            wanted, endless = count(ZEROS, 500_000), count(ZEROS, FOR_EVER)
            threading.Thread(target=lambda: count(ZEROS, FOR_EVER).block_until_ready(), daemon=True).start()"""
        self.assertEqual(python(code), (0, "500000\n"))

    def test_ten_thousand_calls_from_eight_threads(self):
        def refuse(x):
            raise ValueError("from the host")

        fail = jax.jit(lambda x: jax.pure_callback(refuse, x, x))
        logging.disable(logging.ERROR)
        self.addCleanup(logging.disable, logging.NOTSET)

        def work(seed):
            chance, x, total = random.Random(seed), jnp.asarray(ZEROS), 0
            for _ in range(1250):
                choice, steps = chance.randrange(8), chance.randrange(20)
                if choice == 0:
                    endless = count(x, FOR_EVER) + 1
                    time.sleep(chance.random() / 5000)
                    endless.delete()
                elif choice == 1:
                    self.assertRaisesRegex(Exception, "from the host", fail, x)
                elif choice == 2:
                    assert_array_equal(count(x, steps), total + steps)
                elif choice == 3:
                    old, x, total = x, count(x, steps), total + steps
                    old.delete()
                else:
                    x, total = count_in_place(x, steps), total + steps
            assert_array_equal(x, total)

        def in_use():
            gc.collect()
            return jax.devices()[0].memory_stats()["bytes_in_use"]

        before = in_use()
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(work, range(8)))
        wait_until(lambda: in_use() <= before)


class Interrupting(Case):
    def test_every_way_to_wait_is_interrupted_and_leaves_the_cores_free(self):
        split = jax.device_put(ZEROS, NamedSharding(Mesh(jax.devices(), "a"), P("a")))
        waits = [lambda y: y.block_until_ready(), lambda y: jax.block_until_ready([y, y]), np.asarray, jax.device_get]
        waits += [
            lambda y: np.from_dlpack(y.addressable_data(0)),
            repr,
            lambda y: float(y[0]),
            lambda y: jax.device_get(y.astype(jnp.int4)),
        ]
        waits += [lambda y: [y + 1 for _ in range(10_000)], jax.jit(lambda y: jax.debug.callback(id, y))]
        for x in (ZEROS, split):
            for wait in waits:
                wait(count(x, 1))
                held = interrupt(partial(wait, count(x, FOR_EVER)))
                self.assertIsNone(held.__context__)
                wait_until(lambda: "R" not in queue_threads())
                assert_array_equal(count(x, 1000), 1000)

    def test_what_was_interrupted_goes_on_when_it_is_wanted(self):
        steps = 1000
        while True:
            start, steps = time.perf_counter(), steps * 2
            count(ZEROS, steps).block_until_ready()
            if time.perf_counter() - start > 0.4:
                break
        polled = lambda y: wait_until(y.is_ready)  # noqa: E731
        for want in (jax.block_until_ready, np.asarray, polled, lambda y: (y + 1).block_until_ready()):
            state = count_in_place(count_in_place(jnp.asarray(ZEROS), steps), 1)
            interrupt(state.block_until_ready)
            want(state)
            assert_array_equal(state, steps + 1)

    def test_a_call_that_was_resumed_is_suspended_again(self):
        endless = count(ZEROS, FOR_EVER)
        for wait in [endless.block_until_ready] * 2 + [lambda: (endless + 1).block_until_ready()]:
            interrupt(wait)
            wait_until(lambda: "R" not in queue_threads())

    @unittest.skipIf(
        jax.__version_info__ >= (0, 12), "this jaxlib deletes donated arguments, whatever the backend does"
    )
    def test_a_loop_that_waits_for_room_keeps_its_donated_state(self):
        endless, state, done = count(ZEROS, FOR_EVER), [jnp.asarray(ZEROS)], []

        def train():
            while True:
                state[0] = count_in_place(state[0], 1)
                done.append(1)

        interrupt(train)
        endless.delete()
        assert_array_equal(state[0], len(done))

    def test_a_loop_of_callbacks_stops_between_them_and_what_they_computed_is_kept(self):
        state, done = [jnp.asarray(ZEROS)], []

        def note(is_last):
            state[0] = count(state[0], 300_000)
            done.append(1)
            if is_last:
                time.sleep(1000)

        def loop(steps, is_last):
            io_callback(note, None, is_last, ordered=True)
            return add_ones(ZEROS, steps)

        jax.jit(loop)(0, False)
        interrupt(partial(jax.jit(loop), FOR_EVER, False))
        with self.assertLogs("jax", "ERROR"):
            self.assertIsNone(interrupt(partial(jax.jit(loop), 0, True)).__context__)
        jax.jit(loop)(0, False)
        assert_array_equal(state[0], 300_000 * len(done))

    def test_a_call_with_callbacks_runs_on_under_the_programs_own_handler(self):
        signals = []
        self.addCleanup(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, lambda *_: signals.append(1)))
        press = lambda: os.kill(os.getpid(), signal.SIGINT) or time.sleep(0.05) or np.int32(1_000_000)  # noqa: E731
        assert_array_equal(jax.jit(lambda x: add_ones(x, io_callback(press, x[0])))(ZEROS), 1_000_000)
        self.assertEqual(signals, [1])

    def test_a_handler_that_raises_nothing_stops_nothing(self):
        signals, endless = [], count(ZEROS, FOR_EVER)
        later = count(ZEROS, 3)
        previous = signal.signal(signal.SIGINT, lambda *_: signals.append(endless.delete()))
        self.addCleanup(signal.signal, signal.SIGINT, previous)
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        assert_array_equal(later, 3)
        self.assertEqual(len(signals), 1)

    def test_a_script_ends_by_ctrl_c_though_its_call_has_effects(self):
        code = """if True:
            press = lambda: threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start() or np.int32(FOR_EVER)
            jax.jit(lambda x: add_ones(x, io_callback(press, x[0], ordered=True)))(ZEROS)"""
        status, said = python(code)
        self.assertEqual((status, said.splitlines()[-1]), (-signal.SIGINT, "KeyboardInterrupt"), said)


class Profiling(unittest.TestCase):
    def test_kernels_have_their_jax_names_and_lines(self):
        @jax.jit
        def model(x):
            with jax.named_scope("encoder"):
                return jax.nn.relu(x @ x)

        x = jnp.ones((200, 200))
        model(x).block_until_ready()
        with tempfile.TemporaryDirectory() as folder:
            with jax.profiler.trace(folder), jax.profiler.TraceAnnotation("step"):
                model(x).block_until_ready()
            data = jax.profiler.ProfileData.from_file(glob.glob(folder + "/**/*.xplane.pb", recursive=True)[0])
        events = {event.name: event for plane in data.planes for line in plane.lines for event in line.events}
        product = events["jit(model)/encoder/dot_general: f32[200,200] dot_general"]
        stats, line = dict(product.stats), model.__wrapped__.__code__.co_firstlineno + 3
        self.assertEqual((stats["hlo_module"], stats["flops"]), ("jit_model", 2 * 200**3))
        self.assertEqual(stats["source"], f"{os.path.abspath(__file__)}:{line}")
        self.assertTrue(any(name.startswith("jit(model)/encoder/jit(relu)") for name in events), events.keys())
        self.assertTrue(events["step"].start_ns <= product.start_ns < product.end_ns <= events["step"].end_ns)


if __name__ == "__main__":
    unittest.main()
