"""Decodes a sound file to its real end, whatever length it states.

libsndfile stops at the stated length. An MP3 may state none, which it then guesses from the first
frame; a FLAC recorder may not have come back to fill it in; and MP3 and Ogg files that were
joined state that of the first part.
"""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

from interp.errors import InputError
from interp.graph import Array
from interp.pipeline.extras import media_module

_BLOCK = 2**16
_OGG_HEADER, _OGG_BEGINS = 27, 0x02
_ID3_HEADER, _ID3_V1 = 10, 128
_FLAC_LENGTH = slice(21, 26)  # Its low 36 bits count the frames, and 0 means unknown.
_BITRATE_SPREAD = 64  # More than the ratio of an MP3's largest frame to its smallest.
_SCRAP = 2048  # So few bytes after the last frame hold no more than a frame.


class _Part(io.RawIOBase):
    """Bytes of a file as a file. It may open with other bytes, and claim to be longer."""

    def __init__(self, file: BinaryIO, start: int, stop: int) -> None:
        self.file, self.start, self.size = file, start, stop - start
        self.claimed, self.opening, self.position = self.size, b"", 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = max((0, self.position, self.claimed)[whence] + offset, 0)
        return self.position

    def readinto(self, buffer: Any) -> int:
        if self.position > self.size:  # Where the decoder looks for a tag.
            content = bytes(max(min(len(buffer), self.claimed - self.position), 0))
        else:
            self.file.seek(self.start + self.position)
            content = self.file.read(min(len(buffer), self.size - self.position))
            patch = self.opening[self.position : self.position + len(content)]
            content = patch + content[len(patch) :]
        buffer[: len(content)] = content
        self.position += len(content)
        return len(content)


def _peek(file: BinaryIO, offset: int, count: int) -> bytes:
    file.seek(offset)
    return file.read(count)


def _after_tags(file: BinaryIO, offset: int) -> int:
    while True:
        head = _peek(file, offset, _ID3_HEADER)
        if head.startswith(b"ID3"):
            offset += _ID3_HEADER + sum(byte << 7 * k for k, byte in enumerate(head[:5:-1]))
        elif head.startswith(b"TAG"):
            offset += _ID3_V1
        else:
            return offset


def _is_mp3(head: bytes) -> bool:
    return len(head) > 1 and head[0] == 0xFF and head[1] & 0xE0 == 0xE0


def _ogg_links(file: BinaryIO, size: int) -> Iterator[_Part]:
    start, offset, in_headers = 0, 0, True
    while len(page := _peek(file, offset, _OGG_HEADER)) == _OGG_HEADER and page[:4] == b"OggS":
        begins = bool(page[5] & _OGG_BEGINS)
        if begins and not in_headers:
            yield _Part(file, start, offset)
            start = offset
        in_headers = begins
        offset += _OGG_HEADER + page[-1] + sum(_peek(file, offset + _OGG_HEADER, page[-1]))
    yield _Part(file, start, size)


def _mp3_parts(file: BinaryIO, start: int, size: int) -> Iterator[_Part]:
    """Each part must be decoded before the next is asked for, which begins where that stopped."""
    while _is_mp3(head := _peek(file, start, 64)):
        part = _Part(file, start, size)
        if b"Xing" not in head and b"Info" not in head:
            part.claimed = part.size * _BITRATE_SPREAD + _ID3_V1
        yield part
        start = _after_tags(file, start + max(part.position, 1))
    if size - start > _SCRAP and not head.startswith((b"APETAGEX", b"LYRICS", bytes(64))):
        raise InputError(f"its sound breaks off at byte {start} of {size}; save it again")


def _parts(file: BinaryIO) -> Iterator[_Part]:
    size, start = file.seek(0, os.SEEK_END), _after_tags(file, 0)
    head = _peek(file, start, _FLAC_LENGTH.stop)
    if head.startswith(b"OggS"):
        yield from _ogg_links(file, size)
    elif _is_mp3(head):
        yield from _mp3_parts(file, start, size)
    elif head.startswith(b"fLaC") and len(head) == _FLAC_LENGTH.stop:
        part = _Part(file, start, size)
        part.opening = head[: _FLAC_LENGTH.start] + bytes(
            [head[_FLAC_LENGTH.start] & 0xF0, 0, 0, 0, 0]
        )
        yield part
    else:
        yield _Part(file, 0, size)


@cache
def _decoder() -> Any:
    # soundfile seeks after each read if it may, which fails where the length is unknown.
    return type("Decoder", (media_module("soundfile").SoundFile,), {"seekable": lambda _: False})


@contextmanager
def _sound_errors() -> Iterator[None]:
    soundfile = media_module("soundfile")
    try:
        yield
    except soundfile.LibsndfileError as error:
        raise InputError(f"it is not readable sound: {error.error_string}") from None


def decode_sound(path: Path) -> Iterator[tuple[Array, int]]:
    """Blocks of [frames, channels] from -1 to 1, each with the sample rate."""
    first = None
    with _sound_errors(), path.open("rb") as file:
        for part in _parts(file):
            with _decoder()(part) as sound:
                first = first or (sound.samplerate, sound.channels)
                if (sound.samplerate, sound.channels) != first:
                    raise InputError("it joins sounds of different rates or channels; split it")
                while len(block := sound.read(_BLOCK, "float32", always_2d=True)):
                    yield block, sound.samplerate
