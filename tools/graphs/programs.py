"""Whole models: layers, with state, loops, branches, shared subgraphs and several signatures."""

from dataclasses import dataclass, replace
from random import Random
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from graphs import layers
from graphs.drafts import BOOL, F32, GRIDS, I8, I32, Draft, Form, Item, Shared, indices
from interp.graph import DType, Model
from interp.graph.model import Signature

_DEEPEST = 2
_NO_ATTRIBUTES = bytes(flexbuffers.Dumps({}))


def grow(g: Draft, nodes: int) -> None:
    recipes = layers.RECIPES | _STATE | (_CALLS if g.depth < _DEEPEST else {})
    while len(g.nodes) < nodes:
        (recipe,) = g.shared.random.choices(list(recipes), list(recipes.values()))
        recipe(g, g.pick(g.items[-3:] if g.chance(0.7) else g.items))


def _tamed(g: Draft, x: Item) -> Item:
    """What is fed back must not grow without end."""
    return g.emit("RELU_N1_TO_1", [x]) if x.form.dtype is F32 else x


# State


def resource(g: Draft, x: Item) -> None:
    """Reads a resource variable, and assigns it before, after or not at all."""
    known = g.shared.resources
    if g.chance(0.7) and x.form.rows != 1:
        x = layers.one_row(g, x)
    form = x.form if x.form.rows == 1 else replace(x.form, rows="any")
    name = g.pick([name for name in known if known[name] == form] or [f"v{len(known)}"])
    if known and g.chance(0.4):
        name = g.pick(list(known))
    form = known.setdefault(name, form)
    handle = g.apply("VAR_HANDLE", [], (), DType.RESOURCE, shared_name=name)
    fits = form in (x.form, replace(x.form, rows="any"))
    if fits and g.chance(0.3):
        g.node("ASSIGN_VARIABLE", [handle, _tamed(g, x).index], [])
    rows = 1 if form.rows == 1 else f"read {len(g.shared.subgraphs)} {len(g.nodes)}"
    old = g.emit("READ_VARIABLE", [handle], replace(form, rows=rows), rounds=True)
    if rows != 1:  # The official kernel resizes only an output that is declared a scalar.
        g.tensors[old.index] = replace(g.tensors[old.index], shape=(), shape_signature=None)
    if fits:
        new = g.emit("ADD", [x, old]) if rows == 1 and g.chance(0.7) else x
        g.node("ASSIGN_VARIABLE", [handle, _tamed(g, new).index], [])


