"""FlexBuffer maps, in which custom and composite operators keep their options."""

import struct
from typing import Any

from flatbuffers import flexbuffers

from interp.errors import BrokenModelError

_MAX_DEPTH = 32
_VALUES_PER_BYTE = 16  # Honest writers share keys and strings, but not this often.

# How the library reports an offset, width, type or text that makes no sense.
_DAMAGE = (struct.error, LookupError, TypeError, ValueError, OverflowError, AssertionError)


def read_options(raw: bytes) -> dict[str, Any]:
    """The map in `raw` as plain Python data; empty if `raw` is."""
    if not raw:
        return {}
    try:
        root = flexbuffers.GetRoot(raw)
        options = _Walker(len(raw)).value(root, 0) if root.IsMap else None
    except _DAMAGE as error:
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
                self.value(keys[i], depth + 1): self.value(values[i], depth + 1)
                for i in range(len(entries))
            }
        for kind in ("Vector", "TypedVector", "FixedTypedVector"):
            if getattr(reference, f"Is{kind}"):
                items = getattr(reference, f"As{kind}")
                self.spend(len(items), depth)
                return [self.value(items[i], depth + 1) for i in range(len(items))]
        value = reference.Value
        self.spend(len(value) if isinstance(value, str | bytes | bytearray) else 0, depth)
        return value
