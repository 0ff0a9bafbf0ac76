"""Marks a picture with tints, boxes and captions, each in the colour of its class."""

from __future__ import annotations

import colorsys
from typing import Any

import numpy as np

from interp.graph import Array

_OPACITY = 128
_GOLDEN_TURN = 0.618034  # Steps of this around the hues keep neighbouring classes far apart.
_LONGEST_NAME = 40

_Rectangle = tuple[float, float, float, float]


def _colour(index: int) -> tuple[int, ...]:
    hue = (0.25 + index * _GOLDEN_TURN) % 1
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.7, 1))


class Sketch:
    """Lines and letters are in proportion to the picture."""

    def __init__(self, original: Any) -> None:
        from PIL import ImageDraw, ImageFont

        self.picture = original.convert("RGB")
        self._canvas = ImageDraw.Draw(self.picture)
        self._line = max(round(max(original.size) / 300), 1)
        self._letters = max(round(max(original.size) / 40), 10)
        self._font = ImageFont.load_default(self._letters)
        self._captions: list[_Rectangle] = []

    def tint(self, mask: Array, index: int) -> None:
        from PIL import Image

        # Enlarging smoothly and then cutting at a half gives a sharp edge without stairs.
        levels = Image.fromarray(mask.astype(np.uint8) * 255)
        smooth = levels.resize(self.picture.size, Image.Resampling.BILINEAR)
        self.picture.paste(_colour(index), mask=smooth.point([0] * 128 + [_OPACITY] * 128))

    def box(self, box: _Rectangle, index: int) -> None:
        self._canvas.rectangle(box, outline=_colour(index), width=self._line)

    def caption(self, name: str, figure: str, corner: tuple[float, float], index: int) -> None:
        """Above the corner if there is room, and below any caption that is in the way."""
        text, margin = " ".join([*name[:_LONGEST_NAME].split(), figure]), self._letters // 4
        width = self._canvas.textlength(text, self._font) + 2 * margin
        height = self._letters + 2 * margin
        left = max(min(corner[0], self.picture.width - width), 0)
        top = max(corner[1] - height, 0)
        for other in sorted(self._captions, key=lambda other: other[1]):
            beside = left + width <= other[0] or other[2] <= left
            if not beside and other[1] - height < top < other[3] <= self.picture.height - height:
                top = other[3]
        self._captions.append((left, top, left + width, top + height))
        self._canvas.rectangle(self._captions[-1], fill=_colour(index))
        self._canvas.text((left + margin, top + margin / 2), text, "black", self._font)
