"""Writes the JSON Schemas of the commands' reports from the classes that they print.

python -m tools.generate_report_schemas
"""

import json
import types
import typing
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from interp.analysis.benchmark import Benchmark
from interp.analysis.changes.diffing import ModelDiff
from interp.analysis.evaluation.scoreboard import Evaluation
from interp.analysis.findings import Comparison
from interp.analysis.inspection import Inspection
from interp.analysis.quantization_noise import QuantizationReport

FOLDER = Path(__file__).resolve().parents[1] / "schema"
REPORTS: dict[str, tuple[type, str]] = {
    "bench": (Benchmark, "interp bench --json"),
    "compare": (Comparison, "interp compare --json, against a runtime or a dump"),
    "compare-quantized": (QuantizationReport, "interp compare --json, against another model"),
    "diff": (ModelDiff, "interp diff --json"),
    "evaluate": (Evaluation, "interp evaluate --json"),
    "inspect": (Inspection, "interp inspect --json"),
}

Schema = dict[str, Any]

_PLAIN = {int: "integer", str: "string", bool: "boolean", type(None): "null"}
_REAL = {"anyOf": [{"type": "number"}, {"enum": ["NaN", "Infinity", "-Infinity"]}]}


def _describe(kind: Any, definitions: dict[str, Schema]) -> Schema:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Literal:
        return {"enum": list(arguments)}
    parts = [_describe(part, definitions) for part in arguments if part is not ...]
    if origin in (types.UnionType, typing.Union):
        return {"anyOf": parts}
    if origin is dict:
        return {"type": "object", "additionalProperties": parts[1]}
    if origin is tuple and ... in arguments:
        return {"type": "array", "items": parts[0]}
    if origin is tuple:
        return {"type": "array", "prefixItems": parts, "minItems": len(parts), "items": False}
    if kind in _PLAIN:
        return {"type": _PLAIN[kind]}
    name = "real" if kind is float else kind.__name__
    definitions[name] = _record(kind, definitions) if is_dataclass(kind) else _REAL
    return {"$ref": f"#/$defs/{name}"}


def _record(kind: Any, definitions: dict[str, Schema]) -> Schema:
    hints = typing.get_type_hints(kind)
    properties = {field.name: _describe(hints[field.name], definitions) for field in fields(kind)}
    return {"type": "object", "required": list(properties), "properties": properties}


def schema_text(name: str) -> str:
    kind, title = REPORTS[name]
    definitions: dict[str, Schema] = {}
    header = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": title}
    return _format(header | _record(kind, definitions) | {"$defs": definitions}) + "\n"


def _format(value: Any, indent: str = "") -> str:
    """JSON with a line for each property."""
    if not isinstance(value, dict) or '"type": "object", "required"' not in json.dumps(value):
        return json.dumps(value)
    inner = indent + "  "

    def entry(key: str, item: Any) -> str:
        if key != "properties":
            return f'{inner}"{key}": {_format(item, inner)}'
        lines = ",\n".join(f'{inner}  "{name}": {json.dumps(part)}' for name, part in item.items())
        return f'{inner}"{key}": {{\n{lines}\n{inner}}}'

    return "{\n" + ",\n".join(entry(*item) for item in value.items()) + f"\n{indent}}}"


if __name__ == "__main__":
    for report in REPORTS:
        (FOLDER / f"{report}.schema.json").write_text(schema_text(report))
