"""Multiplies out brackets, takes expectations and pairs moments, exactly.

Every method takes a `limit` and may drop terms of that order or smaller. Here the limit is always
infinite; `series.SeriesExpander` gives it meaning. Assumptions enter here and nowhere earlier, which is
why they never affect a derivative.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from math import inf
from typing import NamedTuple, TypeVar

from tensorlap import limits, progress
from tensorlap.algebra import averaging, bartlett, calculus, isserlis, operations
from tensorlap.algebra.averaging import NEEDS_ORDER
from tensorlap.algebra.diagram import Diagram
from tensorlap.algebra.distribution import distributed
from tensorlap.algebra.heads import AlgebraError, Array, Block, Constant, Delta, Head, Input, unknown_kind
from tensorlap.algebra.labels import COLUMN, ROW, onto, slot_labels
from tensorlap.algebra.observations import FREE, Cumulant, Deviation, Mean, Observed, cumulant
from tensorlap.algebra.one_dimension import ONE_DIMENSION
from tensorlap.algebra.operations import (
    Assumptions,
    BlockInverse,
    BlockLogdet,
    Expectation,
    Function,
    Inverse,
    Lazy,
    Moment,
    Noise,
    Normal,
    Order,
    Root,
    Shifted,
    Slope,
    Unknown,
)
from tensorlap.algebra.polynomial import (
    ONE,
    ZERO,
    Group,
    Monomial,
    Polynomial,
    Rational,
    bracketed,
    is_natural,
    merge_deltas,
    of_diagram,
    of_head,
    open_up,
    too_many_terms,
    total,
)
from tensorlap.algebra.tilting import tilted

_What = TypeVar("_What", Head, Diagram)
#: What is left of its own accord when everything has been multiplied out.
_ATOMS = (Array, Constant, Delta, Block, Moment, Noise, Normal, Deviation, Unknown)

# With fewer free slots than this, a bracket's moments give so few terms that waiting gains nothing.
_MANY_SLOTS = 6


class Piece(NamedTuple):
    """A factor of a product: a bound on its order, how to expand it, and its labels."""

    floor: Order
    expand: Callable[[Order], Polynomial]
    labels: Sequence[str] = ()


class Expander:
    """With `as_written`, sums are multiplied out only where an expectation or a moment needs it."""

    def __init__(self, assumptions: Assumptions, as_written: bool = False) -> None:
        self.assumptions = assumptions
        self._as_written = self._keeps_digits = as_written
        self._expanded: dict[Head | Diagram, tuple[Order, Polynomial]] = {}
        self._settled: dict[frozenset[Head], bool] = {}

    def expand(self, polynomial: Polynomial, limit: Order = inf) -> Polynomial:
        """The polynomial in canonical form, with no moment or expectation left."""
        if limit == inf:
            for head in operations.innermost_first([polynomial], self._expanded):
                if not self._is_atom(head):
                    self._cached(head, limit, self._head)
        expanded = self._paired(self._polynomial(polynomial, limit), limit)
        if ONE_DIMENSION in self.assumptions and ONE_DIMENSION in expanded.heads:
            expanded = self._polynomial(expanded, limit)  # A sum over an index that a term lacks gave d.
        # Brackets can reappear as powers meet: sqrt(x + y) sqrt(x + y) is a sum again.
        seen: list[Polynomial] = []
        while not self._as_written and any(isinstance(head, Group | Function) for head in expanded.heads):
            seen.append(expanded)
            expanded = self._polynomial(expanded, limit)
            if expanded in seen:  # A head with many slots can go round several equal forms.
                break
        if not self._as_written and any(isinstance(head, Function) for head in expanded.heads):
            expanded = operations.without_opposite_exponentials(expanded)
        return merge_deltas(expanded)

    # ---- What a series changes

    def _floor(self, diagram: Diagram, exponent: Rational = 1) -> Order:
        return 0

    def _head_floor(self, head: Head) -> Order:
        return 0

    def _polynomial_floor(self, polynomial: Polynomial) -> Order:
        return 0

    def size(self, polynomial: Polynomial, enough: Order = inf) -> Order:
        return 0

    def _lowest(self, expanded: Polynomial) -> Order:
        return 0

    def _truncated(self, expanded: Polynomial, limit: Order) -> Polynomial:
        return expanded

    def _times(self, left: Polynomial, right: Polynomial, limit: Order) -> Polynomial:
        return left * right

    def _power(self, base: Polynomial, exponent: Rational, limit: Order) -> Polynomial:
        return operations.power(self.expand(base), exponent)

    def _inverse(self, head: Inverse | BlockInverse, limit: Order) -> Polynomial:
        return operations.inverse(self.expand(head.argument), ROW, COLUMN, head.ranges[0], head.block)

    def _function(self, head: Function | BlockLogdet, limit: Order) -> Polynomial:
        if head.over is not None:
            return operations.determinant_like(head, self.expand(head.argument))
        return operations.function(head.name, self.expand(head.argument))

    def _shifted(self, head: Shifted, limit: Order) -> Polynomial:
        raise AlgebraError(f"`shift` is an endless series. {NEEDS_ORDER}")

    def _root(self, head: Root, limit: Order) -> Polynomial:
        raise AlgebraError(
            f"`{head.unknown.name}` is the root of an equation, and an endless series. {NEEDS_ORDER}"
        )

    # ---- Sums and products

    def assumed(self, head: Head) -> Order:
        return self.assumptions.get(head, 0)

    def _is_zero(self, head: Head) -> bool:
        return self.assumed(head) == inf

    def _is_atom(self, head: Head) -> bool:
        if isinstance(head, Inverse):
            return isinstance(head.inverts, Input) and not self.assumed(head.inverts)
        if isinstance(head, BlockInverse):
            return isinstance(matrix := head.restricts[0], Input | Delta) and not self.assumed(matrix)
        if isinstance(head, Constant):
            return head not in self.assumptions
        if isinstance(head, Observed):
            return head.is_centred or head.varies or head.binder == FREE or not self._keeps_digits
        if bartlett.is_eliminated(head):
            # An assumption about another cumulant of its identity may bear on this one's order too.
            return not any(
                isinstance(other, Cumulant) and other.rank == head.rank for other in self.assumptions
            )
        return isinstance(head, _ATOMS) and not self._is_zero(head)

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
        if exponent > 1 and floor < 0:
            # Large parts often cancel, as in a likelihood ratio, and the last order is most of the work.
            floor = self.size(of_diagram(diagram), 0)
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
            case Mean():
                return self._bracket(self._mean(head, limit), head, limit)
            case Lazy():
                return self._bracket(self._polynomial(head.value, limit), head, limit)
            case Slope():
                return self._bracket(self._slope(head, limit), head, limit)
            case Inverse() | BlockInverse():
                return self._inverse(head, limit)
            case Function() | BlockLogdet():
                return self._function(head, limit)
            case Shifted():
                return self._shifted(head, limit)
            case Root():
                return self._root(head, limit)
            case Constant() if head in self.assumptions:
                return ONE
            case Input() if self._is_zero(head):
                return ZERO
            case Observed():
                return self._centred(head, limit)
            case Cumulant():
                return self._polynomial(bartlett.solved(head), limit)
        raise unknown_kind(head)

    def _centred(self, head: Observed, limit: Order) -> Polynomial:
        """Its mean plus the rest, so that in `E[(x - m)^4]` the mean meets `m` before any power is taken."""
        mean = self._polynomial(cumulant([(head, slot_labels(head.rank))]), limit)
        return mean + of_head(replace(head, is_centred=True))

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
        if (plain := tilted(inside, head.binder)) is not inside:
            inside = self._polynomial(plain, limit)
        rooms = (limit - self._lowest(Polynomial([term])) for term in inside)
        expected = (
            averaging.expected(term, head.binder, self._is_zero, room).scaled(coefficient)
            for (term, coefficient), room in zip(inside, rooms)
        )
        return self._polynomial(total(expected), limit)

    def _mean(self, head: Mean, limit: Order) -> Polynomial:
        inside = self._paired(self._polynomial(head.argument, limit), limit)
        means = (averaging.averaged(t, head.binder, head.sample, self._is_zero).scaled(c) for t, c in inside)
        return self._polynomial(total(means), limit)

    @cached_property
    def _for_every_point(self) -> "Expander":
        """An expander whose results may be differentiated, as it assumes nothing that holds only at θ."""
        return type(self)({head: order for head, order in self.assumptions.items() if not head.moves})

    def _slope(self, head: Slope, limit: Order) -> Polynomial:
        along = slot_labels(head.entry, head.rank - head.entry)
        expanded = self._for_every_point.expand(head.argument, limit)
        return self._polynomial(calculus.differentiate(expanded, *along), limit)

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


def _adjacent_first(factors: list[tuple[Head, tuple[str, ...]]]) -> list[tuple[Head, tuple[str, ...]]]:
    """An order that closes labels early, so that partial products merge as they grow."""
    ordered, open_labels = [], set[str]()
    while factors:
        factor = max(factors, key=lambda factor: len(open_labels.intersection(factor[1])))
        factors.remove(factor)
        ordered.append(factor)
        open_labels.update(factor[1])
    return ordered
