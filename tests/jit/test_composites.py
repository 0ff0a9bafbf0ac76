"""Composites by name, beside their decompositions and both official runtimes."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

from interp.analysis import inspect
from interp.formats.tflite.writer import write_tflite
from tests.jit.fusing import Fed, lowered_steps
from tests.support.cases import assert_steps_match, check_case, official_outputs
from tests.support.graphs import floats, ints

ATTENTION = "odml.scaled_dot_product_attention"


def composite(g, name, decompose, operands, **attributes):
    described = {"name": name, "composite_attributes": bytes(flexbuffers.Dumps(attributes))}
    callee = g.callee(lambda *given: [decompose(*given)], operands)
    return g.op("STABLEHLO_COMPOSITE", *operands, decomposition_subgraph_index=callee, **described)


def spelt_out(scale=0.25, adjust=lambda g, scores: scores):
    """With a softmax that no pattern matches."""

    def decompose(g, queries, keys, values, mask=None):
        def turned(tensor):
            return g.op("TRANSPOSE", tensor, ints([0, 2, 1, 3]))

        scores = g.op("BATCH_MATMUL", turned(queries), turned(keys), adj_y=True)
        scores = adjust(g, g.op("MUL", scores, floats(scale)))
        scores = scores if mask is None else g.op("ADD", scores, mask)
        top = g.op("REDUCE_MAX", scores, ints([3]), keep_dims=True)
        powers = g.op("EXP", g.op("SUB", scores, top))
        weights = g.op("DIV", powers, g.op("SUM", powers, ints([3]), keep_dims=True))
        return turned(g.op("BATCH_MATMUL", weights, turned(values)))

    return decompose


def attention(decompose, rows=5, groups=2, masked=True, **attributes):
    g = Fed()
    shapes = [(1, rows, 2, 16), *[(1, 20, groups, 16)] * 2, *[(1, 1, rows, 20)] * masked]
    operands = [g.normal(*shape) for shape in shapes]
    return g.case(composite(g, ATTENTION, decompose, operands, **attributes))


def capped(g, scores):
    return g.op("MUL", g.op("TANH", g.op("DIV", scores, floats(2))), floats(2))


def causal(g, scores):
    return g.op("ADD", scores, floats(np.where(np.tri(5, 20), 0, -1e30)))


def keys_reshaped(g, queries, keys, *rest):
    """As `litert-torch` 0.10.0 wrongly writes it for one key head."""
    wrong = g.op("TRANSPOSE", g.op("RESHAPE", keys, ints([1, 16, 1, 20])), ints([0, 3, 2, 1]))
    return spelt_out(adjust=capped)(g, queries, wrong, *rest)


RIGHT = {
    "scale": attention(spelt_out(0.5), scale=0.5),
    "default scale": attention(spelt_out(), rows=1),
    "no mask": attention(spelt_out(), masked=False),
    "shared keys": attention(spelt_out(), groups=1),
    "cap": attention(spelt_out(adjust=capped), logit_cap=2.0),
}
WRONG = {
    "scale": attention(spelt_out(0.5), scale=0.25),
    "whole scale": attention(spelt_out(1), scale=1),
    "cap": attention(spelt_out(), logit_cap=50.0),
    "causal": attention(spelt_out(adjust=causal), masked=False),
    "keys": attention(keys_reshaped, groups=1, logit_cap=2.0),
}


@pytest.mark.parametrize("name", RIGHT)
def test_any_decomposition_is_one_step(peer, name):
    case = RIGHT[name]
    assert lowered_steps(case) == ["Attention"]
    (step,) = inspect(write_tflite(case.model), plan=True).plans[0].steps
    assert [node.op for node in step.nodes] == ["STABLEHLO_COMPOSITE"]
    decomposed = case.run(backend="numpy", arithmetic="reference")
    assert_steps_match(case.run(backend="jit"), decomposed, 1e-5)
    for profile in ("reference", "xnnpack"):
        assert_steps_match(case.run(backend="jit"), official_outputs(peer, case, profile), 1e-5)


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_decomposition_is_followed_only_as_the_reference(peer, backend, name):
    case = WRONG[name]
    for profile in ("reference", "xnnpack"):
        check_case(peer, case, backend, profile)
    default = official_outputs(peer, case, "xnnpack")
    assert_steps_match(case.run(backend=backend), default, 1e-5)
    assert not np.allclose(default, official_outputs(peer, case), atol=1e-4)


@pytest.mark.parametrize(
    "shapes", [[(1, 3, 2, 4)] * 2, [(3, 2, 4)] * 3, [(1, 3, 2, 4)] * 4, [(1, 3, 2, 4)] * 5], ids=str
)
def test_operands_that_are_not_attentions_get_the_decomposition(backend, shapes):
    g = Fed()
    operands = [g.normal(*shape) for shape in shapes]
    case = g.case(composite(g, ATTENTION, lambda g, a, b, *_: g.op("ADD", a, b), operands))
    expected = [[g.fed[0] + g.fed[1]]]
    assert_steps_match(case.run(backend=backend), expected, 0)


def test_other_names_mean_their_decompositions(peer, backend):
    """`litert-torch` puts a second gain into this one."""

    def decompose(g, x, gain):
        mean = g.op("MEAN", g.op("MUL", x, x), ints([1]), keep_dims=True)
        scaled = g.op("MUL", x, g.op("RSQRT", g.op("ADD", mean, floats(0.5))))
        return g.op("MUL", g.op("MUL", scaled, floats(np.arange(32))), gain)

    g = Fed()
    operands = [g.normal(3, 32), g.normal(32)]
    case = g.case(composite(g, "odml.rms_norm", decompose, operands, epsilon=0.125))
    for profile in ("reference", "xnnpack"):
        check_case(peer, case, backend, profile)
    assert backend == "numpy" or lowered_steps(case) == ["RowNorm"]
