"""Gets an official runtime's intermediate tensors without changing what it computes.

A runtime reuses or fuses away a tensor unless it is a graph output, and making it one can change
which kernels run. So a run that exposes tensors counts only if the model's own outputs are, bit
for bit, those of the untouched model.
"""

from __future__ import annotations

import struct
from collections import deque
from collections.abc import Sequence

import numpy as np
import tflite

from interp.analysis.differences import measure
from interp.analysis.peer import Peer, PeerError
from interp.analysis.running import Frame, Steps
from interp.formats.loading import Source
from interp.formats.tflite.writer import write_tflite
from interp.graph import Model

_OUTPUTS_FIELD = 8  # Its place in the vtable of the schema's SubGraph.
_MOST_TRIALS = 48
_GRACE_SECONDS = 20
_SLOWEST_RATIO = 200  # Plain loops against BLAS.


def with_outputs(content: bytes, outputs: Sequence[int]) -> bytes:
    """The same file, but for a new list of the first subgraph's outputs at its end."""
    table = tflite.Model.GetRootAs(content).Subgraphs(0)._tab
    field = table.Pos + table.Offset(_OUTPUTS_FIELD)
    patched = bytearray(content) + bytes(-len(content) % 4)
    struct.pack_into("<I", patched, field, len(patched) - field)
    return bytes(patched + struct.pack(f"<I{len(outputs)}i", len(outputs), *outputs))


def _self_contained(source: Source, model: Model) -> bytes:
    """The user's own file, unless weights lie outside it."""
    content = np.frombuffer(source.content, np.uint8)
    stored = (t.data.read() for graph in model.subgraphs for t in graph.tensors if t.data)
    if source.is_openvino or not all(np.may_share_memory(data, content) for data in stored):
        return write_tflite(model)
    return source.content


class OfficialRun:
    def __init__(self, peer: Peer, runtime: str, source: Source, model: Model) -> None:
        self.peer, self.runtime, self.graph = peer, runtime, model.subgraphs[0]
        self.content = _self_contained(source, model)
        self.hidden: set[int] = set()

    def allow_for(self, our_seconds: float) -> None:
        """Some models make a runtime loop for ever, so it gets time in proportion to ours."""
        self.peer.seconds = _GRACE_SECONDS + _SLOWEST_RATIO * our_seconds

    def frames(self, steps: Steps, ours: Sequence[Frame]) -> list[Frame]:
        """For each step the outputs, and as many of the tensors in `ours` as can be exposed."""
        untouched = self._run(self.content, self.graph.outputs, steps)
        ports = {*self.graph.inputs, *self.graph.outputs}
        wanted = [
            index
            for index in ours[0]
            if index not in ports
            and index not in self.hidden
            and self.graph.tensors[index].dtype.bits not in (2, 4)  # Python cannot read these.
        ]
        best, exposed = untouched, list(self.graph.outputs)
        # Halve each group that changes the result, down to the tensors that are to blame.
        groups = deque([wanted] if wanted and exposed else [])
        for _ in range(_MOST_TRIALS):
            if not groups:
                break
            group = groups.popleft()
            if frames := self._try(exposed + group, steps, untouched):
                best, exposed = frames, exposed + group
            elif len(group) > 1:
                groups += group[: len(group) // 2], group[len(group) // 2 :]
        self.hidden |= set(wanted) - set(exposed)
        if self.runtime == "micro":  # It has no shapes but the file's hints.
            for theirs, mine in zip(best, ours, strict=True):
                for index in theirs.keys() & mine.keys():
                    if theirs[index].size == mine[index].size:
                        theirs[index] = theirs[index].reshape(mine[index].shape)
        return best

    def _run(self, content: bytes, outputs: Sequence[int], steps: Steps) -> list[Frame]:
        results = self.peer.run(self.runtime, content, steps)
        return [dict(zip(outputs, values, strict=True)) for values in results]

    def _try(self, outputs: list[int], steps: Steps, untouched: list[Frame]) -> list[Frame] | None:
        try:
            frames = self._run(with_outputs(self.content, outputs), outputs, steps)
        except PeerError:
            return None
        unchanged = all(
            measure(index, self.graph.tensors[index], frame[index], value, tolerance=0).agrees
            for frame, before in zip(frames, untouched, strict=True)
            for index, value in before.items()
        )
        return frames if unchanged else None
