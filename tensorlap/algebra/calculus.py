"""Derivatives, shifts, replacements and expectations, all exact.

A shift is a substitution: `shift(f, s)` is `f` with each function in it taken at θ + s. So no
operator needs a series, and truncation can wait until all of them have acted.
"""

from collections.abc import Callable
from fractions import Fraction
from itertools import combinations, count

from tensorlap.algebra import operations
from tensorlap.algebra.diagram import Diagram
from tensorlap.algebra.heads import PARAMETERS, Head, Input, delta, onto, slot_labels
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
)
from tensorlap.algebra.polynomial import (
    ONE,
    ZERO,
    Compound,
    Monomial,
    Polynomial,
    bracketed,
    of_diagram,
    of_head,
    open_up,
    product_of,
    total,
)
from tensorlap.algebra.series import coefficient_value

_counter = count()


def fresh_label() -> str:
    return f"~{next(_counter)}"


def varies(head: Head) -> bool:
    """Whether a leaf is a function of θ."""
    return isinstance(head, Input) and head.varies


# ---- Substitution


class _Substitution:
    """Puts `image(leaf)` for each chosen leaf, at any depth. An image is written in slot labels.

    If the substitution is itself a shift, its `step` adds to the step of any shift that it meets.
    """

    def __init__(
        self, chosen: Callable[[Head], bool], image: Callable[[Head], Polynomial], step: Polynomial = ZERO
    ) -> None:
        self._chosen = chosen
        self._image = image
        self._step = step
        self._heads: dict[Head, Polynomial] = {}

    def __call__(self, polynomial: Polynomial) -> Polynomial:
        images = {
            diagram: self._diagram(diagram) for diagram in polynomial.diagrams if self._touches(diagram)
        }
        if not images:
            return polynomial
        terms = []
        for term, coefficient in polynomial:
            changed = [part for part in term.parts if part[0] in images]
            kept = Monomial(0, term.parts.difference(changed))
            factors = [operations.power(images[diagram], exponent) for diagram, exponent in changed]
            factors += [Polynomial([(kept, 1)])] if kept.parts else []
            terms.append(product_of(factors).scaled(coefficient, term.power))
        return total(terms)

    def _touches(self, value: Diagram | Head) -> bool:
        return any(map(self._chosen, value.leaves))

    def _diagram(self, diagram: Diagram) -> Polynomial:
        positions = [at for at, (head, _) in enumerate(diagram.factors) if self._touches(head)]
        rest, taken, ranges = open_up(diagram, positions)
        images = [self._head(head).renamed(onto(labels)) for head, labels in taken]
        return product_of(images if diagram.lone_head else [rest, *images]).summed(ranges)

    def _head(self, head: Head) -> Polynomial:
        if head not in self._heads:
            self._heads[head] = self._image(head) if self._chosen(head) else self._rebuilt(head)
        return self._heads[head]

    def _rebuilt(self, head: Head) -> Polynomial:
        assert isinstance(head, Compound)
        if isinstance(head, Coefficient):
            return self(coefficient_value(head))
        argument = self(head.argument)
        match head:
            case Inverse():
                return operations.inverse(argument, ROW, COLUMN, head.ranges[0])
            case Function(over=str(range_)):
                return operations.logdet(argument, FIRST, SECOND, range_)
            case Function():
                return operations.function(head.name, argument)
            case Moment():
                return of_head(operations.moment(argument, head.ranges[0], head.rank))
            case Noise():
                operations.refuse_rows(argument)
                return of_head(Noise(head.ranges, head.groups, argument, head.name, head.binder))
            case Expectation():
                return operations.expectation(argument, head.binder)
            case Shifted():
                replaced = self._chosen(head.input) and not self._step
                return shift(
                    self._head(head.input) if replaced else of_head(head.input), argument + self._step
                )
        return argument


def replace(polynomial: Polynomial, images: dict[str, Callable[[Input], Polynomial]]) -> Polynomial:
    """Puts an image for each input of the given names, all at once."""

    def image(head: Head) -> Polynomial:
        assert isinstance(head, Input)
        return images[head.name](head)

    return _Substitution(lambda head: isinstance(head, Input) and head.name in images, image)(polynomial)


def shift(polynomial: Polynomial, step: Polynomial) -> Polynomial:
    """The polynomial at θ + step, where the step's own index is `FIRST`."""
    # The step's rows travel under private names, so that no slot label on the way captures them.
    hidden = {label: fresh_label() for label in step.labels if label != FIRST}
    step = step.renamed(hidden)

    def image(head: Head) -> Polynomial:
        assert isinstance(head, Input)
        return operations.shifted(head, slot_labels(head.rank), step)

    moved = _Substitution(varies, image, step)(polynomial) if step else polynomial
    return moved.renamed({private: label for label, private in hidden.items()})


