"""What users ask about: an expression to expand or compile, and a claim to check."""

from dataclasses import dataclass
from math import inf

from tensorlap.algebra.conditions import Conditions
from tensorlap.algebra.expander import Expander, Order
from tensorlap.algebra.heads import onto
from tensorlap.algebra.polynomial import Polynomial
from tensorlap.algebra.series import SeriesExpander, exact_expander
from tensorlap.errors import Span
from tensorlap.meaning.expressions import Reader
from tensorlap.meaning.scope import Scope
from tensorlap.meaning.symbols import Symbol
from tensorlap.meaning.values import Value, common_indices
from tensorlap.syntax.parser import parse, source_of
from tensorlap.syntax.tree import Node


@dataclass(frozen=True)
class Query:
    scope: Scope
    span: Span
    polynomial: Polynomial
    #: The free indices in the order of the result's axes, with their ranges.
    axes: dict[str, str]
    #: Terms of this order or smaller are dropped.
    limit: Order
    conditions: Conditions

    def expander(self, as_written: bool = False) -> Expander:
        assumptions = self.scope.assumptions
        return exact_expander(assumptions, as_written) if self.limit == inf else SeriesExpander(assumptions)


@dataclass(frozen=True)
class Claim:
    label: str | None
    span: Span
    sides: tuple[Query, ...]


def _alphabetical(index: str) -> tuple[str, str, int]:
    return index[0].lower(), index[0], int(index[1:] or -1)


def _query(value: Value, limit: Order, scope: Scope, ranges: dict[str, str]) -> Query:
    axes = {index: ranges[index] for index in sorted(ranges, key=_alphabetical)}
    return Query(scope, value.span, value.polynomial, axes, limit, value.conditions)


def _axes_of(symbol: Symbol, scope: Scope) -> dict[str, str]:
    """A name's own letters, except where this file gives one of them another range."""
    axes: dict[str, str] = {}
    for letter, range_ in zip(symbol.letters, symbol.ranges):
        spare = (
            f"{stem}{k or ''}" for k in range(len(symbol.letters) + 1) for stem in (*scope.rows, *"ijklmpq")
        )
        options = (
            other for other in (letter, *spare) if other == letter or other not in (*symbol.letters, *axes)
        )
        axes[next((other for other in options if scope.range_of(other) == range_), letter)] = range_
    return axes


def read_query(text: str, file_scope: Scope) -> Query:
    scope = file_scope.inner()
    node = parse(source_of(text, "<expression>"), "expression")
    bare = node.unwrapped()
    if bare.kind == "reference" and not (bare.lower or bare.upper) and bare.text in scope.symbols:
        symbol = scope.symbols[bare.text]
        if symbol.letters:
            axes = _axes_of(symbol, scope)
            polynomial = symbol.value(len(axes)).renamed(onto(list(axes)))
            return Query(scope, node.span, polynomial, axes, inf, symbol.conditions)
    value, limit = Reader(scope).series(node)
    return _query(value, limit, scope, value.ranges)


def read_claim(node: Node, scope: Scope) -> Claim:
    first = node.children[0]
    label = first.text if first.kind == "STRING" else None
    sides = [Reader(scope).series(side) for side in node.children[label is not None :]]
    common_indices([value for value, _ in sides], "sides of a claim")
    ranges = {index: range_ for value, _ in sides for index, range_ in value.ranges.items()}
    return Claim(label, node.span, tuple(_query(value, limit, scope, ranges) for value, limit in sides))


def read_lone_claim(text: str, file_scope: Scope) -> Claim:
    return read_claim(parse(source_of(text, "<claim>"), "lone_claim").children[0], file_scope.inner())
