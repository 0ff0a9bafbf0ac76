"""TensorLists. Each operator is a function of its operands. An unset item reads as zeros."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from math import prod
from typing import Any, TypeVar

import numpy as np

from interp.errors import BrokenModelError, InputError
from interp.formats.tflite.flex import read_attributes
from interp.frozen import frozen
from interp.graph import Array, DType, Shape, Tensor
from interp.kernels.checks import DATA, INDICES, require_type, single_value
from interp.kernels.movement.base import integers, sizes
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Context, EffectStep, Step
from interp.kernels.tensor_lists.lists import PartialShape, TensorList, merged, partial_shape

_ELEMENTS, _LISTS = DATA - {DType.STRING}, frozenset({DType.VARIANT})
_TYPES = {"list": _LISTS, "other": _LISTS, "lists": _LISTS, "item": _ELEMENTS, "tensor": _ELEMENTS}
_BYTES_PER_ITEM = 256  # A view and its place in the list.
_WORK_PER_ITEM = 50_000  # Items are handled one at a time, in Python.
_ITEMS_PER_LIST = 8  # Making a list takes about as long as this many items.

_Function = TypeVar("_Function", bound=Callable[..., Any])


class ListStep(EffectStep):
    """Its shapes lie inside the lists, so it counts its memory and work as it runs."""

    function: Callable[..., Any]
    attributes: Mapping[str, Any]
    shapes: tuple[Shape | None, ...]
    dtype: DType  # Of the first output that is not a list.

    keeps_state, opens_handles = False, True

    def shape(self, context: Context, *operands: Array) -> list[Shape | None]:
        return list(self.shapes)

    def run(self, context: Context, *operands: Array) -> list[Array]:
        results = self.function(_Job(self, context), *operands)
        arrays = []
        for result in results if isinstance(results, tuple) else (results,):
            if isinstance(result, TensorList):
                context.check_memory(result.nbytes, "the size of the list")
            arrays.append(np.asarray(result))
        return arrays


@frozen
class _Job:
    step: ListStep
    context: Context

    def charge(self, count: int) -> None:
        """Call before going through so many items."""
        self.context.check_memory(count * _BYTES_PER_ITEM, "the size of the list")
        self.context.spend(count * _WORK_PER_ITEM)

    def items(self, source: TensorList) -> Iterable[tuple[int, Array]]:
        self.charge(source.most_items)
        return source.items()

    def full_shape(self, source: TensorList, hint: Array) -> Shape:
        """The one shape that all elements have, which unset ones take too."""
        shape = merged(source.element_shape, partial_shape(hint))
        if shape is None or -1 in shape:
            for _, item in self.items(source):
                shape = merged(shape, item.shape)
        if shape is None or -1 in shape:
            raise InputError("nothing says what shape the list's elements have")
        return shape

    def zeros(self, source: TensorList, shape: Shape) -> Array:
        dtype = self.step.dtype.numpy
        source.require_type(dtype)
        self.context.check_memory(prod(filter(None, shape)) * dtype.itemsize, "its output")
        return np.zeros(shape, dtype)

    def item(self, source: TensorList, index: int, element_shape: Array) -> Array:
        if (item := source.item(index)) is None:
            return self.zeros(source, self.full_shape(source, element_shape))
        source.require_type(self.step.dtype.numpy)
        return item

    def stacked(
        self, source: TensorList, count: int, items: Iterable[tuple[int, Any]], hint: Array
    ) -> Array:
        shape = self.full_shape(source, hint)
        output = self.zeros(source, (count, *shape))
        for row, item in items:
            if item is not None:
                merged(shape, item.shape)
                output[row] = item
        return output

    def rows(self, tensor: Array, places: Sequence[int] | None = None) -> list[tuple[int, Array]]:
        if tensor.ndim == 0 or (places is not None and len(places) != len(tensor)):
            raise InputError(f"tensor {list(tensor.shape)} must have one row for each index")
        self.charge(len(tensor))
        return [(at, tensor[row, ...]) for row, at in enumerate(places or range(len(tensor)))]


def _list_operator(name: str, takes: str, gives: str) -> Callable[[_Function], _Function]:
    """Operands and outputs are typed by their names; those not in `_TYPES` are integers."""
    operands = [Operand(word, _TYPES.get(word, INDICES)) for word in takes.split()]
    results = gives.split()

    def register(function: _Function) -> _Function:
        @operator(f"Flex{name}", *operands, outputs=len(results), custom=True)
        def prepare(setup: Setup, *_: Tensor) -> Step:
            for word, output in zip(results, setup.outputs, strict=True):
                require_type(f"output {word}", output, _TYPES.get(word, INDICES))
            shapes = tuple(() if word in ("list", "length") else None for word in results)
            types = (output.dtype for output in setup.outputs if output.dtype not in _LISTS)
            attributes = read_attributes(setup.node.custom_options)
            return ListStep(function, attributes, shapes, next(types, DType.VARIANT))

        return function

    return register


def _list(handle: Array) -> TensorList:
    held = single_value("list", handle).item()
    if not isinstance(held, TensorList):
        raise BrokenModelError("its operand is not a list that a TensorList operator made")
    return held


def _number(name: str, operand: Array) -> int:
    return int(single_value(name, operand))


@_list_operator("EmptyTensorList", "element_shape max_num_elements", "list")
def empty(job: _Job, element_shape: Array, most: Array) -> TensorList:
    capacity = _number("max_num_elements", most)
    bounded = 0 <= capacity < TensorList.capacity
    return TensorList(
        None, partial_shape(element_shape), 0, capacity if bounded else TensorList.capacity
    )


@_list_operator("TensorListReserve", "element_shape num_elements", "list")
def reserve(job: _Job, element_shape: Array, length: Array) -> TensorList:
    return TensorList(None, partial_shape(element_shape), _number("num_elements", length))


@_list_operator("TensorListFromTensor", "tensor element_shape", "list")
def from_tensor(job: _Job, tensor: Array, element_shape: Array) -> TensorList:
    return TensorList(tensor.dtype, partial_shape(element_shape)).with_items(job.rows(tensor))


@_list_operator("TensorListScatter", "tensor indices element_shape", "list")
@_list_operator("TensorListScatterV2", "tensor indices element_shape num_elements", "list")
def scatter(
    job: _Job, tensor: Array, indices: Array, element_shape: Array, length: Array | None = None
) -> TensorList:
    wanted = -1 if length is None else _number("num_elements", length)
    start = TensorList(tensor.dtype, partial_shape(element_shape), 0 if wanted == -1 else wanted)
    filled = start.with_items(job.rows(tensor, sizes("indices", indices)))
    if wanted not in (-1, filled.length):
        raise InputError(f"index {filled.length - 1} is outside a list of {wanted} items")
    return filled


@_list_operator("TensorListScatterIntoExistingList", "list tensor indices", "list")
def scatter_into(job: _Job, handle: Array, tensor: Array, indices: Array) -> TensorList:
    return _list(handle).with_items(job.rows(tensor, sizes("indices", indices)))


@_list_operator("TensorListSplit", "tensor element_shape lengths", "list")
def split(job: _Job, tensor: Array, element_shape: Array, lengths: Array) -> TensorList:
    job.charge(lengths.size)
    edges = list(accumulate(sizes("lengths", lengths), initial=0))
    if tensor.shape[:1] != (edges[-1],):
        raise InputError(f"lengths add up to {edges[-1]}, but tensor is {list(tensor.shape)}")
    pieces = enumerate(tensor[start:stop] for start, stop in pairwise(edges))
    return TensorList(tensor.dtype, partial_shape(element_shape)).with_items(pieces)


@_list_operator("TensorListSetItem", "list index item", "list")
def set_item(job: _Job, handle: Array, index: Array, item: Array) -> TensorList:
    source, position = _list(handle), _number("index", index)
    if job.step.attributes.get("resize_if_index_out_of_bounds"):
        return source.with_items([(position, item)])
    return source.replacing({position: item})


@_list_operator("TensorListGetItem", "list index element_shape", "item")
def get_item(job: _Job, handle: Array, index: Array, element_shape: Array) -> Array:
    return job.item(_list(handle), _number("index", index), element_shape)


@_list_operator("TensorListPushBack", "list item", "list")
def push_back(job: _Job, handle: Array, item: Array) -> TensorList:
    source = _list(handle)
    return source.with_items([(source.length, item)])


@_list_operator("TensorListPushBackBatch", "lists tensor", "lists")
def push_back_batch(job: _Job, handles: Array, tensor: Array) -> Array:
    job.charge(handles.size * _ITEMS_PER_LIST)
    rows = job.rows(tensor, range(handles.size))
    pushed = [push_back(job, handles.reshape(-1)[at, ...], row) for at, row in rows]
    return np.array(pushed, object).reshape(handles.shape)


@_list_operator("TensorListPopBack", "list element_shape", "list item")
def pop_back(job: _Job, handle: Array, element_shape: Array) -> tuple[TensorList, Array]:
    source = _list(handle)
    item = job.item(source, source.length - 1, element_shape)
    return source.resized(source.length - 1), item


@_list_operator("TensorListResize", "list size", "list")
def resize(job: _Job, handle: Array, size: Array) -> TensorList:
    source, length = _list(handle), _number("size", size)
    if length < source.length - 1:
        job.charge(source.most_items)
    return source.resized(length)


@_list_operator("TensorListConcatLists", "list other", "lists")
def concat_lists(job: _Job, firsts: Array, seconds: Array) -> Array:
    if firsts.shape != seconds.shape:
        raise InputError(f"cannot pair lists of shapes {firsts.shape} and {seconds.shape}")
    job.charge(firsts.size * _ITEMS_PER_LIST)
    joined = np.empty(firsts.shape, object)
    for at in np.ndindex(firsts.shape):
        first, second = (_list(np.asarray(lists[at])) for lists in (firsts, seconds))
        moved = ((first.length + index, item) for index, item in job.items(second))
        joined[at] = first.resized(first.length + second.length).with_items(moved)
    return joined


@_list_operator("ZerosLike", "list", "list")
def zeros_like(job: _Job, handle: Array) -> TensorList:
    """Where the gradient of a loop starts."""
    source = _list(handle)
    return source.replacing({at: np.zeros_like(item) for at, item in job.items(source)})


@_list_operator("TensorListLength", "list", "length")
def length(job: _Job, handle: Array) -> int:
    return _list(handle).length


@_list_operator("TensorListElementShape", "list", "element_shape")
def element_shape_of(job: _Job, handle: Array) -> Array:
    shape = _list(handle).element_shape
    return np.array(-1 if shape is None else shape, np.int64)


@_list_operator("TensorListStack", "list element_shape", "tensor")
def stack(job: _Job, handle: Array, element_shape: Array) -> Array:
    source = _list(handle)
    if (stated := job.step.attributes.get("num_elements", -1)) not in (-1, source.length):
        raise InputError(f"the list has {source.length} items, but num_elements is {stated}")
    return job.stacked(source, source.length, job.items(source), element_shape)


@_list_operator("TensorListGather", "list indices element_shape", "tensor")
def gather(job: _Job, handle: Array, indices: Array, element_shape: Array) -> Array:
    source = _list(handle)
    job.charge(indices.size)
    chosen = [source.item(index) for index in integers("indices", indices.reshape(-1))]
    return job.stacked(source, len(chosen), enumerate(chosen), element_shape)


@_list_operator("TensorListConcat", "list", "tensor lengths")
@_list_operator("TensorListConcatV2", "list element_shape leading_dims", "tensor lengths")
def concat(
    job: _Job, handle: Array, element_shape: Array | None = None, leading_dims: Array | None = None
) -> tuple[Array, Array]:
    source = _list(handle)
    job.charge(source.length)
    stated = job.step.attributes.get("element_shape")
    hint = partial_shape(element_shape) if element_shape is not None else stated
    if not isinstance(hint, tuple | None):
        raise BrokenModelError(f"the attribute element_shape is {hint}, which is not a shape")
    shape = merged(source.element_shape, hint)
    items = dict(source.items())
    row = _row_shape([shape, *(item.shape for item in items.values())])
    unset = dict(enumerate(() if leading_dims is None else sizes("leading_dims", leading_dims)))
    usual = shape[0] if shape else -1
    lengths = [
        len(items[index]) if index in items else usual if usual != -1 else unset.get(index, -1)
        for index in range(source.length)
    ]
    if min(lengths, default=0) < 0:
        raise InputError("nothing says how long the list's unset items are")
    starts = list(accumulate(lengths, initial=0))
    output = job.zeros(source, (starts[-1], *row))
    for index, item in items.items():
        output[starts[index] : starts[index + 1]] = item
    return output, np.array(lengths, np.int64)


def _row_shape(shapes: Iterable[PartialShape]) -> Shape:
    row = None
    for shape in shapes:
        if shape == ():
            raise InputError("a list of scalars cannot be concatenated")
        row = merged(row, shape and shape[1:])
    if row is None or min(row, default=0) < 0:
        raise InputError("nothing says what shape the list's elements have")
    return row
