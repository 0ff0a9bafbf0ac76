"""Float graphs with their inputs, and the steps that the passes make of them."""

from unittest import mock

import numpy as np

from interp.graph import DType
from interp.jit.scope import Scope
from tests.jit.harness import check_compiled
from tests.support.cases import Case
from tests.support.graphs import Graph, ints


class Fed(Graph):
    def __init__(self):
        super().__init__()
        self.rng, self.fed = np.random.default_rng(0), []

    def feed(self, values):
        self.fed.append(values)
        return self.input(values.shape, DType.of(values.dtype))

    def normal(self, *shape):
        return self.feed(self.rng.standard_normal(shape, np.float32))

    def turn(self, tensor, *order):
        return self.op("TRANSPOSE", tensor, ints(order))

    def shaped(self, tensor, *shape):
        return self.op("RESHAPE", tensor, ints(shape))

    def case(self, *outputs):
        return Case("", self.finish(*outputs), [self.fed])


def lowered_steps(case):
    """The class of each step that is lowered, once the results are checked."""
    check_compiled(case)
    with mock.patch.object(Scope, "_lower", autospec=True, side_effect=Scope._lower) as lower:
        case.run(backend="jit")
    return [type(call.args[1].step).__name__ for call in lower.call_args_list]
