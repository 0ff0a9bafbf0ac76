"""Runs one generated model on each backend and on the official runtime, and compares them."""

import traceback
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphs.programs import write_model
from graphs.scripts import Action, Outcome, play, play_official, write_script
from interp.analysis.peer import Peer, PeerCrashError
from interp.formats.tflite.writer import write_tflite
from interp.graph import Array, Model

TOLERANCE = 1e-3  # Of the largest finite value, or of 1.


@dataclass(frozen=True)
class Trial:
    model: Model
    script: list[Action]
    unofficial: list[str]  # Why the official runtime is no judge of it.

    @classmethod
    def numbered(cls, seed: int, number: int, nodes: int = 36, actions: int = 6) -> "Trial":
        model, entrances, shared = write_model(seed, number, nodes)
        unofficial = sorted(shared.unofficial) + ["special values"] * shared.special
        return cls(model, write_script(entrances, shared, actions), unofficial)

    @property
    def nodes(self) -> int:
        return sum(len(subgraph.nodes) for subgraph in self.model.subgraphs)


@dataclass(frozen=True)
class Verdict:
    failure: str = ""  # Its first line is the kind.
    official: str = "not asked"  # How far the official runtime followed.


def _differs(ours: Array, theirs: Array) -> str:
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return f"{ours.dtype}{list(ours.shape)} against {theirs.dtype}{list(theirs.shape)}"
    wrong = ours != theirs
    if ours.dtype.kind == "f" and wrong.any():
        allowed = TOLERANCE * np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
        wrong = ~np.isclose(ours, theirs, 0, allowed, equal_nan=True)
    if not wrong.any():
        return ""
    return f"{wrong.sum()} of {wrong.size}: {ours[wrong][:4]} against {theirs[wrong][:4]}"


def _first_difference(ours: Sequence[Outcome], theirs: Sequence[Outcome]) -> str:
    for step, (given, expected) in enumerate(zip(ours, theirs, strict=False)):
        for place, pair in enumerate(
            () if isinstance(expected, str) else zip(given, expected, strict=False)
        ):
            if difference := _differs(*map(np.asarray, pair)):
                return f"action {step}, result {place}: {difference}"
    return ""


def judge(
    trial: Trial,
    peer: Peer | None,
    backends: Sequence[str] = ("numpy", "jit"),
) -> Verdict:
    content, outcomes = write_tflite(trial.model), {}
    for backend in backends:
        try:
            with warnings.catch_warnings(record=True) as warned:
                warnings.simplefilter("always")
                outcomes[backend] = play(content, trial.script, backend=backend)
        except Exception as error:  # noqa: BLE001 - every model is valid, so any error is a finding.
            place = traceback.extract_tb(error.__traceback__)[-1]
            return Verdict(
                f"{backend} raises {type(error).__name__} in {place.name}\n{traceback.format_exc()}"
            )
        if warned:
            return Verdict(f"{backend} warns\n{warned[0].message}")
        if difference := _first_difference(outcomes[backend], outcomes[backends[0]]):
            return Verdict(f"{backend} differs from {backends[0]}\n{difference}")
    if peer is None or trial.unofficial:
        return Verdict()
    try:
        theirs = peer.call(play_official, content, trial.script)
    except PeerCrashError as crash:
        return Verdict(f"the official runtime crashes\n{crash}")
    if difference := _first_difference(outcomes[backends[0]], theirs):
        return Verdict(f"{backends[0]} differs from the official runtime\n{difference}")
    if theirs and isinstance(theirs[-1], str):
        return Verdict(official="agrees until it refuses: " + theirs[-1][:70])
    return Verdict(official="agrees")
