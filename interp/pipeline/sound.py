"""Reads sound at the model's rate and with its channels, one window at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain, repeat
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

from interp.errors import InputError, InterpError
from interp.extras import from_extra
from interp.formats.tflite.flex import read_attributes
from interp.graph import Array, Shape, Subgraph
from interp.graph.model import ABSENT
from interp.pipeline.plausibility import require_waveform_range
from interp.pipeline.shape_fitting import Cut, align, taking
from interp.pipeline.slots import Kind, Samples, Slot
from interp.pipeline.sound_files import decode_sound

SUFFIXES = ".aif .aiff .au .caf .flac .mp3 .oga .ogg .opus .wav .wave"
_RATES = range(1000, 768_001)
_MICROFRONTEND_RATE = 16000  # The default of that operator.
_LOUDEST = 16  # Mixing takes floats a little past 1.
_STUDIO_RATE = 44100  # Recorders use this and more, and few models do.


def rate_in_graph(graph: Subgraph, given: Mapping[int, Any]) -> int:
    """The rate that a model's own front end is set to, or 0. `given` has inputs' values."""
    for node in graph.nodes:
        rate = None
        if node.op.endswith("AudioMicrofrontend"):
            with suppress(InterpError):  # Its kernel says what is wrong.
                rate = read_attributes(node.custom_options).get("sample_rate", _MICROFRONTEND_RATE)
        elif node.op.endswith("Mfcc") and len(node.inputs) == 2 and node.inputs[1] != ABSENT:
            tensor = graph.tensors[node.inputs[1]]
            is_fixed = tensor.is_constant and tensor.size == 1
            rate = given.get(node.inputs[1], tensor.value.item() if is_fixed else None)
        if isinstance(rate, int) and rate in _RATES:
            return rate
    return 0


def read_sound(path: Path, slot: Slot) -> Samples:
    frames = own_rate = own_channels = 0
    for block, own_rate in decode_sound(path):  # noqa: B007
        frames, own_channels = frames + len(block), block.shape[1]
        if np.abs(block).max() > _LOUDEST and not (slot.preparation.std or slot.preparation.raw):
            raise InputError("its floats go far past -1 to 1; if they are PCM, pass --std 32768")
    if not frames:
        raise InputError("it holds no sound")
    channels, notes = slot.metadata.channels or 1, [f"{frames / own_rate:.2f} s of sound"]
    if own_channels != channels:
        if 1 not in (own_channels, channels):
            raise InputError(f"it has {own_channels} channels, but the model takes {channels}")
        notes.append("mixed to mono" if channels == 1 else f"copied to {channels} channels")
    rate = ceil(slot.preparation.rate or slot.metadata.sample_rate)
    if not rate:
        rate, first = own_rate, slot.precedents.get("rate", own_rate)
        # A recorder's own rate says nothing of the model's, unless the sound is just one window.
        if rate != first or (rate >= _STUDIO_RATE and frames not in slot.wanted):
            raise InputError(
                f"it is at {rate} Hz{f', the first sound at {first} Hz' * (rate != first)}, and "
                "the model names no rate; give the one that it was trained on, as in --rate 16000"
            )
        slot.precedents["rate"] = rate
        notes.append(f"kept at {rate} Hz (the model names no rate; --rate sets one)")
    elif rate != own_rate:
        if rate not in _RATES or own_rate not in _RATES:
            raise InputError(f"cannot resample from {own_rate} Hz to {rate} Hz")
        notes.append(f"resampled from {own_rate} Hz to {rate} Hz")
    length = max(round(frames * rate / own_rate), 1)
    window, shape, planar = _window(length, channels, slot)
    slot.check_size(shape)
    require_waveform_range(slot)
    hop = slot.preparation.hop_in_rows(rate) if slot.preparation.hop else window
    # The last window is padded, unless it would be silence alone.
    count = min(-(-max(length - window, 0) // hop), (length - 1) // hop) + 1
    if count > 1:
        notes.append(f"cut into {count} windows of {window} samples")
        notes[-1] += f", {hop} apart" * (hop != window)
    if padded := (count - 1) * hop + window > length:
        notes.append("padded with silence at the end")
    silence = repeat(np.zeros(window * channels, np.float32))
    take = taking(chain(_interleaved(path, own_rate, rate, channels), silence))
    windows = Cut(count, (window, channels), window, hop).arrays(take)
    arrays = ((values.T if planar else values).reshape(shape) for values in windows)
    return Samples(
        Kind.SOUND, count, arrays, notes, window=window, hop=hop, rate=rate, padded=padded
    )


def _window(length: int, channels: int, slot: Slot) -> tuple[int, Shape, bool]:
    """How many frames a window has, its shape, and whether the channels come first."""
    wanted, resize = slot.wanted, slot.preparation.resize
    longest = max(wanted, default=0)
    whole = resize or longest <= channels
    if whole and slot.preparation.hop:
        raise InputError(f"--hop needs windows of one length, but {slot.name!r} takes any")
    window = length if whole else longest
    if shape := align((window, channels), wanted):
        return window, shape, False
    if shape := align((channels, window), wanted):
        return window, shape, True
    size = length * channels if whole else longest
    shape = align((size,), wanted)
    if shape is None and resize and wanted:
        axis = int(np.argmax(slot.tensor.shape))
        shape = tuple(size if k == axis else 1 for k in range(len(wanted)))
    if not shape or size % channels:
        raise slot.misfit(
            "sound",
            "sound needs an input with one long axis, for the waveform; if the model takes a "
            "spectrogram, give the model that makes one with --features",
        )
    return size // channels, shape, False


def _interleaved(path: Path, own_rate: int, rate: int, channels: int) -> Iterator[Array]:
    resampler = None
    if rate != own_rate:
        resampler = from_extra("media", "soxr").ResampleStream(own_rate, rate, channels)
    for block, _ in decode_sound(path):
        if block.shape[1] != channels:
            block = block.mean(axis=1, keepdims=True).repeat(channels, axis=1)
        yield (resampler.resample_chunk(block) if resampler else block).reshape(-1)
    if resampler:
        yield resampler.resample_chunk(np.empty((0, channels), np.float32), last=True).reshape(-1)
