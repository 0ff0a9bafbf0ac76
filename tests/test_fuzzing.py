import subprocess
import sys

import pytest

from tests.support.shared import ROOT


@pytest.mark.skipif(sys.platform != "linux", reason="the caps need Linux")
def test_a_mutant_of_every_operator_runs_or_is_refused():
    command = [sys.executable, ROOT / "tools/fuzz.py", "--count", "400", "--seed", "1"]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert " ran\n" in finished.stdout
    assert " refused\n" in finished.stdout
