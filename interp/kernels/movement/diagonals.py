"""Operators that write the main diagonal of a batch of matrices."""

import numpy as np

from interp.errors import InputError
from interp.graph import Array, DType, Shape
from interp.kernels.checks import NUMBERS, require_shape
from interp.kernels.registry import Operand, operator
from interp.kernels.step import Step

_INPUT = Operand("input", NUMBERS | {DType.BOOL}, like_output=True)
_DIAGONAL = Operand("diagonal", _INPUT.types, like_output=True)


def _with_diagonal(matrices: Array, diagonal: Array) -> Array:
    if diagonal.size:
        along = np.arange(diagonal.shape[-1])
        matrices[..., along, along] = diagonal
    return matrices


@operator("MATRIX_DIAG", _DIAGONAL)
class MatrixDiag(Step):
    def shape(self, diagonal: Array) -> Shape:
        if diagonal.ndim == 0:
            raise InputError("diagonal is a scalar, but needs at least 1 dimension")
        return (*diagonal.shape, diagonal.shape[-1])

    def run(self, diagonal: Array) -> Array:
        return _with_diagonal(np.zeros(self.shape(diagonal), diagonal.dtype), diagonal)


@operator("MATRIX_SET_DIAG", _INPUT, _DIAGONAL)
class MatrixSetDiag(Step):
    def shape(self, input: Array, diagonal: Array) -> Shape:
        if input.ndim < 2:
            raise InputError(f"input has shape {list(input.shape)}, but needs 2 dimensions or more")
        require_shape("diagonal", diagonal, *input.shape[:-2], min(input.shape[-2:]))
        return input.shape

    def run(self, input: Array, diagonal: Array) -> Array:
        return _with_diagonal(input.copy(), diagonal)
