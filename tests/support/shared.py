"""Test data that lives beside the checkout, and is read in place."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("INTERP_SHARED", ROOT.parent / "shared"))


def shared(relative):
    """A path in the shared data; skips the test if it is absent."""
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"the shared test data {relative} is absent")
    return path


def each_shared(pattern):
    """Parameters for the paths that match; one skipped parameter if there are none."""
    found = [
        pytest.param(path, id=path.parent.name if path.stem == "case" else path.stem)
        for path in sorted(SHARED.glob(pattern))
    ]
    absent = pytest.mark.skip(reason=f"the shared test data {pattern} is absent")
    return found or [pytest.param(None, marks=absent)]
