"""Judges the blocks that no grid covers, by holding the series against propagation with its pairs.

The two share no approximation. If the series is close in value and in gradient, it stands. Otherwise
propagation is maximised, and what the pairs add is followed as a tilt: a linear term, which is measured again
when the estimates move. A series that takes seconds is followed in the same way, by its small difference from
propagation, and so is evaluated only once or twice.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from tensorlap.mixed.judge import NEGLIGIBLE, NOT_CONVERGED, NOT_SETTLING, Verdict, is_settling
from tensorlap.mixed.mode import Unreachable
from tensorlap.mixed.objective import Objective, Point, Rule, Tilt
from tensorlap.mixed.propagation import Propagation, pairs, pairs_by_effect
from tensorlap.mixed.search import Progress, axes_of, reach
from tensorlap.mixed.series import Series, terms
from tensorlap.running.sources import Floats

#: With more effects in a block, the first correction costs as much as a whole search by propagation.
_COSTLY = 600
#: Tolerances of propagation: for a first search, and for a check.
_LOOSE, _FAIR = 1e-5, 1e-9
#: What lies beyond the pairs is at most a share of them, which grows with their size for one effect.
_UNSURE, _GROWTH = 0.15, 4
#: A series stands if it leaves this share of Laplace's error, and moves the estimates by so many errors.
_LEFT, _BIAS = 0.05, 0.05
#: The pairs' gradient is not worth finding if propagation alone is this near to the series.
_NEAR = 0.12
#: In standard errors: the steps of the pairs' first and second differences, and how stale a tilt may be.
_STEP, _SPAN, _STALE = 0.01, 0.3, 0.02
_MOST_TILTS = 8
_UNCHECKED = "the integral over the random effects could not be checked, since propagation does not converge"


class _Reference:
    """Propagation and its pairs, at one point. Arrays run over all the large blocks."""

    def __init__(
        self, objective: Objective, large: list[int], rules: Sequence[Rule], progress: Progress
    ) -> None:
        self._objective, self._large, self._axes = objective, large, axes_of(progress.curvature)
        spreads = progress.point.parameters[(random := objective.design.random)]
        #: In standard errors, how far an error of 1 moves the estimates if it grows as the spreads do.
        self.leverage = max(1, float(spreads @ progress.curvature[random, random] @ spreads)) ** -0.5
        self.rules, self.point = list(rules), progress.point
        for k in large:
            rule, mode = rules[k], self.point.modes[k]
            self.rules[k] = Propagation(rule.nodes if isinstance(rule, Propagation) else 7, _FAIR).refined(
                mode
            )
        self.point = objective.at(self.point.parameters, self.rules, self.point)
        self.modes = [self.point.modes[k] for k in large]
        self.alone, self.plain = self.values(self.point), np.concatenate([mode.plain for mode in self.modes])
        guesses = [pairs_by_effect(mode) for mode in self.modes]
        self.guess = np.concatenate([each[0].sum(axis=1) for each in guesses])
        self._sizes = np.abs(np.hstack([each.reshape(2, -1) for each in guesses]))
        #: The share of the pairs' value, and of their gradient, by which the reference may be wrong.
        self.unsure = _UNSURE + _GROWTH * (self._sizes[0] ** 2).sum() / (self._sizes[0].sum() + 1e-300)
        self.roughness = sum(mode.sites.roughness for mode in self.modes if mode.sites)

    def values(self, point: Point) -> Floats:
        return np.concatenate([point.values[k] for k in self._large])

    def length(self, slope: Floats) -> float:
        """How far a slope moves the estimates, in standard errors."""
        return float(np.linalg.norm(slope @ self._axes))

    @cached_property
    def pairs(self) -> Floats:
        return np.concatenate([pairs(mode) for mode in self.modes])

    @cached_property
    def slope(self) -> Floats:
        """Of the pairs, by differences."""
        steps = self._axes * _STEP / np.maximum(1, 2 * reach(self._objective, self.point, self._axes))
        return np.asarray(np.linalg.solve(steps.T, [self._rise(step) for step in steps.T]), np.float64)

    def bend(self) -> float:
        """Of the pairs, along the move that their slope causes."""
        step = self._axes @ (self.slope @ self._axes) / (self.length(self.slope) + 1e-300)
        step *= _SPAN / max(1, 3 * float(reach(self._objective, self.point, step)))
        rise = self.slope @ step
        return float((self._rise(step) + self._rise(-step)) / rise**2) if rise > NEGLIGIBLE else 0

    def _rise(self, step: Floats) -> float:
        moved = self._objective.at(self.point.parameters + step, self.rules, self.point)
        return float(sum(pairs(moved.modes[k]).sum() for k in self._large) - self.pairs.sum())

    def error(self, added: Floats) -> float:
        """Of propagation, with the pairs or the guess at them added."""
        size = self._sizes[0].sum() + np.abs(added - self.guess).sum()
        return float(self.unsure * size + self._sizes[1].sum() + self.roughness + self._objective.noise)


class Referee:
    """Of one search. It sets the objective's tilt."""

    def __init__(self, objective: Objective, most: Sequence[int]) -> None:
        self._objective, self._most = objective, most
        self.large = [k for k, batch in enumerate(objective.batches) if not batch.axes]
        #: Whether the value is the series', although propagation is the rule.
        self.follows_series = any(objective.batches[k].effects.shape[1] > _COSTLY for k in self.large)
        self._has_failed = False
        #: At each tilt's centre. The value is that of what is added to propagation.
        self._verdicts: list[Verdict] = []
        self._settling = False

    def first(self, point: Point, k: int) -> Rule:
        return self.propagation(point, k) if self.follows_series else Series(self._most[k])

    def propagation(self, point: Point, k: int) -> Rule:
        return Propagation(tolerance=_LOOSE).refined(point.modes[k])

    def fail(self) -> None:
        self._has_failed, self.follows_series, self._objective.tilt = True, False, None

    def judged(self, progress: Progress, rules: Sequence[Rule]) -> tuple[list[Rule], Verdict]:
        """The large batches' next rules, and the verdict on them all."""
        point, own = progress.point, [rules[k] for k in self.large]
        value = sum(point.values[k].sum() for k in self.large)
        if all(isinstance(rule, Propagation) for rule in own):
            return self._of_propagation(progress, rules, value)
        try:
            reference = _Reference(self._objective, self.large, rules, progress)
            stands, verdict = self._of_series(reference, point, rules)
        except Unreachable:
            stands, verdict = (
                not self._has_failed and progress.arrived,
                Verdict(value, np.inf, False, _UNCHECKED, 0),
            )
        return own if stands or self._has_failed else [
            self.propagation(point, k) for k in self.large
        ], verdict

    def _of_series(self, reference: _Reference, point: Point, rules: Sequence[Rule]) -> tuple[bool, Verdict]:
        """Whether it stands, and the verdict."""
        values = best = reference.values(point)
        if any(rules[k] != Series(self._most[k]) for k in self.large):
            best = reference.plain + np.concatenate(
                [terms(point.modes[k], self._most[k]).sum(axis=0) for k in self.large]
            )
        slope = point.gradient - reference.point.gradient
        bias, tries = reference.length(slope), [True] * self.follows_series + [False]
        for is_guess in tries:
            added = reference.guess if is_guess else reference.pairs
            exact, error = reference.alone + added, reference.error(added)
            miss, gap = (np.abs(each - exact).sum() for each in (values, reference.plain))
            stands = bool(miss <= _LEFT * gap + error)
            is_near = bias < _NEAR and 4 * miss * reference.leverage < _NEAR / 2
            if stands and is_near:
                break
        self._settling = is_settling(np.abs(best - exact).sum(), gap, NEGLIGIBLE + error)
        is_plain = all(rules[k] == Series(0) for k in self.large)
        if not is_near and not is_plain:
            unsure = reference.unsure * reference.length(reference.slope)
            bias = reference.length(slope - reference.slope) + unsure
            stands &= bias <= _BIAS + 2 * unsure
        doubt = None if self._settling else NOT_SETTLING
        return stands, Verdict(values.sum(), 1.2 * miss + error, self._settling, doubt, bias)

    def _of_propagation(
        self, progress: Progress, rules: Sequence[Rule], value: float
    ) -> tuple[list[Rule], Verdict]:
        objective, point = self._objective, progress.point
        own = [(rule, mode) for rule, mode in zip(rules, point.modes) if isinstance(rule, Propagation)]
        if not progress.arrived:
            finer = (rule.refined(mode) if rule.is_outgrown(mode) else rule for rule, mode in own)
            return list(finer), Verdict(value, np.inf, False, None, 0)
        # The first search began at plain Laplace's estimates, which may have needed more nodes.
        following: list[Rule] = [
            (Propagation(rule.nodes) if objective.tilt else Propagation()).refined(mode) for rule, mode in own
        ]
        if not objective.tilt or (
            self._staleness(progress) > _STALE + self._verdicts[-1].bias / 3
            and len(self._verdicts) < _MOST_TILTS
        ):
            objective.tilt, verdict = self._measured(progress, rules)
            self._verdicts.append(verdict)
        # The likelihood is even in a spread, so it has no slope where one is 0.
        design, tilt, verdict = objective.design, objective.tilt, self._verdicts[-1]
        is_even = np.r_[
            [False] * design.fixed.stop, np.equal(*design.free), [True] * design.response.has_size
        ]
        is_zero = (is_even > 0) & (np.diag(progress.curvature) * point.parameters**2 < 0.01)
        if tilt.slope[is_zero].any():
            objective.tilt = tilt._replace(slope=tilt.slope * ~is_zero)
        move, staleness = point.parameters - tilt.centre, self._staleness(progress)
        return following, verdict._replace(
            value=value + verdict.value + tilt.at(point.parameters)[0],
            error=verdict.error + staleness * float(move @ progress.curvature @ move) ** 0.5,
            bias=verdict.bias + staleness / 2,
        )

    def _measured(self, progress: Progress, rules: Sequence[Rule]) -> tuple[Tilt, Verdict]:
        reference = _Reference(self._objective, self.large, rules, progress)
        parameters, curvature = progress.point.parameters, progress.curvature
        if self.follows_series:
            series = [Series(self._most[k]) if k in self.large else rule for k, rule in enumerate(rules)]
            try:
                point = self._objective.at(parameters, series, progress.point)
                self.follows_series, verdict = self._of_series(reference, point, series)
            except Unreachable:
                self.follows_series = False
            if self.follows_series:
                tilt = Tilt(parameters, point.gradient - reference.point.gradient, 0, curvature)
                return tilt, verdict._replace(value=verdict.value - reference.alone.sum())
        error = reference.error(reference.pairs)
        bias = max(reference.unsure * reference.length(reference.slope), error * reference.leverage)
        doubt = NOT_CONVERGED if reference.roughness > error / 2 + 10 * NEGLIGIBLE else None
        verdict = Verdict(reference.pairs.sum(), error, self._settling, doubt, bias)
        return Tilt(parameters, reference.slope, reference.bend(), curvature), verdict

    def _staleness(self, progress: Progress) -> float:
        """In standard errors, how much the slope may have changed, if it grows as the spreads cubed."""
        design, tilt, now = self._objective.design, self._objective.tilt, progress.point.parameters
        assert tilt
        scales = np.maximum(np.abs(tilt.centre), np.abs(now))
        scales = np.maximum(scales, 0.3 * scales[design.random].max() + 1e-300)
        scales[design.fixed] = np.inf if callable(design.response.family) else 2 + scales[design.random].max()
        change = 3 * np.abs((now - tilt.centre) / scales).max()
        return float(change * np.linalg.norm(tilt.slope @ axes_of(progress.curvature)))
