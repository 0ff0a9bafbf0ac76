"""Converted Keras models, on the runtimes that refused them."""

import zipfile

import numpy as np
import pytest

from interp import Interpreter
from interp.analysis import convert, inspect
from interp.formats.loading import Source, load_model
from tests.analysis.support import DIGIT_SAMPLE, DIGITS, interp
from tests.rewrites.support import checked
from tests.support.shared import each_shared, shared

FUSED = "UNIDIRECTIONAL_SEQUENCE_LSTM"


@pytest.mark.parametrize("target", ["micro", "litert"])
@pytest.mark.parametrize("path", each_shared("flex/*/case.json"))
def test_tensor_lists_become_tensors(peer, path, target):
    data, content = np.load(path.with_name("data.npz")), path.with_name("model.tflite").read_bytes()
    input, keras = data["in_0_0"], data["out_0_0"]
    _, result = checked(peer, content, target, shapes=input.shape, steps=[[input]])
    (output,) = Interpreter(model_content=result.content).run(input).values()
    np.testing.assert_allclose(output, keras, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "layers"),
    [
        ("firmware/models/keras3_four_lstms_while", 4),
        ("firmware/models/lstm_while_float16", 1),
        ("firmware/models/convlstm_while", 0),
        ("firmware/models/masked_bilstm_while", 2),
        ("bench/keras3_bilstm_while", 4),
        ("bench/keras2_lstm_stateful", 1),
        ("bench/keras2_gru_while", 0),
        ("bench/keras2_masked_tagger", 0),
        ("bench/keras2_crnn_ocr_f16", 2),
        ("bench/birnn_batch2_128x64_128", 0),
    ],
)
def test_micro_runs_recurrent_models(peer, name, layers):
    content = shared(f"{name}.tflite").read_bytes()
    nodes, result = checked(peer, content, "micro")
    assert (nodes[FUSED], nodes["WHILE"]) == (layers, 0)
    assert layers < 4 or nodes.total() < 60
    assert len(result.content) < 2.2 * len(content) + 400_000


def test_dynamic_range_weights_are_widened_only_for_micro(peer):
    content = shared("bench/keras2_bilstm_hybrid.tflite").read_bytes()
    assert checked(peer, content, "micro", tolerance=2e-2)[1].widened
    assert convert(content, "litert").content == content


@pytest.mark.parametrize(
    "name", ["firmware/models/lstm_while_float16", "bench/keras2_lstm_stateful"]
)
def test_litert_gets_fused_layers_and_keeps_half_weights(peer, name):
    content = shared(f"{name}.tflite").read_bytes()
    nodes, result = checked(peer, content, "litert")
    assert nodes[FUSED] == 1 and len(result.content) < len(content)


def test_an_old_bias_that_litert_refuses_is_mended(peer):
    content = shared("corpus/micro_person_detect_int8.tflite").read_bytes()
    assert not inspect(content, target="litert").verdict.runs
    assert checked(peer, content, "litert")[1].is_rewritten


def test_a_fused_loop_needs_no_reset():
    result = convert(shared("firmware/models/lstm_while_float16.tflite"), "micro")
    assert result.verdict.firmware.reset == "never"


def test_integers_stay_exact(peer):
    _, result = checked(peer, shared("corpus/kws_lstm_unrolled_int8.tflite").read_bytes(), "micro")
    assert set(result.differences.values()) == {0}


def test_names_signatures_metadata_and_packed_files_are_kept(tmp_path):
    path = tmp_path / "m.tflite"
    path.write_bytes(shared("firmware/models/masked_bilstm_while.tflite").read_bytes())
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("labels.txt", "walk\nrun\nsit\nlie\n")
    interp("convert", path, "--for", "micro")
    before, after = inspect(path), inspect(tmp_path / "m_micro.tflite")
    assert after.metadata == before.metadata
    assert (
        zipfile.ZipFile(tmp_path / "m_micro.tflite").read("labels.txt") == b"walk\nrun\nsit\nlie\n"
    )

    def names(found):
        (signature,) = found.signatures
        sides = signature.inputs, signature.outputs
        return signature.key, [(key, tensor.name) for side in sides for key, tensor in side.items()]

    assert names(after) == names(before)


def test_the_demo_goes_to_a_c_array_that_every_command_opens(peer, tmp_path):
    array = tmp_path / "digits.cc"
    output = interp("convert", DIGITS, "--for", "micro", "-o", array).output
    assert "Reset() between windows" in output and "largest difference" in output
    assert "TFLite Micro runs this model" in interp("inspect", array, "--for", "micro").output
    interp("run", array, DIGIT_SAMPLE)
    ((scores,),) = peer.run("micro", Source.from_path(array).content, [[np.load(DIGIT_SAMPLE)]])
    assert scores.argmax() == 6


@pytest.mark.parametrize("shape", ["3,8,8", "image=3,8,8", "[3, 8, 8]", "3x8x8"])
def test_shapes_are_given_on_the_command_line(tmp_path, shape):
    interp("convert", DIGITS, "--for", "micro", "--shape", shape, "-o", tmp_path / "m.tflite")
    (graph,) = load_model(tmp_path / "m.tflite").subgraphs
    assert graph.tensors[graph.outputs[0]].shape == (3, 10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--shape", "1,8"], "no shape for input 'image'"),
        (["--shape", "1,-1,8"], "sizes such as"),
        (["--shape", "1,8,9"], "BIDIRECTIONAL_SEQUENCE_LSTM"),
        (["--shape", "photo=1,8,8"], "no input 'photo'"),
        (["-o", DIGITS], "choose another"),
    ],
)
def test_bad_options_write_nothing(tmp_path, options, message):
    command = ["convert", DIGITS, "--for", "micro", "-o", tmp_path / "m.tflite", *options]
    assert message in interp(*command, status=2).output
    assert not list(tmp_path.iterdir())


def test_a_length_that_the_loops_would_ignore_is_refused(tmp_path):
    command = ["convert", DIGITS.with_name("digits_keras.tflite"), "--for", "micro"]
    output = interp(*command, "--shape", "1,16,8", "-o", tmp_path / "m", status=2).output
    assert "its loops are fixed" in output


def test_an_open_length_must_be_given(tmp_path):
    path = shared("flex/keras3_gru/model.tflite")
    assert (
        "--shape"
        in interp("convert", path, "--for", "litert", "-o", tmp_path / "m", status=2).output
    )
    assert "--for litert --shape" in inspect(path, target="litert").verdict.blockers[0].remedy


def test_signatures_that_would_stop_micro_are_left_out_and_named(peer):
    _, result = checked(peer, shared("corpus/toy_llm_kv_cache.tflite").read_bytes(), "micro")
    assert len(result.dropped_signatures) == 1
