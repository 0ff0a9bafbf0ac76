"""`interp evaluate`. The models give their inputs back, so the data are the predictions."""

import json
import os
import signal
import tracemalloc
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

from interp import InputError
from interp.analysis import evaluate
from interp.formats.tflite.writer import write_tflite
from interp.graph import DType
from interp.graph.builder import GraphBuilder, quantization
from interp.pipeline import Preparation
from tests.analysis.support import interp, validated
from tests.pipeline.helpers import echo
from tests.support.shared import ROOT, shared

SCORES = np.array(
    [[0.8, 0.1, 0.1], [0.1, 0.7, 0.2], [0.9, 0.0, 0.1], [0.2, 0.5, 0.3], [0.1, 0.1, 0.8]],
    np.float32,
)
TRUTH = [0, 1, 1, 2, 2]
NAMES = ["cat", "sea lion", "Émeu"]
WORDS = [NAMES[k] for k in TRUTH]
CONFUSION = ((1, 0, 0), (1, 1, 0), (0, 1, 1))
MODEL = echo((1, 3))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.tflite").write_bytes(MODEL)
    Path("labels.txt").write_text("\n".join(NAMES), "utf-8")
    np.save("x.npy", SCORES)
    np.save("y.npy", TRUTH)


def scored(*arguments, **options):
    return evaluate(*arguments, backend="numpy", **options)


def one_operator(op, width, **options):
    graph = GraphBuilder()
    return write_tflite(
        graph.model(graph.apply(op, [graph.input((1, width))], (1, width), **options))
    )


def test_the_figures_of_a_classifier():
    result = scored(MODEL, SCORES, TRUTH, labels=NAMES, top=2)
    assert (result.accuracy, result.top_k, result.confusion) == (0.6, {2: 0.8}, CONFUSION)
    classes = [(c.label, c.samples, c.precision, c.recall) for c in result.classes]
    assert classes == [("cat", 1, 0.5, 1), ("sea lion", 2, 0.5, 0.5), ("Émeu", 2, 1, 0.5)]
    mistakes = [(m.sample, m.truth, m.predicted) for m in result.mistakes]
    assert mistakes == [(2, "sea lion", "cat"), (3, "Émeu", "sea lion")]
    assert repr(result) == "<Evaluation: model: accuracy 60.0%, 5 samples>"


@pytest.mark.parametrize(
    "truth", [np.eye(3)[TRUTH], np.array(TRUTH, float)[:, None], WORDS, np.array(WORDS), "y.npy"]
)
def test_the_forms_of_an_array_of_truths(truth):
    assert scored(MODEL, "x.npy", truth, labels=NAMES).confusion == CONFUSION


def lines(template, heading=""):
    rows = [template.format(k=k, n=TRUTH[k], word=WORDS[k]) for k in range(5)]
    return "\n".join([heading] * bool(heading) + rows) + "\n"


@pytest.mark.parametrize(
    "text",
    [
        lines("{n}"),
        lines("{n}.000000e+00"),
        lines("{word}"),
        lines("{word}", "animal").upper().replace("SEA LION", "sea_lion"),
        lines("{word};;", "Test set;;\n;;\nlabel;;").replace("\n", "\r\n"),
        lines("{k},{n}", ",0"),
        lines("{k},{n}"),
        lines("{n}", "animal"),
        lines("7,{n}", "subject,Class ID"),
        lines('{k}\t"{word}"\t7', "id\tLabel\tweight"),
        lines("2024-01-0{k};{word};0,5", "day;kind;weight"),
        "\n".join(" ".join(map(str, row)) for row in np.eye(3)[TRUTH]),
        "\n".join(",".join(map(str, row)) for row in np.eye(3, dtype=int)[TRUTH]),
    ],
)
def test_the_forms_of_a_file_of_truths(text):
    Path("y.csv").write_bytes(text.encode("utf-8-sig"))
    assert scored(MODEL, "x.npy", "y.csv", labels=NAMES).confusion == CONFUSION


