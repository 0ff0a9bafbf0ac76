"""Compares a quantised model with its float original, layer by layer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import inf, log10
from typing import Any, Literal

import numpy as np

from interp.analysis.differences import Difference, measure, real_values
from interp.analysis.findings import listed
from interp.analysis.pairing import is_numeric, match_layers, pair_ports
from interp.analysis.running import Frame
from interp.analysis.scale_faults import scale_faults
from interp.analysis.schedules import (
    Feed,
    Inputs,
    SeededRuns,
    each_feed,
    refuse_unused,
    seeded_runs,
)
from interp.analysis.subject import Analysable, Subject, open_subject
from interp.errors import InputError
from interp.graph import Array, DType, Subgraph, Tensor
from interp.pipeline.reprs import Viewable

DEFAULT_MIN_SNR = 20.0
_MOST_CHANNELS = 64  # A longer last axis is not one of sensors or colours.
_FAULTS_SHOWN = 3
_SHARE_WORTH_NAMING = 0.01
_RANDOM_INPUTS = (
    "The inputs were random. They can saturate a sound model and hide a real fault, "
    "so give real ones before you rely on this."
)
_REAL = Tensor("", DType.FLOAT64, ())


@dataclass(frozen=True)
class LayerNoise:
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
class InputNoise:
    """What quantising an input does: a layer of its own, before the model's first."""

    name: str
    scale: float
    zero_point: int
    snr: float
    channel_snr: tuple[float, ...]  # Along its last axis, if that is short.
    clipped: float  # The share of real values that lie outside what it can store.
    output_snr: float  # Of the original's noisiest output, when only this input is quantised.
    blamed: bool  # Whether that alone is below `min_snr`.


@dataclass(frozen=True)
class OutputNoise:
    name: str
    snr: float


@dataclass(frozen=True, repr=False)
class QuantizationReport(Viewable):
    model: str
    original: str
    samples: int
    steps: int
    min_snr: float
    verdict: Literal["agree", "differ"]  # Whether every output reaches `min_snr`.
    summary: tuple[str, ...]
    inputs: tuple[InputNoise, ...]
    outputs: tuple[OutputNoise, ...]
    layers: tuple[LayerNoise, ...]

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
    model: Analysable,
    original: Analysable,
    inputs: Inputs | None = None,
    *,
    samples: int | None = None,
    steps: int | None = None,
    seed: int | None = None,
    min_snr: float = DEFAULT_MIN_SNR,
    **choices: Any,
) -> QuantizationReport:
    """The two models may come in either order. `inputs` are those of the first, or real values."""
    given, other = open_subject(model, **choices), open_subject(original, **choices)
    is_swapped = _narrow_tensors(given.graph) < _narrow_tensors(other.graph)
    quantized, exact = (other, given) if is_swapped else (given, other)
    meter = _Meter(quantized, exact)
    feeds: Iterable[Feed]
    if inputs is None:
        runs = seeded_runs(quantized, meter.quantized.keeps_state, samples, steps, seed)
        feeds, is_swapped = _unrounded(runs), False
    else:
        refuse_unused("when inputs are given", samples=samples, seed=seed)
        feeds = each_feed(given, inputs, steps, takes_real=True)
    lengths: list[int] = []
    for feed in feeds:
        lengths += [0] * feed.is_first
        lengths[-1] += 1
        meter.step(feed, is_swapped)
    layers, outputs, noises = meter.layers(), meter.outputs(), meter.inputs(min_snr)
    if not outputs:
        raise InputError("no output of one model has the shape of an output of the other")
    noisiest = min(outputs, key=lambda output: output.snr)
    faults = [f"The model has a fault in {fault.text}." for fault in scale_faults(quantized.model)]
    caution = [_RANDOM_INPUTS] * (inputs is None)
    return QuantizationReport(
        quantized.name,
        exact.name,
        len(lengths),
        max(lengths),
        min_snr,
        "agree" if noisiest.snr >= min_snr else "differ",
        (*_summarize(noises, layers, noisiest, min_snr), *caution, *faults[:_FAULTS_SHOWN]),
        noises,
        outputs,
        layers,
    )


def _narrow_tensors(graph: Subgraph) -> int:
    return sum(bool(t.quantization) or t.dtype is DType.FLOAT16 for t in graph.tensors)


def _is_quantized(tensor: Tensor) -> bool:
    return tensor.quantization is not None and tensor.dtype.numpy.kind in "iu"


