"""The gated delta rule. The columns of a head's memory never meet, so each strip runs alone."""

from interp.frozen import frozen
from interp.jit.emit import F32, Code, Microkernel, Variable
from interp.jit.emit.float_functions import exp
from interp.jit.scope import Scope, lowering
from interp.kernels.recurrent.gated_delta import GatedDeltaRule
from interp.plan.nodes import PlanNode

_VECTORS = 4  # In a strip.


@frozen
class DeltaStrips(Microkernel):
    """Each item is a strip of one head's memory, through all the tokens."""

    def emit(self, code: Code) -> None:
        lanes, depth, width = code.target.lanes, code.integer("depth"), code.integer("width")
        tokens, strips = code.integer("tokens"), code.integer("strips")
        starts, zeros = range(0, _VECTORS * lanes, lanes), code.constant(F32.vector(lanes), 0)
        for item in code.items():
            head, first = item // strips, item % strips * (_VECTORS * lanes)
            memory = code.pointer("memory", F32) + head * depth * width + first
            for token in code.range(tokens):
                now = head * tokens + token
                shared = (head // code.integer("sharing") * tokens + token) * depth
                key, query = (code.pointer(name, F32) + shared for name in ("keys", "queries"))
                decay = exp(code.pointer("log_decays", F32)[now].splat(lanes))
                recalled, answer = ([Variable(zeros) for _ in starts] for _ in range(2))
                for row in code.range(depth):
                    for total, start in zip(recalled, starts, strict=True):
                        held = (memory + row * width + start).load(lanes)
                        total.value = held.multiply_add(key[row], total.value)
                value, rate = code.pointer("values", F32) + now * width, code.pointer("rates", F32)
                corrections = [
                    ((value + first + start).load(lanes) - total.value * decay) * rate[now]
                    for total, start in zip(recalled, starts, strict=True)
                ]
                for row in code.range(depth):
                    faded = [(memory + row * width + start).load(lanes) * decay for start in starts]
                    pairs = zip(corrections, faded, strict=True)
                    learnt = [correction.multiply_add(key[row], old) for correction, old in pairs]
                    for total, new in zip(answer, learnt, strict=True):
                        total.value = new.multiply_add(query[row], total.value)
                    memory.store_rows([row * width], [learnt], width - first)
                output = code.pointer("output", F32) + now * width + first
                output.store_rows([0], [[total.value for total in answer]], width - first)


@lowering(GatedDeltaRule)
def gated_delta_rule(scope: Scope, node: PlanNode, step: GatedDeltaRule) -> None:
    (*read, memory), (output, learnt) = node.inputs, node.outputs
    (batch, heads, tokens, width), (_, groups, _, depth) = scope.shape(output), scope.shape(read[1])
    names = "queries", "keys", "values", "rates", "log_decays"
    strips = -(-width // (_VECTORS * scope.target.lanes))
    scope.call(
        DeltaStrips(),
        dict(zip(names, map(scope.read, read), strict=True)),
        items=batch * heads * strips,
        work=4 * scope.size(output) * depth,
        memory=scope.overwrite(node, memory, learnt),
        output=scope.write(output),
        depth=depth,
        width=width,
        tokens=tokens,
        strips=strips,
        sharing=heads // groups,
    )
