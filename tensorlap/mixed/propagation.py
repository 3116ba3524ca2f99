"""Expectation propagation: quadrature one row at a time, for blocks that no grid can cover.

Each row's energy is replaced by a quadratic, its site. The sites are right when putting any one row's own
likelihood back would change neither the mean nor the variance of its predictor. The value is stationary in
them there, so its gradient is that of a normal integral. It misses what pairs of rows do together. The
leading term of that is compiled from `shun_mccullagh` with its gradient, which one solve carries through the
sites.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, gmres

from tensorlap.mixed.mode import Diverged, Mode, Normal, Partials, Sites
from tensorlap.mixed.quadrature import NODES, hermite_grid
from tensorlap.mixed.series import formula
from tensorlap.running.sources import Floats

#: In the cumulants of single rows, the term of `epsilon1` that joins two rows and that no site holds.
_PAIRS = "1/12 sum_ab w3_a w3_b M_ab^3 - 1/12 sum_a w3_a^2 M_aa^3"
#: The predictors' variances, each with a weight.
_VARIANCES = "sum_a w4_a M_aa"
_SWEEPS, _MEMORY = 100, 6
#: The error of the rows' quadrature that is accepted, in all and for each row.
_ROUGH, _ROUGH_A_ROW = 3e-4, 1e-7
_PIECE = 2**14


@cache
def _grid(nodes: int) -> tuple[Floats, Floats, Floats]:
    """The nodes that have any mass, their log weights, and their powers from 0 to 5."""
    z, logs = hermite_grid(nodes, 1)
    is_near = np.abs(z[:, 0]) < 10
    return z[is_near, 0], (logs - z[:, 0] ** 2 / 2)[is_near], z[is_near].T ** np.arange(6)[:, None]


class _Sweep:
    """The normal density of some sites, about the mode."""

    def __init__(self, mode: Mode, shifts: Floats) -> None:
        batch, self.mode, self.shifts = mode.batch, mode, shifts
        self.slopes, self.bends = shifts + mode.w[1:3]
        self.factor = factor = batch.factor(mode.A, self.bends) if shifts.any() else mode.factor
        self.normal = Normal.of(batch, mode.A, factor) if shifts.any() else mode.normal
        pull = batch.transposed_times(mode.A, self.slopes[..., None]) + mode.u
        self.move = -factor.solve(pull)
        self.means = batch.times(mode.A, self.move)[..., 0]
        self.value = -mode.energy - (factor.logdet() + (pull * self.move).sum(axis=(1, 2))) / 2
        # A predictor that is certain has a site all the same, which is read off a minute spread.
        least = 1e-12 / (np.abs(mode.w[2]).max() + 1e-30) + 1e-20 * mode.eta**2
        self.spreads = np.sqrt(np.maximum(self.normal.variances, 0) + least)

    def tilt(self, nodes: int) -> "_Sweep":
        """Puts each row's own likelihood back, in place of its site."""
        mode, (z, logs, powers) = self.mode, _grid(nodes)
        sums, pulls, by_size = (np.zeros((count, mode.eta.size)) for count in (6, 2, 4))
        step, centre = max(1, _PIECE // mode.eta.size), mode.w[0]
        for part in (slice(start, start + step) for start in range(0, len(z), step)):
            x = self.means + z[part, None, None] * self.spreads
            w, bent = mode.likelihood.energies(mode.eta + x, 1), self.bends * x
            mass = np.exp(logs[part, None, None] + (centre - w[0]) + x * (self.slopes + bent / 2))
            # Far nodes overflow, and have no mass.
            mass = np.fmax(mass, 0)
            left = np.where(mass > 0, mass * (w[1] - self.slopes - bent), 0)
            sums += powers[:, part] @ mass.reshape(len(x), -1)
            pulls += powers[:2, part] @ left.reshape(len(x), -1)
            if mode.size is not None:
                moves = mass * mode.by_log_size(mode.eta + x, w)[0]
                by_size += powers[:4, part] @ moves.reshape(len(x), -1)
        total, (mean, second, third, fourth, fifth) = sums[0], sums[1:] / sums[0]
        (slope, turn), spreads = pulls / total, self.spreads.ravel()
        variance = second - mean**2
        bend = (turn - slope * mean) / spreads / variance
        self.change = np.reshape([slope / variance - bend * self.means.ravel(), bend], self.shifts.shape)
        self.logs = np.log(total).reshape(mode.eta.shape).sum(axis=1)
        #: Of the standardised predictor z: its moments 3 to 5, and z^0 to z^3 times the slope in log size.
        self.moments = np.reshape([third - 3 * mean, fourth, fifth], (3, *mode.eta.shape))
        self.by_log_size = np.reshape(by_size / total, (4, *mode.eta.shape))
        #: For each block, how far its predictors are from agreeing, in squared standard deviations.
        self.distances = ((spreads * slope) ** 2 + (spreads * turn) ** 2).reshape(mode.eta.shape).sum(axis=1)
        self.cumulants = np.reshape([third - 3 * mean, fourth - 6 * second + 3], self.shifts.shape)
        # Integration by parts gives two identities, which hold only as well as the quadrature does.
        self.roughness = float((np.abs(mean + spreads * slope) + np.abs(second - 1 + spreads * turn)).sum())
        return self


@dataclass(frozen=True)
class Propagation:
    nodes: int = 7
    has_pairs: bool = False
    #: In squared standard deviations. The default leaves a gradient smooth enough for its differences.
    tolerance: float = 1e-13
    order = 2

    def refined(self, mode: Mode) -> "Propagation":
        """With as many more nodes as the rows need at this mode's sites."""
        allowed = _allowed(mode)
        if mode.sites and mode.sites.nodes <= self.nodes and mode.sites.roughness < 3 * allowed:
            return self
        sweep = _Sweep(mode, _start(mode))
        least = self.nodes + bool(mode.sites and mode.sites.nodes == self.nodes)
        finer = (nodes for nodes in NODES if nodes >= least and sweep.tilt(nodes).roughness < allowed)
        return replace(self, nodes=next(finer, NODES[-1]))

    def is_outgrown(self, mode: Mode) -> bool:
        """Whether, where it has just been used, its quadrature was rough enough to mislead a search."""
        return bool(mode.sites and mode.sites.roughness > 30 * _allowed(mode) and self.nodes < NODES[-1])

    def partials(self, mode: Mode) -> Partials:
        batch, sweep = mode.batch, self._settled(mode)
        normal, real = sweep.normal, batch.is_real
        correlations = normal.pulls / np.sqrt(normal.own) / sweep.spreads[real]
        mode.sites = Sites(
            sweep.shifts, sweep.cumulants, sweep.spreads, correlations, self.nodes, sweep.roughness
        )
        value, slopes = sweep.value + sweep.logs, sweep.slopes + sweep.bends * sweep.means
        by_eta, by_entries, by_size = -slopes, -sweep.bends[real] * normal.pulls, -sweep.by_log_size[0].sum()
        if self.has_pairs:
            added = _paired(sweep)
            value, by_eta, by_size = value + added.value, by_eta + added.by_eta, by_size + added.by_log_size
            by_entries += added.by_entries.T - slopes[real] * batch.of_rows(added.by_u)
        by_entries += by_eta[real] * batch.of_rows(sweep.move)
        # The mode is only where the sites are measured from, so moving it alone changes nothing.
        by_u = -batch.transposed_times(mode.A, by_eta[..., None])
        return Partials(value, by_eta, by_u, by_entries.T, by_size)

    def _settled(self, mode: Mode) -> _Sweep:
        """All the sites move at once, and Anderson's method mixes each block's last few moves."""
        best = sweep = _Sweep(mode, _start(mode)).tilt(self.nodes)
        scales, damping = np.array([sweep.spreads, sweep.spreads**2]), 1.0
        history: list[tuple[Floats, Floats]] = []
        for _ in range(_SWEEPS):
            if sweep.distances.max() < self.tolerance:
                return sweep
            history = [*history[1 - _MEMORY :], (sweep.shifts, sweep.change)]
            try:
                sweep = _Sweep(mode, _bounded(mode, _mixed(history, scales, damping))).tilt(self.nodes)
                is_lost = not sweep.distances.sum() < 30 * best.distances.sum()
            except np.linalg.LinAlgError:
                is_lost = True
            if is_lost:
                sweep, history, damping = best, [], damping / 2
            elif sweep.distances.sum() < best.distances.sum():
                best = sweep
            # Rounding may forbid the last digits.
            elif best.distances.max() < 1e-10:
                return best
        raise Diverged


def _allowed(mode: Mode) -> float:
    return _ROUGH + _ROUGH_A_ROW * mode.eta.size


def _start(mode: Mode) -> Floats:
    return _bounded(mode, mode.sites.shifts) if mode.sites else np.zeros((2, *mode.eta.shape))


def _bounded(mode: Mode, shifts: Floats) -> Floats:
    """A log-concave likelihood has no site of negative curvature."""
    return np.array([shifts[0], np.maximum(shifts[1], -mode.w[2])]) if mode.likelihood.concave else shifts


def _mixed(history: list[tuple[Floats, Floats]], scales: Floats, damping: float) -> Floats:
    """The mixture of the sites whose change is least, moved by that change. Each has shape (2, B, n)."""
    sites, changes = map(np.array, zip(*history))
    scaled = (changes * scales).transpose(2, 0, 1, 3).reshape(sites.shape[2], len(sites), -1)
    products = scaled @ scaled.mT
    products += (1e-8 * products + 1e-300) * np.eye(len(sites))
    weights = np.linalg.solve(products, np.ones(len(sites)))
    # Rows that share an effect all pull it the same way, so a large move is shortened.
    lengths = damping / (1 + np.abs(scaled[:, -1]).max(axis=1, keepdims=True))
    return np.einsum("bm,mkbn->kbn", weights / weights.sum(axis=1, keepdims=True), sites + lengths * changes)


def _inputs_of_pairs(mode: Mode) -> dict[str, Any]:
    assert mode.sites
    shifts, (skews, _), spreads, *_ = mode.sites
    return mode.batch.inputs(mode.A, [*mode.w[:2], mode.w[2] + shifts[1], skews / spreads**3])


def pairs(mode: Mode) -> Floats:
    """What each block's value gains from pairs of rows, once it has been propagated."""
    return np.reshape(formula(_PAIRS)(**_inputs_of_pairs(mode)), -1)


def _paired(sweep: _Sweep) -> Partials:
    """The pairs, and their derivatives as the sites follow. `by_u` is the adjoint of the effects' mean.

    A row's site and skew depend on its predictor's mean and variance, which depend on all the sites. The
    adjoints of the means and variances close that loop. All are in units of each predictor's spread.
    """
    mode, batch, spreads, (m3, m4, m5) = sweep.mode, sweep.mode.batch, sweep.spreads, sweep.moments
    inputs = _inputs_of_pairs(mode)
    value, direct = formula(_PAIRS).gradient(["X", "w2", "w3"], **inputs)

    def through_means(adjoints: Floats) -> Floats:
        """By the pull on the effects."""
        return sweep.factor.solve(batch.transposed_times(mode.A, (adjoints / spreads)[..., None]))

    def through_variances(adjoints: Floats) -> Floats:
        """By the bends. The Jacobian is symmetric, and its product is far quicker from two sparse factors
        than from the formula, which inverts densely. It is right to about 8 digits."""
        step = 1e-4 / (np.linalg.norm(adjoints) + 1e-100)
        moved = (batch.factor(mode.A, sweep.bends + s * adjoints / spreads**2) for s in (step, -step))
        above, below = (Normal.of(batch, mode.A, factor).variances for factor in moved)
        return np.asarray((above - below) / (2 * step))

    def through_rows(by_slope: Any, by_bend: Any, by_skew: Any) -> tuple[Floats, Floats]:
        """By the means and variances, and by the moments z and z^2 that a row is made to match."""
        first, second = by_slope + by_skew * m4, 2 * by_bend + by_skew * (m5 - m3)
        second = (second - m3 * first) / (m4 - 1 - m3**2)
        matched = np.array([first - m3 * second, second])
        return matched - [by_slope + 3 * by_skew, by_bend + 3 * m3 * by_skew], matched

    def around(flat: Floats) -> tuple[Floats, Floats]:
        by_means, by_variances = flat.reshape(sweep.shifts.shape)
        by_slopes = -batch.times(mode.A, through_means(by_means))[..., 0]
        return through_rows(by_slopes / spreads, through_variances(by_variances) / spreads**2, 0)

    by_skew = direct["w3"] / spreads**3
    source, matched = through_rows(0, direct["w2"] / spreads**2, by_skew)
    loop = LinearOperator((source.size,) * 2, lambda flat: flat - around(flat)[0].ravel(), dtype=float)
    flat, failure = gmres(loop, source.ravel(), rtol=1e-7, atol=1e-10, restart=_SWEEPS, maxiter=2)
    if failure:
        raise Diverged
    adjoints, by_size = flat.reshape(source.shape), 0.0
    weights = np.reshape(adjoints[1] / spreads**2, inputs.pop("w3").shape)
    by_pull, by_X = (
        through_means(adjoints[0]),
        formula(_VARIANCES).gradient(["X"], w4=weights, **inputs)[1]["X"],
    )
    if mode.size is not None:
        (first, second), moves = matched + around(flat)[1], sweep.by_log_size
        by_size = np.sum(
            first * moves[1] + second * (moves[2] - moves[0]) - by_skew * (moves[3] - m3 * moves[0])
        )
    by_eta = adjoints[0] / spreads - sweep.bends * batch.times(mode.A, by_pull)[..., 0]
    return Partials(value, by_eta, by_pull, batch.entries(direct["X"]) + batch.entries(by_X), by_size)


def pairs_by_effect(mode: Mode) -> Floats:
    """Shape (2, B, d): a quick guess at what the rows that share each effect gain from their third
    cumulants, which `pairs` has in full, and from their fourth, which nothing has. It only sizes errors."""
    assert mode.sites
    batch, result = mode.batch, []
    for order, cumulants, divisor in zip((3, 4), mode.sites.cumulants, (12, 48)):
        shares = cumulants[batch.is_real] * mode.sites.correlations**order
        result.append((batch.by_effect(shares) ** 2 - batch.by_effect(shares**2)) / divisor)
    return np.array(result)
