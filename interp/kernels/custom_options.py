"""A custom operator's FlexBuffer options, checked as they are taken."""

from collections.abc import Collection
from math import isinf, isnan

from interp.errors import BrokenModelError, UnsupportedModelError
from interp.formats.tflite.flexbuffer import read_options
from interp.kernels.registry import Setup


class CustomOptions:
    """An option with no default is required."""

    def __init__(self, setup: Setup) -> None:
        self._values = read_options(setup.node.custom_options)

    def real(self, name: str, default: float | None = None, finite: bool = True) -> float:
        value = self._values.get(name, default)
        if not isinstance(value, int | float) or isnan(value) or (finite and isinf(value)):
            found = "missing" if value is None else f"{value!r:.40}"
            raise BrokenModelError(f"option {name} is {found}, but must be a number")
        return value

    def integer(self, name: str, default: int | None = None, least: int = 0) -> int:
        value = int(self.real(name, default))
        if not least <= value < 2**31:
            raise BrokenModelError(f"option {name} is {value}, but must be from {least} to 2**31-1")
        return value

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.real(name, default))

    def choice(self, name: str, known: Collection[str], default: str | None = None) -> str:
        value = self._values.get(name, default)
        if not isinstance(value, str) or value not in known:
            listed = ", ".join(known)
            raise UnsupportedModelError(f"option {name} is {value!r:.40}, not one of {listed}")
        return value
