"""Reads a picture into the size, colours and layout that an input wants."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from interp.errors import InputError, InterpError
from interp.pipeline.shapes import align
from interp.pipeline.slots import Kind, Samples, Slot, media_module
from interp.pipeline.vision.framing import Framing

SUFFIXES = ".avif .bmp .gif .jfif .jpe .jpeg .jpg .pbm .pgm .png .ppm .tif .tiff .webp"
# Pillow goes by content, not suffix, and would hand some other formats to outside programs.
_FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_ORIENTATION = 0x0112
# How Pillow's decoders, and its handling of EXIF, report a damaged file.
_DAMAGE = (EOFError, OSError, RuntimeError, SyntaxError, TypeError, ValueError, struct.error)


@dataclass(frozen=True)
class _Layout:
    height: int  # -1 to keep the picture's own.
    width: int
    channels: int
    channels_first: bool = False


def _layout(slot: Slot, width: int, height: int) -> _Layout:
    wanted = slot.wanted
    if len(wanted) > 3 and set(wanted[:-3]) <= {1, -1}:
        wanted = wanted[-3:]
    layout = None
    if len(wanted) == 3 and wanted[2] in _MODES and wanted[0] != 1:
        layout = _Layout(*wanted)
    elif len(wanted) == 3 and (wanted[0] in _MODES or (wanted[0] < 0 and len(slot.wanted) == 3)):
        layout = _Layout(wanted[1], wanted[2], abs(wanted[0]), channels_first=True)
    elif len(wanted) == 2 and wanted[0] > 1:
        layout = _Layout(*wanted, channels=1)
    elif len(wanted) in (1, 2) and wanted[-1] in (width * height, width * height * 3):
        layout = _Layout(height, width, wanted[-1] // (width * height))
    if layout is None or {layout.height, layout.width} & {0, 1}:
        raise slot.misfit(
            f"a {width} x {height} picture",
            "a picture needs an input with a height, a width and 1, 3 or 4 channels",
        )
    return layout


def _opened(path: Path, slot: Slot, notes: list[str], mode: str = "") -> tuple[Any, _Layout]:
    """The picture at its own size, upright, and by default in the input's colours."""
    pillow = media_module("PIL.Image")
    pillow.init()
    try:
        with pillow.open(path, formats=[name for name in _FORMATS if name in pillow.OPEN]) as file:
            slot.check_size((*file.size, 4), 1)
            if file.getexif().get(_ORIENTATION, 1) != 1:
                notes.append("turned upright")
            picture = media_module("PIL.ImageOps").exif_transpose(file)
        layout = _layout(slot, *picture.size)
        return _recoloured(picture, mode or _MODES[layout.channels], notes), layout
    except InterpError:
        raise
    except (*_DAMAGE, pillow.DecompressionBombError) as error:
        raise InputError(f"it is not a readable picture: {error}") from None


def _original(path: Path, slot: Slot) -> Any:
    return _opened(path, slot, [], "RGB")[0]


def read_picture(path: Path, slot: Slot) -> Samples:
    notes: list[str] = []
    picture, layout = _opened(path, slot, notes)
    notes.insert(0, f"{picture.width} x {picture.height} picture")
    size = tuple(
        own if wanted < 0 or slot.preparation.resize else wanted
        for own, wanted in zip(picture.size, (layout.width, layout.height), strict=True)
    )
    slot.check_size((*size, layout.channels))
    framing = Framing(picture.size, (size[0], size[1]), slot.fit, partial(_original, path, slot))
    if size != picture.size:
        picture = framing.fitted(picture)
        notes.append(f"{slot.fit.value} to {size[0]} x {size[1]}")
    pixels = np.atleast_3d(picture)
    if layout.channels_first:
        pixels = np.moveaxis(pixels, -1, 0)
        notes += ["channels first"] * (layout.channels > 1)
    rank = len(slot.wanted)
    shape = align(pixels.shape, slot.wanted) or align(pixels.shape, (-1,) * rank)
    array = pixels.reshape(shape or slot.tensor.shape)
    axis = -3 if layout.channels_first else -1
    return Samples(Kind.PICTURE, 1, iter([array]), notes, channel_axis=axis, framing=framing)


def _recoloured(picture: Any, mode: str, notes: list[str]) -> Any:
    pillow = media_module("PIL.Image")
    if picture.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it.
        picture = pillow.fromarray(np.rint(np.clip(picture, 0, 65535) / 257).astype(np.uint8))
        notes.append("reduced to 8 bits")
    if picture.mode == "F":
        raise InputError("its pixels are floats of an unknown range; save them as .npy")
    original = picture.mode
    if mode != "RGBA" and (picture.mode[-1] in "Aa" or "transparency" in picture.info):
        picture = picture.convert("RGBA")
        if picture.getextrema()[3][0] < 255:
            picture = pillow.alpha_composite(pillow.new("RGBA", picture.size, "white"), picture)
            notes.append("laid over white")
    if original != mode:
        notes.append(f"converted to {'grey' if mode == 'L' else mode}")
    return picture.convert(mode)
