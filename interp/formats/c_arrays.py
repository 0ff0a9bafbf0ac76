"""A model as firmware stores it: an array in C source."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import PurePath

from interp.errors import BrokenModelError

C_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp")

_NOISE = re.compile(r'("(?:\\.|[^"\\\n])*")|/\*.*?(?:\*/|\Z)|//[^\n]*|^[ \t]*#[^\n]*', re.S | re.M)
_STRING = re.compile(r'"((?:\\.|[^"\\\n])*)"')
# Numbers in braces, adjacent strings, or the bare numbers that `xxd -i` makes of a pipe.
_INITIALIZER = re.compile(rf'(?:\A|\{{)([^{{}};="]*)(\}}|\Z)|=\s*((?:{_STRING.pattern}\s*)+)')
_NUMBER = re.compile(r"(?:\([\w ]+\))?\s*(-?)(0x[0-9a-f]+|0[0-7]*|[1-9]\d{0,19})[ul]*", re.I)
_PER_LINE = 12


def is_c_source(opening: bytes) -> bool:
    """Whether the start of a file looks like C, or like a list of bytes."""
    signs = rb"^\s*(/[/*]|#\s*(include|if|define|pragma)|0x\w\w,)|\b(char|u?int\d+_t)\b.*\["
    return (
        re.search(signs, opening.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe"), re.M)
        is not None
    )


def model_in_c(source: bytes) -> bytes:
    """The one array in `source` that holds a TFLite model."""
    # Only ASCII matters, so without its zero bytes UTF-16 reads like any other encoding.
    text = source.replace(b"\0", b"").decode("ascii", "ignore")
    models = list(dict.fromkeys(_models(_NOISE.sub(lambda found: found[1] or " ", text))))
    if len(models) > 1:
        raise BrokenModelError(f"it holds {len(models)} models; keep one array in a file")
    if not models:
        raise BrokenModelError(
            "it is C source, but no array in it holds a TFLite model; "
            "if it only declares the array, open the file that defines it"
        )
    return models[0]


def _models(code: str) -> Iterator[bytes]:
    for found in _INITIALIZER.finditer(code):
        if found[3]:
            content = "".join(map(_unescaped, _STRING.findall(found[3]))).encode(
                "latin-1", "ignore"
            )
            if content[4:8] == b"TFL3":
                yield content
            continue
        items = found[1].strip().rstrip(",").split(",")
        # Some vendors store words, since those are aligned without an attribute.
        for width in (1, 2, 4, 8):
            if _starts_model(items[: 8 // width], width):
                if found[0].startswith("{") and not found[2]:
                    raise BrokenModelError("its array has no closing brace; the file was cut short")
                yield _packed(items, width)


def _unescaped(literal: str) -> str:
    return literal.replace("\\?", "?").encode().decode("unicode_escape", "replace")


def _starts_model(items: Sequence[str], width: int) -> bool:
    try:
        return _packed(items, width)[4:8] == b"TFL3"
    except BrokenModelError:
        return False


def _packed(items: Sequence[str], width: int) -> bytes:
    @cache
    def stored(item: str) -> bytes:
        if number := _NUMBER.fullmatch(item.strip()):
            sign, digits = number.groups()
            base = 16 if digits[:2].lower() == "0x" else 8 if digits[0] == "0" else 10
            if -(256**width) // 2 <= (value := int(sign + digits, base)) < 256**width:
                return value.to_bytes(width, "little", signed=value < 0)
        raise BrokenModelError(f"its array holds {item.strip()[:40]!r}, which is not a byte")

    return b"".join(map(stored, items))


def identifier(text: str) -> str:
    """A name that is neither a keyword nor reserved, for what a file called `text` defines."""
    name = re.sub("[^A-Za-z0-9]+", "_", text).strip("_")
    return name if name[:1].isalpha() else f"model_{name}".rstrip("_")


def byte_array(name: str, content: bytes, linkage: str = "") -> str:
    """A definition that is aligned as TFLite Micro needs its models to be."""
    lines = (
        "  0x" + content[start : start + _PER_LINE].hex(",").replace(",", ", 0x") + ",\n"
        for start in range(0, len(content), _PER_LINE)
    )
    return f"alignas(16) {linkage}const unsigned char {name}[] = {{\n{''.join(lines)}}};\n"


def model_as_c(content: bytes, file: PurePath) -> str:
    """Source for C or C++. A header may be included anywhere; another file exports its names."""
    name = f"{identifier(file.stem)}_tflite"
    is_header = file.suffix.lower().startswith(".h")
    linkage = "static " * is_header
    # In C++ a constant is private to its file unless it is first declared extern.
    exports = f"extern const unsigned char {name}[];\nextern const unsigned int {name}_len;\n"
    return (
        "// A TFLite model, written by `interp convert`.\n"
        + "#pragma once\n" * is_header
        + "#ifndef __cplusplus\n#include <stdalign.h>\n#endif\n\n"
        + exports * (not is_header)
        + byte_array(name, content, linkage)
        + f"{linkage}const unsigned int {name}_len = {len(content)};\n"
    )