def _unrounded(runs: SeededRuns) -> Iterator[Feed]:
    """Real values over the range that the model was calibrated for, between its steps too."""
    graph, rng = runs.subject.graph, np.random.default_rng(runs.seeds[0])

    def real(tensor: Tensor, stored: Array) -> Array:
        if not (tensor.quantization and _is_quantized(tensor)):
            return stored
        scales = tensor.quantization.spread(stored.shape)[0]
        offsets = scales * rng.uniform(-0.499, 0.499, stored.shape)
        return np.asarray(tensor.dequantize(stored) + offsets, np.float32)

    for steps in runs:
        for step, stored in enumerate(steps):
            pairs = zip(graph.inputs, stored, strict=True)
            yield Feed(stored, [real(graph.tensors[i], value) for i, value in pairs], not step)


def _quantizer_of(graph: Subgraph, index: int) -> Tensor | None:
    """The tensor that holds an input as integers: itself, or what a QUANTIZE makes of it."""
    outputs = (n.outputs[0] for n in graph.nodes if n.op == "QUANTIZE" and n.inputs[0] == index)
    tensors = (graph.tensors[i] for i in (index, *outputs))
    found = (
        t for t in tensors if _is_quantized(t) and t.quantization and t.quantization.per_tensor
    )
    return next(found, None)


def _stored(tensor: Tensor, real: Array) -> Array:
    if tensor.quantization is None or not _is_quantized(tensor):
        return tensor.dtype.cast(real if tensor.dtype.numpy.kind in "cO" else real.real)
    scales, zero_points = tensor.quantization.spread(real.shape)
    with np.errstate(all="ignore"):
        return tensor.dtype.cast(
            np.clip(np.rint(real.real / scales) + zero_points, *tensor.dtype.range)
        )


