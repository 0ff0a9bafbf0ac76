"""What `interp` does beyond, or instead of, the official class."""

from importlib import import_module

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

import interp
from interp import InputError, Interpreter, OpResolverType, UnsupportedModelError
from interp.formats.tflite.writer import write_tflite
from interp.graph import DType
from interp.graph.builder import GraphBuilder
from tests.interpreter import models
from tests.interpreter.test_contract import ONES, X, Y
from tests.support.cases import cases_of, with_output_shapes


@pytest.fixture
def interpreter(backend):
    return Interpreter(model_content=models.arithmetic(), backend=backend)


def test_allocates_by_itself(interpreter):
    interpreter.invoke()
    interpreter.resize_tensor_input(0, [2, 3])
    assert interpreter.get_tensor(3).shape == (2, 3)
    interpreter.set_tensor(0, np.tile(X, (2, 1)))
    interpreter.invoke()
    assert_array_equal(interpreter.get_tensor(3), np.tile(Y, (2, 1)))


@pytest.mark.parametrize("kind", [bytearray, memoryview, lambda b: np.frombuffer(b, np.uint8)])
def test_content_is_any_bytes_like_object(kind):
    content = bytearray(models.arithmetic())
    interpreter = Interpreter(model_content=kind(content))
    content[:] = bytes(len(content))
    assert_array_equal(interpreter.run(X)["y"], Y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"backend": "gpu"}, "backend is 'gpu'"),
        ({"arithmetic": "fast"}, "arithmetic is 'fast'"),
        ({"limits": 5}, "interp.Limits"),
        ({"model_content": 5}, "bytes-like"),
        ({"model_content": None, "model_path": b"TFL3"}, "as `model_content`"),
        ({"experimental_delegates": [object()]}, "CPU alone"),
    ],
)
def test_constructor_refusals(arguments, message):
    with pytest.raises(interp.InterpError, match=message):
        Interpreter(**{"model_content": models.arithmetic()} | arguments)


def _with_generative_operators(module, content, inputs):
    from ai_edge_litert.pywrap_genai_ops import GenAIOpsRegisterer

    opened = import_module(module).InterpreterWithCustomOps
    interpreter = opened([GenAIOpsRegisterer], model_content=content)
    interpreter.allocate_tensors()
    for detail, value in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(detail["index"], value)
    interpreter.invoke()
    return [interpreter.get_tensor(d["index"]) for d in interpreter.get_output_details()]


def test_the_registerer_of_generative_operators_is_accepted(peer):
    case = cases_of("generative")[-1]
    content = write_tflite(with_output_shapes(case.model, case.expected[0]))
    for module in ("interp", "ai_edge_litert.interpreter"):
        outputs = peer.call(_with_generative_operators, module, content, case.steps[0])
        np.testing.assert_array_equal(outputs, case.expected[0])


def test_native_registerers_are_refused():
    with pytest.raises(UnsupportedModelError, match="register_operator"):
        interp.InterpreterWithCustomOps(["Register"], model_content=models.arithmetic())


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 1),
        ({"experimental_op_resolver_type": OpResolverType.BUILTIN_REF}, 1),
        ({"experimental_op_resolver_type": OpResolverType.BUILTIN}, 0),
        ({"experimental_op_resolver_type": OpResolverType.BUILTIN, "arithmetic": "reference"}, 1),
        ({"arithmetic": "xnnpack"}, 0),
    ],
)
def test_the_resolver_chooses_the_arithmetic(options, expected):
    # The first output is exactly 0.5: a tie that goes away from zero, or else to even.
    (y,) = Interpreter(model_content=models.quantised(), **options).run([[1, -3]]).values()
    assert y[0, 0] == expected


def test_run_takes_positions_and_names(interpreter):
    for result in (
        interpreter.run(X),
        interpreter.run(x=X),
        interpreter.run(**{"x:0": X}),
        interpreter.run([[1, 2, 3]]),
        interpreter.run(X.astype(">f4")),
    ):
        assert_equal(result, {"y": Y})


