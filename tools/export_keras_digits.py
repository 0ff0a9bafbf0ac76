"""Writes models/digits_keras.tflite: the demo's weights in a Keras BiLSTM, as TensorFlow saves it.

python -m venv keras && keras/bin/pip install tensorflow-cpu==2.22.1 .
keras/bin/python tools/export_keras_digits.py
"""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from interp.formats.loading import load_model

MODELS = Path(__file__).resolve().parents[1] / "models"
GATES = ("input", "forget", "cell", "output")


def main() -> None:
    (graph,) = load_model(MODELS / "digits_bilstm.tflite").subgraphs
    stored = {tensor.name: tensor.value.T for tensor in graph.tensors if tensor.is_constant}
    image = keras.Input((8, 8), name="image")
    summary = keras.layers.Bidirectional(keras.layers.LSTM(24))(image)
    model = keras.Model(image, {"digit": keras.layers.Dense(10, "softmax")(summary)})
    layers = [
        np.hstack([stored[f"{direction}/{name.format(gate)}"] for gate in GATES])
        for direction in ("forward", "backward")
        for name in ("input_to_{}", "recurrent_to_{}", "{}_bias")
    ]
    model.set_weights([*layers, stored["dense/weights"], stored["dense/bias"]])
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    # What the converter's own error message advises for a recurrent layer with an open batch.
    sets = tf.lite.OpsSet
    converter.target_spec.supported_ops = [sets.TFLITE_BUILTINS, sets.SELECT_TF_OPS]
    converter._experimental_lower_tensor_list_ops = False
    (MODELS / "digits_keras.tflite").write_bytes(converter.convert())


if __name__ == "__main__":
    main()
