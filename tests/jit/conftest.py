import importlib.util

import pytest

if importlib.util.find_spec("llvmlite") is None:
    collect_ignore_glob = ["*.py"]
    TARGET_NAMES = []
else:
    from interp.jit.emit.targets import runnable_targets

    TARGET_NAMES = list(runnable_targets())


@pytest.fixture(params=TARGET_NAMES)
def target(request, monkeypatch):
    """Each target that this machine can run, chosen for the test's interpreters."""
    monkeypatch.setenv("INTERP_TARGET", request.param)
    return runnable_targets()[request.param]
