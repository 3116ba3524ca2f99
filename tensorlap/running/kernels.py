"""Kernels that read the same in every array library. `xp` is numpy, jax.numpy or torch."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from operator import mul
from string import ascii_letters
from typing import Any

from tensorlap.algebra.polynomial import Rational
from tensorlap.planning.steps import Labels, Step
from tensorlap.running.executor import Kernel
from tensorlap.running.sources import Array

View = Callable[[Array], Array]

BREACHES: dict[str, Callable[[Array], Array]] = {
    "nonzero": lambda x: x == 0,
    "positive": lambda x: x <= 0,
    "nonnegative": lambda x: x < 0,
}


class Kernels:
    """A subclass supplies constants, and may replace any kernel by a faster one."""

    def __init__(self, xp: Any) -> None:
        self.xp = xp

    def kernel(self, step: Step) -> Kernel:
        return getattr(self, step.operation)(step)

    def concatenate(self, arrays: Sequence[Array], axis: int) -> Array:
        return self.xp.concatenate(arrays, axis)

    def number(self, value: Rational | str) -> Any:
        return math.pi if value == "pi" else float(value)

    def permuted(self, order: Sequence[int]) -> View:
        raise NotImplementedError

    def cast(self, array: Array) -> Array:
        raise NotImplementedError

    def view(self, order: Sequence[int], shape: Sequence[int] | None) -> View | None:
        """Permutes axes and then reshapes, or None if there is nothing to do."""
        if list(order) == sorted(order):
            return None if shape is None else lambda array: array.reshape(shape)
        permute = self.permuted(order)
        return permute if shape is None else lambda array: permute(array).reshape(shape)

    def aligned(self, operand: Step, labels: Labels, step: Step) -> View | None:
        """Makes an operand broadcast against the step's result."""
        if not labels:
            return None
        order = sorted(range(len(labels)), key=labels.__getitem__) + [len(labels)] * operand.batched
        shape = [length if label in labels else 1 for label, length in enumerate(step.shape)]
        shape += [-1 if operand.batched else 1] * step.batched
        return self.view(order, None if len(shape) == len(order) else shape)

    def contract(self, step: Step) -> Kernel:
        if len(step.operands) == 2 and len(step.extents) == step.rank:
            left, right = (self.aligned(*pair, step) for pair in zip(step.operands, step.subscripts))
            return applied(mul, left, right)
        return self.einsum(step)

    def einsum(self, step: Step) -> Kernel:
        equation = equation_of(step)
        return lambda *arrays: self.xp.einsum(equation, *arrays)

    def combine(self, step: Step) -> Kernel:
        views = [self.aligned(*pair, step) for pair in zip(step.operands, step.subscripts)]
        coefficients = [self.number(coefficient) for coefficient in step.detail]
        if not step.rank:
            return lambda *terms: sum(map(mul, coefficients, terms))

        def run(*terms: Array) -> Array:
            first, *rest = [view(term) if view else term for view, term in zip(views, terms)]
            # Alone, even a coefficient of 1 is applied: a result must never be an input's own memory.
            total = first if rest and coefficients[0] == 1 else coefficients[0] * first
            for coefficient, term in zip(coefficients[1:], rest):
                total = (
                    total - term
                    if coefficient == -1
                    else total + (term if coefficient == 1 else coefficient * term)
                )
            return total

        return run

    def map(self, step: Step) -> Kernel:
        function = step.detail
        if function in BREACHES:
            return lambda array: self.cast(BREACHES[function](array))
        if isinstance(function, str):
            return getattr(self.xp, function)
        if isinstance(function, Fraction) and function.denominator != 1:
            exponent = float(function)
            return lambda array: array**exponent
        return lambda array: _whole_power(array, int(function))

    def inverse(self, step: Step) -> Kernel:
        def invert(matrices: Array) -> Array:
            rough = self.invert_stack(matrices)
            # One Newton step makes up for pivots that the parameters' units chose badly.
            return rough + (rough - rough @ (matrices @ rough))

        return self._on_stack(step, invert)

    def invert_stack(self, matrices: Array) -> Array:
        return self.xp.linalg.inv(matrices)

    def logdet(self, step: Step) -> Kernel:
        def logdet(matrices: Array) -> Array:
            sign, size = self.xp.linalg.slogdet(matrices)
            return size + self.xp.log(sign)

        return self._on_stack(step, logdet)

    def _on_stack(self, step: Step, function: View) -> Kernel:
        """Linear algebra wants a matrix in the last two axes, and a step has it in the first two."""
        if step.operands[0].rank + step.batched == 2:
            return function
        move = self.xp.moveaxis
        if step.operation == "logdet":
            return lambda array: function(move(array, (0, 1), (-2, -1)))
        return lambda array: move(function(move(array, (0, 1), (-2, -1))), (-2, -1), (0, 1))


def applied(function: Kernel, left: View | None, right: View | None, after: View | None = None) -> Kernel:
    """`after(function(left(a), right(b)))`, with no call spent on a view that is None."""
    inner = function
    if left and right:
        inner = lambda a, b: function(left(a), right(b))  # noqa: E731
    elif left:
        inner = lambda a, b: function(left(a), b)  # noqa: E731
    elif right:
        inner = lambda a, b: function(a, right(b))  # noqa: E731
    return (lambda a, b: after(inner(a, b))) if after else inner


def equation_of(step: Step) -> str:
    def letters(labels: Sequence[int], batched: bool) -> str:
        return "".join(ascii_letters[label] for label in labels) + "Z" * batched

    operands = [letters(labels, operand.batched) for labels, operand in zip(step.subscripts, step.operands)]
    return f"{','.join(operands)}->{letters(range(step.rank), step.batched)}"


def _whole_power(array: Array, exponent: int) -> Array:
    """By squaring, which is many times faster than the general `pow` that `**` would call."""
    if exponent < 0:
        return 1 / _whole_power(array, -exponent)
    if exponent == 1:
        return array
    half = _whole_power(array, exponent // 2)
    return half * half * array if exponent % 2 else half * half
