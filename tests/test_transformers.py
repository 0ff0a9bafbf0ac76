"""Small twins of today's models, on every signature, beside the official runtime."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import pytest

from interp import Interpreter
from interp.formats.loading import Source
from interp.formats.tflite.writer import write_tflite
from interp.graph import DType
from interp.graph.builder import quantization
from interp.pipeline.samples import sample_inputs
from tests.conftest import needs
from tests.support.cases import check_case, constant, given, random_values, single
from tests.support.severing import is_stepwise, sever
from tests.support.shared import each_shared
from tools.check_profiles import output_difference, run_steps

TOLERANCE = 2e-4
MODELS = each_shared("modern/small/*.tflite")


def alone(model, key):
    """The model with this signature's subgraph first. Nothing calls the one that it displaces."""
    graphs = (model.subgraphs[model.signatures[key].subgraph], *model.subgraphs[1:])
    return replace(model, subgraphs=graphs, signatures={})


def inputs_for(path, model, key):
    signature, rng = model.signatures[key], np.random.default_rng(0)
    graph = model.subgraphs[signature.subgraph]
    values = dict(zip(graph.inputs, sample_inputs(model, 1, signature.subgraph), strict=True))
    ports = {name: values[index] for name, index in signature.inputs.items()}
    if "input_pos" in ports:
        positions = 21 + np.arange(ports["input_pos"].size)
        seen = (np.arange(64) <= positions[:, None]) & (rng.random(64) < 0.8)
        ports["input_pos"][...] = positions
        if "mask" in ports:
            ports["mask"][...] = seen if ports["mask"].dtype == bool else np.where(seen, 0, -1e38)
        if "param_tensor" in ports:
            ports["param_tensor"].flat[:3] = 21, positions[-1] + 1, positions[-1] + 1
    elif path.stem.startswith("minilm"):
        ports["args_1"][...] = np.arange(32) < 23
    return list(values.values())


def is_recent(path):
    return path.stem.startswith(("llm", "moe"))


@lru_cache(maxsize=1)
def signatures(peer, path):
    whole, found = Source.from_path(path).parse(), []
    for key in whole.signatures:
        model, steps = alone(whole, key), [inputs_for(path, whole, key)]
        if any(is_stepwise(model.subgraphs[0], node) for node in model.subgraphs[0].nodes):
            model, steps = sever(model, steps)
        # The reference kernels lack some of what language models need.
        content, runtime = write_tflite(model), "xnnpack" if is_recent(path) else "reference"
        found.append((content, model, steps, runtime, peer.run(runtime, content, steps)))
    return found


@pytest.fixture(scope="module", params=MODELS)
def path(request):
    return request.param


def test_every_signature_matches_the_official_runtime(peer, path, backend):
    for content, model, steps, runtime, theirs in signatures(peer, path):
        ours = run_steps(content, steps, backend, runtime)
        difference = output_difference(model, ours, theirs, TOLERANCE)
        assert difference.agrees and difference.elements, f"{difference}: {difference.first}"


def test_every_node_but_a_quantised_division_is_compiled(path):
    needs("llvmlite")
    whole = Source.from_path(path).parse()
    for model in (alone(whole, key) for key in whole.signatures):
        left = Interpreter(model_content=write_tflite(model), backend="jit").uncompiled_nodes()
        assert {model.subgraphs[graph].nodes[position].op for graph, position in left} <= {"DIV"}


@pytest.mark.parametrize(("stride", "depth"), [(1, 16), (2, 16), (1, 8)])
def test_xnnpack_quantises_a_plain_pointwise_convolution_by_pixel(peer, backend, stride, depth):
    rng = np.random.default_rng(0)
    image = given(np.maximum(random_values(rng, (2, 3, 4, 16)), 0))
    scales = quantization(rng.uniform(0.5, 1, 8))
    weights = constant(random_values(rng, (8, 1, 1, depth), DType.INT8), scales)
    operands = [image, weights, constant(random_values(rng, 8))]
    case = single("", "CONV_2D", operands, stride_h=stride, stride_w=stride, padding="SAME")
    check_case(peer, case, backend, "xnnpack")
