"""Detectors and segmenters: objects and regions in the picture's own pixels."""

import io
import json
import zipfile

import numpy as np
import pytest
from flatbuffers import flexbuffers

from interp import InputError, Interpreter
from interp.formats.tflite.writer import write_tflite
from interp.graph import DType
from interp.graph.builder import GraphBuilder
from interp.pipeline import run_files
from tests.analysis.support import interp, validated
from tests.support.shared import shared

Image = pytest.importorskip("PIL.Image")

SIDE, CELLS = 64, 8 * 8 + 4 * 4 + 2 * 2
NAMES = {0: "ant", 1: "bee"}


@pytest.fixture(autouse=True)
def wide_picture(tmp_path, monkeypatch):
    """Letterboxed, it is rows 16 to 48 of the input, at a quarter of its size."""
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (256, 128), "black").save("wide.png")


def giving(*outputs, packed=None, last=None, shape=(1, SIDE, SIDE, 3)):
    """A model that takes a picture and always gives these arrays."""
    graph = GraphBuilder()
    graph.input(shape)
    op, options = last or ("ADD", None)
    ends = []
    for values in (np.asarray(each, np.float32) for each in outputs):
        operands = [graph.constant(values)] + [graph.constant(np.float32(0))] * (options is None)
        ends.append(graph.apply(op, operands, values.shape, **options or {}))
    file = io.BytesIO(write_tflite(graph.model(*ends)))
    if packed:
        with zipfile.ZipFile(file, "a") as archive:
            archive.writestr(*packed)
    return file.getvalue()


def described(task="detect", names=NAMES, file="metadata.json"):
    description = {"stride": 32, "task": task, "names": names}
    return file, (json.dumps if file.endswith("json") else repr)(description)


def scene_of(content, picture="wide.png", **options):
    model = Interpreter(model_content=content, backend="numpy")
    (result,) = run_files(model, [picture], **options)
    return result.scene


def found(scene):
    return [(d.label, round(d.score, 3), tuple(np.round(d.box))) for d in scene.detections]


def padded(rows, count):
    return np.pad(np.array(rows, np.float32), ((0, count - len(rows)), (0, 0)))[None]


# Centre and size, then the scores. The second overlaps the first, and the last scores too little.
CANDIDATES = np.array(
    [
        [0.5, 0.5, 0.5, 0.25, 0.9, 0.1],
        [0.51, 0.5, 0.5, 0.25, 0.8, 0.1],
        [0.5, 0.5, 0.5, 0.25, 0.1, 0.6],
        [0.1, 0.3, 0.1, 0.1, 0.2, 0.0],
    ]
)
BOX = (64, 32, 192, 96)
EXPECTED = [("ant", 0.9, BOX), ("bee", 0.6, BOX)]
RAW = padded(CANDIDATES, CELLS).transpose(0, 2, 1)
FINAL = [[0.25, 0.375, 0.75, 0.625, 0.6, 1], [0.25, 0.375, 0.75, 0.625, 0.9, 0]]


@pytest.mark.parametrize(
    ("output", "packed"),
    [
        (RAW, described()),
        (RAW, described(file="temp_meta.txt")),
        (RAW * np.array([SIDE] * 4 + [1, 1])[:, None], described()),
        (np.pad(RAW, ((0, 0), (0, 51), (0, 0)), constant_values=0.95), described("pose")),
        (padded(np.insert(CANDIDATES, 4, 1, axis=1), 3 * CELLS), described(file="meta.txt")),
        (padded(FINAL, 300), described()),
        (padded(FINAL, 20), described()),
    ],
    ids=["raw", "dict", "pixels", "pose", "version 5", "final", "fewer objects"],
)
def test_each_form_of_yolo_gives_the_same_objects(output, packed):
    assert found(scene_of(giving(output, packed=packed))) == EXPECTED


@pytest.mark.parametrize("output", [RAW, padded(FINAL, 300)])
def test_a_yolo_without_a_description_is_known_by_its_shape(output):
    assert found(scene_of(giving(output), labels=["ant", "bee"])) == EXPECTED


