"""How two models' results differ on the same inputs."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from interp.analysis.contenders import Contender, counterparts
from interp.analysis.differences import largest_gap
from interp.errors import InputError
from interp.graph import Array
from interp.graph.interface import interface_of
from interp.limits import Limits
from interp.pipeline import Output, Prediction
from interp.pipeline.samples import sample_inputs
from interp.pipeline.vision.scenes import Scene, title_of

_FLOAT_ROUNDING = 1e-5  # Of an output's largest value.
_MOST_LISTED = 1000


@dataclass(frozen=True)
class OutputChange:
    name: str
    samples: int = 0
    changed: int = 0  # Samples in which it differs by more than the tolerance.
    largest: float = 0.0  # In real values. Infinite for another shape, other text or a new NaN.


@dataclass(frozen=True)
class PredictionChange:
    source: str
    sample: int | None
    old: str  # The top class, or the objects found.
    new: str


class ResultTally:
    def __init__(self, tolerance: float | None) -> None:
        self._tolerance = tolerance
        self.outputs: dict[str, OutputChange] = {}
        self.predictions: list[PredictionChange] = []
        self.samples = self.flipped = 0

    def add(self, old: Prediction, new: Prediction, prefix: str = "") -> None:
        self.samples += 1
        answers = [(_objects(old.scene), _objects(new.scene))]
        for name, other in counterparts(list(old.outputs), list(new.outputs)):
            if name is not None and other is not None:
                before, after = old.outputs[name], new.outputs[other]
                self._measure(prefix + name, before, after)
                answers += _top_classes(before, after)
        if differing := next(((a, b) for a, b in answers if a != b), None):
            self.flipped += 1
            if len(self.predictions) < _MOST_LISTED:
                self.predictions.append(PredictionChange(old.source, old.sample, *differing))

    def _measure(self, name: str, old: Output, new: Output) -> None:
        size, allowed = largest_gap(old.values, new.values), self._tolerance
        if allowed is None:
            is_float = old.values.dtype.kind in "fc" and not (old.dequantized or new.dequantized)
            peak = np.abs(old.values[np.isfinite(old.values)]).max(initial=0) if is_float else 0
            allowed = _FLOAT_ROUNDING * float(peak)
        so_far = self.outputs.get(name, OutputChange(name))
        self.outputs[name] = replace(
            so_far,
            samples=so_far.samples + 1,
            changed=so_far.changed + (size > allowed),
            largest=max(so_far.largest, size),
        )


def _top_classes(old: Output, new: Output) -> list[tuple[str, str]]:
    if len(old.top) != len(new.top):
        return []
    pairs = ((before[0], after[0]) for before, after in zip(old.top, new.top, strict=True))
    return [
        (a.label, b.label) if a.label and b.label else (f"class {a.index}", f"class {b.index}")
        for a, b in pairs
    ]


def _objects(scene: Scene | None) -> str:
    counts = Counter(map(title_of, (scene.detections if scene else None) or ()))
    return ", ".join(f"{count} {name}" for name, count in sorted(counts.items())) or "no object"


def random_inputs(
    old: Contender, new: Contender, seed: tuple[int, int], limits: Limits
) -> list[Array]:
    """A value for each of the old model's inputs that stands for the same in the new one."""
    ours, theirs = old.inputs, new.inputs
    our_values, their_values = (_sampled(each, seed, limits) for each in (old, new))
    values = []
    for name, other in counterparts(list(ours), list(theirs)):
        if name is None or other is None:
            raise InputError("the two models take different inputs")
        tensors = ours[name], theirs[other]
        real = [tensors[0].dequantize(our_values[name]), tensors[1].dequantize(their_values[other])]
        # The narrower of two quantised ranges, since values that clip would tell little.
        quantised = [v for v, t in zip(real, tensors, strict=True) if t.quantization and v.size]
        values.append(min(quantised, key=np.ptp, default=real[0]))
    return values


def _sampled(contender: Contender, seed: tuple[int, int], limits: Limits) -> dict[str, Array]:
    interface = interface_of(contender.model, contender.signature)
    values = sample_inputs(contender.model, seed, interface.subgraph, limits=limits)
    return dict(zip(interface.inputs, values, strict=True))
