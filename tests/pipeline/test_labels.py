"""Class names: from the user's file or the model's own, and the scores that go with them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from interp import InputError
from interp.formats.tflite.metadata import CalibrationMetadata, ScoreTransform
from interp.graph import DType
from interp.pipeline import Choice
from interp.pipeline.calibration import Calibration
from interp.pipeline.labels import read_labels
from tests.pipeline.helpers import echo, results
from tests.support.shared import shared


@pytest.fixture
def labels(tmp_path):
    def save(content):
        (tmp_path / "labels.txt").write_bytes(content)
        return tmp_path / "labels.txt"

    return save


@pytest.mark.parametrize(
    "content",
    [
        b"cat\ndog\nbig fox\n",
        b"cat\rdog\rbig fox\r \r",
        "cat\r\ndog \r\nbig fox\r\n\r\n".encode("utf-16"),
        b"cat\n\ndog\n\nbig fox",
        b"0 cat\n2  big fox\n1: dog\n",
        b'Label;;\n"cat";;\n"dog";;\n"big fox";;\n',
        b'index,name\n0,cat\n1,"dog"\n2,big fox\n',
        b"big fox,2\ncat,0\ndog,1\n",
    ],
)
def test_label_files(labels, content):
    (result,) = results(echo((1, 3)), [[1, 2, 3]], labels=labels(content), top=2)
    assert result.outputs["x"].top == [[Choice(2, "big fox", 3), Choice(1, "dog", 2)]]


@pytest.mark.parametrize(
    "names",
    [
        ["0 upright", "180 inverted", "270 left", "90 right"],
        ["0 fingers", "1 fingers", "3 fingers", "2 fingers"],
        ["0 none", "1 cent", "2 cents", "5 nickel"],
        ["none", "0 low", "1 middle", "2 high"],
        ["name", "date", "sum", "place"],
        ["1 one", "2 two", "3 three", "4 four"],
    ],
)
def test_other_numbers_are_part_of_the_names(labels, names):
    (result,) = results(echo((1, 4)), [[4, 3, 2, 1]], labels=labels("\n".join(names).encode()))
    assert [choice.label for choice in result.outputs["x"].top[0]] == names


def test_class_numbers_may_have_gaps(labels):
    assert read_labels(labels(b"0 a\n1 b\n3 d\n")) == ["a", "b", "", "d"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("names", [["Fußgänger", "Auto"], ["café", "thé"], ["pão", "maçã"]])
def test_encodings(labels, names, encoding):
    assert read_labels(labels("\n".join(names).encode(encoding))) == names


def test_an_unknown_code_page_is_refused(labels):
    with pytest.raises(InputError, match="save it as UTF-8"):
        read_labels(labels("犬\n猫\nとり\nさかな\n".encode("shift_jis")))


def test_labels_must_be_as_many_as_the_classes():
    with pytest.raises(InputError, match="2 labels, but no output has that many classes"):
        results(echo((1, 3)), [[1, 2, 3]], labels=["cat", "dog"])


def test_class_numbers_are_labelled():
    (result,) = results(echo((3,), dtype=DType.INT32), [1, 0, 5], labels=["cat", "dog"])
    assert result.outputs["x"].labels == ["dog", "cat", None]


def packed(name, **options):
    folder = shared(f"faults/inputs/{name}")
    (result,) = results((folder / "model.tflite").read_bytes(), folder / "input.npy", **options)
    return result.outputs["y"]


def test_packed_labels_keep_their_numbers():
    assert packed("packed_labels_numbered").top[0][0].label == "10 fingers"


def test_packed_translations():
    for locale in (None, "en_GB"):
        best = packed("label_locale", locale=locale).top[0][0]
        assert (best.label, best.identifier) == ("Robin", "/m/01")
    with pytest.raises(InputError, match=r"only for \['en'\]"):
        packed("label_locale", locale="fr")


def test_scores_are_calibrated():
    output = packed("score_calibration")
    assert_allclose(output.values, [[0.119202922, 0.768524792, 0.231475219]], 1e-6)
    assert output.top[0][0].label == "b"
    assert packed("score_calibration", raw=True).top[0][0].label == "a"


@pytest.mark.parametrize(
    ("transform", "expected"), [(ScoreTransform.LOG, 0.2), (ScoreTransform.INVERSE_LOGISTIC, 0.25)]
)
def test_calibration_transforms_and_defaults(transform, expected):
    # A sigmoid of log(x) is x / (1 + x), and it undoes the inverse logistic.
    calibration = Calibration(CalibrationMetadata("", transform, 0.5), b"1,1,0\n\n1,1,0,0.3\n")
    assert_allclose(calibration.apply(np.full(4, 0.25), None), [expected, 0.5, 0.5, 0.5], 1e-6)
    assert_allclose(calibration.apply(np.full(2, 0.25), np.r_[9.0, 0]), [0.5, expected], 1e-6)
