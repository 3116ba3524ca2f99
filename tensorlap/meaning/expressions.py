"""Gives each node of an expression its value."""

from collections.abc import Sequence
from fractions import Fraction
from math import factorial, inf

from tensorlap import limits
from tensorlap.algebra import operations
from tensorlap.algebra.arrangements import arranged
from tensorlap.algebra.heads import PARAMETERS, AlgebraError
from tensorlap.algebra.operations import Order
from tensorlap.algebra.polynomial import ONE, ZERO, Rational, bracketed, product_of, rational
from tensorlap.errors import Span, TensorlapError
from tensorlap.meaning.operators import Operators
from tensorlap.meaning.references import reference
from tensorlap.meaning.refusals import refuse_call, refuse_matrix_power
from tensorlap.meaning.values import Value, added, closed, describe, logarithm, multiplied, raised, scalar
from tensorlap.syntax import spelling
from tensorlap.syntax.tree import Node

#: The most arguments of each call that takes more than one.
_ARGUMENTS = {"inverse": 2, "logdet": 2, "cum": inf, "Cov": 2, "cov": 2}


class Reader(Operators):
    """Reads expressions in a scope. Each kind of node has the method of its name."""

    def value(self, node: Node) -> Value:
        try:
            value: Value = getattr(self, f"_{node.kind.lower()}")(node)
        except AlgebraError:
            with self.scope.placing_errors(node.span):
                raise
        if node.kind not in ("reference", "NUMBER"):
            self.scope.place(value.polynomial, node.span)
        return value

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
            is_order = (lone.kind, lone.text, len(lone.children)) == ("call", "O", 1)
            if orders is not None and len(child.children) == 1 and is_order:
                orders.append(self.order(lone.children[0]))
                term = Value(ZERO, child.span, blank=True)
            else:
                term = self.value(child)
            terms.append(term.giving(-term.polynomial) if negative else term)
            negative = False
        return added(terms, node.span)._replace(span=node.span)

    def _group(self, node: Node) -> Value:
        return self._expression(node.children[0])._replace(span=node.span)

    def _term(self, node: Node) -> Value:
        *factors, last = node.children
        if last.kind != "COUNT":
            return closed(self._product(node.children, node.span))
        term = closed(self._product(factors, node.span))
        count = int(spelling.number(last.text.strip(), last.span))
        # Letters that an enclosing sum binds are arranged only if there are no others.
        free = {index: range_ for index, range_ in term.ranges.items() if index not in self.bound}
        return term.giving(
            arranged(term.polynomial, free or term.ranges, count, self.scope.is_one_dimensional)
        )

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
        return multiplied(factors, span)._replace(span=span)

    def _summation(self, node: Node, rest: Sequence[Node]) -> Value:
        if not rest or rest[0].kind in ("times", "over"):
            raise TensorlapError("`sum` must be followed by the product that it sums", node.span)
        span = node.span.to(rest[-1].span)
        if self.scope.is_one_dimensional:
            node = node._replace(lower=tuple(i for i in node.lower if self.scope.range_of(i) != PARAMETERS))
        inside = self._under(self.bound.union(node.lower))._product(rest, span)
        for index in node.lower:
            if index not in inside.rows or node.lower.count(index) > 1:
                fault = "names it twice" if index in inside.rows else "what follows does not have it"
                raise TensorlapError(f"this sums over `{index}`, but {fault}", node.span)
        polynomial = bracketed(inside.polynomial).summed({index: inside.rows[index] for index in node.lower})
        rows = {index: range_ for index, range_ in inside.rows.items() if index not in node.lower}
        return inside._replace(polynomial=polynomial, rows=rows)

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
            # A negative base has a power too, wherever the exponent is whole. This is only about the others.
            log = logarithm(scalar(base, "the base of this power"))
            provisos = {each._replace(is_proviso=True) for each in log.conditions - base.conditions}
            product = multiplied([exponent, log._replace(conditions=base.conditions | provisos)], node.span)
            return product.giving(operations.function("exp", product.polynomial))
        if max(abs(number.numerator), number.denominator) > limits.EXPONENT:
            raise TensorlapError(f"this exponent is past the limit of {limits.EXPONENT}", exponent.span)
        if base.free and (number <= 0 or number.denominator != 1):
            hint = (
                " The inverse of a matrix is `inverse(...)`, and that of `A_ij` is `A^ij`."
                if len(base.free) == 2
                else ""
            )
            raise TensorlapError(
                f"this power needs a scalar, but its base has {describe(base.free)}.{hint}", node.span
            )
        if number < 0:
            refuse_matrix_power(node, base, self.scope)
        return self._raised(base, rational(number), node.span)

    def _raised(self, base: Value, exponent: Rational, span: Span) -> Value:
        with self.scope.placing_errors(span):
            value = raised(base, exponent, span)
        self.scope.place(value.polynomial, span)
        return value

    # ---- Numbers and names

    def _number(self, node: Node) -> Value:
        number = rational(spelling.number(node.text, node.span))
        return Value(ONE.scaled(number), node.span, blank=not number)

    _count = _factorial = _number

    def _binomial(self, node: Node) -> Value:
        top, bottom = (scalar(self.value(child), "a part of a binomial") for child in node.children)
        count = bottom.polynomial.as_number()
        if count is None or count.denominator != 1 or not 0 <= count <= limits.FACTORIAL:
            raise TensorlapError(
                f"the lower part of a binomial is a whole number, up to the limit of {limits.FACTORIAL}",
                bottom.span,
            )
        falling = product_of([ONE, *(top.polynomial - ONE.scaled(k) for k in range(int(count)))])
        return top._replace(
            polynomial=falling.scaled(Fraction(1, factorial(int(count)))), span=node.span, blank=False
        )

    def _reference(self, node: Node) -> Value:
        return reference(node, self.scope, self.bound)

    # ---- Functions

    def _call(self, node: Node) -> Value:
        if len(node.children) > _ARGUMENTS.get(node.text, 1):
            raise TensorlapError(f"`{node.text}` does not take {len(node.children)} arguments", node.span)
        if node.text == "O":
            raise TensorlapError(
                "`O(...)` can only be a summand of a whole side of a check, or of a whole expression given "
                "to `expand` or `compile`. In a definition, use `coefficient(..., n^-k)`",
                node.span,
            )
        if node.text in ("logdet", "det", "inverse"):
            return self._matrix_function(node)
        if node.text in ("E", "mean"):
            return self._averaged(node)
        if node.text == "cum":
            return self._cumulant(node)
        if node.text.lower() in ("cov", "var"):
            return self._covariance(node)
        value = self.value(node.children[0])._replace(span=node.span, blank=False)
        value = scalar(value, f"the argument of `{node.text}`")
        if node.text == "sqrt":
            return self._raised(value, Fraction(1, 2), node.span)
        return (
            logarithm(value)
            if node.text == "log"
            else value.giving(operations.function("exp", value.polynomial))
        )

    def _covariance(self, node: Node) -> Value:
        if node.text.lower() == "cov" and len(node.children) != 2:
            raise TensorlapError(
                f"`{node.text}` takes two arguments, as in `{node.text}(X_i, X_j)`", node.span
            )
        if node.text.lower() == "var" and (free := closed(self.value(node.children[0])).free):
            raise TensorlapError(
                f"this has {describe(free)}, so its variance could be a matrix or one entry's. Write "
                "`Cov(X_i, X_j)` for the matrix, and `Cov(X_i, X_i)` for its trace",
                node.span,
            )
        return self._cumulant(node._replace(children=(node.children[0], node.children[-1])))
