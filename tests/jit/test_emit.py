import numpy as np
import pytest

from interp.graph.memory import aligned_copy, allocate
from interp.jit.emit import F32, Microkernel, float_functions
from tests.jit.harness import run_kernel


class Map(Microkernel):
    function: str

    def emit(self, code):
        lanes = code.target.lanes
        source, result = code.pointer("source", F32), code.pointer("result", F32)
        for start in code.range(code.begin, code.end, lanes):
            value = getattr(float_functions, self.function)((source + start).load(lanes))
            (result + start).store(value, code.end - start)


@pytest.mark.parametrize(
    ("function", "reference"),
    [("exp", np.exp), ("tanh", np.tanh), ("logistic", lambda x: 1 / (1 + np.exp(-x)))],
)
@pytest.mark.parametrize("threads", [1, 2])
def test_transcendental_functions_are_accurate(target, function, reference, threads):
    small = np.geomspace(1e-20, 1, 500)
    extremes = [0, np.nan, np.inf, -np.inf, 1e30, -1e30, 88.5, 89]
    source = aligned_copy(np.float32([*np.linspace(-110, 88, 5001), *small, *-small, *extremes]))
    result = allocate((source.size + 16,), np.float32)
    run_kernel(Map(function), target, source.size, threads, source=source, result=result)
    with np.errstate(over="ignore"):
        expected = reference(source.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(result[:-16], expected, rtol=5e-7, atol=2e-38)
    assert not result[-16:].any()


class Gated(Microkernel):
    def emit(self, code):
        gate, source, result = (code.pointer(name, F32) for name in ("gate", "source", "result"))
        for item in code.items():
            result[item] = float_functions.logistic_times_tanh(gate[item], source[item])


def test_a_gate_and_a_tanh_share_a_division_accurately(target):
    sizes = [0, *np.geomspace(1e-9, 200, 150), 1e30, np.inf, np.nan]
    values = np.float32([*sizes, *np.negative(sizes)])
    gate, source = (aligned_copy(grid.ravel()) for grid in np.meshgrid(values, values))
    result = allocate(gate.shape, np.float32)
    run_kernel(Gated(), target, gate.size, gate=gate, source=source, result=result)
    with np.errstate(over="ignore"):
        expected = np.tanh(source, dtype=np.float64) / (1 + np.exp(-gate, dtype=np.float64))
    np.testing.assert_allclose(result, expected, rtol=7e-7, atol=2**-98)
    assert np.nanmax(np.abs(result)) == 1
