"""Functions of one tensor, activations among them."""

from collections.abc import Callable, Collection
from functools import partial

from interp.arithmetic.affine import Affine
from interp.errors import BrokenModelError
from interp.graph import DType, Tensor
from interp.kernels.checks import COMPLEX, FLOATS, INDICES, QUANTIZED
from interp.kernels.elementwise import tabulated
from interp.kernels.elementwise.steps import Function, Lookup
from interp.kernels.fused_activation import CLAMPS
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Step

Tabulated = Callable[[Setup, Affine, Affine], Lookup]

_BYTES = QUANTIZED - {DType.INT16}
_SIGNED = INDICES | {DType.INT8}


def _unary(
    op: str,
    plain: Function | Callable[[Setup], Function],
    quantized: Tabulated | None = None,
    *,
    types: Collection[DType] = FLOATS,
    quantized_types: Collection[DType] = QUANTIZED,
    version: int = 1,
) -> None:
    """`plain` serves `types`. A `quantized` form serves integers that have a scale."""

    @operator(
        op,
        Operand("input", {*types, *(quantized_types if quantized else ())}, like_output=True),
        version=version,
    )
    def prepare(setup: Setup, input: Tensor) -> Step:
        is_plain = input.dtype in types and not input.quantization
        if quantized and input.dtype in quantized_types and not is_plain:
            return quantized(setup, Affine.of(input), Affine.of(setup.output))
        return plain if isinstance(plain, Function) else plain(setup)


for _op in ("SQUARE", "FLOOR", "CEIL", "ROUND"):
    _unary(_op, Function(_op.lower()))
_unary("SIN", Function("sin"), version=2)
_unary("COS", Function("cos"), version=2)
_unary("NEG", Function("negate"), types=FLOATS | _SIGNED)
_unary("SIGN", Function("sign"), types=FLOATS | {DType.INT32, DType.INT64}, version=2)
_unary("LOGICAL_NOT", Function("not"), types={DType.BOOL})
_unary("ABS", Function("abs"), tabulated.absolute, types=FLOATS | _SIGNED, version=5)
_unary("SQRT", Function("sqrt"), tabulated.square_root, version=2)
_unary("RSQRT", Function("rsqrt"), tabulated.inverse_square_root, version=3)
_unary("EXP", Function("exp"), tabulated.exponential, version=2)
_unary("LOG", Function("log"), tabulated.logarithm, version=2)
_unary("ELU", Function("elu"), tabulated.elu)
_unary("LOGISTIC", Function("logistic"), tabulated.logistic, version=3)
_unary("TANH", Function("tanh"), tabulated.tanh, version=3)
_unary("HARD_SWISH", Function("hard_swish"), tabulated.hard_swish, quantized_types=_BYTES)
_unary(
    "GELU",
    lambda setup: Function("gelu_tanh" if setup.option("approximate") else "gelu"),
    tabulated.gelu,
    version=3,
)
_unary(
    "LEAKY_RELU",
    lambda setup: Function("prelu", parameters=(setup.option("alpha", 0.0),)),
    tabulated.leaky_relu,
    version=2,
)
for _op, _version in {"RELU": 3, "RELU6": 3, "RELU_N1_TO_1": 1, "RELU_0_TO_1": 1}.items():
    _bounds = CLAMPS.get(_op, (0.0, 1.0))
    _unary(
        _op, Function("identity", _bounds), partial(tabulated.clamped, _bounds), version=_version
    )


def _part(op: str, name: str) -> None:
    @operator(op, Operand("input", COMPLEX), gives=FLOATS)
    def prepare(setup: Setup, input: Tensor) -> Step:
        if 2 * setup.output.dtype.bits != input.dtype.bits:
            raise BrokenModelError(f"the parts of {input} do not have the type of {setup.output}")
        return Function(name)


_part("REAL", "real")
_part("IMAG", "imag")
_part("COMPLEX_ABS", "abs")
