"""The integrand along lines through the mode, integrated by quadrature.

A series sees only the derivatives at the mode. On a line, quadrature is cheap and all but exact, so
comparing the two shows what the series misses: heavy tails, a boundary, a kink, a second mode.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import logsumexp

from tensorlap.running.sources import Floats

#: The trapezoid rule in t, with z = 3 sinh(t/3) standard deviations: even near 0, geometric beyond.
_STRETCH = 3
_CORE = 6.5
_END = 24
#: Past the grid, one more point tells a long tail from an improper one.
_HORIZON = 1e9
#: A convex energy that has risen this far leaves no mass beyond.
_NEGLIGIBLE = 40
#: Far out, a function that changes by this much over a minute step has lost its digits.
_NOISE = 1e-4
_MINUTE = 1e-12


class Slices:
    """Lines from `centre`, of shape (B, d), along `directions`, of shape (m, B, d) and one deviation long."""

    def __init__(
        self, energy: Callable[[Floats], Floats], centre: Floats, directions: Floats, convex: bool
    ) -> None:
        self._energy = energy
        self._centre = centre
        self._directions = directions
        self._base = energy(centre)
        spacing = 0.5 if convex else 0.2
        t = np.arange(spacing, _END, spacing)
        z, core = _STRETCH * np.sinh(t / _STRETCH), int(_CORE / spacing)
        #: Shape (m, B): whether the density falls too slowly along the line to have an integral.
        self.improper = np.zeros(directions.shape[:2], bool)
        walk = self._walk_convex if convex else self._walk
        left, right = walk(-z, core), walk(z, core)
        kept = np.concatenate([-t[: len(left)][::-1], [0], t[: len(right)]])
        #: The grid, in standard deviations.
        self.nodes = _STRETCH * np.sinh(kept / _STRETCH)
        widths = spacing * np.cosh(kept / _STRETCH) / np.sqrt(2 * np.pi)
        rises = np.concatenate([left[::-1], np.zeros_like(left[:1]), right])
        log_masses = np.log(widths)[:, None, None] - rises
        #: Shape (m, B): the log of each line's integral, less its plain Laplace approximation.
        self.gap: Floats = logsumexp(log_masses, axis=0)
        #: Shape (nodes, m, B): each line's posterior, summing to 1.
        self.weights: Floats = np.exp(log_masses - self.gap)
        # The rule cannot tell where between two nodes the support ends.
        edges = np.diff(np.isfinite(log_masses), axis=0)
        #: Shape (m, B): the error of `gap` that a boundary causes.
        self.doubt: Floats = ((self.weights[1:] + self.weights[:-1]) * edges).sum(axis=0)

    def points(self, z: Floats) -> Floats:
        return self._centre + z[:, None, None, None] * self._directions

    def _rise(self, z: Floats) -> Floats:
        rise = self._energy(self.points(z)) - self._base
        return np.where(np.isfinite(rise), rise, np.inf)

    def _walk_convex(self, z: Floats, core: int) -> Floats:
        pieces = []
        for piece in np.split(z, range(core, len(z), 3)):
            pieces.append(self._rise(piece))
            if pieces[-1][-1].min() > _NEGLIGIBLE:
                break
        return np.concatenate(pieces)

    def _walk(self, z: Floats, core: int) -> Floats:
        z = np.append(z, np.sign(z[0]) * _HORIZON)
        rise = self._rise(z)
        # Differences of huge terms, such as gammaln(a + y) - gammaln(a), can fake a second mode.
        tail = rise[core:]
        jitter = np.abs(self._rise(z[core:] * (1 + _MINUTE)) - tail)
        tail[np.logical_or.accumulate(jitter > _NOISE * np.maximum(1, _NOISE * np.abs(tail)), axis=0)] = (
            np.inf
        )
        # The integral diverges if z times the density does not fall.
        before, last, beyond = np.log(np.abs(z[-3:]))[:, None, None] - rise[-3:]
        self.improper |= (last > before - 1e-3) & (beyond > last - 1e-3) & (np.exp(last) > 0)
        return rise[:-1]
