"""Where `unused_rows` has left one token of an attention's result, only its queries are asked.

queries - Attention - GATHER - y      =>      queries - Attention - y
"""

from dataclasses import replace

import numpy as np

from interp.kernels.movement.gathering import Gather
from interp.passes.attention import Attention, Matrices
from interp.passes.strides import Strides
from interp.passes.wiring import Wiring


def drop_unused_queries(wiring: Wiring) -> None:
    for node, step in wiring.having(Attention):
        user = wiring.sole_consumer(step.output.tensor)
        if not (user and isinstance(user.step, Gather)) or user.step.axis or user.step.batch_dims:
            continue
        if (picks := wiring.value(user.inputs[1])) is None:
            continue
        (count, _, width), (result,) = step.output.strides.shape, user.outputs
        size = wiring.size(step.output.tensor) // wiring.shape(step.output.tensor)[0]
        if size % width or wiring.size(result) != count * width:
            continue
        wanted = (picks.reshape(-1, 1).astype(np.int64) * size + np.arange(0, size, width)).ravel()
        places = step.output.starts[:, None] + step.output.strides.offsets(1)
        for row in np.flatnonzero((places == wanted[:, None]).all(axis=0))[:1]:
            masks = tuple(replace(m, entries=_row(m.entries, row)) for m in step.scoring.masks)
            narrowed = replace(
                step,
                queries=_row(step.queries, row),
                output=Matrices(result, Strides.dense((count, 1, width))),
                scoring=replace(step.scoring, masks=masks),
            )
            wiring.fuse([node, user], narrowed, node.inputs, user.outputs)


def _row(matrices: Matrices, row: int) -> Matrices:
    strides = matrices.strides
    start = strides.start + int(strides.offsets(1)[row])
    return Matrices(matrices.tensor, Strides((strides.axes[0], (), strides.axes[2]), start))
