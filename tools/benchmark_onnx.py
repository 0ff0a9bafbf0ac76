"""ONNX Runtime as the other side of a benchmark, for a model that is one float LSTM or RNN.

Its own recurrent operator gets the same weights. It takes and gives its own layout, so it is not
charged for any transposition.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from interp.analysis import stopwatch
from interp.analysis.benchmark import Bench
from interp.analysis.peer import Peer
from interp.errors import UnsupportedModelError
from interp.formats.loading import load_model
from interp.graph import Array, DType, Subgraph

ONNX_RUNTIME = "onnxruntime"

# For each cell: a direction's count of operands, and where among them its input weights, its
# recurrent weights and its biases are, in ONNX's order of gates: input, output, forget, cell.
_CELLS: dict[str, tuple[int, list[Sequence[int]]]] = {
    "LSTM": (17, [(1, 4, 2, 3), (5, 8, 6, 7), (12, 15, 13, 14)]),
    "RNN": (4, [(1,), (2,), (3,)]),
}


class OnnxBench(Bench):
    def __init__(self, against: str, **options: Any) -> None:
        super().__init__(None, **options)
        self.against = against
        self.peers[against] = Peer(environment=self.environment)

    def start(
        self, peer: Peer, runtime: str, path: Path, inputs: Sequence[Array]
    ) -> tuple[stopwatch.Startup, list[Array]]:
        if runtime != ONNX_RUNTIME:
            return super().start(peer, runtime, path, inputs)
        return peer.call(_start, path, inputs[0], self.threads)


def _start(path: Path, input: Array, threads: int) -> tuple[stopwatch.Startup, list[Array]]:
    import onnxruntime

    graph = load_model(path).subgraphs[0]
    content, options = _as_onnx(graph), graph.nodes[0].options
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(content, settings, ["CPUExecutionProvider"])
    order = (0, 1, 2) if options.get("time_major") else (1, 0, 2)
    feeds = {"X": np.ascontiguousarray(input.transpose(order))}
    stopwatch.keep(stopwatch.Timed(session, lambda: session.run(None, feeds)))
    outputs = [one.transpose(order) for one in stopwatch.session().call()[0].swapaxes(0, 1)]
    merged = [np.concatenate(outputs, axis=-1)] if options.get("merge_outputs") else outputs
    return stopwatch.Startup(0, 0, 0, None), merged


def _as_onnx(graph: Subgraph) -> bytes:
    from onnx import TensorProto, helper, numpy_helper

    node = graph.nodes[0]
    kind, _, cell = node.op.partition("DIRECTIONAL_SEQUENCE_")
    floats = all(tensor.dtype is DType.FLOAT32 for tensor in graph.tensors)
    if len(graph.nodes) > 1 or cell not in _CELLS or not floats:
        raise UnsupportedModelError("the model is not one float sequence LSTM or RNN")
    (count, places), directions = _CELLS[cell], range(1 + (kind == "BI"))

    def stacked(gates: Sequence[int]) -> Array:
        values = [[node.inputs[gate + count * way] for gate in gates] for way in directions]
        return np.stack([np.concatenate([_value(graph, i) for i in way]) for way in values])

    weights, recurrent, biases = map(stacked, places)
    constants = {"W": weights, "R": recurrent, "B": np.hstack([biases, np.zeros_like(biases)])}
    layer = helper.make_node(
        cell,
        ["X", *constants],
        ["Y"],
        hidden_size=recurrent.shape[-1],
        direction="bidirectional" if kind == "BI" else "forward",
    )
    input, output = ([helper.make_tensor_value_info(n, TensorProto.FLOAT, None)] for n in "XY")
    values = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    model = helper.make_model_gen_version(
        helper.make_graph([layer], "layer", input, output, values),
        opset_imports=[helper.make_opsetid("", 17)],
    )
    return bytes(model.SerializeToString())


def _value(graph: Subgraph, index: int | None) -> Array:
    if index is None:
        raise UnsupportedModelError("the cell lacks a gate")
    return graph.tensors[index].value
