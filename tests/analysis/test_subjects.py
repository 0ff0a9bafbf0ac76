"""Signatures, registered operators and input files, in each of the four commands."""

import numpy as np
import pytest

from interp import Interpreter
from interp.analysis import (
    InputFiles,
    bench,
    compare,
    compare_quantized,
    evaluate,
    extract,
    inspect,
    trace,
)
from interp.cli.main import main
from interp.errors import InputError
from interp.formats.tflite.writer import write_tflite
from interp.pipeline import Preparation
from tests.analysis.support import DIGIT_SAMPLE, DIGITS, interp, saved, two_signatures, validated
from tests.conftest import needs
from tests.support.graphs import Graph
from tests.support.shared import shared

VALUES = np.float32([1, -2, 3])


@pytest.fixture
def model(tmp_path):
    return saved(two_signatures(), tmp_path / "model.tflite")


@pytest.fixture
def table(tmp_path):
    """Its columns b, c and d, less 1 and over 2, are VALUES."""
    (tmp_path / "log.csv").write_text("a;b;c;d\n9;3;-3;7\n")
    return [tmp_path / "log.csv", "--columns", "b,c,d", "--mean", 1, "--std", 2]


@pytest.mark.parametrize("runtime", ["reference", "micro"])
def test_compare_takes_a_signature(shared_child, model, table, backend, runtime):
    needs("tflite_micro" if runtime == "micro" else "ai_edge_litert")
    flags = ("--signature", "second", "--against", runtime, "--backend", backend, "--json")
    report = validated(interp("compare", model, *table, *flags).stdout, "compare")
    assert [(n["op"], n["total"]["elements"]) for n in report["nodes"]] == [("ADD", 3), ("ABS", 3)]


def test_a_trace_knows_its_signature(model, table, tmp_path):
    out = tmp_path / "out"
    interp("trace", model, *table, "--signature", "second", "-o", out)
    assert np.load(next(out.glob("0002_*"))).tolist() == [2, 4, 6]
    assert compare(model, against=out, backend="numpy").signature == "second"
    with pytest.raises(InputError, match="trace of 'second', not of 'first'"):
        compare(model, against=out, signature="first")


def test_extract_takes_a_signature(model, table, tmp_path):
    interp("extract", model, *table, "--signature", "second", "--nodes", 1, "-o", tmp_path / "p")
    (given,), (expected,) = (
        np.load(tmp_path / f"p.{k}.npz").values() for k in ("inputs", "expected")
    )
    assert (given.tolist(), expected.tolist()) == ([2, -4, 6], [2, 4, 6])


def test_bench_takes_a_signature(model, table):
    needs("ai_edge_litert")
    flags = ("--signature", "second", "--against", "litert", "--backend", "numpy", "--json")
    found = validated(interp("bench", model, *table, *flags, "--seconds", 0).stdout, "bench")
    assert [(node["subgraph"], node["op"]) for node in found["profile"]] == [(1, "ADD"), (1, "ABS")]
    assert (found["difference"]["elements"], found["difference"]["differing"]) == (3, 0)


def test_the_functions_take_files(model, table):
    preparation = Preparation(columns=("b", "c", "d"), mean=1, std=2)
    (step,) = trace(model, InputFiles(table[0], preparation=preparation)).steps
    assert step.tensors[0].tolist() == VALUES.tolist()


def test_an_output_is_fed_back(tmp_path):
    graph = Graph()
    x, total = (graph.input((1, 3), name=name) for name in ("x", "total"))
    graph.node("ADD", [x, total], [graph.tensor((1, 3), name="sum")])
    model, out = saved(graph.model(2), tmp_path / "sum.tflite"), tmp_path / "out"
    np.save(tmp_path / "x.npy", np.stack([[VALUES]] * 3))
    arguments = (model, tmp_path / "x.npy", "--feed", "sum=total")
    interp("trace", *arguments, "-o", out)
    np.testing.assert_array_equal(np.load(out / "step2/0002_sum.npy"), [3 * VALUES])
    interp("compare", *arguments, "--against", out, "--backend", "numpy")


@pytest.mark.parametrize("by_interpreter", [False, True])
def test_registered_operators_run(tmp_path, by_interpreter):
    graph = Graph()
    cubed = graph.op("Cube", graph.input((3,)), custom_options=b"")
    model, options = write_tflite(graph.model(graph.op("NEG", cubed))), {}
    if by_interpreter:
        model = Interpreter(model_content=model)
        model.register_operator("Cube", lambda x, options: x**3)
    else:
        options = {"operators": {"Cube": lambda x, options: x**3}}
    taken = trace(model, VALUES, **options)
    assert taken.steps[0].tensors[2].tolist() == [-1, 8, -27]
    taken.save(tmp_path / "out")
    assert compare(model, against=tmp_path / "out", **options).agrees
    assert [v.tolist() for v in extract(model, 0, 0, VALUES, **options).expected.values()] == [
        [1, -8, 27]
    ]
    profile = bench(model, seconds=0, backend="numpy", **options).profile
    assert [node.op for node in profile] == ["Cube", "NEG"]


def test_an_interpreter_is_compared_with_a_runtime_as_it_was_set_up(shared_child, model):
    interpreter = Interpreter(model, backend="numpy")
    assert compare(interpreter, VALUES).agrees
    interpreter.register_operator("NEG", lambda x, options: x)
    assert compare(interpreter, VALUES).blamed == (0,)


def test_a_model_that_saves_itself_is_traced_and_compared(tmp_path):
    model, name = shared("select_tf/training/model.tflite"), np.array(b"a.ckpt", object)
    lender = Interpreter(model, checkpoint_folder=tmp_path)
    trace(lender, name, signature="save").save(tmp_path / "t")
    (tmp_path / "a.ckpt").unlink()
    interp("compare", model, "--against", tmp_path / "t", "--checkpoint-folder", tmp_path)
    assert (tmp_path / "a.ckpt").exists()


@pytest.mark.parametrize("name", ["evaluate", "diff", "compare", "trace", "extract", "bench"])
def test_every_command_that_reads_inputs_has_the_shared_options(name):
    options = {word for each in main.get_command(None, name).params for word in each.opts}
    assert {"--checkpoint-folder", "--arithmetic", "--signature", "--hop", "--max-work"} <= options
    assert ("--seed" in options) == (name != "evaluate")


def test_results_have_short_reprs():
    compared = compare_quantized(DIGITS, DIGITS)
    found = [trace(DIGITS), trace(DIGITS).steps[0], extract(DIGITS, 0), inspect(DIGITS), compared]
    assert max(len(repr(result)) for result in found) < 600
    assert "BIDIRECTIONAL_SEQUENCE_LSTM" in compared._repr_html_()


def test_evaluate_takes_operators():
    negated = {"SOFTMAX": lambda x, options: -x}
    assert evaluate(DIGITS, DIGIT_SAMPLE, [6], task="classification").accuracy == 1
    assert not evaluate(
        DIGITS, DIGIT_SAMPLE, [6], task="classification", operators=negated
    ).accuracy
