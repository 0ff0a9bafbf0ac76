"""Parts of today's format that the `tflite` package's accessors do not know, read by slot."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from flatbuffers import Builder

from interp.errors import UnsupportedModelError
from interp.formats.tflite.allowance import Allowance
from interp.formats.tflite.fields import FlatTable
from interp.formats.tflite.table_layouts import ModelField, QuantizationField
from interp.frozen import frozen

OPERATOR_NAMES = {209: "STABLEHLO_CASE"}
BLOCKWISE, MULTI_AXIS = 2, 3  # Members of the QuantizationDetails union.


@frozen
class ScalesInTensors:
    """Blockwise or multi-axis quantisation, whose parameters are other tensors."""

    scales: int
    zero_points: int
    block_size: int
    axes: tuple[int, ...]
    block_shape: tuple[int, ...] = ()


@frozen
class ExternalBuffer:
    file: str
    offset: int
    length: int


def scales_in_tensors(parameters: FlatTable, allowance: Allowance) -> ScalesInTensors | None:
    kind = parameters.scalar(QuantizationField.DETAILS_TYPE, "Uint8")
    if kind == 0 or (table := parameters.child(QuantizationField.DETAILS)) is None:
        return None
    if kind not in (BLOCKWISE, MULTI_AXIS):
        raise UnsupportedModelError(f"quantisation details of kind {kind} are not supported")
    scales, zero_points, block_size = (table.scalar(slot, "Int32") for slot in range(3))
    dimensions = allowance.take(table.integers(3))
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


def external_buffers(model: FlatTable, allowance: Allowance) -> dict[int, ExternalBuffer]:
    def text(table: FlatTable, slot: int) -> str:
        return allowance.take(table.vector(slot, "Uint8")).tobytes().decode(errors="replace")

    groups, listed = ModelField.EXTERNAL_GROUPS, ModelField.EXTERNAL_BUFFERS
    allowance.take_tables(model.length(groups) + model.length(listed))
    files = [text(group, 0) for group in model.tables(groups)]
    buffers = {}
    for table in model.tables(listed):
        identifier, group = (table.scalar(slot, "Uint32") for slot in (0, 1))
        offset, length = (table.scalar(slot, "Uint64") for slot in (2, 3))
        if (packing := text(table, 4)) not in ("", "unpacked"):
            raise UnsupportedModelError(f"external buffers packed as {packing!r} are not supported")
        file = files[group] if group < len(files) else ""
        buffers[identifier] = ExternalBuffer(file, offset, length)
    return buffers


class CaseOptions:
    """Stands in for the `OptionsTable` of STABLEHLO_CASE."""

    name, code, second_union = "StablehloCaseOptions", 23, True

    def read(self, table: FlatTable) -> dict[str, Any]:
        return {"branch_subgraph_indices": table.integers(0)}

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


def extra_options(table_name: str, table: FlatTable) -> dict[str, Any]:
    if table_name == "FullyConnectedOptions" and (spec := table.vector(5, "Uint8")).size:
        return {"quant_spec": spec.tobytes()}
    return {}
