import numpy as np

from interp.formats.loading import load_model
from tests.conftest import needs
from tests.support.cases import Case, check_case
from tests.support.shared import shared


def test_the_micro_speech_preprocessor_gives_micros_features(peer, backend):
    needs("tflite_micro")
    model = load_model(shared("corpus/micro_audio_preprocessor_int8.tflite"))
    rng = np.random.default_rng(0)
    frames = [[rng.normal(0, 3**k, (1, 480)).astype(np.int16)] for k in rng.permutation(20) // 2]
    check_case(peer, Case("", model, frames), backend, "micro")
