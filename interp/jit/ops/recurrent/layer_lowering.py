"""Lowers the RNN and LSTM operators."""

from __future__ import annotations

from functools import cache
from itertools import pairwise

import numpy as np

from interp.frozen import frozen
from interp.graph import Array
from interp.graph.memory import ALIGNMENT, aligned_copy
from interp.jit.emit import Microkernel, Target, Type
from interp.jit.native.buffers import Address
from interp.jit.native.schedule import Argument
from interp.jit.ops.product.epilogues import finite_bounds
from interp.jit.ops.recurrent.integer_cell import FixedPointVectors, rescale_arguments
from interp.jit.ops.recurrent.narrow_product import NarrowProduct
from interp.jit.ops.recurrent.parameters import TYPES, Abreast, Parameters
from interp.jit.ops.recurrent.triangles import Triangles
from interp.jit.ops.recurrent.vector_cell import RealVectors, VectorArithmetic
from interp.jit.ops.recurrent.walk import REGIONS, BothWays, Walk
from interp.jit.scope import NotCompiled, Scope, lowering
from interp.kernels.products.arithmetic import FloatArithmetic
from interp.kernels.recurrent.cell import Cell
from interp.kernels.recurrent.curves import Curve, table_of
from interp.kernels.recurrent.integer import FixedPointArithmetic, NarrowArithmetic
from interp.kernels.recurrent.layer import Direction, Layer, Layout
from interp.kernels.recurrent.linear import StackedDense
from interp.kernels.recurrent.real import RealArithmetic
from interp.plan.nodes import PlanNode

Arguments = dict[str, Argument]

_MOST_TOGETHER = 16  # Sequences that share one pass over the recurrent weights.
_CALL_WORK = 2**29  # A longer walk is cut into calls, between which it can be interrupted.
_NEAREST_CACHE, _SECOND_CACHE = 2**15, 2**19
_LEAST_STEPS, _LEAST_ABREAST = 4, 8  # For triangles; and sequences, for `Abreast` weights.
_GATE_WORK = 64  # An activation and its share of the cell update, in multiply-adds.


@frozen
class _Extent:
    time: int
    batch: int
    time_step: int  # In rows of the input and the output.
    batch_step: int


@frozen
class _Pass:
    """One direction, ready to be called."""

    kernel: Walk
    arguments: Arguments
    backward: bool
    pitch: int
    work: int  # For one step of one sequence.

    def over(self, extent: _Extent, start: int, stop: int) -> Arguments:
        first = extent.time - 1 - start if self.backward else start
        return self.arguments | {
            "steps": stop - start,
            "first_row": first * extent.time_step,
            "row_step": -extent.time_step if self.backward else extent.time_step,
            "batch": extent.batch,
            "batch_step": extent.batch_step,
            "pitch": self.pitch,
        }


@lowering(Layer, types=TYPES)
def layer(scope: Scope, node: PlanNode, step: Layer) -> None:
    parameters = Parameters(scope, node, step.parameters)
    time, batch = step.layout.extent(scope.shape(node.inputs[0]))
    for direction in step.directions:
        _require_compilable(parameters, direction.cell, batch)
    outputs = [scope.write(index) for index in node.outputs]
    if not time * batch:
        return
    extent = _Extent(time, batch, *((1, time) if step.layout is Layout.BATCH_MAJOR else (batch, 1)))
    type, waiting = Type.of(scope.dtype(node.outputs[0])), []
    for direction, (index, column) in zip(step.directions, step.placements(), strict=True):
        place: Arguments = {
            "output": outputs[index] + column * type.size,
            "output_stride": scope.shape(node.outputs[index])[-1],
        }
        waiting.append(_prepare(parameters, direction, extent, type, place))
        # One thread walks each direction at once, while its products are still in the cache.
        if scope.threads == 1:
            _walk(scope, extent, [waiting.pop()])
    if len({(one.kernel, tuple(one.arguments)) for one in waiting}) == 1:
        _walk(scope, extent, waiting)
    else:
        for one in waiting:
            _walk(scope, extent, [one])


