"""Runs the official runtimes in a child process, so that a crash is only a result."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any, TypeVar

from interp.analysis import peer_worker
from interp.errors import InputError, InterpError, UnsupportedModelError
from interp.graph import Array

_Result = TypeVar("_Result")

_LOG_TAIL_BYTES = 16384
_WATCHDOG = "Timeout ("  # What `faulthandler` prints as it ends the child.


class PeerError(InterpError):
    """The other runtime refused the model."""


class PeerCrashError(PeerError):
    """The other runtime's process died, or did not answer in time."""


class PeerHangError(PeerCrashError):
    """It did not answer in time."""


def is_installed(runtime: str) -> bool:
    return importlib.util.find_spec(_module_of(runtime)) is not None


def _module_of(runtime: str) -> str:
    return "tflite_micro" if runtime == "micro" else "ai_edge_litert"


def require_runtime(runtime: str) -> None:
    if runtime not in peer_worker.RUNTIMES:
        raise InputError(f"{runtime!r} is none of the runtimes {', '.join(peer_worker.RUNTIMES)}")
    if not is_installed(runtime):
        package = _module_of(runtime).replace("_", "-")
        raise UnsupportedModelError(f"{runtime!r} needs the extra [compare]: pip install {package}")


class Peer:
    """One child process, started on first use and again after a crash."""

    def __init__(self, seconds: float = 300, environment: Mapping[str, str] | None = None) -> None:
        self.seconds, self._environment = seconds, environment or {}
        self._child: tuple[subprocess.Popen[bytes], IO[bytes]] | None = None

    def __enter__(self) -> Peer:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._child:
            (process, log), self._child = self._child, None
            # Closing the pipes flushes any request that the child did not live to read.
            with log, contextlib.suppress(BrokenPipeError), process:
                process.kill()
            process.wait()

    def _start(self) -> tuple[subprocess.Popen[bytes], IO[bytes]]:
        worker = peer_worker.__name__
        start = f"import sys; sys.path[:] = {sys.path!r}; import {worker}; {worker}.serve()"
        log = tempfile.TemporaryFile()  # noqa: SIM115 - `close` closes it.
        process = subprocess.Popen(
            [sys.executable, "-c", start],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env={**os.environ, **self._environment},
        )
        return process, log

    def call(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        """Call an importable function in the child."""
        process, log = self._child = self._child or self._start()
        assert process.stdin and process.stdout
        logged_before = log.seek(0, os.SEEK_END)
        try:
            pickle.dump((function, arguments, self.seconds), process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
            succeeded, answer = pickle.load(process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            status = process.wait()
            fate = _fate(status) + _last_words(log, logged_before)
            timed_out = _WATCHDOG in _tail(log, logged_before)
            timed_out |= -status == getattr(signal, "SIGPROF", None)
            self.close()
            if timed_out:
                fate = f"gave no answer in {self.seconds:.0f} s"
                raise PeerHangError(f"the child process {fate}") from None
            raise PeerCrashError(f"the child process {fate}") from None
        if not succeeded:
            raise PeerError(answer + _last_words(log, logged_before))
        result: _Result = answer
        return result

    def run(
        self,
        runtime: str,
        content: bytes,
        steps: Sequence[Sequence[Array]],
        state: Mapping[int, Array] | None = None,
    ) -> list[list[Array]]:
        require_runtime(runtime)
        return self.call(peer_worker.run_model, runtime, content, steps, state or {})


def _fate(status: int) -> str:
    return f"crashed ({signal.strsignal(-status) if status < 0 else f'exit status {status}'})"


def _tail(log: IO[bytes], start: int) -> str:
    log.seek(max(start, log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
    return log.read().decode(errors="replace")


def _last_words(log: IO[bytes], start: int) -> str:
    """The end of what the child printed, which is where TFLite Micro gives its reasons."""
    lines = _tail(log, start).splitlines()
    said = [line.strip() for line in lines if line.strip() and not line.startswith("INFO")]
    return f"; it printed: {' / '.join(said[-3:])}" if said else ""
