"""Prints and draws what detectors and segmenters found."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from interp.cli.output import note
from interp.cli.terminal_tables import table_lines
from interp.errors import InputError
from interp.formats.files import atomic_write
from interp.pipeline import Failure, Prediction
from interp.pipeline.vision.scenes import Scene

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}

draw_option: Callable[[Any], Any] = click.option(
    "--draw",
    metavar="OUT.png",
    help="Draw the objects or regions on the picture. For many pictures, name a folder.",
)


def scene_lines(scene: Scene) -> list[str]:
    lines = [line for table in scene.tables() for line in table_lines(*table)]
    return lines or ["no object; --threshold sets the least score"]


def scene_json(scene: Scene | None) -> dict[str, object]:
    if scene is None:
        return {}
    entry: dict[str, object] = {"size": scene.size}
    if scene.detections is not None:
        entry["detections"] = [
            {"index": found.index, "label": found.label, "score": found.score, "box": found.box}
            for found in scene.detections
        ]
    return entry if scene.regions is None else entry | {"regions": scene.regions}


class Drawings:
    """One picture goes to the file that was named. Many go into a folder, under their own names."""

    def __init__(self, target: str, sources: Sequence[Any]) -> None:
        self._target = Path(target)
        self._is_folder = self._target.is_dir() or not self._target.suffix
        self._taken: set[str] = set()
        if not self._is_folder and self._target.suffix.lower() not in _FORMATS:
            raise click.BadParameter("name a .png, a .jpg or a folder", param_hint="--draw")
        place = self._target.resolve()
        for source in (Path(s).resolve() for s in sources if isinstance(s, str)):
            if source.is_relative_to(place) or place.is_relative_to(source):
                raise click.BadParameter(
                    "it could overwrite an input; name a place apart from the pictures",
                    param_hint="--draw",
                )

    def add(self, result: Prediction | Failure) -> None:
        if isinstance(result, Failure):
            return
        if result.scene is None:
            raise InputError("--draw needs a detector or a segmenter, and this model is neither")
        picture = result.scene.draw()
        path = self._path(result)
        with atomic_write(path) as file:
            picture.save(file, _FORMATS[path.suffix.lower()], quality=90)
        if not self._is_folder:
            note(f"drew {path}")

    def _path(self, result: Prediction) -> Path:
        if not self._is_folder and not self._taken and result.progress == 1:
            return self._target
        stem = Path(result.source).stem[:100] or "picture"
        stem += "" if result.sample is None else f"-{result.sample}"
        name, copies = stem, 1
        while name.casefold() in self._taken:
            name = f"{stem}-{(copies := copies + 1)}"
        self._taken.add(name.casefold())
        if not self._is_folder:
            return self._target.with_stem(f"{self._target.stem}-{name}")
        os.makedirs(self._target, exist_ok=True)
        return self._target / f"{name}.png"
