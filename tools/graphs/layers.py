"""Recipes that each add a few stateless nodes to a draft, starting from one of its values."""

from collections.abc import Callable
from dataclasses import replace
from math import prod

import numpy as np

from graphs.drafts import BOOL, F32, GRIDS, I8, I32, Draft, Form, Item
from interp.graph import DType, Shape
from interp.graph.builder import quantization

Recipe = Callable[[Draft, Item], object]
WIDTHS = (4, 12, 16, 36)
_WIDEST = 600


def arithmetic(g: Draft, x: Item) -> None:
    if x.form.dtype is I32:
        g.emit(g.pick(["ADD", "SUB", "MAXIMUM"]), [x, g.partner(x)])
    elif g.chance(0.7):
        op, other = g.pick(["ADD", "ADD", "SUB"]), g.partner(x)
        operands = [x, other] if g.chance(0.8) else [other, x]
        g.emit(op, operands, g.regridded(x.form), fused_activation_function=g.activation())
    elif x.form.dtype is I8:
        g.emit("MUL", [x, g.partner(x)], g.regridded(x.form))
    else:  # A gate, which keeps the product small.
        gate = g.emit("LOGISTIC", [g.pick([x, g.recent(lambda y: y.form == x.form)])], rounds=True)
        g.emit("MUL", [x, gate])


def activation(g: Draft, x: Item) -> None:
    if x.form.dtype is I32:
        g.emit("NEG", [x])
    elif (op := g.pick(["TANH", "LOGISTIC", "RELU", "HARD_SWISH", "LEAKY_RELU"])) == "LEAKY_RELU":
        g.emit(op, [x], alpha=g.pick([0.125, 0.5]))
    else:
        grid = {"TANH": (1 / 128, 0), "LOGISTIC": (1 / 256, -128)}.get(op, x.form.grid)
        g.emit(op, [x], replace(x.form, grid=x.form.grid and grid), rounds=op != "RELU")


def convert(g: Draft, x: Item) -> None:
    if x.form.dtype is I8 and g.chance(0.6):
        g.emit("DEQUANTIZE", [x], replace(x.form, dtype=F32, grid=None))
    elif x.form.dtype is I32:
        small = g.emit("FLOOR_MOD", [x, g.ints(3)])
        g.emit("CAST", [small], replace(x.form, dtype=F32))
    elif x.exact:
        g.emit("QUANTIZE", [x], replace(x.form, dtype=I8, grid=g.pick(GRIDS)))


def choose(g: Draft, x: Item) -> None:
    if not x.exact:
        return
    if g.chance(0.3) and len(x.form.rest) > 1:
        form = Form(I32, x.form.rows, x.form.rest[:-1])
        g.emit("ARG_MAX", [x, g.ints(-1)], form, output_type=I32)
        return
    mask = g.emit(g.pick(["LESS", "EQUAL"]), [x, g.partner(x, exact=True)], _mask(x.form))
    if x.form.dtype is not I8:
        g.emit("SELECT_V2", [mask, x, g.partner(x)], x.form)
    else:
        g.emit("CAST", [mask], replace(mask.form, dtype=I32))


def _mask(form: Form) -> Form:
    return replace(form, dtype=BOOL, grid=None)


