"""A cell's arithmetic in fixed point: sums are Q3.12, gates are Q0.15, and all travel as int64."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field
from typing import NamedTuple

import numpy as np

from interp.arithmetic.affine import Rescale
from interp.arithmetic.fixed_point import (
    multiply_rounding_twice,
    round_half_away,
    wrap32,
)
from interp.arithmetic.transcendental import WORD16, inverse_sqrt
from interp.frozen import frozen_by_identity
from interp.graph import Array, DType
from interp.kernels.recurrent.cell import Gate
from interp.kernels.recurrent.curves import GATE_BITS, Curve
from interp.kernels.recurrent.named_operands import Operands

NORM_BITS = 10  # The fraction bits that a layer norm adds while it works.


class Norm(NamedTuple):
    rescale: Rescale  # By the scale of the weights.
    least_variance: int  # Stands in for a variance of zero.


@frozen_by_identity
class FixedPointArithmetic:
    logistic_curve: Curve
    gate_curve: Curve
    cell_curve: Curve | None
    """None where the cell state is finer than Q0.15, for which the official kernels have no tanh.

    They then use what their buffer last held, the input gate, and let what it admits wrap around.
    """
    kept: Rescale  # forget * cell, to the cell state's scale.
    admitted: Rescale  # admit * candidate, likewise.
    exposed: Rescale  # output * tanh(cell), to the hidden state's scale.
    cell_bounds: tuple[int, int]
    hidden_type: DType
    hidden_zero_point: int
    peepholes: Mapping[str, Rescale] = field(default_factory=dict)  # By gate.
    norms: Mapping[str, Norm] = field(default_factory=dict)
    peephole_width: int = 0  # See `peephole_weights`.
    peepholes_by_row: bool = False

    def widen(self, state: Array) -> Array:
        return state.astype(np.int64)

    def add(self, driven: Array, fed_back: Array) -> Array:
        return WORD16.saturate(self.widen(driven + fed_back))

    def peephole_weights(self, weights: Array, batch: int) -> Array:
        """[batch, units], as the official kernels apply them.

        Those step through the cell state by the width of the projection. Where that is narrower,
        the last weights go unused, and the rows of a batch that is computed together slip.
        """
        rows, together = (batch, 1) if self.peepholes_by_row else (1, batch)
        applied = np.zeros((rows, together * weights.size), np.int64)
        used = np.tile(weights[: self.peephole_width], together)
        applied[:, : used.size] = used
        return applied.reshape(batch, weights.size)

    def peep(self, gate: Gate, sums: Array, cell: Array, operands: Operands) -> Array:
        assert gate.peephole
        weights = self.peephole_weights(gate.peephole.of(operands), len(cell))
        return WORD16.saturate(sums + self.peepholes[gate.name](weights * cell))

    def normalize(self, gate: Gate, sums: Array, operands: Operands) -> Array:
        assert gate.norm
        weights, bias = (slot.of(operands) for slot in gate.norm)
        (rescale, least_variance), units = self.norms[gate.name], weights.size
        total = sums.sum(axis=1, keepdims=True) << NORM_BITS
        mean = np.sign(total) * (np.abs(total) // units)
        mean_square = np.square(sums).sum(axis=1, keepdims=True) * (4**NORM_BITS // units)
        variance = (mean_square - mean * mean) >> 2 * NORM_BITS
        inverse_deviation = inverse_sqrt(np.where(variance < 1, least_variance, variance))
        normal = multiply_rounding_twice((sums << NORM_BITS) - mean, *inverse_deviation)
        weighted = Rescale.shifts(0, NORM_BITS)(wrap32(normal * weights + bias))
        multiplier, shift = rescale.fixed_point
        return WORD16.saturate(multiply_rounding_twice(weighted, multiplier, shift + GATE_BITS))

    def logistic(self, sums: Array) -> Array:
        return self.logistic_curve(sums)

    def activate(self, sums: Array) -> Array:
        return self.gate_curve(sums)

    def complement(self, gate: Array) -> Array:
        return WORD16.greatest - gate

    def remember(self, forget: Array, cell: Array, admit: Array, candidate: Array) -> Array:
        added = self.admitted(admit * candidate)
        added = WORD16.saturate(added) if self.cell_curve else added.astype(np.int16)
        return np.asarray(np.clip(self.kept(forget * cell) + added, *self.cell_bounds))

    def expose(self, output: Array, cell: Array, admit: Array) -> Array:
        squashed = self.cell_curve(cell) if self.cell_curve else admit
        hidden = self.exposed(output * squashed) + self.hidden_zero_point
        return np.asarray(np.clip(hidden, *self.hidden_type.range))


class Share(NamedTuple):
    """How one product, stored as int8, enters a gate's sum."""

    zero_point: int
    rescale: Rescale

    def __call__(self, product: Array) -> Array:
        return self.rescale(np.clip(product, -128 - self.zero_point, 127 - self.zero_point))


@frozen_by_identity
class NarrowArithmetic(FixedPointArithmetic):
    """The 8x8->8 LSTM, which narrows each product to int8 and normalises in float32."""

    input_shares: tuple[Share, ...] = ()  # One for each gate.
    recurrent_shares: tuple[Share, ...] = ()

    def add(self, driven: Array, fed_back: Array) -> Array:
        def scaled(shares: tuple[Share, ...], products: Array) -> Array:
            gates = zip(shares, np.split(products, len(shares), axis=1), strict=True)
            return np.concatenate([share(product) for share, product in gates], axis=1)

        return super().add(
            scaled(self.input_shares, driven), scaled(self.recurrent_shares, fed_back)
        )

    def normalize(self, gate: Gate, sums: Array, operands: Operands) -> Array:
        assert gate.norm
        weights, bias = (slot.of(operands).astype(np.float32) for slot in gate.norm)
        scale, values = gate.norm[0].scale, sums.astype(np.float32)

        def average(terms: Array) -> Array:
            # A running sum rounds as a C loop does; `sum` would add in pairs.
            return np.asarray(np.cumsum(terms, axis=1)[:, -1:] / np.float32(weights.size))

        mean = average(values)
        variance = average(values * values) - mean * mean
        normal = (values - mean) * (1 / np.sqrt(np.where(variance == 0, 1e-8, variance)))
        weighted = normal * weights * scale + bias * (scale / np.float32(2**NORM_BITS))
        whole = np.nan_to_num(round_half_away(weighted * 2**GATE_BITS), nan=-(2**15))
        return self.widen(np.clip(whole, *DType.INT16.range))
