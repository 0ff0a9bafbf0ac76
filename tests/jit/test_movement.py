from itertools import permutations

import numpy as np
import pytest

from interp import InputError
from interp.graph import DType
from interp.kernels.registry import OPERATORS
from tests.jit.harness import check_compiled
from tests.support.cases import Case, cases_of, constant, given, random_values, result, single
from tests.support.graphs import Graph, ints

ELEMENTS = (DType.UINT8, DType.INT16, DType.FLOAT32, DType.INT64)
LEFT_TO_NUMPY = ("string", "empty", "(0,", "SCATTER_ND-bool", "to float16")


def has_fixed_shapes(case):
    fed = case.model.subgraphs[0].inputs
    node = case.model.subgraphs[0].nodes[0]
    declarations = OPERATORS[node.op].declarations(len(node.inputs))
    pairs = zip(node.inputs, declarations, strict=False)
    return not any(index in fed and operand.decides_shape for index, (_, operand) in pairs)


@pytest.mark.parametrize("family", ["reshaping", "movement", "indexing"])
def test_every_case_with_fixed_shapes_is_compiled(family):
    for case in filter(has_fixed_shapes, cases_of(family)):
        check_compiled(case, whole=not any(word in case.name for word in LEFT_TO_NUMPY))


def joined(name, build, shapes, dtype=DType.FLOAT32):
    """One model that applies `build` to an input of each shape, with every result in the arena."""
    rng, g = np.random.default_rng(0), Graph()
    results = [y for shape in shapes for y in build(g, g.input(shape, dtype), shape)]
    flat = [g.op("RESHAPE", y, ints([-1])) for y in results]
    values = [random_values(rng, shape, dtype) for shape in shapes]
    return Case(name, g.finish(g.op("CONCATENATION", *flat)), [values], tolerance=0)


@pytest.mark.parametrize("dtype", ELEMENTS, ids=str)
def test_transposes_around_each_tile_edge(target, dtype):
    shapes = [(2, 17), (17, 3), (3, 33), (4, 4), (7, 9), (8, 8), (9, 23), (2, 16, 15)]

    def build(g, x, shape):
        return [g.op("TRANSPOSE", x, ints(order)) for order in permutations(range(len(shape)))]

    check_compiled(joined("transposes", build, shapes, dtype))


def test_runs_and_borders_around_each_vector_edge(target):
    def build(g, x, shape):
        padded = g.op("PAD", x, ints([[0, 0], [shape[1], 1]]))
        return padded, g.op("GATHER", x, ints([2, 0, 2])), g.op("REVERSE_V2", x, ints([0]))

    sizes = (1, 2, 3, 8, 15, 16, 17, 32, 63, 64, 65, 200)
    check_compiled(joined("runs", build, [(3, size) for size in sizes], DType.UINT8))


def test_operands_that_are_written_in_place_stay_whole_for_others():
    def build(g, x, shape):
        a = g.op("REVERSE_V2", x, ints([0]))
        first = g.op("CONCATENATION", a, x, a)
        updated = g.op("DYNAMIC_UPDATE_SLICE", a, np.ones((1, 2), "f4"), ints([1, 1]))
        row = g.op("GATHER", updated, ints([0]))
        again = g.op("DYNAMIC_UPDATE_SLICE", updated, np.zeros((1, 2), "f4"), ints([0, 0]))
        last = g.op("DYNAMIC_UPDATE_SLICE", again, row, ints([2, 0]))
        return first, g.op("PAD", a, ints([[1, 1], [0, 0]])), row, last

    check_compiled(joined("in place", build, [(3, 4)]))


TABLE = given(np.zeros((3, 4), np.float32))


@pytest.mark.parametrize("bad", [-1, 5, 2**31 - 1, -(2**31)])
@pytest.mark.parametrize(
    "build",
    [
        lambda i: single("", "GATHER", [TABLE, given([0, i])]),
        lambda i: single("", "GATHER", [TABLE, constant([i])], axis=1),
        lambda i: single("", "GATHER_ND", [TABLE, given([[1, i]])]),
        lambda i: single("", "EMBEDDING_LOOKUP", [given([i]), TABLE], result()),
        lambda i: single("", "SCATTER_ND", [given([[i]]), given([1]), constant([4])]),
        lambda i: single("", "REVERSE_SEQUENCE", [TABLE, given([1, i, 2])], seq_dim=1),
    ],
)
def test_an_index_out_of_range_is_refused(backend, build, bad):
    with pytest.raises(InputError, match=f"holds {bad}, which is outside"):
        build(bad).run(backend=backend)
