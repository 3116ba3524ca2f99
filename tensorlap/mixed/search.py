"""Maximises one smooth likelihood in few evaluations, since one may take seconds.

SciPy's quasi-Newton methods cannot refresh their curvature from the model, or stop at a distance that is
measured in standard errors.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorlap.mixed.mode import Diverged, Unreachable
from tensorlap.mixed.objective import Objective, Point, Rule
from tensorlap.mixed.propagation import Propagation
from tensorlap.mixed.series import Series
from tensorlap.running.sources import Floats

#: The squared distance from the maximum, in standard errors, at which one Newton step finishes the search.
CLOSE = 1e-5
#: In standard errors, the step of the differences of the gradient.
_NUDGE = 3e-4
#: No standard deviation of a logit, a probit or a log is this large.
_LARGEST_SD = 100
#: A direction with less than this share of the expected curvature is flat.
_FLAT = 1e-3
_SURPRISE = 10
#: A move of the predictor over which the likelihood may be far from quadratic, and by what factor that is.
_LONG, _LOPSIDED = 3, 4


class Progress(NamedTuple):
    point: Point
    #: Minus the Hessian, or a positive definite guess at it.
    curvature: Floats
    arrived: bool


def axes_of(curvature: Floats) -> Floats:
    """Conjugate directions, as columns one standard error long."""
    scales = np.sqrt(np.maximum(np.abs(np.diag(curvature)), 1e-300))
    values, vectors = np.linalg.eigh(curvature / scales / scales[:, None])
    return vectors / np.sqrt(np.maximum(np.abs(values), 1e-12)) / scales[:, None]


def climb(
    objective: Objective,
    rules: Sequence[Rule],
    point: Point,
    curvature: Floats | None,
    close: float = CLOSE,
    most: int = 200,
) -> Progress:
    """Scoring while far from the maximum, and then BFGS. Raises `Diverged` if the series leads the way."""
    design, is_scoring, refusals = objective.design, curvature is None, 0
    for iteration in range(most):
        if curvature is None or is_scoring:
            curvature = objective.rough_curvature(point)
        axes = axes_of(curvature)
        step = axes @ (axes.T @ point.gradient)
        distance = float(step @ point.gradient)
        if distance < close:
            return Progress(point, curvature, True)
        is_scoring &= distance > 4 and iteration < 4
        # Standard deviations at most double or so, and no step lands on 0, where their gradient vanishes.
        length = 0.93 / max(0.93, float(reach(objective, point, step)))
        if not callable(design.response.family):
            length = min(length, 2 / np.abs(step / (1 + np.abs(point.parameters))).max())
        for _ in range(25):
            try:
                trial = objective.at(point.parameters + length * step, rules, point)
            except Unreachable as reason:
                refusals += isinstance(reason, Diverged)
                if refusals > 2:
                    if any(isinstance(rule, Series) and rule.corrections for rule in rules):
                        raise
                    return Progress(point, curvature, False)
                length /= 4
                continue
            gain = trial.value - point.value
            if gain >= 1e-4 * length * distance - objective.noise - _roughness(rules, point):
                break
            length *= max(0.1, 0.5 / (1 - gain / (length * distance)))
        else:
            break
        curvature = _updated(curvature, length * step, point.gradient - trial.gradient)
        point = trial
        if any(isinstance(r, Propagation) and r.is_outgrown(mode) for r, mode in zip(rules, point.modes)):
            break
        if (
            not callable(design.response.family)
            and np.abs(point.parameters[design.random]).max() > _LARGEST_SD
        ):
            break
    assert curvature is not None
    return Progress(point, curvature, False)


def _roughness(rules: Sequence[Rule], point: Point) -> float:
    """Propagation's gradient matches its value only as well as its rows are integrated."""
    used = (mode.sites for mode, rule in zip(point.modes, rules) if isinstance(rule, Propagation))
    return sum(sites.roughness for sites in used if sites)


def _updated(curvature: Floats, step: Floats, change: Floats) -> Floats:
    """BFGS, with Powell's damping to keep it positive definite."""
    expected = curvature @ step
    before, seen = step @ expected, step @ change
    if seen < 0.2 * before:
        share = 0.8 * before / (before - seen)
        change, seen = share * change + (1 - share) * expected, 0.2 * before
    return curvature - np.outer(expected, expected) / before + np.outer(change, change) / seen


class Summit(NamedTuple):
    """The end of a search, where the curvature is measured and not guessed."""

    progress: Progress
    #: Newton's step to the maximum, and the parameters' covariance.
    step: Floats
    covariance: Floats
    #: The largest share of a fixed effect's variance that comes from flat directions.
    flatness: float


