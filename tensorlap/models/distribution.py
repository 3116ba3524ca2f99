"""The posterior of one scalar, and a table of several."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tensorlap.errors import TensorlapError
from tensorlap.models.arguments import real_array
from tensorlap.models.sampling import has_mean
from tensorlap.running.sources import Floats

#: A moment is not given if about this share of it may lie beyond the range that was computed.
_UNFINISHED = 0.01
#: Nor is it if this share is owed to tails with this probability, or with the next where rounding ends them.
_OWED = 0.05
_RARE = 1e-11
_RARE_IF_STUCK = 1e-3
#: Nor if, between these probabilities, the power grows almost as fast as the probability falls.
_FAR_OUT = (1e-9, 1e-7)
_DIVERGING = 0.97


class Marginal:
    """A distribution on the line, with the methods of SciPy's frozen ones."""

    def __init__(
        self, x: Floats, pdf: Floats, cdf: Floats, moments: tuple[float, float], method: str
    ) -> None:
        self._x, self._pdf, self._cdf = x, pdf, cdf
        self._moments = moments
        #: Where it came from: "series", "quadrature", "sampling" or "laplace".
        self.method = method

    @staticmethod
    def of_curve(u: Floats, log_density: Floats, x: Floats, method: str) -> "Marginal":
        """From the log density of u on a fine grid, and a monotone function x of u."""
        if x[0] > x[-1]:
            u, log_density, x = -u[::-1], log_density[::-1], x[::-1]
        density = np.exp(log_density - log_density.max())
        cells = np.diff(u) * (density[1:] + density[:-1]) / 2
        cdf = np.append(0, np.cumsum(cells)) / cells.sum()
        weights = density * np.gradient(u) * np.r_[0.5, np.ones(len(u) - 2), 0.5] / cells.sum()
        mean = weights @ x
        moments = []
        for order, value in enumerate([mean, np.sqrt(weights @ (x - mean) ** 2)], 1):
            powers = np.abs(x - mean) ** order
            beyond = (density / cells.sum() * np.abs(u) * powers)[[0, -1]]
            # An end with real density is a boundary, and not a tail.
            is_cut = (beyond > _UNFINISHED * (weights @ powers)) & (density[[0, -1]] < 1e-6)
            moments.append(float(value) if np.isfinite(value) and not is_cut.any() else np.nan)
        pdf = np.nan_to_num(density / cells.sum() / np.gradient(x, u), posinf=0)
        highest = min(_allowed_by_tail(x, weights), _allowed_by_tail(x[::-1], weights[::-1]))
        marginal = Marginal(x, pdf, cdf, (moments[0], moments[1]), method)
        return marginal.with_moments(0 if np.isnan(moments[0]) else highest)

    @staticmethod
    def of_draws(values: Floats, weights: Floats, method: str) -> "Marginal":
        """The density is the slope of the distribution function, over a window that its noise sets."""
        order = np.argsort(values[weights > 0])
        x, weights = values[weights > 0][order], weights[weights > 0][order]
        cdf, mean = np.cumsum(weights) - weights / 2, float(weights @ x)
        window = np.ptp(np.interp([0.25, 0.75], cdf, x)) * (weights @ weights) ** 0.2 / 2
        low, high = np.maximum(x - window, x[0]), np.minimum(x + window, x[-1])
        pdf = (np.interp(high, x, cdf) - np.interp(low, x, cdf)) / (high - low)
        sizes = np.abs(x - mean)
        sd = np.sqrt(weights @ sizes**2) if has_mean(sizes**2, weights) else np.nan
        moments = (mean, sd if np.isfinite(sd) else np.nan) if has_mean(sizes, weights) else (np.nan, np.nan)
        return Marginal(x, pdf, cdf, moments, method)

    @staticmethod
    def of_constant(value: float) -> "Marginal":
        return Marginal(np.array([value]), np.array([np.inf]), np.ones(1), (value, 0.0), "series")

    def with_moments(self, highest: int) -> "Marginal":
        """The same, with NaN for any moment of a higher order."""
        mean, sd = (moment if order <= highest else np.nan for order, moment in enumerate(self._moments, 1))
        return Marginal(self._x, self._pdf, self._cdf, (mean, sd), self.method)

    def pdf(self, x: ArrayLike) -> Any:
        return np.interp(real_array(x, "x"), self._x, self._pdf, 0, 0)

    def cdf(self, x: ArrayLike) -> Any:
        return np.interp(real_array(x, "x"), self._x, self._cdf, 0, 1)

    def sf(self, x: ArrayLike) -> Any:
        return 1 - self.cdf(x)

    def ppf(self, q: ArrayLike) -> Any:
        """The quantile. At 0 and 1 it is an end of the range in which mass was found."""
        return np.interp(_probabilities(q, "q"), self._cdf, self._x)

    def interval(self, confidence: ArrayLike = 0.95) -> tuple[Any, Any]:
        """The limits with equal probabilities beyond them."""
        inside = _probabilities(confidence, "confidence")
        return self.ppf((1 - inside) / 2), self.ppf((1 + inside) / 2)

    def median(self) -> float:
        return float(self.ppf(0.5))

    def mean(self) -> float:
        """NaN where the tails are too heavy to give one, and likewise `std`."""
        return float(self._moments[0])

    def std(self) -> float:
        return float(self._moments[1])

    def __repr__(self) -> str:
        low, high = self.interval()
        return f"<marginal: mean {self.mean():.4g}, sd {self.std():.4g}, 95% from {low:.4g} to {high:.4g}>"


