"""Strings: joining, splitting, case, hashing and numbers."""

import base64
import re
from collections.abc import Callable
from math import prod
from typing import Any, Literal, TypeAlias

import numpy as np

from interp.arithmetic.fingerprint import fingerprint64
from interp.arithmetic.string_hashes import murmur64, siphash24
from interp.errors import InputError
from interp.graph import Array
from interp.kernels.checks import require_positive, require_rank, require_shape
from interp.kernels.movement.base import integers, require_within
from interp.kernels.select_tf.attributes import Ints
from interp.kernels.select_tf.declaring import (
    NUMPY_CALL,
    Data,
    Indices,
    Job,
    Outcome,
    Sizes,
    Strings,
    number,
    select_tf,
)
from interp.kernels.select_tf.ragged import ragged_rows, rows_of, sparse_rows
from interp.kernels.text.characters import each, strings

Unit: TypeAlias = Literal["BYTE", "UTF8_CHAR"]

_LETTER = re.compile(rb".[\x80-\xbf]*", re.DOTALL)


def _case_operator(name: str, method: str) -> None:
    @select_tf(name)
    def kernel(job: Job, input: Strings, *, encoding: Literal["", "utf-8"] = "") -> Outcome:
        def changed(text: bytes) -> Any:
            if not encoding:
                return getattr(text, method)()
            return getattr(text.decode(errors="replace"), method)().encode()

        return each(changed, input)


_case_operator("StringLower", "lower")
_case_operator("StringUpper", "upper")


@select_tf("StringStrip")
def strip(job: Job, input: Strings) -> Outcome:
    return each(bytes.strip, input)


def _units(job: Job, text: bytes, unit: str) -> Any:
    job.hold(0, 0 if unit == "BYTE" else len(text))
    return text if unit == "BYTE" else _LETTER.findall(text)


@select_tf("StringLength")
def length(job: Job, input: Strings, *, unit: Unit = "BYTE") -> Outcome:
    return each(lambda text: len(_units(job, text, unit)), input, dtype=np.int64)


@select_tf("Substr")
def substring(
    job: Job, input: Strings, pos: Indices, length: Indices, *, unit: Unit = "BYTE"
) -> Outcome:
    def part(text: bytes, start: int, count: int) -> Any:
        job.hold(len(text))
        units = _units(job, text, unit)
        if not -len(units) <= start <= len(units):
            raise InputError(f"pos {start} is outside a string of length {len(units)}")
        if unit == "BYTE":
            return units[start:] if count < 0 else units[start:][:count]
        return b"".join(units[start:][: max(count, 0)])

    return each(part, input, pos, length)


