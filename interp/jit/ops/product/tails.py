"""The elementwise nodes after a float product that its epilogue can do on the way out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from interp.graph import Array
from interp.jit.native.buffers import Address
from interp.jit.native.schedule import Argument
from interp.jit.ops.product.epilogues import Epilogue, FloatEpilogue
from interp.jit.ops.product.factors import constant_value
from interp.jit.scope import Scope
from interp.kernels.elementwise.steps import Function
from interp.kernels.fused_activation import Bounds
from interp.kernels.products.arithmetic import Arithmetic, FloatArithmetic
from interp.runtime.prepared import PreparedNode


@dataclass(frozen=True)
class Tail:
    """In order: perhaps the addition of a residual, then a clamp, then a slope for negatives."""

    output: int
    nodes: tuple[PreparedNode, ...] = ()
    residual: int | None = None
    limits: Mapping[str, float] = field(default_factory=dict)  # They replace the product's own.
    slopes: Array | None = None

    def extend(self, epilogue: Epilogue) -> Epilogue:
        if isinstance(epilogue, FloatEpilogue) and self.residual is not None:
            return replace(epilogue, residual=True)
        return epilogue

    def take(self, scope: Scope) -> tuple[Address, dict[str, Argument]]:
        """Absorb the nodes. Gives the final output, and the epilogue's further arguments."""
        for node in self.nodes:
            scope.absorb(node)
        residual = {} if self.residual is None else {"residual": scope.read(self.residual)}
        return scope.write(self.output), {**self.limits, **residual}

    def _through(self, node: PreparedNode) -> Tail:
        return replace(self, output=node.outputs[0], nodes=(*self.nodes, node))

    def _clamped(self, bounds: Bounds) -> Tail:
        prefix = "" if self.residual is None else "residual_"
        return replace(
            self, limits={f"{prefix}low": float(bounds[0]), f"{prefix}high": float(bounds[1])}
        )

    def _following(self, scope: Scope, name: str) -> tuple[PreparedNode, Function] | None:
        """The only node that uses the output, once and without broadcasting it, if it is `name`."""
        user = scope.sole_consumer(self.output)
        if user is None or not isinstance(user.step, Function) or user.step.name != name:
            return None
        same = scope.shape(user.outputs[0]) == scope.shape(self.output)
        return (user, user.step) if same and user.inputs.count(self.output) == 1 else None

    @classmethod
    def after(cls, scope: Scope, node: PreparedNode, arithmetic: Arithmetic) -> Tail:
        tail = cls(node.outputs[0])
        if not isinstance(arithmetic, FloatArithmetic):
            return tail
        bounds, shape = arithmetic.bounds, scope.shape(tail.output)
        if found := tail._following(scope, "add"):
            user, step = found
            other = user.inputs[user.inputs[0] == tail.output]
            if scope.shape(other) == shape:
                bounds = step.bounds
                tail = replace(tail._through(user), residual=other)._clamped(bounds)
        if found := tail._following(scope, "identity"):
            user, step = found
            low, high = np.clip(bounds, *step.bounds)
            tail = tail._through(user)._clamped((low, high))
        if found := tail._following(scope, "prelu"):
            user, step = found
            slopes = (
                np.array(step.parameters)
                if step.parameters
                else constant_value(scope, user.inputs[1])
            )
            if slopes is not None and slopes.shape[-1:] in ((), (slopes.size,)):
                tail = replace(
                    tail._through(user), slopes=np.broadcast_to(slopes.reshape(-1), shape[-1])
                )
        return tail
