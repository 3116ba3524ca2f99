"""Side conditions: what must be true of the inputs for an expression to have a value.

They travel beside a polynomial and not in it, so they survive cancellation: `A^ij A_jk` is `delta_ik`,
and still needs `A` to be invertible.
"""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from tensorlap.algebra.expander import Expander
from tensorlap.algebra.heads import AlgebraError, Constant
from tensorlap.algebra.operations import COLUMN, FIRST, ROW, SECOND, Inverse, is_random
from tensorlap.algebra.polynomial import Monomial, Polynomial
from tensorlap.algebra.series import SeriesExpander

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


def resolved(conditions: Iterable[Condition], expander: Expander) -> list[Condition]:
    """The conditions in the form that is tested on numbers. In a series they are about leading parts."""
    found: set[Condition] = set()
    for requirement, subject, over in conditions:
        if is_random(subject):
            continue
        try:
            subject = (
                expander.leading(subject).part
                if isinstance(expander, SeriesExpander)
                else expander.expand(subject)
            )
        except AlgebraError:
            # What cannot be expanded is refused by the expression itself, unless it cancels there.
            continue
        subject = _without_positive_factors(subject)
        head, _ = subject.as_factor() or (None, ())
        if isinstance(head, Inverse) and requirement == "definite":
            subject = head.argument.renamed({ROW: FIRST, COLUMN: SECOND})
        number = subject.as_number()
        if number is None:
            found.add(Condition(requirement, subject, over))
        elif number == 0 and requirement not in ("nonnegative", "definite"):
            raise AlgebraError("this divides by, inverts or takes the log of something that is exactly zero")
    return sorted(
        found, key=lambda condition: (condition.over is None, condition.subject.key, condition.requirement)
    )


def _without_positive_factors(subject: Polynomial) -> Polynomial:
    if len(subject) != 1:
        return subject.scaled(1, -max((term.power for term, _ in subject), default=0))
    [(term, coefficient)] = subject
    signed = frozenset(part for part in term.parts if not isinstance(part[0].lone_head, Constant))
    return Polynomial([(Monomial(0, signed), 1 if coefficient > 0 else -1)])
