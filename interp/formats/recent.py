"""Parts of today's format that the `tflite` package's accessors do not know, read by slot."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from flatbuffers import Builder, number_types
from flatbuffers.table import Table

from interp.errors import UnsupportedModelError
from interp.graph import Array

OPERATOR_NAMES = {209: "STABLEHLO_CASE"}
BLOCKWISE, MULTI_AXIS = 2, 3  # Members of the QuantizationDetails union.


@dataclass(frozen=True)
class ScalesInTensors:
    """Blockwise or multi-axis quantisation, whose parameters are other tensors."""

    scales: int
    zero_points: int
    block_size: int
    axes: tuple[int, ...]
    block_shape: tuple[int, ...] = ()


@dataclass(frozen=True)
class ExternalBuffer:
    file: str
    offset: int
    length: int


def scales_in_tensors(parameters: Any) -> ScalesInTensors | None:
    kind, table = parameters.DetailsType(), parameters.Details()
    if kind == 0 or table is None:
        return None
    if kind not in (BLOCKWISE, MULTI_AXIS):
        raise UnsupportedModelError(f"quantisation details of kind {kind} are not supported")
    scales, zero_points, block_size = (_scalar(table, slot, "Int32") for slot in range(3))
    dimensions = tuple(_vector(table, 3, "Int32").tolist())
    if kind == MULTI_AXIS:
        return ScalesInTensors(scales, zero_points, block_size, dimensions)
    block_size = dimensions[-1] if dimensions else block_size
    return ScalesInTensors(scales, zero_points, block_size, (), dimensions)


def write_scales_in_tensors(builder: Builder, place: ScalesInTensors) -> tuple[int, int]:
    """Returns the union member's kind and its offset."""
    dimensions = place.axes or place.block_shape
    vector = builder.CreateNumpyVector(np.array(dimensions, "<i4")) if dimensions else 0
    builder.StartObject(4)
    for slot, value in enumerate((place.scales, place.zero_points, place.block_size)):
        builder.PrependInt32Slot(slot, value, 0)
    builder.PrependUOffsetTRelativeSlot(3, vector, 0)
    return MULTI_AXIS if place.axes else BLOCKWISE, builder.EndObject()


def wide_opcode(operator_code: Any) -> int:
    return _scalar(operator_code._tab, 3, "Int32")


def external_buffer_id(tensor: Any) -> int:
    return _scalar(tensor._tab, 10, "Uint32")


def external_buffers(model: Any) -> dict[int, ExternalBuffer]:
    files = [_vector(group, 0, "Uint8").tobytes() for group in _tables(model._tab, 8)]
    buffers = {}
    for table in _tables(model._tab, 9):
        group, packing = _scalar(table, 1, "Uint32"), _vector(table, 4, "Uint8").tobytes()
        if packing not in (b"", b"unpacked"):
            raise UnsupportedModelError(f"external buffers packed as {packing!r} are not supported")
        file = files[group].decode(errors="replace") if group < len(files) else ""
        place = ExternalBuffer(file, _scalar(table, 2, "Uint64"), _scalar(table, 3, "Uint64"))
        buffers[_scalar(table, 0, "Uint32")] = place
    return buffers


class CaseOptions:
    """Stands in for the `OptionsTable` of STABLEHLO_CASE."""

    name, code, second_union = "StablehloCaseOptions", 23, True

    def read(self, table: Table) -> dict[str, Any]:
        return {"branch_subgraph_indices": tuple(_vector(table, 0, "Int32").tolist())}

    def write(self, builder: Builder, options: Mapping[str, Any]) -> int:
        branches = np.array(options.get("branch_subgraph_indices", ()), "<i4")
        vector = builder.CreateNumpyVector(branches)
        builder.StartObject(1)
        builder.PrependUOffsetTRelativeSlot(0, vector, 0)
        return int(builder.EndObject())


def write_quant_spec(builder: Builder, vector: int) -> None:
    """Add the field to a FullyConnectedOptions table that was started one slot too short."""
    builder.current_vtable.append(0)
    builder.PrependUOffsetTRelativeSlot(5, vector, 0)


def extra_options(table_name: str, table: Table) -> dict[str, Any]:
    if table_name == "FullyConnectedOptions" and (spec := _vector(table, 5, "Uint8")).size:
        return {"quant_spec": spec.tobytes()}
    return {}


def _field(table: Table, slot: int) -> int:
    return int(table.Offset(4 + 2 * slot))


def _scalar(table: Table, slot: int, kind: str) -> int:
    offset = _field(table, slot)
    return table.Get(getattr(number_types, f"{kind}Flags"), table.Pos + offset) if offset else 0


def _vector(table: Table, slot: int, kind: str) -> Array:
    offset = _field(table, slot)
    flags = getattr(number_types, f"{kind}Flags")
    return np.asarray(table.GetVectorAsNumpy(flags, offset) if offset else ())


def _tables(table: Table, slot: int) -> list[Table]:
    count = _vector(table, slot, "Uint32").size
    start = table.Vector(_field(table, slot)) if count else 0
    return [Table(table.Bytes, table.Indirect(start + 4 * i)) for i in range(count)]
