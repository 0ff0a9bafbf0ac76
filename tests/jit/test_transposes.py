"""Chains of transposes and reshapes, beside the NumPy kernels of their nodes."""

from unittest import mock

import numpy as np
import pytest

from interp.jit.ops.movement import view_lowering
from tests.jit.fusing import Fed, lowered_steps
from tests.jit.harness import check_compiled


def test_a_change_of_layout_that_is_undone_copies_nothing():
    g = Fed()
    planes = g.shaped(g.turn(g.op("NEG", g.normal(1, 12, 5)), 0, 2, 1), 1, 5, 3, 4)
    case = g.case(g.op("ABS", g.turn(planes, 0, 2, 3, 1)))
    with mock.patch.object(view_lowering, "copy_view") as copy:
        assert "Transpose" not in lowered_steps(case)
    copy.assert_not_called()


@pytest.mark.parametrize(
    ("order", "steps"),
    [((0, 2, 1), ["Chain"]), ((2, 0, 1), ["Transpose", "Function", "Transpose", "Function"])],
)
def test_an_activation_needs_no_other_layout(order, steps):
    g = Fed()
    turned = g.turn(g.op("GELU", g.turn(g.normal(5, 5, 5), 0, 2, 1)), *order)
    assert lowered_steps(g.case(g.op("MUL", turned, g.normal(5)))) == steps


def test_a_tensor_that_is_needed_on_the_way_is_kept():
    g = Fed()
    between = g.turn(g.normal(2, 3, 4), 1, 0, 2)
    case = g.case(g.turn(g.turn(between, 2, 1, 0), 1, 0, 2), between)
    assert lowered_steps(case) == ["Transpose", "Rearrangement"]


@pytest.mark.parametrize("seed", range(40))
def test_any_chain(seed):
    g, rng = Fed(), np.random.default_rng(seed)
    shapes = [(2, 3, 4, 5), (6, 20), (2, 12, 5), (3, 2, 2, 10), (1, 120), (4, 1, 30), (5, 8, 3)]
    dtype = [np.float32, np.int8, np.int64][seed % 3]
    tensor = g.feed(np.arange(120).astype(dtype))
    for _ in range(rng.integers(2, 5)):
        shape = shapes[rng.integers(len(shapes))]
        tensor = g.turn(g.shaped(tensor, *shape), *rng.permutation(len(shape)))
    check_compiled(g.case(tensor))
