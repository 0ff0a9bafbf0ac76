"""Operators on numbers that have a kernel of their own."""

from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.lite.experimental.microfrontend.python.ops import audio_microfrontend_op

from oracles.graphs import RNG, Cases, flags, floats, given, integers, normal, op, positive


def cases() -> Cases:
    tables = functions, spectra, matrices, sequences, boxes, images, gradients, scatters, ragged
    for table in (*tables, arrays, sound):
        yield from table()


def longs(values: Any) -> Any:
    return given(values, "i8")


def functions() -> Cases:
    names = "Tan Sinh Cosh Expm1 Atan Asinh Erf Erfc Lgamma Digamma Softplus"
    for name in names.split():
        yield op(name, given(normal(12) * 2 + 1 / 256))
    yield op("Erf", given([-np.inf, -7, -1e-9, 0, 0.3, 2.5, np.nan], "f8"))
    yield op("Lgamma", given([-2.0, 0.0, 1.0, np.inf]))
    for name in ("Asin", "Acos", "Atanh", "Log1p"):
        yield op(name, given([-0.9, 0.0, 0.3, 0.99]))
    yield op("Acosh", given([1.0, 3.0]))
    z = floats(2, 3, dtype="c8")
    for name in ["Sin", "Cos", "Tanh", "Exp", "Log", "Sqrt", "Conj", "Angle", "Neg", "Square"]:
        yield op(name, z)
    for name in ["Add", "AddV2", "Sub", "Mul", "Div", "RealDiv", "Pow"]:
        yield op(name, z, floats(3, dtype="c8"))
    for name in ("Sum", "Prod", "Mean"):
        yield op(name, z, -1)
    yield op("AddN", [z, z, z])
    yield op("Complex", floats(2, 3), floats(3))
    yield op("Xlog1py", given([0.0, 2.0]), given([-1.0, 3.0]))
    for name in ("Relu", "Square", "Invert"):
        yield op(name, integers(5))
    for name in ["Mod", "TruncateMod", "BitwiseAnd", "BitwiseOr", "LeftShift", "Pow"]:
        yield op(name, integers(6, dtype="i8"), integers(6, low=1, dtype="i8"))
    with tf.control_dependencies([op("Assert", given(True), ["fine", z])]):
        checked = op("CheckNumerics", floats(3), message="x")
    yield checked


def spectra() -> Cases:
    for count, suffix in enumerate(("", "2D", "3D"), 1):
        for name in ("FFT", "IFFT"):
            yield op(name + suffix, floats(2, 3, 5, dtype="c8"))
        yield (spectrum := op(f"RFFT{suffix}", floats(2, 3, 7), [2, 3, 6][-count:]))
        yield op(f"IRFFT{suffix}", spectrum, [2, 3, 6][-count:])
    yield op("IRFFT", floats(2, 4, dtype="c8"), [5])


def matrices() -> Cases:
    base = normal(2, 3, 3)
    a, definite = given(base + 3 * np.eye(3, dtype="f4")), base @ base.swapaxes(1, 2) + np.eye(3)
    yield op("MatrixDeterminant", a)
    yield op("LogMatrixDeterminant", -a)
    yield op("MatrixInverse", a, adjoint=True)
    yield op("Cholesky", given(definite))
    yield op("MatrixSolve", a, floats(2, 3, 2))
    yield op("MatrixTriangularSolve", a, floats(3, 2), lower=False, adjoint=True)
    for full in (False, True):  # A basis is settled only up to its signs.
        yield [abs(part) for part in op("Qr", floats(3, 2), full_matrices=full)]
        yield [abs(part) for part in op("Svd", floats(3, 2), full_matrices=full)]
    yield [abs(part) for part in op("SelfAdjointEigV2", given(definite))]
    yield op("MatMul", integers(3, 2), integers(3, 4), transpose_a=True)
    for name in ("BatchMatMul", "BatchMatMulV2"):
        yield op(name, floats(2, 3, 2, dtype="c8"), floats(2, 3, 1, dtype="c8"), adj_x=True)
    yield op("BatchMatMulV3", floats(2, 3, dtype="f8"), floats(3, 1, dtype="f8"), Tout=tf.float64)
    yield op("Einsum", [a], equation="bii->b")
    yield op("Einsum", [floats(2, 1, 2, 3), floats(2, 3, 2)], equation="...ij,...jk->k...i")
    yield op("Cross", floats(2, 3), floats(2, 3))
    yield op("ConjugateTranspose", floats(2, 3, dtype="c8"), [1, 0])
    x = floats(2, 3, 4)
    yield op("MatrixBandPart", x, 1, -1)
    yield op("MatrixBandPart", flags(3, 3), 0, 1)
    yield op("Diag", floats(2, 2))
    yield op("DiagPart", floats(2, 2, 2, 2))
    yield op("MatrixDiagPart", x)
    for version, options in (("V2", {}), ("V3", {}), ("V3", {"align": "LEFT_RIGHT"})):
        yield op(f"MatrixDiagPart{version}", x, [-1, 2], 9.0, **options)
        yield op(f"MatrixSetDiag{version}", x, floats(2, 4, 3), [-1, 2], **options)
        yield op(f"MatrixDiag{version}", floats(2, 3), [-1, 0], -1, 4, 9.0, **options)
    yield op("MatrixDiagV3", floats(2, 3), 1, -1, -1, 0.0)


