"""The arithmetic limit: the time that a float model's multiply-adds take at a core's peak rate."""

from functools import cache
from pathlib import Path
from timeit import repeat

from interp.analysis.inspection import inspect
from interp.formats.loading import load_model
from interp.jit.emit import F32, Code, Microkernel, Variable
from interp.jit.native.entry_points import callable_function
from interp.jit.native.host import chosen_target

_SUMS, _TURNS = 12, 10**6
_TRIES = 1000  # Some seconds, since a shared host can slow a core for that long.


class IdleMultiplies(Microkernel):
    """Each item is a turn of sums that do not wait on each other, or on memory."""

    def emit(self, code: Code) -> None:
        zero = code.constant(F32.vector(code.target.lanes), 0)
        factor, sums = zero.pinned(), [Variable(zero.pinned()) for _ in range(_SUMS)]
        for _ in code.items():
            for total in sums:
                total.value = total.value.multiply_add(factor, factor).pinned()


@cache
def peak_rate() -> float | None:
    """One core's float32 multiply-adds in a second, with the chosen target's instructions."""
    if (target := chosen_target()) is None:
        return None
    run = callable_function(IdleMultiplies(), (), target)
    seconds = min(repeat(lambda: run(0, 0, _TURNS, 0), number=1, repeat=_TRIES))
    return _TURNS * _SUMS * target.lanes / seconds


def limit_seconds(path: Path) -> float | None:
    """None for a quantised model, and for one with other subgraphs, whose runs are not counted."""
    graphs, rate = load_model(path).subgraphs, peak_rate()
    if rate is None or len(graphs) > 1 or any(t.quantization for t in graphs[0].tensors):
        return None
    return inspect(path).multiply_adds / rate
