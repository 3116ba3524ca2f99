"""Marginal densities by Tierney and Kadane's method: a corrected Laplace integral over each level set.

All is in a peak's coordinates z, and for one block. A level is reached by Newton steps from the one before.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline

from tensorlap.errors import TensorlapError
from tensorlap.models.diagnosis import normal_draws
from tensorlap.models.distribution import Marginal
from tensorlap.models.expectations import Quantity
from tensorlap.models.formulas import Series, compiled, log_standard
from tensorlap.models.group import Group
from tensorlap.models.peak import Peak, whitening
from tensorlap.running.sources import Floats

#: In rough nanoseconds: what one level may spend on one correction, and on two.
_LEVEL_WORK = {1: 2e9, 2: 2e7}
_MOST_NEWTON_STEPS = 20
_MOST_LEVELS = 150
_SHORTEST_STEP = 1e-7
#: How far the log density must fall, and how well the last three levels must predict the next.
_DEPTH = 16
_MISFIT = 0.04
_SUBDIVISIONS = 64
#: Further down, a level keeps the corrections of the one before. Its own are costly, and may be noise.
_CORRECTED = 12
#: What may remain: of mass at a level that could not be reached, and of disagreement on the log scale.
_UNREACHED = 1e-4
_DISAGREEMENT = 0.01
_VARIATION = 0.05
#: The most by which the distribution functions of level sets and of draws may differ.
_CONFIRMED = 2e-3


class _Level(NamedTuple):
    #: The value, in standard deviations from the mode's, and the most probable point that gives it.
    u: float
    z: Floats
    #: The plain log density, over the block's plain Laplace value, and then each correction.
    terms: Floats


class _Surfaces(ABC):
    """The level sets of a function u of z, which at the mode is 0 and has the unit gradient `normal`."""

    def __init__(self, peak: Peak, normal: Floats, count: int) -> None:
        self.peak = peak
        self.normal = normal
        self._highest = -np.inf
        self._latest: list[Floats] = []
        plane = peak.basis[..., 1:]
        self.count = min(count, len(_LEVEL_WORK)) if plane.size else 0
        while self.count and peak.blocks.series_work(peak.mode, plane, self.count) > _LEVEL_WORK[self.count]:
            self.count -= 1

    @abstractmethod
    def _constraint(self, z: Floats) -> tuple[float, Floats, Floats]:
        """u, its gradient and its Hessian."""

    @abstractmethod
    def _corrections(self, point: Floats, plane: Floats, normal: Floats, multiplier: float) -> list[Floats]:
        """`plane` spans the tangent plane, with columns a standard deviation long."""

    def level(self, u: float, z: Floats) -> _Level | None:
        """From a guess z. None if there is no proper minimum of the energy near it."""
        try:
            for _ in range(_MOST_NEWTON_STEPS):
                point = self.peak.points(z[None, None])[0]
                if not np.isfinite(rise := self.peak.rise(z[None, None]).item()):
                    return None
                (gradient,), (hessian,) = self.peak.blocks.slope(point, self.peak.basis)
                value, normal, bend = self._constraint(z)
                multiplier = -(normal @ gradient) / (normal @ normal)
                hessian = hessian + multiplier * bend
                tangents = np.linalg.qr(normal[:, None], mode="complete")[0][:, 1:]
                root = whitening((tangents.T @ hessian @ tangents)[None])[0]
                plane, across = tangents @ root, normal * (u - value) / (normal @ normal)
                within = plane.T @ (gradient + hessian @ across)
                if not within @ within + across @ across > 1e-12 * (1 + u**2) + self.peak.rounding[0] ** 2:
                    break
                z = z + across - plane @ within
            else:
                return None
            d = len(z)
            energy = rise + np.log(normal @ normal) / 2 - np.log(np.diagonal(root)).sum()
            plain = log_standard(d) - energy - (d + 1) / 2 * np.log(2 * np.pi)
            self._highest = max(self._highest, plain)
            if self.count and plain > self._highest - _CORRECTED:
                self._latest = self._corrections(point, plane, normal, multiplier)
        except (TensorlapError, np.linalg.LinAlgError):
            return None
        return _Level(u, z, np.concatenate([np.ravel(term) for term in (plain, *self._latest)]))


class _Planes(_Surfaces):
    def _constraint(self, z: Floats) -> tuple[float, Floats, Floats]:
        return float(self.normal @ z), self.normal, np.zeros(())

    def _corrections(self, point: Floats, plane: Floats, normal: Floats, multiplier: float) -> list[Floats]:
        h = self.peak.blocks.derivatives(point, self.peak.basis @ plane, 2 * self.count + 2)
        return Series.LOG_INTEGRAL.corrections(self.count, h=h)


class _Curved(_Surfaces):
    """Those of u = (g - centre) / scale."""

    def __init__(self, quantity: Quantity, gradient: Floats, count: int) -> None:
        self.scale = float(np.linalg.norm(gradient))
        self.centre = quantity.values(quantity.peak.mode).item()
        self._quantity = quantity
        super().__init__(quantity.peak, gradient / self.scale, min(count, 1))

    def _constraint(self, z: Floats) -> tuple[float, Floats, Floats]:
        g = self._quantity.derivatives(self.peak.points(z[None, None])[0])
        return (float(g[0]) - self.centre) / self.scale, g[1] / self.scale, g[2] / self.scale

    def _corrections(self, point: Floats, plane: Floats, normal: Floats, multiplier: float) -> list[Floats]:
        # The plane's own axes, and last the normal: there the covariance is diagonal, so cheap to trace.
        length, last = np.linalg.norm(normal), np.eye(len(normal))[-1]
        basis = self.peak.basis @ np.column_stack([plane, normal / length])
        inputs = {
            "h": self.peak.blocks.derivatives(point, basis, 4),
            "G": self._quantity.derivatives(point, basis=basis),
            "m": multiplier / self.scale,
            "P": np.diag(1 - last),
            "v": last / length / self.scale,
        }
        return [compiled("level_sets", "surface1")(**inputs)]


def _walk(surfaces: _Surfaces, first: _Level, step: float, value: Callable[[Floats], Floats]) -> list[_Level]:
    """Outwards until no mass or variance is left, in steps over which the log density stays predictable."""
    centre, beside = value(np.array([0, step]))

    def heights(level: _Level) -> Floats:
        distance = np.nan_to_num(abs((value(np.array([level.u]))[0] - centre) / (beside - centre)), posinf=0)
        return level.terms[0] + np.log1p(abs(level.u)) + np.array([0, 2 * np.log1p(distance)])

    levels, top, fall = [first], heights(first), 0.0
    for _ in range(_MOST_LEVELS):
        last, u = levels[-1], levels[-1].u + step
        if fall > _DEPTH or abs(step) < _SHORTEST_STEP * (1 + abs(u)):
            break
        heading = surfaces.normal if len(levels) == 1 else (last.z - levels[-2].z) / (last.u - levels[-2].u)
        if (level := surfaces.level(u, last.z + step * heading)) is None:
            step /= 3
            continue
        known = np.array([(each.u - u, each.terms[0] + each.u**2 / 2) for each in levels[-3:]])
        expected = np.linalg.solve(np.vander(known[:, 0] / step), known[:, 1])[-1] - u**2 / 2
        misfit = abs(level.terms[0] - expected) / (_MISFIT * np.exp(min(fall / 4, 4)))
        if misfit < 4:
            levels.append(level)
            top = np.maximum(top, here := heights(level))
            fall = (top - here).min()
        step *= np.clip((misfit + 1e-9) ** (-1 / 3), 0.3, 1.5)
        step = np.sign(step) * min(abs(step), max(0.8, abs(levels[-1].u) / 3))
    return levels[1:]


def _by_levels(surfaces: _Surfaces, value: Callable[[Floats], Floats]) -> tuple[Marginal | None, bool]:
    """The distribution of value(u), if that is monotone, and whether it passed its own checks."""
    peak, count = surfaces.peak, surfaces.count
    if (first := surfaces.level(0.0, np.zeros(peak.dimension))) is None:
        return None, False
    levels = [*_walk(surfaces, first, -0.3, value)[::-1], first, *_walk(surfaces, first, 0.3, value)]
    if len(levels) < 4:
        return None, False
    nodes, terms = np.array([each.u for each in levels]), np.array([each.terms for each in levels])
    weights = np.exp(terms[:, 0]) * np.gradient(nodes)
    # Far out, a series may diverge where there is no mass to speak of. It must not make any.
    changes = terms[:, 1:] - first.terms[1:]
    log_density = terms[:, 0] + first.terms[1:].sum() + np.clip(changes.sum(axis=1), -2, 2)
    u = np.interp(np.arange(0, len(nodes) - 1 + 1e-9, 1 / _SUBDIVISIONS), np.arange(len(nodes)), nodes)
    curve, x = CubicSpline(nodes, log_density)(u), value(u)
    kept = np.isfinite(x)
    moves = np.diff(x[kept])
    if np.exp(curve[~kept]).sum() > _UNREACHED * np.exp(curve).sum() or (moves.min() < 0 < moves.max()):
        return None, False
    method = "quadrature" if peak.dimension == 1 else "series" if count else "laplace"
    marginal = Marginal.of_curve(u[kept], curve[kept], x[kept], method)
    if peak.dimension == 1:
        return marginal, True
    # The levels must add up to the block's own integral, or they have missed a part of the surface.
    total = np.log(np.trapezoid(np.exp(curve), u))
    own = peak.corrections(Series.LOG_INTEGRAL, count)[:, 0]
    variation = np.sqrt(weights @ changes[:, -1] ** 2 / weights.sum()) if count else 0
    # Where the density plunges, as it does at the end of g's range, less is left beyond the last level.
    falls = (terms[[1, -2], 0] - terms[[0, -1], 0]) / np.diff(nodes)[[0, -1]]
    is_complete = (np.exp(log_density[[0, -1]] - total) / np.maximum(falls, 1)).max() < _UNREACHED
    is_consistent = not count or abs(total - own.sum()) < _DISAGREEMENT + abs(own[-1]) / 2
    return marginal, bool(is_complete and is_consistent and variation < _VARIATION)


class Outcome(NamedTuple):
    marginal: Marginal
    trusted: bool


class Choice(NamedTuple):
    """How a fit was asked for."""

    corrections: int
    automatic: bool
    #: Whether the series is settling on the blocks in question.
    settled: bool
    #: Whether it was too rough to be used all the same, so that draws must confirm the level sets.
    rough: bool


def _chosen(
    group: Group,
    choice: Choice,
    by_levels: Callable[[], tuple[Marginal | None, bool]],
    at_points: Callable[[Floats], Floats],
) -> Outcome:
    peak = group.peak
    is_sound = choice.settled or (peak.dimension == 1 and peak.is_alone)
    marginal, passed = by_levels() if is_sound or not choice.automatic else (None, False)
    if marginal and passed and choice.rough and peak.dimension > 1 and group.draws.trusted:
        values = at_points(peak.points(group.draws.z[:, None]))[:, 0]
        order = np.argsort(values)
        gaps = marginal.cdf(np.nan_to_num(values[order])) - np.cumsum(group.draws.weights[order])
        passed = bool(np.abs(gaps).max() < _CONFIRMED)
    if marginal and ((passed and is_sound) or not choice.automatic):
        return Outcome(marginal, passed and is_sound)
    draws = group.draws
    if not draws.trusted and not is_sound and (plain := by_levels()[0]):
        return Outcome(plain, False)
    values = at_points(peak.points(draws.z[:, None]))[:, 0]
    defined = np.isfinite(values)
    if (mass := draws.weights[~defined].sum()) > 10 * _UNREACHED:
        raise TensorlapError(f"`g` is not finite on about {mass:.1%} of the posterior")
    if np.ptp(values[defined]) == 0:
        return Outcome(Marginal.of_constant(values[defined][0]), draws.trusted)
    method = "quadrature" if group.is_small and not group.sampled[0] else "sampling"
    return Outcome(
        Marginal.of_draws(values[defined], draws.weights[defined] / (1 - mass), method), draws.trusted
    )


def of_parameter(group: Group, column: int, choice: Choice) -> Outcome:
    """The group holds one block, and `column` counts within it."""
    peak = group.peak
    scale = np.linalg.norm(peak.basis[0, column])

    def by_levels() -> tuple[Marginal | None, bool]:
        planes = _Planes(peak, peak.basis[0, column] / scale, choice.corrections)
        return _by_levels(planes, lambda u: peak.mode[0, column] + scale * u)

    return _chosen(group, choice, by_levels, lambda points: points[..., column])


def of_function(quantity: Quantity, choice: Choice) -> Outcome:
    peak, at = quantity.peak, quantity.at

    def by_levels() -> tuple[Marginal | None, bool]:
        try:
            gradient = quantity.derivatives(peak.mode)[1]
        except TensorlapError:  # Draws need no smoothness.
            return None, False
        if not gradient.any():
            return None, False
        normal = gradient / np.linalg.norm(gradient)
        probes = normal_draws(64, peak.dimension) * np.linspace(0.5, 2.5, 64)[:, None]
        projected = at(np.outer(probes @ normal, normal))
        # A function of one linear combination, as a constrained parameter is, has planes for level sets.
        if np.allclose(at(probes), projected, 1e-12, 1e-7 * np.linalg.norm(gradient), equal_nan=True):
            return _by_levels(_Planes(peak, normal, choice.corrections), lambda u: at(np.outer(u, normal)))
        curved = _Curved(quantity, gradient, choice.corrections)
        marginal, passed = _by_levels(curved, lambda u: curved.centre + curved.scale * u)
        return marginal, passed and marginal is not None and quantity.follows(marginal.cdf)

    return _chosen(quantity.group, choice, by_levels, quantity.values)
