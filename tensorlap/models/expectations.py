"""Posterior means of a user's function g, by series and by the fully exponential approximation."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from tensorlap.errors import TensorlapError
from tensorlap.models.autodiff import Derivatives
from tensorlap.models.density import Indices, Model
from tensorlap.models.diagnosis import normal_draws
from tensorlap.models.formulas import Series, compiled, log_leading, newton_step
from tensorlap.models.functions import JaxFunction
from tensorlap.models.group import Group
from tensorlap.models.peak import Peak, axes_of, is_definite, on_lines, whitening
from tensorlap.models.poles import finite_moments
from tensorlap.models.sampling import Draws, has_mean
from tensorlap.models.slices import Slices
from tensorlap.running.sources import Array, Floats

#: On a line, the series may miss the mean of g by this share of g's mean absolute deviation.
_TOLERATED_MISS = 0.05
#: The posterior mass on a line at which g may be undefined, as log θ is in the far tail of a normal.
_TOLERATED_MASS = 1e-3
#: Limits on Theorem 6's `c`, on what else the lines show, and on the Newton step's squared shortfall.
_LARGEST_C = 0.25
_UNEXPLAINED = 0.02
_LARGEST_SHORTFALL = 0.25
#: As a share of the standard deviation of g.
_ROUGH = 0.01
_DRAWS = 4096
_PIECE = 2**22


class Estimate(NamedTuple):
    plain: float
    corrected: float
    #: Whether the approximation can follow g over the bulk of the posterior.
    reliable: bool
    #: Unless it is 0: the last term is large, and another route should confirm the value to within this.
    doubt: float = 0


class Quantity:
    """A scalar function g, and the posterior of only those blocks that it depends on."""

    def __init__(self, g: JaxFunction, model: Model, groups: Sequence[Group], mode: Floats) -> None:
        self._g = g
        self._whole_mode = mode
        blocks = [pair for each in groups for pair in zip(each.peak.blocks.columns, each.peak.basis)]
        self.group = groups[0]
        if len(blocks) > 1:
            columns = self._columns_used(blocks)
            self.group = Group(Peak.at(model.joint(columns), mode[columns][None]), groups[0].judged)
        self.peak = self.group.peak
        self.columns = self.peak.blocks.columns[0]
        #: Whether the series of the posterior itself can be trusted on these blocks.
        self.settled = all(
            each.settled[np.isin(each.peak.blocks.columns[:, 0], self.columns)].all() for each in groups
        )

    def _columns_used(self, blocks: list[tuple[Indices, Floats]]) -> Indices:
        """A block is used if moving it, from points near and far, ever changes g.

        That can miss one, as for a maximum. So the choice is tried at many draws, or else all are used.
        """
        random = np.random.default_rng(0)
        count = int(np.clip(_PIECE // len(self._whole_mode), 16, _DRAWS))
        reach = np.resize([0.1, 0.1, 1, 1, 3, 3, 10, 10], count)[:, None]
        points = np.tile(self._whole_mode, (count, 1))
        for columns, basis in blocks:
            points[:, columns] += reach * random.standard_normal((count, len(columns))) @ basis.T
        values, used = self._g.values(points), []
        for columns, _ in blocks:
            moved = points[:8].copy()
            moved[:, columns] = points[8:16, columns]
            if not np.array_equal(self._g.values(moved), values[:8], equal_nan=True):
                used.append(columns)
        chosen = np.concatenate(used or [blocks[0][0]])
        alone = np.tile(self._whole_mode, (count, 1))
        alone[:, chosen] = points[:, chosen]
        if np.array_equal(self._g.values(alone), values, equal_nan=True):
            return chosen
        return np.concatenate([columns for columns, _ in blocks])

    def _embedded(self, points: Floats) -> Floats:
        whole = np.tile(self._whole_mode, (*points.shape[:-1], 1))
        whole[..., self.columns] = points
        return whole

    def values(self, points: Floats) -> Floats:
        """g at points of shape (S, ..., d) in these blocks' own parameters."""
        pieces = min(len(points), 1 + points[..., 0].size * len(self._whole_mode) // _PIECE)
        return np.concatenate([self._g.values(self._embedded(p)) for p in np.array_split(points, pieces)])

    def at_draws(self, draws: Draws) -> tuple[Floats, Floats]:
        """g's values and their weights, without the few at which it is undefined."""
        values = self.at(draws.z)
        defined = np.isfinite(values)
        if (mass := draws.weights[~defined].sum()) > _TOLERATED_MASS:
            raise TensorlapError(f"`g` is not finite on about {mass:.1%} of the posterior")
        return values[defined], draws.weights[defined] / (1 - mass)

    def direct_mean(self) -> float | None:
        """By quadrature or sampling, if either can be trusted."""
        if not (draws := self.group.draws).trusted:
            return None
        values, weights = self.at_draws(draws)
        mean = float(weights @ values)
        return mean if has_mean(np.abs(values - mean), weights) else None

    def at(self, z: Floats) -> Floats:
        """g at rows of coordinates z."""
        return self.values(self.peak.points(z[:, None]))[:, 0]

    @cached_property
    def moments(self) -> int:
        """0, 1 or 2: the highest order that no pole of g spoils."""
        return finite_moments(self._g, self.peak, self._embedded)

    @cached_property
    def _rough_draws(self) -> Draws:
        z = normal_draws(_DRAWS, len(self.columns))
        weights = softmax(np.vecdot(z, z) / 2 - self.peak.rise(z[:, None])[:, 0])
        rough = Draws(z, weights, True)
        return rough if rough.effective > _DRAWS / 4 else self.group.draws

    def _agrees_with_draws(self, mean: float) -> bool:
        """Lines cannot show what builds up over many parameters, as the squared length does."""
        if not (draws := self._rough_draws).trusted:
            return False
        values, weights = self.at_draws(draws)
        deviations = weights * (values - weights @ values)
        allowed = _TOLERATED_MISS * np.abs(deviations).sum() + 4 * np.linalg.norm(deviations)
        return bool(abs(mean - weights @ values) <= allowed + 1e-9 * abs(mean))

    def derivatives(
        self, point: Floats, g: JaxFunction | None = None, basis: Floats | None = None
    ) -> Derivatives:
        whole = np.zeros((len(self._whole_mode), len(self.columns)))
        whole[self.columns] = (self.peak.basis if basis is None else basis)[0]
        return Derivatives(g or self._g, self._embedded(point)[0], whole, unit=1 if g else self._unit)

    @cached_property
    def _unit(self) -> float:
        """About how much g changes over a standard deviation."""
        values = self.values(self.peak.points(normal_draws(16, len(self.columns))[:, None]))
        return float(np.ptp(kept) / 4) if (kept := values[np.isfinite(values)]).size else 0.0

    def _refuse_undefined(self, slices: Slices, defined: Array, what: str) -> None:
        if (mass := (slices.weights * ~defined).sum(axis=0).max()) > _TOLERATED_MASS:
            raise TensorlapError(f"`g` is not {what} on about {mass:.1%} of the posterior")

    def follows(self, cdf: Callable[[Floats], Floats]) -> bool:
        """Whether draws agree with a distribution function of g. Level sets may have pieces far apart."""
        values, weights = self.at_draws(draws := self._rough_draws)
        order = np.argsort(values)
        distance = np.abs(cdf(values[order]) - np.cumsum(weights[order])).max()
        return bool(not draws.trusted or distance < 3 / np.sqrt(draws.effective))

    def expect(self, count: int) -> Estimate:
        peak, g = self.peak, self.derivatives(self.peak.mode)
        plain = float(g[0])
        if not count:
            return Estimate(plain, plain, False)
        terms = Series.EXPECTATION.corrections(count, h=peak.derivatives(count), g=g)
        # Besides the axes: where g changes fastest, and where products of parameters do not vanish.
        d = len(self.columns)
        others = np.vstack([g[1] if g[1].any() else np.ones(d), np.random.default_rng(0).normal(size=(2, d))])
        lines = np.vstack([np.eye(d), others / np.linalg.norm(others, axis=1, keepdims=True)])
        directions = (lines @ peak.basis[0].T)[:, None]
        slices = peak.slices(directions)
        values = self.values(slices.points(slices.nodes)) - plain
        self._refuse_undefined(slices, np.isfinite(values), "finite")
        values[~np.isfinite(values)] = 0
        means = (slices.weights * values).sum(axis=0)
        spread = (slices.weights * np.abs(values - means)).sum(axis=0).max()
        series = Series.EXPECTATION.corrections(
            count,
            h=on_lines(peak.blocks.along(peak.mode, directions, 2 * count + 2)),
            g=on_lines({order: g.along(lines, order)[:, None] for order in range(1, 2 * count + 1)}),
        )
        miss = np.abs(means - sum(series)).max()
        corrected = plain + float(np.sum(terms))
        reliable = miss <= _TOLERATED_MISS * spread + 1e-9 * abs(plain)
        reliable = reliable and (d == 1 or self._agrees_with_draws(corrected))
        is_rough = max(np.abs(terms[-1]).max(), miss) > _ROUGH * self._unit
        return Estimate(plain, corrected, bool(reliable), _ROUGH * self._unit / 3 * is_rough)

    def fully_exponential(self, estimate: Floats | None) -> Estimate:
        """Theorem 6, with its c as the correction. From `estimate`, h is first moved one Newton step."""
        peak, log_g = self.peak, self._g.log()
        point = peak.mode
        if estimate is not None:
            point = estimate[self.columns][None]
            point = point + newton_step(self._quadratic(point)) @ peak.basis[0].T
        self._refuse_nonpositive(point)
        on_axes = self.values(peak.axis_slices.points(peak.axis_slices.nodes))
        self._refuse_undefined(peak.axis_slices, ~(on_axes < 0) & ~np.isnan(on_axes), "positive")

        def starred(at: Floats) -> dict[int, Floats]:
            G = self.derivatives(at, log_g)
            return {order: array - G[order] for order, array in self._quadratic(at).items()}

        below = self._quadratic(point)
        moved = point + newton_step(_definite(starred(point))) @ peak.basis[0].T
        self._refuse_nonpositive(moved)
        above = _definite(starred(moved))
        ratio = np.exp(log_leading(above) - log_leading(below)).item()
        h = peak.blocks.derivatives(point, peak.basis, 5)
        inputs = {"G": self.derivatives(point, log_g), "n": 1}
        c = compiled("fully_exponential", "c")(h=h | below if isinstance(h, dict) else h, **inputs).item()

        numerator = Slices(
            lambda points: peak.blocks.energy(points) - np.log(self.values(points)),
            moved,
            axes_of(peak.basis @ whitening(above[2])),
            convex=False,
        )
        if numerator.improper.any():
            raise TensorlapError(
                "the posterior mean of `g` is infinite: `g` grows as fast as the density falls"
            )
        shortfall = -np.vecdot(newton_step(above), above[1]).item()
        seen = (numerator.gap - peak.axis_slices.gap).sum() - shortfall / 2
        reliable = (
            abs(c) < _LARGEST_C and shortfall < _LARGEST_SHORTFALL and abs(seen - c) < _UNEXPLAINED + abs(c)
        )
        return Estimate(ratio, ratio * (1 + c), bool(reliable))

    def _quadratic(self, point: Floats) -> dict[int, Floats]:
        """The energy, less its least value, to second order in the peak's coordinates."""
        blocks, basis = self.peak.blocks, self.peak.basis
        if not np.isfinite(energy := blocks.energy(point)).all():
            raise TensorlapError(
                "a Newton step left the posterior's support: `g` varies too fast for Theorem 6"
            )
        gradient, hessian = blocks.slope(point, basis)
        return {0: energy - self.peak.energy, 1: gradient, 2: (hessian + hessian.mT) / 2}

    def _refuse_nonpositive(self, point: Floats) -> None:
        if not (value := self.values(point).item()) > 0:
            raise TensorlapError(
                f"`fully_exponential` needs a positive `g`, but it is {value:g} at or beside the mode. "
                "`expect` takes any sign"
            )


def _definite(hstar: dict[int, Floats]) -> dict[int, Floats]:
    if not is_definite(hstar[2]).all():
        raise TensorlapError(
            "`g` times the posterior has no mode near the posterior's, so Theorem 6 does not apply. "
            "Use `expect`"
        )
    return hstar
