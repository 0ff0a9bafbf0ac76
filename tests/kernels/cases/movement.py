"""Slicing, reordering, joining and padding."""

import numpy as np

from interp.graph import DType
from interp.graph.builder import quantization
from tests.support.cases import constant, given, random_values, result, single

ALL = ("reference", "micro", "xnnpack")


def types(names):
    return [DType[name.upper()] for name in names.split()]


def data(rng, shape, dtype=DType.FLOAT32):
    """An operand. Types that the official class cannot be fed are constants."""
    quantized = {DType.INT8: -3, DType.UINT8: 120, DType.INT16: 0}
    scales = quantization(0.1, quantized[dtype]) if dtype in quantized else None
    role = constant if dtype is DType.BFLOAT16 else given
    return role(random_values(rng, shape, dtype), scales, dtype)


def like(spec, count):
    return [result(spec.dtype, spec.quantization)] * count


def by_type(rng):
    """Each operator once in each type that the official runtime takes."""
    common = "float32 int8 uint8 int16 int32 int64"
    strides = [constant(v) for v in ([1, 0, -1], [2, 3, 0], [1, 2, -2])]
    blocks = [constant([2, 2]), constant([[1, 1], [0, 2]])]
    border = constant([[0, 1], [2, 0], [1, 1]])
    table = [
        ("SLICE", "bool string uint32 float16", [constant([1, 0, 1]), constant([1, -1, 2])], {}),
        ("STRIDED_SLICE", "bool string uint32 float16", strides, {}),
        ("TRANSPOSE", "bool float16", [constant([2, 0, 1])], {}),
        ("REVERSE_V2", "bool float16", [constant([1])], {}),
        ("TILE", "bool string", [constant([2, 1, 3])], {}),
        ("BROADCAST_TO", "bool uint32 float16", [constant([2, 2, 3, 4])], {"op_version": 2}),
        ("PAD", "bool float16", [border], {}),
        ("MIRROR_PAD", "", [border], {"mode": "REFLECT"}),
        ("SPACE_TO_BATCH_ND", "", blocks, {}),
        ("BATCH_TO_SPACE_ND", "", blocks, {}),
    ]
    for op, more, parameters, options in table:
        for dtype in types(f"{common} {more}"):
            shape = (4, 2, 4, 3) if "BATCH" in op else (2, 3, 4)
            yield single(f"{dtype}", op, [data(rng, shape, dtype), *parameters], **options)
    for dtype in types(common):
        x = data(rng, (2, 4, 2, 8), dtype)
        sizes = [x, constant([1, -1, 0]), constant(1)]
        yield single(f"{dtype}", "SPLIT_V", sizes, like(x, 3), num_splits=3)
        yield single(f"{dtype}", "SPLIT", [constant(-1), x], like(x, 4), num_splits=4)
        fill = given(random_values(rng, (1,), dtype), x.quantization)
        yield single(f"{dtype}", "PADV2", [x, constant([[0, 0], [1, 2], [2, 1], [0, 0]]), fill])
        if dtype is not DType.INT16:
            for op in ("SPACE_TO_DEPTH", "DEPTH_TO_SPACE"):
                yield single(f"{dtype}", op, [x], block_size=2)
    for dtype in types(f"{common} bool float16 uint32"):
        parts = [data(rng, (2, size, 3), dtype) for size in (1, 3, 2)]
        yield single(f"{dtype}", "CONCATENATION", parts, axis=1)
    for dtype in types(f"{common} uint32"):
        parts = [data(rng, (2, 3), dtype) for _ in range(3)]
        yield single(f"{dtype}", "PACK", parts, values_count=3, axis=1)
    for dtype in types("float32 int8 uint8 int16 int32 bool float16"):
        x = data(rng, (2, 3, 4), dtype)
        yield single(f"{dtype}", "UNPACK", [x], like(x, 3), num=3, axis=-2)


def strided_slices(rng):
    x = data(rng, (4, 5, 6))
    for begin, end, strides, masks in [
        ([0, 0, 0], [0, 0, 0], [1, 2, -1], {"begin_mask": 7, "end_mask": 7}),
        ([-9, 9, 9], [9, -9, 2], [3, -2, -1], {}),
        ([3, 1, 0], [1, 1, 6], [1, 1, 1], {}),
        ([-1, 2, 0], [0, 3, 6], [1, 1, 1], {"shrink_axis_mask": 3}),
        ([1, 2, 3], [2, 3, 4], [1, 1, 1], {"shrink_axis_mask": 7}),
        ([2, 1], [0, 4], [1, 1], {"shrink_axis_mask": 1, "begin_mask": 1}),
        ([1], [3], [1], {}),
        ([0, 1], [0, 5], [1, 2], {"ellipsis_mask": 1}),
        ([1, 0, 0], [3, 0, 0], [1, 1, 1], {"ellipsis_mask": 2, "new_axis_mask": 4}),
        ([0, 1, 0, 2], [0, 3, 0, 3], [1, 1, 1, 1], {"new_axis_mask": 5, "shrink_axis_mask": 8}),
        ([1, 2, 0], [2, 3, 5], [1, 1, 2], {"offset": True}),
        ([3, -1, 4], [-2, -3, -4], [-1, -1, -2], {"offset": True}),
    ]:
        for role in (constant, given) if begin[0] == 1 else (constant,):
            name = f"{role.__name__} {begin} {end} {strides} {masks}"
            yield single(name, "STRIDED_SLICE", [x, *map(role, (begin, end, strides))], **masks)

    # The official kernel miscounts where an ellipsis stands for no axis.
    bounds = [[1, 0, 1, 1], [3, 0, 4, 5], [1, 1, 1, 1]]
    case = single("empty ellipsis", "STRIDED_SLICE", [x, *map(constant, bounds)], ellipsis_mask=2)
    yield case.but(expected=[[x.values[1:3, ..., 1:4, 1:5]]])


