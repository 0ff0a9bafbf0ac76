"""Regular expressions. They run on RE2, as in TensorFlow, so that no pattern can backtrack."""

import re
from collections.abc import Iterator
from functools import lru_cache
from time import thread_time_ns
from typing import Any

from interp.errors import InputError
from interp.extras import from_extra
from interp.graph import Array
from interp.kernels.select_tf.declaring import Job, Outcome, Strings, number, select_tf
from interp.kernels.select_tf.ragged import ragged_rows
from interp.kernels.text.characters import each, offsets

_WORK_PER_NANOSECOND = 10
_ESCAPE = re.compile(rb"\\(.?)", re.DOTALL)
_ONE_CHARACTER = re.compile(rb"[\xc2-\xf4][\x80-\xbf]{1,3}|.|", re.DOTALL)


@lru_cache(maxsize=32)
def _compiled(pattern: bytes) -> Any:
    re2 = from_extra("text", "re2")
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise InputError(f"its pattern is not a regular expression: {error!s:.200}") from None


class _Pattern:
    """One search is bounded beforehand. Repeated ones may each scan the rest, so they are timed."""

    def __init__(self, job: Job, pattern: bytes, text: bytes) -> None:
        self.job, self.text, self.clock = job, text, thread_time_ns()
        job.hold(0, len(pattern) // 16)
        self.regex = _compiled(pattern)
        job.spend(len(text) * self.regex.programsize * (50 + self.regex.groups))

    def _charge(self) -> None:
        before, self.clock = self.clock, thread_time_ns()
        self.job.spend(_WORK_PER_NANOSECOND * (self.clock - before))

    def matches_all(self) -> bool:
        found = self.regex.fullmatch(self.text)
        self._charge()
        return found is not None

    def matches(self) -> Iterator[Any]:
        """As RE2 replaces them: without an empty match just after another match."""
        position, last_end = 0, -1
        while position <= len(self.text):
            match = self.regex.search(self.text, position)
            self._charge()
            if match is None:
                return
            if match.end() == last_end:
                character = _ONE_CHARACTER.findall(self.text, position, position + 4)[0]
                position += max(len(character), 1)
            else:
                yield match
                position = last_end = match.end()


@select_tf("StaticRegexReplace")
def replace(
    job: Job, input: Strings, *, pattern: bytes, rewrite: bytes, replace_global: bool = True
) -> Outcome:
    _compiled(pattern)
    return _replaced(job, input, lambda: (pattern, rewrite), replace_global)


@select_tf("RegexReplace")
def replace_by_operands(
    job: Job, input: Strings, pattern: Strings, rewrite: Strings, *, replace_global: bool = True
) -> Outcome:
    return _replaced(
        job, input, lambda: (number("pattern", pattern), number("rewrite", rewrite)), replace_global
    )


def _replaced(job: Job, input: Array, settings: Any, everywhere: bool) -> Outcome:
    def replaced(text: bytes) -> bytes:
        pattern, rewrite = settings()
        search, parts, position = _Pattern(job, pattern, text), [], 0
        template = _ESCAPE.split(rewrite)  # Plain text and escaped characters in turn.
        if any(mark.isdigit() and int(mark) > search.regex.groups for mark in template[1::2]):
            return text
        for match in search.matches():
            job.hold(len(rewrite) + len(template) * len(match[0]), len(template))
            parts.append(text[position : match.start()])
            for place, part in enumerate(template):
                parts.append(match[int(part)] or b"" if place % 2 and part.isdigit() else part)
            position = match.end()
            if not everywhere:
                break
        return b"".join(parts) + text[position:]

    return each(replaced, input)


@select_tf("StaticRegexFullMatch")
def full_match(job: Job, input: Strings, *, pattern: bytes) -> Outcome:
    _compiled(pattern)
    return each(lambda text: _Pattern(job, pattern, text).matches_all(), input, dtype=bool)


@select_tf("RegexFullMatch")
def full_match_by_operand(job: Job, input: Strings, pattern: Strings) -> Outcome:
    return each(
        lambda text, own: _Pattern(job, own, text).matches_all(), input, pattern, dtype=bool
    )


@select_tf("RegexSplitWithOffsets")
def split(job: Job, input: Strings, delimiter: Strings, kept: Strings) -> list[Array]:
    """The delimiter is the pattern's first group. One that matches `kept` is a token too."""
    pattern = number("delim_regex_pattern", delimiter)
    keep = number("keep_delim_regex_pattern", kept)
    rows = []
    for text in input.flat:
        spans, position = [], 0
        for match in _Pattern(job, pattern, text).matches():
            job.hold(0, 4)
            spans.append((position, match.start(1)))
            if keep and _Pattern(job, keep, match[1] or b"").matches_all():
                spans.append(match.span(1))
            position = match.end()
        rows.append([(a, b) for a, b in (*spans, (position, len(text))) if a < b])
    tokens = [[text[a:b] for a, b in row] for text, row in zip(input.flat, rows, strict=True)]
    values, splits = ragged_rows(tokens)
    return [values, *offsets(rows), splits]
