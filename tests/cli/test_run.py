"""`interp run`, and what all commands share."""

import json
import os
import zipfile
from dataclasses import fields
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal

from interp import Limits
from interp.cli.main import COMMANDS, main
from interp.formats.files import atomic_write
from interp.graph import DType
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
        (["m.tflite", "-o", "out.csv"], "must end in .npz"),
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
    (result,) = run_json("m.tflite", "a.npy", "--top", 12)
    assert result["outputs"]["x"]["values"][0][:3] == ["NaN", "-Infinity", 1]
    assert "max 1 at [0, 2], 8 NaN or infinite" in run("m.tflite", "a.npy").stdout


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
