"""Quantisation that contradicts itself, which converters write and no runtime reports."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from interp.devices.objections import Use
from interp.graph import Model, Tensor

# These copy stored values, so a value keeps its meaning only if the scale stays the same.
_COPYING = frozenset(
    """
    BATCH_TO_SPACE_ND BROADCAST_TO DEPTH_TO_SPACE EXPAND_DIMS GATHER GATHER_ND MAX_POOL_2D
    MIRROR_PAD PACK PAD RESHAPE RESIZE_NEAREST_NEIGHBOR REVERSE_SEQUENCE REVERSE_V2 SLICE
    SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQUEEZE STRIDED_SLICE TILE TRANSPOSE UNPACK
    """.split()  # noqa: SIM905
)
_HIDDEN_STATE = 18
_REMEDY = "quantise the model again, with more calibration data or another converter version"


@dataclass(frozen=True)
class ScaleFault:
    subgraph: int
    node: int | None  # None for a fault in a tensor alone.
    text: str


def scale_faults(model: Model) -> Iterator[ScaleFault]:
    for number, graph in enumerate(model.subgraphs):
        for index, tensor in enumerate(graph.tensors):
            if tensor.quantization and not np.isfinite(scales := tensor.quantization.scales).all():
                bad = scales[~np.isfinite(scales)][0]
                where = f"subgraph {number}, tensor {index} {tensor}"
                yield ScaleFault(number, None, f"{where} has the scale {bad}; {_REMEDY}")
        for position, node in enumerate(graph.nodes):
            if fault := next(_mismatches(Use(node, graph.tensors)), None):
                where = f"subgraph {number}, node {position} ({node.op})"
                yield ScaleFault(number, position, f"{where}: {fault}; {_REMEDY}")


def _mismatches(use: Use) -> Iterator[str]:
    if use.node.op in _COPYING:
        role, sources = "input", use.inputs
    elif use.node.op in ("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"):
        role, sources = "state", [state for state in [use.operand(_HIDDEN_STATE)] if state]
    else:
        return
    for output in filter(_is_scaled, use.outputs):
        for source in filter(_is_scaled, sources):
            if source.dtype is output.dtype and _misreading(source, output) >= 0.5:
                yield (
                    f"it copies values from its {role} ({_pair(source)}) to an output with "
                    f"another scale ({_pair(output)}), so they change their meaning"
                )


def _is_scaled(tensor: Tensor) -> bool:
    held = tensor.quantization
    is_narrow = tensor.dtype.numpy.kind in "iu" and tensor.dtype.bits <= 16
    return is_narrow and held is not None and held.per_tensor and 0 < tensor.scale < np.inf


def _misreading(source: Tensor, output: Tensor) -> float:
    """The most steps by which a copied value is off."""
    ratio = source.scale / output.scale
    return max(
        abs((stored - source.zero_point) * ratio - (stored - output.zero_point))
        for stored in source.dtype.range
    )


def _pair(tensor: Tensor) -> str:
    return f"scale {tensor.scale:.4g}, zero point {tensor.zero_point}"