def sequences() -> Cases:
    logits, lengths = given(3 * RNG.standard_normal((12, 3, 4)), "f4"), given([12, 7, 3])
    yield op("CTCGreedyDecoder", logits, lengths, merge_repeated=True)
    yield op("CTCGreedyDecoder", logits, given([12, 0, 3]), blank_index=0)
    for width, paths, merge in ((1, 1, True), (2, 2, False), (3, 2, True), (50, 3, False)):
        options = {"beam_width": width, "top_paths": paths, "merge_repeated": merge}
        yield op("CTCBeamSearchDecoder", logits, lengths, **options)


def boxes() -> Cases:
    corners, scores = given(RNG.random((12, 4)), "f4"), given(RNG.random(12), "f4")
    yield op("NonMaxSuppression", corners, scores, 8, iou_threshold=0.1)
    yield op("NonMaxSuppressionV2", corners, scores, 8, 0.0)
    yield op("NonMaxSuppressionV3", corners, scores, 3, 0.2, 0.3)
    yield op("NonMaxSuppressionV4", corners, scores, 12, 0.1, 0.3, pad_to_max_output_size=True)
    yield op("NonMaxSuppressionV5", corners, scores, 9, 0.2, 0.2, 0.1)
    yield op(
        "NonMaxSuppressionWithOverlaps", given(RNG.random((12, 12)), "f4"), scores, 9, 0.7, 0.1
    )
    for own, options in ((1, {}), (3, {"pad_per_class": True, "clip_boxes": False})):
        operands = given(1.2 * RNG.random((2, 6, own, 4)), "f4"), given(RNG.random((2, 6, 3)), "f4")
        yield op("CombinedNonMaxSuppression", *operands, 2, 8, 0.1, 0.4, **options)


def images() -> Cases:
    x, volume = floats(2, 4, 5, 1), floats(1, 3, 4, 3, 2)
    regions = given([[0.1, 0.2, 0.9, 0.7], [1.0, -0.2, 0.0, 1.1]]), given([1, 0])
    yield op("CropAndResize", x, *regions, [3, 4], extrapolation_value=5.0)
    yield op("CropAndResize", x, *regions, [1, 3], method="nearest")
    yield op("CropAndResize", integers(2, 3, 3, 2, low=0, dtype="u1"), *regions, [2, 2])
    warp = given([[1.6, 0.3, -4.2, -0.4, 2.1, -1.3, 0.01, 0.02]])
    for mode in ("CONSTANT", "NEAREST", "REFLECT", "WRAP"):
        options: Any = {"interpolation": "BILINEAR", "fill_mode": mode}
        yield op("ImageProjectiveTransformV3", x, warp, [5, 6], 2.0, **options)
    yield op("ImageProjectiveTransformV2", x, warp, [3, 6], interpolation="NEAREST")
    for options in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
        yield op("ResizeBicubic", x, [7, 3], **options)
        yield op("ResizeBilinearGrad", floats(2, 7, 3, 1), x, **options)
        yield op("ResizeNearestNeighborGrad", floats(2, 7, 3, 1), [4, 5], **options)
    for aligned in (False, True):
        yield op("ResizeArea", x, [7, 3], align_corners=aligned)
    filters = "box triangle gaussian keyscubic mitchellcubic lanczos1 lanczos3 lanczos5"
    for place, name in enumerate(filters.split()):
        options = {"kernel_type": name, "antialias": place % 3 != 2}
        yield op("ScaleAndTranslate", x, [7, 3], [1.6, 0.55], [0.7, 0.0], **options)
    options = {"strides": [1, 2, 1, 1], "rates": [1, 1, 2, 1], "padding": "SAME"}
    yield op("ExtractImagePatches", x, ksizes=[1, 2, 2, 1], **options)
    yield op("Dilation2D", x, floats(2, 2, 1), **options)
    window: Any = {"strides": [1, 2, 2, 1, 1], "padding": "SAME"}
    yield op("ExtractVolumePatches", volume, ksizes=[1, 2, 1, 2, 1], **window)
    window["ksize"] = [1, 2, 3, 2, 1]
    yield (pooled := op("MaxPool3D", volume, **window))
    yield op("AvgPool3D", volume, **window)
    yield op("MaxPool3DGrad", volume, pooled, floats(*pooled.shape), **window)
    yield op("AvgPool3DGrad", volume.shape, floats(*pooled.shape), **window)
    window = {"ksize": [1, 3, 2, 1], "strides": [1, 1, 2, 1], "padding": "SAME"}
    yield op("MaxPoolWithArgmax", x, **window)
    yield op("MaxPoolWithArgmax", x, include_batch_in_index=True, **window)
    ties = given(np.round(normal(2, 4, 5, 1)))
    yield op("MaxPoolGrad", ties, op("MaxPool", ties, **window), floats(2, 4, 3, 1), **window)
    yield op("AvgPoolGrad", x.shape, floats(2, 4, 3, 1), **window)


