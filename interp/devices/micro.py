"""What TFLite Micro's portable kernels refuse, or compute wrongly.

`micro_kernels.csv` has a row for each operator, and `tools/check_micro.py` holds it and the rules
here against the runtime itself. Its columns are:

method     the member of MicroMutableOpResolver that adds the operator
bytes      what a node's options and kernel data take in the arena
rank       the most dimensions that an operand may have
constants  the operands that must be constants
types      the forms that it has, as "operand operand > output | ..."; / means or, and * anything
"""

from __future__ import annotations

import csv
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib import resources

from interp.devices.objections import Objection, Use
from interp.graph import DType, Tensor

MOST_JOINED = 10  # Inputs of one CONCATENATION.
_LSTM_NEEDS = {*range(9), *range(12, 16), 18, 19}
_CLAMPS = ("NONE", "RELU", "RELU6", "RELU_N1_TO_1")
_EXPORT_INT8 = "export the model with float32, or with full int8 quantisation"


@dataclass(frozen=True)
class MicroKernel:
    method: str
    bytes: int
    rank: int | None
    constants: tuple[int, ...]
    types: str


@cache
def micro_kernels() -> dict[str, MicroKernel]:
    text = (resources.files("interp.devices") / "micro_kernels.csv").read_text()
    return {
        row["operator"]: MicroKernel(
            row["method"],
            int(row["bytes"]),
            int(row["rank"]) if row["rank"] else None,
            tuple(map(int, row["constants"].split())),
            row["types"],
        )
        for row in csv.DictReader(text.splitlines())
    }


def objections(use: Use) -> Iterator[Objection]:
    kernel = micro_kernels().get(use.node.op)
    if kernel is None:
        advice = "write a kernel for it, or cut the model before it with `interp extract`"
        yield Objection("operator", "it has no kernel for this operator", advice)
        return
    tensors = [*use.inputs, *use.outputs]
    if use.is_dynamic_range:
        yield Objection("type", "it has no dynamic-range kernels", _EXPORT_INT8)
    elif any(tensor.dtype in (DType.STRING, DType.VARIANT) for tensor in tensors):
        yield Objection("type", "it has no strings or TensorLists", "feed the model numbers")
    elif not any(_has_form(use, form) for form in kernel.types.split("|")):
        yield Objection("type", f"its kernel lacks the types {use.types}", _EXPORT_INT8)
    if any(tensor.sparsity for tensor in use.inputs):
        yield Objection("type", "it reads sparse weights as if they were dense")
    if any(not output.size for output in use.outputs):
        yield Objection("shape", "it has no empty tensors")
    if kernel.rank and any(len(tensor.shape) > kernel.rank for tensor in tensors):
        yield Objection("shape", f"its kernel takes at most {kernel.rank} dimensions")
    for position in kernel.constants:
        if (operand := use.operand(position)) and not operand.is_constant:
            yield Objection("shape", f"operand {position} is computed, but must be a constant")
    if rule := _RULES.get(use.node.op):
        yield from (Objection("option", reason) for reason in rule(use))
    elif use.activation not in _CLAMPS:
        yield Objection("option", f"it ignores the activation {use.activation}")


def _has_form(use: Use, form: str) -> bool:
    operands, _, results = form.partition(">")
    found = [(use.operand(k), wanted) for k, wanted in enumerate(operands.split())]
    found += zip(use.outputs, results.split(), strict=False)
    return all(
        tensor is None or wanted == "*" or _short(tensor.dtype) in wanted.split("/")
        for tensor, wanted in found
    )


def _short(dtype: DType) -> str:
    return str(dtype).replace("uint", "u").replace("int", "i").replace("float", "f")


def _pair(tensor: Tensor) -> tuple[list[float], list[int]] | None:
    held = tensor.quantization
    return (held.scales.tolist(), held.zero_points.tolist()) if held else None


