"""Recurrent operators in terms of simpler ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from interp.devices.objections import Use
from interp.graph import Array, DType
from interp.graph.model import ABSENT, WINDOW_STATE
from interp.kernels.registry import OPERATORS
from interp.rewrites.editing import Editor
from interp.rewrites.repeating import Repetition, write_counted

_NORM_EPSILON = 1e-8
_SHARED_OPTIONS = ("fused_activation_function", "cell_clip", "proj_clip", "time_major")
_Turn = Callable[[int, Sequence[int]], Sequence[int]]  # An input and the states, to new states.


def _named(editor: Editor, use: Use, prefix: str = "") -> dict[str, int]:
    """The operands that are present, by the kernel's names for them."""
    declared = OPERATORS[use.node.op].declarations(len(use.node.inputs))
    return {
        name.removeprefix(prefix): index
        for (name, _), index in zip(declared, use.node.inputs, strict=False)
        if index != ABSENT and editor.tensors[index].size and name.startswith(prefix)
    }


def _one_way(editor: Editor, use: Use, operands: Mapping[str, int], **options: object) -> int:
    op = f"UNIDIRECTIONAL_SEQUENCE_{use.node.op.rpartition('_')[2]}"
    shared = (*_SHARED_OPTIONS, "asymmetric_quantize_inputs")
    state = operands.get("output_state", operands.get("hidden_state", ABSENT))
    shape = (*editor.shape(operands["input"])[:2], editor.shape(state)[-1])
    output = editor.like(use.node.outputs[0], shape)
    editor.node(
        op,
        [operands.get(operand.name) for operand in OPERATORS[op].operands],
        [output],
        intermediates=[editor.like(index, (0,)) for index in use.node.intermediates],
        op_version=1,
        custom_options=None,
        **{name: use.option(name) for name in shared if name in use.node.options} | options,
    )
    return output


def as_sequence_layer(editor: Editor, use: Use) -> list[int] | None:
    """LSTM and RNN take one step, which is a sequence of one. This also lists every operand."""
    if len(use.node.outputs) != 1 or use.option("kernel_type", "FULL") != "FULL":
        return None
    operands = _named(editor, use)
    if "SEQUENCE" in use.node.op:
        return [_one_way(editor, use, operands)]
    operands["input"] = editor.reshape(operands["input"], (1, *editor.shape(operands["input"])))
    return [editor.reshape(_one_way(editor, use, operands, time_major=True), use.outputs[0].shape)]


def split_directions(editor: Editor, use: Use) -> list[int] | None:
    """A bidirectional layer is two layers, of which one sees time reversed."""
    shared, time = _named(editor, use), 0 if use.option("time_major") else 1
    outputs = []
    for prefix in ("fw_", "bw_"):
        operands, input = _named(editor, use, prefix), shared["input"]
        if crossed := [name for name in operands if name.startswith("aux_")]:
            input = editor.concatenate([input, shared["aux_input"]], 2)
        elif prefix == "bw_":
            input = shared.get("aux_input", input)
        for name in crossed:
            main = name.removeprefix("aux_")
            parts = [editor.tensors[operands[key]] for key in (main, name)]
            if not all(part.is_constant and part.dtype is DType.FLOAT32 for part in parts):
                return None
            operands[main] = editor.real(np.hstack([part.value for part in parts]))
        if prefix == "bw_":
            backwards = _one_way(editor, use, operands | {"input": editor.reverse(input, time)})
            outputs.append(editor.reverse(backwards, time))
        else:
            outputs.append(_one_way(editor, use, operands | {"input": input}))
    return [editor.concatenate(outputs, 2)] if use.option("merge_outputs") else outputs


