"""Runs a rewritten model beside its original, and refuses a difference that is not rounding."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from interp.analysis.differences import largest_gap
from interp.devices.objections import Device
from interp.errors import InputError, UnsupportedModelError
from interp.formats.tflite.writer import write_tflite
from interp.graph import Array, Model
from interp.graph.interface import interface_of
from interp.interpreter import Interpreter
from interp.limits import Limits
from interp.pipeline.samples import sample_inputs
from interp.rewrites.targeting import needs_widening, with_float_weights

_INVOKES = 3  # So that state is compared too.
_TOLERANCE = 1e-3  # Of an output's largest value. Sums in another order stay far below it.

_Outputs = Mapping[str, Sequence[Array]]  # Of each invoke.


def checked_differences(
    original: Model, result: Model, content: bytes, device: Device, limits: Limits
) -> dict[str, float]:
    """The largest in each output; or nothing, if the original takes none of the inputs tried.

    `content` is the file of `result`.
    """
    for sample in (sample_inputs, _with_ones):

        def outputs(file: bytes, sample: Callable[..., list[Array]] = sample) -> _Outputs:
            return _outputs(file, result, device, limits, sample)

        try:
            expected = outputs(write_tflite(original))
        except InputError:
            continue  # Such as a divisor of zero, or an index that is out of range.
        found = outputs(content)
        # Activations that were rounded to 8 bits may be far off, so judge against floats instead.
        if not needs_widening(original, device):
            _require_close(expected, found, result)
        elif not needs_widening(floats := with_float_weights(original, device), device):
            _require_close(outputs(write_tflite(floats)), found, result)
        return {name: _largest(name, values, found[name]) for name, values in expected.items()}
    return {}


def _require_close(expected: _Outputs, found: _Outputs, model: Model) -> None:
    has_floats = any(tensor.dtype.numpy.kind in "fc" for tensor in model.tensors)
    for name, values in expected.items():
        allowed, kind = 0.0, values[0].dtype.kind
        if has_floats and kind in "iu":
            allowed = 1  # An integer that is rounded from floats may land on the next step.
        elif kind not in "iubO":
            sizes = np.abs(np.concatenate(values, axis=None))
            allowed = max(_TOLERANCE * float(sizes[np.isfinite(sizes)].max(initial=0)), 1e-6)
        if not (largest := _largest(name, values, found[name])) <= allowed:
            raise UnsupportedModelError(
                f"output {name!r} of the result would differ from the original's by {largest:.3g}"
            )


def _largest(name: str, expected: Sequence[Array], found: Sequence[Array]) -> float:
    if [value.shape for value in expected] != [value.shape for value in found]:
        raise UnsupportedModelError(f"output {name!r} would change its shape")
    return float(max(map(largest_gap, expected, found)))


def _with_ones(model: Model, seed: tuple[int, int], subgraph: int, limits: Limits) -> list[Array]:
    """Seeded inputs, but with one for each integer."""
    values = sample_inputs(model, seed, subgraph, limits=limits)
    return [np.ones_like(value) if value.dtype.kind in "iu" else value for value in values]


def _outputs(
    content: bytes, model: Model, device: Device, limits: Limits, sample: Callable[..., list[Array]]
) -> _Outputs:
    """Of successive invokes of each signature, on inputs that suit `model`."""
    outputs: dict[str, list[Array]] = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # The verdict has the runtime's faults.
        interpreter = Interpreter(
            model_content=content,
            backend="numpy",
            arithmetic=device.arithmetic.value,
            limits=limits,
            stream=True,
        )
        for invoke in range(_INVOKES):
            for key in model.signatures or [None]:
                interface = interface_of(model, key)
                values = sample(model, (0, invoke), interface.subgraph, limits=limits)
                run = interpreter.get_signature_runner(key) if key else interpreter.run
                for name, value in run(**dict(zip(interface.inputs, values, strict=True))).items():
                    label = f"{key}/{name}" if len(model.signatures) > 1 else name
                    outputs.setdefault(label, []).append(np.array(value))
    return outputs
