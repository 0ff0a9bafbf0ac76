"""Ways to damage a model: in its bytes, or in the fields of a well-formed file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from math import inf, nan, prod
from random import Random
from typing import Any, TypeVar

import numpy as np
from flatbuffers import flexbuffers

from interp.errors import BrokenModelError, InterpError
from interp.formats.tflite.flex import read_attributes, write_attributes
from interp.formats.tflite.flexbuffer import read_options
from interp.formats.tflite.option_tables import ENUMERATIONS, members, options_table
from interp.graph import Array, DType, Model, Node, Quantization, Shape, Subgraph, Tensor
from interp.graph.builder import quantization
from interp.kernels.registry import OPERATORS

_Item = TypeVar("_Item")

SMALL = (0, 0, 1, 1, 2, 3, 4, 5, 7, 17, 33, -1, -1, -2, -3)
LARGE = (127, 128, 255, -129, 1000, 32767, 65536, -65536, 10**6, 2**24, 2**30, 2**31 - 1, -(2**31))
REALS = (
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    1e-45,
    1e-30,
    1e-9,
    1e-4,
    300.0,
    1e9,
    3e38,
    -3e38,
    inf,
    -inf,
    nan,
)
MOST_ELEMENTS = 2**20  # In a constant or an input that is made for a trial.


def _integer(rng: Random, near: int = 0) -> int:
    return rng.choice(rng.choice([SMALL, SMALL, LARGE, (near + 1, near - 1, -near, near * 2)]))


def _int32(rng: Random, near: int = 0) -> int:
    return max(min(_integer(rng, near), 2**31 - 1), -(2**31))


def _with_one(
    rng: Random, items: Sequence[_Item], change: Callable[[_Item], _Item]
) -> tuple[_Item, ...]:
    chosen = rng.randrange(len(items) or 1)
    return tuple(change(item) if place == chosen else item for place, item in enumerate(items))


def _relisted(rng: Random, items: Sequence[_Item], new: Callable[[], _Item]) -> tuple[_Item, ...]:
    """With one item replaced, added or dropped, or with all in another order."""
    place, kind = rng.randint(0, len(items)), rng.randrange(6)
    if kind == 0:
        return tuple(rng.sample(list(items), len(items)))
    if kind == 1:
        return (*items[:place], *items[place + 1 :]) if rng.random() < 0.7 else ()
    if kind == 2:
        return (*items[:place], new(), *items[place:])
    return _with_one(rng, items, lambda _: new())


def wild_values(rng: Random, values: Array) -> Array:
    """A copy with one element, or all of them, at an extreme."""
    if values.dtype.hasobject or not values.size:
        return values
    wide = rng.choice([_integer(rng)] * 6 + [2**63 - 1, -(2**63), 2**32])
    changed = values.copy()
    place = rng.randrange(values.size) if rng.random() < 0.7 else slice(None)
    with np.errstate(all="ignore"):
        number = np.array(rng.choice(REALS) if values.dtype.kind in "fc" else wide)
        changed.reshape(-1)[place] = number.astype(values.dtype)
    return changed


def refill(values: Array, shape: Shape, dtype: DType) -> Array | None:
    """The same values, repeated or cut to fit; None if that is not sensible."""
    if min(shape, default=0) < 0 or prod(filter(None, shape)) > MOST_ELEMENTS:
        return None
    if dtype in (DType.RESOURCE, DType.VARIANT):
        return None
    if dtype is DType.STRING and not (values.dtype.hasobject and values.size):
        return np.full(shape, b"a b", object)
    if dtype is not DType.STRING and values.dtype.kind in "Oc":
        values = np.ones(1)
    with np.errstate(all="ignore"):
        return np.resize(values, shape).astype(dtype.numpy)


def _value(tensor: Tensor) -> Array | None:
    """A constant's elements, unless an earlier change has left it without."""
    dense = (
        tensor.data is not None and tensor.sparsity is None and min(tensor.shape, default=0) >= 0
    )
    if (
        dense
        and tensor.data is not None
        and 8 * tensor.data.size >= tensor.size * (tensor.dtype.bits or 32)
    ):
        with suppress(BrokenModelError):
            return tensor.value
    return None


