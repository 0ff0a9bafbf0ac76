import subprocess
import sys

import numpy as np
import pytest

from interp.analysis import compare, trace
from interp.formats.tflite.writer import write_tflite
from interp.graph.builder import GraphBuilder
from tests.analysis.support import (
    DIGITS,
    dense_chain,
    doubling_loop,
    interp,
    running_sum,
    saved,
    two_memories,
    validated,
    with_shifted_bias,
)
from tests.conftest import needs
from tests.support.shared import ROOT, shared


@pytest.fixture
def faulty(tmp_path):
    """A dump from a device whose third layer is wrong."""
    trace(write_tflite(with_shifted_bias(dense_chain(), 2))).save(tmp_path / "dump")
    return tmp_path / "dump"


def test_a_planted_error_spreads_but_only_its_node_is_blamed(chain, faulty):
    result = compare(chain, against=faulty, backend="numpy")
    assert [node.total.agrees for node in result.nodes] == [True, True, False, False, False]
    assert (result.verdict, result.blamed, result.explained_by) == ("differ", (2,), None)
    first = result.nodes[2].own.first
    assert first.theirs == np.load(next(faulty.glob("0009_*")))[first.position] != first.ours
    assert first.ours_real == pytest.approx(first.ours * 3 / 127)


def test_in_a_partial_dump_unseen_nodes_are_marked_and_share_the_blame(chain, faulty):
    next(faulty.glob("0009_*")).unlink()
    result = compare(chain, against=faulty, backend="numpy")
    assert (result.nodes[2].total, result.nodes[2].own) == (None, None)
    assert (result.blamed, result.nodes[3].includes) == ((3,), (2,))
    assert "not seen" in interp("compare", chain, "--against", faulty, status=1).output


def test_other_inputs_are_not_blamed_on_a_node(chain, tmp_path):
    trace(chain).save(tmp_path / "dump")
    given = np.zeros((16, 24), np.int8)
    result = compare(chain, given, against=tmp_path / "dump", backend="numpy")
    assert (result.verdict, result.blamed) == ("differ", ())
    assert "did not get the same input 'x'" in result.summary[0]


def test_error_inherited_through_a_variable_is_not_blamed_on_its_reader(tmp_path):
    trace(write_tflite(running_sum(gain=1.5)), steps=3).save(tmp_path / "dump.npz")
    result = compare(write_tflite(running_sum()), against=tmp_path / "dump.npz", backend="numpy")
    nodes = {node.op: node for node in result.nodes}
    assert (result.steps, result.blamed) == (3, (nodes["MUL"].position,))
    assert nodes["READ_VARIABLE"].total.first.step == 1


@pytest.mark.parametrize("runtime", ["reference", "xnnpack", "optimized"])
@pytest.mark.parametrize("build", [doubling_loop, running_sum, DIGITS.read_bytes])
def test_state_and_control_flow_agree_at_every_node(shared_child, build, runtime):
    model = build()
    content = model if isinstance(model, bytes) else write_tflite(model)
    result = compare(content, against=runtime, samples=2, steps=3, backend="numpy")
    assert result.agrees, result.summary
    assert all(node.total and node.total.elements for node in result.nodes)


def test_micro_rounding_is_named_and_then_reproduced(shared_child, chain, backend):
    needs("tflite_micro")
    command = ("compare", chain, "--against", "micro", "--backend", backend, "--json")
    report = validated(interp(*command, status=1).stdout, "compare")
    assert (report["verdict"], report["explained_by"]) == ("differ", "micro")
    assert validated(interp(*command, "--arithmetic", "micro").stdout, "compare")["blamed"] == []


def test_the_mismatch_in_the_docs_is_real(shared_child):
    needs("tflite_micro")
    command = ("compare", shared("corpus/mlperf_ad_int8.tflite"), "--against", "micro")
    output = interp(*command, status=1).stdout
    assert "first to differ is node 1 (FULLY_CONNECTED)" in output
    assert "micro arithmetic explains it" in output
    assert output in (ROOT / "docs/cross-validation.md").read_text()
    assert "agree exactly" in interp(*command, "--arithmetic", "micro").stdout


def test_refusals_exit_with_2(chain, tmp_path):
    needs("tflite_micro")
    builder = GraphBuilder()
    model = saved(
        builder.model(builder.apply("GELU", [builder.input((2,))])), tmp_path / "m.tflite"
    )
    assert "GELU" in interp("compare", model, "--against", "micro", status=2).output
    assert "neither a runtime" in interp("compare", chain, "--against", "mikro", status=2).output
    assert "would overwrite an input" in interp("compare", chain, "--html", chain, status=2).output


@pytest.mark.parametrize(
    "arguments",
    [
        ["--min-snr", 10],
        ["--tolerance", 0.1],
        ["--mean", 1],
        ["--json", "--all"],
        ["--backend", "numpy", "--threads", 2],
        ["x.npy", "--seed", 1],
        ["x.npy", "--samples", 2],
        ["--against", "dump", "--seed", 1],
        ["--against", "chain.tflite", "--tolerance", 0.1],
        ["--against", "chain.tflite", "--backend", "auto"],
        ["--against", "chain.tflite", "x.npy", "--samples", 2],
    ],
    ids=lambda arguments: " ".join(map(str, arguments)),
)
def test_an_option_that_does_not_apply_is_refused(chain, faulty, monkeypatch, arguments):
    monkeypatch.chdir(chain.parent)
    np.save("x.npy", np.zeros((16, 24), np.int8))
    unused = [word for word in map(str, arguments) if word.startswith("--")][-1]
    assert f"{unused} does not apply" in interp("compare", chain, *arguments, status=2).output


def test_a_nodes_figures_name_their_tensor(tmp_path):
    model = write_tflite(two_memories())
    state = two_memories().subgraphs[0].nodes[0].inputs[-1]
    tensors = trace(model, steps=1).steps[0].tensors
    tensors[state] += 1
    np.savez(tmp_path / "dump.npz", **{f"{index}_": value for index, value in tensors.items()})
    result = compare(model, against=tmp_path / "dump.npz", backend="numpy")
    assert (result.nodes[0].tensor, result.nodes[0].own.real) == (state, pytest.approx(1))
    assert f"its tensor {state} is off" in result.summary[0]


def test_crossvalidate_gives_a_row_for_each_model(chain):
    needs("ai_edge_litert")
    (chain.parent / "broken.tflite").write_bytes(b"no model")
    command = [sys.executable, "-m", "tools.crossvalidate", chain.parent, "--backend", "numpy"]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    rows = [line.split()[:2] for line in output.splitlines()[1:3]]
    assert rows == [["broken", "refused"], ["chain", "agree"]]
