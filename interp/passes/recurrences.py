"""A loop that is a recurrent layer of one sequence runs as one, whatever its cell.

    loop { h, c = f(rows[t], split(h @ w), h, c); ys[t] = h }      =>      Recurrence

`f` is any elementwise function, so this covers LSTMs, GRUs and plain RNNs, masked or not. The body
is read as *terms*: each has a value for every unit, and a wider tensor is several, end to end.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import numpy as np

from interp.graph import DType
from interp.kernels.elementwise.conversion import Cast
from interp.kernels.elementwise.steps import Function
from interp.kernels.fused_activation import UNBOUNDED
from interp.kernels.movement.base import Viewing
from interp.kernels.movement.gathering import Gather
from interp.kernels.movement.reshaping import Reshaping
from interp.kernels.products.arithmetic import FloatArithmetic
from interp.kernels.products.dense import FullyConnected
from interp.passes.wiring import Wiring
from interp.plan.nodes import PlanNode
from interp.plan.structures import CountedLoop, SetRow

_TYPES = DType.FLOAT32, DType.BOOL
_LEAST_TURNS, _LEAST_UNITS = 4, 8
_MOST_GATES, _MOST_TERMS = 6, 96  # Each is compiled apart.


class UnitRun(NamedTuple):
    """Elements of a tensor, from `offset + turn * stride`: one for each unit, or one for all."""

    tensor: int
    offset: int = 0
    stride: int = 0
    varies: bool = True


class GateUnits(NamedTuple):
    """So many units into the recurrent product."""

    number: int


class Applied(NamedTuple):
    node: PlanNode
    operands: tuple[int, ...]


Term: TypeAlias = UnitRun | GateUnits | Applied


class Recurrence(CountedLoop):
    """Its body is still its definition. A term's operands are the numbers of earlier ones."""

    product: PlanNode
    hidden: int  # The carried tensor that the product reads.
    terms: Sequence[Term]
    writes: Sequence[
        tuple[UnitRun, int]
    ]  # Into carried tensors, once a turn's terms are all known.


