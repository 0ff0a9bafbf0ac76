"""A `.tflite` flatbuffer to a graph. Each buffer that a tensor names becomes one `Constant`."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import tflite

from interp.errors import BrokenModelError, InterpError, UnsupportedModelError
from interp.formats.tflite import fields, schema_additions
from interp.formats.tflite.allowance import Allowance
from interp.formats.tflite.option_tables import members, options_table, tensor_type
from interp.graph import (
    Array,
    Constant,
    Model,
    Node,
    Quantization,
    Signature,
    Subgraph,
    Tensor,
)
from interp.graph.memory import address_of
from interp.graph.sparsity import Level, Sparsity
from interp.graph.storage import stored_size
from interp.graph.validation import shape_fault, validate

SCHEMA_VERSION = 3
OPERATOR_NAMES = members(tflite.BuiltinOperator) | schema_additions.OPERATOR_NAMES

ReadExternal = Callable[[schema_additions.ExternalBuffer], Array]


def read_tflite(
    content: Any,
    read_external: ReadExternal,
    keep: Callable[[Array], Array],
    check_nodes: Callable[[int], None] | None = None,
) -> Model:
    """Parse and validate `content`, which is any object that exposes bytes.

    `keep` gives what the model holds for a part of `content`: that view, or a copy.
    `check_nodes` is told the number of nodes before any is read.
    """
    try:
        model = _Reader(content, read_external, keep).model(check_nodes)
    except InterpError:
        raise
    except fields.OUT_OF_BOUNDS as error:
        raise BrokenModelError(
            f"an offset points outside the file's {len(content)} bytes; it is truncated or "
            "damaged, so download or convert it again"
        ) from error
    validate(model)
    return model


def _vector(table: Any, field: str) -> Array:
    vector = getattr(table, f"{field}AsNumpy")()
    return vector if isinstance(vector, np.ndarray) else np.empty(0, np.uint8)


def _item(items: list[Any], index: int, what: str) -> Any:
    if not 0 <= index < len(items):
        raise BrokenModelError(f"{what} {index} does not exist; there are {len(items)}")
    return items[index]


class _Reader:
    def __init__(
        self, content: Any, read_external: ReadExternal, keep: Callable[[Array], Array]
    ) -> None:
        self.bytes = np.frombuffer(content, np.uint8)
        self.root = tflite.Model.GetRootAs(content)
        if self.root.Version() != SCHEMA_VERSION:
            raise UnsupportedModelError(
                f"the file has schema version {self.root.Version()}, not {SCHEMA_VERSION}"
            )
        self.read_external, self.keep = read_external, keep
        self.constants: dict[Hashable, Constant] = {}
        # Equal ones are one object, so that tensors which share a buffer share its layouts too.
        self.quantizations: dict[Hashable, Quantization] = {}
        self.allowance = Allowance(self.bytes.size)
        self.external = schema_additions.external_buffers(self.root, self.allowance)
        self.buffers = [self.buffer(table) for table in self.children(self.root, "Buffers")]
        self.opcodes = [self.opcode(table) for table in self.children(self.root, "OperatorCodes")]

    def integers(self, table: Any, field: str) -> tuple[int, ...]:
        return tuple(self.allowance.take(_vector(table, field)).tolist())

    def text(self, raw: bytes | None) -> str:
        return self.allowance.take(raw or b"").decode(errors="replace")

    def children(self, table: Any, field: str) -> Iterator[Any]:
        count = getattr(table, f"{field}Length")()
        self.allowance.take_tables(count)
        return map(getattr(table, field), range(count))

    def model(self, check_nodes: Callable[[int], None] | None) -> Model:
        subgraphs = list(self.children(self.root, "Subgraphs"))
        count = sum(subgraph.OperatorsLength() for subgraph in subgraphs)
        if check_nodes and 4 * count < self.bytes.size:  # A greater count is damage.
            check_nodes(count)
        return Model(
            self.each("subgraph", self.subgraph, iter(subgraphs)),
            dict(map(self.signature, self.children(self.root, "SignatureDefs"))),
            {
                self.text(entry.Name()): self.constant(entry.Buffer(), "metadata buffer").read()
                for entry in self.children(self.root, "Metadata")
            },
            self.text(self.root.Description()),
        )

    def each(self, what: str, read: Callable[[Any], Any], tables: Iterator[Any]) -> tuple[Any, ...]:
        items: list[Any] = []
        try:
            items.extend(map(read, tables))
        except InterpError as error:
            error.add_context(f"{what} {len(items)}")
            raise
        return tuple(items)

    def span(self, offset: int, size: int) -> Array:
        if offset + size > self.bytes.size:
            raise BrokenModelError(
                f"a buffer ends at byte {offset + size} of {self.bytes.size}; the file is "
                "truncated, so download or convert it again"
            )
        return self.bytes[offset : offset + size]

    def buffer(self, table: Any) -> Array:
        # Offset 1 is the converter's placeholder for "none".
        offset = table.Offset()
        return self.span(offset, table.Size()) if offset > 1 else _vector(table, "Data")

    def subgraph(self, table: Any) -> Subgraph:
        read = self.each("tensor", self.tensor, self.children(table, "Tensors"))
        plain = [tensor for tensor, _ in read]
        return Subgraph(
            tuple(
                self.with_scales(tensor, place, plain) if place else tensor
                for tensor, place in read
            ),
            self.each("node", self.node, self.children(table, "Operators")),
            self.integers(table, "Inputs"),
            self.integers(table, "Outputs"),
            self.text(table.Name()),
        )

    def tensor(self, table: Any) -> tuple[Tensor, schema_additions.ScalesInTensors | None]:
        shape, parameters = self.integers(table, "Shape"), table.Quantization()
        data = self.data(table)
        tensor = Tensor(
            self.text(table.Name()),
            tensor_type(table.Type()),
            shape,
            self.quantization(parameters, shape) if parameters else None,
            data if data and data.size else None,
            table.IsVariable(),
            self.integers(table, "ShapeSignature") or None,
            self.sparsity(sparsity) if (sparsity := table.Sparsity()) else None,
        )
        place = parameters and schema_additions.scales_in_tensors(parameters, self.allowance)
        return tensor, place

    def data(self, tensor: Any) -> Constant | None:
        if identifier := schema_additions.external_buffer_id(tensor):
            if identifier not in self.external:
                raise BrokenModelError(f"external buffer {identifier} is not declared")
            if (place := self.external[identifier]) not in self.constants:
                self.constants[place] = Constant(self.read_external(place))
            return self.constants[place]
        return self.constant(index, "buffer") if (index := tensor.Buffer()) else None

    def constant(self, index: int, what: str) -> Constant:
        stored = _item(self.buffers, index, what)
        if (place := (address_of(stored) if stored.size else 0, stored.size)) not in self.constants:
            self.constants[place] = Constant(self.keep(self.allowance.take(stored)))
        return self.constants[place]

    def node(self, table: Any) -> Node:
        op, is_custom, version = _item(self.opcodes, table.OpcodeIndex(), "operator code")
        custom_options = b""
        if is_custom:
            offset = table.LargeCustomOptionsOffset()
            stored = _vector(table, "CustomOptions")
            large = self.span(offset, table.LargeCustomOptionsSize()) if offset > 1 else stored
            custom_options = self.allowance.take(large).tobytes()
        return Node(
            op,
            self.integers(table, "Inputs"),
            self.integers(table, "Outputs"),
            {} if is_custom else self.options(table, op),
            is_custom,
            custom_options,
            self.integers(table, "Intermediates"),
            version,
        )

    def opcode(self, table: Any) -> tuple[str, bool, int]:
        # Old files fill only the one-byte field and some new ones only the wide field, which the
        # package's own accessor would then ignore.
        code = max(table.DeprecatedBuiltinCode(), schema_additions.wide_opcode(table))
        if code == tflite.BuiltinOperator.CUSTOM:
            return self.text(table.CustomCode()), True, table.Version()
        return OPERATOR_NAMES.get(code, f"BUILTIN_{code}"), False, table.Version()

    def options(self, operator: Any, op: str) -> dict[str, Any]:
        """Like the official runtime, ignore a table that is meant for another operator."""
        if (expected := options_table(op)) is None:
            return {}
        union = "BuiltinOptions2" if expected.second_union else "BuiltinOptions"
        table = getattr(operator, union)()
        if table is None or getattr(operator, f"{union}Type")() != expected.code:
            return {}
        options = expected.read(table) | schema_additions.extra_options(expected.name, table)
        for value in options.values():
            if isinstance(value, tuple | bytes):
                self.allowance.take(value)
        return options

    def quantization(self, table: Any, shape: tuple[int, ...]) -> Quantization | None:
        scales = self.allowance.take(_vector(table, "Scale")).astype(np.float32)
        if not scales.size:
            return None
        zero_points = self.allowance.take(_vector(table, "ZeroPoint")).astype(np.int64)
        if zero_points.size <= 1:  # One shared zero point may stand for all.
            zero_points = np.full(scales.size, zero_points.sum())
        # Old converters gave a bias its filter's quantised dimension.
        axis = 0 if len(shape) == 1 else table.QuantizedDimension()
        key = scales.tobytes(), zero_points.tobytes(), axis
        return self.quantizations.setdefault(key, Quantization(scales, zero_points, axis))

    def with_scales(
        self, tensor: Tensor, place: schema_additions.ScalesInTensors, tensors: list[Tensor]
    ) -> Tensor:
        sources = [
            _item(tensors, index, "quantisation parameter tensor")
            for index in (place.scales, *[place.zero_points] * (place.zero_points >= 0))
        ]
        blocks = place.block_size, place.axes, place.block_shape
        key = *((source.data, source.dtype, source.shape) for source in sources), blocks
        if key not in self.quantizations:
            stored, *given = map(self.numbers, sources)
            with np.errstate(all="ignore"):
                scales = stored.astype(np.float32, copy=False)
                zero_points = given[0] if given else np.zeros((), np.int64)
                if zero_points.dtype.kind != "i":
                    zero_points = zero_points.astype(np.int64)
            if not zero_points.any():
                zero_points = np.broadcast_to(
                    np.int64(0), given[0].shape if given else scales.shape
                )
            self.quantizations[key] = Quantization(scales, zero_points, 0, *blocks)
        return replace(tensor, quantization=self.quantizations[key])

    def numbers(self, source: Tensor) -> Array:
        plain = source.dtype.numpy.kind in "iuf" and not shape_fault(source.shape)
        stored = source.data.size if source.data is not None and not source.sparsity else -1
        if not plain or stored < stored_size(source.dtype, source.size):
            raise BrokenModelError(f"quantisation parameters {source} are not constant numbers")
        return self.allowance.take(source.value.reshape(-1))

    def sparsity(self, table: Any) -> Sparsity:
        levels = tuple(
            Level(level.DenseSize())
            if level.Format() == tflite.DimensionType.DENSE
            else Level(
                0,
                self.sparse_indices(level, "ArraySegments"),
                self.sparse_indices(level, "ArrayIndices"),
            )
            for level in self.children(table, "DimMetadata")
        )
        return Sparsity(
            self.integers(table, "TraversalOrder"), self.integers(table, "BlockMap"), levels
        )

    def sparse_indices(self, level: Any, field: str) -> Array:
        kind = members(tflite.SparseIndexVector).get(getattr(level, f"{field}Type")(), "NONE")
        table = getattr(level, field)()
        if kind == "NONE" or table is None:
            raise BrokenModelError("a compressed sparse dimension lacks its indices")
        vector = getattr(tflite, kind)()
        vector.Init(table.Bytes, table.Pos)
        return self.allowance.take(_vector(vector, "Values"))

    def signature(self, table: Any) -> tuple[str, Signature]:
        inputs, outputs = (
            {self.text(entry.Name()): entry.TensorIndex() for entry in self.children(table, side)}
            for side in ("Inputs", "Outputs")
        )
        return self.text(table.SignatureKey()), Signature(table.SubgraphIndex(), inputs, outputs)
