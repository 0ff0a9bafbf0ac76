import pickle

import numpy as np
import pytest
from flatbuffers import flexbuffers

from interp import BrokenModelError, InputError, Interpreter
from interp.formats.tflite.flexbuffer import read_options
from interp.formats.tflite.writer import write_tflite
from interp.graph import DType
from tests.support.cases import given, result, single

VALUES = np.array([1, -2, 3], np.float32)


def interpreter_for(op, function, outputs=None, backend="numpy", **options):
    case = single("", op, [given(VALUES)], outputs, **options)
    interpreter = Interpreter(model_content=write_tflite(case.model), backend=backend)
    interpreter.register_operator(op, function)
    return interpreter


def above(values, options):
    return values[values > options["limits"][0]], (values > options["limits"][0]).sum()


def test_a_custom_operator_gets_its_options_and_decides_its_shapes(backend):
    options = bytes(flexbuffers.Dumps({"limits": [0.5, 9.0]}))
    outputs = [result(), result(DType.INT32)]
    interpreter = interpreter_for("Above", above, outputs, backend, custom_options=options)
    for copy in (interpreter, pickle.loads(pickle.dumps(interpreter))):
        kept, count = copy.run(VALUES).values()
        assert (kept.tolist(), count, count.dtype) == ([1, 3], 2, np.int32)


def test_a_builtin_is_overridden_on_one_interpreter_only(backend):
    def scale(values, options):
        return values * options["alpha"]

    overridden = interpreter_for("LEAKY_RELU", scale, backend=backend, alpha=0.5)
    assert next(iter(overridden.run(VALUES).values())).tolist() == [0.5, -1, 1.5]
    plain = single("", "LEAKY_RELU", [given(VALUES)], alpha=0.5)
    assert plain.run(backend=backend)[0][0].tolist() == [1, -1, 3]


def test_options_that_are_not_a_map_come_as_bytes():
    def echo(values, options):
        return np.frombuffer(options["bytes"], np.uint8)

    interpreter = interpreter_for("Echo", echo, custom_options=b"\x01\x02")
    assert next(iter(interpreter.run(VALUES).values())).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("returned", "message"),
    [((VALUES, VALUES), "returned 2 arrays"), (VALUES / 2, "cannot hold"), (None, "cannot hold")],
)
def test_results_that_do_not_fit_are_refused(returned, message):
    output = result(DType.INT32)
    interpreter = interpreter_for("Bad", lambda *_, options: returned, output, custom_options=b"")
    with pytest.raises(InputError, match=message):
        interpreter.run(VALUES)


def test_inputs_cannot_be_changed():
    interpreter = interpreter_for(
        "Fill", lambda values, options: values.fill(0), custom_options=b""
    )
    with pytest.raises(ValueError, match="read-only"):
        interpreter.run(VALUES)


def test_damaged_options_give_a_map_or_a_refusal():
    options = {"a": [1, [2.5, "x"]], "b": {"c": b"blob", "d": True}}
    whole, refused = bytes(flexbuffers.Dumps(options)), 0
    assert read_options(whole) == options
    for place in range(len(whole)):
        for byte in (0, 1, 9, 36, 40, 255):
            try:
                assert isinstance(
                    read_options(whole[:place] + bytes([byte]) + whole[place + 1 :]), dict
                )
            except BrokenModelError:
                refused += 1
    assert refused
