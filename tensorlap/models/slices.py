"""The integrand along lines through the mode, integrated by quadrature.

A series sees only the derivatives at the mode. On a line, quadrature is cheap and all but exact, so
comparing the two shows what the series misses: heavy tails, a boundary, a kink, a second mode.
"""

from collections.abc import Callable

import numpy as np

from tensorlap.running.sources import Floats

#: The trapezoid rule in t, with z = 3 sinh(t/3) standard deviations: even near 0, geometric beyond.
STRETCH = 3
_CORE = 6.5
_END = 24
#: Where a line still has mass at the end, as under a vague prior, it is followed to 1e14 deviations.
_HORIZON = 96
#: An energy that has risen this far leaves no mass beyond.
_NEGLIGIBLE = 40
_SKIP = 5
_PIECE = 2**22
#: Far out, a function that changes by this much over a minute step has lost its digits.
_NOISE = 1e-4
_MINUTE = 1e-12


class Slices:
    """Lines from `centre`, of shape (B, d), along `directions`, of shape (m, B, d) and one deviation long.

    With a `power`, the density is weighted by that power of the distance, as the area of a sphere is.
    """

    def __init__(
        self,
        energy: Callable[[Floats], Floats],
        centre: Floats,
        directions: Floats,
        convex: bool,
        power: int = 0,
    ) -> None:
        self._energy = energy
        self._power = power
        self._centre = centre
        self.directions = directions
        self._base = energy(centre)
        spacing = 0.5 if convex else 0.2
        t = np.arange(spacing, _HORIZON, spacing)
        z, core = STRETCH * np.sinh(t / STRETCH), int(_CORE / spacing)
        self._end = int(_END / spacing)
        #: Shape (m, B): whether the density falls too slowly along the line to have an integral.
        self.improper = np.zeros(directions.shape[:2], bool)
        if convex:
            left, right = self._walk_convex(-z, core), self._walk_convex(z, core)
        else:
            near = self._both_ways(z[: self._end], core)
            left, right = self._walk(-z, near[0], core), self._walk(z, near[1], core)
        kept = np.concatenate([-t[: len(left)][::-1], [0], t[: len(right)]])
        #: The grid, in standard deviations.
        self.nodes = STRETCH * np.sinh(kept / STRETCH)
        widths = spacing * np.cosh(kept / STRETCH) / np.sqrt(2 * np.pi)
        rises = np.concatenate([left[::-1], np.zeros_like(left[:1]), right])
        log_masses = np.log(widths)[:, None, None] - rises
        masses = np.exp(log_masses - (top := log_masses.max(axis=0)))
        totals = masses.sum(axis=0)
        #: Shape (m, B): the log of each line's integral, less its plain Laplace approximation.
        self.gap: Floats = top + np.log(totals)
        #: Shape (nodes, m, B): each line's posterior, summing to 1.
        self.weights: Floats = masses / totals
        # The rule cannot tell where between two nodes the support ends.
        edges = np.diff(np.isfinite(log_masses), axis=0)
        #: Shape (m, B): the error of `gap` that a boundary causes.
        self.doubt: Floats = ((self.weights[1:] + self.weights[:-1]) * edges).sum(axis=0)

    def points(self, z: Floats) -> Floats:
        return self._centre + z[:, None, None, None] * self.directions

    def _rise(self, z: Floats) -> Floats:
        size = max(1, _PIECE // self.directions.size)
        pieces = [z[first : first + size] for first in range(0, len(z), size)]
        rise = np.concatenate([self._energy(self.points(piece)) for piece in pieces]) - self._base
        rise -= self._power * np.log(np.maximum(np.abs(z), 1))[:, None, None]
        return np.where(np.isfinite(rise), rise, np.inf)

    def _both_ways(self, z: Floats, core: int) -> Floats:
        """Past the core, a few nodes stand for all, if the energy at them is high and only rises."""
        sides, nodes = np.array([-z, z]), np.arange(len(z))
        is_taken = (nodes < core) | (nodes % _SKIP == nodes[-1] % _SKIP)
        shape = (2, -1, *self.directions.shape[:2])
        taken = self._rise(sides[:, is_taken].ravel()).reshape(shape)
        rise = taken[:, np.cumsum(is_taken) - is_taken]
        if not (taken[:, core:] >= np.maximum(taken[:, core - 1 : -1], _NEGLIGIBLE)).all():
            rise[:, ~is_taken] = self._rise(sides[:, ~is_taken].ravel()).reshape(shape)
        return rise

    def _walk_convex(self, z: Floats, core: int) -> Floats:
        pieces = []
        for piece in np.split(z, range(core, len(z), 3)):
            pieces.append(self._rise(piece))
            if pieces[-1][-1].min() > _NEGLIGIBLE:
                break
        return np.concatenate(pieces)

    def _walk(self, z: Floats, rise: Floats, core: int) -> Floats:
        """Goes on from the `rise` at the nearer nodes, if there is reason to."""
        if rise[-1].min() < _NEGLIGIBLE:
            rise = np.concatenate([rise, self._rise(z[self._end :])])
        z, tail = z[: len(rise)], rise[core:]
        # Differences of huge terms, such as gammaln(a + y) - gammaln(a), can fake a second mode.
        heavy = np.flatnonzero(tail.min(axis=(1, 2)) < _NEGLIGIBLE)
        if len(heavy) and not (np.diff(np.minimum(rise[core - 1 :], 2 * _NEGLIGIBLE), axis=0) >= 0).all():
            jitter = np.abs(self._rise(z[core + heavy] * (1 + _MINUTE)) - tail[heavy])
            noisy = np.zeros(tail.shape, bool)
            noisy[heavy] = jitter > _NOISE * np.maximum(1, _NOISE * np.abs(tail[heavy]))
            tail[np.logical_or.accumulate(noisy, axis=0)] = np.inf
        # The integral diverges if z times the density does not fall.
        if len(rise) > self._end:
            middle, before, last = (np.log(np.abs(z[k])) - rise[k] for k in (self._end, -2, -1))
            self.improper |= (last > before - 1e-3) & (last > middle - 1e-3) & (np.exp(last) > 0)
        return rise
