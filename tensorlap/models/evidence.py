"""The log of a model's integral: by the series where that can be trusted, and otherwise directly."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from tensorlap.models.accuracy import is_settling
from tensorlap.models.alerts import quietly, warn
from tensorlap.models.arguments import shown
from tensorlap.models.density import Model
from tensorlap.models.formulas import Series
from tensorlap.models.functions import OutOfReach
from tensorlap.models.group import Group
from tensorlap.models.peak import find_peak
from tensorlap.running.sources import Floats

#: In rough nanoseconds, what the default spends on the corrections of one block.
_SERIES_WORK = 3e10
#: A block of up to this many parameters is also integrated directly if the series may be off by this much.
_SAMPLED = 50
_ROUGH = 0.25
#: Or by this much, if it may have a shoulder that no line meets and is too large for quadrature to tell.
_UNCERTAIN = 0.02
#: The quadrature that measures the error is itself good only to about a tenth of this.
_FINEST_ERROR = 1e-8
_SLIGHT = 1e-3
_DEFAULT_CORRECTIONS = 2


class Evidence:
    """The part of a `Fit` that concerns the integral."""

    def __init__(self, model: Model, start: Floats, corrections: int | None) -> None:
        self._model = model
        self._automatic = corrections is None
        peaks = [find_peak(blocks, start[blocks.columns], model.layout.names) for blocks in model.groups]
        self._peaks = [part for peak in peaks for part in peak.apart()]
        self._count = self._afforded if corrections is None else corrections
        plain, computed = sum(float(peak.plain.sum()) for peak in self._peaks), self._terms(self._count)
        #: On the log scale: the plain Laplace value, then each correction.
        self.terms = (plain, *computed)
        #: How many corrections `log_integral` includes.
        self.corrections = 0 if self._is_rescued else self._count
        #: Where `log_integral` came from: "series", "quadrature", "sampling" or "laplace".
        self.method = "series" if self.corrections else "laplace"
        self.log_integral = sum(self.terms[: self.corrections + 1])
        if self._is_rescued:
            self._fall_back()
        elif self._count and not self.settling:
            self._warn_unsettled(f"({_listed(computed)})", f"`log_integral` may be off by {self.error:.2g}")
        if self._lost > _SLIGHT:
            warn(
                "far from the mode the log density is lost to rounding, although there is still mass there. "
                "That part is left out. Use a prior with a lighter tail"
            )

    @property
    def _lost(self) -> float:
        """A plateau may go on for many times the distance at which it was lost."""
        return sum(
            float(np.log1p(10 * guard.lost).sum()) for peak in self._peaks if (guard := peak.blocks.guard)
        )

    def _terms(self, count: int) -> list[float]:
        return (
            np.hstack([peak.corrections(Series.LOG_INTEGRAL, count) for peak in self._peaks]).sum(1).tolist()
        )

    @cached_property
    def _afforded(self) -> int:
        """How many corrections can be had in some tens of seconds. It takes two to see them shrink."""
        for count in range(_DEFAULT_CORRECTIONS, 0, -1):
            if all(
                peak.blocks.series_work(peak.mode, peak.basis, count) < _SERIES_WORK for peak in self._peaks
            ):
                try:
                    for peak in self._peaks:
                        peak.corrections(Series.LOG_INTEGRAL, count)
                        peak.on_axes(count)
                except OutOfReach:
                    continue
                return count
        return 0

    @cached_property
    def _groups(self) -> list[Group]:
        judged = self._count if self._count >= _DEFAULT_CORRECTIONS else max(self._count, self._afforded)
        return [Group(peak, judged) for peak in self._peaks]

    def _fall_back(self) -> None:
        """Integrates each block directly. One for which that fails too keeps its plain Laplace value."""
        failed = any(np.isinf(group.direct.error).any() for group in self._groups)
        sampled = any(group.sampled.any() for group in self._groups)
        if not failed and any(group.improved.any() for group in self._groups):
            self.method = "sampling" if sampled else "quadrature"
        for group in self._groups:
            self.log_integral += float(group.direct.gap[group.improved].sum())
        if failed:
            risk = f"sampling failed too, so `log_integral` may be off by {self.error:.2g}"
            if self._count:
                self._warn_unsettled(f"({_listed(self.terms[1:])})", risk)
            else:
                warn("no correction is within reach, and sampling failed: `log_integral` is plain Laplace's")
        elif not all(peak.is_alone for peak in self._peaks):
            warn(f"{self._cause()}. The answer includes what was found, but there may be more")

    def _cause(self) -> str:
        if not (peak := next((peak for peak in self._peaks if not peak.is_alone), None)):
            return "the posterior is far from normal"
        heaviest = max(peak.rivals, key=lambda rival: rival.log_mass)
        what = "another mode" if heaviest.is_mode else "a plateau"
        return f"there is {what}, at {shown(peak.points(heaviest.centre[None, None])[0, 0])}"

    def _warn_unsettled(self, which: str, risk: str = "the answer may be far off") -> None:
        outcome = "left out" if self._automatic else "included as asked"
        warn(f"the corrections {which} are not settling: {self._cause()}. They are {outcome}, and {risk}")

    @cached_property
    @quietly
    def settling(self) -> bool:
        """Whether the terms are shrinking, and agree with the integrand on lines and at draws."""
        diagnoses = [group.diagnosis for group in self._groups if group.diagnosis]
        return bool(diagnoses) and is_settling(diagnoses)

    @cached_property
    def _is_rescued(self) -> bool:
        """Whether the default leaves the series: it is not settling, or is rough where sampling is not."""
        if not self._automatic or not self.settling:
            return self._automatic
        errors = [group.diagnosis.errors(self._count) for group in self._groups if group.diagnosis]
        limits = [_ROUGH if each.peak.blocks.convex or each.is_small else _UNCERTAIN for each in self._groups]
        is_sharp = all(each.max() < limit for each, limit in zip(errors, limits))
        if is_sharp or max(peak.dimension for peak in self._peaks) > _SAMPLED:
            return False
        return bool(sum(group.direct.error.sum() for group in self._groups) < sum(map(np.sum, errors)) / 2)

    @cached_property
    @quietly
    def error(self) -> float:
        """An estimate, meant to be generous, of how far `log_integral` is from the truth."""
        total = 0.0
        for group in self._groups:
            errors = np.full(group.peak.count, np.inf)
            if self._is_rescued:
                errors = group.direct.error + np.where(
                    group.improved, 0, np.abs(np.nan_to_num(group.direct.gap))
                )
            if np.isinf(errors).any():
                errors = np.where(np.isinf(errors), group.series_errors(self.corrections), errors)
            total += float(errors.sum())
        return max(total + self._lost, _FINEST_ERROR)

    def __repr__(self) -> str:
        lines = [f"{'':<14}{'term':>16}{'sum':>16}"]
        for k, (term, total) in enumerate(zip(self.terms, np.cumsum(self.terms))):
            label = f"correction {k}" if k else "Laplace"
            lines.append(f"{label:<14}{term:>16.6f}{total:>16.6f}{'  left out' * (k > self.corrections)}")
        if self._automatic and self._count < _DEFAULT_CORRECTIONS:
            lines.append(f"{f'correction {self._count + 1}':<14}{'out of reach':>16}")
        verdict = "settling" if self.settling else "NOT settling"
        if self.method in ("quadrature", "sampling"):
            cause = "rough" if self.settling else verdict if self._count else "out of reach"
            verdict = f"by {self.method}, as the series is {cause}"
        return "\n".join(
            [*lines, f"{'log integral':<30}{self.log_integral:>16.6f}  ± {self.error:.1e}, {verdict}"]
        )


def _listed(terms: Sequence[float]) -> str:
    return ", ".join(f"{term:+.3g}" for term in terms)