class _NotACellError(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise _NotACellError


def recognise_recurrences(wiring: Wiring) -> None:
    for node in wiring:
        if isinstance(node.step, CountedLoop) and node.step.turns >= _LEAST_TURNS:
            with suppress(_NotACellError):
                wiring.refine(node, _CellBody(wiring, node.step).recurrence())


def _unfused(nodes: Iterable[PlanNode]) -> Iterator[PlanNode]:
    for node in nodes:
        yield from _unfused(node.parts) if node.parts else [node]


class _CellBody:
    def __init__(self, wiring: Wiring, loop: CountedLoop) -> None:
        self.wiring, self.loop, self.nodes = wiring, loop, list(_unfused(loop.body.nodes))
        products = [node for node in self.nodes if isinstance(node.step, FullyConnected)]
        _require(len(products) == 1)
        self.product, self.units = products[0], wiring.size(products[0].inputs[0])
        _require(self.units >= _LEAST_UNITS)
        self.inner = {loop.turn, *(index for node in self.nodes for index in node.outputs)}
        self.terms: list[Term] = []
        self.spelled: dict[int | None, list[int]] = {}  # The numbers of each tensor's terms.
        self.turns: set[int | None] = {loop.turn}  # Tensors that hold the turn's number.
        self.filled: dict[int, tuple[int, list[int]]] = {}  # By result: the rows, and the new one.

    def recurrence(self) -> Recurrence:
        loop, writes = self.loop, list[tuple[UnitRun, int]]()
        for node in self.nodes:
            _require(self.wiring.is_movable(node))
            self._read(node)
        for carried, result in zip(loop.carried, loop.body.results, strict=True):
            rows, terms = self.filled.get(result) or (carried, self._of(result))
            stride = len(terms) * self.units if result in self.filled else 0
            _require(rows == carried and (stride or self.wiring.size(carried) == self.units))
            writes += [
                (UnitRun(carried, n * self.units, stride), term) for n, term in enumerate(terms)
            ]
        # Rows that are filled must not be read, even as another tensor's next value.
        _require(all(rows not in self.spelled for rows, _ in self.filled.values()))
        hidden = self.terms[self._of(self.product.inputs[0])[0]]
        if not (isinstance(hidden, UnitRun) and hidden.tensor in loop.carried):
            raise _NotACellError
        looping = loop.blocks, loop.carried, loop.turns, loop.turn, loop.counters
        return Recurrence(*looping, self.product, hidden.tensor, self.terms, writes)

    def _add(self, terms: Iterable[Term]) -> list[int]:
        start = len(self.terms)
        for term in terms:
            self.terms.append(term)
            _require(len(self.terms) <= _MOST_TERMS)
        return list(range(start, len(self.terms)))

    def _runs(self, tensor: int, size: int, stride: int) -> list[int]:
        _require(self.wiring.dtype(tensor) in _TYPES)
        _require(size == 1 or (size and size % self.units == 0))
        return self._add(UnitRun(tensor, at, stride, size > 1) for at in range(0, size, self.units))

    def _of(self, index: int | None) -> list[int]:
        if index not in self.spelled:
            if index is None or index in self.inner:
                raise _NotACellError
            self.spelled[index] = self._runs(index, self.wiring.size(index), 0)
        return self.spelled[index]

    def _read(self, node: PlanNode) -> None:
        wiring, step, first, output = self.wiring, node.step, node.inputs[0], node.outputs[0]
        match step:
            case Reshaping() if first in self.turns:
                self.turns.add(output)
            case Reshaping():
                self.spelled[output] = self._of(first)
            case Viewing():
                self._rearrange(node, step)
            case Gather(axis=0, batch_dims=0) if node.inputs[1] in self.turns and first is not None:
                _require(first not in self.inner and first not in self.loop.carried)
                _require(wiring.shape(first)[0] >= self.loop.turns)
                self.spelled[output] = self._runs(first, wiring.size(output), wiring.size(output))
            case SetRow() if node.inputs[1] in self.turns and first is not None:
                _require(wiring.shape(first)[0] >= self.loop.turns)
                _require(wiring.size(node.inputs[2]) >= self.units)
                self.filled[output] = first, self._of(node.inputs[2])
            case FullyConnected():
                self._multiply(node, step)
            case Function() | Cast():
                self._apply(node)
            case _:
                raise _NotACellError

    def _multiply(self, node: PlanNode, step: FullyConnected) -> None:
        (state, weights, bias), arithmetic = node.inputs, step.arithmetic
        channels, depth = self.wiring.shape(weights)
        _require(isinstance(arithmetic, FloatArithmetic) and arithmetic.bounds == UNBOUNDED)
        _require(depth == self.units and channels // depth in range(1, _MOST_GATES + 1))
        _require(channels % depth == 0 and self._of(state))
        for constant in (self.wiring.tensor(i) for i in (weights, bias) if i is not None):
            _require(constant.is_constant and constant.dtype is DType.FLOAT32)
        self.spelled[node.outputs[0]] = self._add(map(GateUnits, range(channels // depth)))

    def _apply(self, node: PlanNode) -> None:
        wiring, (output,) = self.wiring, node.outputs
        _require(wiring.dtype(output) in _TYPES)
        _require(all(wiring.size(index) in (1, wiring.size(output)) for index in node.inputs))
        operands = list(map(self._of, node.inputs))
        self.spelled[output] = self._add(
            Applied(node, tuple(terms[n % len(terms)] for terms in operands))
            for n in range(max(map(len, operands)))
        )

    def _rearrange(self, node: PlanNode, step: Viewing) -> None:
        """Run it on the elements' positions, to see that it only moves whole terms."""
        wiring, units = self.wiring, self.units
        moved = [index for index in node.inputs if wiring.dtype(index) in _TYPES]
        _require(len(moved) == 1 and all(wiring.is_known(i) for i in {*node.inputs} - {*moved}))
        terms, shape = self._of(moved[0]), wiring.shape(moved[0])
        _require(all(units <= wiring.size(i) <= _MOST_TERMS * units for i in node.outputs))
        positions = np.arange(wiring.size(moved[0])).reshape(shape)
        operands = [positions if index in moved else wiring.value(index) for index in node.inputs]
        for index, result in zip(node.outputs, step.views(*operands), strict=True):
            _require(result.size % units == 0)
            runs = result.reshape(-1, units)
            whole = runs[:, :1] // units * units + np.arange(units)
            _require(positions.size == 1 or np.array_equal(runs, whole))
            self.spelled[index] = [terms[start // units] for start in runs[:, 0]]
