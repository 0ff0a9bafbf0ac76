"""Detectors that end in TFLite_Detection_PostProcess: SSD and EfficientDet."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from interp.formats.tflite.flexbuffer import read_options
from interp.graph import Array, Node
from interp.pipeline.vision.framing import Framing
from interp.pipeline.vision.scenes import Scene, detections_of, is_background

_LEAST_SCORE = 0.4
# COCO numbers its 80 classes from 1 to 90. These detectors keep the gaps, and most lists do not.
_COCO_NUMBERS, _COCO_GAPS = 90, (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)


@dataclass(frozen=True)
class SsdHead:
    outputs: tuple[str, ...]  # The boxes, the classes, the scores, and perhaps their count.
    classes: int

    @classmethod
    def find(cls, origins: Mapping[str, tuple[Node, int]]) -> SsdHead | None:
        """Exporters give the four outputs in any order and under any names."""
        ends = {n: end for n, end in origins.items() if end[0].op == "TFLite_Detection_PostProcess"}
        if len({node for node, _ in ends.values()}) != 1:
            return None
        outputs = {place: name for name, (_, place) in ends.items()}
        if not outputs.keys() >= {0, 1, 2}:
            return None
        node, _ = ends[outputs[0]]
        classes = read_options(node.custom_options).get("num_classes")
        return cls(
            tuple(name for _, name in sorted(outputs.items())),
            classes if isinstance(classes, int) else 0,
        )

    def aligned(self, names: Sequence[str]) -> Sequence[str]:
        """A list of labels as the detector numbers them: from 0, and without the background."""
        if names and len(names) != self.classes and is_background(names[0]):
            names = names[1:]
        is_coco = (self.classes, len(names)) == (_COCO_NUMBERS, _COCO_NUMBERS - len(_COCO_GAPS))
        if is_coco and names[0].casefold() == "person":
            rest = iter(names)
            return ["" if k + 1 in _COCO_GAPS else next(rest) for k in range(_COCO_NUMBERS)]
        return names

    def read(
        self,
        outputs: Mapping[str, Array],
        framing: Framing,
        names: Sequence[str],
        threshold: float | None,
    ) -> Scene | None:
        names = self.aligned(names)
        boxes, classes, scores = (outputs[name].ravel() for name in self.outputs[:3])
        # The rows that the operator does not use are zero.
        kept = (scores >= (_LEAST_SCORE if threshold is None else threshold)) & (scores != 0)
        corners = boxes.reshape(-1, 4)[:, [1, 0, 3, 2]]
        kept &= np.isfinite(corners).all(axis=1)
        pixels = framing.boxes_in_picture(corners[kept])
        found = detections_of(pixels, classes[kept], scores[kept], names)
        return Scene(framing, self.outputs, names, found)
