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
from interp.formats.tflite.schema_additions import CaseOptions, write_quant_spec
from interp.frozen import frozen
from interp.graph import DType

_PACKAGE = find_spec("tflite")


@cache
def _generated(name: str) -> ModuleType:
    """One module of the `tflite` package. Importing the package would load some 190 of them."""
    spec = _PACKAGE and PathFinder.find_spec(name, _PACKAGE.submodule_search_locations)
    if not (spec and spec.loader):
        raise ModuleNotFoundError(f"No module named 'tflite.{name}'")
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


@cache
def codes(enumeration: str) -> dict[str, int]:
    declared = vars(getattr(_generated(enumeration), enumeration))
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
_TYPE_FIELD = re.compile(r".*_dtype|.*(out|output|data|bias)_type")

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


class _Option:
    def __init__(self, module: ModuleType, accessor: str) -> None:
        self.accessor, self.name = accessor, re.sub(r"(?<!^)([A-Z])", r"_\1", accessor).lower()
        self.is_type = _TYPE_FIELD.fullmatch(self.name) is not None
        getattr(module, f"Add{accessor}")(layout := _MockBuilder(), 0)
        self.kind, self.slot, self.default = layout.kind, layout.slot, layout.default
        self.is_listed = self.kind == "UOffsetTRelative"
        if self.is_listed:
            is_vector = hasattr(module, f"Start{accessor}Vector")
            self.kind = _VECTOR_KINDS.get(self.name, "Int64") if is_vector else "Uint8"

    def read(self, table: FlatTable) -> Any:
        if self.is_listed:
            vector = table.vector(self.slot, self.kind)
            return vector.tobytes() if self.kind == "Uint8" else tuple(vector.tolist())
        value = table.scalar(self.slot, self.kind, self.default)
        if self.name not in ENUMERATIONS:
            return tensor_type(value) if self.is_type else value
        if value not in (names := members(ENUMERATIONS[self.name])):
            raise UnsupportedModelError(
                f"option {self.name} is {value}, which is none of {', '.join(names.values())}"
            )
        return names[value]


@frozen
class OptionsTable:
    name: str
    code: int
    second_union: bool  # The first union ran out of codes, so newer tables are in another.

    def read(self, table: FlatTable) -> dict[str, Any]:
        return {option.name: option.read(table) for option in _options(self.name)}

    def write(self, builder: flatbuffers.Builder, options: Mapping[str, Any]) -> int:
        accessors = {option.name: option.accessor for option in _options(self.name)}
        values = {name: _encode_field(builder, name, value) for name, value in options.items()}
        fields = {accessors.get(name, name): value for name, value in values.items()}
        return write_table(builder, self.name, **fields)


def write_table(builder: flatbuffers.Builder, name: str, **fields: Any) -> int:
    """Write the schema's table `name`, leaving out the fields that are None."""
    module = _generated(name)
    module.Start(builder)
    for accessor, value in fields.items():
        if accessor == "quant_spec":
            write_quant_spec(builder, value)
        elif value is not None:
            getattr(module, f"Add{accessor}")(builder, value)
    return int(module.End(builder))


@cache
def options_table(op: str) -> OptionsTable | CaseOptions | None:
    if op == "STABLEHLO_CASE":
        return CaseOptions()
    wanted = _TABLE_OF.get(op, op).replace("_", "").lower() + "options"
    for second_union, union in enumerate(("BuiltinOptions", "BuiltinOptions2")):
        for code, name in members(union).items():
            if name.lower() == wanted:
                return OptionsTable(name, code, bool(second_union))
    return None


@cache
def _options(table: str) -> list[_Option]:
    module, prefix = _generated(table), f"{table}Add"
    adders = [name for name in vars(module) if name.startswith(prefix)]
    return [_Option(module, adder.removeprefix(prefix)) for adder in adders]


def tensor_type(code: int) -> DType:
    try:
        return DType(code)
    except ValueError:
        raise UnsupportedModelError(
            f"tensor type {code} is unknown; the file is damaged or needs a newer interp"
        ) from None


def _encode_field(builder: flatbuffers.Builder, name: str, value: Any) -> Any:
    if isinstance(value, DType):
        return value.value
    if name in ENUMERATIONS and isinstance(value, str):
        return codes(ENUMERATIONS[name])[value]
    if isinstance(value, str | bytes):
        return builder.CreateString(value)
    if isinstance(value, tuple | list | np.ndarray):
        return builder.CreateNumpyVector(
            np.asarray(value, DTYPES[_VECTOR_KINDS.get(name, "Int64")])
        )
    return value
