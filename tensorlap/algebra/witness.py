"""Evidence that the leading part of a series does not vanish, so that it may be divided by.

`v_i v_j + delta_ij/n` has a leading part that is never invertible, and expanding about it would prove
false claims. A leading part that is not plainly regular is evaluated at seeded random points of several
dimensions and signs. It is trusted only if it is safely non-zero at each one where it has a value.
"""

from functools import lru_cache

from tensorlap.algebra.heads import PARAMETERS, Delta, Input
from tensorlap.algebra.operations import Normal
from tensorlap.algebra.polynomial import Compound, Polynomial, is_natural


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


@lru_cache(maxsize=256)
def is_regular(leading: Polynomial, pair: tuple[str, ...] = ()) -> bool:
    """Whether a scalar is non-zero, or the matrix with this `pair` of labels invertible, in every row."""
    if len(leading) == 1 and is_rational(leading):
        joining = [diagram for diagram in leading.diagrams if set(pair) & diagram.labels.keys()]
        has_delta = any(isinstance(d.lone_head, Delta) for d in leading.diagrams if d not in joining)
        if not has_delta and not pair:
            return True
        if not has_delta and len(joining) == 1 and all(label in joining[0].labels for label in pair):
            ranges = {range_ for head in joining[0].heads for range_ in head.ranges}
            if joining[0].lone_head or ranges == {PARAMETERS}:
                return True
    # Nearly every series is settled above, and then needs no NumPy.
    from tensorlap.algebra.sampling import is_regular_at_samples

    return is_regular_at_samples(leading, pair)
