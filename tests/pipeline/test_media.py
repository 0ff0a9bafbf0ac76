"""Pictures and sound."""

import io
import json
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from interp import Interpreter
from interp.graph import DType
from interp.graph.builder import quantization
from interp.pipeline import Preparation, run_files
from tests.pipeline.helpers import echo, fed, refusal, results
from tests.support.shared import shared

Image = pytest.importorskip("PIL.Image")
soundfile = pytest.importorskip("soundfile")

PIXELS = np.arange(0, 240, 4, dtype=np.uint8).reshape(4, 5, 3)
BYTES = echo((1, 4, 5, 3), dtype=DType.UINT8)


@pytest.fixture
def picture(tmp_path):
    def save(image=PIXELS, name="picture.png", **options):
        image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
        image.save(tmp_path / name, **options)
        return tmp_path / name

    return save


@pytest.fixture
def sound(tmp_path):
    def save(samples, rate=8000, name="sound.wav"):
        soundfile.write(tmp_path / name, samples, rate)
        return tmp_path / name

    return save


@pytest.mark.parametrize("name", ["a.png", "A.BMP", "a.tiff", "a.ppm"])
def test_formats(picture, name):
    assert_array_equal(fed(BYTES, picture(name=name)), [[PIXELS]])


def test_exif_rotation(picture):
    exif = Image.Exif()
    exif[0x0112] = 6  # Turn it clockwise to view it.
    assert_array_equal(fed(BYTES, picture(np.rot90(PIXELS), exif=exif)), [[PIXELS]])


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation(picture, name, orientation):
    # As the TIFF specification puts it: where the stored rows and columns lie when it is viewed.
    grey = PIXELS[..., 0]
    flipped = [grey, grey[:, ::-1], grey[::-1, ::-1], grey[::-1]][(orientation - 1) % 4]
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = picture(np.ascontiguousarray(flipped.T if orientation > 4 else flipped), name, exif=exif)
    with Image.open(path) as image:
        assert_array_equal(
            fed(echo((4, 5, 1), dtype=DType.UINT8), path, image), [grey[..., None]] * 2
        )


@pytest.mark.parametrize(
    ("folder", "file"),
    [
        ("audio_channels", "stereo.wav"),
        ("exif_odd_tag", "input.jpg"),
        ("tiff_depths", "12_bit.tif"),
        ("tiff_orientation", "input.tif"),
    ],
)
def test_files_that_are_easy_to_misread(folder, file):
    folder = shared(f"faults/inputs/{folder}")
    content = (folder / "model.tflite").read_bytes()
    assert_array_equal(fed(content, folder / file), [np.load(folder / "expected.npy")])


@pytest.mark.parametrize("name", ["a.tif", "a.gif"])
def test_each_page_is_a_sample(picture, name):
    path = picture(name=name, save_all=True, append_images=[Image.fromarray(255 - PIXELS)])
    assert_array_equal(fed(BYTES, path), [[PIXELS], [255 - PIXELS]])


def test_deep_pixels_of_an_unknown_range_are_refused(picture):
    assert "unknown range" in refusal(BYTES, picture(np.full((4, 5), 10**6, np.int32), "a.tif"))


def test_open_files_and_images_are_prepared_as_files_are(picture):
    exif = Image.Exif()
    exif[0x0112] = 8
    path, model = picture(name="a.jpg", exif=exif), echo((1, 3, 3, 3))
    with path.open("rb") as file, Image.open(path) as image:
        found = results(model, path, file, image, io.BytesIO(path.read_bytes()))
        assert image.size == (5, 4)
    assert [result.source for result in found] == [str(path)] * 3 + ["<BytesIO>"]
    assert_array_equal([r.outputs["x"].values for r in found], fed(model, path) * 4)


