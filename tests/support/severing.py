"""Cuts a model wherever the last bit of a float can decide a whole step.

Rounding an activation or choosing a maximum turns float noise into a difference that later layers
amplify. In the cut model each such operator reads a graph input, so both runtimes give it the
same values, and what used to feed it is an output.
"""

from dataclasses import replace

from interp import Interpreter
from interp.formats.tflite.writer import write_tflite

_STEPWISE = {"QUANTIZE", "MaxPoolingWithArgmax2D"}


def is_stepwise(graph, node):
    operands = [graph.tensors[index] for index in node.inputs if index >= 0]
    dynamic_range = any(t.is_constant and t.quantization and t.dtype.bits <= 8 for t in operands)
    return (node.op in _STEPWISE or dynamic_range) and bool(_computed_floats(graph, node))


def rounds_on_every_time_step(model):
    """No cut can reach inside a dynamic-range recurrent operator, or the body of a loop."""
    for position, graph in enumerate(model.subgraphs):
        for node in graph.nodes:
            operands = [graph.tensors[index] for index in node.inputs if index >= 0]
            floats = [tensor for tensor in operands if tensor.dtype.numpy.kind == "f"]
            repeats = position > 0 or any(tensor.is_variable for tensor in floats)
            if repeats and floats and any(tensor.quantization for tensor in operands):
                return True
    return False


def _computed_floats(graph, node):
    return [
        index
        for index in node.inputs
        if index >= 0 and index not in graph.inputs
        for tensor in [graph.tensors[index]]
        if tensor.dtype.numpy.kind == "f" and not tensor.is_constant and not tensor.is_variable
    ]


def sever(model, steps):
    """The cut model, and its inputs for each step."""
    graph, *callees = model.subgraphs
    cut = [
        index
        for node in graph.nodes
        if is_stepwise(graph, node)
        for index in _computed_floats(graph, node)
    ]
    cut = list(dict.fromkeys(cut))
    stand_ins = {index: len(graph.tensors) + count for count, index in enumerate(cut)}
    nodes = tuple(
        replace(node, inputs=tuple(stand_ins.get(index, index) for index in node.inputs))
        if is_stepwise(graph, node)
        else node
        for node in graph.nodes
    )
    exposed = replace(graph, outputs=tuple(dict.fromkeys((*graph.outputs, *cut))))
    whole = replace(model, subgraphs=(exposed, *callees), signatures={})
    interpreter = Interpreter(model_content=write_tflite(whole), backend="numpy")
    fed = []
    for inputs in steps:
        interpreter.run(*inputs)
        fed.append([*inputs, *map(interpreter.get_tensor, cut)])
    added = tuple(
        replace(graph.tensors[index], name=f"cut {index}", shape=value.shape, shape_signature=None)
        for index, value in zip(cut, fed[0][len(graph.inputs) :], strict=True)
    )
    severed = replace(
        exposed,
        tensors=graph.tensors + added,
        nodes=nodes,
        inputs=(*graph.inputs, *stand_ins.values()),
    )
    return replace(whole, subgraphs=(severed, *callees)), fed
