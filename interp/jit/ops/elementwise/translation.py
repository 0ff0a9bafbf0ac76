"""From a prepared elementwise step to an operation and its arguments."""

from __future__ import annotations

from collections.abc import Mapping
from math import ceil, frexp, ldexp
from typing import NamedTuple

import numpy as np

from interp.arithmetic.affine import Rescale
from interp.arithmetic.requantize import Requantizer, Rounding
from interp.graph import DType
from interp.jit.emit import U64, Type
from interp.jit.emit.vector_requantize import Rescaler
from interp.jit.native.schedule import Argument
from interp.jit.ops.elementwise.operations import (
    Apply,
    Convert,
    LinearSum,
    OnTerms,
    Operation,
    Requantize,
    TableLookup,
    Term,
    ToReal,
    ToStored,
    TwoSlopes,
)
from interp.jit.ops.elementwise.vector_functions import VECTOR_FUNCTIONS
from interp.jit.scope import PLAIN_TYPES, NotCompiled, Scope
from interp.kernels.elementwise.conversion import Cast, Dequantize, Quantize
from interp.kernels.elementwise.functions import DIVISIONS
from interp.kernels.elementwise.pairwise import QuantizedPrelu
from interp.kernels.elementwise.steps import Function, Lookup, Rescaled
from interp.kernels.fused_activation import UNBOUNDED
from interp.plan.nodes import PlanNode

TYPES = PLAIN_TYPES | {DType.COMPLEX64, DType.FLOAT16}
MOST_OPERANDS = 64  # The time to compile grows faster than their number.

Arguments = dict[str, Argument]


class Translation(NamedTuple):
    operation: Operation
    arguments: Arguments


def element_type(dtype: DType) -> Type:
    return U64 if dtype is DType.COMPLEX64 else Type.of(dtype)


def prefixed(part: object, arguments: Mapping[str, Argument]) -> Arguments:
    return {f"{part}_{name}": value for name, value in arguments.items()}


def translate(scope: Scope, node: PlanNode) -> Translation:
    step, output = node.step, node.setup.output.dtype
    if len(node.inputs) > MOST_OPERANDS:
        raise NotCompiled(f"it has more than {MOST_OPERANDS} operands")
    for dtype in (*map(scope.dtype, node.inputs), output):
        converts = isinstance(step, Cast) and scope.target.has_fma
        if dtype not in TYPES or (dtype is DType.FLOAT16 and not converts):
            raise NotCompiled(f"it works on {dtype}")
    last = scope.dtype(node.inputs[-1])
    if isinstance(step, Function):
        return _function(step, last)
    if isinstance(step, Rescaled):
        return rescaled(scope, step, last, output)
    if isinstance(step, Lookup):
        return Translation(TableLookup(Type.of(output)), {"table": scope.table(step.table)})
    if isinstance(step, Cast) and DType.COMPLEX64 not in (last, output):
        return Translation(Convert(Type.of(output), output is DType.BOOL), {})
    if isinstance(step, QuantizedPrelu):
        positive, above = _requantize(scope, step.positive, output)
        negative, below = _requantize(scope, step.negative, output)
        zero_points = dict(zip(("zero_point", "slope_zero_point"), step.zero_points, strict=True))
        arguments = prefixed("positive", above) | prefixed("negative", below) | zero_points
        return Translation(TwoSlopes(positive, negative), arguments)
    if isinstance(step, Quantize | Dequantize) and step.quantization.per_tensor:
        scale, zero_point = step.quantization.spread(())
        if isinstance(step, Dequantize):
            return Translation(ToReal(), {"scale": float(scale), "zero_point": float(zero_point)})
        if output.bits <= 16:
            factor = float(np.float32(1) / scale if step.by_reciprocal else scale)
            operation = ToStored(Type.of(output), not step.by_reciprocal, step.by_reciprocal)
            return Translation(operation, stored_arguments(output, factor, int(zero_point)))
    raise NotCompiled("this form of the operator has no compiled code")


def stored_arguments(output: DType, scale: float, zero_point: int) -> Arguments:
    low, high = (float(end - zero_point) for end in output.range)
    return {"scale": scale, "zero_point": zero_point, "low": low, "high": high}


def _function(step: Function, dtype: DType) -> Translation:
    kind = dtype.numpy.kind
    if step.name not in VECTOR_FUNCTIONS[kind] or (step.name in DIVISIONS and dtype.bits > 32):
        raise NotCompiled(f"{step.name} of {dtype} has no compiled code")
    arguments: Arguments = {f"parameter{n}": float(v) for n, v in enumerate(step.parameters)}
    clamps = None if step.bounds == UNBOUNDED else Type.of(dtype)
    if clamps:
        arguments |= clamp_arguments(step.bounds, dtype)
    return Translation(Apply(step.name, kind, len(step.parameters), clamps), arguments)


