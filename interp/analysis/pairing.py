"""Finds which inputs, outputs and layers of a quantised model are which of its original's."""

from __future__ import annotations

from collections import defaultdict
from difflib import SequenceMatcher

from interp.analysis.running import Frame, Runner
from interp.graph import Tensor

_CONVERSIONS = ("QUANTIZE", "DEQUANTIZE")


def _form(tensor: Tensor) -> tuple[int, str]:
    """What quantising leaves as it is."""
    kind = tensor.dtype.numpy.kind
    return tensor.size, "real" if kind in "biuf" else kind


def pair_ports(ours: dict[int, Tensor], theirs: dict[int, Tensor]) -> dict[int, int]:
    """Pairs inputs or outputs of one form: those of one name, and then the rest in order."""
    pairs: dict[int, int] = {}
    for by_name in (True, False):
        for index, tensor in ours.items():
            for other, candidate in theirs.items():
                free = index not in pairs and other not in pairs.values()
                named = not by_name or tensor.name == candidate.name
                if free and named and _form(tensor) == _form(candidate):
                    pairs[index] = other
    return pairs


def is_numeric(frame: Frame, index: int) -> bool:
    return index in frame and frame[index].dtype.kind != "O"


def match_layers(
    quantized: Runner, ours: Frame, original: Runner, theirs: Frame
) -> dict[int, tuple[int, str]]:
    """Converters rename some tensors and add conversions, but keep the order of the rest."""

    def layers(runner: Runner, frame: Frame) -> dict[int, tuple[str, object, str]]:
        return {
            position: (node.op, frame[node.outputs[0]].shape, node.setup.outputs[0].name)
            for position, node in sorted(runner.nodes.items())
            if node.op not in _CONVERSIONS and node.outputs and is_numeric(frame, node.outputs[0])
        }

    mine, other = layers(quantized, ours), layers(original, theirs)
    namesakes: dict[object, list[int]] = defaultdict(list)
    for position, key in other.items():
        namesakes[key].append(position)
    matches = {
        position: (namesakes.pop(key)[0], "name")
        for position, key in mine.items()
        if key[2] and len(namesakes.get(key, ())) == 1
    }
    taken = {position for position, _ in matches.values()}
    left, right = [p for p in mine if p not in matches], [p for p in other if p not in taken]
    aligned = SequenceMatcher(
        None, [mine[p][:2] for p in left], [other[p][:2] for p in right], autojunk=False
    )
    for start, other_start, length in aligned.get_matching_blocks():
        matches |= {left[start + k]: (right[other_start + k], "order") for k in range(length)}
    return matches
