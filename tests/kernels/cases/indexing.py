"""Indices that come from data, and operators on shapes."""

from dataclasses import replace

import numpy as np

from interp.graph import DType, Quantization
from interp.graph.builder import quantization
from interp.graph.sparsity import Level, Sparsity
from tests.kernels.cases.movement import data, types
from tests.support.cases import constant, given, random_values, result, single


def gathers(rng):
    for dtype in types("float32 int8 uint8 int16 int32 int64 bool float16"):
        yield single(f"{dtype}", "GATHER", [data(rng, (4, 3), dtype), given([[3, 0], [1, 1]])])
    yield single("string", "GATHER", [data(rng, (4,), DType.STRING), given([3, 0, 3])])
    x = data(rng, (2, 3, 4, 5))
    for axis, batch_dims, shape, kind in [
        (0, 0, (), "i4"),
        (2, 0, (), "i8"),
        (-1, 0, (2, 3), "i2"),
        (1, 0, (0,), "i4"),
        (1, 1, (2,), "i4"),
        (2, 1, (2, 3), "i8"),
        (3, 2, (2, 3, 2, 2), "i4"),
        (2, -1, (2, 3, 6), "i4"),
    ]:
        indices = given(np.asarray(rng.integers(x.values.shape[axis], size=shape), kind))
        name = f"axis {axis}, batch_dims {batch_dims}, {shape}"
        yield single(name, "GATHER", [x, indices], axis=axis, batch_dims=batch_dims)
    yield single("constant indices", "GATHER", [x, constant([2, 0])], axis=1)
    for dtype in types("float32 int8 uint8 int16 int32 int64 bool string"):
        yield single(
            f"{dtype}", "GATHER_ND", [data(rng, (3, 2, 2), dtype), given([[2, 1], [0, 0]])]
        )
    for shape, kind in (((1,), "i2"), ((4,), "i8"), ((2, 3, 3), "i4"), ((0, 2), "i4")):
        indices = given(rng.integers(2, size=shape).astype(kind))
        yield single(f"indices {shape}", "GATHER_ND", [x, indices])
    for dtype in types("float32 uint8 int16 int32 int64"):
        operands = [data(rng, (3, 4, 2), dtype), given([4, 0, 3])]
        yield single(f"{dtype}", "REVERSE_SEQUENCE", operands, seq_dim=1, batch_dim=0)
    lengths = given(np.array([2, 3, 0, 1], np.int64))
    yield single("time first", "REVERSE_SEQUENCE", [x, lengths], seq_dim=1, batch_dim=2)


def embeddings(rng):
    lookup = given([4, 0, 2, 4])
    for dtype in types("float32 int8 int32"):
        table = data(rng, (5, 2, 3), dtype)
        output = result(dtype, table.quantization)
        yield single(f"{dtype}", "EMBEDDING_LOOKUP", [lookup, table], output)
    by_row = quantization(rng.uniform(0.01, 0.1, 5))
    for dtype in types("int8 uint8 int4 int2"):
        for name, scales in (("tensor", quantization(0.03)), ("row", by_row)):
            table = constant(random_values(rng, (5, 8), dtype), scales, dtype)
            yield single(f"{dtype} by {name}", "EMBEDDING_LOOKUP", [lookup, table], result())
    yield single("to float16", "EMBEDDING_LOOKUP", [lookup, table], result(DType.FLOAT16))
    scales = rng.uniform(0.01, 0.1, 10).astype(np.float16).astype(np.float32)
    blocks = Quantization(scales, np.zeros(10, np.int64), block_size=32)
    for dtype in types("int4 int2"):
        table = constant(random_values(rng, (5, 64), dtype), blocks, dtype)
        yield single(f"{dtype} in blocks", "EMBEDDING_LOOKUP", [lookup, table], result())


