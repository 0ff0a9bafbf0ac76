"""Operands by name. A bidirectional LSTM has 56, and most may be absent."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import TypeAlias

import numpy as np

from interp.errors import BrokenModelError, InputError
from interp.frozen import frozen_by_identity
from interp.graph import Array, DType, Tensor
from interp.kernels.checks import require_type
from interp.kernels.registry import Setup

Operands: TypeAlias = Sequence[Array | None]

REALS = frozenset({DType.FLOAT32, DType.FLOAT16})
BYTES = frozenset({DType.INT8, DType.UINT8})


@frozen_by_identity
class NamedOperand:
    """An operand that is present."""

    name: str
    position: int
    tensor: Tensor

    def of(self, operands: Operands) -> Array:
        value = operands[self.position]
        assert value is not None
        return value

    def real(self, operands: Operands) -> Array:
        """In float32. Quantised bytes are signed, even in old files that call them uint8."""
        value = self.of(operands)
        if self.tensor.dtype in BYTES:
            assert self.tensor.quantization
            scales, _ = self.tensor.quantization.spread(value.shape)
            return np.asarray(value.view(np.int8).astype(np.float32) * scales)
        return value.astype(np.float32, copy=False)

    @property
    def scale(self) -> np.float32:
        return positive_scale(self.name, self.tensor)

    @property
    def zero_point(self) -> int:
        return valid_zero_point(self.name, self.tensor, self.tensor.dtype)

    def matrix_shape(self) -> tuple[int, int]:
        if len(self.tensor.shape) != 2 or 0 in self.tensor.shape:
            shape = list(self.tensor.shape)
            raise BrokenModelError(f"{self.name} has shape {shape}, but must be a matrix")
        return self.tensor.shape[0], self.tensor.shape[1]

    def require(self, types: Collection[DType], *shape: int) -> NamedOperand:
        """Check a weight or a bias."""
        require_type(self.name, self.tensor, types)
        if self.tensor.shape != shape:
            found = list(self.tensor.shape)
            raise BrokenModelError(f"{self.name} has shape {found}, but needs {list(shape)}")
        if self.tensor.dtype in BYTES:
            positive_scales(self.name, self.tensor)
        return self

    def require_state(self, types: Collection[DType], width: int) -> NamedOperand:
        """The batch size that the file gave a state does not matter, but its width does."""
        require_type(self.name, self.tensor, types)
        if self.tensor.shape and self.tensor.size % width:
            found = list(self.tensor.shape)
            raise BrokenModelError(f"{self.name} has shape {found}, but needs [batch, {width}]")
        return self

    def state(self, operands: Operands, *shape: int) -> Array:
        """A state's value. The runtime resizes variables, but not one that is a graph input."""
        value = self.of(operands)
        if value.size != np.prod(shape):
            raise InputError(f"{self.name} has shape {list(value.shape)}, but needs {list(shape)}")
        return value.reshape(shape)

    def update(self, operands: Operands, value: Array) -> None:
        state = self.of(operands)
        state[...] = value.reshape(state.shape)


class Slots:
    """A node's operands, or those of one direction, whose names share a prefix."""

    def __init__(self, setup: Setup, prefix: str = "") -> None:
        self._prefix = prefix
        self._present = {
            name: NamedOperand(name, position, tensor)
            for position, (name, tensor) in enumerate(setup.inputs.items())
            if tensor is not None
        }

    def get(self, name: str) -> NamedOperand | None:
        return self._present.get(self._prefix + name)

    def __getitem__(self, name: str) -> NamedOperand:
        return self._present[self._prefix + name]

    def all_or_none(self, names: Iterable[str]) -> list[NamedOperand]:
        found = {self._prefix + name: self.get(name) for name in names}
        present = [slot for slot in found.values() if slot]
        missing = [name for name, slot in found.items() if not slot]
        if present and missing:
            raise BrokenModelError(
                f"it has {present[0].name} but lacks {', '.join(missing)}; give all or none of them"
            )
        return present

    def parameters(self) -> tuple[NamedOperand, ...]:
        """The weights and biases that are not constants, and so could change their shapes."""
        return tuple(
            slot
            for name, slot in self._present.items()
            if not slot.tensor.is_constant and ("weights" in name or "bias" in name)
        )


def positive_scales(name: str, tensor: Tensor) -> Array:
    scales = tensor.quantization.scales if tensor.quantization else np.zeros(0, np.float32)
    if not scales.size or not (np.isfinite(scales) & (scales > 0)).all():
        raise BrokenModelError(f"{name} needs a positive scale, but has {scales[:4].tolist()}")
    return scales


def positive_scale(name: str, tensor: Tensor) -> np.float32:
    """A float32, since the official runtimes combine scales in that type."""
    positive_scales(name, tensor)
    return np.float32(tensor.scale)


def valid_zero_point(name: str, tensor: Tensor, dtype: DType) -> int:
    low, high = dtype.range
    if not low <= tensor.zero_point <= high:
        raise BrokenModelError(f"{name} has zero point {tensor.zero_point}, which is no {dtype}")
    return tensor.zero_point
