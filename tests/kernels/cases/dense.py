from dataclasses import replace

import numpy as np
from flatbuffers import flexbuffers

from interp.graph import DType, Quantization
from interp.graph.builder import GraphBuilder, quantization
from interp.graph.sparsity import Level, Sparsity
from tests.support import products as schemes
from tests.support.cases import constant, given, random_values, result, single
from tests.support.products import ALL_PROFILES, FLOAT, INT8, TIE_FACTORS, Scheme

OP = "FULLY_CONNECTED"
INTEGER_SCHEMES = [
    schemes.UINT8,
    INT8,
    schemes.INT8_CHANNELS,
    schemes.INT16,
    schemes.INT16_NARROW,
    schemes.INT16_INT4,
    Scheme(DType.INT16, DType.INT8, bias=DType.INT64, profiles=ALL_PROFILES),
    Scheme(DType.INT16, DType.INT16, True, DType.INT64),
    Scheme(DType.INT8, DType.INT4, profiles=("reference", "micro")),
    Scheme(DType.INT8, DType.INT2, True, profiles=("reference", "xnnpack")),
    Scheme(DType.UINT8, DType.UINT8, output=DType.INT16),
]
DYNAMIC_SCHEMES = [
    schemes.DYNAMIC,
    schemes.DYNAMIC_CHANNELS,
    schemes.DYNAMIC_INT4,
    Scheme(DType.FLOAT32, DType.INT2, True),
]


def layer(rng, scheme, shape=(3, 36), units=19, depth=None, hold=constant, biased=True, **options):
    depth = shape[-1] if depth is None else depth
    input, weights, bias, output = scheme.operands(rng, shape, (units, depth), 0, hold)
    name = f"{scheme} {shape}-{units} {hold.__name__} {biased} {options or ''}"
    case = single(name, OP, [input, weights, bias if biased else None], output, **options)
    return case.but(profiles=scheme.profiles if hold is constant else ("reference",))


def layers(rng):
    for scheme in [FLOAT, *INTEGER_SCHEMES]:
        yield layer(rng, scheme)
    for scheme in (FLOAT, schemes.UINT8, schemes.INT8_CHANNELS, schemes.INT16, schemes.DYNAMIC):
        yield layer(rng, scheme, (1, 7), 1 + scheme.per_channel, biased=False)
        yield layer(rng, scheme, (2, 3, 5), keep_num_dims=True, fused_activation_function="RELU")
        yield layer(rng, scheme, hold=given)
    for scheme in DYNAMIC_SCHEMES:
        for asymmetric in (False, True):
            yield layer(rng, scheme, asymmetric_quantize_inputs=asymmetric)
    for activation in ("RELU6", "TANH", "SIGN_BIT"):
        yield layer(rng, schemes.DYNAMIC, fused_activation_function=activation)
    yield layer(rng, FLOAT, (2, 3, 4), depth=6)
    yield layer(rng, FLOAT, (8,))
    yield layer(rng, FLOAT, (0, 4))
    yield layer(rng, INT8, (2, 5000), 3)
    yield layer(rng, replace(schemes.INT8_CHANNELS, weights=DType.INT4, profiles=("xnnpack",)))
    yield schemes.in_half_precision(layer(rng, schemes.HALF))
    yield schemes.in_half_precision(layer(rng, Scheme(DType.FLOAT16, DType.INT8, True)))
    input, weights, bias, output = INT8.operands(rng, (3, 8), (5, 8), 0)
    weights = replace(weights, quantization=quantization(weights.quantization.scales, 11))
    case = single("weights with a zero point", OP, [input, weights, bias], output)
    yield case.but(profiles=("reference", "micro"))
    # The official kernel reads int8 as uint8 when the output is int16.
    *operands, output = replace(INT8, output=DType.INT16).operands(rng, (3, 8), (5, 8), 0)
    builder = GraphBuilder()
    operands[0].add_to(builder)
    same = [spec.add_to(builder) for spec in (*map(unsigned, operands[:2]), operands[2])]
    model = builder.model(builder.apply(OP, same, (), DType.INT16, output.quantization))
    yield single("int8 to int16", OP, operands, output).but(equivalent=model)


def unsigned(spec):
    parameters = quantization(spec.quantization.scales, spec.quantization.zero_points + 128)
    return constant(spec.values.astype(np.int16) + 128, parameters, DType.UINT8)