def test_the_threshold_and_labels_that_do_not_fit():
    model = giving(RAW, packed=described())
    assert [len(scene_of(model, threshold=t).detections) for t in (0.95, 0.7, 0.1)] == [0, 1, 3]
    with pytest.raises(InputError, match="3 labels, but the detector has 2 classes"):
        scene_of(model, labels=["a", "b", "c"])


def test_a_letterbox_is_grey_and_centred():
    graph = GraphBuilder()
    file = io.BytesIO(write_tflite(graph.model(graph.input((1, SIDE, SIDE, 3)))))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(*described("obb"))
    (result,) = run_files(Interpreter(model_content=file.getvalue()), ["wide.png"])
    (fed,) = result.outputs.values()
    assert np.rint(fed.values[0, :, 5, 1] * 255).tolist() == [114] * 16 + [0] * 32 + [114] * 16


@pytest.mark.parametrize("channels_first", [False, True])
def test_an_objects_mask_is_cut_to_its_box(channels_first):
    prototypes = np.ones((1, 16, 16, 2))
    prototypes[:, :, 8:, 0] = -1
    rows = padded([[0.25, 0.375, 0.75, 0.625, 0.9, 1, 1, 0]], 300)
    prototypes = prototypes.transpose(0, 3, 1, 2) if channels_first else prototypes
    scene = scene_of(giving(prototypes, rows, packed=described("segment")))
    assert [(region.label, region.share) for region in scene.regions] == [("bee", 1 / 8)]
    drawn = np.asarray(scene.draw())
    assert drawn.shape == (128, 256, 3)
    assert [drawn[64, x].any() for x in (40, 64, 100, 160, 192)] == [0, 1, 1, 0, 1]


def ssd(classes, best):
    """One anchor, on the top right quarter. Its outputs are in TensorFlow 2's order."""
    graph = GraphBuilder()
    graph.input((1, SIDE, SIDE, 3))
    scores = np.eye(classes + 1, dtype=np.float32)[None, None, best + 1]
    anchor = np.array([[0.25, 0.75, 0.5, 0.5]], np.float32)
    operands = [graph.constant(v) for v in (np.zeros((1, 1, 4), np.float32), scores, anchor)]
    options = {"max_detections": 3, "max_classes_per_detection": 1, "num_classes": classes}
    options |= {"nms_iou_threshold": 0.5} | {f"{axis}_scale": 1.0 for axis in "yxhw"}
    ends = [graph.tensor() for _ in range(4)]
    packed = bytes(flexbuffers.Dumps(options))
    graph.node("TFLite_Detection_PostProcess", operands, ends, custom_options=packed)
    return write_tflite(graph.model(ends[2], ends[0], ends[3], ends[1]))


COCO = ["person", *(f"thing {k}" for k in range(1, 80))]


@pytest.mark.parametrize(
    ("classes", "best", "labels", "name"),
    [
        (4, 2, ["a", "b", "c", "d"], "c"),
        (3, 2, ["???", "a", "b", "c"], "c"),
        (90, 15, COCO, "thing 14"),  # A bird: COCO's 16th number, and its 15th class.
        (90, 89, COCO, "thing 79"),
    ],
)
def test_the_labels_of_an_ssd_follow_its_numbering(classes, best, labels, name):
    assert found(scene_of(ssd(classes, best), labels=labels)) == [(name, 1, (128, 0, 256, 64))]


@pytest.mark.parametrize("count", [2, 4])
def test_the_labels_of_another_detector_are_refused(count):
    with pytest.raises(InputError, match=f"{count} labels, but the detector has 3 classes"):
        scene_of(ssd(3, 1), labels=list("abcd"[:count]))


def shares(scene):
    return scene and [(region.label or region.index, region.share) for region in scene.regions]


