"""Compares a quantised model with its float original, layer by layer."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from difflib import SequenceMatcher
from math import inf, log10
from typing import Literal

import numpy as np

from interp.analysis.differences import Difference, measure, real_values
from interp.analysis.running import Frame, Inputs, ModelFile, Runner, display_name, open_source
from interp.errors import InputError
from interp.graph import Array, DType, Model, Tensor
from interp.limits import Limits

DEFAULT_MIN_SNR = 20.0
_CONVERSIONS = ("QUANTIZE", "DEQUANTIZE")
_REAL = Tensor("", DType.FLOAT64, ())


@dataclass(frozen=True)
class Layer:
    position: int  # In the quantised model.
    op: str
    name: str
    original_position: int | None  # None if the original has no such layer.
    matched_by: str | None  # "name" or "order".
    snr: float | None  # Signal-to-noise ratio in decibels, with all inherited noise.
    own_snr: float | None  # The same, against the original's layer fed the very same values.
    saturated: float | None  # The share of values at a limit of the integer type other than zero.
    difference: Difference | None  # In real units.


@dataclass(frozen=True)
class OutputNoise:
    name: str
    snr: float


@dataclass(frozen=True)
class QuantizationReport:
    model: str
    original: str
    samples: int
    steps: int
    min_snr: float
    verdict: Literal["agree", "differ"]  # Whether every output reaches `min_snr`.
    summary: tuple[str, ...]
    outputs: tuple[OutputNoise, ...]
    layers: tuple[Layer, ...]

    @property
    def agrees(self) -> bool:
        return self.verdict == "agree"


@dataclass
class _Power:
    signal: float = 0.0
    noise: float = 0.0

    def add(self, actual: Array, ideal: Array) -> None:
        with np.errstate(all="ignore"):
            noise = np.where(actual == ideal, 0, np.abs(actual - ideal))
            self.signal += float(np.square(np.abs(ideal[np.isfinite(ideal)])).sum())
            self.noise += float(np.square(noise).sum())

    @property
    def snr(self) -> float:
        if not self.noise:
            return inf
        ratio = self.signal / self.noise
        return 10 * log10(ratio) if ratio > 0 else -inf


def compare_quantized(
    model: ModelFile,
    original: ModelFile,
    inputs: Inputs | None = None,
    *,
    arithmetic: str | None = None,
    samples: int = 3,
    steps: int | None = None,
    seed: int = 0,
    min_snr: float = DEFAULT_MIN_SNR,
    limits: Limits | None = None,
) -> QuantizationReport:
    """The two models may come in either order. `inputs` are those of the first."""
    if samples < 1:
        raise InputError("samples must be at least 1")
    sources = [open_source(model), open_source(original)]
    runners = [Runner(source.parse(), arithmetic, limits) for source in sources]
    given = runners[0]
    if _narrow_tensors(runners[0].model) < _narrow_tensors(runners[1].model):
        sources, runners = sources[::-1], runners[::-1]
    meter = _Meter(runners[0], runners[1], Runner(runners[1].model, arithmetic, limits))
    # Seeded inputs are drawn over the range that the quantised model was calibrated for.
    origin = runners[0] if inputs is None else given
    seeds = range(seed, seed + (samples if inputs is None else 1))
    runs = [origin.schedule(inputs, steps, each) for each in seeds]
    for run in runs:
        meter.restart()
        for values in run:
            meter.step(origin, values)
    layers, outputs = meter.layers(), meter.outputs()
    if not outputs:
        raise InputError("no output of one model has the shape of an output of the other")
    lowest = min(output.snr for output in outputs)
    return QuantizationReport(
        display_name(sources[0]),
        display_name(sources[1]),
        len(runs),
        len(runs[0]),
        min_snr,
        "agree" if lowest >= min_snr else "differ",
        _summarize(layers, lowest, min_snr),
        outputs,
        layers,
    )


def _narrow_tensors(model: Model) -> int:
    tensors = model.subgraphs[0].tensors
    return sum(bool(tensor.quantization) or tensor.dtype is DType.FLOAT16 for tensor in tensors)


def _stored(tensor: Tensor, real: Array) -> Array:
    if tensor.quantization is None or tensor.dtype.numpy.kind not in "iu":
        return tensor.dtype.cast(real if tensor.dtype.numpy.kind in "cO" else real.real)
    scales, zero_points = tensor.quantization.spread(real.shape)
    with np.errstate(all="ignore"):
        return tensor.dtype.cast(
            np.clip(np.rint(real.real / scales) + zero_points, *tensor.dtype.range)
        )


def _form(tensor: Tensor) -> tuple[int, str]:
    """What quantising leaves as it is."""
    kind = tensor.dtype.numpy.kind
    return tensor.size, "real" if kind in "biuf" else kind


def _pair(ours: dict[int, Tensor], theirs: dict[int, Tensor]) -> dict[int, int]:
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


class _Meter:
    def __init__(self, quantized: Runner, original: Runner, guided: Runner) -> None:
        self.quantized, self.original, self.guided = quantized, original, guided
        self.tensors, self.their_tensors = quantized.graph.tensors, original.graph.tensors
        ours, theirs = quantized.graph, original.graph
        self.input_pairs, self.output_pairs = (
            _pair({i: self.tensors[i] for i in mine}, {i: self.their_tensors[i] for i in other})
            for mine, other in ((ours.inputs, theirs.inputs), (ours.outputs, theirs.outputs))
        )
        if not len(ours.inputs) == len(theirs.inputs) == len(self.input_pairs):
            listed = (", ".join(str(g.tensors[i]) for i in g.inputs) for g in (ours, theirs))
            raise InputError("the models take different inputs: " + " and ".join(listed))
        self.matches: dict[int, tuple[int, str]] | None = None
        self.powers: dict[tuple[str, int], _Power] = defaultdict(_Power)
        self.differences: dict[int, Difference] = defaultdict(Difference)
        self.saturated: dict[int, list[float]] = defaultdict(list)

    def restart(self) -> None:
        for runner in (self.quantized, self.original, self.guided):
            runner.restart()

    def step(self, origin: Runner, values: list[Array]) -> None:
        given = dict(zip(origin.graph.inputs, values, strict=True))
        pairs = self.input_pairs
        if origin is self.original:
            pairs = {theirs: ours for ours, theirs in pairs.items()}
        receiver = self.quantized if origin is self.original else self.original
        converted = {}
        for index, other in pairs.items():
            source, target = origin.graph.tensors[index], receiver.graph.tensors[other]
            value = _stored(target, source.dequantize(given[index]))
            converted[other] = value.reshape(target.shape) if value.shape == source.shape else value
        inputs = {origin: values, receiver: [converted[i] for i in receiver.graph.inputs]}
        ours, theirs = (runner.invoke(inputs[runner]) for runner in (self.quantized, self.original))
        if self.matches is None:
            self.matches = _match_layers(self.quantized, ours, self.original, theirs)
        self.add_layers(ours, theirs, inputs[self.original])
        for index, other in self.output_pairs.items():
            if _numeric(ours, index) and ours[index].size == theirs[other].size:
                actual = real_values(self.tensors[index], ours[index]).ravel()
                self.powers["output", index].add(actual, self.real(theirs, other).ravel())
        for index, value in ours.items():
            tensor = self.tensors[index]
            if tensor.quantization and value.dtype.kind in "iu" and value.size:
                limits = set(tensor.dtype.range) - set(tensor.quantization.zero_points.tolist())
                self.saturated[index].append(float(np.isin(value, list(limits)).mean()))

    def add_layers(self, ours: Frame, theirs: Frame, their_inputs: list[Array]) -> None:
        pairs = [
            (self.quantized.nodes[position].outputs[0], self.original.nodes[other].outputs[0])
            for position, (other, _) in (self.matches or {}).items()
        ]
        actuals = {other: real_values(self.tensors[index], ours[index]) for index, other in pairs}
        guide = {i: _stored(self.their_tensors[i], actual) for i, actual in actuals.items()}
        guided = self.guided.invoke(their_inputs, guide)
        for index, other in pairs:
            actual, ideal = actuals[other], self.real(theirs, other)
            if actual.shape == ideal.shape == guided[other].shape:
                self.powers["total", index].add(actual, ideal)
                self.powers["own", index].add(actual, self.real(guided, other))
                self.differences[index] += measure(index, _REAL, actual, ideal)

    def real(self, frame: Frame, index: int) -> Array:
        return real_values(self.their_tensors[index], frame[index])

    def snr(self, kind: str, index: int) -> float | None:
        return self.powers[kind, index].snr if (kind, index) in self.powers else None

    def outputs(self) -> tuple[OutputNoise, ...]:
        found = ((i, self.snr("output", i)) for i in self.quantized.graph.outputs)
        return tuple(OutputNoise(self.tensors[i].name, snr) for i, snr in found if snr is not None)

    def layers(self) -> tuple[Layer, ...]:
        layers = []
        for position, node in sorted(self.quantized.nodes.items()):
            if node.outputs:
                index = node.outputs[0]
                other, matched_by = (self.matches or {}).get(position, (None, None))
                shares = self.saturated.get(index)
                layers.append(
                    Layer(
                        position,
                        node.op,
                        self.tensors[index].name,
                        other,
                        matched_by,
                        self.snr("total", index),
                        self.snr("own", index),
                        float(np.mean(shares)) if shares else None,
                        self.differences.get(index),
                    )
                )
        return tuple(layers)


def _numeric(frame: Frame, index: int) -> bool:
    return index in frame and frame[index].dtype.kind != "O"


def _match_layers(
    quantized: Runner, ours: Frame, original: Runner, theirs: Frame
) -> dict[int, tuple[int, str]]:
    """Converters rename some tensors and add conversions, but keep the order of the rest."""

    def layers(runner: Runner, frame: Frame) -> dict[int, tuple[str, object, str]]:
        return {
            position: (node.op, frame[node.outputs[0]].shape, node.setup.outputs[0].name)
            for position, node in sorted(runner.nodes.items())
            if node.op not in _CONVERSIONS and node.outputs and _numeric(frame, node.outputs[0])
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


def _summarize(layers: tuple[Layer, ...], lowest: float, min_snr: float) -> tuple[str, ...]:
    side = "at least" if lowest >= min_snr else "below"
    lines = [f"The outputs' signal-to-noise ratio is {lowest:.1f} dB, {side} {min_snr:g} dB."]
    own = [
        (layer.own_snr, layer.position, layer.op) for layer in layers if layer.own_snr is not None
    ]
    if own and min(own)[0] < inf:
        snr, position, op = min(own)
        lines.append(f"The noisiest layer on its own is node {position} ({op}), at {snr:.1f} dB.")
    if shares := [
        (layer.saturated, layer.position, layer.op) for layer in layers if layer.saturated
    ]:
        share, position, op = max(shares)
        lines.append(f"The most saturated is node {position} ({op}), in {share:.2%} of its values.")
    if unmatched := sum(layer.snr is None for layer in layers):
        lines.append(f"{unmatched} node(s) have no counterpart in the original.")
    return tuple(lines)
