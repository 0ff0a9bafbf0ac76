"""Operators that have a twin among the builtins."""

from typing import Any

import numpy as np
import tensorflow as tf

from oracles.graphs import Cases, flags, floats, given, integers, normal, op, positive

EDGES = [-np.inf, -7.0, -2.5, -0.5, 0.0, 0.5, 1.5, 6.0, 7.0, np.inf, np.nan]


def cases() -> Cases:
    for table in (elementwise, movement, reductions, products, images, resources):
        yield from table()


def elementwise() -> Cases:
    unary = """Abs Ceil Cos Elu Exp Floor Neg Relu Relu6 Round Rint Sigmoid Sign Sin Square Tanh
        ZerosLike OnesLike Softsign Selu Softmax LogSoftmax L2Loss LeakyRelu Identity StopGradient
        Snapshot DeepCopy PreventGradient"""
    for name in unary.split():
        yield op(name, floats(2, 5))
    for name in ("Log", "Sqrt", "Rsqrt", "Reciprocal", "Inv"):
        yield op(name, positive(2, 3, dtype="f8"))
    for name in ("IsNan", "IsInf", "IsFinite"):
        yield op(name, given(EDGES))
    for name in ("Real", "Imag", "ComplexAbs"):
        yield op(name, floats(3, dtype="c8"))
    binary = """Add AddV2 Sub Mul Div RealDiv FloorDiv FloorMod Maximum Minimum SquaredDifference
        Atan2 Pow Greater GreaterEqual Less LessEqual Equal NotEqual"""
    for name in binary.split():
        yield op(name, positive(2, 3) if name == "Pow" else floats(2, 3), positive(3))
    for name in ("Div", "TruncateDiv", "FloorDiv", "FloorMod", "BitwiseXor", "RightShift"):
        yield op(name, integers(2, 4), integers(4, low=1))
    for name in ("DivNoNan", "MulNoNan", "Xdivy", "Xlogy"):
        yield op(name, given([0.0, 2.0, 0.0, 3.0]), given([0.0, 0.0, 2.0, 4.0]))
    gradients = """Relu Relu6 LeakyRelu Elu Selu Softplus Softsign Sigmoid Tanh Sqrt Rsqrt
        Reciprocal Inv"""
    for name in gradients.split():
        yield op(f"{name}Grad", positive(9), given(EDGES[1:-2] + EDGES[3:4]))
    yield op("ApproximateEqual", given([1.0, 2.0]), given([1.05, 2.2]), tolerance=0.1)
    yield op("LeakyRelu", floats(6), alpha=0.3)
    yield op("ClipByValue", floats(2, 4), -0.5, 0.25)
    yield op("LogicalNot", flags(5))
    yield op("LogicalAnd", flags(2, 4), flags(4))
    yield op("LogicalOr", flags(2, 4), flags(4))
    yield op("Select", flags(3), floats(3, 2), floats(3, 2))
    yield op("SelectV2", flags(2), floats(3, 2), floats(1))
    yield op("AddN", [floats(3), floats(3), floats(3)])
    yield op("AddN", [floats(3)])
    yield op("Cast", floats(6), DstT=tf.int32)
    yield op("Bitcast", floats(2), type=tf.uint8)
    yield op("Bucketize", floats(8), boundaries=[-0.5, 0.0, 1.0])
    yield op("FakeQuantWithMinMaxArgs", floats(9), min=-1.0, max=1.5, num_bits=4)
    yield op("FakeQuantWithMinMaxArgs", floats(40), min=-0.5, max=1.0, narrow_range=True)
    yield op("FakeQuantWithMinMaxVars", floats(9), -1.0, 2.0)
    yield op("FakeQuantWithMinMaxVars", floats(9), given(0.0), given(0.0))
    for narrow in (False, True):
        bounds = given([-1.0, 0.5, -3.0, -0.7]), given([1.0, 2.0, -1.0, 0.2])
        per_channel = "FakeQuantWithMinMaxVarsPerChannel"
        yield op(per_channel, floats(9, 4), *bounds, num_bits=3, narrow_range=narrow)
    scores = [[1, 3, 3, 2.0]] * 5 + [[1, 3, np.nan, 2]]
    yield op("InTopKV2", given(scores), given([0, 1, 2, 3, 4, 1]), 1)
    yield op("InTopKV2", given(scores), given([0, 1, 2, 3, -1, 1], "i8"), np.int64(3))
    yield op("SoftmaxCrossEntropyWithLogits", floats(3, 4), given(np.eye(3, 4, dtype="f4")))
    yield op("RandomUniform", [2, 3], dtype=tf.float32, seed=3, seed2=4)
    yield op("RandomStandardNormal", [2, 3], dtype=tf.float32, seed=3, seed2=4)
    yield op("Multinomial", floats(1, 4), 6, seed=3, seed2=4)


