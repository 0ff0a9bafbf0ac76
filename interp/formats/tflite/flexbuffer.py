"""FlexBuffer maps, in which custom and composite operators keep their options."""

import struct
from typing import Any

from flatbuffers import flexbuffers

from interp.errors import BrokenModelError

_MAX_DEPTH = 32
_VALUES_PER_BYTE = 16  # Honest writers share keys and strings, but not this often.

# How the library reports an offset, width, type or text that makes no sense.
DAMAGE = (struct.error, LookupError, TypeError, ValueError, OverflowError, AssertionError)


def read_options(raw: bytes) -> dict[str, Any]:
    """The map in `raw`, if any, as plain Python data. A string that is not UTF-8 is `bytes`."""
    if not raw:
        return {}
    try:
        root = flexbuffers.GetRoot(raw)
        options = _Walker(len(raw)).value(root, 0) if root.IsMap else None
    except DAMAGE as error:
        raise BrokenModelError(f"its {len(raw)} bytes of options are damaged") from error
    if not isinstance(options, dict):
        raise BrokenModelError(f"its {len(raw)} bytes of options are not a FlexBuffer map")
    return options


class _Walker:
    """Offsets can be shared or circular, so the work is bounded by the buffer's size."""

    def __init__(self, size: int) -> None:
        self.allowance = _VALUES_PER_BYTE * size

    def spend(self, amount: int, depth: int) -> None:
        self.allowance -= amount + 1
        if self.allowance < 0 or depth > _MAX_DEPTH:
            raise ValueError("the values outgrow the buffer")

    def value(self, reference: Any, depth: int) -> Any:
        if reference.IsMap:
            entries = reference.AsMap
            self.spend(len(entries), depth)
            keys, values = entries.Keys, entries.Values
            return {
                self.key(keys[i], depth + 1): self.value(values[i], depth + 1)
                for i in range(len(entries))
            }
        for kind in ("Vector", "TypedVector", "FixedTypedVector"):
            if getattr(reference, f"Is{kind}"):
                items = getattr(reference, f"As{kind}")
                self.spend(len(items), depth)
                return [self.value(items[i], depth + 1) for i in range(len(items))]
        if not (reference.IsString or reference.IsKey):
            self.spend(len(reference.AsBlob) if reference.IsBlob else 0, depth)
            return bytes(reference.AsBlob) if reference.IsBlob else reference.Value
        text = bytes(reference.AsStringBytes)
        self.spend(len(text), depth)
        try:
            return text.decode()
        except UnicodeDecodeError:
            return text

    def key(self, reference: Any, depth: int) -> str:
        name = self.value(reference, depth)
        return name.decode(errors="backslashreplace") if isinstance(name, bytes) else str(name)