def ties(rng):
    for scheme in INTEGER_SCHEMES:
        for factor in TIE_FACTORS[1::2]:
            *operands, output = scheme.near_ties(rng, (1, 4), (96, 4), 0, factor)
            case = single(f"{scheme} ties at {factor}", OP, operands, output)
            yield case.but(profiles=scheme.profiles)
    # Rows that span exactly 254 or 255 steps of 1, with every other value on a tie.
    identity = constant(np.eye(40), quantization(1), DType.INT8)
    for asymmetric, ends in ((False, (127, -127)), (True, (118, -137))):
        rows = np.float32(rng.integers(-200, 200, (4, 40)) / 2)
        rows[:, :2] = ends
        rows[3] = 0
        options = {"asymmetric_quantize_inputs": asymmetric}
        yield single(f"activations on ties {asymmetric}", OP, [given(rows), identity], **options)
        rows = np.float32(rng.uniform(1, 2, (16, 40))) * np.float32([1, -1] * 20)
        step = (rows[:, :1] - rows[:, 1:2]) / 255 if asymmetric else np.float32(2 / 127)
        rows[:, 0] = rows[:, 0] if asymmetric else 2
        rows[:, 2:] = (rng.integers(1, 50, (16, 38)) + 0.5) * step
        name = f"activations within a bit of ties {asymmetric}"
        yield single(name, OP, [given(rows), identity], **options)
    # Odd sums beyond 2**24, which float32 cannot hold, brought back into range by the bias.
    input = given(np.full((1, 1101), 127), quantization(1, -128), DType.INT8)
    weights = constant(np.full((2, 1101), 127), quantization(1), DType.INT8)
    bias = constant([-255 * 127 * 1101 + 3] * 2, quantization(1))
    case = single("sums beyond float32", OP, [input, weights, bias])
    yield case.but(profiles=ALL_PROFILES)


def blockwise(rng):
    def weights(dtype, block_shape, shifted=True):
        count = 8 * 64 // (np.prod(block_shape, dtype=int) if block_shape else 32)
        scales = np.float32(np.float16(rng.uniform(1, 2, count) / 2**dtype.bits))
        zero_points = rng.integers(0, 2, count) * shifted
        size = block_shape[-1] if block_shape else 32
        parameters = Quantization(scales, zero_points, 0, size, block_shape=block_shape)
        return constant(random_values(rng, (8, 64), dtype), parameters, dtype)

    input, bias = given(random_values(rng, (3, 64))), constant(random_values(rng, 8))
    case = single("blocks by size", OP, [input, weights(DType.INT4, (), False), bias])
    yield case.but(peer="optimized")
    for dtype in (DType.INT2, DType.INT4, DType.UINT4, DType.INT8, DType.UINT8, DType.INT16):
        options = {"asymmetric_quantize_inputs": dtype.bits == 4}
        yield single(f"blocks of {dtype}", OP, [input, weights(dtype, (1, 16)), bias], **options)
    yield single("blocks across units", OP, [input, weights(DType.INT4, (4, 16)), bias])
    half = given(input.values, dtype=DType.FLOAT16)
    case = single("blocks with float16", OP, [half, weights(DType.INT4, (1, 32)), bias])
    yield case.but(tolerance=1e-3)
    input = given(random_values(rng, (9, 64), DType.INT8), quantization(0.02, 3))
    bias = constant(random_values(rng, 8, DType.INT32), quantization(0.001))
    operands = [input, weights(DType.INT4, (1, 16)), bias]
    output = result(DType.INT8, quantization(0.1, -4))
    yield single("blocks with int8", OP, operands, output, fused_activation_function="RELU6")


def microscaled(rng):
    input, weights, bias, _ = DYNAMIC_SCHEMES[-1].operands(rng, (5, 96), (7, 96), 0)
    input.values[0] = rng.integers(-14, 15, 96) / 2
    input.values[1, :32] = 0
    for name in ("int2_fp32_int4_e8m0_drq", "cint2_fp32_int4_e8m0_drq"):
        for dilation in (0.0, 1.5):
            spec = bytes(flexbuffers.Dumps({"spec": name, "act_dilation": dilation}))
            yield single(f"{name} {dilation}", OP, [input, weights, bias], quant_spec=spec)


