"""Heads: what a factor is, apart from the indices in its slots.

Heads are interned, so two equal heads are one object and compare at the speed of a pointer.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from threading import RLock
from typing import Any
from weakref import WeakValueDictionary

from tensorlap.errors import TensorlapError

#: The range of the parameters. Every other range is named by its size, such as "N".
PARAMETERS = "d"

INTERNING = RLock()
_HEADS: "WeakValueDictionary[str, Head]" = WeakValueDictionary()


class _Interned(type):
    def __call__(cls, *arguments: Any) -> Any:
        head = super().__call__(*arguments)
        with INTERNING:
            head = _HEADS.setdefault(head.key, head)
        # Found now, from those of its parts, so that a deep nest is never walked by recursion.
        _ = head.leaves, head.level
        return head


@dataclass(frozen=True, eq=False)
class Head(metaclass=_Interned):
    #: The range of each slot.
    ranges: tuple[str, ...]
    #: For each slot, the first slot that it may be swapped with.
    groups: tuple[int, ...]

    @cached_property
    def key(self) -> str:
        """Identifies and orders heads in the same way in every process."""
        return f"{type(self).__name__}({' '.join(str(getattr(v, 'key', v)) for v in self._values())})"

    @property
    def rank(self) -> int:
        return len(self.ranges)

    @cached_property
    def leaves(self) -> frozenset["Head"]:
        """The inputs and the unbound normal vectors that this head depends on."""
        return frozenset()

    @cached_property
    def level(self) -> int:
        """How deeply expectations are nested in it."""
        return 0

    @cached_property
    def inverts(self) -> "Head | None":
        """The matrix that cancels against this head, if it is an inverse."""
        return None

    @cached_property
    def is_edge(self) -> bool:
        """Whether it is a symmetric matrix, which a diagram can hold as a coloured edge."""
        return self.groups == (0, 0)

    def _values(self) -> tuple[Any, ...]:
        return tuple(getattr(self, field.name) for field in fields(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._values()


@dataclass(frozen=True, eq=False)
class Input(Head):
    """An array that the user supplies: `name`, or `name[entry]` where the user passes a mapping.

    If it `varies` with θ, its last `entry` slots are those of a partial derivative.
    """

    name: str
    entry: int | None
    varies: bool

    @cached_property
    def leaves(self) -> frozenset[Head]:
        return frozenset([self])

    def differentiated(self, times: int) -> "Input":
        order = (self.entry or 0) + times
        base = self.rank - (self.entry or 0)
        ranges = self.ranges + (PARAMETERS,) * times
        return Input(ranges, self.groups[:base] + (base,) * order, self.name, order, True)

    def __str__(self) -> str:
        return self.name if self.entry is None else f"{self.name}[{self.entry}]"


@dataclass(frozen=True, eq=False)
class Constant(Head):
    """A positive number: `pi`, or the size of a range."""

    name: str


@dataclass(frozen=True, eq=False)
class Delta(Head):
    """The identity matrix."""


@dataclass(frozen=True, eq=False)
class Marker(Head):
    """A stand-in that marks an index while an algorithm works on a diagram."""


def constant(name: str) -> Constant:
    return Constant((), (), name)


def delta(range_: str) -> Delta:
    return Delta((range_, range_), (0, 0))


def symmetry_groups(count: int, swappable: Callable[[int, int], bool]) -> tuple[int, ...]:
    """The `groups` of `count` slots, given a test `swappable(first, second)`."""
    groups: list[int] = []
    for slot in range(count):
        groups.append(next((first for first in dict.fromkeys(groups) if swappable(first, slot)), slot))
    return tuple(groups)


def groups_of(seats: Sequence[object]) -> tuple[int, ...]:
    """The `groups` of slots that are interchangeable where their seats are equal."""
    return tuple(map(seats.index, seats))


def slot_labels(count: int, first: int = 0) -> tuple[str, ...]:
    """The labels that stand for a head's slots inside the polynomial that defines it."""
    return tuple(f"#{slot}" for slot in range(first, first + count))


def onto(labels: Sequence[str]) -> dict[str, str]:
    """The renaming that puts `labels` into slots."""
    return dict(zip(slot_labels(len(labels)), labels))


class AlgebraError(TensorlapError):
    """An error found away from the text. `trail` lists the heads it passed through, innermost first."""

    def __init__(self, message: str, *_: object) -> None:
        super().__init__(message)
        self.trail: list[Head] = []
