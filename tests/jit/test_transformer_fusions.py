"""Norms, rotary embeddings, gates and int16 products, beside the NumPy kernels of their nodes."""

from unittest import mock

import numpy as np
import pytest

from interp.graph import DType
from interp.graph.builder import quantization
from interp.jit.ops.product import dense_lowering
from tests.jit.fusing import Fed, lowered_steps
from tests.jit.harness import check_compiled
from tests.support.cases import given, random_values, result, single
from tests.support.graphs import floats, ints


def rms_norm(g, x, rows):
    mean = g.op("MEAN", g.op("MUL", x, x), ints([-1]))
    inverse = g.op("RSQRT", g.shaped(g.op("ADD", mean, floats(1e-6)), 1, rows, 1))
    return g.op("MUL", x, inverse)


def layer_norm(g, x, rows):
    mean = g.op("MEAN", x, ints([0, 2]))
    squares = g.op("SQUARED_DIFFERENCE", x, g.shaped(mean, 1, rows, 1))
    inverse = g.op("RSQRT", g.op("ADD", g.op("MEAN", squares, ints([0, 2])), floats(1e-5)))
    shift = g.op("SUB", floats(0), g.op("MUL", mean, inverse))
    scaled = g.op("MUL", x, g.shaped(inverse, 1, rows, 1))
    return g.op("ADD", scaled, g.shaped(shift, 1, rows, 1))


def l2_norm(g, x, rows):
    size = g.op("SQRT", g.op("SUM", g.op("SQUARE", x), ints([2]), keep_dims=True))
    return g.op("DIV", x, g.op("MAXIMUM", size, floats(1e-12)))


@pytest.mark.parametrize("norm", [rms_norm, layer_norm, l2_norm])
@pytest.mark.parametrize(("rows", "width"), [(1, 64), (5, 17), (33, 33), (3, 100)])
def test_a_norm_with_its_residual_and_gain_is_one_step(target, norm, rows, width):
    g = Fed()
    gain, bias = g.normal(width), g.normal(1, 1, width)
    x = g.op("ADD", g.normal(rows, width), g.normal(1, rows, width))
    normal = norm(g, x, rows)
    output = g.op("ADD", g.op("MUL", normal, gain), bias, fused_activation_function="RELU")
    assert lowered_steps(g.case(output, x, normal)) == ["RowNorm"]


def test_any_tensor_of_a_norm_can_be_an_output():
    g = Fed()
    layer_norm(g, g.shaped(g.op("NEG", g.normal(8, 10)), 1, 4, 20), 4)
    assert "RowNorm" in lowered_steps(g.case(*(node.outputs[0] for node in g.nodes)))


@pytest.mark.parametrize("shape", [(16,), (16, 1), (1, 16), (1, 1)])
@pytest.mark.parametrize("keeps", [False, True])
def test_a_square_tensors_means_meet_rows_or_columns_as_they_broadcast(shape, keeps):
    g = Fed()
    x = g.normal(16, 16)
    mean = g.op("MEAN", x, ints([1]), keep_dims=keeps)
    spread = g.op("ADD", g.op("ADD", mean, g.normal(*shape)), g.op("SUB", x, mean))
    assert ("RowNorm" in lowered_steps(g.case(spread))) or not keeps


def turned_norm(g, x, rows, width, factor=None):
    """As Keras 2 writes a layer norm. Gives the result, and a tensor between the transposes."""
    turned = g.turn(g.shaped(x, 1, rows, width, 1), 0, 2, 3, 1)
    mean = g.op("MEAN", turned, ints([0, 1, 2]))
    variance = g.op("MEAN", g.op("SQUARED_DIFFERENCE", turned, mean), ints([0, 1, 2]))
    inverse = g.op("RSQRT", g.op("ADD", variance, floats(1e-3)))
    scaled = g.op("MUL", turned, inverse)
    normal = g.op("SUB", scaled, g.op("MUL", mean, inverse))
    normal = normal if factor is None else g.op("MUL", normal, factor)
    return g.shaped(g.turn(normal, 0, 3, 1, 2), 1, rows, width), scaled


@pytest.mark.parametrize(("rows", "width"), [(5, 17), (33, 33), (40, 16)])
@pytest.mark.parametrize("factor", ["rows", "columns"])
def test_a_norm_between_transposes_needs_neither(target, rows, width, factor):
    g = Fed()
    gain, factor = g.normal(width), g.normal(*((rows,) if factor == "rows" else (width, 1, 1)))
    normal, _ = turned_norm(g, g.normal(1, rows, width), rows, width, factor)
    assert lowered_steps(g.case(g.op("MUL", normal, gain)))[1:] == ["RowNorm"]


