"""Twins that are one builtin node, or that only move elements about."""

import re
from typing import Any, Literal

from flatbuffers import flexbuffers

from interp.errors import UnsupportedModelError
from interp.graph import Array, DType
from interp.kernels.checks import INTEGERS, require_type
from interp.kernels.select_tf.attributes import Ints, OnBadIndices
from interp.kernels.select_tf.twin_graph import TWINS, Symbol, Twin, TwinGraph, twin


def _direct(name: str, op: str = "", /, **defaults: Any) -> None:
    """The builtin takes the same operands, and these attributes as options of the same names."""
    op = op or re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).upper()
    declared = {name: (type(default), default) for name, default in defaults.items()}
    TWINS[name] = Twin(lambda g, *operands, **options: g.last(op, *operands, **options), declared)


_SAME_NAME = """
    Abs Add Atan2 BatchToSpaceND Bitcast BitwiseXor BroadcastArgs BroadcastTo Ceil ComplexAbs Cos
    Div Elu Exp ExpandDims Fill Floor FloorDiv FloorMod Greater GreaterEqual Imag Less LessEqual Log
    LogSoftmax LogicalAnd LogicalNot LogicalOr MatrixDiag MatrixSetDiag Maximum Minimum Mul Neg Pad
    Pow Range Rank Real Relu Relu6 ReverseV2 RightShift Round Rsqrt SegmentSum Select SelectV2 Shape
    Sign Sin Slice SpaceToBatchND Sqrt Square SquaredDifference Sub Tanh Tile Transpose Unique
    UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum Where ZerosLike
    ArgMax ArgMin SparseToDense
"""
for _name in _SAME_NAME.split():
    _direct(_name)
_direct("AddV2", "ADD")
_direct("BiasAddV1", "ADD")
_direct("PadV2", "PADV2")
_direct("RealDiv", "DIV")
_direct("Sigmoid", "LOGISTIC")
_direct("Cumsum", exclusive=False, reverse=False)
_direct("LeakyRelu", alpha=0.2)
_direct("Multinomial", seed=0, seed2=0)
_direct("OneHot", axis=-1)
_direct("RandomStandardNormal", seed=0, seed2=0)
_direct("RandomUniform", seed=0, seed2=0)
_direct("ResizeNearestNeighbor", align_corners=False, half_pixel_centers=False)
_direct("ReverseSequence", seq_dim=0, batch_dim=0)
_direct("Squeeze", squeeze_dims=())
_direct(
    "StridedSlice", begin_mask=0, end_mask=0, ellipsis_mask=0, new_axis_mask=0, shrink_axis_mask=0
)
for _name in ("Mean", "Sum"):
    _direct(_name, keep_dims=False)
for _name in ("All", "Any", "Max", "Min", "Prod"):
    _direct(_name, f"REDUCE_{_name.upper()}", keep_dims=False)

# Shapes that do not broadcast are an error here, whatever `incompatible_shape_error` says.
twin("Equal")(lambda g, x, y, *, incompatible_shape_error=True: g.last("EQUAL", x, y))
twin("NotEqual")(lambda g, x, y, *, incompatible_shape_error=True: g.last("NOT_EQUAL", x, y))
twin("AddN")(lambda g, x, *others: g.last("ADD_N", x, *others) if others else x)
twin("Softmax")(lambda g, logits: g.last("SOFTMAX", logits, beta=1.0))
twin("Gather")(lambda g, params, indices: g.last("GATHER", params, indices))
twin("TopKV2")(lambda g, input, k, *, sorted=True: g.last("TOPK_V2", input, k))
twin("Identity StopGradient Snapshot DeepCopy DebugGradientIdentity")(lambda g, input: input)
twin("PreventGradient")(lambda g, input, *, message=b"": input)
twin("Empty")(lambda g, shape, *, init=False: g.last("FILL", shape, g.constant(0, g.output_type)))
twin("IdentityN")(lambda g, *inputs: inputs)
twin("NoOp")(lambda g: [])
twin("Unpack")(lambda g, x, *, axis=0: g.last("UNPACK", x, axis=axis, num=len(g.outputs)))
twin("Pack")(lambda g, *xs, axis=0: g.last("PACK", *xs, axis=axis, values_count=len(xs)))
twin("Split")(lambda g, axis, x: g.last("SPLIT", axis, x, num_splits=len(g.outputs)))
twin("SplitV")(lambda g, *operands: g.last("SPLIT_V", *operands, num_splits=len(g.outputs)))
twin("Concat")(lambda g, axis, *values: g.last("CONCATENATION", *values, axis=axis.integer("axis")))
twin("OnesLike")(lambda g, x: g.last("FILL", x.sizes(), g.constant(1, x.dtype)))
twin("ShapeN")(lambda g, *xs: [x.sizes(out.dtype) for x, out in zip(xs, g.outputs, strict=False)])
twin("SpaceToBatch")(
    lambda g, x, paddings, *, block_size=0: g.last(
        "SPACE_TO_BATCH_ND", x, [block_size] * 2, paddings
    )
)
twin("BatchToSpace")(
    lambda g, x, crops, *, block_size=0: g.last("BATCH_TO_SPACE_ND", x, [block_size] * 2, crops)
)


@twin("Const")
def constant(g: TwinGraph, *, value: Array) -> Symbol:
    return g.constant(value, DType.of(value.dtype))


@twin("Cast")
def cast(g: TwinGraph, x: Symbol, *, Truncate: Literal[False] = False) -> list[Symbol]:
    return g.last("CAST", x)