def test_class_maps():
    classes = np.zeros((1, SIDE, SIDE), int)
    classes[:, :16] = 1
    two, three = np.eye(2)[classes], np.eye(3)[classes]
    assert shares(scene_of(giving(two))) == [(0, 0.75), (1, 0.25)]
    named = [("a", 0.75), ("b", 0.25)]
    assert shares(scene_of(giving(three[:, ::8, ::8]), labels=["a", "b", "c"])) == named
    planar = giving(two.transpose(0, 3, 1, 2), shape=(1, 3, SIDE, SIDE))
    assert shares(scene_of(planar, labels=["a", "b"])) == named
    probability = giving(classes[..., None] - 0.5, last=("LOGISTIC", {}))
    assert shares(scene_of(probability)) == [("background", 0.75), ("foreground", 0.25)]
    with pytest.raises(InputError, match="3 labels"):
        scene_of(giving(two), labels=["a", "b", "c"])


def test_class_numbers_from_the_model_itself():
    graph = GraphBuilder()
    operands = [graph.input((1, SIDE, SIDE, 3)), graph.constant(np.int32(3))]
    end = graph.apply("ARG_MAX", operands, (1, SIDE, SIDE), DType.INT64, output_type=DType.INT64)
    Image.new("RGB", (20, 30), "blue").save("blue.png")
    scene = scene_of(write_tflite(graph.model(end)), "blue.png", labels=["red", "green", "blue"])
    assert (shares(scene), scene.size) == ([("blue", 1)], (20, 30))


@pytest.mark.parametrize(
    "shape", [(1, SIDE, SIDE, 3), (1, SIDE, SIDE, 1), (1, 8, 8, 18), (1, 9, 6)]
)
def test_pictures_and_feature_maps_are_not_scenes(shape):
    assert scene_of(giving(np.ones(shape))) is None


def test_boxes_are_in_the_upright_picture():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (128, 256)).save("turned.jpg", exif=exif)
    scene = scene_of(giving(RAW, packed=described()), "turned.jpg")
    assert (found(scene), scene.draw().size) == (EXPECTED, (256, 128))


def test_the_command_prints_and_draws(tmp_path):
    (tmp_path / "m.tflite").write_bytes(giving(RAW, packed=described(names={0: "a\x1b", 1: "b"})))
    lines = interp("run", "m.tflite", "wide.png", "--draw", "out.png").stdout.splitlines()
    assert lines[1].split() == ["a\\x1b", "0.90", "64", "32", "192", "96"]
    assert Image.open("out.png").size == (256, 128)
    printed = validated(interp("run", "m.tflite", "wide.png", "--json").stdout, "run")
    assert printed["results"][0]["detections"][1]["box"] == list(BOX)
    interp("run", "m.tflite", "wide.png", "wide.png", "--draw", "drawn")
    assert {path.name for path in (tmp_path / "drawn").iterdir()} == {"wide.png", "wide-2.png"}
    for target in ("wide.png", "."):
        refused = interp("run", "m.tflite", "wide.png", "--draw", target, status=2)
        assert "overwrite" in refused.stderr
    (tmp_path / "m.tflite").write_bytes(giving(np.ones((1, 3))))
    assert "neither" in interp("run", "m.tflite", "wide.png", "--draw", "x.png", status=2).stderr


@pytest.mark.parametrize(
    "model",
    [
        "apps/yolov8n_dynamic",
        "apps/yolo26n_dynamic",
        "apps/yolo11n_seg_dynamic",
        "corpus/ssd_mobilenet_v1_coco_uint8",
    ],
)
def test_published_detectors_find_the_parrot(model):
    scene = scene_of(shared(f"{model}.tflite").read_bytes(), shared("corpus/samples/parrot.jpg"))
    bird, *others = scene.detections
    assert (bird.label, bird.score > 0.75) == ("bird", True)
    # The models differ on how much of the tail there is.
    assert (np.abs(np.subtract(bird.box, (95, 105, 470, 850))) < (15, 15, 15, 100)).all()
    if "ssd" in model:  # Before 13, tall pictures are resized otherwise, and it sees a second bird.
        pytest.importorskip("PIL", minversion="13")
    assert others == []


def test_four_labels_are_not_taken_for_the_sides_of_a_box():
    folder = shared("faults/inputs/detector_four_labels")
    content = (folder / "model.tflite").read_bytes()
    scene = scene_of(content, folder / "inputs.npz", labels=folder / "labels.txt")
    expected = (folder / "expected.txt").read_text().split()[2:]
    assert [detection.label for detection in scene.detections] == expected
