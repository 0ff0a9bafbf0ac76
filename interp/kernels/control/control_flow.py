"""Operators that call other subgraphs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count, zip_longest
from typing import cast

import numpy as np

from interp.arithmetic.profiles import Runtime
from interp.errors import BrokenModelError, InputError, UnsupportedModelError
from interp.graph import Array, DType, Shape, Tensor
from interp.kernels.checks import single_value
from interp.kernels.registry import OPERATORS, Operand, Operator, Setup, operator
from interp.kernels.step import Context, EffectStep, Step

_ARGUMENTS = Operand("arguments", variadic=True)
# The composites that stand for a custom operator. For any other the official CPU kernels run the
# decomposition, and converters put more into it than the attributes say.
_BY_NAME = {name.encode(): name for name in ["odml.scaled_dot_product_attention"]}


class Calling(EffectStep):
    """Whatever state there is belongs to the nodes of the subgraphs that it calls.

    As in the official runtime, their variable tensors start afresh each time that the node runs.
    """

    keeps_state = False


def _types(tensors: Sequence[Tensor]) -> list[DType]:
    return [tensor.dtype for tensor in tensors]


def _require_types(what: str, actual: list[DType], expected: list[DType]) -> None:
    if actual != expected:
        have, need = (", ".join(map(str, types)) for types in (actual, expected))
        raise BrokenModelError(f"{what} ({have}), where ({need}) is needed")


def _check_call(setup: Setup, index: int, takes: list[DType], gives: list[DType]) -> int:
    subgraph = setup.model.subgraphs[index]
    for verb, ports, types in (
        ("takes", subgraph.inputs, takes),
        ("gives", subgraph.outputs, gives),
    ):
        declared = _types([subgraph.tensors[port] for port in ports])
        _require_types(f"subgraph {index} {verb}", declared, types)
    return index


def _required_option(setup: Setup, name: str) -> int:
    if name not in setup.node.options:
        raise BrokenModelError(f"it lacks the option {name}")
    return int(setup.option(name))


def _possible_shapes(
    context: Context, index: int, arguments: Sequence[Array], outputs: int
) -> list[Shape | None]:
    """The shapes from a call that may never happen, and so is no fault if they do not fit yet."""
    try:
        return context.subgraph_shapes(index, [argument.shape for argument in arguments])
    except InputError:
        return [None] * outputs


class While(Calling):
    condition: int
    body: int
    invariant: tuple[bool, ...]  # Whether the body hands each value on untouched.

    def shape(self, context: Context, *values: Array) -> list[Shape | None]:
        before: list[Shape | None] = [value.shape for value in values]
        if _possible_shapes(context, self.body, values, len(values)) == before:
            return before
        return [shape if kept else None for shape, kept in zip(before, self.invariant, strict=True)]

    def run(self, context: Context, *initial: Array) -> list[Array]:
        values = list(initial)
        context.clear_variables(self.condition, self.body)
        for iteration in count(1):
            (proceed,) = context.call_subgraph(self.condition, values)
            if not single_value("the condition", proceed):
                break
            context.checkpoint(iteration)
            values = context.call_subgraph(self.body, values)
        return values


@operator("WHILE", _ARGUMENTS, outputs=None)
def while_(setup: Setup, *arguments: Tensor) -> Step:
    types = _types(arguments)
    _require_types("it gives", _types(setup.outputs), types)
    condition = _required_option(setup, "cond_subgraph_index")
    _check_call(setup, condition, types, [DType.BOOL])
    index = _check_call(setup, _required_option(setup, "body_subgraph_index"), types, types)
    body = setup.model.subgraphs[index]
    return While(condition, index, tuple(map(int.__eq__, body.inputs, body.outputs)))


class Switch(Calling):
    """Calls the branch that the first operand numbers, or the last if there is no such branch."""

    branches: tuple[int, ...]
    outputs: int

    def shape(self, context: Context, selector: Array, *arguments: Array) -> list[Shape | None]:
        single_value("the selector", selector)
        options = (_possible_shapes(context, i, arguments, self.outputs) for i in self.branches)
        return [same[0] if len(set(same)) == 1 else None for same in zip(*options, strict=True)]

    def run(self, context: Context, selector: Array, *arguments: Array) -> list[Array]:
        return Call(self.chosen(selector)).run(context, *arguments)

    def chosen(self, selector: Array) -> int:
        number = int(selector.item())
        return self.branches[number if 0 <= number < len(self.branches) else -1]


def _switch(setup: Setup, branches: Sequence[int], arguments: Sequence[Tensor]) -> Step:
    if not branches:
        raise BrokenModelError("it has no branches")
    for branch in branches:
        _check_call(setup, branch, _types(arguments), _types(setup.outputs))
    return Switch(tuple(branches), len(setup.outputs))


@operator("IF", Operand("condition", {DType.BOOL}), _ARGUMENTS, outputs=None)
def if_(setup: Setup, condition: Tensor, *arguments: Tensor) -> Step:
    branches = [_required_option(setup, f"{name}_subgraph_index") for name in ("else", "then")]
    return _switch(setup, branches, arguments)


@operator("STABLEHLO_CASE", Operand("index", {DType.INT32}), _ARGUMENTS, outputs=None)
def case(setup: Setup, index: Tensor, *arguments: Tensor) -> Step:
    return _switch(setup, setup.option("branch_subgraph_indices", ()), arguments)


class Call(Calling):
    subgraph: int

    def shape(self, context: Context, *arguments: Array) -> list[Shape | None]:
        return context.subgraph_shapes(self.subgraph, [argument.shape for argument in arguments])

    def run(self, context: Context, *arguments: Array) -> list[Array]:
        context.clear_variables(self.subgraph)
        return context.call_subgraph(self.subgraph, arguments)


class Composite(Call):
    """Goes by its name, as in XNNPACK, and is called only with arguments that do not fit that."""

    named: Step

    def fits(self, *arguments: Array) -> bool:
        try:
            return self.named.shape(*arguments) is not None
        except InputError:
            return False

    def shape(self, context: Context, *arguments: Array) -> list[Shape | None]:
        if self.fits(*arguments):
            return [cast(Shape, self.named.shape(*arguments))]
        return super().shape(context, *arguments)

    def run(self, context: Context, *arguments: Array) -> list[Array]:
        if not self.fits(*arguments):
            return super().run(context, *arguments)
        effort = self.named.effort(*arguments)
        context.check_memory(effort.scratch, "its temporaries")
        context.spend(effort.multiply_adds)
        return [np.asarray(self.named.run(*arguments))]


@operator("STABLEHLO_COMPOSITE", _ARGUMENTS, outputs=None)
def composite(setup: Setup, *arguments: Tensor) -> Step:
    index = _required_option(setup, "decomposition_subgraph_index")
    _check_call(setup, index, _types(arguments), _types(setup.outputs))
    # Converters have written wrong decompositions, which only the reference kernels follow.
    is_reference = setup.profile.on_fault and setup.runtime is Runtime.REFERENCE
    if not is_reference and (name := _BY_NAME.get(setup.option("name", b""))):
        with suppress(BrokenModelError, UnsupportedModelError):
            return Composite(index, _as_operator(setup, OPERATORS[name], arguments))
    return Call(index)


def _as_operator(setup: Setup, named: Operator, arguments: Sequence[Tensor]) -> Step:
    declarations = named.declarations(len(arguments))
    inputs = dict(zip_longest((name for name, _ in declarations), arguments))
    node = replace(setup.node, custom_options=setup.option("composite_attributes", b""))
    return named.prepare(replace(setup, node=node, inputs=inputs), declarations)


class CallOnce(Calling):
    subgraph: int

    def shape(self, context: Context) -> list[Shape]:
        return []

    def run(self, context: Context) -> list[Array]:
        key = ("initialized", self.subgraph)
        if key not in context.resources:
            context.call_subgraph(self.subgraph, [])
            context.resources[key] = True
        return []


@operator("CALL_ONCE", outputs=0)
def call_once(setup: Setup) -> Step:
    return CallOnce(_check_call(setup, _required_option(setup, "init_subgraph_index"), [], []))
