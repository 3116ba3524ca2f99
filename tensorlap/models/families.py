"""The log likelihood of each row of a regression, as a function of its linear predictor."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaln, gammaln

from tensorlap.errors import TensorlapError, did_you_mean
from tensorlap.models.arguments import finite_array, require
from tensorlap.models.cancellation import SHAKE, noise
from tensorlap.models.density import Indices
from tensorlap.models.functions import JaxFunction
from tensorlap.models.jaxprs import import_jax
from tensorlap.models.links import log_logistic, log_normal
from tensorlap.running.sources import Floats

#: From a predictor and the highest order, a function's value and derivatives.
Curve = Callable[[Floats, int], list[Floats]]

#: A count computed as proportion * trials is whole only to rounding.
_WHOLE = 1e-12
_MOST_COLUMNS = 3


class Likelihood(ABC):
    """Some rows, in an array of any shape."""

    #: Whether each row's log likelihood is known to be concave in the predictor.
    concave = False
    epsilon = float(np.finfo(np.float64).eps)

    @abstractmethod
    def energies(self, predictor: Floats, highest: int) -> list[Floats]:
        """Minus the log likelihood of each row, and its derivatives. The predictor may have leading axes."""

    @abstractmethod
    def of_rows(self, rows: Indices) -> "Likelihood":
        """Those rows of a vector of rows, each at most once. Row -1 is padding, which adds nothing."""

    @abstractmethod
    def take(self, chosen: Indices) -> "Likelihood":
        """Those places along the first axis."""

    @property
    def may_cancel(self) -> bool:
        """Whether a row's energy may be a difference of terms that grow with the predictor."""
        return False

    def errors(self, predictor: Floats) -> Floats:
        """If so, the rounding of each row's energy."""
        return np.zeros_like(predictor)

    def guesses(self) -> list[Floats]:
        """Predictors at which a row that is not concave may have a maximum of its own."""
        return []

    @property
    @abstractmethod
    def cancelling(self) -> Floats:
        """The size of terms in each row's energy that cancel, and so leave only their rounding."""


@dataclass(frozen=True)
class _Counts(Likelihood):
    """constant + successes * rising(η) + failures * falling(η) in each row, where η = predictor + offset."""

    rising: Curve
    falling: Curve
    successes: Floats
    failures: Floats
    constant: Floats
    offset: Floats
    concave = True

    def _mapped(self, function: Callable[[Floats], Floats]) -> Likelihood:
        arrays = (self.successes, self.failures, self.constant, self.offset)
        return _Counts(self.rising, self.falling, *map(function, arrays))

    def of_rows(self, rows: Indices) -> Likelihood:
        return self._mapped(lambda array: np.append(array, 0)[rows])

    def take(self, chosen: Indices) -> Likelihood:
        return self._mapped(lambda array: array[chosen])

    @property
    def cancelling(self) -> Floats:
        return np.abs(self.constant)

    def energies(self, predictor: Floats, highest: int) -> list[Floats]:
        eta = predictor + self.offset
        both = zip(self.rising(eta, highest), self.falling(eta, highest))
        energies = [-self.successes * rising - self.failures * falling for rising, falling in both]
        energies[0] -= self.constant
        return energies


@dataclass(frozen=True)
class _Written(Likelihood):
    """A JAX function. It is always given every row, in order, since it may close over data of its own."""

    function: JaxFunction
    offset: Floats
    rows: Indices
    responses: Floats
    epsilon: float
    shake: float | None = None

    @property
    def may_cancel(self) -> bool:
        return self.function.kernels.size.may_cancel

    def errors(self, predictor: Floats) -> Floats:
        return noise(self.energies(predictor, 0)[0], replace(self, shake=SHAKE).energies(predictor, 0)[0])

    def guesses(self) -> list[Floats]:
        """Each column of the response, under the identity link and the log link."""
        return [(eta - self.offset)[self.rows] for eta in (*self.responses, *np.log(self.responses))]

    def of_rows(self, rows: Indices) -> Likelihood:
        return replace(self, rows=rows)

    def take(self, chosen: Indices) -> Likelihood:
        return replace(self, rows=self.rows[chosen])

    @property
    def cancelling(self) -> Floats:
        return np.zeros(self.rows.shape)

    def energies(self, predictor: Floats, highest: int) -> list[Floats]:
        real, flat = self.rows >= 0, predictor.reshape(-1, *self.rows.shape)
        rows, energies = self.rows[real], np.zeros((highest + 1, *flat.shape))
        size = self.function.kernels.batch
        for first in range(0, len(flat), size):
            part = flat[first : first + size]
            eta = np.tile(self.offset, (len(part), 1))
            eta[:, rows] += part[:, real]
            energies[0][first : first + size, real] = -self.function.values(eta, self.shake)[:, rows]
            for k, each in enumerate(eta if highest else [], first):
                energies[1:, k][:, real] = -self.function.rowwise(each, highest)[:, rows]
        return list(energies.reshape(-1, *predictor.shape))


