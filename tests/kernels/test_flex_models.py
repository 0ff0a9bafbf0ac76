"""Whole models that need Select TF operators, against what Keras and TensorFlow give."""

import json

import numpy as np
import pytest

from interp import Interpreter
from tests.conftest import needs
from tests.support.golden import check_golden
from tests.support.shared import each_shared


@pytest.mark.parametrize("path", each_shared("flex/*/case.json"))
def test_matches_keras_as_the_shapes_change(backend, path):
    case = json.loads(path.read_text())
    interpreter = Interpreter(str(path.parent / "model.tflite"), backend=backend)
    with np.load(path.parent / "data.npz") as data:
        for step in range(case["steps"]):
            (output,) = interpreter.run(data[f"in_{step}_0"]).values()
            expected = data[f"out_{step}_0"]
            np.testing.assert_allclose(output, expected, case["rtol"], case["atol"])
            assert output.shape == expected.shape


@pytest.mark.parametrize("path", each_shared("select_tf/*/case.json"))
def test_matches_full_tensorflow(backend, path):
    needs("re2")
    check_golden(path.parent, backend=backend)