def movement() -> Cases:
    x = floats(2, 3, 4)
    for name in ("Shape", "Size", "Rank"):
        yield op(name, x)
    yield op("Size", floats(), out_type=tf.int64)
    yield op("ShapeN", [x, floats(5)], out_type=tf.int64)
    yield op("IdentityN", [x, given(["a", "bc"])])
    yield op("EnsureShape", x, shape=[2, None, 4])
    yield op("Reshape", x, np.array([4, -1], "i8"))
    yield op("Reshape", floats(1, 1), np.array([], "i4"))
    yield op("Squeeze", floats(1, 3, 1), axis=[2])
    yield op("ExpandDims", x, -1)
    yield op("Transpose", x, [2, 0, 1])
    yield op("Tile", x, [1, 2, 1])
    yield op("BroadcastTo", floats(3), [2, 3])
    yield op("BroadcastArgs", given([2, 1]), given([3]))
    yield op("Fill", [2, 2], floats())
    yield op("Range", given(1), given(8), 3)
    yield op("ReverseV2", x, [0, 2])
    yield op("ReverseSequence", x, given([2, 4], "i8"), seq_dim=2)
    yield op("Slice", x, [0, 1, 1], [-1, 2, 2])
    yield x[..., None, 3:0:-2]
    yield x[1, :, 1:]
    yield op("Pad", x, [[0, 0], [1, 0], [0, 2]])
    yield op("PadV2", x, [[0, 0], [1, 0], [0, 2]], 1.5)
    for mode in ("REFLECT", "SYMMETRIC"):
        yield op("MirrorPad", floats(3, 4), [[1, 2], [2, 0]], mode=mode)
    yield op("Pack", [floats(2), floats(2)], axis=1)
    yield op("Unpack", x, num=3, axis=-2)
    yield op("Concat", 1, [x, x])
    yield op("ConcatV2", [x, floats(2, 3, 1)], -1)
    yield op("Split", 2, x, num_split=2)
    yield op("SplitV", x, [1, -1], 1, num_split=2)
    yield op("Gather", x, given([1, 0, 1]))
    yield op("GatherV2", x, given([[3, 0], [1, 1]]), 2, batch_dims=1)
    yield op("GatherNd", x, given([[1, 2], [0, 0]]))
    yield op("ScatterNd", given([[1], [3], [1]]), floats(3, 2), [4, 2])
    yield op("SparseToDense", given([[0, 1], [1, 2]]), [2, 3], floats(2), 0.5)
    yield op("OneHot", given([0, 2, -1]), 3, 1.0, 0.0, axis=0)
    yield op("Where", flags(3, 3))
    yield op("MatrixDiag", floats(2, 3))
    yield op("MatrixDiagV2", floats(2, 3), 0, -1, -1, 0.0)
    yield op("MatrixDiagV3", floats(2, 3), 0, -1, -1, 0.0)
    yield op("Reverse", floats(2, 3, 2), [True, False, True])
    yield op("Empty", given([2, 3]), dtype=tf.float32, init=True)
    yield op("DebugGradientIdentity", floats(2))
    yield op("MatrixSetDiag", x, floats(2, 3))
    yield op("MatrixSetDiagV2", x, floats(2, 3), 0)
    yield op("MatrixSetDiagV3", x, floats(2, 3), 0)
    margins = [[1, 1], [0, 0]]
    yield op("SpaceToBatchND", floats(1, 2, 4, 2), [2, 2], margins)
    yield op("SpaceToBatch", floats(1, 2, 4, 2), margins, block_size=2)
    yield op("BatchToSpaceND", floats(4, 2, 2, 1), [2, 2], margins)
    yield op("BatchToSpace", floats(4, 2, 2, 1), margins, block_size=2)
    yield op("SpaceToDepth", floats(1, 2, 4, 2), block_size=2)
    yield op("DepthToSpace", floats(1, 1, 2, 8), block_size=2)


