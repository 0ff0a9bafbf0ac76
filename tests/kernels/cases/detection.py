import numpy as np
from flatbuffers import flexbuffers

from interp.graph import DType
from interp.graph.builder import quantization
from tests.support.cases import constant, given, random_values, result, single


def cases():
    rng = np.random.default_rng(0)
    yield from _suppression(rng)
    yield from _post_processing(rng)


def _suppression(rng):
    boxes = rng.random((60, 4), np.float32)  # Corners come in either order.
    flat = boxes.copy()
    flat[::7, 2] = flat[::7, 0]
    distinct = rng.random(60, np.float32)
    tied = np.round(distinct * 4) / 4
    index = result(DType.INT32)
    for name, corners, scores, limit in [
        ("distinct", boxes, distinct, constant(10)),
        ("tied", boxes, tied, given(40)),
        ("too few", boxes[:5], distinct[:5], constant(8)),
        ("no area", flat, distinct, constant(12)),
    ]:
        operands = [given(corners), given(scores), limit, given(0.3), given(0.1)]
        yield single(name, "NON_MAX_SUPPRESSION_V4", operands, [index, index])
        for sigma in (0.0, 0.5):
            soft, outputs = [*operands, given(sigma)], [index, result(), index]
            yield single(f"{name} sigma {sigma}", "NON_MAX_SUPPRESSION_V5", soft, outputs)


def _post_processing(rng):
    count = 300
    anchors = np.hstack([rng.random((count, 2)), rng.uniform(0.2, 0.6, (count, 2))])
    floats = [
        given(random_values(rng, (1, count, 6))),
        given(rng.random((1, count, 4), np.float32)),
        constant(anchors, dtype=DType.FLOAT32),
    ]
    stored = [
        given(random_values(rng, (1, count, 4), DType.UINT8), quantization(0.02, 120)),
        given(rng.integers(200, 210, (1, count, 4), np.uint8), quantization(1 / 256)),
        constant((anchors * 255).astype(np.uint8), quantization(1 / 255)),
    ]
    usual = {
        "max_detections": 10,
        "max_classes_per_detection": 1,
        "nms_score_threshold": 0.2,
        "nms_iou_threshold": 0.4,
        "num_classes": 3,
        "y_scale": 10.0,
        "x_scale": 10.0,
        "h_scale": 5.0,
        "w_scale": 5.0,
    }
    regular = {"use_regular_nms": True}
    for name, operands, changes in [
        ("float", floats, {}),
        ("uint8 ties", stored, {}),
        ("no background", floats, {"num_classes": 4}),
        ("two classes a box", floats, {"max_classes_per_detection": 2}),
        ("many", floats, {"max_detections": 60}),
        ("regular", floats, regular),
        ("regular uint8 ties", stored, regular),
        ("regular capped", floats, {**regular, "detections_per_class": 2}),
        ("regular exhausted", floats, {**regular, "max_detections": 400}),
        ("regular none", floats, {**regular, "nms_score_threshold": 2.0}),
    ]:
        options = bytes(flexbuffers.Dumps(usual | changes))
        op = "TFLite_Detection_PostProcess"
        yield single(name, op, operands, [result()] * 4, custom_options=options)
