"""`interp diff`."""

from dataclasses import replace

import numpy as np
import pytest

from interp.analysis import diff
from interp.formats.tflite.writer import write_tflite
from interp.graph import DType
from interp.graph.builder import GraphBuilder, quantization
from interp.graph.model import Signature
from tests.analysis.support import interp, validated
from tests.pipeline.helpers import echo
from tests.support.shared import shared


def biased(bias, softmax=True):
    graph = GraphBuilder()
    end = graph.apply(
        "ADD", [graph.input((1, 2), name="x"), graph.constant(np.float32(bias))], (1, 2)
    )
    end = graph.apply("SOFTMAX", [end], (1, 2), beta=1.0) if softmax else end
    graph.tensors[end] = replace(graph.tensors[end], name="y")
    return write_tflite(graph.model(end))


def compared(*arguments, **options):
    return diff(*arguments, backend="numpy", **options)


def changes(result):
    return [(change.where, change.what, change.old, change.new) for change in result.interface]


def test_the_interface():
    int8 = {"dtype": DType.INT8, "names": "w"}
    old = echo((1, 2), quantization=quantization(0.1, 3), **int8)
    result = compared(old, echo((1, 2), quantization=quantization(0.25, 3), **int8))
    assert changes(result) == [
        (f"{side} w", "scale", "0.1", "0.25") for side in ("input", "output")
    ]
    assert changes(compared(old, echo((-1, 2))))[:5] == [
        ("input w", "name", "w", "x"),
        ("input w", "type", "int8", "float32"),
        ("input w", "shape", "[1, 2]", "[-1, 2]"),
        ("input w", "scale", "0.1", None),
        ("input w", "zero point", "3", None),
    ]
    more = compared(echo((2,)), echo((2,), (3,)))
    assert changes(more)[0] == ("input y", "added", None, "float32")
    assert (more.changed, more.samples, bool(more.problem)) == (True, 0, True)


def test_inputs_that_changed_places_get_the_same_values():
    result = compared(echo((2,), (3,), names="ab"), echo((3,), (2,), names="ba"))
    assert changes(result)[0] == ("input a", "position", "0", "1")
    assert (result.problem, [output.changed for output in result.outputs]) == (None, [0, 0])


def test_results_and_predictions():
    x = np.array([[1, 0], [3, 0], [0, 1]], np.float32)
    result = compared(biased([0, 0]), biased([0, 2]), x, labels=["left", "right"])
    assert (result.changed, result.interface, result.constants_changed) == (True, (), 1)
    assert [(p.sample, p.old, p.new) for p in result.predictions] == [(0, "left", "right")]
    assert result.outputs[0].largest == pytest.approx(np.tanh(0.5))
    assert len(repr(result)) < 400
    assert "<td" in result._repr_html_()


@pytest.mark.parametrize(
    ("bias", "tolerance", "changed"),
    [(1.0000002, None, False), (1.001, None, True), (1.001, 0.01, False), (np.nan, 9, True)],
)
def test_the_tolerance(bias, tolerance, changed):
    old, new = biased([1, 5], False), biased([bias, 5], False)
    assert compared(old, new, tolerance=tolerance).changed == changed


def test_operators():
    (change,) = compared(biased([0, 0], False), biased([0, 0])).operators
    assert (change.op, change.old_nodes, change.new_nodes) == ("SOFTMAX", 0, 1)


def test_every_signature_is_run():
    def model(op):
        first, second = GraphBuilder(), GraphBuilder()
        callee = second.subgraph(second.apply(op, [second.input((4,))], (4,)))
        signatures = {"a": Signature(0, {"x": 0}, {"y": 0}), "b": Signature(1, {"x": 0}, {"y": 1})}
        whole = first.model(first.input((1,)), callees=[callee])
        return write_tflite(replace(whole, signatures=signatures))

    outputs = compared(model("ABS"), model("NEG")).outputs
    assert [(output.name, bool(output.changed)) for output in outputs] == [("a: y", 0), ("b: y", 1)]


def test_a_bad_input_passes_nothing(tmp_path):
    (model := tmp_path / "m.tflite").write_bytes(biased([0, 0]))
    assert "absent.npy" in interp("diff", model, model, "absent.npy", status=2).stderr


def test_a_recalibrated_model():
    old, new = (shared(f"tasks/bilstm_int8{end}.tflite") for end in ("", "_recalibrated"))
    assert "interface: the same" in interp("diff", old, old, shared("tasks/bilstm_X.npy")).stdout
    first = validated(interp("diff", old, new, "--json", status=1).stdout, "diff")["interface"][0]
    assert (first["where"].split()[0], first["what"]) == ("input", "scale")
