"""`interp run`, and what all commands share."""

import csv
import errno
import json
import os
import signal
import subprocess
import sys
import zipfile
from dataclasses import fields
from itertools import islice
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal

from interp import Limits
from interp.cli.main import COMMANDS, main
from interp.cli.output import is_closed_pipe
from interp.formats.files import atomic_write
from interp.graph import DType
from interp.pipeline import run_files
from tests.interpreter import models
from tests.pipeline.helpers import echo
from tests.support.children import run_python
from tests.support.shared import ROOT

DIGITS = ROOT / "models/digits_bilstm.tflite", ROOT / "models/digits_sample.npy"
SCHEMA = json.loads((ROOT / "schema/run.schema.json").read_text())


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.tflite").write_bytes(echo((1, -1)))
    np.save("a.npy", [[1, 2]])
    np.save("b=c.npy", [[3, 4]])


def run(*arguments, status=0):
    runner = CliRunner()
    runner.mix_stderr = False  # Before version 8.2, click mixes the two streams by default.
    result = runner.invoke(main, ["run", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def run_json(*arguments, status=0):
    text = run(*arguments, "--json", status=status).stdout
    document = json.loads(text, parse_constant=pytest.fail)
    jsonschema.validate(document, SCHEMA)
    return document["results"]


def saved():
    with np.load("out.npz") as file:
        return {name: values.tolist() for name, values in file.items()}


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(command):
    text = CliRunner().invoke(main, [command, "--help"]).output
    assert f"interp {command} " in text.partition("Example")[2]


def test_every_limit_has_its_flag():
    text = run("--help").output
    assert all(f"--max-{field.name.replace('_', '-')}" in text for field in fields(Limits))
    assert "--max-work" in run(*DIGITS, "--max-work", 10, status=2).stderr


def test_the_demo(backend):
    assert "top class: 6 " in run(*DIGITS, "--backend", backend).stdout
    assert run_json(*DIGITS)[0]["outputs"]["digit"]["top"][0][0]["index"] == 6


def test_random_inputs_are_seeded_and_announced():
    assert "random values (seed 0)" in run("m.tflite").stderr
    assert run_json("m.tflite") == run_json("m.tflite") != run_json("m.tflite", "--seed", 1)


def test_signatures_and_named_inputs():
    Path("two.tflite").write_bytes(models.two_signatures())
    (result,) = run_json("two.tflite", "--signature", "sub", "a=b=c.npy", "SUB_b=[1, 1.5]")
    assert result["outputs"]["result"]["values"] == [2, 2.5]
    assert "--signature chooses among ['add', 'sub']" in run("two.tflite").stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.tflite"], "absent.tflite"),
        (["a.npy"], "not a TFLite model"),
        (["m.tflite", "z=a.npy"], "no input 'z'; its inputs are ['x']"),
        (["m.tflite", "x=a.npy", "x=a.npy"], "named twice"),
        (["m.tflite", "--signature", "s"], "Invalid signature_key 's'"),
        (["m.tflite", "--labels", "absent.txt"], "absent.txt: No such file"),
        (["m.tflite", "--mean", "one"], "give a number"),
        (["m.tflite", "--std", "0"], "std must not be 0"),
        (["m.tflite", "-o", "out.xlsx"], "must end in .npz or .csv"),
        (["m.tflite", "-o", "absent/out.npz"], "absent/out.npz: No such file"),
    ],
)
def test_refusals(arguments, message):
    assert message in run(*arguments, status=2).stderr


def test_a_bad_file_is_reported_and_the_rest_are_saved():
    arguments = "m.tflite", "a.npy", "absent.npy", "b=c.npy", "-o", "out.npz"
    assert ["error" in result for result in run_json(*arguments, status=2)] == [False, True, False]
    assert saved() == {"x": [[1, 2], [3, 4]], "_sources": ["a.npy", "b=c.npy"]}


def test_json_is_whole_even_if_the_run_is_refused_part_way():
    Path("labels.txt").write_text("a\nb\nc\n")
    assert len(run_json("m.tflite", "absent.npy", "a.npy", "--labels", "labels.txt", status=2)) == 1


def test_labels_that_the_terminal_cannot_show_are_escaped():
    Path("labels.txt").write_text("犬\n猫\n", encoding="utf-8")
    arguments = ["run", "m.tflite", "a.npy", "--labels", "labels.txt"]
    assert "top class: \\u732b" in CliRunner(charset="cp1252").invoke(main, arguments).output


def test_what_is_saved():
    run("m.tflite", "a.npy", "-o", "out.npz")
    assert saved() == {"x": [[1, 2]]}
    np.save("longer.npy", [[5, 6, 7]])
    run("m.tflite", "a.npy", "longer.npy", "-o", "out.npz")
    assert (saved()["x.0"], saved()["x.1"]) == ([[1, 2]], [[5, 6, 7]])
    Path("m.tflite").write_bytes(echo((), dtype=DType.STRING))
    Path("lines.txt").write_text("a\nlonger\n")
    assert "'longer'" in run("m.tflite", "lines.txt", "-o", "out.npz").stdout
    assert saved() == {"x": [b"a", b"longer"], "_sources": ["lines.txt[0]", "lines.txt[1]"]}


def test_an_earlier_file_survives_a_failed_run():
    np.savez("out.npz", x=[[9]])
    before = set(os.listdir())
    run("m.tflite", "absent.npy", "-o", "out.npz", status=2)
    assert "overwrite an input" in run("m.tflite", "out.npz", "-o", "out.npz", status=2).stderr
    with pytest.raises(KeyboardInterrupt), atomic_write("out.npz") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert (saved(), set(os.listdir())) == ({"x": [[9]]}, before)


