"""Operators' option tables, read and written by reflection on the generated accessors."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any

import flatbuffers
import numpy as np

from interp.errors import UnsupportedModelError
from interp.formats.tflite.fields import FlatTable
from interp.formats.tflite.schema_additions import CaseOptions, write_quant_spec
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
_VECTOR_TYPES = {
    "boundaries": "<f4",
    "called_computations": "<i4",
    "composite_attributes": "u1",
    "custom_attributes": "u1",
    "new_shape": "<i4",
    "precision_config": "<u4",
    "squeeze_dims": "<i4",
    "window_reversal": "?",
}


@dataclass(frozen=True)
class OptionsTable:
    name: str
    code: int
    second_union: bool  # The first union ran out of codes, so newer tables are in another.
    accessors: Mapping[str, str]  # By field name.

    def read(self, table: FlatTable) -> dict[str, Any]:
        source = getattr(_generated(self.name), self.name)()
        source.Init(table.content, table.start)
        return {name: _read_field(source, name, getter) for name, getter in self.accessors.items()}

    def write(self, builder: flatbuffers.Builder, options: Mapping[str, Any]) -> int:
        values = {name: _encode_field(builder, name, value) for name, value in options.items()}
        fields = {self.accessors.get(name, name): value for name, value in values.items()}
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
                return OptionsTable(name, code, bool(second_union), _accessors(name))
    return None


def _accessors(table: str) -> dict[str, str]:
    prefix = f"{table}Add"
    adders = (name for name in vars(_generated(table)) if name.startswith(prefix))
    accessors = (adder.removeprefix(prefix) for adder in adders)
    return {re.sub(r"(?<!^)([A-Z])", r"_\1", name).lower(): name for name in accessors}


def tensor_type(code: int) -> DType:
    try:
        return DType(code)
    except ValueError:
        raise UnsupportedModelError(
            f"tensor type {code} is unknown; the file is damaged or needs a newer interp"
        ) from None


def _read_field(source: Any, name: str, accessor: str) -> Any:
    if hasattr(source, f"{accessor}AsNumpy"):
        absent = getattr(source, f"{accessor}IsNone")()
        vector = np.empty(0) if absent else getattr(source, f"{accessor}AsNumpy")()
        return vector.tobytes() if _VECTOR_TYPES.get(name) == "u1" else tuple(vector.tolist())
    value = getattr(source, accessor)()
    if _TYPE_FIELD.fullmatch(name):
        return tensor_type(value)
    if name in ENUMERATIONS:
        if value not in (names := members(ENUMERATIONS[name])):
            raise UnsupportedModelError(
                f"option {name} is {value}, which is none of {', '.join(names.values())}"
            )
        return names[value]
    return b"" if value is None else value


def _encode_field(builder: flatbuffers.Builder, name: str, value: Any) -> Any:
    if isinstance(value, DType):
        return value.value
    if name in ENUMERATIONS and isinstance(value, str):
        return codes(ENUMERATIONS[name])[value]
    if isinstance(value, str | bytes):
        return builder.CreateString(value)
    if isinstance(value, tuple | list | np.ndarray):
        return builder.CreateNumpyVector(np.asarray(value, _VECTOR_TYPES.get(name, "<i8")))
    return value
