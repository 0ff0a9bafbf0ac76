"""Models that give their inputs back, so that a test sees what was fed."""

from dataclasses import fields, replace

import numpy as np

from interp import Interpreter
from interp.formats.tflite.writer import write_tflite
from interp.graph import DType
from interp.graph.builder import GraphBuilder
from interp.pipeline import Failure, Preparation, run_files


def echo(*shapes, dtype=DType.FLOAT32, quantization=None, names="xyz", metadata=None):
    """A size of -1 is open."""
    graph = GraphBuilder()
    inputs = [
        graph.input(
            np.abs(shape).astype(int).tolist(), dtype, quantization, name, shape_signature=shape
        )
        for shape, name in zip(shapes, names, strict=False)
    ]
    return write_tflite(replace(graph.model(*inputs), metadata=metadata or {}))


def results(content, *files, **options):
    """`options` are those of `run_files` and of `Preparation`."""
    interpreter = Interpreter(model_content=content, backend="numpy")
    preparation = {f.name: options.pop(f.name) for f in fields(Preparation) if f.name in options}
    return list(run_files(interpreter, files, preparation=Preparation(**preparation), **options))


def fed(content, *files, **options):
    """The first output of each sample."""
    found = results(content, *files, **options)
    assert not [str(result.error) for result in found if isinstance(result, Failure)]
    return [next(iter(result.outputs.values())).values for result in found]


def refusal(content, *files, **options):
    (failure,) = results(content, *files, **options)
    return str(failure.error)
