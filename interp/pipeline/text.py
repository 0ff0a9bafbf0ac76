"""Lines of text, and label files."""

import json
import re

from interp.errors import InputError

_NUMBERED = re.compile(r"\s*(\d{1,6})(?:\s*[:,;]\s*|\s+)(\S.*)")


def encoding_of(opening: bytes) -> str:
    """UTF-8, or the UTF-16 or UTF-32 that a file's first bytes announce."""
    return json.detect_encoding(opening[:4])


def read_lines(content: bytes) -> list[str]:
    try:
        text = content.decode(encoding_of(content))
    except UnicodeDecodeError as error:
        raise InputError(f"byte {error.start} is not UTF-8 text; save it as UTF-8") from None
    return re.split(r"\r\n|\r|\n", text.rstrip("\r\n")) if text.strip("\r\n") else []


def parse_labels(content: bytes) -> list[str]:
    """One name a line, or on every line a class number and its name."""
    lines = [line.strip() for line in read_lines(content)]
    numbered = [_NUMBERED.fullmatch(line) for line in lines if line]
    names = {int(match[1]): match[2] for match in numbered if match}
    if len(names) == len(numbered) and min(names, default=-1) == 0:
        return [names.get(number, "") for number in range(max(names) + 1)]
    return lines
