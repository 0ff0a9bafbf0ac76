"""Which nodes of a model another runtime is known to get wrong."""

from contextlib import suppress

from interp.arithmetic.profiles import Fault, Profile, Runtime
from interp.errors import UnsupportedModelError
from interp.graph import Model
from interp.limits import Limits
from interp.plan.preparing import Settings
from interp.plan.program import Planner, Program


def known_faults(model: Model, runtime: str, limits: Limits | None = None) -> list[Fault]:
    """In the file's order. `runtime` is a profile's name. Nothing is run, and nothing warns."""
    found: list[Fault] = []
    settings = Settings(Profile(Runtime(runtime), found.append), limits or Limits(), {})
    planner = Planner(Program(model, settings))
    for index in range(len(model.subgraphs)):
        with suppress(UnsupportedModelError):  # It is raised after every other node is prepared.
            planner.prepared(index)
    return sorted(dict.fromkeys(found), key=lambda fault: (fault.subgraph, fault.node))
