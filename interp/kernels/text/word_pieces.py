"""Whitespace and WordPiece tokenizers: those of tensorflow-text, with BERT's normaliser."""

import unicodedata
from collections.abc import Callable
from typing import Literal

import numpy as np

from interp.errors import InputError
from interp.graph import Array
from interp.kernels.select_tf.declaring import (
    Data,
    Handle,
    Indices,
    Job,
    Strings,
    number,
    select_tf,
)
from interp.kernels.select_tf.ragged import ragged_rows, row_lengths, rows_of, splits_of
from interp.kernels.stateful.hash_tables import Table
from interp.kernels.text.characters import (
    MALFORMED,
    Piece,
    characters,
    is_white_space,
    offsets,
    runs_between,
    strings,
)
from interp.kernels.text.stored_tables import Stored, StoredVocabulary

_ASCII_MARKS = frozenset(b"!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~")
_IDEOGRAPHS = [(0x3400, 0x4DBF), (0x4E00, 0x9FFF), (0xF900, 0xFAFF), (0x20000, 0x2A6DF)]
_IDEOGRAPHS += [(0x2A700, 0x2CEAF), (0x2F800, 0x2FA1F)]


@select_tf("TFText>WhitespaceTokenizeWithOffsetsV2")
def split_at_white_space(job: Job, input_values: Strings, config: Strings) -> list[Array]:
    """`config` has a bit for each code point, which is set for white space."""
    bits = number("input_config", config)

    def is_gap(code: int) -> bool:
        return 0 <= code < 8 * len(bits) and bool(bits[code >> 3] >> (code & 7) & 1)

    def words(text: bytes) -> list[tuple[int, int]]:
        letters = characters(job, text)
        # In TensorFlow, and so in training, a word takes all but the last byte of a wide space.
        reach = {letter.start: letter.end - 1 for letter in letters}
        return [(a, reach.get(b, b)) for a, b in runs_between(letters, is_gap, lambda _: False)]

    texts = input_values.ravel().tolist()
    rows = [words(text) for text in texts]
    tokens = [[text[a:b] for a, b in row] for text, row in zip(texts, rows, strict=True)]
    return [*ragged_rows(tokens), *offsets(rows)]


@select_tf("WhitespaceTokenizeWithOffsets")
def split_code_points(job: Job, input_values: Indices, input_splits: Indices) -> list[Array]:
    job.hold(0, 2 * input_values.size + input_splits.size)
    texts = rows_of(input_values, input_splits)
    letters = ((Piece(code, at, at + 1) for at, code in enumerate(text)) for text in texts)
    rows = [runs_between(text, is_white_space, lambda _: False) for text in letters]
    words = [text[a:b] for text, row in zip(texts, rows, strict=True) for a, b in row]
    return [*ragged_rows(words, np.int64), *offsets(rows), splits_of([len(row) for row in rows])]


def _stands_alone(code: int) -> bool:
    """Whether BERT makes it a word by itself: punctuation, or a Chinese character."""
    if code < 0x80:
        return code in _ASCII_MARKS
    is_ideograph = any(first <= code <= last for first, last in _IDEOGRAPHS)
    return is_ideograph or unicodedata.category(chr(code)).startswith("P")


def _greedily(start: int, end: int, longest: Callable[[int], Piece | None]) -> list[Piece] | None:
    """WordPiece: take the longest known piece, and go on from there. None if that gets stuck."""
    pieces = []
    while start < end:
        if (piece := longest(start)) is None:
            return None
        pieces.append(piece)
        start = piece.end
    return pieces


@select_tf("FastWordpieceTokenizeWithOffsets")
def fast_word_pieces(job: Job, input_values: Strings, wp_model: Stored) -> list[Array]:
    model = StoredVocabulary(job, wp_model)
    trie, suffix_root, most_bytes = model.trie(0), model.number(3, "Uint32"), model.number(4)
    suffix_mark, unknown_text, unknown = model.text(5), model.text(6), model.number(7)
    splits_words = model.number(10, "Bool")

    def pieces_of(text: bytes, start: int, end: int) -> list[tuple[bytes, int, int, int]]:
        def longest(at: int) -> Piece | None:
            found = trie.matches(text, at, end, suffix_root if at > start else 0)
            return Piece(found[-1][0] >> 8 & 0x3FFFFF, at, found[-1][1]) if found else None

        pieces = _greedily(start, end, longest) if end - start <= most_bytes else None
        listed = []
        for code, first, last in [Piece(unknown, start, end)] if pieces is None else pieces:
            job.hold(len(suffix_mark) + len(unknown_text), 2)
            spelled = unknown_text if code == unknown else text[first:last]
            listed.append((suffix_mark * (first > start) + spelled, code, first, last))
        return listed

    rows = []
    for text in input_values.flat:
        words = [(0, len(text))]
        if splits_words:
            words = runs_between(characters(job, text), is_white_space, _stands_alone)
        rows.append([piece for word in words for piece in pieces_of(text, *word)])
    spellings, splits = ragged_rows([[piece[0] for piece in row] for row in rows])
    codes = np.array([piece[1] for row in rows for piece in row], np.int64)
    return [spellings, codes, splits, *offsets(rows)]