@pytest.mark.parametrize("flaw", ["wanted", "joined", "quantised"])
def test_a_norm_stays_turned_if_that_shows(flaw):
    g = Fed()
    factor = g.normal(16, 1, 16) if flaw == "joined" else None
    normal, inner = turned_norm(g, g.normal(1, 16, 16), 16, 16, factor)
    if flaw == "quantised":
        weights = g.constant(np.eye(16, dtype=np.int8), DType.INT8, quantization(0.1))
        normal = g.op("FULLY_CONNECTED", normal, weights, None)
    assert "RowNorm" not in lowered_steps(g.case(normal, *[inner] * (flaw == "wanted")))


def halves(g, x, *shape):
    *outer, width = shape
    starts = ([0] * len(outer) + [start] for start in (0, width // 2))
    return [g.op("SLICE", x, ints(start), ints([*outer, width // 2])) for start in starts]


@pytest.mark.parametrize("shape", [(1, 3, 5, 32), (2, 2, 1, 22), (1, 1, 1, 6)])
@pytest.mark.parametrize("joins_first", [True, False])
def test_a_rotary_embedding_is_one_exact_step(target, shape, joins_first):
    g = Fed()
    x, angles = g.normal(*shape), (shape[2], shape[3] // (1 if joins_first else 2))
    (first, second), cos, sin = halves(g, x, *shape), g.normal(*angles), g.normal(*angles)
    if joins_first:
        turned = g.op("CONCATENATION", g.op("MUL", second, floats(-1)), first, axis=-1)
        output = g.op("ADD", g.op("MUL", x, cos), g.op("MUL", sin, turned))
    else:
        left = g.op("SUB", g.op("MUL", first, cos), g.op("MUL", second, sin))
        right = g.op("ADD", g.op("MUL", second, cos), g.op("MUL", first, sin))
        output = g.op("CONCATENATION", left, right, axis=3)
    assert lowered_steps(g.case(output).but(tolerance=0)) == ["Rotary"]


def test_an_activation_waits_for_its_gate():
    g = Fed()
    x, weights = g.normal(3, 8), np.eye(8, dtype=np.float32)
    activated = g.op("MUL", x, g.op("LOGISTIC", x))
    output = g.op("MUL", activated, g.op("FULLY_CONNECTED", x, weights, None))
    assert lowered_steps(g.case(output)) == ["FullyConnected", "Chain"]


@pytest.mark.parametrize(("rows", "depth", "channels"), [(1, 1, 1), (5, 70, 19), (8, 3, 32)])
@pytest.mark.parametrize(("adj_x", "adj_y"), [(False, True), (True, False)])
def test_int16_attention_products_are_exact(target, rows, depth, channels, adj_x, adj_y):
    rng = np.random.default_rng(0)

    def operand(*shape, turned):
        values = random_values(rng, shape, DType.INT16)
        values[0, 0] = -(2**15)
        return given(values.swapaxes(-1, -2).copy() if turned else values, quantization(1e-4))

    inputs = [operand(2, 1, rows, depth, turned=adj_x), operand(3, depth, channels, turned=adj_y)]
    output = result(DType.INT16, quantization(3e-4 * depth**0.5))
    check_compiled(single("", "BATCH_MATMUL", inputs, output, adj_x=adj_x, adj_y=adj_y))


@pytest.mark.parametrize(("batch", "tokens", "width"), [(1, 9, 20), (3, 8, 24), (1, 16, 16)])
@pytest.mark.parametrize("is_all_wanted", [False, True])
def test_rows_that_nothing_uses_are_not_computed(batch, tokens, width, is_all_wanted):
    g = Fed()
    x, weights = g.normal(batch, tokens, width), random_values(g.rng, (width, width))
    hidden = g.op("GELU", g.op("FULLY_CONNECTED", x, weights, None))
    y = g.op("ADD", g.op("MUL", g.shaped(hidden, batch, tokens, width), g.normal(width)), x)
    y = g.op("SUB", y, g.op("MEAN", y, ints([-1]), keep_dims=True))
    last = g.op("SLICE", y, ints([0, tokens - 1, 0]), ints([batch, 1, width]))
    case = g.case(last, *[hidden] * is_all_wanted)
    with mock.patch.object(
        dense_lowering, "multiply_rows", wraps=dense_lowering.multiply_rows
    ) as multiply:
        check_compiled(case)
    assert multiply.call_args.args[4] == (batch * tokens if is_all_wanted else batch)


def test_a_node_with_no_output_between_two_transposes():
    g = Fed()
    turned = g.turn(g.normal(5, 20), 1, 0)
    mean = g.op("MEAN", turned, ints([0]))
    handle = g.apply("VAR_HANDLE", [], (), DType.RESOURCE, shared_name="mean")
    g.node("ASSIGN_VARIABLE", [handle, mean], [])
    case = g.case(g.turn(g.op("SUB", turned, mean), 1, 0))
    check_compiled(case.but(steps=case.steps * 2), whole=False)
