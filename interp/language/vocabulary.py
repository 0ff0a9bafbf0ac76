"""Text to tokens and back, with either library that language models use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from interp.errors import BrokenModelError
from interp.extras import from_extra


class HuggingFaceVocabulary:
    def __init__(self, content: bytes) -> None:
        load = from_extra("generate", "tokenizers").Tokenizer.from_str
        try:
            self._tokenizer = _ready(load(content.decode("utf-8-sig")))
        except Exception as error:  # noqa: BLE001  The library raises nothing narrower.
            raise BrokenModelError(f"the tokenizer is not a tokenizer.json: {error}") from None

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def decode(self, tokens: Sequence[int]) -> str:
        """Special and unknown tokens give no text."""
        return str(self._tokenizer.decode(list(tokens), skip_special_tokens=True))

    def token(self, piece: str) -> int | None:
        found: int | None = self._tokenizer.token_to_id(piece)
        return found

    def piece(self, token: int) -> str:
        return self._tokenizer.id_to_token(token) or ""

    def opening(self, start: int | None) -> list[int]:
        """The tokens that every text begins with. `start` is the one that its model names."""
        plain, framed = self.encode("a"), list(self._tokenizer.encode("a").ids)
        return framed[: framed.index(plain[0])] if plain else []

    def endings(self) -> list[int]:
        return []


def _ready(tokenizer: Any) -> Any:
    """One that neither pads nor cuts a text. From version 1 on, the library must compile it."""
    if not hasattr(tokenizer, "compile"):
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer
    tokenizer.padding = tokenizer.truncation = None
    return tokenizer.compile()


class SentencePieceVocabulary:
    def __init__(self, content: bytes) -> None:
        self._processor = from_extra("generate", "sentencepiece").SentencePieceProcessor()
        try:
            self._processor.LoadFromSerializedProto(content)
        except (RuntimeError, OSError, ValueError):
            raise BrokenModelError(
                "the tokenizer is neither a tokenizer.json nor a SentencePiece model"
            ) from None

    def encode(self, text: str) -> list[int]:
        return list(self._processor.encode(text))

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._processor.decode([token for token in tokens if self.piece(token)]))

    def token(self, piece: str) -> int | None:
        found = int(self._processor.piece_to_id(piece))
        return found if self.piece(found) == piece else None

    def piece(self, token: int) -> str:
        return str(self._processor.id_to_piece(token)) if 0 <= token < len(self._processor) else ""

    def opening(self, start: int | None) -> list[int]:
        token = self._processor.bos_id() if start is None else start
        return [token] if token >= 0 else []

    def endings(self) -> list[int]:
        return [token for token in (self._processor.eos_id(),) if token >= 0]


Vocabulary = HuggingFaceVocabulary | SentencePieceVocabulary