def _written(family: Callable[[Any, Any], Any], y: Any, offset: Floats) -> Likelihood:
    rows = len(offset)

    def column(value: Any, name: str) -> Floats:
        array = finite_array(value, name)
        if array.shape[:1] != (rows,):
            raise TensorlapError(f"`{name}` has shape {array.shape}, but `X` has {rows} rows")
        return array[:, 0] if array.shape[1:] == (1,) else array

    if isinstance(y, dict):
        y = {key: column(part, f"y[{key!r}]") for key, part in y.items()}
    elif isinstance(y, tuple) and np.ndim(y[0] if y else 0):
        y = tuple(column(part, f"y[{key}]") for key, part in enumerate(y))
    else:
        y = column(y, "y")
    function = JaxFunction.of(family, rows, "family", args=[y])
    if function.shape != (rows,):
        raise TensorlapError(
            f"`family` must return a log likelihood for each of the {rows} rows, not shape {function.shape}"
        )
    # Any two rows differ in some bit of their numbers, so one of these moves shifts one and not the other.
    bits = (np.arange(rows) >> np.arange(rows.bit_length())[:, None]) & 1
    moved, base = np.vstack([bits, 1 - bits]), offset + np.random.default_rng(0).uniform(0.1, 0.9, rows)
    values = function.values(base + np.vstack([np.zeros(rows), moved / 16]))
    if not np.isclose(values[1:], values[0], rtol=1e-12, atol=0, equal_nan=True)[moved == 0].all():
        raise TensorlapError(
            "`family` must give each row's log likelihood from that row's own `eta`. Where rows depend on "
            "each other, pass the whole log density to `tl.laplace`"
        )
    columns = np.hstack([part.reshape(rows, -1) for part in import_jax().tree.leaves(y)])
    return _Written(function, offset, np.arange(rows), columns.T[:_MOST_COLUMNS], function.epsilon)


def _mirrored(curve: Curve, eta: Floats, highest: int) -> list[Floats]:
    return [(-1) ** order * derivative for order, derivative in enumerate(curve(-eta, highest))]


def _identity(eta: Floats, highest: int) -> list[Floats]:
    return [eta, np.ones_like(eta), *[np.zeros_like(eta)] * highest][: highest + 1]


def _minus_exp(eta: Floats, highest: int) -> list[Floats]:
    return [-np.exp(eta)] * (highest + 1)


def _binomial(curve: Curve, counts: Floats, offset: Floats, trials: Any) -> Likelihood:
    trials = _per_row(1 if trials is None else trials, "trials", len(counts))
    failures = _counts(trials, "trials", "a number of trials") - counts
    require(failures >= 0, counts, "y", "a binomial response is at most `trials`, which is 1 by default")
    constant = -np.log1p(counts + failures) - betaln(counts + 1, failures + 1)
    return _Counts(curve, partial(_mirrored, curve), counts, failures, constant, offset)


def _poisson(counts: Floats, offset: Floats, _: None) -> Likelihood:
    return _Counts(_identity, _minus_exp, counts, np.ones(len(counts)), -gammaln(counts + 1), offset)


def _negative_binomial(counts: Floats, offset: Floats, size: Any) -> Likelihood:
    if size is None:
        raise TensorlapError("the negative binomial needs `size`: its variance is mean + mean^2 / size")
    size = _per_row(size, "size", len(counts))
    require(size > 0, size, "size", "it must be positive")
    constant = -np.log(counts + size) - betaln(counts + 1, size)
    return _Counts(
        log_logistic, partial(_mirrored, log_logistic), counts, size, constant, offset - np.log(size)
    )


class Family(NamedTuple):
    #: By link, the default first: from the responses, the offsets and the family's own argument.
    links: dict[str, Callable[[Floats, Floats, Any], Likelihood]]
    own_argument: str | None = None


FAMILIES = {
    "binomial": Family(
        {"logit": partial(_binomial, log_logistic), "probit": partial(_binomial, log_normal)}, "trials"
    ),
    "poisson": Family({"log": _poisson}),
    "negative_binomial": Family({"log": _negative_binomial}, "size"),
}


def likelihood_of(family: Any, link: str | None, rows: int, y: Any, offset: Any, **own: Any) -> Likelihood:
    """`family` is a name or a JAX function. `own` holds the arguments that belong to one family."""
    shift = _per_row(0 if offset is None else offset, "offset", rows)
    if callable(family):
        for name in (name for name, value in {"link": link, **own}.items() if value is not None):
            raise TensorlapError(f"`{name}` is for the named families. Write it into the function")
        return _written(family, y, shift)
    family, link = resolved(family, link)
    links, argument = FAMILIES[family]
    for owner, (_, other) in FAMILIES.items():
        if other and other != argument and own.get(other) is not None:
            raise TensorlapError(f"`{other}` belongs to the {owner} family, not the {family}")
    counts = _counts(_per_row(np.atleast_1d(finite_array(y, "y")), "y", rows), "y", f"a {family} response")
    return links[link](counts, shift, own.get(argument or ""))


def resolved(family: object, link: str | None) -> tuple[str, str]:
    name = family.lower().replace(" ", "_").replace("-", "_") if isinstance(family, str) else ""
    if name not in FAMILIES:
        is_link = name in FAMILIES["binomial"].links
        hint = f' Use "binomial" with link="{name}".' if is_link else did_you_mean(name, FAMILIES)
        raise TensorlapError(
            f"`family` is a function or one of {', '.join(map(repr, FAMILIES))}, not {family!r}.{hint}"
        )
    links = FAMILIES[name].links
    if link is not None and link not in links:
        raise TensorlapError(f"the {name} family's `link` is {' or '.join(map(repr, links))}, not {link!r}")
    return name, link or next(iter(links))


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
