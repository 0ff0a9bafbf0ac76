"""Lowerings: a package for each family of steps. A module is imported when a model needs it."""

import pkgutil
from functools import cache
from importlib import import_module
from pathlib import Path

INDEX = Path(__file__).with_name("index.txt")
"""Each class of step and its lowering's module. Written by tools/generate_schema.py."""


@cache
def import_lowerings(step: type) -> None:
    """Importing a module registers its lowerings."""
    names = {base.__name__ for base in step.__mro__}
    modules = [module for name, module in _index() if name in names]
    for module in modules:
        import_module(f"{__name__}.{module}")
    if not modules:  # A new lowering works before the index lists it.
        import_every_lowering()


@cache
def import_every_lowering() -> None:
    for module in pkgutil.walk_packages(__path__, f"{__name__}."):
        import_module(module.name)


@cache
def _index() -> list[list[str]]:
    return [line.split() for line in INDEX.read_text().splitlines()]
