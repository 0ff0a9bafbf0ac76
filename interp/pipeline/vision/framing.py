"""Where a picture lies in a model's input, so that results can be taken back to its pixels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np

from interp.graph import Array

Size = tuple[int, int]  # Width and height.

_BORDER = 114  # The grey that YOLO models are trained with.


class Fit(Enum):
    """What is done to a picture whose proportions are not the input's."""

    STRETCH = "resized"
    LETTERBOX = "letterboxed"
    CROP = "resized and cropped"


@dataclass(frozen=True)
class Framing:
    picture: Size
    """The size of the original, upright."""

    input: Size
    fit: Fit = Fit.STRETCH
    original: Callable[[], Any] | None = field(default=None, compare=False, repr=False)
    """Reads the picture again. Results would be large if each held its own."""

    @property
    def window(self) -> tuple[int, int, int, int]:
        """The left, top, width and height of the whole picture, in the input's pixels."""
        if self.fit is Fit.STRETCH:
            return (0, 0, *self.input)
        ratios = [room / size for room, size in zip(self.input, self.picture, strict=True)]
        ratio = min(ratios) if self.fit is Fit.LETTERBOX else max(ratios)
        width, height = (max(round(size * ratio), 1) for size in self.picture)
        return (self.input[0] - width) // 2, (self.input[1] - height) // 2, width, height

    def fitted(self, picture: Any) -> Any:
        """The PIL image at the input's size."""
        from PIL import Image, ImageOps

        if self.fit is Fit.CROP:
            return ImageOps.fit(picture, self.input, Image.Resampling.BILINEAR)
        left, top, *size = self.window
        scaled = picture.resize(size, Image.Resampling.BILINEAR)
        if scaled.size == self.input:
            return scaled
        canvas = Image.new(picture.mode, self.input, (_BORDER,) * len(picture.getbands()))
        canvas.paste(scaled, (left, top))
        return canvas

    def boxes_in_picture(self, boxes: Array) -> Array:
        """Rows of left, top, right and bottom, from fractions of the input to picture pixels."""
        left, top, width, height = self.window
        corners = boxes.reshape(-1, 2, 2).astype(np.float64) * self.input
        pixels = (corners - (left, top)) / (width, height) * self.picture
        inside = np.clip(np.sort(pixels, axis=1), 0, self.picture).reshape(-1, 4)
        return np.asarray(inside.round(5 if self.picture == (1, 1) else 2))

    def without_border(self, grid: Array) -> Array:
        """The part that shows the picture, of a [height, width] grid that covers the input."""
        left, top, width, height = self.window
        across, down = grid.shape[1] / self.input[0], grid.shape[0] / self.input[1]
        rows = slice(max(int(top * down), 0), int(np.ceil((top + height) * down)))
        return grid[rows, max(int(left * across), 0) : int(np.ceil((left + width) * across))]
