from dataclasses import replace

import numpy as np
import pytest

from interp import BrokenModelError, Interpreter
from interp.formats.tflite.writer import write_tflite
from interp.graph import Constant, DType, Model, Node, Quantization, Signature, Tensor
from interp.graph.builder import quantization
from interp.graph.sparsity import Level, Sparsity
from tests.support.cases import constant, given, single

(GRAPH,) = single(
    "", "ADD", [given(np.ones((2, 3), "f")), constant(np.ones((2, 3), "f"))]
).model.subgraphs


def graph(**changes):
    return Model((replace(GRAPH, **changes),))


def weights(**changes):
    first, second, third = GRAPH.tensors
    return graph(tensors=(first, replace(second, **changes), third))


def sparse(segments, indices, order=(0, 1)):
    levels = (Level(2), Level(0, np.array(segments), np.array(indices)))
    return Sparsity(order, (), levels)


def calling(subgraph):
    return graph(nodes=(Node("CALL_ONCE", (), (), {"init_subgraph_index": subgraph}),))


BROKEN = {
    "no subgraphs": Model(()),
    "input tensor 3 does not exist": graph(inputs=(3,)),
    "output tensor -1 does not exist": graph(outputs=(-1,)),
    "tensor -2 does not exist": graph(nodes=(Node("ADD", (0, -2), (2,)),)),
    "writes to constant tensor 1": graph(nodes=(Node("ABS", (0,), (1,)),)),
    "already set": graph(nodes=GRAPH.nodes * 2),
    "nothing has set by then": graph(nodes=(Node("ADD", (0, 2), (2,)),)),
    "subgraph 4 does not exist": calling(4),
    "in a cycle": calling(0),
    "names an input": replace(graph(), signatures={"s": Signature(0, {"x": 2}, {})}),
    "needs 32 bytes but its buffer has 24": weights(shape=(8,)),
    "negative dimension": weights(shape=(-2, -3)),
    "more than 16 dimensions": weights(shape=(1,) * 17),
    "impossibly large": weights(shape=(0, 2**30, 2**30)),
    "4 scales along dimension 1": weights(quantization=quantization([1] * 4, 0, 1)),
    "not a finite number": weights(quantization=quantization(np.nan)),
    "2 scales but 3 zero points": weights(quantization=Quantization(np.ones(2), np.zeros(3))),
    "outside a dimension of 3": weights(sparsity=sparse([0, 1, 2], [0, 3])),
    "do not divide 2 indices": weights(sparsity=sparse([0, 2], [0, 1])),
    "traversal order": weights(sparsity=sparse([0, 1, 2], [0, 1], (0, 0))),
    "1 of its 2 sparse values": weights(
        sparsity=sparse([0, 1, 2], [0, 1]), data=Constant(np.ones(4, "u1"))
    ),
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_model_that_contradicts_itself_is_refused_before_it_runs(message):
    with pytest.raises(BrokenModelError, match=message):
        Interpreter(model_content=write_tflite(BROKEN[message])).allocate_tensors()


@pytest.mark.parametrize(
    ("dtype", "stored", "values"),
    [
        (DType.INT4, b"\x8f\x07", [-1, -8, 7]),
        (DType.UINT4, b"\x8f\x07", [15, 8, 7]),
        (DType.INT2, b"\x1b", [-1, -2, 1]),
        (DType.BFLOAT16, b"\x80\x3f\x20\xc0", [1.0, -2.5]),
        (DType.RESOURCE, b"", [None]),
        (DType.STRING, b"\2\0\0\0\x10\0\0\0\x12\0\0\0\x12\0\0\0hi", [b"hi", b""]),
    ],
)
def test_stored_layouts(dtype, stored, values):
    tensor = Tensor("t", dtype, (len(values),), data=Constant(np.frombuffer(stored, np.uint8)))
    assert tensor.value.tolist() == values
    assert tensor.holding(tensor.value).data.read().tobytes() == stored


def test_a_sparse_constant_is_made_dense():
    data = np.array([5, 6, 7], np.uint8)
    tensor = Tensor(
        "t", DType.UINT8, (2, 3), data=Constant(data), sparsity=sparse([0, 2, 3], [0, 2, 1])
    )
    assert tensor.value.tolist() == [[5, 0, 6], [0, 7, 0]]
