"""Finds the mode of each block, or says why there is none.

Every test is in posterior standard deviations, so none depends on the parameters' units. A small
gradient is not enough: under separation it vanishes too, but the curvature keeps changing.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from tensorlap.errors import TensorlapError
from tensorlap.models.arguments import shown
from tensorlap.models.density import Blocks
from tensorlap.models.newton import ARRIVED, FLAT, ILL_CONDITIONED, NEAR, Newton, descend, newton
from tensorlap.running.sources import Array, Floats

_MOST_STEPS = 1000
_MOST_APPROACHES = 100
_DAMPINGS = 3.0 ** np.arange(-20, 20)[:, None]
#: How much the curvature may change over a step taken at the mode.
_STEADY = 0.05
#: Under a vague prior the curvature steadies only this close to the mode, in squared standard deviations.
_VAGUE = 1e-15
_FAR = 1e3
_OVERFLOWING = 1e100
#: In standard deviations: how far to keep from a switch of `abs` or `where`, and how far to difference.
_SIDESTEP = 1e-11
_DIFFERENCES = 10.0 ** -np.arange(1.5, 7)
_LEVEL = 1e-4
#: Beside a removable singularity the derivatives cancel to noise, so a second search starts this far off.
_NUDGE = 0.01


def find_mode(blocks: Blocks, start: Floats, names: Sequence[str]) -> Floats:
    """The mode of each block, to rounding, with a positive definite Hessian."""
    for energy in blocks.energy(start):
        if not np.isfinite(energy):
            value = "NaN" if np.isnan(energy) else -energy
            raise TensorlapError(f"the log density is {value} at the start. Start where it is finite")
    try:
        return _search(blocks, start, names)
    except TensorlapError:
        if blocks.convex:
            raise
        # Exactly where `abs` or `where` switches, JAX's derivatives are wrong even for a smooth function.
        for nudge, sidestep in ((_NUDGE, 0), (_SIDESTEP, _SIDESTEP)):
            with suppress(TensorlapError):
                moved = start + nudge * _aside(start.shape)
                if np.isfinite(blocks.energy(moved)).all():
                    return _search(blocks, moved, names, sidestep, is_retry=True)
        raise


def _aside(shape: tuple[int, ...]) -> Floats:
    return np.random.default_rng(0).uniform(1, 2, shape)


def _search(
    blocks: Blocks, start: Floats, names: Sequence[str], sidestep: float = 0, is_retry: bool = False
) -> Floats:
    point = start if blocks.convex or len(start) > 1 else _approach(blocks, start)
    energy, here = blocks.energy(point), newton(blocks, point)
    # A convex energy that is not known to have a mode is a flat prior's, so has no vague one to wait for.
    patience = 0 if blocks.proper else ARRIVED if blocks.convex else _VAGUE
    for _ in range(_MOST_STEPS):
        # A mode far from 0 is resolved only to the spacing of the floats there.
        resolution = np.clip(((4 * np.spacing(point) * here.scale) ** 2).sum(axis=1), ARRIVED, NEAR)
        arrived = here.distance < resolution
        before, previous = point, here
        point, energy = descend(blocks, point, energy, here)
        stuck = ~arrived & (point == before).all(axis=1)
        if sidestep:
            point = point + np.maximum(sidestep / here.scale, np.spacing(point)) * _aside(point.shape)
        try:
            here = newton(blocks, point)
        except TensorlapError as error:
            raise TensorlapError(
                "no mode was found, and the density may be unbounded. That of a hierarchical model is, "
                "as its scale falls to 0, unless each effect is written as the scale times a standard one. "
                f"Here {error}"
            ) from None
        was, now = previous.squared_length(previous.step), here.squared_length(previous.step)
        unsteady = np.abs(now - was) > _STEADY * np.abs(was)
        hopeless = arrived & ((unsteady & (previous.distance <= patience)) | (here.least < FLAT))
        for block in np.flatnonzero(hopeless | stuck)[:1]:
            raise _no_mode(blocks, point, previous, int(block), names, arrived=arrived[block])
        searching = ~arrived | unsteady | (here.distance >= resolution)
        if not searching.any():
            if blocks.convex:
                return point + here.step
            _check_level(blocks, point, energy, here, names, is_retry)
            return point  # One more step might land where the derivatives are wrong.
    raise _no_mode(blocks, point, here, int(np.argmax(searching)), names, arrived=False)


def _check_level(
    blocks: Blocks, point: Floats, energy: Floats, here: Newton, names: Sequence[str], is_retry: bool
) -> None:
    """Holds the derivatives against differences of the values, for which no rule can be wrong."""
    steps = _DIFFERENCES[:, None, None]
    moves = steps[..., None] * np.moveaxis(here.axes, 2, 0)
    ahead, behind = blocks.energy(np.array([point + moves, point - moves])) - energy
    noise = blocks.rounding(energy) + steps * (np.spacing(point) * here.scale).sum(axis=1) * steps
    is_level = (np.abs(ahead - behind) < 2 * (_LEVEL * steps + noise)).any(axis=0).all(axis=0)
    is_curved = (np.abs((ahead + behind) / steps**2 - 1) < 0.1).any(axis=0).all(axis=0)
    # A kink may add to the rise. Nothing but a wrong Hessian takes from it.
    is_level &= (ahead + behind > steps**2 / 2 - 4 * noise)[:2].any(axis=0).all(axis=0)
    for block in np.flatnonzero((is_retry | (here.least < ILL_CONDITIONED)) & ~(is_level & is_curved))[:1]:
        along = _involved(blocks, here, block, here.softest, names)
        raise flat_direction(f" at {shown(point[block])}, along {along}")
    for block in np.flatnonzero(~is_level)[:1]:
        raise TensorlapError(
            f"JAX's gradient is zero at {shown(point[block])}, but the log density is not level there, or "
            "does not curve as JAX says. Look for a kink, a `stop_gradient`, a rounding or a wrong rule"
        )


def _approach(block: Blocks, point: Floats) -> Floats:
    """A trust region, which copes with any curvature, until Newton steps can take over."""
    energy, radius, scale, is_quadratic = block.energy(point)[0], 1.0, None, True
    with suppress(TensorlapError):  # Newton steps will name the cause.
        for _ in range(_MOST_APPROACHES):
            (gradient,), (hessian,) = block.slope(point)
            if scale is None:
                scale = np.sqrt(np.abs(np.diagonal(hessian)))
                scale[scale == 0] = 1
            values, vectors = np.linalg.eigh(hessian / scale / scale[:, None])
            slopes = gradient / scale @ vectors
            if (values[0] > 0 and slopes**2 @ (1 / values) < 1) or not np.linalg.norm(slopes) > 1e-4:
                break
            # Where the quadratic model holds over its own whole step, there is no need to creep.
            if values[0] > 0 and is_quadratic:
                trial, hoped = point - vectors @ (slopes / values) / scale, slopes**2 @ (1 / values) / 2
                gain = energy - block.energy(trial)[0]
                if is_quadratic := abs(gain - hoped) < hoped / 5:
                    point, energy = trial, energy - gain
                    continue
            # The best steps of ever shorter lengths, from which each radius takes the first that fits.
            moves = -slopes / (values - min(values[0], 0) + np.linalg.norm(slopes) / radius * _DAMPINGS)
            moves = moves[np.linalg.norm(moves, axis=1) <= radius]
            for move in moves:
                trial = point + vectors @ move / scale
                gain, hoped = energy - block.energy(trial)[0], -move @ (slopes + values * move / 2)
                if np.isfinite(gain) and gain > hoped / 10:
                    point, energy = trial, energy - gain
                    radius = np.linalg.norm(move) * (4 if gain > 0.75 * hoped else 1)
                    break
            else:
                break
    return point


def _involved(blocks: Blocks, here: Newton, block: int, direction: Floats, names: Sequence[str]) -> str:
    sizes = np.abs(direction[block] * here.scale[block])
    chosen = [names[column] for column in blocks.columns[block][~(sizes < sizes.max() / 20)]]
    return f"parameter{'s' * (len(chosen) > 1)} {', '.join(chosen[:6])}{', ...' * (len(chosen) > 6)}"


def _no_mode(
    blocks: Blocks, point: Floats, here: Newton, block: int, names: Sequence[str], arrived: bool
) -> TensorlapError:
    def involved(direction: Array) -> str:
        return _involved(blocks, here, block, direction, names)

    where = shown(point[block])
    if arrived and here.least[block] < -ILL_CONDITIONED:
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
        direction = here.softest if here.least[block] < ILL_CONDITIONED else here.step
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
