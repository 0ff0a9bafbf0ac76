"""The tokenizer that a model's metadata describes, used as the TFLite Task library uses it."""

from __future__ import annotations

import re
import string
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np

from interp.errors import BrokenModelError
from interp.extras import from_extra
from interp.formats.tflite.metadata import TokenizerKind, TokenizerMetadata
from interp.graph import Array

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


class Role(Enum):
    """What an input holds for each token. The values match its name; the first match counts."""

    SEGMENTS = "segment|type"
    MASK = "mask"
    IDS = ""

    @classmethod
    def of(cls, name: str) -> Role:
        return next(role for role in cls if re.search(role.value, name, re.IGNORECASE))


@dataclass(frozen=True)
class _Scheme:
    split: Callable[[str], list[int]]
    opening: list[int]
    closing: list[int]
    padding: int = 0


class Tokenizer:
    """`unpack` gives a file that is packed in the model. Nothing is read until there is text."""

    def __init__(self, metadata: TokenizerMetadata, unpack: Callable[[str], bytes]) -> None:
        self._metadata, self._unpack = metadata, unpack

    @property
    def description(self) -> str:
        kind = self._metadata.kind
        case = "keeping capitals" if kind is TokenizerKind.REGEX else "in lower case"
        return f"sentences split by the model's {kind.value} tokenizer, {case}"

    def encode(self, sentence: str, length: int | None) -> tuple[dict[Role, Array], bool]:
        """The values for each input, and whether the sentence had to be cut to `length`."""
        scheme = self._scheme
        tokens = scheme.split(unicodedata.normalize("NFC", sentence))
        room = None if length is None else max(length - len(scheme.opening + scheme.closing), 0)
        used = (scheme.opening + tokens[:room] + scheme.closing)[:length]
        ids = np.full(length or max(len(used), 1), scheme.padding)
        ids[: len(used)] = used
        mask = (np.arange(len(ids)) < len(used)).astype(ids.dtype)
        values = {Role.IDS: ids, Role.MASK: mask, Role.SEGMENTS: np.zeros_like(ids)}
        return values, room is not None and len(tokens) > room

    @cached_property
    def _scheme(self) -> _Scheme:
        content = self._unpack(self._metadata.file)
        if self._metadata.kind is TokenizerKind.SENTENCEPIECE:
            return _sentencepiece(content)
        # The format says UTF-8, and a token may be any character but the line's end.
        lines = [line.removesuffix("\r") for line in content.decode(errors="replace").split("\n")]
        if self._metadata.kind is TokenizerKind.WORDPIECE:
            return _wordpiece({token: number for number, token in enumerate(lines) if token})
        pairs = (line.rpartition(" ") for line in lines)
        vocabulary = {word: int(n) for word, _, n in pairs if re.fullmatch("[0-9]{1,9}", n)}
        return _regex(self._metadata.delimiter, vocabulary)


def _required(vocabulary: dict[str, int], token: str) -> int:
    if token not in vocabulary:
        raise BrokenModelError(f"the vocabulary that is packed in the model lacks {token}")
    return vocabulary[token]


def _regex(delimiter: str, vocabulary: dict[str, int]) -> _Scheme:
    re2 = from_extra("text", "re2")
    try:
        pattern = re2.compile(delimiter)
    except re2.error:
        raise BrokenModelError(f"the model's tokenizer has the bad pattern {delimiter!r}") from None
    unknown = _required(vocabulary, "<UNKNOWN>")

    def split(sentence: str) -> list[int]:
        words = pattern.split(sentence)[:: pattern.groups + 1]
        return [vocabulary.get(word, unknown) for word in words if word]

    opening = [vocabulary["<START>"]] if "<START>" in vocabulary else []
    return _Scheme(split, opening, [], _required(vocabulary, "<PAD>"))


def _wordpiece(vocabulary: dict[str, int]) -> _Scheme:
    library = from_extra("text", "tokenizers")
    _required(vocabulary, "[UNK]")
    pieces = library.Tokenizer(library.models.WordPiece(vocabulary, unk_token="[UNK]"))
    pieces.normalizer = library.normalizers.BertNormalizer(lowercase=False, strip_accents=False)
    pieces.pre_tokenizer = library.pre_tokenizers.BertPreTokenizer()
    # Version 1, which Python 3.10 does not have, added this step.
    compiled = pieces.compile() if hasattr(pieces, "compile") else pieces
    return _Scheme(
        lambda sentence: list(compiled.encode(sentence.translate(_ASCII_LOWER)).ids),
        [_required(vocabulary, "[CLS]")],
        [_required(vocabulary, "[SEP]")],
    )


def _sentencepiece(content: bytes) -> _Scheme:
    pieces: Any = from_extra("text", "sentencepiece").SentencePieceProcessor()
    try:
        pieces.LoadFromSerializedProto(content)
    except (RuntimeError, OSError):
        raise BrokenModelError("the SentencePiece file in the model is damaged") from None
    opening, closing = (
        [number] if (number := pieces.piece_to_id(mark)) != pieces.unk_id() else []
        for mark in ("[CLS]", "[SEP]")
    )
    return _Scheme(lambda text: pieces.encode(text.translate(_ASCII_LOWER)), opening, closing)
