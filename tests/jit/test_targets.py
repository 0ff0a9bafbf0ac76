"""Code for processors that this machine may not have. tools/check_aarch64.sh also runs Arm's."""

import pytest

from interp import InputError, Interpreter
from interp.formats.tflite.writer import write_tflite
from interp.jit import backend
from interp.jit.emit.targets import TARGETS
from interp.jit.native import binary, compiler, routine
from tests.jit.harness import check_compiled
from tests.support.cases import all_cases
from tests.support.emulation import EMULATED, emulate

# Every so many cases, which reaches all kinds of kernel in a few seconds.
_STRIDE = 23


def builtin_cases():
    """Custom operators may need extras, and few are compiled."""
    return [c for c in all_cases() if not any(n.is_custom for n in c.model.subgraphs[0].nodes)]


@pytest.mark.parametrize("name", ["neondot", "neon", *EMULATED])
def test_kernels_compile_for_other_processors(name, monkeypatch):
    wanted = set()

    def collect(kernel, names, target):
        wanted.add((kernel, names))
        return 1

    monkeypatch.setattr(backend, "chosen_target", lambda: TARGETS[name])
    monkeypatch.setattr(binary, "function_address", collect)
    monkeypatch.setattr(routine, "callable_function", lambda *call: collect(*call) and print)
    for case in builtin_cases()[::_STRIDE]:
        Interpreter(model_content=write_tflite(case.model), backend="jit").allocate_tensors()
    assert len({type(kernel) for kernel, _ in wanted}) > 5
    for kernel, names in wanted:
        assert compiler.object_code(kernel, names, TARGETS[name], "kernel")


@pytest.mark.parametrize("name", EMULATED)
def test_wider_instructions_give_the_same_results(name, monkeypatch):
    emulate(monkeypatch, name)
    for case in builtin_cases()[list(EMULATED).index(name) :: 2 * _STRIDE]:
        check_compiled(case, whole=False)


def test_a_target_that_cannot_run_is_refused(monkeypatch):
    monkeypatch.setenv("INTERP_TARGET", "vax")
    with pytest.raises(InputError, match="INTERP_TARGET is 'vax', but this machine runs"):
        Interpreter(model_content=write_tflite(all_cases()[0].model), backend="jit")
