"""Finds the mode of each block, or says why there is none.

Every test is in posterior standard deviations, so none depends on the parameters' units. A small
gradient is not enough: under separation it vanishes too, but the curvature keeps changing.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from tensorlap.errors import TensorlapError
from tensorlap.models.arguments import shown
from tensorlap.models.density import Blocks
from tensorlap.running.sources import Array, Floats

_MOST_STEPS = 500
#: A point is at the mode if its squared distance from it, in standard deviations, is below this.
_ARRIVED = 1e-9
#: Below this squared distance, a step's gain may be smaller than the energy's rounding.
_NEAR = 1e-4
#: The least eigenvalue of a Hessian with unit diagonal that is told from zero.
_FLAT = 1e-13
#: How much the curvature may change over a step taken at the mode.
_STEADY = 0.05
#: Each failed trial shortens the step more than the last, so that any overshoot is undone.
_STEP_LENGTHS = 0.5 ** np.concatenate([np.arange(24), np.arange(24, 1000, 8)])
_FAR = 1e3
_OVERFLOWING = 1e100
#: How many standard deviations away the search for other modes starts.
_SCATTER = np.array([4, 10, 25, 60])
_MOST_SCOUTING_STEPS = 30


class _Newton(NamedTuple):
    """The quadratic model of each block. Its step goes downhill even where the Hessian is not definite."""

    step: Floats
    #: The step's squared length, in standard deviations.
    distance: Floats
    hessian: Floats
    #: The roots of the Hessian's diagonal, and the least eigenvalue and its vector once they are divided out.
    scale: Floats
    least: Floats
    softest: Floats


def _squared_length(direction: Floats, hessian: Floats) -> Floats:
    return np.einsum("zi,zij,zj->z", direction, hessian, direction)


def _newton(blocks: Blocks, point: Floats) -> _Newton:
    gradient, hessian = blocks.slope(point)
    if not np.isfinite(hessian).all():
        raise TensorlapError("the log density's second derivative overflows. Rescale the parameters")
    scale = np.sqrt(np.abs(np.einsum("zii->zi", hessian)))
    scale[scale == 0] = 1
    values, vectors = np.linalg.eigh(hessian / scale[:, :, None] / scale[:, None, :])
    moves = np.einsum("zik,zi->zk", vectors, gradient / scale) / np.maximum(np.abs(values), _FLAT)
    step = -np.einsum("zik,zk->zi", vectors, moves) / scale
    return _Newton(step, -np.vecdot(step, gradient), hessian, scale, values[:, 0], vectors[:, :, 0] / scale)


def find_mode(blocks: Blocks, start: Floats, names: Sequence[str]) -> Floats:
    """The mode of each block, to rounding, with a positive definite Hessian."""
    for energy in blocks.energy(start):
        if not np.isfinite(energy):
            value = "NaN" if np.isnan(energy) else -energy
            raise TensorlapError(f"the log density is {value} at the start. Start where it is finite")
    point = start if blocks.convex else _approach(blocks, start)
    energy, here = blocks.energy(point), _newton(blocks, point)
    searching = np.ones(len(point), bool)
    for _ in range(_MOST_STEPS):
        # A mode far from 0 is resolved only to the spacing of the floats there.
        resolution = ((4 * np.spacing(point) * here.scale) ** 2).sum(axis=1)
        arrived = here.distance < np.maximum(_ARRIVED, np.minimum(resolution, _NEAR))
        before, previous = point, here
        point, energy = _descend(blocks, point, energy, here)
        try:
            here = _newton(blocks, point)
        except TensorlapError as error:
            raise TensorlapError(f"no mode was found, and the density may be unbounded: {error}") from None
        was, now = (_squared_length(previous.step, each.hessian) for each in (previous, here))
        unsteady = (np.abs(now - was) > _STEADY * np.abs(was)) | (here.least < _FLAT)
        stuck = ~arrived & (point == before).all(axis=1)
        for block in np.flatnonzero((arrived & unsteady) | stuck)[:1]:
            raise _no_mode(blocks, point, previous, int(block), names, arrived=arrived[block])
        searching &= ~arrived
        if not searching.any():
            return point + here.step
    raise _no_mode(blocks, point, here, int(np.argmax(searching)), names, arrived=False)


def other_modes(blocks: Blocks, mode: Floats, basis: Floats) -> list[tuple[Floats, Floats]]:
    """Further modes of a single block, each with its Hessian, that a short search from afar finds.

    The starts are scattered, and also mirrored as the symmetries of mixtures and factor models mirror them.
    """
    directions = np.random.default_rng(0).standard_normal((len(_SCATTER), mode.shape[1]))
    moves = (directions * _SCATTER[:, None] / np.linalg.norm(directions, axis=1)[:, None]) @ basis[0].T
    known = [(mode, _newton(blocks, mode).hessian)]
    for start in [-mode, mode[:, ::-1], *(mode + moves[:, None]), *(mode - moves[:, None])]:
        with suppress(TensorlapError):  # Far out, the density need not be smooth.
            known += _new_mode(blocks, start, known)
    return known[1:]


def _new_mode(
    blocks: Blocks, point: Floats, known: list[tuple[Floats, Floats]]
) -> list[tuple[Floats, Floats]]:
    energy = blocks.energy(point)
    for _ in range(_MOST_SCOUTING_STEPS if np.isfinite(energy[0]) else 0):
        if any(_squared_length(point - mode, hessian)[0] < 1 for mode, hessian in known):
            break
        here, before = _newton(blocks, point), point
        point, energy = _descend(blocks, point, energy, here)
        if here.distance[0] < _ARRIVED:
            # On a plateau the gradient vanishes too, but the next step is as long as the last.
            is_mode = (
                here.least[0] > _FLAT
                and _newton(blocks, point).distance[0] <= here.distance[0] * _NEAR + 1e-20
            )
            return [(point, here.hessian)] if is_mode else []
        if (point == before).all():
            break
    return []


def _descend(blocks: Blocks, point: Floats, energy: Floats, here: _Newton) -> tuple[Floats, Floats]:
    """Takes as much of each block's step as lowers its energy."""
    slack = blocks.rounding(energy) + _NEAR * (here.distance < _NEAR)
    result, lowest, waiting = point.copy(), energy.copy(), np.ones(len(point), bool)
    for length in _STEP_LENGTHS:
        trial = point + length * here.step
        reached = blocks.energy(trial)
        good = waiting & np.isfinite(reached) & (reached <= energy + slack - length * here.distance / 10)
        result[good], lowest[good] = trial[good], reached[good]
        waiting &= ~good
        if not waiting.any():
            break
    return result, lowest


