"""Runs the official runtimes in a child process, so that a crash is only a result."""

from __future__ import annotations

import pickle
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from interp.analysis import peer_worker
from interp.errors import InterpError
from interp.graph import Array

_Result = TypeVar("_Result")


class PeerError(InterpError):
    """The other runtime refused the model."""


class PeerCrashError(PeerError):
    """The other runtime's process died."""


class Peer:
    """One child process, started on first use and again after a crash."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Peer:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._process = None

    def call(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        """Call an importable function in the child."""
        if self._process is None:
            worker = peer_worker.__name__
            start = f"import sys; sys.path[:] = {sys.path!r}; import {worker}; {worker}.serve()"
            self._process = subprocess.Popen(
                [sys.executable, "-c", start],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        requests, answers = self._process.stdin, self._process.stdout
        assert requests and answers
        try:
            pickle.dump((function, arguments), requests)
            requests.flush()
            succeeded, answer = pickle.load(answers)
        except (EOFError, BrokenPipeError):
            status = self._process.wait()
            self.close()
            raise PeerCrashError(f"the other runtime crashed with status {status}") from None
        if not succeeded:
            raise PeerError(answer)
        result: _Result = answer
        return result

    def run(
        self,
        runtime: str,
        content: bytes,
        steps: Sequence[Sequence[Array]],
        state: Mapping[int, Array] | None = None,
    ) -> list[list[Array]]:
        return self.call(peer_worker.run_model, runtime, content, steps, state or {})
