"""The size of TFLite Micro's arena, found as its allocator finds it.

Its structures are counted at their sizes on a 64-bit host, which no board's exceed.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from math import prod
from typing import NamedTuple

import numpy as np

from interp.devices.micro import micro_kernels
from interp.devices.objections import Use, uses_in
from interp.formats.tflite.flexbuffer import read_options
from interp.graph import DType, Model, Tensor
from interp.graph.model import ABSENT

_ALIGNMENT = 16
_ALLOCATORS = 640  # With the planner, and room to align the arena's two ends.
_SUBGRAPH, _TENSOR, _NODE, _SCRATCH_HANDLE, _RESOURCE = 24, 24, 64, 8, 48
_FULL_TENSOR, _SCALES = 64, 32  # What the application and a preparing kernel see of a tensor.
# While it plans, the allocator lists every tensor, and the planner every buffer that it places.
_LISTED, _PLACED, _REQUEST, _SPARE_REQUESTS = 32, 40, 16, 12
_SOFTMAX_TABLES = 2 * 1040
_CALLS = tuple(f"{role}_subgraph_index" for role in ("cond", "body", "then", "else", "init"))
_OFFLINE_PLAN = "OfflineMemoryAllocation"
# The axis of the weights along which a kernel keeps a multiplier and a shift, even for floats.
_CHANNEL_AXIS = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "TRANSPOSE_CONV": 0}


@dataclass(frozen=True)
class Arena:
    """In bytes."""

    total: int
    tensors: int  # With the kernels' scratch buffers, as the planner overlaps them.
    persistent: int  # State, and the description of each tensor and node.
    startup: int  # What AllocateTensors needs for itself, beyond the room of `tensors`.


class _Buffer(NamedTuple):
    size: int
    first: int
    last: int
    offset: int = -1  # If the file fixes it.


def arena_of(model: Model) -> Arena:
    uses, main, tensors = uses_in(*model.subgraphs), model.subgraphs[0], model.tensors
    requests = sum(len(scratch_sizes(use)) for use in uses)
    persistent = (
        _ALLOCATORS
        + _SUBGRAPH * len(model.subgraphs)
        + _TENSOR * len(tensors)
        + _SCRATCH_HANDLE * requests
        + sum(_NODE + _kernel_data(use) for use in uses)
        + sum(_aligned(_bytes(tensor)) for tensor in tensors if tensor.is_variable)
        + sum(_RESOURCE + _aligned(size) for size in resource_sizes(model).values())
        + sum(8 + _described(main.tensors[index]) for index in (*main.inputs, *main.outputs))
    )
    buffers = _buffers(model)
    placed = _place(buffers)
    planning = _LISTED * (len(tensors) + requests) + _PLACED * len(buffers)
    preparing = max(map(_preparing, uses), default=0)
    needed = max(planning, preparing) + _REQUEST * (requests + _SPARE_REQUESTS)
    persistent, startup = _aligned(persistent), _aligned(max(needed - placed, 0))
    return Arena(placed + persistent + startup, placed, persistent, startup)


def resource_sizes(model: Model) -> dict[object, int]:
    """The bytes of each resource variable, by its name."""
    sizes: dict[object, int] = {}
    for graph in model.subgraphs:
        names = graph.variable_handles
        sizes |= {name: 0 for name in names.values() if name not in sizes}
        for node in graph.nodes:
            if node.op == "ASSIGN_VARIABLE" and node.inputs[1:] and node.inputs[0] in names:
                sizes[names[node.inputs[0]]] = _bytes(graph.tensors[node.inputs[1]])
    return sizes


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _bytes(tensor: Tensor) -> int:
    return tensor.size * (4 if tensor.dtype is DType.RESOURCE else tensor.dtype.numpy.itemsize)


def _described(tensor: Tensor) -> int:
    held = tensor.quantization
    return _FULL_TENSOR + (_SCALES + 4 * held.scales.size if held else 0)


def _preparing(use: Use) -> int:
    """Most kernels ask for their tensors twice, and none is freed until the node is prepared."""
    times = 1 if use.node.op == "UNIDIRECTIONAL_SEQUENCE_LSTM" else 2
    return times * sum(map(_described, use.inputs + use.outputs))


def _kernel_data(use: Use) -> int:
    kernel = micro_kernels().get(use.node.op)
    return (-(-kernel.bytes // 8) * 8 if kernel else 0) + sum(map(_aligned, _tables(use)))


def _tables(use: Use) -> Iterator[int]:
    """What a kernel keeps whose size depends on the node."""
    inputs = use.inputs
    match use.node.op, inputs, use.outputs:
        case op, [_, weights, *_], _ if op in _CHANNEL_AXIS:
            yield from [4 * prod(weights.shape[_CHANNEL_AXIS[op] :][:1])] * 2
        case "FULLY_CONNECTED", [_, Tensor(quantization=held), *_], _:
            yield from [4 * held.scales.size] * 2 if held and not held.per_tensor else ()
        case "SOFTMAX", [Tensor(dtype=DType.INT16)], _:
            yield _SOFTMAX_TABLES
        case "BATCH_MATMUL", [left, right], _:
            for tensor, is_copied in (
                (left, use.option("adj_x")),
                (right, not use.option("adj_y")),
            ):
                yield from (_TENSOR, 4 + 4 * len(tensor.shape), _bytes(tensor)) if is_copied else ()
        case "SignalRfft" | "SignalIrfft", _, [output]:
            yield 5 * output.dtype.numpy.itemsize * prod(output.shape[-1:]) // 2
        case "SignalFilterBank" | "SignalFilterBankSpectralSubtraction", _, [output, *_]:
            yield _bytes(output) * (2 if use.node.op == "SignalFilterBank" else 1)
        case "SignalDelay" | "SignalFramer" | "SignalOverlapAdd" | "SignalStacker", [input], _:
            # A ring for each row, which holds its samples twice.
            options = read_options(use.node.custom_options)
            kept = (options.get(name) for name in ("delay_length", "frame_size"))
            length = prod(input.shape[-1:]) + sum(n for n in kept if isinstance(n, int) and n > 0)
            length += use.outputs[0].size * (use.node.op == "SignalStacker")
            yield prod(input.shape[:-1]) * (4 * length + 96)


def scratch_sizes(use: Use) -> list[int]:
    """The buffers that a kernel asks for while it runs."""
    match use.node.op, use.inputs, use.outputs:
        case "CONV_2D" | "DEPTHWISE_CONV_2D" | "FULLY_CONNECTED", [_, weights, *_], _:
            return [weights.size] if weights.dtype is DType.INT4 else []
        case "TRANSPOSE_CONV", _, [output] if output.dtype is not DType.FLOAT32:
            return [4 * _bytes(output)]
        case "UNIDIRECTIONAL_SEQUENCE_LSTM", _, _ if cell := use.operand(19):
            return [_bytes(cell)] * 4
        case "SVDF", [input, features, *_], [output]:
            filters = 4 * prod(input.shape[:1]) * prod(features.shape[:1])
            return [filters, 4 * output.size] if input.dtype is DType.INT8 else [filters]
        case "MEAN" | "SUM", [input, axes], [output] if input.dtype is not DType.FLOAT32:
            return [4 * output.size, 4 * len(input.shape), 4 * axes.size]
        case "MEAN" | "SUM" | "REDUCE_MAX" | "REDUCE_MIN" | "REDUCE_ALL", [input, axes], _:
            return [4 * len(input.shape), 4 * axes.size]
        case "MIRROR_PAD", [input, _], _:
            return [4 * len(input.shape)] * 2
        case "ADD_N", inputs, _:
            return [8 * len(inputs)]
        case "SignalRfft", _, [output]:
            return [output.dtype.numpy.itemsize * prod(output.shape[-1:])]
        case "TFLite_Detection_PostProcess", [_, scores, _], _ if len(scores.shape) == 3:
            _, boxes, classes = scores.shape
            most = read_options(use.node.custom_options).get("max_detections")
            most = most if isinstance(most, int) else 0
            words = [4, classes, 1, 1, most, most, 1, most, max(classes, most), min(boxes, most)]
            return [boxes, *(4 * boxes * each for each in words)]
    return []


def _buffers(model: Model) -> list[_Buffer]:
    """Each buffer to place, with the times at which it is first written and last read."""
    clock, now = count(1), 0
    first: dict[tuple[int, int], int] = {}
    last: dict[tuple[int, int], int] = {}
    scratch: dict[tuple[int, int], list[_Buffer]] = {}
    walked: set[int] = set()

    def touch(subgraph: int, indices: tuple[int, ...], creates: bool = True) -> None:
        for index in set(indices) - {ABSENT}:
            last[subgraph, index] = now
            if creates:
                first.setdefault((subgraph, index), now)

    def walk(subgraph: int) -> None:
        nonlocal now
        graph = model.subgraphs[subgraph]
        touch(subgraph, graph.inputs)
        if subgraph in walked:  # Following each call anew could take exponential time.
            touch(subgraph, tuple(range(len(graph.tensors))), creates=False)
            return
        walked.add(subgraph)
        for position, node in enumerate(graph.nodes):
            now = began = next(clock)
            touch(subgraph, node.outputs)
            for callee in (node.options[name] for name in _CALLS if name in node.options):
                now = next(clock)
                walk(callee)
            touch(subgraph, node.inputs + node.outputs, creates=False)
            sizes = scratch_sizes(Use(node, graph.tensors))
            scratch[subgraph, position] = [_Buffer(_aligned(size), began, now) for size in sizes]
        touch(subgraph, graph.outputs)

    walk(0)
    every = [(s, i) for s, graph in enumerate(model.subgraphs) for i in range(len(graph.tensors))]
    plan = model.metadata.get(_OFFLINE_PLAN, np.zeros(0, np.uint8))[12:]
    offsets = plan.view("<i4").tolist() if plan.size == 4 * len(every) else [-1] * len(every)
    buffers = []
    for key, offset in zip(every, offsets, strict=True):
        tensor = model.subgraphs[key[0]].tensors[key[1]]
        if tensor.size and not tensor.is_constant and not tensor.is_variable:
            times = first.get(key, -1), last.get(key, -1)
            buffers.append(_Buffer(_aligned(_bytes(tensor)), *times, offset))
    return buffers + [buffer for key in sorted(scratch) for buffer in scratch[key]]


def _place(buffers: list[_Buffer]) -> int:
    """Put the largest first, each in the lowest gap that is free all its life. Gives the top."""
    ordered = buffers[::-1]  # Of two that are as large, the later goes first.
    ordered.sort(key=lambda buffer: (buffer.offset < 0, -buffer.size))
    sizes, firsts, lasts, offsets = np.array(ordered, np.int64).reshape(-1, 4).T.copy()
    for k in np.flatnonzero(offsets < 0):
        live = np.flatnonzero((firsts[:k] <= lasts[k]) & (lasts[:k] >= firsts[k]))
        live = live[np.argsort(offsets[live], kind="stable")]
        floors = np.maximum.accumulate(np.append(0, offsets[live] + sizes[live]))
        offsets[k] = floors[np.append(offsets[live] - floors[:-1] >= sizes[k], True).argmax()]
    return int((offsets + sizes).max(initial=0))
