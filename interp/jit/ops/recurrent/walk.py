"""The time loop."""

from __future__ import annotations

from collections.abc import Iterator

from interp.frozen import frozen
from interp.jit.emit import U8, Code, Index, Microkernel, Pointer, Type, Value
from interp.jit.ops.recurrent.narrow_product import NarrowProduct, Rows
from interp.jit.ops.recurrent.triangles import Triangles
from interp.jit.ops.recurrent.vector_cell import Row, VectorArithmetic, row_at, units_at_once

REGIONS = ("sums", "hidden", "cell", "exposed", "spare", "begun")


@frozen
class Walk(Microkernel):
    """An item takes `group` sequences of the batch through `steps` steps, in one direction.

    `driven` (and `aux`) hold the inputs' share of the sums; or else the recurrent product takes
    the `features` of the `input` after the hidden state. Step t of sequence b is row
    `first_row + t * row_step + b * batch_step`, there and in the output. The states stay in the
    scratch memory meanwhile, in `REGIONS` of padded rows, so that whole vectors can be stored.
    """

    arithmetic: VectorArithmetic
    gates: tuple[str, ...]
    recurrent: NarrowProduct | Triangles | None  # None for `diagonal` weights.
    projection: NarrowProduct | None
    output_type: Type
    state_types: tuple[tuple[str, Type], ...]

    def emit(self, code: Code) -> None:
        for item in code.items():
            _Group(self, code, item).walk()


class _Group:
    def __init__(self, kernel: Walk, code: Code, item: Value) -> None:
        self.kernel, self.code, self.arithmetic = kernel, code, kernel.arithmetic
        self.lane, self.lanes = (
            kernel.arithmetic.lane,
            units_at_once(kernel.arithmetic.lane, code.target),
        )
        group, pitch = code.integer("group"), code.integer("pitch")
        self.first = item * group
        self.count = (code.integer("batch") - self.first).min(group)
        self.regions = {
            name: Rows(code.scratch.cast(U8) + position * group * pitch, pitch)
            for position, name in enumerate(REGIONS)
        }
        self.units, self.outputs = code.integer("units"), code.integer("outputs")
        self.block: tuple[Value, Value] | None = None  # The only units that are now worked on.

    def place(self, region: str, member: Value) -> Pointer:
        """What a product reads lies in the type that it reads; all else in the lanes' type."""
        reader = {"hidden": self.kernel.recurrent, "exposed": self.kernel.projection}.get(region)
        return self.regions[region].row(
            member, reader.element if isinstance(reader, NarrowProduct) else self.lane
        )

    def vectors(self, width: Value) -> Iterator[Value]:
        start, stop = self.block or (0, width)
        return self.code.range(start, stop, self.lanes)

    def walk(self) -> None:
        for stored, held, _ in self._state_vectors():
            held.store(stored.load(self.lanes).to(held.element))
        if isinstance(self.kernel.recurrent, Triangles):
            self._walk_by_blocks(self.kernel.recurrent)
        else:
            self._walk_by_rows(self.kernel.recurrent)
        for stored, held, remaining in self._state_vectors():
            stored.store(held.load(self.lanes).to(stored.element), remaining)

    def _walk_by_rows(self, recurrent: NarrowProduct | None) -> None:
        code, projection = self.code, self.kernel.projection
        for step in code.range(code.integer("steps")):
            shared = (self.regions["sums"], self.count, self.regions["spare"], step)
            if code.has("input"):
                self._append_inputs(step)
            if recurrent:
                recurrent.emit(self.regions["hidden"], self.outputs, *shared)
            for member in code.range(self.count):
                _Step(self, member, step).emit()
            if projection:
                projection.emit(self.regions["exposed"], self.units, *shared)
                for member in code.range(self.count):
                    self.give(member, step, row_at(self.place("sums", member)))

    def _append_inputs(self, step: Value) -> None:
        code, features = self.code, self.code.integer("features")
        for member in code.range(self.count):
            input = row_at(code.pointer("input", self.lane) + self.row(member, step) * features)
            place = self.place("hidden", member) + self.outputs
            for feature in self.vectors(features):
                (place + feature).store(input(feature))

    def _walk_by_blocks(self, triangles: Triangles) -> None:
        member, regions = self.code.index(0), ("hidden", "sums", "exposed", "begun")
        places = (self.place(region, member) for region in regions)
        for step, start, stop in triangles.walk(0, self.code.integer("steps"), *places):
            self.block = start, stop
            _Step(self, member, step).emit()
        self.block = None

    def _state_vectors(self) -> Iterator[tuple[Pointer, Pointer, Value]]:
        """In native loops: a place in a state tensor, its copy, and the units left in its row."""
        for name, type in self.kernel.state_types:
            width = self.outputs if name == "hidden" else self.units
            for member in self.code.range(self.count):
                stored = self.code.pointer(f"{name}_state", type) + (self.first + member) * width
                for unit in self.vectors(width):
                    yield stored + unit, self.place(name, member) + unit, width - unit

    def row(self, member: Value, step: Value) -> Value:
        first, by_step, by_batch = map(self.code.integer, ("first_row", "row_step", "batch_step"))
        return first + step * by_step + (self.first + member) * by_batch

    def give(self, member: Value, step: Value, values: Row) -> None:
        """Make `values` the hidden state and the step's output."""
        code, hidden = self.code, self.place("hidden", member)
        output = code.pointer("output", self.kernel.output_type)
        output += self.row(member, step) * code.integer("output_stride")
        for unit in self.vectors(self.outputs):
            vector = values(unit)
            (hidden + unit).store(vector.to(hidden.element))
            (output + unit).store(vector.to(output.element), self.outputs - unit)