def test_a_column_is_named_where_several_could_be_the_truth():
    Path("y.csv").write_text(lines("2,{n}", "fold,animal"))
    with pytest.raises(InputError, match=r"--truth y\.csv:2"):
        scored(MODEL, "x.npy", "y.csv")
    assert {scored(MODEL, "x.npy", f"y.csv:{name}").accuracy for name in ("animal", 2)} == {0.6}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,cow 1,dog 2,dog 2,cow 2,cow", r"columns \[1, 2\] could be the truth"),
        ("0,cow 1,dog 2,dog 3,cow 4,cow", "'cow' is none of the model's labels"),
        ("0,kat 1,cat 2,cat 3,cat 4,cat", r"\[0\]: the truth 'kat' is none"),
    ],
)
def test_unknown_names_do_not_make_another_column_the_truth(rows, message):
    Path("y.csv").write_text("subject,animal\n" + rows.replace(" ", "\n"))
    with pytest.raises(InputError, match=message):
        scored(MODEL, "x.npy", "y.csv", labels=NAMES)


def test_an_interrupted_evaluation_gives_the_figures_so_far(monkeypatch):
    def advance(done):
        if done > 0.5:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr("interp.cli.evaluate.progress_bar", lambda: nullcontext(advance))
    printed = interp("evaluate", "m.tflite", "x.npy", "--truth", "y.npy", "--json", status=1)
    found = validated(printed.stdout, "evaluate")
    assert (found["partial"], found["samples"], found["accuracy"]) == (True, 2, 1)


def test_state_is_fed_back_in_both_models():
    def summing(*names):
        graph = GraphBuilder()
        x, old = (graph.input((1, 1), name=name) for name in names[:2])
        outputs = [graph.tensor((1, 1), name=name) for name in names[2:]]
        for output in outputs:
            graph.node("ADD", [x, old], [output])
        return write_tflite(graph.model(*outputs))

    model, other = summing("x", "old", "y", "new"), summing(*"abcd")
    result = scored(model, np.ones((3, 1)), [1.0, 2, 3], against=other, feed={"new": "old"})
    assert (result.samples, result.errors.largest, result.against.errors.largest) == (3, 0, 0)


@pytest.mark.parametrize(("heading", "row"), [("day,subject", "May 5,{n}"), ("id", "{n}")])
def test_other_numbers_do_not_stand_in_for_a_missing_truth(heading, row):
    Path("y.csv").write_text(lines(row, heading))
    column = heading.count(",") + 1
    with pytest.raises(InputError, match=f"no column is headed .* --truth y.csv:{column}"):
        scored(MODEL, "x.npy", "y.csv")
    assert scored(MODEL, "x.npy", f"y.csv:{column}").confusion == CONFUSION


def test_the_truth_may_lie_among_the_data_or_be_the_data():
    class_folders("aaa")
    Path("set/0 truth.txt").write_text(lines("{n}"))
    result = scored(MODEL, "set", "set/0 truth.txt")
    assert (result.confusion, result.failed) == (CONFUSION, 0)
    assert scored(MODEL, "x.npy", "x.npy").errors.largest == 0


def test_two_models_share_a_pipe():
    reading, writing = os.pipe()
    os.write(writing, Path("x.npy").read_bytes())
    os.close(writing)
    Path("y.txt").write_text(lines("{n}"))
    with open(reading, "rb") as pipe:
        result = scored(MODEL, pipe, "y.txt", against=MODEL)
    assert result.confusion == result.against.confusion == CONFUSION


def test_the_truth_beside_the_data_in_one_archive():
    np.savez("set.npz", features=SCORES, target=TRUTH)
    assert scored(MODEL, "set.npz", "target").confusion == CONFUSION


@pytest.mark.parametrize("truths", [WORDS, TRUTH])
def test_a_column_of_a_semicolon_table(truths):
    rows = [";".join([str(t), *map(str, row)]) for t, row in zip(truths, SCORES, strict=True)]
    Path("t.csv").write_text("\n".join(["Kind;a;b;c", *rows]).replace(".", ","), "cp1252")
    assert scored(MODEL, "t.csv", "kind", labels=NAMES).confusion == CONFUSION


