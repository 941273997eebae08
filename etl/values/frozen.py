"""A frozen dataclass that is quick to define.

The standard one compiles six methods for each class, which came to a fifth of the command's start. This one
compiles `__init__` alone, and leaves it to mypy to refuse assignments.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[T]) -> type[T]:
    """As `dataclass(frozen=True)`.

    >>> @frozen
    ... class Point:
    ...     x: int
    >>> {Point(1), Point(1)}
    {Point(x=1)}
    """
    cls.__doc__ = cls.__doc__ or cls.__name__  # Otherwise one is made from the signature, slowly.
    made: Any = dataclass(cls, eq=False, repr=False)
    compared = attrgetter("__class__", *(each.name for each in fields(made) if each.compare))
    made.__eq__ = lambda self, other: type(self) is type(other) and compared(self) == compared(other)
    made.__hash__ = lambda self: hash(compared(self))
    made.__repr__ = _shown
    return cls


def _shown(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"
