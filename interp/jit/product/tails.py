"""The elementwise nodes after a float product that its epilogue can do on the way out."""

from __future__ import annotations

from dataclasses import dataclass, replace

from interp.graph import Array
from interp.jit.native.buffers import Address
from interp.jit.native.schedule import Argument
from interp.jit.product.epilogues import Epilogue, FloatEpilogue
from interp.jit.scope import Scope
from interp.kernels.fused_activation import UNBOUNDED, Bounds
from interp.kernels.products.arithmetic import Arithmetic, FloatArithmetic
from interp.runtime.prepared import PreparedNode


@dataclass(frozen=True)
class Tail:
    output: int
    nodes: tuple[PreparedNode, ...] = ()
    residual: int | None = None
    bounds: Bounds = UNBOUNDED  # After the residual.
    slopes: Array | None = None

    def extend(self, epilogue: Epilogue) -> Epilogue:
        if isinstance(epilogue, FloatEpilogue) and self.residual is not None:
            return replace(epilogue, residual=True)
        return epilogue

    def take(self, scope: Scope) -> tuple[Address, dict[str, Argument]]:
        """Absorb the nodes. Gives the final output, and the epilogue's further arguments."""
        for node in self.nodes:
            scope.absorb(node)
        arguments: dict[str, Argument] = {}
        if self.residual is not None:
            low, high = map(float, self.bounds)
            arguments = {
                "residual": scope.read(self.residual),
                "residual_low": low,
                "residual_high": high,
            }
        return scope.write(self.output), arguments


def find_tail(scope: Scope, node: PreparedNode, arithmetic: Arithmetic) -> Tail:
    tail = Tail(node.outputs[0])
    if not isinstance(arithmetic, FloatArithmetic):
        return tail
    return tail
