"""Operators' option tables, read and written by reflection on the generated modules."""

import re
from collections.abc import Mapping
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any

import flatbuffers
import numpy as np

from interp.errors import UnsupportedModelError
from interp.formats.tflite.fields import DTYPES, FlatTable
from interp.frozen import frozen
from interp.graph import DType

_PACKAGE = find_spec("tflite")


@cache
def generated(name: str) -> ModuleType:
    """One module of the `tflite` package. Importing the package would load some 190 of them."""
    spec = _PACKAGE and PathFinder.find_spec(name, _PACKAGE.submodule_search_locations)
    if not (spec and spec.loader):
        raise ModuleNotFoundError(f"No module named 'tflite.{name}'")
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


@cache
def codes(enumeration: str) -> dict[str, int]:
    declared = vars(getattr(generated(enumeration), enumeration))
    return {name: code for name, code in declared.items() if not name.startswith("_")}


@cache
def members(enumeration: str) -> dict[int, str]:
    return {code: name for name, code in codes(enumeration).items()}


# Operators whose table is not simply named after them.
_TABLE_USERS = {
    "Pool2D": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
    "Reducer": "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL",
    "MaximumMinimum": "MAXIMUM MINIMUM",
    "L2Norm": "L2_NORMALIZATION",
    "SequenceRNN": "UNIDIRECTIONAL_SEQUENCE_RNN",
    "Conv3D": "CONV_3D_TRANSPOSE",
    "Random": "RANDOM_STANDARD_NORMAL RANDOM_UNIFORM MULTINOMIAL",
}
_TABLE_OF = {op: table for table, ops in _TABLE_USERS.items() for op in ops.split()}

ENUMERATIONS = {
    "algorithm": "RngAlgorithm",
    "combiner": "CombinerType",
    "compare_type": "StablehloComparisonType",
    "comparison_direction": "StablehloComparisonDirection",
    "fused_activation_function": "ActivationFunctionType",
    "kernel_type": "LSTMKernelType",
    "mode": "MirrorPadMode",
    "padding": "Padding",
    "reduce_function": "ReduceWindowFunction",
    "type": "LSHProjectionType",
    "weights_format": "FullyConnectedOptionsWeightsFormat",
}
_TYPE_FIELDS = ("_dtype", "out_type", "output_type", "data_type", "bias_type")
_OFFSET, _CASE = "UOffsetTRelative", "StablehloCaseOptions"

# Vectors hold int64 unless listed here.
_VECTOR_KINDS = {
    "boundaries": "Float32",
    "called_computations": "Int32",
    "composite_attributes": "Uint8",
    "custom_attributes": "Uint8",
    "new_shape": "Int32",
    "precision_config": "Uint32",
    "squeeze_dims": "Int32",
    "window_reversal": "Bool",
}


class _MockBuilder:
    """Poses as a builder, to learn from the generated code where and how it would put a field."""

    def __getattr__(self, method: str) -> Any:
        def record(slot: int, _: int, default: Any) -> None:
            self.kind = method.removeprefix("Prepend").removesuffix("Slot")
            self.slot, self.default = slot, bool(default) if self.kind == "Bool" else default

        return record


@frozen
class _Option:
    name: str
    slot: int
    kind: str  # Of the number; or of the elements, if it is listed.
    default: Any = 0
    is_listed: bool = False

    @classmethod
    def declared(cls, module: ModuleType, accessor: str) -> "_Option":
        name = re.sub(r"(?<!^)([A-Z])", r"_\1", accessor).lower()
        getattr(module, f"Add{accessor}")(layout := _MockBuilder(), 0)
        if layout.kind != _OFFSET:
            return cls(name, layout.slot, layout.kind, layout.default)
        is_vector = hasattr(module, f"Start{accessor}Vector")
        kind = _VECTOR_KINDS.get(name, "Int64") if is_vector else "Uint8"
        return cls(name, layout.slot, kind, is_listed=True)

    def read(self, table: FlatTable) -> Any:
        if self.is_listed:
            vector = table.vector(self.slot, self.kind)
            return vector.tobytes() if self.kind == "Uint8" else tuple(vector.tolist())
        value = table.scalar(self.slot, self.kind, self.default)
        if self.name not in ENUMERATIONS:
            return tensor_type(value) if self.name.endswith(_TYPE_FIELDS) else value
        if value not in (names := members(ENUMERATIONS[self.name])):
            raise UnsupportedModelError(
                f"option {self.name} is {value}, which is none of {', '.join(names.values())}"
            )
        return names[value]

    def encode(self, builder: flatbuffers.Builder, value: Any) -> Any:
        """The number that its slot holds."""
        if self.name in ENUMERATIONS and isinstance(value, str):
            return codes(ENUMERATIONS[self.name])[value]
        if isinstance(value, str | bytes):
            return builder.CreateString(value)
        if self.is_listed:
            return builder.CreateNumpyVector(np.asarray(value, DTYPES[self.kind]))
        return value.value if isinstance(value, DType) else value


# Fields that are newer than the `tflite` package. One that is empty is not among a node's options.
_ADDED = {
    "FullyConnectedOptions": _Option("quant_spec", 5, "Uint8", is_listed=True),
    _CASE: _Option("branch_subgraph_indices", 0, "Int32", is_listed=True),
}


@frozen
class OptionsTable:
    name: str
    code: int
    second_union: bool  # The first union ran out of codes, so newer tables are in another.

    def read(self, table: FlatTable) -> dict[str, Any]:
        options = {name: option.read(table) for name, option in _options(self.name).items()}
        if (added := _ADDED.get(self.name)) and not options[added.name]:
            del options[added.name]
        return options

    def write(self, builder: flatbuffers.Builder, options: Mapping[str, Any]) -> int:
        declared = _options(self.name)
        given = ((declared[name], value) for name, value in options.items() if value is not None)
        encoded = [(option, option.encode(builder, value)) for option, value in given]
        builder.StartObject(1 + max((option.slot for option, _ in encoded), default=0))
        for option, value in encoded:
            prepend = getattr(builder, f"Prepend{_OFFSET if option.is_listed else option.kind}Slot")
            prepend(option.slot, value, option.default)
        return int(builder.EndObject())


@cache
def options_table(op: str) -> OptionsTable | None:
    if op == "STABLEHLO_CASE":
        return OptionsTable(_CASE, 23, second_union=True)
    wanted = _TABLE_OF.get(op, op).replace("_", "").lower() + "options"
    for second_union, union in enumerate(("BuiltinOptions", "BuiltinOptions2")):
        for code, name in members(union).items():
            if name.lower() == wanted:
                return OptionsTable(name, code, bool(second_union))
    return None


@cache
def _options(table: str) -> dict[str, _Option]:
    options = [_ADDED[table]] if table in _ADDED else []
    if table != _CASE:
        module, prefix = generated(table), f"{table}Add"
        accessors = (name.removeprefix(prefix) for name in vars(module) if name.startswith(prefix))
        options[:0] = (_Option.declared(module, accessor) for accessor in accessors)
    return {option.name: option for option in options}


def tensor_type(code: int) -> DType:
    try:
        return DType(code)
    except ValueError:
        raise UnsupportedModelError(
            f"tensor type {code} is unknown; the file is damaged or needs a newer interp"
        ) from None
