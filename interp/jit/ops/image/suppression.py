"""Non-maximum suppression and the SSD post-process. A candidate meets a vector of boxes at once.

A crowd of boxes can take minutes, so the candidates are taken in turns, between which the driver
can stop for Ctrl-C or the time limit. All that a turn leaves to the next is in `memory`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from math import inf
from operator import or_

from interp.jit.emit import (
    BOOL,
    F32,
    F64,
    I32,
    I64,
    Code,
    Microkernel,
    Pointer,
    Type,
    Value,
    Variable,
)
from interp.jit.emit.heap import Heap, order_keys
from interp.jit.emit.rows import fold, lanes_for
from interp.jit.native.buffers import Address
from interp.jit.native.schedule import Argument, Handler, Label
from interp.jit.scope import NotCompiled, Scope, lowering
from interp.kernels.images.detection import DetectionPostProcess, NonMaxSuppression
from interp.plan.nodes import PlanNode

_MOST_CANDIDATES = 2**24  # Queuing them is one call.
_TURN_WORK = 2**28
_VISIT_WORK = 1000
_FIELDS = 5  # Of a kept box: top, left, bottom, right and class.


class _Kept:
    """The boxes chosen so far, as an array of `room` numbers for each field."""

    def __init__(self, memory: Pointer, room: Value) -> None:
        self._fields = [memory.cast(F32) + field * room for field in range(_FIELDS)]
        self.count = Variable(memory.code.index(0))

    def add(self, box: Sequence[Value]) -> None:
        for field, value in zip(self._fields, box, strict=False):
            field[self.count.value] = value
        self.count.value += 1

    def overlaps(self, box: Sequence[Value], first: Value, lanes: int = 0) -> Value:
        """Intersection over union with those from `first` on; 0 where their classes differ."""
        others = [(field + first).load(lanes) for field in self._fields[: len(box)]]
        areas = [(one[2] - one[0]) * (one[3] - one[1]) for one in (box, others)]
        height, width = (
            (others[2 + axis].min(box[2 + axis]) - others[axis].max(box[axis])).max(0)
            for axis in (0, 1)
        )
        shared = height * width
        meets = (shared > 0) & others[4].equals(box[4]) if len(box) > 4 else shared > 0
        return meets.select(shared / (areas[0] + areas[1] - shared), 0)

    def clashes(self, box: Sequence[Value], start: Value, bound: Value, at_bound: bool) -> Value:
        """Whether any from `start` on overlaps the box by more than `bound`, or by just that."""
        code, lanes = start.code, start.code.target.lanes
        first, found = Variable(start), Variable(code.constant(BOOL, 0))
        with code.repeat_while(lambda: (first.value < self.count.value) & ~found.value):
            overlaps = self.overlaps(box, first.value, lanes)
            inside = code.first_lanes(self.count.value - first.value, lanes)
            found.value = ((overlaps >= bound if at_bound else overlaps > bound) & inside).any()
            first.value += lanes
        return found.value


class _Search:
    """`memory` holds two sizes, the queue and the kept boxes that they count, and the `rest`."""

    def __init__(self, code: Code, stable: bool) -> None:
        self._sizes, room = code.pointer("memory", I64), code.integer("room")
        boxes = self._sizes + 2 + code.integer("candidates")
        self.waiting, self.kept = Heap(self._sizes + 2, stable), _Kept(boxes, room)
        self.rest = boxes.cast(I32) + _FIELDS * room

    def save(self) -> None:
        self._sizes[0], self._sizes[1] = self.waiting.size.value, self.kept.count.value

    def turn(self, wanted: Value) -> Iterator[Value]:
        """A native loop over the best candidates. It signals if the turn ends before they do."""
        code, waiting, kept = wanted.code, self.waiting, self.kept
        waiting.size.value, kept.count.value = self._sizes[0], self._sizes[1]
        left = Variable(code.integer("turn"))
        with code.repeat_while(lambda: (waiting.size.value > 0) & (kept.count.value < wanted)):
            with code.when(left.value.equals(0)):
                self.save()
                code.finish(1)
            left.value -= 1
            yield waiting.pop()


def _search(
    scope: Scope,
    kernels: tuple[Microkernel, Microkernel],
    arguments: Mapping[str, Argument],
    *,
    candidates: int,
    room: int,
    rest_bytes: int,
    work_each: int,
    on_signal: Handler | None = None,
) -> None:
    """Call the kernel that fills the queue, and then the other for as long as it signals."""
    memory = Address.temporary(16 + 8 * candidates + 4 * _FIELDS * room + rest_bytes)
    shared = {**arguments, "memory": memory, "candidates": candidates, "room": room}
    scope.call(kernels[0], shared, work=_VISIT_WORK * candidates, on_signal=on_signal)
    again, turn = Label(), min(candidates, _TURN_WORK // work_each) + 1
    scope.schedule.place(again)
    scope.call(kernels[1], shared, turn=turn, work=turn * work_each, on_signal=again)


def _without_nan(corners: Sequence[Value]) -> list[Value]:
    """A box with a NaN overlaps nothing, and so does an empty one."""
    is_nan = reduce(or_, (corner.differs(corner) for corner in corners))
    return [is_nan.select(0, corner) for corner in corners]


def _zero(place: Pointer, count: Value) -> None:
    for offset in count.code.range(count):
        place[offset] = 0


class Suppress(Microkernel):
    """`NonMaxSuppression.run`: its start, which signals if `sigma` is negative, or else a turn."""

    starts: bool

    def emit(self, code: Code) -> None:
        search = _Search(code, stable=False)
        scores = search.rest.cast(F32)  # As lowered so far.
        compared = search.rest + code.integer("candidates")
        (self._start if self.starts else self._turn)(code, search, scores, compared)

    def _start(self, code: Code, search: _Search, scores: Pointer, compared: Pointer) -> None:
        if code.has("sigma"):
            code.signal_if(code.pointer("sigma", F32)[0] < 0)
            _zero(code.pointer("kept_scores", F32), code.integer("limit"))
        _zero(code.pointer("chosen", I32), code.integer("limit"))
        for box in code.range(code.integer("candidates")):
            scores[box], compared[box] = code.pointer("scores", F32)[box], 0
            with code.when(scores[box] > code.pointer("least", F32)[0]):
                search.waiting.push(scores[box], box)
        search.save()
        code.pointer("found", I32)[0] = search.waiting.size.value.min(code.integer("limit")).to(I32)

    def _turn(self, code: Code, search: _Search, scores: Pointer, compared: Pointer) -> None:
        """Until the last is over, `found` is the most that can be."""
        least_score, most_overlap = (code.pointer(n, F32)[0] for n in ("least", "most_overlap"))
        waiting, kept, chosen = search.waiting, search.kept, code.pointer("chosen", I32)
        for box in search.turn(code.pointer("found", I32)[0].to(I64)):
            y0, x0, y1, x1 = _without_nan(
                [code.pointer("boxes", F32)[4 * box + n] for n in range(4)]
            )
            corners, start = [y0.min(y1), x0.min(x1), y0.max(y1), x0.max(x1)], compared[box].to(I64)
            with code.when(~kept.clashes(corners, start, most_overlap, at_bound=True)):
                before = scores[box]
                after = self._lowered(before, kept, corners, start) if code.has("sigma") else before
                scores[box], compared[box] = after, kept.count.value.to(I32)
                with code.when(after > least_score):
                    waiting.push(after, box)
                with code.when(after.equals(before)):
                    chosen[kept.count.value] = box.to(I32)
                    if code.has("sigma"):
                        code.pointer("kept_scores", F32)[kept.count.value] = after
                    kept.add(corners)
        code.pointer("found", I32)[0] = kept.count.value.to(I32)

    def _lowered(self, score: Value, kept: _Kept, box: Sequence[Value], start: Value) -> Value:
        code, lowered = score.code, Variable(score)
        sigma, last = code.pointer("sigma", F32)[0], kept.count.value - 1
        rate = (-0.5 / sigma.to(F64)).to(F32)
        for back in code.range((sigma > 0).select(last + 1 - start, 0)):
            overlap = kept.overlaps(box, last - back)
            exponent = rate * overlap * overlap
            with code.when(exponent.differs(0)):
                lowered.value *= exponent.apply("exp")
        return lowered.value


@lowering(NonMaxSuppression)
def lower_suppression(scope: Scope, node: PlanNode, step: NonMaxSuppression) -> None:
    boxes, scores, _, most_overlap, least, *sigma = node.inputs
    chosen, *kept_scores, found = node.outputs
    count, limit = scope.size(scores), scope.size(chosen)
    _require_few(count)
    arguments: dict[str, Argument] = {
        "boxes": scope.read(boxes),
        "scores": scope.read(scores),
        "most_overlap": scope.read(most_overlap),
        "least": scope.read(least),
        "chosen": scope.write(chosen),
        "found": scope.write(found),
        "limit": limit,
    }
    if sigma:
        arguments |= {"sigma": scope.read(sigma[0]), "kept_scores": scope.write(*kept_scores)}
    _search(
        scope,
        (Suppress(starts=True), Suppress(starts=False)),
        arguments,
        candidates=count,
        room=min(count, limit),
        rest_bytes=8 * count,
        work_each=_VISIT_WORK + (100 if sigma else 8) * min(count, limit),
        on_signal=scope.on_numpy(node),
    )


def _require_few(candidates: int) -> None:
    if candidates >= _MOST_CANDIDATES:
        raise NotCompiled("it has too many boxes to queue without a pause")


class PostProcess(Microkernel):
    """`DetectionPostProcess.run`. With `per_class`, a candidate is a box and one of its classes."""

    encodings: Type
    scores: Type
    anchors: Type
    lanes: int  # For a box's scores.
    starts: bool  # Or else it takes a turn.

    def emit(self, code: Code) -> None:
        (self._start if self.starts else self._turn)(code, _Search(code, stable=True))

    def _start(self, code: Code, search: _Search) -> None:
        count, classes, most = map(code.integer, ("count", "classes", "max_detections"))
        per_class = code.has("per_class")
        _zero(search.rest, classes)
        for name, width in (("boxes", 4), ("labels", 1), ("values", 1)):
            _zero(code.pointer(name, F32), width * most * code.integer("classes_per_box"))
        for box in code.range(count):
            for label in code.range(classes) if per_class else [code.index(0)]:
                stored = self._row(box)[label] if per_class else self._greatest(box)
                score = _real("scores", stored)
                with code.when(score >= code.real("least_score")):
                    search.waiting.push(score, label * count + box)
        search.save()

    def _turn(self, code: Code, search: _Search) -> None:
        count, most = code.integer("count"), code.integer("max_detections")
        per_class, kept, tally = code.has("per_class"), search.kept, search.rest
        for candidate in search.turn(most):
            label, box = candidate // count, candidate % count
            limit = code.integer("per_class") if per_class else most
            with code.when(tally[label].to(I64) < limit):
                corners, bound = self._decode(box), code.real("most_overlap")
                rival = [*_without_nan(corners), label.to(F32)]
                with code.when(~kept.clashes(rival, code.index(0), bound, at_bound=False)):
                    if per_class:
                        self._report(kept.count.value, corners, box, label)
                    else:
                        self._report_best(kept.count.value, corners, box)
                    tally[label] += 1
                    kept.add(rival)
        code.pointer("found", F32)[0] = kept.count.value.to(F32)

    def _row(self, box: Value) -> Pointer:
        return box.code.pointer("scores", self.scores) + box * box.code.integer("scores_pitch")

    def _greatest(self, box: Value) -> Value:
        code, row, type = box.code, self._row(box), self.scores
        lowest = code.constant(type.vector(self.lanes), -inf if type.is_float else type.range[0])

        def keeping_nan(x: Value, y: Value) -> Value:
            return y.differs(y).select(y, x.max(y))

        classes = code.integer("classes")
        return fold(classes, lowest, keeping_nan, lambda label: (row + label).load(self.lanes))

    def _decode(self, box: Value) -> list[Value]:
        code = box.code
        encoding = code.pointer("encodings", self.encodings) + box * code.integer("encodings_pitch")
        anchors = code.pointer("anchors", self.anchors) + 4 * box
        change = [
            _real("encodings", encoding[n]).to(F64) / code.real(f"{axis}_scale").to(F64)
            for n, axis in enumerate("yxhw")
        ]
        anchor = [_real("anchors", anchors[n]).to(F64) for n in range(4)]
        centres = [(change[n] * anchor[2 + n] + anchor[n]).to(F32) for n in (0, 1)]
        halves = [(0.5 * change[n].apply("exp") * anchor[n]).to(F32) for n in (2, 3)]
        return [centres[n] + sign * halves[n] for sign in (-1, 1) for n in (0, 1)]

    def _report(self, row: Value, corners: Sequence[Value], box: Value, label: Value) -> None:
        code = row.code
        for n, corner in enumerate(corners):
            code.pointer("boxes", F32)[4 * row + n] = corner
        code.pointer("labels", F32)[row] = label.to(F32)
        code.pointer("values", F32)[row] = _real("scores", self._row(box)[label])

    def _report_best(self, number: Value, corners: Sequence[Value], box: Value) -> None:
        """A row for each of the box's best classes. Its key and a class make one int64."""
        code, least = box.code, Variable(box.like(-(2**63)))
        classes, rows = code.integer("classes"), code.integer("classes_per_box")
        for rank in code.range(rows.min(classes)):
            best = Variable(box.like(2**63 - 1))
            for label in code.range(classes):
                pair = order_keys(_real("scores", self._row(box)[label])).to(I64) << 32 | label
                best.value = (pair >= least.value).select(best.value.min(pair), best.value)
            self._report(number * rows + rank, corners, box, best.value & 2**31 - 1)
            least.value = best.value + 1


