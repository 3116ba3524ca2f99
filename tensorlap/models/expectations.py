"""Posterior means of a user's function g, by series and by the fully exponential approximation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorlap.errors import TensorlapError
from tensorlap.models.autodiff import Derivatives, JaxFunction
from tensorlap.models.density import Indices, Model
from tensorlap.models.formulas import Series, compiled, log_leading, newton_step
from tensorlap.models.peak import Peak, axes_of, is_definite, on_lines, whitening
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


class Estimate(NamedTuple):
    plain: float
    corrected: float
    #: Whether the approximation can follow g over the bulk of the posterior.
    reliable: bool


class Marginal:
    """g, and the posterior of only those blocks that it depends on."""

    def __init__(self, g: JaxFunction, model: Model, peaks: Sequence[Peak], mode: Floats) -> None:
        self._g = g
        self._whole_mode = mode
        blocks = [
            (columns, basis) for peak in peaks for columns, basis in zip(peak.blocks.columns, peak.basis)
        ]
        if len(blocks) == 1:
            self.peak = peaks[0]
        else:
            columns = self._columns_used(blocks)
            self.peak = Peak(model.joint(columns), mode[columns][None])
        self.columns = self.peak.blocks.columns[0]

    def _columns_used(self, blocks: list[tuple[Indices, Floats]]) -> Indices:
        """A block is used if moving it, from points near and far, ever changes g."""
        random = np.random.default_rng(0)
        reach = np.array([0.1, 0.1, 1, 1, 3, 3, 10, 10])[:, None]
        moves = np.zeros((len(reach), len(self._whole_mode)))
        for columns, basis in blocks:
            moves[:, columns] = reach * random.standard_normal((len(reach), len(columns))) @ basis.T
        points = self._whole_mode + moves
        values = self._g.values(points)
        used = []
        for columns, _ in blocks:
            moved = points.copy()
            moved[:, columns] -= 2 * moves[:, columns]
            if not np.array_equal(self._g.values(moved), values, equal_nan=True):
                used.append(columns)
        return np.concatenate(used or [blocks[0][0]])

    def _embedded(self, points: Floats) -> Floats:
        whole = np.tile(self._whole_mode, (*points.shape[:-1], 1))
        whole[..., self.columns] = points
        return whole

    def _values(self, points: Floats) -> Floats:
        return self._g.values(self._embedded(points))

    def _derivatives(self, function: JaxFunction, point: Floats) -> Derivatives:
        basis = np.zeros((len(self._whole_mode), len(self.columns)))
        basis[self.columns] = self.peak.basis[0]
        return Derivatives(function, self._embedded(point)[0], basis)

    def _refuse_undefined(self, slices: Slices, defined: Array, what: str) -> None:
        if (mass := (slices.weights * ~defined).sum(axis=0).max()) > _TOLERATED_MASS:
            raise TensorlapError(f"`g` is not {what} on about {mass:.1%} of the posterior")

    def expect(self, count: int) -> Estimate:
        peak, g = self.peak, self._derivatives(self._g, self.peak.mode)
        plain = float(g[0])
        terms = Series.EXPECTATION.corrections(count, h=peak.derivatives(count), g=g)
        # Besides the axes: where g changes fastest, and where products of parameters do not vanish.
        d = len(self.columns)
        others = np.vstack([g[1] if g[1].any() else np.ones(d), np.random.default_rng(0).normal(size=(2, d))])
        lines = np.vstack([np.eye(d), others / np.linalg.norm(others, axis=1, keepdims=True)])
        directions = (lines @ peak.basis[0].T)[:, None]
        slices = peak.slices(directions)
        values = self._values(slices.points(slices.nodes)) - plain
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
        reliable = not count or miss <= _TOLERATED_MISS * spread + 1e-9 * abs(plain)
        return Estimate(plain, plain + float(np.sum(terms)), bool(reliable))

    def fully_exponential(self, estimate: Floats | None) -> Estimate:
        """Theorem 6, with its c as the correction. From `estimate`, h is first moved one Newton step."""
        peak, log_g = self.peak, self._g.log()
        point = peak.mode
        if estimate is not None:
            point = estimate[self.columns][None]
            point = point + newton_step(self._quadratic(point)) @ peak.basis[0].T
        self._refuse_nonpositive(point)
        on_axes = self._values(peak.axis_slices.points(peak.axis_slices.nodes))
        self._refuse_undefined(peak.axis_slices, ~(on_axes < 0) & ~np.isnan(on_axes), "positive")

        def starred(at: Floats) -> dict[int, Floats]:
            G = self._derivatives(log_g, at)
            return {order: array - G[order] for order, array in self._quadratic(at).items()}

        below = self._quadratic(point)
        moved = point + newton_step(_definite(starred(point))) @ peak.basis[0].T
        self._refuse_nonpositive(moved)
        above = _definite(starred(moved))
        ratio = np.exp(log_leading(above) - log_leading(below)).item()
        h = peak.blocks.derivatives(point, peak.basis, 5)
        inputs = {"G": self._derivatives(log_g, point), "n": 1}
        c = compiled("fully_exponential", "c")(h=h | below if isinstance(h, dict) else h, **inputs).item()

        numerator = Slices(
            lambda points: peak.blocks.energy(points) - np.log(self._values(points)),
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
        hessian = blocks.derivatives(point, basis, 2)[2].reshape(basis.shape)
        return {0: energy - self.peak.energy, 1: blocks.slope(point)[0] @ basis[0], 2: hessian}

    def _refuse_nonpositive(self, point: Floats) -> None:
        if not (value := self._values(point).item()) > 0:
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
