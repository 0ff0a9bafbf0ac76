"""A recurrent node's weights in the forms that compiled code reads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from types import EllipsisType

import numpy as np

from interp.frozen import frozen_by_identity
from interp.graph import Array, DType
from interp.jit.emit import F32, Type
from interp.jit.emit.dot import Dot
from interp.jit.native.buffers import Address
from interp.jit.native.schedule import Argument
from interp.jit.ops.product import weights as packing
from interp.jit.ops.product.calls import Factor, multiply_rows
from interp.jit.ops.product.run_time import RunTimeMatrices, pack_each_run
from interp.jit.ops.product.staging import QuantizeRows, Widen
from interp.jit.ops.product.tiles import Tile
from interp.jit.ops.recurrent.narrow_product import NarrowProduct
from interp.jit.ops.recurrent.triangles import Triangles
from interp.jit.scope import PLAIN_TYPES, NotCompiled, Scope
from interp.kernels.products.arithmetic import DynamicRangeArithmetic
from interp.kernels.recurrent.linear import StackedDense
from interp.kernels.recurrent.named_operands import REALS, NamedOperand, Operands
from interp.plan.nodes import PlanNode

TYPES = PLAIN_TYPES | {DType.FLOAT16}


@frozen_by_identity
class Abreast(StackedDense):
    """Each gate's recurrent weights, then its input weights, for rows that hold both operands."""

    @classmethod
    def of(cls, recurrent: StackedDense, input: StackedDense) -> Abreast:
        return cls(recurrent.weights + input.weights, input.biases, input.arithmetic)

    @property
    def shape(self) -> tuple[int, int]:
        channels, outputs = super().shape
        return channels // 2, outputs + self.weights[-1].tensor.shape[1]

    def matrix(self, operands: Operands) -> Array:
        values, gates = [slot.of(operands) for slot in self.weights], len(self.weights) // 2
        return np.hstack([np.vstack(values[:gates]), np.vstack(values[gates:])])