def _real(name: str, stored: Value) -> Value:
    if stored.type.is_float:
        return stored
    return (stored.to(F32) - stored.code.real(f"{name}_zero")) * stored.code.real(f"{name}_scale")


@lowering(DetectionPostProcess)
def lower_post_process(scope: Scope, node: PlanNode, step: DetectionPostProcess) -> None:
    encodings, scores, anchors = (Type.of(scope.dtype(index)) for index in node.inputs)
    (_, count, encodings_pitch), (*_, scores_pitch) = map(scope.shape, node.inputs[:2])
    candidates = count * (step.classes if step.per_class else 1)
    room = min(candidates, step.max_detections)
    _require_few(candidates)
    arguments: dict[str, Argument] = {"per_class": step.per_class} if step.per_class else {}
    for name, index in zip(("encodings", "scores", "anchors"), node.inputs, strict=True):
        arguments[name], tensor = scope.read(index), getattr(step, name)
        if tensor.dtype.numpy.kind != "f":
            arguments |= {f"{name}_zero": float(tensor.zero_point), f"{name}_scale": tensor.scale}
    arguments["scores"] = scope.read(node.inputs[1]) + (scores_pitch - step.classes) * scores.size
    arguments |= {f"{axis}_scale": scale for axis, scale in zip("yxhw", step.scales, strict=True)}
    names = ("boxes", "labels", "values", "found")
    arguments |= {name: scope.write(index) for name, index in zip(names, node.outputs, strict=True)}
    arguments |= {
        "count": count,
        "classes": step.classes,
        "max_detections": step.max_detections,
        "classes_per_box": step.classes_per_box,
        "encodings_pitch": encodings_pitch,
        "scores_pitch": scores_pitch,
        "least_score": float(step.least_score),
        "most_overlap": float(step.most_overlap),
    }
    types = encodings, scores, anchors, lanes_for(step.classes, scores, scope.target)
    ranks = 0 if step.per_class else min(step.classes_per_box, step.classes)
    _search(
        scope,
        (PostProcess(*types, starts=True), PostProcess(*types, starts=False)),
        arguments,
        candidates=candidates,
        room=room,
        rest_bytes=4 * step.classes,
        work_each=_VISIT_WORK + 8 * room + 64 * ranks * step.classes,
    )