def shuffled(rng):
    for batch in (1, 4):
        input = given(random_values(rng, (batch, 32), DType.UINT8), quantization(1 / 128, 128))
        weights = constant(random_values(rng, (8, 32), DType.UINT8), quantization(0.003, 128))
        bias = constant(random_values(rng, 8, DType.INT32), quantization(0.003 / 128))
        scratch = replace(result(DType.UINT8), values=input.values)
        outputs = [result(DType.INT16, quantization(2**-12)), scratch]
        operands = [input, weights, bias]
        case = single(f"shuffled {batch}", OP, operands, outputs, weights_format="SHUFFLED4x16INT8")
        (graph,) = case.model.subgraphs
        graph = replace(graph, outputs=graph.outputs[:1])
        yield case.but(model=replace(case.model, subgraphs=(graph,)))


def sparse(rng):
    for scheme, block in ((FLOAT, 4), (schemes.DYNAMIC, 16), (INT8, 16)):
        case = layer(rng, scheme, (3, 64), 8)
        (graph,) = case.model.subgraphs
        input, weights, *others = graph.tensors
        kept = rng.random((8, 64 // block)) < 0.5
        rows = Level(0, np.cumsum([0, *kept.sum(axis=1)]), np.nonzero(kept)[1])
        stored = weights.holding(weights.value.reshape(8, -1, block)[kept]).data
        sparsity = Sparsity((0, 1, 2), (1,), (Level(8), rows, Level(block)))
        weights = replace(weights, data=stored, sparsity=sparsity)
        model = replace(case.model, subgraphs=(replace(graph, tensors=(input, weights, *others)),))
        yield case.but(name=f"{OP}-sparse {scheme}", model=model, profiles=("reference",))


def matmul(rng, scheme, left, right, hold=given, adj_x=False, adj_y=False, **options):
    left = (*left[:-2], *left[-2:][:: -1 if adj_x else 1])
    right = (*right[:-2], *right[-2:][:: -1 if adj_y else 1])
    *operands, _, output = scheme.operands(rng, left, right, -1 - adj_y, hold)
    name = f"{scheme} {left} {right} {hold.__name__} {adj_x} {adj_y} {options or ''}"
    case = single(name, "BATCH_MATMUL", operands, output, adj_x=adj_x, adj_y=adj_y, **options)
    return case.but(profiles=scheme.profiles)


def batch_matmul(rng):
    wide = Scheme(DType.INT16, DType.INT16, profiles=ALL_PROFILES)
    for scheme in (FLOAT, INT8, wide, schemes.DYNAMIC):
        for adj_x, adj_y in np.ndindex(2, 2):
            yield matmul(rng, scheme, (2, 5, 18), (2, 18, 7), given, bool(adj_x), bool(adj_y))
        yield matmul(rng, scheme, (2, 1, 3, 4), (3, 4, 17), constant)
    yield matmul(rng, FLOAT, (3, 4), (2, 1, 2, 4, 5))
    yield matmul(rng, FLOAT, (2, 3, 4), (4, 5), constant)
    yield matmul(rng, Scheme(DType.INT16, DType.INT8), (2, 3, 8), (8, 5), constant)
    for adj_y in (False, True):
        options = {"adj_y": adj_y, "asymmetric_quantize_inputs": True}
        yield matmul(rng, schemes.DYNAMIC_CHANNELS, (2, 3, 8), (8, 5), constant, **options)
        yield matmul(rng, schemes.DYNAMIC, (3, 9, 20), (3, 20, 11), constant, adj_y, **options)
    yield schemes.in_half_precision(matmul(rng, schemes.HALF, (2, 3, 8), (2, 8, 5)))
    # Small values and a factor of 1/8 put an eighth of the sums on a tie.
    small = rng.integers(-9, 9, (2, 2, 12, 12))
    for zero_point in (0, 2):
        sides = [given(side, quantization(0.5, zero_point), DType.INT8) for side in small]
        output = result(DType.INT8, quantization(2, 1))
        case = single(f"ties {zero_point}", "BATCH_MATMUL", sides, output)
        yield case.but(profiles=ALL_PROFILES)
        yield single(f"to int32 {zero_point}", "BATCH_MATMUL", sides, result(DType.INT32))


def cases():
    rng = np.random.default_rng(0)
    for table in (layers, ties, blockwise, microscaled, shuffled, sparse, batch_matmul):
        yield from table(rng)
