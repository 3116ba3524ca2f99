"""Looks for the other modes of one block, by short Newton searches from afar."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorlap.models.density import Blocks, Landscape
from tensorlap.models.newton import ARRIVED, FLAT, NEAR, Newton, descend, newton
from tensorlap.running.sources import Floats

#: How many standard deviations away the searches start.
_SCATTER = np.array([4, 10, 25, 60])
_MOST_STEPS = 30
#: A search stops this near a known mode, where the draws see whatever else there is.
_HOME = 2
_STRIDES = np.array([0.03, 0.08, 0.2, 0.35, 0.6, 1, 1.5, 2.5, 6, 15])
#: With this many, there are likely to be more.
MOST_MODES = 12


class Mode(NamedTuple):
    """Shapes (d,) and (d, d). The columns of the basis are conjugate, and a standard deviation long."""

    point: Floats
    basis: Floats


class _Copies(Landscape):
    """One block, at several points at once. A point without derivatives is given no slope, so it stops."""

    def __init__(self, block: Blocks) -> None:
        self._block = block

    def energy(self, points: Floats) -> Floats:
        return self._block.energy(points[..., None, :])[..., 0]

    def slope(self, point: Floats, basis: Floats | None = None) -> tuple[Floats, Floats]:
        gradients, hessians = self._block.slopes(point)
        undefined = ~np.isfinite(hessians).all(axis=(1, 2))
        gradients[undefined], hessians[undefined] = 0, -np.eye(point.shape[1])
        if basis is None:
            return gradients, hessians
        return np.vecdot(basis.mT, gradients[:, None]), basis.mT @ hessians @ basis

    def rounding(self, energy: Floats) -> Floats:
        return self._block.rounding(energy)


def other_modes(block: Blocks, first: Mode, suggested: Floats) -> list[Mode]:
    """Each mode that is found is searched from in turn.

    The starts are scattered, and also mirrored as the symmetries of mixtures and factor models mirror them.
    """
    random, known, d = np.random.default_rng(0), [first], len(first.point)
    for point, basis in known:
        if len(known) >= MOST_MODES:
            break
        directions = random.standard_normal((len(_SCATTER), d))
        moves = (directions * (_SCATTER / np.linalg.norm(directions, axis=1))[:, None]) @ basis.T
        starts = [-point, point[::-1], *(point + moves), *(point - moves)]
        if len(known) == 1:
            starts += list(suggested)
        else:
            starts += [random.permutation(point) for _ in range(min(d, 8))]
        _scout(_Copies(block), np.array(starts), known)
    return known[1:]


def _stride(copies: _Copies, points: Floats, energy: Floats, here: Newton) -> tuple[Floats, Floats]:
    """Lengthens each step while the energy keeps falling. Newton's own creep down an exponential wall."""
    trials = points + _STRIDES[:, None, None] * here.step
    reached = np.nan_to_num(copies.energy(trials), nan=np.inf, neginf=np.inf)
    falling = np.logical_and.accumulate(np.diff(reached, axis=0) < 0).sum(axis=0)
    best = np.where(here.distance < 1, list(_STRIDES).index(1), falling), np.arange(len(points))
    result, lowest = trials[best], reached[best]
    if (failed := ~(lowest < energy) & (here.distance >= ARRIVED)).any():
        own = Newton(*(part[failed] for part in here))
        result[failed], lowest[failed] = descend(copies, points[failed], energy[failed], own)
    return result, lowest


def _scout(copies: _Copies, points: Floats, known: list[Mode]) -> None:
    energy = copies.energy(points)
    inverses = [np.linalg.inv(basis) for _, basis in known]

    def is_new(at: Floats, apart: float = 1) -> NDArray[np.bool_]:
        distances = [
            np.linalg.norm((at - mode.point) @ each.T, axis=-1) for mode, each in zip(known, inverses)
        ]
        return np.min(distances, axis=0) > apart

    going = np.isfinite(energy)
    for _ in range(_MOST_STEPS):
        going &= is_new(points, _HOME)
        if not going.any():
            return
        before, energy = points[going], energy[going]
        here = newton(copies, before)
        # One whose step leads to a known mode is on that mode's slope.
        if not (is_away := is_new(before + here.step)).any():
            return
        before, energy, here = before[is_away], energy[is_away], Newton(*(part[is_away] for part in here))
        points, energy = _stride(copies, before, energy, here)
        arrived = here.distance < ARRIVED
        for k in np.flatnonzero(arrived & (here.least > FLAT)):
            # On a plateau the gradient vanishes too, but the next step is as long as the last.
            if (
                is_new(points[k])
                and newton(copies, points[k, None]).distance[0] <= here.distance[k] * NEAR + 1e-20
            ):
                known.append(Mode(points[k], here.axes[k]))
                inverses.append(here.inverse[k])
        going = ~arrived & (points != before).any(axis=1)
