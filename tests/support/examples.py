"""Runs the examples in a page of the manual, in the current folder.

- A `python` block is executed, as a doctest if it has `>>>`. A page's blocks share their names.
- In a `console` block, each `$ interp ...` must end with status 0, or N if it ends in `# exit N`.
  The lines under it must appear in its output in order; `...` matches anything.
- On the line before a block, `<!-- not run -->` skips it, and `<!-- needs: a b -->` skips it when
  those modules are absent. Blocks in other languages are not run.
"""

import doctest
import glob
import re
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

_BLOCK = re.compile(r"(?:^<!-- (.*?) -->\n)?^```(\w*)\n((?s:.*?))^```$", re.MULTILINE)


def runnable_blocks(page):
    text = Path(page).read_text(encoding="utf-8")
    for match in _BLOCK.finditer(text):
        remark, language, body = match[1] or "", match[2], match[3]
        needed = remark.removeprefix("needs:").split() if remark.startswith("needs:") else []
        if (
            language in ("python", "console")
            and remark != "not run"
            and all(map(find_spec, needed))
        ):
            yield language, body, text.count("\n", 0, match.start(3))


def run_page(page):
    names = {"__name__": "__main__"}
    for language, body, line in runnable_blocks(page):
        if language == "console":
            for session in re.split(r"^\$ ", body.replace("\\\n", " "), flags=re.MULTILINE)[1:]:
                _run_command(*session.split("\n"))
        elif ">>>" in body:
            test = doctest.DocTestParser().get_doctest(body, names, page, page, line)
            runner = doctest.DocTestRunner(
                optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            )
            assert not runner.run(test, clear_globs=False).failed
            names.update(test.globs)
        else:
            exec(compile("\n" * line + body, page, "exec"), names)


def _run_command(command, *expected):
    from click.testing import CliRunner

    from interp.cli.main import main

    program, *words = shlex.split(command, comments=True)
    if program != "interp":
        return
    arguments = [name for word in words for name in sorted(glob.glob(word)) or [word]]
    result = CliRunner().invoke(main, arguments, prog_name="interp", catch_exceptions=False)
    status = re.search(r"# exit (\d+)", command)
    assert result.exit_code == int(status[1] if status else 0), f"{command}\n{result.output}"
    remaining = "".join(result.output.split())
    for piece in filter(str.strip, "...".join(expected).split("...")):
        _, found, remaining = remaining.partition("".join(piece.split()))
        assert found, f"{command}\ndid not print {piece!r}, but:\n{result.output}"


if __name__ == "__main__":
    run_page(sys.argv[1])
