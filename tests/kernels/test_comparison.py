"""Every generated case, on both backends, beside the runtime that each profile names."""

import os

import pytest

from interp.kernels.registry import OPERATORS
from interp.kernels.select_tf.twins import TWINS
from tests.conftest import needs
from tests.support.cases import all_cases, cases_of, check_case, families

# FAMILIES=convolution,pooling builds only those tables.
CHOSEN = os.environ["FAMILIES"].split(",") if "FAMILIES" in os.environ else families()
COMPARISONS = [
    pytest.param(case, profile, id=f"{case.name}-{profile}")
    for family in CHOSEN
    for case in cases_of(family)
    for profile in case.profiles
]


@pytest.mark.parametrize(("case", "profile"), COMPARISONS)
def test_matches_the_official_runtime(peer, backend, case, profile):
    if profile == "micro":
        needs("tflite_micro")
    check_case(peer, case, backend, profile)


def test_every_operator_has_a_comparison():
    compared = set().union(*(case.operators for case in all_cases()))
    assert {*OPERATORS, *(f"Flex{name}" for name in TWINS)} - compared == set()