@pytest.mark.parametrize(
    ("dtype", "low", "high", "expected"),
    [
        (DType.INT8, 0, 0.5, 102 / 255),
        (DType.UINT8, 0, 0.5, 102 / 255),
        (DType.INT8, 0, 1, 102 / 255),
        (DType.INT8, -0.6, 0.9, 102 / 127.5 - 1),
        (DType.INT8, -0.5, 0.5, 102 / 255 - 0.5),
        (DType.INT8, 0, 180, 102),
        (
            DType.INT8,
            -2.118,
            2.64,
            (102 / 255 - np.r_[0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
        ),
    ],
)
def test_a_picture_follows_the_real_range(picture, dtype, low, high, expected):
    step = (high - low) / 255
    parameters = quantization(step, dtype.range[0] - round(low / step))
    model = echo((1, 2, 2, 3), dtype=dtype, quantization=parameters)
    (values,) = fed(model, picture(np.full((2, 2, 3), 102, np.uint8)))
    assert_allclose(values[0, 0, 0], expected, atol=step * 0.51)


def test_palette_grey_and_sixteen_bits(picture):
    palette = Image.fromarray(PIXELS).quantize(256)
    assert_array_equal(fed(BYTES, picture(palette)), [[PIXELS]])
    for grey in (PIXELS[..., 0], PIXELS[..., 0].astype(np.uint16) * 257):
        assert_array_equal(fed(BYTES, picture(grey)), [[PIXELS[..., [0, 0, 0]]]])


def test_transparency_is_white_unless_the_model_takes_alpha(picture):
    rgba = np.dstack([PIXELS, np.full((4, 5), 255, np.uint8)])
    rgba[0, :, 3] = 0
    assert_array_equal(fed(BYTES, picture(rgba))[0][0], np.where(rgba[..., 3:], PIXELS, 255))
    assert_array_equal(fed(echo((1, 4, 5, 4), dtype=DType.UINT8), picture(rgba)), [[rgba]])


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ((1, 3, 4, 5), PIXELS.transpose(2, 0, 1)[None]),
        ((3, 4, 5), PIXELS.transpose(2, 0, 1)),
        ((4, 5, 3), PIXELS),
        ((-1, -1, -1, 3), PIXELS[None]),
        ((1, 60), PIXELS.reshape(1, 60)),
    ],
)
def test_colour_layouts(picture, wanted, expected):
    assert_array_equal(fed(echo(wanted, dtype=DType.UINT8), picture()), [expected])


@pytest.mark.parametrize("wanted", [(1, 6, 3, 1), (1, 1, 6, 3), (1, 6, 3), (-1, 6, 7), (6, 3)])
def test_grey_layouts_are_resized(picture, wanted):
    (values,) = fed(echo(wanted, dtype=DType.UINT8), picture(np.full((4, 5, 3), 77, np.uint8)))
    assert_array_equal(values, np.full(np.abs(wanted), 77))


@pytest.mark.parametrize(
    ("model", "options", "expected"),
    [
        ({}, {}, PIXELS / 255),
        ({}, {"mean": [1, 2, 3], "std": 2}, (PIXELS - [1, 2, 3]) / 2),
        ({}, {"raw": True}, PIXELS),
        ({"dtype": DType.INT8}, {"raw": True}, np.where(PIXELS < 128, PIXELS, PIXELS - 256.0)),
        ({"dtype": DType.INT8, "quantization": quantization(0.5)}, {}, (PIXELS - 128.0) / 2),
        ({"dtype": DType.INT8, "quantization": quantization(0.5, -9)}, {"std": 4}, PIXELS / 4),
    ],
)
def test_pixel_values(picture, model, options, expected):
    assert_allclose(fed(echo((1, 4, 5, 3), **model), picture(), **options), [[expected]], 1e-6)


def test_normalisation_follows_channels_that_come_first(picture):
    (values,) = fed(echo((1, 3, 4, 5)), picture(), mean=[1, 2, 3])
    assert_array_equal(values[0].transpose(1, 2, 0), PIXELS - [1, 2, 3])


def test_picture_refusals(picture):
    path = picture()
    assert "wants float32[1, 7], but got a 5 x 4 picture" in refusal(echo((1, 7)), path)
    assert "mean has 2 numbers" in refusal(echo((1, 4, 5, 3)), path, mean=[1, 2])
    path.write_bytes(path.read_bytes()[:50])
    assert "not a readable picture" in refusal(BYTES, path)


def test_a_missing_extra_is_named(picture, monkeypatch):
    path = picture()
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    assert "[media]" in refusal(BYTES, path)


