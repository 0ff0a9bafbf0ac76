"""From a prompt to a stream of text."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from interp.errors import InputError
from interp.formats import bundles
from interp.interpreter import CompiledModel
from interp.language.conventions import Conventions, read_conventions
from interp.language.decoding import EMBEDDERS, Decoder
from interp.language.sampler import Sampler, require_count

_CONTEXT = 8  # Of the prompt's tokens, decoded with the reply so that its first space is right.


class Generation(Iterator[str]):
    """The pieces of a reply. `text` and `tokens` grow with it, and leave out what stopped it.

    At the end, `stop` is "stop token", "max tokens" or "cache full".
    """

    def __init__(
        self, conventions: Conventions, prompt_tokens: list[int], tokens: Iterator[int], limit: str
    ) -> None:
        self.prompt_tokens, self.text, self.stop = prompt_tokens, "", ""
        self.tokens: list[int] = []
        self._pieces = self._read(conventions, tokens, limit)

    def __next__(self) -> str:
        piece = next(filter(None, self._pieces))
        self.text += piece
        return piece

    def _read(self, conventions: Conventions, tokens: Iterator[int], limit: str) -> Iterator[str]:
        decode, context = conventions.vocabulary.decode, self.prompt_tokens[-_CONTEXT:]
        stop_tokens, stop_texts = conventions.stop_tokens, conventions.stop_texts
        skipped, whole = len(decode(context)), ""
        for token in tokens:
            if token in stop_tokens:
                limit = "stop token"
                break
            self.tokens.append(token)
            whole = decode(context + self.tokens)[skipped:]
            if ends := [whole.index(stop) for stop in stop_texts if stop in whole]:
                whole, limit = whole[: min(ends)], "stop token"
                break
            yield _settled(whole, stop_texts)[len(self.text) :]
        self.stop = limit
        yield whole[len(self.text) :]


def _settled(text: str, stops: list[str]) -> str:
    """The text without what may yet turn out to be part of a character, or of a stop."""
    text = text.rstrip("\ufffd")
    begun = (n for stop in stops for n in range(len(stop)) if text.endswith(stop[:n]))
    return text[: len(text) - max(begun, default=0)]


class LanguageModel:
    """A decoder with its tokenizer. It has one cache, so a new reply ends the one before.

    `tokenizer` is a `tokenizer.json`, a SentencePiece model, the folder of either, or a bundle.
    The other options are `backend`, `arithmetic`, `num_threads` and `limits`, as for `Interpreter`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        tokenizer: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        source = model if tokenizer is None and bundles.locate(model) else tokenizer
        conventions = None if source is None else read_conventions(Path(source))
        self._decoder = Decoder(CompiledModel(model, **options), _embedders(model, options))
        if conventions is None:
            raise InputError(
                "the model comes with no tokenizer; give its tokenizer.json or SentencePiece model "
                "with --tokenizer"
            )
        self._conventions, self._latest = conventions, object()

    def generate(
        self,
        prompt: str,
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        template: bool = True,
    ) -> Generation:
        require_count("max-tokens", max_tokens, 0)
        sampler = Sampler(temperature, top_k, top_p, seed)
        tokens = self._prompt_tokens(prompt, template)
        room = self._decoder.capacity - len(tokens) + 1
        count, limit = room, "cache full"
        if max_tokens is not None and max_tokens <= room:
            count, limit = max_tokens, "max tokens"
        return Generation(self._conventions, tokens, self._continue(tokens, count, sampler), limit)

    def _prompt_tokens(self, prompt: str, template: bool) -> list[int]:
        if not isinstance(prompt, str) or prompt != prompt.encode(errors="ignore").decode():
            raise InputError("the prompt must be text, in UTF-8 on a command line")
        tokens, decoder = self._conventions.prompt_tokens(prompt, template), self._decoder
        if not tokens:
            raise InputError("the prompt is empty")
        if len(tokens) > decoder.capacity:
            raise InputError(
                f"the prompt has {len(tokens)} tokens, but the model's cache holds "
                f"{decoder.capacity}; shorten it, or export the model with a longer cache"
            )
        if max(tokens) >= decoder.vocabulary_size:
            raise InputError(
                f"the tokenizer gave token {max(tokens)}, but the model knows only "
                f"{decoder.vocabulary_size}; use the tokenizer that belongs to it"
            )
        return tokens

    def _continue(self, prompt: list[int], count: int, sampler: Sampler) -> Iterator[int]:
        *earlier, token = prompt
        self._latest = own = object()
        self._decoder.prefill(earlier if count else [])
        for position in range(len(earlier), len(earlier) + count):
            if self._latest is not own:
                raise InputError("a later reply has taken the model's cache; finish each in turn")
            token = sampler(self._decoder.logits(token, position))
            yield token


def _embedders(model: str | os.PathLike[str], options: dict[str, Any]) -> dict[str, CompiledModel]:
    if not (located := bundles.locate(model)):
        return {}
    with bundles.open_bundle(located[0]) as bundle:
        present = {part.name.lower() for part in bundle.of_kind(bundles.MODEL)}
    paths = {name: located[0] / part for name, part in EMBEDDERS.items() if part in present}
    return {name: CompiledModel(path, **options) for name, path in paths.items()}


def generate(model: str | os.PathLike[str], prompt: str, **options: Any) -> Generation:
    """Open a model for one reply, with the options of `LanguageModel` and of its `generate`."""
    names = ("tokenizer", "backend", "arithmetic", "num_threads", "limits")
    opening = {name: options.pop(name) for name in names if name in options}
    return LanguageModel(model, **opening).generate(prompt, **options)
