import numpy as np
import pytest
from hypothesis import given as for_all
from hypothesis import strategies as st

from interp import BrokenModelError, InputError, Interpreter, LimitError, UnsupportedModelError
from interp.formats.tflite.flex import read_attributes, write_attributes
from interp.formats.tflite.writer import write_tflite
from interp.kernels.tensor_lists.lists import TensorList
from tests.support.cases import constant, given, result, single
from tests.support.graphs import BOOL, F32, I32, Graph, floats, ints

X = given(np.zeros((2, 3), np.float32))
IMAGE = given(np.zeros((1, 3, 3, 2), np.float32))


def node(op, *operands, **options):
    specs = [o if hasattr(o, "role") else constant(o) for o in operands]
    return single("", op, specs, options.pop("outputs", result()), **options)


@pytest.mark.parametrize(
    ("case", "error", "words"),
    [
        (node("RESHAPE", X, [4, -1]), InputError, "cannot reshape"),
        (node("RESHAPE", X, [7] * 10**5), InputError, "100000 dimensions"),
        (node("SQUEEZE", X, squeeze_dims=(1,)), InputError, "must have size 1"),
        (node("EXPAND_DIMS", X, 3), InputError, "axis 3 is out of range"),
        (node("SLICE", X, [1, 1], [2, 1]), InputError, "reach outside"),
        (node("SLICE", X, [0], [1]), InputError, "begin has 1 values, but needs 2"),
        (node("STRIDED_SLICE", X, [0], [1], [0]), InputError, "must not hold 0"),
        (node("STRIDED_SLICE", X, [2], [3], [1], shrink_axis_mask=1), InputError, "holds 2"),
        (node("STRIDED_SLICE", X, [1], [2], [1], offset=True), InputError, "offset of 2"),
        (node("STRIDED_SLICE", X, [0], [1], [1], ellipsis_mask=3), BrokenModelError, "one bit"),
        (node("SPLIT", 1, X, outputs=[result()] * 2, num_splits=2), InputError, "evenly"),
        (node("SPLIT_V", X, [2], 1, num_splits=1), InputError, "do not make up"),
        (node("UNPACK", X, num=2), BrokenModelError, "num is 2, but it has 1 outputs"),
        (node("TRANSPOSE", X, [1, -1]), InputError, "names an axis twice"),
        (node("TILE", X, [1, -1]), InputError, "must not be negative"),
        (node("TILE", X, [2**20, 2**20]), LimitError, "memory"),
        (node("BROADCAST_TO", X, [2, 6]), InputError, "cannot broadcast"),
        (node("CONCATENATION", X, IMAGE), InputError, "cannot join"),
        (node("CONCATENATION", X, given([1])), BrokenModelError, "same type"),
        (node("CONCATENATION", X, fused_activation_function="RELU"), UnsupportedModelError, "RELU"),
        (node("PAD", X, [[0, 0], [-1, 0]]), InputError, "must not be negative"),
        (node("MIRROR_PAD", X, [[2, 0], [0, 0]], mode="REFLECT"), InputError, "too short"),
        (node("SPACE_TO_DEPTH", IMAGE, block_size=2), InputError, "does not divide"),
        (node("DEPTH_TO_SPACE", IMAGE, block_size=0), BrokenModelError, "at least 1"),
        (node("BATCH_TO_SPACE_ND", IMAGE, [1, 1], [[4, 0], [0, 0]]), InputError, "remove more"),
        (node("GATHER", X, [[0]], axis=1, batch_dims=1), InputError, "must agree"),
        (node("GATHER_ND", X, [0, 0, 0]), InputError, "cannot index"),
        (node("DYNAMIC_UPDATE_SLICE", X, [[0.0] * 4], [0, 0]), InputError, "does not fit"),
        (node("RANGE", 1.0, 0.0, 1.0), InputError, "never lead"),
        (node("BITCAST", given(np.zeros(3, np.uint8))), InputError, "last axis of 4"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_node_that_makes_no_sense_is_refused(case, error, words):
    with pytest.raises(error, match=words):
        case.run(backend="numpy")


def reserved(g, length=2):
    return g.flex("TensorListReserve", ints([-1]), ints(length))


def stack(g, items, **attributes):
    return g.flex("TensorListStack", items, ints(-1), types=[F32], **attributes)


def with_item(g, x, index=0):
    return g.flex("TensorListSetItem", reserved(g), ints(index), x)


def wrong_type(g, x):
    return g.repeat(1, lambda g, i, x: [g.op("CAST", x, dtype=I32)], x)[0]


def many_conditions(g, x):
    return g.loop(lambda g, x: g.op("LESS", x, x, dtype=BOOL), lambda g, x: [x], x)[0]


def misread(g, x):
    g.assign("v", x)
    return g.read("v", (3,))


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (wrong_type, BrokenModelError, r"gives \(int32, int32\), where \(int32, float32\)"),
        (many_conditions, InputError, "must hold one value"),
        (lambda g, x: g.read("v", (2,)), InputError, "'v' is read before"),
        (misread, InputError, r"holds float32\[2\], but is read as float32\[3\]"),
        (lambda g, x: stack(g, reserved(g)), InputError, "nothing says what shape"),
        (lambda g, x: stack(g, reserved(g, -1)), InputError, "cannot hold -1"),
        (lambda g, x: stack(g, with_item(g, x, 2)), InputError, "outside"),
        (lambda g, x: stack(g, with_item(g, x), num_elements=3), InputError, "num_elements is 3"),
        (lambda g, x: stack(g, with_item(g, ints([1]))), InputError, "holds int32, not float32"),
        (lambda g, x: stack(g, with_item(g, floats([[1]]))), InputError, "cannot be both"),
    ],
)
def test_a_graph_that_makes_no_sense_is_refused(backend, build, error, words):
    g = Graph()
    content = write_tflite(g.finish(build(g, g.input((2,)))))
    with pytest.raises(error, match=words):
        Interpreter(model_content=content, backend=backend).run(floats([1, 2]))


@for_all(st.lists(st.tuples(st.booleans(), st.sampled_from([0, 1, 2, 255, 256, 257, 70_000]))))
def test_a_list_and_all_its_earlier_versions_behave_as_dictionaries(changes):
    versions = [(TensorList(None, None), {})]
    for number, (is_resize, index) in enumerate(changes):
        items, model = versions[-1]
        if is_resize:
            versions.append((items.resized(index), {k: v for k, v in model.items() if k < index}))
        else:
            versions.append((items.with_items([(index, ints(number))]), {**model, index: number}))
    for items, model in versions:
        assert {index: int(item) for index, item in items.items()} == model


@for_all(st.integers(0, 60), st.integers(0, 255))
def test_damaged_attributes_are_read_or_refused(position, byte):
    raw = bytearray(write_attributes("TensorListStack", {"num_elements": 3, "other_flag": True}))
    assert read_attributes(bytes(raw)) == {"num_elements": 3, "other_flag": 1}
    raw[-1 - position] = byte
    try:
        assert isinstance(read_attributes(bytes(raw)), dict)
    except BrokenModelError as error:
        assert "damaged" in str(error)
