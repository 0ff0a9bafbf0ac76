"""Loops and branches as jumps in the schedule, and rows that are written in place."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from interp.errors import InterpError
from interp.graph import DType
from interp.jit.emit import I32, I64, U8, Code, Microkernel, Type
from interp.jit.native.buffers import Address
from interp.jit.native.schedule import Handler, Label, Running
from interp.jit.ops.movement.indexed import move_rows, require_elements
from interp.jit.ops.movement.view_lowering import MOVABLE
from interp.jit.scope import Scope, lowering
from interp.plan.nodes import PlanNode
from interp.plan.structures import Branches, ConditionalLoop, CountedLoop, Loop, SetRow

_ANY = tuple(DType)


class JumpIfEqual(Microkernel):
    element: Type

    def emit(self, code: Code) -> None:
        value = code.index(code.pointer("value", self.element)[0])
        code.signal_if(value.equals(code.integer("number")))


class NextTurn(Microkernel):
    def emit(self, code: Code) -> None:
        turn = code.pointer("turn", I32)
        turn[0] = following = turn[0] + 1
        code.signal_if(following < code.integer("turns", I32))


class Spend(Microkernel):
    """Counts a turn and its work, and signals if either is over its limit."""

    def emit(self, code: Code) -> None:
        turns, spent = code.pointer("turns", I64), code.pointer("spent", I64)
        turns[0] += 1
        spent[0] += code.integer("cost")
        code.signal_if((turns[0] > code.integer("most_turns")) | (spent[0] > code.integer("most")))


def _start_counter(scope: Scope, counter: Address, size: int) -> Address:
    scope.schedule.copy(counter, scope.table(np.zeros(size, np.uint8)), size)
    return counter


def enter_loop(scope: Scope, node: PlanNode, loop: Loop) -> list[Address]:
    """Give each carried tensor memory of its own, in which it also ends up."""
    for initial, current, final in zip(node.inputs, loop.carried, node.outputs, strict=False):
        scope.alias(current, scope.overwrite(node, initial, final))
    return list(map(scope.read, loop.carried))


def _take_turn(scope: Scope, loop: Loop, slots: Sequence[Address]) -> None:
    scope.lower_block(loop.body, slots)
    copies, carried = [], {slot.resolved().buffer for slot in slots}
    for slot, result in zip(slots, loop.body.results, strict=True):
        source, size = scope.read(result), scope.nbytes(result)
        # One variable's old value may be another's new one, so it is saved first.
        if source.resolved() != slot.resolved() and source.resolved().buffer in carried:
            source, old = Address.temporary(size), source
            scope.schedule.copy(source, old, size)
        copies.append((slot, source, size))
    for copy in copies:
        scope.schedule.copy(*copy)


@lowering(CountedLoop, types=_ANY)
def counted_loop(scope: Scope, node: PlanNode, loop: CountedLoop) -> None:
    slots, top = enter_loop(scope, node, loop), Label()
    turn = _start_counter(scope, scope.write(loop.turn), 4)
    scope.schedule.place(top)
    _take_turn(scope, loop, slots)
    scope.call(NextTurn(), work=0, turn=turn, turns=loop.turns, on_signal=top)


@lowering(ConditionalLoop, types=_ANY)
def conditional_loop(scope: Scope, node: PlanNode, loop: ConditionalLoop) -> None:
    slots, top, end = enter_loop(scope, node, loop), Label(), Label()
    limits, schedule = scope.limits, scope.schedule
    turns, spent = _start_counter(scope, Address.temporary(8), 8), scope.work_counter
    assert spent is not None
    schedule.place(top)
    scope.lower_block(loop.condition)
    flag = scope.read(loop.condition.results[0])
    scope.call(JumpIfEqual(U8), work=0, value=flag, number=0, on_signal=end)
    scope.call(
        Spend(),
        work=0,
        turns=turns,
        spent=spent,
        cost=loop.condition.work + loop.body.work,
        most_turns=int(min(limits.loop_iterations, 2**62)),
        most=int(min(limits.work, 2**62)),
        on_signal=Handler(partial(_report_limit, node, turns, spent), [turns, spent]),
    )
    _take_turn(scope, loop, slots)
    schedule.jump(top)
    schedule.place(end)


def _report_limit(node: PlanNode, counted: Address, summed: Address, running: Running) -> None:
    turns, spent = (int(running.view(at, (), np.int64)) for at in (counted, summed))
    limits = running.executor.limits
    try:
        limits.check("loop_iterations", turns, "the number of loop iterations")
        limits.check("work", spent, "the work in this invoke")
    except InterpError as error:
        node.explain(error)
        raise


@lowering(Branches, types=_ANY)
def branches(scope: Scope, node: PlanNode, step: Branches) -> None:
    schedule, selector = scope.schedule, node.inputs[0]
    outputs = list(map(scope.write, node.outputs))
    labels, end = [Label() for _ in step.blocks], Label()
    test = JumpIfEqual(Type.of(scope.dtype(selector)))
    for number, label in enumerate(labels[:-1]):
        scope.call(test, work=0, value=scope.read(selector), number=number, on_signal=label)
    for label, block in reversed(list(zip(labels, step.blocks, strict=True))):
        schedule.place(label)
        inner = scope.lower_block(block)
        for output, result in zip(outputs, block.results, strict=True):
            if not inner.relocate(result, output):
                schedule.copy(output, scope.read(result), scope.nbytes(result))
        schedule.jump(end)
    schedule.place(end)


@lowering(SetRow, types=MOVABLE)
def set_row(scope: Scope, node: PlanNode, step: SetRow) -> None:
    require_elements(scope, node)
    rows, index, row = node.inputs
    table, limits = scope.overwrite(node, rows, node.outputs[0]), scope.shape(rows)[:1]
    move_rows(
        scope, node, table, scope.read(row), index, limits, scope.nbytes(row), into_table=True
    )
