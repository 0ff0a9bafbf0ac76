"""A graph to a `.tflite` flatbuffer."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import flatbuffers
import numpy as np

from interp.errors import UnsupportedModelError
from interp.formats.tflite import schema_additions
from interp.formats.tflite.option_tables import codes, generated, options_table
from interp.formats.tflite.reader import OPERATOR_NAMES, SCHEMA_VERSION
from interp.graph import (
    Array,
    Constant,
    DType,
    Model,
    Node,
    Quantization,
    Signature,
    Subgraph,
    Tensor,
)
from interp.graph.sparsity import Level, Sparsity

_OPERATOR_CODES = {name: code for code, name in OPERATOR_NAMES.items()}
_BUFFER_ALIGNMENT = 16


def write_tflite(model: Model) -> bytes:
    return _Writer().model(model)


class _Writer:
    def __init__(self) -> None:
        self.builder = flatbuffers.Builder(1024)
        self.buffers = [self.table("Buffer")]
        self.written: dict[Constant, int] = {}
        self.scale_tensors: dict[tuple[Quantization, DType], Constant | None] = {}
        self.shapes: dict[tuple[int, ...], int] = {}
        self.option_tables: dict[tuple[str, str], int] = {}
        self.opcodes: dict[tuple[str, bool, int], int] = {}

    def model(self, model: Model) -> bytes:
        subgraphs = self.tables(map(self.subgraph, model.subgraphs))
        metadata = self.tables(
            self.table("Metadata", Name=self.text(name), Buffer=self.buffer(data))
            for name, data in model.metadata.items()
        )
        root = self.table(
            "Model",
            Version=SCHEMA_VERSION,
            OperatorCodes=self.tables(self.opcode(*key) for key in self.opcodes),
            Subgraphs=subgraphs,
            Description=self.text(model.description),
            Buffers=self.tables(self.buffers),
            Metadata=metadata,
            SignatureDefs=self.tables(self.signature(*item) for item in model.signatures.items()),
        )
        self.builder.Finish(root, b"TFL3")
        return bytes(self.builder.Output())

    def table(self, table: str, **fields: object) -> int:
        """Write the schema's table of that name, leaving out the fields that are None."""
        module = generated(table)
        module.Start(self.builder)
        for accessor, value in fields.items():
            if value is not None:
                getattr(module, f"Add{accessor}")(self.builder, value)
        return int(module.End(self.builder))

    def tables(self, offsets: Iterable[int]) -> int:
        written = list(offsets)
        self.builder.StartVector(4, len(written), 4)
        for offset in reversed(written):
            self.builder.PrependUOffsetTRelative(offset)
        return int(self.builder.EndVector())

    def text(self, text: str) -> int:
        return int(self.builder.CreateSharedString(text))

    def vector(self, values: Sequence[int] | Array, dtype: str = "<i4") -> int:
        return int(self.builder.CreateNumpyVector(np.asarray(values, dtype).reshape(-1)))

    def shape(self, shape: Sequence[int]) -> int:
        """Stored once, since an unrolled loop has thousands of tensors of a few shapes."""
        if (key := tuple(shape)) not in self.shapes:
            self.shapes[key] = self.vector(key)
        return self.shapes[key]

    def constant(self, data: Constant | None) -> int:
        if data is not None and data not in self.written:
            self.written[data] = self.buffer(data.read())
        return 0 if data is None else self.written[data]

    def buffer(self, data: Array) -> int:
        self.builder.Prep(_BUFFER_ALIGNMENT, data.size)
        self.buffers.append(self.table("Buffer", Data=self.vector(data, "u1")))
        return len(self.buffers) - 1

    def opcode(self, op: str, is_custom: bool, version: int) -> int:
        if not is_custom and op not in _OPERATOR_CODES:
            raise UnsupportedModelError(f"operator {op!r} is not in the schema")
        code = _OPERATOR_CODES["CUSTOM" if is_custom else op]
        return self.table(
            "OperatorCode",
            DeprecatedBuiltinCode=min(code, _OPERATOR_CODES["PLACEHOLDER_FOR_GREATER_OP_CODES"]),
            BuiltinCode=code,
            CustomCode=self.text(op) if is_custom else None,
            Version=version,
        )

    def subgraph(self, subgraph: Subgraph) -> int:
        tensors = list(subgraph.tensors)
        # Writing a blockwise tensor appends its scales to the list, and the loop reaches those too.
        written = self.tables(self.tensor(tensor, tensors) for tensor in tensors)
        return self.table(
            "SubGraph",
            Tensors=written,
            Inputs=self.vector(subgraph.inputs),
            Outputs=self.vector(subgraph.outputs),
            Operators=self.tables(map(self.node, subgraph.nodes)),
            Name=self.text(subgraph.name),
        )

    def tensor(self, tensor: Tensor, tensors: list[Tensor]) -> int:
        quantization, signature = tensor.quantization, tensor.shape_signature
        return self.table(
            "Tensor",
            Shape=self.shape(tensor.shape),
            Type=tensor.dtype.value,
            Buffer=self.constant(tensor.data),
            Name=self.text(tensor.name),
            Quantization=self.quantization(tensor, quantization, tensors) if quantization else None,
            IsVariable=tensor.is_variable,
            Sparsity=self.sparsity(tensor.sparsity) if tensor.sparsity else None,
            ShapeSignature=None if signature is None else self.vector(signature),
            HasRank=True,
        )

    def quantization(
        self, tensor: Tensor, quantization: Quantization, tensors: list[Tensor]
    ) -> int:
        if not (quantization.block_size or quantization.axes):
            return self.table(
                "QuantizationParameters",
                Scale=self.vector(quantization.scales, "<f4"),
                ZeroPoint=self.vector(quantization.zero_points, "<i8"),
                QuantizedDimension=quantization.axis,
            )

        def append(values: Array, dtype: DType) -> int:
            grid = values.reshape(quantization.grid(tensor.shape))
            held = Tensor(f"{tensor.name}/quantization", dtype, ()).holding(grid)
            shared = self.scale_tensors.setdefault((quantization, dtype), held.data)
            tensors.append(replace(held, data=shared))
            return len(tensors) - 1

        scales, zero_points = quantization.scales, quantization.zero_points
        # The official kernels read block scales only as float16.
        fits_half = quantization.block_size and (scales.astype(np.float16) == scales).all()
        place = schema_additions.ScalesInTensors(
            append(scales, DType.FLOAT16 if fits_half else DType.FLOAT32),
            append(zero_points, DType.INT32) if zero_points.any() else -1,
            quantization.block_size,
            quantization.axes,
            quantization.block_shape,
        )
        kind, details = schema_additions.write_scales_in_tensors(self.builder, place)
        return self.table("QuantizationParameters", DetailsType=kind, Details=details)

    def sparsity(self, sparsity: Sparsity) -> int:
        return self.table(
            "SparsityParameters",
            TraversalOrder=self.vector(sparsity.traversal_order),
            BlockMap=self.vector(sparsity.block_map),
            DimMetadata=self.tables(map(self.level, sparsity.levels)),
        )

    def level(self, level: Level) -> int:
        if level.segments is None or level.indices is None:
            return self.table("DimensionMetadata", DenseSize=level.size)
        return self.table(
            "DimensionMetadata",
            Format=codes("DimensionType")["SPARSE_CSR"],
            ArraySegmentsType=codes("SparseIndexVector")["Int32Vector"],
            ArraySegments=self.table("Int32Vector", Values=self.vector(level.segments)),
            ArrayIndicesType=codes("SparseIndexVector")["Int32Vector"],
            ArrayIndices=self.table("Int32Vector", Values=self.vector(level.indices)),
        )

    def node(self, node: Node) -> int:
        fields: dict[str, int] = {}
        if node.is_custom:
            fields["CustomOptions"] = self.builder.CreateByteVector(node.custom_options)
        elif table := options_table(node.op):
            union = "BuiltinOptions2" if table.second_union else "BuiltinOptions"
            if (options := (node.op, repr(node.options))) not in self.option_tables:
                self.option_tables[options] = table.write(self.builder, node.options)
            fields = {f"{union}Type": table.code, union: self.option_tables[options]}
        key = (node.op, node.is_custom, node.version)
        return self.table(
            "Operator",
            OpcodeIndex=self.opcodes.setdefault(key, len(self.opcodes)),
            Inputs=self.vector(node.inputs),
            Outputs=self.vector(node.outputs),
            Intermediates=self.vector(node.intermediates) if node.intermediates else None,
            **fields,
        )

    def signature(self, key: str, signature: Signature) -> int:
        return self.table(
            "SignatureDef",
            Inputs=self.tensor_names(signature.inputs),
            Outputs=self.tensor_names(signature.outputs),
            SignatureKey=self.text(key),
            SubgraphIndex=signature.subgraph,
        )

    def tensor_names(self, names: Mapping[str, int]) -> int:
        return self.tables(
            self.table("TensorMap", Name=self.text(name), TensorIndex=index)
            for name, index in names.items()
        )