def test_names_from_a_model_stay_text():
    names = ["\x1b[2J/../../up\n", "/root", "_sources"]
    Path("m.tflite").write_bytes(echo((), (), (), names=names))
    assert "\\x1b[2J/../../up\\n: float32[]" in run("m.tflite", "-o", "out.npz").stdout
    with zipfile.ZipFile("out.npz") as archive:
        assert archive.namelist() == ["__2J/_/_/up_.npy", "_/root.npy", "_sources_.npy"]


def test_numbers_that_json_lacks():
    np.save("a.npy", [[np.nan, -np.inf, 1] * 4])
    (result,) = run_json("m.tflite", "a.npy", "--top", 12, "--raw")
    assert result["outputs"]["x"]["top"] == []
    assert result["outputs"]["x"]["values"][0][:3] == ["NaN", "-Infinity", 1]
    assert "max 1 at [0, 2], 8 NaN or infinite" in run("m.tflite", "a.npy", "--raw").stdout


def test_a_progress_bar_on_a_terminal_stays_out_of_the_results():
    terminal, end = pytest.importorskip("pty").openpty()
    arguments = "run m.tflite a.npy a.npy --json --backend numpy"
    printed = run_python("-m", "interp", *arguments.split(), stderr=end).stdout
    os.write(end, b"end")
    shown = os.read(terminal, 2**16)
    os.close(terminal)
    os.close(end)
    assert b"running" in shown
    assert_array_equal(json.loads(printed)["results"][1]["outputs"]["x"]["values"], [[1, 2]])


def rows_saved():
    with open("out.csv", encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_many_samples_get_a_line_each_and_a_summary():
    Path("labels.txt").write_text("low\nhigh\n")
    printed = run("m.tflite", "a.npy", "no.npy", "b=c.npy", "--labels", "labels.txt", status=2)
    assert printed.stdout.splitlines() == [
        "a.npy  top class: high (class 1, score 2)",
        "b=c.npy  top class: high (class 1, score 4)",
        "2 samples: high (2); 1 refused",
    ]


def test_a_spreadsheet_has_a_row_for_each_sample_and_no_formula():
    Path("m.tflite").write_bytes(echo((-1, 2)))
    Path("labels.txt").write_text("=1+1\n@é;+2\n", encoding="utf-8")
    np.save("-a.npy", [[2, -1], [3, 4]])
    run("m.tflite", "--labels", "labels.txt", "-o", "out.csv", "--", "-a.npy", "no.npy", status=2)
    first, second, failed = rows_saved()
    assert list(first.values()) == ["'-a.npy", "0", "0", "'=1+1", "2.0", "2.0", "-1.0", ""]
    assert (second["sample"], second["class"], second["label"]) == ("1", "1", "'@é;'+2")
    assert "No such file" in failed["error"]


def test_a_threshold_leaves_only_events():
    Path("m.tflite").write_bytes(echo((1, 1)))
    Path("log.csv").write_text("0.1\n0.9\n0.95\n0.2\n")
    arguments = "m.tflite", "log.csv", "--rate", 2, "--threshold", 0.5
    assert run(*arguments).stdout.splitlines() == [
        "log.csv 0.50-1.50 s  class 0 (score 0.95), highest at 1.00 s",
        "1 event in 4 samples: class 0 (1)",
    ]
    assert [result["start_seconds"] for result in run_json(*arguments)] == [0.5, 1]


def test_standard_input():
    result = CliRunner().invoke(main, ["run", "m.tflite", "-", "--json"], input="1.5,2\n")
    assert json.loads(result.stdout)["results"][0]["outputs"]["x"]["values"] == [[1.5, 2]]


def test_results_are_saved_after_the_reader_has_gone():
    reading, writing = os.pipe()
    os.close(reading)
    arguments = "-m interp run m.tflite a.npy b=c.npy -o out.npz --backend numpy"
    with open(writing, "wb") as closed:
        subprocess.run(
            [sys.executable, *arguments.split()], stdout=closed, stderr=closed, check=True
        )
    assert saved()["x"] == [[1, 2], [3, 4]]


def test_a_closed_pipe_on_windows(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert is_closed_pipe(OSError(errno.EINVAL, "Invalid argument"))
    assert not is_closed_pipe(OSError(errno.EINVAL, "Invalid argument", "a?.npy"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_keeps_what_it_finished(monkeypatch, number):
    def interrupted(*arguments, **options):
        yield from islice(run_files(*arguments, **options), 2)
        signal.raise_signal(number)

    monkeypatch.setattr("interp.cli.run.run_files", interrupted)
    before, arguments = set(os.listdir()), ("m.tflite", "a.npy", "b=c.npy", "a.npy")
    result = run(*arguments, "-o", "out.npz", "--json", status=1)
    document = json.loads(result.stdout)
    assert (document["partial"], len(document["results"])) == (True, 2)
    assert "partial" in result.stderr
    assert (saved()["x"], saved()["_partial"]) == ([[1, 2], [3, 4]], True)
    assert "2 samples (partial)" in run(*arguments, "-o", "out.csv", status=1).stdout
    assert ["partial" in row["error"] for row in rows_saved()] == [False, False, True]
    assert set(os.listdir()) == before | {"out.npz", "out.csv"}
