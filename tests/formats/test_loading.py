import gzip

import numpy as np
import pytest

from interp import BrokenModelError, InputError, Interpreter
from tests.support.shared import ROOT


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b"\n\n<!DOCTYPE html>\n<html>", "HTML page"),
        (b'\xef\xbb\xbf<?xml version="1.0"?>\n<HTML><body>', "HTML page"),
        (b"<?xml version='1.0'?><Error>NoSuchKey</Error>", "root is 'Error'"),
        (b'{"error": "not found"}', "JSON"),
        (b"PK\x03\x04\x14\x00", "zip archive"),
        (gzip.compress(b"model", mtime=0), "gzip"),
        (b"\x89HDF\r\n\x1a\n", "Keras"),
        (b"\x08\x08\x12\x07pytorch\x1a\x052.1.0", "ONNX"),
        (b"\x08\x0a:\x9a\x01\n", "ONNX"),
        (b"\x93NUMPY\x01\x00", "NumPy array"),
        (b"something else", "lacks the identifier TFL3"),
    ],
)
def test_a_file_that_is_not_a_model_is_named_for_what_it_is(tmp_path, content, message):
    path = tmp_path / "model.tflite"
    path.write_bytes(content)
    with pytest.raises(BrokenModelError, match=f"model.tflite.*{message}"):
        Interpreter(path)


def test_a_path_that_cannot_be_read(tmp_path):
    for path in (tmp_path, tmp_path / "absent.tflite"):
        with pytest.raises(InputError, match="Could not open"):
            Interpreter(path)


def test_the_file_may_be_truncated_once_it_is_loaded(tmp_path, backend):
    original, path = ROOT / "models/digits_bilstm.tflite", tmp_path / "model.tflite"
    path.write_bytes(original.read_bytes())
    interpreters = [Interpreter(model, backend=backend) for model in (path, original)]
    path.write_bytes(b"")
    sample = np.ones(interpreters[0].get_input_details()[0]["shape"], np.float32)
    np.testing.assert_equal(*(interpreter.run(sample) for interpreter in interpreters))