def test_a_window_has_the_class_of_most_of_its_rows():
    values, classes = [1, 0, 0, 0, 1, 0, 0, 0, 1], "aab" + "bbb" + "ccb"
    Path("t.csv").write_text("v,kind\n" + "".join(map("{},{}\n".format, values, classes)))
    result = scored(MODEL, "t.csv", "kind", labels=list("abc"))
    assert (result.samples, result.accuracy) == (3, 1)
    assert "within 2 window(s)" in result.notes[0]
    overlapping = scored(MODEL, "t.csv", "kind", labels=list("abc"), preparation=Preparation(hop=2))
    assert [each.samples for each in overlapping.classes] == [1, 2, 1]


def class_folders(names=("Cat", "sea_lion", "E\u0301meu")):
    for number, (row, true) in enumerate(zip(SCORES, TRUTH, strict=True)):
        Path("set", names[true]).mkdir(parents=True, exist_ok=True)
        np.save(Path("set", names[true], f"{number}.npy"), row)


def test_class_folders_with_stray_files():
    class_folders()
    Path("set/.ipynb_checkpoints").mkdir()
    for stray in (".DS_Store", "notes.docx", "Cat/._0.npy", "Cat/Thumbs.db"):
        Path("set", stray).write_bytes(b"\0")
    result = scored(MODEL, "set", labels="labels.txt")
    assert (result.confusion, result.failed) == (CONFUSION, 0)
    assert scored(MODEL, list(Path("set").glob("[CsE]*")), labels=NAMES).confusion == CONFUSION
    with pytest.raises(InputError, match="'sea_lion' is none of the model's labels: cat, dog"):
        scored(MODEL, "set", labels=["cat", "dog", "émeu"])


def test_class_folders_without_labels_are_in_alphabetical_order():
    class_folders("abc")
    result = scored(MODEL, "set")
    assert result.confusion == CONFUSION
    assert "alphabetical" in result.notes[0]
    Path("set/a").rename("set/d")
    with pytest.raises(InputError, match="give the names in its order with --labels"):
        scored(MODEL, "set")


def test_a_model_that_gives_one_class_to_every_folder_is_scored():
    for name in "abc":
        Path("set", name).mkdir(parents=True)
        np.save(Path("set", name, "0.npy"), np.float32([[0, 1, 0]]))
    assert scored(MODEL, "set").accuracy == 1 / 3


@pytest.mark.parametrize("template", ["{k}.npy,{word}", "set\\a\\{k}.NPY {n}", "{word};{k}"])
def test_a_table_that_names_the_files_in_another_order(template):
    class_folders("aaa")
    rows = lines(template).splitlines()[::-1]
    Path("y.csv").write_text("\n".join(rows), "utf-8")
    assert scored(MODEL, "set", "y.csv", labels=NAMES).confusion == CONFUSION
    Path("y.csv").write_text("\n".join(rows[1:]), "utf-8")
    with pytest.raises(InputError, match="no row for this file"):
        scored(MODEL, "set", "y.csv", labels=NAMES)


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        (TRUTH[:4], "ends after 4"),
        ([*TRUTH, 0], "has 6 values, but the data makes only 5"),
        (np.add(TRUTH, 1), "count from 1"),
        (WORDS, "--labels"),
        ("absent.npy", "neither a file nor a column"),
        (None, "nothing says what is right"),
    ],
)
def test_a_truth_that_does_not_fit(truth, message):
    with pytest.raises(InputError, match=message):
        scored(MODEL, "x.npy", truth)


def test_a_sample_that_fails_is_reported_and_keeps_the_rest_in_step():
    np.save("x.npy", np.where(np.arange(5)[:, None] == 0, np.nan, SCORES))
    printed = interp("evaluate", "m.tflite", "x.npy", "--truth", "y.npy", "--json", status=2)
    result = validated(printed.stdout, "evaluate")
    assert (result["accuracy"], result["samples"], result["failed"]) == (0.5, 4, 1)


def test_two_classes_from_one_number():
    x, truth = np.array([[-2], [0.2], [0.3], [3]], np.float32), [0, 1, 0, 1]
    for model in (one_operator("LOGISTIC", 1), echo((1, 1))):
        assert scored(model, x, truth).confusion == ((1, 1), (0, 2))
    assert scored(echo((1, 1)), np.float32([[0.1], [0.9], [0.2], [0.6]]), truth).accuracy == 1