def gradients() -> Cases:
    x, volume = floats(2, 4, 5, 2), floats(1, 3, 3, 4, 2)
    explicit = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 0, 0, 1, 0, 0]}
    strided = {"strides": [1, 2, 2, 1], "padding": "SAME"}
    layers: list[tuple[str, Any, Any, dict[str, Any]]] = [
        ("Conv2D", x, floats(2, 3, 2, 3), strided),
        ("Conv2D", x, floats(2, 2, 2, 1), {"strides": [1] * 4, **explicit}),
        ("DepthwiseConv2dNative", x, floats(2, 3, 2, 2), strided),
        ("Conv3D", volume, floats(2, 2, 2, 2, 3), {"strides": [1, 1, 2, 1, 1], "padding": "VALID"}),
    ]
    for name, image, weights, options in layers:
        dy, suffix = floats(*op(name, image, weights, **options).shape), "V2" * (name == "Conv3D")
        yield op(f"{name}BackpropFilter{suffix}", image, weights.shape, dy, **options)
        yield op(f"{name}BackpropInput{suffix}", image.shape, weights, dy, **options)
    yield op("BiasAddGrad", x)
    yield op("SparseSoftmaxCrossEntropyWithLogits", floats(3, 4), longs([3, 0, 1]))
    for suffix, is_training in (("", True), ("V2", False), ("V3", True)):
        scale, moments = floats(2), (floats(2), positive(2))
        saved = op(
            f"FusedBatchNorm{suffix}", x, scale, floats(2), *moments, is_training=is_training
        )
        operands = floats(*x.shape), x, scale, *(saved[3:] if is_training else moments)
        yield op(f"FusedBatchNormGrad{suffix}", *operands, is_training=is_training)[:3]
    for mode in ("REFLECT", "SYMMETRIC"):
        yield op("MirrorPadGrad", floats(5, 6), [[1, 1], [2, 0]], mode=mode)
    for first, second in (([2, 1, 3], [4, 1]), ([1, 3], [1, 3]), ([1, 1], [1]), ([1, 3], [3])):
        yield op("BroadcastGradientArgs", given(first), given(second))
    yield op("ConcatOffset", 1, [given([2, 3]), given([2, 4]), given([2, 1])])
    masks = {"shrink_axis_mask": 1, "end_mask": 2}
    yield op("StridedSliceGrad", [2, 5], [1, 3], [2, 0], [1, -2], floats(2), **masks)
    yield op("TensorStridedSliceUpdate", floats(2, 5), [1, 3], [2, 0], [1, -2], floats(2), **masks)


def scatters() -> Cases:
    x = floats(4, 3)
    for name in ("Update", "Add", "Sub", "Max", "Min"):
        yield op(f"TensorScatter{name}", x, given([[3], [0], [3]]), floats(3, 3))
    yield op("ScatterNdNonAliasingAdd", x, given([[[3, 1], [0, 2]]]), floats(1, 2))
    yield op("Roll", x, given([1, -4, 2]), given([0, 1, 0]))
    for name in ("Cumprod", "CumulativeLogsumexp"):
        yield op(name, x, 0)
        yield op(name, x, -1, exclusive=True, reverse=True)
    wide, ids = floats(4, 2, dtype="f8"), given([0, 0, 2, 2])
    for name in ("Sum", "Prod", "Max", "Min", "Mean"):
        yield op(f"Segment{name}", wide, ids)
    for name in ("Sum", "Prod", "Max", "Min"):
        yield op(f"UnsortedSegment{name}", integers(4, 2, dtype="i8"), given([2, 0, -1, 2]), 3)
    for name in ("Sum", "Mean", "SqrtN"):
        yield op(f"SparseSegment{name}", x, given([3, 1, 1, 0]), ids)
        yield op(f"SparseSegment{name}WithNumSegments", x, given([3, 1, 1, 0]), ids, 4)
    yield op("DynamicPartition", x, given([2, 0, 2, 0]), num_partitions=3)
    yield op("DynamicStitch", [given([2, 0]), given(1)], [floats(2, 3), floats(3)])
    yield op("ParallelDynamicStitch", [given([1]), given([0])], [floats(1), floats(1)])
    for name in ("LowerBound", "UpperBound"):
        yield op(name, given([[0, 3, 3, 9]]), given([[3, 10, -1]]))
    yield op("InvertPermutation", given([2, 0, 3, 1]))
    yield op("UniqueWithCounts", integers(9, low=0, high=4))
    yield op("Unique", given(["b", "a", "b"]))
    yield op("ListDiff", given([5, 1, 4, 1, 2]), given([1, 7]))
    yield op("LinSpace", floats(), floats(), 4)


