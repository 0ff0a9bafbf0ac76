"""Segmenters that give each pixel a class, a score for each class, or one probability."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from interp.graph import Array
from interp.pipeline.vision.framing import Framing
from interp.pipeline.vision.scenes import Scene, regions_of

_SMALLEST_SIDE = 4
_COLOURS = 3


@dataclass(frozen=True)
class ClassMapHead:
    """Pictures and feature maps have the same shape as scores, so it takes some evidence."""

    outputs: tuple[str, ...]
    last_op: str  # The operator that computes it.
    channels_first: bool

    def read(
        self,
        outputs: Mapping[str, Array],
        framing: Framing,
        names: Sequence[str],
        threshold: float | None,
    ) -> Scene | None:
        values = outputs[self.outputs[0]]
        if values.ndim not in (3, 4) or len(values) != 1 or values.dtype.kind not in "iuf":
            return None
        grid = np.atleast_3d(values[0])
        if self.channels_first and values.ndim == 4 and _covers(grid.shape[1:], framing):
            grid = np.moveaxis(grid, 0, -1)
        if not _covers(grid.shape[:2], framing) or np.isnan(grid).any():
            return None
        depth, full_size = grid.shape[2], grid.shape[:2] == framing.input[::-1]
        looks_like_scores = self.last_op == "SOFTMAX" or (full_size and depth != _COLOURS)
        if depth == 1 and (self.last_op == "ARG_MAX" or (names and grid.dtype.kind in "iu")):
            class_map = grid[..., 0].astype(np.int32)
        elif depth == 1 and self.last_op == "LOGISTIC" and len(names) <= 2 and (full_size or names):
            class_map = (grid[..., 0] > (0.5 if threshold is None else threshold)).astype(np.int32)
            names = names if len(names) > 1 else ["background", *(names or ["foreground"])]
        elif depth > 1 and (depth == len(names) if names else looks_like_scores):
            class_map = grid.argmax(axis=2).astype(np.int32)
        else:
            return None
        class_map = framing.without_border(class_map)
        return Scene(framing, self.outputs, names, None, regions_of(class_map, names), class_map)


def _covers(shape: Sequence[int], framing: Framing) -> bool:
    """Whether a height and a width are the input's, divided by one stride and rounded."""
    (height, width), (full_width, full_height) = shape, framing.input
    if min(height, width) < _SMALLEST_SIDE:
        return False
    return abs(height * full_width - width * full_height) <= max(framing.input)
