"""StableHLO's padding and windowed reduction, and the two TFLite operators that are parts of it."""

from collections.abc import Sequence
from math import prod

import numpy as np
from numpy.lib.stride_tricks import as_strided

from interp.errors import InputError, UnsupportedModelError
from interp.graph import Array, DType, Shape, Tensor
from interp.kernels.checks import DATA, NUMBERS, require_rank, single_value
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Effort, Step

COMBINABLE = NUMBERS | {DType.BOOL}

_FUNCTIONS: dict[np.ufunc, str] = {
    np.add: "ADD STABLEHLO_ADD",
    np.multiply: "MUL STABLEHLO_MULTIPLY",
    np.maximum: "MAXIMUM STABLEHLO_MAXIMUM",
    np.minimum: "MINIMUM STABLEHLO_MINIMUM",
    np.logical_and: "ALL LOGICAL_AND STABLEHLO_AND",
    np.logical_or: "ANY LOGICAL_OR STABLEHLO_OR",
}


def _function(name: str) -> np.ufunc:
    for function, names in _FUNCTIONS.items():
        if name in names.split():
            return function
    raise UnsupportedModelError(f"elements cannot be combined by {name!r}")


def body_function(setup: Setup, option: str) -> np.ufunc | None:
    """The one operation in the subgraph that `option` names; None if that has no nodes."""
    nodes = setup.model.subgraphs[setup.option(option)].nodes
    if len(nodes) > 1:
        raise UnsupportedModelError(f"its body has {len(nodes)} nodes, but may have only one")
    return _function(nodes[0].op) if nodes else None


def _per_axis(name: str, values: Sequence[int], rank: int, least: int | None = 1) -> None:
    if len(values) != rank or (least is not None and min(values, default=least) < least):
        bound = "" if least is None else f" of at least {least}"
        raise InputError(f"{name} is {list(values)}, but needs {rank} values{bound}")


class Spread(Step):
    """Spaces elements `steps` apart, then pads each end, or crops it if the amount is negative."""

    before: Shape
    after: Shape
    steps: Shape

    def shape(self, input: Array, fill: Array) -> Shape:
        single_value("the padding value", fill)
        _per_axis("the dilation", self.steps, input.ndim)
        _per_axis("the low padding", self.before, input.ndim, None)
        _per_axis("the high padding", self.after, input.ndim, None)
        axes = zip(input.shape, self.before, self.after, self.steps, strict=True)
        return tuple(max(max((n - 1) * step + 1, 0) + low + high, 0) for n, low, high, step in axes)

    def run(self, input: Array, fill: Array) -> Array:
        output = np.full(self.shape(input, fill), fill.reshape(()))
        source, target = [], []
        for n, size, low, step in zip(
            input.shape, output.shape, self.before, self.steps, strict=True
        ):
            first, stop = max(-(low // step), 0), min(-((low - size) // step), n)
            if stop <= first:
                return output
            source.append(slice(first, stop))
            target.append(slice(low + first * step, low + (stop - 1) * step + 1, min(step, size)))
        output[tuple(target)] = input[tuple(source)]
        return output


@operator(
    "STABLEHLO_PAD",
    Operand("input", DATA, like_output=True),
    Operand("padding_value", DATA, like_output=True),
)
def stablehlo_pad(setup: Setup, input: Tensor, fill: Tensor) -> Step:
    steps = tuple(gap + 1 for gap in setup.option("interior_padding", ()))
    return Spread(
        setup.option("edge_padding_low", ()), setup.option("edge_padding_high", ()), steps
    )


@operator(
    "DILATE",
    Operand("input", DATA, like_output=True),
    Operand("dilations", {DType.INT32}, decides_shape=True),
    Operand("padding_value", DATA, like_output=True),
)
class Dilate(Step):
    def _spread(self, input: Array, dilations: Array) -> Spread:
        return Spread((0,) * input.ndim, (0,) * input.ndim, tuple(dilations.tolist()))

    def shape(self, input: Array, dilations: Array, fill: Array) -> Shape:
        require_rank("dilations", dilations, 1)
        return self._spread(input, dilations).shape(input, fill)

    def run(self, input: Array, dilations: Array, fill: Array) -> Array:
        return self._spread(input, dilations).run(input, fill)


class ReduceWindow(Step):
    """Combines each window of the input, which is first spread with the initial value."""

    function: np.ufunc
    window: Shape
    strides: Shape
    dilations: Shape
    spread: Spread

    def shape(self, input: Array, initial: Array, *_: Array) -> Shape:
        _per_axis("the window", self.window, input.ndim)
        _per_axis("the window's strides", self.strides, input.ndim)
        _per_axis("the window's dilations", self.dilations, input.ndim)
        padded = self.spread.shape(input, initial)
        axes = zip(padded, self.window, self.strides, self.dilations, strict=True)
        return tuple(max((n - (size - 1) * gap - 1) // step + 1, 0) for n, size, step, gap in axes)

    def effort(self, input: Array, initial: Array, *_: Array) -> Effort:
        visits = prod(self.shape(input, initial)) * prod(self.window)
        padded = prod(self.spread.shape(input, initial)) * input.itemsize
        return Effort(work=40 * visits + padded, scratch=padded)

    def run(self, input: Array, initial: Array, *_: Array) -> Array:
        shape = self.shape(input, initial)
        if 0 in shape:
            return np.empty(shape, input.dtype)
        padded, sizes = self.spread.run(input, initial), self.window + shape
        steps = zip(sizes, padded.strides * 2, self.dilations + self.strides, strict=True)
        # An axis of one element may have any stride in the file, however large.
        strides = [unit * step if size > 1 else 0 for size, unit, step in steps]
        windows = as_strided(padded, sizes, strides, writeable=False)
        combined = self.function.reduce(windows, axis=tuple(range(input.ndim)))
        return np.asarray(self.function(combined, initial.reshape(()))).astype(input.dtype)


_REDUCED = [Operand(name, COMBINABLE, like_output=True) for name in ("input", "init_value")]


@operator("STABLEHLO_REDUCE_WINDOW", *_REDUCED)
def stablehlo_reduce_window(setup: Setup, input: Tensor, initial: Tensor) -> Step:
    function = body_function(setup, "body_subgraph_index")
    if function is None:
        raise UnsupportedModelError("its body has no nodes, but needs one")
    window = setup.option("window_dimensions", ())
    strides, dilations, base = (
        setup.option(name, ()) or (1,) * len(window)
        for name in ("window_strides", "window_dilations", "base_dilations")
    )
    padding = setup.option("padding", ()) or (0, 0) * len(window)
    return ReduceWindow(
        function, window, strides, dilations, Spread(padding[::2], padding[1::2], base)
    )


@operator(
    "REDUCE_WINDOW",
    *_REDUCED,
    *(Operand(f"window_{name}", {DType.INT64}) for name in ("shape", "strides", "dilations")),
)
def reduce_window(setup: Setup, input: Tensor, initial: Tensor, *geometry: Tensor) -> Step:
    if not all(tensor.is_constant for tensor in geometry):
        raise UnsupportedModelError("the window's shape, strides and dilations must be constants")
    window, strides, dilations = (tuple(tensor.value.ravel().tolist()) for tensor in geometry)
    unpadded = Spread((0,) * len(window), (0,) * len(window), (1,) * len(window))
    function = _function(setup.option("reduce_function", "UNSUPPORTED"))
    return ReduceWindow(function, window, strides, dilations, unpadded)
