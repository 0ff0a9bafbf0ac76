"""On-device training, and the files that a model may use."""

import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from interp import InputError, Interpreter
from interp.cli.main import main
from interp.formats.tensorflow.sorted_table import crc32c, look_up
from interp.formats.tflite.writer import write_tflite
from interp.graph import DType
from interp.graph.builder import GraphBuilder
from tests.support.cases import assert_matches, constant
from tests.support.shared import shared

# tools/record_checkpoints.py has TensorFlow save these.
RECORDED = Path(__file__).parent / "recorded" / "checkpoints"
TYPES = ("float32", "float64", "float16", "int8", "uint8", "int16", "int32", "int64", "bool")
NUMBERS = {name: np.arange(-2, 4).reshape(2, 3).astype(name) for name in TYPES}
NUMBERS |= {"scalar": np.array(0.5, "float32"), "empty": np.zeros((0, 2), "float32")}
TENSORS = NUMBERS | {"words": np.array([b"a", b"\xff\0b"], object)}


def strings(*texts):
    return constant(np.array([os.fsencode(text) for text in texts], object))


def invoke(op, operands, types, folder):
    graph = GraphBuilder()
    outputs = [graph.tensor((), dtype) for dtype in types]
    graph.node(op, [spec.add_to(graph) for spec in operands], outputs, custom_options=b"")
    content = write_tflite(graph.model(*outputs))
    return [*Interpreter(model_content=content, checkpoint_folder=folder).run().values()]


def save(folder, path, tensors=NUMBERS, version=""):
    naming = [strings(path), strings(*tensors), *[strings(*[""] * len(tensors))] * bool(version)]
    invoke(f"FlexSave{version}", [*naming, *map(constant, tensors.values())], [], folder)


def restore(folder, path, name="float32", dtype=DType.FLOAT32, version=""):
    operands = [strings(path), strings(name), *[strings("")] * bool(version)]
    return invoke(f"FlexRestore{version}", operands, [dtype], folder)[0]


def test_training_gives_tensorflows_losses_and_another_interpreter_restores_it(backend, tmp_path):
    def opened():
        path = shared("select_tf/training/model.tflite")
        return Interpreter(path, backend=backend, checkpoint_folder=tmp_path)

    recorded = dict(np.load(shared("select_tf/training/training.npz")))
    trained, x, y = opened().get_signature_runner, recorded["x"], recorded["y"]
    losses = [trained("train")(x=x, y=y)["loss"] for _ in range(5)]
    np.testing.assert_allclose(losses, recorded["losses"], 1e-5)
    trained("save")(path=np.array("model.ckpt", np.bytes_))

    fresh = pickle.loads(pickle.dumps(opened())).get_signature_runner
    assert np.abs(fresh("infer")(x=x)["logits"] - recorded["logits"]).max() > 0.1
    fresh("restore")(path=np.array(str(tmp_path / "model.ckpt")))
    np.testing.assert_allclose(fresh("infer")(x=x)["logits"], recorded["logits"], 0, 1e-5)


@pytest.mark.parametrize(
    "words",
    [
        "run MODEL name.txt",
        "diff MODEL MODEL name.txt",
        "trace MODEL name.txt -o golden",
        "bench MODEL name.txt --seconds 0 --backend numpy",
    ],
)
def test_the_command_line_gives_the_folder(tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "name.txt").write_text("model.ckpt")
    model = str(shared("select_tf/training/model.tflite"))
    command = [model if word == "MODEL" else word for word in words.split()]
    command += ["--signature", "save"]
    assert "--checkpoint-folder" in CliRunner().invoke(main, command).output
    done = CliRunner().invoke(main, [*command, "--checkpoint-folder", str(tmp_path)])
    assert done.exit_code == 0, done.stderr
    assert restore(tmp_path, "model.ckpt", "dense_2/bias:0").shape == (3,)


