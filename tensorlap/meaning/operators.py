"""The operators of the notation: `E`, `mean`, `cum`, `D`, `shift`, `replace`, `coefficient` and those on
matrices.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

from tensorlap import limits
from tensorlap.algebra import averaging, calculus, coefficients, observations, operations, substitution
from tensorlap.algebra.conditions import Condition, Conditions, mapped, of_leading_parts
from tensorlap.algebra.heads import PARAMETERS, Block, Input
from tensorlap.algebra.labels import FIRST, SECOND, fresh_label
from tensorlap.algebra.operations import is_steady
from tensorlap.algebra.polynomial import Polynomial, Rational, product_of, total
from tensorlap.errors import TensorlapError
from tensorlap.meaning.references import indexed
from tensorlap.meaning.refusals import refuse_loose_vector, refuse_nothing_random, varying
from tensorlap.meaning.replacement import replacement
from tensorlap.meaning.scope import Scope
from tensorlap.meaning.values import Value, closed, describe, joined, logarithm, raised
from tensorlap.syntax.tree import Node


class Operators(ABC):
    """The part of a `Reader` that reads operators, under the letters that enclosing sums have `bound`."""

    def __init__(self, scope: Scope, bound: frozenset[str] = frozenset()) -> None:
        self.scope = scope
        self.bound = bound

    @abstractmethod
    def value(self, node: Node) -> Value: ...

    @abstractmethod
    def order(self, node: Node) -> Rational: ...

    def _under(self, bound: frozenset[str]) -> Self:
        return type(self)(self.scope, bound)

    def _with_own_indices(self, node: Node, count: int) -> Value:
        """An operand that keeps `count` indices to itself, even if an enclosing `sum` has their letters."""
        value = self.value(node)
        if len(value.free) >= count or not self.bound:
            return value
        return self._under(self.bound.difference(self._under(frozenset()).value(node).free)).value(node)

    # ---- Chance

    def _averaged(self, node: Node) -> Value:
        """`E[...]` or `mean[...]`."""
        value = self.value(node.children[0])._replace(span=node.span)
        refuse_nothing_random(node, self.scope)
        binding = substitution.Binding(value.polynomial, with_sample=node.text == "E")
        average = substitution.expect if node.text == "E" else substitution.average
        return value._replace(
            polynomial=average(value.polynomial, binding), conditions=mapped(value.conditions, binding)
        )

    def _cumulant(self, node: Node) -> Value:
        parts = [closed(self.value(child)) for child in node.children]
        refuse_nothing_random(node, self.scope)
        free = [index for part in parts for index in part.free]
        if (plain := observations.cumulant_of_arrays([part.polynomial for part in parts])) is not None:
            return joined(plain, node.span, free, parts)
        if len(parts) > limits.CUMULANT_ARGUMENTS:
            raise TensorlapError(
                f"`cum` takes at most the limit of {limits.CUMULANT_ARGUMENTS} arguments, unless each is "
                f"a random array",
                node.span,
            )

        def moment(factors: Sequence[Polynomial]) -> Polynomial:
            product = product_of(factors)
            return substitution.expect(product, substitution.Binding(product, with_sample=True))

        # Taken about their means, the arguments keep their digits, and their series start later.
        centred = [part.polynomial - moment([part.polynomial]) for part in parts]
        classes = [[each] * centred.count(each) for each in dict.fromkeys(centred)]
        cumulant = (
            averaging.from_moments(classes, moment, True) if len(parts) > 1 else moment([parts[0].polynomial])
        )
        value = joined(cumulant, node.span, free, parts)
        binding = substitution.Binding(total(part.polynomial for part in parts), with_sample=True)
        return value._replace(conditions=mapped(value.conditions, binding))

    # ---- Matrices

    def block(self, node: Node) -> Block:
        name = node.unwrapped()
        is_bare = name.kind == "reference" and not (name.lower or name.upper)
        head, _ = (is_bare and self.value(name).polynomial.as_factor()) or (None, ())
        if not isinstance(head, Block):
            raise TensorlapError(
                f"`{node.span.excerpt}` is not a block. Declare one with `block q`", node.span
            )
        return head

    def _matrix_function(self, node: Node) -> Value:
        matrix = self._with_own_indices(node.children[0], 2)
        block = self.block(node.children[1]) if len(node.children) > 1 else None
        pair = list(matrix.free or matrix.rows)
        ranges = {matrix.ranges[index] for index in pair}
        if len(pair) != 2 or len(ranges) != 1:
            if self.scope.is_one_dimensional and node.text == "det":
                return matrix
            if self.scope.is_one_dimensional:
                return logarithm(matrix) if node.text == "logdet" else raised(matrix, -1, node.span)
            raise TensorlapError(f"`{node.text}` needs a matrix, but this has {describe(pair)}", node.span)
        [range_] = ranges
        if self.scope.is_one_dimensional and PARAMETERS in map(self.scope.range_of, _letters(node)):
            raise TensorlapError(
                f"in one dimension it is unclear whether this `{node.text}` is over the rows or over d. "
                "For the rows, leave the other indices out",
                node.span,
            )
        if block and range_ != PARAMETERS:
            raise TensorlapError(
                f"a block is some of the d parameters, but this matrix runs over `{range_}`", node.span
            )
        subject = matrix.polynomial.renamed(dict(zip(pair, (FIRST, SECOND))))
        others = [index for index in matrix.ranges if index not in pair]
        if node.text == "det":
            result, indices = operations.det(subject, FIRST, SECOND, range_), others
        elif node.text == "logdet":
            result, indices = operations.logdet(subject, FIRST, SECOND, range_, block), others
        else:
            result, indices = (
                operations.inverse(matrix.polynomial, pair[0], pair[1], range_, block),
                pair + others,
            )
        condition = Condition(
            "determinant" if node.text == "logdet" else "invertible", subject, range_, block
        )
        # Any matrix has a determinant, but its derivative and its series are written with the inverse.
        is_idle = node.text == "det" and not matrix.varies and is_steady(subject, self.scope.assumptions)
        condition = condition._replace(is_proviso=node.text == "det")
        conditions = matrix.conditions | (
            {condition} if subject.as_number() is None and not is_idle else set()
        )
        return indexed(
            Value(result, node.span, conditions=conditions, varies=matrix.varies),
            indices,
            self.scope,
            self.bound,
        )

    # ---- θ

    def _derivative(self, node: Node) -> Value:
        operand = varying(self.value(node.children[0]), "`D`", node.span)
        for index in node.lower:
            if self.scope.range_of(index) != PARAMETERS:
                raise TensorlapError(f"`D` needs an index of θ, but `{index}` runs over rows", node.span)
        if self.scope.is_one_dimensional:
            polynomial = operand.polynomial
            for _ in node.lower:
                along = fresh_label()
                polynomial = calculus.differentiate(polynomial, along).summed({along: PARAMETERS})
            return joined(polynomial, node.span, (), [operand])
        polynomial = calculus.differentiate(operand.polynomial, *node.lower)
        new = indexed(Value(polynomial, node.span), node.lower, self.scope, self.bound)
        return joined(polynomial, node.span, new.free + operand.free, [operand, new])

    def _shift(self, node: Node) -> Value:
        operand = varying(self.value(node.children[0]), "`shift`", node.span)
        step = self._with_own_indices(node.children[1], 1)
        if len(step.free) != 1 and not (step.blank or self.scope.is_one_dimensional):
            found = describe(step.free)
            if step.rows and not step.free:
                found = "only " + ", ".join(
                    f"`{index}` over `{range_}`" for index, range_ in step.rows.items()
                )
            raise TensorlapError(f"a step needs one free index over `d`, but this has {found}", step.span)
        move = partial(substitution.shift, step=step.polynomial.renamed(dict.fromkeys(step.free, FIRST)))
        operand = operand._replace(conditions=mapped(operand.conditions, move))
        return joined(move(operand.polynomial), node.span, operand.free, [operand, step])

    # ---- Inputs and orders

    def _replace(self, node: Node) -> Value:
        inside, *names = node.children
        operand = self.value(inside)
        images: dict[str, Callable[[Input], Polynomial]] = {}
        conditions, varies = Conditions(), operand.varies
        for old, new in zip(names[::2], names[1::2]):
            if old.text in images:
                raise TensorlapError(f"`{old.text}` is replaced twice", old.span)
            put_in, images[old.text] = replacement(old, new, self.scope)
            conditions, varies = conditions | put_in.conditions, varies or put_in.varies
        refuse_loose_vector(operand, "`replace`", node.span, tuple(images))
        put = partial(substitution.replace, rules=images)
        conditions |= mapped(operand.conditions, put)
        return operand._replace(
            polynomial=put(operand.polynomial), span=node.span, conditions=conditions, varies=varies
        )

    def _coefficient(self, node: Node) -> Value:
        operand = self.value(node.children[0])
        if any(isinstance(leaf, operations.Unknown) for leaf in operand.polynomial.leaves):
            raise TensorlapError("an unknown has no `coefficient` inside its own equation", node.span)
        assumed = self.scope.assumptions
        polynomial = coefficients.coefficient(operand.polynomial, self.order(node.children[1]), assumed)
        conditions = of_leading_parts(operand.conditions, assumed)
        return operand._replace(polynomial=polynomial, span=node.span, conditions=conditions)


def _letters(node: Node) -> list[str]:
    return [*node.lower, *node.upper, *(letter for child in node.children for letter in _letters(child))]