def _allowed_by_tail(x: Floats, weights: Floats) -> int:
    """0, 1 or 2: the highest order of moment that the tail at the start of `x` leaves finite."""
    tail = np.cumsum(weights)
    sizes = np.abs(x - np.interp(0.5, tail, x))
    outer, inner = np.interp(_FAR_OUT, tail, sizes)
    growth = np.log(outer / inner) / np.log(_FAR_OUT[1] / _FAR_OUT[0])
    # Rounding can end a tail early, as when a probability comes to 1.
    is_rare = tail < np.where(x == x[0], _RARE_IF_STUCK, _RARE)
    for order in (1, 2):
        parts = weights * sizes**order
        if order * growth > _DIVERGING or parts[is_rare].sum() > _OWED * parts.sum():
            return order - 1
    return 2


def _probabilities(value: ArrayLike, name: str) -> Floats:
    array = real_array(value, name).astype(np.float64)
    if not ((array >= 0) & (array <= 1)).all():
        raise TensorlapError(f"`{name}` is a probability, from 0 to 1, such as 0.95")
    return array


class Row(NamedTuple):
    mean: float
    sd: float
    lower: float
    upper: float


class Summary(Mapping[str, Row]):
    """By name, each parameter's mean, standard deviation and 95% interval."""

    def __init__(self, marginals: Iterable[tuple[str, Marginal]]) -> None:
        self._rows = {
            name: Row(each.mean(), each.std(), *map(float, each.interval())) for name, each in marginals
        }

    def __getitem__(self, name: str) -> Row:
        return self._rows[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        table = [["", "mean", "sd", "2.5%", "97.5%"], *([name, *_cells(row)] for name, row in self.items())]
        widths = [max(map(len, column)) for column in zip(*table)]
        return "\n".join(
            name.ljust(widths[0]) + "".join(cell.rjust(width + 3) for cell, width in zip(cells, widths[1:]))
            for name, *cells in table
        )


def _cells(row: Row) -> list[str]:
    """With as many decimals as give a quarter of the interval's width three digits."""
    width = (row.upper - row.lower) / 4
    decimals = 2 - int(np.floor(np.log10(width))) if width > 0 else 3
    return [f"{value:z.{max(decimals, 0)}f}" if decimals < 9 else f"{value:.8g}" for value in row]
