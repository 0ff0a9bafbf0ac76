"""Ultralytics YOLO, in each form that it is exported in.

raw         [1, 4 + classes + extras, candidates]   centre, size, a score for each class
version 5   [1, candidates, 5 + classes + extras]   centre, size, objectness, the same
final       [1, objects, 6 + extras]                corners, score, class

A model is final if it is end-to-end or has its own suppression. A segmenter's extras weigh the
mask prototypes that are its second output. A pose model's are its keypoints.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from interp.formats.tflite.ultralytics import YoloExport
from interp.graph import Array, Shape
from interp.kernels.images.detection import NonMaxSuppression
from interp.pipeline.vision.framing import Framing, Size
from interp.pipeline.vision.scenes import NO_CLASS, Scene, detections_of, regions_of

_Form = Literal["raw", "version 5", "final"]

# What Ultralytics itself predicts with.
_LEAST_SCORE, _MOST_OVERLAP, _MOST_OBJECTS = 0.25, 0.7, 300
_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32))
_VERSION_5_ANCHORS = 3
_POSE_WIDTH = 4 + 1 + 17 * 3  # One class, with COCO's keypoints.
_LARGEST_FRACTION = 4  # Boxes can overhang the input, but beyond this they are in pixels.


@dataclass(frozen=True)
class YoloHead:
    outputs: tuple[str, ...]  # The candidates, and perhaps the prototypes.
    form: _Form
    classes: int  # 0 if nothing says.
    prototype_axis: int = 0

    @classmethod
    def find(
        cls, shapes: Mapping[str, Shape], size: Size, export: YoloExport | None
    ) -> YoloHead | None:
        """A model that does not say what it is, is known by its number of candidates."""
        tables = [name for name, shape in shapes.items() if len(shape) == 3]
        grids = [name for name, shape in shapes.items() if len(shape) == 4]
        if len(tables) != 1 or len(grids) > 1 or len(shapes) > 1 + len(grids):
            return None
        if export and export.task not in ("detect", "segment", "pose"):
            return None
        _, rows, columns = shapes[tables[0]]
        cells = {sum(-(-size[0] // s) * -(-size[1] // s) for s in each) for each in _STRIDES}
        grid = shapes[grids[0]] if grids else (0, 0, 0, 0)
        axis = 0 if grid[2:] == (size[1] // 4, size[0] // 4) else 2
        masks, outputs = grid[1 + axis], (*tables, *grids)
        named = len(export.names) if export else 0
        form: _Form
        if columns in cells:
            form, room = "raw", 1 if rows == _POSE_WIDTH and not named else rows - 4 - masks
        elif rows / _VERSION_5_ANCHORS in cells:
            form, room = "version 5", columns - 5 - masks
        elif (export and columns >= 6 + masks) or (rows, columns) == (_MOST_OBJECTS, 6 + masks):
            return cls(outputs, "final", named, axis)
        else:
            return None
        return cls(outputs, form, named or room, axis) if room >= max(named, 1) else None

    def read(
        self,
        outputs: Mapping[str, Array],
        framing: Framing,
        names: Sequence[str],
        threshold: float | None,
    ) -> Scene | None:
        if len(table := outputs[self.outputs[0]]) != 1:
            return None
        rows = (table[0].T if self.form == "raw" else table[0]).astype(np.float32)
        rows = rows[np.isfinite(rows).all(axis=1)]
        boxes, classes, scores = self._candidates(rows)
        if np.abs(rows[:, :4]).max(initial=0) > _LARGEST_FRACTION:
            boxes = boxes / np.tile(framing.input, 2).astype(np.float32)
        least = _LEAST_SCORE if threshold is None else threshold
        kept = np.flatnonzero((scores >= least) & (scores > 0))
        if self.form != "final":
            kept = kept[_survivors(boxes[kept], classes[kept], scores[kept])]
        boxes, classes, scores = boxes[kept], classes[kept], scores[kept]
        pixels = framing.boxes_in_picture(boxes)
        if len(self.outputs) == 1:
            found = detections_of(pixels, classes, scores, names)
            return Scene(framing, self.outputs, names, found)
        prototypes = np.moveaxis(outputs[self.outputs[1]][0], self.prototype_axis, -1)
        weights = rows[kept, -prototypes.shape[-1] :]
        masks = [_mask(prototypes @ w, box, framing) for w, box in zip(weights, boxes, strict=True)]
        found = detections_of(pixels, classes, scores, names, masks)
        class_map = framing.without_border(np.full(framing.input[::-1], NO_CLASS, np.int32))
        for detection in reversed(found):
            class_map[detection.mask] = detection.index
        return Scene(framing, self.outputs, names, found, regions_of(class_map, names), class_map)

    def _candidates(self, rows: Array) -> tuple[Array, Array, Array]:
        """Each row's corners, class and score."""
        if self.form == "final":
            return rows[:, :4], np.clip(rows[:, 5], 0, 2**30), rows[:, 4]
        if self.form == "raw":
            scores = rows[:, 4 : 4 + self.classes]
        else:
            scores = rows[:, 5 : 5 + self.classes] * rows[:, 4:5]
        centre, half = rows[:, :2], rows[:, 2:4] / 2
        return np.hstack([centre - half, centre + half]), scores.argmax(axis=1), scores.max(axis=1)


def _survivors(boxes: Array, classes: Array, scores: Array) -> Array:
    """The best boxes that no better one of their class overlaps much."""
    settings = np.array(_MOST_OBJECTS), np.array(_MOST_OVERLAP, np.float32), np.array(0.0)
    kept = []
    for number in np.unique(classes):
        members = np.flatnonzero(classes == number)
        chosen, count = NonMaxSuppression().run(boxes[members], scores[members], *settings)
        kept += members[chosen[: int(count)]].tolist()
    return np.array(sorted(kept, key=lambda k: -scores[k])[:_MOST_OBJECTS], np.intp)


def _mask(logits: Array, box: Array, framing: Framing) -> Array:
    """Where the logits, enlarged to the input's size, are positive inside the object's box."""
    inside = np.ones(framing.input[::-1], bool)
    for axis, size in enumerate(framing.input[::-1]):
        centres, known = (np.arange(size) + 0.5) / size, logits.shape[axis]
        places = np.clip(centres * known - 0.5, 0, known - 1)
        before, part = places.astype(np.intp), np.expand_dims(places % 1, 1 - axis)
        after = np.minimum(before + 1, known - 1)
        logits = logits.take(before, axis) * (1 - part) + logits.take(after, axis) * part
        inside &= np.expand_dims((box[1 - axis] <= centres) & (centres < box[3 - axis]), 1 - axis)
    return framing.without_border(inside & (logits > 0))
