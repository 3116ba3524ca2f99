"""Where the search by better rules begins: plain Laplace's maximum, and any rival to it."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from tensorlap.mixed.mode import Unreachable
from tensorlap.mixed.objective import Objective, Point
from tensorlap.mixed.search import CLOSE, Progress, climb
from tensorlap.mixed.series import Series
from tensorlap.running.sources import Floats

#: Plain Laplace is only a start, so its search stops at this squared distance in standard errors.
ROUGHLY = 0.1
#: With this few levels, maxima are sought at the boundaries. A rival is followed if at most this far below.
_FEW_LEVELS, _RIVAL = 30, 2
#: A group's spread is narrowed by the first of these, and widened by the second up to `_WIDEST` units.
_NARROWER, _WIDER, _WIDEST = (0.001, 0.025, 0.064, 0.16, 0.4), 2.5 ** np.arange(1, 10), 25


def starts_of(objective: Objective, beta: Floats, corrections: int | None) -> list[Progress]:
    design, plain, unit = objective.design, [Series(0)] * len(objective.batches), 1.0
    if callable(design.response.family):
        # Its predictor may be in any units.
        rows = design.response.likelihood(np.arange(len(design.X)), None)
        unit = np.abs(rows.energies(design.offset + design.X @ beta, 2)[2]).mean() ** -0.5
    has_size = design.response.has_size
    spreads = 0.8 * unit * np.equal(*design.free) / np.sqrt(len(design.counts))

    def parameters(share: float, dispersion: float) -> Floats:
        return np.concatenate([beta, share * spreads, [dispersion] * has_size])

    def climbed(start: Floats) -> Progress:
        first = objective.at(start, plain, None)
        progress = climb(objective, plain, first, None, CLOSE if corrections == 0 else ROUGHLY)
        is_usable = progress.arrived or corrections == 0
        return progress if is_usable else Progress(first, objective.rough_curvature(first), False)

    starts = [climbed(parameters(1, 0.5))]
    best = starts[0].point
    others = list(_other_peaks(objective, starts[0], unit))
    if design.counts.min() <= _FEW_LEVELS:
        without = objective.modes(parameters(0, 0.5), [2] * len(plain), None)
        is_close = -sum(mode.energy.sum() for mode in without) > best.value - _RIVAL
        others += [parameters(1e-3, 0.5)] * bool(is_close or has_size) + [parameters(1, 0.02)] * has_size
    for other in others:
        with suppress(Unreachable):
            rival = climbed(other)
            moves = (rival.point.parameters - each.point.parameters for each in starts)
            is_apart = all(move @ rival.curvature @ move > 1 for move in moves)
            if rival.arrived and rival.point.value > best.value - _RIVAL and is_apart:
                starts.append(rival)
    return starts


def _other_peaks(objective: Objective, start: Progress, unit: float) -> Iterator[Floats]:
    """Where the likelihood may peak again, as one group's spread narrows or widens.

    A covariate's slope between the levels may differ from that within them. A narrow spread then goes with
    the first, and a wide one with the second, and each may be a maximum.
    """
    design, profile = objective.design, _Profile(objective, start.point)
    L = design.factor(start.point.parameters)
    for k in range(len(design.groups)):
        own = np.ix_(*[design.owners == k] * 2)
        square, identity = L[own] @ L[own].T, np.eye(len(L[own]))
        added = max(np.sqrt(square.max()), unit / 100) * _WIDER
        wider = [np.linalg.cholesky(square + s * s * identity) for s in added[added < _WIDEST * unit]]
        ladder = np.repeat([L], len(_NARROWER) + 1 + len(wider), axis=0)
        ladder[:, *own] = [*(share * L[own] for share in _NARROWER), L[own], *wider]
        try:
            values, places = zip(*map(profile.at, ladder))
        except np.linalg.LinAlgError:
            # With counts near 10^12, a wide spread's Hessian is singular in rounding.
            continue
        rises = np.diff([-np.inf, *values, -np.inf])
        peaks = np.flatnonzero((rises[:-1] > 0) & (rises[1:] < 0))
        for peak in peaks[peaks != len(_NARROWER)]:
            # A lone peak with the start's fixed effects is the start's own.
            move = (places[peak] - places[len(_NARROWER)])[design.fixed]
            if len(peaks) > 1 or move @ start.curvature[design.fixed, design.fixed] @ move > 4:
                yield places[peak]


class _Profile:
    """The model with each row's energy taken as quadratic about a point, which needs no search."""

    def __init__(self, objective: Objective, point: Point) -> None:
        self._design, self._point = objective.design, point
        self._weights = [np.abs(mode.w[2]) for mode in point.modes]
        count = objective.design.fixed.stop
        self._pulls, self._products = [], np.zeros((count, count + 1))
        for mode, weights in zip(point.modes, self._weights):
            X = objective.design.X[mode.batch.rows]
            slopes = mode.w[1][..., None] - weights[..., None] * mode.batch.times(mode.A, mode.u)
            self._pulls.append(np.concatenate([weights[..., None] * X, slopes], axis=2))
            self._products += np.tensordot(X, self._pulls[-1], ((0, 1), (0, 1)))

    def at(self, L: Floats) -> tuple[float, Floats]:
        """Its log likelihood, up to a constant, at the best fixed effects for L; and those parameters."""
        design, entries = self._design, self._design.Z @ L
        form, logdet = np.pad(self._products, ((0, 1), (0, 0))), 0.0
        for mode, weights, pulls in zip(self._point.modes, self._weights, self._pulls):
            A = mode.batch.matrix(entries)
            factor, pulled = mode.batch.factor(A, weights), mode.batch.transposed_times(A, pulls)
            form -= pulled.reshape(-1, len(form)).T @ factor.solve(pulled).reshape(-1, len(form))
            logdet += factor.logdet().sum()
        step = -np.linalg.lstsq(form[:-1, :-1], form[:-1, -1])[0]
        parameters = self._point.parameters.copy()
        parameters[design.fixed] += step
        parameters[design.random] = L[design.free]
        return -(form[-1, -1] + step @ form[:-1, -1] + logdet) / 2, parameters
