"""CTC decoders: from logits of [time, batch, classes] to label sequences, as sparse tensors."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from math import inf

import numpy as np

from interp.errors import InputError
from interp.graph import Array
from interp.kernels.checks import require_positive, require_rank, require_shape
from interp.kernels.select_tf.declaring import Floats, Indices, Job, select_tf
from interp.kernels.select_tf.ragged import sparse_rows


def _sequences(inputs: Array, sequence_length: Array) -> list[Array]:
    require_rank("inputs", inputs, 3)
    require_shape("sequence_length", sequence_length, inputs.shape[1])
    if ((sequence_length < 0) | (sequence_length > len(inputs))).any() or not inputs.shape[2]:
        raise InputError(f"sequence_length must be from 0 to {len(inputs)}, with at least 1 class")
    return [inputs[:length, row] for row, length in enumerate(sequence_length.tolist())]


def _merged(labels: Sequence[int]) -> list[int]:
    return [label for label, _ in groupby(labels)]


@select_tf("CTCGreedyDecoder")
def greedy(
    job: Job,
    inputs: Floats,
    sequence_length: Indices,
    *,
    merge_repeated: bool = False,
    blank_index: int = -1,
) -> list[Array]:
    job.hold(0, 20 * sequence_length.size + inputs[..., :1].size)
    sequences, paths = _sequences(inputs, sequence_length), []
    blank = range(inputs.shape[2])[blank_index]
    for logits in sequences:
        best = logits.argmax(axis=1).tolist()
        paths.append([k for k in (_merged(best) if merge_repeated else best) if k != blank])
    costs = np.array([-logits.max(axis=1).sum() for logits in sequences])
    return [*sparse_rows(paths, np.int64), costs[:, None]]


@dataclass(eq=False)
class _Prefix:
    """Some labels, with the log-probabilities of the paths so far that spell them."""

    parent: "_Prefix | None" = None
    label: int = -1
    ending_blank: float = -inf
    ending_label: float = -inf
    total: float = -inf  # -inf while it is outside the beam.
    children: dict[int, "_Prefix"] = field(default_factory=dict)

    def __lt__(self, other: "_Prefix") -> bool:
        return self.total < other.total

    def labels(self) -> list[int]:
        found, prefix = [], self
        while prefix.parent:
            found.append(prefix.label)
            prefix = prefix.parent
        return found[::-1]


def _advanced(job: Job, beam: list[_Prefix], frame: Array, width: int) -> list[_Prefix]:
    """The beam after one more frame of log-probabilities, whose last class is the blank."""
    before = {prefix: (prefix.ending_blank, prefix.total) for prefix in beam}
    for prefix in beam:
        if prefix.parent in before:
            after_blank, total = before[prefix.parent]
            extended = after_blank if prefix.label == prefix.parent.label else total
            prefix.ending_label = np.logaddexp(prefix.ending_label, extended)
        prefix.ending_label += frame[prefix.label]
        prefix.ending_blank = before[prefix][1] + frame[-1]
        prefix.total = np.logaddexp(prefix.ending_blank, prefix.ending_label)
    kept = sorted(beam)  # A heap, with the least likely first.
    for prefix in beam:
        least = kept[0].total if len(kept) == width else -inf
        after_blank, total = before.get(prefix, (-inf, -inf))
        if not total > least:
            continue
        scores = frame[:-1] + np.where(
            np.arange(len(frame) - 1) == prefix.label, after_blank, total
        )
        labels = sorted({*np.flatnonzero(scores > least).tolist(), *prefix.children})
        job.hold(16 * len(frame), 4 * len(labels))
        for label in labels:
            child = prefix.children.get(label) or _Prefix(prefix, label)
            if child.total > -inf:
                continue
            if scores[label] > (kept[0].total if len(kept) == width else -inf):
                prefix.children[label] = child
                child.ending_blank, child.ending_label, child.total = -inf, *[scores[label]] * 2
                if len(kept) == width:
                    heapq.heappop(kept).total = -inf
                heapq.heappush(kept, child)
            else:  # As in TensorFlow, one that has just been pushed out is then not extended.
                before.pop(child, None)
    return sorted(kept, reverse=True)


@select_tf("CTCBeamSearchDecoder")
def beam_search(
    job: Job,
    inputs: Floats,
    sequence_length: Indices,
    *,
    beam_width: int,
    top_paths: int,
    merge_repeated: bool = True,
) -> list[Array]:
    require_positive(beam_width=beam_width, top_paths=top_paths)
    job.hold(0, (20 + top_paths) * (sequence_length.size + 10))
    best = []
    for logits in _sequences(inputs, sequence_length):
        beam = [_Prefix(ending_blank=0, total=0)]
        for frame in logits.astype(np.float64):
            job.steps(20 + 10 * len(beam))
            beam = _advanced(job, beam, frame - np.logaddexp.reduce(frame), beam_width)
        if len(beam) < top_paths:
            raise InputError(f"top_paths is {top_paths}, but the beam holds only {len(beam)}")
        best.append(beam[:top_paths])
    spelled = _merged if merge_repeated else list
    ranked = ([spelled(beam[rank].labels()) for beam in best] for rank in range(top_paths))
    parts = zip(*(sparse_rows(paths, np.int64) for paths in ranked), strict=True)
    scores = np.array([[prefix.total for prefix in beam] for beam in best], np.float64)
    return [*(array for part in parts for array in part), scores.reshape(-1, top_paths)]
