"""Linear algebra: each matrix is the last two axes."""

from collections.abc import Callable
from math import prod
from typing import Any, Literal, TypeAlias

import numpy as np

from interp.errors import InputError
from interp.graph import Array, Shape
from interp.kernels.movement.base import integers
from interp.kernels.select_tf.declaring import (
    PYTHON_STEP,
    Data,
    Indices,
    Inexact,
    LikeOutput,
    Numbers,
    Outcome,
    Reals,
    Sizes,
    number,
    select_tf,
)

Alignment: TypeAlias = Literal["LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"]


def _sides(matrix: Array, square: bool = False) -> tuple[Shape, int, int]:
    if matrix.ndim < 2 or (square and matrix.shape[-1] != matrix.shape[-2]):
        kind = "square matrices" if square else "matrices"
        raise InputError(f"an operand has shape {list(matrix.shape)}, but must hold {kind}")
    return matrix.shape[:-2], matrix.shape[-2], matrix.shape[-1]


def _adjoint(matrix: Array, wanted: bool = True) -> Array:
    return matrix.swapaxes(-1, -2).conj() if wanted else matrix


def _factored(
    matrix: Array, shapes: Any, function: Callable[[Array], Any], side: int = 0
) -> Outcome:
    """The cost of a factorisation, which is done in double precision."""
    batch, rows, columns = _sides(matrix)
    area = max(rows, columns, side) ** 2 if side else rows * columns

    def compute() -> Any:
        try:
            return function(matrix.astype(np.result_type(matrix, np.float64)))
        except np.linalg.LinAlgError as error:
            raise InputError(f"the matrix cannot be factored: {str(error).lower()}") from None

    work = prod(batch) * (PYTHON_STEP + area * (500 + 30 * min(rows, columns)))
    return Outcome(shapes, compute, work, 96 * prod(batch) * area)


def _finite(matrix: Array) -> Array:
    if not np.isfinite(matrix).all():  # LAPACK might iterate without end.
        raise InputError("the matrix holds a NaN or an infinity")
    return matrix


@select_tf("MatrixDeterminant")
def determinant(input: Inexact) -> Outcome:
    return _factored(input, _sides(input, square=True)[0], np.linalg.det)


@select_tf("LogMatrixDeterminant")
def log_determinant(input: Inexact) -> Outcome:
    return _factored(input, [_sides(input, square=True)[0]] * 2, lambda a: [*np.linalg.slogdet(a)])


@select_tf("MatrixInverse")
def inverse(input: Inexact, *, adjoint: bool = False) -> Outcome:
    _sides(input, square=True)
    return _factored(input, input.shape, lambda a: np.linalg.inv(_adjoint(a, adjoint)))


@select_tf("Cholesky")
def cholesky(input: Inexact) -> Outcome:
    _sides(input, square=True)
    return _factored(input, input.shape, np.linalg.cholesky)


def _solution(matrix: Array, rhs: Array, prepared: Callable[[Array], Array]) -> Outcome:
    batch = np.broadcast_shapes(_sides(matrix, square=True)[0], _sides(rhs)[0])
    matrices = np.broadcast_to(matrix, (*batch, *matrix.shape[-2:]))
    shape = (*batch, *rhs.shape[-2:])

    def solve(a: Array) -> Array:
        return np.linalg.solve(prepared(a), np.broadcast_to(rhs, shape))

    return _factored(matrices, shape, solve, int((shape[-1] * shape[-2]) ** 0.5))


@select_tf("MatrixSolve")
def solve(matrix: Inexact, rhs: Inexact, *, adjoint: bool = False) -> Outcome:
    return _solution(matrix, rhs, lambda a: _adjoint(a, adjoint))


@select_tf("MatrixTriangularSolve")
def triangular_solve(
    matrix: Inexact, rhs: Inexact, *, lower: bool = True, adjoint: bool = False
) -> Outcome:
    return _solution(matrix, rhs, lambda a: _adjoint(np.tril(a) if lower else np.triu(a), adjoint))


@select_tf("Qr")
def qr(input: Inexact, *, full_matrices: bool = False) -> Outcome:
    batch, rows, columns = _sides(input)
    inner = rows if full_matrices else min(rows, columns)
    mode: Any = "complete" if full_matrices else "reduced"
    shapes = [(*batch, rows, inner), (*batch, inner, columns)]
    return _factored(input, shapes, lambda a: [*np.linalg.qr(a, mode)], rows * full_matrices)


