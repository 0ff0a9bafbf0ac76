"""A convolution fused with the depthwise one after it, beside the NumPy kernels."""

from unittest import mock

import numpy as np
import pytest

from interp.graph.builder import GraphBuilder
from interp.jit.ops.product import expansion
from interp.passes import expansions
from tests.jit.harness import check_compiled
from tests.support.cases import Case, random_values

# Window, stride and dilation.
WINDOWS = [
    ((3, 3), (1, 1), (1, 1)),
    ((3, 3), (2, 2), (1, 1)),
    ((3, 3), (1, 1), (4, 2)),
    ((5, 5), (1, 1), (1, 1)),
    ((5, 5), (2, 2), (1, 1)),
    ((2, 4), (1, 2), (1, 1)),
    ((3, 1), (1, 1), (2, 3)),
]


def expanded(rng, image, channels, window, *, first=1, border=None, padding="SAME", slopes=False):
    builder, (size, stride, dilation) = GraphBuilder(), window

    def convolve(op, source, shape, stride, dilation=(1, 1), **options):
        constants = (builder.constant(random_values(rng, s)) for s in (shape, channels))
        options |= {f"stride_{axis}": n for axis, n in zip("hw", stride, strict=True)}
        options |= {f"dilation_{axis}_factor": n for axis, n in zip("hw", dilation, strict=True)}
        options["fused_activation_function"] = "NONE" if slopes else "RELU6"
        result = builder.apply(op, [source, *constants], **options)
        if slopes:
            return builder.apply("PRELU", [result, builder.constant(random_values(rng, channels))])
        return result

    shape = (channels, first, first, image[-1])
    wide = convolve("CONV_2D", builder.input(image), shape, (1, 1 + first // 2), padding="SAME")
    if border:
        wide = builder.apply("PAD", [wide, builder.constant(np.int32([(0, 0), *border, (0, 0)]))])
    shape = (1, *size, channels)
    result = convolve("DEPTHWISE_CONV_2D", wide, shape, stride, dilation, padding=padding)
    return Case("", builder.model(result), [[random_values(rng, image)]])


def check_fused(case, **options):
    with (
        mock.patch.object(expansions, "_CACHED_BYTES", 0),
        mock.patch.object(expansion, "SlidingWindow", wraps=expansion.SlidingWindow) as kernel,
    ):
        check_compiled(case, **options)
    assert kernel.called


@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_windows(target, window, monkeypatch):
    rng = np.random.default_rng(1)
    for n, (height, width) in enumerate([(1, 11), (9, 14), (26, 23), (13, 37)]):
        monkeypatch.setattr(expansion, "_TURN_BYTES", [1, 2**13][n % 2])
        padding = "VALID" if n == 2 else "SAME"
        case = expanded(rng, (1 + n % 2, height, width, 5), 46, window, padding=padding)
        check_fused(case, num_threads=1 + n % 3)


@pytest.mark.parametrize("channels", [8, 16, 21, 72])
def test_a_first_layer_with_slopes(target, channels):
    rng = np.random.default_rng(2)
    check_fused(expanded(rng, (2, 7, 19, 3), channels, WINDOWS[0], first=3, slopes=True))


@pytest.mark.parametrize("border", [((0, 1), (0, 1)), ((7, 9), (5, 0))])
def test_a_border_between_the_two(target, border, monkeypatch):
    monkeypatch.setattr(expansion, "_ITEM_WORK", 1)  # Some bands then see only the border.
    rng = np.random.default_rng(3)
    check_fused(expanded(rng, (1, 4, 9, 5), 46, WINDOWS[1], border=border, padding="VALID"))


def test_a_nan_reaches_only_the_pixels_around_it(target):
    case = expanded(np.random.default_rng(4), (2, 9, 9, 5), 46, WINDOWS[0])
    case.steps[0][0][0, 0, -1, 0] = np.nan
    check_fused(case)
    assert np.isnan(case.run(backend="jit")[0][0]).any(axis=-1).sum() == 4