def clamp_arguments(bounds: tuple[float, float], dtype: DType) -> Arguments:
    if dtype.numpy.kind == "f":
        return {"low": float(bounds[0]), "high": float(bounds[1])}
    low, high = int(max(bounds[0], dtype.range[0])), int(min(bounds[1], dtype.range[1]))
    return {"low": low, "high": high if high < 2**63 else -1}


def rescaled(scope: Scope, step: Rescaled, input: DType, output: DType) -> Translation:
    terms, result, arguments = [], None, Arguments()
    for position, rescale in enumerate(step.terms):
        operation, numbers = term(scope, rescale, input)
        terms.append(operation)
        arguments |= prefixed(position, numbers)
    if step.requantizer:
        result, numbers = _requantize(scope, step.requantizer, output)
        arguments |= numbers
    exact = OnTerms(step.name, tuple(terms), result)
    if step.name in ("add", "subtract") and input.bits == 8 and (linear := _linear(step, input)):
        if not linear["clear"]:
            return Translation(LinearSum(Type.of(output), None), linear)
        return Translation(LinearSum(Type.of(output), exact), linear | prefixed("exact", arguments))
    return Translation(exact, arguments)


def _linear(step: Rescaled, dtype: DType) -> Arguments | None:
    """The numbers of a `LinearSum`, unless it would too often be in doubt."""
    assert step.requantizer
    result, signs = step.requantizer, (1, -1 if step.name == "subtract" else 1)
    multiplier, bits = map(int, result.fixed_point)
    scale, middle = ldexp(multiplier, -bits), dtype.range[0] + 128
    gains = [
        sign * scale * t.factor * (1 if t.multiplier is None else ldexp(t.multiplier, -31 - t.drop))
        for sign, t in zip(signs, step.terms, strict=True)
    ]
    reach = 255 * sum(map(abs, gains)) + 260
    shift = 31 - frexp(reach)[1]
    if result.rounding is Rounding.ONCE and all(t.multiplier is None for t in step.terms):
        shift, doubt = bits - 30, 0
    elif bits > 31:
        # Our two rounded factors, and the exact operation's roundings before its last.
        error = 130 + ldexp(2 * scale + ldexp(1, 30 - bits), shift)
        doubt = 2 << ceil(error).bit_length()
    else:
        return None
    if shift < 1 or doubt > 2**shift >> 9 or ldexp(reach, shift) >= 2**31:
        return None
    first, second = (round(ldexp(gain, shift)) for gain in gains)
    at_middle = sum(g * (middle - t.zero_point) for g, t in zip(gains, step.terms, strict=True))
    bias = round(ldexp(at_middle + result.zero_point + 0.5, shift)) - middle * (first + second)
    return {
        "first": first,
        "second": second,
        "bias": bias + doubt // 2,
        "shift": shift,
        "low": result.low,
        "high": result.high,
        "clear": 2**shift - doubt if doubt else 0,
    }


def term(scope: Scope, rescale: Rescale, dtype: DType) -> tuple[Term, Arguments]:
    multiplier, drop = rescale.multiplier, rescale.drop
    arguments: Arguments = {"zero_point": rescale.zero_point, "factor": rescale.factor}
    if multiplier is None:
        return Term(multiplies=rescale.factor != 1), arguments
    # The commonest multiplier, a half, needs no rounding after a lift that cannot overflow.
    if multiplier == 2**30 and not drop and 1 < rescale.factor <= 2 ** (31 - dtype.bits):
        return Term(multiplies=True), arguments | {"factor": rescale.factor // 2}
    may_overflow = rescale.factor > max(2 ** (31 - dtype.bits), 1)
    if rescale.once or may_overflow or multiplier < 2**30 or not 0 < drop < 31:
        arguments |= {"multiplier": multiplier, "drop": drop}
        return Term(True, wide=True, once=rescale.once), arguments
    shrinking = Requantizer(Rounding.TWICE, np.asarray(ldexp(multiplier, -31 - drop)), 0, -1, 1)
    rescaler, factors = _rescaler(scope, shrinking)
    return Term(True, rescaler), arguments | factors


def _requantize(scope: Scope, step: Requantizer, output: DType) -> tuple[Requantize, Arguments]:
    zero_point = step.zero_point
    arguments: Arguments = {
        "zero_point": zero_point,
        "low": max(step.low - zero_point, -(2**31)),
        "high": min(step.high - zero_point, 2**31 - 1),
    }
    fraction, exponent = frexp(step.scale)
    if fraction == 0.5 and (exponent == 1 or step.rounding is Rounding.ONCE):
        return Requantize(Type.of(output), None), arguments | {"shift": 1 - exponent}
    rescaler, factors = _rescaler(scope, step)
    return Requantize(Type.of(output), rescaler), arguments | factors


def _rescaler(scope: Scope, requantizer: Requantizer) -> tuple[Rescaler, Arguments]:
    rescaler, lanes = Rescaler.of(requantizer), scope.target.lanes
    factors = rescaler.table(requantizer, lanes, lanes, scope.target)
    return rescaler, {"factors": scope.table(factors)}