def reductions() -> Cases:
    x = floats(2, 3, 4)
    for name in ("Sum", "Mean", "Prod", "Max", "Min"):
        yield op(name, x, [0, -1], keep_dims=name < "N")
    yield op("Mean", integers(3, 4), 1)
    yield op("All", flags(4, 2), 1)
    yield op("Any", flags(4, 2), 1, keep_dims=True)
    yield op("ArgMax", x, 1)
    yield op("ArgMin", x, -1, output_type=tf.int32)
    yield op("Cumsum", x, 1, exclusive=True, reverse=True)
    yield op("TopKV2", x, 2)
    yield op("Unique", integers(12, low=0, high=5), out_idx=tf.int64)
    yield op("SegmentSum", floats(4, 2), given([0, 0, 2, 2]))
    for name in ("Sum", "Prod", "Max", "Min"):
        yield op(f"UnsortedSegment{name}", floats(4, 2), given([2, 0, -1, 2]), 3)


def products() -> Cases:
    yield op("MatMul", floats(2, 3), normal(3, 4))
    yield op("MatMul", floats(3, 2), floats(4, 3), transpose_a=True, transpose_b=True)
    yield op("BatchMatMul", floats(2, 2, 3), floats(2, 4, 3), adj_y=True)
    yield op("BatchMatMulV2", floats(2, 1, 3, 2), floats(2, 3, 4), adj_x=True)
    yield op("BatchMatMulV3", floats(2, 2, 3), normal(3, 4), Tout=tf.float32)
    sizes = dict(zip("abcde", (2, 3, 4, 2, 3), strict=True))
    for equation in ("abc,cde->abde", "aecd,abcd->acbe", "ab,cd->cabd", "...c,cd->...d", "a,a->a"):
        terms = equation.replace("...", "ab").split("->")[0].split(",")
        yield op("Einsum", [floats(*map(sizes.__getitem__, t)) for t in terms], equation=equation)
    yield op("BiasAdd", floats(2, 3), normal(3))
    yield op("BiasAdd", floats(1, 3, 2, 2), normal(3), data_format="NCHW")
    yield op("BiasAddV1", floats(2, 3), normal(3))
    yield op("RFFT", floats(2, 10), [8])
    yield op("RFFT2D", floats(2, 4, 5), [4, 4])
    sound = op("AudioSpectrogram", floats(64, 1), window_size=32, stride=16, magnitude_squared=True)
    yield sound
    yield op("Mfcc", sound, 16000, filterbank_channel_count=4, dct_coefficient_count=3)


def images() -> Cases:
    x, volume, ones, twos = floats(1, 5, 6, 2), floats(1, 3, 4, 4, 2), [1] * 4, [1, 2, 2, 1]
    explicit: Any = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 0, 0, 1, 0, 0]}
    for name in ("Conv2D", "DepthwiseConv2dNative"):
        yield op(name, x, normal(3, 2, 2, 3), strides=twos, padding="SAME")
        yield op(name, x, floats(2, 2, 2, 2), strides=ones, padding="VALID")
        yield op(name, x, normal(2, 2, 2, 1), strides=ones, **explicit)
    yield op("Conv2D", x, normal(2, 2, 1, 4), strides=[1, 2, 1, 1], padding="VALID")
    yield op("Conv2D", x, normal(2, 2, 2, 1), strides=ones, padding="SAME", dilations=twos)
    strides = [1, 1, 2, 1, 1]
    yield op("Conv3D", volume, normal(2, 2, 2, 2, 3), strides=strides, padding="SAME")
    backwards: Any = [1, 3, 4, 4, 2], normal(2, 2, 2, 2, 3), floats(1, 3, 2, 4, 3)
    yield op("Conv3DBackpropInputV2", *backwards, strides=strides, padding="SAME")
    backwards = [1, 5, 6, 2], normal(3, 3, 2, 4), floats(1, 3, 3, 4)
    yield op("Conv2DBackpropInput", *backwards, strides=twos, padding="SAME")
    for name in ("AvgPool", "MaxPool"):
        yield op(name, x, ksize=[1, 3, 2, 1], strides=twos, padding="SAME")
    yield op("MaxPool", x, ksize=twos, strides=twos, **explicit)
    yield op("MaxPoolV2", x, twos, ones, padding="VALID")
    yield op("LRN", floats(1, 1, 2, 6), depth_radius=2, alpha=0.5, beta=0.75)
    yield op("ResizeBilinear", x, [3, 8], half_pixel_centers=True)
    yield op("ResizeBilinear", integers(1, 3, 3, 1, low=0, dtype="u1"), [4, 5], align_corners=True)
    yield op("ResizeNearestNeighbor", x, [3, 8], half_pixel_centers=True)
    learned = normal(2), normal(2), normal(2), np.abs(normal(2))
    yield op("FusedBatchNorm", x, *learned, is_training=False)[0]
    yield op("FusedBatchNormV2", x, *learned, exponential_avg_factor=0.25)[:3]
    empty = np.array([], "f4")
    first: Any = {"data_format": "NCHW", "epsilon": 0.01}
    yield op("FusedBatchNormV3", floats(2, 2, 3, 1), *learned[:2], empty, empty, **first)[:3]


