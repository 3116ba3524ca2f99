"""The mode of a batch's effects, which every rule starts from, and what a rule gives back."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tensorlap.mixed.blocks import Batch, Factor
from tensorlap.mixed.response import Response
from tensorlap.models.families import Likelihood
from tensorlap.running.sources import Floats

#: In squared standard deviations. One more step then leaves an error of about this size.
_ARRIVED = 1e-8


class Unreachable(Exception):
    """The likelihood has no usable value at these parameters."""


class Diverged(Unreachable):
    """A series has blown up or lost its digits, or propagation does not converge."""


class Normal(NamedTuple):
    """The spread of a normal density of the effects, as each row sees it."""

    #: Shape (B, n), of the predictors.
    variances: Floats
    #: Shape (k, real rows): the predictor's covariance with each of the row's effects, and their variances.
    pulls: Floats
    own: Floats

    @classmethod
    def of(cls, batch: Batch, A: Any, factor: Factor) -> "Normal":
        covariances, entries = factor.covariances(), batch.entries(A).T
        pulls = (covariances * entries).sum(axis=1)
        return cls(batch.padded((pulls * entries).sum(axis=0)), pulls, np.diagonal(covariances).T)


class Sites(NamedTuple):
    """Where propagation ended: a normal density, and what the rows' own likelihoods make of it."""

    #: Shape (2, B, n): the slope and curvature that stand for each row's energy, less those at the mode.
    shifts: Floats
    #: Shape (2, B, n): the third and fourth cumulants of each row's standardised predictor.
    cumulants: Floats
    #: The predictors' standard deviations, and as shape (k, real rows) their correlations with the effects.
    spreads: Floats
    correlations: Floats
    #: The nodes of the rows' quadrature, and an estimate of its error.
    nodes: int
    roughness: float


@dataclass
class Mode:
    """Where each block's integrand is largest. `u` has shape (B, d, 1), and `eta` shape (B, n)."""

    batch: Batch
    response: Response
    size: float | None
    likelihood: Likelihood
    A: Any
    u: Floats
    eta: Floats
    #: Each row's energy, which is minus its log likelihood, and its derivatives.
    w: list[Floats]
    #: Those of a mode nearby, until propagation replaces them.
    sites: Sites | None

    @cached_property
    def factor(self) -> Factor:
        return self.batch.factor(self.A, self.w[2])

    @cached_property
    def normal(self) -> Normal:
        return Normal.of(self.batch, self.A, self.factor)

    @cached_property
    def energy(self) -> Floats:
        return _energy(self.w[0], self.u)

    @cached_property
    def plain(self) -> Floats:
        """The log of Laplace's approximation."""
        return -self.energy - self.factor.logdet() / 2

    def derivatives(self, highest: int) -> list[Floats]:
        if len(self.w) <= highest:
            self.w = self.likelihood.energies(self.eta, highest)
        return self.w[: highest + 1]

    def by_log_size(self, eta: Floats, w: list[Floats]) -> list[Floats]:
        assert self.size is not None
        return self.response.by_log_size(self.batch.rows, self.size, eta, w)


def _energy(rows: Floats, u: Floats) -> Floats:
    return rows.sum(axis=1) + (u * u).sum(axis=(1, 2)) / 2


def find_mode(batch: Batch, likelihood: Likelihood, A: Any, base: Floats, u: Floats) -> tuple[Floats, Floats]:
    """By Newton's method from `u`, with a step length for each block. Gives u and the predictor."""

    def at(u: Floats) -> tuple[list[Floats], Floats]:
        w = likelihood.energies(base + batch.times(A, u)[..., 0], 2)
        return w, _energy(w[0], u)

    w, energy = at(u)
    for _ in range(200):
        slope = batch.transposed_times(A, w[1][..., None]) + u
        try:
            step = -batch.factor(A, w[2]).solve(slope)
        except np.linalg.LinAlgError:
            step = -batch.factor(A, np.maximum(w[2], 0)).solve(slope)
        distance = -(step * slope).sum(axis=(1, 2))
        if not np.isfinite(distance).all():
            break
        if distance.max() < _ARRIVED:
            return u + step, base + batch.times(A, u + step)[..., 0]
        for _ in range(60):
            w, reached = at(u + step)
            # A short step's gain may be smaller than the energy's rounding.
            is_good = (reached <= energy) | ((distance < 1e-4) & np.isfinite(reached))
            if is_good.all():
                break
            step[~is_good] /= 2
        u, energy = u + step, reached
    raise Unreachable


class Partials(NamedTuple):
    """Each block's log integral, and its derivatives by each of a mode's parts with the others held."""

    value: Floats
    by_eta: Floats
    by_u: Floats
    by_entries: Floats
    by_log_size: float
