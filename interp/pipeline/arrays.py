"""Reads values that are tensors already: NumPy files, raw bytes, JSON and lines of text."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from interp.errors import InputError, reworded
from interp.formats.tflite.metadata import ZIP_ERRORS
from interp.graph import Array, DType, Shape, storage
from interp.graph.validation import MAX_RANK
from interp.pipeline.plausibility import require_stored_type
from interp.pipeline.shape_fitting import Cut, cut_array, cut_rows, require_cut, taking
from interp.pipeline.slots import Kind, Samples, Slot
from interp.pipeline.text import read_lines

_OPENING_BYTES = 2**16
Opener = Callable[[], AbstractContextManager[IO[bytes]]]


def _cut(shape: Shape, slot: Slot) -> Cut:
    if slot.preparation.hop and len(shape) in (1, 2) and prod(shape):
        return require_cut(cut_rows(shape[0], prod(shape[1:]), slot), slot, str(list(shape)))
    if slot.preparation.hop and prod(shape) > slot.tensor.size:
        raise InputError(f"--hop slides over rows, but {list(shape)} is a stack of samples")
    resizable = len(shape) == len(slot.wanted) > 0
    advice = "if the model can take that too, pass --resize" if resizable else ""
    if len(shape) == 2 and shape[0] > 1 and shape[1] in slot.wanted[2:]:
        advice = "if it is one long recording, --hop cuts it into windows"
    return require_cut(cut_array(shape, slot), slot, str(list(shape)), advice)


def _samples(cut: Cut, shape: Shape, arrays: Iterator[Array], slot: Slot, typed: bool) -> Samples:
    samples = Samples(Kind.TENSOR, cut.count, arrays, cut.notes(shape), typed)
    if cut.window:
        cut.place(samples, shape[0], "rows", slot.preparation.rate)
    return samples


def from_array(array: Array, slot: Slot, typed: bool = True) -> Samples:
    cut = _cut(array.shape, slot)
    return _samples(cut, array.shape, cut.arrays(taking(iter([array.reshape(-1)]))), slot, typed)


def from_values(values: Any, slot: Slot) -> Samples:
    """Nested lists, or one value to fill the whole input with."""
    array = np.array(values, object)
    if array.ndim > MAX_RANK + 1:
        raise slot.misfit(f"lists nested over {MAX_RANK} deep")
    kinds = {type(value) for value in array.flat}
    if list in kinds:
        raise InputError("its lists differ in length, so they do not make an array")
    allowed = {str} if slot.tensor.dtype is DType.STRING else {bool, int, float}
    if not kinds <= allowed:
        odd = next(value for value in array.flat if type(value) not in allowed)
        raise slot.misfit(f"the value {json.dumps(odd, default=repr)[:40]}")
    if slot.tensor.dtype is not DType.STRING:
        array = np.array(values)
    if array.ndim or slot.tensor.size == 1:
        return from_array(array, slot, typed=False)
    slot.check_size(slot.tensor.shape)
    filled = np.broadcast_to(array, slot.tensor.shape)
    return Samples(Kind.TENSOR, 1, iter([filled]), [f"filled with {values!r}"])


def load_json(path: Path) -> Any:
    with reworded((ValueError, RecursionError), InputError, "it is not valid JSON: {error}"):
        return json.loads("".join(read_lines(path)))


def read_json(path: Path, slot: Slot) -> Samples:
    values = load_json(path)
    if isinstance(values, dict):
        values = values[_key_for(slot, list(values))]
    return from_values(values, slot)


def names_in(path: Path, is_json: bool = False) -> list[str]:
    """The names of the arrays in a .npz or a JSON object."""
    if is_json:
        return list(values) if isinstance(values := load_json(path), dict) else []
    with numpy_errors(), zipfile.ZipFile(path) as archive:
        return [name[:-4] for name in archive.namelist() if name.endswith(".npy")]


def _key_for(slot: Slot, keys: Sequence[str]) -> str:
    keys = [key for key in keys if key not in slot.preparation.without_columns]
    # `numpy.savez` numbers the arrays that it is given without names.
    named = [key for key in (slot.name, slot.tensor.name, f"arr_{slot.position}") if key in keys]
    if not named and len(keys) != 1:
        raise InputError(f"it has nothing named {slot.name!r}, but only {list(keys)[:20]}")
    return (named or keys)[0]


def read_raw(path: Path, slot: Slot) -> Samples:
    """Elements as the model stores them, little-endian, for one sample after another."""
    dtype, shape, size = slot.tensor.dtype, slot.tensor.shape, path.stat().st_size
    open_axes = [axis for axis, length in enumerate(slot.wanted) if length < 0][slot.batched :]
    if len(open_axes) > 1 and open_axes[0] == 0:
        del open_axes[0]
    if len(open_axes) == 1:
        step = tuple(1 if axis in open_axes else length for axis, length in enumerate(shape))
        steps = size * 8 // max(prod(step) * dtype.bits, 1)
        shape = tuple(steps if axis in open_axes else length for axis, length in enumerate(shape))
    each = storage.stored_size(dtype, prod(shape))
    cut = Cut(size // each, shape) if each and size % each == 0 else None
    cut = require_cut(cut, slot, f"{size} bytes", f"each sample takes {each}")
    if len(open_axes) > 1 and cut.count > 1:
        raise slot.misfit(f"{size} bytes", "they do not show the open sizes, so save it as .npy")
    if not slot.preparation.raw:
        with path.open("rb") as file:
            parts = size * 8 // dtype.bits if open_axes else cut.count
            require_stored_type(file.read(_OPENING_BYTES), parts, slot)

    def arrays() -> Iterator[Array]:
        with path.open("rb") as file:
            for _ in range(cut.count):
                yield storage.decode(_take(file, np.dtype(np.uint8), each), dtype, shape)

    note = f"{size} bytes taken as {cut.count} of {dtype}{list(shape)}"
    return Samples(Kind.TENSOR, cut.count, arrays(), [note], typed=True)


def read_npy(path: Path, slot: Slot) -> Samples:
    return _read_numpy(lambda: path.open("rb"), slot)


def read_npz(path: Path, slot: Slot) -> Samples:
    member = f"{_key_for(slot, names_in(path))}.npy"

    @contextmanager
    def open_member() -> Iterator[IO[bytes]]:
        with zipfile.ZipFile(path) as archive, archive.open(member) as file:
            yield file

    return _read_numpy(open_member, slot)


def _read_numpy(open_file: Opener, slot: Slot) -> Samples:
    """Reads a stack a sample at a time, which `numpy.load` cannot do without mapping the file."""
    with numpy_errors(), open_file() as file:
        shape, fortran_order, dtype = _header(file)
        if dtype.hasobject:
            raise InputError("it holds pickled Python objects, which are never loaded")
        if fortran_order:
            slot.check_size(shape, dtype.itemsize)
            return from_array(_take(file, dtype, prod(shape)).reshape(shape, order="F"), slot)
    cut = _cut(shape, slot)
    slot.check_size(cut.shape, dtype.itemsize)

    def arrays() -> Iterator[Array]:
        with numpy_errors(), open_file() as file:
            _header(file)
            yield from cut.arrays(partial(_take, file, dtype))

    return _samples(cut, shape, arrays(), slot, typed=True)


def _header(file: IO[bytes]) -> tuple[Shape, bool, np.dtype[Any]]:
    first = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
    shape, fortran_order, dtype = read(file)
    if min(shape, default=0) < 0:
        raise ValueError(f"its shape is {list(shape)}")
    return shape, fortran_order, dtype


def _take(file: IO[bytes], dtype: np.dtype[Any], count: int) -> Array:
    content = file.read(count * dtype.itemsize)
    if len(content) < count * dtype.itemsize:
        raise InputError("it ends early; it was cut short, so save or copy it again")
    return np.frombuffer(content, dtype)


def numpy_errors() -> AbstractContextManager[None]:
    faults = SyntaxError, TokenError, *ZIP_ERRORS
    return reworded(faults, InputError, "it is not a readable NumPy file: {error}")
