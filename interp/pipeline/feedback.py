"""State that a model hands out as an output, and takes back as an input."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from interp.errors import InputError
from interp.graph import Array, DType
from interp.pipeline.feeding import Feeder
from interp.pipeline.input_values import Remarks, convert, dequantised
from interp.pipeline.shape_fitting import one_sample
from interp.pipeline.slots import Kind, Preparation, Samples


class Feedback:
    """`pairs` has the name of the input that each output is fed to."""

    def __init__(self, feeder: Feeder, pairs: Mapping[str, str]) -> None:
        interface, tensors = feeder.interface, feeder.subgraph.tensors
        known = {tensors[i].name: name for name, i in interface.outputs.items()}
        known |= {name: name for name in interface.outputs}
        self._feeder = feeder
        self.sources: dict[str, str] = {}  # The output for each fed input.
        self._latest: dict[str, Array] = {}
        for output, name in pairs.items():
            if output not in known:
                raise InputError(
                    f"the model has no output {output!r}; its outputs are "
                    f"{list(interface.outputs)}, and --feed takes OUTPUT=INPUT"
                )
            if (name := interface.input_named(name)) in self.sources:
                raise InputError(f"--feed gives input {name!r} two outputs")
            self.sources[name] = known[output]

    def forget(self) -> None:
        self._latest = {}

    def filled(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """A fed input has the last output; at first, what it was given or else zeros."""
        missing = (name for name in self.sources if name not in inputs and name not in self._latest)
        return {name: self._zeros(name) for name in missing} | dict(inputs) | self._latest

    def _zeros(self, name: str) -> Array:
        slot = self._feeder.slots[name]
        slot.check_size(slot.tensor.shape)
        if slot.tensor.dtype is DType.STRING:
            return np.full(slot.tensor.shape, b"", object)
        return self._stored(name, np.zeros(slot.tensor.shape))

    def _stored(self, name: str, real: Array) -> Array:
        slot = replace(self._feeder.slots[name], preparation=Preparation())
        return convert(real, Samples(Kind.TENSOR, 1, iter(())), slot, Remarks())[0]

    def remember(self, outputs: Mapping[str, Array]) -> None:
        latest, feeder = {}, self._feeder
        for name, output in self.sources.items():
            slot, values = feeder.slots[name], outputs[output]
            if (shape := one_sample(values.shape, slot)) is None:
                raise slot.misfit(f"{list(values.shape)} from output {output!r}", "check --feed")
            tensor = feeder.subgraph.tensors[feeder.interface.outputs[output]]
            latest[name] = self._stored(name, dequantised(values, tensor).reshape(shape))
        self._latest = latest
