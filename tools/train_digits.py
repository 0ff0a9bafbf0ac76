"""Trains the demo: a bidirectional LSTM that reads an 8 x 8 digit row by row.

    python tools/train_digits.py [FOLDER]

Writes the model, a sample and the held-out images, by default to models/. Needs scikit-learn, for
the data only.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from interp import Interpreter
from interp.formats.tflite.writer import write_tflite
from interp.graph import Array, Model
from interp.graph.builder import GraphBuilder
from interp.graph.model import Signature

SIDE, UNITS, CLASSES = 8, 24, 10
HELD_OUT = 360
EPOCHS, BATCH, LEARNING_RATE, PIXEL_NOISE = 80, 32, 0.01, 0.1
WAYS = {"forward": slice(None), "backward": slice(None, None, -1)}

Parameters = dict[str, Array]


@dataclass(frozen=True)
class Moment:
    """What one step of an LSTM leaves for backpropagation."""

    joined: Array  # The row, the hidden state before it, and a 1 for the bias.
    gates: list[Array]  # Input, forget, cell and output.
    old_cell: Array
    new_cell: Array


def sigmoid(values: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-values)))


def with_ones(*parts: Array) -> Array:
    return np.concatenate([*parts, np.ones((len(parts[0]), 1))], axis=1)


def read_rows(weights: Array, images: Array) -> tuple[Array, list[Moment]]:
    """The last hidden state, and the way to it."""
    hidden = cell = np.zeros((len(images), UNITS))
    moments = []
    for row in images.swapaxes(0, 1):
        joined = with_ones(row, hidden)
        admit, forget, candidate, output = np.split(joined @ weights.T, 4, axis=1)
        gates = [sigmoid(admit), sigmoid(forget), np.tanh(candidate), sigmoid(output)]
        moments.append(Moment(joined, gates, cell, gates[1] * cell + gates[0] * gates[2]))
        cell = moments[-1].new_cell
        hidden = gates[3] * np.tanh(cell)
    return hidden, moments


def backpropagate(weights: Array, moments: list[Moment], d_hidden: Array) -> Array:
    d_weights, d_cell = np.zeros_like(weights), np.zeros_like(d_hidden)
    for moment in reversed(moments):
        admit, forget, candidate, output = moment.gates
        squashed = np.tanh(moment.new_cell)
        d_cell = d_cell + d_hidden * output * (1 - squashed**2)
        d_sums = np.hstack(
            [
                d_cell * candidate * admit * (1 - admit),
                d_cell * moment.old_cell * forget * (1 - forget),
                d_cell * admit * (1 - candidate**2),
                d_hidden * squashed * output * (1 - output),
            ]
        )
        d_weights += d_sums.T @ moment.joined
        d_hidden, d_cell = d_sums @ weights[:, SIDE:-1], d_cell * forget
    return d_weights


def gradients(parameters: Parameters, images: Array, labels: Array) -> Parameters:
    """Of the mean cross-entropy."""
    readings = {way: read_rows(parameters[way], images[:, order]) for way, order in WAYS.items()}
    summary = with_ones(*(hidden for hidden, _ in readings.values()))
    odds = np.exp(summary @ parameters["dense"].T)
    d_logits = (odds / odds.sum(axis=1, keepdims=True) - np.eye(CLASSES)[labels]) / len(labels)
    d_hiddens = np.split(d_logits @ parameters["dense"][:, :-1], len(WAYS), axis=1)
    return {"dense": d_logits.T @ summary} | {
        way: backpropagate(parameters[way], readings[way][1], d_hidden)
        for way, d_hidden in zip(WAYS, d_hiddens, strict=True)
    }


def batches(rng: np.random.Generator, count: int) -> Iterator[Array]:
    for _ in range(EPOCHS):
        yield from np.array_split(rng.permutation(count), count // BATCH)


def train(rng: np.random.Generator, images: Array, labels: Array) -> Parameters:
    """Adam with a falling rate, on images with fresh noise."""
    parameters = {way: rng.normal(0, 0.2, (4 * UNITS, SIDE + UNITS + 1)) for way in WAYS}
    parameters["dense"] = rng.normal(0, 0.2, (CLASSES, 2 * UNITS + 1))
    means, squares = ({name: 0 * value for name, value in parameters.items()} for _ in range(2))
    schedule = list(batches(rng, len(images)))
    for step, chosen in enumerate(schedule, 1):
        noisy = images[chosen] + rng.normal(0, PIXEL_NOISE, images[chosen].shape)
        rate = LEARNING_RATE * (1 - step / len(schedule)) * (1 - 0.999**step) ** 0.5
        for name, gradient in gradients(parameters, noisy, labels[chosen]).items():
            means[name] += 0.1 * (gradient - means[name])
            squares[name] += 0.001 * (gradient**2 - squares[name])
            parameters[name] -= rate / (1 - 0.9**step) * means[name] / (squares[name] ** 0.5 + 1e-8)
    return parameters


def build_model(parameters: Parameters) -> Model:
    graph = GraphBuilder()

    def constant(values: Array, name: str) -> int:
        return graph.constant(values.astype(np.float32), name=name)

    def cell(way: str) -> list[int | None]:
        gates = ("input", "forget", "cell", "output")
        rows = list(zip(gates, np.split(parameters[way], 4), strict=True))
        return [
            *(constant(part[:, :SIDE], f"{way}/input_to_{gate}") for gate, part in rows),
            *(constant(part[:, SIDE:-1], f"{way}/recurrent_to_{gate}") for gate, part in rows),
            *[None] * 3,  # No peepholes.
            *(constant(part[:, -1], f"{way}/{gate}_bias") for gate, part in rows),
            *[None] * 2,  # No projection.
        ]

    image = graph.input((1, SIDE, SIDE), name="image", shape_signature=(-1, SIDE, SIDE))
    states = [
        graph.tensor((1, UNITS), name=f"{way}/{state}", is_variable=True)
        for way in WAYS
        for state in ("hidden_state", "cell_state")
    ]
    sequences = [graph.tensor((1, SIDE, UNITS), name=f"{way}/sequence") for way in WAYS]
    graph.node(
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        [image, *cell("forward"), *cell("backward"), *states, *[None] * 9],
        sequences,
        fused_activation_function="TANH",
        time_major=False,
    )
    # Each direction has seen the whole image at the end where it stops.
    ends = [graph.tensor((1, 1, UNITS), name=f"{way}/end") for way in WAYS]
    size = graph.constant(np.array([-1, 1, UNITS], np.int32), name="end_size")
    for way, sequence, end, row in zip(WAYS, sequences, ends, (SIDE - 1, 0), strict=True):
        begin = graph.constant(np.array([0, row, 0], np.int32), name=f"{way}/end_begin")
        graph.node("SLICE", [sequence, begin, size], [end])
    summary = graph.tensor((1, 1, 2 * UNITS), name="summary")
    graph.node("CONCATENATION", ends, [summary], axis=2)
    weights, bias = parameters["dense"][:, :-1], parameters["dense"][:, -1]
    dense = [constant(weights, "dense/weights"), constant(bias, "dense/bias")]
    logits = graph.tensor((1, CLASSES), name="logits")
    digit = graph.tensor((1, CLASSES), name="digit", shape_signature=(-1, CLASSES))
    graph.node("FULLY_CONNECTED", [summary, *dense], [logits])
    graph.node("SOFTMAX", [logits], [digit], beta=1.0)
    return replace(
        graph.model(digit),
        signatures={"serving_default": Signature(0, {"image": image}, {"digit": digit})},
        description="Probabilities of 0 to 9, for an 8 x 8 image with ink from 0 to 1",
    )


def load_split() -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """(images, labels) to train on, and those held out."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = (digits.images / 16).astype(np.float32)
    held_out, rest = np.split(np.random.default_rng(0).permutation(len(images)), [HELD_OUT])
    return (images[rest], digits.target[rest]), (images[held_out], digits.target[held_out])


def count_right(model: Path, images: Array, labels: Array) -> int:
    return int((Interpreter(str(model)).run(images)["digit"].argmax(axis=1) == labels).sum())


def save_samples(folder: Path, images: Array, labels: Array) -> None:
    np.save(folder / "digits_sample.npy", images[:1])
    Image.fromarray(np.rint(images[0] * 255).astype(np.uint8)).save(folder / "digits_sample.png")
    np.savez_compressed(folder / "digits_held_out.npz", image=images, digit=labels)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the demo model.")
    parser.add_argument(
        "folder", nargs="?", type=Path, default=Path(__file__).parents[1] / "models"
    )
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    training, (images, labels) = load_split()
    model = folder / "digits_bilstm.tflite"
    model.write_bytes(write_tflite(build_model(train(np.random.default_rng(1), *training))))
    save_samples(folder, images, labels)
    right = count_right(model, images, labels)
    print(f"held-out accuracy: {right} of {len(labels)} ({right / len(labels):.1%})")
    print(f"the sample is a {labels[0]}")


if __name__ == "__main__":
    main()
