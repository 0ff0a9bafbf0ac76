"""Makes a model's outputs readable: dequantised, calibrated, named and ranked."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from interp.errors import BrokenModelError, InputError
from interp.formats.tflite.metadata import TensorMetadata
from interp.graph import Array
from interp.pipeline.calibration import Calibration
from interp.pipeline.feeding import Feeder, Sample
from interp.pipeline.input_values import dequantised
from interp.pipeline.labels import label_lines, read_labels
from interp.pipeline.predictions import Labels, Output, assign_labels, describe_output
from interp.pipeline.vision.scenes import Scene

GivenLabels = str | os.PathLike[str] | Sequence[str] | None


class OutputReader:
    def __init__(
        self,
        feeder: Feeder,
        labels: GivenLabels,
        locale: str | None,
        top: int | None,
        threshold: float | None,
    ) -> None:
        self._feeder, self._top, self._threshold = feeder, top, threshold
        outputs = feeder.interface.outputs
        self._tensors = {name: feeder.subgraph.tensors[i] for name, i in outputs.items()}
        self._metadata = {n: feeder.metadata.get(i, TensorMetadata()) for n, i in outputs.items()}
        self._numbered = [name for name in outputs if self._holds_class_numbers(name)]
        if isinstance(labels, str | os.PathLike):
            # Only where every output has scores do the shapes tell how many classes there are.
            tensors = () if self._numbered else self._tensors.values()
            labels = read_labels(labels, {tensor.shape[-1] for tensor in tensors if tensor.shape})
        if labels:
            feeder.scenes.check_labels(labels)
        self._given_labels = labels
        self._labels = self._packed_labels(locale) if labels is None else None
        self._calibrations = {
            name: Calibration(described.calibration, feeder.unpack(described.calibration.file))
            for name, described in self._metadata.items()
            if described.calibration and not feeder.preparation.raw
        }
        self.notes = [
            f"{name}: calibrated as the model's metadata says" for name in self._calibrations
        ]

    def _packed_labels(self, locale: str | None) -> dict[str, Labels]:
        known = sorted({key for each in self._metadata.values() for key in each.translations})
        if locale and not _translation(dict.fromkeys(known, locale), locale):
            raise InputError(f"the model has no labels for the locale {locale!r}, only for {known}")
        if names := self._feeder.scenes.packed_names:
            return dict.fromkeys(self._tensors, Labels(names))
        labels = {}
        for name, described in self._metadata.items():
            if (first := described.label_file) is None:
                continue
            shown = _translation(described.translations, locale or "en") or first
            try:
                own, names = (label_lines(self._feeder.unpack(file)) for file in (first, shown))
            except (BrokenModelError, InputError) as error:
                self._feeder.warnings.append(f"{error}, so the classes have no names")
                continue
            names = [new or old for old, new in zip(own, names + own[len(names) :], strict=False)]
            labels[name] = Labels(names, described.labels_are_values, own if shown != first else ())
        return labels

    def _holds_class_numbers(self, name: str) -> bool:
        tensor, nodes = self._tensors[name], self._feeder.subgraph.nodes
        detected = (n.outputs[1:2] for n in nodes if n.op == "TFLite_Detection_PostProcess")
        return (
            self._metadata[name].labels_are_values
            or (tensor.dtype.numpy.kind in "iu" and not tensor.quantization)
            or (self._feeder.interface.outputs[name],) in detected
        )

    def read(
        self, sample: Sample, stored: Mapping[str, Array]
    ) -> tuple[dict[str, Output], Scene | None]:
        real = {name: dequantised(stored[name], tensor) for name, tensor in self._tensors.items()}
        for name, calibration in self._calibrations.items():
            classes = (real[n] for n in self._numbered if real[n].shape == real[name].shape)
            real[name] = calibration.apply(real[name], next(classes, None))
        framings = {name: read.framing for name, read in sample.origins.items() if read.framing}
        packed = (labels.names for labels in (self._labels or {}).values())
        names = self._given_labels or next(packed, ())
        scene = self._feeder.scenes.read(sample.inputs, framings, real, names, self._threshold)
        if self._labels is None and scene:
            self._labels = dict.fromkeys(self._numbered, Labels(scene.names, for_values=True))
        elif self._labels is None:
            self._labels = assign_labels(self._given_labels or (), stored, self._numbered)
        raw = self._feeder.preparation.raw
        outputs = {
            name: describe_output(
                stored[name], real[name], tensor, self._labels.get(name), self._top, raw
            )
            for name, tensor in self._tensors.items()
        }
        return outputs, scene


def _translation(files: Mapping[str, str], locale: str) -> str | None:
    """The file for the locale, or for another region of its language."""
    wanted = locale.lower().replace("_", "-")
    spelled = {key.lower().replace("_", "-"): file for key, file in files.items()}
    alike = (file for key, file in spelled.items() if key.split("-")[0] == wanted.split("-")[0])
    return spelled.get(wanted) or next(alike, None)
