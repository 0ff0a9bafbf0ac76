from dataclasses import replace

import numpy as np

from interp.graph import DType
from interp.graph.builder import GraphBuilder
from tests.support.cases import constant, given, random_values, single

TYPES = (DType.FLOAT32, DType.INT8, DType.INT32, DType.INT64)


def _with_body(case, op, dtype):
    body = GraphBuilder()
    pair = [body.input((), dtype), body.input((), dtype)]
    callee = body.subgraph(body.apply(op, pair, (), dtype) if op else pair[1])
    return case.but(model=replace(case.model, subgraphs=(*case.model.subgraphs, callee)))


def _with_output_rank(case, rank):
    """The official gather takes its output's rank from the file."""
    (main,) = case.model.subgraphs
    tensors = (*main.tensors[:-1], replace(main.tensors[-1], shape=(1,) * rank))
    return case.but(model=replace(case.model, subgraphs=(replace(main, tensors=tensors),)))


def cases():
    rng = np.random.default_rng(0)
    for family in (_padding, _windows, _gathers, _scatters):
        yield from family(rng)


def _padding(rng):
    for dtype in (*TYPES, DType.BOOL, DType.FLOAT16):
        values, fill = given(random_values(rng, (3, 4), dtype)), given([1], dtype=dtype)
        yield single(f"{dtype}", "DILATE", [values, given([2, 3]), fill])
        amounts = {"edge_padding_low": (1, 0), "edge_padding_high": (2, 1)}
        yield single(
            f"{dtype}", "STABLEHLO_PAD", [values, fill], **amounts, interior_padding=(0, 2)
        )
    for low, high, interior in [((-1, 2), (0, -2), (0, 0)), ((-1, -4), (-2, -1), (2, 1))]:
        yield single(
            f"cropped {low}",
            "STABLEHLO_PAD",
            [given(random_values(rng, (4, 5))), given(9.0)],
            edge_padding_low=low,
            edge_padding_high=high,
            interior_padding=interior,
        )


def _windows(rng):
    pairs = [(op, dtype) for op in ("ADD", "MUL", "MAXIMUM", "MINIMUM") for dtype in TYPES[::2]]
    pairs += [("ADD", DType.INT8), ("MAXIMUM", DType.UINT8), ("MINIMUM", DType.INT16)]
    bodies = {"ALL": "LOGICAL_AND", "ANY": "LOGICAL_OR"}
    for function, dtype in (*pairs, ("ALL", DType.BOOL), ("ANY", DType.BOOL)):
        initial = constant(function != "ANY", dtype=dtype)
        operands = [given(random_values(rng, (6, 7), dtype)), initial]
        geometry = [constant(np.array(sizes)) for sizes in ([2, 2], [1, 3], [2, 1])]
        name = f"{function} {dtype}"
        yield single(name, "REDUCE_WINDOW", operands + geometry, reduce_function=function)
        case = single(
            name,
            "STABLEHLO_REDUCE_WINDOW",
            operands,
            window_dimensions=(2, 2),
            window_strides=(3, 1),
            base_dilations=(2, 1),
            window_dilations=(1, 2),
            padding=(1, 2, -1, 1),
            body_subgraph_index=1,
        )
        yield _with_body(case, bodies.get(function, function), dtype)


def _gathers(rng):
    for dtype in TYPES:
        operand = given(random_values(rng, (3, 4, 2), dtype))
        starts = [[[0, 0], [1, 0], [2, 1]], [[0, 1], [1, 1], [9, 2]]]
        case = single(
            f"{dtype}",
            "STABLEHLO_GATHER",
            [operand, given(starts, dtype=DType.INT64)],
            offset_dims=(2, 3),
            collapsed_slice_dims=(0,),
            start_index_map=(1, 0),
            index_vector_dim=2,
            slice_sizes=(1, 2, 2),
        )
        yield _with_output_rank(case, 4)
    case = single(
        "columns",
        "STABLEHLO_GATHER",
        [given(random_values(rng, (3, 5))), given([[4], [0], [2], [2]])],
        offset_dims=(0,),
        collapsed_slice_dims=(1,),
        start_index_map=(1,),
        index_vector_dim=1,
        slice_sizes=(3, 1),
    )
    yield _with_output_rank(case, 2)


def _scatters(rng):
    for body in (None, "ADD", "MULTIPLY", "MAXIMUM", "MINIMUM"):
        for dtype in TYPES[::2]:
            operands = [
                given(random_values(rng, (3, 4, 2), dtype)),
                given([[[0, 2], [1, 0], [2, 1]], [[0, 1], [1, 0], [0, 9]]]),
                given(random_values(rng, (2, 3, 2, 2), dtype)),
            ]
            case = single(
                f"{body} {dtype}",
                "STABLEHLO_SCATTER",
                operands,
                update_window_dims=(2, 3),
                inserted_window_dims=(0,),
                scatter_dims_to_operand_dims=(1, 0),
                index_vector_dim=2,
                update_computation_subgraph_index=1,
            )
            yield _with_body(case, body and f"STABLEHLO_{body}", dtype)
