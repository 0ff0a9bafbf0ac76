import numpy as np
import pytest

from interp import Interpreter
from interp.analysis import compare_quantized
from interp.errors import InputError
from tests.analysis.support import DIGITS, dense_chain, interp, saved, validated


@pytest.fixture
def original(tmp_path):
    return saved(dense_chain(quantized=False, names=list("abcde")), tmp_path / "float.tflite")


def test_the_ratio_is_that_of_the_two_models_outputs(chain, original):
    stored = np.random.default_rng(0).integers(-127, 128, (16, 24), np.int8)
    real = (stored / 127).astype(np.float32)
    (ideal,) = Interpreter(original, backend="numpy").run(real).values()
    (actual,) = Interpreter(chain, backend="numpy").run(stored).values()
    snr = 10 * np.log10(np.sum(ideal**2) / np.sum((actual * (3 / 127) - ideal) ** 2))
    for report in (
        compare_quantized(chain, original, stored),
        compare_quantized(original, chain, real),
    ):
        assert report.model == "chain.tflite"
        assert report.outputs[0].snr == report.layers[-1].snr == pytest.approx(snr, abs=0.01)
        assert [layer.original_position for layer in report.layers] == [0, 1, 2, 3, 4]


def test_a_layer_with_too_narrow_a_range_stands_out(chain, original, tmp_path):
    interp("compare", chain, "--against", original)
    narrow = saved(dense_chain(spans=[3, 3, 0.4, 3, 3]), tmp_path / "narrow.tflite")
    result = interp("compare", narrow, "--against", original, "--json", status=1)
    report = validated(result.stdout, "compare-quantized")
    assert [layer["saturated"] > 0.1 for layer in report["layers"]] == [0, 0, 1, 0, 0]
    assert [layer["own_snr"] < 20 for layer in report["layers"]] == [0, 0, 1, 0, 0]
    assert [layer["snr"] < 20 for layer in report["layers"]] == [0, 0, 1, 1, 1]


def test_a_model_has_no_noise_against_itself(chain):
    report = validated(
        interp("compare", chain, "--against", chain, "--json").stdout, "compare-quantized"
    )
    assert report["outputs"][0]["snr"] == "Infinity"


def test_unrelated_models_are_refused(chain):
    with pytest.raises(InputError, match="different inputs"):
        compare_quantized(chain, DIGITS)
