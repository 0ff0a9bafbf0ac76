"""The manual's examples run, and it lists all that is public."""

import re
import shutil
from pathlib import Path

import pytest

import interp
import interp.analysis
import interp.compat
import interp.pipeline
from interp.cli.run import command
from tests.support.children import run_python
from tests.support.examples import run_page, runnable_blocks
from tests.support.shared import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(runnable_blocks(page))], ids=lambda page: page.name
)
def test_examples(page, tmp_path):
    shutil.copytree(ROOT / "models", tmp_path / "models")
    # In a child, because some examples install the import shim.
    done = run_python("-m", "tests.support.examples", page, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    "block",
    [
        "python\nassert False",
        "python\n>>> 1\n2",
        "console\n$ interp --version\nanother line",
        "console\n$ interp run",
    ],
)
def test_a_wrong_example_is_caught(block, tmp_path):
    (tmp_path / "page.md").write_text(f"```{block}\n```\n")
    with pytest.raises(AssertionError):
        run_page(str(tmp_path / "page.md"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)[^)]*\)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_commands_in_the_readmes_table_work(tmp_path, monkeypatch):
    for module in ("ai_edge_litert", "PIL"):
        pytest.importorskip(module)
    monkeypatch.chdir(shutil.copytree(ROOT / "models", tmp_path / "models"))
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    commands = re.findall(r"\| `(interp [^`]*digits[^`]*)`", text)
    assert commands
    Path("page.md").write_text("```console\n$ " + "\n$ ".join(commands) + "\n```\n")
    run_page("page.md")


def test_the_public_surface_is_listed():
    modules = interp, interp.analysis, interp.compat, interp.pipeline
    names = [name for module in modules for name in module.__all__]
    names += [name for name in vars(interp.Interpreter) if not name.startswith("_")]
    text = (ROOT / "docs/python-api.md").read_text(encoding="utf-8")
    assert [name for name in names if not re.search(rf"`[\w.]*\b{name}\b", text)] == []


def test_the_options_of_run_are_listed():
    text = (ROOT / "docs/command-line.md").read_text(encoding="utf-8")
    flags = [flag for option in command.params for flag in option.opts if flag.startswith("--")]
    assert [flag for flag in flags if flag not in text and not flag.startswith("--max-")] == []
