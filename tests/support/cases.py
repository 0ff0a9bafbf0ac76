"""Small generated models with inputs, for comparing with the official runtimes.

Each module in `tests/kernels/cases` has a function `cases()` that yields `Case`s.
"""

import importlib
import pkgutil
import warnings
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from tempfile import TemporaryDirectory

import numpy as np

from interp import Interpreter
from interp.formats.tflite.writer import write_tflite
from interp.graph import DType, Model, Quantization
from interp.graph.builder import GraphBuilder

scratch = cache(TemporaryDirectory)


@dataclass(frozen=True)
class Case:
    name: str
    model: Model
    steps: list  # The inputs of each successive invoke.
    profiles: tuple = ("reference",)  # Each is compared with the runtime that it names.
    tolerance: float = 1e-5  # For floats, as a share of the largest output. Integers must be equal.
    peer: str | None = None  # The runtime for "reference", where BUILTIN_REF cannot serve.
    equivalent: Model | None = None  # What the official runtime runs, where it gets `model` wrong.
    expected: list | None = None  # Outputs of each step, where no official runtime can give them.
    state: dict = field(default_factory=dict)  # Initial values of variable tensors, by index.

    def but(self, **changes):
        return replace(self, **changes)

    @property
    def operators(self):
        return {node.op for subgraph in self.model.subgraphs for node in subgraph.nodes}

    def open(self, **options):
        content = write_tflite(self.model)
        return Interpreter(model_content=content, checkpoint_folder=scratch().name, **options)

    def run(self, **options):
        """The outputs of each step on `interp`."""
        interpreter = self.open(stream=True, **options)
        for index, value in self.state.items():
            interpreter.set_tensor(index, value)
        results = []
        for inputs in self.steps:
            interpreter.run(*inputs)
            details = interpreter.get_output_details()
            results.append([np.asarray(interpreter.get_tensor(d["index"])) for d in details])
        return results


@dataclass(frozen=True)
class Spec:
    role: str
    dtype: DType
    values: np.ndarray | None = None
    quantization: Quantization | None = None

    def add_to(self, builder):
        if self.role == "constant":
            return builder.constant(self.values, self.dtype, self.quantization)
        shape = () if self.values is None else self.values.shape
        add = builder.input if self.role == "given" else builder.tensor
        return add(shape, self.dtype, self.quantization, is_variable=self.role == "variable")


def _spec(role, values, dtype, quantization):
    array = np.asarray(values)
    # Python numbers mean float32 and int32, as they do in most models.
    if dtype is None and not isinstance(values, np.ndarray | np.generic):
        dtype = {"f": DType.FLOAT32, "i": DType.INT32}.get(array.dtype.kind)
    dtype = dtype or DType.of(array.dtype)
    return Spec(role, dtype, dtype.cast(array), quantization)


def given(values, quantization=None, dtype=None):
    """A graph input, fed with `values`."""
    return _spec("given", values, dtype, quantization)


def constant(values, quantization=None, dtype=None):
    return _spec("constant", values, dtype, quantization)


def variable(shape, dtype=DType.FLOAT32, quantization=None):
    return Spec("variable", dtype, np.zeros(shape), quantization)


def result(dtype=DType.FLOAT32, quantization=None):
    return Spec("result", dtype, None, quantization)


def single(name, op, inputs, outputs=None, *, intermediates=(), invokes=1, **options):
    """A one-operator case. By default its one output is typed like its first operand."""
    builder = GraphBuilder()
    outputs = outputs or result(inputs[0].dtype, inputs[0].quantization)
    operands = [spec and spec.add_to(builder) for spec in inputs]
    results = [
        spec.add_to(builder) for spec in (outputs if isinstance(outputs, list) else [outputs])
    ]
    inner = [spec.add_to(builder) for spec in intermediates]
    builder.node(op, operands, results, intermediates=inner, **options)
    fed = [spec.values for spec in inputs if spec and spec.role == "given"]
    return Case(f"{op}-{name}", builder.model(*results), [fed] * invokes)


def random_values(rng, shape, dtype=DType.FLOAT32):
    """Normal floats, or integers over the type's whole range (small ones above 16 bits)."""
    kind = dtype.numpy.kind
    if kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if kind in "iu":
        low, high = dtype.range if dtype.bits <= 16 else (max(dtype.range[0], -1000), 1000)
        return np.asarray(rng.integers(low, high, shape, endpoint=True), dtype.numpy)
    if kind == "O":
        words = np.array([b"", b"a", b"tensor", "\u00e9t\u00e9".encode(), b"x y"], object)
        return np.asarray(words[rng.integers(len(words), size=shape)], object)
    imaginary = 1j * rng.standard_normal(shape) if kind == "c" else 0
    return dtype.cast(rng.standard_normal(shape) + imaginary)


def assert_matches(actual, expected, tolerance):
    """Floats within `tolerance` of the largest expected value; everything else equal."""
    if expected.dtype.name == "bfloat16":
        expected = expected.astype(np.float32)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "fc":
        largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * largest)
    else:
        np.testing.assert_array_equal(actual, expected)


def assert_steps_match(actual, expected, tolerance):
    for actual_outputs, expected_outputs in zip(actual, expected, strict=True):
        for ours, theirs in zip(actual_outputs, expected_outputs, strict=True):
            assert_matches(ours, np.asarray(theirs), tolerance)


def official_outputs(peer, case, profile="reference"):
    model = case.equivalent or case.model
    runtime = (case.peer or profile) if profile == "reference" else profile
    if profile != "reference":
        # TFLite Micro and XNNPACK trust the file's output shapes.
        model = with_output_shapes(model, case.run(backend="numpy")[0])
    return peer.run(runtime, write_tflite(model), case.steps, case.state)


def with_output_shapes(model, outputs):
    main, *others = model.subgraphs
    tensors = list(main.tensors)
    for index, value in zip(main.outputs, outputs, strict=True):
        tensors[index] = replace(tensors[index], shape=value.shape)
    return replace(model, subgraphs=(replace(main, tensors=tuple(tensors)), *others))


def check_case(peer, case, backend, profile="reference"):
    expected = case.expected or official_outputs(peer, case, profile)
    with faults_allowed():
        actual = case.run(backend=backend, arithmetic=profile)
    assert_steps_match(actual, expected, case.tolerance)


@contextmanager
def faults_allowed():
    """For equalling a runtime, right or wrong. test_faults.py checks the warnings themselves."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Its wrong result is reproduced")
        yield


def families():
    package = importlib.import_module("tests.kernels.cases")
    return [module.name for module in pkgutil.iter_modules(package.__path__)]


@cache
def cases_of(family):
    return list(importlib.import_module(f"tests.kernels.cases.{family}").cases())


def all_cases():
    return [case for family in families() for case in cases_of(family)]