def _joined(job: Job, separator: bytes, parts: Any) -> bytes:
    job.hold(sum(map(len, parts)) + len(separator) * len(parts), 1 + len(parts) // 16)
    return separator.join(parts)


@select_tf("StringJoin")
def join(job: Job, *inputs: Strings, separator: bytes = b"") -> Outcome:
    return each(lambda *parts: _joined(job, separator, parts), *inputs)


@select_tf("ReduceJoin")
def reduce_join(
    job: Job, inputs: Strings, axes: Sizes, *, keep_dims: bool = False, separator: bytes = b""
) -> Outcome:
    """The axis that is listed first changes fastest along a result."""
    joined = [range(inputs.ndim)[axis] for axis in integers("axes", axes.reshape(-1))][::-1]
    kept = [axis for axis in range(inputs.ndim) if axis not in joined]
    shape = tuple(
        size if axis in kept else 1
        for axis, size in enumerate(inputs.shape)
        if keep_dims or axis in kept
    )

    def compute() -> Array:
        width = prod(inputs.shape[axis] for axis in joined)
        rows = inputs.transpose(kept + joined).reshape(prod(shape), width)
        return strings((_joined(job, separator, row) for row in rows), shape)

    return Outcome(shape, compute)


@select_tf("UnsortedSegmentJoin")
def segment_join(
    job: Job, inputs: Strings, segment_ids: Indices, num_segments: Sizes, *, separator: bytes = b""
) -> Outcome:
    require_shape("segment_ids", segment_ids, *inputs.shape[: segment_ids.ndim])
    count, inner = number("num_segments", num_segments), inputs.shape[segment_ids.ndim :]

    def compute() -> Array:
        require_within("segment_ids", segment_ids, count)
        job.hold(0, count * prod(inner))
        parts: list[list[bytes]] = [[] for _ in range(count * prod(inner))]
        places = segment_ids.reshape(-1, 1).astype(np.int64) * prod(inner) + np.arange(prod(inner))
        for place, text in zip(places.flat, inputs.flat, strict=True):
            if text or parts[place]:  # No separator follows leading empty strings.
                parts[place].append(text)
        return strings((_joined(job, separator, texts) for texts in parts), (count, *inner))

    return Outcome((count, *inner), compute)


def _split(job: Job, input: Array, words_of: Callable[[bytes], list[bytes]]) -> list[Array]:
    require_rank("input", input, 1)
    job.hold(0, sum(map(len, input)) // 2)
    return sparse_rows([words_of(text) for text in input])


@select_tf("StringSplitV2")
def split(job: Job, input: Strings, sep: Strings, *, maxsplit: int = -1) -> list[Array]:
    separator, most = number("sep", sep) or None, maxsplit if maxsplit > 0 else -1
    return _split(job, input, lambda text: text.split(separator, most))


@select_tf("StringSplit")
def split_at_any(
    job: Job, input: Strings, delimiter: Strings, *, skip_empty: bool = True
) -> list[Array]:
    marks = bytes(set(number("delimiter", delimiter)))

    def words_of(text: bytes) -> list[bytes]:
        if not marks or not text:
            return [text[at : at + 1] for at in range(len(text))]
        words = re.split(b"[%s]" % re.escape(marks), text)
        return [word for word in words if word or not skip_empty]

    return _split(job, input, words_of)


@select_tf("StringNGrams")
def ngrams(
    job: Job,
    data: Strings,
    data_splits: Indices,
    *,
    separator: bytes,
    ngram_widths: Ints,
    left_pad: bytes,
    right_pad: bytes,
    pad_width: int,
    preserve_short_sequences: bool,
) -> list[Array]:
    require_rank("data", data, 1)
    require_positive(ngram_widths=min(ngram_widths, default=1))

    def grams(words: list[bytes], width: int, pad: int) -> list[bytes]:
        job.hold(16 * (len(words) + pad), 1)
        padded = [left_pad] * pad + words + [right_pad] * pad
        starts = range(len(padded) - width + 1)
        return [_joined(job, separator, padded[start : start + width]) for start in starts]

    rows = []
    for words in rows_of(data, data_splits):
        pads = [(n, n - 1 if pad_width < 0 else min(pad_width, n - 1)) for n in ngram_widths]
        found = [gram for width, pad in pads if data.size for gram in grams(words, width, pad)]
        if preserve_short_sequences and words and not found:
            found = grams(words, len(words) + 2 * pad_width, pad_width)
        rows.append(found)
    return ragged_rows(rows)


@select_tf("TFText>NgramsStringJoin")
def joined_windows(
    job: Job,
    values: Strings,
    *row_splits: Indices,
    width: int,
    axis: Literal[-1] = -1,
    string_separator: bytes = b" ",
) -> list[Array]:
    require_positive(width=width)
    job.hold(0, prod(values.shape[:-1]))
    lines = values.reshape(prod(values.shape[:-1]), values.shape[-1])
    rows = [
        [_joined(job, string_separator, row[at : at + width]) for at in range(len(row) - width + 1)]
        for row in (rows_of(values, row_splits[-1]) if row_splits else lines)
    ]
    grams, splits = ragged_rows(rows)
    if row_splits:
        return [grams, *row_splits[:-1], splits]
    return [grams.reshape(*values.shape[:-1], max(values.shape[-1] - width + 1, 0))]


@select_tf("StringToHashBucketFast")
def fingerprint_bucket(job: Job, input: Strings, *, num_buckets: int) -> Outcome:
    require_positive(num_buckets=num_buckets)

    def compute() -> Array:
        texts, buckets = input.ravel(), np.empty(input.size, np.int64)
        lengths = np.fromiter(map(len, texts), np.int64)
        for size in np.unique(lengths).tolist():
            job.spend(NUMPY_CALL * (20 + size // 4) + 20 * input.size)
            alike = lengths == size
            rows = np.frombuffer(b"".join(texts[alike]), np.uint8).reshape(alike.sum(), size)
            buckets[alike] = fingerprint64(rows) % np.uint64(num_buckets)
        return buckets.reshape(input.shape)

    return Outcome(input.shape, compute)


def _buckets(job: Job, input: Array, hashed: Callable[[bytes], int], count: int) -> Outcome:
    def bucket(text: bytes) -> int:
        job.steps(20 + len(text))
        return hashed(text) % count

    require_positive(num_buckets=count)
    return each(bucket, input, dtype=np.int64)


@select_tf("StringToHashBucket")
def murmur_bucket(job: Job, input: Strings, *, num_buckets: int) -> Outcome:
    return _buckets(job, input, lambda text: murmur64(text, 0xDECAFCAFFE), num_buckets)


@select_tf("StringToHashBucketStrong")
def keyed_bucket(job: Job, input: Strings, *, num_buckets: int, key: Ints) -> Outcome:
    return _buckets(job, input, lambda text: siphash24(text, key), num_buckets)


@select_tf("StringToNumber")
def to_number(job: Job, input: Strings) -> Outcome:
    dtype = job.dtypes[0]

    def parsed(text: bytes) -> Any:
        try:
            value = float(text) if dtype.numpy.kind == "f" else int(text)
        except ValueError:
            value = None
        fits = not isinstance(value, int) or dtype.range[0] <= value <= dtype.range[1]
        if value is None or b"_" in text or not fits:
            raise InputError(f"{text!r:.60} is not a number of type {dtype}")
        return value

    return each(parsed, input, dtype=dtype.numpy if dtype.bits else np.int64)


@select_tf("AsString")
def as_string(
    job: Job,
    input: Data,
    *,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: Literal["", " ", "+", "-", "0", "#"] = "",
) -> Outcome:
    kind = input.dtype.kind
    letter = "d" if kind in "iu" else "g" if shortest else "e" if scientific else "f"
    form = (
        f"%{fill}{width if width > 0 else ''}{f'.{precision}' * (precision >= 0)}{letter}".encode()
    )

    def written(value: Any) -> Any:
        job.hold(2 * (max(width, 0) + max(precision, 0)))
        if kind in "bO":
            return value.rjust(width) if kind == "O" else b"true" if value else b"false"
        return b"(%s,%s)" % (form % value.real, form % value.imag) if kind == "c" else form % value

    return each(written, input)


@select_tf("DecodeRaw")
def decode_raw(job: Job, input: Strings, *, little_endian: bool = True) -> Array:
    if len(lengths := set(map(len, input.flat))) > 1:
        raise InputError("its strings must all have one length")
    dtype = job.dtypes[0].numpy.newbyteorder("<" if little_endian else ">")
    values = np.frombuffer(b"".join(input.flat), dtype)
    return values.reshape(*input.shape, max(lengths, default=0) // dtype.itemsize)


@select_tf("EncodeBase64")
def encode_base64(job: Job, input: Strings, *, pad: bool = False) -> Outcome:
    return each(lambda text: base64.urlsafe_b64encode(text).rstrip(b"" if pad else b"="), input)


@select_tf("DecodeBase64")
def decode_base64(job: Job, input: Strings) -> Outcome:
    return each(lambda text: base64.b64decode(text + b"=" * (-len(text) % 4), b"-_", True), input)
