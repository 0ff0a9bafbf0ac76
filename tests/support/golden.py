"""Runs a folder of published values: `model.tflite`, `data.npz` and `case.json`.

The archive holds `set_<tensor>` to write first, `in_<step>_<input>` and `out_<step>_<output>` for
successive invokes, and `state_<tensor>` to compare at the end.
"""

import json

import numpy as np

from interp import Interpreter


def check_golden(folder, **options):
    """`options` go to the Interpreter."""
    case = json.loads((folder / "case.json").read_text())
    with np.load(folder / "data.npz") as archive:
        data = dict(archive)

    def numbered(prefix):
        return [(int(key[len(prefix) :]), key) for key in data if key.startswith(prefix)]

    def compare(index, key):
        actual, expected = np.asarray(interpreter.get_tensor(index)), data[key]
        if expected.dtype.kind == "S":
            assert actual.tolist() == expected.tolist(), key
            return
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), key
        np.testing.assert_allclose(actual, expected, case["rtol"], case["atol"], err_msg=key)

    interpreter = Interpreter(str(folder / "model.tflite"), **case.get("options", {}) | options)
    interpreter.allocate_tensors()
    inputs = [detail["index"] for detail in interpreter.get_input_details()]
    outputs = [detail["index"] for detail in interpreter.get_output_details()]
    assert numbered(f"out_{case['steps'] - 1}_"), "the case has nothing to compare"
    for index, key in numbered("set_"):
        interpreter.set_tensor(index, data[key])
    for step in range(case["steps"]):
        for position, key in numbered(f"in_{step}_"):
            interpreter.set_tensor(inputs[position], data[key])
        interpreter.invoke()
        for position, key in numbered(f"out_{step}_"):
            compare(outputs[position], key)
    for index, key in numbered("state_"):
        compare(index, key)
