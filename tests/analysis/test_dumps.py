import json

import numpy as np
import pytest

from interp.analysis import compare, trace
from interp.errors import InputError
from tests.analysis.support import DIGITS, dense_chain, saved


@pytest.fixture
def tensors(chain):
    return trace(chain).steps[0].tensors


@pytest.fixture
def dump(tmp_path, tensors):
    """A folder that has only the input so far."""
    (tmp_path / "dump").mkdir()
    tensors[0].tofile(tmp_path / "dump/x.bin")
    return tmp_path / "dump"


def seen(model, dump):
    result = compare(model, against=dump, backend="numpy")
    assert result.agrees
    return [node.position for node in result.nodes if node.total]


@pytest.mark.parametrize(
    "name",
    [
        "6",
        "6.bin",
        "006.RAW",
        "tensor_6.dat",
        "t6.bin",
        "6_.bin",
        "Layer1_Out_0.bin",
        "layer1/out:0",
    ],
)
def test_raw_files_are_found_by_index_or_name(chain, dump, tensors, name):
    (dump / name).parent.mkdir(exist_ok=True)
    tensors[6].tofile(dump / name)
    assert seen(chain, dump) == [1]


def test_arrays_may_be_flat_wider_or_big_endian(chain, tmp_path, tensors):
    arrays = {"x": tensors[0].ravel(), "3": tensors[3].astype(">i4"), "layer4/out:0": tensors[15]}
    np.savez_compressed(tmp_path / "dump.npz", **arrays)
    assert seen(chain, tmp_path / "dump.npz") == [0, 4]


def test_a_zipped_folder_is_read_like_the_folder(chain, tmp_path, tensors):
    np.savez(tmp_path / "dump.npz", **{"run 1/0": tensors[0], "run 1/6": tensors[6]})
    assert seen(chain, tmp_path / "dump.npz") == [1]


def test_files_that_name_no_tensor_are_reported(chain, dump, tensors):
    for name in ("3.bin", "6_CONV_2D.bin", "notes.txt", ".DS_Store"):
        tensors[3].tofile(dump / name)
    notes = compare(chain, against=dump, backend="numpy").notes
    assert notes[-1].endswith("name no tensor: 6_CONV_2D.bin, notes.txt.")


def test_a_raw_input_sets_the_open_dimension(tmp_path):
    for index, value in trace(DIGITS, np.ones((3, 8, 8), np.float32)).steps[0].tensors.items():
        value.tofile(tmp_path / f"{index}.bin")
    assert seen(DIGITS, tmp_path) == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"3.bin": bytes(385)}, "385 int8 values.*has 384"),
        ({"3.bin": b""}, "0 int8 values"),
        ({"3.npy": b"abc"}, "not a plain .npy"),
        ({"3.npy": np.array([{}], object)}, "not a plain .npy"),
        ({"3.npy": np.zeros((24, 16), np.int8)}, r"shape \[24, 16\]"),
        ({"3.npy": np.zeros((16, 24))}, "stored integers"),
        ({"3.npy": np.full((16, 24), 200, np.uint8)}, "from 200 to 200"),
        ({"0.bin": bytes(384)}, "both tensor 0"),
        ({"step0/3.bin": bytes(384)}, "both in step folders"),
        ({"trace.json": json.dumps({"version": 3}).encode()}, "version 3"),
        ({"trace.json": b"[1"}, "damaged"),
        ({}, "no tensor that the model computes"),
    ],
)
def test_faults_are_refused_by_cause(chain, dump, files, message):
    for name, content in files.items():
        (dump / name).parent.mkdir(exist_ok=True)
        if isinstance(content, bytes):
            (dump / name).write_bytes(content)
        else:
            np.save(dump / name, content)
    with pytest.raises(InputError, match=message):
        compare(chain, against=dump, backend="numpy")


def test_inputs_are_never_made_up(chain, dump, tensors):
    (dump / "x.bin").unlink()
    tensors[15].tofile(dump / "15.bin")
    with pytest.raises(InputError, match="lacks input tensor 0"):
        compare(chain, against=dump)
    assert compare(chain, tensors[0], against=dump, backend="numpy").agrees


def test_a_number_that_is_also_a_name_is_ambiguous(tmp_path, dump):
    model = saved(dense_chain(names=["6", "b", "c", "d", "e"]), tmp_path / "numbers.tflite")
    (dump / "6.bin").write_bytes(bytes(384))
    with pytest.raises(InputError, match=r"any of tensors \[3, 6\]"):
        compare(model, against=dump)
