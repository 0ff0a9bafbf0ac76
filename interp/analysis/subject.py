"""The model that an analysis is about, with the user's choices of how to run it."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

from interp.analysis.running import Frame, ModelFile, Runner, display_name, open_source
from interp.arithmetic.profiles import Profile
from interp.formats.loading import Source
from interp.graph import Array, Model, Subgraph
from interp.graph.interface import Interface, interface_of
from interp.interpreter import Interpreter
from interp.interpreter.constructor import BackendChoice, checked_folder, thread_count
from interp.limits import Limits
from interp.plan.preparing import Settings
from interp.plan.program import Program
from interp.runtime.session import Session

Analysable: TypeAlias = ModelFile | Interpreter
Operators: TypeAlias = Mapping[str, Callable[..., Any]]


@dataclass(frozen=True)
class Subject:
    model: Model
    source: Source | None  # None for an open interpreter, which does not keep its file.
    signature: str | None
    settings: Settings
    engine: BackendChoice
    stream: bool | None

    @cached_property
    def interface(self) -> Interface:
        return interface_of(self.model, self.signature)

    @property
    def graph(self) -> Subgraph:
        return self.model.subgraphs[self.interface.subgraph]

    @property
    def name(self) -> str:
        return display_name(self.source) if self.source else "model"

    @property
    def sha256(self) -> str | None:
        return hashlib.sha256(self.source.content).hexdigest() if self.source else None

    @property
    def limits(self) -> Limits:
        return self.settings.limits

    @property
    def rounding(self) -> str:
        """The profile in use, named or not."""
        return self.settings.profile.runtime.value

    @property
    def arithmetic(self) -> str | None:
        """The profile that was named, if one was."""
        return self.rounding if self.settings.profile.on_fault else None

    def with_engine(self, backend: str | None, threads: int | None) -> Subject:
        backend = self.engine.backend if backend is None else backend
        threads = self.engine.threads if threads is None else thread_count(threads)
        return replace(self, engine=BackendChoice(backend, threads))

    def with_profile(self, profile: Profile) -> Subject:
        return replace(self, settings=replace(self.settings, profile=profile))

    def with_graph(self, graph: Subgraph) -> Subject:
        graphs = list(self.model.subgraphs)
        graphs[self.interface.subgraph] = graph
        return replace(self, model=replace(self.model, subgraphs=tuple(graphs)))

    def runner(self) -> Runner:
        """Runs it on the NumPy kernels, showing every value."""
        return Runner(Program(self.model, self.settings), self.interface.subgraph, self.stream)

    def on_backend(self) -> Callable[[Sequence[Array], bool], Frame]:
        """Runs it as `Interpreter.run` does: from inputs, and whether to reset, to outputs."""
        session = Session(Program(self.model, self.settings), self.engine.make)
        bindings, ports = session.bindings[self.interface.subgraph], self.interface.outputs

        def run(inputs: Sequence[Array], is_first: bool) -> Frame:
            values = dict(zip(self.graph.inputs, inputs, strict=True))
            outputs = session.run(bindings, values, ports, False if is_first else self.stream)
            return {index: outputs[name] for name, index in ports.items()}

        return run


def open_subject(
    model: Analysable,
    *,
    signature: str | None = None,
    arithmetic: str | None = None,
    stream: bool | None = None,
    limits: Limits | None = None,
    operators: Operators | None = None,
    checkpoint_folder: str | os.PathLike[str] | None = None,
) -> Subject:
    """Its keywords are the `choices` that every analysis takes.

    An interpreter lends its operators and whatever is not chosen here, and is left as it is.
    """
    if isinstance(model, Interpreter):
        source, parsed, lent = None, model.session.model, model.session.program.settings
        engine, stream = model.engine, model.stream if stream is None else stream
    else:
        source = open_source(model)
        parsed, lent, engine = source.parse(), Settings(), BackendChoice("auto", 1)
    settings = Settings(
        lent.profile if arithmetic is None else Profile.named(arithmetic),
        limits or lent.limits,
        {**lent.functions, **(operators or {})},
        checked_folder(checkpoint_folder) or lent.checkpoint_folder,
    )
    return Subject(parsed, source, signature, settings, engine, stream)
