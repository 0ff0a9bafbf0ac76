import subprocess
import sys

from tests.conftest import needs
from tests.support.shared import ROOT


def test_the_backends_and_the_official_runtime_agree():
    needs("llvmlite")
    command = [sys.executable, ROOT / "tools/generate_graphs.py", "--count", "120"]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert finished.stdout.startswith("120 models")