def _require_compilable(parameters: Parameters, cell: Cell, batch: int) -> None:
    if isinstance(cell.arithmetic, NarrowArithmetic):
        raise NotCompiled("it is the 8x8->8 form")
    weights = cell.recurrent.weights
    if len({slot.tensor.shape for slot in weights}) > 1:
        raise NotCompiled("only some of its recurrent weights are diagonal")
    for name, slot in cell.states.items():
        parameters.require_state(slot, batch * cell.width(name))


def _walk(scope: Scope, extent: _Extent, passes: list[_Pass]) -> None:
    shares = -(-scope.threads // len(passes))
    groups = max(-(-extent.batch // _MOST_TOGETHER), min(shares, extent.batch))
    group = -(-extent.batch // groups)
    groups, step_work = -(-extent.batch // group), sum(one.work for one in passes)
    # A few rows cost far more than their multiply-adds, since all the weights must be read.
    calls = min(extent.time, extent.time * (group + 2) * step_work // _CALL_WORK + 1)
    for start, stop in pairwise(extent.time * call // calls for call in range(calls + 1)):
        each = [one.over(extent, start, stop) | {"group": group} for one in passes]
        kernel: Microkernel = passes[0].kernel
        arguments = each[0]
        if len(passes) == 2:
            kernel = BothWays(kernel, tuple(arguments))
            arguments = {f"{n}_{key}": own[key] for n, own in enumerate(each) for key in own}
            arguments["half"] = groups
        scope.call(
            kernel,
            arguments,
            items=groups * len(passes),
            work=(stop - start) * groups * (group + 2) * step_work,
            scratch=len(REGIONS) * group * max(one.pitch for one in passes),
        )


def _prepare(
    parameters: Parameters, direction: Direction, extent: _Extent, type: Type, place: Arguments
) -> _Pass:
    """Schedules the input products, unless they are left to the walk."""
    cell, target = direction.cell, parameters.scope.target
    arithmetic, arguments = _arithmetic(parameters, cell, extent.batch)
    arguments |= place | {"units": cell.units, "outputs": cell.outputs}
    arguments |= {f"{name}_state": parameters.read(slot) for name, slot in cell.states.items()}
    arguments |= {f"{g.name}_norm": parameters.joined(g.norm) for g in cell.gates if g.norm}
    fed_back, features = cell.recurrent, 0
    if isinstance(fed_back, StackedDense) and _suits_abreast(cell, fed_back, extent):
        fed_back, features = Abreast.of(fed_back, cell.input), cell.input.shape[1]
        arguments |= {"input": parameters.joined([direction.input]), "features": features}
    else:
        arguments["driven"] = parameters.multiply(cell.input, direction.input)
    if cell.aux and direction.aux_input:
        arguments["aux"] = parameters.multiply(cell.aux, direction.aux_input)
    recurrent: NarrowProduct | Triangles | None = None
    channels, projection = len(cell.gates) * cell.units, None
    if not isinstance(fed_back, StackedDense):
        own: Arguments = {"diagonal": parameters.joined(fed_back.weights)}
    elif _suits_triangles(cell, fed_back, extent, target):
        recurrent, own = parameters.triangles(fed_back)
    else:
        recurrent, own = parameters.narrow("recurrent", fed_back, extent.batch)
    arguments |= own
    work = _GATE_WORK * channels + fed_back.size
    if cell.projection:
        projection, own = parameters.narrow("projection", cell.projection, extent.batch)
        arguments, work = arguments | own, work + cell.projection.size
    kernel = Walk(
        arithmetic,
        tuple(gate.name for gate in cell.gates),
        recurrent,
        projection,
        type,
        tuple((name, Type.of(slot.tensor.dtype)) for name, slot in cell.states.items()),
    )
    # Room for a last panel's padding. An odd number of cache lines spreads rows over the cache.
    lines = 4 * (max(channels, cell.outputs + features) + 12 * target.lanes) // ALIGNMENT + 2
    return _Pass(kernel, arguments, direction.backward, (lines | 1) * ALIGNMENT, work)


def _is_constant_float(dense: StackedDense) -> bool:
    constant = all(slot.tensor.is_constant for slot in (*dense.weights, *dense.biases))
    return constant and isinstance(dense.arithmetic, FloatArithmetic)


def _suits_abreast(cell: Cell, dense: StackedDense, extent: _Extent) -> bool:
    """Whether each step should multiply its own inputs, which spares storing their products."""
    plain = _is_constant_float(dense) and _is_constant_float(cell.input) and not cell.aux
    small = cell.input.size <= dense.size and 4 * (cell.input.size + dense.size) <= _SECOND_CACHE
    return plain and small and extent.batch >= _LEAST_ABREAST


def _suits_triangles(cell: Cell, dense: StackedDense, extent: _Extent, target: Target) -> bool:
    """Nothing may need all the units at once, as a projection, a norm or quantising would."""
    plain = _is_constant_float(dense) and not cell.projection
    large = (
        4 * dense.size > _NEAREST_CACHE
        and cell.units > 2 * Triangles.of(target, len(cell.gates)).block
    )
    lone = extent.batch == 1 and extent.time >= _LEAST_STEPS
    return plain and large and lone and not any(gate.norm for gate in cell.gates)


def _arithmetic(
    parameters: Parameters, cell: Cell, batch: int
) -> tuple[VectorArithmetic, Arguments]:
    arithmetic = cell.arithmetic
    peepholes = {f"{gate.name}_peephole": gate.peephole for gate in cell.gates if gate.peephole}
    if isinstance(arithmetic, RealArithmetic):
        arguments: Arguments = {
            "peephole_stride": 0,
            **finite_bounds(arithmetic.cell_bounds, "cell_"),
        }
        arguments |= {name: parameters.joined([slot]) for name, slot in peepholes.items()}
        return RealVectors(arithmetic.activation, arithmetic.hybrid), arguments
    assert isinstance(arithmetic, FixedPointArithmetic)
    arguments = _fixed_point_numbers(arithmetic) | {"peephole_stride": cell.units}
    for name, slot in peepholes.items():
        weights = arithmetic.peephole_weights(slot.tensor.value, batch)
        arguments[name] = parameters.scope.table(weights.astype(np.int32))
    has_cell_curve = arithmetic.cell_curve is not None
    return FixedPointVectors(arithmetic.kept, arithmetic.admitted, has_cell_curve), arguments


def _fixed_point_numbers(arithmetic: FixedPointArithmetic) -> Arguments:
    rescales = {"exposed": arithmetic.exposed}
    rescales |= {f"{gate}_peephole": rescale for gate, rescale in arithmetic.peepholes.items()}
    rescales |= {f"{gate}_norm": norm.rescale for gate, norm in arithmetic.norms.items()}
    return {
        "logistic_table": Address.of(_table(arithmetic.logistic_curve)),
        "gate_table": Address.of(_table(arithmetic.gate_curve)),
        "cell_table": Address.of(_table(arithmetic.cell_curve or arithmetic.gate_curve)),
        "cell_low": arithmetic.cell_bounds[0],
        "cell_high": arithmetic.cell_bounds[1],
        "hidden_low": arithmetic.hidden_type.range[0],
        "hidden_high": arithmetic.hidden_type.range[1],
        "hidden_zero_point": arithmetic.hidden_zero_point,
        **{f"{gate}_least_variance": n.least_variance for gate, n in arithmetic.norms.items()},
        **{
            key: number
            for name, rescale in rescales.items()
            for key, number in rescale_arguments(name, rescale).items()
        },
    }


@cache
def _table(curve: Curve) -> Array:
    return aligned_copy(table_of(curve))
