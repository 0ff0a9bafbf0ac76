import numpy as np

from interp.graph import DType
from interp.graph.builder import GraphBuilder
from tests.support.cases import Case, constant, given, random_values, result, single

WORDS = np.array([b"one", b"two", b"", b"two", b"five"], object)
NUMBERS = np.array([1, 2, 2**40, 4, 1])


def _table(keys, values):
    """Each invoke imports what it is given, so the second import must be ignored."""
    key_type, value_type = DType.of(keys.dtype), DType.of(values.dtype)
    graph = GraphBuilder()
    options = {"table_id": 3, "key_dtype": key_type, "value_dtype": value_type}
    table = graph.apply("HASHTABLE", [], (1,), DType.RESOURCE, **options)
    entries = [graph.input((4,), key_type), graph.input((4,), value_type)]
    graph.node("HASHTABLE_IMPORT", [table, *entries], [])
    search = [table, graph.constant(keys[None]), graph.constant(values[2:3])]
    found = graph.apply("HASHTABLE_FIND", search, (1, 5), value_type)
    size = graph.apply("HASHTABLE_SIZE", [table], (1,), DType.INT64)
    steps = [[keys[:4], values[:4]], [keys[1:], values[:4]]]
    return Case(f"HASHTABLE-{key_type} to {value_type}", graph.model(found, size), steps)


def cases():
    yield _table(WORDS, NUMBERS)
    yield _table(NUMBERS, WORDS)
    rng = np.random.default_rng(0)
    for dtype, shape in [(DType.FLOAT32, (3, 2)), (DType.INT8, (3,)), (DType.STRING, (3,))]:
        values = constant(random_values(rng, shape, dtype))
        operands = [given([1234, -292, -11, 0, 9999]), constant([-11, 0, 1234]), values]
        outputs = [result(dtype), result(DType.UINT8)]
        yield single(f"{dtype}", "HASHTABLE_LOOKUP", operands, outputs)
