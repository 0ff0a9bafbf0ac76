"""Finds tensors in text: a serial log with other lines in it, a list of numbers, or C source.

I (123) tflm: tensor 25 [1,25,5,64]: 89 89 8A      a prefix, a heading, and some values
W (124) wifi: beacon lost: 3                       passed over
I (125) tflm: 89 9E 89                             the same prefix, so more values
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from interp.analysis.dumps.naming import TensorNames, letters
from interp.analysis.dumps.spelling import is_complete, numbers_in

_NOISE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|\0")
_COMMENT = re.compile(r"//.*|/\*[^*]*\*/")
_STAMPS = re.compile(
    r"(\s*(\[\s*\d[\d:.,]*\s*\](?=\s+[^\s\[\]])|\[[A-Za-z][^\]]*\]|\[?\d{4}-\d\d-\d\dT?"
    r"|\d\d:\d\d:\d\d[.,\d]*\]?(\s*->)?))*\s*"
)
# The last column of a hexadecimal dump, whose characters may look like anything else.
_AS_CHARACTERS = re.compile(r"(?<=[\da-fA-F]{2})[ \t]+\|[^\r\n]{1,18}(?=[\r\n]|$)")
_OMISSION = re.compile(r"(\.\.\.|\(\d+ more).*")
_LOGGER = re.compile(r"(?:[EWIDV] \(\d+\)|<\w+>) [\w.-]+:")  # ESP-IDF's and Zephyr's.
_DECLARATION = re.compile(r"\w[\s*]+(?:g_|k(?=[A-Z]))?(\w+)\s*\[[^=]*=$")

# What may stand between a label and its values. Any other word, as in `input size: 490`, means
# that the numbers are not the tensor's.
_DETAILS = (
    r"(?:[\s,:-]|\([^()]*\)|\[[^\[\]]*\]|<[^<>]*>|\"[^\"]*\"|'[^']*'|\w+=[^\s,:]+(?=[\s,:])|[+@]\w+"
    r"|\b(?:data|values|dump|hex|dec|raw|buffer|u?int\d+(?:_t)?|float\d*|bool)\b)*"
)
_NUMBERED = re.compile(
    r"(?<!of )(?<!for )\b(?:(?P<port>in|out)put )?(?:tensor[ _#\[]*|t)(?P<index>\d{1,9})\b\]?"
    r"|\b(?:node|op|layer)[ _#]*(?P<node>\d{1,9})\b[^:]{0,60}?\boutput\b(?! tensor)",
    re.IGNORECASE,
)
_PORT = re.compile(
    r"(?:^|(?<=[:\]>)|*#=-]))\s*(?:(?:model|quanti[sz]ed|raw) )?"
    r"(?P<port>(?:in|out)puts?(?: tensor)?)(?:[ _#]*(?P<index>\d{1,4})|\[(?P<item>\d{1,4})\])?",
    re.IGNORECASE,
)
_ONLY_DETAILS = re.compile(f"{_DETAILS}=?", re.IGNORECASE)
_NAMED = re.compile(r"([^\s(\[]+)(\s*[(\[][^:]*[)\]])?\s*[:=]$")
_LONGEST_HEADING, _LONGEST_SHAPE = 400, 5


@dataclass
class Printout:
    """The values that were printed for a tensor, as they were spelled."""

    tensor: int
    label: str
    line: int
    rows: list[list[str]] = field(default_factory=list)


def read_printouts(content: bytes, names: TensorNames, tensor: int | None) -> list[Printout]:
    """In order. Numbers under no heading belong to `tensor`, which the file is named after."""
    found: list[Printout] = []
    current = None if tensor is None else Printout(tensor, "", 1)
    prefix = ""
    for number, head, values, closes in _lines(content):
        heading = _heading(head, names, values)
        if heading is None and tensor is not None and _DECLARATION.search(head):
            heading = tensor, "", "", values
        if heading:
            index, label, prefix, values = heading
            # Some firmware repeats the heading on every line.
            goes_on = current and (current.tensor, current.label) == (index, label)
            if not (current and goes_on) or is_complete(current.rows, names.graph.tensors[index]):
                current = Printout(index, label, number)
        elif _DECLARATION.search(head):
            current = None
        elif current and values and not (current.rows or prefix) and _LOGGER.fullmatch(head):
            prefix = _form(head)
        elif _form(head) not in ("", prefix):
            closes = bool(
                current and is_complete(current.rows, names.graph.tensors[current.tensor])
            )
            values = []
        if current and values:
            found += [] if current.rows else [current]
            current.rows.append(values)
        if closes and current and current.rows:
            current = None
    return found


def _lines(content: bytes) -> Iterator[tuple[int, str, list[str], bool]]:
    """Each line's number, words and trailing numbers, and whether no more numbers can follow."""
    # Only ASCII matters, and this is all of it in any encoding, with a port's line noise too.
    text = _NOISE.sub("", content.decode("ascii", "ignore"))
    text = _AS_CHARACTERS.sub("", text)
    text = _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), text)
    for number, whole in enumerate(re.split(r"\r*\n|\r", text), 1):
        stamps = _STAMPS.match(whole)
        line, omissions = _OMISSION.subn("", whole[stamps.end() if stamps else 0 :])
        cut = max(line.rfind(":"), line.rfind("=")) + 1
        values = numbers_in(line[cut:])
        head = (line if values is None else line[:cut]).strip()
        if len(head) <= _LONGEST_HEADING:
            yield number, head, values or [], bool(values and omissions) or "};" in line


