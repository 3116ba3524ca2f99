"""Judges the rule of a batch of small blocks, by holding it against ever finer quadrature."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensorlap.mixed.mode import Mode
from tensorlap.mixed.objective import Objective, Rule
from tensorlap.mixed.quadrature import NODES, Quadrature
from tensorlap.mixed.series import Series, terms
from tensorlap.running.sources import Floats

#: Times the root of the number of blocks, an error that moves no estimate by 1% of a standard error.
_TOLERANCE = 3e-4
_SHRINKAGE = 0.5
NEGLIGIBLE = 1e-3
_SAFETY = 2
#: The predictors at nodes that one evaluation may take, in all or else for each row.
_PREDICTORS, _PREDICTORS_A_ROW = 1e7, 400
#: The most nodes for a family that is a function, which is called at each.
_CALLS = 3200


class Verdict(NamedTuple):
    """On one batch, or on all the large ones."""

    #: The best value known for the present rule, and its error.
    value: float
    error: float
    settling: bool
    #: Why the present rule cannot be trusted, if it cannot.
    doubt: str | None
    #: How far its error may move the estimates, in standard errors.
    bias: float


NOT_SETTLING = "the series is not settling: each random effect has too little data for its spread"
NOT_CONVERGED = "quadrature has not converged, as happens with a very large standard deviation"


def is_settling(miss: float, gap: float, floor: float) -> bool:
    """Whether a series leaves at most half of Laplace's error, or too little to tell."""
    return bool(miss <= max(_SHRINKAGE * gap, floor))


def _ladder(
    objective: Objective, mode: Mode, rule: Rule, value: Floats, is_first: bool
) -> Iterator[tuple[Quadrature, Floats]]:
    """Ever finer rules that can be afforded, from the present one on."""
    # Plain Laplace's estimates can be wild, and would ask for more nodes than the true ones do.
    most = max(0 if is_first else _PREDICTORS / len(objective.design.X), _PREDICTORS_A_ROW)
    if callable(objective.design.response.family):
        most = min(most, _CALLS)
    least = rule.nodes if isinstance(rule, Quadrature) else 0
    for finer in (Quadrature(nodes) for nodes in NODES if nodes >= least):
        if finer.nodes ** (mode.batch.axes or 0) <= most:
            yield finer, value if finer == rule else finer.values(mode)


def judged(
    objective: Objective, mode: Mode, rule: Rule, value: Floats, most: int, moved: float | None
) -> tuple[Rule, Verdict]:
    """The rule to go on with, which changes only one way so that the changes end, and the verdict.

    `moved` is the distance from plain Laplace's estimates in standard errors. It is None for the first
    verdict, which is on plain Laplace and may choose any rule.
    """
    blocks, is_first = sum(len(batch.rows) for batch in objective.batches), moved is None
    share = len(value) / blocks
    rounding = share * objective.noise
    # The error ripples along the predictor, which matters more the wider the standard errors are.
    ripple = 1 + 4 * (mode.A**2).sum() / len(mode.batch.real_rows) / blocks
    allowed = _TOLERANCE * share * np.sqrt(blocks) / ripple
    ladder = _ladder(objective, mode, rule, value, is_first)
    (enough, exact), changes = next(ladder), []
    last = enough
    for finer, values in ladder:
        changes.append(np.abs(values - exact).sum())
        enough, last, exact = last, finer, values
        gap = np.abs(exact - mode.plain).sum()
        tolerance = min(allowed, gap / 100) + rounding
        if changes[-1] <= tolerance:
            break
    # The finest rule is never the one that is maximised, so there is always one to hold that against.
    error = _SAFETY * changes[-1] + rounding
    miss = np.abs(mode.plain + terms(mode, most).sum(axis=0) - exact).sum()
    settling = is_settling(miss, gap, NEGLIGIBLE * share)
    may_be_series = is_first or isinstance(rule, Series)
    following = Series(most) if may_be_series and miss <= tolerance else enough
    if isinstance(rule, Quadrature):
        has_converged = changes[-1] <= 10 * tolerance + NEGLIGIBLE * share / ripple
        return following, Verdict(exact.sum(), error, settling, None if has_converged else NOT_CONVERGED, 0)
    left = np.abs(value - exact).sum()
    doubt, bias = None if settling else NOT_SETTLING, (moved or 0) * left / (gap + rounding)
    return following, Verdict(value.sum(), _SAFETY * left + error, settling, doubt, bias)
