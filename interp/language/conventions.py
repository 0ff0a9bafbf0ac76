"""How a model wants its text: the tokenizer, the chat template and the tokens that stop it."""

from __future__ import annotations

import json
import zlib
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from interp.errors import BrokenModelError, InputError, reworded
from interp.extras import from_extra
from interp.formats import bundles
from interp.formats.loading import read_file
from interp.formats.tensorflow.messages import message_classes
from interp.language.vocabulary import HuggingFaceVocabulary, SentencePieceVocabulary, Vocabulary

_LARGEST_TOKENIZER = 2**29
_MESSAGES = {
    # LiteRT-LM's settings.
    "LlmMetadata": {1: "*Token starts", 2: "*Token stops", 3: "Turns turns", 7: "bytes template"},
    "Token": {1: "Ids ids", 2: "bytes text"},
    "Ids": {1: "*int32 numbers"},
    "Turns": {1: "Affixes user", 2: "Affixes model"},
    "Affixes": {1: "bytes prefix", 2: "bytes suffix"},
    # MediaPipe's.
    "LlmParameters": {4: "*int32 start_ids", 5: "*bytes stops", 6: "bytes start"}
    | {8: "Template whole", 17: "Templates turns"},
    "Templates": {1: "Template user", 2: "Template model"},
    "Template": {1: "bytes session", 2: "bytes prefix", 3: "bytes suffix"},
}


@dataclass(frozen=True)
class Conventions:
    vocabulary: Vocabulary
    start: int | str | None = None
    stops: list[int | str] = field(default_factory=list)
    template: str = ""  # In Jinja.
    affixes: tuple[str, str] = ("", "")  # Older bundles put these around the prompt instead.

    def as_chat(self, prompt: str) -> str:
        return self._rendered(prompt) if self.template else prompt.join(self.affixes)

    def prompt_tokens(self, prompt: str, use_template: bool) -> list[int]:
        text = self.as_chat(prompt) if use_template else prompt
        tokens, opening = self.vocabulary.encode(text), self._opening
        return tokens if tokens[: len(opening)] == opening else opening + tokens

    @property
    def stop_tokens(self) -> set[int]:
        found = {self._token(stop) for stop in self.stops}
        return {token for token in found if token is not None} | set(self.vocabulary.endings())

    @property
    def stop_texts(self) -> list[str]:
        """The stops that are more than one token."""
        return [s for s in self.stops if s and isinstance(s, str) and self._token(s) is None]

    @property
    def _opening(self) -> list[int]:
        return self.vocabulary.opening(self._token(self.start))

    def _token(self, named: int | str | None) -> int | None:
        return self.vocabulary.token(named) if isinstance(named, str) else named

    def _text(self, named: int | str | None) -> str:
        return self.vocabulary.piece(named) if isinstance(named, int) else named or ""

    def _rendered(self, prompt: str) -> str:
        def refuse(message: str) -> None:
            raise ValueError(message)

        environment = from_extra("generate", "jinja2.sandbox").ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        try:
            text: str = environment.from_string(self.template).render(
                messages=[{"role": "user", "content": prompt}],
                add_generation_prompt=True,
                bos_token="" if self._opening else self._text(self.start),
                eos_token=self._text(next(iter(self.stops), None)),
                raise_exception=refuse,
                strftime_now=datetime.now().strftime,
            )
        except Exception as error:  # noqa: BLE001  A template can raise anything.
            raise BrokenModelError(
                f"the chat template failed ({error}); write the turns yourself, with --no-template"
            ) from None
        return text


def read_conventions(path: Path) -> Conventions | None:
    """From a bundle, a tokenizer's file or its folder. None for a bundle that has no tokenizer."""
    if located := bundles.locate(path):
        with bundles.open_bundle(located[0]) as bundle:
            return _from_bundle(bundle)
    if path.is_dir():
        files = (path / name for name in ("tokenizer.json", "tokenizer.model"))
        path = next(filter(Path.is_file, files), path / "tokenizer.json")
    return _beside(path.parent, _vocabulary(read_file(path)))