def _form(prefix: str) -> str:
    """A prefix without its times and addresses."""
    return letters(re.sub(r"\b(0x)?[a-f]*\d[\da-f]*\b", "", prefix.lower()))


def _heading(
    head: str, names: TensorNames, values: list[str]
) -> tuple[int, str, str, list[str]] | None:
    """The tensor that a line announces, the kind of label, the form of its prefix, and values."""
    for index, kind, start, rest in _labels(head, names):
        if index is None or index >= len(names.graph.tensors):
            continue
        tensor = names.graph.tensors[index]
        if tensor.is_constant and index not in names.graph.inputs and not tensor.is_variable:
            continue
        details = rest.replace(tensor.name, "", 1) if len(tensor.name) > 1 else rest
        prefix = _form(head[: head.rfind(":", 0, start) + 1])
        if _ONLY_DETAILS.fullmatch(details):
            return index, kind, prefix, values
        if kind == "tensor":  # A few numbers after other words are its size, or its shape.
            return index, kind, prefix, values if len(values) > _LONGEST_SHAPE else []
    return None


def _labels(head: str, names: TensorNames) -> Iterator[tuple[int | None, str, int, str]]:
    """Each reading of the words as a label: its tensor and kind, its start, and what follows."""
    graph = names.graph
    if declared := _DECLARATION.search(head):
        name = re.sub(r"_?(data|values)$", "", declared[1], flags=re.IGNORECASE)
        yield names.of_file(name), "array", declared.start(), ""
        return
    if found := _NUMBERED.search(head):
        ports = {"in": graph.inputs, "out": graph.outputs}.get((found["port"] or "").lower(), ())
        index: int | None
        if found["node"]:
            nodes = graph.nodes[int(found["node"]) :][:1]
            index = next((output for node in nodes for output in node.outputs), None)
        else:
            index = int(found["index"])
            index = ports[index] if index < len(ports) else index
        yield index, "tensor", found.start(), head[found.end() :]
    # A word like `input` is a tensor's name only if it is spelled just so.
    if (found := _NAMED.search(head)) and (names.has(found[1]) or not _PORT.search(found[1])):
        yield names.of_label(found[1]), "name", found.start(), ""
    if (found := _PORT.search(head)) and _ONLY_DETAILS.fullmatch(head[found.end() :]):
        count = len(graph.inputs if found["port"].lower().startswith("in") else graph.outputs)
        # With one output, `output[3]` is an element of it.
        position = found["index"] or (found["item"] if count > 1 else None) or ""
        if position or count == 1 or head.endswith((":", "=")):
            yield names.of_label(found["port"] + position), "port", found.start(), ""
