"""The mistakes that firmware usually makes around a model: with its state, and with its input."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from interp.analysis.blame import suspects
from interp.analysis.causes.rounding import in_likely_order, runner_under
from interp.analysis.differences import Sighting
from interp.analysis.findings import Cause, NodeComparison
from interp.analysis.running import Runner
from interp.analysis.subject import Subject
from interp.analysis.tallies import Judge, Steer, Tally
from interp.graph import Array, Tensor

_WARM_UPS = (1, 2, 3)
_NEARLY_ALL = 0.98


class _Mistake(NamedTuple):
    cause: Cause
    subject: Subject
    steer: Steer | None = None
    repeats: int = 0


def reproduce_mistake(judge: Judge, runner: Runner, against: str) -> Cause | None:
    """Make each usual mistake in turn, in each arithmetic, until that gives the whole dump."""
    subject = judge.subject
    ours = subject.rounding
    names = [subject.arithmetic] if subject.arithmetic else [ours, *in_likely_order(against)]
    mistakes = [*_with_state(subject, runner, against), *_with_inputs(subject, against)]
    for name in dict.fromkeys(names):
        for cause, mistaken, steer, repeats in mistakes:
            other = runner_under(mistaken, name, [])
            if other and judge.reproduces(other, steer, repeats):
                also = f" and rounds as --arithmetic {name}" if name != ours else ""
                proof = f"When interp does the same{also}, it gives every value in the dump."
                return replace(cause, text=f"{cause.text} {proof}")
    return None


def _with_state(subject: Subject, runner: Runner, against: str) -> Iterator[_Mistake]:
    if not runner.keeps_state:
        return
    nodes = tuple(position for position, node in runner.nodes.items() if node.updated)
    texts = {
        True: f"The state was not reset: {against} carries it over from one invoke to the next. "
        "Reset the variables before each window, or give --stream if that is meant.",
        False: f"The state was reset before each invoke, so {against} forgets what came before. "
        "Keep it between invokes, or give --no-stream if that is meant.",
        None: f"{against} resets the state of sequence layers for each sample, and keeps the rest. "
        "Give neither --stream nor --no-stream.",
    }
    for stream, text in texts.items():
        if stream is not subject.stream:
            yield _Mistake(Cause("state", nodes, text), replace(subject, stream=stream))
    for repeats in _WARM_UPS:
        text = (
            f"The state was not reset: {against} had already run the same input {repeats} time(s). "
            "Reset the variables after a warm-up."
        )
        yield _Mistake(Cause("state", nodes, text), replace(subject, stream=True), None, repeats)


def suspect_state(runner: Runner, nodes: Sequence[NodeComparison]) -> Cause | None:
    """State from inputs that the dump lacks cannot be reproduced, so this is only likely."""
    first = [node for node in nodes if node.is_blamed][:1]
    stateful = [p for p in sorted(suspects(first)) if runner.nodes[p].updated]
    if not stateful or first[0].explained_by:
        return None
    return Cause(
        "state",
        tuple(stateful),
        f"No arithmetic profile reproduces it, and node {stateful[0]} "
        f"({runner.nodes[stateful[0]].op}) keeps state: it was probably not reset after earlier "
        "inputs. Dump from the first invoke on, or reset the variables first.",
    )


def _quantized_inputs(subject: Subject) -> Iterator[tuple[int, Tensor]]:
    for index in subject.graph.inputs:
        tensor = subject.graph.tensors[index]
        is_narrow = tensor.dtype.numpy.kind in "iu" and tensor.dtype.bits in (8, 16)
        if is_narrow and tensor.quantization and tensor.quantization.per_tensor:
            yield index, tensor


def _zero_point_cause(against: str, tensor: Tensor, shift: int) -> Cause:
    low, high = tensor.dtype.range
    is_unsigned = abs(shift) == (high - low + 1) // 2
    return Cause(
        "input_zero_point",
        (),
        f"The input zero point is wrong: {against} takes it to be {tensor.zero_point + shift} for "
        f"{tensor.name!r}{', as if it were of the other signedness' * is_unsigned}, but it is "
        f"{tensor.zero_point}. Store round(real / {tensor.scale:.9g}) {tensor.zero_point:+}.",
    )


def _with_inputs(subject: Subject, against: str) -> Iterator[_Mistake]:
    for index, tensor in _quantized_inputs(subject):
        low, high = tensor.dtype.range
        zero, half = tensor.zero_point, (high - low + 1) // 2
        for shift in dict.fromkeys(filter(None, (-zero, -2 * zero, half, -half))):
            cause = _zero_point_cause(against, tensor, shift)
            for wraps in (False, True):
                yield _Mistake(cause, subject, _shifting(index, tensor, shift, wraps))
            if low <= zero + shift <= high:  # The kernels themselves were given the wrong one.
                yield _Mistake(cause, _with_zero_point(subject, index, zero + shift))


def _shifting(chosen: int, tensor: Tensor, shift: int, wraps: bool) -> Steer:
    def steer(index: int, ours: Array, _: Sighting | None) -> Array | None:
        if index != chosen:
            return None
        shifted = ours.astype(np.int64) + shift
        return (shifted if wraps else shifted.clip(*tensor.dtype.range)).astype(ours.dtype)

    return steer


def _with_zero_point(subject: Subject, index: int, zero_point: int) -> Subject:
    tensors = list(subject.graph.tensors)
    held = tensors[index].quantization
    assert held
    changed = replace(held, zero_points=np.full_like(held.zero_points, zero_point))
    tensors[index] = replace(tensors[index], quantization=changed)
    return subject.with_graph(replace(subject.graph, tensors=tuple(tensors)))


def shifted_input(judge: Judge, total: Tally, against: str) -> Cause | None:
    """The dump's own copy of an input is ours plus a constant."""
    subject, inputs = judge.subject, next(iter(judge.runs))[0]
    for index, tensor in _quantized_inputs(subject):
        ours = inputs[subject.graph.inputs.index(index)]
        theirs = judge.other.sighting(0, 0, index, ours)
        if theirs is None or total.agrees([index]) or theirs.value.shape != ours.shape:
            continue
        low, high = tensor.dtype.range
        pairs = np.stack([ours.ravel(), theirs.value.ravel()])[:, : ours.size - theirs.unseen]
        mine, other = pairs[:, ((pairs > low) & (pairs < high)).all(axis=0)].astype(np.int64)
        if len(np.unique(mine)) < 2:
            continue
        shifts, counts = np.unique(other - mine, return_counts=True)
        shift = int(shifts[counts.argmax()])
        # A cast may have wrapped the values, or truncated them instead of rounding.
        apart = (other - mine - shift + 1) % (high - low + 1)
        slack = int(abs(shift) > 2)
        if shift and np.mean(np.abs(apart - 1) <= slack) >= _NEARLY_ALL:
            return _zero_point_cause(against, tensor, shift)
    return None
