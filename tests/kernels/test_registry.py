import json
import subprocess
import sys

import pytest

from interp.formats.tflite.reader import OPERATOR_NAMES
from interp.kernels.registry import OPERATORS
from tests.conftest import needs
from tools.generate_schema import ROOT, SCHEMA, compiled_operators, generated

STALE = "is stale: run `python -m tools.generate_schema`"


def recorded_as_compiled():
    entries = json.loads(SCHEMA.read_text())
    return {name for name, entry in entries.items() if "jit" in entry["backends"]}


def test_the_generated_files_follow_the_registry():
    for path, text in generated(recorded_as_compiled()).items():
        assert path.read_text() == text, f"{path.name} {STALE}"


def test_the_generated_files_say_what_is_compiled():
    needs("llvmlite")
    from interp.jit.native.host import runnable_targets

    if not runnable_targets():
        pytest.skip("this processor has no compiled target")
    assert recorded_as_compiled() == compiled_operators(), f"{SCHEMA.name} {STALE}"


def test_every_builtin_operator_that_can_be_executed_is_registered():
    builtin = {name for name, operator in OPERATORS.items() if not operator.custom}
    assert len(builtin) == 172
    assert builtin <= set(OPERATOR_NAMES.values())
    missing = set(OPERATOR_NAMES.values()) - builtin
    placeholders = {"CUSTOM", "PLACEHOLDER_FOR_GREATER_OP_CODES"}
    outside_stablehlo = {name for name in missing if not name.startswith("STABLEHLO_")}
    assert outside_stablehlo == {"CALL", "CONCAT_EMBEDDINGS", "DELEGATE"} | placeholders


def test_a_model_imports_only_the_kernels_that_it_needs():
    script = (
        "import sys, interp; interp.Interpreter(sys.argv[1], backend='numpy').allocate_tensors();"
        "print(*sys.modules)"
    )
    command = [sys.executable, "-c", script, ROOT / "models" / "digits_bilstm.tflite"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "interp.kernels.recurrent.lstm" in loaded
    unused = ("interp.kernels.signal", "interp.kernels.text", "google.protobuf")
    assert [name for name in loaded if name.startswith(unused)] == []