def expect(polynomial: Polynomial) -> Polynomial:
    """The expectation over every normal vector that no inner expectation has bound."""
    binder = 1 + max((head.level for head in polynomial.heads), default=0)

    def image(head: Head) -> Polynomial:
        assert isinstance(head, Normal)
        return head.mean + of_head(Noise(head.ranges, head.groups, head.argument, head.name, binder))

    return operations.expectation(_Substitution(lambda h: isinstance(h, Normal), image)(polynomial), binder)


def centred(polynomial: Polynomial) -> Polynomial:
    """With each normal vector written as its mean plus one of mean zero, whose true size then shows."""

    def image(head: Head) -> Polynomial:
        assert isinstance(head, Normal)
        return head.mean + of_head(Normal(head.ranges, head.groups, head.argument, head.name, ZERO))

    return _Substitution(lambda head: isinstance(head, Normal), image)(polynomial)


# ---- Differentiation


def differentiate(polynomial: Polynomial, label: str) -> Polynomial:
    """The partial derivative in θ, along the index `label`."""
    along = fresh_label()
    return _Derivative(along)(polynomial).renamed({along: label})


class _Derivative:
    """The derivative in θ, or in one noise vector, along an index that nothing else uses."""

    def __init__(self, label: str, noise: Noise | None = None) -> None:
        self._label = label
        self._noise = noise
        self._heads: dict[Head, Polynomial] = {}

    def __call__(self, polynomial: Polynomial) -> Polynomial:
        slopes = {
            diagram: self._diagram(diagram) for diagram in polynomial.diagrams if self._touches(diagram)
        }
        return total(
            Polynomial([(term, coefficient * exponent)]) * of_diagram(diagram, -1) * slopes[diagram]
            for term, coefficient in polynomial
            for diagram, exponent in term.parts
            if diagram in slopes
        )

    def _touches(self, value: Diagram | Head) -> bool:
        return self._noise in value.leaves if self._noise else any(map(varies, value.leaves))

    def _diagram(self, diagram: Diagram) -> Polynomial:
        terms = []
        for position, (head, _) in enumerate(diagram.factors):
            if self._touches(head):
                if head not in self._heads:
                    self._heads[head] = self._head(head)
                rest, [(_, labels)], ranges = open_up(diagram, [position])
                terms.append((rest * bracketed(self._heads[head]).renamed(onto(labels))).summed(ranges))
        return total(terms)

    def _head(self, head: Head) -> Polynomial:
        slots = slot_labels(head.rank)
        match head:
            case Input():
                return of_head(head.differentiated(1), (*slots, self._label))
            case Noise():
                return of_head(delta(head.ranges[0]), (ROW, self._label)) if head is self._noise else ZERO
            case Coefficient():
                return self(coefficient_value(head))
            case Expectation():
                return self._expectation(head)
        assert isinstance(head, Compound)
        inner = bracketed(self(head.argument))
        p, q = fresh_label(), fresh_label()
        match head:
            case Inverse():
                left, right = of_head(head, (ROW, p, *slots[2:])), of_head(head, (q, COLUMN, *slots[2:]))
                middle = inner.renamed({ROW: p, COLUMN: q})
                return -(left * middle * right).summed(dict.fromkeys((p, q), head.ranges[0]))
            case Function(over=str(range_)):
                transposed = operations.inverse(head.argument, FIRST, SECOND, range_).renamed(
                    {FIRST: q, SECOND: p}
                )
                return (transposed * inner.renamed({FIRST: p, SECOND: q})).summed({p: range_, q: range_})
            case Function():
                return inner * (of_head(head) if head.name == "exp" else operations.power(head.argument, -1))
            case Moment():
                return self._moment(head, inner)
            case Shifted():
                own = slots[: head.input.rank]
                gradient = operations.shifted(head.input.differentiated(1), (*own, p), head.argument)
                through_step = (gradient * inner.renamed({FIRST: p})).summed({p: PARAMETERS})
                return through_step if self._noise else through_step + gradient.renamed({p: self._label})
        return inner

    def _moment(self, head: Moment, slope: Polynomial) -> Polynomial:
        """Each pair of slots in turn takes the covariance's derivative."""
        slots = slot_labels(head.rank)
        lower = operations.moment(head.argument, head.ranges[0], head.rank - 2)
        return total(
            slope.renamed({ROW: p, COLUMN: q})
            * (of_head(lower, tuple(s for s in slots if s not in (p, q))) if lower.rank else ONE)
            for p, q in combinations(slots, 2)
        )

    def _expectation(self, head: Expectation) -> Polynomial:
        """Price's theorem: a change in the covariance acts as half the second derivative in the vector."""
        terms = [self(head.argument)]
        for noise in operations.bound_by(head.binder, head.argument):
            if slope := self(noise.argument):
                p, q = fresh_label(), fresh_label()
                curvature = _Derivative(q, noise)(_Derivative(p, noise)(head.argument))
                product = curvature * bracketed(slope).renamed({ROW: p, COLUMN: q})
                terms.append(product.summed(dict.fromkeys((p, q), noise.ranges[0])).scaled(Fraction(1, 2)))
        return operations.expectation(total(terms), head.binder)
