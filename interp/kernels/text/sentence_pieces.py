"""SentencePiece tokenizers. The fast ones keep a unigram model in a form of their own."""

import re
from array import array
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from interp.errors import BrokenModelError, InputError, UnsupportedModelError
from interp.extras import from_extra
from interp.graph import Array, DType
from interp.kernels.select_tf.declaring import (
    Data,
    Flags,
    Handle,
    Indices,
    Job,
    Outcome,
    Strings,
    custom_operator,
    number,
    select_tf,
)
from interp.kernels.select_tf.ragged import ragged_rows, rows_of
from interp.kernels.text.characters import strings
from interp.kernels.text.stored_tables import Stored, StoredVocabulary

_SPACE_MARK = "\u2581".encode()
_SPACE, _SPACES = re.compile(rb"[ \t\r\n]"), re.compile(rb"[ \t\r\n]{2,}")


class _Unigrams:
    def __init__(self, job: Job, stored: Array) -> None:
        self.job, model = job, StoredVocabulary(job, stored)
        if model.number(0, "Int8"):
            raise UnsupportedModelError("its vocabulary is of an unknown version")
        self.first, self.last = model.number(1), model.number(2)
        self.unknown = model.number(3, default=-1)
        self.penalty, self.offset = model.number(4, "Float32"), model.number(5)
        self.pieces, self.scores = model.trie(6, in_table=True), model.vector(7, "Float32")
        self.trims, self.adds_space, self.marks_spaces = (
            model.number(k, "Bool") for k in (8, 9, 10)
        )
        self.rules, self.replacements = model.trie(11, in_table=True), model.text(12)

    def normalized(self, text: bytes) -> bytes:
        text, parts, position = b" " + text if text and self.adds_space else text, [], 0
        while position < len(text):
            part, end = text[position : position + 1], position + 1
            if found := self.rules.matches(text, position, len(text)):
                place, end = found[-1]
                part = self.replacements[place : self.replacements.index(0, place)]
            self.job.hold(4 * len(part), len(part))
            parts.append(part)
            position = end
        text = b"".join(parts)
        if self.trims:
            text = _SPACES.sub(b" ", text)
            text = text[:-1] if _SPACE.match(text[-1:]) else text
        return _SPACE.sub(_SPACE_MARK, text) if self.marks_spaces else text

    def encoded(self, text: bytes) -> list[int]:
        """The likeliest way to cut the text (Viterbi). A run of unknown bytes is one token."""
        best = array("f", bytes(4 * len(text) + 8))  # The last is for rounding a sum to float32.
        arrivals: dict[int, tuple[int, int]] = {}  # By end: the last piece, and where it starts.
        for start in range(len(text)):
            if start and start not in arrivals:
                continue
            found = self.pieces.matches(text, start, len(text))
            moves = [(code, start, end, float(self.scores[code])) for code, end in found]
            if self.unknown >= 0:
                code, earlier = arrivals.get(start, (-1, 0))
                origin = earlier if code == self.unknown else start
                moves.insert(0, (self.unknown, origin, start + 1, self.penalty))
            for code, origin, end, score in moves:
                best[-1] = best[start] + score
                if end not in arrivals or best[end] < best[-1]:
                    best[end], arrivals[end] = best[-1], (code, origin)
        codes, position = [], len(text)
        while position in arrivals:
            code, position = arrivals[position]
            codes.append(code if code == self.unknown else code + self.offset)
        return codes[::-1]


def _framed(rows: list[list[Any]], first: Any, last: Any, *flags: Array) -> list[list[Any]]:
    add_bos, add_eos, reverse = (number("a flag", flag) for flag in flags)
    framed = [[first] * add_bos + row + [last] * add_eos for row in rows]
    return [row[::-1] for row in framed] if reverse else framed


