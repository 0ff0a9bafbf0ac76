"""The machinery under every compiled kernel: arena, object cache, threads and targets."""

import gc
import multiprocessing
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from interp import Interpreter
from interp.formats.tflite.writer import write_tflite
from interp.graph.builder import GraphBuilder
from interp.graph.memory import allocate
from interp.jit.emit import I64, Microkernel
from interp.jit.native import buffers, entry_points
from interp.jit.native.host import chosen_target
from interp.jit.native.routine import Machine
from interp.jit.native.schedule import Handler, Schedule
from tests.jit.harness import routine_of
from tests.support.shared import ROOT

RNG = np.random.default_rng(0)
WEIGHTS = RNG.integers(-4, 5, (150, 70)).astype(np.float32)
ROWS = RNG.integers(-4, 5, (300, 70)).astype(np.float32)
two_cores = pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="needs two cores")


def dense_model(weights=WEIGHTS):
    builder = GraphBuilder()
    operands = [builder.input((1, weights.shape[1])), builder.constant(weights)]
    return write_tflite(builder.model(builder.apply("FULLY_CONNECTED", operands)))


def only_output(interpreter, rows):
    (output,) = interpreter.run(rows).values()
    return output


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 8), st.integers(0, 500)), max_size=30))
def test_buffers_that_are_live_together_never_overlap(requests):
    spans = {buffers.Buffer(size): (first, first + length) for first, length, size in requests}
    offsets, size = buffers.lay_out(spans)
    for time in range(30):
        used = np.zeros(size, int)
        for buffer, (first, last) in spans.items():
            assert offsets[buffer] + buffer.size <= size
            used[offsets[buffer] : offsets[buffer] + buffer.size] += first <= time <= last
        assert used.max(initial=0) <= 1


def test_a_chain_of_buffers_reuses_the_arena():
    spans = {buffers.Buffer(1024): (time, time + 1) for time in range(100)}
    assert buffers.lay_out(spans)[1] == 2048


def test_what_enters_a_loop_lives_through_it():
    entering, inside = buffers.Address.temporary(1), buffers.Address.temporary(1)
    spans = buffers.lifetimes([(0, entering), (2, entering), (3, inside), (4, inside)], [(1, 6)])
    assert (spans[entering.buffer], spans[inside.buffer]) == ((0, 6), (3, 4))


def test_a_new_batch_size_compiles_nothing():
    interpreter = Interpreter(model_content=dense_model(), backend="jit")
    interpreter.invoke()
    loaded = len(entry_points._addresses)
    for count in (2, 7, 31, 300):
        np.testing.assert_array_equal(
            only_output(interpreter, ROWS[:count]), ROWS[:count] @ WEIGHTS.T
        )
    assert len(entry_points._addresses) == loaded


def test_results_do_not_depend_on_the_thread_count():
    content = dense_model(RNG.standard_normal(WEIGHTS.shape).astype(np.float32))
    one, *others = (
        only_output(Interpreter(model_content=content, backend="jit", num_threads=count), ROWS)
        for count in (1, 2, 5)
    )
    for other in others:
        np.testing.assert_array_equal(other, one)


class CountVisits(Microkernel):
    def emit(self, code):
        for item in code.items():
            code.pointer("visits", I64)[item] += 1
        code.signal_if(code.end.equals(code.integer("signalling")))


@pytest.mark.parametrize("threads", [2, 5])
def test_each_item_is_done_once_however_late_a_thread_is(threads, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: threads)  # Perhaps more than can run at once.
    visits, signals, schedule = allocate((64,), np.int64), [], Schedule()
    sizes = RNG.integers(1, 65, 300).tolist()
    for n, size in enumerate(sizes):
        schedule.call(
            CountVisits(),
            items=size,
            work=10 ** (3 + n % 5),
            on_signal=Handler(signals.append),
            visits=buffers.Address.of(visits),
            signalling=size if n % 50 == 49 else 0,
        )
    machine = Machine(chosen_target(), threads)
    routine = routine_of(schedule, machine)
    for _ in range(100):
        routine.run()
    assert visits.tolist() == [100 * sum(item < size for size in sizes) for item in range(64)]
    assert len(signals) == 600


def _check_in_child(interpreter):
    np.testing.assert_array_equal(only_output(interpreter, ROWS), ROWS @ WEIGHTS.T)


@two_cores
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_work_after_a_fork():
    interpreter = Interpreter(model_content=dense_model(), backend="jit", num_threads=2)
    interpreter.run(ROWS)
    child = multiprocessing.get_context("fork").Process(target=_check_in_child, args=[interpreter])
    child.start()
    child.join(60)
    assert child.exitcode == 0


@two_cores
def test_workers_end_with_their_interpreter():
    before = set(threading.enumerate())
    interpreter = Interpreter(model_content=dense_model(), backend="jit", num_threads=2)
    interpreter.run(ROWS)
    (worker,) = set(threading.enumerate()) - before
    del interpreter
    gc.collect()
    worker.join(60)
    assert not worker.is_alive()


class TestObjectCache:
    SCRIPT = (
        "import sys, numpy, interp\n"
        "sys.modules.update(dict.fromkeys(sys.argv[2:]))\n"
        "model = interp.Interpreter(sys.argv[1], backend='jit')\n"
        "print(*map(numpy.sum, model.run(numpy.ones((1, 70), 'f')).values()))"
    )

    @pytest.fixture
    def run(self, tmp_path):
        model = tmp_path / "dense.tflite"
        model.write_bytes(dense_model())

        def run(cache, processes=1, without=()):
            environment = {**os.environ, "INTERP_CACHE_DIR": str(cache)}
            command = [sys.executable, "-c", self.SCRIPT, model, *without]
            children = [
                subprocess.Popen(command, env=environment, cwd=ROOT, stdout=subprocess.PIPE)
                for _ in range(processes)
            ]
            for child in children:
                assert float(child.communicate()[0]) == WEIGHTS.sum()

        return run

    def test_is_shared_reused_and_mended(self, run, tmp_path):
        cache = tmp_path / "cache"
        run(cache, processes=2)
        written = {path: (path.read_bytes(), path.stat().st_ino) for path in cache.iterdir()}
        assert written
        run(cache)
        assert {
            path: (path.read_bytes(), path.stat().st_ino) for path in cache.iterdir()
        } == written
        truncated, flipped, swapped = list(written)[:3]
        truncated.write_bytes(written[truncated][0][:100])
        flipped.write_bytes(written[flipped][0][:-200] + bytes(range(200)))
        swapped.write_bytes(written[flipped][0])
        run(cache)
        assert all(path.read_bytes() == content for path, (content, _) in written.items())

    @pytest.mark.skipif(sys.platform != "linux", reason="elsewhere LLVM loads the code")
    def test_spares_the_import_of_llvm(self, run, tmp_path):
        run(tmp_path)
        run(tmp_path, without=["llvmlite.binding"])

    def test_may_be_unwritable(self, run, tmp_path):
        (tmp_path / "file").touch()
        run(tmp_path / "file" / "cache")
