"""The demo model, and the backpropagation that trained it."""

import numpy as np
import pytest

from interp import Interpreter
from tests.conftest import needs
from tests.support.shared import ROOT
from tools import train_digits

MODEL, SAMPLE = ROOT / "models/digits_bilstm.tflite", ROOT / "models/digits_sample.npy"


def test_the_demo_reads_its_sample_as_the_official_runtime_does(peer, backend):
    sample = np.load(SAMPLE)
    digit = Interpreter(str(MODEL), backend=backend).run(image=sample)["digit"]
    assert digit.argmax() == 6
    [[official]] = peer.run("reference", MODEL.read_bytes(), [[sample]], {})
    np.testing.assert_allclose(digit, official, atol=1e-6)


def test_the_stated_accuracy_is_the_measured_one():
    needs("sklearn")
    _, (images, labels) = train_digits.load_split()
    right = train_digits.count_right(MODEL, images, labels)
    assert f"{right} of {len(labels)}" in (ROOT / "models/README.md").read_text()
    np.testing.assert_array_equal(np.load(SAMPLE), images[:1])


def test_the_gradients_are_those_of_the_exported_model(monkeypatch):
    monkeypatch.setattr(train_digits, "EPOCHS", 1)
    rng = np.random.default_rng(0)
    images, labels = rng.random((32, 8, 8), np.float32), rng.integers(10, size=32)
    parameters = train_digits.train(rng, images, labels)

    def loss(name, change):
        model = train_digits.build_model(parameters | {name: parameters[name] + change})
        interpreter = Interpreter(model_content=train_digits.write_tflite(model), backend="numpy")
        return -np.log(interpreter.run(images)["digit"][np.arange(32), labels], dtype="f8").mean()

    for name, gradient in train_digits.gradients(parameters, images, labels).items():
        nudge = 1e-3 * rng.standard_normal(gradient.shape)
        measured = (loss(name, nudge) - loss(name, -nudge)) / 2
        assert measured == pytest.approx((gradient * nudge).sum(), rel=0.01)
