"""What the official runtime refuses, or computes wrongly, of all that `interp` runs.

`tools/check_micro.py --for litert` holds these rules against `ai-edge-litert`, and with
`--measure` writes `litert_gaps.txt`: the types that each of its kernels lacks.
"""

from collections.abc import Iterator
from functools import cache
from importlib import resources

import numpy as np

from interp.devices.objections import Objection, Use
from interp.graph import DType

_CUSTOM = {"AudioSpectrogram", "Mfcc", "NumericVerify", "TFLite_Detection_PostProcess"}
_RANKED = (DType.FLOAT32, DType.INT8, DType.UINT8, DType.INT32, DType.BOOL)
_LSTMS = ("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_LSTM")
_RNNS = ("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", "BIDIRECTIONAL_SEQUENCE_RNN", "SVDF")


@cache
def gaps() -> frozenset[str]:
    return frozenset(
        (resources.files("interp.devices") / "litert_gaps.txt").read_text().split("\n")
    )


def objections(use: Use) -> Iterator[Objection]:
    node = use.node
    if node.is_custom and node.op.startswith("Flex"):
        advice = "link the Flex delegate, or run the model with interp"
        yield Objection("operator", "it has no Select TF operators", advice)
    elif node.is_custom and node.op not in _CUSTOM:
        advice = "register its kernel with the runtime, or run the model with interp"
        yield Objection("operator", "it has no kernel for this custom operator", advice)
    elif node.op in (*_LSTMS, *_RNNS) and use.inputs:
        yield from _recurrent(use)
    elif f"{node.op} {use.types}" in gaps():
        yield Objection("type", f"its kernel lacks the types {use.types}", "export it as float32")
    else:
        yield from (Objection("option", reason) for reason in _options(use))


def _options(use: Use) -> Iterator[str]:
    if any(tensor.quantization and tensor.quantization.axis_was_mended for tensor in use.inputs):
        yield "it refuses a bias whose scales lie along its filter's axis, as some converters write"
    match use.node.op, use.inputs:
        case "CONV_2D" | "DEPTHWISE_CONV_2D", [_, _]:
            yield "it needs a bias"
        case "ARG_MAX" | "ARG_MIN", [input, _] if input.dtype not in _RANKED:
            yield f"it does not take {input.dtype}"
        case "ATAN2", [y, x] if len(y.shape) != len(x.shape):
            yield "it does not broadcast"
        case "REVERSE_V2", [input, axes] if axes.is_constant and axes.size and input.shape:
            if np.ptp(axes.value % len(input.shape)) >= axes.size:
                yield "its axes must be neighbours"


def _recurrent(use: Use) -> Iterator[Objection]:
    op, input = use.node.op, use.inputs[0]
    if input.dtype is DType.INT16 or any(t.dtype is DType.FLOAT16 for t in use.inputs):
        yield Objection("type", f"its kernel lacks the types {use.types}", "export it as float32")
    if op in _LSTMS and input.dtype is DType.FLOAT32 and use.activation == "NONE":
        yield Objection("option", "it computes an LSTM without an activation wrongly")
    is_time_major = use.option("time_major")
    if op == "BIDIRECTIONAL_SEQUENCE_LSTM":
        if not is_time_major and use.option("merge_outputs") and input.shape[:1] != (1,):
            yield Objection("option", "it computes merged outputs wrongly above a batch of 1")
        forward, backward = use.operand(2), use.operand(19)
        if len(use.node.inputs) != 48 or (forward and backward and forward.shape != backward.shape):
            yield Objection("option", "its directions must be of one size, without layer norm")
    if op == "BIDIRECTIONAL_SEQUENCE_RNN":
        if not is_time_major and use.operand(9) and not use.operand(10):
            yield Objection("option", "it ignores an auxiliary input that has no weights")
        if is_time_major and use.is_dynamic_range:
            yield Objection("option", "it computes the time-major dynamic-range form wrongly")