def reorderings(rng):
    x = data(rng, (2, 3, 4, 5))
    for perm in ([0, 1, 2, 3], [0, 3, 1, 2], [3, 2, 1, 0], [1, 0, -2, -1]):
        yield single(f"{perm}", "TRANSPOSE", [x, constant(perm)])
    yield single("perm as input", "TRANSPOSE", [x, given([0, 2, 3, 1])])
    six = data(rng, (2, 1, 3, 2, 3, 2))
    yield single("six axes", "TRANSPOSE", [six, constant([5, 0, 3, 1, 4, 2])])
    for axes in ([0], [3], [-1], [1, 2]):
        yield single(f"{axes}", "REVERSE_V2", [x, constant(axes)])
    yield single("as inputs", "SLICE", [x, given([0, 1, 1, 0]), given([-1, 2, 3, 5])])
    wide = [constant(np.array(v, np.int64)) for v in ([1, 0, 4, 0], [1, 3, -1, 2])]
    yield single("int64 bounds, empty", "SLICE", [x, *wide])
    yield single("int64 multiples", "TILE", [x, given(np.array([1, 2, 3, 1], np.int64))])
    yield single("from scalar", "BROADCAST_TO", [given(1.5), given([2, 3])], op_version=2)
    yield single(
        "inner", "BROADCAST_TO", [data(rng, (3, 1, 1)), constant([3, 4, 19])], op_version=2
    )
    yield single("axis as input", "SPLIT", [given([1]), x], like(x, 3), num_splits=3)
    vector = data(rng, (3,))
    yield single("to scalars", "UNPACK", [vector], like(vector, 3), num=3)
    yield single("block 3", "SPACE_TO_DEPTH", [data(rng, (1, 6, 9, 2))], block_size=3)
    yield single("block 3", "DEPTH_TO_SPACE", [data(rng, (2, 2, 3, 18))], block_size=3)


def joins(rng):
    for axis in (0, 1, -1):
        parts = [data(rng, (2, 3, 4)) for _ in range(2)]
        yield single(f"axis {axis}", "CONCATENATION", parts, axis=axis).but(profiles=ALL)
        yield single(f"axis {axis}", "PACK", parts, values_count=2, axis=axis)
    yield single("with empty", "CONCATENATION", [data(rng, (0, 3)), data(rng, (2, 3))])
    yield single("one", "CONCATENATION", [data(rng, (2, 3))])
    yield single("scalars", "CONCATENATION", [constant(1), constant(2)])
    yield single("scalars", "PACK", [given(1), constant(2)], values_count=2)
    codes = np.arange(256, dtype=np.uint8)
    # Ratios of a half and a quarter make ties; 0.3 / 0.7 rounds in float32.
    for scale, zero_point in ((0.2, 128), (0.7, 3), (0.013, 200)):
        pairs = ((scale, zero_point), (0.1, 127), (0.05, 0), (0.3, 77))
        parts = [given(codes, quantization(*pair)) for pair in pairs]
        case = single(f"rescaled to {scale}", "CONCATENATION", parts)
        yield case.but(profiles=("reference", "xnnpack"))
    parts = [given(random_values(rng, (5,), DType.INT16), quantization(s)) for s in (0.1, 0.3)]
    yield single("int16 is never rescaled", "CONCATENATION", parts).but(profiles=ALL)


def borders(rng):
    for dtype in types("float32 int8"):
        x = data(rng, (1, 4, 5, 3), dtype)
        paddings = constant([[0, 0], [1, 2], [3, 0], [0, 1]])
        yield single(f"{dtype} image", "PAD", [x, paddings]).but(profiles=ALL)
    x = data(rng, (3, 4))
    yield single("int64 paddings", "PAD", [x, given(np.array([[1, 0], [0, 2]], np.int64))])
    yield single("none", "PAD", [x, constant([[0, 0], [0, 0]])])
    yield single("empty input", "PAD", [data(rng, (0, 2)), constant([[1, 1], [0, 1]])])
    yield single("five axes", "PAD", [data(rng, (2, 1, 2, 1, 2)), constant([[1, 1]] * 5)])
    for mode, widest in (("REFLECT", [[2, 2], [3, 3]]), ("SYMMETRIC", [[3, 3], [4, 4]])):
        yield single(f"{mode} widest", "MIRROR_PAD", [x, constant(widest)], mode=mode)
        yield single(f"{mode} given", "MIRROR_PAD", [x, given([[0, 1], [2, 0]])], mode=mode)
    for shape, block, edges in [
        ((2, 7, 3), [3], [[1, 1]]),
        ((1, 1, 9, 2), [4, 2], [[2, 1], [3, 2]]),
        ((2, 4, 6, 1), [2, 3], [[0, 0], [0, 0]]),
        ((1, 11, 2, 2), [4, 1], [[5, 4], [0, 0]]),
    ]:
        operands = [constant(block), given(edges) if len(block) == 1 else constant(edges)]
        yield single(f"{shape}", "SPACE_TO_BATCH_ND", [data(rng, shape), *operands])
        rows = (np.add(shape[1:-1], np.sum(edges, axis=1)) // block).tolist()
        folded = data(rng, (shape[0] * np.prod(block), *rows, shape[-1]))
        yield single(f"{shape}", "BATCH_TO_SPACE_ND", [folded, *operands])


def cases():
    rng = np.random.default_rng(0)
    for table in (by_type, strided_slices, reorderings, joins, borders):
        yield from table(rng)
