"""Writes schema/operators.json, the lists of operators in docs/ and the two indexes of modules.

python -m tools.generate_schema
"""

import importlib
import json
import re
import textwrap
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import click

from interp.formats.files import atomic_write
from interp.formats.tflite.flex import PREFIX
from interp.graph import DType
from interp.jit.lowering_index import LOWERING_INDEX, PACKAGE, import_every_lowering
from interp.jit.scope import lowered_steps
from interp.kernels import checks
from interp.kernels.registry import INDEX, OPERATORS, Operand, Operator
from interp.kernels.select_tf.twins import TWINS

ROOT = Path(__file__).resolve().parents[1]
SCHEMA, PAGE = ROOT / "schema" / "operators.json", ROOT / "docs" / "operators.md"
SELECT_TF_PAGE = ROOT / "docs" / "select-tf.md"
MARKER = "<!-- The rest of this page is written by tools/generate_schema.py. -->"

_FLAGS = ("optional", "variadic", "state", "decides_shape")
_TYPE_GROUPS = {
    "any": frozenset(DType),
    "data": checks.DATA,
    "numeric": checks.DATA - {DType.STRING},
    "floats": checks.FLOATS,
    "integers": checks.INTEGERS,
    "complex": checks.COMPLEX,
}


def compiled_operators() -> set[str]:
    """Those that need no NumPy kernel as a model runs, in at least one comparison case."""
    ran: set[str] = set()
    compiled: set[str] = set()
    for case in importlib.import_module("tests.support.cases").all_cases():
        if case.operators <= compiled:
            continue
        interpreter = case.open(backend="jit")
        results: list[Any] = []
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            with interpreter.observe(results.append):
                interpreter.run(*case.steps[0])
            interpreter.run(*case.steps[0])
        left = interpreter.uncompiled_nodes()
        places = {(result.subgraph, result.position) for result in results}
        names = {(s, p): case.model.subgraphs[s].nodes[p].op for s, p in places}
        ran.update(names.values())
        compiled |= {name for place, name in names.items() if place[0] == 0 and place not in left}
    # The others are always worked out before the run.
    return compiled | ({operator.name for operator in _sorted_operators()} - ran)


def _sorted_operators() -> list[Operator]:
    anything = (Operand("operands", variadic=True),)
    twins = {
        PREFIX + name: Operator(PREFIX + name, anything, None, twin.write, custom=True)
        for name, twin in TWINS.items()
    }
    return sorted(
        {**twins, **OPERATORS}.values(), key=lambda operator: (operator.custom, operator.name)
    )


def _describe(operator: Operator, compiled: Collection[str]) -> dict[str, Any]:
    outputs = operator.outputs
    return {
        "custom": operator.custom,
        "newest_version": None if operator.custom else operator.version,
        "backends": ["numpy", "jit"] if operator.name in compiled else ["numpy"],
        "outputs": [outputs] if isinstance(outputs, int) else outputs and list(outputs),
        "operands": [
            {"name": operand.name, "types": sorted(map(str, operand.types))}
            | {flag: getattr(operand, flag) for flag in _FLAGS}
            for operand in operator.operands
        ],
    }


def schema_text(compiled: Collection[str]) -> str:
    """An operator to a line, so that a change shows as one."""
    lines = (
        f"  {json.dumps(operator.name)}: {json.dumps(_describe(operator, compiled))}"
        for operator in _sorted_operators()
    )
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _operand_names(operands: Collection[Operand]) -> str:
    names = [
        f"{operand.name}{'...' * operand.variadic}{'?' * operand.optional}" for operand in operands
    ]
    return ", ".join(names if len(names) <= 8 else [*names[:2], f"and {len(names) - 2} more"])


def _type_names(types: Collection[DType]) -> Iterator[str]:
    left = set(types)
    for name, group in _TYPE_GROUPS.items():
        if group <= left:
            left -= group
            yield name
    yield from sorted(map(str, left))


def page_text(compiled: Collection[str]) -> str:
    lines = [PAGE.read_text().partition(MARKER)[0] + MARKER, ""]
    lines += ["| Operator | Operands | Types | Compiled |", "|---|---|---|---|"]
    for operator in _sorted_operators():
        if _family(operator) is not None:
            continue
        operands = operator.operands
        types = ", ".join(_type_names({dtype for each in operands for dtype in each.types}))
        name = f"`{operator.name}`" + " (custom)" * operator.custom
        cells = (name, _operand_names(operands), types, "yes" * (operator.name in compiled))
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def _family(operator: Operator) -> str | None:
    """What the module of a TensorFlow operator says that it holds."""
    if not operator.name.startswith(PREFIX):
        return None
    summary = importlib.import_module(operator.kernel.__module__).__doc__ or ""
    return re.split(r"[.:]", summary)[0]


def select_tf_text() -> str:
    families: dict[str | None, list[str]] = {}
    for operator in _sorted_operators():
        if (name := operator.name.removeprefix(PREFIX)) not in TWINS:
            families.setdefault(_family(operator), []).append(name)
    del families[None]
    both = {name for name in TWINS if PREFIX + name in OPERATORS}
    twins = ", ".join(name + "\\*" * (name in both) for name in sorted(TWINS))
    lines = [SELECT_TF_PAGE.read_text().partition(MARKER)[0] + MARKER, "", "### With a twin", ""]
    lines += [*textwrap.wrap(twins, 128), "", "### With a kernel of their own", ""]
    lines += ["| Family | Operators |", "|---|---|"]
    lines += sorted(f"| {family} | {', '.join(names)} |" for family, names in families.items())
    return "\n".join(lines) + "\n"


def index_text() -> str:
    return "".join(
        f"{operator.name} {operator.kernel.__module__.removeprefix('interp.kernels.')}\n"
        for operator in _sorted_operators()
        if operator.name in OPERATORS
    )


def lowerings_text() -> str:
    prefix = f"{PACKAGE}."
    return "".join(f"{step} {module.removeprefix(prefix)}\n" for step, module in lowered_steps())


def generated(compiled: Collection[str]) -> dict[Path, str]:
    return {
        SCHEMA: schema_text(compiled),
        PAGE: page_text(compiled),
        SELECT_TF_PAGE: select_tf_text(),
        INDEX: index_text(),
        LOWERING_INDEX: lowerings_text(),
    }


@click.command(help=__doc__)
def main() -> None:
    import_every_lowering()
    for path, text in generated(compiled_operators()).items():
        with atomic_write(path) as file:
            file.write(text.encode())
        click.echo(f"Wrote {path.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