@pytest.mark.parametrize("batch", [5, -1])
def test_the_items_of_a_batch_are_samples(batch):
    result = scored(echo((batch, 3)), SCORES, TRUTH, against=MODEL)
    assert ([mistake.sample for mistake in result.mistakes], result.drop) == ([2, 3], 0)


def test_a_class_for_each_step():
    assert scored(echo((1, 5, 3)), SCORES[None], [TRUTH]).confusion == CONFUSION


def test_the_figures_of_a_regression():
    x, truth = np.array([[1], [2], [3], [8]], np.float32), [1.5, 2, 2, 6.5]
    Path("y.txt").write_text("level\n1,5\n2\n2\n6,5\n")
    for result in (scored(echo((1, 1)), x, given) for given in (truth, "y.txt")):
        e = result.errors
        assert (result.accuracy, e.mean_absolute, e.largest, e.bias) == (None, 0.75, 1.5, 0.5)
        assert (e.root_mean_square, e.r_squared) == pytest.approx((0.875**0.5, 1 - 3.5 / 16.5))
        assert [mistake.sample for mistake in result.mistakes] == [3, 2, 0]
    assert result._repr_html_().count("<circle") == 4


def test_another_model_and_the_exit_status():
    Path("worse.tflite").write_bytes(one_operator("NEG", 3))
    common = ["x.npy", "--truth", "y.npy", "--labels", "labels.txt"]
    against = ["evaluate", "worse.tflite", *common, "--against", "m.tflite"]
    result = validated(interp(*against, "--json").stdout, "evaluate")
    assert (result["accuracy"], result["against"]["accuracy"]) == (0.2, 0.6)
    assert (result["lost"], result["gained"], result["drop"]) == (3, 1, 0.4)
    assert [flip["sample"] for flip in result["flipped"]] == [0, 1, 2, 3, 4]
    assert "3 flipped to wrong" in interp(*against, "--max-drop", "40%").stdout
    interp(*against, "--max-drop", "0.39", status=1)
    for limit, status in [("0.6", 0), ("61%", 1), ("60", 2)]:
        interp("evaluate", "m.tflite", *common, "--min-accuracy", limit, status=status)
    interp("evaluate", "m.tflite", *common, "--max-drop", "0.1", status=2)


def test_quantised_data_is_not_given_to_a_model_with_another_scale():
    quantised = echo((1, 3), dtype=DType.INT8, quantization=quantization(0.01))
    with pytest.raises(InputError, match="already quantised"):
        scored(quantised, (SCORES * 100).astype(np.int8), TRUTH, against=MODEL)


def test_the_page_keeps_names_as_text_and_overwrites_no_input():
    Path("labels.txt").write_text('<img src=x>\n"><b>\nc')
    arguments = ["evaluate", "m.tflite", "x.npy", "--truth", "y.npy", "--labels", "labels.txt"]
    interp(*arguments, "--html", "page.html")
    page = Path("page.html").read_text("utf-8")
    assert (page.count("<img"), page.count('"><b>'), page.count("<rect")) == (0, 0, 9)
    interp(*arguments, "--html", "y.npy", status=2)


def test_memory_does_not_follow_the_data():
    def peak(count):
        np.save("x.npy", np.tile(SCORES, (count, 1)))
        Path("y.txt").write_text(lines("{n}") * count)
        tracemalloc.start()
        try:
            assert scored(MODEL, "x.npy", "y.txt").accuracy == 0.6
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(400) < peak(200) + 50_000


def test_the_demo_model_has_the_accuracy_that_its_training_measured():
    models = ROOT / "models"
    result = evaluate(models / "digits_bilstm.tflite", models / "digits_held_out.npz", "digit")
    assert result.accuracy == 358 / 360


@pytest.mark.parametrize(
    ("model", "accuracy"), [("baro_float", 1), ("baro_int8", 0.265), ("bilstm_float", 296 / 300)]
)
def test_models_from_keras(model, accuracy):
    data, truth = (shared(f"tasks/{model.split('_')[0]}_{part}.npy") for part in "XY")
    printed = interp("evaluate", shared(f"tasks/{model}.tflite"), data, "--truth", truth, "--json")
    assert json.loads(printed.stdout)["accuracy"] == accuracy
