"""The defaults sit above real use."""

import pytest

from interp import Interpreter, LimitError, Limits
from interp.limits import container_memory
from tests.support.shared import shared


def test_a_large_detector_passes_only_the_default_limits():
    path = shared("faults/files/large_detector_work.tflite")
    Interpreter(path, backend="numpy").allocate_tensors()
    with pytest.raises(LimitError, match="work"):
        Interpreter(path, backend="numpy", limits=Limits.strict()).invoke()


@pytest.mark.parametrize(
    ("groups", "files", "bounds"),
    [
        ("0::/pod/job", {"pod/memory.max": "1000", "pod/job/memory.max": "max"}, [1000]),
        ("0::/", {"memory.max": "2000\n"}, [2000]),
        ("3:cpu:/a\n4:memory:/docker/1", {"memory/memory.limit_in_bytes": "3000"}, [3000]),
        ("0::/", {}, []),
    ],
)
def test_a_containers_memory(tmp_path, groups, files, bounds):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert container_memory(tmp_path) == bounds
