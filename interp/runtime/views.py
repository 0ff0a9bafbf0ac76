"""The views of its buffers that a session has handed out, so that no write is lost in silence."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from interp.errors import InputError
from interp.graph import Array


class _Loan(NamedTuple):
    view: weakref.ref[Array]  # Alive for as long as any view that was made from it is.
    buffer: Array
    name: str
    last_seen: bytes | None = None  # Once the tensor has moved to another buffer.


class Views:
    def __init__(self) -> None:
        self._loans: list[_Loan] = []

    def _living(self) -> list[_Loan]:
        return [
            loan for loan in self._loans if loan.last_seen is not None or loan.view() is not None
        ]

    def lend(self, buffer: Array, name: str) -> Array:
        view = np.asarray(buffer.data) if buffer.size else buffer.view()
        self._loans = [*self._living(), _Loan(weakref.ref(view), buffer, name)]
        return view

    def is_lent(self, buffer: Array) -> bool:
        return any(loan.buffer is buffer and loan.view() is not None for loan in self._loans)

    def follow(self, current: Iterable[Array]) -> None:
        """Lock the views of the buffers that have been replaced."""
        if not self._loans:
            return
        kept, loans = set(map(id, current)), []
        for loan in self._living():
            view = loan.view()
            if view is not None and loan.last_seen is None and id(loan.buffer) not in kept:
                view.flags.writeable = False
                loan = loan._replace(last_seen=loan.buffer.tobytes())
            loans.append(loan)
        self._loans = loans

    def check(self) -> bool:
        """Refuse a write that got past that lock, by way of a slice. True if one still could."""
        stale = [loan for loan in self._loans if loan.last_seen is not None]
        written = [loan for loan in stale if loan.buffer.tobytes() != loan.last_seen]
        self._loans = [
            loan if loan.last_seen is None else loan._replace(last_seen=loan.buffer.tobytes())
            for loan in self._loans
            if loan.view() is not None
        ]
        if written:
            raise InputError(
                f"{written[0].name!r} was written through a view from before its shape changed, so "
                "the model would not see it; call the function from tensor() again for a new view"
            )
        return any(loan.last_seen is not None for loan in self._loans)
