"""SVDF: each filter remembers its last few responses to the input, and weighs them over time."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from interp.arithmetic.affine import Rescale
from interp.arithmetic.fixed_point import round_half_away
from interp.arithmetic.requantize import Rounding
from interp.errors import BrokenModelError
from interp.frozen import frozen
from interp.graph import Array, DType, Shape, Tensor
from interp.kernels.checks import require_positive, require_rank, require_shape
from interp.kernels.fused_activation import CLAMPS, UNBOUNDED, quantized_bounds
from interp.kernels.recurrent.layer import require_declared_shapes, require_separate
from interp.kernels.recurrent.linear import StackedDense, integer_dense, real_dense
from interp.kernels.recurrent.named_operands import BYTES, REALS, NamedOperand, Operands, Slots
from interp.kernels.recurrent.real import ACTIVATIONS, activation_of
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Effort, Step

_INTEGER_MEMORY = {DType.INT8, DType.INT16}


@frozen
class RealFilter:
    activation: str

    def __call__(self, svdf: "Svdf", memory: Array, operands: Operands) -> Array:
        sums = svdf.unit_sums(memory * svdf.time_weights.real(operands))
        return ACTIVATIONS[self.activation](sums + svdf.bias.real(operands) if svdf.bias else sums)


@frozen
class IntegerFilter:
    memory_zero_point: int
    rescale: Rescale
    zero_point: int
    bounds: tuple[int, int]
    curve: Callable[[Array], Array] | None = None  # In the place of `rescale`, if not a clamp.

    def __call__(self, svdf: "Svdf", memory: Array, operands: Operands) -> Array:
        centred = memory.astype(np.int32) - self.memory_zero_point
        sums = svdf.unit_sums(centred * svdf.time_weights.of(operands))
        steps = (self.curve or self.rescale)(sums + svdf.bias.of(operands) if svdf.bias else sums)
        return np.asarray(np.clip(steps + self.zero_point, *self.bounds))


class Svdf(Step):
    units: int
    rank: int  # Filters for each unit.
    depth: int  # Responses that each filter remembers, oldest first.
    input: NamedOperand
    respond: StackedDense
    time_weights: NamedOperand
    bias: NamedOperand | None
    memory: NamedOperand
    filter: RealFilter | IntegerFilter
    parameters: tuple[NamedOperand, ...]

    def shape(self, *operands: Any, **_: Any) -> Shape:
        require_declared_shapes(self.parameters, operands)
        input = operands[0]
        require_rank("input", input, 2)
        require_shape("input", input, len(input), self.respond.shape[1])
        return len(input), self.units

    def run(self, *operands: Any, **_: Any) -> Array:
        responses = self.respond.bind(operands)(operands[0])
        if isinstance(self.filter, IntegerFilter):
            stored = responses + self.filter.memory_zero_point
            responses = stored.astype(self.memory.tensor.dtype.numpy)
        earlier = self.memory.state(operands, *responses.shape, self.depth)[..., 1:]
        memory = np.concatenate([earlier, responses[..., np.newaxis]], axis=2)
        self.memory.update(operands, memory)
        return self.filter(self, memory, operands)

    def unit_sums(self, terms: Array) -> Array:
        by_unit = terms.reshape(len(terms), self.units, self.rank * self.depth)
        return np.asarray(by_unit.sum(axis=2, dtype=terms.dtype))

    def state_shapes(self, *operands: Any, **_: Any) -> Mapping[int, Shape]:
        return {self.memory.position: (len(operands[0]), self.time_weights.tensor.size)}

    def effort(self, *operands: Any, **_: Any) -> Effort:
        return Effort(len(operands[0]) * (self.respond.size + self.time_weights.tensor.size))


@operator(
    "SVDF",
    Operand("input", REALS | {DType.INT8}, like_output=True),
    Operand("feature_weights", REALS | BYTES),
    Operand("time_weights", REALS | BYTES | {DType.INT16}),
    Operand("bias", REALS | {DType.INT32}, optional=True),
    Operand("state", REALS | _INTEGER_MEMORY, state=True),
    version=4,
)
def svdf(setup: Setup, input: Tensor, *_: Tensor | None) -> Step:
    slots, rank, is_real = Slots(setup), setup.option("rank"), input.dtype in REALS
    require_positive(rank=rank)
    weights, time_weights, memory = slots["feature_weights"], slots["time_weights"], slots["state"]
    (filters, features), depth = weights.matrix_shape(), time_weights.matrix_shape()[1]
    if filters % rank:
        raise BrokenModelError(f"rank {rank} does not divide the {filters} rows of feature_weights")
    weights.require(REALS | BYTES if is_real else {DType.INT8}, filters, features)
    time_weights.require(REALS | BYTES if is_real else _INTEGER_MEMORY, filters, depth)
    memory.require_state(REALS if is_real else {time_weights.tensor.dtype}, filters * depth)
    require_separate(setup, [memory])
    if bias := slots.get("bias"):
        bias.require(REALS if is_real else {DType.INT32}, filters // rank)
    respond, filter = _real(setup, slots) if is_real else _integer(setup, slots)
    parts = (slots["input"], respond, time_weights, bias, memory, filter)
    return Svdf(filters // rank, rank, depth, *parts, slots.parameters())


def _real(setup: Setup, slots: Slots) -> tuple[StackedDense, RealFilter]:
    return real_dense(setup, [slots["feature_weights"]]), RealFilter(activation_of(setup))


def _integer(setup: Setup, slots: Slots) -> tuple[StackedDense, IntegerFilter]:
    input, weights, memory = slots["input"], slots["feature_weights"], slots["state"]
    output = NamedOperand("output", 0, setup.output)
    factor = float(input.scale) * float(weights.scale) / float(memory.scale)
    bounds = memory.tensor.dtype.range
    rows = DType.INT8, input.zero_point
    rounding = Rounding.ONCE if setup.rounds_once else Rounding.TWICE
    respond = integer_dense([weights], (), [factor], *rows, bounds, rounding=rounding)
    scale = float(memory.scale) * float(slots["time_weights"].scale) / float(output.scale)
    rescale = Rescale.by(scale).rounding_once(setup.rounds_once)
    plain = IntegerFilter(memory.zero_point, rescale, output.zero_point, DType.INT8.range)
    name, step = activation_of(setup), float(output.scale)
    bounds = quantized_bounds(CLAMPS.get(name, UNBOUNDED), setup.output)
    if (name in CLAMPS and bounds == plain.bounds) or setup.reproduces(f"does not apply {name}"):
        return respond, plain

    def curve(sums: Array) -> Array:
        return round_half_away(ACTIVATIONS[name](sums * scale * step) / step)

    return respond, replace(plain, bounds=bounds, curve=None if name in CLAMPS else curve)
