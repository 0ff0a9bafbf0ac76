"""What the text operators share. A string is bytes, which may not be good UTF-8."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from interp.graph import Array
from interp.kernels.select_tf.declaring import Job, Outcome
from interp.kernels.select_tf.ragged import ragged_rows

MALFORMED = -1

# One character, or as much of one as is well formed, or any other byte.
_CHARACTER = re.compile(
    rb"[\xc2-\xdf][\x80-\xbf]"
    rb"|(?:\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|[\xe1-\xec\xee\xef][\x80-\xbf])[\x80-\xbf]?"
    rb"|(?:\xf0[\x90-\xbf]|\xf4[\x80-\x8f]|[\xf1-\xf3][\x80-\xbf])[\x80-\xbf]{0,2}|.",
    re.DOTALL,
)


class Piece(NamedTuple):
    """A character or a token: its number, and the bytes of the text that it stands for."""

    code: int
    start: int
    end: int


def characters(job: Job, text: bytes) -> list[Piece]:
    job.hold(0, len(text))
    job.steps(10 + 3 * len(text))
    found = (
        (match[0].decode(errors="ignore"), match.span()) for match in _CHARACTER.finditer(text)
    )
    return [Piece(ord(letter) if letter else MALFORMED, *span) for letter, span in found]


def runs_between(
    letters: Iterable[Piece], is_gap: Callable[[int], bool], stands_alone: Callable[[int], bool]
) -> list[tuple[int, int]]:
    """Where each word starts and ends."""
    spans: list[tuple[int, int]] = []
    is_open = False
    for code, start, end in letters:
        if is_gap(code):
            is_open = False
            continue
        is_alone = stands_alone(code)
        spans.append((spans.pop()[0] if is_open and not is_alone else start, end))
        is_open = not is_alone
    return spans


def is_white_space(code: int) -> bool:
    """Unicode's property, to which Python adds four separators."""
    return code != MALFORMED and chr(code).isspace() and not 0x1C <= code <= 0x1F


def strings(texts: Iterable[Any], shape: Sequence[int] = (-1,)) -> Array:
    return np.fromiter(texts, object).reshape(shape)


def each(function: Callable[..., Any], *operands: Array, dtype: Any = object) -> Outcome:
    """Applies a function to the elements, which broadcast."""
    spread = np.broadcast_arrays(*operands)
    shape = spread[0].shape

    def compute() -> Array:
        results = map(function, *(operand.ravel().tolist() for operand in spread))
        return np.fromiter(results, dtype).reshape(shape)

    return Outcome(shape, compute, 10_000 * spread[0].size, 128 * spread[0].size)


def offsets(spans: Sequence[Sequence[Sequence[Any]]]) -> list[Array]:
    """The starts and the ends of every row's tokens, which are the last two items of each."""
    return [
        ragged_rows([[span[k] for span in row] for row in spans], np.int64)[0] for k in (-2, -1)
    ]
