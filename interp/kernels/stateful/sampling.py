"""Random operators. Each node has a stream of its own, which goes on from invoke to invoke."""

from math import prod

import numpy as np

from interp.arithmetic.random_bits import counters, philox, threefry
from interp.errors import InputError
from interp.frozen import frozen
from interp.graph import Array, DType, Shape, Tensor
from interp.kernels.checks import require_rank, require_same_type, require_type, single_value
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Context, EffectStep, Effort, Step

_SCRATCH_PER_WORD = 40
_WORK_PER_WORD = 400


@frozen
class RandomStream:
    key: tuple[str, int, int]  # Under which the interpreter keeps the stream's position.
    seed: int
    seed2: int

    @classmethod
    def of(cls, setup: Setup) -> "RandomStream":
        # The official runtime keeps 32 bits of each seed.
        seeds = [(setup.option(name) + 2**31) % 2**32 - 2**31 for name in ("seed", "seed2")]
        subgraph, position = setup.place
        # An unseeded node is seeded from its place, so that runs can be repeated.
        return cls(
            ("random", subgraph, position), *(seeds if any(seeds) else (subgraph, ~position))
        )

    def words(self, context: Context, count: int, advance: int | None = None) -> Array:
        """The next `count` words. The stream moves by `advance` blocks of four, or past them."""
        blocks, start = -(-count // 4), context.resources.get(self.key, 0)
        context.resources[self.key] = start + (blocks if advance is None else advance)
        return philox(self.seed, counters(start, blocks), self.seed2).reshape(-1)[:count]


def _drawing(words: int) -> Effort:
    return Effort(work=_WORK_PER_WORD * words, scratch=_SCRATCH_PER_WORD * words)


def _unit_floats(words: Array) -> Array:
    return (words & 0x7FFFFF).astype(np.float32) * np.float32(2**-23)


class RandomFill(EffectStep):
    stream: RandomStream
    normal: bool

    def shape(self, context: Context, shape: Array) -> Shape:
        require_rank("shape", shape, 1)
        return tuple(shape.tolist())

    def effort(self, shape: Array) -> Effort:
        return _drawing(prod(shape.tolist()))

    def run(self, context: Context, shape: Array) -> Array:
        count = prod(shape.tolist())
        values = _unit_floats(self.stream.words(context, count + count % 2))
        if self.normal:  # The Box-Muller transform, on each pair.
            radius = np.sqrt(-2 * np.log(np.maximum(values[0::2], np.float32(1e-7))))
            angle = (2 * np.pi * values[1::2].astype(np.float64)).astype(np.float32)
            values = np.stack([radius * np.sin(angle), radius * np.cos(angle)], axis=1).reshape(-1)
        return values[:count].reshape(shape.tolist())


_SHAPE = Operand("shape", {DType.INT32, DType.INT64}, decides_shape=True)


@operator("RANDOM_UNIFORM", _SHAPE, gives={DType.FLOAT32})
@operator("RANDOM_STANDARD_NORMAL", _SHAPE, gives={DType.FLOAT32})
def random_fill(setup: Setup, shape: Tensor) -> Step:
    return RandomFill(RandomStream.of(setup), normal=setup.node.op == "RANDOM_STANDARD_NORMAL")


class Multinomial(EffectStep):
    """Draws classes from each row of logits. One whose logit is not finite is never drawn."""

    stream: RandomStream

    def shape(self, context: Context, logits: Array, num_samples: Array) -> Shape:
        require_rank("logits", logits, 2)
        if not logits.shape[1]:
            raise InputError("logits has no classes to draw from")
        return (len(logits), int(single_value("num_samples", num_samples)))

    def effort(self, logits: Array, num_samples: Array) -> Effort:
        words = 2 * len(logits) * int(num_samples.item())
        work = _WORK_PER_WORD * (words + 20 * len(logits))
        return Effort(work=work, scratch=_SCRATCH_PER_WORD * words + 32 * logits.size)

    def run(self, context: Context, logits: Array, num_samples: Array) -> Array:
        rows, samples = len(logits), num_samples.item()
        # TensorFlow reserves 512 blocks for each sample, with samples counted in fours.
        reserved = 512 * rows * (samples + -samples % 4)
        words = self.stream.words(context, 2 * rows * samples, reserved).astype(np.int64)
        draws = ((words[0::2] & 0xFFFFF) << 32 | words[1::2]).reshape(rows, samples) * 2.0**-52
        finite = np.where(np.isfinite(logits), logits.astype(np.float64), -np.inf)
        totals = np.nan_to_num(np.exp(finite - finite.max(axis=1, keepdims=True))).cumsum(axis=1)
        classes = np.empty(draws.shape, np.int64)
        for row, total in enumerate(totals):
            classes[row] = total.searchsorted(draws[row] * total[-1], side="right")
        return classes


@operator(
    "MULTINOMIAL",
    Operand("logits", {DType.FLOAT32}),
    Operand("num_samples", {DType.INT32}, decides_shape=True),
    gives={DType.INT32, DType.INT64},
)
def multinomial(setup: Setup, logits: Tensor, num_samples: Tensor) -> Step:
    return Multinomial(RandomStream.of(setup))


class RngBitGenerator(Step):
    """From the state [key, counter, optional upper counter] to the next state and random bits."""

    use_threefry: bool
    output_shape: Shape
    dtype: DType

    @property
    def words(self) -> int:
        return prod(self.output_shape) * self.dtype.bits // 32

    def shape(self, state: Array) -> list[Shape]:
        if state.shape != (2,) and (self.use_threefry or state.shape != (3,)):
            raise InputError(f"initial_state has shape {list(state.shape)}, but needs [2]")
        return [state.shape, self.output_shape]

    def effort(self, state: Array) -> Effort:
        return _drawing(self.words)

    def run(self, state: Array) -> list[Array]:
        key, first, *upper = state.tolist()
        used = counters(first, -(-self.words // (2 if self.use_threefry else 4)))
        blocks = threefry(key, used) if self.use_threefry else philox(key, used, [*upper, key][0])
        bits = blocks.reshape(-1)[: self.words].view(self.dtype.numpy)
        following = np.array([key, (first + used.size) % 2**64, *upper], np.uint64)
        return [following, bits.reshape(self.output_shape)]


@operator("STABLEHLO_RNG_BIT_GENERATOR", Operand("initial_state", {DType.UINT64}), outputs=2)
def rng_bit_generator(setup: Setup, state: Tensor) -> Step:
    following, bits = setup.outputs
    require_same_type(state, following)
    require_type("the bits output", bits, {DType.INT32, DType.INT64, DType.UINT32, DType.UINT64})
    return RngBitGenerator(setup.option("algorithm") == "THREEFRY", bits.shape, bits.dtype)
