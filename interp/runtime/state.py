"""All that a model remembers between invokes, and the one rule for when it forgets."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np

from interp.errors import InputError
from interp.graph import Array, DType, Shape, Tensor
from interp.graph.memory import aligned_copy, allocate

Key = tuple[int, int]  # A variable tensor: its subgraph, and its index there.


def initial_value(tensor: Tensor, shape: Shape) -> Array:
    """What a tensor holds before anything sets it: its own data if it has any, or else zero."""
    if tensor.dtype.numpy.hasobject:
        return clear(np.empty(shape, object), tensor)
    value = allocate(shape, tensor.dtype.numpy)
    return clear(value, tensor) if tensor.is_constant or tensor.is_variable else value


def clear(value: Array, tensor: Tensor) -> Array:
    if tensor.is_constant and tensor.shape == value.shape:
        value[...] = tensor.value
    elif tensor.is_variable and tensor.dtype is DType.INT8 and tensor.quantization:
        value[...] = tensor.quantization.zero_points.astype(np.int8).flat[0]
    else:
        value.fill({DType.STRING: b""}.get(tensor.dtype) if value.dtype.hasobject else 0)
    return value


class State:
    """One interpreter's state, or a copy of it for `Interpreter.set_state`. It pickles.

    Variable tensors are changed in place for as long as their shapes last.
    """

    def __init__(self) -> None:
        self.variables: dict[Key, Array] = {}
        self.resources: dict[Hashable, Any] = {}  # Resource variables, tables and random streams.
        self.model_digest = ""  # In a copy, whose it is.
        self._first: dict[Key, Tensor] = {}
        self._per_sample: set[Key] = set()  # Last used by a layer that was given a whole sequence.
        self._given: set[Key] = set()  # Set by the user since the last invoke.
        self._restored = False  # Likewise, all at once.
        self._watched: dict[Key, Array] = {}  # Copies of those that the user can write unseen.
        self._left_over: set[Key] = set()  # During a sample: still as the one before left them.
        self._must_carry = False

    def variable(
        self, key: Key, first: Tensor, shape: Shape | None, is_sequence: bool | None = None
    ) -> Array:
        """The tensor's buffer, made afresh if it needs another shape.

        `is_sequence` is given by the node that updates it: see `Step.takes_sequence`.
        """
        value = self.variables.get(key)
        if value is None or shape not in (None, value.shape):
            if value is not None and (self._must_carry or self._restored):
                self._require_unused(value, first, shape or ())
            self._first[key] = first
            value = self.variables[key] = initial_value(
                first, first.shape if shape is None else shape
            )
        elif is_sequence and key in self._left_over:
            clear(value, first)
        if is_sequence is not None:
            self._left_over.discard(key)
            (self._per_sample.add if is_sequence else self._per_sample.discard)(key)
        return value

    @staticmethod
    def _require_unused(value: Array, first: Tensor, shape: Shape) -> None:
        if not np.array_equal(value, initial_value(first, value.shape)):
            raise InputError(
                f"the state {first.name!r} that is to be carried on has shape {list(value.shape)}, "
                f"but these inputs need {list(shape)}; keep the batch size, or call reset_state()"
            )

    @contextmanager
    def sample(self, stream: bool | None) -> Iterator[None]:
        """Around an invoke that `run` makes. What the user has just set is always used.

        Of the rest, True carries everything and False nothing. None carries what the model keeps
        on purpose, so not the state of a layer that is given a whole sequence.
        """
        for key, seen in self._watched.items():
            if key in self.variables and not np.array_equal(seen, self.variables[key], True):
                self._given.add(key)
        left_over = set() if stream or self._restored else self.variables.keys() - self._given
        self._clear(left_over & self._per_sample if stream is None else left_over)
        if stream is False and not self._restored:
            self.resources.clear()
        try:
            self._left_over, self._must_carry = left_over, bool(stream or self._given)
            yield
        finally:
            self._left_over, self._must_carry = set(), False

    def mark_given(self, key: Key) -> None:
        self._given.add(key)

    def watch(self, key: Key) -> None:
        """The user has a view of it, and may write at any time."""
        self._watched.setdefault(key, self.variables[key].copy())

    def begin_invoke(self) -> None:
        self._restored, self._given, self._watched = False, set(), {}

    def follow_resize(self, subgraphs: Collection[int]) -> None:
        """As in the official runtime, a resize clears; but not what was restored for it."""
        if not self._restored:
            self._clear([key for key in self.variables if key[0] in subgraphs])

    def reset_variables(self) -> None:
        self._clear(self.variables)
        self._restored, self._given = False, set()

    def clear_variables(self, keys: Collection[Key]) -> None:
        self._clear([key for key in keys if key in self.variables])

    def _clear(self, keys: Collection[Key]) -> None:
        for key in keys:
            clear(self.variables[key], self._first[key])

    def __setstate__(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved)
        self.variables = {key: aligned_copy(value) for key, value in self.variables.items()}

    def copy(self, model_digest: str, inputs: dict[Key, Array]) -> State:
        """`inputs` are the variable tensors that are also inputs, as old converters wrote them."""
        copied = deepcopy(self)
        copied.model_digest, copied.variables = model_digest, copied.variables | deepcopy(inputs)
        return copied

    def restore(self, saved: State) -> None:
        variables = {}
        for key in saved._first.keys() & saved.variables.keys():
            present, value = self.variables.get(key), saved.variables[key]
            if present is None or present.shape != value.shape:
                variables[key] = aligned_copy(value)
            else:
                present[...] = value
                variables[key] = present
        self._first |= saved._first
        self._clear(self.variables.keys() - variables.keys())
        self.variables |= variables
        self.resources, self._per_sample = deepcopy(saved.resources), set(saved._per_sample)
        self._restored = True
