"""Sorts a dump's contents by step and tensor, and fits each to the tensor that it is."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from math import prod
from pathlib import PurePosixPath

import numpy as np

from interp.analysis.differences import Sighting
from interp.analysis.dumps.container import INNER_FOLDER, DumpFiles
from interp.analysis.dumps.naming import TensorNames
from interp.analysis.dumps.printouts import Printout, read_printouts
from interp.analysis.dumps.raw_bytes import read_array, read_elements
from interp.analysis.dumps.spelling import is_complete, is_hexadecimal, read_numbers
from interp.analysis.findings import listed
from interp.analysis.running import Steps
from interp.errors import BrokenModelError, InputError
from interp.graph import Array, Shape, Subgraph, Tensor
from interp.graph.interface import Interface

_BINARY = (".npy", ".bin", ".raw", ".dat")
_TEXT = (".txt", ".log", ".csv", ".tsv", ".hex", ".out", ".inc", ".h", ".hpp", ".c", ".cc", ".cpp")
_STEP_FOLDER = re.compile(r"step[ _-]?(\d{1,9})/(.+)", re.IGNORECASE)
_NO_STEP = -1
_NAMES_SHOWN = 5
_COARSE = 1e-4  # Of the largest value.


@dataclass
class _Entry:
    file: str
    printout: Printout | None = None
    parsed: dict[int, tuple[Array, Array | None]] = field(default_factory=dict)  # By size.

    def __str__(self) -> str:
        printout = self.printout
        return repr(self.file) + (f" line {printout.line}" if printout and printout.label else "")


class Dump:
    """`runs` has, for each start from a fresh state, the tensors of each step."""

    def __init__(self, files: DumpFiles, graph: Subgraph, interface: Interface) -> None:
        self.files, self.graph, self._names = files, graph, TensorNames(graph, interface)
        self._ignored: list[str] = []
        self._remarks: dict[str, None] = {}
        self._in_part: dict[int, int] = {}
        self._steps = steps = self._sorted_into_steps()
        printouts = [e.printout for step in steps for e in step.values() if e.printout]
        bases = {is_hexadecimal(printout.rows[:2]) for printout in printouts} - {None}
        self._hexadecimal = bases.pop() if len(bases) == 1 else None
        self.start_afresh_at(files.manifest.fresh_steps)

    def start_afresh_at(self, steps: Sequence[int]) -> None:
        count = len(self._steps)
        starts = sorted({0, *(step for step in steps if 0 < step < count)})
        self.runs = [self._steps[start:end] for start, end in pairwise([*starts, count])]

    def _sorted_into_steps(self) -> list[dict[int, _Entry]]:
        folder, refusal = self.files.common_folder, self.files.refusal
        if _STEP_FOLDER.match(f"{folder}x") or any(
            self._tensor_of(file) is not None for file in self.files.names if folder
        ):
            folder = ""
        by_step: dict[int, dict[int, _Entry]] = defaultdict(dict)
        for file in self.files.names:
            in_step = _STEP_FOLDER.fullmatch(name := file.removeprefix(folder))
            first, name = (int(in_step[1]), in_step[2]) if in_step else (_NO_STEP, name)
            passes = self._contents(file, name)
            if not passes and not name.startswith(f"{INNER_FOLDER}/"):
                self._ignored.append(file)
            for later, entries in enumerate(passes):
                step = by_step[max(first, 0) + later if len(passes) > 1 else first]
                for index, entry in entries.items():
                    if (other := step.setdefault(index, entry)) is not entry:
                        raise refusal(f"{other} and {entry} are both tensor {index}; remove one")
        numbers = sorted(by_step)
        if not numbers:
            raise refusal(
                "nothing in it matches a tensor of the model; name each file after its tensor's "
                "index or name, such as 12.bin or output.txt, or print `tensor 12:` before it"
            )
        if len(numbers) > 1 and numbers[0] == _NO_STEP:
            raise refusal("tensors lie both in step folders and beside them; move them in")
        if numbers[0] > 1 or numbers[-1] - numbers[0] >= len(numbers):
            raise refusal(f"it has steps {numbers}, but state needs each from the first on")
        return [by_step[number] for number in numbers]

    def _tensor_of(self, name: str) -> int | None:
        suffix = PurePosixPath(name).suffix
        with self._naming(""):
            stem = name.removesuffix(suffix) if suffix.lower() in _BINARY + _TEXT else name
            index = self._names.of_file(stem)
        return index if index is not None and not self.graph.tensors[index].is_handle else None

    def _contents(self, file: str, name: str) -> list[dict[int, _Entry]]:
        """A file's tensors, for each step that it covers."""
        index, suffix = self._tensor_of(name), PurePosixPath(name).suffix.lower()
        if suffix not in _TEXT and (index is not None or not self.files.is_lone):
            return [] if index is None else [{index: _Entry(file)}]
        with self._naming(repr(file)):
            printouts = read_printouts(self.files.read(file), self._names, index)
        steps: list[dict[int, _Entry]] = []
        printed: set[tuple[int, str]] = set()
        for printout in printouts:
            if not steps or (printout.tensor, printout.label) in printed:
                steps.append({})
                printed.clear()
            printed.add((printout.tensor, printout.label))
            steps[-1][printout.tensor] = _Entry(file, printout)
        # A capture is stopped by hand, at any point.
        if len(steps) > 1 and self._has_inputs(steps[0]) and not self._has_inputs(steps[-1]):
            last = next(iter(steps.pop().values()))
            self._remarks[f"Left out the last step, from {last}, which lacks a whole input."] = None
        return steps

    def _has_inputs(self, step: dict[int, _Entry]) -> bool:
        printouts = ((i, i in step and step[i].printout) for i in self.graph.inputs)
        return all(
            isinstance(printout, Printout) and is_complete(printout.rows, self.graph.tensors[i])
            for i, printout in printouts
        )

    @contextmanager
    def _naming(self, where: object) -> Iterator[None]:
        try:
            yield
        except (InputError, BrokenModelError) as error:
            if str(error).startswith("dump "):
                raise
            raise self.files.refusal(f"{where}: {error}" if where else str(error)) from None

    def inputs(self) -> list[Steps]:
        return [[self._inputs_of(step) for step in run] for run in self.runs]

    def _inputs_of(self, step: dict[int, _Entry]) -> list[Array]:
        values = []
        for index in self.graph.inputs:
            tensor = self.graph.tensors[index]
            if index not in step:
                where = f"the step with {next(iter(step.values()))}"
                raise self.files.refusal(
                    f"{where} lacks input tensor {index} {tensor}; add it, or give the inputs"
                )
            with self._naming(step[index]):
                value, slack = self._read(step[index], tensor, None)
                if value.ndim != len(tensor.shape) or (value.ndim == 1 and step[index].printout):
                    value = _reshaped(value, _shape_for_size(tensor, value.size))
            if slack is not None and slack.max() > _COARSE * np.abs(value).max():
                remark = f"Input {tensor.name!r} is printed with too few digits to be run exactly."
                self._remarks[remark] = None
            values.append(value)
        return values

    def sighting(self, run: int, step: int, index: int, ours: Array) -> Sighting | None:
        entry = self.runs[run][step].get(index)
        if entry is None:
            return None
        with self._naming(entry):
            value, slack = self._read(entry, self.graph.tensors[index], ours.shape)
            if value.ndim != 1 or not 0 < value.size < ours.size:
                value = _reshaped(value, ours.shape).ravel()
        whole, count = ours.flatten(), value.size
        if slack is not None:
            with np.errstate(invalid="ignore"):
                value = np.where(np.abs(value - whole[:count]) <= slack, whole[:count], value)
        whole[:count] = value
        if count < ours.size:
            self._in_part[index] = count
        return Sighting(whole.reshape(ours.shape), ours.size - count)

    def _read(
        self, entry: _Entry, tensor: Tensor, shape: Shape | None
    ) -> tuple[Array, Array | None]:
        if entry.printout:
            size = tensor.size if shape is None else prod(shape)
            if size not in entry.parsed:
                rows = entry.printout.rows
                entry.parsed[size] = read_numbers(rows, tensor, size, self._hexadecimal)
            return entry.parsed[size]
        content = self.files.read(entry.file)
        if content.startswith(np.lib.format.MAGIC_PREFIX) or entry.file.lower().endswith(".npy"):
            return read_array(content, tensor), None
        declared = self.files.manifest.shapes.get(entry.file) if shape is None else shape
        if declared is None and not any(length < 0 for length in tensor.shape_signature or ()):
            declared = tensor.shape
        return read_elements(content, tensor, declared), None

    def notes(self) -> Iterator[str]:
        """What was left out, of all that has been read so far."""
        yield from self._remarks
        if self._in_part:
            yield (
                f"The dump has only the first {max(self._in_part.values()):,} values, or fewer, "
                f"of tensor(s) {listed(sorted(self._in_part), _NAMES_SHOWN)}."
            )
        if self._ignored:
            names = listed(self._ignored, _NAMES_SHOWN)
            yield f"Ignored {len(self._ignored)} file(s) that name no tensor: {names}."


def _reshaped(value: Array, shape: Shape) -> Array:
    """Flat values and axes of size 1 are unambiguous; any other shape may be another layout."""
    if value.ndim == 1 and value.size != prod(shape):
        raise InputError(
            f"it has {value.size:,} {value.dtype} values, "
            f"but the tensor is {list(shape)} and has {prod(shape):,}"
        )
    if list(value.squeeze().shape) not in ([size for size in shape if size != 1], [prod(shape)]):
        raise InputError(f"it has shape {list(value.shape)}, but the tensor has {list(shape)}")
    return value.reshape(shape)


def _shape_for_size(tensor: Tensor, size: int) -> Shape:
    """The declared shape, with its one open dimension (if it has one) fitted to `size` values."""
    signature = tensor.shape_signature or ()
    unit = -prod(signature)
    if signature.count(-1) != 1 or unit <= 0 or size < unit:
        return tensor.shape
    return tuple(size // unit if length < 0 else length for length in signature)
