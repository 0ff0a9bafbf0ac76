"""What `run` carries from one call to the next."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from interp import Interpreter
from tests.interpreter import models
from tests.interpreter.test_state import next_count, next_sum
from tests.support.shared import shared


def summing(backend, stream=None):
    return Interpreter(model_content=models.running_sum(), backend=backend, stream=stream)


@pytest.mark.parametrize(
    ("stream", "steps", "sums"),
    [
        (None, [3, 3, 2], [3, 3, 2]),
        (None, [1, 1, 1], [1, 2, 3]),
        (None, [3, 1, 1], [3, 1, 2]),
        (None, [1, 1, 3], [1, 2, 3]),
        (True, [3, 3, 2], [3, 6, 8]),
        (False, [1, 1, 3], [1, 1, 3]),
    ],
)
def test_a_layer(backend, stream, steps, sums):
    model = summing(backend, stream)
    assert [next_sum(model, steps=count) for count in steps] == sums


@pytest.mark.parametrize(("stream", "counts"), [(None, [1, 2]), (True, [1, 2]), (False, [1, 1])])
def test_a_resource_variable(backend, stream, counts):
    model = Interpreter(model_content=models.counter(), backend=backend, stream=stream)
    assert [next_count(model), next_count(model)] == counts


def restore(model):
    model.set_state(model.get_state())


def set_tensor(model):
    model.set_tensor(1, np.full((1, 2), 3, np.float32))


def write_view(model):
    model.tensor(1)()[0, 0] += 0.5


@pytest.mark.parametrize("stream", [None, False])
@pytest.mark.parametrize(("give", "total"), [(restore, 6), (set_tensor, 6), (write_view, 6.5)])
def test_state_that_was_just_given_is_used_once(backend, stream, give, total):
    model = summing(backend, stream)
    next_sum(model, steps=3)
    give(model)
    assert [next_sum(model, steps=3), next_sum(model, steps=3)] == [total, 3]


def test_a_signature_runner_carries_as_the_official_one_does(backend):
    runner = summing(backend).get_signature_runner()
    ones = np.ones((1, 3, 2), np.float32)
    assert [runner(x=ones)["y"].max() for _ in range(2)] == [3, 6]


def test_threads_do_not_get_each_others_state(backend):
    model = Interpreter(shared("tasks/bilstm_float.tflite"), backend=backend)
    windows, truth = (np.load(shared(f"tasks/bilstm_{name}.npy")) for name in "XY")
    with ThreadPoolExecutor(4) as pool:
        scores = [next(iter(out.values())) for out in pool.map(model.run, windows[:, None])]
    assert (np.concatenate(scores).argmax(-1) == truth).sum() == 296
