"""TensorArrays: TensorFlow 1's lists, which change in place. The flow orders their use."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from interp.errors import InputError
from interp.graph import Array, DType
from interp.kernels.movement.base import integers, sizes
from interp.kernels.select_tf.attributes import Ints
from interp.kernels.select_tf.declaring import Data, Floats, Handle, Indices, Job, number, select_tf
from interp.kernels.select_tf.ragged import row_lengths, splits_of
from interp.kernels.tensor_lists.lists import PartialShape, TensorList, merged

_STEPS_PER_ITEM = 20


@dataclass
class TensorArray:
    items: TensorList
    grows: bool

    def write(self, job: Job, items: dict[int, Array]) -> None:
        job.steps(_STEPS_PER_ITEM * len(items))
        if min(items, default=0) < 0:
            raise InputError(f"index {min(items)} is outside the array")
        self.items = (
            self.items.with_items(items.items()) if self.grows else self.items.replacing(items)
        )
        job.context.check_memory(self.items.nbytes, "the size of the array")

    def read(self, job: Job, index: int, hint: PartialShape = None) -> Array:
        """An item that was never written reads as zeros."""
        if (item := self.items.item(index)) is not None:
            job.hold(item.nbytes, _STEPS_PER_ITEM)
            return item
        return self.zeros(job, (), hint)

    def zeros(self, job: Job, leading: tuple[int, ...], hint: PartialShape) -> Array:
        job.steps(self.items.most_items)
        shape = merged(self.items.element_shape, hint)
        for _, item in self.items.items() if shape is None or -1 in shape else ():
            shape = merged(shape, item.shape)
        if shape is None or -1 in shape:
            raise InputError("nothing says what shape the array's elements have")
        dtype = job.dtypes[0]
        return job.full(leading + shape, np.array(b"" if dtype is DType.STRING else 0, dtype.numpy))


def _array(handle: Array) -> TensorArray:
    if not isinstance(held := handle.flat[0], TensorArray):
        raise InputError("handle is not that of a TensorArray")
    return held


@select_tf("TensorArrayV3")
def create(
    job: Job,
    size: Indices,
    *,
    element_shape: Ints | None = None,
    dynamic_size: bool = False,
    # These three only let TensorFlow save memory, infer shapes and name the array.
    clear_after_read: bool = True,
    identical_element_shapes: bool = False,
    tensor_array_name: bytes = b"",
) -> list[Array]:
    array = TensorArray(TensorList(None, element_shape, number("size", size)), dynamic_size)
    return [np.full(2, array, object), np.zeros((), np.float32)]


@select_tf("TensorArrayWriteV3")
def write(job: Job, handle: Handle, index: Indices, value: Data, flow_in: Floats) -> Array:
    _array(handle).write(job, {number("index", index): value.copy()})
    return flow_in


@select_tf("TensorArrayScatterV3")
def scatter(job: Job, handle: Handle, indices: Indices, value: Data, flow_in: Floats) -> Array:
    job.hold(0, indices.size)
    places, rows = integers("indices", indices, len(value)), value.copy()
    _array(handle).write(job, {place: rows[row, ...] for row, place in enumerate(places)})
    return flow_in


@select_tf("TensorArraySplitV3")
def split(job: Job, handle: Handle, value: Data, lengths: Indices, flow_in: Floats) -> Array:
    job.hold(0, lengths.size)
    edges, rows = splits_of(sizes("lengths", lengths)), value.copy()
    row_lengths(edges, len(value))
    _array(handle).write(job, dict(enumerate(rows[start:end] for start, end in pairwise(edges))))
    return flow_in


@select_tf("TensorArrayReadV3")
def read(job: Job, handle: Handle, index: Indices, flow_in: Floats) -> Array:
    return _array(handle).read(job, number("index", index))


@select_tf("TensorArrayGatherV3")
def gather(
    job: Job,
    handle: Handle,
    indices: Indices,
    flow_in: Floats,
    *,
    element_shape: Ints | None = None,
) -> Array:
    array = _array(handle)
    items = [array.read(job, index, element_shape) for index in integers("indices", indices)]
    return np.stack(items) if items else array.zeros(job, (0,), element_shape)


@select_tf("TensorArrayConcatV3")
def concatenate(
    job: Job, handle: Handle, flow_in: Floats, *, element_shape_except0: Ints | None = None
) -> list[Array]:
    array = _array(handle)
    job.steps(_STEPS_PER_ITEM * array.items.length)
    items = [array.read(job, index) for index in range(array.items.length)]
    if not items and element_shape_except0 is not None:
        return [array.zeros(job, (), (0, *element_shape_except0)), np.zeros(0, np.int64)]
    return [np.concatenate(items), np.array([len(item) for item in items])]


@select_tf("TensorArraySizeV3")
def size_of(job: Job, handle: Handle, flow_in: Floats) -> Array:
    return np.array(_array(handle).items.length)


@select_tf("TensorArrayCloseV3")
def close(job: Job, handle: Handle) -> list[Array]:
    _array(handle).items = TensorList(None, None)
    return []