def scatters(rng):
    indices = given([[1, 0], [2, 2], [1, 0]])
    for dtype in types("float32 int8 uint8 int32 int64 bool"):
        updates = data(rng, (3, 2), dtype)
        operands = [indices, updates, constant([3, 3, 2])]
        yield single(f"{dtype}", "SCATTER_ND", operands, result(dtype, updates.quantization))
    operands = [given([[[3], [0]]]), data(rng, (1, 2)), given([5])]
    yield single("shape as input", "SCATTER_ND", operands, result())
    for dtype in types("float32 int8 int16 int32 int64 bool float16"):
        operands = [data(rng, (3, 4, 5), dtype), data(rng, (2, 1, 3), dtype), given([1, 2, 1])]
        yield single(f"{dtype}", "DYNAMIC_UPDATE_SLICE", operands)
    for update, start in (((2, 4), [9, -3]), ((3, 4), [1, 1]), ((1, 2), [-1, 9])):
        operands = [data(rng, (3, 4)), data(rng, update), given(np.array(start, np.int64))]
        yield single(f"{update} at {start}", "DYNAMIC_UPDATE_SLICE", operands)
    for dtype in types("float32 int32 int64 int8 uint8 bool"):
        on, off = (given(dtype.cast(value)) for value in (5, 0))
        operands = [given([[0, 2], [-1, 3]]), constant(3), on, off]
        yield single(f"{dtype}", "ONE_HOT", operands, result(dtype), axis=-1)
    for axis, indices in ((0, 1), (0, [1, 0]), (1, [[1, 0, 7]])):
        operands = [given(np.array(indices, np.int64)), given(2), constant(1.5), constant(-1.0)]
        yield single(f"axis {axis} of {indices}", "ONE_HOT", operands, result(), axis=axis)


def shapes(rng):
    for shape in ((0, 2), (2, 3, 4)):
        x = data(rng, shape)
        for dtype in types("int32 int64"):
            yield single(f"{shape} {dtype}", "SHAPE", [x], result(dtype), out_type=dtype)
        yield single(f"{shape}", "RANK", [x], result(DType.INT32))
    for dtype in types("float32 int32 int64"):
        yield single(f"{dtype}", "ZEROS_LIKE", [data(rng, (2, 3), dtype)])
        for bounds in ((2, 11, 3), (5, -4, -3), (3, 4, 7)):
            yield single(f"{dtype} {bounds}", "RANGE", [given(dtype.cast(v)) for v in bounds])
    yield single("tenths", "RANGE", [constant(v) for v in (0.1, 30.0, 0.1)]).but(tolerance=0)
    for dtype in types("float32 int8 int16 int32 int64 bool string float16"):
        value = constant(b"word") if dtype is DType.STRING else data(rng, (), dtype)
        output = result(dtype, value.quantization)
        yield single(f"{dtype}", "FILL", [constant([2, 3]), value], output)
    yield single("dims as input", "FILL", [given(np.array([3, 1], "i8")), given(1.0)], result())
    for dtype in types("int32 int64"):
        operands = [given(dtype.cast(shape)) for shape in ([4, 1, 0, 3], [5, 1, 3])]
        yield single(f"{dtype}", "BROADCAST_ARGS", operands)
    for names, shape in [
        ("float32 int32", (2, 3)),
        ("int32 uint32", ()),
        ("uint32 int16", (3,)),
        ("int64 uint8", (2,)),
        ("int16 uint32", (3, 2)),
        ("uint8 int64", (8,)),
    ]:
        source, target = types(names)
        yield single(names, "BITCAST", [given(random_values(rng, shape, source))], result(target))
    # The official class cannot return these empty outputs.
    nothing = [[np.zeros(0, np.int32)]]
    yield single("scalar", "SHAPE", [given(1)], out_type=DType.INT32).but(expected=nothing)
    yield single("empty", "RANGE", [given(3), given(3), given(1)]).but(expected=nothing)
    yield single("empty", "TILE", [given([1, 2]), given([0])]).but(expected=nothing)


def densify():
    dense = np.array([[6, 0, 9, 8], [0, 0, 0, 0], [5, 0, 0, 7]], np.float32)
    case = single("compressed rows", "DENSIFY", [constant(dense[dense != 0])])
    (graph,) = case.model.subgraphs
    levels = (Level(3), Level(4, np.array([0, 3, 3, 5]), np.array([0, 2, 3, 0, 3])))
    sparse = replace(graph.tensors[0], shape=dense.shape, sparsity=Sparsity((0, 1), (), levels))
    graph = replace(graph, tensors=(sparse, *graph.tensors[1:]))
    return case.but(model=replace(case.model, subgraphs=(graph,)))


def cases():
    rng = np.random.default_rng(0)
    for table in (gathers, embeddings, scatters, shapes):
        yield from table(rng)
    yield densify()
