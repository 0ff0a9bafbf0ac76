"""The defaults sit above real use."""

import tracemalloc

import numpy as np
import pytest

from interp import Interpreter, LimitError, Limits
from interp.formats.tflite.writer import write_tflite
from interp.graph import DType
from interp.graph.builder import GraphBuilder
from interp.limits import container_memory
from tests.conftest import needs
from tests.support.shared import shared


def test_a_large_detector_passes_only_the_default_limits():
    path = shared("faults/files/large_detector_work.tflite")
    Interpreter(path, backend="numpy").allocate_tensors()
    with pytest.raises(LimitError, match="work"):
        Interpreter(path, backend="numpy", limits=Limits.strict()).invoke()


@pytest.mark.parametrize(
    ("groups", "files", "bounds"),
    [
        ("0::/pod/job", {"pod/memory.max": "1000", "pod/job/memory.max": "max"}, [1000]),
        ("0::/", {"memory.max": "2000\n"}, [2000]),
        ("3:cpu:/a\n4:memory:/docker/1", {"memory/memory.limit_in_bytes": "3000"}, [3000]),
        ("0::/", {}, []),
    ],
)
def test_a_containers_memory(tmp_path, groups, files, bounds):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert container_memory(tmp_path) == bounds


@pytest.mark.parametrize("op", ["RANDOM_UNIFORM", "FILL"])
def test_a_huge_shape_operand_is_refused_before_it_is_listed(op):
    builder, size = GraphBuilder(), 2**22
    operands = [builder.input((size,), DType.INT32)]
    operands += [builder.constant(np.float32(1))] * (op == "FILL")
    content, limits = write_tflite(builder.model(builder.apply(op, operands))), Limits(8 * size)
    interpreter = Interpreter(model_content=content, backend="numpy", limits=limits)
    interpreter.allocate_tensors()
    tracemalloc.start()
    try:
        with pytest.raises(LimitError, match="memory"):
            interpreter.invoke()
        assert tracemalloc.get_traced_memory()[1] < limits.memory
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("backend", ["numpy", "jit"])
def test_an_input_counts_beside_the_variable_that_copies_it(backend):
    if backend == "jit":
        needs("llvmlite")
    builder, size = GraphBuilder(), 2**20
    handle = builder.apply("VAR_HANDLE", [], dtype=DType.RESOURCE, shared_name="v")
    builder.node("ASSIGN_VARIABLE", [handle, builder.input((size,))], [])
    content = write_tflite(builder.model(builder.constant(np.float32(1))))
    Interpreter(model_content=content, backend=backend, limits=Limits(64 * size)).invoke()
    with pytest.raises(LimitError, match="memory"):
        Interpreter(model_content=content, backend=backend, limits=Limits(6 * size)).invoke()
