"""Reads images of [batch, height, width, channels] at any positions, which broadcast together."""

import numpy as np

from interp.graph import Array


def pixels_at(images: Array, which: Array, y: Array, x: Array, fill: float = 0) -> Array:
    """At whole positions. Those off the image, or not numbers, give `fill`."""
    inside = (y >= 0) & (y < images.shape[1]) & (x >= 0) & (x < images.shape[2])
    rows, columns = (np.where(inside, places, 0).astype(np.intp) for places in (y, x))
    return np.where(inside[..., None], images[which, rows, columns], np.float32(fill))


def bilinear_at(images: Array, which: Array, y: Array, x: Array, fill: float = 0) -> Array:
    """A blend of the four nearest pixels."""
    top, left = np.floor(y), np.floor(x)
    down, across = np.nan_to_num(y - top)[..., None], np.nan_to_num(x - left)[..., None]
    upper, lower = (
        pixels_at(images, which, row, left, fill) * (1 - across)
        + pixels_at(images, which, row, left + 1, fill) * across
        for row in (top, top + 1)
    )
    return np.asarray(upper * (1 - down) + lower * down)
