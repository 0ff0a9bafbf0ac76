"""Layers to nodes. An iterator around one plain cell is fused, and any other is unrolled."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

from interp.errors import BrokenModelError, UnsupportedModelError, error_context
from interp.formats.openvino.lstm_cell import IrCell
from interp.formats.openvino.network import (
    RESHAPES,
    IrLayer,
    IrLoop,
    Network,
    Port,
    Slicing,
    integer,
)
from interp.formats.openvino.shaped_values import (
    Emitter,
    ShapedValue,
    around,
    constant,
    reshape,
    with_size,
)
from interp.graph import Model

Values = dict[Port, ShapedValue]


def lower(network: Network) -> Model:
    if not network.results:
        raise BrokenModelError("the network has no outputs")
    lowering = _Lowering(Emitter())
    emit, parameters = lowering.emit, {}
    for identifier, layer in network.layers.items():
        if layer.kind == "Parameter":
            port = network.port(identifier)
            shape = layer.outputs[port[1]]
            index = emit.graph.input(shape, name=network.name_of(port, layer.name))
            parameters[port] = ShapedValue(shape, index)
    values = lowering.evaluate(network, parameters, [port for _, port in network.results])
    outputs = [emit.tensor(emit.copy(values[port], name=name)) for name, port in network.results]
    return emit.graph.model(*outputs)


def _needed_ports(layer: IrLayer) -> list[str]:
    # A reshape's target is taken from its output port, since old files get the constant wrong.
    return list(layer.inputs)[: 1 if layer.kind in RESHAPES else None]


def _in_order(network: Network, wanted: Iterable[Port]) -> list[str]:
    """The layers that `wanted` depends on, each after its sources."""
    sources: dict[str, list[str]] = {}
    pending = [identifier for identifier, _ in wanted]
    while pending:
        if (identifier := pending.pop()) not in sources:
            layer = network.layers[identifier]
            sources[identifier] = [layer.source(port)[0] for port in _needed_ports(layer)]
            pending += sources[identifier]
    try:
        return list(TopologicalSorter(sources).static_order())
    except CycleError as cycle:
        raise BrokenModelError(f"the layers with ids {cycle.args[1]} form a cycle") from None


class _Lowering:
    def __init__(self, emit: Emitter) -> None:
        self.emit = emit
        # By layer, so that all the turns of a loop share one copy of the weights.
        self.constants: dict[int, ShapedValue] = {}
        self.cells: dict[tuple[object, ...], IrCell] = {}
        self.cell_uses: list[tuple[IrCell, list[ShapedValue], list[ShapedValue]]] = []

    def evaluate(self, network: Network, parameters: Values, wanted: Collection[Port]) -> Values:
        values = dict(parameters)
        for identifier in _in_order(network, wanted):
            layer = network.layers[identifier]
            ports = [(identifier, port) for port in layer.outputs]
            inputs = {port: values[layer.source(port)] for port in _needed_ports(layer)}
            with error_context(f"layer {layer.name!r}"):
                self.emit.spend(1 + len(inputs) // 4)
                if layer.kind != "Parameter":
                    results = self.layer(layer, inputs)
                    shapes, stated = [value.shape for value in results], [*layer.outputs.values()]
                    if shapes != stated:
                        raise BrokenModelError(f"it gives shapes {shapes}, but states {stated}")
                    values.update(zip(ports, results, strict=True))
                elif not set(ports) <= values.keys():
                    raise BrokenModelError("the port map gives this parameter no value")
        return values

    def layer(self, layer: IrLayer, inputs: Mapping[str, ShapedValue]) -> list[ShapedValue]:
        operands, shape = list(inputs.values()), next(iter(layer.outputs.values()))
        if layer.kind == "Const":
            if "custom" not in layer.blobs:
                raise UnsupportedModelError("it is used as data, but is not floating-point")
            value = reshape(constant(layer.blobs["custom"]), *shape)
            return [self.constants.setdefault(id(layer), value)]
        if not operands:
            raise BrokenModelError("it has no inputs")
        if layer.loop:
            return self.iterator(layer, layer.loop, inputs)
        if layer.kind == "LSTMCell":
            key = (id(layer), *(value.shape for value in operands), *operands[3:])
            cell = self.cells.setdefault(key, IrCell.of(layer, operands))
            self.cell_uses.append((cell, operands[:3], cell.step(self.emit, *operands[:3])))
            return self.cell_uses[-1][2]
        if layer.kind == "Concat":
            return [self.emit.concatenate(operands, integer(layer.data.get("axis", "1"), "axis"))]
        return [reshape(operands[0], *shape)]  # Also a Convert, since all is float32 already.

    def iterator(
        self, layer: IrLayer, loop: IrLoop, inputs: Mapping[str, ShapedValue]
    ) -> list[ShapedValue]:
        whole: Values = {}
        sequences: Values = {}  # Time is their first axis.
        for link in loop.inputs:
            if link.outer not in inputs:
                raise BrokenModelError(f"the port map names an absent input {link.outer!r}")
            if link.slicing:
                sequences[link.inner] = self.cut(inputs[link.outer], link.slicing)
            else:
                whole[link.inner] = inputs[link.outer]
        lengths = sorted({value.shape[0] for value in sequences.values()})
        lengths = lengths or sorted(self.turns_by_outputs(layer, loop))
        if len(lengths) != 1:
            raise BrokenModelError(f"its sliced ports need one length, but have {lengths}")
        links = {link.outer: link for link in loop.outputs}
        if not layer.outputs.keys() <= links.keys() or not loop.back_edges.keys() <= whole.keys():
            raise BrokenModelError("the port map leaves out an output, or an initial state")
        wanted = [(links[port].inner, links[port].slicing) for port in layer.outputs]
        results = self.fused(loop, whole, sequences, wanted)
        results = results or self.unrolled(loop, whole, sequences, wanted, lengths[0])
        return [
            self.join(value, slicing) if slicing else value
            for value, (_, slicing) in zip(results, wanted, strict=True)
        ]

    def turns_by_outputs(self, layer: IrLayer, loop: IrLoop) -> set[int]:
        """With no sliced input, a loop runs until its joined outputs are full."""
        return {
            around(layer.outputs[link.outer], link.slicing.axis)[1]
            // max(link.slicing.part_size, 1)
            for link in loop.outputs
            if link.slicing and link.outer in layer.outputs
        } - {0}

    def cut(self, value: ShapedValue, slicing: Slicing) -> ShapedValue:
        """The parts that the turns of a loop take, along a new first axis."""
        before, size, after = around(value.shape, slicing.axis)
        part, stride = slicing.part_size, slicing.stride
        start, end = (place + size * (place < 0) for place in (slicing.start, slicing.end))
        # Files give the end of a whole axis both as its last element and as its size.
        low, high = sorted((min(start, size - 1), min(end, size - 1)))
        count = (high - low + 1) // max(part, 1)
        if (
            part < 1
            or not 0 < abs(stride) <= size
            or low < 0
            or max(start, end) > size
            or not count
        ):
            raise BrokenModelError(f"{slicing} does not fit shape {list(value.shape)}")
        if stride % part:
            raise UnsupportedModelError(f"stride {stride} is not a multiple of part_size {part}")
        first = low if stride > 0 else high + 1 - count * part
        span = self.emit.take(value, slicing.axis, first, count * part)
        parts, step = reshape(span, before, count, part * after), stride // part
        turns = -(-count // abs(step))
        ordered = self.emit.take(parts, 1, 0 if step > 0 else count - 1, turns, step)
        shape = with_size(value.shape, slicing.axis, part)
        return reshape(self.emit.swap_leading(ordered), turns, *shape)

    def join(self, sequence: ShapedValue, slicing: Slicing) -> ShapedValue:
        """The reverse of `cut`."""
        turns, shape = sequence.shape[0], sequence.shape[1:]
        before, size, after = around(shape, slicing.axis)
        if slicing.stride < 0:
            sequence = self.emit.take(sequence, 0, turns - 1, turns, -1)
        joined = self.emit.swap_leading(reshape(sequence, turns, before, size * after))
        return reshape(joined, *with_size(shape, slicing.axis, turns * size))

    def unrolled(
        self,
        loop: IrLoop,
        whole: Values,
        sequences: Values,
        wanted: list[tuple[Port, Slicing | None]],
        length: int,
    ) -> list[ShapedValue]:
        turns: list[Values] = []
        ends = {*loop.back_edges.values(), *(port for port, _ in wanted)}
        for time in range(length):
            self.emit.spend(len(whole) + len(wanted))
            parts = {port: self.emit.row(value, time) for port, value in sequences.items()}
            turns.append(self.evaluate(loop.body, whole | parts, sorted(ends)))
            whole = whole | {
                port: reshape(turns[-1][source], *whole[port].shape)
                for port, source in loop.back_edges.items()
            }
        return [
            self.emit.stack([turn[port] for turn in turns]) if slicing else turns[-1][port]
            for port, slicing in wanted
        ]

    def fused(
        self,
        loop: IrLoop,
        whole: Values,
        sequences: Values,
        wanted: list[tuple[Port, Slicing | None]],
    ) -> list[ShapedValue] | None:
        """Lowers one turn into a spare graph, to see if the body is a cell and reshapes alone."""
        trial = _Lowering(Emitter())
        given = {port: ShapedValue(value.shape, 0, value.constant) for port, value in whole.items()}
        given |= {port: ShapedValue(value.shape[1:], 0) for port, value in sequences.items()}
        trial.emit.steps = self.emit.steps
        ends = [*loop.back_edges.values(), *(port for port, _ in wanted)]
        values = trial.evaluate(loop.body, given, ends)
        self.emit.steps = trial.emit.steps
        if len(trial.cell_uses) != 1:
            return None
        cell, operands, (hidden, state) = trial.cell_uses[0]
        ports = {value: port for port, value in given.items()}
        input, first_hidden, first_state = (ports.get(value.origin, ("", "")) for value in operands)
        carried = {port: values[source].origin for port, source in loop.back_edges.items()}
        if not (
            cell.can_be_fused
            and input in sequences
            and carried == {first_hidden: hidden, first_state: state}
            and all(
                values[port].origin is hidden or (values[port].origin is state and not slicing)
                for port, slicing in wanted
            )
        ):
            return None
        emit, length = self.emit, sequences[input].shape[0]
        initial = (reshape(whole[port], *hidden.shape) for port in (first_hidden, first_state))
        steps = reshape(sequences[input], length, *operands[0].shape)
        outputs, variable = cell.sequence(emit, steps, *initial)
        results = []
        for port, slicing in wanted:
            value = values[port]
            result = outputs if slicing else emit.row(outputs, length - 1)
            if value.origin is state:
                # Reading the variable together with an output keeps the read after the update.
                result = emit.row(emit.stack([result, variable]), 1)
            results.append(reshape(result, *[length] * bool(slicing), *value.shape))
        return results
