"""The half of a benchmark that runs in a child process, the same for every runtime."""

from __future__ import annotations

import gc
import importlib
import importlib.util
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from interp.analysis.peer_worker import as_held, fit_inputs, open_litert
from interp.graph import Array
from interp.interpreter.core import Interpreter

OURS = "interp"
# While a timer limits the process's own CPU time, Linux counts that only in ticks of milliseconds.
CLOCKS = {"wall": time.perf_counter, "cpu": time.thread_time}

_SHORTEST_SAMPLE = 2e-4  # Seconds. Quicker calls are timed in batches, to hide the clock's cost.
_STATUS = Path("/proc/self/status")


@dataclass(frozen=True)
class Startup:
    """From a fresh process that has imported the runtime's package, to the first result."""

    load_seconds: float  # Reading the file, and for us importing the backend.
    prepare_seconds: float  # Planning, packing and compiling.
    first_invoke_seconds: float
    peak_bytes: int | None  # Resident memory above the imports; known on Linux only.

    @property
    def seconds(self) -> float:
        return self.load_seconds + self.prepare_seconds + self.first_invoke_seconds


class Entrance(NamedTuple):
    """A signature, with the names of its inputs and outputs in the subgraph's order."""

    key: str
    inputs: Sequence[str]
    outputs: Sequence[str]


@dataclass(frozen=True)
class Timed:
    interpreter: Any
    call: Callable[[], list[Any]]


_sessions: list[Timed] = []


def session() -> Timed:
    return _sessions[-1]


def keep(opened: Timed) -> None:
    """Make this the session that `time_round` times."""
    _sessions[:] = [opened]


def start(
    runtime: str,
    path: Path,
    inputs: Sequence[Array],
    threads: int,
    options: dict[str, Any],
    entrance: Entrance | None = None,
    operators: Mapping[str, Callable[..., Any]] | None = None,
) -> tuple[Startup, list[Array]]:
    """Open a model for the calls that follow, and give its first outputs."""
    _sessions.clear()
    if runtime != OURS:  # As `interp` itself has been imported by now.
        for module in filter(importlib.util.find_spec, ["ai_edge_litert.interpreter", "ml_dtypes"]):
            importlib.import_module(module)
    imports_bytes = _memory("VmRSS")
    began = time.perf_counter()
    if runtime == OURS:
        interpreter = Interpreter(path, num_threads=threads, **options)
        for name, function in (operators or {}).items():
            interpreter.register_operator(name, function)
    else:
        interpreter = open_litert(runtime, None, model_path=str(path), num_threads=threads)
    loaded = time.perf_counter()
    call = _by_signature(interpreter, entrance, inputs) if entrance else _plain(interpreter, inputs)
    prepared = time.perf_counter()
    outputs = call()
    finished, peak = time.perf_counter(), _memory("VmHWM")
    keep(Timed(interpreter, call))
    startup = Startup(
        loaded - began, prepared - loaded, finished - prepared, (peak - imports_bytes) or None
    )
    _let_threads_fall_asleep()
    return startup, [as_held(output) for output in outputs]


def _plain(interpreter: Any, inputs: Sequence[Array]) -> Callable[[], list[Any]]:
    feeds = fit_inputs(interpreter, inputs)
    wanted = [detail["index"] for detail in interpreter.get_output_details()]

    def call() -> list[Any]:
        for index, value in feeds:
            interpreter.set_tensor(index, value)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in wanted]

    return call


def _by_signature(
    interpreter: Any, entrance: Entrance, inputs: Sequence[Array]
) -> Callable[[], list[Any]]:
    """A signature runner prepares in its first call."""
    runner = interpreter.get_signature_runner(entrance.key)
    named = dict(zip(entrance.inputs, inputs, strict=True))

    def call() -> list[Any]:
        results = runner(**named)
        return [results[name] for name in entrance.outputs]

    return call


def time_round(seconds: float, clock_name: str) -> list[float]:
    """Seconds for set_tensor + invoke + get_tensor, sampled for about `seconds`."""
    call, clock = session().call, CLOCKS[clock_name]
    began = clock()
    call()  # The other side has had the caches, so this one only sizes the batches.
    once = clock() - began
    if once > 10 * seconds:
        return [once]
    samples: list[float] = []
    batch, deadline = 1, time.perf_counter() + seconds
    gc.disable()
    while not samples or time.perf_counter() < deadline:
        began = clock()
        for _ in range(batch):
            call()
        taken = clock() - began
        if taken < _SHORTEST_SAMPLE:
            batch *= 2
        else:
            samples.append(taken / batch)
    gc.enable()
    _let_threads_fall_asleep()
    return samples


def _memory(field: str) -> int:
    found = _STATUS.exists() and re.search(rf"{field}:\s*(\d+) kB", _STATUS.read_text())
    return 1024 * int(found[1]) if found else 0


def _let_threads_fall_asleep() -> None:
    """Workers spin for a while after an invoke, and would take a core from the other side."""
    for _ in range(100):
        before = time.process_time() - time.thread_time()
        time.sleep(0.002)
        if time.process_time() - time.thread_time() - before < 1e-4:
            return
