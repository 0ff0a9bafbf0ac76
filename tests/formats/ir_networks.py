"""OpenVINO networks for tests: built with the `openvino` package, and run by it."""

import numpy as np
import pytest


def openvino():
    return pytest.importorskip("openvino")


def run_openvino(path, inputs):
    config = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    compiled = openvino().Core().compile_model(path, "CPU", config)
    return list(compiled(inputs).to_tuple())


def iterate(sequence, states, rng, *, axis=1, stride=1, span=None, stacked=False, **cell):
    """A TensorIterator's outputs: the sequence, and the last hidden and cell states."""
    ov = openvino()
    ops, make_cell = ov.opset8, getattr(ov, cell.pop("opset", "opset4")).lstm_cell
    batch, units = states[0].shape
    part = list(sequence.shape)
    part[axis] = abs(stride)
    step = ops.parameter(part, np.float32)
    hidden, state = (ops.parameter([batch, units], np.float32) for _ in range(2))

    def apply_cell(values, hidden, state):
        shapes = [(4 * units, values.shape[1]), (4 * units, units), (4 * units,)]
        weights = [ops.constant(rng.normal(0, 0.4, shape).astype(np.float32)) for shape in shapes]
        return make_cell(values, hidden, state, *weights, units, **cell).outputs()

    flat = ops.squeeze(step, [axis]) if abs(stride) == 1 else ops.reshape(step, [batch, -1], False)
    next_hidden, next_state = apply_cell(flat, hidden, state)
    shown = next_hidden
    if stacked:
        shown, _ = apply_cell(ops.concat([next_hidden, flat], 1), hidden, next_state)
    ends = [ops.result(end) for end in (ops.unsqueeze(shown, [axis]), next_hidden, next_state)]

    loop = ops.tensor_iterator()
    loop.set_body(ov.Model(ends, [step, hidden, state]))
    start, end = (0, -1) if stride > 0 else (-1, 0)
    first, last = span or (start, end)
    loop.set_sliced_input(step, sequence, first, stride, abs(stride), last, axis)
    loop.set_merged_input(hidden, states[0], ends[1].output(0))
    loop.set_merged_input(state, states[1], ends[2].output(0))
    outputs = [
        loop.get_concatenated_slices(ends[0].output(0), start, np.sign(stride), 1, end, axis)
    ]
    outputs += [loop.get_iter_value(end.output(0), -1) for end in ends[1:]]
    loop.validate_and_infer_types()
    return outputs


def save_network(path, build, shape=(2, 6, 3), batch=2, half=False):
    """`build(sequence, states, rng)` gives the outputs."""
    ov = openvino()
    shapes = {"sequence": shape, "hidden": (batch, 4), "cell": (batch, 4)}
    inputs = [ov.opset8.parameter(list(s), np.float32, name=name) for name, s in shapes.items()]
    ports = [parameter.output(0) for parameter in inputs]
    outputs = build(ports[0], ports[1:], np.random.default_rng(0))
    for output, name in zip(outputs, ("z", "y", "x"), strict=False):
        output.get_tensor().set_names({name})
    ov.save_model(ov.Model(outputs, inputs), path, compress_to_fp16=half)
    return path


def bidirectional(sequence, states, rng):
    ops = openvino().opset8
    zeros = [ops.constant(np.zeros(list(state.shape), np.float32)).output(0) for state in states]
    forward, backward = iterate(sequence, states, rng), iterate(sequence, zeros, rng, stride=-1)
    return [ops.concat([forward[0], backward[0]], 2).output(0), backward[2], forward[1]]