def spell_out(editor: Editor, use: Use) -> list[int] | None:
    """A float layer as a loop of dense layers and activations. Its state stays in its variables."""
    operands = _named(editor, use)
    input = operands.pop("input")
    states = [operands.pop(name) for name in list(operands) if name.endswith("_state")]
    given = {name: editor.tensors[index] for name, index in operands.items()}
    is_float = all(tensor.dtype is DType.FLOAT32 for tensor in use.inputs if tensor.size)
    is_constant = all(tensor.is_constant for tensor in given.values())
    if not (is_float and is_constant) or use.activation == "SIGN_BIT":
        return None
    weights = {name: tensor.value for name, tensor in given.items()}
    step = (_lstm_turn if len(states) == 2 else _rnn_turn)(editor, use, weights)
    sequence = input if use.option("time_major") else editor.swap_leading_axes(input)
    turns, batch, _ = editor.shape(sequence)
    starts = (
        editor.copy_state(i, editor.like(i), editor.real(np.zeros(editor.shape(i)))) for i in states
    )
    initial = [editor.reshape(i, (batch, editor.tensors[i].size // batch)) for i in starts]
    initial.append(editor.real(np.zeros((turns, *editor.shape(initial[0])))))
    carried = list(map(editor.like, initial))
    turn = editor.tensor((), DType.INT32, name="")
    with editor.block() as body:
        results = [*step(editor.gather(sequence, turn), carried[:-1])]
        results.append(editor.set_row(carried[-1], turn, results[0]))
    loop = Repetition(initial, carried, body, results, turn, turns)
    *finals, outputs = write_counted(editor, loop)
    for final, state in zip(finals, states, strict=True):
        if (variable := editor.tensors[state]).is_variable:
            if turns > 1:
                editor.tensors[state] = replace(variable, name=variable.name + WINDOW_STATE)
            editor.copy_state(final, state, after=final)
    return [outputs if use.option("time_major") else editor.swap_leading_axes(outputs)]


def _rnn_turn(editor: Editor, use: Use, weights: Mapping[str, Array]) -> _Turn:
    matrix = np.hstack([weights["weights"], weights["recurrent_weights"]])

    def turn(input: int, states: Sequence[int]) -> list[int]:
        total = editor.dense(editor.concatenate([input, *states], 1), matrix, weights["bias"])
        return [editor.activate(total, use.activation)]

    return turn


def _lstm_turn(editor: Editor, use: Use, weights: Mapping[str, Array]) -> _Turn:
    def clipped(index: int, option: str) -> int:
        limit = use.option(option)
        return editor.clip(index, -limit, limit) if limit > 0 else index

    def gate(name: str, sources: int, cell: int, activation: str = "LOGISTIC") -> int:
        recurrent, bias = weights[f"recurrent_to_{name}_weights"], weights[f"{name}_gate_bias"]
        recurrent = np.diag(recurrent) if recurrent.ndim == 1 else recurrent
        matrix = np.hstack([weights[f"input_to_{name}_weights"], recurrent])
        norm = weights.get(f"{name}_layer_norm_weights")
        total = editor.dense(sources, matrix, bias if norm is None else np.zeros_like(bias))
        if (peephole := weights.get(f"cell_to_{name}_weights")) is not None:
            total = editor.write("ADD", total, editor.write("MUL", cell, editor.real(peephole)))
        if norm is not None:
            scaled = editor.write("MUL", _normalized(editor, total), editor.real(norm))
            total = editor.write("ADD", scaled, editor.real(bias))
        return editor.activate(total, activation)

    def turn(input: int, states: Sequence[int]) -> list[int]:
        hidden, cell = states
        sources = editor.concatenate([input, hidden], 1)
        forget = gate("forget", sources, cell)
        if "input_to_input_weights" in weights:
            admit = gate("input", sources, cell)
        else:  # The two gates are coupled.
            admit = editor.write("SUB", editor.real(1), forget)
        added = editor.write("MUL", admit, gate("cell", sources, cell, use.activation))
        cell = clipped(editor.write("ADD", editor.write("MUL", forget, cell), added), "cell_clip")
        output = gate("output", sources, cell)
        hidden = editor.write("MUL", output, editor.activate(cell, use.activation))
        if (projection := weights.get("projection_weights")) is not None:
            bias = weights.get("projection_bias", np.zeros(len(projection)))
            hidden = clipped(editor.dense(hidden, projection, bias), "proj_clip")
        return [hidden, cell]

    return turn


def _normalized(editor: Editor, rows: int) -> int:
    def mean(index: int) -> int:
        shape = (editor.shape(index)[0], 1)
        return editor.write("MEAN", index, editor.literal([1]), shape=shape, keep_dims=True)

    centred = editor.write("SUB", rows, mean(rows))
    squares = editor.write("SQUARE", centred)
    variance = editor.write("ADD", mean(squares), editor.real(_NORM_EPSILON))
    return editor.write("MUL", centred, editor.write("RSQRT", variance))
