"""MediaPipe's models that need its own operators, against what MediaPipe gives."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from interp import Interpreter
from interp.cli.main import main
from tests.support.shared import shared

FACE_MESH = Path(__file__).parent / "recorded" / "face_mesh.json"
SENTENCES = {
    "fr": "Le chat dort sur le canapé depuis ce matin.",
    "de": "Morgen fahren wir mit dem Zug nach Hamburg.",
    "ru": "Сегодня на улице идёт сильный дождь.",
}


def test_the_attention_face_mesh_finds_mediapipes_landmarks(backend):
    """tools/record_mediapipe.py recorded them, in pixels."""
    with pytest.importorskip("matplotlib.cbook").get_sample_data("grace_hopper.jpg") as file:
        face = np.asarray(pytest.importorskip("PIL.Image").open(file))[30:414:2, 70:454:2]
    model = Interpreter(shared("corpus/mp_face_landmark_attention.tflite"), backend=backend)
    found = model.run(face[None].astype(np.float32) / 255)
    expected = np.array(json.loads(FACE_MESH.read_text()))
    # MediaPipe puts the refined lips and eyes in the mesh's place, and adds the irises.
    points = np.zeros_like(expected)
    points[:468] = found["output_mesh_identity"].reshape(-1, 3)[:, :2]
    points[468:473] = found["output_left_iris"].reshape(-1, 2)
    points[473:] = found["output_right_iris"].reshape(-1, 2)
    for part in ("lips", "left_eye", "right_eye"):
        refined = found[f"output_{part}"].reshape(-1, 2)
        places = np.abs(refined[:, None] - expected).max(-1).argmin(-1)
        assert len(set(places)) == len(refined)
        points[places] = refined
    np.testing.assert_allclose(points, expected, 0, 0.005)


def test_the_language_detector_names_each_sentences_language(backend, tmp_path):
    path = tmp_path / "sentences.txt"
    path.write_text("\n".join(SENTENCES.values()), "utf-8")
    model = str(shared("apps/language_detector.tflite"))
    done = CliRunner().invoke(main, ["run", model, str(path), "--backend", backend])
    named = [line.split("top class: ")[1][:2] for line in done.stdout.splitlines()[:3]]
    assert named == list(SENTENCES)
