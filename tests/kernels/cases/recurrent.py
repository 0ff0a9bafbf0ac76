"""Every recurrent operator, form and option. The states are compared as well as the outputs."""

import platform

import numpy as np

from interp.graph import DType
from interp.graph.builder import quantization
from tests.support.cases import constant, given, random_values, result, single, variable
from tests.support.recurrent import (
    ACTIVATIONS,
    LSTMS,
    ONE_WAY_LSTM,
    RNNS,
    STEP_LSTM,
    STEP_RNN,
    TWO_WAY_LSTM,
    TWO_WAY_RNN,
    Net,
)

X86 = platform.machine() in ("x86_64", "AMD64")  # Elsewhere the official floats are fused.
LITERT = ("reference", "xnnpack")
LSTM_OPTIONS = (
    {"cifg": True},
    {"peephole": True, "cell_clip": 0.4},
    {"projection": 3, "projection_bias": True, "proj_clip": 0.2},
    {"projection": 7, "cifg": True},
    {"projection": 4, "peephole": True, "time_major": False},
    {"projection": 4, "peephole": True, "cifg": True, "norm": True},
    {"norm": True},
)


def cases():
    yield from (net.case() for net in _real_nets())
    yield from _exact_hybrid_cases()
    yield from _integer_cases()
    yield from _basic_cases(batch=1)
    yield from _basic_cases(batch=16)


def _real_nets():
    for op in (*LSTMS, *RNNS, "SVDF"):
        yield Net(op)
        yield Net(op, time_major=False, weights_as_inputs=True)
        # The official hybrid bidirectional RNN is right only in batch-major order.
        yield Net(op, "hybrid", asymmetric=True, time_major=op != TWO_WAY_RNN)
        yield Net(op, "hybrid_uint8", time_major=False)
    for op in LSTMS:
        for options in LSTM_OPTIONS:
            if op != TWO_WAY_LSTM or "norm" not in options:
                yield Net(op, **options)
    yield Net(ONE_WAY_LSTM, "hybrid", peephole=True, projection=3, norm=True)
    yield Net(ONE_WAY_LSTM, diagonal=True)
    for op in (TWO_WAY_LSTM, TWO_WAY_RNN):
        yield Net(op, merged=True, backward_units=3 * (op == TWO_WAY_RNN))
        yield Net(op, aux="crossed")
        yield Net(op, aux="parallel")
    for activation in ACTIVATIONS[1:]:
        yield Net(STEP_RNN, activation=activation)
        yield Net("SVDF", activation=activation, rank=3, bias=False)
        if activation != "NONE":
            yield Net(STEP_LSTM, activation=activation)


def _exact_hybrid_cases():
    """The official logistic is another formula on the units left over from vectors of four."""
    lstm = Net(ONE_WAY_LSTM, "hybrid", time=40, units=36, projection=20, peephole=True)
    for net in (lstm, lstm.but(asymmetric=True), Net(STEP_RNN, "hybrid", units=37, invokes=9)):
        yield net.case().but(tolerance=0 if X86 else 1e-2)


def _integer_cases():
    for op in (STEP_LSTM, ONE_WAY_LSTM):
        for options in LSTM_OPTIONS:
            yield Net(op, "int8", **options).case().but(profiles=LITERT)
    # So many sums that some fall between the multipliers of float32 and float64.
    large = Net(ONE_WAY_LSTM, "int8", time=2, batch=1024, features=8, units=64, invokes=1)
    yield large.case().but(profiles=LITERT)
    yield from _on_micro(large.but(cell_bits=14, cell_clip=2.6, seed=2, invokes=2))
    for bits in (9, 11, 15, 16, 18):
        net = Net(ONE_WAY_LSTM, "int8", time=12, units=20, cell_bits=bits, time_major=bits == 9)
        yield net.case()
        yield from _on_micro(net, net.but(form="int16"))
    narrow = Net(STEP_LSTM, "int8_narrow", cifg=True, norm=True, projection=5, projection_bias=True)
    yield narrow.case().but(profiles=LITERT)
    yield narrow.but(units=20, batch=3, cell_clip=0.5, proj_clip=0.2).case()
    svdf = Net("SVDF", "int8", units=64, batch=64, rank=2, activation="RELU", invokes=5)
    yield svdf.case().but(profiles=LITERT)
    yield svdf.but(bias=False, batch=1).case()
    yield from _on_micro(svdf, svdf.but(byte_memory=True))


def _on_micro(*nets):
    """TFLite Micro cannot give a state as an output."""
    return (net.case(show_state=False).but(profiles=("micro",)) for net in nets)


def _basic_cases(batch):
    rng, options = np.random.default_rng(0), {"kernel_type": "BASIC", "invokes": 3}
    options["fused_activation_function"] = "TANH"
    features, units = 5, 12
    shapes = (batch, features), (4 * units, features + units), (4 * units,)
    input, weights, bias = (random_values(rng, shape) for shape in shapes)
    state = variable((batch, units))
    operands = [given(input), state, constant(weights / 4), constant(bias), state]
    yield single(f"basic {batch}", STEP_LSTM, operands, [result()] * 4, **options)

    byte, cell = (DType.UINT8, quantization(2**-7, 128)), (DType.INT16, quantization(2**-11))
    operands = [
        given(random_values(rng, shapes[0], DType.UINT8), byte[1]),
        variable((batch, units), *byte),
        constant(random_values(rng, shapes[1], DType.UINT8), quantization(0.007, 121)),
        constant(10 * random_values(rng, shapes[2], DType.INT32), quantization(0.007 / 128)),
        variable((batch, units), *cell),
    ]
    outputs = [result(*byte), result(*cell)] * 2
    yield single(f"basic uint8 {batch}", STEP_LSTM, operands, outputs, **options).but(
        profiles=LITERT
    )
