"""What happens to the process: interruptions, forks, and places that allow little."""

import gc
import os
import sys
import threading
from contextlib import suppress
from itertools import count

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interp
from interp import BrokenModelError, Interpreter
from interp.formats.tflite.writer import write_tflite
from interp.graph.builder import GraphBuilder
from tests.conftest import needs
from tests.interpreter import models
from tests.interpreter.test_state import in_child, next_count, next_sum
from tests.support.children import run_python
from tests.support.graphs import F32, I32, Graph, ints

PACKAGE = os.path.dirname(interp.__file__)
MOMENTS = int(os.environ.get("INTERP_TEST_MOMENTS", "40"))


def interrupted(function, line=None):
    """Press Ctrl-C as `function` reaches its n-th line of the package. Gives the lines it took."""
    lines = count()

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(PACKAGE):
            return None
        if event == "line" and next(lines) == line:
            raise KeyboardInterrupt
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    with suppress(KeyboardInterrupt):
        function()
    sys.settrace(before)
    return next(lines)


def late_shape():
    graph = Graph()
    x = graph.input((1,), shape_signature=(-1,))
    values, _ = graph.many("UNIQUE", [graph.op("ABS", x)], [F32, I32])
    return write_tflite(graph.finish(graph.op("SUM", values, ints([0]))))


JOBS = {
    "plain": (models.arithmetic, lambda m, n: m.run(np.ones((n, 3), "f4"))["y"].sum() / 9),
    "layer": (models.running_sum, lambda m, n: next_sum(m, batch=n, steps=n)),
    "variable": (models.counter, lambda m, n: [next_count(m) for _ in range(n)][-1]),
    "late": (late_shape, lambda m, n: next(iter(m.run(np.float32([n, -n] * n)).values()))),
}


@pytest.mark.filterwarnings("ignore:the invoke stopped part-way")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("job", JOBS)
def test_ctrl_c_at_any_moment_leaves_the_interpreter_usable(backend, job):
    build, answer = JOBS[job]
    content = build()

    def attempt(line):
        model = Interpreter(model_content=content, backend=backend)
        lines = interrupted(lambda: [answer(model, n) for n in (2, 2, 3)], line)
        for n in (3, 2):
            model.reset_state()
            assert_array_equal(answer(model, n), n, f"after line {line}")
        return lines

    attempt(None)
    lines = attempt(None)
    for line in np.random.default_rng(0).permutation(lines)[:MOMENTS]:
        attempt(line)


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_fork_beside_a_thread_that_resizes(backend):
    model = Interpreter(model_content=models.running_sum(), backend=backend, stream=False)
    stop = threading.Event()

    def resize():
        for batch in count(1):
            next_sum(model, batch=1 + batch % 200)
            if stop.wait(0.0001):
                return

    thread = threading.Thread(target=resize)
    thread.start()
    try:
        assert [in_child("fork", model) for _ in range(5)] == [1] * 5
    finally:
        stop.set()
        thread.join()


RUN = """
import interp, numpy
from tests.interpreter import models
def run(**options):
    model = interp.Interpreter(model_content=models.arithmetic(), **options)
    print(model.run(numpy.ones((1, 3), "f4"))["y"].sum(), len(model.uncompiled_nodes()))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has PR_SET_MDWE")
def test_where_memory_may_not_be_made_executable():
    needs("llvmlite")
    child = run_python(
        "-c",
        RUN
        + "import ctypes, sys\n"
        + "if ctypes.CDLL(None).prctl(65, *map(ctypes.c_ulong, (1, 0, 0, 0))): sys.exit(77)\n"
        + "run(); run(backend='jit')",
    )
    if child.returncode == 77:
        pytest.skip("this kernel has no PR_SET_MDWE")
    assert child.stdout == "9.0 2\n"
    assert "UnsupportedModelError: this process may not make memory executable" in child.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no list of users' homes")
def test_without_a_home_folder(tmp_path):
    needs("llvmlite")
    homeless = """
import os, pwd
for name in ("HOME", "XDG_CACHE_HOME", "INTERP_CACHE_DIR"): os.environ.pop(name, None)
pwd.getpwuid = {}.__getitem__
"""
    child = run_python("-c", homeless + RUN + "run()", cwd=tmp_path)
    assert (child.stdout, child.stderr) == ("9.0 0\n", "")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("is_running", [True, False])
def test_the_cycle_collector_is_left_as_it_was(backend, is_running):
    graph = GraphBuilder()
    content = write_tflite(graph.model(graph.apply("NEG", [graph.input((2,))], (2,))))
    gc.enable() if is_running else gc.disable()
    try:
        Interpreter(model_content=content, backend=backend).run([1, 2])
        with pytest.raises(BrokenModelError):
            Interpreter(model_content=content[:40], backend=backend)
        assert gc.isenabled() is is_running
    finally:
        gc.enable()