@pytest.mark.parametrize("name", ["a.wav", "A.FLAC"])
def test_sound_is_mixed_cut_and_padded(sound, name):
    ramp = np.arange(10) / 16
    found = results(echo((1, 4, 1)), sound(np.stack([ramp, 0 * ramp], axis=1), name=name))
    windows = [result.outputs["x"].values for result in found]
    assert_allclose(windows, np.pad(ramp / 2, (0, 2)).reshape(3, 1, 4, 1), atol=1e-4)
    assert [result.start_seconds for result in found] == [0, 4 / 8000, 8 / 8000]


@pytest.mark.parametrize("rate", [4000, 11025, 44100])
def test_sound_is_resampled(sound, rate):
    def tone(rate):
        return 0.5 * np.sin(2 * np.pi * 440 * np.arange(2 * rate) / rate)

    (values,) = fed(echo((-1,)), sound(tone(rate), rate), rate=16000)
    assert_allclose(values[500:-500], tone(16000)[500:-500], atol=1e-3)


@pytest.mark.parametrize(
    ("model", "named"),
    [
        ("corpus/speech_commands_wav.tflite", {"decoded_sample_data:1": 16000}),
        ("faults/files/audio_microfrontend.tflite", {}),
    ],
)
def test_sound_gets_the_rate_of_the_models_front_end(sound, model, named):
    (result,) = results(shared(model).read_bytes(), sound(np.zeros(48000), 48000), named=named)
    assert "resampled from 48000 Hz to 16000 Hz" in result.preparation[0]


def test_a_doubtful_rate_is_refused_where_the_model_names_none(sound):
    model, one_window = echo((4,)), sound(np.zeros(4), 44100, "a.wav")
    assert "--rate 16000" in refusal(model, sound(np.zeros(5), 44100))
    first, second = results(model, one_window, sound(np.zeros(4), 8000))
    assert first.end_seconds == 4 / 44100
    assert "at 8000 Hz, the first sound at 44100 Hz" in str(second.error)


def test_floats_that_hold_pcm_values_are_refused(tmp_path):
    pytest.importorskip("soundfile").write(tmp_path / "a.wav", [0, 16384.0], 8000, "FLOAT")
    assert "--std 32768" in refusal(echo((2,)), tmp_path / "a.wav")
    assert_array_equal(fed(echo((2,)), tmp_path / "a.wav", std=32768), [[0, 0.5]])


def test_a_mean_and_std_for_pixels_from_0_to_1_are_refused():
    model, path = echo((1, 8, 8)), shared("tasks/grey102.png")
    assert "pass --mean 127.5 --std 51" in refusal(model, path, mean=0.5, std=0.2)


def test_an_array_of_pixels_is_normalised_as_the_metadata_says():
    model = shared("corpus/mobilenet_v1_025_224_float.tflite").read_bytes()
    pixels = np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8)
    assert_array_equal(fed(model, pixels), fed(model, (pixels - 127.5) / 127.5))


def test_sound_as_pcm(sound):
    samples = np.int16([-32768, -1, 0, 32767])
    assert_array_equal(fed(echo((4,), dtype=DType.INT16), sound(samples)), [samples])


def test_sound_from_an_open_file(sound):
    samples = np.int16([5, -1, 0, 7])
    file = io.BytesIO(sound(samples).read_bytes())
    assert_array_equal(fed(echo((4,), dtype=DType.INT16), file), [samples])


@pytest.mark.parametrize("name", ["a.ogg", "a.mp3"])
def test_joined_files_are_read_to_the_end(sound, name):
    path = sound(np.sin(np.arange(16000) / 9) / 2, 16000, name)
    (once,) = fed(echo((-1,)), path)
    path.write_bytes(path.read_bytes() * 3)
    assert_array_equal(fed(echo((-1,)), path), [np.tile(once, 3)])


@pytest.mark.parametrize("stated", [0, 100, 10**6])
def test_flac_of_a_wrongly_stated_length(sound, stated):
    path = sound(np.arange(9000, dtype=np.int16), name="a.flac")
    content = path.read_bytes()
    path.write_bytes(content[:22] + stated.to_bytes(4, "big") + content[26:])
    assert_array_equal(fed(echo((-1,), dtype=DType.INT16), path), [np.arange(9000)])


