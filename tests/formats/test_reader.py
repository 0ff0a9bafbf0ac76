"""Files as other writers make them: built with the official package's own schema classes."""

import io
import zipfile

import flatbuffers
import numpy as np
import pytest

from interp import BrokenModelError, InputError, Interpreter, UnsupportedModelError
from interp.analysis import firmware_test
from interp.formats.c_arrays import model_in_c
from interp.formats.loading import Source
from interp.formats.tflite.writer import _Writer, write_tflite
from interp.graph import DType, Tensor
from tests.support.cases import constant, given, single

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")

WEIGHTS = np.array([1.5, -2, 4], np.float32)
CONTENT = write_tflite(single("", "ADD", [given(WEIGHTS), constant(WEIGHTS)]).model)


@pytest.fixture
def model():
    return schema.ModelT.InitFromPackedBuf(bytearray(CONTENT), 0)


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def result(backend="numpy", **source):
    return next(iter(Interpreter(**source, backend=backend).run(WEIGHTS).values())).tolist()


@pytest.mark.parametrize(
    ("narrow", "wide", "op"), [(18, 0, "MUL"), (0, 18, "MUL"), (127, 150, "GELU")]
)
def test_either_opcode_field_names_the_operator(model, narrow, wide, op):
    model.operatorCodes[0].deprecatedBuiltinCode, model.operatorCodes[0].builtinCode = narrow, wide
    assert Source(packed(model)).parse().subgraphs[0].nodes[0].op == op


def test_shapes_names_and_options_may_be_absent(model):
    graph = model.subgraphs[0]
    graph.tensors[2].shape = graph.tensors[2].name = None
    graph.operators[0].builtinOptions, graph.operators[0].builtinOptionsType = None, 0
    assert result(model_content=packed(model)) == [3, -4, 8]


def test_weights_are_views_even_when_shared(model):
    model.subgraphs[0].tensors.append(model.subgraphs[0].tensors[1])
    content = packed(model)
    tensors = Source(content).parse().subgraphs[0].tensors
    for index in (1, 3):
        assert np.shares_memory(tensors[index].value, np.frombuffer(content, np.uint8))


@pytest.mark.parametrize("offset", [4096, 4097])
def test_buffers_after_the_flatbuffer_need_no_alignment(model, offset, backend):
    buffer = model.buffers[1]
    buffer.data, buffer.offset, buffer.size = None, offset, WEIGHTS.nbytes
    content = packed(model).ljust(offset, b"\0") + WEIGHTS.tobytes()
    assert result(backend, model_content=content) == [3, -4, 8]
    with pytest.raises(BrokenModelError, match="truncated"):
        Source(content[:-1]).parse()


def test_an_appended_zip_is_no_obstacle():
    content = io.BytesIO(CONTENT)
    with zipfile.ZipFile(content, "a") as archive:
        archive.writestr("labels.txt", "a\nb\n")
    assert result(model_content=content.getvalue()) == [3, -4, 8]


def with_external(model, folder, file, offset=3):
    group, buffer = schema.ExternalBufferGroupT(), schema.ExternalBufferT()
    group.name = file
    buffer.id, buffer.group, buffer.offset, buffer.length = 7, 0, offset, WEIGHTS.nbytes
    model.externalBufferGroups, model.externalBuffers = [group], [buffer]
    model.subgraphs[0].tensors[1].buffer, model.subgraphs[0].tensors[1].externalBuffer = 0, 7
    (folder / "model").mkdir()
    for path in (folder / "outside.bin", folder / "model/inside.bin"):
        path.write_bytes(b"abc" + WEIGHTS.tobytes())
    (folder / "model/link.bin").symlink_to(folder / "outside.bin")
    (folder / "model/loop.bin").symlink_to("loop.bin")
    (folder / "model/model.tflite").write_bytes(packed(model))
    return folder / "model/model.tflite"


def test_external_weights_are_read_from_the_models_folder(model, tmp_path):
    path = with_external(model, tmp_path, "inside.bin")
    assert result(model_path=path) == [3, -4, 8]
    with pytest.raises(InputError, match="by its path"):
        Interpreter(model_content=path.read_bytes())


def test_a_firmware_test_holds_the_external_weights(model, tmp_path):
    model.subgraphs[0].tensors[2].shape = WEIGHTS.shape  # TFLite Micro needs it stated.
    text = firmware_test(with_external(model, tmp_path, "inside.bin"))
    assert result(model_content=model_in_c(text.encode())) == [3, -4, 8]


@pytest.mark.parametrize(
    "file", ["../outside.bin", "{}/outside.bin", "link.bin", "loop.bin", "", "\0"]
)
def test_external_weights_cannot_leave_the_folder(model, tmp_path, file):
    with pytest.raises(BrokenModelError, match="not a file in the model's folder"):
        Interpreter(with_external(model, tmp_path, file.format(tmp_path)))


def test_external_weights_must_lie_within_their_file(model, tmp_path):
    with pytest.raises(BrokenModelError, match="ends before byte 16"):
        Interpreter(with_external(model, tmp_path, "inside.bin", offset=4))


def test_unknown_types_and_versions_are_refused_by_name(model):
    model.operatorCodes[0].version = 99
    with pytest.raises(UnsupportedModelError, match="version 99"):
        result(model_content=packed(model))
    model.subgraphs[0].tensors[0].type = 100
    with pytest.raises(UnsupportedModelError, match="tensor 0: tensor type 100"):
        result(model_content=packed(model))


def test_every_truncation_is_refused_or_harmless():
    refused = 0
    for length in range(len(CONTENT)):
        try:
            assert result(model_content=CONTENT[:length]) == [3, -4, 8]
        except (BrokenModelError, InputError):
            refused += 1
    assert refused > 0.9 * len(CONTENT)


@pytest.mark.parametrize(
    ("name", "tensors", "subgraphs", "message"),
    [("", 1000, 1000, "lists more tensors"), ("n" * 50_000, 1000, 1, "same data")],
    ids=["tables", "text"],
)
def test_sharing_cannot_multiply_the_work_of_reading(name, tensors, subgraphs, message):
    writer = _Writer()
    tensor = writer.tensor(Tensor(name, DType.FLOAT32, ()), [])
    subgraph = writer.table("SubGraph", Tensors=writer.tables([tensor] * tensors))
    root = writer.table("Model", Version=3, Subgraphs=writer.tables([subgraph] * subgraphs))
    writer.builder.Finish(root, b"TFL3")
    with pytest.raises(BrokenModelError, match=message):
        Source(bytes(writer.builder.Output())).parse()


@pytest.mark.parametrize(("shape", "stated"), [((3,), 3), ((1, 1, 1, 3), 0)])
def test_a_vectors_scales_lie_along_the_one_axis_that_fits(model, shape, stated):
    bias = model.subgraphs[0].tensors[1]
    bias.shape, bias.quantization = shape, schema.QuantizationParametersT()
    bias.quantization.scale, bias.quantization.zeroPoint = [1, 2, 3], [0, 0, 0]
    bias.quantization.quantizedDimension = stated
    found = Source(packed(model)).parse().subgraphs[0].tensors[1].quantization
    assert (found.axis, found.axis_was_mended) == (len(shape) - 1, True)