def ragged() -> Cases:
    outer, inner, values = longs([0, 2, 2, 3]), longs([0, 1, 4, 5]), floats(5, 2)
    for stated in (-1, [4, 1, -1, 2], [2, 3, 2, 2]):
        operands = np.array(stated, "i8"), values, normal(2), [outer, inner]
        yield op("RaggedTensorToTensor", *operands, row_partition_types=["ROW_SPLITS"] * 2)
    by_row = [np.array(4, "i8"), longs([0, 0, 2, 2, 2])]
    kinds = ["FIRST_DIM_SIZE", "VALUE_ROWIDS"]
    yield op("RaggedTensorToTensor", -1, floats(5), 0.0, by_row, row_partition_types=kinds)
    yield op("RaggedTensorToSparse", [outer, inner], values)
    yield op("RaggedGather", [outer, inner], values, given([2, 0, 1]), OUTPUT_RAGGED_RANK=2)
    yield op("RaggedGather", [inner], values, given([[2, 0], [1, 1]]), OUTPUT_RAGGED_RANK=2)
    yield op("RaggedRange", given([0, 5, 8]), given([3, 3, 13]), 2)
    numbers, nothing = given([1, 0, 1, 7, 1]), np.array([], "f4")
    yield op("Bincount", numbers, 3, floats(5))
    yield op("DenseBincount", numbers, 3, np.array([], "i8"))
    yield op("DenseBincount", given([[1, 1], [0, 2]]), 3, nothing, binary_output=True)
    yield op("RaggedBincount", inner, numbers, 3, floats(5))
    places, shape = longs([[2, 1], [0, 2], [0, 0], [2, 0], [3, 2]]), np.array([5, 3], "i8")
    yield op("SparseBincount", places, numbers, shape, 3, nothing)
    yield op("SparseFillEmptyRows", places, numbers, shape, -1)
    yield op("SparseReorder", places, numbers, shape)
    yield op("SparseReshape", places, shape, longs([3, -1, 1]))
    yield op("SparseTensorDenseMatMul", places, floats(5), shape, floats(3, 2))
    flipped = {"adjoint_a": True, "adjoint_b": True}
    yield op("SparseTensorDenseMatMul", places, floats(5), shape, floats(2, 5), **flipped)


def arrays() -> Cases:
    handle, flow = op("TensorArrayV3", 2, dtype=tf.float32, dynamic_size=True, element_shape=[2])
    flow = op("TensorArrayScatterV3", handle, given([3, 0]), floats(2, 2), flow)
    flow = op("TensorArrayWriteV3", handle, 1, floats(2), flow)
    rows = op("TensorArrayGatherV3", handle, [3, 2, 0], flow, dtype=tf.float32)
    row = op("TensorArrayReadV3", handle, given(1), flow, dtype=tf.float32)
    yield rows, row, op("TensorArraySizeV3", handle, flow)
    handle, flow = op("TensorArrayV3", 2, dtype=tf.string)
    flow = op("TensorArraySplitV3", handle, given(["a", "b", "c"]), longs([2, 1]), flow)
    joined = op("TensorArrayConcatV3", handle, flow, dtype=tf.string)
    with tf.control_dependencies(joined):
        closed = op("TensorArrayCloseV3", handle)
    with tf.control_dependencies([closed]):
        joined = op("IdentityN", list(joined))
    yield joined


def sound() -> Cases:
    swell = np.geomspace(1, 30000, 1200) * np.sin(np.arange(1200) ** 2 / 900)
    clip = given(np.append(np.zeros(200), swell), "i2")
    variants: list[dict[str, Any]] = [
        {"enable_pcan": False, "out_type": tf.uint16},
        {"num_channels": 40, "window_size": 30, "out_type": tf.float32, "out_scale": 4},
        {"enable_log": False, "left_context": 1, "right_context": 2, "frame_stride": 3},
        {"sample_rate": 1000, "upper_band_limit": 450, "lower_band_limit": 8, "num_channels": 2},
        {"zero_padding": True, "left_context": 1, "gain_bits": 19, "smoothing_bits": 8},
        {"window_size": 100},
    ]
    for options in variants:
        yield audio_microfrontend_op.audio_microfrontend(clip, **options)
