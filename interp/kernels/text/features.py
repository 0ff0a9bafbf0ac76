"""Operators that make features for text models without a vocabulary."""

from collections.abc import Iterator

import numpy as np

from interp.arithmetic.fingerprint import fingerprint64
from interp.errors import BrokenModelError, InputError
from interp.graph import Array, DType, Shape, Tensor, storage
from interp.kernels.checks import DATA, require_positive, require_rank, require_shape
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Context, EffectStep, Effort, Step

_STRING_OVERHEAD = 48  # Bytes that Python needs for a string, besides its characters.


class SkipGram(EffectStep):
    """The runs of `size` words, each at most `max_skip` words past the one before."""

    size: int
    max_skip: int
    include_shorter: bool

    keeps_state = False  # It needs the context only because its output can grow exponentially.

    def shape(self, context: Context, input: Array) -> None:
        if not input.size:
            raise InputError("input holds no string")

    def run(self, context: Context, input: Array) -> Array:
        words, grams, held = input.flat[0].split(), [], 0
        if len(words) < self.size:
            return np.empty(0, object)
        for turn, places in enumerate(self._runs(len(words))):
            context.checkpoint(turn)
            if self.include_shorter or len(places) == self.size:
                grams.append(b" ".join(words[place] for place in places))
                held += len(grams[-1]) + _STRING_OVERHEAD
                context.check_memory(held, "the size of the n-grams")
        return np.array(grams, object)

    def _runs(self, count: int) -> Iterator[list[int]]:
        """Every run of up to `size` places, each after all that extend it."""
        places: list[int] = []
        choices = [iter(range(count))]
        while choices:
            place = next(choices[-1], None)
            if place is not None:
                places.append(place)
                reach = place + 2 + self.max_skip if len(places) < self.size else 0
                choices.append(iter(range(place + 1, min(reach, count))))
                continue
            choices.pop()
            if places:
                yield places
                places.pop()


@operator("SKIP_GRAM", Operand("input", {DType.STRING}, like_output=True))
def skip_gram(setup: Setup, input: Tensor) -> Step:
    size = setup.option("ngram_size")
    require_positive(ngram_size=size)
    return SkipGram(size, setup.option("max_skip_size"), setup.option("include_all_ngrams", False))


class LshProjection(Step):
    """A bit for each seed: the sign of the weighted sum of the seeded hashes of the rows."""

    sparse: bool  # Whether each row of bits is read as a number, in a range of its own.
    dtype: DType

    def shape(self, seeds: Array, input: Array, weights: Array | None) -> Shape:
        require_rank("hash", seeds, 2)
        if seeds.shape[1] > 32:
            raise InputError(f"hash has {seeds.shape[1]} bits in a row, but may have at most 32")
        if not input.ndim or not len(input):
            raise InputError(f"input has shape {list(input.shape)}, but needs at least one row")
        if weights is not None:
            require_shape("weights", weights, len(input))
        return (len(seeds) if self.sparse else seeds.size,)

    def effort(self, seeds: Array, input: Array, weights: Array | None) -> Effort:
        each_seed = (2_000_000 + 1_000 * len(input)) * (1 + input.nbytes // len(input) // 64)
        return Effort(work=seeds.size * each_seed, scratch=3 * input.nbytes + 256 * len(input))

    def run(self, seeds: Array, input: Array, weights: Array | None) -> Array:
        # A row is an equal share of the stored bytes, even where those are a table of strings.
        stored = storage.encode(input, self.dtype)
        width = stored.size // len(input)
        messages = np.empty((len(input), 4 + width), np.uint8)
        messages[:, 4:] = stored[: len(input) * width].reshape(len(input), width)
        bits = np.empty(seeds.size, np.int64)
        for place, seed in enumerate(seeds.flatten().view(np.uint8).reshape(-1, 4)):
            messages[:, :4] = seed
            hashes = fingerprint64(messages).view(np.int64).astype(np.float64)
            bits[place] = (hashes if weights is None else hashes * weights).cumsum()[-1] > 0
        if not self.sparse:
            return bits
        rows, columns = seeds.shape
        numbers = bits.reshape(seeds.shape) @ (1 << np.arange(columns))[::-1]
        return np.asarray(numbers + (np.arange(rows) << columns % 32)).astype(np.int32)


@operator(
    "LSH_PROJECTION",
    Operand("hash", {DType.FLOAT32}),
    Operand("input", DATA),
    Operand("weights", {DType.FLOAT32}, optional=True),
    gives={DType.INT32},
)
def lsh_projection(setup: Setup, seeds: Tensor, input: Tensor, weights: Tensor | None) -> Step:
    kind = setup.option("type", "UNKNOWN")
    if kind == "UNKNOWN":
        raise BrokenModelError("the projection's type must be SPARSE or DENSE")
    return LshProjection(kind == "SPARSE", input.dtype)
