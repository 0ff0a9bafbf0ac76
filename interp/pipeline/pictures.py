"""Reads a picture into the size, colours and layout that an input wants."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from interp.errors import InputError, InterpError
from interp.extras import from_extra
from interp.graph import Array
from interp.pipeline.shape_fitting import align
from interp.pipeline.slots import Kind, Samples, Slot
from interp.pipeline.vision.framing import Framing

SUFFIXES = ".avif .bmp .gif .jfif .jpe .jpeg .jpg .pbm .pgm .png .ppm .tif .tiff .webp"
# Pillow goes by content, not suffix, and would hand some other formats to outside programs.
_FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_SUBFILE_TYPE, _BITS, _PHOTOMETRIC, _ORIENTATION = 254, 258, 262, 274  # Tags.
_PREVIEW_OR_MASK = 0b101
_TURNS: dict[Any, str] = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
# How Pillow's decoders, and its handling of EXIF, report a damaged file.
_DAMAGE = (
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    struct.error,
)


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


@contextmanager
def _opened(source: Any) -> Iterator[Any]:
    """`source` is a path, or a PIL image that belongs to the caller."""
    pillow = from_extra("media", "PIL.Image")
    pillow.init()
    try:
        if isinstance(source, pillow.Image):
            yield source
            return
        # Given a name, Pillow maps the file, and scrambles a TIFF that is stored on its side.
        with open(source, "rb") as file:
            formats = [name for name in _FORMATS if name in pillow.OPEN]
            yield pillow.open(file, formats=formats)
    except InterpError:
        raise
    except pillow.UnidentifiedImageError:
        raise InputError("it is not a readable picture, of any format that is known") from None
    except (*_DAMAGE, pillow.DecompressionBombError) as error:
        raise InputError(f"it is not a readable picture: {error}") from None


def _pages(file: Any) -> list[int]:
    """The pages of a TIFF or the frames of an animation, less any previews."""
    if file.format in ("MPO", "JPEG"):
        return [0]
    pages = []
    for page in range(getattr(file, "n_frames", 1)):
        if file.format == "TIFF":
            file.seek(page)
        if file.format != "TIFF" or not file.tag_v2.get(_SUBFILE_TYPE, 0) & _PREVIEW_OR_MASK:
            pages.append(page)
    return pages or [0]


def _upright(file: Any, slot: Slot, notes: list[str]) -> Any:
    """The present page at its own size, with at most 8 bits to a channel."""
    slot.check_size((*file.size, 4), 1)
    stated = file.getexif().get(_ORIENTATION) if file.format == "TIFF" else None
    name, file.filename = getattr(file, "filename", ""), ""  # See `_opened`.
    try:
        file.load()
    finally:
        file.filename = name
    picture = _in_eight_bits(file, notes)
    if file.format == "TIFF":  # Pillow has turned it.
        notes += ["turned upright"] * (stated in _TURNS)
    elif turn := _TURNS.get(file.getexif().get(_ORIENTATION)):
        # `exif_transpose` also writes the other tags again, which fails if one is odd.
        picture = picture.transpose(from_extra("media", "PIL.Image").Transpose[turn])
        notes.append("turned upright")
    return picture


def _in_eight_bits(picture: Any, notes: list[str]) -> Any:
    """Pillow would clip deep grey, not scale it."""
    if picture.mode != "F" and not picture.mode.startswith("I"):
        return picture
    tags, values = getattr(picture, "tag_v2", {}), np.asarray(picture)
    bits = min(np.max(tags.get(_BITS, 16)), 16)
    if picture.mode == "F" or values.min() < 0 or values.max() >= 2**bits:
        raise InputError("its pixels are numbers of an unknown range; save them as .npy")
    notes.append(f"reduced from {bits} bits to 8")
    grey = np.rint(values * (255 / (2 ** int(bits) - 1))).astype(np.uint8)
    white_is_zero = tags.get(_PHOTOMETRIC) == 0
    return from_extra("media", "PIL.Image").fromarray(255 - grey if white_is_zero else grey)


def _original(source: Any, page: int | None, slot: Slot) -> Any:
    with _opened(source) as file:
        if page is not None:
            file.seek(page)
        return _recoloured(_upright(file, slot, []), "RGB", [])


def read_picture(source: Any, slot: Slot) -> Samples:
    """Each page of a file is a sample. Of a PIL image, the page that it is on."""
    with _opened(source) as file:
        pages: Sequence[int | None] = [None] if file is source else _pages(file)

    def arrays() -> Iterator[Array]:
        with _opened(source) as file:
            for page in pages:
                if page is not None:
                    file.seek(page)
                samples.notes = []
                picture = _upright(file, slot, samples.notes)
                yield _fitted(picture, partial(_original, source, page, slot), slot, samples)

    samples = Samples(Kind.PICTURE, len(pages), arrays())
    return samples


def _fitted(picture: Any, original: Callable[[], Any], slot: Slot, samples: Samples) -> Array:
    """The pixels as the input wants them. `samples` is told how they were made."""
    layout, notes = _layout(slot, *picture.size), samples.notes
    picture = _recoloured(picture, _MODES[layout.channels], notes)
    notes.insert(0, f"{picture.width} x {picture.height} picture")
    size = tuple(
        own if wanted < 0 or slot.preparation.resize else wanted
        for own, wanted in zip(picture.size, (layout.width, layout.height), strict=True)
    )
    slot.check_size((*size, layout.channels))
    samples.framing = Framing(picture.size, (size[0], size[1]), slot.fit, original)
    if size != picture.size:
        picture = samples.framing.fitted(picture)
        notes.append(f"{slot.fit.value} to {size[0]} x {size[1]}")
    pixels = np.atleast_3d(picture)
    if layout.channels_first:
        pixels = np.moveaxis(pixels, -1, 0)
        notes += ["channels first"] * (layout.channels > 1)
    rank = len(slot.wanted)
    shape = align(pixels.shape, slot.wanted) or align(pixels.shape, (-1,) * rank)
    samples.channel_axis = -3 if layout.channels_first else -1
    return pixels.reshape(shape or slot.tensor.shape)


def _recoloured(picture: Any, mode: str, notes: list[str]) -> Any:
    pillow = from_extra("media", "PIL.Image")
    original = picture.mode
    if mode != "RGBA" and (picture.mode[-1] in "Aa" or "transparency" in picture.info):
        picture = picture.convert("RGBA")
        if picture.getextrema()[3][0] < 255:
            picture = pillow.alpha_composite(pillow.new("RGBA", picture.size, "white"), picture)
            notes.append("laid over white")
    if original != mode:
        notes.append(f"converted to {'grey' if mode == 'L' else mode}")
    return picture.convert(mode)
