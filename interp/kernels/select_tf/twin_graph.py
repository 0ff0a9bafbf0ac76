"""The few builtin nodes that stand for one TensorFlow node, written as a formula."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np

from interp.errors import BrokenModelError, UnsupportedModelError
from interp.frozen import frozen
from interp.graph import DType, Node, Shape, Tensor
from interp.kernels.checks import INDICES, require_type
from interp.kernels.registry import OPERATORS
from interp.kernels.select_tf.attributes import Declared, declared_attributes

Term: TypeAlias = "Symbol | float | Sequence[Any] | np.ndarray[Any, Any]"
_Function = TypeVar("_Function", bound=Callable[..., Any])

# The file repeats an output's type in these options, and the official runtime reads it there.
_TYPE_OPTIONS = {"ARG_MAX": "output_type", "ARG_MIN": "output_type", "SHAPE": "out_type"}
_TYPE_OPTIONS |= {"UNIQUE": "idx_out_type"}
_COMPARISONS = {"EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"}
_FIRST_VERSIONS = {"BROADCAST_TO": 2}


@frozen
class Twin:
    write: Callable[..., Any]  # From a `TwinGraph` and the operands to the outputs.
    attributes: Declared


TWINS: dict[str, Twin] = {}


def twin(names: str) -> Callable[[_Function], _Function]:
    """Register a function as the twin of each of these TensorFlow operators."""

    def register(write: _Function) -> _Function:
        TWINS.update(dict.fromkeys(names.split(), Twin(write, declared_attributes(write))))
        return write

    return register


def _binary(op: str, reflected: bool = False) -> Callable[[Symbol, Term], Symbol]:
    return lambda x, y: x.graph.op(op, y, x) if reflected else x.graph.op(op, x, y)


@dataclass(eq=False)
class Symbol:
    """A tensor in a formula. Its shape is only what the file declares, or a guess."""

    graph: TwinGraph
    tensor: Tensor
    index: int | None = None  # In the subgraph, once it has one.

    __add__, __radd__ = _binary("ADD"), _binary("ADD", True)
    __sub__, __rsub__ = _binary("SUB"), _binary("SUB", True)
    __mul__, __rmul__ = _binary("MUL"), _binary("MUL", True)
    __truediv__, __rtruediv__ = _binary("DIV"), _binary("DIV", True)
    __lt__, __gt__ = _binary("LESS"), _binary("GREATER")

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def shape(self) -> Shape:
        return self.tensor.shape

    def numbers(self, name: str, count: int | None = None) -> tuple[Any, ...]:
        """The values of an operand that a builtin takes as an option."""
        if not self.tensor.is_constant or self.dtype.numpy.kind not in "iuf":
            raise UnsupportedModelError(f"{name} must be a constant")
        if count not in (None, self.tensor.size):
            raise BrokenModelError(f"{name} has {self.tensor.size} values, but needs {count}")
        return tuple(self.tensor.value.ravel().tolist())

    def integers(self, name: str, count: int | None = None) -> tuple[int, ...]:
        require_type(name, self.tensor, INDICES)
        return self.numbers(name, count)

    def integer(self, name: str) -> int:
        return self.integers(name, 1)[0]

    def cast(self, dtype: DType) -> Symbol:
        return self if dtype is self.dtype else self.graph.op("CAST", self, dtype=dtype)

    def sizes(self, dtype: DType = DType.INT32) -> Symbol:
        return self.graph.op("SHAPE", self, dtype=dtype, shape=(len(self.shape),))

    def reshaped(self, sizes: Symbol | Shape, guess: Shape | None = None) -> Symbol:
        if not isinstance(sizes, Symbol):
            guess = tuple(self.tensor.size if size == -1 else size for size in sizes)
        return self.graph.op("RESHAPE", self, sizes, shape=guess)

    def transposed(self, *order: int) -> Symbol:
        if order == tuple(range(len(order))):
            return self
        shape = tuple(self.shape[axis] for axis in order) if len(self.shape) == len(order) else ()
        return self.graph.op("TRANSPOSE", self, order, shape=shape)


class TwinGraph:
    def __init__(self, node: Node, tensors: Sequence[Tensor]) -> None:
        self.operands = [Symbol(self, tensors[index], index) for index in node.inputs]
        self.outputs = [tensors[index] for index in node.outputs]
        self._output_indices = node.outputs
        self._nodes: list[tuple[Node, list[Symbol], list[Symbol]]] = []

    @property
    def output_type(self) -> DType:
        if not self.outputs:
            raise BrokenModelError("it has no output")
        return self.outputs[0].dtype

    def constant(self, values: Any, dtype: DType) -> Symbol:
        if dtype.numpy.hasobject:
            raise BrokenModelError(f"it computes with numbers, but is given {dtype}")
        return Symbol(self, Tensor("", dtype, ()).holding(np.asarray(values).astype(dtype.numpy)))

    def op(
        self,
        op: str,
        *terms: Term,
        dtype: DType | None = None,
        shape: Shape | None = None,
        **options: Any,
    ) -> Symbol:
        """A number takes the type of the symbols beside it, and a sequence is of int32."""
        symbols = [term for term in terms[op == "SELECT_V2" :] if isinstance(term, Symbol)]
        if shape is None:
            shape = symbols[0].shape
            with suppress(ValueError):
                shape = np.broadcast_shapes(*(symbol.shape for symbol in symbols))
        like = symbols[0].dtype
        result = Tensor("", dtype or (DType.BOOL if op in _COMPARISONS else like), shape)
        operands = [self.constant(t, like) if isinstance(t, int | float) else t for t in terms]
        return self.node(op, operands, [result], **options)[0]

    def last(self, op: str, *terms: Term, **options: Any) -> list[Symbol]:
        """A node whose outputs are those of the TensorFlow node."""
        return self.node(op, terms, self.outputs, **options)

    def node(
        self,
        op: str,
        terms: Sequence[Term],
        results: Sequence[Tensor],
        custom_options: bytes = b"",
        **options: Any,
    ) -> list[Symbol]:
        operands = [t if isinstance(t, Symbol) else self.constant(t, DType.INT32) for t in terms]
        declarations = OPERATORS[op].declarations(len(operands))
        for (name, declared), operand in zip(declarations, operands, strict=False):
            require_type(name, operand.tensor, declared.types)
        if op in _TYPE_OPTIONS and results:
            options[_TYPE_OPTIONS[op]] = results[-1].dtype
        version = _FIRST_VERSIONS.get(op, 1)
        node = Node(op, (), (), options, OPERATORS[op].custom, custom_options, version=version)
        self._nodes.append((node, operands, [Symbol(self, tensor) for tensor in results]))
        return self._nodes[-1][2]

    def finish(self, results: Sequence[Symbol], tensors: list[Tensor]) -> list[Node]:
        """Make `results` the node's outputs, and append the other new tensors to `tensors`."""
        if len(results) != len(self.outputs):
            raise BrokenModelError(f"it has {len(self.outputs)} outputs, but needs {len(results)}")
        for result, output, index in zip(results, self.outputs, self._output_indices, strict=True):
            if result.dtype is not output.dtype:
                raise BrokenModelError(f"its output {output} must be of type {result.dtype}")
            if result.index is not None or result.tensor.is_constant:
                result = result.reshaped(result.sizes())  # No builtin only copies.
            result.index = index

        def place(symbol: Symbol) -> int:
            if symbol.index is None:
                symbol.index = len(tensors)
                tensors.append(replace(symbol.tensor, name=f"twin_{symbol.index}"))
            return symbol.index

        return [
            replace(node, inputs=tuple(map(place, operands)), outputs=tuple(map(place, outputs)))
            for node, operands, outputs in self._nodes
        ]
