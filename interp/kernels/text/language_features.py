"""The two operators of MediaPipe's language detector."""

import numpy as np

from interp.arithmetic.string_hashes import murmur64
from interp.graph import Array
from interp.kernels.checks import require_positive, require_rank, require_shape
from interp.kernels.movement.base import require_within
from interp.kernels.select_tf.attributes import Ints
from interp.kernels.select_tf.declaring import (
    Floats,
    Indices,
    Integers,
    Job,
    Outcome,
    Strings,
    custom_operator,
    number,
)


@custom_operator("NGramHash")
def hash_ngrams(
    job: Job,
    input: Strings,
    *,
    seed: int = 0,
    ngram_lengths: Ints,
    vocab_sizes: Ints,
    max_splits: int = 128,
    lowercase_input: bool = True,
) -> Array:
    """For each length, a number from 1 for the run of that many characters at each position."""
    require_positive(
        max_splits=max_splits, vocab_sizes=min(vocab_sizes), lengths=min(ngram_lengths)
    )
    given = number("input", input)
    text = given[: 4 * max_splits].decode(errors="surrogateescape")[: max(max_splits - 2, 0)]
    job.hold(0, len(text))
    if lowercase_input:  # Letter by letter, and cut to the old number of bytes.
        lowered = "".join(letter.lower()[0] if letter.isalpha() else letter for letter in text)
        cut = lowered.encode(errors="surrogateescape")[: len(given)]
        text = cut.decode(errors="surrogateescape")
    tokens = [b"^", *(letter.encode() if letter.isalpha() else b" " for letter in text), b"$"]
    rows = []
    for length, size in zip(ngram_lengths, vocab_sizes, strict=True):
        job.hold(0, len(tokens) * (3 + min(length, len(tokens))))
        grams = (b"".join(tokens[start : start + length]) for start in range(len(tokens)))
        rows.append([murmur64(gram, seed) % size + 1 for gram in grams])
    return np.array([rows], np.int64)


@custom_operator("KmeansEmbeddingLookup")
def mean_embedding(tokens: Indices, encodings: Integers, codebook: Floats) -> Outcome:
    """The mean over the tokens before the first 0. Each one's embedding is rows of the codebook."""
    require_shape("tokens", tokens, 1, tokens.size)
    require_rank("encodings", encodings, 2)
    require_rank("codebook", codebook, 2)
    width = encodings.shape[1] * codebook.shape[1]

    def compute() -> Array:
        used = tokens[np.logical_and.accumulate(tokens != 0, axis=1)]
        require_within("tokens", used, len(encodings))
        require_within("encodings", encodings[used], len(codebook))
        return np.asarray(
            codebook[encodings[used]].sum(axis=0).reshape(1, width) / max(used.size, 1)
        )

    size = tokens.size * (width + encodings.shape[1])
    return Outcome((1, width), compute, 20 * size, 8 * size)
