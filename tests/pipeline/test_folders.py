"""Folders as input."""

import numpy as np
import pytest

from tests.pipeline.helpers import echo, refusal, results


def test_files_come_in_natural_order_at_any_depth(tmp_path):
    (tmp_path / "b").mkdir()
    (tmp_path / ".cache").mkdir()
    for name, value in {"b/x": 3, "a10": 2, "A2": 1, "._a2": 9, ".cache/x": 9}.items():
        np.save(tmp_path / f"{name}.npy", value)
    for stray in ("Thumbs.db", "README.txt", "notes.md"):
        (tmp_path / stray).write_text("7")
    found = results(echo(()), tmp_path)
    assert [result.outputs["x"].values for result in found] == [1, 2, 3]
    assert "passed over 2 other file(s)" in found[0].warnings[0]


def test_annotations_beside_pictures_are_not_inputs(tmp_path):
    pytest.importorskip("PIL.Image").new("L", (2, 2)).save(tmp_path / "a.png")
    (tmp_path / "a.txt").write_text("0 0.5 0.5 1")
    assert [r.source for r in results(echo((1, 2, 2, 1)), tmp_path)] == [str(tmp_path / "a.png")]


def test_an_empty_folder_is_refused(tmp_path):
    assert "folder with no file" in refusal(echo(()), tmp_path)
