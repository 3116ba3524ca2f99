"""Kernels for arrays of `Fraction`. A value that is not rational, such as log 2, becomes a float."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from tensorlap.algebra.operations import exact_root
from tensorlap.algebra.polynomial import Rational
from tensorlap.planning.steps import Step
from tensorlap.running.kernels import BREACHES
from tensorlap.running.numpy_kernels import NumpyKernels
from tensorlap.running.script import Code, Script
from tensorlap.running.sources import Array

Number = Rational | float


class ExactKernels(NumpyKernels):
    def __init__(self) -> None:
        super().__init__(np.dtype(object))

    def number(self, value: Rational | str) -> Any:
        return math.pi if value == "pi" else Fraction(value)

    def map(self, step: Step, script: Script) -> Code:
        function: Callable[[Any], Any]
        if step.detail in BREACHES:
            function = BREACHES[step.detail]
        else:
            function = {"exp": _exp, "log": _log}.get(step.detail) or partial(_power, exponent=step.detail)
        return script.call(np.frompyfunc(function, 1, 1), step)

    def inverted(self, matrices: Array) -> Array:
        return np.vectorize(lambda m: eliminate(m)[1], [object], signature="(i,i)->(i,i)")(matrices)

    def log_determinants(self, matrices: Array) -> Array:
        each = np.vectorize(lambda m: _log(math.prod(eliminate(m)[0])), [object], signature="(i,i)->()")
        return each(matrices)[()]


def eliminate(matrix: Array) -> tuple[list[Number], Array]:
    """The pivots, whose product is the determinant, and the inverse, which is NaN if there is none.

    A row exchange adds a pivot of -1, so all pivots are positive only if every leading minor is.
    """
    size = len(matrix)
    rows = np.hstack([matrix, np.eye(size, dtype=object)]) * Fraction(1)
    pivots: list[Number] = []
    for j in range(size):
        best = next((i for i in range(j, size) if rows[i, j] != 0), None)
        if best is None:
            return [0], np.full((size, size), math.nan, object)
        if best != j:
            rows[[j, best]] = rows[[best, j]]
            pivots.append(-1)
        pivots.append(rows[j, j])
        pivot_row = rows[j] / rows[j, j]
        rows = rows - np.outer(rows[:, j], pivot_row)
        rows[j] = pivot_row
    return pivots, rows[:, size:]


def _exp(x: Number) -> Number:
    return Fraction(1) if x == 0 and not isinstance(x, float) else float(np.exp(float(x)))


def _log(x: Number) -> Number:
    if not x > 0:
        return math.nan
    if isinstance(x, float):
        return math.log(x)
    if Fraction(1, 2) < x < 2:
        return math.log1p(x - 1) if x != 1 else Fraction(0)
    return math.log(x.numerator) - math.log(x.denominator)


def _power(x: Number, exponent: Rational) -> Number:
    if (x == 0 and exponent < 0) or (x < 0 and exponent.denominator != 1):
        return math.nan
    if isinstance(x, float):
        return x**exponent
    root = Fraction(x) if exponent.denominator == 1 else exact_root(x, exponent.denominator)
    if root is not None:
        return root**exponent.numerator
    # The power of two is taken out first, as a Fraction can lie far outside the range of a float.
    twos = (x.numerator.bit_length() - x.denominator.bit_length()) // exponent.denominator
    return math.ldexp(
        float(x / Fraction(2) ** (twos * exponent.denominator)) ** exponent, twos * exponent.numerator
    )
