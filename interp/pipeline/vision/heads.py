"""Recognises which kind of detector or segmenter a model is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from interp.formats.tflite.ultralytics import read_yolo_export
from interp.graph import Array, Node, Shape, Subgraph
from interp.graph.interface import Interface
from interp.limits import Limits
from interp.pipeline.labels import miscounted
from interp.pipeline.vision.class_maps import ClassMapHead
from interp.pipeline.vision.framing import Fit, Framing, Size
from interp.pipeline.vision.scenes import Scene
from interp.pipeline.vision.ssd import SsdHead
from interp.pipeline.vision.yolo import YoloHead

_CHANNELS = (1, 3, 4)
# What these give still means what they were given.
_KEEP_MEANING = frozenset(
    """
    CAST DEQUANTIZE EXPAND_DIMS QUANTIZE RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SQUEEZE
    TRANSPOSE
    """.split()  # noqa: SIM905
)


class SceneReader:
    """`content` is the model's file, which may have a description packed in it."""

    def __init__(
        self, graph: Subgraph, interface: Interface, content: bytes, limits: Limits
    ) -> None:

        shapes = {name: graph.tensors[index].shape for name, index in interface.inputs.items()}
        self._picture = next((name for name, shape in shapes.items() if _size(shape)), None)
        export = read_yolo_export(content, limits) if self._picture else None
        self.packed_names: Sequence[str] = export.names if export else ()
        origins = output_origins(graph, interface.outputs)
        head = SsdHead.find(origins)
        self._heads: list[SsdHead | YoloHead | ClassMapHead] = [head] if head else []
        self.fit = Fit.STRETCH
        if head or self._picture is None or not (size := _size(shapes[self._picture])):
            return
        outputs = {name: graph.tensors[index].shape for name, index in interface.outputs.items()}
        if yolo := YoloHead.find(outputs, size, export):
            self._heads, self.fit = [yolo], Fit.LETTERBOX
        elif export:
            self.fit = Fit.CROP if export.task == "classify" else Fit.LETTERBOX
        else:
            planar = shapes[self._picture][-1] not in _CHANNELS
            self._heads = [ClassMapHead((n,), node.op, planar) for n, (node, _) in origins.items()]

    def check_labels(self, names: Sequence[str]) -> None:
        """Those of another detector would give every object a wrong name."""
        for head in self._heads:
            count = len(head.aligned(names) if isinstance(head, SsdHead) else names)
            if not isinstance(head, ClassMapHead) and head.classes not in (0, count):
                raise miscounted(names, f"the detector has {head.classes} classes")

    def read(
        self,
        inputs: Mapping[str, Array],
        framings: Mapping[str, Framing],
        outputs: Mapping[str, Array],
        names: Sequence[str],
        threshold: float | None,
    ) -> Scene | None:
        """What the real values of the outputs show. `framings` are of the inputs' pictures."""
        size = _size(inputs[self._picture].shape) if self._picture else None
        framing = framings.get(self._picture or "") or Framing(size or (1, 1), size or (1, 1))
        scenes = (head.read(outputs, framing, names, threshold) for head in self._heads)
        return next(filter(None, scenes), None)


def _size(shape: Shape) -> Size | None:
    """The width and height, if the shape is a picture's."""
    if len(shape) == 4 and shape[3] in _CHANNELS and 0 not in shape:
        return shape[2], shape[1]
    if len(shape) == 4 and shape[1] in _CHANNELS and 0 not in shape:
        return shape[3], shape[2]
    return None


def output_origins(graph: Subgraph, outputs: Mapping[str, int]) -> dict[str, tuple[Node, int]]:
    """For each output, the node that gave it its meaning, and which result of that node it is."""
    made: dict[int, tuple[Node, int]] = {}
    for node in graph.nodes:
        passed_on = node.op in _KEEP_MEANING and node.inputs and made.get(node.inputs[0])
        made |= {index: passed_on or (node, k) for k, index in enumerate(node.outputs)}
    return {name: made[index] for name, index in outputs.items() if index in made}
