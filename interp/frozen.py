"""Frozen dataclasses that are quick to define, for the layers that every run imports.

Before Python 3.13, `dataclass(frozen=True)` compiles six methods for each class, which took longer
than packing a model's weights. Most of these compile nothing, and mypy keeps them frozen.
"""

from dataclasses import MISSING, Field, dataclass, field
from functools import cache, partial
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
    shown = (f"{name}={getattr(self, name)!r}" for name in self.__frozen_fields__)
    return f"{type(self).__qualname__}({', '.join(shown)})"


@cache
def _assigning(count: int, checks: bool) -> CodeType:
    """The code of an `__init__` for so many fields, whose names can then be changed."""
    names = [f"field{number}" for number in range(count)]
    body = "".join(f"; self.{name} = {name}" for name in names)
    body += "; self.__post_init__()" * checks
    module = compile(f"def __init__(self, {', '.join(names)}): pass{body}", "<frozen>", "exec")
    return next(item for item in module.co_consts if isinstance(item, CodeType))


_as_dataclass = partial(dataclass, repr=False, eq=False, match_args=False)


class _FieldsOnDemand:
    """Makes its class a dataclass when `replace` or `fields` first asks, as few do."""

    def __init__(self, cls: type[Any]) -> None:
        self.cls = cls

    def __get__(self, *_: object) -> Any:
        return _as_dataclass(self.cls, init=False).__dataclass_fields__


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def frozen_by_identity(cls: _Class) -> _Class:
    """Each instance equals only itself, so its fields may be arrays."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # Or one is made, slowly, from the signature.
    defaults: dict[str, Any] = {}
    for base in reversed(cls.__mro__[1:]):
        defaults |= vars(base).get("__frozen_fields__", {})
    for name, annotation in cls.__annotations__.items():
        if "ClassVar[" not in str(annotation):
            defaults[name] = getattr(cls, name, MISSING)
    cls.__frozen_fields__, cls.__repr__ = defaults, _repr  # type: ignore[assignment]
    if Field in map(type, defaults.values()):
        _as_dataclass(cls)
        return cls
    names = tuple(defaults)
    code = _assigning(len(names), hasattr(cls, "__post_init__"))
    code = code.replace(co_names=(*names, "__post_init__"), co_varnames=("self", *names))
    given = tuple(default for default in defaults.values() if default is not MISSING)
    cls.__init__ = FunctionType(code, {}, argdefs=given)
    cls.__dataclass_fields__ = _FieldsOnDemand(cls)
    return cls


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: _Class) -> _Class:
    """Instances are compared and hashed by their fields."""
    values = attrgetter("__class__", *frozen_by_identity(cls).__frozen_fields__)

    def equals(self: Any, other: object) -> bool:
        return type(other) is type(self) and values(self) == values(other)

    def hashed(self: Any) -> int:
        return hash(values(self))

    cls.__eq__, cls.__hash__ = equals, hashed  # type: ignore[assignment]
    return cls


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Frozen:
    """Every subclass is `frozen`."""

    def __init_subclass__(cls) -> None:
        frozen(cls)