@select_tf("Svd")
def svd(input: Inexact, *, compute_uv: bool = True, full_matrices: bool = False) -> Outcome:
    batch, rows, columns = _sides(input)
    rank = min(rows, columns)
    bases = [(*batch, side, side if full_matrices else rank) for side in (rows, columns)]

    def factors(a: Array) -> list[Array]:
        u, s, v = np.linalg.svd(_finite(a), full_matrices)
        return [s, u, _adjoint(v)] if compute_uv else [s, np.zeros(0), np.zeros(0)]

    shapes = [(*batch, rank), *(bases if compute_uv else [(0,), (0,)])]
    return _factored(input, shapes, factors, rows * full_matrices)


@select_tf("SelfAdjointEigV2")
def eigen(input: Inexact, *, compute_v: bool = True) -> Outcome:
    def factors(a: Array) -> list[Array]:
        values, vectors = np.linalg.eigh(_finite(a))
        return [values, vectors if compute_v else np.zeros(0)]

    _sides(input, square=True)
    return _factored(input, [input.shape[:-1], input.shape if compute_v else (0,)], factors)


@select_tf("BatchMatMul BatchMatMulV2 BatchMatMulV3")
def product(x: Numbers, y: Numbers, *, adj_x: bool = False, adj_y: bool = False) -> Outcome:
    batch = np.broadcast_shapes(_sides(x)[0], _sides(y)[0])
    shape = (*batch, x.shape[-2 + adj_x], y.shape[-1 - adj_y])
    work = 30 * prod(shape) * x.shape[-1 - adj_x]  # Integers do not go through BLAS.
    is_whole = x.dtype.kind in "iu" and y.dtype.kind in "iu"
    wide = np.int64 if is_whole else None  # The output may be the wider type.

    def compute() -> Any:
        return np.matmul(_adjoint(x, adj_x), _adjoint(y, adj_y), dtype=wide, casting="unsafe")

    return Outcome(shape, compute, work)


@select_tf("MatMul")
def matrix_product(
    a: Numbers, b: Numbers, *, transpose_a: bool = False, transpose_b: bool = False
) -> Outcome:
    return product(a.T if transpose_a else a, b.T if transpose_b else b)


@select_tf("Einsum")
def einsum(first: Numbers, *others: Numbers, equation: str) -> Outcome:
    operands = first, *others
    given, result = equation.split("->")
    sizes: dict[str, int] = {}
    batches = []
    for term, operand in zip(given.split(","), operands, strict=True):
        head, _, tail = term.partition("...")
        end = operand.ndim - len(tail)
        sizes |= zip(head + tail, operand.shape[: len(head)] + operand.shape[end:], strict=True)
        batches.append(operand.shape[len(head) : end])
    if len(operands) > 2:
        raise InputError(f"it has {len(operands)} operands, but takes one or two")
    batch = np.broadcast_shapes(*batches)
    head, dots, tail = result.partition("...")
    shape = (*map(sizes.__getitem__, head), *batch * bool(dots), *map(sizes.__getitem__, tail))
    work = 20 * prod(batch) * prod(sizes.values())
    scratch = 32 * sum(operand.size for operand in operands)
    return Outcome(shape, lambda: np.einsum(equation, *operands, optimize=True), work, scratch)


@select_tf("Cross")
def cross(a: Reals, b: Reals) -> Outcome:
    if a.shape != b.shape or a.shape[-1:] != (3,):
        raise InputError(f"{list(a.shape)} and {list(b.shape)} must be one shape that ends in 3")
    return Outcome(a.shape, lambda: np.cross(a, b))


@select_tf("ConjugateTranspose")
def conjugate_transpose(x: Numbers, perm: Sizes) -> Outcome:
    view = x.transpose(integers("perm", perm))
    return Outcome(view.shape, view.conj)


@select_tf("MatrixBandPart")
def band_part(input: Data, num_lower: Indices, num_upper: Indices) -> Outcome:
    _, rows, columns = _sides(input)

    def compute() -> Array:
        below, above = number("num_lower", num_lower), number("num_upper", num_upper)
        offset = np.arange(columns) - np.arange(rows)[:, None]
        inside = ((below < 0) | (-offset <= below)) & ((above < 0) | (offset <= above))
        return np.where(inside, input, np.zeros((), input.dtype))

    return Outcome(input.shape, compute, scratch=16 * (rows + 1) * (columns + 1))


