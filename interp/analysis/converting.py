"""Makes a model that a device's runtime runs, and checks it against the original."""

from __future__ import annotations

import io
import os
import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from interp.analysis.conversion_check import checked_differences
from interp.analysis.inspection import inspect
from interp.analysis.running import ModelFile, open_source, whole_file
from interp.analysis.verdict import Verdict
from interp.devices import MICRO, device_named
from interp.devices.objections import Device, uses_in
from interp.errors import InputError, UnsupportedModelError
from interp.formats.c_arrays import C_SUFFIXES, model_as_c
from interp.formats.files import atomic_write
from interp.formats.tflite.metadata import ZIP_ERRORS
from interp.formats.tflite.writer import write_tflite
from interp.graph import Model, Shape
from interp.graph.interface import interface_of
from interp.graph.renumbering import without_uncalled
from interp.graph.validation import shape_fault
from interp.limits import Limits
from interp.rewrites.targeting import Shapes, needs_widening, open_inputs, rewritten_for, with_twins

GivenShapes = Sequence[int] | Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class ConversionReport:
    content: bytes
    is_rewritten: bool
    nodes_before: Mapping[str, int]  # By operator.
    nodes: Mapping[str, int]
    input_shapes: Mapping[str, Shape]  # With -1 where a size is still open.
    differences: Mapping[str, float]  # Each output's largest, if the original takes seeded inputs.
    widened: bool  # Whether the original rounded activations that the result does not.
    verdict: Verdict | None
    warnings: tuple[str, ...]  # Faults in the model, which rewriting keeps.
    dropped_signatures: tuple[str, ...] = ()

    def save(self, path: str | os.PathLike[str]) -> None:
        """As a C array, if the name ends in `.cc`, `.h` or the like."""
        is_c = Path(path).suffix.lower() in C_SUFFIXES
        with atomic_write(path) as file:
            file.write(model_as_c(self.content, Path(path)).encode() if is_c else self.content)


class _Request(NamedTuple):
    device: Device
    shapes: Shapes
    keep_loops: bool
    limits: Limits


def convert(
    model: ModelFile,
    target: str | None = None,
    *,
    shapes: GivenShapes | None = None,
    keep_loops: bool = False,
    limits: Limits | None = None,
) -> ConversionReport:
    """`target` is "micro" or "litert". `shapes` is one input's shape, or shapes by name."""
    source, limits = open_source(model), limits or Limits()
    original, device = source.parse(), device_named(target) if target else None
    given = _by_tensor(original, shapes)
    if (given or keep_loops) and not device:
        raise InputError("shapes and loops are set for a target; add --for micro or --for litert")
    content = whole_file(source) or _written(original)
    request = _Request(device, given, keep_loops, limits) if device else None
    try:
        return _converted(original, content, request)
    except UnsupportedModelError:
        if device is not MICRO or original.entry_points == [0]:
            raise
    # TFLite Micro cannot call the other signatures, so they should not stand in the way.
    kept = {key: each for key, each in original.signatures.items() if each.subgraph == 0}
    first = without_uncalled(replace(original, signatures=kept))
    result = _converted(first, _written(first), request)
    dropped = tuple(key for key in original.signatures if key not in kept)
    return replace(result, is_rewritten=True, dropped_signatures=dropped)


def _converted(original: Model, content: bytes, request: _Request | None) -> ConversionReport:
    result = _rewritten(original, content, request) if request else original
    differences, widened, device = {}, False, request.device if request else None
    if request and result is not original:
        content, widened = _written(result), needs_widening(original, request.device)
        differences = checked_differences(original, result, content, request.device, request.limits)
    found = inspect(content, target=device.name) if device else None
    verdict = found.verdict if found else None
    if verdict and not verdict.runs:
        first = verdict.blockers[0]
        raise UnsupportedModelError(f"the result would not run: {first.op}: {first.reason}")
    main = result.subgraphs[0].tensors
    inputs = {
        k: main[i].shape_signature or main[i].shape for k, i in interface_of(result).inputs.items()
    }
    return ConversionReport(
        content,
        result is not original,
        Counter(node.op for node in original.nodes),
        Counter(node.op for node in result.nodes),
        inputs,
        differences,
        widened,
        verdict,
        found.warnings if found else (),
    )


