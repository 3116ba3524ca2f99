"""From a design to its estimates: plain Laplace first, and then better rules until they stand.

The rules change only between maximisations, so each maximisation has one smooth objective.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorlap.errors import TensorlapError
from tensorlap.mixed.blocks import batches_of
from tensorlap.mixed.design import LEAST_DISPERSION, Design
from tensorlap.mixed.estimable import check_groups, without_random_effects
from tensorlap.mixed.judge import Verdict, judged
from tensorlap.mixed.mode import Diverged, Unreachable
from tensorlap.mixed.objective import Objective, Rule
from tensorlap.mixed.propagation import Propagation
from tensorlap.mixed.quadrature import Quadrature
from tensorlap.mixed.referee import LOOSE, Referee
from tensorlap.mixed.search import CLOSE, Progress, Summit, climb, confirm, is_lopsided
from tensorlap.mixed.series import MOST_FOR_SECOND, Series, affordable
from tensorlap.mixed.starts import ROUGHLY, starts_of
from tensorlap.running.sources import Floats

#: An estimate that may be off by more standard errors than this is not trusted.
_BIAS = 0.25
_GAVE_UP = (
    "the series is not settling and propagation finds no maximum, so this is plain Laplace. "
    "A standard deviation may be infinite"
)


@dataclass(frozen=True)
class Estimate:
    parameters: Floats
    covariance: Floats
    #: The mode of the standard normal effects.
    u: Floats
    log_likelihood: float
    error: float
    settling: bool
    rules: Sequence[Rule]
    #: Why it cannot be trusted.
    doubts: Sequence[str]


def estimate(design: Design, corrections: int | None) -> Estimate:
    beta = without_random_effects(design)
    check_groups(design)
    objective = Objective(design, batches_of(design, MOST_FOR_SECOND if corrections == 2 else 0))
    widest = max(batch.effects.shape[1] for batch in objective.batches)
    if corrections == 2 and widest > MOST_FOR_SECOND:
        raise TensorlapError(
            f"2 corrections are out of reach with {widest:,} joined random effects: the limit is "
            f"{MOST_FOR_SECOND}. Ask for 1"
        )
    try:
        starts = starts_of(objective, beta, corrections)
        found = [_Estimation(objective, start, corrections).run() for start in starts]
        return max(found, key=lambda each: each.log_likelihood)
    except Unreachable as reason:
        raise reason.__cause__ or TensorlapError(
            "the likelihood cannot be computed: the random effects have no mode where it is smooth and finite"
        ) from None


class _Estimation:
    def __init__(self, objective: Objective, start: Progress, corrections: int | None) -> None:
        self._objective, self._start, self._corrections = objective, start, corrections
        self._most = [2] * len(objective.batches) if corrections == 2 else affordable(objective.batches)
        self._referee = Referee(objective, self._most)

    def run(self) -> Estimate:
        if self._corrections is None:
            return self._automatic([])
        rules: list[Rule] = [Series(self._corrections)] * len(self._most)
        try:
            summit = confirm(self._objective, rules, self._climb(rules, self._start))
            if summit.progress.arrived or not self._corrections:
                return self._finished(summit, rules, self._judged(summit.progress, rules)[1], [])
        except Diverged:
            pass
        doubt = (
            f"with {self._corrections} correction(s) the series diverges, so this is the default fit instead"
        )
        return self._automatic([doubt])

    def _climb(self, rules: Sequence[Rule], start: Progress) -> Progress:
        point = self._objective.at(start.point.parameters, rules, start.point)
        is_rough = any(isinstance(rule, Propagation) and rule.tolerance == LOOSE for rule in rules)
        return climb(self._objective, rules, point, start.curvature, ROUGHLY / 10 if is_rough else CLOSE)

    def _judged(self, progress: Progress, rules: Sequence[Rule]) -> tuple[list[Rule] | None, list[Verdict]]:
        """The rules to go on with, or None if the search is over, and the verdicts."""
        point, following, verdicts = progress.point, list(rules), []
        move = point.parameters - self._start.point.parameters
        moved = float(np.sqrt(move @ progress.curvature @ move))
        for k, (mode, value, most) in enumerate(zip(point.modes, point.values, self._most)):
            if mode.batch.axes:
                following[k], verdict = judged(self._objective, mode, rules[k], value, most, moved)
                verdicts.append(verdict)
        if self._referee.large:
            large, verdict = self._referee.judged(progress, rules)
            verdicts.append(verdict)
            for k, rule in zip(self._referee.large, large):
                following[k] = rule
        return None if following == rules else following, verdicts

    def _automatic(self, doubts: list[str]) -> Estimate:
        progress, point = self._start, self._start.point
        rules = [
            judged(self._objective, mode, Series(0), value, most, None)[0]
            if mode.batch.axes
            else Series(most)
            for mode, value, most in zip(point.modes, point.values, self._most)
        ]
        if self._referee.is_costly:
            progress, rules, found = self._led(rules, doubts)
            if found:
                return found
        while True:
            try:
                progress = self._climb(rules, progress)
                following, verdicts = self._judged(progress, rules)
                if not following:
                    summit = confirm(self._objective, rules, progress)
                    if (
                        summit.progress.point is not progress.point
                        or summit.progress.arrived > progress.arrived
                    ):
                        progress = summit.progress
                        following, verdicts = self._judged(progress, rules)
                    if not following:
                        return self._finished(summit, rules, verdicts, doubts)
                is_lost = not progress.arrived and not any(isinstance(r, Propagation) for r in rules)
                if is_lost or any(verdict.doubt for verdict in verdicts):
                    progress = self._start
                rules = following
            except Unreachable:
                safer, progress = self._safer(rules), self._start
                if safer == rules:
                    raise
                rules = safer

    def _led(self, rules: list[Rule], doubts: list[str]) -> tuple[Progress, list[Rule], Estimate | None]:
        """Propagation leads a costly series to its maximum. Gives where and how to go on, or the estimate.

        If the two then all but agree, one Newton step of the series ends the search, with propagation's
        curvature. The series' own would take an evaluation for each parameter.
        """
        objective, referee, start = self._objective, self._referee, self._start
        leading = [
            referee.propagation(start.point, k) if k in referee.large else r for k, r in enumerate(rules)
        ]
        try:
            start = self._climb(leading, start)
            if not start.arrived:
                return self._start, leading, None
            close = [
                Propagation().refined(m) if not m.batch.axes else r for r, m in zip(rules, start.point.modes)
            ]
            summit = confirm(objective, close, self._climb(close, start))
            start = summit.progress
            ended = start._replace(point=objective.at(start.point.parameters, rules, start.point))
            following, verdicts = self._judged(ended, rules)
        except Unreachable:
            return start, leading, None
        if following or not (referee.is_near and start.arrived):
            return start, following or rules, None
        summit = summit._replace(progress=ended, step=summit.covariance @ ended.point.gradient)
        return ended, rules, self._finished(summit, rules, verdicts, doubts)

    def _safer(self, rules: Sequence[Rule]) -> list[Rule]:
        """Any series goes first, and only then is propagation given up."""
        safer, referee = list(rules), self._referee
        for k, (rule, batch) in enumerate(zip(rules, self._objective.batches)):
            if isinstance(rule, Series) and rule.corrections:
                safer[k] = Quadrature(5) if batch.axes else referee.propagation(self._start.point, k)
        if safer == rules:
            referee.has_failed = True
            return [Series(0) if isinstance(rule, Propagation) else rule for rule in rules]
        return safer

    def _sturdy(self, rules: Sequence[Rule]) -> list[Rule]:
        """Rules that hold far from the maximum, where a series may diverge."""
        sturdy = list(rules)
        for k, (rule, batch) in enumerate(zip(rules, self._objective.batches)):
            if rule != Series(0) and not isinstance(rule, Quadrature):
                nodes = rule.nodes if isinstance(rule, Propagation) else 0
                sturdy[k] = Quadrature(7) if batch.axes else Propagation(max(40, nodes), tolerance=LOOSE)
        return sturdy

    def _finished(
        self, summit: Summit, rules: Sequence[Rule], verdicts: Sequence[Verdict], doubts: list[str]
    ) -> Estimate:
        point, curvature, arrived = summit.progress
        parameters, design = point.parameters + summit.step, self._objective.design
        # Spreads that the likelihood cannot tell from 0 are 0.
        is_zero = (np.diag(curvature) * parameters**2 < CLOSE) & (np.abs(parameters) < 0.01)
        is_zero[design.fixed] = False
        parameters[is_zero] = 0
        modes = self._objective.modes(parameters, [2] * len(rules), point)

        is_automatic = self._corrections is None or bool(doubts)
        gave_up = is_automatic and Series(0) in rules
        if not arrived:
            doubts.append("no maximum was found. A standard deviation or a coefficient may be infinite")
        elif summit.flatness > 0.1:
            doubts.append("the likelihood is nearly flat in the fixed effects, so `se` is too small")
        elif is_lopsided(self._objective, self._sturdy(rules), summit):
            doubts.append(
                "the likelihood is far from quadratic in the fixed effects, so `se` and `p` mislead"
            )
        failures = [_GAVE_UP] if gave_up else [verdict.doubt for verdict in verdicts if verdict.doubt]
        bias = max(verdict.bias for verdict in verdicts)
        if not failures and bias > _BIAS and (is_automatic or self._corrections):
            failures = [f"the integral is rough, so estimates may be off by {bias:.1f} standard errors"]
        doubts += dict.fromkeys(failures)
        gain = summit.step @ point.gradient / 2
        error = sum(verdict.error for verdict in verdicts) + gain
        if design.response.has_size and not parameters[-1]:
            error += LEAST_DISPERSION * len(design.X)
        return Estimate(
            parameters,
            summit.covariance,
            self._objective.by_effect([mode.u for mode in modes]),
            float(sum(verdict.value for verdict in verdicts) + gain),
            float(error) if arrived and not gave_up else np.inf,
            all(verdict.settling for verdict in verdicts) and not gave_up,
            rules,
            doubts,
        )
