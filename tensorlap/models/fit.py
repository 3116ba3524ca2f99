"""`laplace`, and what it returns."""

import inspect
import warnings
from collections.abc import Callable
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorlap.errors import TensorlapError
from tensorlap.models.accuracy import Diagnosis, is_settling
from tensorlap.models.arguments import parameter_vector, shown
from tensorlap.models.autodiff import HIGHEST_ORDER, JaxFunction
from tensorlap.models.density import FunctionModel, Model
from tensorlap.models.expectations import Estimate, Marginal
from tensorlap.models.formulas import Series
from tensorlap.models.mode import find_mode
from tensorlap.models.peak import Peak, is_definite
from tensorlap.running.sources import Floats

_DEFAULT_CORRECTIONS = 2
_MOST_CORRECTIONS = HIGHEST_ORDER // 2 - 1
_OWN_FRAMES = ("tensorlap", "numpy", "functools")

# Searches and probes overflow by design, and each result is checked.
_quietly = np.errstate(all="ignore")


class SettlingWarning(UserWarning):
    """The corrections are not shrinking, so the series cannot be trusted."""


def _warn(message: str) -> None:
    """Points at the user's line, past this package and the decorators that it uses."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _OWN_FRAMES:
        level, frame = level + 1, frame.f_back
    warnings.warn(message, SettlingWarning, stacklevel=level)


class Fit:
    """An integral, and the posterior that it normalises. Moments are computed on demand."""

    def __init__(self, model: Model, start: Floats, corrections: int | None) -> None:
        self._model = model
        self._shape = start.shape
        self._automatic = corrections is None
        self._count = _DEFAULT_CORRECTIONS if corrections is None else corrections
        self._peaks = [
            Peak(blocks, find_mode(blocks, start.ravel()[blocks.columns], model.names))
            for blocks in model.groups
        ]
        computed = self._corrections() if self._count else []
        #: On the log scale: the plain Laplace value, then each correction.
        self.terms = (sum(float(peak.plain.sum()) for peak in self._peaks), *computed[: self._count])
        #: How many corrections `log_integral` includes.
        self.corrections = 0 if self._automatic and not self.settling else self._count
        self.log_integral = sum(self.terms[: self.corrections + 1])
        if self._count and not self.settling:
            listed = ", ".join(f"{term:+.3g}" for term in computed)
            self._warn_unsettled(f"({listed})", f"`log_integral` may be off by {self.error:.2g}")

    def _corrections(self) -> list[float]:
        by_block = [peak.corrections(Series.LOG_INTEGRAL, self._judged) for peak in self._peaks]
        return np.hstack(by_block).sum(axis=1).tolist()

    def _warn_unsettled(self, which: str, risk: str = "the answer may be far off") -> None:
        heaviest = max(self._peaks[0].rivals, key=lambda rival: rival.log_mass, default=None)
        cause = "the posterior is far from normal"
        if heaviest and not self._peaks[0].is_alone:
            cause = f"there is another mode, at {shown(heaviest.mode[0])}"
        outcome = "left out" if self._automatic else "included as asked"
        _warn(f"the corrections {which} are not settling: {cause}. They are {outcome}, and {risk}")

    @cached_property
    def _judged(self) -> int:
        """How many corrections the verdict rests on. It takes two to see them shrink."""
        affordable = all(blocks.affords_two_corrections() for blocks in self._model.groups)
        return max(self._count, 2 if affordable else 1)

    @cached_property
    @_quietly
    def _diagnoses(self) -> list[Diagnosis]:
        return [peak.diagnosis(self._judged) for peak in self._peaks]

    @cached_property
    def settling(self) -> bool:
        """Whether the terms are shrinking, and agree with quadrature along lines through the mode."""
        return is_settling(self._diagnoses)

    @cached_property
    def error(self) -> float:
        """An estimate, meant to be generous, of how far `log_integral` is from the truth."""
        return sum(float(each.errors(self.corrections).sum()) for each in self._diagnoses)

    @property
    def mode(self) -> Floats:
        return self._vector([peak.mode for peak in self._peaks])

    def _vector(self, parts: list[Floats]) -> Floats:
        vector = np.empty(len(self._model.names))
        for peak, part in zip(self._peaks, parts):
            vector[peak.blocks.columns] = part
        return vector

    @cached_property
    def mean(self) -> Floats:
        shifts = self._moment(Series.MEAN)
        return self._vector(
            [p.mode + np.vecdot(p.basis, shift[:, None]) for p, shift in zip(self._peaks, shifts)]
        )

    @cached_property
    def covariance(self) -> Floats:
        matrix = np.zeros((len(self._model.names),) * 2)
        for peak, change in zip(self._peaks, self._moment(Series.COVARIANCE)):
            whitened = np.eye(change.shape[-1]) + change
            if not is_definite(whitened).all():
                raise TensorlapError(
                    "the corrected covariance is not positive definite. Ask for fewer corrections"
                )
            blocks, columns = peak.basis @ whitened @ peak.basis.mT, peak.blocks.columns
            matrix[columns[:, :, None], columns[:, None, :]] = (blocks + blocks.mT) / 2
        return matrix

    @_quietly
    def _moment(self, series: Series) -> list[Floats]:
        """The summed corrections of each group. By default a block whose own are not settling gets none."""
        sums = [peak.corrections(series, self._count).sum(axis=0) for peak in self._peaks]
        doubtful = 0
        for peak, diagnosis, total in zip(self._peaks, self._diagnoses if self._count else [], sums):
            unsettled = ~(peak.moment_settled(series, self._count) & diagnosis.settled())
            doubtful += peak.blocks.columns[unsettled].size
            total[unsettled & self._automatic] = 0
        if doubtful:
            self._warn_unsettled(f"to the {series.name.lower()} of {doubtful} parameter(s)")
        return sums

    def expect(self, g: Callable[[Any], Any]) -> Any:
        """The posterior mean of a smooth JAX function of the parameters: a float, or an array like g's."""
        return self._average(g, lambda marginal: marginal.expect(self._count))

    def fully_exponential(self, g: Callable[[Any], Any], *, estimate: ArrayLike | None = None) -> Any:
        """The posterior mean of a positive JAX function, by Theorem 6: one Newton step, and 1 + c.

        With `corrections=0` the factor 1 + c is left out. Given an `estimate` within O(1/n) of the mode,
        such as the maximum likelihood one, it expands about the asymptotic mode one Newton step away.
        """
        point = None if estimate is None else _point(estimate, "estimate", len(self._model.names))
        return self._average(g, lambda marginal: marginal.fully_exponential(point))

    @_quietly
    def _average(self, g: Callable[[Any], Any], method: Callable[[Marginal], Estimate]) -> Any:
        function = JaxFunction.of(g, self.mode.reshape(self._shape), "g")
        results = np.empty(function.shape)
        for entry in np.ndindex(function.shape):
            marginal = Marginal(function.entry(entry), self._model, self._peaks, self.mode)
            results[entry] = self._chosen(method(marginal), marginal)
        return results if results.ndim else float(results)

    def _chosen(self, estimate: Estimate, marginal: Marginal) -> float:
        if not self._count:
            return estimate.plain
        settled = all(
            peak.is_alone and each.settled()[np.isin(peak.blocks.columns[:, 0], marginal.columns)].all()
            for peak, each in zip(self._peaks, self._diagnoses)
        )
        if settled and not estimate.reliable and self._automatic:
            raise TensorlapError(
                "the approximation cannot give this mean: `g` is not smooth, or changes too much within a "
                "few standard deviations. For a positive `g`, try both `expect` and `fully_exponential`"
            )
        if not (settled and estimate.reliable):
            self._warn_unsettled("to the mean of `g`")
        return estimate.plain if self._automatic and not settled else estimate.corrected

    def __repr__(self) -> str:
        lines = [f"{'':<14}{'term':>16}{'sum':>16}"]
        for k, (term, total) in enumerate(zip(self.terms, np.cumsum(self.terms))):
            label = f"correction {k}" if k else "Laplace"
            lines.append(f"{label:<14}{term:>16.6f}{total:>16.6f}{'  left out' * (k > self.corrections)}")
        verdict = "settling" if self.settling else "NOT settling"
        return "\n".join(
            [*lines, f"{'log integral':<30}{self.log_integral:>16.6f}  ± {self.error:.1e}, {verdict}"]
        )


