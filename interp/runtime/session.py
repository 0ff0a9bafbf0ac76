"""One open model: its program, its state, bindings for each subgraph, and the lock on them."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple, Protocol

import numpy as np

from interp.errors import InputError, InterpError
from interp.graph import Array, Shape
from interp.graph.memory import read_only
from interp.plan.nodes import Place, PlanNode
from interp.plan.plan import Plan
from interp.plan.program import Program
from interp.runtime.arguments import checked_shape, checked_value, require_shape
from interp.runtime.bindings import Bindings, Values
from interp.runtime.collector import collector_paused
from interp.runtime.executor import Executor, Hook, Record
from interp.runtime.forking import session_lock
from interp.runtime.intermediates import Intermediates, is_cheap_to_copy
from interp.runtime.state import Key, State, clear
from interp.runtime.views import Views

Run = Callable[[], None]

_HALF_UPDATED = (
    "the invoke stopped part-way, so the model's state may be half-updated; "
    "call reset_state() or set_state() before going on"
)


class Backend(Protocol):
    def bind(
        self, executor: Executor, bindings: Bindings, seconds: Counter[Any] | None = None
    ) -> tuple[Run, bool]:
        """A function that runs the bindings' plan once, adding each node's time to `seconds`.

        With it, whether it can be called again for as long as nothing else happens in between.
        """

    def uncompiled(self, subgraph: int) -> dict[Place, str]:
        """Why nodes of the last plan that was bound for it run on NumPy."""


class _Repeat(NamedTuple):
    """How to do the last invoke again."""

    bindings: Bindings | None
    run: Run
    before: Sequence[tuple[Array, Array]] = ()  # Copies, as (target, source).
    after: Sequence[tuple[Array, Array]] = ()


_NOTHING = _Repeat(None, lambda: None)


class Session:
    """The caller holds `lock`, except around the methods that say that they take it."""

    def __init__(
        self,
        program: Program,
        make_backend: Callable[[], Backend | None] | None = None,
        keep_all: bool = False,
    ) -> None:
        self.model, self.keep_all, self._make_backend = program.model, keep_all, make_backend
        self.state, self.lock, self._views = State(), session_lock(), Views()
        self.bindings = [Bindings(self.model, index) for index in range(len(self.model.subgraphs))]
        self.executor, self.limits = Executor(program, self.state), program.settings.limits
        with self.lock:
            self._use(program)

    @property
    def program(self) -> Program:
        return self.executor.program

    def _use(self, program: Program) -> None:
        self._repeat, self._finished = _NOTHING, dict[Bindings, Intermediates]()
        # For the first subgraph: buffers that can be written or read with nothing more to do.
        self.plain_inputs, self.plain_outputs = Values(), Values()
        for bindings in self.bindings:
            bindings.forget_plan()
        self._backend = self._make_backend() if self._make_backend else None
        self.executor.switch_to(program)

    def register_operator(self, name: str, function: Callable[..., Any]) -> None:
        """Prepare everything afresh with one more operator, and keep the state."""
        settings = self.program.settings
        settings = replace(settings, functions={**settings.functions, name: function})
        settings.operator(name)
        self._use(Program(self.model, settings))

    # Shapes and buffers

    def resize(self, bindings: Bindings, index: int, shape: Shape) -> None:
        if bindings.shapes[index] != shape:
            self._forget(bindings)
            bindings.resize(index, shape)
            self._views.follow(self._buffers())

    def _forget(self, bindings: Bindings) -> None:
        self._repeat, self.plain_inputs, self.plain_outputs = _NOTHING, {}, {}
        self._finished.pop(bindings, None)

    def _buffers(self) -> Iterator[Array]:
        yield from self.state.variables.values()
        for bindings in self.bindings:
            yield from (*bindings.inputs.values(), *bindings.outputs.values())

    def allocate(self, bindings: Bindings) -> Plan:
        """Plan for the present input shapes, and make the buffers."""
        if (plan := bindings.plan) is None:
            self._repeat = _NOTHING
            shapes = [bindings.shapes[index] for index in bindings.graph.inputs]
            with collector_paused():
                plan = self.executor.plan(bindings.subgraph, shapes)
            if bindings.is_resized:
                self.state.follow_resize(self.model.reachable_from(bindings.subgraph))
            self.executor.variables_of(plan)
            bindings.fit(plan, self.executor)
            self._views.follow(self._buffers())
        return plan

    def compile(self, bindings: Bindings) -> None:
        self.allocate(bindings)
        if self._backend and not self.keep_all and self._repeat.bindings is not bindings:
            self._repeat, self.plain_outputs = _NOTHING, {}
            self.executor.begin()
            self._backend.bind(self.executor, bindings)
            self._views.follow(self._buffers())

    def uncompiled(self, bindings: Bindings) -> dict[Place, str]:
        self.compile(bindings)
        if self._backend and not self.keep_all:
            return dict(sorted(self._backend.uncompiled(bindings.subgraph).items()))
        reason = "all tensors are preserved" if self._backend else "the backend is NumPy"
        plans = map(self.executor.prepared, self.model.reachable_from(bindings.subgraph))
        return {node.setup.place: reason for plan in plans for node in plan.nodes}

    # Running

    def invoke(self, bindings: Bindings) -> None:
        last, run, before, after = self._repeat
        if last is not bindings:
            self._invoke_afresh(bindings)
            return
        for target, source in before:
            target[...] = source
        try:
            run()
        except BaseException as error:
            self._stopped(bindings, error)
            raise
        for target, source in after:
            target[...] = source

    def _invoke_afresh(self, bindings: Bindings, seconds: Counter[Any] | None = None) -> None:
        self._forget(bindings)
        executor, plan = self.executor, self.allocate(bindings)
        has_stale_views = self._views.check()
        executor.begin()
        executor.variables_of(plan)
        before, after = bindings.copies()
        inputs, replays = bindings.inputs, not (self.keep_all or bindings.is_borrowed)
        replays = replays and not executor.keeps_state(plan.subgraph)
        copies = replays and (
            is_cheap_to_copy(plan) or any(map(self._views.is_lent, inputs.values()))
        )
        if copies:
            inputs = {index: np.empty_like(value) for index, value in inputs.items()}
            before += [(inputs[index], value) for index, value in bindings.inputs.items()]
        intermediates = Intermediates(plan, dict(inputs) if replays else None, copies)
        if self._backend and not (self.keep_all or executor.hook or executor.record):
            run, repeats = self._backend.bind(executor, bindings, seconds)
        else:
            ran = plan if executor.hook else bindings.updating_in_place(plan)
            run, repeats = partial(self._run_numpy, bindings, ran, intermediates), not executor.hook
        if replays and not copies:
            run = partial(intermediates.around, run)
        self.state.begin_invoke()
        try:
            self._repeat = _Repeat(bindings, run, before, after)
            self.invoke(bindings)
        finally:
            repeat, self._repeat = self._repeat, _NOTHING
            self._views.follow(self._buffers())
            watched = [key for key, v in self.state.variables.items() if self._views.is_lent(v)]
            for key in watched:
                self.state.watch(key)
        if bindings.is_borrowed:
            self._repeat = repeat if repeats and not watched else _NOTHING
            return
        self._finished[bindings] = intermediates
        if repeats and not (watched or has_stale_views):
            self._repeat = repeat
        if bindings is self.bindings[0]:
            self._open_plain_buffers(bindings, plan, copies or not replays, repeats)

    def _open_plain_buffers(
        self, bindings: Bindings, plan: Plan, inputs: bool, outputs: bool
    ) -> None:
        dtypes = {index: plan.dtype(index) for index in plan.inputs} if inputs else {}
        self.plain_inputs = {
            index: bindings.inputs[index]
            for index, dtype in dtypes.items()
            if dtype.bits == 8 * dtype.numpy.itemsize
        }
        if outputs and plan.mutable.isdisjoint(plan.outputs):
            self.plain_outputs = bindings.outputs

    def _run_numpy(self, bindings: Bindings, plan: Plan, intermediates: Intermediates) -> None:
        executor, hook = self.executor, self.executor.hook

        def keep(node: PlanNode, operands: Any, results: Sequence[Array]) -> Sequence[Array]:
            results = (hook and hook(node, operands, results)) or results
            intermediates.keep(executor, node, results)
            return results

        if self.keep_all:
            with executor.hooked(keep, executor.record):
                values = executor.evaluate(plan, bindings.inputs)
        else:
            values = executor.evaluate(plan, bindings.inputs)
        bindings.store(values)

    def _stopped(self, bindings: Bindings, error: BaseException) -> None:
        self._forget(bindings)
        self.executor.begin()  # Its tensors no longer count against the limit.
        if not self.executor.keeps_state(bindings.subgraph):
            return
        if isinstance(error, InterpError):
            error.args = (f"{error}\n  {_HALF_UPDATED}",)
        else:
            warnings.warn(_HALF_UPDATED, RuntimeWarning, stacklevel=5)

    def call(
        self, bindings: Bindings, inputs: Mapping[int, Any], outputs: Mapping[str, int]
    ) -> dict[str, Array]:
        """Take the lock; resize, set, invoke and read, with the official treatment of state."""
        with self.lock:
            self._set_inputs(bindings, inputs)
            self.invoke(bindings)
            return {name: self.read(bindings, index).copy() for name, index in outputs.items()}

    def run(
        self,
        bindings: Bindings,
        inputs: Mapping[int, Any],
        outputs: Mapping[str, int],
        stream: bool | None = None,
    ) -> dict[str, Array]:
        """As `call`, for one sample. `State.sample` has the rule for what carries over to it."""
        with self.lock:
            self._set_inputs(bindings, inputs)
            bindings.forget_resize()
            if stream is False and self.state.resources:
                self._repeat = _NOTHING
            with self.state.sample(stream):
                self.invoke(bindings)
            return {name: self.read(bindings, index).copy() for name, index in outputs.items()}

    def _set_inputs(self, bindings: Bindings, inputs: Mapping[int, Any]) -> None:
        tensors = bindings.graph.tensors
        values = {i: checked_value(tensors[i], value, True) for i, value in inputs.items()}
        shapes = bindings.shapes | {index: value.shape for index, value in values.items()}
        if shapes != bindings.shapes:
            # Planning first means that a refused shape does not cost the model its state.
            ordered = [checked_shape(shapes[index]) for index in bindings.graph.inputs]
            self.executor.plan(bindings.subgraph, ordered)
        self._inputs_change(bindings)
        for index, value in values.items():
            self.resize(bindings, index, value.shape)
            bindings.input(index, self.executor)[...] = value

    def _inputs_change(self, bindings: Bindings) -> None:
        if finished := self._finished.get(bindings):
            finished.inputs_changed()

    @contextmanager
    def hooked(self, hook: Hook, record: Record | None = None) -> Iterator[None]:
        """Meanwhile, run on NumPy with this hook. `record` gets values from inside the nodes."""
        with self.executor.hooked(hook, record):
            self._repeat = _NOTHING
            yield

    def profile(self, bindings: Bindings) -> dict[Place, float]:
        """Invoke once, and give each node's seconds. Fused nodes are charged to one of them."""
        seconds, last = Counter[Any](), perf_counter()

        def time(node: PlanNode, *_: object) -> None:
            nonlocal last
            seconds[node.setup.place] += perf_counter() - last  # type: ignore[assignment]
            last = perf_counter()

        with self.executor.hooked(None if self._backend else time):
            self._invoke_afresh(bindings, seconds)
        return {place: spent for place, spent in seconds.items() if place is not None}

    # Tensors

    def _buffer(self, bindings: Bindings, index: int) -> Array | None:
        """The buffer of an input, a state or a computed output."""
        if index in bindings.shapes:
            return bindings.input(index, self.executor)
        tensor = bindings.graph.tensors[index]
        if tensor.is_constant and not tensor.is_variable:
            return None
        plan = self.allocate(bindings)
        if index in plan.state:
            return self.state.variable((plan.subgraph, index), plan.state[index], None)
        return None if plan.tensors[index].is_constant else bindings.outputs.get(index)

    def shape_of(self, bindings: Bindings, index: int) -> Shape:
        if index in bindings.shapes:
            return bindings.shapes[index]
        kept = self._finished[bindings].kept if bindings in self._finished else {}
        state = self.state.variables.get((bindings.subgraph, index))
        for value in (state, bindings.outputs.get(index), kept.get(index)):
            if value is not None:
                return value.shape
        declared = bindings.graph.tensors[index].shape
        return bindings.plan.shapes.get(index, declared) if bindings.plan else declared

    def read(self, bindings: Bindings, index: int) -> Array:
        """Any tensor's value, never stale. The caller must not change it."""
        if (buffer := self._buffer(bindings, index)) is not None:
            return buffer
        tensor = bindings.graph.tensors[index]
        if tensor.is_constant:
            self.executor.check_memory(tensor.size, f"the size of {tensor}")
            return tensor.value
        plan, name = self.allocate(bindings), f"tensor {index} {tensor.name!r}"
        if (known := plan.value(index)) is not None:
            return known
        if not any(index in node.outputs for node in plan.nodes):
            raise InputError(f"{name} has no value: no node computes it")
        if bindings not in self._finished:
            raise InputError(f"{name} has no value until invoke() has run to its end")
        return self._finished[bindings].find(self.executor, index, name)

    def write(self, bindings: Bindings, index: int, value: Any) -> None:
        tensor = bindings.graph.tensors[index]
        if (buffer := self._buffer(bindings, index)) is None:
            kind = "a constant" if tensor.is_constant else "computed by the model"
            raise InputError(f"Cannot set tensor: tensor {index} {tensor.name!r} is {kind}")
        array = checked_value(tensor, value)
        require_shape(tensor, array, buffer.shape)
        if (key := (bindings.subgraph, index)) in self.state.variables:
            self._repeat = _NOTHING
            self.state.mark_given(key)
        self._inputs_change(bindings)
        buffer[...] = array

    def view(self, bindings: Bindings, index: int) -> Array:
        """Writable for inputs, outputs and state."""
        if (buffer := self._buffer(bindings, index)) is None or buffer.dtype.hasobject:
            return read_only(self.read(bindings, index))
        if (key := (bindings.subgraph, index)) in self.state.variables:
            self._repeat = _NOTHING
            self.state.watch(key)
        elif index in bindings.inputs and index not in self.plain_inputs:
            self._repeat = _NOTHING  # If the view lives on, its input will have to be copied.
            self._inputs_change(bindings)
        return self._views.lend(buffer, bindings.graph.tensors[index].name)

    # State

    def _variable_inputs(self) -> dict[Key, Array]:
        """Old converters list a recurrent layer's state among the graph's inputs."""
        return {
            (bindings.subgraph, index): value
            for bindings in self.bindings
            for index, value in bindings.inputs.items()
            if bindings.graph.tensors[index].is_variable
        }

    def reset_variables(self) -> None:
        self.state.reset_variables()
        for (subgraph, index), value in self._variable_inputs().items():
            clear(value, self.model.subgraphs[subgraph].tensors[index])

    def reset_state(self) -> None:
        self._repeat = _NOTHING
        self.reset_variables()
        self.state.resources.clear()

    def get_state(self) -> State:
        return self.state.copy(self.model.digest, self._variable_inputs())

    def set_state(self, saved: State) -> None:
        if saved.model_digest != self.model.digest:
            raise InputError("this state was saved from another model")
        self.reset_state()
        self.state.restore(saved)
        for (subgraph, index), value in saved.variables.items():
            if index in (bindings := self.bindings[subgraph]).shapes:
                self.resize(bindings, index, value.shape)
                bindings.input(index, self.executor)[...] = value
        self._views.follow(self._buffers())

    def __getstate__(self) -> tuple[Any, ...]:
        with self.lock:
            held = deepcopy((self.state, self.bindings))
        return (self.program, self._make_backend, self.keep_all), *held

    def __setstate__(self, saved: tuple[Any, ...]) -> None:
        Session.__init__(self, *saved[0])
        self.state, self.bindings = saved[1:]
        self.executor = Executor(self.program, self.state)
