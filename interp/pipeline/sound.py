"""Reads sound as mono, at the model's rate, one window at a time."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from interp.errors import InputError
from interp.graph import Array
from interp.pipeline.shapes import align
from interp.pipeline.slots import Kind, Samples, Slot, media_module

SUFFIXES = ".aif .aiff .au .caf .flac .mp3 .oga .ogg .opus .wav .wave"
_BLOCK = 2**16
_RATES = range(1000, 768_001)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    soundfile = media_module("soundfile")
    try:
        with soundfile.SoundFile(os.fspath(path) if os.name == "nt" else bytes(path)) as file:
            yield file
    except soundfile.LibsndfileError as error:
        raise InputError(f"it is not readable sound: {error.error_string}") from None


def read_sound(path: Path, slot: Slot) -> Samples:
    with _opened(path) as file:
        frames, channels, own_rate = file.frames, file.channels, file.samplerate
    if not frames:
        raise InputError("it holds no sound")
    rate = slot.preparation.rate or slot.metadata.sample_rate
    notes = [f"{frames / own_rate:.2f} s of sound"] + ["mixed to mono"] * (channels > 1)
    if not rate:
        rate = own_rate
        notes.append(f"kept at {rate} Hz (the model names no rate; --rate sets one)")
    elif rate != own_rate:
        if rate not in _RATES or own_rate not in _RATES:
            raise InputError(f"cannot resample from {own_rate} Hz to {rate} Hz")
        notes.append(f"resampled from {own_rate} Hz to {rate} Hz")
    length = max(round(frames * rate / own_rate), 1)
    whole = slot.preparation.resize or max(slot.wanted, default=0) <= 1
    window = length if whole else max(slot.wanted)
    shape = align((window,), slot.wanted)
    if shape is None and slot.preparation.resize:
        longest = int(np.argmax(slot.tensor.shape))
        shape = tuple(window if axis == longest else 1 for axis in range(len(slot.wanted)))
    if not shape:
        raise slot.misfit("sound", "sound needs an input with one long axis, for the waveform")
    slot.check_size(shape)
    count = -(-length // window)
    if count > 1:
        notes.append(f"cut into {count} windows of {window} samples")
    if length % window:
        notes.append("padded with silence at the end")
    windows = (samples.reshape(shape) for samples in _windows(_blocks(path, rate), window))
    return Samples(Kind.SOUND, count, windows, notes, window=window, rate=rate)


def _blocks(path: Path, rate: int) -> Iterator[Array]:
    with _opened(path) as file:
        resampler = None
        if rate != file.samplerate:
            resampler = media_module("soxr").ResampleStream(file.samplerate, rate, 1)
        while len(block := file.read(_BLOCK, "float32", always_2d=True)):
            mono = block.mean(axis=1)
            yield resampler.resample_chunk(mono) if resampler else mono
        if resampler:
            yield resampler.resample_chunk(np.empty(0, np.float32), last=True)


def _windows(blocks: Iterator[Array], size: int) -> Iterator[Array]:
    window, filled = np.zeros(size, np.float32), 0
    for block in blocks:
        while len(block):
            piece, block = block[: size - filled], block[size - filled :]
            window[filled : filled + len(piece)] = piece
            filled += len(piece)
            if filled == size:
                yield window
                window, filled = np.zeros(size, np.float32), 0
    if filled:
        yield window
