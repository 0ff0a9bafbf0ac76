"""What the benchmark reports. No test here depends on how long anything takes."""

import json
import os
import subprocess
import sys

import pytest

from tests.analysis.support import DIGITS, interp, saved, validated
from tests.conftest import needs
from tests.support.graphs import Graph
from tests.support.shared import ROOT
from tools.generate_report_schemas import REPORTS, schema_text


def test_both_sides_are_timed_and_the_outputs_checked(chain, backend):
    needs("ai_edge_litert")
    flags = ("--against", "litert", "--seconds", 0, "--backend", backend, "--json")
    found = validated(interp("bench", chain, *flags).stdout, "bench")
    ours, theirs = (found[side]["timing"] for side in ("ours", "theirs"))
    assert 0 < ours["best"] <= ours["lower_quartile"] <= ours["median"] <= ours["upper_quartile"]
    assert found["speedup"] == theirs["median"] / ours["median"]
    assert found["difference"]["differing"] == 0
    assert [node["position"] for node in found["profile"]] == [0, 1, 2, 3, 4]
    assert {node["not_compiled"] is None for node in found["profile"]} == {backend == "jit"}


def test_the_text_has_a_profile_and_says_what_was_not_compiled():
    output = interp("bench", DIGITS, "--seconds", 0, "--backend", "numpy").output
    assert "BIDIRECTIONAL_SEQUENCE_LSTM" in output
    assert "No node was compiled" in output


def test_a_model_that_cannot_run_is_refused(tmp_path):
    graph = Graph()
    model = graph.model(graph.op("Mystery", graph.input((2,)), custom_options=b""))
    path = saved(model, tmp_path / "m.tflite")
    assert "Mystery" in interp("bench", path, "--backend", "numpy", status=2).output


def test_the_tools_time_a_folder_and_draw_it(chain, tmp_path):
    needs("ai_edge_litert")
    needs("matplotlib")

    def tool(name, *arguments):
        command = [sys.executable, ROOT / "tools" / name, *arguments]
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        return subprocess.check_output(command, env=environment, text=True)

    results, chart = tmp_path / "results.json", tmp_path / "chart.svg"
    table = tool("benchmark.py", tmp_path, "--backend=numpy", "--seconds=0", "--json", results)
    speedup = json.loads(results.read_text())[tmp_path.name][0]["speedup"]
    assert f"Geometric mean {speedup:.2f}x over 1 of 1" in table
    tool("draw_performance.py", results, "-o", chart)
    assert f"geometric mean {speedup:.2f}" in chart.read_text()


@pytest.mark.parametrize("name", REPORTS)
def test_the_schemas_are_current(name):
    stored = (ROOT / f"schema/{name}.schema.json").read_text()
    assert stored == schema_text(name), "run python -m tools.generate_report_schemas"
