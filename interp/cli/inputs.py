"""Turns `FILE | NAME=FILE ...` arguments into a model's inputs."""

from collections.abc import Sequence

import numpy as np

from interp.errors import InputError
from interp.graph import Array, Model


def input_arrays(
    model: Model, arguments: Sequence[str], signature: str | None = None
) -> list[Array]:
    """One array for each input of the subgraph, in its order and type."""
    subgraph = model.subgraphs[model.signatures[signature].subgraph if signature else 0]
    if len(arguments) != len(subgraph.inputs):
        raise InputError(f"the model takes {len(subgraph.inputs)} inputs, not {len(arguments)}")
    return [np.load(argument, allow_pickle=False) for argument in arguments]
