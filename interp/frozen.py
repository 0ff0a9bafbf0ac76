"""Frozen dataclasses that are quick to define, for the layers that are imported as a model opens.

Before Python 3.13, `dataclass(frozen=True)` compiles six methods for each class, which took longer
than packing a model's weights. Most of these compile nothing, and mypy keeps them frozen.
"""

from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from functools import cache
from operator import attrgetter
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform as dataclass_transform
else:  # Python 3.10 lacks it, and it does nothing at run time.

    def dataclass_transform(**_):
        return lambda decorator: decorator


_Class = TypeVar("_Class", bound=type[Any])


def _repr(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self))
    return f"{type(self).__qualname__}({', '.join(shown)})"


@cache
def _assigning(count: int) -> CodeType:
    """The code of an `__init__` for so many fields, whose names can then be changed."""
    names = [f"field{number}" for number in range(count)]
    body = "".join(f"; self.{name} = {name}" for name in names)
    module = compile(f"def __init__(self, {', '.join(names)}): pass{body}", "<frozen>", "exec")
    return next(item for item in module.co_consts if isinstance(item, CodeType))


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def frozen_by_identity(cls: _Class) -> _Class:
    """Each instance equals only itself, so its fields may be arrays."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # Or one is made, slowly, from the signature.
    given = (*vars(cls).values(), *(fields(cls) if is_dataclass(cls) else ()))
    has_factory = any(getattr(each, "default_factory", MISSING) is not MISSING for each in given)
    is_plain = not (has_factory or hasattr(cls, "__post_init__"))
    declared = fields(dataclass(init=not is_plain, repr=False, eq=False, match_args=False)(cls))
    if is_plain:
        names = tuple(each.name for each in declared)
        code = _assigning(len(names)).replace(co_names=names, co_varnames=("self", *names))
        defaults = tuple(each.default for each in declared if each.default is not MISSING)
        cls.__init__ = FunctionType(code, {}, argdefs=defaults)
    cls.__repr__ = _repr  # type: ignore[assignment]
    return cls


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: _Class) -> _Class:
    """Instances are compared and hashed by their fields."""
    names = [each.name for each in fields(frozen_by_identity(cls))]
    values = attrgetter("__class__", *names)

    def equals(self: Any, other: object) -> bool:
        return type(other) is type(self) and values(self) == values(other)

    def hashed(self: Any) -> int:
        return hash(values(self))

    cls.__eq__, cls.__hash__ = equals, hashed  # type: ignore[assignment]
    return cls