def _vocabulary(content: bytes) -> Vocabulary:
    is_json = content[:64].lstrip(b"\xef\xbb\xbf \t\r").startswith(b"{")
    return HuggingFaceVocabulary(content) if is_json else SentencePieceVocabulary(content)


def _beside(folder: Path, vocabulary: Vocabulary) -> Conventions:
    """What Hugging Face keeps in the files next to a tokenizer."""

    def settings(name: str) -> dict[str, Any]:
        try:
            return dict(json.loads(read_file(folder / name))) if (folder / name).is_file() else {}
        except (ValueError, TypeError) as error:
            raise InputError(f"{str(folder / name)!r} is not a JSON object: {error}") from None

    def tokens(*entries: Any) -> list[int | str]:
        listed = (each for entry in entries for each in (entry if type(entry) is list else [entry]))
        named = (each.get("content") if isinstance(each, dict) else each for each in listed)
        return [each for each in named if isinstance(each, int | str)]

    config, generation = settings("tokenizer_config.json"), settings("generation_config.json")
    template = config.get("chat_template") or ""
    if isinstance(template, list):
        named = (each for each in template if isinstance(each, dict))
        template = next(
            (each.get("template") for each in named if each.get("name") == "default"), ""
        )
    if (own_file := folder / "chat_template.jinja").is_file():
        template = read_file(own_file).decode("utf-8-sig", "replace")
    start = next(iter(tokens(config.get("bos_token"))), None)
    stops = tokens(config.get("eos_token"), generation.get("eos_token_id"))
    return Conventions(vocabulary, start, stops, str(template))


def _from_bundle(bundle: bundles.Bundle) -> Conventions | None:
    tokenizers = bundle.of_kind(bundles.SENTENCEPIECE, bundles.HUGGING_FACE)
    if not tokenizers:
        return None
    content = tokenizers[0].read()
    if tokenizers[0].kind == bundles.HUGGING_FACE:
        try:  # Its size comes first.
            content = zlib.decompressobj().decompress(content[8:], _LARGEST_TOKENIZER)
        except zlib.error as error:
            raise BrokenModelError(f"the bundle's tokenizer is damaged: {error}") from None
    vocabulary = _vocabulary(content)
    for part in bundle.of_kind(bundles.LITERT_LM_SETTINGS):
        return _litert_lm(vocabulary, _parsed("LlmMetadata", part.read()))
    for part in bundle.of_kind(bundles.MEDIAPIPE_SETTINGS):
        return _mediapipe(vocabulary, _parsed("LlmParameters", part.read()))
    return Conventions(vocabulary)


def _litert_lm(vocabulary: Vocabulary, metadata: Any) -> Conventions:
    def token(given: Any) -> int | str:
        numbers = [number for number in given.ids.numbers if number >= 0]
        return numbers[0] if len(numbers) == 1 else _text(given.text) or vocabulary.decode(numbers)

    user, model = metadata.turns.user, metadata.turns.model
    stops = sorted(map(token, metadata.stops), key=lambda stop: isinstance(stop, str))
    affixes = _text(user.prefix), _text(user.suffix, model.prefix)
    start = next(map(token, metadata.starts), None)
    return Conventions(vocabulary, start, stops, _text(metadata.template), affixes)


def _mediapipe(vocabulary: Vocabulary, parameters: Any) -> Conventions:
    whole, user, model = parameters.whole, parameters.turns.user, parameters.turns.model
    prefix = _text(user.prefix) or _text(whole.session, whole.prefix)
    suffix = _text(user.suffix, model.prefix) or _text(whole.suffix)
    start = _text(parameters.start) or next((n for n in parameters.start_ids if n >= 0), None)
    return Conventions(vocabulary, start, [*map(_text, parameters.stops)], affixes=(prefix, suffix))


def _parsed(message: str, content: bytes) -> Any:
    from google.protobuf.message import DecodeError

    with reworded((DecodeError,), BrokenModelError, "the bundle's settings are damaged"):
        return message_classes(_MESSAGES)[message].FromString(content)


def _text(*parts: bytes) -> str:
    return b"".join(parts).decode(errors="replace")
