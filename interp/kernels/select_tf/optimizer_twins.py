"""The optimisers' updates. Each takes the variable, its slots, the rates and a gradient."""

from interp.kernels.select_tf.resource_twins import assign, read
from interp.kernels.select_tf.twin_graph import Symbol, TwinGraph, twin


def _root(x: Symbol) -> Symbol:
    return x.graph.op("SQRT", x)


def _average(slot: Symbol, decay: Symbol, value: Symbol) -> Symbol:
    """Move the slot towards `value`, and give what it then holds."""
    return assign(slot, decay * read(slot, value.dtype) + (1 - decay) * value)


def _descend(var: Symbol, change: Symbol) -> list[Symbol]:
    assign(var, read(var, change.dtype) - change)
    return []


twin("ResourceApplyGradientDescent")(lambda g, var, rate, grad: _descend(var, rate * grad))


@twin("ResourceApplyMomentum")
def momentum_step(
    g: TwinGraph,
    var: Symbol,
    accum: Symbol,
    rate: Symbol,
    grad: Symbol,
    momentum: Symbol,
    *,
    use_nesterov: bool = False,
) -> list[Symbol]:
    total = assign(accum, read(accum, grad.dtype) * momentum + grad)
    return _descend(var, rate * (grad + total * momentum if use_nesterov else total))


@twin("ResourceApplyKerasMomentum")
def keras_momentum_step(
    g: TwinGraph,
    var: Symbol,
    accum: Symbol,
    rate: Symbol,
    grad: Symbol,
    momentum: Symbol,
    *,
    use_nesterov: bool = False,
) -> list[Symbol]:
    velocity = assign(accum, read(accum, grad.dtype) * momentum - rate * grad)
    return _descend(var, rate * grad - velocity * momentum if use_nesterov else -1 * velocity)


@twin("ResourceApplyAdagradV2")
def adagrad_step(
    g: TwinGraph,
    var: Symbol,
    accum: Symbol,
    rate: Symbol,
    epsilon: Symbol | float,
    grad: Symbol,
    *,
    update_slots: bool = True,
) -> list[Symbol]:
    total = read(accum, grad.dtype)
    total = assign(accum, total + grad * grad) if update_slots else total
    return _descend(var, rate * grad / (_root(total) + epsilon))


twin("ResourceApplyAdagrad")(
    lambda g, var, accum, rate, grad, *, update_slots=True: adagrad_step(
        g, var, accum, rate, 0.0, grad, update_slots=update_slots
    )
)


@twin("ResourceApplyAdadelta")
def adadelta_step(
    g: TwinGraph,
    var: Symbol,
    accum: Symbol,
    accum_update: Symbol,
    rate: Symbol,
    rho: Symbol,
    epsilon: Symbol,
    grad: Symbol,
) -> list[Symbol]:
    power = _average(accum, rho, grad * grad)
    update = _root(read(accum_update, grad.dtype) + epsilon) / _root(power + epsilon) * grad
    _average(accum_update, rho, update * update)
    return _descend(var, rate * update)


@twin("ResourceApplyCenteredRMSProp")
def rms_step(
    g: TwinGraph,
    var: Symbol,
    mg: Symbol | None,
    ms: Symbol,
    mom: Symbol,
    rate: Symbol,
    rho: Symbol,
    momentum: Symbol,
    epsilon: Symbol,
    grad: Symbol,
) -> list[Symbol]:
    power = _average(ms, rho, grad * grad)
    if mg:
        power -= g.op("SQUARE", _average(mg, rho, grad))
    velocity = read(mom, grad.dtype) * momentum + rate * grad / _root(power + epsilon)
    return _descend(var, assign(mom, velocity))


twin("ResourceApplyRMSProp")(
    lambda g, var, ms, mom, rate, rho, momentum, epsilon, grad: rms_step(
        g, var, None, ms, mom, rate, rho, momentum, epsilon, grad
    )
)


def _adam_step(
    g: TwinGraph,
    var: Symbol,
    m: Symbol,
    v: Symbol,
    vhat: Symbol | None,
    beta1_power: Symbol,
    beta2_power: Symbol,
    rate: Symbol,
    beta1: Symbol,
    beta2: Symbol,
    epsilon: Symbol,
    grad: Symbol,
    nesterov: bool = False,
) -> list[Symbol]:
    first, second = _average(m, beta1, grad), _average(v, beta2, grad * grad)
    if vhat:
        second = assign(vhat, g.op("MAXIMUM", read(vhat, grad.dtype), second))
    direction = beta1 * first + (1 - beta1) * grad if nesterov else first
    corrected = rate * _root(1 - beta2_power) / (1 - beta1_power)
    return _descend(var, corrected * direction / (_root(second) + epsilon))


twin("ResourceApplyAdam")(
    lambda g, var, m, v, p1, p2, rate, b1, b2, epsilon, grad, *, use_nesterov=False: _adam_step(
        g, var, m, v, None, p1, p2, rate, b1, b2, epsilon, grad, use_nesterov
    )
)
twin("ResourceApplyAdamWithAmsgrad")(
    lambda g, var, m, v, vhat, p1, p2, rate, b1, b2, epsilon, grad: _adam_step(
        g, var, m, v, vhat, p1, p2, rate, b1, b2, epsilon, grad
    )
)


@twin("ResourceApplyAdaMax")
def adamax_step(
    g: TwinGraph,
    var: Symbol,
    m: Symbol,
    v: Symbol,
    beta1_power: Symbol,
    rate: Symbol,
    beta1: Symbol,
    beta2: Symbol,
    epsilon: Symbol,
    grad: Symbol,
) -> list[Symbol]:
    peak = assign(v, g.op("MAXIMUM", beta2 * read(v, grad.dtype), g.op("ABS", grad)))
    return _descend(var, rate / (1 - beta1_power) * _average(m, beta1, grad) / (peak + epsilon))
