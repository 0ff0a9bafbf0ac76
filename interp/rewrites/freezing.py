"""Writes a specialised plan as a subgraph: fixed shapes, no lists, and no calls."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np

from interp.errors import UnsupportedModelError
from interp.graph import DType, Node, Shape, Subgraph, Tensor
from interp.graph.model import ABSENT
from interp.kernels.movement.gathering import Gather
from interp.kernels.movement.slicing import Slice, StridedSlice
from interp.plan.nodes import PlanNode
from interp.plan.plan import Plan
from interp.plan.program import Planner
from interp.plan.specialising.prefix import specialise
from interp.plan.structures import (
    Block,
    Branches,
    ConditionalLoop,
    CountedLoop,
    Loop,
    Pick,
    SetRow,
    Store,
)
from interp.rewrites.editing import Editor, Workspace, pruned
from interp.rewrites.lstm_loops import fused_lstm
from interp.rewrites.repeating import Repetition, write_counted, write_while


def frozen(
    workspace: Workspace, planner: Planner, subgraph: int, shapes: Sequence[Shape]
) -> Subgraph:
    """Where shapes come to depend on data, the rest stays as it is, if the device allows that."""
    graph, plan = planner.model.subgraphs[subgraph], planner.plan(subgraph, shapes)
    fixed = specialise(planner, plan)
    rest = plan.nodes[fixed.length :]
    if rest and workspace.device.fixed_shapes:
        where = f"subgraph {subgraph}, node {rest[0].position} ({rest[0].op})"
        raise UnsupportedModelError(
            f"{where} cannot be given the fixed shapes that {workspace.device.title} needs: "
            f"{fixed.obstacle}"
        )
    writer = _PlanWriter(workspace, planner, fixed.plan)
    editor, inputs = writer.editor, tuple(map(writer.tensor, graph.inputs))
    with editor.block() as nodes:
        writer.write(fixed.plan.nodes, is_outermost=True)
        results = {index: writer.tensor(result) for index, result in fixed.results.items()}
        writer.placed.update(results)
        for node in rest:
            writer.write_as_it_is(node)
        outputs = _named_outputs(editor, graph, list(map(writer.tensor, graph.outputs)))
    whole = (*writer.handles, *nodes)
    return pruned(Subgraph(tuple(editor.tensors), whole, inputs, tuple(outputs), graph.name))


def _named_outputs(editor: Editor, graph: Subgraph, results: Sequence[int]) -> list[int]:
    """A result may have come through a call or a loop, and must get its name back."""
    outputs: dict[int, int] = {}
    delivered: dict[int, int] = {}
    for index, result in dict(zip(graph.outputs, results, strict=True)).items():
        tensor, name = editor.tensors[result], graph.tensors[index].name
        if tensor.name == name and editor.value(result) is None and result not in delivered:
            outputs[index] = result
        else:
            named = editor.add(replace(tensor, name=name, data=None, is_variable=False))
            is_taken = result in delivered
            write = editor.copy if is_taken else editor.deliver
            outputs[index] = write(delivered.get(result, result), named)
        delivered.setdefault(result, outputs[index])
    return [outputs[index] for index in graph.outputs]


class _PlanWriter:
    def __init__(self, workspace: Workspace, planner: Planner, plan: Plan) -> None:
        self.editor, self.plan = Editor(workspace), plan
        self.placed: dict[int, int] = {}  # The editor's tensor for each of the plan's.
        self.handles: list[Node] = []  # A file cannot store one, so its node runs after all.
        self._makers = {
            graph.tensors[index]: node
            for graph in planner.model.subgraphs
            for node in graph.nodes
            for index in node.outputs
            if not node.inputs
        }

    def tensor(self, index: int | None) -> int:
        if index is None:
            return ABSENT
        if index not in self.placed:
            self.placed[index] = self.editor.add(self._declared(index))
            maker = self._makers.get(self.plan.tensor(index))
            if maker and index in self.plan.known:
                self.handles.append(replace(maker, outputs=(self.placed[index],)))
        return self.placed[index]

    def _declared(self, index: int) -> Tensor:
        plan, tensor = self.plan, self.plan.tensor(index)
        if index in plan.state:
            first = plan.state[index]
            if first.is_constant and first.dequantize(first.value).any():
                raise UnsupportedModelError(f"state {tensor} does not start from zero")
            tensor = replace(tensor, data=None, is_variable=True)
        elif index in plan.known and tensor.dtype is not DType.RESOURCE:
            tensor = tensor.holding(plan.known[index])
        if index not in plan.shapes:
            return tensor
        return replace(tensor, shape=plan.shapes[index], shape_signature=None)

    def write(self, nodes: Sequence[PlanNode], is_outermost: bool = False) -> None:
        for node in nodes:
            if isinstance(node.step, Store):
                value, state = map(self.tensor, node.inputs)
                self.editor.copy_state(value, state, after=value)
            elif node.setup.node.outputs or not node.outputs:
                self.write_as_it_is(node)
            else:
                results = self._derived(node, is_outermost)
                self.placed.update(zip(node.outputs, results, strict=True))

    def write_as_it_is(self, node: PlanNode) -> None:
        original, editor = node.setup.node, self.editor
        inputs = [*map(self.tensor, node.inputs), *[ABSENT] * len(original.inputs)]
        written = replace(
            original,
            inputs=tuple(inputs[: len(original.inputs)]),
            outputs=tuple(map(self.tensor, node.outputs)),
            intermediates=tuple(map(editor.add, node.setup.intermediates)),
            origin=node.setup.place,
        )
        editor.nodes.append(written)

    def _derived(self, node: PlanNode, is_outermost: bool) -> Sequence[int]:
        """A node that specialising made, which has a step but no operator."""
        editor, step = self.editor, node.step
        if isinstance(step, Loop):
            return self._loop(node, step, is_outermost)
        if isinstance(step, Branches):
            return self._branches(self.tensor(node.inputs[0]), step.blocks)
        whole, *others = map(self.tensor, node.inputs)
        shape = self.plan.shape(node.outputs[0])
        match step:
            case SetRow():
                return [editor.set_row(whole, *others)]
            case Gather(axis=axis):
                (index,) = others
                if isinstance(step, Pick):
                    index = self._from_start(index, editor.shape(whole)[axis])
                return [editor.gather(whole, index, axis)]
            case Slice() | StridedSlice():
                bounds = [editor.literal(editor.tensors[index].value) for index in others]
                op = "SLICE" if isinstance(step, Slice) else "STRIDED_SLICE"
                return [editor.write(op, whole, *bounds, shape=shape, **asdict(step))]
        if editor.tensors[whole].is_variable:  # Then the plan wants it as it is now.
            return [editor.copy(whole, editor.like(whole, shape))]
        return [editor.reshape(whole, shape)]

    def _from_start(self, index: int, size: int) -> int:
        editor, dtype = self.editor, self.editor.tensors[index].dtype
        is_from_end = editor.write("LESS", index, editor.literal(0, dtype), dtype=DType.BOOL)
        laps = editor.write("CAST", is_from_end, dtype=dtype)
        return editor.write("ADD", index, editor.write("MUL", laps, editor.literal(size, dtype)))

    def _block(self, block: Block) -> tuple[list[Node], list[int]]:
        with self.editor.block() as nodes:
            self.write(block.nodes)
            return nodes, list(map(self.tensor, block.results))

    def _loop(self, node: PlanNode, step: Loop, is_outermost: bool) -> Sequence[int]:
        editor = self.editor
        initial = list(map(self.tensor, node.inputs[: len(step.carried)]))
        carried = list(map(self.tensor, step.carried))
        if isinstance(step, ConditionalLoop):
            test, (flag,) = self._block(step.condition)
            loop = Repetition(initial, carried, *self._block(step.body))
            return write_while(editor, loop, test, flag)
        assert isinstance(step, CountedLoop)
        turn = self.tensor(step.turn)
        with editor.block() as counting:
            for index, values in step.counters.items():
                dtype, stride = self.plan.dtype(index), np.diff(values, append=values[-1])[0]
                count = turn if dtype is DType.INT32 else editor.write("CAST", turn, dtype=dtype)
                if (values[0], stride) != (0, 1):
                    count = editor.write("MUL", count, editor.literal(stride, dtype))
                    count = editor.write("ADD", count, editor.literal(values[0], dtype))
                self.placed[index] = editor.reshape(count, self.plan.shape(index))
        body, results = self._block(step.body)
        loop = Repetition(initial, carried, counting + body, results, turn, step.turns)
        # The fused operator's variables could not be shared by the turns of an outer loop.
        return (is_outermost and fused_lstm(editor, loop)) or write_counted(editor, loop)

    def _branches(self, selector: int, blocks: Sequence[Block], first: int = 0) -> list[int]:
        """An IF for the first block, with the others in its other branch."""
        editor = self.editor
        if len(blocks) == 1:
            self.write(blocks[0].nodes)
            return list(map(self.tensor, blocks[0].results))
        if (dtype := editor.tensors[selector].dtype) is DType.BOOL:
            flag = editor.write("LOGICAL_NOT", selector)
        else:
            flag = editor.write("EQUAL", selector, editor.literal(first, dtype), dtype=DType.BOOL)
        then, chosen = self._block(blocks[0])
        with editor.block() as otherwise:
            others = self._branches(selector, blocks[1:], first + 1)
        free = editor.free_in(then + otherwise, chosen + others, ())
        outputs = list(map(editor.like, chosen))
        editor.node(
            "IF",
            [flag, *free],
            outputs,
            then_subgraph_index=editor.callee(then, free, chosen),
            else_subgraph_index=editor.callee(otherwise, free, others),
        )
        return outputs
