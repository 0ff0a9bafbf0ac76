"""Turns numbers, as firmware prints them, into a tensor's stored values."""

from __future__ import annotations

import re
from collections.abc import Sequence
from math import ldexp

import numpy as np

from interp.errors import InputError, reworded
from interp.graph import Array, Tensor, storage

Rows = Sequence[Sequence[str]]

_HEXADECIMAL = r"(?:0x)?[\da-f]+"
# TFLite Micro's own printf writes 0.75 as 1.5*2^-1.
_DECIMAL = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+|\*2\^-?\d+)?|nan|inf(?:inity)?)"
_NUMBER = re.compile(f"{_HEXADECIMAL}|{_DECIMAL}")
_C_SUFFIX = re.compile(r"(?<=[\da-f])u?l{0,2}\b|(?<=\.)(\d*(?:e[-+]?\d+)?)f\b")
_CAST = re.compile(r"\((?:u?int\d+_t|(?:un)?signed char|char|float)\)")
_FARTHEST_FROM_A_STEP = 0.25


def numbers_in(text: str) -> list[str] | None:
    """The numbers in `text`, or None if it has anything else."""
    text = _C_SUFFIX.sub(r"\1", _CAST.sub("", text.lower()))
    if re.search(r"\d,\d+;-?\d", text):  # A spreadsheet's decimal commas.
        text = text.replace(",", ".")
    words = re.findall(r"[^\s,;{}\[\]\"]+", text)
    if not all(map(_NUMBER.fullmatch, words)):
        return None
    is_dump_line = len(words) > 1 and len(words[0]) >= 7 and all(len(w) == 2 for w in words[1:])
    # A line of a hexadecimal dump starts with an address.
    return words[1:] if is_dump_line and re.fullmatch(r"(0x|00)[\da-f]+", words[0]) else words


def is_hexadecimal(rows: Rows) -> bool | None:
    """None if the numbers could be either, as `80 81` can."""
    words = _words(rows)
    if any(re.search("[-+.n]", word) for word in words):
        return False
    widths = set(map(len, words))
    if any(re.search("[a-fx]", word) for word in words):
        return True
    if len(widths) > 1 or widths <= {1, 3}:
        return False
    return True if any(word[0] == "0" for word in words) else None


def is_complete(rows: Rows, tensor: Tensor) -> bool:
    first = rows[0][0].removeprefix("0x") if rows else ""
    if is_hexadecimal(rows[:1]) is not False and (_are_bytes(_words(rows[:1])) or len(first) > 16):
        digits = sum(len(word.removeprefix("0x")) for row in rows for word in row)
        return bool(rows) and digits >= 2 * tensor.size * _width(tensor)
    return sum(map(len, rows)) >= tensor.size


def read_numbers(
    rows: Rows, tensor: Tensor, size: int, hexadecimal: bool | None
) -> tuple[Array, Array | None]:
    """The stored values, and for rounded decimals how far from each the true one may be.

    `size` is the number of elements expected. `hexadecimal` is what the rest of the dump suggests.
    """
    words, own = _words(rows), is_hexadecimal(rows)
    # A number alone on a line is the tensor's last, or else has nothing to do with it.
    lacks_one = len(words) + 1 in (size, size * _width(tensor))
    words += [row[0] for row in rows[_first_full(rows) :] if len(row) == 1][:lacks_one]
    if own is None and hexadecimal is None and (_width(tensor) == 1 or not _are_bytes(words)):
        raise InputError(
            f"{' '.join(words[:4])} could be hexadecimal or decimal; "
            "print 0x before each number, or a sign with %+d"
        )
    if own is None and _width(tensor) > 1 and _are_bytes(words):
        own = len(words) != size and hexadecimal is not False
    message = "its numbers are not all spelled alike ({error})"
    with reworded((ValueError, OverflowError), InputError, message):
        if hexadecimal if own is None else own:
            return _from_hexadecimal([word.removeprefix("0x") for word in words], tensor), None
        return _from_decimal(words, tensor, size)


