"""Drops an energy's far values where they are only rounding.

Far out, a difference such as gammaln(k + y) - gammaln(k) has no digits left, and can look like a great mass.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorlap.running.sources import Floats

#: Past this many standard deviations beyond the usual distance, a value with this much rounding is dropped.
_FAR = 10
_NOISY = 0.01
#: On the log scale. What lies further below the mode is not worth checking.
_NEGLIGIBLE = 40
#: The least that any noise counts as having lost.
_TRACE = 1e-300


class Guard(NamedTuple):
    """Of B blocks: their modes, the inverses of their bases, and their energies and rounding there."""

    mode: Floats
    inverse: Floats
    least: Floats
    rounding: Floats
    #: Roughly, the mass that was seen where the digits run out, over the plain Laplace value. It is shared
    #: with the guards that are taken from this one, so `places` says where each block's entry is.
    losses: Floats
    places: NDArray[np.intp]

    @staticmethod
    def at(mode: Floats, basis: Floats, least: Floats, rounding: Floats) -> "Guard":
        inverse = np.linalg.inv(basis).astype(np.float64)
        return Guard(mode, inverse, least, rounding, np.zeros(len(mode)), np.arange(len(mode)))

    def take(self, chosen: NDArray[np.intp]) -> "Guard":
        mode, inverse, least, rounding = (part[chosen] for part in self[:4])
        return Guard(mode, inverse, least, rounding, self.losses, self.places[chosen])

    @property
    def lost(self) -> Floats:
        return self.losses[self.places]

    def screened(self, points: Floats, energy: Floats, errors_at: Callable[[Floats], Floats]) -> Floats:
        """The `energy` at those points, or NaN. `errors_at` measures its rounding at some of them."""
        d, points = self.mode.shape[1], points.reshape(-1, *self.mode.shape)
        distances = np.linalg.norm((points - self.mode).swapaxes(0, 1) @ self.inverse.mT, axis=2).T
        rises = energy.reshape(distances.shape) - self.least
        # Nearer values are checked too if they pass the mode's, or once any noise has been met.
        is_wary = self.lost > 0
        is_doubted = (distances > np.sqrt(d) + _FAR) | (rises < -1) | is_wary
        is_doubted &= rises < _NEGLIGIBLE + d * np.log1p(distances)
        if not (is_checked := is_doubted.any(axis=1)).any():
            return energy
        errors = np.zeros(rises.shape)
        errors[is_checked] = errors_at(points[is_checked]) / np.maximum(_NOISY, 100 * self.rounding)
        masses = np.where(is_doubted & (errors > 0.01) & (errors < 1), np.exp(-rises) * distances, 0)
        is_dropped = is_doubted & ~(errors < 1)
        self.losses[self.places] = np.maximum(self.lost, np.maximum(masses, _TRACE * is_dropped).max(axis=0))
        if ((self.lost > 0) & ~is_wary).any():
            return self.screened(points, energy, errors_at)
        return np.where(is_dropped.reshape(energy.shape), np.nan, energy)
