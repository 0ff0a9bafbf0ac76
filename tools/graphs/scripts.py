"""Sequences of calls to the public API, which `interp` and the official class both can play."""

import copy
import pickle
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from graphs.drafts import DECLARED_ROWS, F32, Shared
from graphs.programs import Entrance
from interp import Interpreter
from interp.analysis.peer_worker import open_litert
from interp.errors import InputError
from interp.graph import Array

_SPECIAL = np.array([np.nan, np.inf, -np.inf, -0.0, 1e-40, -1e-42], np.float32)
_ACTIONS = {
    "invoke": 5,
    "invoke through views": 1,
    "invoke again": 1,
    "observe": 0.5,
    "signature": 4,
    "run": 1,
    "allocate": 0.5,
    "read": 1,
    "write state": 0.7,
    "reset variables": 0.7,
    "reset state": 0.3,
    "detour": 0.7,
    "copy": 0.3,
    "pickle": 0.1,
    "refusal": 0.4,
}
_OURS_ALONE = ("run", "reset state")  # The official class has nothing that does the same.
Outcome = list[Array] | str  # What an action gave, or the error that ended the script.


@dataclass(frozen=True)
class Action:
    name: str
    key: str
    inputs: list[Array] = field(repr=False)
    tensor: int

    def __str__(self) -> str:
        shapes = [list(value.shape) for value in self.inputs[1:]]
        return f"{self.name} ({self.key}, count {self.inputs[0]}, {shapes}, tensor {self.tensor})"


def write_script(entrances: Sequence[Entrance], shared: Shared, length: int) -> list[Action]:
    random, script = shared.random, list[Action]()
    rows, invoked = DECLARED_ROWS, False  # Whether the main subgraph's tensors hold a whole run.
    invoked_rows, written_rows = rows, None  # `run` refuses another batch than a written state's.
    while len(script) < length:
        (name,) = random.choices(list(_ACTIONS), list(_ACTIONS.values()))
        name = "signature" if len(script) == length - 1 else name
        entrance = random.choice(entrances) if name == "signature" else entrances[0]
        tensors = entrance.states if name == "write state" else entrance.computed
        if name in ("invoke again", "read", "write state", "detour") and not (invoked and tensors):
            continue
        invoked = name.startswith(("invoke", "observe", "read"))
        rows = random.choice([1, 2, 5]) if random.random() < 0.25 else rows
        if name == "write state":
            written_rows = invoked_rows
        elif name == "run":
            rows, written_rows = written_rows or rows, None
        elif name in ("invoke", "invoke through views", "observe"):
            invoked_rows, written_rows = rows, None
        elif name == "signature" and entrance is entrances[0]:
            written_rows = None
        inputs = [np.array(random.randrange(4), np.int32)]
        for form in entrance.forms:
            shape = (form.rows if isinstance(form.rows, int) else rows, *form.rest)
            inputs.append(shared.values(shape, form.dtype))
            if shared.special and form.dtype is F32 and random.random() < 0.6:
                inputs[-1].flat[random.randrange(inputs[-1].size)] = random.choice(_SPECIAL)
        script.append(Action(name, entrance.key, inputs, random.choice(tensors or (0,))))
    return script


def _invoke(model: Any, action: Action) -> list[Array]:
    if action.name != "invoke again":
        details = list(zip(model.get_input_details(), action.inputs, strict=True))
        if any(tuple(detail["shape"]) != value.shape for detail, value in details):
            for detail, value in details:
                model.resize_tensor_input(detail["index"], value.shape)
            model.allocate_tensors()
        for detail, value in details:
            if action.name == "invoke through views" and value.ndim:
                model.tensor(detail["index"])()[...] = value
            else:
                model.set_tensor(detail["index"], value)
    watched = action.name == "observe" and isinstance(model, Interpreter)
    with model.observe(lambda _: None) if watched else nullcontext():
        model.invoke()
    return [model.get_tensor(detail["index"]) for detail in model.get_output_details()]


def _act(model: Any, action: Action) -> list[Array]:
    """Actions that the official class lacks, and that must leave no trace, are left out for it."""
    ours, named = isinstance(model, Interpreter), {f"x{n}": x for n, x in enumerate(action.inputs)}
    match action.name:
        case "invoke" | "invoke through views" | "invoke again" | "observe":
            return _invoke(model, action)
        case "signature":
            results = model.get_signature_runner(action.key)(**named)
            return [results[name] for name in sorted(results)]
        case "run":
            return list(model.run(*action.inputs).values())
        case "allocate":
            model.allocate_tensors()
        case "read" if ours:
            with suppress(InputError):  # A model with state cannot be replayed to find it.
                return [model.get_tensor(action.tensor)]
        case "write state":
            model.set_tensor(action.tensor, model.get_tensor(action.tensor)[..., ::-1] / 2)
        case "reset variables":
            model.reset_all_variables()
        case "reset state":
            model.reset_state()
        case "detour":
            if ours:
                saved = model.get_state()
                model.invoke()
                model.set_state(saved)
            return _invoke(model, replace(action, name="invoke again"))
        case "refusal" if ours:
            with suppress(ValueError):
                model.set_tensor(model.get_input_details()[0]["index"], np.zeros(7, np.float16))
    return []


def play(content: bytes, script: Sequence[Action], **options: Any) -> list[Outcome]:
    model, outcomes = Interpreter(model_content=content, **options), list[Outcome]()
    for action in script:
        if action.name in ("copy", "pickle"):
            model = (
                copy.deepcopy(model) if action.name == "copy" else pickle.loads(pickle.dumps(model))
            )
        outcomes.append(_act(model, action))
    return outcomes


def play_official(content: bytes, script: Sequence[Action]) -> list[Outcome]:
    """As far as the official class can follow."""
    outcomes = list[Outcome]()
    try:
        model = open_litert("reference", content, num_threads=1)
        model.allocate_tensors()
        for action in script:
            if action.name in _OURS_ALONE:
                break
            outcomes.append(_act(model, action))
    except (ValueError, RuntimeError) as refusal:
        outcomes.append(str(refusal))
    return outcomes