def _first_full(rows: Rows) -> int:
    return next((number for number, row in enumerate(rows) if len(row) > 1), len(rows))


def _words(rows: Rows) -> list[str]:
    start = _first_full(rows)
    return [w for number, row in enumerate(rows) for w in row if number < start or len(row) > 1]


def _width(tensor: Tensor) -> int:
    return max(tensor.dtype.bits // 8, 1)


def _are_bytes(words: Sequence[str]) -> bool:
    return all(len(word.removeprefix("0x")) == 2 for word in words)


def _from_bytes(content: bytes, tensor: Tensor) -> Array:
    count = 8 * len(content) // max(tensor.dtype.bits, 1)
    return storage.decode(np.frombuffer(content, np.uint8), tensor.dtype, (count,))


def _from_hexadecimal(words: list[str], tensor: Tensor) -> Array:
    width = _width(tensor)
    # printf widens a negative char or short to an int: %02X gives FFFFFF80.
    sign = "ff" * (4 - width)
    words = [word.removeprefix(sign) if len(word) == 8 else word for word in words]
    if _are_bytes(words) or any(len(word) > 2 * width for word in words):
        return _from_bytes(bytes.fromhex("".join(words)), tensor)
    return _from_bytes(b"".join(int(word, 16).to_bytes(width, "little") for word in words), tensor)


def _from_decimal(words: list[str], tensor: Tensor, size: int) -> tuple[Array, Array | None]:
    dtype = tensor.dtype
    if all(re.fullmatch(r"[-+]?\d+", word) for word in words):
        whole = list(map(int, words))
        if size < len(whole) == size * _width(tensor) and -128 <= min(whole) <= max(whole) < 256:
            return _from_bytes(bytes(value % 256 for value in whole), tensor), None
        if dtype.numpy.kind in "iub":
            return _integers(whole, tensor), None
    real = np.array([_real(word) for word in words])
    if dtype.numpy.kind == "f":
        return dtype.cast(real), _slack(words)
    if np.array_equal(real, np.rint(real)):
        return _integers([int(value) for value in real], tensor), None
    if tensor.quantization and tensor.quantization.per_tensor:
        steps = real / tensor.scale
        if np.all(np.abs(steps - np.rint(steps)) < _FARTHEST_FROM_A_STEP):
            return _integers([round(step) + tensor.zero_point for step in steps], tensor), None
    raise InputError(
        f"it has fractions that are not steps of {tensor}; print the stored integers instead"
    )


def _real(word: str) -> float:
    mantissa, _, power = word.partition("*2^")
    return ldexp(float(mantissa), int(power or 0))


def _slack(words: Sequence[str]) -> Array | None:
    """Half a unit in each number's last place, if they were all printed to as many places."""
    parts = [re.fullmatch(r"[-+]?\d*\.(\d+)(?:e([-+]?\d{1,3}))?", word) for word in words]
    places = {len(part[1]) for part in parts if part}
    if len(places) != 1:
        return None
    exponents = np.array([int(part[2] or 0) if part else -np.inf for part in parts], float)
    return np.asarray(0.5 * 10.0 ** (exponents.clip(None, 300) - places.pop()))


def _integers(values: list[int], tensor: Tensor) -> Array:
    low, high = (0, 1) if tensor.dtype.numpy.kind == "b" else tensor.dtype.range
    span = high - low + 1
    if low <= min(values) and max(values) <= high:
        return np.array(values, tensor.dtype.numpy)
    # The same bits, printed as unsigned when they are signed, or the other way round.
    other_low = 0 if low else -span // 2
    if other_low <= min(values) and max(values) < other_low + span:
        return np.array([(value - low) % span + low for value in values], tensor.dtype.numpy)
    raise InputError(
        f"it has values from {min(values)} to {max(values)}, which {tensor} cannot hold"
    )
