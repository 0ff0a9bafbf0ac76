import tracemalloc
import zipfile

import flatbuffers
import numpy as np
import pytest

from interp.analysis import inspect
from interp.formats.tflite.writer import write_tflite
from interp.graph import DType
from tests.analysis.support import (
    DIGITS,
    HOSTILE,
    dense_chain,
    interp,
    running_sum,
    saved,
    validated,
)
from tests.support.graphs import Graph
from tests.support.shared import each_shared


def test_counts_follow_the_shapes(chain):
    with zipfile.ZipFile(chain, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    found = validated(interp("inspect", chain, "--json").stdout, "inspect")
    assert (found["multiply_adds"], found["parameters"]) == (5 * 16 * 24 * 24, 5 * 25 * 24)
    assert found["packed_files"] == [{"name": "labels.txt", "size": 8, "text": None}]
    (graph,) = found["subgraphs"]
    assert graph["peak_bytes"] == 2 * 16 * 24
    assert graph["inputs"][0]["scales"] == [pytest.approx(1 / 127)]


def test_weights_that_nodes_share_count_once():
    graph = Graph()
    weights = graph.constant(np.ones((4, 4), np.float32))
    once = graph.op("FULLY_CONNECTED", graph.input((1, 4)), weights)
    found = inspect(write_tflite(graph.model(graph.op("FULLY_CONNECTED", once, weights))))
    assert (found.parameters, [total.parameters for total in found.operators]) == (16, [16])


def test_signatures_and_state_are_listed():
    found = validated(interp("inspect", DIGITS, "--json").stdout, "inspect")
    assert found["signatures"][0]["inputs"]["image"]["shape_signature"] == [-1, 8, 8]
    assert len(found["subgraphs"][0]["state"]) == 4
    assert inspect(write_tflite(running_sum())).resource_variables == ("sum",)


def test_a_model_that_cannot_run_is_described_with_every_reason(tmp_path):
    graph = Graph()
    unknown = graph.apply(HOSTILE, [graph.input((3, 4))], (3, 4), custom_options=b"")
    product = graph.op("FULLY_CONNECTED", unknown, np.ones((5, 4), np.float32))
    text = graph.op("TANH", graph.input((2,), DType.STRING))
    path = saved(graph.model(product, text), tmp_path / "m.tflite")
    found = inspect(path)
    assert [(item.op, item.nodes) for item in found.unsupported] == [
        (HOSTILE, ((0, 0),)),
        ("TANH", ((0, 2),)),
    ]
    assert "string" in found.unsupported[1].reason
    assert found.multiply_adds == 3 * 4 * 5
    assert "\x1b" not in interp("inspect", path, "--nodes").output


@pytest.mark.parametrize("path", each_shared("corpus/captcha*.tflite"))
def test_shape_hints_in_loops_are_not_taken_for_faults(path):
    assert inspect(path).unsupported == ()


def test_three_gigabytes_of_weights_are_not_read(tmp_path):
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
    model = schema.ModelT.InitFromPackedBuf(write_tflite(dense_chain()))
    side, start = 25_000, 2**20
    for index, tensor in enumerate(model.subgraphs[0].tensors):
        tensor.shape = [side if size == 24 else size for size in tensor.shape]
        if tensor.buffer:
            size = side * side if index % 3 == 1 else 4 * side
            model.buffers[tensor.buffer] = buffer = schema.BufferT()
            buffer.offset, buffer.size, start = start, size, start + size
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    with open(tmp_path / "big.tflite", "wb") as file:
        file.write(builder.Output())
        file.truncate(start)  # Sparse, so that it takes no room.
    resource = pytest.importorskip("resource")
    before = resource.getrusage(resource.RUSAGE_SELF)
    tracemalloc.start()
    found = inspect(tmp_path / "big.tflite")
    _, allocated = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    grown_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before.ru_maxrss
    assert found.file_bytes > 3e9
    assert (found.multiply_adds, found.unsupported) == (5 * 16 * side * side, ())
    assert max(allocated, 1024 * grown_kib) < 5e7
