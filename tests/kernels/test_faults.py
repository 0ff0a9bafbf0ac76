"""By default a node follows its definition. A named profile copies a fault, and warns."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from flatbuffers import flexbuffers

import interp
from interp import compat
from interp.analysis.faults import known_faults
from interp.formats.tflite.writer import write_tflite
from interp.graph import DType
from interp.graph.builder import quantization
from tests.conftest import needs
from tests.support.cases import check_case, constant, given, random_values, result, single
from tests.support.recurrent import ONE_WAY_LSTM, STEP_LSTM, Net
from tests.support.textbook import ACTIVATIONS, lstm

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

I8, I16, I32 = DType.INT8, DType.INT16, DType.INT32
STRIDES = {"stride_h": 1, "stride_w": 1, "padding": "VALID"}
WINDOW = STRIDES | {"dilation_h_factor": 1, "dilation_w_factor": 1}


def real(spec):
    if spec.quantization is None:
        return spec.values.astype(np.float64)
    scales, zero_points = spec.quantization.spread(spec.values.shape)
    return (spec.values.astype(np.float64) - zero_points) * scales


def stored(values, output):
    if output.dtype.numpy.kind in "fb":
        return values
    scale, zero_point = output.quantization.scales[0], output.quantization.zero_points[0]
    return np.clip(values / scale + zero_point, *output.dtype.range)


def faulty_nodes():
    """(case, the definition's output before rounding, the error allowed, the profile)."""
    rng = np.random.default_rng(0)

    def node(name, op, operands, output, definition, error=0.76, profile="reference", **options):
        wanted = stored(definition(*(real(spec) for spec in operands)), output)
        case = single(name, op, operands, output, **options)
        return pytest.param(case, wanted, error, profile, id=f"{case.name}-{profile}")

    def bytes_of(*shape):
        return random_values(rng, shape, I8)

    left, output = given(bytes_of(2, 5, 8), quantization(0.02, 7)), result(I8, quantization(0.2, 3))
    for hold in (constant, given):
        right = hold(bytes_of(8, 19), quantization(np.linspace(0.01, 0.03, 19), 0, 1))
        for profile in ("reference", "micro", "xnnpack"):
            yield node(
                hold.__name__, "BATCH_MATMUL", [left, right], output, np.matmul, 0.76, profile
            )
        right, sums = hold(bytes_of(8, 19), quantization(0.5, -9)), result(I32, quantization(0.01))
        yield node(f"int32 {hold.__name__}", "BATCH_MATMUL", [left, right], sums, np.matmul, 0.01)

    def dense(x, weights, bias):
        return x @ weights.reshape(len(weights), -1).T + bias

    def depthwise(x, weights, bias):
        return x * weights.ravel() + bias

    image = given(bytes_of(1, 2, 3, 8), quantization(0.02, 7))
    for points in (30, np.arange(8) * 9 - 30):
        scales = np.full(np.shape(points), 0.01)
        bias = constant(np.zeros(8, np.int32), quantization(scales * 0.02))
        weights = constant(bytes_of(8, 1, 1, 8), quantization(scales, points))
        name = f"{np.size(points)} zero points"
        operands = [image, weights, bias]
        yield node(name, "CONV_2D", operands, output, dense, profile="micro", **WINDOW)
        floats = [given(real(image).astype(np.float32)), weights, constant(np.zeros(8, np.float32))]
        yield node(f"float {name}", "CONV_2D", floats, result(), dense, 0.08, **WINDOW)
        weights = constant(bytes_of(1, 1, 1, 8), quantization(scales, points, 3))
        options = WINDOW | {"depth_multiplier": 1}
        yield node(name, "DEPTHWISE_CONV_2D", [image, weights, bias], output, depthwise, **options)
    weights = constant(bytes_of(8, 8), quantization(scales, points))
    operands, keep = [image, weights, bias], {"keep_num_dims": True}
    yield node("zero points", "FULLY_CONNECTED", operands, output, dense, **keep)

    for factor, smaller in ((2.0**20, 1), (2.0**33, 64), (2.0**65, 64)):
        operands = [image, constant(bytes_of(8, 1, 1, 8) // smaller, quantization(0.01)), bias]
        operands[2] = replace(bias, quantization=quantization(0.0002))
        tiny = result(I8, quantization(0.0002 / factor))
        yield node(f"by {factor}", "CONV_2D", operands, tiny, dense, **WINDOW)
    operands, tiny = [image, image], result(I8, quantization(1e-11))
    yield node("overflowing", "MUL", operands, tiny, np.multiply)

    steps, flags = np.arange(-4, 5), result(DType.BOOL)
    for dtype, scales in ((I8, (2.5, 2.5)), (I8, (0.3, 300)), (I16, (0.01, 0.03))):
        sides = [
            given(x, quantization(s), dtype)
            for x, s in zip((steps, steps // 2), scales, strict=True)
        ]
        yield node(f"{dtype} {scales}", "LESS", sides, flags, np.less, 0)
    yield node("rescaled", "RELU6", [image], output, lambda x: x.clip(0, 6), profile="micro")
    yield node("rescaled", "TANH", [image], output, np.tanh, profile="micro")


@pytest.mark.parametrize(("case", "wanted", "error", "profile"), list(faulty_nodes()))
def test_the_definition_by_default_and_the_fault_by_name(
    peer, backend, case, wanted, error, profile
):
    if profile == "micro":
        needs("tflite_micro")
    ((output,),) = case.run(backend=backend)
    np.testing.assert_allclose(output, wanted, rtol=0, atol=error)
    with pytest.warns(RuntimeWarning, match=rf"node 0 \({case.name.partition('-')[0]}\)"):
        ((copied,),) = case.run(backend=backend, arithmetic=profile)
    assert not np.allclose(copied, wanted, rtol=0, atol=error)
    check_case(peer, case, backend, profile)
    assert [(f.subgraph, f.node) for f in known_faults(case.model, profile)] == [(0, 0)]


def float_lstm(net):
    """The textbook's outputs for an integer LSTM's real weights, in steps of its output."""
    specs = net.operands()
    weights = {name: real(spec) for name, spec in specs.items()}
    if net.norm:  # The bias follows the norm, in 1024ths of the norm's own steps.
        for name in [name for name in specs if name.endswith("gate_bias")]:
            norm = specs[name.replace("gate_bias", "layer_norm_weights")]
            weights[name] = specs[name].values * norm.quantization.scales / 1024
    if "projection_bias" in specs:
        scales = specs["projection_weights"].quantization.scales * net.scales["hidden"].scales
        weights["projection_bias"] = specs["projection_bias"].values * scales
    output, outputs = result(I8, net.scales["output"]), []
    for sequence in real(specs["input"]).reshape(-1, net.batch, net.features).swapaxes(0, 1):
        signals = {"hidden": np.zeros(net.projection or net.units), "cell": np.zeros(net.units)}
        for x in sequence:
            signals = lstm(net, weights, x, None, signals["hidden"], signals["cell"])
            outputs.append(stored(signals["hidden"], output))
    return np.reshape(outputs, (net.batch, -1, outputs[0].size)).swapaxes(0, 1)


INT8 = Net(ONE_WAY_LSTM, "int8", invokes=1, time=3, batch=3)
FAULTY_LSTMS = [
    INT8.but(cell_bits=16, cell_clip=0.45),
    INT8.but(cell_bits=18, cell_clip=0.1),
    INT8.but(peephole=True, projection=3),
    INT8.but(projection=4, proj_clip=0.1),
    *(INT8.but(activation=name, time=1) for name in ("NONE", "RELU", "RELU6", "RELU_N1_TO_1")),
]


@pytest.mark.parametrize("net", FAULTY_LSTMS, ids=str)
def test_integer_lstms_follow_the_equations(peer, backend, net):
    case, wanted = net.case(show_state=False), float_lstm(net)
    assert np.abs(case.run(backend=backend)[0][0] - wanted).max() < 2.5
    with pytest.warns(RuntimeWarning, match="node 0"):
        assert np.abs(case.run(backend=backend, arithmetic="reference")[0][0] - wanted).max() > 4
    check_case(peer, case, backend)


@pytest.mark.parametrize("arithmetic", [None, "reference"])
def test_a_fault_that_reads_unwritten_memory_is_never_reproduced(backend, arithmetic):
    net = INT8.but(cell_bits=16, cell_clip=0.45, cifg=True)
    ((output, *_),) = net.case(show_state=False).run(backend=backend, arithmetic=arithmetic)
    assert np.abs(output - float_lstm(net)).max() < 2.5


def test_the_narrow_lstms_output_gate_hears_the_hidden_state():
    net = Net(STEP_LSTM, "int8_narrow", cifg=True, norm=True, projection=5, invokes=2)
    name = "recurrent_to_output_weights"
    weights = net.operands()[name]
    cases = [net.case(), net.case(changes={name: replace(weights, values=-weights.values)})]
    first, second = (case.run()[1][0] for case in cases)
    assert not np.array_equal(first, second)
    with pytest.warns(RuntimeWarning, match="node 0"):
        assert np.array_equal(*(case.run(arithmetic="reference")[1][0] for case in cases))


@pytest.mark.parametrize("activation", ["RELU", "RELU_N1_TO_1", "TANH"])
def test_an_integer_svdf_applies_its_activation(backend, activation):
    net = Net("SVDF", "int8", activation="NONE", units=20)
    output = result(I8, net.scales["output"])
    linear = replace(output, values=net.case().run(backend=backend)[-1][0])
    actual = net.but(activation=activation).case().run(backend=backend)[-1][0]
    assert np.abs(actual - stored(ACTIVATIONS[activation](real(linear)), output)).max() <= 1


def test_mel_bands_above_half_the_rate_are_merely_empty():
    limits = {"lower_frequency_limit": 20, "upper_frequency_limit": 4000}
    counts = {"filterbank_channel_count": 10, "dct_coefficient_count": 5}
    options = bytes(flexbuffers.Dumps(limits | counts))

    def mfcc(spectrum, rate):
        return single("", "Mfcc", [given(spectrum), constant([rate])], custom_options=options)

    spectrum = np.random.default_rng(0).random((1, 2, 49), np.float32)
    same_sound = mfcc(np.pad(spectrum, [(0, 0), (0, 0), (0, 48)]), 12000)
    np.testing.assert_allclose(mfcc(spectrum, 6000).run()[0][0], same_sound.run()[0][0], 1e-5)
    assert known_faults(same_sound.model, "reference") == []
    assert len(known_faults(mfcc(spectrum, 6000).model, "reference")) == 1


@pytest.mark.parametrize("kind", [interp.Interpreter, compat.Interpreter])
@pytest.mark.parametrize("resolver", list(interp.OpResolverType))
def test_naming_a_resolver_names_a_profile(kind, resolver):
    content = write_tflite(FAULTY_LSTMS[0].case().model)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        kind(model_content=content, experimental_op_resolver_type=resolver).allocate_tensors()
    assert bool(warned) == (resolver.name != "AUTO")