def _redeclared(tensor: Tensor, shape: Shape, dtype: DType) -> Tensor:
    """With data and scales that still fit, so that the change gets past the reader."""
    value, changed = _value(tensor), replace(tensor, shape=shape, dtype=dtype)
    if value is not None and (filling := refill(value, shape, dtype)) is not None:
        changed = changed.holding(filling)
    scaled = tensor.quantization
    if scaled and not scaled.per_tensor and 0 < (count := prod(scaled.grid(shape))) < MOST_ELEMENTS:
        scales, zero_points = (np.resize(v, count) for v in (scaled.scales, scaled.zero_points))
        changed = replace(
            changed, quantization=replace(scaled, scales=scales, zero_points=zero_points)
        )
    return changed


def _quantization(rng: Random, tensor: Tensor) -> Quantization | None:
    old, kind = tensor.quantization or quantization(0.5), rng.randrange(7)
    if kind < 2:
        return replace(old, scales=wild_values(rng, old.scales))
    if kind < 4:
        return replace(old, zero_points=wild_values(rng, old.zero_points))
    if kind == 4 and tensor.shape:
        axis = rng.randrange(len(tensor.shape))
        count = min(max(tensor.shape[axis], 1), 4096)
        return quantization(np.linspace(0.1, 1, count), rng.choice([0, 0, 3]), axis)
    return replace(old, axis=_int32(rng)) if kind == 5 and not old.axes else None


def _tensor(rng: Random, tensor: Tensor) -> Tensor:
    kind, value = rng.randrange(11), _value(tensor)
    if kind < 3:
        sizes = _relisted(
            rng, tensor.shape, lambda: abs(_int32(rng) + 1 >> 1) if rng.random() < 0.9 else -1
        )
        return _redeclared(tensor, sizes, tensor.dtype)
    if kind < 5:
        return _redeclared(tensor, tensor.shape, rng.choice(list(DType)))
    if kind < 8 and value is not None:
        return tensor.holding(wild_values(rng, value))
    if kind < 8 and tensor.sparsity:
        return replace(tensor, sparsity=_anything(rng, tensor.sparsity))
    if kind < 10:
        return replace(tensor, quantization=_quantization(rng, tensor))
    if rng.random() < 0.7:
        return replace(tensor, is_variable=not tensor.is_variable)
    return replace(
        tensor, shape_signature=_relisted(rng, tensor.shape, lambda: -1), name="\x1b[2J/../%s{}"
    )


def _anything(rng: Random, value: Any, name: str = "") -> Any:
    """Another value of the same kind."""
    if isinstance(value, bool):
        return not value
    if isinstance(value, DType):
        return rng.choice(list(DType))
    if isinstance(value, int):
        return _int32(rng, value)
    if isinstance(value, float):
        return rng.choice(REALS)
    if isinstance(value, str) and name in ENUMERATIONS:
        return rng.choice(list(members(ENUMERATIONS[name]).values()))
    if isinstance(value, bytes):
        return mutate_bytes(rng, value)
    if isinstance(value, np.ndarray):
        return wild_values(rng, value)
    if isinstance(value, tuple | list):
        return _relisted(rng, value, lambda: _anything(rng, rng.choice(value or [1])))
    if isinstance(value, dict) and value:
        key = rng.choice(list(value))
        return value | {key: _anything(rng, value[key], key)}
    if hasattr(value, "__dataclass_fields__"):
        return replace(
            value, **_anything(rng, {f.name: getattr(value, f.name) for f in fields(value)})
        )
    return value


def _custom_options(rng: Random, raw: bytes) -> bytes:
    with suppress(BrokenModelError):
        if rng.random() < 0.8 and (options := read_options(raw)):
            return bytes(flexbuffers.Dumps(_anything(rng, options)))
    with suppress(InterpError):
        found = read_attributes(raw).items()
        attributes = {name: value for name, value in found if _is_plain(value)}
        if attributes and rng.random() < 0.8:
            return write_attributes("", _anything(rng, attributes))
    return mutate_bytes(rng, raw)


def _is_plain(value: Any) -> bool:
    values = value if isinstance(value, tuple) else (value,)
    return all(type(each) in (bool, int, float, bytes) for each in values)


