"""Brings a sample's values to an input's type: normalised, quantised, and never wrapped."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from interp.errors import InputError
from interp.graph import Array, DType, Tensor
from interp.pipeline.pixels import PixelScale, pixel_scale, real_range
from interp.pipeline.plausibility import check_clipping, require_numbers, require_pixel_units
from interp.pipeline.slots import Kind, Samples, Slot
from interp.runtime.arguments import checked_value


@dataclass
class Remarks:
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def convert(array: Array, samples: Samples, slot: Slot, remarks: Remarks) -> tuple[Array, Array]:
    """The values as the input stores them, and the real ones that those stand for."""
    tensor, preparation = slot.tensor, slot.preparation
    if tensor.dtype.bits == 0:
        texts = checked_value(tensor, array)
        return texts, texts
    if array.dtype.kind not in ("biufc" if tensor.dtype.numpy.kind == "c" else "biuf"):
        raise slot.misfit(f"values of the type {array.dtype.name}")
    quantised = tensor.quantization is not None and tensor.dtype.numpy.kind in "iu"
    with np.errstate(all="ignore"):
        if preparation.mean or preparation.std:
            if samples.kind is Kind.PICTURE:
                require_pixel_units(preparation)
            array = _normalised(array, preparation.mean, preparation.std, samples, remarks)
        elif preparation.raw and samples.kind is Kind.PICTURE and tensor.dtype is DType.INT8:
            # TFLite Micro's examples keep their int8 inputs in pictures this way.
            array = array.view(np.int8)
            remarks.notes.append("pixel bytes read as int8")
        elif preparation.raw and samples.kind is not Kind.SOUND:
            pass
        elif quantised and samples.typed and array.dtype.name == tensor.dtype.numpy.name:
            remarks.notes.append(f"{tensor.dtype} values taken as already quantised")
            quantised = False
        elif samples.kind is Kind.PICTURE and tensor.dtype.numpy.kind in "iu":
            array, quantised = _integer_pixels(array, samples, slot, remarks)
        else:
            array = _by_default(array, samples, slot, quantised and not preparation.raw, remarks)
        if quantised and not preparation.raw:
            return _quantised(array, samples.kind, slot, remarks), array.astype(np.float32)
        stored = _cast(array, slot)
        return stored, dequantised(stored, tensor)


def dequantised(stored: Array, tensor: Tensor) -> Array:
    fits = tensor.quantization and (tensor.quantization.per_tensor or stored.shape == tensor.shape)
    return tensor.dequantize(stored) if fits else stored


def _integer_pixels(
    pixels: Array, samples: Samples, slot: Slot, remarks: Remarks
) -> tuple[Array, bool]:
    """The pixels for an integer input, and whether they are real values still to be quantised."""
    tensor, metadata = slot.tensor, slot.metadata
    stated = PixelScale("the model's metadata", metadata.mean, metadata.std)
    is_stated = bool(metadata.mean or metadata.std)
    if tensor.quantization:
        channels = pixels.shape[samples.channel_axis] if pixels.ndim > 2 else 1
        scale = pixel_scale(tensor, channels, stated if is_stated else None)
        # The Task library gives a uint8 input the pixels, so its metadata goes unchecked.
        if is_stated and tensor.dtype is not DType.UINT8:
            return _by_default(pixels, samples, slot, True, remarks), True
        if scale:
            real = _normalised(pixels, scale.mean, scale.std, samples, remarks)
            low, high = real_range(tensor)
            remarks.notes[-1] = (
                f"scaled to {scale.name} (going by the input's range, {low:.3g} to {high:.3g}; "
                "--mean and --std set another)"
            )
            return real, True
        if tensor.dtype.bits != 8:
            if real_range(tensor)[1] > 2**7:
                return pixels, True
            return _by_default(pixels, samples, slot, True, remarks), True
    lowest = tensor.dtype.range[0] if tensor.dtype.bits == 8 else 0
    remarks.notes.append(f"pixels from {lowest} to {lowest + 255}")
    return pixels.astype(np.int16) + lowest, False


def _by_default(
    array: Array, samples: Samples, slot: Slot, quantised: bool, remarks: Remarks
) -> Array:
    metadata, dtype = slot.metadata, slot.tensor.dtype
    if samples.kind is Kind.SOUND and dtype.numpy.kind in "iu" and not quantised:
        lowest, highest = dtype.range
        remarks.notes.append(f"as {dtype} PCM")
        steps = np.rint((array.astype(np.float64) + 1) * (highest - lowest + 1) / 2) + lowest
        return np.asarray(np.clip(steps, lowest, highest))
    # An array of bytes for an input of real numbers holds pixels.
    is_pixels = array.dtype == np.uint8 and (quantised or dtype.numpy.kind == "f")
    if (samples.kind is not Kind.TENSOR or is_pixels) and (metadata.mean or metadata.std):
        array = _normalised(array, metadata.mean, metadata.std, samples, remarks)
        remarks.notes[-1] += " from the model's metadata"
    elif samples.kind is Kind.PICTURE:
        array = array / 255
        remarks.notes.append("scaled to 0..1 (the model names no range; --mean and --std set one)")
    return array


def _normalised(
    array: Array, mean: Sequence[float], std: Sequence[float], samples: Samples, remarks: Remarks
) -> Array:
    def along_channels(name: str, numbers: Sequence[float]) -> Array:
        if len(numbers) == 1:
            return np.array(numbers[0], np.float64)
        # A table's columns may be followed by axes of size 1.
        sized = [axis for axis in range(-array.ndim, 0) if array.shape[axis] != 1]
        axis = samples.channel_axis if samples.kind is Kind.PICTURE else max(sized, default=-1)
        channels = array.shape[axis] if array.ndim else 1
        if len(numbers) != channels:
            raise InputError(f"{name} has {len(numbers)} numbers, but it has {channels} channels")
        return np.array(numbers, np.float64).reshape(-1, *[1] * (-1 - axis))

    mean, std = mean or (0,), std or (1,)
    shown = [",".join(f"{number:g}" for number in numbers[:8]) for numbers in (mean, std)]
    remarks.notes.append(f"normalised with mean {shown[0]} and std {shown[1]}")
    return np.asarray((array - along_channels("mean", mean)) / along_channels("std", std))


def _quantised(array: Array, kind: Kind, slot: Slot, remarks: Remarks) -> Array:
    tensor = slot.tensor
    assert tensor.quantization
    if not tensor.quantization.per_tensor and array.shape != tensor.shape:
        raise slot.misfit(str(list(array.shape)), "its several scales suit only its own shape")
    scales, zero_points = tensor.quantization.spread(array.shape)
    ratio = array / scales.astype(np.float64)
    require_numbers(slot.name, ratio)
    steps = np.trunc(ratio + np.copysign(0.5, ratio)) + zero_points
    lowest, highest = tensor.dtype.range
    remarks.notes.append(f"quantised to {tensor.dtype}")
    # A symmetric range, such as -1 to 1, ends one step beyond what the type holds.
    clipped = int(np.count_nonzero((steps < lowest - 1) | (steps > highest + 1)))
    remarks.warnings += check_clipping(array, clipped, kind, slot)
    return _cast(np.asarray(np.clip(steps, lowest, highest)), slot)


def _cast(array: Array, slot: Slot) -> Array:
    dtype = slot.tensor.dtype
    if dtype.numpy.kind in "fc":
        faulty = np.isfinite(array) & ~np.isfinite(dtype.cast(array))
    else:
        lowest, highest = (0, 1) if dtype is DType.BOOL else dtype.range
        faulty = dtype.cast(array) != array
        faulty |= (dtype.cast(array) < lowest) | (dtype.cast(array) > highest)
    if faulty.any():
        raise InputError(f"input {slot.name!r} is {dtype}, which cannot hold {array[faulty][0]}")
    return dtype.cast(array)
