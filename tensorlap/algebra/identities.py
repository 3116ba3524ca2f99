"""Rewrites that only a proof needs. They keep the value, but would harm a numerical evaluation."""

from collections.abc import Callable
from math import floor, prod

from tensorlap.algebra import operations
from tensorlap.algebra.diagram import Diagram
from tensorlap.algebra.heads import onto
from tensorlap.algebra.operations import Function
from tensorlap.algebra.polynomial import (
    ONE,
    Compound,
    Group,
    Monomial,
    Polynomial,
    Rational,
    is_natural,
    of_diagram,
    total,
)
from tensorlap.algebra.series import exact_expander

_MOST_ROUNDS = 8


def _inside(diagram: Diagram) -> Polynomial:
    """The argument of a diagram that is one compound factor."""
    [(head, labels)] = diagram.factors
    assert isinstance(head, Compound)
    return head.argument.renamed(onto([str(label) for label in labels]))


def _rewritten(polynomial: Polynomial, rewrite: Callable[[Diagram, Rational], Polynomial]) -> Polynomial:
    return total(
        prod((rewrite(*part) for part in term.parts), start=ONE).scaled(coefficient, term.power)
        for term, coefficient in polynomial
    )


def with_brackets_open(polynomial: Polynomial) -> Polynomial:
    """Opens the outer brackets and nothing else, so that equal parts with no series can cancel."""

    def rewrite(diagram: Diagram, exponent: Rational) -> Polynomial:
        is_bracket = isinstance(diagram.lone_head, Group) and exponent == 1
        return with_brackets_open(_inside(diagram)) if is_bracket else of_diagram(diagram, exponent)

    return _rewritten(polynomial, rewrite)


def _is_function(diagram: Diagram, name: str) -> bool:
    return isinstance(diagram.lone_head, Function) and diagram.lone_head.name == name


def _split_exponential(diagram: Diagram, exponent: Rational) -> Polynomial:
    """exp(x + 2 y) is exp(x) exp(y)^2, and exp(log x) is x."""
    if not _is_function(diagram, "exp"):
        return of_diagram(diagram, exponent)
    product = ONE
    for term, coefficient in _inside(diagram):
        summand = Polynomial([(term, 1)])
        is_log = summand.as_factor() and all(_is_function(part, "log") for part in summand.diagrams)
        base = _inside(*summand.diagrams) if is_log else operations.function("exp", summand)
        product *= operations.power(base, coefficient * exponent)
    return product


def _split_bracket(diagram: Diagram, exponent: Rational) -> Polynomial:
    """(x + y)^(3/2) is (x + y) times its root."""
    if not isinstance(diagram.lone_head, Group) or exponent < 1 or is_natural(exponent):
        return of_diagram(diagram, exponent)
    return operations.power(_inside(diagram), floor(exponent)) * of_diagram(diagram, exponent % 1)


def numerator(expanded: Polynomial) -> Polynomial:
    """A polynomial that is zero exactly when this one is, with denominators cleared where they can be."""
    expand = exact_expander({}).expand
    for _ in range(_MOST_ROUNDS):
        before, expanded = expanded, expand(_rewritten(expanded, _split_exponential))
        lowest: dict[Diagram, Rational] = {}
        for term, _coefficient in expanded:
            for diagram, exponent in term.parts:
                if isinstance(diagram.lone_head, Group) and exponent < lowest.get(diagram, 0):
                    lowest[diagram] = exponent
        denominator = Monomial(0, frozenset((diagram, -floor(e)) for diagram, e in lowest.items()))
        expanded = expand(_rewritten(expanded * Polynomial([(denominator, 1)]), _split_bracket))
        if expanded == before or not expanded:
            break
    return expanded