def _node(rng: Random, node: Node, tensors: int) -> Node:
    def any_tensor() -> int:
        return rng.randint(-1, tensors - 1)

    kind = rng.randrange(10)
    if kind < 5 and node.custom_options:
        return replace(node, custom_options=_custom_options(rng, node.custom_options))
    if kind < 5 and node.options:
        return replace(node, options=_anything(rng, dict(node.options)))
    if kind < 8:
        return replace(node, inputs=_relisted(rng, node.inputs, any_tensor))
    if kind == 8 and node.intermediates:
        return replace(node, intermediates=_relisted(rng, node.intermediates, any_tensor))
    if kind == 8:
        return replace(node, outputs=_relisted(rng, node.outputs, any_tensor))
    alike = [op for op in OPERATORS.values() if len(op.operands) == len(node.inputs)]
    other = rng.choice(sorted(alike or OPERATORS.values(), key=lambda op: op.name))
    table = None if other.custom else options_table(other.name)
    shared = table is not None and table == options_table(node.op)
    options = node.options if shared else {}
    return replace(node, op=other.name, is_custom=other.custom, options=options, version=1)


def _subgraph(rng: Random, graph: Subgraph) -> Subgraph:
    count, kind = len(graph.tensors), rng.randrange(20)
    if kind < 9:
        return replace(graph, tensors=_with_one(rng, graph.tensors, lambda t: _tensor(rng, t)))
    if kind < 16:
        return replace(graph, nodes=_with_one(rng, graph.nodes, lambda n: _node(rng, n, count)))
    if kind < 18 and count:  # A constant becomes an input, or an input a constant.
        index = rng.randrange(count)
        tensor, inputs = replace(graph.tensors[index], data=None, sparsity=None), graph.inputs
        if index not in inputs:
            inputs += (index,)
        elif (filling := refill(np.arange(3), tensor.shape, tensor.dtype)) is not None:
            tensor, inputs = tensor.holding(filling), tuple(i for i in inputs if i != index)
        tensors = (*graph.tensors[:index], tensor, *graph.tensors[index + 1 :])
        return replace(graph, tensors=tensors, inputs=inputs)
    if kind == 18 and graph.nodes:
        return replace(graph, nodes=_relisted(rng, graph.nodes, lambda: rng.choice(graph.nodes)))
    side = rng.choice(["inputs", "outputs"])
    listed: Any = _relisted(rng, getattr(graph, side), lambda: rng.randint(0, count))
    return replace(graph, **{side: listed})


def _everywhere(rng: Random, model: Model) -> Model:
    """One size or type is replaced in every tensor, so that the operands still agree."""
    tensors = [tensor for graph in model.subgraphs for tensor in graph.tensors]
    sample, retype = rng.choice(tensors), rng.random() < 0.3
    old_size, new_size = rng.choice(sample.shape or (1,)), rng.choice([0, 0, 1, 2, 65, 3000, 2**20])
    new_type = rng.choice(list(DType))

    def change(tensor: Tensor) -> Tensor:
        if retype and tensor.dtype is sample.dtype:
            return _redeclared(tensor, tensor.shape, new_type)
        if not retype and old_size in tensor.shape:
            shape = tuple(new_size if size == old_size else size for size in tensor.shape)
            return _redeclared(tensor, shape, tensor.dtype)
        return tensor

    graphs = (
        replace(graph, tensors=tuple(map(change, graph.tensors))) for graph in model.subgraphs
    )
    return replace(model, subgraphs=tuple(graphs))


def mutate_fields(rng: Random, model: Model) -> Model:
    for _ in range(rng.choice([1, 1, 1, 2, 2, 3])):
        if rng.random() < 0.15:
            model = _everywhere(rng, model)
        else:
            graphs = _with_one(rng, model.subgraphs, lambda graph: _subgraph(rng, graph))
            model = replace(model, subgraphs=graphs)
    return model


def mutate_bytes(rng: Random, content: bytes) -> bytes:
    changed = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 4, 8]) if content else 0):
        place, kind = rng.randrange(len(content)), rng.randrange(20)
        if kind < 8:
            changed[place] ^= 1 << rng.randrange(8)
        elif kind < 12:
            changed[place] = rng.randrange(256)
        elif kind < 19:
            start = place - place % 4
            changed[start : start + 4] = _int32(rng).to_bytes(4, "little", signed=True)
        else:
            return bytes(changed[:place])
    return bytes(changed)