def _written(model: Model) -> bytes:
    """With the packed files, whose archive counts its offsets from the start of the model."""
    file = io.BytesIO(write_tflite(model))
    if model.archive:
        try:
            with (
                zipfile.ZipFile(io.BytesIO(model.archive)) as old,
                zipfile.ZipFile(file, "a") as new,
            ):
                for member in old.infolist():
                    Limits().check("memory", member.file_size, f"the size of {member.filename!r}")
                    new.writestr(member, old.read(member))
        except ZIP_ERRORS as error:
            raise UnsupportedModelError(f"its packed files cannot be copied: {error}") from None
    return file.getvalue()


def _by_tensor(model: Model, shapes: GivenShapes | None) -> Shapes:
    interfaces = [interface_of(model, key) for key in (None, *model.signatures)]
    if shapes is not None and not isinstance(shapes, Mapping):
        if len(names := list(interfaces[0].inputs)) != 1:
            raise InputError(f"give each shape as NAME=1,32,3; the model's inputs are {names}")
        shapes = {names[0]: shapes}
    found = {}
    for name, sizes in (shapes or {}).items():
        having = [each for each in interfaces if name in each.inputs or name in each.aliases]
        for interface in having or interfaces[:1]:
            index, shape = interface.inputs[interface.input_named(name)], tuple(map(int, sizes))
            tensor = model.subgraphs[interface.subgraph].tensors[index]
            stated = list(tensor.shape_signature or tensor.shape)
            refusal = f"{list(shape)} is no shape for input {name!r}, which is {stated}"
            if len(shape) != len(stated) or shape_fault(shape) or 0 in shape:
                raise InputError(refusal)
            # A loop would keep its count, and pass over the rest of a longer sequence in silence.
            pairs = zip(stated[1:], shape[1:], strict=True)
            if _has_loops(model) and any(fixed not in (-1, size) for fixed, size in pairs):
                raise InputError(f"{refusal}; its loops are fixed too, so export it with that size")
            found[interface.subgraph, index] = shape
    return _sharing_batch(model, found)


def _has_loops(model: Model) -> bool:
    return any(node.op == "WHILE" for node in model.nodes)


def _sharing_batch(model: Model, shapes: Shapes) -> Shapes:
    """An open batch that was not given follows those that were, if they agree."""
    result = dict(shapes)
    for number in {number for number, _ in shapes}:
        graph = model.subgraphs[number]
        stated = {(number, i): graph.tensors[i].shape_signature or () for i in graph.inputs}
        batched = {key: sizes for key, sizes in stated.items() if sizes[:1] == (-1,)}
        if len(batches := {shapes[key][0] for key in batched if key in shapes}) == 1:
            for key, (_, *rest) in batched.items():
                if -1 not in rest:
                    result.setdefault(key, (*batches, *rest))
    return result


def _rewritten(model: Model, content: bytes, request: _Request) -> Model:
    """A model that needs nothing is left alone, and so are open shapes if the device has them."""
    device, shapes, keep_loops, limits = request
    verdict, unsized = inspect(content, target=device.name).verdict, open_inputs(model, shapes)
    assert verdict
    if not shapes and not (unsized and device.fixed_shapes):
        graphs = (model.subgraphs[number] for number in model.entry_points)
        stated = (graph.tensors[i].shape_signature or () for graph in graphs for i in graph.inputs)
        stays_open = not device.fixed_shapes and any(-1 in sizes for sizes in stated)
        if verdict.runs and (stays_open or not _has_loops(model)):
            return model
        twinned = with_twins(model) if stays_open else None
        if twinned and all(map(device.accepts, uses_in(*twinned.subgraphs))):
            return twinned
    if unsized:
        raise InputError(f"give the shape of input {' and '.join(unsized)} with --shape")
    return rewritten_for(model, device, shapes, limits, keep_loops)
