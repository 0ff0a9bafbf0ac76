"""Imports a lowering's module, which registers it, when a model needs that."""

import pkgutil
from functools import cache
from importlib import import_module
from pathlib import Path

PACKAGE = "interp.jit.ops"
LOWERING_INDEX = Path(__file__).with_name("ops") / "index.txt"
"""Each class of step and its lowering's module. Written by tools/generate_schema.py."""


@cache
def import_lowerings(step: type) -> None:
    names = {base.__name__ for base in step.__mro__}
    modules = [module for name, module in _index() if name in names]
    for module in modules:
        import_module(f"{PACKAGE}.{module}")
    if not modules:  # A new lowering works before the index lists it.
        import_every_lowering()


@cache
def import_every_lowering() -> None:
    for module in pkgutil.walk_packages([str(LOWERING_INDEX.parent)], f"{PACKAGE}."):
        import_module(module.name)


@cache
def _index() -> list[list[str]]:
    return [line.split() for line in LOWERING_INDEX.read_text().splitlines()]
