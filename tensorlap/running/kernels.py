"""Kernels that read the same in every array library. Each gives the code for one kind of step."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from string import ascii_letters
from typing import Any

from tensorlap.algebra.polynomial import Rational
from tensorlap.planning.steps import Step
from tensorlap.running.script import Code, Kernel, Script
from tensorlap.running.sources import Array

BREACHES: dict[str, Callable[[Array], Array]] = {
    "nonzero": lambda x: x == 0,
    "positive": lambda x: x <= 0,
    "nonnegative": lambda x: x < 0,
}
_TERMS_IN_A_LINE = 50


class Kernels:
    """`xp` is numpy, jax.numpy or torch. A subclass makes the constants, and may replace any kernel."""

    permute = "transpose"

    def __init__(self, xp: Any) -> None:
        self.xp = xp

    def number(self, value: Rational | str) -> Any:
        return math.pi if value == "pi" else float(value)

    def cast(self, array: Array) -> Array:
        """An array of this library, at the plan's precision."""
        raise NotImplementedError

    def contract(self, step: Step, script: Script) -> Code:
        if len(step.operands) == 2 and len(step.extents) == step.rank:
            return Code(" * ".join(_aligned(step, script)))
        return self.einsum(step, script)

    def einsum(self, step: Step, script: Script) -> Code:
        return script.call(partial(self.xp.einsum, equation_of(step)), step)

    def combine(self, step: Step, script: Script) -> Code:
        text, total = "", None
        for count, (coefficient, term) in enumerate(zip(step.detail, _aligned(step, script)), 1):
            # Alone, even a coefficient of 1 is applied: a result must never be an input's own memory.
            if abs(coefficient) != 1 or len(step.detail) == 1:
                term = f"{script.constant(self.number(abs(coefficient)))} * {term}"
            text += f" - {term}" if coefficient < 0 else f" + {term}" if text else term
            if count % _TERMS_IN_A_LINE == 0:
                text = total = script.variable(text, total)
        return Code(text.strip())

    def map(self, step: Step, script: Script) -> Code:
        function = step.detail
        if function in BREACHES:
            return script.call(lambda array: self.cast(BREACHES[function](array)), step)
        if isinstance(function, str):
            return script.call(getattr(self.xp, function), step)
        base = script.view(step.operands[0])
        if function == 2:
            return Code(f"{base} * {base}")
        if function.denominator != 1:
            return Code(f"{base} ** {float(function)}")
        return script.call(partial(_whole_power, int(function)), step)

    def inverse(self, step: Step, script: Script) -> Code:
        return self.on_stack(self.inverted, step, script)

    def logdet(self, step: Step, script: Script) -> Code:
        return self.on_stack(self.log_determinants, step, script)

    def inverted(self, matrices: Array) -> Array:
        rough = self.invert_stack(matrices)
        # One Newton step makes up for pivots that the parameters' units chose badly.
        return rough + (rough - rough @ (matrices @ rough))

    def invert_stack(self, matrices: Array) -> Array:
        return self.xp.linalg.inv(matrices)

    def log_determinants(self, matrices: Array) -> Array:
        sign, size = self.xp.linalg.slogdet(matrices)
        return size + self.xp.log(sign)

    def on_stack(self, function: Kernel, step: Step, script: Script) -> Code:
        """Linear algebra wants a matrix in the last two axes, and a step has it in the first two."""

        def moved(array: Array) -> Array:
            result = function(self.xp.moveaxis(array, (0, 1), (-2, -1)))
            return result if step.operation == "logdet" else self.xp.moveaxis(result, (-2, -1), (0, 1))

        return script.call(function if step.operands[0].rank + step.batched == 2 else moved, step)


def _aligned(step: Step, script: Script) -> list[str]:
    """The operands, shaped to broadcast against the step's result."""
    views = []
    for operand, labels in zip(step.operands, step.subscripts):
        order = sorted(range(len(labels)), key=labels.__getitem__) + [len(labels)] * operand.batched
        shape = [length if label in labels else 1 for label, length in enumerate(step.shape)]
        shape += [-1 if operand.batched else 1] * step.batched
        views.append(script.permuted(operand, order, tuple(shape)) if labels else script.view(operand))
    return views


def equation_of(step: Step) -> str:
    def letters(labels: Sequence[int], batched: bool) -> str:
        return "".join(ascii_letters[label] for label in labels) + "Z" * batched

    operands = [letters(labels, a.batched) for labels, a in zip(step.subscripts, step.operands)]
    return f"{','.join(operands)}->{letters(range(step.rank), step.batched)}"


def _whole_power(exponent: int, array: Array) -> Array:
    """By squaring, which is many times faster than the general `pow` that `**` would call."""
    if exponent < 0:
        return 1 / _whole_power(-exponent, array)
    if exponent == 1:
        return array
    half = _whole_power(exponent // 2, array)
    return half * half * array if exponent % 2 else half * half
