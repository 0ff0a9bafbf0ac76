"""What a product's tail means for its epilogue."""

from dataclasses import replace

from interp.jit.native.buffers import Address
from interp.jit.native.schedule import Argument
from interp.jit.ops.product.epilogues import Epilogue, FloatEpilogue, finite_bounds
from interp.jit.scope import Scope
from interp.passes.tails import Tail


def tail_epilogue(tail: Tail, epilogue: Epilogue) -> Epilogue:
    if isinstance(epilogue, FloatEpilogue) and tail.residual is not None:
        return replace(epilogue, residual=True)
    return epilogue


def tail_limits(tail: Tail) -> dict[str, float]:
    prefix = "" if tail.residual is None else "residual_"
    return {} if tail.bounds is None else finite_bounds(tail.bounds, prefix)


def tail_arguments(scope: Scope, tail: Tail) -> tuple[Address, dict[str, Argument]]:
    """The final output, and the epilogue's further arguments."""
    arguments: dict[str, Argument] = {**tail_limits(tail)}
    if tail.residual is not None:
        arguments["residual"] = scope.read(tail.residual)
    return scope.write(tail.output), arguments