@select_tf("TFText>FastWordpieceDetokenize")
def join_word_pieces(job: Job, values: Indices, row_splits: Indices, wp_model: Stored) -> Array:
    model = StoredVocabulary(job, wp_model)
    if not model.number(11, "Bool"):
        raise InputError("its vocabulary was made without support_detokenization")
    suffix_mark, is_suffix = model.text(5), model.vector(13, "Bool")

    def spelled(place: int, code: int) -> bytes:
        text = model.listed_text(12, code)
        if is_suffix[code]:
            return text if place else suffix_mark + text
        return b" " + text if place else text

    job.hold(len(suffix_mark) * row_splits.size, row_splits.size + values.size)
    rows = rows_of(values, row_splits)
    return strings(b"".join(spelled(*token) for token in enumerate(row)) for row in rows)


@select_tf("WordpieceTokenizeWithOffsets")
def word_pieces(
    job: Job,
    input_values: Strings,
    vocab_lookup_table: Handle,
    *,
    suffix_indicator: bytes,
    max_bytes_per_word: int,
    max_chars_per_token: int = 0,
    use_unknown_token: bool,
    unknown_token: bytes,
    split_unknown_characters: bool = False,
    output_row_partition_type: Literal["row_lengths", "row_splits"] = "row_lengths",
) -> list[Array]:
    table = job.context.resources.get(number("vocab_lookup_table", vocab_lookup_table))
    if not isinstance(table, Table):
        raise InputError("vocab_lookup_table is not the handle of a hash table")
    known = table.entries

    def pieces_of(word: bytes) -> list[tuple[bytes, int, int]]:
        ends = [letter.end for letter in characters(job, word)]

        def longest(start: int) -> Piece | None:
            mark = suffix_indicator * (start > 0)
            stops = [end for end in ends if end > start][: max(max_chars_per_token, 0) or None]
            job.spend(len(ends) * (2_000 + 10 * (len(mark) + len(word))))
            for stop in reversed(stops):
                if known.get(mark + word[start:stop], -1) != -1:
                    return Piece(0, start, stop)
            return Piece(MALFORMED, start, stops[0]) if split_unknown_characters else None

        if len(word) > max_bytes_per_word:  # Its end is then the unknown token's, oddly.
            stand_in = unknown_token if use_unknown_token else word
            return [(stand_in, 0, len(stand_in))]
        pieces, listed = _greedily(0, len(word), longest), []
        for code, start, end in [Piece(MALFORMED, 0, len(word))] if pieces is None else pieces:
            job.hold(len(suffix_indicator) + len(unknown_token), 2)
            spelled = unknown_token if code == MALFORMED and use_unknown_token else word[start:end]
            listed.append((suffix_indicator * (start > 0) + spelled, start, end))
        return listed

    rows = [pieces_of(word) for word in input_values.flat]
    values, splits = ragged_rows([[piece[0] for piece in row] for row in rows])
    partition = splits if output_row_partition_type == "row_splits" else np.diff(splits)
    return [values, partition, *offsets(rows)]


@select_tf("FastBertNormalize")
def normalize_for_bert(
    job: Job, input_values: Strings, normalizer: Stored, *, get_offsets: bool = False
) -> list[Array]:
    """The trie gives a changed character's place and length in a pool of replacements."""
    model = StoredVocabulary(job, normalizer)
    trie, for_zero, pool = model.trie(1), model.number(2), model.text(3)
    texts, sources = [], []
    for text in input_values.flat:
        parts, starts = [], []
        for code, start, end in characters(job, text):
            entries = (value for value, stop in trie.matches(text, start, end) if stop == end)
            entry = next(entries, 0) if code else for_zero
            if entry >> 30 & 1:
                place = entry >> 6 & 0xFFFFFF
                parts.append(pool[place : place + (entry & 63)])
                job.hold(16 * len(parts[-1]))
                starts += [start] * len(parts[-1])
            else:
                parts.append(text[start:end])
                starts += range(start, end)
        texts.append(b"".join(parts))
        sources.append([*starts, len(text)] if get_offsets else [])
    return [strings(texts, input_values.shape), *ragged_rows(sources, np.int64)]


def _shares(limit: int, lengths: list[int]) -> list[int]:
    """How many each segment keeps, when they take turns until `limit` are taken."""
    shares, left = [0] * len(lengths), max(limit, 0)
    while left and (wanting := [k for k, share in enumerate(shares) if share < lengths[k]]):
        turns = max(min(left // len(wanting), *(lengths[k] - shares[k] for k in wanting)), 1)
        for k in wanting[:left]:
            shares[k] += turns
            left -= turns
    return shares


@select_tf("TFText>RoundRobinGenerateMasks")
def trim_masks(job: Job, max_sequence_length: Indices, *values_then_splits: Data) -> list[Array]:
    count = len(values_then_splits) // 2
    values, splits = values_then_splits[:count], values_then_splits[count:]
    lengths = np.stack([row_lengths(s, len(v)) for v, s in zip(values, splits, strict=True)], 1)
    job.steps(10 * count * lengths.size)
    limit = number("max_sequence_length", max_sequence_length)
    kept = np.array([_shares(limit, row) for row in lengths.tolist()], np.int64).reshape(-1, count)
    return [
        np.arange(edges[-1]) < np.repeat(edges[:-1] + kept[:, k], lengths[:, k])
        for k, edges in enumerate(splits)
    ]


@select_tf("TFText>RoundRobinTrim")
def trim(job: Job, max_sequence_length: Indices, *values_then_splits: Data) -> list[Array]:
    masks = trim_masks(job, max_sequence_length, *values_then_splits)
    values = [each[mask] for each, mask in zip(values_then_splits, masks, strict=False)]
    edges = values_then_splits[len(masks) :]
    return values + [splits_of(mask)[own] for mask, own in zip(masks, edges, strict=True)]
