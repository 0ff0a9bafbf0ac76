"""Refusals of the searching, segment, detection, spectral, random and StableHLO data operators."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

from interp import BrokenModelError, InputError, LimitError, Limits, UnsupportedModelError
from interp.graph import DType
from tests.support.cases import Case, constant, given, result, single
from tests.support.graphs import Graph

ROW, INDEX = given([1.0, 2.0, 3.0]), result(DType.INT32)
WINDOWS = {"offset_dims": (0,), "start_index_map": (0,), "slice_sizes": (2,)}


def spectrogram(**options):
    encoded = bytes(flexbuffers.Dumps(options))
    return single("", "AudioSpectrogram", [given([[1.0]])], custom_options=encoded)


def unfilled_table():
    graph = Graph()
    table = graph.op(
        "HASHTABLE", dtype=DType.RESOURCE, key_dtype=DType.INT64, value_dtype=DType.INT64
    )
    found = graph.op("HASHTABLE_FIND", table, np.int64([1]), np.int64(0), dtype=DType.INT64)
    return Case("", graph.finish(found), [[]])


REFUSALS = {
    "top 4 of shape": (InputError, single("", "TOPK_V2", [ROW, given(4)], [result(), INDEX])),
    "not in rising order": (
        BrokenModelError,
        single("", "BUCKETIZE", [ROW], INDEX, boundaries=(2.0, 1.0)),
    ),
    "segment_ids must be in rising order": (
        InputError,
        single("", "SEGMENT_SUM", [ROW, given([0, 1, 0])]),
    ),
    "segment id 2 is out of range": (
        InputError,
        single("", "UNSORTED_SEGMENT_SUM", [ROW, given([0, 2, 1]), constant(2)]),
    ),
    r"index \[5\] is outside \[5\]": (
        InputError,
        single("", "SPARSE_TO_DENSE", [given([5]), constant([5]), given(1), given(0)]),
    ),
    "diagonal has shape": (
        InputError,
        single("", "MATRIX_SET_DIAG", [given(np.ones((2, 2), "f")), ROW]),
    ),
    "option window_size is missing": (BrokenModelError, spectrogram(stride=1)),
    "option stride is 0": (BrokenModelError, spectrogram(window_size=4, stride=0)),
    "dilation is": (InputError, single("", "DILATE", [ROW, given([0]), given(0.0)])),
    "do not fit shapes": (
        InputError,
        single("", "STABLEHLO_GATHER", [ROW, given([0, 0])], **WINDOWS),
    ),
    "combined by 'UNSUPPORTED'": (
        UnsupportedModelError,
        single("", "REDUCE_WINDOW", [ROW, given(0.0), *[constant(np.int64([1]))] * 3]),
    ),
    "before anything has been imported": (InputError, unfilled_table()),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message, backend):
    error, case = REFUSALS[message]
    with pytest.raises(error, match=message):
        case.run(backend=backend)


def test_skip_grams_cannot_multiply_without_end():
    sentence = given(np.array([b"word " * 60], object))
    case = single("", "SKIP_GRAM", [sentence], ngram_size=30, max_skip_size=60)
    with pytest.raises(LimitError, match="memory"):
        case.run(limits=Limits(memory=2**12))


def test_unseeded_nodes_differ_from_each_other_but_not_from_run_to_run(backend):
    graph = Graph()
    outputs = [graph.op("RANDOM_UNIFORM", np.int32([50]), dtype=DType.FLOAT32) for _ in range(2)]
    case = Case("", graph.finish(*outputs), [[], []])
    draws = np.array(case.run(backend=backend))
    assert np.unique(draws).size == draws.size
    np.testing.assert_array_equal(case.run(backend=backend), draws)
