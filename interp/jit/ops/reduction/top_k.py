"""TOPK_V2, with few branches that depend on the data."""

import operator

from interp.arithmetic.fixed_point import INT32_MAX, INT32_MIN
from interp.jit.emit import I32, I64, Code, Microkernel, Pointer, Type, Value, Variable
from interp.jit.emit.heap import order_keys
from interp.jit.emit.rows import each_bit, fold
from interp.jit.scope import NotCompiled, Scope, lowering
from interp.kernels.reductions.searching import TopK
from interp.plan.nodes import PlanNode

_GREATEST_K = 512  # Ranking the chosen takes k * k comparisons.
_FEW_VISITS = 2048  # Up to so many, walking the whole row k times is quickest.


def _count_below(keys: Pointer, count: Value, bound: Value) -> Value:
    zeros = keys.code.constant(I32.vector(keys.code.target.lanes), 0)

    def below(offset: Value) -> Value:
        return ((keys + offset).load(zeros.type.lanes) < bound).to(I32)

    return fold(count, zeros, operator.add, below).to(I64)


def _kth_least(keys: Pointer, count: Value, k: Value) -> Value:
    """The greatest number with fewer than k keys below it, found a bit at a time."""
    code = keys.code
    found = Variable(code.constant(I32, INT32_MIN))
    for step in code.range(32):
        trial = found.value + (1 << (31 - step.to(I32)))
        found.value = (_count_below(keys, count, trial) < k).select(trial, found.value)
    return found.value


class PickEachInTurn(Microkernel):
    """Each item is a row. A key and its place make one int64, so that no two are equal."""

    element: Type
    index: Type

    def emit(self, code: Code) -> None:
        count, k = code.integer("count"), code.integer("k")
        for row in code.items():
            values = code.pointer("input", self.element) + row * count
            least = Variable(code.index(-(2**63)))
            for rank in code.range(row * k, (row + 1) * k):
                found = self._first_from(values, count, least.value)
                place, least.value = found & INT32_MAX, found + 1
                code.pointer("values", self.element)[rank] = values[place]
                code.pointer("indices", self.index)[rank] = place.to(self.index)

    def _first_from(self, values: Pointer, count: Value, least: Value) -> Value:
        code, lanes = values.code, values.code.target.lanes // 2
        beyond = code.constant(I64.vector(lanes), 2**63 - 1)

        def remaining(offset: Value) -> Value:
            places = code.constants(I64, range(lanes)) + offset
            pairs = order_keys((values + offset).load(lanes)).to(I64) << 32 | places
            return (pairs >= least).select(pairs, beyond)

        return fold(count, beyond, Value.min, remaining)


class SelectTop(Microkernel):
    """Each item is a row. Scratch memory holds three arrays, each `room` words long."""

    element: Type
    index: Type

    def emit(self, code: Code) -> None:
        count, k, room = map(code.integer, ("count", "k", "room"))
        keys, places, bests = (code.scratch.cast(I32) + n * room for n in range(3))
        for row in code.items():
            values = code.pointer("input", self.element) + row * count
            bound = self._bound(values, keys, bests)
            candidates = self._keep_candidates(keys, places, bound)
            self._keep_k(keys, places, candidates)
            top = code.pointer("values", self.element) + row * k
            indices = code.pointer("indices", self.index) + row * k
            for n in code.range(k):
                # Of equal keys, the earlier goes first.
                earlier = _count_below(keys, n, keys[n] + 1)
                earlier = keys[n].equals(INT32_MAX).select(n, earlier)
                rank = earlier + _count_below(keys + n, k - n, keys[n])
                top[rank], indices[rank] = values[places[n]], places[n].to(self.index)

    def _bound(self, values: Pointer, keys: Pointer, bests: Pointer) -> Value:
        """Fill in the keys. The k-th best of the bests of some groups is no better than k keys."""
        code, lanes = values.code, values.code.target.lanes
        count, groups = code.integer("count"), code.integer("groups")
        for start in code.range(0, groups, lanes):
            best = Variable(code.constant(I32.vector(lanes), INT32_MAX))
            for offset in code.range(start, count, groups):
                inside = code.first_lanes(count - offset, lanes)
                some = inside.select(order_keys((values + offset).load(lanes)), INT32_MAX)
                (keys + offset).store(some)
                best.value = best.value.min(some)
            (bests + start).store(best.value)
        return _kth_least(bests, groups, code.integer("k"))

    def _keep_candidates(self, keys: Pointer, places: Pointer, bound: Value) -> Value:
        """Move the keys up to `bound` to the front, with their places. Gives how many."""
        code, lanes = keys.code, keys.code.target.lanes
        count, kept = code.integer("count"), Variable(code.index(0))
        for offset in code.range(0, count, lanes):
            hits = ((keys + offset).load(lanes) <= bound) & code.first_lanes(count - offset, lanes)
            for lane in each_bit(hits.bit_mask().to(I64)):
                place = offset + lane
                keys[kept.value], places[kept.value] = keys[place], place.to(I32)
                kept.value += 1
        return kept.value

    def _keep_k(self, keys: Pointer, places: Pointer, candidates: Value) -> None:
        code, k = keys.code, keys.code.integer("k")
        last = _kth_least(keys, candidates, k)
        kept, ties = Variable(code.index(0)), Variable(k - _count_below(keys, candidates, last))
        for n in code.range(candidates):
            key = keys[n]
            keys[kept.value], places[kept.value] = key, places[n]
            kept.value += ((key < last) | (key.equals(last) & (ties.value > 0))).to(I64)
            ties.value -= key.equals(last).to(I64)


@lowering(TopK)
def lower_top_k(scope: Scope, node: PlanNode, step: TopK) -> None:
    input, (values, indices) = node.inputs[0], node.outputs
    count, k, lanes = scope.shape(input)[-1], scope.shape(values)[-1], scope.target.lanes
    if scope.dtype(input).bits > 32:
        raise NotCompiled(f"it works on {scope.dtype(input)}")
    if k > _GREATEST_K or count > INT32_MAX:
        raise NotCompiled(f"it takes {k} of {count} elements, which is too many")
    groups = -(-2 * k // lanes) * lanes
    room = max(count, groups) + lanes
    rows = scope.size(values) // max(k, 1)
    kind = PickEachInTurn if k * count <= _FEW_VISITS else SelectTop
    scope.call(
        kind(Type.of(scope.dtype(input)), Type.of(scope.dtype(indices))),
        items=rows,
        work=rows * (16 * count + 4 * k * k + 256 * k),
        scratch=12 * room,
        input=scope.read(input),
        values=scope.write(values),
        indices=scope.write(indices),
        count=count,
        k=k,
        groups=groups,
        room=room,
    )
