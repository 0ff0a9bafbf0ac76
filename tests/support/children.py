"""Runs Python in a child process, for tests of what would change this one."""

import os
import subprocess
import sys
import tempfile

from tests.support.shared import ROOT

# Where bytecode is not written, each child would otherwise compile every module again.
_BYTECODE = tempfile.TemporaryDirectory()


def run_python(*arguments, **options):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "TERM": "xterm"}
    if environment.pop("PYTHONDONTWRITEBYTECODE", None):
        environment["PYTHONPYCACHEPREFIX"] = _BYTECODE.name
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, text=True, env=environment, timeout=600, **options)
