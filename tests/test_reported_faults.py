"""Small models that once gave a wrong answer or a refusal, with the right one."""

import numpy as np
import pytest

from interp import Interpreter, UnsupportedModelError
from tests.support.golden import check_golden
from tests.support.shared import each_shared, shared


@pytest.mark.parametrize("case", each_shared("faults/cases/*/case.json"))
def test_case(case, backend):
    check_golden(case.parent, backend=backend)


@pytest.mark.parametrize(
    "model", ["detection_minus_infinity/model.tflite", "openvino_no_sliced_input/net.xml"]
)
def test_a_model_that_was_refused(model, backend):
    path = shared(f"faults/inputs/{model}")
    with np.load(path.with_name("inputs.npz")) as inputs:
        outputs = Interpreter(path, backend=backend).run(*inputs.values())
    with np.load(path.with_name("expected.npz")) as expected:
        for ours, theirs in zip(outputs.values(), expected.values(), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_zero_points_count_in_an_int32_product(backend):
    model = Interpreter(shared("faults/files/matmul_int32_zero_point.tflite"), backend=backend)
    (product,) = model.run(np.array([[10, 10]], np.int8)).values()
    assert not product.any()


def test_a_registered_function_is_given_a_trailing_absent_operand(backend):
    model = Interpreter(shared("faults/files/last_operand_absent.tflite"), backend=backend)
    seen = []
    model.register_operator("Scale", lambda x, *rest, options: seen.append(rest) or x)
    model.invoke()
    assert seen[0][-1] is None


def test_a_model_compiled_by_vela_is_named_as_such():
    with pytest.raises(UnsupportedModelError, match=r"NPU.*given to Vela"):
        Interpreter(shared("faults/files/ethos_u_advice.tflite")).invoke()
