"""The compiled formulas that every term comes from. All are used with n = 1 and h = minus the log density."""

from collections.abc import Mapping
from enum import Enum
from functools import cache
from typing import Any

from tensorlap.api import load
from tensorlap.errors import TooLittleMemory
from tensorlap.models.functions import OutOfReach
from tensorlap.running.compiled import Compiled
from tensorlap.running.sources import Floats


class Series(Enum):
    """An expression of the file `posterior`, and the power of 1/n in its plain Laplace value."""

    LOG_INTEGRAL = ("log(correction)", 0)
    MEAN = ("offset_i", 0)
    COVARIANCE = ("spread_ij", 1)
    EXPECTATION = ("average", 0)

    def corrections(self, count: int, **inputs: Mapping[int, Any]) -> list[Floats]:
        """The first `count` corrections. They need `h` to order 2 count + 2, and `g` to order 2 count."""
        if not count:
            return []
        try:
            results = self.formula(count)(**inputs)
        except TooLittleMemory as error:
            raise OutOfReach(
                f"{count} correction(s) do not fit in memory with so many parameters. Ask for fewer"
            ) from error
        return [results] if count == 1 else list(results)

    def formula(self, count: int) -> Compiled:
        expression, leading = self.value
        terms = [f"coefficient({expression}, n^-{leading + k})" for k in range(1, count + 1)]
        return compiled("posterior", *terms)


@cache
def compiled(file: str, *expressions: str) -> Compiled:
    return load(file).compile(*expressions)


def log_leading(h: Mapping[int, Any]) -> Floats:
    """The log of the plain Laplace approximation, from `h` to order 2."""
    return compiled("leading_factor", "logleading")(h=h, n=1)


def newton_step(h: Mapping[int, Any]) -> Floats:
    return compiled("laplace", "b")(h=h)
