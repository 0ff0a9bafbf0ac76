"""`moe`: a mixture of experts, each a gated feed-forward layer, of which a token visits a few."""

from math import prod

import numpy as np

from interp.errors import BrokenModelError, InputError, UnsupportedModelError
from interp.frozen import frozen_by_identity
from interp.graph import Array, DType, Shape, Tensor, storage
from interp.kernels.checks import require_type
from interp.kernels.custom_options import CustomOptions
from interp.kernels.elementwise.functions import FUNCTIONS
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Effort, Step

_REAL = {DType.FLOAT32}
_WEIGHT_TYPES = {"fp32": DType.FLOAT32, "int8": DType.INT8, "int4": DType.INT4}
_ACTIVATIONS = ("gelu", "gelu_tanh", "silu")


@frozen_by_identity
class ExpertMatrices:
    """One matrix for each expert, stored as [outputs, experts, inputs]."""

    weights: Tensor
    dtype: DType  # Int4 may be stored two to a byte in a tensor that is called int8.
    shape: Shape
    scales: Tensor | None  # For equal blocks of each row.

    def of(self, expert: int) -> Array:
        outputs, experts, inputs = self.shape
        assert self.weights.data is not None
        stored = self.weights.data.read()[: storage.stored_size(self.dtype, prod(self.shape))]
        own = np.ascontiguousarray(stored.reshape(outputs, experts, -1)[:, expert]).reshape(-1)
        matrix = storage.decode(own, self.dtype, (outputs, inputs))
        if self.scales is None:
            return matrix
        scales = self.scales.value.reshape(outputs, experts, -1, 1)[:, expert]
        return np.asarray(matrix.reshape(*scales.shape[:2], -1) * scales).reshape(outputs, inputs)


class MixtureOfExperts(Step):
    gate: ExpertMatrices
    up: ExpertMatrices
    down: ExpertMatrices
    active: int  # How many experts each token visits.
    activation: str

    def shape(self, input: Array, shares: Array, chosen: Array, *_: Array) -> Shape:
        width = self.gate.shape[2]
        if input.size % width or {shares.size, chosen.size} != {input.size // width * self.active}:
            shapes = ", ".join(str(list(operand.shape)) for operand in (input, shares, chosen))
            raise InputError(f"{shapes} are not tokens of {width} with {self.active} experts each")
        return input.shape

    def effort(self, input: Array, *_: Array) -> Effort:
        return Effort(3 * input.size * self.active * self.gate.shape[0])

    def run(self, input: Array, shares: Array, chosen: Array, *constants: Array) -> Array:
        _, experts, width = self.gate.shape
        if chosen.size and not 0 <= chosen.min() <= chosen.max() < experts:
            raise InputError(f"top_indices must be from 0 to {experts - 1}")
        tokens = input.reshape(-1, width)
        output = np.zeros_like(tokens)
        for expert in np.unique(chosen):
            (visits,) = np.nonzero(chosen.ravel() == expert)
            rows = tokens[visits // self.active]
            hidden = self._activated(rows @ self.gate.of(expert).T) * (rows @ self.up.of(expert).T)
            factors = shares.ravel()[visits, None] * constants[-1].flat[expert]
            np.add.at(output, visits // self.active, hidden @ self.down.of(expert).T * factors)
        return output.reshape(input.shape)

    def _activated(self, x: Array) -> Array:
        is_silu = self.activation == "silu"
        return np.asarray(
            x * FUNCTIONS["logistic"](x) if is_silu else FUNCTIONS[self.activation](x)
        )


@operator(
    "moe",
    Operand("input", _REAL),
    Operand("top_weights", _REAL),
    Operand("top_indices", {DType.INT32}),
    Operand("constants", variadic=True),
    gives=_REAL,
    custom=True,
)
def moe(setup: Setup, input: Tensor, shares: Tensor, chosen: Tensor, *constants: Tensor) -> Step:
    """The constants are gate, up and down, each with any scales, and then a factor by expert."""
    options = CustomOptions(setup)
    names = ("num_experts", "num_active_experts", "model_dim", "hidden_dim")
    experts, active, width, hidden = (options.integer(name, least=1) for name in names)
    dtype = _WEIGHT_TYPES[options.choice("weight_type", _WEIGHT_TYPES)]
    each = 1 if dtype is DType.FLOAT32 else 2
    if len(constants) != 3 * each + 1:
        raise BrokenModelError(f"it has {len(constants) + 3} operands, but needs {3 * each + 4}")
    if any(not tensor.is_constant or tensor.sparsity for tensor in constants):
        raise UnsupportedModelError("its weights and scales must be dense constants")
    require_type("per_expert_scale", constants[-1], _REAL)
    if constants[-1].size != experts:
        raise BrokenModelError(f"{constants[-1]} must have a value for each of {experts} experts")
    shapes = [(hidden, experts, width)] * 2 + [(width, experts, hidden)]
    gate, up, down = (
        _matrices(dtype, shape, *constants[n * each : (n + 1) * each])
        for n, shape in enumerate(shapes)
    )
    return MixtureOfExperts(
        gate, up, down, active, options.choice("activation", _ACTIVATIONS, "gelu")
    )


def _matrices(
    dtype: DType, shape: Shape, weights: Tensor, scales: Tensor | None = None
) -> ExpertMatrices:
    require_type("weights", weights, {dtype, DType.INT8} if dtype is DType.INT4 else {dtype})
    if weights.size * weights.dtype.bits != prod(shape) * dtype.bits or shape[2] * dtype.bits % 8:
        raise BrokenModelError(f"{weights} does not hold {dtype}{list(shape)} in whole rows")
    if scales is not None:
        require_type("scales", scales, _REAL)
        blocks, left_over = divmod(scales.size, shape[0] * shape[1])
        if left_over or not blocks or shape[2] % blocks:
            raise BrokenModelError(f"{scales} does not divide {list(shape)} into equal blocks")
    return ExpertMatrices(weights, dtype, shape, scales)
