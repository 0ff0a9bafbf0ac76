"""The few kinds of step that all elementwise operators come down to."""

from abc import abstractmethod
from functools import cached_property, lru_cache
from itertools import zip_longest

import numpy as np

from interp.arithmetic.affine import Affine, Rescale
from interp.arithmetic.requantize import Requantizer, Rounding
from interp.errors import InputError
from interp.graph import Array, Shape, Tensor
from interp.kernels.checks import QUANTIZED
from interp.kernels.elementwise.functions import FUNCTIONS, check_integer_domain
from interp.kernels.fused_activation import UNBOUNDED, Bounds, clamp
from interp.kernels.step import Step

_WORTH_A_TABLE = 8192  # Elements, from which looking up pairs of bytes repays making the table.


def is_quantized(tensor: Tensor) -> bool:
    return tensor.dtype in QUANTIZED and tensor.quantization is not None


def widened(values: Array) -> Array:
    """Float16 is worked on as float32, and rounded once at the end."""
    return values.astype(np.float32) if values.dtype == np.float16 else values


def unsigned(stored: Array) -> Array:
    return stored.view(f"u{stored.itemsize}")


class Elementwise(Step):
    """Operands are broadcast against each other."""

    def aligned(self, *shapes: Shape) -> tuple[Shape, ...]:
        """The shapes in which the operands take part."""
        return shapes

    def shape(self, *operands: Array) -> Shape:
        shapes = self.aligned(*(operand.shape for operand in operands))
        axes = [set(sizes) - {1} for sizes in zip_longest(*map(reversed, shapes), fillvalue=1)]
        if any(len(sizes) > 1 for sizes in axes):
            listed = " and ".join(str(list(shape)) for shape in shapes)
            raise InputError(f"shapes {listed} cannot be broadcast together")
        return tuple(max(sizes, default=1) for sizes in reversed(axes))


class Function(Elementwise):
    """One of FUNCTIONS on the values as they are stored, and then a clamp."""

    name: str
    bounds: Bounds = UNBOUNDED
    parameters: tuple[float, ...] = ()  # Float32 operands that follow the node's own.

    def run(self, *operands: Array) -> Array:
        if operands[0].dtype.kind in "iu":
            check_integer_domain(self.name, *operands)
        result = FUNCTIONS[self.name](*map(widened, operands), *map(np.float32, self.parameters))
        return clamp(result, self.bounds)


class SameShapeFunction(Function):
    def aligned(self, *shapes: Shape) -> tuple[Shape, ...]:
        if len(set(shapes)) > 1:
            listed = " and ".join(str(list(shape)) for shape in dict.fromkeys(shapes))
            raise InputError(f"its operands must have one shape, but have {listed}")
        return shapes


class Lookup(Elementwise):
    """Any function of an 8- or 16-bit tensor."""

    table: Array  # The result for each bit pattern, read as unsigned.
    least: int | None = None  # For roots: the stored value of zero, below which there is none.

    def run(self, input: Array) -> Array:
        if self.least is not None and (input < self.least).any():
            raise InputError(
                f"input holds {input.min()}, below its zero point {self.least}, "
                "and a negative number has no square root"
            )
        return np.asarray(self.table.take(unsigned(input)))


class OnStored(Elementwise):
    """Integer arithmetic on quantised operands."""

    @abstractmethod
    def compute(self, *operands: Array) -> Array: ...

    def run(self, *operands: Array) -> Array:
        are_bytes = [operand.itemsize for operand in operands] == [1, 1]
        if not are_bytes or max(operand.size for operand in operands) < _WORTH_A_TABLE:
            return self.compute(*operands)
        x, y = operands
        if x.dtype not in self._pair_tables:
            stored = np.arange(256).astype(x.dtype)
            results = self.compute(stored[:, None], stored)
            self._pair_tables[x.dtype] = results.astype(np.uint8).ravel()
        pairs = unsigned(x).astype(np.uint16) * np.uint16(256) + unsigned(y)
        return np.asarray(self._pair_tables[x.dtype].take(pairs))

    @cached_property
    def _pair_tables(self) -> dict[np.dtype[np.generic], Array]:
        return {}


class Rescaled(OnStored):
    """One of FUNCTIONS on operands brought to a common int32 scale, requantised unless bool."""

    name: str
    terms: tuple[Rescale, ...]
    requantizer: Requantizer | None

    def compute(self, *operands: Array) -> Array:
        terms = map(_rescaled, self.terms, operands)
        result = np.asarray(FUNCTIONS[self.name](*terms))
        return self.requantizer(result) if self.requantizer else result


def _rescaled(term: Rescale, stored: Array) -> Array:
    if stored.itemsize == 1:
        return np.asarray(_byte_terms(term, stored.dtype).take(unsigned(stored)))
    return term(stored).astype(np.int32)


@lru_cache(maxsize=1024)
def _byte_terms(term: Rescale, dtype: np.dtype[np.generic]) -> Array:
    return term(np.arange(256).astype(dtype)).astype(np.int32)


def rescaled_to(output: Affine, rescale: Rescale) -> Rescaled:
    """Rescale one operand, add the output's zero point, and saturate."""
    saturate = Requantizer(Rounding.ONCE, np.asarray(1.0), output.zero_point, *output.dtype.range)
    return Rescaled("identity", (rescale,), saturate)
