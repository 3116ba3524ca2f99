"""Looks for places far from the mode where the density levels off.

A likelihood does that as a dispersion, a rate or a number of degrees of freedom runs to a limit. Under a flat
prior the posterior is then improper, and under a vague one most of its mass may be there.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tensorlap.errors import TensorlapError
from tensorlap.models.density import Blocks, Landscape
from tensorlap.models.newton import NEAR, descend, newton
from tensorlap.models.rivals import Mode
from tensorlap.models.slices import Slices
from tensorlap.running.sources import Floats

#: In standard deviations.
_RADII = np.array([10, 30, 100, 1e3, 1e5])
_DRAWN = 8
_MOST_FOLLOWED = 3
_MOST_STEPS = 30
#: On the log scale. What lies further below the mode is taken not to be there.
DEEPEST = 40


class Plateau(NamedTuple):
    #: The centre and the spread of its mass, and the log of that mass over the mode's density.
    place: Mode
    log_mass: float
    is_endless: bool


class _Across(Landscape):
    """One block, on the plane through a point that these columns span."""

    def __init__(self, block: Blocks, point: Floats, plane: Floats) -> None:
        self._block, self._point, self._plane = block, point, plane

    def whole(self, points: Floats) -> Floats:
        return self._point + points @ self._plane.T

    def energy(self, points: Floats) -> Floats:
        return self._block.energy(self.whole(points))

    def slope(self, point: Floats, basis: Floats | None = None) -> tuple[Floats, Floats]:
        return self._block.slope(
            self.whole(point), self._plane[None] if basis is None else self._plane @ basis
        )

    def rounding(self, energy: Floats) -> Floats:
        return self._block.rounding(energy)


def lowest_across(block: Blocks, point: Floats, plane: Floats) -> tuple[Floats, float, Floats]:
    """On the plane through a point that these columns span: the best point, its energy and its basis."""
    across, offset = _Across(block, point, plane), np.zeros((1, plane.shape[1]))
    energy = across.energy(offset)
    for _ in range(_MOST_STEPS):
        if (here := newton(across, offset)).distance[0] < NEAR:
            break
        offset, energy = descend(across, offset, energy, here)
    return across.whole(offset)[0], energy[0], plane @ here.axes[0]


@lru_cache(16)
def _drawn(d: int) -> Floats:
    z = np.random.default_rng(2).standard_normal((_DRAWN, d))
    return z / np.linalg.norm(z, axis=1, keepdims=True)


def plateaus(block: Blocks, mode: Mode) -> Iterator[Plateau]:
    """Along each of the user's own parameters, and in seeded directions. The rest is then fitted afresh."""
    d, base = len(mode.point), block.energy(mode.point[None])[0]
    lengths = np.linalg.norm(np.linalg.inv(mode.basis), axis=0)
    directions = np.vstack([np.diag(1 / lengths), _drawn(d) @ mode.basis.T])
    directions = np.vstack([directions, -directions])
    rises = block.energy((mode.point + _RADII[:, None, None] * directions)[:, :, None])[..., 0] - base
    # Level means that each tenfold distance holds more mass than the one before.
    is_level = np.abs(np.diff(rises, axis=0)) < np.diff(np.log(_RADII))[:, None]
    heights = np.where(is_level, rises[1:], np.inf)
    for line in np.argsort(heights.min(axis=0))[: min(_MOST_FOLLOWED, is_level.any(axis=0).sum())]:
        radius = _RADII[1 + is_level[:, line].argmax()]
        try:
            plateau = _followed(block, mode, radius * directions[line], base)
        except TensorlapError:  # It has no derivatives there. The other checks need none.
            continue
        if plateau:
            yield plateau


def _followed(block: Blocks, mode: Mode, move: Floats, base: float) -> Plateau | None:
    """From the lowest point of the plane across the end of that move, outwards."""
    # The plane holds each parameter that the move leaves alone.
    scale = 1 / np.linalg.norm(np.linalg.inv(mode.basis), axis=0)
    plane = scale[:, None] * np.linalg.qr((move / scale)[:, None], mode="complete")[0][:, 1:]
    point, energy, axes = lowest_across(block, mode.point + move, plane)
    # The line may have been level only in passing, as it crossed a funnel.
    if not (energy - base < DEEPEST and block.energy((point + move)[None])[0] - energy < np.log(2)):
        return None
    line = Slices(block.energy, point[None], move[None, None] / 3, convex=False)
    weights = line.weights[:, 0, 0] * (line.nodes > -2)
    share = weights.sum()
    middle = weights @ line.nodes / share
    spread = np.sqrt(weights @ (line.nodes - middle) ** 2 / share + 0.01)
    # A direction that is flat too is given the length of the move.
    lengths = np.linalg.norm(np.linalg.solve(mode.basis, np.column_stack([axes, move])), axis=0)
    basis = np.column_stack([axes * np.minimum(1, lengths[-1] / lengths[:-1]), move / 3])
    log_mass = base - energy + line.gap[0, 0] + np.log(share) + np.linalg.slogdet(basis)[1]
    basis[:, -1] *= spread
    return Plateau(Mode(point + middle * move / 3, basis), log_mass, bool(line.improper.any()))
