"""Works out the real numbers that a quantised input expects for a picture's pixels."""

from __future__ import annotations

from dataclasses import dataclass

from interp.graph import Tensor

_IMAGENET_MEAN, _IMAGENET_STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
_SLACK = 0.02  # Of a range. Its ends move a little so that zero falls on a step.
_LEAST_COVERED = 1 / 8  # Of a range, by the pictures that the model was calibrated on.


@dataclass(frozen=True)
class PixelScale:
    """real = (pixel - mean) / std."""

    name: str
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @property
    def ends(self) -> tuple[float, float]:
        means, stds = self.mean or (0,), self.std or (1,)
        pairs = zip(means * len(stds), stds * len(means), strict=True)
        reals = [(pixel - mean) / (std or 1) for mean, std in pairs for pixel in (0, 255)]
        return min(reals), max(reals)

    def holds(self, low: float, high: float) -> bool:
        least, most = self.ends
        slack = (most - least) * _SLACK
        inside = least - slack <= low and high <= most + slack
        return inside and high - low >= (most - least) * _LEAST_COVERED

    def fills(self, low: float, high: float) -> bool:
        """Whether each pixel value is one step, so that the pixels' bytes can be used."""
        least, most = self.ends
        alike = len(set(self.mean)) <= 1 and len(set(self.std)) <= 1
        return alike and max(abs(low - least), abs(high - most)) <= (most - least) * _SLACK


# What models are trained with, narrowest first.
_USUAL = (
    PixelScale("0..1", (0,), (255,)),
    PixelScale("-1..1", (127.5,), (127.5,)),
    PixelScale("ImageNet's mean and std", _IMAGENET_MEAN, _IMAGENET_STD),
    PixelScale("0..255", (0,), (1,)),
)


def real_range(tensor: Tensor) -> tuple[float, float]:
    assert tensor.quantization
    scales, zero_points = tensor.quantization.scales, tensor.quantization.zero_points
    low, high = ((float(end) - zero_points) * scales for end in tensor.dtype.range)
    return float(low.min()), float(high.max())


def pixel_scale(tensor: Tensor, channels: int, stated: PixelScale | None) -> PixelScale | None:
    """The scale that the input's range is a part of; None if the pixels should span that range."""
    low, high = real_range(tensor)
    for scale in (stated, *_USUAL):
        if scale and len(scale.mean) in (0, 1, channels) and scale.holds(low, high):
            # A range that is even about zero was chosen whole, as with pixel / 255 - 0.5.
            even = scale is not stated and abs(low + high) <= (high - low) * _SLACK
            return None if scale.fills(low, high) or even else scale
    return None
