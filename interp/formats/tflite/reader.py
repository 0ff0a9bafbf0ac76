"""A `.tflite` flatbuffer to a graph. Each buffer that a tensor names becomes one `Constant`."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from interp.errors import BrokenModelError, InterpError, UnsupportedModelError, reworded
from interp.formats.tflite import schema_additions
from interp.formats.tflite.allowance import Allowance
from interp.formats.tflite.fields import OUT_OF_BOUNDS, FlatTable
from interp.formats.tflite.option_tables import codes, members, options_table, tensor_type
from interp.formats.tflite.table_layouts import (
    BufferField,
    DimensionField,
    ModelField,
    NamedIndexField,
    OpcodeField,
    OperatorField,
    QuantizationField,
    SignatureField,
    SparsityField,
    SubgraphField,
    TensorField,
)
from interp.graph import Array, Constant, Model, Node, Quantization, Signature, Subgraph, Tensor
from interp.graph.memory import address_of
from interp.graph.sparsity import Level, Sparsity
from interp.graph.storage import stored_size
from interp.graph.validation import shape_fault, validate
from interp.limits import Limits

SCHEMA_VERSION = 3
OPERATOR_NAMES = members("BuiltinOperator") | schema_additions.OPERATOR_NAMES
_SPARSE_INDEX_TYPES = {1: "Int32", 2: "Uint16", 3: "Uint8"}

ReadExternal = Callable[[schema_additions.ExternalBuffer], Array]


def read_tflite(
    content: Any, read_external: ReadExternal, keep: Callable[[Array], Array], limits: Limits | None
) -> Model:
    """Parse and validate `content`, which is any object that exposes bytes.

    `keep` gives what the model holds for a part of `content`: that view, or a copy.
    The number of nodes is held against the `limits` before any is read.
    """
    message = (
        "an offset points outside the file's {size} bytes; it is truncated or damaged, so "
        "download or convert it again"
    )
    with reworded(OUT_OF_BOUNDS, BrokenModelError, message, size=len(content)):
        model = _Reader(content, read_external, keep).model(limits)
    validate(model)
    return model


def _item(items: list[Any], index: int, what: str) -> Any:
    if not 0 <= index < len(items):
        raise BrokenModelError(f"{what} {index} does not exist; there are {len(items)}")
    return items[index]


class _Reader:
    def __init__(
        self, content: Any, read_external: ReadExternal, keep: Callable[[Array], Array]
    ) -> None:
        self.bytes = np.frombuffer(content, np.uint8)
        self.root = FlatTable(content)
        if (version := self.root.scalar(ModelField.VERSION, "Uint32")) != SCHEMA_VERSION:
            raise UnsupportedModelError(
                f"the file has schema version {version}, not {SCHEMA_VERSION}"
            )
        self.read_external, self.keep = read_external, keep
        self.constants: dict[Hashable, Constant] = {}
        # Equal ones are one object, so that tensors which share a buffer share its layouts too.
        self.quantizations: dict[Hashable, Quantization] = {}
        self.allowance = Allowance(self.bytes.size)
        self.external = dict(self.external_buffers())
        self.buffers = [
            self.buffer(table) for table in self.children(self.root, ModelField.BUFFERS)
        ]
        self.opcodes = [
            self.opcode(table) for table in self.children(self.root, ModelField.OPERATOR_CODES)
        ]

    def integers(self, table: FlatTable, slot: int) -> tuple[int, ...]:
        return self.allowance.take(table.integers(slot))

    def text(self, table: FlatTable, slot: int) -> str:
        raw = self.allowance.take(table.vector(slot, "Uint8"))
        return raw.tobytes().decode(errors="replace")

    def children(self, table: FlatTable, slot: int) -> Iterator[FlatTable]:
        self.allowance.take_tables(table.length(slot))
        return table.tables(slot)

    def named_indices(self, table: FlatTable, slot: int) -> dict[str, int]:
        name, index = NamedIndexField.NAME, NamedIndexField.INDEX
        entries = self.children(table, slot)
        return {self.text(entry, name): entry.scalar(index, "Uint32") for entry in entries}

    def model(self, limits: Limits | None) -> Model:
        subgraphs = list(self.children(self.root, ModelField.SUBGRAPHS))
        count = sum(subgraph.length(SubgraphField.OPERATORS) for subgraph in subgraphs)
        if limits and 4 * count < self.bytes.size:  # A greater count is damage.
            limits.check("nodes", count, "the node count")
        return Model(
            self.each("subgraph", self.subgraph, iter(subgraphs)),
            dict(map(self.signature, self.children(self.root, ModelField.SIGNATURES))),
            {
                name: self.constant(index, "metadata buffer").read()
                for name, index in self.named_indices(self.root, ModelField.METADATA).items()
            },
            self.text(self.root, ModelField.DESCRIPTION),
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

    def buffer(self, table: FlatTable) -> Array:
        # Offset 1 is the converter's placeholder for "none".
        if (offset := table.scalar(BufferField.OFFSET, "Uint64")) > 1:
            return self.span(offset, table.scalar(BufferField.SIZE, "Uint64"))
        return table.vector(BufferField.DATA, "Uint8")

    def external_buffers(self) -> Iterator[tuple[int, schema_additions.ExternalBuffer]]:
        groups = self.children(self.root, ModelField.EXTERNAL_GROUPS)
        files = dict(enumerate(self.text(group, 0) for group in groups))
        for table in self.children(self.root, ModelField.EXTERNAL_BUFFERS):
            identifier, group = (table.scalar(slot, "Uint32") for slot in (0, 1))
            offset, length = (table.scalar(slot, "Uint64") for slot in (2, 3))
            if (packing := self.text(table, 4)) not in ("", "unpacked"):
                raise UnsupportedModelError(
                    f"external buffers packed as {packing!r} are not supported"
                )
            yield identifier, schema_additions.ExternalBuffer(files.get(group, ""), offset, length)

    def subgraph(self, table: FlatTable) -> Subgraph:
        read = self.each("tensor", self.tensor, self.children(table, SubgraphField.TENSORS))
        plain = [tensor for tensor, _ in read]
        return Subgraph(
            tuple(
                self.with_scales(tensor, place, plain) if place else tensor
                for tensor, place in read
            ),
            self.each("node", self.node, self.children(table, SubgraphField.OPERATORS)),
            self.integers(table, SubgraphField.INPUTS),
            self.integers(table, SubgraphField.OUTPUTS),
            self.text(table, SubgraphField.NAME),
        )

    def tensor(self, table: FlatTable) -> tuple[Tensor, schema_additions.ScalesInTensors | None]:
        shape, data = self.integers(table, TensorField.SHAPE), self.data(table)
        parameters = table.child(TensorField.QUANTIZATION)
        sparsity = table.child(TensorField.SPARSITY)
        tensor = Tensor(
            self.text(table, TensorField.NAME),
            tensor_type(table.scalar(TensorField.TYPE, "Int8")),
            shape,
            self.quantization(parameters, shape) if parameters else None,
            data if data and data.size else None,
            bool(table.scalar(TensorField.IS_VARIABLE, "Bool")),
            self.integers(table, TensorField.SHAPE_SIGNATURE) or None,
            self.sparsity(sparsity) if sparsity else None,
        )
        if parameters is None:
            return tensor, None
        return tensor, schema_additions.scales_in_tensors(parameters, self.allowance)

    def data(self, tensor: FlatTable) -> Constant | None:
        if identifier := tensor.scalar(TensorField.EXTERNAL_BUFFER, "Uint32"):
            if identifier not in self.external:
                raise BrokenModelError(f"external buffer {identifier} is not declared")
            if (place := self.external[identifier]) not in self.constants:
                self.constants[place] = Constant(self.read_external(place))
            return self.constants[place]
        index = tensor.scalar(TensorField.BUFFER, "Uint32")
        has_data = index and _item(self.buffers, index, "buffer").size
        return self.constant(index, "buffer") if has_data else None

    def constant(self, index: int, what: str) -> Constant:
        stored = _item(self.buffers, index, what)
        if (place := (address_of(stored) if stored.size else 0, stored.size)) not in self.constants:
            self.constants[place] = Constant(self.keep(self.allowance.take(stored)))
        return self.constants[place]

    def node(self, table: FlatTable) -> Node:
        opcode = table.scalar(OperatorField.OPCODE_INDEX, "Uint32")
        op, is_custom, version = _item(self.opcodes, opcode, "operator code")
        custom_options = b""
        if is_custom:
            stored = table.vector(OperatorField.CUSTOM_OPTIONS, "Uint8")
            if (offset := table.scalar(OperatorField.LARGE_OFFSET, "Uint64")) > 1:
                stored = self.span(offset, table.scalar(OperatorField.LARGE_SIZE, "Uint64"))
            custom_options = self.allowance.take(stored).tobytes()
        return Node(
            op,
            self.integers(table, OperatorField.INPUTS),
            self.integers(table, OperatorField.OUTPUTS),
            {} if is_custom else self.options(table, op),
            is_custom,
            custom_options,
            self.integers(table, OperatorField.INTERMEDIATES),
            version,
        )

    def opcode(self, table: FlatTable) -> tuple[str, bool, int]:
        # Old files fill only the one-byte field, and some new ones only the wide field.
        narrow = table.scalar(OpcodeField.NARROW_CODE, "Int8")
        code = max(narrow, table.scalar(OpcodeField.WIDE_CODE, "Int32"))
        version = table.scalar(OpcodeField.VERSION, "Int32", default=1)
        if (name := OPERATOR_NAMES.get(code, f"BUILTIN_{code}")) == "CUSTOM":
            return self.text(table, OpcodeField.CUSTOM_CODE), True, version
        return name, False, version

    def options(self, operator: FlatTable, op: str) -> dict[str, Any]:
        """Like the official runtime, ignore a table that is meant for another operator."""
        if (expected := options_table(op)) is None:
            return {}
        union = OperatorField.OPTIONS_2 if expected.second_union else OperatorField.OPTIONS
        table = operator.child(union)
        if table is None or operator.scalar(union - 1, "Uint8") != expected.code:
            return {}
        options = expected.read(table)
        for value in options.values():
            if isinstance(value, tuple | bytes):
                self.allowance.take(value)
        return options

    def quantization(self, table: FlatTable, shape: tuple[int, ...]) -> Quantization | None:
        if not table.length(QuantizationField.SCALE):
            return None
        scales = self.allowance.take(table.vector(QuantizationField.SCALE, "Float32"))
        scales = scales.astype(np.float32)
        stored = table.vector(QuantizationField.ZERO_POINT, "Int64")
        zero_points = self.allowance.take(stored).astype(np.int64)
        if zero_points.size <= 1:  # One shared zero point may stand for all.
            zero_points = np.full(scales.size, zero_points.sum())
        # Converters give a bias its filter's quantised dimension, though only one of its own fits.
        stated = table.scalar(QuantizationField.DIMENSION, "Int32")
        is_vector = 1 < scales.size == prod(shape) and scales.size in shape
        axis = 0 if len(shape) == 1 else shape.index(scales.size) if is_vector else stated
        found = Quantization(scales, zero_points, axis, axis_was_mended=axis != stated)
        key = scales.tobytes(), zero_points.tobytes(), axis, stated
        return self.quantizations.setdefault(key, found)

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

    def sparsity(self, table: FlatTable) -> Sparsity:
        return Sparsity(
            self.integers(table, SparsityField.TRAVERSAL_ORDER),
            self.integers(table, SparsityField.BLOCK_MAP),
            tuple(map(self.level, self.children(table, SparsityField.DIMENSIONS))),
        )

    def level(self, table: FlatTable) -> Level:
        if table.scalar(DimensionField.FORMAT, "Int8") == codes("DimensionType")["DENSE"]:
            return Level(table.scalar(DimensionField.DENSE_SIZE, "Int32"))
        segments = self.sparse_indices(table, DimensionField.SEGMENTS)
        return Level(0, segments, self.sparse_indices(table, DimensionField.INDICES))

    def sparse_indices(self, level: FlatTable, union: int) -> Array:
        kind = _SPARSE_INDEX_TYPES.get(level.scalar(union - 1, "Uint8"))
        table = level.child(union)
        if kind is None or table is None:
            raise BrokenModelError("a compressed sparse dimension lacks its indices")
        return self.allowance.take(table.vector(0, kind)).copy()

    def signature(self, table: FlatTable) -> tuple[str, Signature]:
        return self.text(table, SignatureField.KEY), Signature(
            table.scalar(SignatureField.SUBGRAPH, "Uint32"),
            self.named_indices(table, SignatureField.INPUTS),
            self.named_indices(table, SignatureField.OUTPUTS),
        )