def _concatenation(use: Use) -> Iterator[str]:
    if len(use.inputs) > MOST_JOINED:
        yield f"it joins at most {MOST_JOINED} tensors"
    if use.activation != "NONE":
        yield "it takes no activation"
    yield from _same_scales(use, len(use.inputs))


def _same_scales(use: Use, count: int = 1) -> Iterator[str]:
    for output in use.outputs:
        pairs = [_pair(tensor) for tensor in use.inputs[:count]]
        if output.dtype is DType.INT8 and any(pair != _pair(output) for pair in pairs):
            yield "its inputs and output must have the same scale and zero point"


def _lstm(use: Use) -> Iterator[str]:
    present = {position for position in range(24) if use.operand(position)}
    if len(use.node.inputs) != 24:
        yield "it needs all 24 operands to be listed"
    if present != _LSTM_NEEDS:
        yield "it has no peepholes, projection, layer norm or coupled input gate"
    elif any(len(tensor.shape) != 2 for tensor in use.inputs[1:9]):
        yield "it has no diagonal weights"
    elif not all(state.is_variable and len(state.shape) == 2 for state in use.inputs[-2:]):
        yield "its states must be variable matrices"
    if use.activation != "TANH":
        yield f"it computes an LSTM with the activation {use.activation} wrongly, without an error"
    if any(use.tensors[index].size for index in use.node.intermediates):
        yield "its intermediate tensors must be empty"


def _strided_slice(use: Use) -> Iterator[str]:
    if any(use.option(name) for name in ("ellipsis_mask", "new_axis_mask", "offset")):
        yield "it has no ellipsis, new axes or offsets"
    elif any(bound.size != len(use.inputs[0].shape) for bound in use.inputs[1:]):
        yield "it needs bounds for every dimension"


def _transpose(use: Use) -> Iterator[str]:
    if any(order.is_constant and (order.value < 0).any() for order in use.inputs[1:]):
        yield "it takes no negative axes"


def _fully_connected(use: Use) -> Iterator[str]:
    if use.option("weights_format", "DEFAULT") != "DEFAULT":
        yield "it has no shuffled weights"
    if use.activation not in _CLAMPS:
        yield f"it ignores the activation {use.activation}"
    for weights in use.inputs[1:2]:
        held = weights.quantization
        if held and weights.dtype is DType.INT4 and not held.per_tensor:
            yield "its int4 weights must have one scale"


def _arithmetic(use: Use) -> Iterator[str]:
    yield from _scaled(use)
    is_int32 = any(output.dtype is DType.INT32 for output in use.outputs)
    if use.activation not in (_CLAMPS[:1] if is_int32 else _CLAMPS):
        yield f"it ignores the activation {use.activation}"


def _scaled(use: Use) -> Iterator[str]:
    if any(t.dtype in (DType.INT8, DType.INT16) and not t.quantization for t in use.inputs):
        yield "its 8-bit and 16-bit integers must have a scale"


def _one_scale(use: Use) -> Iterator[str]:
    if any(t.quantization and not t.quantization.per_tensor for t in use.inputs + use.outputs):
        yield "it takes one scale for a whole tensor"


def _svdf(use: Use) -> Iterator[str]:
    if not use.operand(3):
        yield "it crashes without a bias"


_RULES: dict[str, Callable[[Use], Iterator[str]]] = {
    **dict.fromkeys(("ADD", "DIV", "MUL", "SUB"), _arithmetic),
    **dict.fromkeys(("EQUAL", "GREATER", "GREATER_EQUAL"), _scaled),
    **dict.fromkeys(("LESS", "LESS_EQUAL", "NOT_EQUAL"), _scaled),
    **dict.fromkeys(("DEQUANTIZE", "EMBEDDING_LOOKUP", "QUANTIZE"), _one_scale),
    "SVDF": _svdf,
    "CONCATENATION": _concatenation,
    "FULLY_CONNECTED": _fully_connected,
    "REDUCE_MAX": _same_scales,
    "REDUCE_MIN": _same_scales,
    "STRIDED_SLICE": _strided_slice,
    "TRANSPOSE": _transpose,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm,
}