class Parameters:
    """Constants are packed once. Floats that are not constant are packed on every run."""

    def __init__(self, scope: Scope, node: PlanNode, varying: Sequence[NamedOperand]) -> None:
        self.scope, self.node = scope, node
        tensors = [tensor for tensor in node.setup.inputs.values() if tensor]
        if varying and any(tensor.dtype not in REALS for tensor in tensors):
            raise NotCompiled("it is quantised, and its weights are not constant")
        halves = [t for t in tensors if t.dtype is DType.FLOAT16]
        if halves and not scope.target.has_fma:
            raise NotCompiled("the processor cannot convert float16")

    def values(self, slots: Sequence[NamedOperand]) -> Operands:
        """The node's operands, with values only in these slots."""
        chosen = {slot.position: slot.tensor.value for slot in slots}
        return [chosen.get(position) for position in range(len(self.node.inputs))]

    def read(self, slot: NamedOperand) -> Address:
        return self.scope.read(self.node.inputs[slot.position])

    def size(self, slot: NamedOperand) -> int:
        return self.scope.size(self.node.inputs[slot.position])

    def require_state(self, slot: NamedOperand, size: int) -> None:
        if self.size(slot) != size:
            raise NotCompiled(f"{slot.name} does not fit the batch")

    def joined(self, slots: Sequence[NamedOperand]) -> Address:
        """End to end in 32 bits: int32 if the node's input is an integer, and otherwise float32."""
        slots = tuple(slots)
        if all(slot.tensor.is_constant for slot in slots):
            return self.scope.table(self._joined_constants(slots))
        if len(slots) == 1 and slots[0].tensor.dtype is DType.FLOAT32:
            return self.read(slots[0])
        place = whole = Address.temporary(4 * sum(map(self.size, slots)))
        for slot in slots:
            size, kernel = self.size(slot), Widen(Type.of(slot.tensor.dtype), F32)
            self.scope.call(kernel, items=size, work=size, source=self.read(slot), target=place)
            place += 4 * size
        return whole

    def _joined_constants(self, slots: Sequence[NamedOperand]) -> Array:
        input, constants = self.node.setup.inputs["input"], self.values(slots)
        if input and input.dtype in REALS:
            return np.concatenate([slot.real(constants).ravel() for slot in slots])
        return np.concatenate([slot.of(constants).ravel() for slot in slots], dtype="i4")

    def multiply(self, dense: StackedDense, input: NamedOperand) -> Address:
        """The product for all of the input's rows at once, in 32 bits."""
        channels, depth = dense.shape
        rows, is_real = self.size(input) // depth, input.tensor.dtype in REALS
        factor = self._factor(dense, self._tile(dense))
        source = self.joined([input]) if is_real else self.read(input)
        output = Address.temporary(4 * rows * channels)
        multiply_rows(self.scope, dense.arithmetic, factor, source, rows, depth, output)
        return output

    def narrow(
        self, name: str, dense: StackedDense, batch: int
    ) -> tuple[NarrowProduct, dict[str, Argument]]:
        """The product for a few rows at a time, and its arguments."""
        target, arithmetic = self.scope.target, dense.arithmetic
        tile = self._tile(dense)
        # Even one row needs several independent sums to keep the multipliers busy.
        rows, vectors = target.registers // 8, 4
        if tile.dot is Dot.FLOATS and target.registers < 32 and target.has_fma:
            rows, vectors = 4, 3  # Without fused multiply-adds, that would spill.
        elif isinstance(dense, Abreast) and target.vector_bytes == 64:
            rows, vectors = 8, 3  # So wide a panel overflows the nearest cache: read it once.
        vectors = min(vectors, -(-dense.shape[0] // target.lanes))
        tile = replace(tile, rows=rows, vectors=vectors, lanes=target.lanes)
        if batch == 1:
            stored = dense.weights[0].tensor
            tile = packing.tile_for_one_row(target, arithmetic, stored, dense.shape[0]) or tile
        factor, element, quantize = self._factor(dense, tile), tile.dot.activation(target), None
        if isinstance(arithmetic, DynamicRangeArithmetic):
            element, quantize = F32, QuantizeRows(arithmetic.asymmetric, element)
        elif tile.dot is Dot.BYTES:
            element = packing.stored_activation(arithmetic)
        limits, last = tuple(factor.arguments), (factor.channels - 1) % tile.width // tile.lanes + 1
        product = NarrowProduct(name, tile, last, factor.epilogue, limits, element, quantize)
        return product, product.arguments(factor)

    def triangles(self, dense: StackedDense) -> tuple[Triangles, dict[str, Argument]]:
        product = Triangles.of(self.scope.target, len(dense.weights))

        def pack() -> Array:
            self.scope.check_memory(6 * dense.size, "the size of the packed weights")
            packed = product.pack(dense.matrix(self.values(dense.weights)))
            _release(dense, partial(product.unpack, packed, dense.shape[1]))
            return packed

        return product, {"recurrent_weights": Address.of(dense.layout(product, pack))}

    def _tile(self, dense: StackedDense) -> Tile:
        return packing.choose_tile(self.scope.target, dense.arithmetic, dense.shape[0], False)

    def _factor(self, dense: StackedDense, tile: Tile) -> Factor:
        if all(slot.tensor.is_constant for slot in (*dense.weights, *dense.biases)):
            target, arithmetic = self.scope.target, dense.arithmetic
            key = packing.packing_key(target, arithmetic), tile
            panels = dense.layout(key, lambda: self._pack(dense, tile))
            bias = dense.bias(self.values(dense.biases))
            return Factor.of(packing.with_columns(target, arithmetic, panels, bias))
        matrices = RunTimeMatrices(self.joined(dense.weights), F32, *dense.shape)
        offsets = self.joined(dense.biases) if dense.biases else None
        return pack_each_run(self.scope, dense.arithmetic, tile, matrices, offsets)

    def _pack(self, dense: StackedDense, tile: Tile) -> packing.Panels:
        channels, depth = dense.shape
        size = 4 * tile.panels(channels) * tile.width * tile.steps(depth)
        self.scope.check_memory(size, "the size of the packed weights")
        weights = dense.matrix(self.values(dense.weights))[:, None]
        panels = packing.pack(self.scope.target, dense.arithmetic, weights, 1, tile)
        _release(dense, panels.unpacked)
        return panels


def _release(dense: StackedDense, recover: Callable[[], Array]) -> None:
    """`recover` gives the whole matrix, whose parts fill its left side and then any right one."""
    channels, depth = dense.shape
    for number, slot in enumerate(dense.weights):
        units, width = slot.tensor.shape
        is_right, row = divmod(number * units, channels)
        column = is_right * (depth - width)
        place = np.s_[row : row + units, ..., column : column + width]
        slot.tensor.release(partial(_part, recover, place))


def _part(recover: Callable[[], Array], place: tuple[slice, EllipsisType, slice]) -> Array:
    return recover()[place]
