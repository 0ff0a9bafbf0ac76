"""Machine code gets into memory with LLVM or without it, and LLVM is asked only when needed."""

import sys
from io import BytesIO

import numpy as np
import pytest

from interp.graph.memory import aligned_copy
from interp.jit.emit import F32, Microkernel
from interp.jit.native import compiler, elf, entry_points, host
from tests.jit.harness import run_kernel
from tests.support.shared import ROOT

only_on_linux = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere LLVM loads all code")


class WithAddresses(Microkernel):
    """It refers to constants of its own, and to functions of two system libraries."""

    loader: str

    def emit(self, code):
        values = code.pointer("values", F32)
        values.store((values.load(4) * code.constants(F32, [0.5, 1.5, -2, 3])).apply("exp"))
        (values + 4).copy_from(values, code.end)


def refuse(*_):
    raise LookupError


@pytest.mark.parametrize(
    ("loader", "other"), [pytest.param("elf", compiler, marks=only_on_linux), ("llvm", elf)]
)
def test_either_loader_fills_in_addresses(target, loader, other, monkeypatch):
    monkeypatch.setattr(other, "load", refuse)
    values = aligned_copy(np.ones(8, np.float32))
    run_kernel(WithAddresses(loader), target, 4, 1, values=values)
    np.testing.assert_allclose(values, np.exp([0.5, 1.5, -2, 3] * 2), rtol=1e-6)


@only_on_linux
def test_a_function_that_the_process_lacks_is_left_to_llvm(target):
    code = compiler.object_code(WithAddresses(""), ("values",), target, "kernel")
    with pytest.raises(LookupError, match="memmovx"):
        elf.load(code.replace(b"memmove", b"memmovx"))


def test_each_processor_is_described_once(tmp_path, monkeypatch):
    monkeypatch.setenv("INTERP_CACHE_DIR", str(tmp_path))

    def described(cpuinfo, answer):
        monkeypatch.setattr(host, "open", lambda *_: BytesIO(cpuinfo), raising=False)
        monkeypatch.setattr(host, "_ask_llvm", lambda: answer)
        return host._processor()

    assert described(b"cpu MHz: 900\nflags: avx2\n", b"first") == b"first"
    assert described(b"cpu MHz: 3000\nflags: avx2\n", b"again") == b"first"
    assert described(b"cpu MHz: 900\nflags: avx2 avx_vnni\n", b"another") == b"another"


def test_every_source_of_the_backend_is_in_its_version():
    package = ROOT / "interp" / "jit"
    assert sorted(entry_points._sources(str(package))) == sorted(map(str, package.rglob("*.py")))
