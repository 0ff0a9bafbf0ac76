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
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib import resources

from interp.devices.objections import Objection, Use
from interp.graph import DType, Tensor

MOST_JOINED = 10  # Inputs of one CONCATENATION.
_LSTM_NEEDS = {*range(9), *range(12, 16), 18, 19}
_CLAMPS = ("NONE", "RELU", "RELU6", "RELU_N1_TO_1")
_OWN_ACTIVATIONS = ("CONCATENATION", "SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM")
_ARITHMETIC = ("ADD", "DIV", "MUL", "SUB")
_SCALED = (*_ARITHMETIC, "EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL")
_NARROW = (DType.INT8, DType.INT16)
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
    yield from (Objection("option", reason) for reason in _options(use))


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


def _options(use: Use) -> Iterator[str]:
    op, inputs, outputs = use.node.op, use.inputs, use.outputs
    if op in _SCALED and any(t.dtype in _NARROW and not t.quantization for t in inputs):
        yield "its 8-bit and 16-bit integers must have a scale"
    match op:
        case "CONCATENATION":
            if len(inputs) > MOST_JOINED:
                yield f"it joins at most {MOST_JOINED} tensors"
            if use.activation != "NONE":
                yield "it takes no activation"
            yield from _same_scales(inputs, outputs)
        case "REDUCE_MAX" | "REDUCE_MIN":
            yield from _same_scales(inputs[:1], outputs)
        case "DEQUANTIZE" | "EMBEDDING_LOOKUP" | "QUANTIZE":
            if any(t.quantization and not t.quantization.per_tensor for t in inputs + outputs):
                yield "it takes one scale for a whole tensor"
        case "FULLY_CONNECTED":
            if use.option("weights_format", "DEFAULT") != "DEFAULT":
                yield "it has no shuffled weights"
            int4 = (weights.quantization for weights in inputs[1:2] if weights.dtype is DType.INT4)
            if any(held and not held.per_tensor for held in int4):
                yield "its int4 weights must have one scale"
        case "STRIDED_SLICE":
            if any(use.option(name) for name in ("ellipsis_mask", "new_axis_mask", "offset")):
                yield "it has no ellipsis, new axes or offsets"
            elif any(bound.size != len(inputs[0].shape) for bound in inputs[1:]):
                yield "it needs bounds for every dimension"
        case "TRANSPOSE" if any(t.is_constant and (t.value < 0).any() for t in inputs[1:]):
            yield "it takes no negative axes"
        case "SVDF" if not use.operand(3):
            yield "it crashes without a bias"
        case "UNIDIRECTIONAL_SEQUENCE_LSTM":
            yield from _lstm(use)
    is_int32 = op in _ARITHMETIC and any(output.dtype is DType.INT32 for output in outputs)
    if op not in _OWN_ACTIVATIONS and use.activation not in (_CLAMPS[:1] if is_int32 else _CLAMPS):
        yield f"it ignores the activation {use.activation}"


def _same_scales(inputs: list[Tensor], outputs: list[Tensor]) -> Iterator[str]:
    for output in outputs:
        if output.dtype is DType.INT8 and any(each.scaling != output.scaling for each in inputs):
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
