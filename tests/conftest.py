import importlib.util
import os
import signal

# Tests run in several processes, and results must not depend on BLAS threads.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Keep compiled test kernels out of the user's own cache.
os.environ.setdefault("INTERP_CACHE_DIR", os.path.join(os.path.dirname(__file__), ".object_cache"))

import pytest
from hypothesis import HealthCheck, settings

from interp.analysis.peer import Peer

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell starts a background job with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)

if name := os.environ.get("EMULATE"):
    from tests.support.emulation import emulate

    emulate(pytest.MonkeyPatch(), name)


def needs(module):
    if importlib.util.find_spec(module) is None:
        pytest.skip(f"{module} is not installed")


@pytest.fixture(scope="session")
def peer():
    """The official runtimes, in a child process."""
    needs("ai_edge_litert")
    with Peer() as child:
        yield child


@pytest.fixture(params=["numpy", "jit"])
def backend(request):
    if request.param == "jit":
        needs("llvmlite")
    return request.param
