"""No official runtime has these, so the expected values follow TensorFlow's definitions."""

import numpy as np

from interp.graph import DType
from tests.support.cases import Case
from tests.support.graphs import F32, I32, VARIANT, Graph, floats, ints

X = np.arange(1, 7, dtype=np.float32).reshape(3, 2)
ROW, ANY, ZERO = ints([2]), ints(-1), np.zeros(2, np.float32)


def listed(g, x):
    return g.flex("TensorListFromTensor", x, ROW)


def stacked(g, items):
    return g.flex("TensorListStack", items, ANY, types=[F32])


def set_item(g, x):
    reserved = g.flex("TensorListReserve", ints([-1]), ints(3))
    row = g.flex("TensorListGetItem", listed(g, x), ints(2), ROW, types=[F32])
    first, second = (g.flex("TensorListSetItem", reserved, ints(at), row) for at in (0, 1))
    unset = g.flex("TensorListGetItem", first, ints(1), ANY, types=[F32])
    outputs = stacked(g, first), stacked(g, second), unset
    return outputs, [[X[2], ZERO, ZERO], [ZERO, X[2], ZERO], ZERO]


def set_item_beyond_the_end(g, x):
    operands = listed(g, x), ints(300), floats([8, 9])
    grown = g.flex("TensorListSetItem", *operands, resize_if_index_out_of_bounds=True)
    return [stacked(g, grown)], [[*X, *[ZERO] * 297, [8, 9]]]


def push_and_pop(g, x):
    items = g.flex("EmptyTensorList", ANY, ints(-1))
    for value in (x, g.op("NEG", x)):
        items = g.flex("TensorListPushBack", items, value)
    rest, last = g.flex("TensorListPopBack", items, ANY, types=[VARIANT, F32])
    facts = [g.flex(f"TensorList{op}", items, types=[I32]) for op in ("Length", "ElementShape")]
    return [stacked(g, rest), last, *facts], [[X], -X, ints(2), ANY]


def resize(g, x):
    shrunk = g.flex("TensorListResize", listed(g, x), ints(1))
    return [stacked(g, g.flex("TensorListResize", shrunk, ints(2)))], [[X[0], ZERO]]


def scatter_and_gather(g, x):
    spread = g.flex("TensorListScatter", x, ints([3, 0, 1]), ROW)
    longer = g.flex("TensorListScatterV2", x, ints([2, 1, 0]), ROW, ints(4))
    merged = g.flex("TensorListScatterIntoExistingList", spread, x, ints([4, 2, 0]))
    chosen = g.flex("TensorListGather", spread, ints([3, 2, 3]), ROW, types=[F32])
    outputs = stacked(g, longer), stacked(g, merged), chosen
    return outputs, [[*X[::-1], ZERO], X[[2, 2, 1, 0, 0]], [X[0], ZERO, X[0]]]


def split_and_concat(g, x):
    pieces = g.flex("TensorListSplit", x, ints([-1, 2]), np.array([2, 0, 1], np.int64))
    types = [F32, DType.INT64]
    whole = g.flex("TensorListConcat", pieces, types=types)
    longer, lengths = g.flex("TensorListResize", pieces, ints(4)), np.array([2, 0, 1, 2], np.int64)
    padded = g.flex("TensorListConcatV2", longer, ANY, lengths, types=types)
    return [*whole, *padded], [X, lengths[:3], [*X, ZERO, ZERO], lengths]


def several_lists(g, x):
    both = g.flex("TensorListConcatLists", listed(g, x), listed(g, g.op("NEG", x)))
    batch = g.flex("TensorListPushBackBatch", g.op("RESHAPE", both, ints([1])), floats([[8, 9]]))
    return [stacked(g, batch)], [[*X, *-X, [8, 9]]]


def running_sum(g, x):
    def step(g, i, sums, total, rows):
        total = g.op("ADD", total, g.flex("TensorListGetItem", rows, i, ROW, types=[F32]))
        return g.flex("TensorListSetItem", sums, i, total), total, rows

    reserved = g.flex("TensorListReserve", ints([-1]), ints(4))
    sums, total, _ = g.repeat(3, step, reserved, ZERO, listed(g, x))
    return [stacked(g, sums), total], [[*X.cumsum(axis=0), ZERO], X.sum(axis=0)]


def cases():
    for build in (
        set_item,
        set_item_beyond_the_end,
        push_and_pop,
        resize,
        scatter_and_gather,
        split_and_concat,
        several_lists,
        running_sum,
    ):
        g = Graph()
        outputs, values = build(g, g.input(X.shape))
        expected = [g.tensors[i].dtype.cast(v) for i, v in zip(outputs, values, strict=True)]
        name = f"TensorList-{build.__name__}"
        yield Case(name, g.finish(*outputs), [[X]] * 2, expected=[expected] * 2)
