from dataclasses import dataclass

import numpy as np
import pytest

from interp.graph.memory import aligned_copy, allocate
from interp.jit.emit import F32, Microkernel, float_functions
from tests.jit.harness import run_kernel


@dataclass(frozen=True)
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