def _point(value: ArrayLike, name: str, size: int) -> Floats:
    point = parameter_vector(value, name)
    if point.ndim and len(point) != size:
        raise TensorlapError(f"`{name}` has {len(point)} entries, but the model has {size} parameters")
    return np.full(size, point)


def _count(corrections: Any) -> int:
    is_whole = isinstance(corrections, Integral) and not isinstance(corrections, bool)
    if not is_whole or corrections not in range(_MOST_CORRECTIONS + 1):
        raise TensorlapError(
            f"`corrections` is a whole number from 0 to {_MOST_CORRECTIONS}, not {corrections!r}"
        )
    return int(corrections)


@_quietly
def laplace(
    log_density: Callable[[Any], Any] | Model,
    start: ArrayLike | None = None,
    *,
    corrections: int | None = None,
) -> Fit:
    """The integral of exp(log_density) over all its parameters, and the moments of that posterior.

    `log_density` is a JAX function of a vector, whose mode is sought from `start`, or a `glm`.
    `corrections=k` sums exactly k corrections. By default two are computed, and left out of the answer,
    with a `SettlingWarning`, if they are not settling.
    """
    count = None if corrections is None else _count(corrections)
    if isinstance(log_density, Model):
        size = len(log_density.names)
        return Fit(log_density, _point(0 if start is None else start, "start", size), count)
    if start is None:
        raise TensorlapError("a log density needs a `start`, which also gives the number of parameters")
    point = parameter_vector(start, "start")
    function = JaxFunction.of(log_density, point, "log_density").scalar()
    return Fit(FunctionModel(function, point.size), point, count)
