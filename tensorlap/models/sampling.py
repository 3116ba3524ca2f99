"""Seeded importance sampling of one block, with a Pareto diagnostic of its weights.

The proposal mixes three kinds of density: the product of the lines through the mode, which is exact for a
saturated regression; a t density at each mode, moved to where pilot draws find the mass; and a wider one.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv, gammaln, logsumexp, ndtri, softmax

from tensorlap.models.peak import Peak
from tensorlap.models.progress import steps
from tensorlap.models.quadrature import Integral, modes_of
from tensorlap.running.sources import Floats

#: Independent scramblings of Sobol's points, whose spread gives the standard error.
_REPLICATES = 16
_MOST_DRAWS = 2**17
_FEWEST_DRAWS = 2**12
_MOST_ENTRIES = 2**23
_MOST_PILOTS = 30
#: With few enough parameters, densities are added until only slight mass has weights many times the mean.
_MOST_BENT = 20
_MOST_ADDED = 10
_EVEN = 10
_SLIGHT = 3e-4
_SCOUTING = 4
#: Past this Pareto shape the weights' mean converges too slowly to estimate.
_HEAVIEST = 0.7
_FEWEST_EFFECTIVE = 200
_RAREST = 1e-3
_STANDARD_ERRORS = 4.5


class Draws(NamedTuple):
    """Points z, and weights that sum to 1."""

    z: Floats
    weights: Floats
    trusted: bool

    @property
    def effective(self) -> float:
        return float(1 / (self.weights @ self.weights))


class _Student(NamedTuple):
    centre: Floats
    basis: Floats
    freedom: float

    def points(self, uniform: Floats) -> Floats:
        radii = np.sqrt(self.freedom / 2 / gammaincinv(self.freedom / 2, uniform[:, :1]))
        return self.centre + (radii * ndtri(uniform[:, 1:])) @ self.basis.T

    def log_density(self, z: Floats) -> Floats:
        d, nu = len(self.centre), self.freedom
        squares = (((z - self.centre) @ np.linalg.inv(self.basis).T) ** 2).sum(axis=1)
        constant = gammaln((nu + d) / 2) - gammaln(nu / 2) - d / 2 * np.log(nu * np.pi)
        return constant - np.linalg.slogdet(self.basis)[1] - (nu + d) / 2 * np.log1p(squares / nu)

    def moved(self, z: Floats, weights: Floats) -> "_Student":
        """Towards the weighted moments, as far as their difference from its own exceeds their noise."""
        d, effective = len(self.centre), 1 / (weights @ weights)
        own = (z - self.centre) @ np.linalg.inv(self.basis).T
        shift = weights @ own
        change = (own - shift).T @ (weights[:, None] * (own - shift)) - np.eye(d)
        shift *= np.clip(1 - d / effective / (shift @ shift), 0, 1)
        change *= np.clip(1 - d * (d + 1) / effective / (change**2).sum(), 0, 0.9)
        root = np.linalg.cholesky(np.eye(d) + change)
        return _Student(self.centre + self.basis @ shift, self.basis @ root, self.freedom)


class _Product:
    """Independent along the peak's axes, and on each constant about the nodes of its line."""

    def __init__(self, peak: Peak) -> None:
        nodes, masses = peak.axis_slices.nodes, peak.axis_slices.weights[..., 0].T + 1e-300
        self._turn = peak.turn[0]
        self._edges = np.concatenate([nodes[:1] - 1, (nodes[1:] + nodes[:-1]) / 2, nodes[-1:] + 1])
        self._cumulative = np.cumsum(np.pad(masses, [(0, 0), (1, 0)]), axis=1)
        self._logs = np.pad(np.log(masses / np.diff(self._edges)), [(0, 0), (1, 1)], constant_values=-np.inf)

    def points(self, uniform: Floats) -> Floats:
        lines = [np.interp(u, each, self._edges) for u, each in zip(uniform.T[1:], self._cumulative)]
        return (self._turn @ np.array(lines)).T

    def log_density(self, z: Floats) -> Floats:
        return np.take_along_axis(self._logs, np.searchsorted(self._edges, (z @ self._turn).T), 1).sum(axis=0)


_Part = _Student | _Product


def _draw(peak: Peak, parts: list[_Part], shares: Floats, uniform: Floats) -> tuple[Floats, Floats, Floats]:
    """Points, their log weights over the plain Laplace value, and each part's claim to each point."""
    ends = np.round(np.cumsum(shares) * len(uniform)).astype(int)
    pieces = np.split(np.clip(uniform, 1e-15, 1 - 1e-15), ends[:-1])
    z = np.concatenate([part.points(piece) for part, piece in zip(parts, pieces)])
    logs = np.array([np.log(len(piece) / len(z)) + part.log_density(z) for part, piece in zip(parts, pieces)])
    proposal = logsumexp(logs, axis=0)
    target = -peak.rise(z[:, None])[:, 0] - peak.dimension / 2 * np.log(2 * np.pi)
    return z, target - proposal, np.exp(logs - proposal)


def _uncovered(peak: Peak, parts: list[_Part], shares: Floats, uniform: Floats) -> Floats | None:
    """A point of a bent tail or a shoulder, where the mixture has too little density for the mass."""
    scout = _Student(np.zeros(peak.dimension), _SCOUTING * np.eye(peak.dimension), 3)
    z, logs, claims = _draw(peak, [*parts, scout], np.append(shares, 1) / 2, uniform)
    weights = softmax(logs)
    missed = weights * (weights * len(z) > 2 * _EVEN * claims[:-1].sum(axis=0))
    return z[missed.argmax()] if missed.sum() > _SLIGHT else None


