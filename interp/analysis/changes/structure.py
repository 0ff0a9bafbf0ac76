"""What differs between two models that shows without running them."""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from interp.analysis.contenders import Contender, counterparts
from interp.errors import BrokenModelError
from interp.formats.tflite.metadata import TensorMetadata, read_metadata, read_packed_file
from interp.formats.tflite.ultralytics import read_yolo_export
from interp.graph import Model, Tensor
from interp.graph.interface import interface_of
from interp.limits import Limits
from interp.pipeline.labels import label_lines

_Facts = dict[str, str | None]
_SCALES_SHOWN = 4


@dataclass(frozen=True)
class InterfaceChange:
    """Something that a program which uses the model depends on."""

    where: str  # Such as "input x", after its signature if there are several.
    what: str  # Such as "scale", "zero point", "type", "shape", "name" or "label 3".
    old: str | None  # None if that model lacks it.
    new: str | None


@dataclass(frozen=True)
class OperatorChange:
    op: str
    old_nodes: int
    new_nodes: int
    old_version: int | None  # The highest, which a device's runtime must support.
    new_version: int | None


def interface_changes(old: Contender, new: Contender, limits: Limits) -> Iterator[InterfaceChange]:
    keys = [list(each.model.signatures) for each in (old, new)]
    pairs = counterparts(*keys)
    for before, after in pairs:
        if before != after:
            yield InterfaceChange("signature", "name", before, after)
    for before, after in shared_signatures(old.model, new.model):
        prefix = f"{before}: " if before and len(pairs) > 1 else ""
        for side in ("input", "output"):
            ours, theirs = _ends(old, before, side, limits), _ends(new, after, side, limits)
            for name, other in counterparts(list(ours), list(theirs)):
                where = f"{prefix}{side} {other if name is None else name}"
                if name is None or other is None:
                    described = (
                        e[n]["type"] if n else None for e, n in ((ours, name), (theirs, other))
                    )
                    yield InterfaceChange(where, "added" if other else "removed", *described)
                else:
                    yield from _differences(where, ours[name], theirs[other])


def shared_signatures(old: Model, new: Model) -> list[tuple[str | None, str | None]]:
    """The keys of each way into both. None is the first subgraph."""
    pairs = counterparts(list(old.signatures), list(new.signatures))
    return [pair for pair in pairs if None not in pair] or [(None, None)]


def _differences(where: str, old: _Facts, new: _Facts) -> Iterator[InterfaceChange]:
    changed = [what for what in old | new if old.get(what) != new.get(what)]
    # One label that has moved says enough of a list in which hundreds have.
    labels = [what for what in changed if what.startswith("label ")]
    for what in changed:
        if what not in labels[1:]:
            more = f" (and {len(labels) - 1} more)" * (what in labels and len(labels) > 1)
            yield InterfaceChange(where, what + more, old.get(what), new.get(what))


def _ends(contender: Contender, key: str | None, side: str, limits: Limits) -> dict[str, _Facts]:

    model, content = contender.model, contender.source.content
    interface, metadata = interface_of(model, key), {}
    with suppress(BrokenModelError):
        metadata = read_metadata(model) if interface.subgraph == 0 else {}
    export = read_yolo_export(content, limits) if side == "output" else None
    ends = {}
    indices = interface.inputs if side == "input" else interface.outputs
    for position, (name, index) in enumerate(indices.items()):
        about = metadata.get(index, TensorMetadata())
        labels = list(export.names) if export else []
        with suppress(BrokenModelError):
            if about.label_file and not export:
                labels = label_lines(read_packed_file(content, about.label_file, limits))
        ends[name] = {
            "name": name,
            "position": str(position),
            **_storage(model.subgraphs[interface.subgraph].tensors[index]),
            "mean": _listed(about.mean),
            "std": _listed(about.std),
            "sample rate": str(about.sample_rate) if about.sample_rate else None,
            **{f"label {number}": label for number, label in enumerate(labels)},
        }
    return ends


def _storage(tensor: Tensor) -> _Facts:
    quantization = tensor.quantization
    return {
        "type": str(tensor.dtype),
        "shape": str(list(tensor.shape_signature or tensor.shape)),
        "scale": _listed(tuple(quantization.scales.flat)) if quantization else None,
        "zero point": _listed(tuple(quantization.zero_points.flat)) if quantization else None,
    }


def _listed(numbers: tuple[float, ...]) -> str | None:
    """NumPy prints a float32 with as few digits as tell it from all others."""
    texts = list(map(str, numbers))
    digest = hashlib.sha256(" ".join(texts).encode()).hexdigest()[:8]
    more = [f"... ({len(texts)} values, hash {digest})"] * (len(texts) > _SCALES_SHOWN)
    return ", ".join(texts[:_SCALES_SHOWN] + more) or None


def operator_changes(old: Model, new: Model) -> Iterator[OperatorChange]:
    before, after = _versions(old), _versions(new)
    for op in sorted(before.keys() | after.keys()):
        counts = [len(versions[op]) for versions in (before, after)]
        highest = [max(versions[op], default=None) for versions in (before, after)]
        if counts[0] != counts[1] or highest[0] != highest[1]:
            yield OperatorChange(op, counts[0], counts[1], highest[0], highest[1])


def _versions(model: Model) -> Mapping[str, list[int]]:
    versions = defaultdict(list)
    for node in model.nodes:
        versions[node.op].append(node.version)
    return versions


def constants(model: Model) -> Counter[bytes]:
    """A digest of each constant's bytes and scales."""
    digests: Counter[bytes] = Counter()
    for tensor in model.tensors:
        if tensor.data is not None:
            digest = hashlib.sha256(tensor.data.read().data)
            if quantization := tensor.quantization:
                digest.update(quantization.scales.tobytes() + quantization.zero_points.tobytes())
            digests[digest.digest()] += 1
    return digests
