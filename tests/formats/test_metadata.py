import io
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from interp import BrokenModelError, Interpreter, LimitError, Limits
from interp.formats.loading import load_model
from interp.formats.tflite.metadata import TensorMetadata, read_metadata, read_packed_file
from interp.pipeline import run_files
from tests.pipeline.helpers import echo, fed, refusal, results
from tests.support.shared import shared


@pytest.mark.parametrize(
    ("name", "first_input", "output"),
    [
        (
            "mobilenet_v1_025_224_float",
            TensorMetadata(mean=(127.5,), std=(127.5,)),
            TensorMetadata(label_file="labels.txt"),
        ),
        (
            "yamnet",
            TensorMetadata(sample_rate=16000),
            TensorMetadata(label_file="yamnet_label_list.txt"),
        ),
    ],
)
def test_real_models(name, first_input, output):
    assert list(read_metadata(load_model(shared(f"corpus/{name}.tflite"))).values()) == [
        first_input,
        output,
    ]


def test_damaged_metadata_is_read_or_refused():
    model = load_model(shared("corpus/mobilenet_v1_025_224_float.tflite"))
    rng, refused = np.random.default_rng(0), 0
    for _ in range(300):
        content = model.metadata["TFLITE_METADATA"].copy()
        content[rng.integers(8, content.size, 20)] = rng.integers(256, size=20)
        try:
            read_metadata(replace(model, metadata={"TFLITE_METADATA": content}))
        except BrokenModelError:
            refused += 1
    assert 0 < refused < 300


def test_a_model_with_damaged_metadata_runs_with_a_warning():
    content = echo((), metadata={"TFLITE_METADATA": np.frombuffer(b"\xff\0\0\0M001", np.uint8)})
    assert results(content, 1)[0].warnings == [
        "the model's metadata is damaged, so it was not used"
    ]
    assert "with --mean and --std" in refusal(content, io.StringIO("1"))
    assert fed(content, io.StringIO("1"), std=2) == [0.5]


def test_packed_files():
    content = io.BytesIO(b"the model comes first")
    with zipfile.ZipFile(content, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("labels.txt", "a\n" * 1000)
    limits = Limits(metadata=2000)
    assert read_packed_file(content.getvalue(), "labels.txt", limits) == b"a\n" * 1000
    with pytest.raises(LimitError, match=r"'labels\.txt' comes to 2,000"):
        read_packed_file(content.getvalue(), "labels.txt", Limits(metadata=1999))
    for damaged, name in ((content.getvalue(), "other"), (content.getvalue()[:-9], "labels.txt")):
        with pytest.raises(BrokenModelError, match="should be packed"):
            read_packed_file(damaged, name, limits)


def test_labels_are_held_to_the_metadata_limit():
    interpreter = Interpreter(shared("corpus/yamnet.tflite"), limits=Limits(metadata=100))
    with pytest.raises(LimitError, match="--max-metadata"):
        run_files(interpreter, [0])
