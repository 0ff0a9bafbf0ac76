"""Every error that a model or an input can cause.

The official class raises `ValueError` or `RuntimeError` according to where it notices a fault,
not what the fault is. Each kind here is both, so handlers written for it keep working.
"""

from collections.abc import Iterator
from contextlib import contextmanager


class InterpError(Exception):
    """The base of all errors that `interp` raises on purpose."""

    def add_context(self, where: str, details: str = "") -> None:
        """Say where the error arose, as it passes through a layer that knows."""
        self.args = (f"{where}: {self}{details}",)


class BrokenModelError(InterpError, ValueError, RuntimeError):
    """The file is not a model, or the model contradicts itself."""


class UnsupportedModelError(InterpError, ValueError, RuntimeError):
    """The model may be valid, but needs something that is not available."""


class InputError(InterpError, ValueError, RuntimeError):
    """An argument, or the shape or value of a tensor, does not suit the model."""


class ArgumentTypeError(InputError, TypeError):
    """An argument is of the wrong Python type."""


class LimitError(InterpError, ValueError, RuntimeError):
    """Going on would pass one of the `Limits`."""


@contextmanager
def error_context(where: str) -> Iterator[None]:
    """An error from inside says that it arose there, if the place has a name."""
    try:
        yield
    except InterpError as error:
        if where:
            error.add_context(where)
        raise


@contextmanager
def reworded(
    faults: tuple[type[Exception], ...], kind: type[InterpError], message: str, **fields: object
) -> Iterator[None]:
    """A library's `faults` become a `kind`, whose message is formatted with them as `error`."""
    try:
        yield
    except InterpError:  # Ours are among the `faults` too, and already say what is wrong.
        raise
    except faults as error:
        raise kind(message.format(error=error, **fields)) from None
