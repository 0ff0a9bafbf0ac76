"""Non-maximum suppression. Unlike the builtin, it keeps a box exactly at the threshold."""

from collections.abc import Callable
from math import inf

import numpy as np

from interp.errors import InputError
from interp.graph import Array
from interp.kernels.checks import require_rank, require_shape
from interp.kernels.select_tf.declaring import (
    NUMPY_CALL,
    Floats,
    Indices,
    Job,
    Outcome,
    Sizes,
    number,
    select_tf,
)

Overlaps = Callable[[int, Array], Array]  # Of one box with each of some others.


def _intersection_over_union(boxes: Array) -> Overlaps:
    corners = boxes.astype(np.float32).reshape(-1, 2, 2)
    low, high = np.minimum(corners[:, 0], corners[:, 1]), np.maximum(corners[:, 0], corners[:, 1])
    areas = (high - low).prod(axis=1)

    def overlaps(box: int, others: Array) -> Array:
        sides = np.minimum(high[box], high[others]) - np.maximum(low[box], low[others])
        shared = np.maximum(sides, 0).prod(axis=1)
        return np.where(shared > 0, shared / (areas[box] + areas[others] - shared), 0)

    return overlaps


def _select(
    job: Job,
    overlaps: Overlaps,
    scores: Array,
    limit: int,
    most_overlap: float,
    least_score: float,
    sigma: float = 0,
) -> tuple[Array, Array]:
    """Takes the best box, drops or with `sigma` lowers those that overlap it, and repeats."""
    if limit < 0 or sigma < 0:
        raise InputError("max_output_size and soft_nms_sigma must not be negative")
    waiting = np.flatnonzero(scores > least_score)
    scores, chosen, kept_scores = scores[waiting], list[int](), []
    while waiting.size and len(chosen) < limit:
        job.spend(10 * NUMPY_CALL + 600 * waiting.size)
        best = scores.argmax()
        chosen.append(waiting[best])
        kept_scores.append(scores[best])
        overlap = overlaps(waiting[best], waiting)
        if sigma:
            scores = scores * np.exp(np.float32(-0.5 / sigma) * overlap * overlap)
        stays = scores > least_score if sigma else ~(overlap > most_overlap)
        stays[best] = False
        waiting, scores = waiting[stays], scores[stays]
    return np.array(chosen, np.int32), np.array(kept_scores, np.float32)


@select_tf("NonMaxSuppressionV4 NonMaxSuppressionV5")
def counted_suppression(
    job: Job,
    boxes: Floats,
    scores: Floats,
    max_output_size: Indices,
    iou_threshold: Floats,
    score_threshold: Floats,
    *soft_nms_sigma: Floats,
    pad_to_max_output_size: bool = False,
) -> list[Array]:
    require_rank("scores", scores, 1)
    require_shape("boxes", boxes, scores.size, 4)
    limit = number("max_output_size", max_output_size)
    settings = (number("a threshold", t) for t in (iou_threshold, score_threshold, *soft_nms_sigma))
    found = _select(job, _intersection_over_union(boxes), scores, limit, *settings)
    missing = (limit - len(found[0])) * pad_to_max_output_size
    job.hold(16 * missing)
    padded = (np.pad(values, (0, missing)) for values in found[: 1 + len(soft_nms_sigma)])
    return [*padded, np.array(len(found[0]))]


@select_tf("NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3")
def suppression(
    job: Job,
    boxes: Floats,
    scores: Floats,
    max_output_size: Indices,
    *thresholds: Floats,
    iou_threshold: float = 0.5,
) -> Array:
    defaults = np.array(iou_threshold), np.array(-inf)
    most_overlap, least_score = thresholds + defaults[len(thresholds) :]
    return counted_suppression(job, boxes, scores, max_output_size, most_overlap, least_score)[0]


@select_tf("NonMaxSuppressionWithOverlaps")
def suppression_by_overlaps(
    job: Job,
    overlaps: Floats,
    scores: Floats,
    max_output_size: Indices,
    overlap_threshold: Floats,
    score_threshold: Floats,
) -> Array:
    require_rank("scores", scores, 1)
    require_shape("overlaps", overlaps, scores.size, scores.size)
    settings = (number("a limit", t) for t in (max_output_size, overlap_threshold, score_threshold))
    return _select(job, lambda box, others: overlaps[others, box], scores, *settings)[0]


@select_tf("CombinedNonMaxSuppression")
def combined_suppression(
    job: Job,
    boxes: Floats,
    scores: Floats,
    max_output_size_per_class: Sizes,
    max_total_size: Sizes,
    iou_threshold: Floats,
    score_threshold: Floats,
    *,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> Outcome:
    """Suppresses within each class, and keeps the best of all classes. Unused rows are zero."""
    require_rank("scores", scores, 3)
    batch, count, classes = scores.shape
    require_shape("boxes", boxes, batch, count, 1 if boxes.shape[2:3] == (1,) else classes, 4)
    per_class = number("max_output_size_per_class", max_output_size_per_class)
    rows = number("max_total_size", max_total_size)
    rows = min(rows, per_class * classes) if pad_per_class else rows

    def compute() -> list[Array]:
        thresholds = [number("a threshold", each) for each in (iou_threshold, score_threshold)]
        table, valid = np.zeros((batch, rows, 6), np.float32), np.zeros(batch, np.int32)
        for image in range(batch):
            found = [np.zeros((0, 6), np.float32)]
            for label in range(classes):
                likely = np.flatnonzero(scores[image, :, label] > thresholds[1])
                own = boxes[image, likely, label % boxes.shape[2]]
                candidates = _intersection_over_union(own), scores[image, likely, label]
                chosen, kept = _select(job, *candidates, min(per_class, rows), *thresholds)
                found.append(np.column_stack([own[chosen], kept, np.full_like(kept, label)]))
            every = np.concatenate(found)
            best = every[np.argsort(-every[:, 4], kind="stable")[:rows]]
            table[image, : len(best)], valid[image] = best, len(best)
        corners = np.clip(table[..., :4], 0, 1) if clip_boxes else table[..., :4]
        return [corners, table[..., 4], table[..., 5], valid]

    shapes = [(batch, rows, 4), (batch, rows), (batch, rows), (batch,)]
    return Outcome(shapes, compute, 10 * NUMPY_CALL * batch * (classes + 1), 48 * batch * rows)
