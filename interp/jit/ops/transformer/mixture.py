"""A mixture of experts, from the weights as they are stored.

An item is one output channel for all the tokens, so each weight comes from memory at most once,
and those of experts that nobody visits never do.
"""

from __future__ import annotations

import operator

from interp.graph import DType
from interp.jit.emit import F32, I8, I32, Code, Microkernel, Pointer, Value, Variable
from interp.jit.emit.rows import fold, load_narrow
from interp.jit.native.buffers import Address
from interp.jit.native.schedule import Argument
from interp.jit.ops.elementwise.vector_functions import VECTOR_FUNCTIONS
from interp.jit.ops.movement.indexed import checked
from interp.jit.scope import NotCompiled, Scope, lowering
from interp.kernels.transformer.experts import MixtureOfExperts
from interp.plan.nodes import PlanNode


def _dot(bits: int, matrix: str, row: Value, input: Pointer, depth: Value) -> Value:
    """One row of the weights called `matrix`, times `depth` inputs."""
    code, lanes = row.code, 4 * row.code.target.lanes
    blocks, total = code.integer(f"{matrix}_blocks"), Variable(code.constant(F32, 0))
    size = depth // blocks

    def block_sum(first: Value) -> Value:
        def terms(at: Value) -> Value:
            place = row * depth + first + at
            if bits == 32:
                weights = (code.pointer(matrix, F32) + place).load(lanes)
            else:
                weights = load_narrow(code.pointer(matrix, I8), place, bits, lanes).to(F32)
            return weights * (input + first + at).load(lanes)

        return fold(size, code.constant(F32.vector(lanes), 0), operator.add, terms)

    for block in code.range(blocks):
        scale = 1.0 if bits == 32 else code.pointer(f"{matrix}_scales", F32)[row * blocks + block]
        total.value += block_sum(block * size) * scale
    return total.value


def _expert(visit: Value) -> Value:
    return checked(visit.code.pointer("chosen", I32)[visit], visit.code.integer("experts"))


class ExpertsUp(Microkernel):
    bits: int
    activation: str

    def emit(self, code: Code) -> None:
        width, functions = code.integer("width"), VECTOR_FUNCTIONS["f"]
        for channel in code.items():
            for visit in code.range(code.integer("tokens") * code.integer("active")):
                row = channel * code.integer("experts") + _expert(visit)
                token = code.pointer("input", F32) + visit // code.integer("active") * width
                gate, up = (_dot(self.bits, name, row, token, width) for name in ("gate", "up"))
                if self.activation == "silu":
                    gate *= functions["logistic"](gate)
                else:
                    gate = functions[self.activation](gate)
                code.pointer("hidden", F32)[visit * code.integer("depth") + channel] = gate * up


class ExpertsDown(Microkernel):
    bits: int

    def emit(self, code: Code) -> None:
        depth, active = code.integer("depth"), code.integer("active")
        for channel in code.items():
            for token in code.range(code.integer("tokens")):
                total = Variable(code.constant(F32, 0))
                for visit in code.range(token * active, (token + 1) * active):
                    expert, hidden = _expert(visit), code.pointer("hidden", F32) + visit * depth
                    share = (
                        code.pointer("shares", F32)[visit] * code.pointer("factors", F32)[expert]
                    )
                    row = channel * code.integer("experts") + expert
                    total.value += share * _dot(self.bits, "down", row, hidden, depth)
                code.pointer("output", F32)[token * code.integer("width") + channel] = total.value


@lowering(MixtureOfExperts)
def mixture_of_experts(scope: Scope, node: PlanNode, step: MixtureOfExperts) -> None:
    (input, shares, chosen, *_, factors), (depth, experts, width) = node.inputs, step.gate.shape
    tokens, bits = scope.size(input) // width, step.gate.dtype.bits
    arguments: dict[str, Argument] = {}
    for name, matrices in (("gate", step.gate), ("up", step.up), ("down", step.down)):
        outputs, _, inputs = matrices.shape
        blocks = matrices.scales.size // (outputs * experts) if matrices.scales else 1
        if matrices.dtype is DType.INT4 and inputs // blocks % 2:
            raise NotCompiled("its blocks of weights are not whole bytes")
        arguments |= {name: scope.stored(matrices.weights), f"{name}_blocks": blocks}
        if matrices.scales:
            arguments[f"{name}_scales"] = scope.stored(matrices.scales)
    arguments |= {
        "input": scope.read(input),
        "shares": scope.read(shares),
        "chosen": scope.read(chosen),
        "factors": scope.read(factors),
        "hidden": Address.temporary(4 * tokens * step.active * depth),
        "output": scope.write(node.outputs[0]),
        "tokens": tokens,
        "active": step.active,
        "experts": experts,
        "width": width,
        "depth": depth,
    }
    work, explain = 8 * tokens * step.active * width * depth, scope.on_numpy(node)
    scope.call(
        ExpertsUp(bits, step.activation), arguments, items=depth, work=work, on_signal=explain
    )
    scope.call(ExpertsDown(bits), arguments, items=width, work=work // 2, on_signal=explain)
