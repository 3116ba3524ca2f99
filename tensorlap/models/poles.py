"""Finds where a function g is infinite inside the posterior, and which of its moments that leaves.

A pole may lie where no draw goes and no derivative looks. But it is a zero of something that g divides by,
and Newton's method finds that.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from tensorlap.errors import TensorlapError
from tensorlap.models.diagnosis import normal_draws
from tensorlap.models.functions import JaxFunction
from tensorlap.models.peak import Peak
from tensorlap.models.plateaus import lowest_across
from tensorlap.running.sources import Floats

#: On the log scale. A pole further below the mode has a probability under about 1e-14, and is left out.
_DEEPEST = 30
_MOST_DIVISORS = 8
_MOST_STEPS = 60
_MOST_DIRECTIONS = 5
#: In standard deviations: how far a pole is sought, how closely, and where the growth of g is measured.
_FARTHEST = 1e3
_ARRIVED = 1e-11
_BESIDE = 1e-3
_NEARER = np.array([1e-5, 1e-7])
_SLACK = 0.02


def finite_moments(g: JaxFunction, peak: Peak, embedded: Callable[[Floats], Floats]) -> int:
    """0, 1 or 2: the highest order that no pole spoils. `embedded` maps the peak's points to g's."""
    if not g.kernels.size.may_have_poles:
        return 2
    poles = _Poles(g, peak, embedded)
    values = poles.divisors.values(poles.points(normal_draws(64, peak.dimension)))
    values = np.where(np.isfinite(values), values, values[np.isfinite(values).sum(axis=1).argmax()])
    distances = np.abs(np.median(values, axis=0)) / values.std(axis=0)
    distances[: g.kernels.values.results] = np.inf  # Of the reciprocals, only that of g's own entry matters.
    nearest = [k for k in np.argsort(distances)[:_MOST_DIVISORS].tolist() if distances[k] < _FARTHEST]
    orders = [2]
    for position, is_guessed in [(g.position, True), *((k, False) for k in [g.position, *nearest])]:
        with suppress(TensorlapError):  # It has no derivatives on the way.
            orders.append(poles.moments(position, is_guessed))
    return min(orders)


class _Poles:
    """All in the peak's coordinates z."""

    def __init__(self, g: JaxFunction, peak: Peak, embedded: Callable[[Floats], Floats]) -> None:
        self._g, self._peak, self._embedded = g, peak, embedded
        self.divisors = g.divisors()
        self._basis = (embedded(peak.basis[0].T) - embedded(0 * peak.mode)).T
        self._scatter = np.random.default_rng(0).standard_normal((_MOST_DIRECTIONS, peak.dimension))

    def points(self, z: Floats) -> Floats:
        return self._embedded(self._peak.points(z[:, None]))[:, 0]

    def _rise(self, z: Floats) -> Floats:
        return self._peak.rise(z[:, None])[:, 0]

    def _slope(self, divisor: JaxFunction, point: Floats) -> Floats:
        return divisor.gradients(point, self._basis.T, np.zeros((1, 0), np.intp))[0] @ self._basis

    def _guess(self, reciprocal: JaxFunction, z: Floats) -> Floats:
        """Where the pole is if g is a ratio of linear functions. A zero of g would bar Newton's way to it."""
        move = self._slope(reciprocal, self.points(z[None])[0])
        move *= 0.1 / np.linalg.norm(move)
        behind, here, ahead = self._g.values(self.points(z + np.outer([-1, 0, 1], move)))
        return z + move * (ahead - behind) / (ahead - 2 * here + behind)

    def _zero(self, divisor: JaxFunction, z: Floats) -> Floats | None:
        """Near z, if Newton's steps shrink to it."""
        lengths = [np.inf]
        for _ in range(_MOST_STEPS):
            (point,) = self.points(z[None])
            if (value := divisor.values(point)) == 0:
                return z
            slope = self._slope(divisor, point)
            step = -value * slope / (slope @ slope)
            lengths.append(float(np.linalg.norm(step)))
            if not lengths[-1] < _FARTHEST or (len(lengths) > 8 and lengths[-1] > lengths[-6] / 2):
                break
            z = z + step
            if lengths[-1] < _ARRIVED:
                return z
        # Rounding may have stopped the steps from shrinking further.
        return z if min(lengths[-2:]) < _NEARER[-1] / 100 else None

    def moments(self, position: int, is_guessed: bool) -> int:
        divisor, peak, start = self.divisors.entry(position), self._peak, 0.1 * self._scatter[0]
        if (zero := self._zero(divisor, self._guess(divisor, start) if is_guessed else start)) is None:
            return 2
        # The other parameters may make a pole far more probable, as a larger variance does for a mean's.
        if peak.dimension > 1 and _DEEPEST < self._rise(zero[None])[0] < np.inf:
            plane = peak.basis[0] @ np.linalg.qr(zero[:, None], mode="complete")[0][:, 1:]
            lowest = lowest_across(peak.blocks, peak.points(zero[None, None])[0, 0], plane)[0]
            if (zero := self._zero(divisor, np.linalg.solve(peak.basis[0], lowest - peak.mode[0]))) is None:
                return 2
        starts = zero + _BESIDE * np.vstack([self._scatter, -self._scatter])
        starts = starts[self._rise(starts) < _DEEPEST]
        pairs = [(end, start - end) for start in starts if (end := self._zero(divisor, start)) is not None]
        if not pairs:
            return 2
        ends, normals = map(np.array, zip(*pairs))
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        near, nearer = (ends + distance * normals for distance in _NEARER)
        # Beside the pole, g and the density are powers of the distance, in as many directions as lead to it.
        closing = np.log(_NEARER[0] / _NEARER[1])
        growth = np.log(np.abs(self._g.values(self.points(nearer)) / self._g.values(self.points(near))))
        growth[np.isinf(self._g.values(self.points(nearer)))] = np.inf
        room = np.linalg.matrix_rank(normals, 0.1) * closing + self._rise(nearer) - self._rise(near)
        return sum(not (order * growth > room - _SLACK * closing).any() for order in (1, 2))
