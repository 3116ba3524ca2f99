"""Gives each node of an expression its value."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache, partial
from math import inf

from tensorlap import limits
from tensorlap.algebra import calculus, operations
from tensorlap.algebra.arrangements import arranged
from tensorlap.algebra.conditions import Condition, Conditions, mapped
from tensorlap.algebra.expander import Order
from tensorlap.algebra.heads import PARAMETERS, AlgebraError, Input, delta, onto
from tensorlap.algebra.operations import COLUMN, FIRST, ROW, SECOND
from tensorlap.algebra.polynomial import (
    ONE,
    ZERO,
    Compound,
    Polynomial,
    Rational,
    bracketed,
    of_head,
    rational,
)
from tensorlap.errors import Span, TensorlapError
from tensorlap.meaning.refusals import refuse_call, refuse_loose_vector, refuse_misfit, varying
from tensorlap.meaning.replacement import replacement
from tensorlap.meaning.scope import Scope
from tensorlap.meaning.symbols import Symbol
from tensorlap.meaning.values import Value, added, closed, describe, joined, multiplied, scalar
from tensorlap.syntax import spelling
from tensorlap.syntax.tree import Node


class Reader:
    """Reads expressions in a scope, under the letters that enclosing sums have `bound`.

    Each kind of node has the method of its name.
    """

    def __init__(self, scope: Scope, bound: frozenset[str] = frozenset()) -> None:
        self.scope = scope
        self.bound = bound

    def value(self, node: Node) -> Value:
        try:
            value: Value = getattr(self, f"_{node.kind.lower()}")(node)
        except AlgebraError:
            with self.scope.placing_errors(node.span):
                raise
        if node.kind not in ("reference", "NUMBER"):
            self._place(value.polynomial, node.span)
        return value

    def _place(self, polynomial: Polynomial, span: Span) -> None:
        for head in polynomial.heads:
            if isinstance(head, Compound):
                self.scope.places.maps[0].setdefault(head, span)

    def series(self, node: Node) -> tuple[Value, Order]:
        """A whole expression, which may have `O(...)` among its summands, and the order that it drops."""
        orders: list[Order] = []
        with self.scope.placing_errors(node.span):
            return self._expression(node, orders), min([inf, *orders])

    def order(self, node: Node) -> Rational:
        """k, for an expression that is n^-k."""
        terms = list(self.value(node).polynomial)
        if len(terms) != 1 or terms[0][0].parts or terms[0][1] != 1:
            raise TensorlapError("an order is a power of `n` alone, such as `1/n` or `n^(-3/2)`", node.span)
        if not -limits.SERIES_ORDER <= terms[0][0].power <= limits.SERIES_ORDER:
            raise TensorlapError(f"this order is past the limit of n^-{limits.SERIES_ORDER}", node.span)
        return -terms[0][0].power

    # ---- Sums and products

    def _expression(self, node: Node, orders: list[Order] | None = None) -> Value:
        terms, negative = [], False
        for child in node.children:
            if child.kind == "SIGN":
                negative ^= child.is_minus
                continue
            lone = child.children[0]
            if orders is not None and len(child.children) == 1 and (lone.kind, lone.text) == ("call", "O"):
                orders.append(self.order(lone.children[0]))
                term = Value(ZERO, child.span, blank=True)
            else:
                term = self.value(child)
            terms.append(term.giving(-term.polynomial) if negative else term)
            negative = False
        return replace(added(terms, node.span), span=node.span)

    def _group(self, node: Node) -> Value:
        return replace(self._expression(node.children[0]), span=node.span)

    def _term(self, node: Node) -> Value:
        *factors, last = node.children
        if last.kind != "COUNT":
            return closed(self._product(node.children, node.span))
        term = closed(self._product(factors, node.span))
        count = int(spelling.number(last.text.strip(), last.span))
        # Letters that an enclosing sum binds are arranged only if there are no others.
        free = {index: range_ for index, range_ in term.ranges.items() if index not in self.bound}
        return term.giving(arranged(term.polynomial, free or term.ranges, count))

    def _product(self, items: Sequence[Node], span: Span) -> Value:
        factors = []
        for at, item in enumerate(items):
            operand = item.children[-1] if item.kind in ("times", "over") else item
            if at + 1 < len(items):
                refuse_call(operand, items[at + 1], self.scope)
            sums = operand.kind == "summation"
            factor = self._summation(operand, items[at + 1 :]) if sums else self.value(operand)
            if item.kind == "over":
                factor = self._raised(scalar(factor, "a divisor"), -1, item.span)
            negative = operand is not item and item.children[0].is_minus
            factors.append(factor.giving(-factor.polynomial) if negative else factor)
            if sums:
                break
        return replace(multiplied(factors, span), span=span)

    def _summation(self, node: Node, rest: Sequence[Node]) -> Value:
        if not rest or rest[0].kind in ("times", "over"):
            raise TensorlapError("`sum` must be followed by the product that it sums", node.span)
        span = node.span.to(rest[-1].span)
        inside = Reader(self.scope, self.bound.union(node.lower))._product(rest, span)
        for index in node.lower:
            if index not in inside.rows or node.lower.count(index) > 1:
                fault = "names it twice" if index in inside.rows else "what follows does not have it"
                raise TensorlapError(f"this sums over `{index}`, but {fault}", node.span)
        polynomial = bracketed(inside.polynomial).summed({index: inside.rows[index] for index in node.lower})
        rows = {index: range_ for index, range_ in inside.rows.items() if index not in node.lower}
        return replace(inside, polynomial=polynomial, rows=rows)

    def _fraction(self, node: Node) -> Value:
        above, below = map(self.value, node.children)
        return multiplied([above, self._raised(scalar(below, "a divisor"), -1, below.span)], node.span)

    def _power(self, node: Node) -> Value:
        base = closed(self.value(node.children[0]))
        exponent = scalar(self.value(node.children[-1]), "an exponent")
        if node.children[1].is_minus:
            exponent = exponent.giving(-exponent.polynomial)
        number = exponent.polynomial.as_number()
        if number is None:
            logarithm = self._log(scalar(base, "the base of this power"))
            product = multiplied([exponent, logarithm], node.span)
            return product.giving(operations.function("exp", product.polynomial))
        if max(abs(number.numerator), number.denominator) > limits.EXPONENT:
            raise TensorlapError(f"this exponent is past the limit of {limits.EXPONENT}", exponent.span)
        if base.free and (number <= 0 or number.denominator != 1):
            hint = " Write the inverse of a matrix as `A^ij`." if len(base.free) == 2 else ""
            raise TensorlapError(
                f"this power needs a scalar, but its base has {describe(base.free)}.{hint}", node.span
            )
        return self._raised(base, rational(number), node.span)

    def _raised(self, base: Value, exponent: Rational, span: Span) -> Value:
        if exponent.denominator != 1:
            base = base.requiring("positive" if exponent < 0 else "nonnegative", base.polynomial)
        elif exponent < 0:
            base = base.requiring("nonzero", base.polynomial)
        with self.scope.placing_errors(span):
            polynomial = operations.power(base.polynomial, exponent)
        self._place(polynomial, span)
        return Value(polynomial, span, base.free * int(exponent), base.rows, base.conditions, base.varies)

    # ---- Numbers and names

    def _number(self, node: Node) -> Value:
        number = rational(spelling.number(node.text, node.span))
        return Value(ONE.scaled(number), node.span, blank=not number)

    _count = _number

    def _indexed(
        self,
        polynomial: Polynomial,
        indices: Sequence[str],
        span: Span,
        conditions: Conditions = frozenset(),
        varies: bool = False,
    ) -> Value:
        ranges = {index: self.scope.range_of(index) for index in indices}
        rows = {i: range_ for i, range_ in ranges.items() if range_ != PARAMETERS or i in self.bound}
        free = tuple([index for index in indices if index not in rows])
        return Value(polynomial, span, free, rows, conditions, varies)

    def _reference(self, node: Node) -> Value:
        if node.upper and (node.lower or len(node.upper) != 2):
            raise TensorlapError(
                "upper indices mean only the inverse of a matrix, as in `A^ij`. "
                "Write a power with a name in it as `x^(d)`",
                node.span,
            )
        indices = node.lower or node.upper
        ranges = tuple(map(self.scope.range_of, indices))
        if (node.upper or node.text == "delta") and (len(ranges) != 2 or ranges[0] != ranges[1]):
            raise TensorlapError(f"`{node.span.text}` needs two indices of one range", node.span)
        if node.text == "delta":
            return self._indexed(of_head(delta(ranges[0]), indices), indices, node.span)
        symbol = self.scope.lookup(node)
        refuse_misfit(symbol, node, ranges)
        slotted, conditions = _slotted(symbol, len(indices), bool(node.upper))
        if node.upper:
            self._place(slotted, node.span)
        return self._indexed(slotted.renamed(onto(indices)), indices, node.span, conditions, symbol.varies)

    # ---- Functions and operators

    def _call(self, node: Node) -> Value:
        [inside] = node.children
        if node.text == "O":
            raise TensorlapError(
                "`O(...)` can only be a summand of a whole side of a check, or of a whole expression given "
                "to `expand` or `compile`. In a definition, use `coefficient(..., n^-k)`",
                node.span,
            )
        if node.text == "det":
            raise TensorlapError("there is no `det`. Write `exp(logdet(A_ij))`", node.span)
        if node.text in ("logdet", "inverse"):
            return self._matrix_function(node)
        value = replace(self.value(inside), span=node.span)
        if node.text == "E":
            conditions = mapped(value.conditions, lambda subject: subject)
            return replace(value, polynomial=calculus.expect(value.polynomial), conditions=conditions)
        value = replace(scalar(value, f"the argument of `{node.text}`"), blank=False)
        if node.text == "sqrt":
            return self._raised(value, Fraction(1, 2), node.span)
        return (
            self._log(value)
            if node.text == "log"
            else value.giving(operations.function("exp", value.polynomial))
        )

    def _log(self, value: Value) -> Value:
        return value.requiring("positive", value.polynomial).giving(
            operations.function("log", value.polynomial)
        )

    def _with_own_indices(self, node: Node, count: int) -> Value:
        """An operand that keeps `count` indices to itself, even if an enclosing `sum` has their letters."""
        value = self.value(node)
        if len(value.free) >= count or not self.bound:
            return value
        return Reader(self.scope, self.bound.difference(Reader(self.scope).value(node).free)).value(node)

    def _matrix_function(self, node: Node) -> Value:
        matrix = self._with_own_indices(node.children[0], 2)
        pair = list(matrix.free or matrix.rows)
        ranges = {matrix.ranges[index] for index in pair}
        if len(pair) != 2 or len(ranges) != 1:
            raise TensorlapError(f"`{node.text}` needs a matrix, but this has {describe(pair)}", node.span)
        [range_] = ranges
        subject = matrix.polynomial.renamed(dict(zip(pair, (FIRST, SECOND))))
        others = {index: over for index, over in matrix.ranges.items() if index not in pair}
        if node.text == "logdet":
            result, indices = operations.logdet(subject, FIRST, SECOND, range_), list(others)
        else:
            result, indices = (
                operations.inverse(matrix.polynomial, pair[0], pair[1], range_),
                [*pair, *others],
            )
        value = self._indexed(result, indices, node.span, matrix.conditions, matrix.varies)
        return value.requiring("determinant" if node.text == "logdet" else "invertible", subject, range_)

    def _derivative(self, node: Node) -> Value:
        operand = varying(self.value(node.children[0]), "`D`", node.span)
        polynomial = operand.polynomial
        for index in node.lower:
            if self.scope.range_of(index) != PARAMETERS:
                raise TensorlapError(f"`D` needs an index of θ, but `{index}` runs over rows", node.span)
            polynomial = calculus.differentiate(polynomial, index)
        along = self._indexed(polynomial, node.lower, node.span)
        return joined(polynomial, node.span, along.free + operand.free, [operand, along])

    def _shift(self, node: Node) -> Value:
        operand = varying(self.value(node.children[0]), "`shift`", node.span)
        step = self._with_own_indices(node.children[1], 1)
        if len(step.free) != 1 and not step.blank:
            raise TensorlapError(
                f"a step needs one free index, but this has {describe(step.free)}", step.span
            )
        move = partial(calculus.shift, step=step.polynomial.renamed(dict.fromkeys(step.free, FIRST)))
        operand = replace(operand, conditions=mapped(operand.conditions, move))
        return joined(move(operand.polynomial), node.span, operand.free, [operand, step])

    def _replace(self, node: Node) -> Value:
        inside, *names = node.children
        operand = self.value(inside)
        images: dict[str, Callable[[Input], Polynomial]] = {}
        conditions, varies = Conditions(), operand.varies
        for old, new in zip(names[::2], names[1::2]):
            if old.text in images:
                raise TensorlapError(f"`{old.text}` is replaced twice", old.span)
            symbol, images[old.text] = replacement(old, new, self.scope)
            conditions, varies = conditions | symbol.conditions, varies or symbol.varies
        refuse_loose_vector(operand, "`replace`", node.span, tuple(images))
        put = partial(calculus.replace, images=images)
        conditions |= mapped(operand.conditions, put)
        return replace(
            operand, polynomial=put(operand.polynomial), span=node.span, conditions=conditions, varies=varies
        )

    def _coefficient(self, node: Node) -> Value:
        operand = self.value(node.children[0])
        assumed = self.scope.assumptions
        polynomial = operations.coefficient(operand.polynomial, self.order(node.children[1]), assumed)
        conditions = mapped(
            operand.conditions, lambda subject: operations.coefficient(subject, None, assumed)
        )
        return replace(operand, polynomial=polynomial, span=node.span, conditions=conditions)


@lru_cache(maxsize=1024)
def _slotted(symbol: Symbol, rank: int, inverted: bool) -> tuple[Polynomial, Conditions]:
    """What a name, or its inverse, is worth with so many indices. A long formula asks again and again."""
    value = symbol.value(rank)
    if not inverted:
        return value, symbol.conditions
    range_ = symbol.ranges_for(rank)[0]
    invertible = Condition("invertible", value.renamed({ROW: FIRST, COLUMN: SECOND}), range_)
    return operations.inverse(value, ROW, COLUMN, range_), symbol.conditions | {invertible}