@pytest.mark.parametrize(("path", "version"), [("single", ""), ("single", "V2"), ("bundle", "V2")])
def test_tensorflows_checkpoints_are_read(path, version):
    for name, values in (TENSORS if path == "single" else NUMBERS).items():
        found = restore(RECORDED, path, name, DType.of(values.dtype), version)
        assert_matches(found, values, 0)


def test_checkpoints_are_written_as_tensorflow_writes_them(tmp_path):
    def entry(path, key):
        content = path.read_bytes()
        return look_up(lambda offset, size: content[offset:][:size], key)

    save(tmp_path, "single", TENSORS)
    for key in (b"", b"\0scalar\0\1\0", b"\0float16\0\1\1\2\x80\x7f\x80\x7f"):
        assert entry(tmp_path / "single", key) == entry(RECORDED / "single", key) is not None
    save(tmp_path, "bundle", NUMBERS, "V2")
    data = "bundle.data-00000-of-00001"
    assert (tmp_path / data).read_bytes() == (RECORDED / data).read_bytes()
    for name, values in NUMBERS.items():
        for path in ("single", "bundle"):
            assert_matches(restore(tmp_path, path, name, DType.of(values.dtype), "V2"), values, 0)


def test_the_checksum_is_that_of_rfc_3720():
    assert crc32c(bytes(32)) == 0x8A9136AA
    assert crc32c(bytes(range(32))) == 0x46DD794E
    assert crc32c(b"") == 0


def test_a_damaged_checkpoint_is_refused_or_unharmed(tmp_path):
    save(tmp_path, "whole", {"float32": NUMBERS["float32"]})
    whole, refusals = (tmp_path / "whole").read_bytes(), 0
    for place in range(0, len(whole), 5):
        for content in (whole[:place], whole[:place] + b"\xfe" + whole[place + 1 :]):
            (tmp_path / "damaged").write_bytes(content)
            try:
                assert_matches(restore(tmp_path, "damaged"), NUMBERS["float32"], 0)
            except InputError as error:
                refusals += "checkpoint 'damaged': it is damaged" in str(error)
    assert refusals > len(whole) / 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent"], "checkpoint 'absent': No such file"),
        (["single", "other"], "has no tensor b'other', only .*float32"),
        (["single", "int8"], "saved as int8, but is wanted as float32"),
    ],
)
def test_a_restore_that_cannot_be_done_says_why(arguments, message):
    with pytest.raises(InputError, match=message):
        restore(RECORDED, *arguments)


@pytest.mark.parametrize("version", ["", "V2"])
def test_nothing_outside_the_folder_is_reached(tmp_path, version):
    folder, outside = tmp_path / "given", tmp_path / "given_not"
    folder.mkdir()
    shutil.copytree(RECORDED, outside)
    paths = ["../given_not/single", outside / "single", "absent/../../given_not/single"]
    if os.name == "posix":
        (folder / "door").symlink_to(outside)
        for ending in ("", ".index"):
            (folder / f"link{ending}").symlink_to(outside / "single")
        paths += ["door/single", "link"]
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for path in paths:
        for use in (save, restore):
            with pytest.raises(InputError, match="not inside the checkpoint folder"):
                use(folder, path, version=version)
    with pytest.raises(InputError, match="pass checkpoint_folder="):
        save(None, folder / "single", version=version)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


@pytest.mark.skipif(os.name != "posix", reason="it needs a named pipe")
def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for use in (save, restore):
        with pytest.raises(InputError, match="not an ordinary file"):
            use(tmp_path, "pipe")


def test_only_a_checkpoint_is_overwritten(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(InputError, match="exists, and is not a checkpoint"):
        save(tmp_path, "notes")
    assert (tmp_path / "notes").read_text() == "mine"
    save(tmp_path, "twice")
    save(tmp_path, "twice", {"float32": np.float32([7])})
    assert restore(tmp_path, "twice").tolist() == [7]
