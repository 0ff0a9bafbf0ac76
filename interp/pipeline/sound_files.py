"""Decodes a sound file to its real end, whatever length it states.

libsndfile stops at the stated length. An MP3 may state none, which it then guesses from the first
frame; a FLAC recorder may not have come back to fill it in; and MP3 and Ogg files that were
joined state that of the first part.
"""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

from interp.errors import InputError, reworded
from interp.extras import from_extra
from interp.graph import Array

_BLOCK, _SHORTEST_FRAME = 2**16, 576
_OGG_HEADER, _OGG_BEGINS = 27, 0x02
_ID3_HEADER, _ID3_V1 = 10, 128
_FLAC_LENGTH = slice(21, 26)  # Its low 36 bits count the frames, and 0 means unknown.
_FRAME = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb][\x10-\xeb]")  # How an MP3's frame begins.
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
        elif head.startswith(b"\0"):  # Padding.
            block = _peek(file, offset, _BLOCK)
            offset += len(block) - len(block.lstrip(b"\0"))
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
    _require_end(file, offset, size)
    yield _Part(file, start, size)


def _mp3_parts(file: BinaryIO, start: int, size: int) -> Iterator[_Part]:
    while _is_mp3(head := _peek(file, start, 64)):
        part = _Part(file, start, size)
        if b"Xing" not in head and b"Info" not in head:
            part.claimed = part.size * _BITRATE_SPREAD + _ID3_V1
        yield part
        start = _after_tags(file, start + max(part.position, 1))
    _require_end(file, start, size)


def _require_end(file: BinaryIO, offset: int, size: int) -> None:
    offset = _after_tags(file, offset)
    if size - offset > _SCRAP and not _peek(file, offset, 8).startswith((b"APETAGEX", b"LYRICS")):
        raise InputError(f"its sound breaks off at byte {offset} of {size}; save it again")


def _parts(file: BinaryIO, named_mp3: bool) -> Iterator[_Part]:
    """Decode each part before asking for the next, which depends on where the decoder stopped."""
    size, start = file.seek(0, os.SEEK_END), _after_tags(file, 0)
    head = _peek(file, start, _FLAC_LENGTH.stop)
    if head.startswith(b"OggS"):
        yield from _ogg_links(file, size)
    elif _is_mp3(head):
        yield from _mp3_parts(file, start, size)
    elif head.startswith(b"fLaC") and len(head) == _FLAC_LENGTH.stop:
        tagged = _peek(file, max(size - _ID3_V1, 0), 3) == b"TAG"
        part = _Part(file, start, size - _ID3_V1 * tagged)
        part.opening = head[: _FLAC_LENGTH.start] + bytes(
            [head[_FLAC_LENGTH.start] & 0xF0, 0, 0, 0, 0]
        )
        yield part
    elif (
        named_mp3
        and not head[:4].isalpha()
        and (found := _FRAME.search(_peek(file, start, _BLOCK)))
    ):
        yield from _mp3_parts(file, start + found.start(), size)  # It was cut from a stream.
    else:
        if head.startswith(b"RIFF"):
            # Writers get either size wrong. If both fall short, the recorder did not finish.
            opening = _peek(file, start, _BLOCK)
            places = (4, opening.find(b"data") + 4)
            ends = (k + 4 + int.from_bytes(opening[k : k + 4], "little") for k in places)
            _require_end(file, min(start + max(ends), size), size)
        yield _Part(file, 0, size)


@cache
def _decoder() -> Any:
    # soundfile seeks after each read if it may, which fails where the length is unknown.
    return type(
        "Decoder", (from_extra("media", "soundfile").SoundFile,), {"seekable": lambda _: False}
    )


def decode_sound(path: Path) -> Iterator[tuple[Array, int]]:
    """Blocks of [frames, channels] from -1 to 1, each with the sample rate."""
    first, fault = None, from_extra("media", "soundfile").LibsndfileError
    message = "it is not readable sound: {error.error_string}"
    with reworded((fault,), InputError, message), path.open("rb") as file:
        for part in _parts(file, path.suffix.lower() == ".mp3"):
            try:
                sound = _decoder()(part)
            except fault:
                if first and part.size <= _SCRAP:
                    return
                raise
            with sound:
                first = first or (sound.samplerate, sound.channels)
                if (sound.samplerate, sound.channels) != first:
                    raise InputError("it joins sounds of different rates or channels; split it")
                yield from ((block, sound.samplerate) for block in _blocks(sound, part))


def _blocks(sound: Any, part: _Part) -> Iterator[Array]:
    while True:
        # The decoder takes the real end of a part that claims more for an error, and drops what
        # it has read in that call. So the last stretch is read a frame at a time.
        is_ending = part.claimed > part.size and part.size - part.position < 4 * _BLOCK
        try:
            block = sound.read(_SHORTEST_FRAME if is_ending else _BLOCK, "float32", always_2d=True)
        except from_extra("media", "soundfile").LibsndfileError:
            if is_ending:
                return
            raise
        if not len(block):
            return
        yield block
