import importlib.util
from dataclasses import replace

import pytest

if importlib.util.find_spec("llvmlite") is None:
    collect_ignore_glob = ["*.py"]
    RUNNABLE = {}
else:
    from interp.jit.emit import targets
    from interp.jit.native import host

    RUNNABLE = dict(host.runnable_targets())
    if "avx512vnni" in RUNNABLE and RUNNABLE["avx512vnni"].cpu != "emulated":
        # The same IR runs here too, since AVX-512 has another encoding of its dot product.
        features = RUNNABLE["avx512vnni"].host_features
        RUNNABLE.setdefault("avxvnni", replace(targets.TARGETS["avxvnni"], host_features=features))


@pytest.fixture(params=list(RUNNABLE))
def target(request, monkeypatch):
    """Each target that this machine can run, chosen for the test's interpreters."""
    monkeypatch.setattr(host, "runnable_targets", lambda: RUNNABLE)
    monkeypatch.setenv("INTERP_TARGET", request.param)
    return RUNNABLE[request.param]
