"""Each Select TF operator beside the official runtime's builtin one."""

import numpy as np

from interp.kernels.select_tf.twins import BUILTIN_NAMES
from tests.support.cases import constant, given, random_values, result, single
from tests.support.graphs import flex_options


def cases():
    rng = np.random.default_rng(0)
    x, y = (given(random_values(rng, (2, 3))) for _ in range(2))
    pair, ones = constant([3, 2]), constant([1, 1])
    operands = {
        **{name: [x, y] for name in ("AddV2", "Mul", "Pack", "RealDiv", "Sub")},
        **{name: [x] for name in ("Sigmoid", "Tanh", "ZerosLike")},
        "BroadcastTo": [x, constant([2, 2, 3])],
        "ExpandDims": [x, constant(1)],
        "Fill": [pair, given(1.5)],
        "Pad": [x, constant([[1, 0], [0, 2]])],
        "Reshape": [x, pair],
        "ReverseV2": [x, constant([1])],
        "SelectV2": [given([True, False, True]), x, y],
        "Slice": [x, ones, constant([1, 2])],
        "StridedSlice": [x, ones, pair, ones],
        "Tile": [x, pair],
        "Transpose": [x, constant([1, 0])],
    }
    masks = {"end_mask": 2, "shrink_axis_mask": 1}
    attributes = {"Pack": {"N": 2, "axis": 1}, "StridedSlice": masks}
    options = {
        "Pack": {"values_count": 2, "axis": 1},
        "StridedSlice": masks,
        "BroadcastTo": {"op_version": 2},
    }
    for name, op in BUILTIN_NAMES.items():
        raw = flex_options(name, **attributes.get(name, {}))
        builtin = single("", op, operands[name], result(), **options.get(name, {}))
        flex = single("float32", f"Flex{name}", operands[name], result(), custom_options=raw)
        yield flex.but(equivalent=builtin.model)
