"""Refuses input that is plainly not what a model takes, with the likely cause."""

from __future__ import annotations

import numpy as np

from interp.errors import InputError
from interp.graph import Array, DType
from interp.pipeline.pixels import real_range
from interp.pipeline.slots import Kind, Preparation, Slot

_FEWEST = 8  # Values from which a share means something.
_WAVEFORM_AT_MOST = 8  # No input for a waveform from -1 to 1 has a range that reaches this far.
_FEATURES = (
    "the model probably takes features, such as a spectrogram, and not a waveform; "
    "give the model that makes them with --features"
)


def _range_of(slot: Slot) -> str:
    low, high = real_range(slot.tensor)
    return f"the range of input {slot.name!r}, {low:.4g} to {high:.4g}"


def require_waveform_range(slot: Slot) -> None:
    rescaled = any(how.mean or how.std for how in (slot.preparation, slot.metadata))
    quantised = slot.tensor.quantization and slot.tensor.dtype.numpy.kind in "iu"
    if not quantised or rescaled or slot.preparation.raw:
        return
    low, high = real_range(slot.tensor)
    if high > _WAVEFORM_AT_MOST or -low < high / _WAVEFORM_AT_MOST:
        pcm = " (if it takes 16-bit PCM values, pass --std 0.000030518)" * (-low > 1024)
        raise InputError(f"sound from -1 to 1 does not suit {_range_of(slot)}: {_FEATURES}{pcm}")


def require_pixel_units(given: Preparation) -> None:
    """PyTorch's figures are for pixels from 0 to 1."""
    if 0 < max(given.mean, default=0) < 1 and max(given.std, default=1) < 1:
        mean, std = (",".join(f"{255 * x:g}" for x in each) for each in (given.mean, given.std))
        raise InputError(f"pixels run from 0 to 255 here, so pass --mean {mean} --std {std}")


def check_clipping(real: Array, clipped: int, kind: Kind, slot: Slot) -> list[str]:
    """A warning if a few values clip when they are quantised. Many are refused."""
    low, high = real_range(slot.tensor)
    if not clipped and (low < 0 or real.size < _FEWEST):
        return []
    least, most = float(real.min()), float(real.max())
    # A quiet waveform rounds to zero rather than clipping.
    is_waveform = low >= 0 and max(-least, most) <= 1 < high / _WAVEFORM_AT_MOST and real.size > 256
    if is_waveform and 4 * np.count_nonzero(real < 0) > real.size:
        raise InputError(f"much of it is below {_range_of(slot)}: {_FEATURES}")
    if not clipped:
        return []
    fact = (
        f"{clipped} of {real.size} values were clipped to {_range_of(slot)}; "
        f"they run from {least:.4g} to {most:.4g}"
    )
    far = np.count_nonzero((real < 2 * low - high) | (real > 2 * high - low))
    if 10 * far > real.size or (4 * clipped > real.size >= _FEWEST):
        cause = "it is probably in other units, or lacks the normalisation that the model was "
        cause += "trained with (--mean and --std), or is quantised already (--raw)"
        if kind is Kind.SOUND or (low >= 0 and least >= -1 and most <= 1):
            cause = _FEATURES
        raise InputError(f"{fact.replace('were', 'would be')}: {cause}")
    return [fact]


def require_numbers(name: str, values: Array, advice: str = "") -> None:
    if values.dtype.kind in "fc" and (faulty := np.isnan(values)).any():
        first = [int(k) for k in np.unravel_index(faulty.argmax(), values.shape)]
        raise InputError(
            f"input {name!r} has {faulty.sum()} NaN, the first at {first}, probably from a gap in "
            "the data or a division by zero; fill them in" + advice
        )


def _ordinary_share(content: bytes, dtype: str, offset: int = 0) -> float:
    """How many of the values that are not zero are of a size that measurements have."""
    size = np.dtype(dtype).itemsize
    values = np.frombuffer(content[offset : offset + (len(content) - offset) // size * size], dtype)
    with np.errstate(invalid="ignore"):
        sizes = np.abs(values[values != 0])
        return float(((sizes > 1e-7) & (sizes < 1e6)).mean()) if len(sizes) >= _FEWEST else np.nan


def require_stored_type(opening: bytes, samples: int, slot: Slot) -> None:
    """Raw bytes do not say their type, but floats that are cut into smaller elements show it."""
    dtype = slot.tensor.dtype
    for wider in (np.dtype("<f8"), np.dtype("<f4")):
        parts = wider.itemsize * 8 // dtype.bits
        if parts < 2 or samples % parts or not _ordinary_share(opening, wider.str) >= 0.98:
            continue
        # Bytes that vary slowly look like floats wherever one starts. Real floats do not.
        if dtype is DType.FLOAT32:
            suspect = _ordinary_share(opening, "<f4") < 0.8
        else:
            shifts = range(dtype.numpy.itemsize, wider.itemsize, dtype.numpy.itemsize)
            suspect = not any(
                _ordinary_share(opening, wider.str, k) >= 0.5 for k in shifts if k % 4
            )
        if suspect:
            raise InputError(
                f"its bytes look like {wider.name} values, but a raw file for input {slot.name!r} "
                f"holds {dtype}; save the values as .npy, or pass --raw if they are {dtype}"
            )
