"""One model that holds many independent nodes, so that a sweep is loaded and linked once."""

import numpy as np
import pytest

from interp.graph import DType
from interp.graph.builder import GraphBuilder
from interp.jit.native.host import runnable_targets
from tests.jit.harness import check_compiled
from tests.support.cases import Case, random_values
from tests.support.quantized import QUANTIZED_TYPES, spanning

EDGES = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65, 130)
# Targets that differ only in their dot products give these kernels the same code.
_BY_WIDTH = {target.vector_bytes: name for name, target in reversed(runnable_targets().items())}
each_width = pytest.mark.parametrize("target", _BY_WIDTH.values(), indirect=True)


class Sweep(GraphBuilder):
    def __init__(self):
        super().__init__()
        self.rng, self.fed = np.random.default_rng(0), []

    def scaled(self, dtype, span=8):
        return spanning(self.rng, dtype, span) if dtype in QUANTIZED_TYPES else None

    def feed(self, values, quantization=None):
        self.fed.append(values)
        return self.input(values.shape, DType.of(values.dtype), quantization)

    def random(self, shape, dtype=DType.FLOAT32, span=8):
        return self.feed(random_values(self.rng, shape, dtype), self.scaled(dtype, span))

    def fixed(self, shape, dtype=DType.FLOAT32):
        return self.constant(random_values(self.rng, shape, dtype), dtype, self.scaled(dtype))

    def op(self, op, *operands, dtype=None, quantization=None, **options):
        """Operands are tensors, or lists that become int32 constants."""
        inputs = [i if isinstance(i, int) else self.constant(np.int32(i)) for i in operands]
        dtype = dtype or self.tensors[inputs[0]].dtype
        return self.apply(op, inputs, (), dtype, quantization or self.scaled(dtype), **options)

    def check(self, *profiles, also=(), tolerance=1e-5, **options):
        """Every result that no node uses is an output."""
        used = {index for node in self.nodes for index in node.inputs}
        outputs = [index for node in self.nodes for index in node.outputs if index not in used]
        case = Case("", self.model(*outputs, *also), [self.fed], tolerance=tolerance)
        for profile in profiles or ("reference",):
            check_compiled(case, profile, **options)