class _Step:
    """One step of one sequence, once the recurrent product is in the `sums` region."""

    def __init__(self, group: _Group, member: Value, step: Value) -> None:
        self.group, self.member, self.step = group, member, step
        self.code, self.arithmetic, self.gates = group.code, group.arithmetic, group.kernel.gates
        self.driven_start = group.row(member, step) * group.units * len(self.gates)
        self.cell = group.place("cell", member)

    def emit(self) -> None:
        group, arithmetic, cell = self.group, self.arithmetic, row_at(self.cell)
        if self.gates == ("hidden",):
            plain = self.finished("hidden")
            group.give(self.member, self.step, lambda unit: arithmetic.activate(plain(unit)))
            return
        shown = group.place("spare", self.member) if arithmetic.exposes_input_gate else self.cell
        early = {gate: self.finished(gate) for gate in self.gates if gate != "output"}
        for unit in group.vectors(group.units):
            sums = {gate: row(unit) for gate, row in early.items()}
            forget, admit, candidate = sums["forget"], sums.get("input"), sums["cell"]
            (self.cell + unit).store(arithmetic.remember(forget, cell(unit), admit, candidate))
            if arithmetic.exposes_input_gate:
                (shown + unit).store(sums["input"])
        output = self.finished("output")

        def exposed(unit: Value) -> Value:
            return arithmetic.expose(output(unit), row_at(shown)(unit))

        if not group.kernel.projection:
            group.give(self.member, self.step, exposed)
            return
        place = group.place("exposed", self.member)
        for unit in group.vectors(group.units):
            (place + unit).store(exposed(unit).to(place.element))

    def argument_row(self, name: str, offset: Index = 0) -> Row:
        return row_at(self.code.pointer(name, self.group.lane) + offset)

    def finished(self, gate: str) -> Row:
        """A gate's sums, ready for its activation. They are worked out afresh on each reading."""
        code, group, arithmetic = self.code, self.group, self.arithmetic
        start = self.gates.index(gate) * group.units

        def sums(unit: Value) -> Value:
            if group.kernel.recurrent:
                values = row_at(group.place("sums", self.member) + start)(unit)
            else:
                hidden = row_at(group.place("hidden", self.member))(unit)
                values = hidden * self.argument_row("diagonal", start)(unit)
            if code.has("driven"):
                driven = self.argument_row("driven", self.driven_start + start)(unit)
                if code.has("aux"):
                    driven += self.argument_row("aux", self.driven_start + start)(unit)
                values = arithmetic.add(driven, values)
            if not code.has(f"{gate}_peephole"):
                return values
            offset = (group.first + self.member) * code.integer("peephole_stride")
            weights = self.argument_row(f"{gate}_peephole", offset)(unit)
            return arithmetic.peep(gate, values, weights, row_at(self.cell)(unit))

        if not code.has(f"{gate}_norm"):
            return sums
        weights, bias = (self.argument_row(f"{gate}_norm", at) for at in (0, group.units))
        return arithmetic.normalize(code, gate, sums, weights, bias)


@frozen
class BothWays(Microkernel):
    """Two calls of one kernel as one, so that threads can share them. Each has `half` the items."""

    kernel: Microkernel
    names: tuple[str, ...]

    def emit(self, code: Code) -> None:
        half = code.integer("half")
        for item in code.items():
            is_first = item < half
            arguments = {
                name: is_first.select(code.integer(f"0_{name}"), code.integer(f"1_{name}"))
                for name in self.names
            }
            own = is_first.select(item, item - half)
            code.inline(self.kernel, own, own + 1, arguments)
