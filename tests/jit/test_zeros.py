"""Products that skip their input's zeros, beside the NumPy kernels."""

import numpy as np
import pytest

from interp.jit.ops.product import calls
from tests.jit.harness import check_compiled
from tests.jit.test_products import operands
from tests.support.cases import single


def mostly_zeros(kind, pixels, depth, channels, stride=1):
    """Few channels are ever used, and the first pixels are wholly zero and wholly not."""
    rng = np.random.default_rng(pixels)
    specs = operands(rng, kind, (1, 1, pixels, depth), (channels, 1, 1, depth))
    image, scale = specs[0].values[0, 0], specs[0].quantization
    unused = (rng.random(depth) < 0.8) | (rng.random(image.shape) < 0.5)
    unused[: pixels // 4], unused[0] = True, pixels < 30
    image[unused] = scale.zero_points[0] if scale else 0
    return specs, lambda: single("", "CONV_2D", specs[:3], specs[3], stride_h=1, stride_w=stride)


@pytest.mark.parametrize("kind", ["float32", "int8", "uint8"])
def test_zeros_are_skipped_at_every_edge_of_a_tile(target, kind):
    sizes = [(2, 64, 17), (9, 256, 700), (37, 128, 33), (301, 496, 65)]
    for n, size in enumerate(sizes):
        check_compiled(mostly_zeros(kind, *size, stride=1 + n // 3)[1](), num_threads=1 + n % 2)


def test_skipping_changes_no_float(target, monkeypatch):
    case = mostly_zeros("float32", 50, 128, 33)[1]()
    skipping = case.run(backend="jit")
    monkeypatch.setattr(calls, "_LEAST_LISTED", 10**9)
    assert skipping[0][0].tobytes() == case.run(backend="jit")[0][0].tobytes()


@pytest.mark.parametrize("odd", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("operand", [0, 1], ids=["input", "weights"])
def test_what_is_not_finite_is_not_skipped(target, odd, operand):
    specs, case = mostly_zeros("float32", 20, 64, 17)
    specs[0].values[..., 5] = 0
    specs[operand].values.reshape(-1, 64)[3, 5] = odd
    check_compiled(case())
    assert (~np.isfinite(case().run(backend="jit")[0][0])).sum() == (17, 20)[operand]
