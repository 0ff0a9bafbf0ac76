"""Operators that choose the best of many overlapping boxes."""

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from interp.errors import BrokenModelError, InputError
from interp.graph import Array, DType, Shape, Tensor
from interp.kernels.checks import QUANTIZED, require_rank, require_shape, require_type, single_value
from interp.kernels.custom_options import CustomOptions
from interp.kernels.reductions.searching import least_first
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Effort, Step

_FLOAT, _INTEGER = {DType.FLOAT32}, {DType.INT32}
_WORK_PER_PAIR = 100
_WORK_PER_VISIT = 300_000  # A turn of a Python loop, in multiply-adds that take as long.


def _overlaps(first: Array, second: Array) -> Array:
    """Intersection over union of each pair of boxes, given as (top, left, bottom, right) rows."""
    a, b = first.T[:, :, None], second.T[:, None, :]
    area_a, area_b = (a[2] - a[0]) * (a[3] - a[1]), (b[2] - b[0]) * (b[3] - b[1])
    sides = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0)
    shared = sides[0] * sides[1]
    return np.where(shared > 0, shared / (area_a + area_b - shared), np.float32(0))


@dataclass
class _Candidate:
    box: int
    score: np.float32
    compared: int = 0  # How many of the chosen boxes have already lowered its score.

    def __lt__(self, other: "_Candidate") -> bool:
        # With no tie-break, `heapq` orders equal scores as the official runtime's heap does.
        return bool(self.score > other.score)


