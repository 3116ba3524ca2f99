"""The value of an expression, and the summation rules by which values multiply and add."""

from collections import Counter
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from tensorlap.algebra import operations
from tensorlap.algebra.conditions import Condition, Conditions, Requirement
from tensorlap.algebra.heads import PARAMETERS
from tensorlap.algebra.polynomial import Monomial, Polynomial, Rational, bracketed, product_of, total
from tensorlap.errors import Span, TensorlapError


class Value(NamedTuple):
    polynomial: Polynomial
    span: Span
    #: Each occurrence of an index that the summation convention governs.
    free: tuple[str, ...] = ()
    #: The range of each index that only `sum` sums: rows, and letters bound by an enclosing `sum`.
    rows: Mapping[str, str] = MappingProxyType({})
    conditions: Conditions = frozenset()
    #: Whether there is a function of θ in it, even one that cancels.
    varies: bool = False
    #: A literal 0, which fits any free indices.
    blank: bool = False

    @property
    def ranges(self) -> dict[str, str]:
        return {**dict.fromkeys(self.free, PARAMETERS), **self.rows}

    def giving(self, polynomial: Polynomial) -> "Value":
        return self._replace(polynomial=polynomial)

    def requiring(self, requirement: Requirement, subject: Polynomial) -> "Value":
        if subject.as_number() is not None:
            return self
        return self._replace(conditions=self.conditions | {Condition(requirement, subject)})


def joined(polynomial: Polynomial, span: Span, free: Sequence[str], parts: Sequence[Value]) -> Value:
    """A value made from others, which inherits their rows and conditions."""
    rows = {label: range_ for part in parts for label, range_ in part.rows.items()}
    conditions = frozenset[Condition]().union(*[part.conditions for part in parts])
    return Value(polynomial, span, tuple(free), rows, conditions, any(part.varies for part in parts))


def multiplied(factors: Sequence[Value], span: Span) -> Value:
    """The product, with its repeated indices not yet summed."""
    if len(factors) == 1:
        return factors[0]
    free = [index for factor in factors for index in factor.free]
    return joined(product_of(factor.polynomial for factor in factors), span, free, factors)


def closed(value: Value) -> Value:
    """Sums the indices that occur twice, which makes them private."""
    counts = Counter(value.free)
    if len(counts) == len(value.free):
        return value
    for index, count in counts.items():
        if count > 2:
            raise TensorlapError(
                f"the index `{index}` occurs {count} times in this product. "
                f"Rename a pair, or write `sum_{index}` to sum over them all",
                value.span,
            )
    twice = {index: PARAMETERS for index, count in counts.items() if count == 2}
    free = tuple(index for index in value.free if index not in twice)
    return value._replace(polynomial=bracketed(value.polynomial).summed(twice), free=free)


def scalar(value: Value, role: str) -> Value:
    value = closed(value)
    if value.free:
        raise TensorlapError(f"{role} must be a scalar, but this has {describe(value.free)}", value.span)
    return value


def raised(base: Value, exponent: Rational, span: Span) -> Value:
    if exponent.denominator != 1:
        base = base.requiring("positive" if exponent < 0 else "nonnegative", base.polynomial)
    elif exponent < 0:
        base = base.requiring("nonzero", base.polynomial)
    polynomial = operations.power(base.polynomial, exponent)
    return Value(polynomial, span, base.free * int(exponent), base.rows, base.conditions, base.varies)


def logarithm(value: Value) -> Value:
    return value.requiring("positive", value.polynomial).giving(operations.function("log", value.polynomial))


def _is_constant_function(term: tuple[Monomial, Rational]) -> bool:
    heads = [head for diagram, _ in term[0].parts for head in diagram.heads]
    inside = (inner for head in heads if isinstance(head, operations.Function) for inner, _ in head.argument)
    return any(inner.power for inner in inside) and not any(head.moves for head in heads)


def added(terms: Sequence[Value], span: Span) -> Value:
    if len(terms) == 1:
        return terms[0]
    free = common_indices(terms, "terms of a sum")
    # A term with `log(n)` has no series, so it must be free to cancel against one in another bracket.
    logs = [Polynomial(filter(_is_constant_function, term.polynomial)) for term in terms]
    rests = [bracketed(term.polynomial - log if log else term.polynomial) for term, log in zip(terms, logs)]
    value = joined(total([*rests, *logs]), span, free, terms)
    return value._replace(blank=all(term.blank for term in terms))


def common_indices(values: Sequence[Value], what: str) -> tuple[str, ...]:
    shaped = [value for value in values if not value.blank]
    for other in shaped[1:]:
        if odd := set(shaped[0].free) ^ set(other.free):
            raise TensorlapError(
                f"the {what} must have the same free indices, but {listed(sorted(odd))} "
                f"{'is' if len(odd) == 1 else 'are'} free in only one of these:\n"
                + "\n".join(f"  `{v.span.excerpt}` has {describe(v.free)}" for v in (shaped[0], other)),
                other.span,
            )
    return shaped[0].free if shaped else ()


def listed(indices: Sequence[str]) -> str:
    return ", ".join(f"`{index}`" for index in indices)


def describe(indices: Sequence[str]) -> str:
    if not indices:
        return "no free index"
    return f"the free {'index' if len(indices) == 1 else 'indices'} {listed(indices)}"
