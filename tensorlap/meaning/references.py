"""The value of a name with its indices."""

from collections.abc import Sequence
from functools import lru_cache

from tensorlap.algebra import operations
from tensorlap.algebra.conditions import Condition, Conditions, Requirement
from tensorlap.algebra.heads import PARAMETERS, delta
from tensorlap.algebra.labels import COLUMN, FIRST, ROW, SECOND, onto
from tensorlap.algebra.one_dimension import collapsed
from tensorlap.algebra.polynomial import Polynomial, of_head
from tensorlap.errors import TensorlapError
from tensorlap.meaning.refusals import refuse_commas, refuse_misfit
from tensorlap.meaning.scope import Scope
from tensorlap.meaning.symbols import Cumulants, Symbol, derivative
from tensorlap.meaning.values import Value
from tensorlap.syntax.tree import Node


def indexed(value: Value, indices: Sequence[str], scope: Scope, bound: frozenset[str]) -> Value:
    """The value with these indices. Rows, and the letters that an enclosing sum has `bound`, are not free."""
    ranges = {index: scope.range_of(index) for index in indices}
    if scope.is_one_dimensional:
        return value._replace(rows={i: range_ for i, range_ in ranges.items() if range_ != PARAMETERS})
    rows = {i: range_ for i, range_ in ranges.items() if range_ != PARAMETERS or i in bound}
    free = tuple([index for index in indices if index not in rows])
    return Value(value.polynomial, value.span, free, rows, value.conditions, value.varies)


def reference(node: Node, scope: Scope, bound: frozenset[str]) -> Value:
    indices = node.lower or node.upper
    ranges = tuple(map(scope.range_of, indices))
    is_kronecker = node.text == "delta" and (len(indices) == 2 or "delta" not in scope.symbols)
    if (node.upper or is_kronecker) and (len(ranges) != 2 or ranges[0] != ranges[1]):
        raise TensorlapError(f"`{node.span.text}` needs two indices of one range", node.span)
    symbol = None if is_kronecker else scope.lookup(node)
    refuse_commas(symbol, node)
    _refuse_primes(symbol, node, scope)
    if symbol is None:
        slotted = of_head(delta(ranges[0]))
        value = Value(collapsed(slotted) if scope.is_one_dimensional else slotted, node.span)
    else:
        if scope.is_one_dimensional and not symbol.any_rank and PARAMETERS not in ranges:
            indices, ranges = _with_unwritten(symbol, indices, ranges)
        refuse_misfit(symbol, node, indices, ranges)
        blocks = node.blocks or (len(indices),)
        slotted, conditions = slotted_value(
            symbol, blocks, node.primes, bool(node.upper), scope.is_one_dimensional
        )
        if node.upper:
            scope.place(slotted, node.span)
        value = Value(slotted, node.span, conditions=conditions, varies=symbol.varies)
    written = node.lower or node.upper
    return indexed(value.giving(value.polynomial.renamed(onto(indices))), written, scope, bound)


def _refuse_primes(symbol: Symbol | None, node: Node, scope: Scope) -> None:
    if node.primes and not scope.is_one_dimensional:
        raise TensorlapError(
            "a prime is a derivative only in a file with `assume d = 1`. Write a derivative with indices, "
            "as in `h_ij`, and a transpose by swapping them",
            node.span,
        )
    if node.primes and (node.upper or not (symbol and symbol.varies)):
        raise TensorlapError(f"`{node.text}` is not a function of θ here, so it has no derivative", node.span)


def _with_unwritten(
    symbol: Symbol, indices: Sequence[str], ranges: Sequence[str]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """In one dimension, the indices over d may be left out."""
    written = list(zip(indices, ranges))
    if len(written) != sum(range_ != PARAMETERS for range_ in symbol.ranges):
        return tuple(indices), tuple(ranges)
    filled = [(FIRST, range_) if range_ == PARAMETERS else written.pop(0) for range_ in symbol.ranges]
    return tuple(index for index, _ in filled), tuple(range_ for _, range_ in filled)


@lru_cache(maxsize=1024)
def slotted_value(
    symbol: Symbol, blocks: tuple[int, ...], primes: int, inverted: bool, is_one_dimensional: bool
) -> tuple[Polynomial, Conditions]:
    """What a name, or its inverse, is worth with indices in such blocks.

    A long formula asks again and again.
    """
    rank = sum(blocks)
    value = symbol.in_blocks(blocks) if isinstance(symbol, Cumulants) else symbol.value(rank)
    conditions = symbol.conditions
    if inverted:
        range_ = symbol.ranges_for(rank)[0]
        conditions |= {Condition("invertible", value.renamed({ROW: FIRST, COLUMN: SECOND}), range_)}
    if is_one_dimensional:
        value, conditions = collapsed(value), frozenset(map(in_one_dimension, conditions))
        value = collapsed(derivative(value, rank, rank + primes)) if primes else value
    if inverted and is_one_dimensional and range_ == PARAMETERS:
        return operations.power(value, -1), conditions
    return operations.inverse(value, ROW, COLUMN, range_) if inverted else value, conditions


def in_one_dimension(condition: Condition) -> Condition:
    condition = condition._replace(subject=collapsed(condition.subject))
    if condition.over != PARAMETERS or condition.requirement == "definite":
        return condition
    requirement: Requirement = "positive" if condition.requirement == "determinant" else "nonzero"
    return Condition(requirement, condition.subject, is_proviso=condition.is_proviso)
