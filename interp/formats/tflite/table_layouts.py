"""The positions of the fields in the tables of TFLite's schema.fbs that make up a graph.

A union's type is in the position before its value.
"""


class ModelField:
    VERSION, OPERATOR_CODES, SUBGRAPHS, DESCRIPTION, BUFFERS = range(5)
    METADATA, SIGNATURES, EXTERNAL_GROUPS, EXTERNAL_BUFFERS = range(6, 10)


class SubgraphField:
    TENSORS, INPUTS, OUTPUTS, OPERATORS, NAME = range(5)


class TensorField:
    SHAPE, TYPE, BUFFER, NAME, QUANTIZATION, IS_VARIABLE, SPARSITY, SHAPE_SIGNATURE = range(8)
    EXTERNAL_BUFFER = 10


class QuantizationField:
    SCALE, ZERO_POINT, DETAILS_TYPE, DETAILS, DIMENSION = range(2, 7)


class OperatorField:
    OPCODE_INDEX, INPUTS, OUTPUTS, _, OPTIONS, CUSTOM_OPTIONS = range(6)
    INTERMEDIATES, LARGE_OFFSET, LARGE_SIZE, _, OPTIONS_2 = range(8, 13)


class OpcodeField:
    NARROW_CODE, CUSTOM_CODE, VERSION, WIDE_CODE = range(4)


class BufferField:
    DATA, OFFSET, SIZE = range(3)


class SignatureField:
    INPUTS, OUTPUTS, KEY = range(3)
    SUBGRAPH = 4


class NamedIndexField:
    """Of Metadata, whose index is a buffer's, and of TensorMap."""

    NAME, INDEX = range(2)


class SparsityField:
    TRAVERSAL_ORDER, BLOCK_MAP, DIMENSIONS = range(3)


class DimensionField:
    FORMAT, DENSE_SIZE, _, SEGMENTS, _, INDICES = range(6)
