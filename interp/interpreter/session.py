"""One open model: its executor, an entry for each subgraph, and the lock that guards them."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

from interp.errors import InputError
from interp.graph import Array, Model
from interp.interpreter.arguments import checked_shape, checked_value
from interp.interpreter.details import Details, tensor_details
from interp.interpreter.options import Options
from interp.interpreter.state import capture, reset_everything, restore
from interp.kernels.user import user_operator
from interp.runtime.entry import Entry, buffer_holding
from interp.runtime.executor import Executor, initial_value
from interp.runtime.plan import placeholder
from interp.runtime.program import Settings

_PICKLE_VERSION = 1


class Session:
    def __init__(
        self, model: Model, options: Options, functions: Mapping[str, Callable[..., Any]]
    ) -> None:
        self.model, self.options, self.functions = model, options, dict(functions)
        self.executor = self._new_executor(functions)
        backend = options.make_backend()
        self.entries = [
            Entry(self.executor, index, backend, options.keep_all)
            for index in range(len(self.model.subgraphs))
        ]
        self.lock = threading.RLock()
        with _registry_lock:
            _open_sessions.add(self)

    def _new_executor(self, functions: Mapping[str, Callable[..., Any]]) -> Executor:
        operators = {name: user_operator(name, function) for name, function in functions.items()}
        return Executor(self.model, Settings(self.options.profile, self.options.limits, operators))

    @cached_property
    def digest(self) -> str:
        return self.model.digest

    def register_operator(self, name: str, function: Callable[..., Any]) -> None:
        """Prepare everything afresh with one more operator, and keep the state."""
        with self.lock:
            old, new = self.executor, self._new_executor({**self.functions, name: function})
            new.state, new.resources, new.observer = old.state, old.resources, old.observer
            self.executor, self.functions[name] = new, function
            backend = self.options.make_backend()
            for entry in self.entries:
                entry.executor, entry.backend = new, backend
                entry.invalidate()

    def details(self, entry: Entry, index: int) -> Details:
        tensor, shape = entry.subgraph.tensors[index], entry.shape_of(index)
        return tensor_details(tensor, index, shape, self.options.compress_zero_points)

    def run(
        self,
        entry: Entry,
        inputs: Mapping[int, Any],
        outputs: Mapping[str, int],
        stream: bool | None = None,
    ) -> dict[str, Array]:
        """Run one sample. `stream` says whether all state carries over to it, or none."""
        with self.lock:
            return self.call(entry, inputs, outputs, partial(self._begin_sample, entry, stream))

    def _begin_sample(self, entry: Entry, stream: bool | None) -> None:
        if entry.restored:
            return
        entry.resized = False
        if stream is False:
            reset_everything(self.executor, self.entries)
        elif stream is None:
            plan = entry.allocate()
            for node in (planned.node for planned in plan.nodes if planned.node.updated):
                tensors = zip(node.inputs, node.setup.inputs.values(), strict=True)
                operands = [
                    t and placeholder(plan.shapes.get(i or 0, t.shape), t.dtype) for i, t in tensors
                ]
                if node.step.takes_sequence(*operands):
                    for index in set(node.updated) & set(plan.program.state):
                        first = plan.program.first_state[index]
                        entry.buffers[index][...] = initial_value(first, plan.shapes[index])

    def call(
        self,
        entry: Entry,
        inputs: Mapping[int, Any],
        outputs: Mapping[str, int],
        begin: Callable[[], None] | None = None,
    ) -> dict[str, Array]:
        """Resize, set, invoke and read, as one step that no other thread can come between."""
        tensors = entry.subgraph.tensors
        values = {i: checked_value(tensors[i], value, True) for i, value in inputs.items()}
        with self.lock:
            shapes = entry.input_shapes | {index: value.shape for index, value in values.items()}
            if shapes != entry.input_shapes:
                # Planning first means that a refused shape does not cost the model its state.
                ordered = [checked_shape(shapes[index]) for index in entry.subgraph.inputs]
                self.executor.plan(entry.index, ordered)
            for index, value in values.items():
                entry.resize(index, value.shape)
                entry.input_buffer(index)[...] = value
            if begin:
                begin()
            entry.invoke()
            return {name: entry.read(index).copy() for name, index in outputs.items()}

    def __getstate__(self) -> tuple[Any, ...]:
        with self.lock:
            entries = [
                (
                    dict(entry.input_shapes),
                    {index: buffer.copy() for index, buffer in entry.buffers.items()},
                    entry.resized,
                    entry.restored,
                )
                for entry in self.entries
            ]
            state = capture(self.executor, self.entries, "")
            return _PICKLE_VERSION, (self.model, self.options, self.functions), entries, state

    def __setstate__(self, saved: tuple[Any, ...]) -> None:
        if saved[0] != _PICKLE_VERSION:
            raise InputError("this Interpreter was pickled by another version of interp")
        _, arguments, entries, state = saved
        Session.__init__(self, *arguments)
        restore(self.executor, self.entries, state)
        for entry, (shapes, buffers, resized, restored) in zip(self.entries, entries, strict=True):
            for index, shape in shapes.items():
                entry.resize(index, shape)
            for index, value in buffers.items():
                if index in shapes:
                    entry.input_buffer(index)[...] = value
                else:
                    entry.buffers[index] = buffer_holding(value)
            entry.resized, entry.restored = resized, restored


# A fork waits for running invokes, so that the child gets whole state and free locks.
_open_sessions: weakref.WeakSet[Session] = weakref.WeakSet()
_registry_lock = threading.RLock()
_held_over_fork: dict[int, list[Session]] = {}


def _before_fork() -> None:
    with _registry_lock:
        sessions = sorted(_open_sessions, key=id)
    held = _held_over_fork[threading.get_ident()] = []
    for session in sessions:
        session.lock.acquire()
        held.append(session)
    _registry_lock.acquire()


def _after_fork() -> None:
    for session in _held_over_fork.pop(threading.get_ident(), ()):
        session.lock.release()
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
