"""The rules of docs/architecture.md that `lint-imports` does not check."""

import ast
import subprocess
import sys
from collections import defaultdict

from tests.support.shared import ROOT

SOURCES = {path: ast.parse(path.read_bytes()) for path in sorted(ROOT.glob("interp/**/*.py"))}


def repeated(pairs):
    places = defaultdict(list)
    for name, path in pairs:
        places[name].append(str(path.relative_to(ROOT)))
    return {name: paths for name, paths in places.items() if len(paths) > 1}


def test_no_two_classes_have_one_name():
    classes = (
        (node.name, path)
        for path, tree in SOURCES.items()
        for node in tree.body
        if isinstance(node, ast.ClassDef) and path.name != "compat.py"  # It has the official names.
    )
    assert repeated(classes) == {}


def test_no_two_modules_have_one_name():
    assert repeated((path.stem, path) for path in SOURCES if path.stem != "__init__") == {}


def private_uses(tree):
    return {
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute)
        and node.attr.startswith("_")
        and not node.attr.endswith("__")
        and ast.unparse(node.value) not in ("self", "cls", "super()")
    }


def test_no_use_of_another_class_s_private_members():
    of_libraries = {"_replace", "_asdict", "_fields", "_make", "_tab", "_getframe", "_value_"}
    found = []
    for path, tree in SOURCES.items():
        uses = private_uses(tree)
        for cls in (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)):
            inside = private_uses(cls)
            named = (node for node in ast.walk(cls) if node not in inside)
            own = {getattr(node, "attr", None) or getattr(node, "name", None) for node in named}
            uses -= {use for use in inside if use.attr in own}
        found += [f"{path.name}: {ast.unparse(u)}" for u in uses if u.attr not in of_libraries]
    assert found == []


def test_a_run_imports_nothing_that_it_does_not_need():
    program = "import sys, interp.cli.run; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"interp.analysis", "interp.rewrites", "llvmlite", "tflite"} & set(loaded)