@pytest.mark.parametrize(
    ("name", "length"),
    [("cbr_no_xing_big_id3.mp3", 81216), ("vbr_no_xing.mp3", 81216), ("chained.ogg", 80000)],
)
def test_sound_that_does_not_state_its_length(name, length):
    assert fed(echo((-1,)), shared(f"faults/inputs/sound_lengths/{name}"))[0].size == length


@pytest.mark.parametrize(
    ("change", "length"),
    [
        (lambda content: content[:-50], 81216 - 576),
        (lambda content: bytes(300) + content + bytes(5000), 81216),
        (lambda content: content + b"TAG" + b"x" * 125, 81216),
    ],
)
def test_an_mp3_as_recorded_from_a_stream(tmp_path, change, length):
    content = shared("faults/inputs/sound_lengths/vbr_no_xing.mp3").read_bytes()
    (tmp_path / "a.mp3").write_bytes(change(content))
    assert fed(echo((-1,)), tmp_path / "a.mp3")[0].size == length


def test_a_wav_whose_header_was_not_finished_is_refused(sound):
    path = sound(np.full(4000, 0.3))
    content, sizes = path.read_bytes(), [n.to_bytes(4, "little") for n in (136, 100)]
    path.write_bytes(content[:4] + sizes[0] + content[8:40] + sizes[1] + content[44:])
    assert "breaks off at byte 144" in refusal(echo((-1,)), path)


def test_a_waveform_is_refused_by_a_model_of_spectrograms(sound):
    model = echo((1, 1960), dtype=DType.INT8, quantization=quantization(0.1, -128))
    quiet = np.sin(np.arange(1960)) / 100
    assert "--features" in refusal(model, sound(np.tile(quiet, 3)))
    assert "--features" in refusal(model, quiet)


def test_sound_refusals(sound):
    assert "no sound" in refusal(echo((4,)), sound(np.zeros(0)))
    path = sound(np.zeros(20))
    assert "one long axis" in refusal(echo((1, 4, 5)), path)
    path.write_text("not sound")
    assert "not readable sound" in refusal(echo((4,)), path)


@pytest.mark.parametrize(
    ("model", "file"),
    [
        ("mobilenet_v2_224_uint8", "parrot.jpg"),
        ("mobilenet_v1_025_224_uint8", "cat.bmp"),
        ("mobilenet_v1_025_224_float", "burger.jpg"),
        ("keras_mnist_lstm_int8", "mnist_nine.bmp"),
        ("micro_mnist_lstm_float", "mnist_nine.bmp"),
        ("yamnet", "speech.wav"),
    ],
)
def test_real_files_give_the_official_answers(model, file):
    folder = shared("corpus/samples")
    samples = json.loads((folder / "samples.json").read_text())["samples"]
    (sample,) = (s for s in samples if (s["model"], s["file"]) == (f"{model}.tflite", file))
    labels = folder / "imagenet_labels.txt" if "v2" in model else None
    interpreter = Interpreter(folder.parent / sample["model"], backend="numpy")
    (output,) = next(run_files(interpreter, [folder / file], labels=labels)).outputs.values()
    best, official = output.top[0][0], sample["official"]["reference"]
    assert (best.index, best.label or str(best.index)) == (official["index"], official["label"])
    if file == "parrot.jpg":
        # Earlier versions resize a tall picture's width first, which rounds other pixels.
        pytest.importorskip("PIL", minversion="13")
    scale, zero_point = interpreter.get_output_details()[0]["quantization"]
    assert best.score == pytest.approx((official["output"] - zero_point) * (scale or 1), abs=1e-4)


def test_raw_pictures_give_the_scores_of_tflite_micro():
    interpreter = Interpreter(shared("corpus/micro_person_detect_int8.tflite"), backend="numpy")
    files = [shared(f"corpus/samples/{name}.bmp") for name in ("no_person", "person")]
    results = run_files(interpreter, files, preparation=Preparation(raw=True))
    scores = [output.values.tolist() for result in results for output in result.outputs.values()]
    assert scores == [[[57, -57]], [[-113, 113]]]


def test_detections_are_named():
    interpreter = Interpreter(shared("corpus/ssd_mobilenet_v1_coco_uint8.tflite"), backend="numpy")
    (result,) = run_files(interpreter, shared("corpus/samples/cats_and_dogs.jpg"))
    assert list(result.outputs.values())[1].labels[:2] == ["cat", "cat"]
