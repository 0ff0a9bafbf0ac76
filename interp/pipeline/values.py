"""Brings a sample's values to an input's type: normalised, quantised, and never wrapped."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from interp.errors import InputError
from interp.graph import Array, DType, Tensor
from interp.interpreter.arguments import checked_value
from interp.pipeline.slots import Kind, Samples, Slot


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
        elif samples.kind is Kind.PICTURE and _takes_pixels(slot):
            lowest = tensor.dtype.range[0] if tensor.dtype.bits == 8 else 0
            array, quantised = array.astype(np.int16) + lowest, False
            remarks.notes.append(f"pixels from {lowest} to {lowest + 255}")
        else:
            array = _by_default(array, samples, slot, quantised and not preparation.raw, remarks)
        if quantised and not preparation.raw:
            return _quantised(array, slot, remarks), array.astype(np.float32)
        stored = _cast(array, slot)
        return stored, dequantised(stored, tensor)


def dequantised(stored: Array, tensor: Tensor) -> Array:
    fits = tensor.quantization and (tensor.quantization.per_tensor or stored.shape == tensor.shape)
    return tensor.dequantize(stored) if fits else stored


def _takes_pixels(slot: Slot) -> bool:
    """An 8-bit picture input spans the pixels' range, whatever real numbers it stands for."""
    tensor = slot.tensor
    if tensor.dtype is DType.UINT8 or (tensor.dtype.numpy.kind in "iu" and not tensor.quantization):
        return True
    return tensor.dtype is DType.INT8 and not (slot.metadata.mean or slot.metadata.std)


def _by_default(
    array: Array, samples: Samples, slot: Slot, quantised: bool, remarks: Remarks
) -> Array:
    metadata, dtype = slot.metadata, slot.tensor.dtype
    if samples.kind is Kind.SOUND and dtype.numpy.kind in "iu" and not quantised:
        lowest, highest = dtype.range
        remarks.notes.append(f"as {dtype} PCM")
        steps = np.rint((array.astype(np.float64) + 1) * (highest - lowest + 1) / 2) + lowest
        return np.asarray(np.clip(steps, lowest, highest))
    if samples.kind is not Kind.TENSOR and (metadata.mean or metadata.std):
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


def _quantised(array: Array, slot: Slot, remarks: Remarks) -> Array:
    tensor = slot.tensor
    assert tensor.quantization
    if not tensor.quantization.per_tensor and array.shape != tensor.shape:
        raise slot.misfit(str(list(array.shape)), "its several scales suit only its own shape")
    scales, zero_points = tensor.quantization.spread(array.shape)
    ratio = array / scales.astype(np.float64)
    if np.isnan(ratio).any():
        raise InputError(f"it holds NaN, which the {tensor.dtype} input {slot.name!r} cannot")
    steps = np.trunc(ratio + np.copysign(0.5, ratio)) + zero_points
    lowest, highest = tensor.dtype.range
    remarks.notes.append(f"quantised to {tensor.dtype}")
    # A symmetric range, such as -1 to 1, ends one step beyond what the type holds.
    if clipped := np.count_nonzero((steps < lowest - 1) | (steps > highest + 1)):
        low, high = (
            ((end - zero_points) * scales).flat[0] for end in (1.0 * lowest, 1.0 * highest)
        )
        remarks.warnings.append(
            f"{clipped} of {array.size} values were clipped to the range of input {slot.name!r}, "
            f"{low:.4g} to {high:.4g}; they run from {array.min():.4g} to {array.max():.4g}"
        )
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
