"""Has TensorFlow write both kinds of checkpoint into tests/kernels/recorded/checkpoints.

python -m venv oracle && oracle/bin/pip install tensorflow-cpu==2.18.1
oracle/bin/python tools/record_checkpoints.py
"""

from pathlib import Path

import numpy as np
import tensorflow as tf

FOLDER = Path(__file__).resolve().parents[1] / "tests" / "kernels" / "recorded" / "checkpoints"
TYPES = ("float32", "float64", "float16", "int8", "uint8", "int16", "int32", "int64", "bool")


def main() -> None:
    tensors = {name: np.arange(-2, 4).reshape(2, 3).astype(name) for name in TYPES}
    tensors |= {"scalar": np.array(0.5, "float32"), "empty": np.zeros((0, 2), "float32")}
    FOLDER.mkdir(exist_ok=True)
    names, values = [*tensors], [*map(tf.constant, tensors.values())]
    whole = [""] * len(names)
    tf.raw_ops.SaveV2(
        prefix=str(FOLDER / "bundle"), tensor_names=names, shape_and_slices=whole, tensors=values
    )
    names, values = [*names, "words"], [*values, tf.constant([b"a", b"\xff\0b"])]
    tf.raw_ops.Save(filename=str(FOLDER / "single"), tensor_names=names, data=values)


if __name__ == "__main__":
    main()
