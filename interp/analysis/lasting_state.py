"""The state that one invoke leaves to the next: when to clear it, and where it leaks."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, TypeAlias

from interp.devices.objections import Use
from interp.graph import Model, Subgraph
from interp.graph.model import ABSENT, WINDOW_STATE

Reset: TypeAlias = Literal["never", "between windows", "between streams"]

_SEQUENCE_LAYERS = ("DIRECTIONAL_SEQUENCE_LSTM", "DIRECTIONAL_SEQUENCE_RNN")
_RECURRENT = ("LSTM", "RNN", "SVDF")
_STREAMING = {
    *("CIRCULAR_BUFFER", "SignalDelay", "SignalFilterBankSpectralSubtraction", "SignalFramer"),
    *("SignalOverlapAdd", "SignalStacker", "ASSIGN_VARIABLE"),
}


def reset_needed(model: Model) -> Reset:
    """A reset between windows would clear a stream's state too, so streams come first."""
    needed: Reset = "never"
    for graph in model.subgraphs:
        if any(node.op in _STREAMING for node in graph.nodes):
            return "between streams"
        for index, positions in _readers(graph).items():
            uses = (Use(graph.nodes[position], graph.tensors) for position in positions)
            if not (graph.tensors[index].name.endswith(WINDOW_STATE) or any(map(_is_window, uses))):
                return "between streams"
            needed = "between windows"
    return needed


def leaking_states(model: Model) -> Iterator[str]:
    """TensorFlow stores equal constants once, even where a fused layer makes one its state."""
    for number, graph in enumerate(model.subgraphs):
        for index, positions in _readers(graph).items():
            layers = [k for k in positions if graph.nodes[k].op.endswith(_RECURRENT)]
            others = [k for k in positions if k not in layers]
            if layers and others:
                yield (
                    f"subgraph {number}, node {others[0]} ({graph.nodes[others[0]].op}) reads "
                    f"tensor {index}, which node {layers[0]} overwrites with its state; if it "
                    "should get zeros, the converter has merged two layers' first states, so give "
                    "them different sizes, or export with an open batch size and use convert"
                )


def _readers(graph: Subgraph) -> dict[int, list[int]]:
    """For each variable tensor, the nodes that get it before any node has set it afresh."""
    readers, written = defaultdict(list), {ABSENT, *graph.inputs}
    for position, node in enumerate(graph.nodes):
        for index in set(node.inputs) - written:
            if graph.tensors[index].is_variable:
                readers[index].append(position)
        written.update(node.outputs)
    return readers


def _is_window(use: Use) -> bool:
    time = use.inputs[0].shape[0 if use.option("time_major") else 1 :][:1]
    return use.node.op.endswith(_SEQUENCE_LAYERS) and time != (1,)
