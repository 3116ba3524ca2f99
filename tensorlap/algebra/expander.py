"""Multiplies out brackets, takes expectations and pairs moments, exactly.

Every method takes a `limit` and may drop terms of that order or smaller. Here the limit is always
infinite; `series.SeriesExpander` gives it meaning. Assumptions enter here and nowhere earlier, which is
why they never affect a derivative.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import repeat
from math import inf
from typing import NamedTuple, TypeVar

from tensorlap import limits, progress
from tensorlap.algebra import isserlis, operations
from tensorlap.algebra.diagram import Diagram, Factor, Index
from tensorlap.algebra.distribution import distributed
from tensorlap.algebra.heads import AlgebraError, Head, Input, onto
from tensorlap.algebra.operations import (
    COLUMN,
    FIRST,
    ROW,
    SECOND,
    Coefficient,
    Expectation,
    Function,
    Inverse,
    Moment,
    Noise,
    Normal,
    Shifted,
    bound_by,
)
from tensorlap.algebra.polynomial import (
    ZERO,
    Compound,
    Group,
    Monomial,
    Polynomial,
    Rational,
    bracketed,
    is_natural,
    merge_deltas,
    of_diagram,
    of_factors,
    of_head,
    open_up,
    too_many_terms,
    total,
)
from tensorlap.algebra.product import refuse_long_product, side_by_side

#: Smallness: k for n^-k. Only infinity is ever a float.
Order = Rational | float
_What = TypeVar("_What", Head, Diagram)

# With fewer free slots than this, a bracket's moments give so few terms that waiting gains nothing.
_MANY_SLOTS = 6
_NEEDS_ORDER = "End the expression with `+ O(n^-k)`, or ask for one order with `coefficient(..., n^-k)`"


class Piece(NamedTuple):
    """A factor of a product: a bound on its order, how to expand it, and its labels."""

    floor: Order
    expand: Callable[[Order], Polynomial]
    labels: Sequence[str] = ()


class Expander:
    """With `as_written`, sums are multiplied out only where an expectation or a moment needs it."""

    def __init__(
        self,
        assumptions: Mapping[tuple[str, int], Order],
        coefficient: Callable[[Coefficient], Polynomial],
        as_written: bool = False,
    ) -> None:
        self.assumptions = assumptions
        self._coefficient = coefficient
        self._as_written = as_written
        self._expanded: dict[Head | Diagram, tuple[Order, Polynomial]] = {}
        self._settled: dict[frozenset[Head], bool] = {}

    def expand(self, polynomial: Polynomial, limit: Order = inf) -> Polynomial:
        """The polynomial in canonical form, with no moment or expectation left."""
        for head in operations.innermost_first([polynomial], self._expanded) if limit == inf else ():
            if not self._is_atom(head):
                self._cached(head, limit, self._head)
        expanded = self._paired(self._polynomial(polynomial, limit), limit)
        # Brackets can reappear as powers meet: sqrt(x + y) sqrt(x + y) is a sum again.
        while not self._as_written and any(isinstance(head, Group | Function) for head in expanded.heads):
            before, expanded = expanded, self._polynomial(expanded, limit)
            if expanded == before:
                break
        return merge_deltas(expanded)

    # ---- What a series changes

    def _floor(self, diagram: Diagram, exponent: Rational = 1) -> Order:
        return 0

    def _head_floor(self, head: Head) -> Order:
        return 0

    def _lowest(self, expanded: Polynomial) -> Order:
        return 0

    def _truncated(self, expanded: Polynomial, limit: Order) -> Polynomial:
        return expanded

    def _times(self, left: Polynomial, right: Polynomial, limit: Order) -> Polynomial:
        return left * right

    def _power(self, base: Polynomial, exponent: Rational, limit: Order) -> Polynomial:
        return operations.power(self.expand(base), exponent)

    def _inverse(self, head: Inverse, limit: Order) -> Polynomial:
        return operations.inverse(self.expand(head.argument), ROW, COLUMN, head.ranges[0])

    def _function(self, head: Function, limit: Order) -> Polynomial:
        if head.over is not None:
            return operations.logdet(self.expand(head.argument), FIRST, SECOND, head.over)
        return operations.function(head.name, self.expand(head.argument))

    def _shifted(self, head: Shifted, limit: Order) -> Polynomial:
        raise AlgebraError(f"`shift` is an endless series. {_NEEDS_ORDER}")

    # ---- Sums and products

    def assumed(self, head: Head) -> Order:
        return self.assumptions.get((head.name, head.rank), 0) if isinstance(head, Input) else 0

    def _is_atom(self, head: Head) -> bool:
        if isinstance(head, Inverse):
            return isinstance(head.inverts, Input) and not self.assumed(head.inverts)
        if isinstance(head, Compound):
            return isinstance(head, Moment | Noise | Normal)
        return self.assumed(head) != inf

    def _is_settled(self, diagram: Diagram, exponent: Rational) -> bool:
        heads = diagram.heads
        if heads not in self._settled:
            self._settled[heads] = all(map(self._is_atom, heads))
        return self._settled[heads] and is_natural(exponent)

    def _polynomial(self, polynomial: Polynomial, limit: Order) -> Polynomial:
        """Multiplied out, but with moments waiting for the tensors that they will contract with."""
        if all(self._is_settled(*part) for term, _ in polynomial for part in term.parts):
            return self._truncated(polynomial, limit)
        return total(self._term(term, coefficient, limit) for term, coefficient in polynomial)

    def _term(self, term: Monomial, coefficient: Rational, limit: Order) -> Polynomial:
        waiting = sorted((p for p in term.parts if not self._is_settled(*p)), key=lambda part: part[0].key)
        settled = Polynomial([(Monomial(term.power, term.parts.difference(waiting)), coefficient)])
        pieces = [Piece(self._floor(*part), partial(self._part, *part)) for part in waiting]
        return self._product(settled, pieces, limit)

    def _part(self, diagram: Diagram, exponent: Rational, limit: Order) -> Polynomial:
        if not is_natural(exponent):
            return self._power(of_diagram(diagram), exponent, limit)
        floor = self._floor(diagram)
        base = self._cached(diagram, limit - (exponent - 1) * floor, self._diagram)
        return self._natural_power(base, int(exponent), limit)

    def _natural_power(self, base: Polynomial, exponent: int, limit: Order) -> Polynomial:
        if len(base) <= 1 or exponent == 1:
            return self._truncated(operations.power(base, exponent), limit)
        half, odd = divmod(exponent, 2)
        lowest = self._lowest(base)
        root = self._natural_power(base, half, limit - (half + odd) * lowest)
        square = self._times(root, root, limit - odd * lowest)
        return self._times(square, base, limit) if odd else square

    def _diagram(self, diagram: Diagram, limit: Order) -> Polynomial:
        positions = [at for at, (head, _) in enumerate(diagram.factors) if not self._is_atom(head)]
        rest, taken, ranges = open_up(diagram, positions)
        pieces = [
            Piece(self._head_floor(head), partial(self._factor, head, labels), labels)
            for head, labels in _adjacent_first(taken)
        ]
        product = self._product(rest, pieces, limit, ranges)
        return distributed(product) if self._as_written else product

    def _factor(self, head: Head, labels: Sequence[str], limit: Order) -> Polynomial:
        if len(set(labels)) < len(labels) and isinstance(head, Group | Function):
            # With two of its slots joined, what is inside may simplify: exp(w_a - w_a) is 1.
            return self._polynomial(operations.applied(head, labels), limit)
        return self._cached(head, limit, self._head).renamed(onto(labels))

    def _product(
        self,
        start: Polynomial,
        pieces: Sequence[Piece],
        limit: Order,
        summed: Mapping[str, str] | None = None,
    ) -> Polynomial:
        """`start` times the pieces, summing each label as soon as its last piece is in."""
        waiting = dict(summed or {})
        last_use = {label: at for at, piece in enumerate(pieces) for label in piece.labels}
        product = start
        for at, piece in enumerate(pieces):
            later = sum(other.floor for other in pieces[at + 1 :])
            if not product or self._lowest(product) + piece.floor + later >= limit:
                return ZERO
            factor = piece.expand(limit - later - self._lowest(product))
            product = self._times(product, factor, limit - later)
            if len(product) > 1:
                product = product.summed({k: waiting.pop(k) for k in list(waiting) if last_use[k] <= at})
        return self._truncated(product.summed(waiting), limit)

    def _cached(self, what: _What, limit: Order, expand: Callable[[_What, Order], Polynomial]) -> Polynomial:
        reached, expanded = self._expanded.get(what, (-inf, ZERO))
        if reached < limit:
            try:
                reached, expanded = self._expanded[what] = limit, expand(what, limit)
            except AlgebraError as error:
                error.trail += [what] if isinstance(what, Head) else []
                raise
        return expanded if reached == limit else self._truncated(expanded, limit)

    # ---- Heads

    def _head(self, head: Head, limit: Order) -> Polynomial:
        match head:
            case Group():
                return self._bracket(self._polynomial(head.argument, limit), head, limit)
            case Expectation():
                return self._bracket(self._expectation(head, limit), head, limit)
            case Coefficient():
                return self._bracket(self._polynomial(self._coefficient(head), limit), head, limit)
            case Inverse():
                return self._inverse(head, limit)
            case Function():
                return self._function(head, limit)
            case Shifted():
                return self._shifted(head, limit)
        return ZERO if self.assumed(head) == inf else of_head(head)

    def _bracket(self, inside: Polynomial, head: Head, limit: Order) -> Polynomial:
        if head.rank < _MANY_SLOTS:
            inside = self._paired(inside, limit)
        if not self._as_written:
            return inside
        live = Polynomial(
            (term, coefficient)
            for term, coefficient in inside
            if any(operations.is_random(diagram) or isserlis.has_moment(diagram) for diagram, _ in term.parts)
        )
        return live + bracketed(inside - live)

    # ---- Expectations and moments

    def _expectation(self, head: Expectation, limit: Order) -> Polynomial:
        inside = self._paired(self._polynomial(head.argument, limit), limit)
        return total(_as_moments(term, head).scaled(coefficient) for term, coefficient in inside)

    def _paired(self, expanded: Polynomial, limit: Order) -> Polynomial:
        while isserlis.has_moment(expanded):
            sizes = estimated_sizes(expanded)
            work, done = sum(sizes.values()), 0
            paired = {}
            for diagram, size in sizes.items():
                paired[diagram] = isserlis.pair_largest_moment(diagram)
                done += size
                progress.watcher.get()(done / work)
            expanded = self._polynomial(total(self._put(paired, *term) for term in expanded), limit)
        return expanded

    def _put(self, paired: Mapping[Diagram, Polynomial], term: Monomial, coefficient: Rational) -> Polynomial:
        inner = [part for part in term.parts if part[0] in paired]
        product = Polynomial([(Monomial(term.power, term.parts.difference(inner)), coefficient)])
        for diagram, exponent in inner:
            product *= operations.power(paired[diagram], exponent)
        return product


def estimated_sizes(expanded: Polynomial) -> dict[Diagram, int]:
    """How many terms each diagram with a moment will give, at least. Refuses too many in all."""
    sizes: dict[Diagram, int] = {}
    work = 0
    for diagram in sorted(filter(isserlis.has_moment, expanded.diagrams), key=lambda diagram: diagram.key):
        sizes[diagram] = isserlis.terms_at_least(diagram)
        work += sizes[diagram]
        if work > limits.TERMS:
            raise too_many_terms()
    return sizes


def _as_moments(term: Monomial, expectation: Expectation) -> Polynomial:
    """The expectation of one term: each vector's factors become the slots of one moment."""
    random = [part for part in term.parts if bound_by(expectation.binder, part[0])]
    copies: list[Diagram] = []
    for diagram, exponent in random:
        buried = any(bound_by(expectation.binder, head) - {head} for head in diagram.heads)
        if buried or not is_natural(exponent):
            raise AlgebraError(
                "this is the expectation of something that is not a polynomial in the normal vectors, "
                f"so it has a value only as a series, in which they must be small. {_NEEDS_ORDER}"
            )
        refuse_long_product(int(exponent))
        copies += repeat(diagram, int(exponent))
    factors: list[Factor] = []
    slots: dict[Noise, list[Index]] = {}
    for head, indices in side_by_side(copies):
        if isinstance(head, Noise) and head.binder == expectation.binder:
            slots.setdefault(head, []).append(indices[0])
        else:
            factors.append((head, indices))
    if any(len(indices) % 2 for indices in slots.values()):
        return ZERO
    for noise, held in slots.items():
        factors.append((operations.moment(noise.argument, noise.ranges[0], len(held)), tuple(held)))
    return of_factors(factors) * Polynomial([(Monomial(term.power, term.parts.difference(random)), 1)])


def _adjacent_first(factors: list[tuple[Head, tuple[str, ...]]]) -> list[tuple[Head, tuple[str, ...]]]:
    """An order that closes labels early, so that partial products merge as they grow."""
    ordered, open_labels = [], set[str]()
    while factors:
        factor = max(factors, key=lambda factor: len(open_labels.intersection(factor[1])))
        factors.remove(factor)
        ordered.append(factor)
        open_labels.update(factor[1])
    return ordered
