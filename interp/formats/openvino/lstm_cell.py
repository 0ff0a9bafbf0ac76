"""OpenVINO's LSTMCell, as one step of plain operators or as TFLite's fused sequence operator."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from interp.errors import BrokenModelError, UnsupportedModelError
from interp.formats.openvino.network import IrLayer
from interp.formats.openvino.shaped_values import Emitter, ShapedValue, constant, reshape

_ACTIVATIONS = {"sigmoid": "LOGISTIC", "tanh": "TANH", "relu": "RELU"}
_USUAL = ("LOGISTIC", "TANH", "TANH")
_GATES = "fico"  # Forget, input, cell and output, in the order of the weights' rows.


@dataclass(frozen=True)
class IrCell:
    weights: ShapedValue
    recurrent_weights: ShapedValue
    bias: ShapedValue
    activations: tuple[str, ...]  # For the gates, the cell's input and the cell's output.
    clip: float  # Bounds every gate before its activation; 0 for no bound.

    @classmethod
    def of(cls, layer: IrLayer, inputs: list[ShapedValue]) -> IrCell:
        if len(inputs) < 3 or any(len(value.shape) != 2 for value in inputs[:3]):
            raise BrokenModelError("it needs an input and two states, each of 2 dimensions")
        (batch, width), units = inputs[0].shape, inputs[1].shape[1]
        given = inputs[3:] or _legacy_parameters(layer, 4 * units, width)
        wanted = [(batch, units)] * 2 + [(4 * units, width), (4 * units, units), (4 * units,)]
        shapes = [value.shape for value in (*inputs[1:3], *given[:3])]
        if shapes != wanted:
            raise BrokenModelError(f"its states and weights have shapes {shapes}, not {wanted}")
        peepholes = any(extra.constant is None or extra.constant.any() for extra in given[3:])
        if peepholes or layer.data.get("input_forget", "").lower() in ("true", "1"):
            raise UnsupportedModelError("peepholes and input_forget are not supported")
        if (order := layer.data.get("weights_format", _GATES)).lower() != _GATES:
            raise UnsupportedModelError(f"weights_format is {order!r}, but must be {_GATES!r}")
        return cls(given[0], given[1], given[2], _activations(layer), _clip(layer))

    @property
    def can_be_fused(self) -> bool:
        parameters = (self.weights, self.recurrent_weights, self.bias)
        constants = all(value.constant is not None for value in parameters)
        return constants and self.activations == _USUAL and not self.clip

    def step(
        self, emit: Emitter, input: ShapedValue, hidden: ShapedValue, state: ShapedValue
    ) -> list[ShapedValue]:
        """The next hidden and cell states."""
        batch, units = hidden.shape

        def apply(op: str, *operands: ShapedValue | None) -> ShapedValue:
            return emit.apply(op, operands, (batch, units))

        def apply_to_all(op: str, *operands: ShapedValue | None) -> ShapedValue:
            return emit.apply(op, operands, (batch, 4 * units))

        sums = apply_to_all(
            "ADD",
            apply_to_all("FULLY_CONNECTED", input, self.weights, self.bias),
            apply_to_all("FULLY_CONNECTED", hidden, self.recurrent_weights, None),
        )
        for op, bound in (("MINIMUM", self.clip), ("MAXIMUM", -self.clip)) if self.clip else ():
            sums = apply_to_all(op, sums, constant(np.array(bound, np.float32)))
        forget, admit, candidate, output = (
            apply(self.activations[gate == "c"], emit.take(sums, 1, row * units, units))
            for row, gate in enumerate(_GATES)
        )
        state = apply("ADD", apply("MUL", forget, state), apply("MUL", admit, candidate))
        return [apply("MUL", output, apply(self.activations[2], state)), state]

    def sequence(
        self, emit: Emitter, inputs: ShapedValue, hidden: ShapedValue, state: ShapedValue
    ) -> tuple[ShapedValue, ShapedValue]:
        """From inputs [time, batch, width]: every hidden state, and the cell state's variable."""
        weights, recurrent_weights, biases = (
            [constant(np.split(whole.constant, 4)[_GATES.index(gate)]) for gate in "ifco"]
            for whole in (self.weights, self.recurrent_weights, self.bias)
            if whole.constant is not None
        )
        variables = [emit.variable(initial) for initial in (hidden, state)]
        absent = [None] * 4
        operands = [inputs, *weights, *recurrent_weights, *absent[:3], *biases, *absent[:2]]
        outputs = emit.apply(
            "UNIDIRECTIONAL_SEQUENCE_LSTM",
            [*operands, *variables, *absent],
            (inputs.shape[0], *hidden.shape),
            fused_activation_function="TANH",
            time_major=True,
        )
        return outputs, variables[1]


def _legacy_parameters(layer: IrLayer, rows: int, width: int) -> list[ShapedValue]:
    """The input and recurrent weights lie side by side in one blob."""
    if not {"weights", "biases"} <= layer.blobs.keys():
        raise BrokenModelError("it lacks floating-point weights or biases")
    both = reshape(constant(layer.blobs["weights"]), rows, width + rows // 4).constant
    assert both is not None
    return [constant(array) for array in (*np.hsplit(both, [width]), layer.blobs["biases"])]


def _activations(layer: IrLayer) -> tuple[str, ...]:
    names = layer.data.get("activations", "").lower().replace(",", " ").split()
    if names and (len(names) != 3 or not set(names) <= _ACTIVATIONS.keys()):
        raise UnsupportedModelError(f"activations {names} are not three of {list(_ACTIVATIONS)}")
    return tuple(_ACTIVATIONS[name] for name in names) or _USUAL


def _clip(layer: IrLayer) -> float:
    text = layer.data.get("clip") or "0"
    try:
        clip = float(text)
    except ValueError:
        clip = -1.0
    if not clip >= 0:
        raise BrokenModelError(f"clip is {text!r}, but must be a number of at least 0")
    return clip if clip <= float(np.finfo(np.float32).max) else 0.0
