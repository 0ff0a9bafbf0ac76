"""Saving, copying and sharing an interpreter."""

import copy
import multiprocessing
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from interp import InputError, Interpreter
from interp.formats.tflite.writer import write_tflite
from interp.graph.builder import GraphBuilder
from tests.interpreter import models
from tests.interpreter.test_contract import ONES, X, Y


def next_sum(interpreter, batch=1, steps=1):
    return float(interpreter.run(np.ones((batch, steps, 2), np.float32))["y"].max())


def next_count(interpreter, pick=0):
    (total,) = interpreter.run([1], [pick]).values()
    return float(total[0]) - 10


def negate(x, options):
    return -x


@pytest.fixture(params=["variable tensor", "resource variable"])
def counting(request, backend):
    """An interpreter, and a function that gives 1, 2, 3... when called on it."""
    tensor = request.param == "variable tensor"
    content = models.running_sum() if tensor else models.counter()
    return Interpreter(model_content=content, backend=backend), next_sum if tensor else next_count


@pytest.fixture
def summing(backend):
    return Interpreter(model_content=models.running_sum(), backend=backend)


def test_save_restore_and_reset(counting):
    interpreter, count = counting
    fresh = interpreter.get_state()
    count(interpreter)
    saved = pickle.loads(pickle.dumps(interpreter.get_state()))
    for _ in range(2):
        assert [count(interpreter), count(interpreter)] == [2, 3]
        interpreter.set_state(saved)
    interpreter.set_state(fresh)
    assert [count(interpreter), count(interpreter)] == [1, 2]
    interpreter.reset_state()
    assert count(interpreter) == 1


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_copy_has_the_state_and_goes_its_own_way(counting, clone):
    interpreter, count = counting
    count(interpreter)
    twin = clone(interpreter)
    assert [count(twin), count(twin), count(interpreter)] == [2, 3, 2]


def test_a_copy_keeps_shapes_values_operators_and_runners(summing):
    summing.register_operator("ABS", negate)
    summing.run(np.ones((3, 2, 2), np.float32))
    twin, runner = pickle.loads(pickle.dumps((summing, summing.get_signature_runner())))
    assert_array_equal(twin.get_tensor(6), summing.get_tensor(6))
    twin.invoke()
    assert runner(x=np.ones((3, 2, 2), np.float32))["y"].min() == -6


def test_a_copy_does_not_need_the_file(tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(models.arithmetic())
    pickled = pickle.dumps(Interpreter(path))
    path.unlink()
    assert_array_equal(pickle.loads(pickled).run(X)["y"], Y)


def test_restored_state_lasts_through_one_resize(summing):
    next_sum(summing)
    summing.set_state(summing.get_state())
    assert next_sum(summing, steps=3) == 4
    assert next_sum(summing, steps=2) == 2


def test_restored_state_must_fit_the_batch(summing):
    next_sum(summing, batch=2)
    saved = summing.get_state()
    next_sum(summing, batch=3)
    summing.set_state(saved)
    with pytest.raises(InputError, match=r"has shape \[2, 2\], but these inputs need \[3, 2\]"):
        next_sum(summing, batch=3)
    assert next_sum(summing, batch=2) == 2


def test_state_of_another_model_is_refused(summing):
    with pytest.raises(InputError, match="another model"):
        summing.set_state(Interpreter(model_content=models.counter()).get_state())
    with pytest.raises(TypeError, match="get_state"):
        summing.set_state({})


def test_a_variable_input_is_state():
    graph = GraphBuilder()
    variable = graph.input((2,), is_variable=True)
    interpreter = Interpreter(model_content=write_tflite(graph.model(variable)))
    interpreter.run([1, 2])
    saved = interpreter.get_state()
    interpreter.reset_all_variables()
    assert_array_equal(interpreter.get_tensor(0), [0, 0])
    interpreter.set_state(saved)
    assert_array_equal(interpreter.get_tensor(0), [1, 2])


def test_a_refused_run_keeps_the_state(summing):
    next_sum(summing)
    for refused in (np.ones((1, 1, 5), np.float32), np.ones((1, 4, 2), np.float64)):
        with pytest.raises(ValueError):
            summing.run(refused)
    assert next_sum(summing) == 2


def test_an_error_says_when_state_is_half_updated(backend):
    interpreter = Interpreter(model_content=models.counter(), backend=backend)
    with pytest.raises(InputError, match="half-updated"):
        next_count(interpreter, pick=5)
    interpreter.reset_state()
    assert next_count(interpreter) == 1


def test_an_interruption_says_when_state_is_half_updated(summing):
    def interrupt(x, options):
        raise KeyboardInterrupt

    summing.register_operator("ABS", interrupt)
    with pytest.warns(RuntimeWarning, match="half-updated"), pytest.raises(KeyboardInterrupt):
        summing.run(ONES)


def test_run_from_many_threads(backend):
    interpreter = Interpreter(model_content=models.arithmetic(), backend=backend)
    inputs = [np.full((1 + k % 3, 3), k, np.float32) for k in range(200)]
    with ThreadPoolExecutor(8) as pool:
        for x, result in zip(inputs, pool.map(interpreter.run, inputs), strict=True):
            assert_array_equal(result["y"], (x + models.OFFSETS) * x)


def exit_with_next_sum(interpreter):
    raise SystemExit(int(next_sum(interpreter)))


def in_child(method, interpreter):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"this system has no {method}")
    child = multiprocessing.get_context(method).Process(
        target=exit_with_next_sum, args=(interpreter,), daemon=True
    )
    child.start()
    child.join(60)
    return child.exitcode


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_child_processes(method):
    interpreter = Interpreter(model_content=models.running_sum(), num_threads=2)
    assert [next_sum(interpreter), next_sum(interpreter)] == [1, 2]
    assert in_child(method, interpreter) == 3
    assert next_sum(interpreter) == 3


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_fork_waits_for_a_running_invoke(summing):
    started = threading.Event()

    def dawdle(x, options):
        started.set()
        threading.Event().wait(0.1)
        return x

    summing.register_operator("ABS", dawdle)
    thread = threading.Thread(target=next_sum, args=(summing,))
    thread.start()
    started.wait(60)
    assert in_child("fork", summing) == 2
    thread.join()
