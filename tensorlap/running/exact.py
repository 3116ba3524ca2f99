"""Back ends for arrays of Python objects: Fractions, long Decimals, and SymPy's expressions."""

import decimal
import math
import numbers
import sys
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from tensorlap.algebra.operations import exact_root
from tensorlap.algebra.polynomial import Rational
from tensorlap.errors import TensorlapError
from tensorlap.planning import nodes
from tensorlap.running.factoring import pivoting_units
from tensorlap.running.kernels import BREACHES
from tensorlap.running.numpy_kernels import NumpyKernels
from tensorlap.running.script import Code, Kernel, Runner, Script
from tensorlap.running.sources import Array

Number = Rational | float


class ObjectKernels(NumpyKernels):
    """A subclass says how one number is made, and gives its functions."""

    def __init__(self) -> None:
        super().__init__(np.dtype(object))

    def entry(self, value: Any) -> Any:
        raise NotImplementedError

    def function(self, name: str) -> Callable[[Any], Any]:
        raise NotImplementedError

    def raised(self, value: Any, exponent: Rational) -> Any:
        raise NotImplementedError

    def eliminated(self, matrix: Array) -> tuple[list[Any], Array]:
        return eliminate(matrix)

    def number(self, value: Rational) -> Any:
        return self.entry(value)

    def cast(self, array: Array) -> Array:
        return np.frompyfunc(self.entry, 1, 1)(np.asarray(array).astype(object))

    def elementwise(self, function: nodes.Elementwise) -> Kernel:
        return np.frompyfunc(self.function(function), 1, 1)

    def power(self, node: nodes.Power, script: Script) -> Code:
        return script.call(np.frompyfunc(partial(self.raised, exponent=node.exponent), 1, 1), node)

    def inverses(self, matrices: Array) -> Array:
        return np.vectorize(lambda m: self.eliminated(m)[1], [object], signature="(i,i)->(i,i)")(matrices)

    def determinants(self, matrices: Array) -> Array:
        each = np.vectorize(lambda m: math.prod(self.eliminated(m)[0]), [object], signature="(i,i)->()")
        return each(matrices)[()]

    def log_determinants(self, matrices: Array) -> Array:
        return self.elementwise("log")(self.determinants(matrices))


class ExactKernels(ObjectKernels):
    """A value that is not rational, such as log 2, becomes a float."""

    def entry(self, value: Any) -> Fraction:
        # With Python's integers above and below: NumPy's would overflow.
        if isinstance(value, Fraction):
            return Fraction(int(value.numerator), int(value.denominator))
        return Fraction(int(value))

    def function(self, name: str) -> Callable[[Any], Any]:
        return {"exp": _exp, "log": _log, **BREACHES}[name]

    def raised(self, value: Number, exponent: Rational) -> Number:
        return _power(value, exponent)


class DecimalKernels(ObjectKernels):
    """Floats, carried with so many digits that sums which cancel lose nothing."""

    _CONTEXT = decimal.Context(prec=57, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX, traps=[])

    def entry(self, value: Any) -> Decimal:
        if isinstance(value, numbers.Rational):
            return self._CONTEXT.divide(int(value.numerator), int(value.denominator))
        if isinstance(value, np.longdouble):
            return self._CONTEXT.divide(*value.as_integer_ratio())
        return self._CONTEXT.create_decimal_from_float(float(value))

    def pi(self) -> Decimal:
        return self.entry(math.pi)

    def function(self, name: str) -> Callable[[Any], Any]:
        return {"exp": self._CONTEXT.copy().exp, "log": self._CONTEXT.copy().ln, **BREACHES}[name]

    def raised(self, value: Any, exponent: Rational) -> Decimal:
        return value ** self.entry(exponent)

    def eliminated(self, matrix: Array) -> tuple[list[Any], Array]:
        units = pivoting_units(matrix)
        scales = np.outer(units, units)
        pivots, inverse = eliminate(matrix / scales, Decimal(1), abs)
        return [*pivots, *scales.diagonal()], inverse / scales if all(pivots) else inverse

    def finished(self, run: Runner, has_loops: bool) -> Runner:
        def in_context(arguments: Sequence[Array]) -> list[Array]:
            with decimal.localcontext(self._CONTEXT):
                return run(arguments)

        return in_context


class SympyKernels(ObjectKernels):
    """SymPy is not imported here: an expression of its own shows that the user already has."""

    def __init__(self) -> None:
        super().__init__()
        self._sympy = sys.modules["sympy"]

    def entry(self, value: Any) -> Any:
        sympy = self._sympy
        value = sympy.sympify(int(value) if isinstance(value, bool) else value, strict=True)
        if value.has(sympy.nan, sympy.oo, -sympy.oo, sympy.zoo):
            raise TensorlapError(f"an input holds {value}. Every entry must be finite")
        return value.xreplace({number: self._as_typed(float(number)) for number in value.atoms(sympy.Float)})

    def _as_typed(self, number: float) -> Any:
        """What rounding does to a closed form cannot be checked, so a float must be a short decimal."""
        if abs(float(short := f"{number:.10g}") - number) > 4 * math.ulp(number) or abs(number) >= 2**53:
            raise TensorlapError(
                f"the float {number!r} stands beside SymPy expressions, where its rounding cannot be "
                "checked. Pass an exact number, such as sympy.Rational(1, 3) or sympy.sqrt(2)"
            )
        return self._sympy.Rational(short)

    def pi(self) -> Any:
        return self._sympy.pi

    def function(self, name: str) -> Callable[[Any], Any]:
        # A condition is broken only where SymPy can tell that it is.
        breach = {"nonzero": "is_zero", "positive": "is_nonpositive", "nonnegative": "is_negative"}.get(name)
        return (
            (lambda x: int(bool(getattr(self.tidied(x).trigsimp(), breach))))
            if breach
            else getattr(self._sympy, name)
        )

    def raised(self, value: Any, exponent: Rational) -> Any:
        return self._sympy.sympify(value) ** self.entry(exponent)

    def tidied(self, value: Any) -> Any:
        return self._sympy.factor(self._sympy.cancel(value))

    def determinant(self, matrix: Array) -> Any:
        return self.tidied(self._sympy.Matrix(matrix).det(method="berkowitz"))

    def eliminated(self, matrix: Array) -> tuple[list[Any], Array]:
        determinant = self.determinant(matrix)
        inverse = (self._sympy.Matrix(matrix).adjugate() / determinant).applyfunc(self.tidied)
        return [determinant], np.array(inverse.tolist(), object)


def eliminate(
    matrix: Array, one: Any = Fraction(1), merit: Callable[[Any], Any] = bool
) -> tuple[list[Any], Array]:
    """The pivots, whose product is the determinant, and the inverse, which is NaN if there is none.

    Each pivot is the first entry of the highest `merit`. A row exchange adds a pivot of -1, so by default
    all pivots are positive only if every leading minor is.
    """
    size = len(matrix)
    rows = np.hstack([matrix, np.eye(size, dtype=object)]) * one
    pivots: list[Any] = []
    for j in range(size):
        best = max(range(j, size), key=[merit(entry) for entry in rows[:, j]].__getitem__)
        if rows[best, j] == 0:
            return [0 * one], np.full((size, size), math.nan, object)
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
