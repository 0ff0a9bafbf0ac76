"""Delegates are native plug-ins for the official runtime, so they are refused."""

from collections.abc import Mapping
from typing import Any

from interp.errors import UnsupportedModelError


class DelegateError(UnsupportedModelError, OSError):
    """Also an `OSError`, which programs catch to fall back to the CPU when a library is missing."""


def refuse_delegate(what: str) -> DelegateError:
    return DelegateError(f"cannot use {what}: interp runs on the CPU alone, so leave delegates out")


class Delegate:
    def __init__(self, library: str, options: Mapping[str, Any] | None = None) -> None:
        raise refuse_delegate(f"the delegate {library!r}")


def load_delegate(library: str, options: Mapping[str, Any] | None = None) -> Delegate:
    """Always raises an error that is both a `ValueError` and an `OSError`."""
    return Delegate(library, options)
