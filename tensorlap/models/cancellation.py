"""Measures the digits that a JAX derivative loses to rounding, and wins them back.

Beside a removable singularity, as in sin(x)/x, a derivative is a difference of huge terms. Running it again
with each operation's result *shaken* shows how much of it is rounding. Further off it is sound, and since the
function is smooth, points on both sides extrapolate to the one between them.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from tensorlap.running.sources import Floats

Items = NDArray[np.intp]
#: From a move of the point, a shake and some items: their derivatives, of shape (items, entries).
Evaluate = Callable[[Floats, float, Items], Floats]

#: Relative errors: one that needs no mending, and one past which a derivative is refused.
SOUND = 1e-9
TOLERABLE = 1e-4
#: The relative change to each result, and how many roundings that is.
SHAKE = 2.0**-44
_ROUNDINGS = 256
#: Chebyshev points in the squared distance, innermost first. They leave a gap about the singularity.
_SQUARES = 0.58 - 0.42 * np.cos(np.linspace(0, np.pi, 6))
#: From the means at those distances to the centre: with all six, and with the inner five and four.
_WEIGHTS = np.array(
    [np.pad(np.linalg.inv(np.vander(_SQUARES[:k]))[-1], (0, len(_SQUARES) - k)) for k in (6, 5, 4)]
)
_RADII = 2.5 ** np.arange(-25, 16)
_MOST_AXES = 8
_REMEMBERED = 3
#: After this many searches that helped nothing, the noise is taken not to come from a singularity.
_MOST_FAILURES = 4
_SMOOTH = 1e-3


def noise(values: Floats, shaken: Floats) -> Floats:
    return np.where(np.isnan(shaken) & np.isfinite(values), np.inf, np.abs(shaken - values) / _ROUNDINGS)


def _at_centre(samples: Floats) -> tuple[Floats, Floats]:
    """A smooth function of the squared distance at 0, and its error."""
    best, second, third = np.tensordot(_WEIGHTS, samples, 1)
    return best, np.maximum(np.abs(best - second), np.abs(second - third) / 100)


class Mender:
    """For one function. It remembers the moves that helped, since they will help at nearby points."""

    def __init__(self, each_axis: bool = True) -> None:
        self._each_axis = each_axis
        self._moves: list[Floats] = []
        self._failures = 0

    @np.errstate(all="ignore")
    def mended(
        self, evaluate: Evaluate, count: int, point: Floats, allowed: Callable[[Floats], Floats]
    ) -> tuple[Floats, Floats]:
        """The values and their errors. `allowed` gives the errors that suffice, from the values' sizes.

        Each item's entries should include a gradient, whose digits show whether a move has gone too far.
        """
        attempt = _Attempt(evaluate, count, np.zeros_like(point), allowed)
        for move in self._moves:
            attempt.improve(move, attempt.pending)
        for direction in self._directions(point):
            if not len(items := attempt.pending) or self._failures >= _MOST_FAILURES:
                break
            gains = []
            for radius in _RADII:
                if not len(items):
                    break
                items, gained = attempt.improve(radius * direction, items)
                gains += [radius * direction] * gained
            self._moves = gains[:-3:-1] + self._moves
        self._failures += attempt.has_failed
        del self._moves[_REMEMBERED:]
        return attempt.values, np.where(attempt.is_resolved, 0, attempt.errors)

    def _directions(self, point: Floats) -> Iterator[Floats]:
        """Singularities are usually where one parameter is 0, and moving it alone disturbs the least."""
        scale = np.maximum(np.abs(point), 1)
        if self._each_axis and len(point) > 1:
            for axis in np.argsort(np.abs(point))[:_MOST_AXES]:
                yield scale * (np.arange(len(point)) == axis)
        yield scale * np.random.default_rng(0).uniform(1, 2, len(point))


class _Attempt:
    """The best that is known of each entry."""

    def __init__(
        self, evaluate: Evaluate, count: int, still: Floats, allowed: Callable[[Floats], Floats]
    ) -> None:
        self._evaluate, self._allowed = evaluate, allowed
        self._direct = evaluate(still, 0.0, np.arange(count))
        self._noise = noise(self._direct, evaluate(still, SHAKE, np.arange(count)))
        self.values, self.errors = self._direct.copy(), self._noise.copy()
        #: Whether the error is negligible beside the entry's size nearby. The entry itself may be 0.
        self.is_resolved = np.zeros(self.values.shape, bool)

    @property
    def _wanting(self) -> NDArray[np.bool_]:
        return self.errors > self._allowed(np.fmax(np.abs(self.values) - 10 * self.errors, 0))

    @property
    def pending(self) -> Items:
        return np.flatnonzero(self._wanting.any(axis=1))

    @property
    def has_failed(self) -> bool:
        """Whether nothing was mended, although the errors are far too large."""
        is_gross = self.errors > TOLERABLE / SOUND * self._allowed(np.abs(self.values))
        return bool(is_gross.any()) and np.array_equal(self.values, self._direct, equal_nan=True)

    def _pair(self, move: Floats, shake: float, items: Items) -> Floats:
        return np.array([self._evaluate(sign * move, shake, items) for sign in (1, -1)])

    def improve(self, move: Floats, items: Items) -> tuple[Items, bool]:
        """Returns the items that a longer move may still help, and whether this one helped any."""
        if not len(items):
            return items, False
        moves = np.sqrt(_SQUARES)[:, None] * move
        inner = self._pair(moves[0], 0.0, items)
        rounding = 5 * noise(inner, self._pair(moves[0], SHAKE, items)).max(axis=0)
        is_going = np.isfinite(rounding).all(axis=1)
        is_tried = is_going & (self._wanting[items] & (rounding < self.errors[items] / 10)).any(axis=1)
        if not is_tried.any():
            return items[is_going], False
        tried, rounding = items[is_tried], rounding[is_tried]
        samples = np.array([inner[:, is_tried], *(self._pair(each, 0.0, tried) for each in moves[1:])])
        best, truncation = _at_centre(samples.mean(axis=1))
        # The odd part adds nothing at the centre, but may be all that shows a function to be unresolved.
        odd = _at_centre((samples[:, 0] - samples[:, 1]) / np.sqrt(_SQUARES)[:, None, None])[1]
        largest = np.abs(samples).max(axis=(0, 1))
        rounding += 1e-14 * largest
        errors = truncation + rounding
        is_smooth = truncation + odd <= _SMOOTH * np.ptp(samples, axis=(0, 1)) + 100 * rounding
        agrees = np.abs(best - self._direct[tried]) <= 2 * _ROUNDINGS * self._noise[tried] + 100 * errors
        is_going[is_tried] = is_sound = (is_smooth & agrees).all(axis=1)
        is_better = is_sound[:, None] & (errors < self.errors[tried])
        self.values[tried] = np.where(is_better, best, self.values[tried])
        self.errors[tried] = np.where(is_better, errors, self.errors[tried])
        self.is_resolved[tried] |= is_better & (errors < TOLERABLE / 100 * largest)
        return items[is_going & self._wanting[items].any(axis=1)], bool(is_better.any())
