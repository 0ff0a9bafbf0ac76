import numpy as np
from flatbuffers import flexbuffers

from interp.graph import DType
from interp.graph.builder import quantization
from tests.support.cases import constant, given, random_values, single

EXPERTS, ACTIVE = 5, 2


def mixture(weight_type, activation, tokens, width, hidden, blocks=1, chosen=None):
    rng = np.random.default_rng(0)

    def matrices(outputs, inputs):
        shape = (outputs, EXPERTS, 1, inputs)
        if weight_type == "fp32":
            return [constant(random_values(rng, shape) / 4)]
        dtype = DType[weight_type.upper()]
        scales = rng.uniform(0.2, 0.4, (outputs, EXPERTS, 1, blocks)) / dtype.range[1]
        weights = constant(random_values(rng, shape, dtype), quantization(1.0), dtype)
        return [weights, constant(scales.astype(np.float32))]

    if chosen is None:
        chosen = rng.integers(EXPERTS, size=(1, tokens, ACTIVE), dtype=np.int32)
    operands = [
        given(random_values(rng, (1, tokens, width))),
        given(rng.random((1, tokens, ACTIVE), np.float32)),
        given(chosen),
        *matrices(hidden, width),
        *matrices(hidden, width),
        *matrices(width, hidden),
        constant(rng.random((1, 1, 1, EXPERTS), np.float32)),
    ]
    options = {
        "num_experts": EXPERTS,
        "num_active_experts": ACTIVE,
        "model_dim": width,
        "hidden_dim": hidden,
        "weight_type": weight_type,
        "activation": activation,
        "renormalized_top_weights": True,
    }
    custom = {"custom_options": bytes(flexbuffers.Dumps(options))}
    name = f"{weight_type} {activation} {blocks}"
    return single(name, "moe", operands, **custom).but(peer="xnnpack")  # It alone has the kernel.


def cases():
    yield mixture("fp32", "gelu_tanh", 7, 40, 70)
    yield mixture("fp32", "gelu", 1, 3, 5)
    yield mixture("int8", "gelu_tanh", 4, 32, 48)
    yield mixture("int8", "gelu", 4, 64, 96, blocks=2)
    yield mixture("int4", "gelu_tanh", 3, 64, 40, blocks=4)
    yield mixture("fp32", "silu", 2, 8, 8)
