"""Compiled suppression beside the NumPy kernels, on crowds of boxes with ties and bad numbers."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

from interp import InterpError
from interp.graph import DType
from interp.graph.builder import quantization
from tests.jit.harness import check_compiled
from tests.jit.sweeps import each_width
from tests.support.cases import constant, given, random_values, result, single

INDEX = result(DType.INT32)


@pytest.fixture(autouse=True)
def short_turns(monkeypatch):
    monkeypatch.setattr("interp.jit.ops.image.suppression._TURN_WORK", 20_000)


def spoiled(rng, values):
    values = values.copy()
    for odd in (np.nan, np.inf, -np.inf, -0.0):
        values.flat[rng.integers(values.size, size=values.size // 40)] = odd
    return values


def suppression(boxes, scores, limit, overlap, least, sigma=None):
    operands = [given(boxes), given(scores), constant(limit), given(overlap), given(least)]
    if sigma is None:
        return single("", "NON_MAX_SUPPRESSION_V4", operands, [INDEX, INDEX])
    return single("", "NON_MAX_SUPPRESSION_V5", [*operands, given(sigma)], [INDEX, result(), INDEX])


@each_width
@pytest.mark.parametrize("sigma", [None, 0.0, 0.4])
def test_suppression(target, sigma):
    rng = np.random.default_rng(0)
    for count, limit in ((0, 3), (1, 1), (9, 0), (17, 40), (200, 33), (300, 300)):
        corner = rng.integers(0, 12, (count, 2))
        boxes = np.hstack([corner, corner + rng.integers(-1, 5, (count, 2))]).astype(np.float32)
        scores = rng.integers(-2, 20, count).astype(np.float32)
        if sigma:  # Equal products in another order may round apart.
            scores += rng.random(count, np.float32)
        elif count:
            boxes, scores = spoiled(rng, boxes), spoiled(rng, scores)
        for overlap, least in ((0.5, -np.inf), (0.25, 3.0), (0.0, 0.0)):
            check_compiled(suppression(boxes, scores, limit, overlap, least, sigma))


def test_a_negative_sigma_is_refused():
    case = suppression(np.zeros((2, 4), np.float32), np.ones(2, np.float32), 2, 0.5, 0.0, -1.0)
    with pytest.raises(InterpError, match="must not be negative"):
        case.run(backend="jit")


@each_width
@pytest.mark.parametrize("dtype", [DType.FLOAT32, DType.INT8], ids=str)
@pytest.mark.parametrize("regular", [False, True])
def test_detection_post_process(target, dtype, regular):
    rng = np.random.default_rng(1)
    for count, classes, per_box in ((1, 1, 1), (90, 2, 3), (150, 37, 2)):
        anchors = np.hstack([rng.random((count, 2)), rng.uniform(0.2, 0.6, (count, 2))])
        encodings, scores = (random_values(rng, (1, count, n), dtype) for n in (5, classes + 1))
        scale = quantization(1 / 64, -3) if dtype is DType.INT8 else None
        if scale is None:
            encodings, scores = spoiled(rng, encodings), spoiled(rng, scores.round(1))
        options = {
            "max_detections": 25,
            "max_classes_per_detection": per_box,
            "detections_per_class": 9,
            "use_regular_nms": regular,
            "nms_score_threshold": 0.1,
            "nms_iou_threshold": 0.3,
            "num_classes": classes,
            **dict.fromkeys(["y_scale", "x_scale", "h_scale", "w_scale"], 7.0),
        }
        operands = [given(encodings, scale), given(scores, scale), constant(np.float32(anchors))]
        op, stored = "TFLite_Detection_PostProcess", bytes(flexbuffers.Dumps(options))
        check_compiled(single("", op, operands, [result()] * 4, custom_options=stored))
