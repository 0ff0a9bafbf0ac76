"""Says whether a new version of a model can take the old one's place."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from interp.analysis.changes.behaviour import (
    OutputChange,
    PredictionChange,
    ResultTally,
    random_inputs,
)
from interp.analysis.changes.structure import (
    InterfaceChange,
    OperatorChange,
    constants,
    interface_changes,
    operator_changes,
    shared_signatures,
)
from interp.analysis.contenders import Contender, Results, as_list, load_contenders, side_by_side
from interp.analysis.running import ModelFile
from interp.analysis.schedules import InputFiles, refuse_preparing
from interp.errors import InputError, InterpError
from interp.limits import Limits
from interp.pipeline import Failure, Prediction, Preparation
from interp.pipeline.reporting import GivenLabels
from interp.pipeline.reprs import Viewable

_RANDOM_SAMPLES = 8


@dataclass(frozen=True, repr=False)
class ModelDiff(Viewable):
    old: str
    new: str
    changed: bool  # Whether the interface or the results did.
    interface: tuple[InterfaceChange, ...]
    operators: tuple[OperatorChange, ...]
    old_bytes: int
    new_bytes: int
    constants: int  # In the new model.
    constants_changed: int  # Those that the old one does not have.
    seed: int | None  # Of the random inputs; None if inputs were given.
    samples: int
    outputs: tuple[OutputChange, ...]
    flipped: int  # Samples whose top class or objects changed.
    predictions: tuple[PredictionChange, ...]  # The first thousand of them.
    problem: str | None  # Why not all the results could be compared.


def diff(
    old: ModelFile,
    new: ModelFile,
    inputs: Any = (),
    *,
    named: Mapping[str, Any] | None = None,
    feed: Mapping[str, str] | None = None,
    preparation: Preparation | None = None,
    signature: str | None = None,
    labels: GivenLabels = None,
    stream: bool | None = None,
    tolerance: float | None = None,
    seed: int = 0,
    progress: Callable[[float], object] | None = None,
    **options: Any,
) -> ModelDiff:
    """Compare two models' interfaces, operators and sizes, and their results on `inputs`.

    Without inputs, every signature runs on seeded random values. `tolerance` is how far a real
    output value may move; by default only by float rounding. `options` are those of `Interpreter`.
    """
    if seed < 0 or not (tolerance is None or tolerance >= 0):
        raise InputError(f"seed is {seed} and tolerance {tolerance}, but neither may be negative")
    before, after = load_contenders([old, new], signature, options)
    limits, files = options.get("limits") or Limits(), as_list(inputs)
    interface = tuple(interface_changes(before, after, limits))
    is_random = not files and not named
    given = InputFiles(files, named or {}, preparation or Preparation(), feed or {})
    if is_random:
        refuse_preparing(given.preparation, feed)
    keys = shared_signatures(before.model, after.model)
    keys = keys if is_random and signature is None else [(signature, signature)]

    def results(pair: list[Contender]) -> Iterator[Results]:
        seeds = [(seed, number) for number in range(_RANDOM_SAMPLES)] if is_random else []
        values = [v for each in seeds for v in random_inputs(pair[0], pair[1], each, limits)]
        return side_by_side(pair, replace(given, files=files or values), stream, progress, labels)

    tally, problem = ResultTally(tolerance), None
    for old_key, new_key in keys:
        pair = [replace(before, signature=old_key), replace(after, signature=new_key)]
        try:
            for number, (ours, theirs) in enumerate(results(pair)):
                if isinstance(ours, Prediction) and isinstance(theirs, Prediction):
                    ours = replace(ours, source="random", sample=number) if is_random else ours
                    tally.add(ours, theirs, f"{old_key}: " * (len(keys) > 1))
                else:
                    problem = problem or _describe_failure(pair, [ours, theirs])
        except InterpError as error:
            problem = problem or str(error)
    weights = constants(after.model)
    differing = (weights - constants(before.model)).total()
    # A model that draws random numbers or cannot run here is still the same as itself.
    is_same = before.source.content == after.source.content and not differing
    has_moved = tally.flipped or any(output.changed for output in tally.outputs.values())
    return ModelDiff(
        before.name,
        after.name,
        bool(interface or has_moved) and not is_same,
        interface,
        tuple(operator_changes(before.model, after.model)),
        old_bytes=len(before.source.content) + len(before.source.weights),
        new_bytes=len(after.source.content) + len(after.source.weights),
        constants=weights.total(),
        constants_changed=differing,
        seed=seed if is_random else None,
        samples=tally.samples,
        outputs=tuple(tally.outputs.values()),
        flipped=tally.flipped,
        predictions=tuple(tally.predictions),
        problem=None if is_same and is_random else problem,
    )


def _describe_failure(pair: list[Contender], results: Results) -> str:
    failed = [(c, r) for c, r in zip(pair, results, strict=True) if isinstance(r, Failure)]
    contender, failure = failed[0]
    return f"{contender.name}: " * (len(failed) == 1) + str(failure.error)
