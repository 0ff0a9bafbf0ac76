"""MediaPipe's operators, on inputs whose results follow from the definitions."""

import numpy as np
from flatbuffers import flexbuffers

from interp.graph import DType
from tests.support.cases import constant, given, result, single


def custom(op, operands, expected, **attributes):
    options, output = bytes(flexbuffers.Dumps(attributes)), result(DType.of(expected.dtype))
    return single("", op, operands, output, custom_options=options).but(expected=[[expected]])


def matrix(*rows):
    return np.float32([[*rows, [0, 0, 1, 0], [0, 0, 0, 1]]])


def cases():
    # The hashes are those of libstdc++, whose std::hash is the same MurmurHash64A.
    hashes = np.int32([[[15, 99, 84, 10, 58, 11], [2053, 3848, 617, 2115, 405, 3811]]])
    text = given(np.array(["Aé-b".encode()], object))
    yield custom("NGramHash", [text], hashes, seed=7, ngram_lengths=[1, 3], vocab_sizes=[100, 5000])

    encodings = constant(np.uint8([[0, 0], [0, 1], [1, 1]]))
    operands = [given([[1, 2, 0, 1]]), encodings, constant([[1.0, 2.0], [3.0, 6.0]])]
    yield custom("KmeansEmbeddingLookup", operands, np.float32([[2, 4, 3, 6]]))

    # A box of 4 by 2 around (3, 2), seen through a crop of 8 by 8 and made twice as wide.
    landmarks = given([[[[1.0, 1, 0, 5, 1, 0, 3, 3, 0]]]])
    crop = {"output_height": 8, "output_width": 8, "scale_x": 2.0, "scale_y": 1.0}
    chosen = {"subset_idxs": [0, 1, 2], "left_rotation_idx": 0, "right_rotation_idx": 1}
    expected = matrix([1, 0, 0, -1], [0, 0.25, 0, 1])
    yield custom("Landmarks2TransformMatrix", [landmarks], expected, **crop, **chosen)

    quarter_turn = given(matrix([0, -1, 0, 3], [1, 0, 0, 0]))
    operands = [given([[[[1.0, 2, 9], [0, 0, 7]]]]), quarter_turn]
    yield custom("TransformLandmarks", operands, np.float32([[[[1, 1, 9], [3, 0, 7]]]]))

    image = np.arange(12, dtype=np.float32).reshape(1, 2, 3, 2)
    operands, turned = [given(image), quarter_turn], np.rot90(image, axes=(1, 2))
    yield custom("TransformTensorBilinear", operands, turned, output_height=3, output_width=2)
