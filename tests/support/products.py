"""Operands for convolutions and dense layers, in each way of quantising them."""

from dataclasses import dataclass

import numpy as np

from interp.graph import DType
from interp.graph.builder import quantization
from tests.support.cases import constant, given, random_values, result

ALL_PROFILES = ("reference", "micro", "xnnpack")
ACTIVATIONS = ("NONE", "RELU", "RELU6", "RELU_N1_TO_1")


@dataclass(frozen=True)
class Scheme:
    input: DType
    weights: DType
    per_channel: bool = False
    bias: DType | None = None
    output: DType | None = None
    profiles: tuple = ("reference",)

    def __str__(self):
        parts = [f"{self.input} x {self.weights}", self.per_channel and "per channel"]
        parts += [self.bias and f"+ {self.bias}", self.output and f"to {self.output}"]
        return " ".join(filter(None, parts))

    @property
    def is_integer(self):
        return self.input.numpy.kind != "f"

    def operands(self, rng, input_shape, weights_shape, axis, hold=constant):
        """Random input, weights and bias, and an output whose range they use well."""
        channels = weights_shape[axis]
        values = random_values(rng, input_shape, self.input)
        stored = random_values(rng, weights_shape, self.weights)
        if self.weights.numpy.kind == "f":
            bias = hold(random_values(rng, channels, self.input))
            return given(values), hold(stored), bias, result(self.input)
        depth = max(stored.size // channels, 1)
        scales = rng.uniform(1, 2, channels if self.per_channel else 1)
        scales = scales / 2**self.weights.bits / np.sqrt(depth)
        axis = axis % len(weights_shape) if self.per_channel else 0
        zero_point = 120 if self.input is DType.UINT8 else 0
        stored = np.maximum(stored, -127) if self.weights is DType.INT8 else stored
        weights = hold(stored, quantization(scales, zero_point, axis), self.weights)
        if not self.is_integer:
            return given(values), weights, hold(random_values(rng, channels)), result(self.input)
        input = given(values, _spanning(32, self.input, 9))
        bias_scales = input.quantization.scales * weights.quantization.scales
        bias = rng.uniform(-2, 2, channels) / bias_scales
        output = self.output or self.input
        bias = hold(bias, quantization(bias_scales), self.bias or DType.INT32)
        return input, weights, bias, result(output, _spanning(19.3, output, -5))

    def near_ties(self, rng, input_shape, weights_shape, axis, factor):
        """Operands whose accumulators are their biases, at or next to a rounding tie.

        With a tiny `factor`, the multiplier's last bits decide. A power of two gives exact ties.
        """
        channels, exact = weights_shape[axis], np.log2(factor) % 1 == 0
        count = channels if self.per_channel else 1
        input_scale, output_scale = np.float32([0.25, 0.5] if exact else rng.uniform(0.01, 0.1, 2))
        spread = np.ones(count) if exact else rng.uniform(0.5, 1, count)
        scales = np.float32(spread * factor * output_scale / input_scale)
        real = np.float64(input_scale) * scales.astype(np.float64) / np.float64(output_scale)
        ties = (rng.integers(-100, 100, channels) + 0.5) / real
        accumulators = np.round(ties) + rng.integers(-2, 3, channels)
        middle = _middle(self.input)
        weight_parameters = quantization(scales, middle, axis if self.per_channel else 0)
        output = self.output or self.input
        return (
            given(np.full(input_shape, middle), quantization(input_scale, middle), self.input),
            constant(np.ones(weights_shape), weight_parameters, self.weights),
            constant(accumulators, quantization(input_scale * scales), self.bias or DType.INT32),
            result(output, quantization(output_scale, _middle(output))),
        )


def _middle(dtype):
    return 128 if dtype is DType.UINT8 else 0


def _spanning(width, dtype, offset):
    zero_point = 0 if dtype is DType.INT16 else _middle(dtype) + offset
    return quantization(width / 2**dtype.bits, zero_point)


FLOAT = Scheme(DType.FLOAT32, DType.FLOAT32)
HALF = Scheme(DType.FLOAT16, DType.FLOAT16)
UINT8 = Scheme(DType.UINT8, DType.UINT8, profiles=("reference", "xnnpack"))
INT8 = Scheme(DType.INT8, DType.INT8, profiles=ALL_PROFILES)
INT8_CHANNELS = Scheme(DType.INT8, DType.INT8, True, profiles=ALL_PROFILES)
INT4_CHANNELS = Scheme(DType.INT8, DType.INT4, True, profiles=("reference", "micro"))
INT16 = Scheme(DType.INT16, DType.INT8, True, DType.INT64, profiles=ALL_PROFILES)
INT16_NARROW = Scheme(DType.INT16, DType.INT8, True, DType.INT32, profiles=("reference", "micro"))
INT16_INT4 = Scheme(DType.INT16, DType.INT4, True, DType.INT64)
DYNAMIC = Scheme(DType.FLOAT32, DType.INT8)
DYNAMIC_CHANNELS = Scheme(DType.FLOAT32, DType.INT8, True)
DYNAMIC_INT4 = Scheme(DType.FLOAT32, DType.INT4, True)

TIE_FACTORS = (2**-1, 2**-4, 1e-6, 3e-7)


def in_half_precision(case):
    """Only XNNPACK has float16 kernels, and it may round every partial sum."""
    return case.but(profiles=("xnnpack",), tolerance=1e-2)