@twin("TruncateDiv")
def truncate_div(g: TwinGraph, x: Symbol, y: Symbol) -> Symbol:
    require_type("x", x.tensor, INTEGERS)
    return x / y


@twin("Reshape")
def reshape(g: TwinGraph, tensor: Symbol, shape: Symbol) -> list[Symbol]:
    # To the builtin, an empty operand is an absent one, which also makes a scalar.
    return g.last("RESHAPE", tensor, shape.cast(DType.INT32))


@twin("Size")
def size(g: TwinGraph, input: Symbol) -> list[Symbol]:
    return g.last("REDUCE_PROD", input.sizes(g.output_type), [0])


@twin("EnsureShape")
def ensure_shape(g: TwinGraph, input: Symbol, *, shape: Ints | None = None) -> Symbol:
    """The slice fails if an axis is too short, and the reshape if one is too long."""
    if shape is None:
        return input
    return g.op("SLICE", input, [0] * len(shape), shape).reshaped(input.sizes(), input.shape)


@twin("ConcatV2")
def concatenate(g: TwinGraph, first: Symbol, *others: Symbol) -> list[Symbol]:
    *values, axis = first, *others
    return g.last("CONCATENATION", *values, axis=axis.integer("axis"))


@twin("GatherV2")
def gather(
    g: TwinGraph, params: Symbol, indices: Symbol, axis: Symbol, *, batch_dims: int = 0
) -> list[Symbol]:
    return g.last("GATHER", params, indices, axis=axis.integer("axis"), batch_dims=batch_dims)


@twin("GatherNd")
def gather_nd(
    g: TwinGraph, params: Symbol, indices: Symbol, *, bad_indices_policy: OnBadIndices = ""
) -> list[Symbol]:
    return g.last("GATHER_ND", params, indices)


@twin("ScatterNd")
def scatter_nd(
    g: TwinGraph, *operands: Symbol, bad_indices_policy: OnBadIndices = ""
) -> list[Symbol]:
    return g.last("SCATTER_ND", *operands)


@twin("Reverse")
def reverse(g: TwinGraph, tensor: Symbol, dims: Symbol) -> list[Symbol]:
    axes = g.op("WHERE", dims, dtype=DType.INT64).cast(DType.INT32).reshaped((-1,))
    return g.last("REVERSE_V2", tensor, axes)


@twin("MirrorPad")
def mirror_pad(
    g: TwinGraph, input: Symbol, paddings: Symbol, *, mode: Literal["REFLECT", "SYMMETRIC"]
) -> list[Symbol]:
    return g.last("MIRROR_PAD", input, paddings, mode=mode)


@twin("Bucketize")
def bucketize(g: TwinGraph, input: Symbol, *, boundaries: tuple[float, ...]) -> list[Symbol]:
    return g.last("BUCKETIZE", input, boundaries=boundaries)


@twin("MatrixSetDiagV2 MatrixSetDiagV3")
def set_main_diagonal(
    g: TwinGraph, input: Symbol, diagonal: Symbol, k: Symbol, *, align: str = ""
) -> list[Symbol]:
    if any(k.integers("k")):
        raise UnsupportedModelError("k must be 0")
    return g.last("MATRIX_SET_DIAG", input, diagonal)


@twin("MatrixDiagV2 MatrixDiagV3")
def main_diagonal(g: TwinGraph, diagonal: Symbol, *layout: Symbol, align: str = "") -> list[Symbol]:
    if [operand.numbers("the layout") for operand in layout] != [(0,), (-1,), (-1,), (0,)]:
        raise UnsupportedModelError("it must make square matrices, with zeros off the diagonal")
    return g.last("MATRIX_DIAG", diagonal)


def _require_powers_of_two(fft_length: Symbol, count: int) -> tuple[int, ...]:
    lengths = fft_length.integers("fft_length", count)
    if any(length < 2 or length & (length - 1) for length in lengths):
        raise UnsupportedModelError("fft_length must hold powers of two")
    return lengths


@twin("RFFT2D")
def rfft_2d(g: TwinGraph, input: Symbol, fft_length: Symbol) -> list[Symbol]:
    _require_powers_of_two(fft_length, 2)
    return g.last("RFFT2D", input, fft_length)


@twin("RFFT")
def rfft(g: TwinGraph, input: Symbol, fft_length: Symbol) -> list[Symbol]:
    (length,) = _require_powers_of_two(fft_length, 1)
    rows = (*input.shape[:-1], 1)
    image = g.op("EXPAND_DIMS", input, [-2], shape=(*rows, *input.shape[-1:]))
    bins = (*rows, length // 2 + 1)
    spectrum = g.op("RFFT2D", image, [1, length], dtype=DType.COMPLEX64, shape=bins)
    return g.last("SQUEEZE", spectrum, squeeze_dims=(-2,))


def _custom(name: str, **defaults: Any) -> None:
    """LiteRT has the operator as a custom one of the same name."""

    def write(g: TwinGraph, *operands: Symbol, **options: Any) -> list[Symbol]:
        return g.last(name, *operands, custom_options=bytes(flexbuffers.Dumps(options)))

    _direct(name, **defaults)
    TWINS[name] = Twin(write, TWINS[name].attributes)


_custom("AudioSpectrogram", window_size=0, stride=0, magnitude_squared=False)
_custom(
    "Mfcc",
    upper_frequency_limit=4000.0,
    lower_frequency_limit=20.0,
    filterbank_channel_count=40,
    dct_coefficient_count=13,
)
