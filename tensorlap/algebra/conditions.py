"""Side conditions: what must be true of the inputs for an expression to have a value.

They travel beside a polynomial and not in it, so they survive cancellation: `A^ij A_jk` is `delta_ik`,
and still needs `A` to be invertible.
"""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from tensorlap.algebra.operations import is_random
from tensorlap.algebra.polynomial import Polynomial

Requirement = Literal["invertible", "definite", "determinant", "nonzero", "positive", "nonnegative"]


class Condition(NamedTuple):
    """A requirement on a scalar, or on a matrix over the range `over` with labels `FIRST` and `SECOND`."""

    requirement: Requirement
    subject: Polynomial
    over: str | None = None


Conditions = frozenset[Condition]


def mapped(conditions: Iterable[Condition], change: Callable[[Polynomial], Polynomial]) -> Conditions:
    """The conditions after an operator has acted. One on a normal vector is not about the inputs."""
    changed = (c._replace(subject=change(c.subject)) for c in conditions if not is_random(c.subject))
    return frozenset(condition for condition in changed if not is_random(condition.subject))