def _approach(blocks: Blocks, start: Floats) -> Floats:
    """Follows SciPy's trust region, which copes with any curvature, until Newton steps can take over."""

    def in_reach(point: Floats) -> bool:
        here = _newton(blocks, point)
        return bool(here.least[0] > _FLAT and here.distance[0] < 1)

    if in_reach(start):
        return start
    scale = _newton(blocks, start).scale[0]
    # The trust region asks for derivatives even at points that it will reject.
    outside = (np.inf, np.zeros(len(scale)), np.eye(len(scale)))
    latest: dict[bytes, tuple[Any, ...]] = {}

    def model(move: Floats) -> tuple[Any, ...]:
        if move.tobytes() not in latest:
            latest.clear()
            point = start + move / scale
            latest[move.tobytes()] = outside
            if np.isfinite(energy := blocks.energy(point)[0]):
                gradient, hessian = blocks.slope(point)
                latest[move.tobytes()] = energy, gradient[0] / scale, hessian[0] / scale / scale[:, None]
        return latest[move.tobytes()]

    reached = [start]

    def record(move: Floats) -> None:
        reached.append(start + move / scale)
        if in_reach(reached[-1]):
            raise StopIteration

    options = {"gtol": 1e-4, "max_trust_radius": np.inf, "maxiter": 100}
    with suppress(TensorlapError, ValueError, np.linalg.LinAlgError):  # Newton steps will name the cause.
        minimize(
            lambda move: model(move)[:2],
            np.zeros(len(scale)),
            method="trust-exact",
            jac=True,
            hess=lambda move: model(move)[2],
            callback=record,
            options=options,
        )
    return reached[-1]


def _no_mode(
    blocks: Blocks, point: Floats, here: _Newton, block: int, names: Sequence[str], arrived: bool
) -> TensorlapError:
    def involved(direction: Array) -> str:
        sizes = np.abs(direction[block] * here.scale[block])
        chosen = [names[column] for column in blocks.columns[block][~(sizes < sizes.max() / 20)]]
        return f"parameter{'s' * (len(chosen) > 1)} {', '.join(chosen[:6])}{', ...' * (len(chosen) > 6)}"

    where = shown(point[block])
    if arrived and here.least[block] < -_FLAT * _FAR:
        return TensorlapError(
            f"the search stopped at {where}, which is a saddle or a minimum and not a mode: the log density "
            f"curves upward along {involved(here.softest)}. Check its sign, or try another start"
        )
    energies = blocks.energy(point + np.array([0, 1, _FAR, -_FAR])[:, None, None] * here.step)
    energy, stepped, ahead, behind = energies[:, block]
    if (
        not arrived
        and not np.isfinite(stepped)
        and np.abs(point[block] * here.step[block]).max() < _OVERFLOWING
    ):
        return TensorlapError(
            f"there is no interior mode: at {where} the log density is still rising towards the boundary "
            f"of its support, along {involved(here.step)}. Transform the parameters to the whole real line"
        )
    falls_ahead = ahead > energy + blocks.rounding(energies[0])[block]
    level_behind = arrived and behind < energy + 1
    if not falls_ahead and not level_behind:
        return TensorlapError(
            f"there is no mode: the log density keeps rising along {involved(here.step)}, so the posterior "
            "is improper. In a regression the cause is separation, which a proper prior cures. Otherwise "
            "check the sign, and look for a saddle"
        )
    if arrived:
        direction = here.softest if here.least[block] < _FLAT * _FAR else here.step
        return flat_direction(f" at {where}, along {involved(direction)}")
    return TensorlapError(
        f"no mode was found: the search stalled at {where}, along {involved(here.step)}. The log density may "
        "not be smooth there, or may have lost its digits to rounding"
    )


def flat_direction(place: str = "") -> TensorlapError:
    return TensorlapError(
        f"the log density has a flat direction{place}: its Hessian is singular. Look for a parameter that is "
        "redundant, or that the data say nothing about"
    )
