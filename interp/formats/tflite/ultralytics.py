"""The description that Ultralytics packs into the YOLO models that it exports."""

import ast
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from interp.errors import BrokenModelError
from interp.formats.tflite.metadata import read_packed_file
from interp.limits import Limits

# The older exporters write a Python dict.
_PARSERS: dict[str, Callable[[str], Any]] = {
    "metadata.json": json.loads,
    "temp_meta.txt": ast.literal_eval,
    "meta.txt": ast.literal_eval,
}
_LONGEST = 2**20  # Parsing takes far more memory than the text.


@dataclass(frozen=True)
class YoloExport:
    task: str  # "detect", "segment", "pose", "obb" or "classify".
    names: tuple[str, ...]


def read_yolo_export(content: bytes, limits: Limits) -> YoloExport | None:
    """None if the model has no such description. Other tools use these file names too."""
    for name, parse in _PARSERS.items():
        try:
            packed = read_packed_file(content, name, limits)
            description = parse(packed[:_LONGEST].decode())
        except (BrokenModelError, MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
            continue
        if isinstance(description, dict) and description.keys() >= {"names", "stride"}:
            return YoloExport(str(description.get("task", "detect")), _listed(description["names"]))
    return None


def _listed(names: Any) -> tuple[str, ...]:
    if isinstance(names, dict):
        by_number = {str(number): name for number, name in names.items()}
        names = [by_number.get(str(number), "") for number in range(len(names))]
    return tuple(map(str, names)) if isinstance(names, list | tuple) else ()
