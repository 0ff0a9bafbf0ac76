"""Operators and types that a runtime lacks."""

import numpy as np
import pytest

from interp import UnsupportedModelError
from interp.analysis import convert, inspect
from interp.formats.tflite.writer import write_tflite
from interp.graph import DType
from interp.graph.builder import quantization
from interp.rewrites import equivalents
from tests.rewrites.support import checked
from tests.support.cases import cases_of, constant, given, result, single
from tests.support.graphs import Graph

RNG = np.random.default_rng(0)
X = np.float32(3 * RNG.normal(size=(2, 3, 4)))
FLAGS, WIDE = X > 1, RNG.integers(-(2**31), 2**31, X.shape).astype(np.int32)
BYTES = given(np.arange(-128, 128, dtype=np.int8), quantization(0.03, 5))
I32 = result(DType.INT32)
CASES = [
    single("", "GELU", [given(X)]),
    single("tanh", "GELU", [given(X)], approximate=True),
    single("int8", "GELU", [BYTES]),
    single("int8", "EXP", [BYTES], result(DType.INT8, quantization(0.2, -128))),
    single("", "SIGN", [given(X.round())]),
    single("", "RELU_0_TO_1", [given(X)]),
    *(single(str(p), "POW", [given(abs(X) + 1), constant(p)]) for p in (3.0, -2.0, 0.5, 0.3)),
    single("", "TILE", [given(X), constant([2, 1, 3])]),
    single("bool", "TRANSPOSE", [given(FLAGS), constant([2, 0, 1])]),
    single("int32", "GATHER", [given(WIDE), given([2, 0])], axis=1),
    single("int64 indices", "GATHER", [given(X), constant(np.int64([1, 1, 0]))]),
    single(
        "rank 5",
        "STRIDED_SLICE",
        [given(X[None, None]), *map(constant, ([0, 0, 1], [1, 1, -3], [1, 1, -1]))],
    ),
    single("many", "CONCATENATION", [given(X + k) for k in range(23)], axis=-1),
    single("rows", "SELECT", [given([True, False]), given(X), given(-X)], result()),
    single("", "REDUCE_ANY", [given(FLAGS), constant([1])]),
    single("", "REDUCE_PROD", [given(X / 3), constant([0, -1])], keep_dims=True),
    single(
        "",
        "ONE_HOT",
        [given([2, 0, 7]), constant(4), constant(1.0), constant(-1.0)],
        result(),
        axis=0,
    ),
    single("ties", "TOPK_V2", [given(X.round()), constant(3)], [result(), I32]),
    single("uint8", "CAST", [given(np.uint8([0, 200, 255]))], I32),
    *(
        single("", op, [given([7, -7, 7, -7, 6]), given([2, 2, -2, -2, -3])])
        for op in ("FLOOR_DIV", "FLOOR_MOD")
    ),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_micro_computes_the_same(peer, case):
    assert checked(peer, case.model, "micro", steps=case.steps)[1].is_rewritten


@pytest.mark.parametrize(
    "case",
    [
        single("", "CONV_2D", [given(X[None]), constant(X[:, None])], stride_w=1, stride_h=1),
        single("", "ATAN2", [given(X), given(X[0, 0])]),
        single("", "REVERSE_V2", [given(X), constant([0, -1])]),
    ],
    ids=lambda case: case.name,
)
def test_litert_computes_the_same(peer, case):
    assert checked(peer, case.model, "litert", steps=case.steps)[1].is_rewritten


@pytest.mark.parametrize(
    "case",
    [case for case in cases_of("dense") if "blocks of" in case.name],
    ids=lambda case: case.name,
)
def test_weights_in_blocks_are_widened(peer, case):
    checked(peer, case.model, "micro", steps=case.steps, tolerance=0.1)


def test_an_open_batch_follows_the_one_that_is_given():
    graph = Graph()
    x, y = (graph.input((1, 3), name=name, shape_signature=(-1, 3)) for name in "xy")
    result = convert(
        write_tflite(graph.finish(graph.op("ADD", x, y))), "micro", shapes={"x": [4, 3]}
    )
    assert result.input_shapes == {"x": (4, 3), "y": (4, 3)}


def test_an_empty_part_of_a_split_is_left_out(peer):
    graph = Graph()
    operands = [graph.input(X.shape), np.int32([1, 3, -1]), np.int32(-1)]
    first, second, _ = graph.many("SPLIT_V", operands, [DType.FLOAT32] * 3, num_splits=3)
    assert checked(peer, graph.finish(first, second), "micro")[0]["SPLIT_V"] == 1


def test_select_tf_operators_become_builtin_and_shapes_stay_open(peer):
    graph = Graph()
    x = graph.input((1, 1), shape_signature=(-1, -1))
    model = graph.model(
        graph.flex("AddV2", x, graph.flex("Tanh", x, types=[DType.FLOAT32]), types=[DType.FLOAT32])
    )
    nodes, converted = checked(peer, model, "litert", steps=[[X[0]], [X[1, :2]]])
    assert nodes == {"ADD": 1, "TANH": 1}
    assert list(converted.input_shapes.values()) == [(-1, -1)]


@pytest.mark.parametrize("target", ["micro", "litert"])
def test_the_error_function_is_spelled_out(peer, target):
    graph = Graph()
    x = graph.input(X.shape)
    model = graph.finish(*(graph.flex(op, x, types=[DType.FLOAT32]) for op in ("Erf", "Erfc")))
    checked(peer, model, target, steps=[[X]], tolerance=1e-6)


def test_what_has_no_equivalent_is_refused_by_node():
    graph = Graph()
    x = graph.input((4,))
    content = write_tflite(graph.model(graph.op("ATAN2", graph.op("GELU", x), x)))
    with pytest.raises(
        UnsupportedModelError, match=r"subgraph 0, node 1 \(ATAN2\): it has no kernel"
    ):
        convert(content, "micro")
    gelu, atan2 = inspect(content, target="micro").verdict.blockers
    assert "convert --for micro" in gelu.remedy and "convert" not in atan2.remedy


def test_shapes_that_depend_on_data_are_refused_by_node():
    graph = Graph()
    model = graph.model(graph.op("WHERE", graph.input((4,), DType.BOOL), dtype=DType.INT64))
    with pytest.raises(UnsupportedModelError, match=r"node 0 \(WHERE\) cannot be given"):
        convert(write_tflite(model), "micro")


@pytest.mark.parametrize("dynamic_range", [False, True])
def test_a_wrong_rewrite_is_caught(monkeypatch, dynamic_range):
    graph = Graph()
    x = graph.input((2, 4))
    if dynamic_range:
        weights = graph.constant(np.int8(X[0] * 10), DType.INT8, quantization(0.05))
        x = graph.op("FULLY_CONNECTED", x, weights)
    content = write_tflite(graph.finish(graph.op("GELU", x)))
    assert convert(content, "micro").widened == dynamic_range
    monkeypatch.setattr(equivalents, "_ERF_SCALE", 0.5)
    with pytest.raises(UnsupportedModelError, match="would differ from the original's"):
        convert(content, "micro")
