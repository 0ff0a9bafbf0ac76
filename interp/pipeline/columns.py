"""What a table's headings say about its columns, since a model does not say which it takes."""

import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from interp.errors import InputError
from interp.pipeline.reprs import some

_TIME = r"(t|ts|time|timestamp|date|datetime|millis|micros|elapsed)([ _]?[(\[]?[num]?s(ec)?[)\]]?)?"
CLOCK = re.compile(_TIME, re.IGNORECASE)
COUNTER = re.compile(rf"{_TIME}|id|index|row", re.IGNORECASE)
BOOKKEEPING = re.compile(rf"{COUNTER.pattern}|label|target", re.IGNORECASE)
_MOST_NAMED = 40


def option_for(names: Sequence[str]) -> str:
    return f"--columns {shlex.quote(some(names, _MOST_NAMED, ','))}"


def _by_axis(names: Sequence[str]) -> list[str]:
    """The names, with each three that differ only in an x, a y and a z put in that order."""
    groups: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for place, name in enumerate(map(str.lower, names)):
        for axis in re.finditer("[xyz]", name[:_MOST_NAMED]):
            groups[name[: axis.start()], name[axis.end() :]][axis[0]] = place
    ordered = list(names)
    for group in (group for group in groups.values() if len(group) == 3):
        for place, letter in zip(sorted(group.values()), "xyz", strict=True):
            ordered[place] = names[group[letter]]
    return ordered


def require_order(names: list[str], precedents: dict[str, list[str]]) -> None:
    """Refuse columns that may be in another order than the model was trained on."""
    if (usual := _by_axis(names)) != names:
        raise InputError(
            "its x, y and z are out of order, and the model does not say which order it takes; "
            f"pass {option_for(usual)}, or for the file's order {option_for(names)}"
        )
    first = precedents.setdefault("columns", names)
    places = {name.casefold(): k for k, name in enumerate(first) if not name.isdecimal()}
    if any(places.get(name.casefold(), k) != k for k, name in enumerate(names)):
        raise InputError(
            "its columns are in another order than those of the first table; "
            f"give the model's order, as in {option_for(first)}"
        )


def runs_backwards(times: Sequence[str]) -> bool:
    """Whether numbers, or dates that begin with the year, only ever fall."""
    try:
        steps = [later - earlier for earlier, later in pairwise(map(float, times))]
    except ValueError:
        dates = [time for time in times if re.match(r"\d{4}\D\d\d\D\d\d", time)]
        steps = [(later > earlier) - (later < earlier) for earlier, later in pairwise(dates)]
    return max(steps, default=0) <= 0 and sum(step < 0 for step in steps) > 1
