import numpy as np
import pytest

from interp import Interpreter
from interp.analysis import compare_quantized
from interp.errors import InputError
from tests.analysis.support import DIGITS, dense_chain, interp, saved, validated
from tests.support.shared import shared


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


@pytest.mark.parametrize("order", [1, -1])
def test_an_input_that_loses_its_small_channels_is_blamed(order):
    models = [shared("tasks/baro_int8.tflite"), shared("tasks/baro_float.tflite")][::order]
    command = ("compare", models[0], shared("tasks/baro_X.npy"), "--against", models[1])
    report = validated(
        interp(*command, "--steps", 20, "--json", status=1).stdout, "compare-quantized"
    )
    (given,) = report["inputs"]
    assert given["blamed"] and given["snr"] > 50
    assert [snr < 3 for snr in given["channel_snr"]] == [True, True, True, False]
    assert min(layer["own_snr"] for layer in report["layers"] if layer["op"] == "CONV_2D") > 20
    assert "The input 'x' is to blame" in report["summary"][1]


def test_the_original_gets_the_real_values_that_the_input_clips(chain, original):
    real = np.random.default_rng(0).uniform(-1, 1, (16, 24)).astype(np.float32)
    real[:, 0] = 3
    report = compare_quantized(chain, original, real)
    assert (report.verdict, report.inputs[0].blamed) == ("differ", True)
    assert report.inputs[0].clipped == pytest.approx(1 / 24)


def test_a_model_has_no_noise_against_itself(chain):
    report = validated(
        interp("compare", chain, "--against", chain, "--json").stdout, "compare-quantized"
    )
    assert report["outputs"][0]["snr"] == "Infinity"


def test_unrelated_models_are_refused(chain):
    with pytest.raises(InputError, match="different inputs"):
        compare_quantized(chain, DIGITS)
