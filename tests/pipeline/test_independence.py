"""An open first axis is cut into samples only where no row affects another."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from interp.formats.loading import load_model
from interp.graph.builder import GraphBuilder
from interp.pipeline.independence import rows_are_independent
from tests.pipeline.helpers import fed
from tests.support.shared import shared

X = object()


def one_node(op, operands, shape=(1, 4, 4), **options):
    graph = GraphBuilder()
    x = graph.input((1, 4, 4), shape_signature=(-1, 4, 4))
    y = graph.tensor(shape, shape_signature=(-1, *shape[1:]))
    graph.node(op, [x if each is X else graph.constant(each) for each in operands], [y], **options)
    return graph.subgraph(y)


@pytest.mark.parametrize(
    ("op", "operands", "options", "expected"),
    [
        ("ADD", [X, np.ones(4, np.float32)], {}, True),
        ("ADD", [X, np.ones((3, 1, 1), np.float32)], {}, False),
        ("CUMSUM", [X, np.int32(1)], {}, True),
        ("CUMSUM", [X, np.int32(0)], {}, False),
        ("REVERSE_V2", [X, np.int32([-3])], {}, False),
        ("CONCATENATION", [X, X], {"axis": -1}, True),
        ("CONCATENATION", [X, X], {"axis": 0}, False),
        ("PAD", [X, np.int32([[1, 0], [0, 0], [0, 0]])], {}, False),
        ("TRANSPOSE", [X, np.int32([0, 2, 1])], {}, True),
        ("UNIDIRECTIONAL_SEQUENCE_RNN", [X], {"time_major": True}, False),
        ("FULLY_CONNECTED", [X, np.ones((4, 32), np.float32)], {}, False),
        ("WHILE", [X], {}, False),
    ],
)
def test_nodes(op, operands, options, expected):
    assert rows_are_independent(one_node(op, operands, **options)) is expected


@pytest.mark.parametrize("name", ["mlperf_ad_int8", "mlperf_kws_int8", "mlperf_resnet_int8"])
def test_ordinary_classifiers_are_cut(name):
    assert rows_are_independent(load_model(shared(f"corpus/{name}.tflite")).subgraphs[0])


@pytest.mark.parametrize(("rows", "name"), [(4097, "a.npy"), (3, "a.csv"), (3, "a.bin")])
@pytest.mark.parametrize("stream", [None, True])
def test_time_is_not_cut(tmp_path, rows, name, stream):
    values, path = np.random.default_rng(0).random((rows, 64), np.float32), tmp_path / name
    save = {"a.npy": np.save, "a.csv": np.savetxt, "a.bin": lambda file, x: x.tofile(file)}
    save[name](path, values)
    content = shared("faults/files/centre_over_time.tflite").read_bytes()
    assert_allclose(fed(content, path, stream=stream), [values - values.mean(0)], atol=1e-4)
