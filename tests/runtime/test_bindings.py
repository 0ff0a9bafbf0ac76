"""Buffers: the caller's own, those lent as views, and those of variables."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from interp import InputError, Interpreter
from interp.formats.tflite.writer import write_tflite
from interp.graph import Model, Signature
from interp.graph.memory import allocate
from interp.runtime.bindings import Bindings
from tests.interpreter import models
from tests.support.graphs import F32, I32, Graph, floats, ints


@pytest.mark.parametrize("make", [allocate, np.zeros])
def test_an_output_may_be_its_input(backend, make):
    graph = Graph()
    cache, row, start = graph.input((4, 2)), graph.input((1, 2)), graph.input((2,), I32)
    before = graph.op("SUM", cache, ints([0, 1]))
    updated = graph.op("DYNAMIC_UPDATE_SLICE", cache, row, start)
    model = graph.finish(updated, before)
    session = Interpreter(model_content=write_tflite(model), backend=backend).session
    arrays = {cache: make((4, 2), "f4"), row: make((1, 2), "f4"), start: make((2,), "i4")}
    bindings = Bindings.over(session.model, 0, arrays, {updated: arrays[cache]})
    for turn in range(3):
        arrays[row][...], arrays[start][0] = turn + 1, turn
        session.invoke(bindings)
    assert_array_equal(arrays[cache][:, 0], [1, 2, 3, 0])
    assert bindings.outputs[before] == 6


def test_a_view_lasts_for_as_long_as_its_shape(backend):
    model = Interpreter(model_content=models.arithmetic(), backend=backend)
    view = model.tensor(0)()
    for value in (1, 2):
        model.allocate_tensors()
        view[...] = value
        model.invoke()
        assert_array_equal(model.get_tensor(3)[0], (value + models.OFFSETS) * value)


def test_a_write_to_an_outdated_view_is_never_lost_in_silence(backend):
    model = Interpreter(model_content=models.arithmetic(), backend=backend)
    view = model.tensor(0)()
    row = view[0]
    model.resize_tensor_input(0, (2, 3))
    model.invoke()
    with pytest.raises(ValueError, match="read-only"):
        view[...] = 1
    row[...] = 1
    with pytest.raises(InputError, match="before its shape changed"):
        model.invoke()
    model.invoke()


def writer_and_reader():
    write, read = Graph(), Graph()
    x, k = write.input((2,), shape_signature=(-1,)), read.input((1,))
    write.assign(b"v", x)
    done, y = write.op("NEG", x), read.op("MUL", read.read(b"v", ()), k)
    signatures = {
        "write": Signature(0, {"x": x}, {"done": done}),
        "read": Signature(1, {"k": k}, {"y": y}),
    }
    return write_tflite(
        replace(Model((write.subgraph(done), read.subgraph(y))), signatures=signatures)
    )


def test_a_variable_holds_what_was_last_written_at_any_length(backend):
    model = Interpreter(model_content=writer_and_reader(), backend=backend)
    write, read = map(model.get_signature_runner, ("write", "read"))
    for turn, length in enumerate([2, 2, 3, 3, 2, 2, 3]):
        write(x=np.full(length, turn, np.float32))
        if turn > 4:
            assert_array_equal(read(k=floats([2]))["y"], [2 * turn] * length)


def test_memory_is_flat_when_a_variable_follows_the_inputs_length(backend):
    write = Interpreter(model_content=writer_and_reader(), backend=backend).get_signature_runner(
        "write"
    )
    length = 2**18
    write(x=np.zeros(length, np.float32))
    tracemalloc.start()
    for more in range(60):
        write(x=np.zeros(length + more, np.float32))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 10 * 4 * length


def test_a_hook_may_replace_a_late_result_with_one_of_another_shape():
    graph = Graph()
    values, _ = graph.many("UNIQUE", [graph.input((3,))], [F32, I32])
    model = Interpreter(model_content=write_tflite(graph.finish(graph.op("NEG", values))))
    with model.session.hooked(lambda node, *_: [floats([7])] if node.op == "NEG" else None):
        (result,) = model.run(floats([1, 2, 2])).values()
    assert_array_equal(result, [7])
