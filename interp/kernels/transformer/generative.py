"""The `odml` operators that converters of language models write with no decomposition."""

from math import isfinite, prod

import numpy as np

from interp.errors import BrokenModelError, InputError
from interp.formats.tflite.flexbuffer import read_options
from interp.graph import Array, DType, Shape, Tensor
from interp.kernels.reductions.softmax import Softmax
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Effort, Step

_REAL = {DType.FLOAT32}
_OPTIONS = ("scale", "logit_cap")


def _listed(*operands: Array | None) -> str:
    return ", ".join(str(list(operand.shape)) for operand in operands if operand is not None)


class ScaledAttention(Step):
    """Operands are [batch, token, head, depth]. Neighbouring heads may share keys and values."""

    scale: float | None  # By default, one over the root of the depth.
    cap: float | None

    def shape(self, queries: Array, keys: Array, values: Array, mask: Array | None = None) -> Shape:
        if queries.ndim == keys.ndim == 4 and keys.shape == values.shape and keys.size:
            (batch, rows, heads, depth), (_, length, groups, _) = queries.shape, keys.shape
            own = (length,) if mask is None else mask.shape
            pairs = zip(own[::-1], (length, rows, heads, batch), strict=False)
            fits = own[-1:] == (length,) and len(own) <= 4 and all(a in (1, b) for a, b in pairs)
            if fits and heads % groups == 0 and keys.shape[::3] == (batch, depth):
                return queries.shape
        shapes = _listed(queries, keys, values, mask)
        raise InputError(f"{shapes} are not the queries, keys, values and mask of one attention")

    def factor(self, depth: int) -> float:
        return depth**-0.5 if self.scale is None else self.scale

    def effort(self, queries: Array, keys: Array, *_: Array) -> Effort:
        scores = prod(queries.shape[:3]) * keys.shape[1]  # Of which there are four copies.
        return Effort(2 * scores * queries.shape[3], scratch=16 * scores)

    def run(self, queries: Array, keys: Array, values: Array, mask: Array | None = None) -> Array:
        (batch, rows, heads, depth), (_, length, groups, _) = queries.shape, keys.shape
        grouped = batch, groups, heads // groups * rows
        scaled = (queries * self.factor(depth)).swapaxes(1, 2).reshape(*grouped, depth)
        scores = (scaled @ keys.transpose(0, 2, 3, 1)).reshape(batch, heads, rows, length)
        if self.cap is not None:
            scores = np.tanh(scores / self.cap) * self.cap
        weights = Softmax(1.0).rows(scores if mask is None else scores + mask)
        mixed = weights.reshape(*grouped, length) @ values.swapaxes(1, 2)
        return np.asarray(mixed).reshape(batch, heads, rows, depth).swapaxes(1, 2)


@operator(
    "odml.scaled_dot_product_attention",
    *(Operand(name, _REAL) for name in ("queries", "keys", "values")),
    Operand("mask", _REAL, optional=True),
    gives=_REAL,
    custom=True,
)
def scaled_attention(setup: Setup, *_: Tensor | None) -> Step:
    options = read_options(setup.node.custom_options)
    # XNNPACK takes an option of any other type to be absent.
    scale, cap = (v if isinstance(v, float) else None for v in map(options.get, _OPTIONS))
    if cap == 0 or not isfinite((scale or 0) + (cap or 0)):
        raise BrokenModelError(f"its {scale=} and {cap=} must be finite, and the cap not 0")
    return ScaledAttention(scale, cap)


@operator(
    "odml.update_external_kv_cache",
    *(Operand(name, _REAL) for name in ("keys", "values")),
    Operand("positions", {DType.INT32}),
    *(Operand(name, _REAL) for name in ("new_keys", "new_values")),
    gives=_REAL,
    outputs=2,
    custom=True,
)
class CacheUpdate(Step):
    """Writes each token at its position, until the positions fall: those after are padding."""

    only_moves = True

    def shape(self, keys: Array, values: Array, positions: Array, *new: Array) -> list[Shape]:
        wanted = 1, *positions.shape, *keys.shape[2:]
        is_cache = keys.ndim == len(wanted) == 4 and len(keys) == 1 and keys.shape == values.shape
        if not is_cache or any(tokens.shape != wanted for tokens in new):
            shapes = _listed(keys, values, positions, *new)
            raise InputError(f"{shapes} are not two caches, positions, and the tokens for them")
        return [keys.shape, values.shape]

    def run(self, keys: Array, values: Array, positions: Array, *new: Array) -> list[Array]:
        caches = [keys.copy(), values.copy()]
        for token, position in enumerate(positions):
            if token and position < positions[token - 1]:
                break
            if not 0 <= position < keys.shape[1]:
                raise InputError(f"position {position} is outside a cache of {keys.shape[1]}")
            for cache, tokens in zip(caches, new, strict=True):
                cache[0, position] = tokens[0, token]
        return caches
