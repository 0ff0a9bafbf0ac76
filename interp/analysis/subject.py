"""The model that an analysis is about, with the user's choices of how to run it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

from interp.analysis.running import Frame, ModelFile, Runner, display_name, open_source
from interp.arithmetic.profiles import Profile
from interp.formats.loading import Source
from interp.graph import Array, Model, Subgraph
from interp.graph.interface import Interface, interface_of
from interp.interpreter import Interpreter
from interp.interpreter.options import BackendChoice, thread_count
from interp.limits import Limits
from interp.plan.preparing import Settings
from interp.plan.program import Program
from interp.runtime.session import Session

Analysable: TypeAlias = ModelFile | Interpreter
Operators: TypeAlias = Mapping[str, Callable[..., Any]]


@dataclass(frozen=True)
class Choices:
    profile: Profile = field(default_factory=Profile)
    limits: Limits = field(default_factory=Limits)
    stream: bool | None = None
    backend: str = "auto"
    threads: int = 1

    def __post_init__(self) -> None:
        BackendChoice(self.backend, self.threads)  # It checks them.


@dataclass(frozen=True)
class Subject:
    model: Model
    source: Source | None  # None for an open interpreter, which does not keep its file.
    signature: str | None
    options: Choices
    operators: Operators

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
    def arithmetic(self) -> str | None:
        """The profile that was named, if one was."""
        profile = self.options.profile
        return profile.runtime.value if profile.on_fault else None

    def choosing(self, **options: Any) -> Subject:
        return replace(self, options=replace(self.options, **options))

    def with_graph(self, graph: Subgraph) -> Subject:
        graphs = list(self.model.subgraphs)
        graphs[self.interface.subgraph] = graph
        return replace(self, model=replace(self.model, subgraphs=tuple(graphs)))

    def runner(self) -> Runner:
        """Runs it on the NumPy kernels, showing every value."""
        options, subgraph = self.options, self.interface.subgraph
        return Runner(
            self.model, options.profile, options.limits, subgraph, self.operators, options.stream
        )

    def on_backend(self) -> Callable[[Sequence[Array], bool], Frame]:
        """Runs it as `Interpreter.run` does: from inputs, and whether to reset, to outputs."""
        options = self.options
        program = Program(self.model, Settings(options.profile, options.limits, self.operators))
        session = Session(program, BackendChoice(options.backend, options.threads).make)
        bindings = session.bindings[self.interface.subgraph]

        def run(inputs: Sequence[Array], is_first: bool) -> Frame:
            values = dict(zip(self.graph.inputs, inputs, strict=True))
            stream = False if is_first else self.options.stream
            outputs = session.run(bindings, values, self.interface.outputs, stream)
            return {index: outputs[name] for name, index in self.interface.outputs.items()}

        return run


def open_subject(
    model: Analysable,
    *,
    signature: str | None = None,
    arithmetic: str | None = None,
    stream: bool | None = None,
    limits: Limits | None = None,
    operators: Operators | None = None,
    backend: str | None = None,
    threads: int | None = None,
) -> Subject:
    """An interpreter lends its operators and whatever is not chosen here, and is left as it is."""
    if isinstance(model, Interpreter):
        program, engine = model.session.program, model.engine
        settings = program.settings
        lent = Choices(
            settings.profile, settings.limits, model.stream, engine.backend, engine.threads
        )
        subject = Subject(program.model, None, signature, lent, settings.functions)
    else:
        source = open_source(model)
        subject = Subject(source.parse(), source, signature, Choices(), {})
    chosen = {
        "profile": None if arithmetic is None else Profile.named(arithmetic),
        "stream": stream,
        "limits": limits,
        "backend": backend,
        "threads": None if threads is None else thread_count(threads),
    }
    subject = subject.choosing(**{k: value for k, value in chosen.items() if value is not None})
    return replace(subject, operators={**subject.operators, **(operators or {})})
