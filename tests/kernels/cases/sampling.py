import numpy as np

from interp.graph import DType
from interp.graph.builder import GraphBuilder
from tests.support.cases import Case, constant, given, random_values, result, single


def cases():
    rng = np.random.default_rng(0)
    for seed, seed2 in [(1, 0), (-5, 2**40 + 3)]:
        seeded = {"invokes": 3, "seed": seed, "seed2": seed2}
        for shape in (constant([2, 3]), given([3, 34])):
            name = f"seed {seed} {shape.role}"
            uniform = single(name, "RANDOM_UNIFORM", [shape], result(), **seeded)
            yield uniform.but(tolerance=0)
            yield single(name, "RANDOM_STANDARD_NORMAL", [shape], result(), **seeded)
        logits = random_values(rng, (3, 7))
        logits[1, 2:4] = -np.inf, np.nan
        for dtype in (DType.INT32, DType.INT64):
            operands = [given(logits), constant(9)]
            yield single(f"seed {seed} {dtype}", "MULTINOMIAL", operands, result(dtype), **seeded)

    key, near_carry = 0x0123456789ABCDEF, 2**32 - 2
    for algorithm, state in [
        ("THREEFRY", [key, near_carry]),
        ("PHILOX", [key, 2**64 - 1]),
        ("DEFAULT", [2**64 - 7, near_carry, 2**63 + 5]),
    ]:
        for dtype in (DType.UINT32, DType.INT32, DType.UINT64, DType.INT64):
            graph = GraphBuilder()
            op, start = "STABLEHLO_RNG_BIT_GENERATOR", graph.input([len(state)], DType.UINT64)
            outputs = [graph.tensor([len(state)], DType.UINT64), graph.tensor((3, 5), dtype)]
            graph.node(op, [start], outputs, algorithm=algorithm)
            steps = [[np.array(state, np.uint64)]]
            yield Case(f"{op}-{algorithm} {dtype}", graph.model(*outputs), steps)
