"""Checkpoints. They are the only files that a model can reach, and only in the caller's folder."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, TypeAlias

from interp.errors import InputError, UnsupportedModelError
from interp.formats.files import atomic_write
from interp.formats.tensorflow import checkpoints
from interp.formats.tensorflow.checkpoints import Saved
from interp.formats.tensorflow.sorted_table import MAGIC, Stretches
from interp.graph import Array, DType
from interp.kernels.checks import DATA
from interp.kernels.select_tf.declaring import Job, Strings, number, select_tf, takes

_UNLISTED = {DType.UINT32, DType.UINT64, DType.COMPLEX64, DType.COMPLEX128, DType.BFLOAT16}
_STORABLE = {dtype for dtype in DATA if dtype.bits >= 8}
Listable: TypeAlias = Annotated[Array, takes(_STORABLE - _UNLISTED | {DType.STRING})]
Storable: TypeAlias = Annotated[Array, takes(_STORABLE)]

_STEPS_TO_WRITE = 10**5  # So that a loop cannot make millions of files.


@select_tf("Save", keeps_state=True)
def save(job: Job, filename: Strings, tensor_names: Strings, *data: Listable) -> list[Array]:
    job.hold(0, sum(values.size for values in data) // 3)
    with _checkpoint(job, filename) as name:
        _write(job, {name: checkpoints.write_single(_by_name(job, tensor_names, data))})
    return []


@select_tf("Restore", keeps_state=True)
def restore(
    job: Job, file_pattern: Strings, tensor_name: Strings, *, preferred_shard: int = -1
) -> list[Array]:
    with _checkpoint(job, file_pattern) as name:
        found = checkpoints.read_single(_opened(job, name), number("tensor_name", tensor_name))
        return _as_outputs(job, [found])


@select_tf("SaveV2", keeps_state=True)
def save_bundle(
    job: Job, prefix: Strings, tensor_names: Strings, shape_and_slices: Strings, *tensors: Storable
) -> list[Array]:
    _refuse_slices(shape_and_slices)
    with _checkpoint(job, prefix) as name:
        files = checkpoints.write_bundle(_by_name(job, tensor_names, tensors))
        _write(job, {name + ending: content for ending, content in files.items()})
    return []


@select_tf("RestoreV2", keeps_state=True)
def restore_bundle(
    job: Job, prefix: Strings, tensor_names: Strings, shape_and_slices: Strings
) -> list[Array]:
    _refuse_slices(shape_and_slices)
    with _checkpoint(job, prefix) as name:
        if _inside_folder(job, name + checkpoints.INDEX).exists():
            find = partial(checkpoints.read_bundle, lambda ending: _opened(job, name + ending))
        else:
            find = partial(checkpoints.read_single, _opened(job, name))
        return _as_outputs(job, [find(tensor_name) for tensor_name in tensor_names.flat])


def _refuse_slices(shape_and_slices: Array) -> None:
    if any(shape_and_slices.flat):
        raise UnsupportedModelError("shape_and_slices must be empty: only whole tensors are kept")


def _by_name(job: Job, names: Array, tensors: Sequence[Array]) -> dict[bytes, Saved]:
    if not names.size == len({*names.flat} - {b""}) == len(tensors):
        raise InputError(f"its {len(tensors)} tensors each need a name of their own")
    typed = map(Saved, tensors, job.operand_types[len(job.operand_types) - len(tensors) :])
    return dict(zip(names.flat, typed, strict=True))


def _as_outputs(job: Job, found: Sequence[Saved]) -> list[Array]:
    for saved, dtype in zip(found, job.dtypes, strict=True):
        if saved.dtype is not dtype:
            raise InputError(f"the tensor was saved as {saved.dtype}, but is wanted as {dtype}")
    return [saved.values for saved in found]


@contextmanager
def _checkpoint(job: Job, operand: Array) -> Iterator[str]:
    """Gives the checkpoint's name, and puts it in any error."""
    name = os.fsdecode(number("the checkpoint's name", operand))
    try:
        if "\0" in name:
            raise InputError("no file can have that name")
        yield name
    except (OSError, InputError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(f"checkpoint {name!r:.200}: {reason}") from error


def _inside_folder(job: Job, name: str) -> Path:
    folder = job.context.checkpoint_folder
    if folder is None:
        raise InputError(
            "a model may use files only in a folder that is given to it; "
            "pass checkpoint_folder=FOLDER (--checkpoint-folder FOLDER)"
        )
    job.steps(100)
    path = folder / name
    # Merely looking at a path on another drive, such as a Windows share, would reach outside.
    if path.drive.lower() == folder.drive.lower():
        path = Path(os.path.realpath(path))
    if folder not in path.parents:
        raise InputError(f"it is not inside the checkpoint folder {str(folder)!r}")
    if path.exists() and not path.is_file():
        raise InputError("it is not an ordinary file")
    return path


def _opened(job: Job, name: str) -> Stretches:
    path = _inside_folder(job, name)

    def read(offset: int, size: int) -> bytes:
        with path.open("rb") as file:
            end = file.seek(0, os.SEEK_END)
            start = file.seek(min(offset, end) if offset >= 0 else max(end + offset, 0))
            size = max(min(size, end - start), 0)
            job.hold(16 * size)  # Its checksum takes that much.
            return file.read(size)

    return read


def _write(job: Job, files: Mapping[str, bytes]) -> None:
    """No file is replaced until all are written."""
    with ExitStack() as drafts:
        for name, content in files.items():
            job.steps(_STEPS_TO_WRITE)
            path = _inside_folder(job, name)
            is_table = not name.endswith(checkpoints.shard_ending(0, 1))
            if is_table and path.exists() and _opened(job, name)(-8, 8) not in (MAGIC, b""):
                raise InputError("a file of that name exists, and is not a checkpoint")
            file = drafts.enter_context(atomic_write(path))
            file.write(content)
            file.flush()
