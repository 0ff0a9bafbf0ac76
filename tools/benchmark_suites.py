"""The named sets of models that `benchmark.py` times."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from interp.formats.tflite.writer import write_tflite
from interp.graph import Model
from interp.graph.builder import GraphBuilder

SHARED = Path(os.environ.get("INTERP_SHARED", Path(__file__).resolve().parents[2] / "shared"))

_MLPERF_CNNS = [f"corpus/mlperf_{name}_*" for name in ("kws", "resnet", "vww", "streaming")]
SUITES = {
    "recurrent": [
        *("bench/bilstm_*", "bench/lstm_*", "bench/birnn_*", "bench/keras2_bilstm_f32"),
        "generated/*",
    ],
    "converted": [
        *("bench/*_while", "bench/keras2_masked_tagger"),
        *("bench/keras2_bilstm_hybrid", "bench/keras2_bilstm_int8"),
        *("corpus/keras_mnist_lstm_int8", "corpus/micro_speech_lstm_int8"),
    ],
    "feedforward": [
        *("bench/mobilenet_*", "bench/transformer_*", "bench/keras2_crnn_*", *_MLPERF_CNNS),
        *("corpus/mp_face_landmark_f16", "corpus/movenet_lightning_int8"),
        *("corpus/deeplabv3_257_float", "corpus/mobilenet_v2_224_uint8", "corpus/dtln_1_float"),
    ],
    "numpy": ["bench/mobilenet_*", "bench/transformer_*", "corpus/mlperf_*"],
    "bench": ["bench/*"],
    "corpus": ["corpus/*"],
}

# Cell, directions, batch, time, features and units: no size is a multiple of a vector.
_ODD_SIZES = [
    ("lstm", 2, 1, 37, 43, 75),
    ("lstm", 2, 3, 21, 101, 133),
    ("lstm", 1, 1, 49, 13, 21),
    ("rnn", 2, 5, 33, 27, 99),
]


def suite(name: str, scratch: Path) -> Iterator[Path]:
    for pattern in SUITES[name]:
        if pattern == "generated/*":
            yield from _write_generated(scratch)
        else:
            yield from sorted(SHARED.glob(f"{pattern}.tflite"))


def _write_generated(folder: Path) -> Iterator[Path]:
    for cell, directions, batch, time, features, units in _ODD_SIZES:
        name = f"odd_{'bi' * (directions - 1)}{cell}_batch{batch}_{time}x{features}_{units}"
        path = folder / f"{name}.tflite"
        path.write_bytes(write_tflite(_recurrent(cell, directions, batch, time, features, units)))
        yield path


def _recurrent(
    cell: str, directions: int, batch: int, time: int, features: int, units: int
) -> Model:
    rng, builder = np.random.default_rng(0), GraphBuilder()

    def weights(count: int, *shape: int) -> list[int | None]:
        drawn = rng.uniform(-1, 1, (count, *shape)) / np.sqrt(shape[-1])
        return [builder.constant(values) for values in drawn.astype(np.float32)]

    def state() -> int:
        return builder.tensor((batch, units), is_variable=True)

    operands: list[int | None] = [builder.input((time, batch, features))]
    for _ in range(directions):
        if cell == "lstm":
            operands += [*weights(4, units, features), *weights(4, units, units), *[None] * 3]
            operands += [*weights(4, units), None, None]
        else:
            operands += [*weights(1, units, features), *weights(1, units, units)]
            operands += [*weights(1, units), state()]
    if cell == "lstm":
        operands += [state() for _ in range(2 * directions)]
    if directions == 2:
        operands += [None] * (9 if cell == "lstm" else 3)  # The auxiliary input and its weights.
    outputs = [builder.tensor((time, batch, units)) for _ in range(directions)]
    op = f"{'BI' if directions == 2 else 'UNI'}DIRECTIONAL_SEQUENCE_{cell.upper()}"
    builder.node(op, operands, outputs, time_major=True, fused_activation_function="TANH")
    return builder.model(*outputs)
