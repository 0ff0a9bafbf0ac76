"""Select TF operators that are a builtin one under TensorFlow's name.

The converter leaves them where it doubts the builtin kernel: for float64, say, or many axes.
"""

from dataclasses import replace

from interp.errors import BrokenModelError
from interp.formats.tflite.flex import read_attributes
from interp.graph import Tensor
from interp.kernels.registry import OPERATORS, Operator, Setup, operator
from interp.kernels.step import Step

BUILTIN_NAMES = {
    "AddV2": "ADD",
    "BroadcastTo": "BROADCAST_TO",
    "ExpandDims": "EXPAND_DIMS",
    "Fill": "FILL",
    "Mul": "MUL",
    "Pack": "PACK",
    "Pad": "PAD",
    "RealDiv": "DIV",
    "Reshape": "RESHAPE",
    "ReverseV2": "REVERSE_V2",
    "SelectV2": "SELECT_V2",
    "Sigmoid": "LOGISTIC",
    "Slice": "SLICE",
    "StridedSlice": "STRIDED_SLICE",
    "Sub": "SUB",
    "Tanh": "TANH",
    "Tile": "TILE",
    "Transpose": "TRANSPOSE",
    "ZerosLike": "ZEROS_LIKE",
}


def _options(setup: Setup) -> dict[str, int]:
    options = {}
    for name, value in read_attributes(setup.node.custom_options).items():
        if name in ("N", "axis") or name.endswith("_mask"):
            if not isinstance(value, int):
                raise BrokenModelError(f"the attribute {name!r} is {value}, not a number")
            options["values_count" if name == "N" else name] = value
    return options


def _register(name: str, builtin: Operator) -> None:
    @operator(f"Flex{name}", *builtin.operands, custom=True)
    def prepare(setup: Setup, *operands: Tensor | None) -> Step:
        node = replace(setup.node, op=builtin.name, options=_options(setup))
        return builtin.kernel(replace(setup, node=node), *operands)


for _name, _builtin in BUILTIN_NAMES.items():
    _register(_name, OPERATORS[_builtin])
