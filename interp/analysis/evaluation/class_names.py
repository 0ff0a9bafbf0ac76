"""Matches the classes that people write to a model's class numbers."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from interp.errors import InputError
from interp.pipeline.numerals import parse_number, possible_marks
from interp.pipeline.reprs import some

_SHOWN = 12
_WORDNET_ID = re.compile(r"(n\d{8})\s+(.*)")


def _plain(name: str) -> str:
    """Folder names often differ from labels in case, accents' encoding and separators."""
    return " ".join(
        re.split(r"[\s_]+|\b-\b", unicodedata.normalize("NFKC", name).casefold())
    ).strip()


def _aliases(name: str) -> list[str]:
    """ImageNet's labels run: n01440764 tench, Tinca tinca."""
    parts = ",".join(match.groups()) if (match := _WORDNET_ID.fullmatch(name)) else name
    return [_plain(part) for part in parts.split(",")]


class ClassNames:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._exact: dict[str, list[int]] = defaultdict(list)
        self._loose: dict[str, list[int]] = defaultdict(list)
        self._aliases: dict[str, list[int]] = defaultdict(list)
        for index, name in enumerate(names):
            self._exact[name].append(index)
            self._loose[_plain(name)].append(index)
            for alias in _aliases(name):
                self._aliases[alias].append(index)
        # Where the labels are themselves numbers, a number in a table is a label.
        self._by_value = defaultdict(list)
        if all(map(possible_marks, names)):
            for index, name in enumerate(names):
                self._by_value[_number(name)].append(index)

    def title(self, index: int) -> str:
        return (self.names[index] if 0 <= index < len(self.names) else "") or str(index)

    def find(self, text: str) -> Sequence[int]:
        """The classes that go by this name or number. A model's labels may repeat a name."""
        if not text:
            return ()
        plain = _plain(text)
        if found := self._exact.get(text) or self._loose.get(plain) or self._aliases.get(plain):
            return found
        if (number := _number(text)) is None:
            return ()
        if self._by_value:
            return self._by_value.get(number, ())
        return [int(number)] if abs(number) < 2**31 and number == int(number) else ()

    def require(self, text: str) -> Sequence[int]:
        if found := self.find(text):
            return found
        if not text:
            raise InputError("the truth is empty; fill it in")
        if not self.names:
            raise InputError(
                f"the truth {text[:60]!r} is not a number; if it is a class, give the model's "
                "class names, in its order, with --labels"
            )
        shown = some(self.names, _SHOWN)
        raise InputError(f"the truth {text[:60]!r} is none of the model's labels: {shown}")


def _number(text: str) -> float | None:
    return parse_number(text, max(marks)) if (marks := possible_marks(text)) else None
