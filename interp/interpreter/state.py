"""All that a model remembers between invokes: copied out, put back, or cleared."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from interp.graph import Array
from interp.runtime.entry import Entry, buffer_holding
from interp.runtime.executor import Executor, initial_value


@dataclass(frozen=True, eq=False, repr=False)
class State:
    """A copy of an interpreter's state, for `Interpreter.set_state`. It is opaque, and pickles."""

    _model_digest: str
    _variables: dict[tuple[int, int], Array]
    _variable_inputs: dict[tuple[int, int], Array]
    _resources: dict[Hashable, Any]


def capture(executor: Executor, entries: Sequence[Entry], model_digest: str) -> State:
    inputs = {(entry.index, i): entry.buffers[i] for entry, i in _variable_inputs(entries)}
    return deepcopy(State(model_digest, executor.state, inputs, executor.resources))


def restore(executor: Executor, entries: Sequence[Entry], state: State) -> None:
    reset_everything(executor, entries)
    for key, value in state._variables.items():
        present = executor.state.get(key)
        if present is not None and present.shape == value.shape:
            present[...] = value  # In place, for views and compiled code.
        else:
            executor.state[key] = buffer_holding(value)
            _invalidate(entries)
    for (subgraph, index), value in state._variable_inputs.items():
        entries[subgraph].resize(index, value.shape)
        entries[subgraph].input_buffer(index)[...] = value
    executor.resources.update(deepcopy(state._resources))
    for entry in entries:
        entry.restored = bool(state._variables or state._resources)
    # What the saved interpreter had not yet made is free to take any shape.
    for key in executor.state.keys() - state._variables.keys():
        del executor.state[key]
        _invalidate(entries)


def reset_variables(executor: Executor, entries: Sequence[Entry]) -> None:
    executor.reset_state(range(len(entries)))
    for entry, index in _variable_inputs(entries):
        buffer = entry.buffers[index]
        buffer[...] = initial_value(entry.subgraph.tensors[index], buffer.shape)
    for entry in entries:
        entry.restored = False


def reset_everything(executor: Executor, entries: Sequence[Entry]) -> None:
    reset_variables(executor, entries)
    executor.resources.clear()


def _invalidate(entries: Sequence[Entry]) -> None:
    for entry in entries:
        entry.invalidate()


def _variable_inputs(entries: Sequence[Entry]) -> Iterator[tuple[Entry, int]]:
    """Old converters list a recurrent layer's state among the graph's inputs."""
    for entry in entries:
        for index in entry.input_shapes:
            if entry.subgraph.tensors[index].is_variable and index in entry.buffers:
                yield entry, index