class _Meter:
    def __init__(self, quantized: Subject, original: Subject) -> None:
        self.quantized, self.original = quantized.runner(), original.runner()
        self.guided = original.runner()
        self.tensors, self.their_tensors = quantized.graph.tensors, original.graph.tensors
        ours, theirs = quantized.graph, original.graph
        self.input_pairs, self.output_pairs = (
            pair_ports(
                {i: self.tensors[i] for i in mine}, {i: self.their_tensors[i] for i in other}
            )
            for mine, other in ((ours.inputs, theirs.inputs), (ours.outputs, theirs.outputs))
        )
        if not len(ours.inputs) == len(theirs.inputs) == len(self.input_pairs):
            both = (", ".join(str(g.tensors[i]) for i in g.inputs) for g in (ours, theirs))
            raise InputError("the models take different inputs: " + " and ".join(both))
        found = ((index, _quantizer_of(ours, index)) for index in ours.inputs)
        self.quantizers = {index: tensor for index, tensor in found if tensor}
        self.blurred = {index: original.runner() for index in self.quantizers}
        self.clipped: dict[int, list[float]] = defaultdict(list)
        self.matches: dict[int, tuple[int, str]] | None = None
        self.powers: dict[tuple[str | int, ...], _Power] = defaultdict(_Power)
        self.differences: dict[int, Difference] = defaultdict(Difference)
        self.saturated: dict[int, list[float]] = defaultdict(list)

    def step(self, feed: Feed, is_for_original: bool) -> None:
        """Each model gets the real values, as nearly as it can store them."""
        if feed.is_first:
            for runner in (self.quantized, self.original, self.guided, *self.blurred.values()):
                runner.restart()
        ours_in, theirs_in, real = self.both_inputs(feed, is_for_original)
        ours = self.quantized.invoke([ours_in[i] for i in self.quantized.graph.inputs])
        theirs = self.original.invoke([theirs_in[i] for i in self.original.graph.inputs])
        if self.matches is None:
            self.matches = match_layers(self.quantized, ours, self.original, theirs)
        blurred = {}
        for index in self.quantizers:
            other, value = self.input_pairs[index], self.add_input(index, real[index])
            stored = _stored(self.their_tensors[other], value)
            blurred[other] = stored.reshape(theirs_in[other].shape)
            inputs = [(theirs_in | {other: blurred[other]})[i] for i in self.original.graph.inputs]
            frame = self.blurred[index].invoke(inputs)
            for output in self.output_pairs.values():
                if is_numeric(frame, output) and frame[output].shape == theirs[output].shape:
                    pair = self.real(frame, output), self.real(theirs, output)
                    self.powers["alone", index, output].add(*pair)
        self.add_layers(
            ours, theirs, [(theirs_in | blurred)[i] for i in self.original.graph.inputs]
        )
        for index, other in self.output_pairs.items():
            if is_numeric(ours, index) and ours[index].size == theirs[other].size:
                actual = real_values(self.tensors[index], ours[index]).ravel()
                self.powers["output", index].add(actual, self.real(theirs, other).ravel())
        for index, value in ours.items():
            tensor = self.tensors[index]
            if tensor.quantization and value.dtype.kind in "iu" and value.size:
                limits = set(tensor.dtype.range) - set(tensor.quantization.zero_points.tolist())
                self.saturated[index].append(float(np.isin(value, list(limits)).mean()))

    def both_inputs(self, feed: Feed, is_for_original: bool) -> tuple[Frame, Frame, Frame]:
        """The quantised model's, the original's, and the real values of the former."""
        giver, receiver, pairs = self.quantized.graph, self.original.graph, self.input_pairs
        if is_for_original:
            giver, receiver, pairs = receiver, giver, {b: a for a, b in pairs.items()}
        given, real = (dict(zip(giver.inputs, v, strict=True)) for v in (feed.stored, feed.real))
        converted = {}
        for index, other in pairs.items():
            source, target = giver.tensors[index], receiver.tensors[other]
            value = _stored(target, real[index])
            converted[other] = value.reshape(target.shape) if value.shape == source.shape else value
        if is_for_original:
            return converted, given, {pairs[index]: value for index, value in real.items()}
        return given, converted, real

    def add_input(self, index: int, real: Array) -> Array:
        """Gives what is left of the real values."""
        tensor, ideal = self.quantizers[index], np.asarray(real, float)
        actual = real_values(tensor, _stored(tensor, real))
        self.powers["input", index].add(actual, ideal)
        self.clipped[index].append(float(np.mean(np.abs(actual - ideal) > 0.51 * tensor.scale)))
        if ideal.ndim > 1 and 1 < ideal.shape[-1] <= _MOST_CHANNELS:
            for k in range(ideal.shape[-1]):
                self.powers["channel", index, k].add(actual[..., k], ideal[..., k])
        return actual

    def inputs(self, min_snr: float) -> tuple[InputNoise, ...]:
        def ratios(kind: str, index: int) -> tuple[float, ...]:
            return tuple(
                power.snr for key, power in self.powers.items() if key[:2] == (kind, index)
            )

        return tuple(
            InputNoise(
                self.tensors[index].name,
                tensor.scale,
                tensor.zero_point,
                self.powers["input", index].snr,
                ratios("channel", index),
                float(np.mean(self.clipped[index])),
                alone := min(ratios("alone", index), default=inf),
                alone < min_snr,
            )
            for index, tensor in self.quantizers.items()
        )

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

    def layers(self) -> tuple[LayerNoise, ...]:
        layers = []
        for position, node in sorted(self.quantized.nodes.items()):
            if node.outputs:
                index = node.outputs[0]
                other, matched_by = (self.matches or {}).get(position, (None, None))
                shares = self.saturated.get(index)
                layers.append(
                    LayerNoise(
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


def _summarize(
    inputs: tuple[InputNoise, ...],
    layers: tuple[LayerNoise, ...],
    noisiest: OutputNoise,
    min_snr: float,
) -> Iterator[str]:
    side = "at least" if noisiest.snr >= min_snr else "below"
    yield (
        f"The lowest signal-to-noise ratio of an output is {noisiest.snr:.1f} dB, "
        f"for {noisiest.name!r}: {side} {min_snr:g} dB."
    )
    for given in (given for given in inputs if given.blamed):
        yield (
            f"The input {given.name!r} is to blame: quantising it, and nothing else, "
            f"brings an output of the original down to {given.output_snr:.1f} dB."
        )
        if given.clipped > _SHARE_WORTH_NAMING:
            yield f"{given.clipped:.1%} of its values are clipped: calibrate on data like this."
        elif weak := [k for k, snr in enumerate(given.channel_snr) if snr < min_snr]:
            yield (
                f"Its steps of {given.scale:.4g} are too coarse for channel(s) {listed(weak)}, "
                f"which keep as little as {min(given.channel_snr):.1f} dB. Scale the channels "
                "alike before the model, or give it a 16-bit or float input."
            )
    own = [(layer.own_snr, layer) for layer in layers if layer.own_snr not in (None, inf)]
    if own:
        snr, layer = min(own, key=lambda pair: pair[0] or 0)
        yield f"The noisiest on its own is node {layer.position} ({layer.op}), at {snr:.1f} dB."
    if saturated := [layer for layer in layers if layer.saturated]:
        layer = max(saturated, key=lambda layer: layer.saturated or 0)
        yield (
            f"The most saturated is node {layer.position} ({layer.op}), "
            f"in {layer.saturated:.2%} of its output's values."
        )
    if unmatched := sum(layer.snr is None for layer in layers):
        yield f"{unmatched} node(s) have no counterpart in the original."
