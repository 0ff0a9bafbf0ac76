"""What a detector or a segmenter found in one picture."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import starmap
from typing import Any

import numpy as np

from interp.errors import InputError
from interp.graph import Array
from interp.pipeline.reprs import html_picture, html_table, short, some
from interp.pipeline.vision.drawing import Sketch
from interp.pipeline.vision.framing import Framing

NO_CLASS = -1
_MOST_NAMED = 5


@dataclass(frozen=True)
class Detection:
    index: int
    label: str | None
    score: float
    box: tuple[float, float, float, float]
    """Left, top, right and bottom, in the picture's own pixels."""

    mask: Array | None = field(default=None, compare=False, repr=False)
    """Where the object is: booleans that cover the picture, at the model's resolution."""


@dataclass(frozen=True)
class Region:
    """All the pixels of one class."""

    index: int
    label: str | None
    share: float
    """Of the picture, from 0 to 1."""


@dataclass(frozen=True, eq=False, repr=False)
class Scene:
    framing: Framing
    outputs: tuple[str, ...]
    """The model's outputs that it was read from."""

    names: Sequence[str]
    """The labels, by the model's class numbers."""

    detections: list[Detection] | None = None
    """Best first. None if the model is not a detector."""

    regions: list[Region] | None = None
    """Largest first. None if the model is not a segmenter."""

    class_map: Array | None = None
    """Class numbers that cover the picture, at the model's resolution; -1 between objects."""

    @property
    def size(self) -> tuple[int, int]:
        """The picture's width and height. (1, 1) if the model was not given a picture."""
        return self.framing.picture

    @property
    def gist(self) -> str:
        parts = [f"{short(title_of(each))} {each.score:.2f}" for each in self.detections or ()]
        parts = parts or [
            f"{short(title_of(each))} {each.share:.1%}" for each in self.regions or ()
        ]
        return some(parts, _MOST_NAMED) or "no object"

    def __repr__(self) -> str:
        return f"<Scene {self.gist}>"

    def tables(self) -> Iterator[tuple[list[str], list[list[str]]]]:
        """The titles and rows of the objects, and of the regions, if there are any."""
        digits = 3 if self.size == (1, 1) else 0
        if self.detections:
            rows = [
                [title_of(found), f"{found.score:.2f}", *(f"{x:.{digits}f}" for x in found.box)]
                for found in self.detections
            ]
            yield ["object", ">score", ">left", ">top", ">right", ">bottom"], rows
        if self.regions:
            yield ["region", ">share"], [[title_of(r), f"{r.share:.1%}"] for r in self.regions]

    def html(self) -> str:
        tables = "".join(starmap(html_table, self.tables())) or "<p>no object</p>"
        with suppress(InputError):  # The picture may be gone by now.
            return html_picture(self.draw()) + tables
        return tables

    _repr_html_ = html

    def draw(self) -> Any:
        """The original, upright, with the regions tinted and the objects boxed: a PIL image."""
        if self.framing.original is None:
            raise InputError("there is nothing to draw on, since the model was not given a picture")
        sketch = Sketch(self.framing.original())
        tinted = [region for region in self.regions or () if not self._is_backdrop(region)]
        for region in tinted:
            sketch.tint(np.asarray(self.class_map == region.index), region.index)
        for found in reversed(self.detections or ()):
            sketch.box(found.box, found.index)
        for found in self.detections or ():
            sketch.caption(title_of(found), f"{found.score:.2f}", found.box[:2], found.index)
        for region in tinted if self.detections is None else ():
            sketch.caption(title_of(region), f"{region.share:.1%}", (0, 0), region.index)
        return sketch.picture

    def _is_backdrop(self, region: Region) -> bool:
        if region.label is None:
            return region.index == 0 and self.detections is None
        return is_background(region.label)


def name_of(names: Sequence[str], index: int) -> str | None:
    return (names[index] or None) if 0 <= index < len(names) else None


def title_of(found: Any) -> str:
    """Of anything that has a class's `label` and `index`."""
    return found.label or f"class {found.index}"


def is_background(name: str) -> bool:
    return name.strip("_ ").casefold() in ("background", "bg", "???", "unlabeled", "unlabelled")


def detections_of(
    boxes: Array,
    classes: Array,
    scores: Array,
    names: Sequence[str],
    masks: Sequence[Array] = (),
) -> list[Detection]:
    numbers = [round(number) for number in classes.tolist()]
    found = (
        Detection(number, name_of(names, number), score, tuple(box), masks[k] if masks else None)
        for k, (box, number, score) in enumerate(
            zip(boxes.tolist(), numbers, scores.tolist(), strict=True)
        )
    )
    return sorted(found, key=lambda detection: -detection.score)


def regions_of(class_map: Array, names: Sequence[str]) -> list[Region]:
    numbers, counts = np.unique(class_map[class_map != NO_CLASS], return_counts=True)
    regions = (
        Region(number, name_of(names, number), count / class_map.size)
        for number, count in zip(numbers.tolist(), counts.tolist(), strict=True)
    )
    return sorted(regions, key=lambda region: -region.share)