def resources() -> Cases:
    def variable() -> Any:
        name = f"v{len(tf.compat.v1.get_default_graph().get_operations())}"
        handle = op("VarHandleOp", dtype=tf.float32, shape=[3], shared_name=name)
        with tf.control_dependencies([op("AssignVariableOp", handle, positive(3))]):
            return op("Identity", handle)

    def after(update: Any, *handles: Any) -> list[Any]:
        with tf.control_dependencies([update, op("NoOp")]):
            return [op("ReadVariableOp", handle, dtype=tf.float32) for handle in handles]

    for name in ("AssignAddVariableOp", "AssignSubVariableOp"):
        yield after(op(name, w := variable(), floats(3)), w)
    yield after(op("ResourceApplyGradientDescent", w := variable(), 0.1, floats(3)), w)
    for nesterov in (False, True):
        pair, triple = (variable(), variable()), (variable(), variable(), variable())
        step = op("ResourceApplyKerasMomentum", *pair, 0.1, floats(3), 0.9, use_nesterov=nesterov)
        yield after(step, *pair)
        rates = 0.81, 0.98, 0.1, 0.9, 0.99, 1e-3
        yield after(
            op("ResourceApplyAdam", *triple, *rates, floats(3), use_nesterov=nesterov), *triple
        )
        pair = variable(), variable()
        step = op("ResourceApplyMomentum", *pair, 0.1, floats(3), 0.9, use_nesterov=nesterov)
        yield after(step, *pair)
    for name, count, settings in [
        ("Adagrad", 2, (0.1,)),
        ("AdagradV2", 2, (0.1, 0.01)),
        ("Adadelta", 3, (0.1, 0.9, 0.01)),
        ("RMSProp", 3, (0.1, 0.8, 0.5, 0.01)),
        ("CenteredRMSProp", 4, (0.1, 0.8, 0.5, 9.0)),
        ("AdaMax", 3, (0.81, 0.1, 0.9, 0.7, 0.01)),
        ("AdamWithAmsgrad", 4, (0.81, 0.98, 0.1, 0.9, 0.6, 0.01)),
    ]:
        slots = [variable() for _ in range(count)]
        yield after(op(f"ResourceApply{name}", *slots, *settings, floats(3)), *slots)
    for name in ("Add", "Sub"):
        rows, places = given([2, 0, 2], "i8"), given([[1], [1]])
        yield after(op(f"ResourceScatter{name}", w := variable(), rows, floats(3)), w)
        yield after(op(f"ResourceScatterNd{name}", w := variable(), places, floats(2)), w)
    full = op("TensorListFromTensor", floats(3, 2), [2])
    sparse = op("TensorListScatterV2", floats(1, 2), [1], [2], 3)
    total = op("AddN", [sparse, op("ZerosLike", full), full, sparse])
    yield op("TensorListStack", total, [2], element_dtype=tf.float32)
    yield op("ResourceGather", variable(), given([2, 0]), dtype=tf.float32)
    yield op("ResourceGatherNd", variable(), given([[2], [0]]), dtype=tf.float32)
    for name in ("LookupTableImportV2", "InitializeTableV2"):
        table = op("HashTableV2", key_dtype=tf.string, value_dtype=tf.int64, shared_name=name)
        with tf.control_dependencies([op(name, table, ["a", "b"], np.array([4, 7], "i8"))]):
            found = op("LookupTableFindV2", table, given(["b", "c"]), np.int64(-1))
            size = op("LookupTableSizeV2", table)
        yield found, size
