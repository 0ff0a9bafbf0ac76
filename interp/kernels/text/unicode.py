"""Unicode: code points, encodings and normal forms."""

import unicodedata
from typing import Literal, TypeAlias

import numpy as np

from interp.errors import InputError, UnsupportedModelError
from interp.frozen import frozen
from interp.graph import Array
from interp.kernels.checks import require_rank
from interp.kernels.select_tf.declaring import Indices, Job, Outcome, Strings, select_tf
from interp.kernels.select_tf.ragged import ragged_rows, rows_of
from interp.kernels.text.characters import MALFORMED, Piece, characters, each, offsets, strings

OnErrors: TypeAlias = Literal["strict", "replace", "ignore"]
Encoding: TypeAlias = Literal["UTF-8", "UTF-16-BE", "UTF-32-BE"]

# Unicode's default ignorable code points, which NFKC_Casefold removes.
_IGNORABLE = """
    AD 34F 61C 115F-1160 17B4-17B5 180B-180F 200B-200F 202A-202E 2060-206F 3164 FE00-FE0F FEFF FFA0
    FFF0-FFF8 1BCA0-1BCA3 1D173-1D17A E0000-E0FFF
"""
_BOUNDS = [[int(end, 16) for end in span.split("-")] for span in _IGNORABLE.split()]
_REMOVED = dict.fromkeys(code for ends in _BOUNDS for code in range(ends[0], ends[-1] + 1))


def _mended(code: int, is_bad: bool, errors: str, replacement: int) -> list[int]:
    if is_bad and errors == "strict":
        raise InputError("a string is not well formed, and errors is 'strict'")
    return [code] if not is_bad else [replacement] if errors == "replace" else []


@frozen
class _Decoding:
    input_encoding: str
    errors: OnErrors = "replace"
    replacement_char: int = 0xFFFD
    replace_control_characters: bool = False

    def __call__(self, job: Job, text: bytes) -> list[Piece]:
        encoding, mark = self.input_encoding, self.replacement_char
        if encoding.upper().replace("-", "") != "UTF8":
            raise UnsupportedModelError(f"input_encoding is {encoding!r:.40}, but must be UTF-8")
        return [
            Piece(mark if code < 0x20 and self.replace_control_characters else code, start, end)
            for given, start, end in characters(job, text)
            for code in _mended(given, given == MALFORMED, self.errors, mark)
        ]


@select_tf("UnicodeDecode UnicodeDecodeWithOffsets")
def decode(job: Job, input: Strings, *, decoded: _Decoding) -> list[Array]:
    rows = [decoded(job, text) for text in input.flat]
    codes, splits = ragged_rows([[piece.code for piece in row] for row in rows], np.int64)
    return [splits, codes, offsets(rows)[0]][: len(job.dtypes)]


@select_tf("UnicodeTranscode")
def recode(job: Job, input: Strings, *, decoded: _Decoding, output_encoding: Encoding) -> Outcome:
    def recoded(text: bytes) -> bytes:
        return "".join(chr(piece.code) for piece in decoded(job, text)).encode(output_encoding)

    return each(recoded, input)


@select_tf("UnicodeEncode")
def encode(
    job: Job,
    input_values: Indices,
    input_splits: Indices,
    *,
    output_encoding: Encoding,
    errors: OnErrors = "replace",
    replacement_char: int = 0xFFFD,
) -> Array:
    def letters(code: int) -> str:
        is_bad = not 0 <= code <= 0x10FFFF or 0xD800 <= code <= 0xDFFF
        return "".join(map(chr, _mended(code, is_bad, errors, replacement_char)))

    require_rank("input_values", input_values, 1)
    job.hold(0, 2 * input_values.size + input_splits.size)
    rows = rows_of(input_values, input_splits)
    return strings("".join(map(letters, row)).encode(output_encoding) for row in rows)


def _normal(job: Job, form: Literal["NFC", "NFD", "NFKC", "NFKD"], text: str) -> str:
    job.hold(72 * len(text), len(text))
    run = work = 0
    for letter in text:  # Sorting a run of combining marks takes the square of its length.
        run = run + 1 if unicodedata.category(letter) in ("Mn", "Mc", "Lm") else 0
        work += 200 * run
    job.spend(work)
    return unicodedata.normalize(form, text)


@select_tf("NormalizeUTF8")
def normalize(
    job: Job, input: Strings, *, normalization_form: Literal["NFC", "NFD", "NFKC", "NFKD"]
) -> Outcome:
    return each(
        lambda s: _normal(job, normalization_form, s.decode(errors="replace")).encode(), input
    )


@select_tf("CaseFoldUTF8")
def fold_case(job: Job, input: Strings) -> Outcome:
    def folded(text: bytes) -> bytes:
        plain = _normal(job, "NFKC", text.decode(errors="replace").translate(_REMOVED))
        return _normal(job, "NFKC", plain.casefold()).encode()

    return each(folded, input)