def recurrent(g: Draft, x: Item) -> None:
    """A layer with variable tensors, which other nodes may read before and after it."""
    if x.form.dtype is not F32 or x.form.width % 4 or x.form.width > 64:
        return
    op = g.pick(["RNN", "SVDF", "UNIDIRECTIONAL_SEQUENCE_RNN", "UNIDIRECTIONAL_SEQUENCE_LSTM"])
    sequence, units = "SEQUENCE" in op, g.pick([4, 12])
    x = g.reshaped(x, x.form.width // 4, 4) if sequence else g.reshaped(x, x.form.width)
    states = [
        g.declare(replace(x.form, rest=(units,)), False, is_variable=True)
        for _ in range(2 if "LSTM" in op else 1)
    ]
    is_late = str(x.form.rows).startswith(("late", "read"))
    g.states += [] if is_late else [state.index for state in states]
    if g.chance(0.3) and not is_late:
        g.emit("RESHAPE", [states[0], g.ints([-1, units])])

    def matrices(count: int, depth: int) -> list[int]:
        return [g.weights((units, depth), spread=0.125) for _ in range(count)]

    depth, options = x.form.rest[-1], {"fused_activation_function": "TANH"}
    operands: list[Item | int | None]
    if "LSTM" in op:
        biases = [g.weights((units,)) for _ in range(4)]
        operands = [*matrices(4, depth), *matrices(4, units), *[None] * 3, *biases, None, None]
    else:
        operands = [*matrices(1, depth), *matrices(1, 1 if op == "SVDF" else units)]
        operands.append(g.weights((units,)))
    extra = {"rank": 1} if op == "SVDF" else {"time_major": False} if sequence else {}
    form = replace(x.form, rest=(*x.form.rest[:-1], units))
    g.emit(op, [x, *operands, *states], form, True, **options, **extra)
    if g.chance(0.3):
        g.emit("NEG", [states[-1]])


def noise(g: Draft, x: Item) -> None:
    form, seed = Form(F32, 1, x.form.rest), g.pick(range(1, 9))
    g.shared.unofficial.add("a resize restarts a random stream")
    g.emit("RANDOM_UNIFORM", [g.ints(form.declared)], form, seed=seed, seed2=3)


# Subgraphs. Each takes (count, x, y, parameter), and a loop's two also take the limit first.


def _general(form: Form) -> Form:
    return form if isinstance(form.rows, int) else replace(form, rows="given")


def _open(g: Draft, form: Form, exact: bool, scalars: int) -> tuple[Draft, list[int], list[Item]]:
    callee = Draft(g.shared, g.depth + 1)
    counts = [callee.input((), I32) for _ in range(scalars)]
    callee.count = counts[-1]
    callee.items = [callee.argument(form, exact) for _ in range(2)]
    callee.parameters = [callee.argument(replace(form, rows=1), exact)]
    return callee, counts, [*callee.items, *callee.parameters]


def _close(callee: Draft, *outputs: int) -> int:
    callee.shared.subgraphs.append(callee.subgraph(*outputs))
    return len(callee.shared.subgraphs) - 1


def _result(g: Draft, like: Item) -> Item:
    """A value of the same form, made from the latest work where that is possible."""
    form = like.form
    last = g.recent(lambda x: (x.form.dtype, x.form.rows) == (form.dtype, form.rows))
    if last and last.form != form and form.dtype is F32 and form.width <= 64:
        projected = layers.dense(g, last, form.width)
        assert projected
        return g.reshaped(projected, *form.rest)
    return g.recent(lambda x: x.form == form) or like


def _function(g: Draft, form: Form, exact: bool, is_body: bool = False) -> int:
    """A subgraph that gives two values of `form`; often one that is already in use."""
    known = g.shared.callees.setdefault((_general(form), exact, is_body, g.depth), [])
    if known and g.chance(0.6):
        return g.pick(known)
    callee, counts, (x, y, parameter) = _open(g, _general(form), exact, 1 + is_body)
    grow(callee, g.pick([1, 3, 6]))
    results = [_result(callee, x), callee.recent(lambda item: item.form == x.form) or y]
    if is_body:
        results[0] = _tamed(callee, results[0])
        results[1] = results[1] if results[1] in (x, y) else _tamed(callee, results[1])
    for place, result in enumerate(results):
        if result in (x, y, results[0] if place else None) and not (
            is_body and result is (x, y)[place]
        ):
            if g.chance(0.1):
                g.shared.unofficial.add("a subgraph gives back an argument, or a result twice")
            else:
                results[place] = callee.emit("REVERSE_V2", [result, callee.ints([1])])
    outputs = [result.index for result in results]
    if is_body:
        turn = callee.apply("ADD", [counts[1], callee.ints(1)], (), I32)
        outputs = [counts[0], turn, *outputs, parameter.index]
    known.append(_close(callee, *outputs))
    return known[-1]


def _arguments(g: Draft, x: Item) -> list[Item]:
    row = replace(x.form, rows=1)
    parameter = g.recent(lambda item: item.form == row) if g.chance(0.3) else None
    constant = Item(g.weights(row.declared, row.dtype, 0.5, row.quantization), row, True)
    return [x, g.recent(lambda item: item.form == x.form) or x, parameter or constant]


def _results(g: Draft, x: Item) -> list[int]:
    results = [g.declare(x.form, False) for _ in range(2)]
    g.items += results[::-1]
    return [result.index for result in results]


def composite(g: Draft, x: Item) -> None:
    callee = _function(g, x.form, False)
    for _ in range(g.pick([1, 2, 2])):
        operands = indices([g.pick([g.count, g.ints(1)]), *_arguments(g, x)])
        described: dict[str, Any] = {
            "name": "generated.block",
            "decomposition_subgraph_index": callee,
        }
        described["composite_attributes"] = _NO_ATTRIBUTES
        g.node("STABLEHLO_COMPOSITE", operands, _results(g, x), **described)
        x = g.pick([x, g.items[-1]])


def branch(g: Draft, x: Item) -> None:
    arguments = _arguments(g, x)
    exact = all(argument.exact for argument in arguments)
    arms: dict[str, Any] = {
        f"{arm}_subgraph_index": _function(g, x.form, exact) for arm in ("then", "else")
    }
    condition = g.apply("LESS", [g.count, g.ints(g.pick([1, 2]))], (), BOOL)
    g.node("IF", indices([condition, g.count, *arguments]), _results(g, x), **arms)


def loop(g: Draft, x: Item) -> None:
    arguments, body = _arguments(g, x), _function(g, x.form, False, is_body=True)
    test, (limit, turn), _ = _open(g, _general(x.form), False, 2)
    condition = _close(test, test.apply("LESS", [turn, limit], (), BOOL))
    operands = indices([g.pick([g.count, g.ints(g.pick([0, 1, 3]))]), g.ints(0), *arguments])
    outputs = [g.tensor((), I32), g.tensor((), I32), *_results(g, x)]
    outputs.append(g.declare(arguments[2].form, False).index)
    g.node("WHILE", operands, outputs, cond_subgraph_index=condition, body_subgraph_index=body)


_STATE: dict[layers.Recipe, float] = {resource: 1.5, recurrent: 1.5, noise: 0.1}
_CALLS: dict[layers.Recipe, float] = {composite: 0.6, branch: 0.5, loop: 0.7}


@dataclass(frozen=True)
class Entrance:
    """A signature: its first input is the count, and the others have these forms."""

    key: str
    forms: tuple[Form, ...]
    states: tuple[int, ...]
    computed: tuple[int, ...]


def _signature(shared: Shared, index: int, nodes: int) -> tuple[Entrance, Signature]:
    g = Draft(shared, 0)
    g.count = g.input((), I32)
    g.node("CALL_ONCE", [], [], init_subgraph_index=shared.initializer)
    rows: int | str = "batch" if g.chance(0.5) else g.pick([1, 3])
    for _ in range(g.pick([1, 2, 2])):
        dtype, rest = g.pick([F32, F32, F32, I8, I8, I32]), g.pick([(4,), (12,), (12,), (4, 4, 3)])
        form = Form(dtype, rows, rest, g.pick(GRIDS) if dtype is I8 else None)
        g.items.append(g.argument(form, True))
    inputs = tuple(g.items)
    grow(g, nodes)
    used = {index for node in g.nodes for index in node.inputs}
    made = [item.index for item in g.items[len(inputs) :]]
    outputs = [index for index in made if g.chance(0.1 if index in used else 0.9)] or made[-1:]
    outputs = outputs or [g.emit("REVERSE_V2", [inputs[0], g.ints([1])]).index]
    shared.subgraphs[index] = g.subgraph(*outputs)
    names = [
        {f"{side}{n}": i for n, i in enumerate(all)}
        for side, all in (("x", g.inputs), ("y", outputs))
    ]
    forms = tuple(item.form for item in inputs)
    return Entrance(f"s{index}", forms, tuple(g.states), tuple(made)), Signature(index, *names)


def write_model(seed: int, number: int, nodes: int) -> tuple[Model, list[Entrance], Shared]:
    """`nodes` is about the most that a signature has, besides those of the subgraphs it calls."""
    random = Random(f"{seed} {number}")
    count, special = random.choice([1, 1, 2, 3]), random.random() < 0.15
    shared = Shared(random, np.random.default_rng([seed, number]), special, count)
    shared.subgraphs += [None] * (count + 1)
    written = [
        _signature(shared, i, random.randint(nodes // 3, nodes) // count + 2) for i in range(count)
    ]
    first = Draft(shared, 1)
    for name, form in shared.resources.items():
        handle = first.apply("VAR_HANDLE", [], (), DType.RESOURCE, shared_name=name)
        value = first.weights(form.declared, form.dtype, 0.5, form.quantization)
        first.node("ASSIGN_VARIABLE", [handle, value], [])
    shared.subgraphs[count] = first.subgraph()
    subgraphs = tuple(subgraph for subgraph in shared.subgraphs if subgraph)
    signatures = {entrance.key: signature for entrance, signature in written}
    return Model(subgraphs, signatures), [entrance for entrance, _ in written], shared
