"""Models inside `.task` and `.litertlm` files."""

import contextlib
import io
import json
import zipfile

import numpy as np
import pytest
from click.testing import CliRunner

from interp import BrokenModelError, InputError, InterpError, Interpreter
from interp.cli.main import main
from interp.formats.bundles import open_bundle
from interp.formats.loading import Source
from interp.formats.tflite.writer import write_tflite
from tests.support.cases import given, single
from tests.support.shared import shared

NEGATE, ABS = (write_tflite(single("", op, [given([1.0, 2.0])]).model) for op in ("NEG", "ABS"))


def zipped(members, compression=zipfile.ZIP_STORED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def answer(*source, **named):
    (output,) = Interpreter(*source, backend="numpy", **named).run(np.float32([3, -4])).values()
    return output.tolist()


def command(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments])


@pytest.fixture
def two_models(tmp_path):
    path = tmp_path / "two.task"
    inner = zipped({"abs.tflite": ABS})
    path.write_bytes(zipped({"Negate.tflite": NEGATE, "inner.task": inner, "notes.txt": "text"}))
    return path


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("padding", [0, 2])
def test_the_only_model_needs_no_name(tmp_path, compression, padding):
    content = bytes(padding) + zipped({"notes": "text", "TF_LITE": NEGATE}, compression)
    (tmp_path / "one.task").write_bytes(content)
    assert answer(tmp_path / "one.task") == answer(model_content=content) == [-3, 4]


def test_a_path_or_an_option_chooses_among_several(two_models):
    assert answer(two_models / "negate") == [-3, 4]
    assert answer(two_models / "inner.task" / "abs.tflite") == [3, 4]
    for path in (two_models, two_models / "notes.txt"):
        with pytest.raises(
            InputError, match=r"'Negate.tflite', 'inner.task/abs.tflite' with --part"
        ):
            answer(path)
    assert command("run", two_models).exit_code == 2
    assert command("run", two_models, "--part", "Negate.tflite").exit_code == 0


def test_inspect_lists_the_parts(two_models):
    found = json.loads(command("inspect", two_models, "--part", "inner.task/abs", "--json").stdout)
    assert [(part["name"], part["kind"]) for part in found["bundle"]] == [
        ("Negate.tflite", "model"),
        ("inner.task/abs.tflite", "model"),
        ("notes.txt", "data"),
    ]
    assert [total["op"] for total in found["operators"]] == ["ABS"]
    text = command("inspect", two_models).stdout
    assert "two.task/Negate.tflite" in text
    assert "notes.txt" in text


def test_a_bundle_is_never_overwritten_by_what_comes_from_it(two_models):
    before = two_models.read_bytes()
    assert command("trace", two_models, "--part", "negate", "-o", two_models).exit_code == 2
    assert two_models.read_bytes() == before


def test_an_archive_without_models_says_so():
    with pytest.raises(BrokenModelError, match="no model in it"):
        answer(model_content=zipped({"config.json": "{}"}))


def test_mediapipes_own_bundles():
    assert Interpreter(shared("faults/files/padded_bundle.task")).get_input_details()
    path = shared("apps/face_landmarker.task")
    expected = zipfile.ZipFile(path).read("face_detector.tflite")
    assert bytes(Source.from_path(path / "face_detector.tflite").content) == expected


def test_a_litert_lm_bundle():
    path = shared("modern/small/llm_hf_dyn8.litertlm")
    with open_bundle(path) as bundle:
        names = [part.name for part in bundle.parts]
    assert names == ["llm_metadata", "executor_metadata", "tokenizer", "tf_lite_prefill_decode"]
    assert list(Interpreter(path).get_signature_list()) == ["prefill_16", "decode"]


def test_damage_is_an_error_of_ours():
    rng = np.random.default_rng(0)
    bundle = shared("modern/small/llm_hf_dyn8.litertlm").read_bytes()
    for content in (bundle, zipped({"a": NEGATE}, zipfile.ZIP_DEFLATED)):
        for length in (9, 40, len(content) // 2):
            with pytest.raises(BrokenModelError, match="cut short"):
                Source.from_bytes(content[:length])
        for position in rng.integers(min(len(content), 700), size=300):
            damaged = bytearray(content)
            damaged[position] = rng.integers(256)
            with contextlib.suppress(InterpError):
                Source.from_bytes(bytes(damaged))
