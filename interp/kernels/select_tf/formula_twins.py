"""Twins that are a short formula of elementwise builtins, the activations' gradients among them."""

from math import inf

from interp.errors import BrokenModelError
from interp.kernels.select_tf.twin_graph import Symbol, Term, TwinGraph, twin

_SELU_SCALE, _SELU_SCALED_ALPHA = 1.0507009873554805, 1.7580993408473768


def _where(condition: Symbol, chosen: Term, other: Term) -> Symbol:
    return condition.graph.op("SELECT_V2", condition, chosen, other)


def _unless_zero(tested: Symbol, result: Symbol) -> Symbol:
    return _where(tested.graph.op("EQUAL", tested, 0), 0, result)


twin("Reciprocal Inv")(lambda g, x: 1 / x)
twin("Softsign")(lambda g, x: x / (1 + g.op("ABS", x)))
twin("ClipByValue")(lambda g, x, low, high: g.op("MAXIMUM", g.op("MINIMUM", x, high), low))
twin("IsNan")(lambda g, x: g.op("NOT_EQUAL", x, x))
twin("IsInf")(lambda g, x: g.op("EQUAL", g.op("ABS", x), inf))
twin("IsFinite")(lambda g, x: g.op("ABS", x) < inf)
twin("ApproximateEqual")(lambda g, x, y, *, tolerance=1e-5: g.op("ABS", x - y) < tolerance)
twin("DivNoNan")(lambda g, x, y: _unless_zero(y, x / y))
twin("MulNoNan")(lambda g, x, y: _unless_zero(y, x * y))
twin("Xdivy")(lambda g, x, y: _unless_zero(x, x / y))
twin("Xlogy")(lambda g, x, y: _unless_zero(x, x * g.op("LOG", y)))
twin("Selu")(lambda g, x: _where(x < 0, _SELU_SCALED_ALPHA * g.op("ELU", x), _SELU_SCALE * x))
twin("Rint")(lambda g, x: g.op("ROUND", x))

# A gradient is given the activation's input x or its output y, and dy from further on.
twin("ReluGrad")(lambda g, dy, x: _where(x > 0, dy, 0))
twin("Relu6Grad")(lambda g, dy, x: _where(g.op("LOGICAL_AND", x > 0, x < 6), dy, 0))
twin("LeakyReluGrad")(lambda g, dy, x, *, alpha=0.2: _where(x > 0, dy, dy * alpha))
twin("EluGrad")(lambda g, dy, y: _where(y < 0, dy * (y + 1), dy))
twin("SeluGrad")(lambda g, dy, y: dy * _where(y < 0, y + _SELU_SCALED_ALPHA, _SELU_SCALE))
twin("SoftplusGrad")(lambda g, dy, x: dy * g.op("LOGISTIC", x))
twin("SoftsignGrad")(lambda g, dy, x: dy / g.op("SQUARE", 1 + g.op("ABS", x)))
twin("SigmoidGrad")(lambda g, y, dy: dy * y * (1 - y))
twin("TanhGrad")(lambda g, y, dy: dy * (1 - y * y))
twin("SqrtGrad")(lambda g, y, dy: 0.5 * dy / y)
twin("RsqrtGrad")(lambda g, y, dy: -0.5 * dy * y * y * y)
twin("ReciprocalGrad InvGrad")(lambda g, y, dy: -1 * dy * y * y)


@twin("L2Loss")
def l2_loss(g: TwinGraph, t: Symbol) -> Symbol:
    return 0.5 * g.op("SUM", g.op("SQUARE", t).reshaped((-1,)), [0], shape=())


@twin("SoftmaxCrossEntropyWithLogits")
def cross_entropy(g: TwinGraph, features: Symbol, labels: Symbol) -> list[Symbol]:
    """The loss of each row, and its gradient."""
    terms = labels * g.op("NEG", g.op("LOG_SOFTMAX", features))
    loss = g.op("SUM", terms, [1], shape=terms.shape[:1])
    return [loss, g.op("SOFTMAX", features, beta=1.0) - labels]


@twin("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(g: TwinGraph, features: Symbol, labels: Symbol) -> list[Symbol]:
    classes = g.op("GATHER", features.sizes(), 1, shape=())
    # Unlike ONE_HOT, GATHER refuses a label that is out of range.
    known = g.op("GATHER", g.op("RANGE", 0, classes, 1, shape=features.shape[-1:]), labels)
    on, off = (g.constant(value, features.dtype) for value in (1, 0))
    hot = g.op("ONE_HOT", known, classes, on, off, dtype=on.dtype, shape=features.shape, axis=-1)
    return cross_entropy(g, features, hot)


@twin("InTopKV2")
def in_top_k(g: TwinGraph, predictions: Symbol, targets: Symbol, k: Symbol) -> Symbol:
    """False for a target that is out of range, and for a row that is not finite."""
    classes, column = g.op("GATHER", predictions.sizes(), 1, shape=()), targets.reshaped((-1, 1))
    numbers = g.op("RANGE", 0, classes, 1, shape=predictions.shape[-1:]).cast(targets.dtype)
    hot = g.op("EQUAL", numbers, column)
    score = g.op("SUM", _where(hot, predictions, 0), [1], keep_dims=True)
    ahead = g.op("SUM", (predictions > score).cast(k.dtype), [1], shape=targets.shape)
    finite = g.op("REDUCE_ALL", g.op("ABS", predictions) < inf, [1], shape=targets.shape)
    valid = g.op("LOGICAL_AND", finite, g.op("REDUCE_ANY", hot, [1], shape=targets.shape))
    return g.op("LOGICAL_AND", valid, ahead < k)


@twin("FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel")
def fake_quant(
    g: TwinGraph,
    inputs: Symbol,
    low: Symbol,
    high: Symbol,
    *,
    num_bits: int = 8,
    narrow_range: bool = False,
) -> Symbol:
    if not 2 <= num_bits <= 16:
        raise BrokenModelError(f"num_bits is {num_bits}, but must be from 2 to 16")
    if not narrow_range and all(b.tensor.is_constant and not b.shape for b in (low, high)):
        (least,), (most,) = low.numbers("min"), high.numbers("max")
        if least < most:
            return g.op("FAKE_QUANT", inputs, min=least, max=most, num_bits=num_bits)
    top = 2**num_bits - 1 - narrow_range
    scale = (high - low) / top
    # The range is moved so that zero is one of the levels.
    zero = g.op("FLOOR", g.op("MINIMUM", g.op("MAXIMUM", -1 * low / scale, 0), top) + 0.5)
    clipped = g.op("MINIMUM", g.op("MAXIMUM", inputs, -1 * zero * scale), (top - zero) * scale)
    levels = g.op("FLOOR", (clipped + zero * scale) * (1 / scale) - zero + 0.5)
    return _unless_zero(scale, levels * scale)


@twin("FakeQuantWithMinMaxArgs")
def fake_quant_by_attributes(
    g: TwinGraph,
    inputs: Symbol,
    *,
    min: float = -6.0,
    max: float = 6.0,
    num_bits: int = 8,
    narrow_range: bool = False,
) -> Symbol:
    low, high = (g.constant(bound, inputs.dtype) for bound in (min, max))
    return fake_quant(g, inputs, low, high, num_bits=num_bits, narrow_range=narrow_range)


@twin("ResizeBilinear")
def resize_bilinear(
    g: TwinGraph,
    images: Symbol,
    size: Symbol,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> list[Symbol]:
    options = {"align_corners": align_corners, "half_pixel_centers": half_pixel_centers}
    return g.last("RESIZE_BILINEAR", images.cast(g.output_type), size, **options)
