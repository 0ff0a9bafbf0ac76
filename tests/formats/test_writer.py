import numpy as np
import pytest

from interp.formats.loading import Source, load_model
from interp.formats.tflite.writer import write_tflite
from interp.pipeline.samples import sample_inputs
from tests.support.shared import shared


@pytest.mark.parametrize(
    "name",
    [
        "fixture_multi_signature",
        "fixture_nested_while",
        "fixture_gather_string",
        "fixture_fc_int4_blockwise",
        "fixture_group_norm_composite",
        "fixture_lstm_int8",
        "mp_face_detection_sparse",
        "mlperf_kws_int8",
    ],
)
def test_the_official_runtime_cannot_tell_a_rewritten_model_from_its_original(name, peer):
    path = shared(f"corpus/{name}.tflite")
    model = load_model(path)
    rewritten, steps = write_tflite(model), [sample_inputs(model)]
    expected = peer.run("optimized", path.read_bytes(), steps)
    np.testing.assert_equal(peer.run("optimized", rewritten, steps), expected)
    again = Source(rewritten).parse()
    assert {key: vars(signature) for key, signature in again.signatures.items()} == {
        key: vars(signature) for key, signature in model.signatures.items()
    }
    np.testing.assert_equal(dict(again.metadata), dict(model.metadata))
