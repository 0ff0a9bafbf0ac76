"""The standard library's dataclasses are the reference."""

import pickle
from dataclasses import dataclass, field, replace
from inspect import signature
from typing import ClassVar

import pytest

from interp.frozen import frozen, frozen_by_identity


@frozen
class Point:
    x: int
    y: int = 2


def family(decorate):
    @decorate
    class Base:
        first: int
        second: str = "b"

    @decorate
    class Child(Base):
        shared: ClassVar[int] = 5
        second: str = "c"
        third: tuple = ()

    @decorate
    class Listing(Base):
        items: list = field(default_factory=list)

    @decorate
    class LongerListing(Listing):
        last: int = 0

    return Base, Child, Listing, LongerListing


@pytest.mark.parametrize("position", range(4))
def test_it_is_made_and_shown_as_a_dataclass_is(position):
    ours, theirs = family(frozen)[position], family(dataclass(frozen=True))[position]
    assert list(signature(ours).parameters) == list(signature(theirs).parameters)
    assert repr(ours(1)) == repr(theirs(1))
    assert repr(replace(ours(second="z", first=3), first=4)) == repr(theirs(4, "z"))
    for arguments in ((), (1,) * 5):
        with pytest.raises(TypeError):
            ours(*arguments)


def test_a_check_runs_on_each_instance():
    @frozen
    class Positive:
        number: int = 1

        def __post_init__(self):
            if self.number <= 0:
                raise ValueError(self.number)

    assert Positive().number == 1
    with pytest.raises(ValueError, match="-2"):
        replace(Positive(), number=-2)


def test_equality():
    assert {Point(1), Point(1, 2), pickle.loads(pickle.dumps(Point(1)))} == {Point(1)}
    assert Point(1) != Point(1, 3)
    base = family(frozen_by_identity)[0]
    assert base(1) != base(1)