@select_tf("Diag")
def diagonal_tensor(diagonal: Numbers) -> Outcome:
    shape = diagonal.shape * 2
    return Outcome(shape, lambda: np.diag(diagonal.ravel()).reshape(shape))


@select_tf("DiagPart")
def tensor_diagonal(input: Numbers) -> Outcome:
    half = input.shape[: input.ndim // 2]
    return Outcome(half, lambda: input.reshape(prod(half), prod(half)).diagonal().reshape(half))


class _Band:
    """The diagonals from k[0] to k[-1] of a matrix, packed as rows with the highest first."""

    def __init__(self, rows: int, columns: int, k: Array, align: str) -> None:
        bounds = integers("k", k.reshape(-1))
        self.low, self.high = bounds[0], bounds[-1]
        if not min(-rows, -1) < self.low <= self.high < max(columns, 1):
            raise InputError(f"k is {list(bounds)[:3]}, outside a matrix of {rows} by {columns}")
        self.rows, self.columns, self.align = rows, columns, align.split("_")
        self.width = min(rows + min(self.high, 0), columns - max(self.low, 0))
        count = self.high - self.low + 1
        self.shape = (self.width,) if count == 1 else (count, self.width)
        self.scratch = 64 * (rows + 1) * (columns + 1)

    def places(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """Where each element of the band is in the matrix, and where in the packed rows."""
        offsets = np.arange(self.columns) - np.arange(self.rows)[:, None]
        row, column = np.nonzero((self.low <= offsets) & (offsets <= self.high))
        offset = column - row
        length = np.minimum(self.rows + np.minimum(offset, 0), self.columns - np.maximum(offset, 0))
        to_right = np.where(offset >= 0, *(side == "RIGHT" for side in self.align))
        within = np.minimum(row, column) + to_right * (self.width - length)
        return (..., row, column), (..., *(self.high - offset, within)[-len(self.shape) :])


@select_tf("MatrixDiagPartV2 MatrixDiagPartV3")
def diagonals_of(
    input: LikeOutput, k: Sizes, padding_value: LikeOutput, *, align: Alignment = "LEFT_LEFT"
) -> Outcome:
    batch, rows, columns = _sides(input)
    band = _Band(rows, columns, k, align)

    def compute() -> Array:
        packed, (in_matrix, in_rows) = np.full(batch + band.shape, padding_value), band.places()
        packed[in_rows] = input[in_matrix]
        return packed

    return Outcome(batch + band.shape, compute, scratch=band.scratch)


@select_tf("MatrixDiagPart")
def main_diagonal(input: Data) -> Outcome:
    view = input.diagonal(0, -2, -1)
    return Outcome(view.shape, view.copy)


@select_tf("MatrixSetDiagV2 MatrixSetDiagV3")
def set_diagonals(
    input: LikeOutput, diagonal: LikeOutput, k: Sizes, *, align: Alignment = "LEFT_LEFT"
) -> Outcome:
    batch, rows, columns = _sides(input)
    band = _Band(rows, columns, k, align)
    if diagonal.shape != batch + band.shape:
        raise InputError(f"diagonal is {list(diagonal.shape)}, not {list(batch + band.shape)}")

    def compute() -> Array:
        matrix, (in_matrix, in_rows) = input.copy(), band.places()
        matrix[in_matrix] = diagonal[in_rows]
        return matrix

    return Outcome(input.shape, compute, scratch=band.scratch)


@select_tf("MatrixDiagV2 MatrixDiagV3")
def from_diagonals(
    diagonal: LikeOutput,
    k: Sizes,
    num_rows: Sizes,
    num_cols: Sizes,
    padding_value: LikeOutput,
    *,
    align: Alignment = "LEFT_LEFT",
) -> Outcome:
    low, high = int(k.flat[0]), int(k.flat[-1])
    least = diagonal.shape[-1] - min(high, 0), diagonal.shape[-1] + max(low, 0)
    stated = number("num_rows", num_rows), number("num_cols", num_cols)
    if stated == (-1, -1):
        stated = max(least), max(least)
    sides = (fewest if size == -1 else size for size, fewest in zip(stated, least, strict=True))
    batch = diagonal.shape[: -1 - (low != high)]
    return set_diagonals(np.broadcast_to(padding_value, (*batch, *sides)), diagonal, k, align=align)