def _factors(g: Draft, x: Item, shape: Shape, axis: int) -> list[int | Item]:
    """Weights and bias for a product, of a size that keeps the result near 1."""
    channels = shape[axis]
    spread = 2.0 ** -((prod(shape) // channels).bit_length() // 2)
    if x.form.grid is None:
        if g.chance(0.15):
            stored = g.weights(shape, DType.FLOAT32, spread)
            halves = g.constant(g.tensors[stored].value.astype(np.float16))
            return [g.apply("DEQUANTIZE", [halves], shape), g.weights((channels,))]
        return [g.weights(shape, F32, spread), g.weights((channels,))]
    scales = spread / 100 * (1 + np.arange(channels if g.chance(0.6) else 1) % 3 / 7)
    bias = g.weights((channels,), I32, grid=quantization(scales * x.form.grid[0]))
    return [g.weights(shape, I8, grid=quantization(scales, 0, axis)), bias]


def _tail(g: Draft, y: Item) -> None:
    """What a compiler would fold into the product before it."""
    if g.chance(0.3):
        y = g.emit("ADD", [y, g.partner(y)], fused_activation_function=g.activation())
    if y.form.dtype is F32 and g.chance(0.3):
        slopes: list[Item | int] = [*_rows_like(g, y), g.weights(y.form.rest[-1:], spread=0.5)]
        g.emit("PRELU", [y, g.pick(slopes)])
    elif g.chance(0.15):
        g.emit("LEAKY_RELU", [y], alpha=g.pick([0.125, 0.5]))


def _rows_like(g: Draft, y: Item) -> list[Item]:
    return [p for p in g.parameters if p.form == replace(y.form, rows=1) and not g.shared.special]


def dense(g: Draft, x: Item, units: int = 0) -> Item | None:
    if x.form.dtype is I32:
        return None
    x, wanted = g.reshaped(x, x.form.width), units
    units = units or g.pick([*WIDTHS, min(x.form.width, 36)])
    weights, bias = _factors(g, x, (units, x.form.width), 0)
    if x.form.dtype is F32 and x.exact and not g.shared.special and g.chance(0.3):
        weights = g.weights((units, x.form.width), I8, grid=quantization(0.01 / x.form.width**0.5))
    y = g.emit(
        "FULLY_CONNECTED",
        [x, weights, bias if g.chance(0.8) else None],
        g.regridded(replace(x.form, rest=(units,))),
        rounds=True,
        fused_activation_function=g.activation(),
    )
    if not wanted:
        _tail(g, y)
    return y


def attention(g: Draft, x: Item) -> None:
    if x.form.dtype is not F32 or x.form.width % 4 or x.form.width > 64 or g.shared.special:
        return
    x = g.emit("TANH", [g.reshaped(x, x.form.width // 4, 4)], rounds=True)
    square = replace(x.form, rest=x.form.rest[:1] * 2)
    keys = g.recent(lambda other: other.form == x.form) if g.chance(0.3) else x
    scores = g.emit("BATCH_MATMUL", [x, keys], square, rounds=True, adj_y=True)
    scores = g.emit("MUL", [scores, g.constant(np.float32(0.25))])
    g.emit("BATCH_MATMUL", [g.emit("SOFTMAX", [scores], beta=1.0), x], x.form)


def _image(g: Draft, x: Item) -> Item | None:
    if x.form.dtype is I32:
        return None
    if len(x.form.rest) == 3:
        return x
    sides = [
        (h, w) for h, w in ((1, 2), (2, 2), (3, 2), (3, 4), (4, 4)) if not x.form.width % (h * w)
    ]
    height, width = g.pick(sides or [(1, 1)])
    return g.reshaped(x, height, width, x.form.width // (height * width))


def convolution(g: Draft, item: Item) -> None:
    if (x := _image(g, item)) is None:
        return
    (height, width, depth), taps, stride = x.form.rest, g.pick([1, 3, 3]), g.pick([1, 1, 2])
    form = replace(x.form, rest=(-(-height // stride), -(-width // stride), depth))
    options = {"stride_h": stride, "stride_w": stride, "padding": "SAME"}
    options |= {"dilation_h_factor": 1, "dilation_w_factor": 1}
    options["fused_activation_function"] = g.activation()
    if taps == 3 and g.chance(0.3):
        padded = replace(x.form, rest=(height + 2, width + 2, depth))
        x = g.emit("PAD", [x, g.ints([[0, 0], [1, 1], [1, 1], [0, 0]])], padded)
        options["padding"] = "VALID"
    if g.chance(0.3):
        op, factors = "DEPTHWISE_CONV_2D", _factors(g, x, (1, taps, taps, depth), 3)
        options["depth_multiplier"] = 1
    else:
        form = replace(form, rest=(*form.rest[:2], min(g.pick([depth, depth, 3, 16]), 16)))
        op, factors = "CONV_2D", _factors(g, x, (form.rest[2], taps, taps, depth), 0)
    _tail(g, g.emit(op, [x, *factors], g.regridded(form), True, **options))


def upsample(g: Draft, item: Item) -> None:
    if 4 * item.form.width > _WIDEST or (x := _image(g, item)) is None:
        return
    height, width, depth = x.form.rest
    form = replace(x.form, rest=(2 * height, 2 * width, depth))
    if g.chance(0.4):
        g.emit("RESIZE_NEAREST_NEIGHBOR", [x, g.ints(form.rest[:2])], form)
        return
    form, taps = replace(form, rest=(*form.rest[:2], min(depth, 4))), g.pick([1, 2, 3])
    shape = g.ints(form.declared)
    if isinstance(form.rows, str):
        shape = g.apply("CONCATENATION", [rows_of(g, x), g.ints(form.rest)], (4,), I32)
    weights, bias = _factors(g, x, (form.rest[2], taps, taps, depth), 0)
    options = {"stride_h": 2, "stride_w": 2, "padding": "SAME"}
    g.emit("TRANSPOSE_CONV", [shape, weights, x, bias], g.regridded(form), True, **options)


def rows_of(g: Draft, x: Item) -> int:
    shape = g.apply("SHAPE", [x.index], (1 + len(x.form.rest),), I32, out_type=I32)
    return g.apply("SLICE", [shape, g.ints([0]), g.ints([1])], (1,), I32)


def pool(g: Draft, item: Item) -> None:
    if x := _image(g, item):
        op, (height, width, depth) = g.pick(["MAX_POOL_2D", "AVERAGE_POOL_2D"]), x.form.rest
        form = replace(x.form, rest=(-(-height // 2), -(-width // 2), depth))
        options = dict.fromkeys(["stride_h", "stride_w", "filter_height", "filter_width"], 2)
        g.emit(op, [x], form, op != "MAX_POOL_2D", padding="SAME", **options)


def one_row(g: Draft, x: Item) -> Item:
    op = "MEAN" if x.form.dtype is not I32 and g.chance(0.5) else "REDUCE_MAX"
    row = g.emit(op, [x, g.ints([0])], replace(x.form, rows=1), op == "MEAN", keep_dims=True)
    if op == "REDUCE_MAX" and x.form.dtype is F32 and g.shared.special:
        # NaN alone leaves the lowest float, and whether sums of that overflow follows their order.
        g.items.remove(row)
        return g.emit("RELU_N1_TO_1", [row])
    return row


def normalize(g: Draft, x: Item) -> None:
    if x.form.dtype is I32:
        one_row(g, x)
    elif x.form.dtype is I8 or g.chance(0.4):
        form = replace(x.form, grid=x.form.grid and (1 / 256, -128))
        g.emit("SOFTMAX", [x], form, rounds=True, beta=1.0)
    else:
        last = replace(x.form, rest=(*x.form.rest[:-1], 1))
        mean = g.emit("MEAN", [x, g.ints([-1])], last, rounds=True, keep_dims=True)
        squares = g.emit("SQUARED_DIFFERENCE", [x, mean])
        variance = g.emit("MEAN", [squares, g.ints([-1])], last, keep_dims=True)
        scale = g.emit("RSQRT", [g.emit("ADD", [variance, g.constant(np.float32(0.5))])])
        g.items.remove(squares)  # Squaring again and again would overflow.
        g.emit("MUL", [g.emit("SUB", [x, mean]), scale])


def rearrange(g: Draft, x: Item) -> None:
    form, rank = x.form, 1 + len(x.form.rest)
    if rank > 2 and g.chance(0.5):
        order = [0, *range(2, rank), 1]
        g.emit("TRANSPOSE", [x, g.ints(order)], replace(form, rest=form.rest[1:] + form.rest[:1]))
    elif g.chance(0.3):
        g.emit("REVERSE_V2", [x, g.ints([g.pick(range(rank))])])
    elif g.chance(0.5):
        chosen = g.shared.numbers.integers(form.rest[0], size=form.rest[0])
        g.emit("GATHER", [x, g.ints(chosen)], axis=1)
    else:
        g.emit("RESHAPE", [x, g.ints([-1, form.width])], replace(form, rest=(form.width,)))


def join(g: Draft, x: Item) -> None:
    other, rank = g.recent(lambda other: other.form == x.form), 1 + len(x.form.rest)
    if 2 * x.form.width > _WIDEST:
        return
    wide = replace(x.form, rest=(*x.form.rest[:-1], 2 * x.form.rest[-1]))
    both = g.emit("CONCATENATION", [x, other], wide, axis=rank - 1)
    if g.chance(0.3):
        start = [0] * (rank - 1) + [g.pick(range(x.form.rest[-1] + 1))]
        g.emit("SLICE", [both, g.ints(start), g.ints([-1, *x.form.rest])], x.form)


def split(g: Draft, x: Item) -> None:
    if x.form.rest[0] % 2 == 0:
        form = replace(x.form, rest=(x.form.rest[0] // 2, *x.form.rest[1:]))
        halves = [g.declare(form, x.exact) for _ in range(2)]
        g.node("SPLIT", [g.ints(1), x.index], [half.index for half in halves], num_splits=2)
        g.items += halves


def update(g: Draft, x: Item) -> None:
    """Overwrite one column, at a place that only running reveals."""
    rank, part = 1 + len(x.form.rest), replace(x.form, rest=(1, *x.form.rest[1:]))
    source = g.recent(lambda other: other.form == x.form)
    column = g.emit("SLICE", [source, g.ints([0] * rank), g.ints([-1, *part.rest])], part)
    corner = [g.ints(0), g.count, *[g.ints(0)] * (rank - 2)]
    start = g.apply("PACK", corner, (rank,), I32, values_count=rank)
    g.emit("DYNAMIC_UPDATE_SLICE", [x, column, start])


def late_rows(g: Draft, x: Item) -> None:
    """Rows whose number depends on an input's value."""
    form = replace(x.form, rows=f"late {len(g.shared.subgraphs)} {len(g.nodes)}")
    one_more = g.apply("ADD", [g.count, g.ints(1)], (), I32)
    places = g.apply("RANGE", [g.ints(0), one_more, g.ints(1)], (1,), I32)
    g.emit("GATHER", [x, g.apply("FLOOR_MOD", [places, rows_of(g, x)], (1,), I32)], form)


RECIPES: dict[Recipe, float] = {
    arithmetic: 4,
    activation: 3,
    convert: 2,
    choose: 1,
    dense: 4,
    attention: 0.5,
    convolution: 4,
    upsample: 0.7,
    pool: 1,
    one_row: 0.7,
    normalize: 1,
    rearrange: 3,
    join: 2,
    split: 1,
    update: 1,
    late_rows: 0.5,
}
