"""One-operator recurrent models with seeded random weights, for any combination of options."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from interp.graph import DType
from interp.graph.builder import GraphBuilder, quantization
from tests.support.cases import Case, Spec, constant, given, result, variable

LSTMS = ("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_LSTM")
RNNS = ("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", "BIDIRECTIONAL_SEQUENCE_RNN")
STEP_LSTM, ONE_WAY_LSTM, TWO_WAY_LSTM = LSTMS
STEP_RNN, ONE_WAY_RNN, TWO_WAY_RNN = RNNS
ACTIVATIONS = ("TANH", "NONE", "RELU", "RELU6", "RELU_N1_TO_1", "SIGN_BIT")
GATES = ("input", "forget", "cell", "output")


def _each_gate(pattern):
    return [pattern.format(gate) for gate in GATES]


def _each_way(names):
    return [f"{way}_{name}" for way in ("fw", "bw") for name in names]


_WEIGHTS = [
    *_each_gate("input_to_{}_weights"),
    *_each_gate("recurrent_to_{}_weights"),
    *(f"cell_to_{gate}_weights" for gate in GATES if gate != "cell"),
    *_each_gate("{}_gate_bias"),
    "projection_weights",
    "projection_bias",
]
_STATES, _NORMS = ["output_state", "cell_state"], _each_gate("{}_layer_norm_weights")
_RNN = ["weights", "recurrent_weights", "bias", "hidden_state"]
ORDER = {
    **dict.fromkeys(LSTMS, ("input", *_WEIGHTS, *_STATES, *_NORMS)),
    **dict.fromkeys(RNNS, ("input", *_RNN)),
    TWO_WAY_LSTM: (
        "input",
        *_each_way(_WEIGHTS),
        *_each_way(_STATES),
        "aux_input",
        *_each_way(_each_gate("aux_input_to_{}_weights")),
        *_each_way(_NORMS),
    ),
    TWO_WAY_RNN: ("input", *_each_way(_RNN), "aux_input", *_each_way(["aux_weights"])),
    "SVDF": ("input", "feature_weights", "time_weights", "bias", "state"),
}


def symmetric(values, dtype=DType.INT8, scale=None):
    """A constant that stands for the real `values`."""
    scale = scale or np.abs(values).max() / dtype.range[1]
    return constant(np.round(values / scale), quantization(scale), dtype)


@dataclass(frozen=True)
class Net:
    op: str
    form: str = "float32"  # Or float16, hybrid, hybrid_uint8, int8, int16, int8_narrow.
    time: int = 4
    batch: int = 2
    features: int = 5
    units: int = 6
    backward_units: int = 0  # 0 for as many as forward.
    activation: str = "TANH"
    time_major: bool = True
    merged: bool = False
    aux: str = ""  # "crossed" or "parallel".
    aux_features: int = 0  # 0 for as many as `features`.
    asymmetric: bool = False
    cifg: bool = False
    peephole: bool = False
    projection: int = 0
    projection_bias: bool = False
    norm: bool = False
    diagonal: bool = False
    cell_clip: float = 0.0
    proj_clip: float = 0.0
    cell_bits: int = 12
    rank: int = 1  # This and the next two are SVDF's.
    depth: int = 4
    bias: bool = True
    byte_memory: bool = False
    weights_as_inputs: bool = False
    invokes: int = 2
    seed: int = 0

    def but(self, **changes):
        return replace(self, **changes)

    def __str__(self):
        usual = vars(Net(self.op))
        changed = [key for key in usual if getattr(self, key) != usual[key]]
        return "-".join([self.op, *(f"{key}={getattr(self, key)}" for key in changed)])

    @property
    def is_sequence(self):
        return "SEQUENCE" in self.op

    @property
    def is_integer(self):
        return self.form.startswith("int")

    @property
    def prefixes(self):
        return ("fw_", "bw_") if self.op.startswith("BI") else ("",)

    @cached_property
    def real(self):
        """Every weight and bias as real numbers, and the shape of every state, by operand name."""
        rng = np.random.default_rng(self.seed)
        operands = {}
        for prefix in self.prefixes:
            is_backward = prefix == "bw_"
            units = (is_backward and self.backward_units) or self.units
            parallel = is_backward and self.aux == "parallel"
            features = (parallel and self.aux_features) or self.features
            for name, shape in self._shapes(units, features).items():
                if name.endswith("state"):
                    operands[prefix + name] = (self.batch, *shape)
                else:
                    spread = shape[1] ** -0.5 if len(shape) == 2 else 0.5
                    operands[prefix + name] = rng.normal(0, spread, shape).astype(np.float32)
        return operands

    def _shapes(self, units, features):
        if self.op == "SVDF":
            filters = units * self.rank
            shapes = {"feature_weights": (filters, features), "time_weights": (filters, self.depth)}
            return shapes | {"state": (filters * self.depth,), "bias": (units,)}
        aux = (units, self.aux_features or features) if self.aux == "crossed" else None
        if self.op in RNNS:
            sizes = [(units, features), (units, units), (units,), (units,), aux]
            shapes = dict(zip([*_RNN, "aux_weights"], sizes, strict=True))
        else:
            outputs = self.projection or units
            shapes = {"output_state": (outputs,), "cell_state": (units,)}
            shapes["projection_weights"] = self.projection and (outputs, units)
            shapes["projection_bias"] = self.projection and self.projection_bias and (outputs,)
            for gate in GATES[self.cifg :]:
                shapes |= {
                    f"input_to_{gate}_weights": (units, features),
                    f"recurrent_to_{gate}_weights": (units,) if self.diagonal else (units, outputs),
                    f"aux_input_to_{gate}_weights": aux,
                    f"cell_to_{gate}_weights": self.peephole and gate != "cell" and (units,),
                    f"{gate}_gate_bias": (units,),
                    f"{gate}_layer_norm_weights": self.norm and (units,),
                }
        return {name: shape for name, shape in shapes.items() if shape}

    @cached_property
    def feeds(self):
        """For each invoke, the input and any auxiliary input, by name."""
        rng = np.random.default_rng([self.seed, 1])
        steps = (self.time, self.batch) if self.time_major else (self.batch, self.time)
        leading = steps if self.is_sequence else (self.batch,)
        widths = {"input": self.features}
        if self.aux:
            widths["aux_input"] = self.aux_features or self.features
        dtype = self.input_type

        def draw(width):
            if self.is_integer:
                return rng.integers(*dtype.range, (*leading, width), dtype.numpy, endpoint=True)
            return dtype.cast(rng.standard_normal((*leading, width)))

        return [{name: draw(width) for name, width in widths.items()} for _ in range(self.invokes)]

    @property
    def input_type(self):
        name = self.form.partition("_")[0].replace("hybrid", "float32")
        return DType[name.upper()]

    @cached_property
    def scales(self):
        """The quantisation of an integer model's activations."""
        rng, is_wide = np.random.default_rng([self.seed, 2]), self.form == "int16"

        def around(scale):
            zero_point = 0 if is_wide else rng.integers(-20, 20)
            return quantization(scale * rng.uniform(0.8, 1.2) / 256**is_wide, zero_point)

        return {
            "input": around(0.015),
            "output": around(0.03 if self.op == "SVDF" else 0.007),
            "hidden": around(0.007),
        }

    def _spec(self, name, values):
        dtype = self.input_type
        if self.is_integer:
            return (self._integer_svdf if self.op == "SVDF" else self._integer_lstm)(name, values)
        if name.endswith("state"):
            return variable(values, dtype)
        if self.form.startswith("hybrid") and "weights" in name and "norm" not in name:
            spec = symmetric(values)
            as_unsigned = constant(spec.values.view(np.uint8), spec.quantization)
            return as_unsigned if self.form == "hybrid_uint8" else spec
        return constant(values, dtype=dtype)

    def _integer_lstm(self, name, values):
        if name == "output_state":
            return variable(values, self.input_type, self.scales["output"])
        if name == "cell_state":
            bits = 15 if self.form == "int8_narrow" else self.cell_bits
            return variable(values, DType.INT16, quantization(2.0**-bits))
        if name.endswith("bias"):
            weights = name.replace("projection_bias", "projection_weights")
            weights = weights if weights != name else f"input_to_{name.partition('_')[0]}_weights"
            scale = symmetric(self.real[weights]).quantization.scales * self.scales["input"].scales
            return symmetric(values, DType.INT64 if self.form == "int16" else DType.INT32, scale[0])
        if "norm" in name:
            return symmetric(values, DType.INT16, np.abs(values).max() / 2000)
        return symmetric(values, DType.INT8 if values.ndim == 2 else DType.INT16)

    def _integer_svdf(self, name, values):
        dtype = DType.INT8 if self.byte_memory else DType.INT16
        memory = quantization(3.1 / dtype.range[1], 3 * self.byte_memory)
        if name == "state":
            return variable(values, dtype, memory)
        if name == "feature_weights":
            return symmetric(values)
        scale = np.abs(self.real["time_weights"]).max() / min(dtype.range[1], 2000)
        if name == "bias":
            return symmetric(values, DType.INT32, scale * memory.scales[0])
        return symmetric(values, dtype, scale)

    def operands(self):
        specs = {name: self._spec(name, values) for name, values in self.real.items()}
        if not self.bias:
            del specs["bias"]
        if self.weights_as_inputs:
            specs |= {k: replace(v, role="given") for k, v in specs.items() if v.role == "constant"}
        scale = self.scales["input"] if self.is_integer else None
        return specs | {name: given(values, scale) for name, values in self.feeds[0].items()}

    def _intermediates(self):
        if not self.is_integer or self.op == "SVDF":
            return []
        if self.form == "int8_narrow":
            scales = [
                quantization(0.0007 * 31 ** min(k % 3, 1) + k * 1e-5, k - 5) for k in range(12)
            ]
        else:
            scales = [quantization(0.0002 + 0.00003 * k) for k in range(4)]
            scales.append(self.scales["hidden" if self.projection else "output"])
        return [Spec("result", DType.FLOAT32, np.zeros(0), scale) for scale in scales]

    def options(self):
        options = {"fused_activation_function": self.activation}
        options["asymmetric_quantize_inputs"] = self.asymmetric
        extras = {
            "rank": (self.op == "SVDF", self.rank),
            "cell_clip": (self.op in LSTMS, self.cell_clip),
            "proj_clip": (self.op in LSTMS, self.proj_clip),
            "time_major": (self.is_sequence, self.time_major),
            "merge_outputs": (len(self.prefixes) == 2, self.merged),
            "diagonal_recurrent_tensors": (self.op == ONE_WAY_LSTM, self.diagonal),
        }
        return options | {name: value for name, (applies, value) in extras.items() if applies}

    def case(self, *, show_state=True, absent=None, changes=None, **options):
        """The states follow the outputs. `absent` fills the gaps; `changes` replace operands."""
        specs, builder = self.operands() | (changes or {}), GraphBuilder()
        names = list(ORDER[self.op])
        if self.op == TWO_WAY_LSTM and not self.norm:
            names = [name for name in names if "norm" not in name]
        indices = {}
        for name in names:
            spec = specs.get(name) or absent
            indices[name] = spec and spec.add_to(builder)
        output = result(self.input_type, self.scales["output"] if self.is_integer else None)
        outputs = [output.add_to(builder) for _ in self.prefixes[self.merged :] or [""]]
        inner = [spec.add_to(builder) for spec in self._intermediates()]
        options = self.options() | options
        builder.node(self.op, list(indices.values()), outputs, intermediates=inner, **options)
        states = [indices[name] for name in names if name.endswith("state") and specs[name]]
        fed = [name for name in names if specs.get(name) and specs[name].role == "given"]
        steps = [[feed.get(name, specs[name].values) for name in fed] for feed in self.feeds]
        return Case(str(self), builder.model(*outputs, *states * show_state), steps)
