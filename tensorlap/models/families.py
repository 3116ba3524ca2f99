"""The log likelihood of each row of a regression, as a function of its linear predictor."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import betaln, gammaln

from tensorlap.errors import TensorlapError, did_you_mean
from tensorlap.models.arguments import finite_array, require
from tensorlap.models.density import Indices
from tensorlap.models.links import log_logistic, log_normal
from tensorlap.running.sources import Floats

#: From a predictor and the highest order, a function's value and derivatives.
Curve = Callable[[Floats, int], list[Floats]]

#: Each family's links. The first is the default.
_LINKS = {"binomial": ("logit", "probit"), "poisson": ("log",), "negative_binomial": ("log",)}
#: A count computed as proportion * trials is whole only to rounding.
_WHOLE = 1e-12


@dataclass(frozen=True)
class Likelihood:
    """constant + successes * rising(η) + failures * falling(η) in each row, where η = predictor + offset."""

    rising: Curve
    falling: Curve
    successes: Floats
    failures: Floats
    constant: Floats
    offset: Floats

    def take(self, rows: Indices) -> "Likelihood":
        """Those rows. Row -1 is padding, which adds nothing."""
        arrays = (self.successes, self.failures, self.constant, self.offset)
        return Likelihood(self.rising, self.falling, *(np.append(array, 0)[rows] for array in arrays))

    def energies(self, predictor: Floats, highest: int) -> list[Floats]:
        """Minus the log likelihood of each row, and its derivatives in the predictor."""
        eta = predictor + self.offset
        both = zip(self.rising(eta, highest), self.falling(eta, highest))
        energies = [-self.successes * rising - self.failures * falling for rising, falling in both]
        energies[0] -= self.constant
        return energies


def _mirrored(curve: Curve, eta: Floats, highest: int) -> list[Floats]:
    return [(-1) ** order * derivative for order, derivative in enumerate(curve(-eta, highest))]


def _identity(eta: Floats, highest: int) -> list[Floats]:
    return [eta, np.ones_like(eta), *[np.zeros_like(eta)] * highest][: highest + 1]


def _minus_exp(eta: Floats, highest: int) -> list[Floats]:
    return [-np.exp(eta)] * (highest + 1)


def likelihood_of(family: str, link: str | None, rows: int, y: Any, offset: Any, **own: Any) -> Likelihood:
    """`own` holds the arguments that belong to one family: `trials` and `size`."""
    family, link = _resolved(family, link)
    for name, owner in (("trials", "binomial"), ("size", "negative_binomial")):
        if own[name] is not None and family != owner:
            raise TensorlapError(f"`{name}` belongs to the {owner} family, not the {family}")
    if np.ndim(y := finite_array(y, "y")) == 0:
        y = y[None]
    counts = _counts(_per_row(y, "y", rows), "y", f"a {family} response")
    shift = _per_row(0 if offset is None else offset, "offset", rows)
    if family == "poisson":
        return Likelihood(_identity, _minus_exp, counts, np.ones(rows), -gammaln(counts + 1), shift)
    if family == "binomial":
        trials = _per_row(1 if own["trials"] is None else own["trials"], "trials", rows)
        failures = _counts(trials, "trials", "a number of trials") - counts
        require(failures >= 0, counts, "y", "a binomial response is at most `trials`, which is 1 by default")
        constant = -np.log1p(counts + failures) - betaln(counts + 1, failures + 1)
    else:
        if own["size"] is None:
            raise TensorlapError("the negative binomial needs `size`: its variance is mean + mean^2 / size")
        failures = _per_row(own["size"], "size", rows)
        require(failures > 0, failures, "size", "it must be positive")
        constant = -np.log(counts + failures) - betaln(counts + 1, failures)
        shift = shift - np.log(failures)
    curve = log_normal if link == "probit" else log_logistic
    return Likelihood(curve, partial(_mirrored, curve), counts, failures, constant, shift)


def _resolved(family: object, link: str | None) -> tuple[str, str]:
    name = family.lower().replace(" ", "_").replace("-", "_") if isinstance(family, str) else ""
    if name not in _LINKS:
        hint = (
            f' Use "binomial" with link="{name}".'
            if name in _LINKS["binomial"]
            else did_you_mean(name, _LINKS)
        )
        raise TensorlapError(f"`family` is one of {', '.join(map(repr, _LINKS))}, not {family!r}.{hint}")
    if link is not None and link not in _LINKS[name]:
        raise TensorlapError(
            f"the {name} family's `link` is {' or '.join(map(repr, _LINKS[name]))}, not {link!r}"
        )
    return name, link or _LINKS[name][0]


def _per_row(value: Any, name: str, rows: int) -> Floats:
    array = finite_array(value, name)
    if array.shape not in ((), (rows,), (rows, 1)):
        raise TensorlapError(
            f"`{name}` has shape {array.shape}, but needs one entry for each of `X`'s {rows} rows"
        )
    return np.broadcast_to(array.ravel(), rows)


def _counts(values: Floats, name: str, what: str) -> Floats:
    whole = np.round(values)
    is_count = (whole >= 0) & (np.abs(values - whole) <= _WHOLE * (1 + whole))
    require(is_count, values, name, f"{what} is a whole number, 0 or more")
    return whole
