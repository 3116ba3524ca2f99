"""The compiled formulas that every term comes from. All are used with n = 1 and h = minus the log density."""

from collections.abc import Mapping
from enum import Enum
from functools import cache
from typing import Any

import numpy as np

from tensorlap.api import load
from tensorlap.errors import TensorlapError, TooLittleMemory
from tensorlap.models.functions import OutOfReach
from tensorlap.running.compiled import Compiled
from tensorlap.running.sources import Floats


class Series(Enum):
    """An expression of the file `posterior`, and the power of 1/n in its plain Laplace value."""

    LOG_INTEGRAL = ("log(correction)", 0)
    MEAN = ("offset_i", 0)
    COVARIANCE = ("spread_ij", 1)
    EXPECTATION = ("average", 0)

    def corrections(
        self, count: int, *, is_whitened: bool = True, **inputs: Mapping[int, Any]
    ) -> list[Floats]:
        """The first `count` corrections. They need `h` to order 2 count + 2, and `g` to order 2 count.

        Where the Hessian is the identity it cannot cost digits, and the compiler's checks are left out.
        """
        if not count:
            return []
        try:
            results = self.formula(count, validate=not is_whitened)(**inputs)
        except TooLittleMemory as error:
            raise OutOfReach(
                f"{count} correction(s) do not fit in memory with so many parameters. Ask for fewer"
            ) from error
        terms = [results] if count == 1 else list(results)
        if not all(np.isfinite(term).all() for term in terms):
            raise TensorlapError("a correction overflows, so the density is nowhere near normal at its mode")
        return terms

    def formula(self, count: int, validate: bool = True) -> Compiled:
        expression, leading = self.value
        terms = [f"coefficient({expression}, n^-{leading + k})" for k in range(1, count + 1)]
        return compiled("posterior", *terms, validate=validate)


@cache
def compiled(file: str, *expressions: str, validate: bool = True) -> Compiled:
    return load(file).compile(*expressions, validate=validate)


def log_leading(h: Mapping[int, Any]) -> Floats:
    """The log of the plain Laplace approximation, from `h` to order 2."""
    return compiled("leading_factor", "logleading")(h=h, n=1)


@cache
def log_standard(d: int) -> float:
    """The same for an `h` that is 0 at its mode, and has the identity for its Hessian."""
    return float(log_leading({0: 0.0, 1: np.zeros(d), 2: np.eye(d)}))


def newton_step(h: Mapping[int, Any]) -> Floats:
    return compiled("laplace", "b")(h=h)