@pytest.mark.parametrize(
    ("arrays", "named", "message"),
    [
        ((), {}, r"each of \['x'\]"),
        ((X, X), {}, "2 by position"),
        ((X,), {"x": X}, "by name"),
        ((), {"z": X}, "no input 'z'"),
        ((np.float64(X),), {}, r"astype\(numpy.float32\)"),
        (([[1], [2, 3]],), {}, "not an array"),
        (("text",), {}, "expected type FLOAT32"),
    ],
)
def test_run_refusals(interpreter, arrays, named, message):
    with pytest.raises(InputError, match=message):
        interpreter.run(*arrays, **named)


@pytest.mark.parametrize("value", [[[1, 128]], [[1.5, 2]]])
def test_python_numbers_are_never_wrapped_or_truncated(value):
    with pytest.raises(InputError, match="Cannot set tensor"):
        Interpreter(model_content=models.quantised()).run(value)


def test_narrow_integers_must_be_in_range():
    content = models.one_node("CAST", ((2,), DType.INT4))
    with pytest.raises(InputError, match="int4 holds only -8 to 7"):
        Interpreter(model_content=content).set_tensor(0, np.int8([1, 8]))


def test_every_output_has_a_name_of_its_own():
    graph = GraphBuilder()
    inputs = [graph.input((), name=name) for name in ("", "twin", "twin")]
    result = Interpreter(model_content=write_tflite(graph.model(*inputs))).run(1, 2, twin_2=3)
    assert result == {"output_0": 1, "twin": 2, "twin_2": 3}


def test_views_and_runners_may_be_held(interpreter):
    x, y = interpreter.tensor(0)(), interpreter.tensor(3)()
    runner = interpreter.get_signature_runner()
    x[...] = X
    interpreter.allocate_tensors()
    interpreter.invoke()
    assert_array_equal(y, Y)
    assert runner(x=np.tile(X, (4, 1)))["y"].shape == (4, 3)
    assert_array_equal(y, Y)


def test_only_inputs_outputs_and_state_can_be_written(interpreter):
    interpreter.run(X)
    for index, kind in ((1, "a constant"), (2, "computed")):
        with pytest.raises(InputError, match=kind):
            interpreter.set_tensor(index, interpreter.get_tensor(index))
        assert not interpreter.tensor(index)().flags.writeable


def test_an_intermediate_is_that_of_the_last_invoke(interpreter):
    with pytest.raises(InputError, match="until invoke"):
        interpreter.get_tensor(2)
    for x in (X, 2 * X):
        interpreter.run(x)
        interpreter.set_tensor(0, -X)
        assert_array_equal(interpreter.get_tensor(2), x + models.OFFSETS)


def test_intermediates_of_a_model_with_state(backend):
    plain, preserving = (
        Interpreter(
            None, models.running_sum(), None, None, OpResolverType.AUTO, keep, backend=backend
        )
        for keep in (False, True)
    )
    for _ in range(2):
        plain.run(-ONES)
        preserving.run(-ONES)
    assert_array_equal(preserving.get_tensor(5), -2 * ONES)
    with pytest.raises(InputError, match="experimental_preserve_all_tensors"):
        plain.get_tensor(5)


def test_observe(interpreter):
    seen = []
    with interpreter.observe(seen.append):
        assert_array_equal(interpreter.run(X)["y"], Y)
    interpreter.run(X)
    assert [node[:3] for node in seen] == [(0, 0, "ADD"), (0, 1, "MUL")]
    assert_array_equal(seen[0].outputs[0], X + models.OFFSETS)
    assert not seen[1].inputs[0].flags.writeable


def test_replay_is_not_reported_as_an_invoke(interpreter):
    seen = []
    with interpreter.observe(seen.append):
        interpreter.run(X)
        interpreter.get_tensor(2)
    assert len(seen) == 2


def test_a_registered_operator_takes_over_and_is_not_compiled(interpreter, backend):
    runner = interpreter.get_signature_runner()
    runner(x=X)
    interpreter.register_operator("MUL", lambda a, b, options: a - b)
    assert_array_equal(runner(x=X)["y"][0], models.OFFSETS)
    reasons = interpreter.uncompiled_nodes()
    assert reasons[0, 1]
    assert backend == "jit" or reasons[0, 0] == "the backend is NumPy"
