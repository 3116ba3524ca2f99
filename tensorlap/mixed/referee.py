"""Judges the blocks that no grid covers, by holding the series against propagation with its pairs.

The two share no approximation. If the series is close in value and in gradient, it stands. Otherwise
propagation with its pairs is maximised.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from tensorlap.mixed.judge import NEGLIGIBLE, NOT_CONVERGED, NOT_SETTLING, Verdict, is_settling
from tensorlap.mixed.mode import Unreachable
from tensorlap.mixed.objective import Objective, Point, Rule
from tensorlap.mixed.propagation import Propagation, pairs, pairs_by_effect
from tensorlap.mixed.search import Progress, axes_of
from tensorlap.mixed.series import Series, terms
from tensorlap.running.sources import Floats

#: With more effects in a block, the first correction costs as much as a whole search by propagation.
_COSTLY = 1000
#: Tolerances of propagation: for a first search, and for a check.
LOOSE, _FAIR = 1e-5, 1e-9
#: What lies beyond the pairs is at most a share of them. It grows with their size for one effect, and where
#: rows have several effects in common, as in a deep nest.
_UNSURE, _GROWTH, _SEVERAL = 0.15, 4, 0.2
#: The power of the spreads with which the error of propagation grows.
_STEEP, _STEEP_IN_NESTS = 1.5, 2.4
#: A series stands if it leaves this share of Laplace's error, and moves the estimates by so many errors.
_LEFT, _BIAS = 0.05, 0.05
#: The pairs' gradient is not worth finding if propagation alone is this near to a costly series.
_NEAR = 0.12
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
            nodes = rule.nodes if isinstance(rule, Propagation) else 7
            self.rules[k] = Propagation(nodes, tolerance=_FAIR).refined(mode)
        self.point = objective.at(self.point.parameters, self.rules, self.point)
        self.modes = [self.point.modes[k] for k in large]
        self.alone, self.plain = self.values(self.point), np.concatenate([mode.plain for mode in self.modes])
        guesses = [pairs_by_effect(mode) for mode in self.modes]
        self.guess = np.concatenate([each[0].sum(axis=1) for each in guesses])
        self._sizes = np.abs(np.hstack([each.reshape(2, -1) for each in guesses]))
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
        """Of the pairs."""
        rules = [replace(r, has_pairs=True) if isinstance(r, Propagation) else r for r in self.rules]
        return self._objective.at(self.point.parameters, rules, self.point).gradient - self.point.gradient

    def _size(self, added: Floats) -> float:
        return float(self._sizes[0].sum() + np.abs(added - self.guess).sum() + 1e-300)

    def several(self, added: Floats) -> float:
        """The share of the pairs that comes from rows with several effects in common."""
        return float(np.abs(added - self.guess).sum() / self._size(added))

    def unsure(self, added: Floats) -> float:
        """The share of the pairs' value, and of their gradient, by which the reference may be wrong."""
        each, several = self._sizes[0], self.several(added)
        return float(_UNSURE + _GROWTH * (each**2).sum() / (each.sum() + 1e-300) + _SEVERAL * several)

    def error(self, added: Floats) -> float:
        """Of propagation, with the pairs or the guess at them added."""
        beyond = self.unsure(added) * self._size(added) + self._sizes[1].sum()
        return float(beyond + self.roughness + self._objective.noise)


class Referee:
    """Of one search."""

    def __init__(self, objective: Objective, most: Sequence[int]) -> None:
        self._objective, self._most = objective, most
        self.large = [k for k, batch in enumerate(objective.batches) if not batch.axes]
        #: Whether a block is so large that propagation should lead the search to the series' maximum.
        self.is_costly = any(objective.batches[k].effects.shape[1] > _COSTLY for k in self.large)
        self.has_failed = False
        #: Whether the series last judged was near to propagation alone, without its pairs.
        self.is_near = False
        self._settling = False

    def propagation(self, point: Point, k: int) -> Rule:
        """For a first search."""
        return Propagation(tolerance=LOOSE).refined(point.modes[k])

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
            stands, verdict = progress.arrived, Verdict(value, np.inf, False, _UNCHECKED, 0)
        return own if stands or self.has_failed else [self.propagation(point, k) for k in self.large], verdict

    def _of_series(self, reference: _Reference, point: Point, rules: Sequence[Rule]) -> tuple[bool, Verdict]:
        """Whether it stands, and the verdict."""
        values = best = reference.values(point)
        if any(rules[k] != Series(self._most[k]) for k in self.large):
            best = reference.plain + np.concatenate(
                [terms(point.modes[k], self._most[k]).sum(axis=0) for k in self.large]
            )
        slope = point.gradient - reference.point.gradient
        bias, near = reference.length(slope), _NEAR if self.is_costly else _BIAS
        for is_guess in [True] * self.is_costly + [False]:
            added = reference.guess if is_guess else reference.pairs
            exact, error = reference.alone + added, reference.error(added)
            miss, gap = (np.abs(each - exact).sum() for each in (values, reference.plain))
            stands = bool(miss <= _LEFT * gap + error)
            self.is_near = bias < near and 4 * miss * reference.leverage < _NEAR / 2
            if stands and self.is_near:
                break
        self._settling = is_settling(np.abs(best - exact).sum(), gap, NEGLIGIBLE + error)
        if not self.is_near and any(rules[k] != Series(0) for k in self.large):
            unsure = reference.unsure(added) * reference.length(reference.slope)
            bias = reference.length(slope - reference.slope) + unsure
            stands &= bias <= _BIAS + unsure
        doubt = None if self._settling else NOT_SETTLING
        return stands and self._settling, Verdict(
            values.sum(), 1.2 * miss + error, self._settling, doubt, bias
        )

    def _of_propagation(
        self, progress: Progress, rules: Sequence[Rule], value: float
    ) -> tuple[list[Rule], Verdict]:
        point, unknown = progress.point, Verdict(value, np.inf, False, None, 0)
        own = [(rule, mode) for rule, mode in zip(rules, point.modes) if isinstance(rule, Propagation)]
        if not progress.arrived:
            return [rule.refined(mode) if rule.is_outgrown(mode) else rule for rule, mode in own], unknown
        if not all(rule.has_pairs for rule, _ in own):
            # The first search began at plain Laplace's estimates, which may have needed more nodes.
            return [Propagation(has_pairs=True).refined(mode) for _, mode in own], unknown
        following: list[Rule] = [rule.refined(mode) for rule, mode in own]
        reference = _Reference(self._objective, self.large, rules, progress)
        added = reference.values(point) - reference.alone
        error = reference.error(added)
        by_pairs = reference.length(point.gradient - reference.point.gradient)
        steepness = _STEEP_IN_NESTS if reference.several(added) > 0.4 else _STEEP
        bias = max(reference.unsure(added) * by_pairs, steepness * error * reference.leverage)
        doubt = NOT_CONVERGED if reference.roughness > error / 2 + 10 * NEGLIGIBLE else None
        return following, Verdict(value, error, self._settling, doubt, bias)
