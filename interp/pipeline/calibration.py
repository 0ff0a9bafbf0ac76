"""The score calibration that a model's metadata may prescribe for an output."""

from __future__ import annotations

import numpy as np

from interp.errors import BrokenModelError
from interp.formats.tflite.metadata import CalibrationMetadata, ScoreTransform
from interp.graph import Array

_LEAST = 1e-16  # Keeps logarithms finite.


class Calibration:
    """`table` has a line for each class: a sigmoid's scale, slope, offset and least score."""

    def __init__(self, metadata: CalibrationMetadata, table: bytes) -> None:
        self._metadata = metadata
        try:
            rows = [[float(cell) for cell in line.split(b",")] if line.strip() else []
                    for line in table.split(b"\n")]  # fmt: skip
        except ValueError:
            rows = [[0]]
        if any(len(row) not in (0, 3, 4) for row in rows):
            raise BrokenModelError(f"the score calibration in {metadata.file!r} is damaged")
        # The last row is for classes that the table lacks.
        filled = [[*row, -np.inf][:4] if row else [0, 0, 0, np.inf] for row in [*rows, []]]
        self._parameters = np.array(filled)

    def apply(self, scores: Array, classes: Array | None) -> Array:
        """`classes` has the class of each score. By default, they run along the last axis."""
        numbers = np.arange(scores.shape[-1] if scores.ndim else 1) if classes is None else classes
        known = (numbers >= 0) & (numbers < len(self._parameters))
        chosen = self._parameters[np.where(known, numbers, -1).astype(np.intp)]
        scale, slope, offset, least = np.moveaxis(chosen, -1, 0)
        values = scores.astype(np.float64)
        with np.errstate(all="ignore"):
            if self._metadata.transform is not ScoreTransform.IDENTITY:
                values = np.log(np.maximum(scores, _LEAST, dtype=np.float64))
            if self._metadata.transform is ScoreTransform.INVERSE_LOGISTIC:
                values -= np.log(np.maximum(1 - scores.astype(np.float64), _LEAST))
            calibrated = scale / (1 + np.exp(-(slope * values + offset)))
        result = np.where(scores <= least, self._metadata.default_score, calibrated)
        return result.astype(np.float32).reshape(scores.shape)