@custom_operator("TFSentencepieceTokenizeOp")
@select_tf("TFText>FastSentencepieceTokenize")
def fast_tokenize(
    job: Job,
    sp_model: Stored,
    input: Strings,
    nbest_size: Data,  # The fast tokenizer never samples.
    alpha: Data,
    add_bos: Flags,
    add_eos: Flags,
    reverse: Flags,
) -> list[Array]:
    model = _Unigrams(job, sp_model)
    job.steps(30 * input.size)  # Even an empty string takes so many.
    rows = [model.encoded(model.normalized(text)) for text in input.flat]
    return ragged_rows(_framed(rows, model.first, model.last, add_bos, add_eos, reverse), np.int64)


@custom_operator("TFSentencepieceDetokenizeOp")
@select_tf("TFText>FastSentencepieceDetokenize")
def fast_detokenize(job: Job, sp_model: Stored, values: Indices, splits: Indices) -> Array:
    model = StoredVocabulary(job, sp_model)
    offset, prefix = model.number(1), b" " * model.number(5, "Bool")
    job.hold(0, values.size + splits.size)
    rows = (
        [model.listed_text(2, code - offset) for code in row] for row in rows_of(values, splits)
    )
    return strings(b"".join([*(p.removeprefix(prefix) for p in row[:1]), *row[1:]]) for row in rows)


class SerializedModel:
    """A handle that is plain data, so that it can be copied and pickled."""

    def __init__(self, content: bytes) -> None:
        self.content = content


@lru_cache(maxsize=8)
def _loaded(content: bytes) -> Any:
    processor = from_extra("text", "sentencepiece").SentencePieceProcessor()
    try:
        processor.LoadFromSerializedProto(content)
    except (RuntimeError, OSError) as error:
        raise BrokenModelError("its SentencePiece model is damaged") from error
    return processor


def _processor(handle: Array) -> Any:
    if not isinstance(model := number("sp_handle", handle), SerializedModel):
        raise InputError("sp_handle is not that of a SentencePiece model")
    return _loaded(model.content)


@select_tf("SentencepieceOp")
def open_model(
    job: Job,
    *,
    model: bytes,
    container: bytes = b"",
    shared_name: bytes = b"",
    use_node_name_sharing: bool = False,
) -> Outcome:
    _loaded(model)
    return Outcome((), lambda: np.array(SerializedModel(model), object))


@select_tf("SentencepieceVocabSizeOp")
def vocabulary_size(job: Job, sp_handle: Handle) -> Outcome:
    return Outcome((), lambda: _processor(sp_handle).GetPieceSize())


@select_tf("SentencepieceTokenizeOp")
def tokenize(
    job: Job,
    sp_handle: Handle,
    input: Strings,
    nbest_size: Indices,
    alpha: Data,
    add_bos: Flags,
    add_eos: Flags,
    reverse: Flags,
    *,
    return_nbest: Literal[False] = False,
) -> list[Array]:
    if not np.isin(nbest_size, (0, 1)).all():
        raise UnsupportedModelError("nbest_size asks for sampling, which is not implemented")
    processor = _processor(sp_handle)
    job.hold(0, sum(map(len, input.flat)))
    first, last = processor.bos_id(), processor.eos_id()
    if job.dtypes[0] is not DType.STRING:
        rows = [processor.encode(text) for text in input.flat]
        return ragged_rows(_framed(rows, first, last, add_bos, add_eos, reverse), np.int64)
    marks = (processor.id_to_piece(max(code, 0)) for code in (first, last))
    rows = [processor.encode(text, out_type=str) for text in input.flat]
    spelled = _framed(rows, next(marks), next(marks), add_bos, add_eos, reverse)
    return ragged_rows([[piece.encode() for piece in row] for row in spelled])


@select_tf("SentencepieceDetokenizeOp")
def detokenize(
    job: Job,
    sp_handle: Handle,
    values: Data,
    splits: Indices,
    add_bos: Flags,  # These two add only marks that decode to nothing.
    add_eos: Flags,
    reverse: Flags,
) -> Array:
    processor, order = _processor(sp_handle), -1 if number("reverse", reverse) else 1
    job.hold(0, 4 * values.size + 4 * splits.size)
    rows = [row[::order] for row in rows_of(values, splits)]
    if values.dtype == object:
        rows = [[piece.decode(errors="replace") for piece in row] for row in rows]
    return strings(processor.decode(row).encode() if row else b"" for row in rows)
