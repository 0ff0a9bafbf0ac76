"""Recurrent networks as a textbook writes them: one sequence, one step and one gate at a time."""

import numpy as np

from tests.support.recurrent import RNNS

ACTIVATIONS = {
    "NONE": lambda x: x,
    "TANH": np.tanh,
    "RELU": lambda x: np.maximum(x, 0),
    "RELU6": lambda x: np.clip(x, 0, 6),
    "RELU_N1_TO_1": lambda x: np.clip(x, -1, 1),
    "SIGN_BIT": lambda x: np.signbit(x) * 1.0,
}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def rnn(net, w, x, aux, h):
    total = w["weights"] @ x + w["recurrent_weights"] @ h + w["bias"]
    if "aux_weights" in w:
        total = total + w["aux_weights"] @ aux
    return {"hidden": ACTIVATIONS[net.activation](total)}


def lstm(net, w, x, aux, h, c):
    def gate(name, seen):
        recurrent = w[f"recurrent_to_{name}_weights"]
        total = w[f"input_to_{name}_weights"] @ x + (
            recurrent * h if net.diagonal else recurrent @ h
        )
        if net.aux == "crossed":
            total = total + w[f"aux_input_to_{name}_weights"] @ aux
        total = total + w.get(f"cell_to_{name}_weights", 0) * seen
        if net.norm:
            total = (total - total.mean()) / np.sqrt(total.var() + 1e-8)
            total = total * w[f"{name}_layer_norm_weights"]
        return total + w[f"{name}_gate_bias"]

    def clip(values, limit):
        return np.clip(values, -limit, limit) if limit else values

    f = sigmoid(gate("forget", c))
    i = 1 - f if net.cifg else sigmoid(gate("input", c))
    g = ACTIVATIONS[net.activation](gate("cell", c))
    c = clip(f * c + i * g, net.cell_clip)
    o = sigmoid(gate("output", c))
    h = o * ACTIVATIONS[net.activation](c)
    if net.projection:
        h = clip(w["projection_weights"] @ h + w.get("projection_bias", 0), net.proj_clip)
    gates = {"input_gate": i, "forget_gate": f, "cell_gate": g, "output_gate": o}
    return {"hidden": h, "cell": c, **gates}


def signals(net):
    """For each invoke and direction, every signal as [time, batch, width], in float64."""
    step, names = (rnn, ["hidden"]) if net.op in RNNS else (lstm, ["hidden", "cell"])
    specs, invokes = net.operands(), [[] for _ in net.feeds]
    for prefix in net.prefixes:
        own = {k.removeprefix(prefix): v for k, v in specs.items() if k.startswith(prefix)}
        w = {name: spec.values.astype(np.float64) for name, spec in own.items()}
        w |= {k: w[k] * spec.quantization.scales for k, spec in own.items() if spec.quantization}
        states = [w[name] for name in w if name.endswith("state")]
        for feed, directions in zip(net.feeds, invokes, strict=True):
            x, aux = (_time_major(net, feed.get(k, feed["input"])) for k in ("input", "aux_input"))
            x = aux if prefix == "bw_" and net.aux == "parallel" else x
            found = {}
            for b in range(net.batch):
                for t in range(len(x))[:: -1 if prefix == "bw_" else 1]:
                    found[t, b] = step(net, w, x[t, b], aux[t, b], *(state[b] for state in states))
                    for state, name in zip(states, names, strict=True):
                        state[b] = found[t, b][name]
            rows = [[found[t, b] for b in range(net.batch)] for t in range(len(x))]
            directions.append(
                {
                    name: np.array([[one[name] for one in row] for row in rows])
                    for name in found[0, 0]
                }
            )
    return invokes


def _time_major(net, values):
    if not net.is_sequence:
        return values[np.newaxis]
    return values if net.time_major else values.swapaxes(0, 1)


def with_textbook_outputs(net, **options):
    """The net's case, expecting what the textbook gives."""
    expected = []
    for directions in signals(net):
        outputs = [_time_major(net, direction["hidden"]) for direction in directions]
        outputs = outputs if net.is_sequence else [directions[0]["hidden"][0]]
        outputs = [np.concatenate(outputs, axis=-1)] if net.merged else outputs
        expected.append([net.input_type.cast(output) for output in outputs])
    tolerance = 4e-3 if net.form == "float16" else 5e-5
    return net.case(show_state=False, **options).but(expected=expected, tolerance=tolerance)
