"""Parts of today's format that the `tflite` package's accessors do not know, read by slot."""

import numpy as np
from flatbuffers import Builder

from interp.errors import UnsupportedModelError
from interp.formats.tflite.allowance import Allowance
from interp.formats.tflite.fields import FlatTable
from interp.formats.tflite.table_layouts import QuantizationField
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
