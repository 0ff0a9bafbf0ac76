"""Other ways to compute a node. Each writes them and gives their results, or else gives None."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from math import gcd, pi, sqrt

import numpy as np

from interp.devices.micro import MOST_JOINED
from interp.devices.objections import Use
from interp.graph import Array, DType, Tensor
from interp.graph.builder import quantization
from interp.graph.model import ABSENT
from interp.rewrites.editing import Editor, has_effects, renamed

Results = Sequence[int] | None

_F32, _I32, _BOOL = DType.FLOAT32, DType.INT32, DType.BOOL
# Operators that only move values, and the operands that hold those values.
_MOVED = {
    **dict.fromkeys(
        """
        BATCH_TO_SPACE_ND BROADCAST_TO DEPTH_TO_SPACE EXPAND_DIMS GATHER GATHER_ND MIRROR_PAD PAD
        RESIZE_NEAREST_NEIGHBOR REVERSE_SEQUENCE REVERSE_V2 SLICE SPACE_TO_BATCH_ND SPACE_TO_DEPTH
        SPLIT_V STRIDED_SLICE TILE TRANSPOSE UNPACK
        """.split(),  # noqa: SIM905
        slice(1),
    ),
    "SPLIT": slice(1, 2),
    "SELECT_V2": slice(1, 3),
    "DYNAMIC_UPDATE_SLICE": slice(2),
    "PACK": slice(None),
}
_MOST_INDICES, _MOST_REPEATS = 2**16, 128
# Abramowitz and Stegun's formula 7.1.26, whose error is below 1.5e-7.
_ERF_SCALE = 0.3275911
_ERF_POLYNOMIAL = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


def _again(
    editor: Editor, use: Use, names: dict[int, int], dtype: DType | None = None
) -> list[int]:
    """The same operator on other operands."""
    outputs = [editor.like(index, dtype=dtype) for index in use.node.outputs]
    editor.nodes.append(replace(renamed(use.node, names), outputs=tuple(outputs)))
    return outputs


def real_weights(tensor: Tensor) -> Array:
    held = tensor.quantization
    # Old dynamic-range files call their signed bytes uint8. Those with blocks are never that old.
    if tensor.dtype is DType.UINT8 and held and not held.block_size:
        return np.asarray(tensor.value.view(np.int8) * held.spread(tensor.shape)[0])
    return tensor.dequantize(tensor.value).astype(np.float32, copy=False)


def narrow_weights(use: Use) -> dict[int, Tensor]:
    """The operands of at most 16 bits that have scales, provided that all of them are constants."""
    operands = {index: use.tensors[index] for index in use.node.inputs if index != ABSENT}
    narrow = {i: t for i, t in operands.items() if t.quantization and t.dtype.bits <= 16}
    return narrow if all(tensor.is_constant for tensor in narrow.values()) else {}


def widen_weights(editor: Editor, use: Use) -> Results:
    is_product = use.is_dynamic_range or use.node.op == "EMBEDDING_LOOKUP"
    if not (is_product and use.outputs[0].dtype is _F32 and (narrow := narrow_weights(use))):
        return None
    return _again(editor, use, {i: editor.real(real_weights(t)) for i, t in narrow.items()})


def fill_in_weights(editor: Editor, use: Use) -> Results:
    sparse = (i for i in use.node.inputs if i != ABSENT and editor.tensors[i].sparsity)
    names = {index: editor.holding(index, editor.tensors[index].value) for index in sparse}
    return _again(editor, use, names) if names else None


def restate_axes(editor: Editor, use: Use) -> Results:
    names = {}
    for index in set(use.node.inputs) - {ABSENT}:
        tensor = editor.tensors[index]
        if (held := tensor.quantization) and held.axis_was_mended and tensor.is_constant:
            right = replace(held, axis_was_mended=False)
            names[index] = editor.add(replace(tensor, quantization=right))
    return _again(editor, use, names) if names else None


def narrow_parameters(editor: Editor, use: Use) -> Results:
    """Axes, sizes and indices as int32."""
    names = {}
    for index in use.node.inputs[1:] if use.node.op in (*_MOVED, "ARG_MAX", "ARG_MIN") else ():
        value = None if index == ABSENT else editor.value(index)
        is_wide = editor.tensors[index].dtype is DType.INT64 and use.inputs[0].dtype != DType.INT64
        if value is not None and is_wide and np.array_equal(value, value.astype(np.int32)):
            names[index] = editor.literal(value)
    return _again(editor, use, names) if names else None


def as_reshape(editor: Editor, use: Use) -> Results:
    return [editor.reshape(use.node.inputs[0], use.outputs[0].shape)]


def as_gather(editor: Editor, use: Use) -> Results:
    """Any fixed rearrangement, found by applying it to the elements' positions."""
    node = use.node
    sources = node.inputs[_MOVED.get(node.op, slice(0))]
    others = (index for index in node.inputs if index not in sources)
    if len(sources) != 1 or any(editor.value(index) is None for index in others):
        return None
    source = editor.tensors[sources[0]]
    if node.op == "GATHER" or not 0 < source.size < 2**24:
        return None
    places = editor.real(np.arange(1, source.size + 1).reshape(source.shape))
    with editor.block() as probe:
        _again(editor, use, {sources[0]: places}, _F32)
    results = []
    for output, found in zip(use.outputs, editor.evaluate(probe[0]), strict=True):
        taken = found.reshape(-1).astype(np.int64) - 1
        starts = np.flatnonzero(np.diff(taken, prepend=-2) != 1)
        run = gcd(source.size, taken.size, *starts.tolist(), *taken[starts].tolist())
        if not 0 < taken.size // run <= _MOST_INDICES or taken.min() < 0:  # Padding has no source.
            return None
        rows = sources[0]
        if run != source.size or run != taken.size:
            rows = editor.reshape(rows, (source.size // run, run))
            rows = editor.gather(rows, editor.literal(taken[::run] // run))
        results.append(editor.reshape(rows, output.shape))
    return results


def move_as_floats(editor: Editor, use: Use) -> Results:
    """Float32 holds any flag or int16 exactly, and an int32 as two halves."""
    sources = use.node.inputs[_MOVED.get(use.node.op, slice(0))]
    dtype = editor.tensors[sources[0]].dtype if sources else None

    def moved(parts: Sequence[int]) -> list[int]:
        floats = (editor.write("CAST", part, dtype=_F32) for part in parts)
        return _again(editor, use, dict(zip(sources, floats, strict=True)), _F32)

    if dtype is _BOOL:
        return [editor.write("NOT_EQUAL", x, editor.real(0), dtype=_BOOL) for x in moved(sources)]
    if dtype in (DType.INT8, DType.INT16) and use.outputs[0].zero_point == 0:
        pairs = zip(moved(sources), use.node.outputs, strict=True)
        return [editor.write("CAST", value, like=output) for value, output in pairs]
    if dtype is not _I32:
        return None
    base = editor.literal(2**16)
    highs = [editor.write("MUL", editor.write("DIV", source, base), base) for source in sources]
    lows = [editor.write("SUB", *pair) for pair in zip(sources, highs, strict=True)]
    halves = zip(moved(highs), moved(lows), strict=True)
    return [editor.write("ADD", *(editor.write("CAST", x, dtype=_I32) for x in h)) for h in halves]


def as_table(editor: Editor, use: Use) -> Results:
    """A function of one int8 value is its 256 results, which keeps it exact."""
    node = use.node
    if len(node.inputs) != 1 or use.inputs[0].dtype is not DType.INT8:
        return None
    every = editor.holding(node.inputs[0], np.arange(-128, 128, dtype=np.int8))
    (table,) = editor.evaluate(renamed(node, {node.inputs[0]: every}))
    stored = editor.write("CAST", node.inputs[0], dtype=_I32)
    index = editor.write("ADD", stored, editor.literal(128))
    return [editor.gather(editor.holding(node.outputs[0], table), index)]


def fold(editor: Editor, use: Use) -> Results:
    node = use.node
    if has_effects(node, editor.tensors) or not all(tensor.is_constant for tensor in use.inputs):
        return None
    return list(map(editor.holding, node.outputs, editor.evaluate(node)))


def separate_activation(editor: Editor, use: Use) -> Results:
    if use.activation in ("NONE", "SIGN_BIT") or use.outputs[0].dtype is not _F32:
        return None
    plain = replace(use.node, options={**use.node.options, "fused_activation_function": "NONE"})
    return [editor.activate(x, use.activation) for x in _again(editor, editor.use(plain), {})]


def join_in_groups(editor: Editor, use: Use) -> Results:
    parts = list(use.node.inputs)
    if len(parts) <= MOST_JOINED or use.activation != "NONE":
        return None
    while len(parts) > 1:
        groups = (parts[k : k + MOST_JOINED] for k in range(0, len(parts), MOST_JOINED))
        parts = [editor.concatenate(group, use.option("axis")) for group in groups]
    return parts


def without_empty_parts(editor: Editor, use: Use) -> Results:
    """Keras splits a GRU's recurrent product into three, of which the last may be empty."""
    input, _, axis = use.node.inputs
    along = editor.value(axis)
    filled = {index: editor.like(index) for index in use.node.outputs if editor.tensors[index].size}
    if along is None or len(filled) in (0, len(use.outputs)):
        return None
    sizes = editor.literal([editor.shape(index)[along.item()] for index in filled])
    editor.node("SPLIT_V", [input, sizes, axis], list(filled.values()), num_splits=len(filled))
    return [filled.get(index, index) for index in use.node.outputs]


def add_zero_bias(editor: Editor, use: Use) -> Results:
    output = use.outputs[0]
    if len(use.inputs) != 2 or output.dtype is not _F32:
        return None
    operands = (*use.node.inputs[:2], editor.real(np.zeros(output.shape[-1:])))
    return _again(editor, editor.use(replace(use.node, inputs=operands)), {})


def broadcast_first(editor: Editor, use: Use) -> Results:
    shape = use.outputs[0].shape
    smaller = (index for index in use.node.inputs if editor.shape(index) != shape)
    sizes = editor.literal(shape)
    names = {i: editor.write("BROADCAST_TO", i, sizes, shape=shape, op_version=2) for i in smaller}
    return _again(editor, use, names)


def reverse_in_turn(editor: Editor, use: Use) -> Results:
    input, axes = use.node.inputs
    listed = editor.value(axes)
    return None if listed is None else [reduce(editor.reverse, listed.ravel().tolist(), input)]


def select(editor: Editor, use: Use) -> Results:
    """SELECT's condition may choose whole rows."""
    condition, chosen, other = use.node.inputs
    shape = editor.shape(condition)
    condition = editor.reshape(condition, shape + (1,) * (len(editor.shape(chosen)) - len(shape)))
    return [editor.write("SELECT_V2", condition, chosen, other, like=use.node.outputs[0])]


def reduce_any(editor: Editor, use: Use) -> Results:
    flags, axes = use.node.inputs
    negated, shape = editor.write("LOGICAL_NOT", flags), use.outputs[0].shape
    none = editor.write("REDUCE_ALL", negated, axes, shape=shape, keep_dims=use.option("keep_dims"))
    return [editor.write("LOGICAL_NOT", none)]


def zeros_like(editor: Editor, use: Use) -> Results:
    if use.outputs[0].is_variable:
        return None
    return [editor.holding(use.node.outputs[0], np.zeros(use.outputs[0].shape))]


def one_hot(editor: Editor, use: Use) -> Results:
    indices, depth, on, off = use.node.inputs
    if editor.value(depth) is None:
        return None
    shape, dtype = use.outputs[0].shape, use.inputs[0].dtype
    axis = use.option("axis") % len(shape)
    classes = np.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - axis - 1))
    column = editor.reshape(indices, (*shape[:axis], 1, *shape[axis + 1 :]))
    is_hot = editor.write("EQUAL", column, editor.literal(classes, dtype), dtype=_BOOL)
    return [editor.write("SELECT_V2", is_hot, on, off, like=on)]


def float_function(editor: Editor, use: Use) -> Results:
    if use.inputs[0].dtype is not _F32:
        return None
    x, write, real = use.node.inputs[0], editor.write, editor.real
    match use.node.op:
        case "RELU_N1_TO_1" | "RELU_0_TO_1":
            return [editor.clip(x, -1 if "N1" in use.node.op else 0, 1)]
        case "SIGN":
            above, below = (write(op, x, real(0), dtype=_BOOL) for op in ("GREATER", "LESS"))
            return [write("SUB", *(write("CAST", flag, dtype=_F32) for flag in (above, below)))]
        case "GELU" if use.option("approximate"):
            factor = write("ADD", write("MUL", write("SQUARE", x), real(0.044715)), real(1))
            inner = write("MUL", write("MUL", x, factor), real(2 * sqrt(2 / pi)))
            return [write("MUL", x, write("LOGISTIC", inner))]
        case "GELU":
            # x * P(x) = relu(x) - |x| * erfc(|x| / sqrt(2)) / 2
            size = write("ABS", x)
            tail = write("MUL", _erfc(editor, write("MUL", size, real(sqrt(0.5)))), real(0.5))
            return [write("SUB", write("RELU", x), write("MUL", size, tail))]
        case "FlexErf" | "FlexErfc":
            tail = _erfc(editor, write("ABS", x))
            is_negative = write("LESS", x, real(0), dtype=_BOOL)
            erfc = write("SELECT_V2", is_negative, write("SUB", real(2), tail), tail, like=x)
            return [erfc if use.node.op == "FlexErfc" else write("SUB", real(1), erfc)]
        case "POW":
            return _power(editor, x, use)
    return None


def _erfc(editor: Editor, x: int) -> int:
    """For x that is not negative."""
    write, real = editor.write, editor.real
    t = write("DIV", real(1), write("ADD", write("MUL", x, real(_ERF_SCALE)), real(1)))
    total = write("MUL", t, real(_ERF_POLYNOMIAL[0]))
    for coefficient in _ERF_POLYNOMIAL[1:]:
        total = write("MUL", write("ADD", total, real(coefficient)), t)
    return write("MUL", total, write("EXP", write("NEG", write("SQUARE", x))))


def _power(editor: Editor, x: int, use: Use) -> Results:
    value = editor.value(use.node.inputs[1])
    if value is None or editor.shape(x) != use.outputs[0].shape or np.unique(value).size != 1:
        return None
    exponent = float(value.flat[0])
    if exponent in (0.5, -0.5):
        return [editor.write("SQRT" if exponent > 0 else "RSQRT", x)]
    if not exponent.is_integer():
        logarithm = editor.write("MUL", editor.write("LOG", x), editor.real(exponent))
        return [editor.write("EXP", logarithm)]
    if not 0 < abs(exponent) <= 16:
        return None
    product = reduce(partial(editor.write, "MUL"), [x] * abs(int(exponent)))
    return [product if exponent > 0 else editor.write("DIV", editor.real(1), product)]


def transposed_with_bias(editor: Editor, use: Use) -> Results:
    """MediaPipe's operator is TRANSPOSE_CONV with a struct of three integers for its options."""
    input, weights, bias = use.node.inputs
    code, width, height = np.frombuffer(use.node.custom_options[:12], "<i4").tolist()
    shape = use.outputs[0].shape
    options = {"padding": "SAME" if code == 1 else "VALID", "stride_w": width, "stride_h": height}
    operands = (editor.literal(shape), weights, input, bias)
    return [
        editor.write("TRANSPOSE_CONV", *operands, shape=shape, like=input, op_version=3, **options)
    ]


def cast_bytes(editor: Editor, use: Use) -> Results:
    """With a scale of one, DEQUANTIZE is a cast."""
    if use.inputs[0].dtype is not DType.UINT8 or use.outputs[0].dtype is DType.INT8:  # It wraps.
        return None
    scaled = editor.tensor(use.inputs[0].shape, DType.UINT8, quantization(1), "")
    real = editor.write("DEQUANTIZE", editor.copy(use.node.inputs[0], scaled), dtype=_F32)
    if use.outputs[0].dtype is _F32:
        return [real]
    return [editor.write("CAST", real, like=use.node.outputs[0])]


def floor_integers(editor: Editor, use: Use) -> Results:
    """DIV rounds towards zero, one too high where remainder and divisor differ in sign."""
    if use.outputs[0].dtype is not _I32:
        return None
    (x, y), write = use.node.inputs, editor.write
    truncated = write("DIV", x, y)
    rest = write("SUB", x, write("MUL", truncated, y))
    signs = write("MUL", write("CAST", rest, dtype=_F32), write("CAST", y, dtype=_F32))
    is_high = write("CAST", write("LESS", signs, editor.real(0), dtype=_BOOL), dtype=_I32)
    if use.node.op == "FLOOR_DIV":
        return [write("SUB", truncated, is_high)]
    return [write("ADD", rest, write("MUL", is_high, y))]


def reduce_product(editor: Editor, use: Use) -> Results:
    input, axes = use.node.inputs
    listed, rank = editor.value(axes), len(editor.shape(input))
    if listed is None or use.inputs[0].quantization or not rank:
        return None
    for axis in sorted(set((listed.ravel() % rank).tolist()), reverse=True):
        if not 0 < editor.shape(input)[axis] <= _MOST_REPEATS:
            return None
        input = reduce(partial(editor.write, "MUL"), editor.unpack(input, axis))
    return [editor.reshape(input, use.outputs[0].shape)]


def top_k(editor: Editor, use: Use) -> Results:
    """The largest value, then the largest of the rest, and so on."""
    scores, shape = use.node.inputs[0], use.outputs[0].shape
    is_usual = use.inputs[0].dtype is _F32 and use.outputs[1].dtype is _I32
    if not (is_usual and 0 < shape[-1] <= _MOST_REPEATS):
        return None
    write, last, column = editor.write, editor.literal([len(shape) - 1]), (*shape[:-1], 1)
    places = editor.literal(np.arange(editor.shape(scores)[-1]))
    # Minus infinity marks what has been taken, so the scores rank as if none were that low.
    rest = write("MAXIMUM", scores, editor.real(np.finfo(np.float32).min))
    values, indices, lowest = [], [], editor.real(-np.inf)
    for _ in range(shape[-1]):
        best = write("ARG_MAX", rest, last, shape=shape[:-1], dtype=_I32, output_type=_I32)
        indices.append(editor.reshape(best, column))
        is_best = write("EQUAL", places, indices[-1], dtype=_BOOL)
        alone = write("SELECT_V2", is_best, scores, lowest, like=scores)
        values.append(write("REDUCE_MAX", alone, last, shape=column, keep_dims=True))
        rest = write("SELECT_V2", is_best, lowest, rest, like=rest)
    return [editor.concatenate(values, -1), editor.concatenate(indices, -1)]