def confirm(objective: Objective, rules: Sequence[Rule], progress: Progress) -> Summit:
    """Measures the curvature, and climbs on if it shows a saddle, as a variance of 0 can be, or a slope.

    Where it is slight, or far from what was expected, it changes quickly, and is measured again with care.
    """
    is_careful = False
    for attempt in range(6):
        point = progress.point
        values, axes = _measured(objective, rules, point, axes_of(progress.curvature), is_careful)
        sizes, inverse = np.maximum(np.abs(values), _FLAT), np.linalg.inv(axes)
        curvature, slopes = inverse.T @ (sizes[:, None] * inverse), axes.T @ point.gradient
        higher = _off_saddle(objective, rules, point, axes[:, 0]) if values[0] < -_FLAT else None
        arrived = higher is None and bool(slopes @ (slopes / sizes) < 10 * CLOSE)
        is_expected = 1 / _SURPRISE < values[0] <= values[-1] < _SURPRISE
        needs_care = not is_careful and not (is_expected and reach(objective, point, axes).max() < 1)
        if (arrived and not needs_care) or not progress.arrived or attempt == 5:
            break
        is_careful |= needs_care
        progress = climb(objective, rules, higher or point, curvature)
        if progress.arrived and is_careful:
            progress = climb(objective, rules, *progress[:2], CLOSE**2, most=12)._replace(arrived=True)
    # A flat direction that leaves the fixed effects alone only turns a singular L, and does no harm.
    parts, is_flat = axes[objective.design.fixed] ** 2 / sizes, sizes == _FLAT
    flatness = (parts[:, is_flat].sum(axis=1) / parts.sum(axis=1)).max(initial=0)
    step = axes @ (slopes / sizes * ~is_flat) * arrived
    return Summit(Progress(point, curvature, arrived), step, (axes / sizes) @ axes.T, flatness)


def reach(objective: Objective, point: Point, steps: Floats) -> Floats:
    """How far each column moves the spreads, in units over which the curvature may change altogether."""
    rest = slice(objective.design.fixed.stop, None)
    return np.abs(steps[rest].T / (1 + np.abs(point.parameters[rest]))).max(axis=-1)


def _measured(
    objective: Objective, rules: Sequence[Rule], point: Point, axes: Floats, is_central: bool
) -> tuple[Floats, Floats]:
    """The curvature's eigenvalues in those axes, and its eigenvectors, from differences of the gradient."""
    lengths = _NUDGE / np.maximum(1, reach(objective, point, axes))

    def changes(steps: Floats) -> Floats:
        gradients = [
            objective.at(point.parameters + step, rules, point).gradient for step in (axes * steps).T
        ]
        return (point.gradient - np.array(gradients)) @ axes / steps[:, None]

    measured = (changes(lengths) + changes(-lengths)) / 2 if is_central else changes(lengths)
    values, vectors = np.linalg.eigh((measured + measured.T) / 2)
    return values, axes @ vectors


def _off_saddle(objective: Objective, rules: Sequence[Rule], point: Point, axis: Floats) -> Point | None:
    axis = axis * np.copysign(min(1, 0.5 / np.abs(axis).max()), axis @ point.gradient)
    for length in 0.25 ** np.arange(4):
        try:
            trial = objective.at(point.parameters + length * axis, rules, point)
        except Unreachable:
            continue
        if trial.value > point.value + objective.noise:
            return trial
    return None


def is_lopsided(objective: Objective, rules: Sequence[Rule], summit: Summit) -> bool:
    """Whether the likelihood, two standard errors along some fixed effect, is nothing like its parabola.

    The rules need only be close to those that were maximised.
    """
    design, point = objective.design, summit.progress.point
    columns = summit.covariance[:, design.fixed] @ design.basis.T
    steps = 2 * columns / np.sqrt(np.vecdot(design.basis, columns[design.fixed].T))
    # A named family's curvature changes little over a shorter move of the predictor.
    moves = np.abs(design.X @ steps[design.fixed]).max(axis=0, initial=0)
    is_long = (moves > _LONG) | callable(design.response.family)
    if not is_long.any():
        return False
    try:
        centre = objective.at(point.parameters, rules, point)
    except Unreachable:
        return False
    for step in np.hstack([steps[:, is_long], -steps[:, is_long]]).T:
        try:
            fall = (
                centre.value
                + centre.gradient @ step
                - objective.at(point.parameters + step, rules, point).value
            )
        except Unreachable:
            continue
        if not 1 / _LOPSIDED < fall / 2 < _LOPSIDED**2:
            return True
    return False
