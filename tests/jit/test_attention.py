"""Attention in the forms that converters write, beside the NumPy kernels of its nodes."""

import numpy as np
import pytest
from hypothesis import given as drawing
from hypothesis import settings
from hypothesis import strategies as st

from interp.passes.strides import Strides
from tests.jit.fusing import Fed, lowered_steps
from tests.support.cases import assert_steps_match
from tests.support.graphs import F32, floats, ints

LEAST = np.finfo(np.float32).min


def plain(g, rows, length, adjust, depth=16, width=16):
    scores = g.op("BATCH_MATMUL", g.normal(2, rows, depth), g.normal(2, length, depth), adj_y=True)
    weights = g.op("SOFTMAX", adjust(scores), beta=1.0)
    return g.op("BATCH_MATMUL", weights, g.normal(2, length, width))


def holes(rng, rows, length):
    """Causal, with whole blocks and single keys missing, and a query that sees nothing."""
    seen = np.arange(length) <= np.arange(length - rows, length)[:, None]
    seen &= (rng.random(length) < 0.7) & (rng.random((rows, length)) < 0.9)
    seen[:, :70] = False
    seen[rows // 2] &= rows < 30
    return seen


@pytest.mark.parametrize(
    ("rows", "length", "depth", "width"),
    [
        (1, 1, 1, 1),
        (3, 65, 32, 48),
        (7, 16, 16, 16),
        (4, 20, 8, 5),
        (16, 48, 7, 13),
        (24, 130, 17, 4),
        (150, 97, 8, 19),
    ],
)
def test_sizes_around_every_edge(target, rows, length, depth, width):
    g = Fed()
    case = g.case(plain(g, rows, length, lambda scores: scores, depth, width))
    assert lowered_steps(case) == ["Attention"]


@pytest.mark.parametrize("rows", [2, 40])
@pytest.mark.parametrize("out", [-np.inf, LEAST, -1e9, -1e4, -3.0])
def test_added_masks(target, rows, out):
    g = Fed()
    seen = holes(g.rng, rows, 200)
    seen[rows // 2, -1] |= out in (-1e9, -1e4)  # Or else the rounding of these sums would decide.
    mask = g.feed(floats(np.where(seen, g.rng.random(seen.shape), out)))
    case = g.case(plain(g, rows, 200, lambda scores: g.op("ADD", mask, scores)))
    assert lowered_steps(case) == ["Attention"]


@pytest.mark.parametrize("keeps", [True, False])
@pytest.mark.parametrize("fill", [-np.inf, -1e4, -250.0, 0.5])
@pytest.mark.parametrize("rows", [2, 40])
def test_masks_that_select(target, keeps, fill, rows):
    g = Fed()
    mask = g.feed(holes(g.rng, rows, 203) == keeps)

    def select(scores):
        return g.op("SELECT_V2", mask, *[floats(fill), scores][:: -1 if keeps else 1], dtype=F32)

    assert lowered_steps(g.case(plain(g, rows, 203, select))) == ["Attention"]


def test_a_fill_that_outweighs_the_scores_is_not_left_out():
    g = Fed()
    mask = g.feed(np.arange(100) < 5)

    def select(scores):
        lowered = g.op("ADD", scores, g.feed(floats([-2e4] * 100)))
        return g.op("SELECT_V2", mask, lowered, floats(-1e4), dtype=F32)

    assert lowered_steps(g.case(plain(g, 3, 100, select))) == ["Attention"]


@pytest.mark.parametrize(("rows", "run"), [(3, 16), (20, 1)])
def test_keys_that_are_ruled_out_are_not_read(target, rows, run):
    g = Fed()
    seen = np.repeat(g.rng.random(160 // run) < 0.5, run)
    mask = g.feed(floats(np.where(seen, 0, -np.inf)))
    case = g.case(plain(g, rows, 160, lambda scores: g.op("ADD", scores, mask)))
    expected = case.run(backend="numpy")
    for cache in g.fed[-2:]:
        cache[:, ~seen] = np.nan
    assert_steps_match(case.run(backend="jit"), expected, 1e-5)


def test_a_cap_and_a_bias_for_each_head_before_the_mask(target):
    g = Fed()

    def adjust(scores):
        capped = g.op("MUL", floats(3), g.op("TANH", g.op("DIV", scores, floats(4))))
        biased = g.op("ADD", capped, g.normal(2, 9, 70))
        return g.op("ADD", biased, g.feed(floats(np.where(np.arange(70) % 3, 0, LEAST))))

    assert lowered_steps(g.case(plain(g, 9, 70, adjust))) == ["Attention"]


@pytest.mark.parametrize("rows", [1, 10])
def test_grouped_heads_are_read_in_their_caches(target, rows):
    g = Fed()

    def repeated(cache):
        spaced = g.shaped(g.turn(cache, 0, 2, 1, 3), 2, 2, 1, 20, 8)
        return g.shaped(g.op("BROADCAST_TO", spaced, ints([2, 2, 3, 20, 8])), 12, 20, 8)

    packed = g.op("SLICE", g.normal(2, rows, 7, 8), ints([0, 0, 1, 0]), ints([2, rows, 6, 8]))
    queries = g.shaped(g.turn(g.op("MUL", packed, floats(0.5)), 0, 2, 1, 3), 12, rows, 8)
    keys = g.turn(g.op("MUL", repeated(g.normal(2, 20, 2, 8)), floats(0.7)), 0, 2, 1)
    scores = g.shaped(g.op("BATCH_MATMUL", queries, keys), 2, 6, rows, 20)
    weights = g.op("SOFTMAX", g.op("ADD", scores, g.normal(2, 1, rows, 20)), beta=1.0)
    mixed = g.op("BATCH_MATMUL", g.shaped(weights, 12, rows, 20), repeated(g.normal(2, 20, 2, 8)))
    output = g.shaped(g.turn(g.shaped(mixed, 2, 6, rows, 8), 0, 2, 1, 3), 2, rows, 48)
    assert lowered_steps(g.case(output)) == ["Attention"]


@pytest.mark.parametrize("share", [1, 4])
@pytest.mark.parametrize(("keys_first", "values_first"), [(0, 0), (0, 1), (1, 0)])
def test_a_few_queries_read_caches_of_either_layout(target, share, keys_first, values_first):
    g = Fed()
    keys, values = (g.normal(2, *[32, 77][:: -1 if f else 1]) for f in (keys_first, values_first))
    scores = g.op("BATCH_MATMUL", g.normal(2, share, 32), keys, adj_y=bool(keys_first))
    mask = g.feed(floats(np.where(np.arange(77) // 20 == 1, -np.inf, 0)))
    weights = g.op("SOFTMAX", g.op("ADD", scores, mask), beta=1.0)
    mixed = g.op("BATCH_MATMUL", weights, values, adj_y=not values_first)
    assert lowered_steps(g.case(mixed)) == ["Attention"]


def test_scores_that_are_worked_out_keys_first(target):
    g = Fed()
    keys, queries = g.turn(g.normal(1, 11, 2, 8), 0, 2, 1, 3), g.normal(1, 20, 2, 8)
    scores = g.turn(g.op("BATCH_MATMUL", keys, g.turn(queries, 0, 2, 3, 1)), 0, 1, 3, 2)
    weights = g.op("SOFTMAX", g.op("ADD", scores, g.normal(20, 11)), beta=1.0)
    mixed = g.op("BATCH_MATMUL", weights, g.normal(1, 2, 11, 8))
    assert lowered_steps(g.case(mixed)) == ["Attention"]


def test_heads_folded_into_rows_with_transposed_values(target):
    g = Fed()
    scores = g.op("BATCH_MATMUL", g.normal(1, 2, 12, 8), g.normal(1, 1, 30, 8), adj_y=True)
    mask = g.op("CONCATENATION", *[g.normal(1, 1, 4, 30)] * 3, axis=2)
    weights = g.op("SOFTMAX", g.op("ADD", scores, mask), beta=1.0)
    mixed = g.op("BATCH_MATMUL", weights, g.normal(1, 2, 8, 30), adj_y=True)
    assert lowered_steps(g.case(g.turn(g.shaped(mixed, 6, 4, 8), 1, 0, 2))) == ["Attention"]


@pytest.mark.parametrize("flaw", ["scores are wanted", "mask by query", "relu", "scaled mask"])
def test_what_is_not_attention_is_left_alone(flaw):
    g, extra = Fed(), []

    def adjust(scores):
        extra.extend([scores] * (flaw == "scores are wanted"))
        mask = g.normal(4, 1 if flaw == "mask by query" else 6)
        fused = "RELU" if flaw == "relu" else "NONE"
        masked = g.op("ADD", scores, mask, fused_activation_function=fused)
        return g.op("MUL", masked, floats(2)) if flaw == "scaled mask" else masked

    assert "Attention" not in lowered_steps(g.case(plain(g, 4, 6, adjust), *extra))


def across(g, rows, adjust=lambda scores: scores, key_bias=1.0, activation="NONE", groups=4):
    """Two batches of queries in four heads attend to dense layers' results."""
    sequence = g.normal(2, 150, 40)

    def projected(width, bias, **options):
        weights = g.rng.standard_normal((groups * width, 40), np.float32) / 6
        offsets = bias and floats(bias * g.rng.standard_normal(groups * width))
        dense = g.op("FULLY_CONNECTED", sequence, weights, offsets, **options)
        heads = g.turn(g.shaped(dense, 2, 150, groups, width), 0, 2, 1, 3)
        return g.shaped(heads, 2, groups, 1, 150, width)

    queries = g.shaped(g.turn(g.normal(2, rows, 4, 12), 0, 2, 1, 3), 2, groups, -1, rows, 12)
    scores = g.op("BATCH_MATMUL", queries, projected(12, key_bias), adj_y=True)
    weights = g.op("SOFTMAX", adjust(g.op("MUL", scores, floats(0.3))), beta=1.0)
    mixed = g.op("BATCH_MATMUL", weights, projected(17, 1.0, fused_activation_function=activation))
    return g.turn(g.shaped(mixed, 2, 4, rows, 17), 0, 2, 1, 3)


@pytest.mark.parametrize(("rows", "groups"), [(1, 4), (2, 2), (5, 4)])
def test_a_few_queries_take_the_keys_and_values_weights(target, rows, groups):
    g = Fed()
    assert lowered_steps(g.case(across(g, rows, groups=groups))) == ["ProjectedAttention"]


def test_projected_attention_with_masks_and_a_cap():
    g = Fed()
    mask = g.feed(holes(g.rng, 3, 150))

    def adjust(scores):
        capped = g.op("MUL", g.op("TANH", scores), floats(0.3))
        return g.op("SELECT_V2", mask, capped, floats(-1), dtype=F32)

    case = g.case(across(g, 3, adjust, key_bias=None))
    assert lowered_steps(case) == ["ProjectedAttention"]


@pytest.mark.parametrize("flaw", ["many queries", "relu", "capped bias", "infinite bias"])
def test_projections_that_cannot_move_stay(flaw):
    g = Fed()
    options = {
        "many queries": {"rows": 30},
        "relu": {"activation": "RELU"},
        "capped bias": {"adjust": lambda scores: g.op("TANH", scores)},
        "infinite bias": {"key_bias": np.inf},
    }
    steps = lowered_steps(g.case(across(g, **{"rows": 2} | options[flaw])))
    assert steps == ["FullyConnected", "FullyConnected", "Attention"]


@pytest.mark.parametrize("token", [0, 7])
def test_a_classifiers_last_attention_serves_one_token(token):
    g = Fed()
    mask = g.normal(2, 1, 1, 30, 150)
    mixed = g.shaped(across(g, 30, lambda scores: g.op("ADD", scores, mask)), 2, 30, 68)
    dense = g.op("FULLY_CONNECTED", mixed, np.eye(68, dtype="f4"), None, keep_num_dims=True)
    case = g.case(g.op("SLICE", dense, ints([0, token, 0]), ints([2, 1, 68])))
    assert lowered_steps(case)[:2] == ["ProjectedAttention", "FullyConnected"]


@pytest.mark.parametrize("picks", [[3, 7], [3, 6], [7, 3], [3], [3, 7, 0, 4]])
def test_rows_gathered_from_attention(picks):
    g = Fed()
    mixed = g.shaped(plain(g, 4, 20, lambda scores: scores), 8, 16)
    steps = lowered_steps(g.case(g.op("GATHER", mixed, ints(picks), axis=0)))
    assert steps == ["Attention"] + ["Gather"] * (picks != [3, 7])


@st.composite
def views(draw, size):
    """Of a dense array: reshaped, sliced, transposed and repeated."""
    shape = []
    while size > 1:
        shape.append(draw(st.sampled_from([n for n in range(2, size + 1) if size % n == 0])))
        size //= shape[-1]
    base = np.arange(int(np.prod(shape))).reshape(shape or [1])
    cuts = [slice(draw(st.integers(0, 1)) % n, None, draw(st.integers(1, 2))) for n in base.shape]
    view = base[tuple(cuts)].transpose(draw(st.permutations(range(base.ndim))))
    view = np.broadcast_to(view[:, None], (len(view), draw(st.integers(1, 3)), *view.shape[1:]))
    steps = [stride // view.itemsize for stride in view.strides]
    return view, Strides.of(view.shape, steps, int(view.flat[0]))


@settings(max_examples=300)
@drawing(st.data())
def test_strides_compose_as_numpys_views_do(data):
    inner, under = data.draw(views(data.draw(st.sampled_from([12, 24, 36, 64]))))
    outer, over = data.draw(views(inner.size))
    if found := over.through(under):
        places = found.start + sum(np.ix_(*map(found.offsets, range(outer.ndim))))
        np.testing.assert_array_equal(places, inner.ravel()[outer])
