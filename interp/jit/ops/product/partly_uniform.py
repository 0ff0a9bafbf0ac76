"""A pointwise convolution of joined images, as a product for each of them where it lies."""

from __future__ import annotations

from dataclasses import replace
from operator import itemgetter

import numpy as np

from interp.jit.native.buffers import Address
from interp.jit.native.schedule import Argument
from interp.jit.ops.product.calls import Factor, multiply_rows
from interp.jit.ops.product.epilogues import FloatEpilogue, finite_bounds
from interp.jit.ops.product.factors import constant_factor, require_ordinary
from interp.jit.scope import Scope, lowering
from interp.kernels.products.arithmetic import FloatArithmetic
from interp.kernels.products.convolution import Convolution
from interp.passes.uniform_channels import PartlyUniformConvolution
from interp.plan.nodes import PlanNode


@lowering(PartlyUniformConvolution)
def partly_uniform(scope: Scope, node: PlanNode, step: PartlyUniformConvolution) -> None:
    for part in node.parts:
        require_ordinary(scope, part)
    convolution, (output,) = node.parts[-1], node.outputs
    assert isinstance(convolution.step, Convolution)
    arithmetic, (_, weights, bias) = convolution.step.arithmetic, convolution.inputs
    assert isinstance(arithmetic, FloatArithmetic)
    depths = [scope.shape(index)[-1] for index in node.inputs]
    rows = scope.size(output) // scope.shape(output)[-1]

    def factor_for(operand: int, bias: int | None = None) -> Factor:
        chosen = itemgetter(np.s_[..., sum(depths[:operand]) : sum(depths[: operand + 1])])
        factor = constant_factor(scope, arithmetic, scope.tensor(weights), chosen, 1, bias)
        return replace(factor, arguments={})

    def multiply(operand: int, factor: Factor, rows: int, into: Address, **extra: Argument) -> None:
        source = scope.read(node.inputs[operand])
        multiply_rows(scope, arithmetic, factor, source, rows, depths[operand], into, **extra)

    once = factor_for(step.uniform, bias)
    offsets, sums = Address.temporary(once.strides[1]), None
    multiply(step.uniform, replace(once, channels=once.strides[1] // 4), 1, offsets)
    others = [operand for operand in range(len(depths)) if operand != step.uniform]
    for operand in others:
        factor, extra = factor_for(operand), dict[str, Argument]()
        if sums is None:
            factor = replace(factor, columns=offsets)
        else:
            factor, extra["residual"] = replace(factor, epilogue=FloatEpilogue(residual=True)), sums
        if operand == others[-1]:
            extra |= finite_bounds(arithmetic.bounds, "residual_" if extra else "")
        sums = (
            scope.write(output)
            if operand == others[-1]
            else Address.temporary(scope.nbytes(output))
        )
        multiply(operand, factor, rows, sums, **extra)
