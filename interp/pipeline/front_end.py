"""Runs a feature model over a recording, and stacks its frames into the main model's windows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, repeat
from typing import Any

import numpy as np

from interp.errors import InputError
from interp.formats.tflite.metadata import TensorMetadata, read_metadata
from interp.graph import Array, Model
from interp.graph.interface import interface_of
from interp.interpreter.constructor import BackendChoice
from interp.pipeline import arrays
from interp.pipeline.input_values import Remarks, convert, dequantised
from interp.pipeline.readers import read_source
from interp.pipeline.shape_fitting import Cut, align, taking
from interp.pipeline.slots import Kind, Samples, Slot
from interp.pipeline.sound import rate_in_graph
from interp.plan.preparing import Settings
from interp.plan.program import Program
from interp.runtime.session import Session

_OVERLAPS = 10  # Windows over each moment, so that one of them has a short word whole.


class FrontEnd:
    def __init__(self, model: Model, settings: Settings, engine: BackendChoice) -> None:
        interface, tensors = interface_of(model), model.subgraphs[0].tensors
        if not len(interface.inputs) == len(interface.outputs) == 1:
            raise InputError(
                "the model for --features must have one input and one output, but has "
                f"{list(interface.inputs)} and {list(interface.outputs)}"
            )
        ((self._name, taken),), (given,) = interface.inputs.items(), interface.outputs.values()
        self._session, self._ports = Session(Program(model, settings), engine.make), (taken, given)
        self._metadata = read_metadata(model).get(taken, TensorMetadata())
        if rate := rate_in_graph(model.subgraphs[0], {}):
            self._metadata = replace(self._metadata, sample_rate=rate)
        self._input, self._output = tensors[taken], tensors[given]

    def read(self, source: Any, slot: Slot, overlapping: bool) -> Samples:
        """`overlapping` is whether windows overlap when no hop is given."""
        preparation = slot.preparation
        # Where one run gives a whole window of features, the windows slide over the recording.
        in_one = self._output.size == slot.tensor.size and not preparation.features_hop
        hop = preparation.hop if in_one else preparation.features_hop
        own = replace(preparation, hop=hop, mean=(), std=(), resize=False, raw=False)
        front = Slot(self._name, 0, self._input, self._metadata, own, slot.limits, False, False)
        front = replace(front, precedents=slot.precedents)
        recording, remarks = read_source(source, front), Remarks()
        frames = self._frames(recording, front, slot.stream, remarks)
        first = next(frames)
        notes = [*recording.notes[:1], *remarks.notes]
        if recording.count == 1 and first.size >= slot.tensor.size:
            samples = arrays.from_array(first, slot)
            return replace(samples, notes=[*notes, "made into features", *samples.notes])
        count = recording.count
        if recording.kind is Kind.SOUND:
            if count > 1 and not (hop or in_one):
                raise InputError(
                    f"the feature model takes {recording.window} samples at a time, and does not "
                    "say how far apart; give --features-hop as in training, such as 20ms"
                )
            notes[1:1] = [note for note in recording.notes[1:] if "Hz" in note]
            count = count if in_one else max(count - recording.padded, 1)
        cut = _windows(count, first.size, recording, slot, in_one, overlapping)
        notes.append(f"made into {count} frames of {first.size} features")
        notes += cut.notes((count, first.size))
        flat = (frame.reshape(-1) for frame in chain([first], frames))
        samples = Samples(Kind.TENSOR, cut.count, cut.arrays(taking(flat)), notes, typed=True)
        if recording.kind is not Kind.SOUND:
            cut.place(samples, count, "frames", None)
        samples.warnings += recording.warnings + remarks.warnings
        step = recording.hop or recording.window or 1
        samples.window = (cut.window - 1) * step + (recording.window or 1)
        samples.hop, samples.rate = cut.hop * step, recording.rate
        return samples

    def _frames(
        self, recording: Samples, front: Slot, stream: bool, remarks: Remarks
    ) -> Iterator[Array]:
        """After the end of a sound, there are as many frames of silence as are asked for."""
        if not stream:
            self._session.reset_state()
        window = None
        for window in recording.arrays:
            yield self._frame(window, recording, front, remarks)
            remarks = Remarks()
        if window is not None and recording.kind is Kind.SOUND:
            for silence in repeat(np.zeros_like(window)):
                yield self._frame(silence, recording, front, remarks)

    def _frame(self, window: Array, recording: Samples, front: Slot, remarks: Remarks) -> Array:
        stored, _ = convert(window, recording, front, remarks)
        session, (taken, given) = self._session, self._ports
        frame = session.run(session.bindings[0], {taken: stored}, {"frame": given})["frame"]
        return dequantised(frame, self._output)


def _windows(
    frames: int, width: int, recording: Samples, slot: Slot, in_one: bool, overlapping: bool
) -> Cut:
    shape, preparation = slot.tensor.shape, slot.preparation
    if -1 in slot.wanted[1:] and (whole := align((frames, width), slot.wanted)):
        shape = whole
    steps, extra = divmod(int(np.prod(shape)), max(width, 1))
    if extra or not steps or not width:
        raise slot.misfit(f"frames of {width} features", "check the model given to --features")
    slot.check_size(shape)
    hop = max(steps // _OVERLAPS, 1) if overlapping else steps
    if preparation.hop and not in_one:
        step = recording.hop or recording.window or 1
        hop = max(round(preparation.hop_in_rows(recording.rate) / step), 1)
    if recording.kind is Kind.SOUND:
        return Cut(-(-max(frames - steps, 0) // hop) + 1, shape, steps, hop)
    if frames < steps:
        raise slot.misfit(f"only {frames} frames of features", f"one window takes {steps}")
    return Cut((frames - steps) // hop + 1, shape, steps, hop)
