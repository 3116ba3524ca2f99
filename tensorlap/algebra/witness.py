"""Evidence that the leading part of a series does not vanish, so that it may be divided by.

`v_i v_j + delta_ij/n` has a leading part that is never invertible, and expanding about it would prove
false claims. A leading part is trusted only if one point is found where it is safely non-zero. The points
tried make every tensor a number times the generalised identity (1 where all its indices agree), at
which a diagram is a product of numbers and a matrix is `a I + b J`, with J all ones.
"""

import math
from random import Random

from tensorlap.algebra.diagram import Diagram
from tensorlap.algebra.heads import Constant, Delta, Head, Input
from tensorlap.algebra.operations import Function, Inverse, Normal
from tensorlap.algebra.polynomial import Compound, Monomial, Polynomial, is_natural

_SIZES = (1, 2, 3, 5)
_SIGNS = (1, -1)
_MARGIN = 1e-9


def is_rational(polynomial: Polynomial) -> bool:
    """Whether the terms are known to be independent, so that the sum is zero only if it has none.

    That is so for whole powers of diagrams of inputs, inverses of inputs and normal vectors.
    """
    return all(
        not isinstance(head, Compound) or isinstance(head, Normal) or isinstance(head.inverts, Input)
        for head in polynomial.heads
    ) and all(
        is_natural(exponent) or (exponent.denominator == 1 and not isinstance(diagram.lone_head, Delta))
        for term, _ in polynomial
        for diagram, exponent in term.parts
    )


def is_nonzero(scalar: Polynomial) -> bool:
    # A delta between rows is zero off the diagonal, which the points here never look at.
    scalar = Polynomial(
        term
        for term in scalar
        if not any(isinstance(diagram.lone_head, Delta) for diagram, _ in term[0].parts)
    )
    return bool(scalar) and (is_rational(scalar) or _holds(scalar, (), sizes=(2,)))


def is_invertible(matrix: Polynomial, row: str, column: str) -> bool:
    return _holds(matrix, (row, column), _SIZES)


def _holds(polynomial: Polynomial, pair: tuple[str, ...], sizes: tuple[int, ...]) -> bool:
    """Whether every eigenvalue is non-zero at each point where it is defined, and there is such a point."""
    defined = False
    for size in sizes:
        for sign in _SIGNS:
            point = _Point(size, sign)
            try:
                values = [(point.term(term) * c, _joins(term, pair)) for term, c in polynomial]
            except (ArithmeticError, ValueError):
                continue
            defined = True
            diagonal = sum(value for value, joined in values if joined)
            along_ones = diagonal + size * sum(value for value, joined in values if not joined)
            noise = _MARGIN * sum(abs(value) for value, _ in values)
            if abs(along_ones) <= noise or (size > 1 and abs(diagonal) <= noise):
                return False
    return defined


def _joins(term: Monomial, pair: tuple[str, ...]) -> bool:
    return not pair or any(all(label in diagram.labels for label in pair) for diagram, _ in term.parts)


class _Point:
    def __init__(self, size: int, sign: int) -> None:
        self.size = size
        self.sign = sign

    def term(self, term: Monomial) -> float:
        factors = [math.pow(self._diagram(diagram), exponent) for diagram, exponent in term.parts]
        return math.pow(1.37, term.power) * math.prod(factors)

    def _diagram(self, diagram: Diagram) -> float:
        value = math.prod(self._head(head) for head, _ in diagram.factors)
        return value * self.size if diagram.has_sums and not diagram.labels else value

    def _head(self, head: Head) -> float:
        if isinstance(head, Constant):
            return math.pi if head.name == "pi" else self.size
        if not isinstance(head, Compound):
            return 1.0 if isinstance(head, Delta) else self.sign * Random(head.key).uniform(0.5, 1.5)
        inside = sum(self.term(term) * coefficient for term, coefficient in head.argument)
        if isinstance(head, Function):
            return (
                math.exp(inside) if head.name == "exp" else math.log(inside) * (self.size if head.over else 1)
            )
        return 1 / inside if isinstance(head, Inverse) else inside
