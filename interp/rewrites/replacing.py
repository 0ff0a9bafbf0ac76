"""Replaces each node that a device refuses with nodes that it accepts, where any will do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from interp.devices.objections import Use
from interp.errors import InterpError
from interp.graph import Node, Subgraph
from interp.rewrites import equivalents, sequence_layers
from interp.rewrites.editing import Editor, Workspace, pruned

Rule = Callable[[Editor, Use], Sequence[int] | None]

_FIRST: tuple[Rule, ...] = (
    equivalents.fold,
    equivalents.widen_weights,
    equivalents.fill_in_weights,
    equivalents.restate_axes,
)
_LAST: tuple[Rule, ...] = (
    equivalents.narrow_parameters,
    equivalents.move_as_floats,
    equivalents.as_gather,
)
_LAYER = (sequence_layers.as_sequence_layer, sequence_layers.spell_out)
_BY_OPERATORS: dict[str, tuple[Rule, ...]] = {
    "ABS CEIL COS EXP FLOOR LOG NEG ROUND SIN SQRT SQUARE": (equivalents.as_table,),
    "GELU POW RELU_0_TO_1 RELU_N1_TO_1 SIGN": (equivalents.float_function, equivalents.as_table),
    "ADD DIV FULLY_CONNECTED MUL SUB": (equivalents.separate_activation,),
    "CONV_2D DEPTHWISE_CONV_2D": (equivalents.separate_activation, equivalents.add_zero_bias),
    "SPLIT_V": (equivalents.without_empty_parts,),
    "ATAN2": (equivalents.broadcast_first,),
    "REVERSE_V2": (equivalents.reverse_in_turn,),
    "BIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN": (sequence_layers.split_directions,),
    "LSTM RNN": (sequence_layers.as_sequence_layer,),
    "UNIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_RNN": _LAYER,
    "CONCATENATION": (equivalents.join_in_groups,),
    "Convolution2DTransposeBias": (equivalents.transposed_with_bias,),
    "EXPAND_DIMS FlexIdentity": (equivalents.as_reshape,),
    "FlexErf FlexErfc": (equivalents.float_function,),
    "CAST": (equivalents.cast_bytes,),
    "FLOOR_DIV FLOOR_MOD": (equivalents.floor_integers,),
    "REDUCE_PROD": (equivalents.reduce_product,),
    "TOPK_V2": (equivalents.top_k,),
    "ONE_HOT": (equivalents.one_hot,),
    "REDUCE_ANY": (equivalents.reduce_any,),
    "SELECT": (equivalents.select,),
    "ZEROS_LIKE": (equivalents.zeros_like,),
}
_RULES = {op: rules for ops, rules in _BY_OPERATORS.items() for op in ops.split()}


def with_equivalents(workspace: Workspace, graph: Subgraph) -> Subgraph:
    """A node for which no rule works is left as it is."""
    editor = Editor(workspace, graph.tensors)
    for node in graph.nodes:
        if not _write(editor, node, frozenset()):
            editor.nodes.append(node)
    outputs = list(graph.outputs)
    for position, index in enumerate(outputs):
        if (declared := graph.tensors[index]).name != editor.tensors[index].name:  # It is state.
            outputs[position] = editor.copy(index, editor.add(replace(declared, is_variable=False)))
    tensors, nodes = tuple(editor.tensors), tuple(editor.nodes)
    return pruned(replace(graph, tensors=tensors, nodes=nodes, outputs=tuple(outputs)))


def _write(editor: Editor, node: Node, tried: frozenset[Rule]) -> bool:
    """A rule's own nodes may need other rules in their turn, but not the same one again."""
    use = editor.use(node)
    if editor.workspace.device.accepts(use):
        editor.nodes.append(node)
        return True
    for rule in (*_FIRST, *_RULES.get(node.op, ()), *_LAST):
        if rule in tried or (drafted := _draft(editor, use, rule)) is None:
            continue
        before = len(editor.nodes)
        if all(_write(editor, part, tried | {rule}) for part in drafted):
            return True
        del editor.nodes[before:]
    return False


def _draft(editor: Editor, use: Use, rule: Rule) -> list[Node] | None:
    """The rule's nodes, writing to the outputs of the node that they replace."""
    with editor.block() as nodes:
        try:
            results = rule(editor, use)
        except InterpError:  # The kernel does not take what the rule would evaluate.
            return None
        if results is None:
            return None
        for result, output in zip(results, use.node.outputs, strict=True):
            if result != output:  # Or else it is empty, and needs no node.
                editor.deliver(result, output)
    return nodes
