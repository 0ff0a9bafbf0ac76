"""`gated_delta_update`: the recurrence of a Gated DeltaNet (Yang, Kautz and Hatamizadeh, 2024)."""

import numpy as np

from interp.errors import InputError
from interp.graph import Array, DType, Shape
from interp.kernels.checks import require_rank, require_shape
from interp.kernels.registry import Operand, operator
from interp.kernels.step import Effort, Step

_OPERANDS = ("queries", "keys", "values", "rates", "log_decays", "memory")


@operator(
    "gated_delta_update",
    *(Operand(name, {DType.FLOAT32}) for name in _OPERANDS),
    gives={DType.FLOAT32},
    outputs=2,
    custom=True,
)
class GatedDeltaRule(Step):
    """Each head's memory is a matrix from keys to values. It fades, and learns each token's pair.

    Operands start with [batch, head, token]. Neighbouring heads may share queries and keys.
    The option `mode` chooses only among ways to compute the same.
    """

    def shape(self, queries: Array, keys: Array, values: Array, *others: Array) -> list[Shape]:
        require_rank("keys", keys, 4)
        require_rank("values", values, 4)
        (batch, heads, tokens, width), (_, groups, _, depth) = values.shape, keys.shape
        if not groups or heads % groups:
            raise InputError(f"{heads} heads cannot share the keys of {groups}")
        by_key, by_token = (batch, groups, tokens, depth), (batch, heads, tokens)
        wanted = by_key, by_key, values.shape, by_token, by_token, (batch, heads, depth, width)
        given = queries, keys, values, *others
        for name, operand, shape in zip(_OPERANDS, given, wanted, strict=True):
            require_shape(name, operand, *shape)
        return [values.shape, wanted[-1]]

    def effort(self, queries: Array, keys: Array, values: Array, *_: Array) -> Effort:
        turns = 50_000 * values.shape[2]  # A turn of the loop takes so long, however small.
        return Effort(3 * values.size * keys.shape[-1], turns)

    def run(
        self,
        queries: Array,
        keys: Array,
        values: Array,
        rates: Array,
        log_decays: Array,
        memory: Array,
    ) -> list[Array]:
        queries, keys = (x.repeat(values.shape[1] // x.shape[1], axis=1) for x in (queries, keys))
        output = np.empty_like(values)
        for token in range(values.shape[2]):
            now = np.s_[:, :, token : token + 1]
            faded = memory * np.exp(log_decays[now])[..., None]
            correction = (values[now] - keys[now] @ faded) * rates[now][..., None]
            memory = faded + keys[now].swapaxes(2, 3) * correction
            output[now] = queries[now] @ memory
        return [output, memory]
