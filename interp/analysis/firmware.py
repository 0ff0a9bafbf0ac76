"""Writes a test that proves a model on a board: one C++ file for TFLite Micro."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import resources
from string import Template
from textwrap import fill

import numpy as np

from interp.analysis.inspection import inspect
from interp.analysis.running import ModelFile, open_source, whole_file
from interp.analysis.schedules import Inputs, given_or_seeded
from interp.analysis.subject import open_subject
from interp.errors import InputError, UnsupportedModelError
from interp.formats.c_arrays import byte_array
from interp.formats.tflite.writer import write_tflite
from interp.graph import Array, DType, Tensor
from interp.limits import Limits

_C_TYPES = {
    DType.FLOAT32: "float",
    DType.BOOL: "bool",
    **{
        dtype: f"{dtype}_t"
        for dtype in DType
        if dtype.numpy.kind in "iu" and "INT" in dtype.name
        if dtype.bits >= 8
    },
}
_SPECIAL = {"nanf": "NAN", "inff": "INFINITY", "-inff": "-INFINITY", str(-(2**63)): "INT64_MIN"}


def firmware_test(
    model: ModelFile,
    inputs: Inputs | None = None,
    *,
    steps: int | None = None,
    seed: int | None = None,
    stream: bool | None = None,
    print_tensors: bool = False,
    limits: Limits | None = None,
) -> str:
    """The test's source. `inputs`, `steps`, `seed` and `stream` are as for `trace`."""
    source = open_source(model)
    parsed = source.parse()
    content = whole_file(source) or write_tflite(parsed)
    verdict = inspect(content, target="micro").verdict
    assert verdict
    if not (needs := verdict.firmware):
        first = verdict.blockers[0]
        raise UnsupportedModelError(
            f"TFLite Micro cannot run this model ({first.op}: {first.reason}); see "
            "`interp inspect --for micro`, and test the result of `interp convert --for micro`"
        )
    resets = stream is None and needs.reset == "between windows"
    subject = open_subject(content, arithmetic="micro", stream=stream, limits=limits)
    runner = replace(subject, stream=not resets and stream is not False).runner()
    graph = subject.graph
    runs = given_or_seeded(subject, inputs, seed, steps, runner.keeps_state)
    given = [values for run in runs for values in run]
    frames = [runner.invoke(values) for values in given]
    arrays = [byte_array("kModel", content)]
    for role, indices in (("Input", graph.inputs), ("Expected", graph.outputs)):
        for position, index in enumerate(indices):
            values = [frame[index] for frame in frames]
            arrays.append(_typed_array(f"k{role}{position}", graph.tensors[index], values))
    template = (resources.files("interp.analysis") / "firmware_test.cc").read_text()
    return Template(template).substitute(
        print_tensors=int(print_tensors),
        arena=needs.arena.total,
        steps=len(given),
        steps_per_interpreter=1 if stream is False else len(given),
        resets=str(resets).lower(),
        resources=needs.resource_variables,
        data="\n".join(arrays),
        feeding="\n".join(
            f"    std::memcpy(interpreter.input({k})->data.data, kInput{k}[step], "
            f"sizeof kInput{k}[step]);"
            for k in range(len(graph.inputs))
        ),
        checking="\n".join(
            f"    passed &= Check(interpreter, step, {k}, kExpected{k}[step]);"
            for k in range(len(graph.outputs))
        ),
        resolver="\n".join(f"  {line}" for line in needs.resolver),
    )


def _typed_array(name: str, tensor: Tensor, steps: Sequence[Array]) -> str:
    if tensor.dtype not in _C_TYPES:
        raise UnsupportedModelError(f"a firmware test cannot hold {tensor}")
    if odd := [value.shape for value in steps if value.size != tensor.size]:
        raise InputError(
            f"{tensor} has the shape {list(odd[0])} here, but TFLite Micro cannot resize; "
            "give the model that shape with `interp convert --for micro --shape`"
        )
    rows = (
        fill(", ".join(map(_literal, value.flat)), 96, subsequent_indent="   ") for value in steps
    )
    body = "".join(f"  {{{row}}},\n" for row in rows)
    return f"const {_C_TYPES[tensor.dtype]} {name}[kSteps][{tensor.size}] = {{\n{body}}};\n"


def _literal(value: np.generic) -> str:
    text = str(value).lower() + "f" * (value.dtype.kind == "f")
    return _SPECIAL.get(text, text)