def _proposal(peak: Peak, shift: Floats, uniforms: Callable[[], Floats]) -> tuple[list[_Part], Floats]:
    modes = modes_of(peak)
    fitted = [_Student(mode.centre, mode.basis, 4 + peak.dimension) for mode in modes]
    fitted[0] = fitted[0]._replace(centre=shift)
    product, shares = _Product(peak), np.full(1 + len(modes), 1 / (1 + len(modes)))
    efficiency, stalls = 0.0, 0

    def mixture() -> tuple[list[_Part], Floats]:
        wide = [_Student(each.centre, 1.3 * each.basis, 3) for each in fitted]
        return [product, *fitted, *wide], np.append(0.85 * shares, np.full(len(wide), 0.15 / len(wide)))

    for _ in steps(range(_MOST_PILOTS), "pilot draws"):
        z, logs, claims = _draw(peak, *mixture(), uniforms())
        # Capping the largest weights keeps the moments steady while the proposal is still poor.
        capped = softmax(np.minimum(logs, np.sort(logs)[-int(np.sqrt(len(logs)))]))
        claimed = claims[: len(shares)] @ capped
        shares = 0.9 * claimed / claimed.sum() + 0.1 / len(shares)
        nearest = softmax([each.log_density(z) for each in fitted], axis=0) * capped + 1e-300
        fitted = [each.moved(z, own / own.sum()) for each, own in zip(fitted, nearest)]
        now = 1 / (capped @ capped) / len(capped)
        stalls, efficiency = stalls + (now < 1.05 * efficiency), max(efficiency, now)
        if stalls > 2:
            is_full = len(fitted) >= len(modes) + _MOST_ADDED or peak.dimension > _MOST_BENT
            if is_full or (centre := _uncovered(peak, *mixture(), uniforms())) is None:
                break
            closest = max(fitted, key=lambda each: each.log_density(centre[None])[0])
            fitted.append(closest._replace(centre=centre))
            shares, stalls = np.append(0.9 * shares, 0.1), stalls - 1
    return mixture()


def pareto_shape(weights: Floats) -> float:
    """Of the largest weights, from the profile likelihood of a generalised Pareto tail."""
    largest = np.sort(weights)[-int(3 * np.sqrt(len(weights))) - 1 :]
    excess = largest[1:] - largest[0]
    count, grid = len(excess), np.arange(1, 81)
    rates = 1 / excess[-1] + (1 - np.sqrt(len(grid) / (grid - 0.5))) / (3 * excess[count // 4])
    shapes = np.log1p(-rates[:, None] * excess).mean(axis=1)
    rate = softmax(count * (np.log(-rates / shapes) - shapes - 1)) @ rates
    return float(np.log1p(-rate * excess).mean())


def _are_light(weights: Floats) -> bool:
    """Whether their mean can be estimated. Nearly even ones have no tail to fit."""
    return bool(weights.max() < 20 * weights.mean() or pareto_shape(weights) < _HEAVIEST)


def has_mean(sizes: Floats, weights: Floats) -> bool:
    """Whether the weighted mean of these positive values is not mostly owed to the rarest of them."""
    order = np.argsort(-sizes)
    parts = (sizes * weights)[order]
    return bool(parts[np.cumsum(weights[order]) - weights[order] < _RAREST].sum() <= parts.sum() / 3)


def sample(peak: Peak, work: float, shift: Floats) -> tuple[Integral, Draws]:
    """With as many draws as about `work` nanoseconds allow, from `shift`, a guess at the mean of z.

    An integral that fails has an infinite error.
    """
    from scipy.stats import qmc  # It takes half a second to import.

    d, random = peak.dimension, np.random.default_rng(0)
    afforded = np.clip(
        min(work / (peak.blocks.work + 100 * d), _MOST_ENTRIES / d), _FEWEST_DRAWS, _MOST_DRAWS
    )
    power = int(np.log2(afforded / _REPLICATES))

    def uniforms(power: int = power) -> Floats:
        return qmc.Sobol(d + 1, seed=random).random_base2(power)

    parts, shares = _proposal(peak, shift, lambda: uniforms(max(power, 10, (8 * d).bit_length())))
    replicates = [_draw(peak, parts, shares, uniforms())[:2] for _ in steps(range(_REPLICATES), "draws")]
    z, logs = map(np.concatenate, zip(*replicates))
    weights = softmax(logs)
    draws = Draws(z, weights, _are_light(weights) and bool(weights @ weights < 1 / _FEWEST_EFFECTIVE))
    spread = weights.reshape(_REPLICATES, -1).sum(axis=1).std(ddof=1) * np.sqrt(_REPLICATES)
    # A heavy tail is under-sampled more often than not, and its spread with it.
    error = _STANDARD_ERRORS * spread + 2 * weights.max() + peak.rounding if draws.trusted else [np.inf]
    mean = weights @ z
    lengths = np.linalg.norm(z - mean, axis=1)
    moments = sum(has_mean(lengths**order, weights) for order in (1, 2))
    covariance = (z - mean).T @ (weights[:, None] * (z - mean))
    gap = logsumexp(logs) - np.log(len(logs))
    return Integral(
        np.array([gap]), np.array(error), mean[None], covariance[None], np.array([moments])
    ), draws
