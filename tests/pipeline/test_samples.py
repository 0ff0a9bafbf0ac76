import numpy as np
import pytest

from interp.errors import LimitError
from interp.graph import DType
from interp.pipeline.samples import sample_inputs
from tests.support.graphs import Graph


@pytest.mark.parametrize("dtype", [d for d in DType if d not in (DType.RESOURCE, DType.VARIANT)])
def test_every_type_is_seeded_and_varies(dtype):
    graph = Graph()
    model = graph.model(graph.input((8, 8), dtype), graph.input((), dtype))
    (first, scalar), (again, _), (other, _) = (sample_inputs(model, seed) for seed in (1, 1, 2))
    assert (first.dtype, first.shape, scalar.shape) == (dtype.numpy, (8, 8), ())
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_values_suit_their_use():
    graph = Graph()
    tokens = graph.op("CAST", graph.input((500,)), dtype=DType.INT32)
    rows = graph.op("GATHER", np.zeros((7, 2), np.float32), tokens)
    logarithm = graph.op("LOG", graph.op("SQUEEZE", graph.input((1, 500))))
    indices, positive = sample_inputs(graph.model(rows, logarithm))
    assert set(indices.tolist()) == set(range(7))
    assert positive.min() > 0


def test_a_huge_input_is_refused_before_it_is_made():
    graph = Graph()
    with pytest.raises(LimitError, match="memory"):
        sample_inputs(graph.model(graph.input((2**20, 2**20))))