class NonMaxSuppression(Step):
    """Takes the best box, drops those that overlap it much, lowers the others, and repeats."""

    def shape(self, boxes: Array, scores: Array, limit: Array, *thresholds: Array) -> list[Shape]:
        require_rank("scores", scores, 1)
        require_shape("boxes", boxes, scores.size, 4)
        for threshold in thresholds:
            single_value("a threshold", threshold)
        return [(int(single_value("max_output_size", limit)),)] * (len(thresholds) - 1) + [()]

    def effort(self, boxes: Array, scores: Array, limit: Array, *others: Array) -> Effort:
        each_box = _WORK_PER_VISIT + _WORK_PER_PAIR * min(scores.size, limit.item())
        return Effort(work=scores.size * each_box)

    def run(self, boxes: Array, scores: Array, limit: Array, *thresholds: Array) -> list[Array]:
        most_overlap, least_score, *soft = (value.reshape(()) for value in thresholds)
        sigma = float(soft[0]) if soft else 0.0
        if sigma < 0:
            raise InputError(f"soft_nms_sigma is {sigma}, but must not be negative")
        corners = np.sort(boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
        waiting: list[_Candidate] = []
        for box in np.flatnonzero(scores > least_score).tolist():
            heapq.heappush(waiting, _Candidate(box, scores[box]))
        chosen, kept_scores = np.zeros(limit.item(), np.int32), np.zeros(limit.item(), np.float32)
        count, wanted = 0, min(len(waiting), chosen.size)
        while waiting and count < wanted:
            best = heapq.heappop(waiting)
            newer = chosen[best.compared : count][::-1]
            overlaps = _overlaps(corners[best.box, None], corners[newer])[0]
            if (overlaps >= most_overlap).any():
                continue
            decays = np.exp(np.float32(-0.5 / sigma) * overlaps * overlaps) if sigma > 0 else ()
            score = np.array([best.score, *decays], np.float32).cumprod()[-1]
            if score > least_score:
                heapq.heappush(waiting, _Candidate(best.box, score, count))
            if score == best.score:
                chosen[count], kept_scores[count] = best.box, score
                count += 1
        return [chosen, *[kept_scores] * len(soft), np.array(count)]


_SUPPRESSION = (
    Operand("boxes", _FLOAT),
    Operand("scores", _FLOAT),
    Operand("max_output_size", _INTEGER, decides_shape=True),
    Operand("iou_threshold", _FLOAT),
    Operand("score_threshold", _FLOAT),
)


@operator("NON_MAX_SUPPRESSION_V4", *_SUPPRESSION, outputs=2)
@operator("NON_MAX_SUPPRESSION_V5", *_SUPPRESSION, Operand("soft_nms_sigma", _FLOAT), outputs=3)
def non_max_suppression(setup: Setup, *_: Tensor) -> Step:
    indices, *scores, count = setup.outputs
    require_type("the indices output", indices, _INTEGER)
    require_type("the count output", count, _INTEGER)
    for output in scores:
        require_type("the scores output", output, _FLOAT)
    return NonMaxSuppression()


class DetectionPostProcess(Step):
    """Decodes an SSD's boxes and keeps the best that do not overlap. Unused rows are zero."""

    encodings: Tensor
    scores: Tensor
    anchors: Tensor
    scales: Array  # y, x, height, width
    classes: int
    max_detections: int
    classes_per_box: int
    per_class: int | None  # With "regular" suppression, the most boxes of one class.
    least_score: np.float32
    most_overlap: np.float32

    BLOCK = 48  # Candidates that are decoded and compared at once; few are ever needed.

    def shape(self, encodings: Array, scores: Array, anchors: Array) -> list[Shape]:
        require_rank("box_encodings", encodings, 3)
        require_rank("class_predictions", scores, 3)
        count, background = encodings.shape[1], scores.shape[2] > self.classes
        require_shape("box_encodings", encodings, 1, count, max(encodings.shape[2], 4))
        require_shape("class_predictions", scores, 1, count, self.classes + background)
        require_shape("anchors", anchors, count, 4)
        rows = self.max_detections * self.classes_per_box
        return [(1, rows, 4), (1, rows), (1, rows), (1,)]

    def effort(self, encodings: Array, scores: Array, anchors: Array) -> Effort:
        candidates = len(anchors) * (self.classes if self.per_class else 1)
        pairs = candidates * (self.BLOCK + min(candidates, self.max_detections))
        return Effort(work=10 * scores.size + _WORK_PER_PAIR * pairs)

    def run(self, encodings: Array, scores: Array, anchors: Array) -> list[Array]:
        rows = self.max_detections * self.classes_per_box
        boxes, labels, values = (np.zeros((rows, *rest), np.float32) for rest in [(4,), (), ()])
        table = scores[0, :, -self.classes :]
        # A candidate is a box with one of its classes, or a box with its best class.
        ranked = self.scores.dequantize(table.T.ravel() if self.per_class else table.max(axis=1))
        found = list(islice(self._survivors(ranked, encodings[0], anchors), self.max_detections))
        count = len(found)
        label, box = np.divmod(np.array(found, np.intp), max(len(anchors), 1))
        corners, box_scores = self._decode(encodings[0, box], anchors[box]), table[box]
        if self.per_class:
            places, best = np.arange(count)[:, None], label[:, None]
        else:
            best = least_first(-self.scores.dequantize(box_scores), self.classes_per_box)
            places = np.arange(count)[:, None] * self.classes_per_box + np.arange(best.shape[1])
        boxes[places], labels[places] = corners[:, None], best
        values[places] = self.scores.dequantize(np.take_along_axis(box_scores, best, 1))
        return [boxes[None], labels[None], values[None], np.array([count])]

    def _decode(self, encodings: Array, anchors: Array) -> Array:
        change = self.encodings.dequantize(encodings[:, :4]) / self.scales
        anchor = self.anchors.dequantize(anchors)
        centre = (change[:, :2] * anchor[:, 2:] + anchor[:, :2]).astype(np.float32)
        half = (0.5 * np.exp(change[:, 2:]) * anchor[:, 2:]).astype(np.float32)
        return np.concatenate([centre - half, centre + half], axis=1)

    def _blocks(self, scores: Array) -> Iterator[Array]:
        """The candidates that score enough, best first. Only a long search sorts them all."""
        passing = np.flatnonzero(scores >= self.least_score)
        keys, done = -scores[passing], 0
        while done < passing.size:
            order = passing[least_first(keys, 8 * done or 4 * self.BLOCK)]
            for start in range(done, order.size, self.BLOCK):
                yield order[start : start + self.BLOCK]
            done = order.size

    def _survivors(self, scores: Array, encodings: Array, anchors: Array) -> Iterator[int]:
        """The candidates that no better survivor of their class overlaps, best first."""
        kept_boxes, kept_labels = np.empty((0, 4), np.float32), np.empty(0, np.intp)
        tally: Counter[int] = Counter()
        for block in self._blocks(scores):
            labels, box = np.divmod(block, len(anchors))
            boxes = self._decode(encodings[box], anchors[box])
            known = len(kept_labels)
            rivals = np.concatenate([kept_boxes, boxes])
            rival_labels = np.concatenate([kept_labels, labels])
            clashes = _overlaps(rivals, boxes) > self.most_overlap
            clashes &= rival_labels[:, None] == labels
            dropped, kept = np.asarray(clashes[:known].any(axis=0)), list(range(known))
            for place, label in enumerate(labels.tolist()):
                if not dropped[place] and tally[label] != self.per_class:
                    yield block[place]
                    tally[label] += 1
                    dropped |= clashes[known + place]
                    kept.append(known + place)
            kept_boxes, kept_labels = rivals[kept], rival_labels[kept]


@operator(
    "TFLite_Detection_PostProcess",
    *(
        Operand(name, QUANTIZED | _FLOAT)
        for name in ("box_encodings", "class_predictions", "anchors")
    ),
    gives=_FLOAT,
    outputs=4,
    custom=True,
)
def detection_post_process(setup: Setup, boxes: Tensor, scores: Tensor, anchors: Tensor) -> Step:
    for tensor in (boxes, scores, anchors):
        if tensor.dtype in QUANTIZED and tensor.scale <= 0:
            raise BrokenModelError(f"{tensor} has scale {tensor.scale}, which must be positive")
    options = CustomOptions(setup)
    most_overlap = options.real("nms_iou_threshold")
    if not 0 < most_overlap <= 1:
        raise BrokenModelError(f"nms_iou_threshold is {most_overlap}, but must be in (0, 1]")
    regular = options.flag("use_regular_nms")
    return DetectionPostProcess(
        boxes,
        scores,
        anchors,
        np.array([options.real(f"{axis}_scale") for axis in "yxhw"], np.float32).astype(np.float64),
        options.integer("num_classes", least=1),
        options.integer("max_detections"),
        options.integer("max_classes_per_detection", least=1),
        options.integer("detections_per_class", 100, least=1) if regular else None,
        np.float32(options.real("nms_score_threshold", 0, finite=False)),
        np.float32(most_overlap),
    )
