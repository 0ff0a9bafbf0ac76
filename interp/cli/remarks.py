"""Tells the user how inputs were prepared, without repeating it for every sample."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

_TIMES_SHOWN = 3


class RemarkPrinter:
    """Remarks that differ only in their numbers are of one kind, and a few of each are shown."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self._kinds: Counter[str] = Counter()
        self._shown: set[str] = set()
        self.withheld_warnings = 0
        self._latest: list[str] = []

    def add(self, preparation: Sequence[str], warnings: Sequence[str]) -> None:
        remarks = [f"prepared {text}" for text in preparation]
        remarks += [f"warning: {text}" for text in warnings]
        for remark in remarks:
            if remark in self._latest or remark in self._shown:
                continue
            kind = re.sub(r"-?[0-9][0-9.e+-]*", "", remark)
            self._kinds[kind] += 1
            if self._kinds[kind] <= _TIMES_SHOWN:
                self._shown.add(remark)
                self._show(remark)
            else:
                self.withheld_warnings += remark.startswith("warning")
        self._latest = remarks
