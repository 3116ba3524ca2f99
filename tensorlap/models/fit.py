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
from tensorlap.models.accuracy import Diagnosis, is_settling, shrinking
from tensorlap.models.arguments import parameter_vector
from tensorlap.models.autodiff import HIGHEST_ORDER, JaxFunction
from tensorlap.models.density import FunctionModel, Model
from tensorlap.models.expectations import Estimate, Marginal
from tensorlap.models.formulas import Series
from tensorlap.models.mode import find_mode
from tensorlap.models.peak import Peak
from tensorlap.running.sources import Floats

_DEFAULT_CORRECTIONS = 2
_MOST_CORRECTIONS = HIGHEST_ORDER // 2 - 1
#: In standard deviations. A moment's smaller corrections need not shrink.
_NEGLIGIBLE_SHIFT = 0.02

# Searches and probes overflow by design, and each result is checked.
_quietly = np.errstate(all="ignore")


class SettlingWarning(UserWarning):
    """The corrections are not shrinking, so the series cannot be trusted."""


def _warn(message: str) -> None:
    """Points at the user's line, past this package and the decorators that it uses."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in (
        "tensorlap",
        "numpy",
        "functools",
    ):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, SettlingWarning, stacklevel=level)


class Fit:
    """An integral, and the posterior that it normalises. Made by `laplace`; moments are computed on demand."""

    def __init__(self, model: Model, start: Floats, corrections: int | None) -> None:
        self._model = model
        self._shape = start.shape
        self._automatic = corrections is None
        self._count = _DEFAULT_CORRECTIONS if corrections is None else corrections
        self._peaks = [
            Peak(blocks, find_mode(blocks, start.ravel()[blocks.columns], model.names))
            for blocks in model.groups
        ]
        added = (
            sum(peak.corrections(Series.LOG_INTEGRAL, self._judged).sum(axis=1) for peak in self._peaks)
            if self._count
            else []
        )
        #: On the log scale: the plain Laplace value, then each correction.
        self.terms = (sum(float(peak.plain.sum()) for peak in self._peaks), *map(float, added[: self._count]))
        #: How many corrections `log_integral` includes.
        self.corrections = 0 if self._automatic and not self.settling else self._count
        self.log_integral = sum(self.terms[: self.corrections + 1])
        if self._count and not self.settling:
            self._warn_of_integral(added)

    def _warn_of_integral(self, corrections: Floats) -> None:
        outcome = "It is the plain Laplace value" if self._automatic else "It includes them as asked"
        _warn(
            f"the corrections ({', '.join(f'{term:+.3g}' for term in corrections)}) are not settling: the "
            f"posterior is far from normal. `log_integral` may be off by {self.error:.2g}. {outcome}"
        )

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
        shifts = self._moment(Series.MEAN, "mean", "the mode")
        return self._vector(
            [p.mode + np.vecdot(p.basis, shift[:, None]) for p, shift in zip(self._peaks, shifts)]
        )

    @cached_property
    def covariance(self) -> Floats:
        matrix = np.zeros((len(self._model.names),) * 2)
        for peak, change in zip(
            self._peaks, self._moment(Series.COVARIANCE, "covariance", "the inverse Hessian")
        ):
            whitened = np.eye(change.shape[-1]) + change
            if not _is_definite(whitened).all():
                raise TensorlapError(
                    "the corrected covariance is not positive definite. Ask for fewer corrections"
                )
            blocks, columns = peak.basis @ whitened @ peak.basis.mT, peak.blocks.columns
            matrix[columns[:, :, None], columns[:, None, :]] = (blocks + blocks.mT) / 2
        return matrix

    def _moment(self, series: Series, name: str, plain: str) -> list[Floats]:
        """The summed corrections of each group. By default a block whose own are not settling gets none."""
        sums, doubtful = [], 0
        for group, peak in enumerate(self._peaks):
            terms = peak.corrections(series, self._count)
            total = terms.sum(axis=0)
            if self._count:
                sizes = np.linalg.norm(terms.reshape(*terms.shape[:3], -1), 2, axis=(2, 3))
                trusted = shrinking(sizes, _NEGLIGIBLE_SHIFT) & self._diagnoses[group].settled()
                if series is Series.COVARIANCE:
                    trusted &= _is_definite(np.eye(total.shape[-1]) + total)
                doubtful += peak.blocks.columns[~trusted].size
                if self._automatic:
                    total[~trusted] = 0
            sums.append(total)
        if doubtful:
            outcome = (
                f"There it is {plain}, which may be far off too"
                if self._automatic
                else "It includes them as asked"
            )
            _warn(f"the corrections to the {name} of {doubtful} parameter(s) are not settling. {outcome}")
        return sums

    def expect(self, g: Callable[[Any], Any]) -> Any:
        """The posterior mean of a smooth JAX function of the parameters: a float, or an array like g's."""
        return self._average(g, lambda marginal: marginal.expect(self._count))

    def fully_exponential(self, g: Callable[[Any], Any], *, estimate: ArrayLike | None = None) -> Any:
        """The posterior mean of a positive JAX function, by Theorem 6: one Newton step, and the factor 1 + c.

        With `corrections=0` the factor is left out. Given an `estimate` within O(1/n) of the mode, such
        as the maximum likelihood one, it expands about the asymptotic mode one Newton step from there.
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
            each.settled()[np.isin(peak.blocks.columns[:, 0], marginal.columns)].all()
            for peak, each in zip(self._peaks, self._diagnoses)
        )
        if settled and not estimate.reliable and self._automatic:
            raise TensorlapError(
                "the approximation cannot give this mean: `g` is not smooth, or changes too much within a few "
                "posterior standard deviations. For a positive `g`, try both `expect` and `fully_exponential`"
            )
        if not (settled and estimate.reliable):
            outcome = (
                "They are left out, and it may be far off" if self._automatic else "It includes them as asked"
            )
            _warn(f"the corrections to the mean of `g` are not settling. {outcome}")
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


def _is_definite(matrices: Floats) -> Floats:
    return np.linalg.eigvalsh(matrices)[:, 0] > 0


def _point(value: ArrayLike, name: str, size: int) -> Floats:
    point = parameter_vector(value, name)
    if point.ndim and len(point) != size:
        raise TensorlapError(f"`{name}` has {len(point)} entries, but the model has {size} parameters")
    return np.full(size, point)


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
    if corrections is not None:
        if (
            isinstance(corrections, bool)
            or not isinstance(corrections, Integral)
            or not 0 <= corrections <= _MOST_CORRECTIONS
        ):
            raise TensorlapError(
                f"`corrections` is a whole number from 0 to {_MOST_CORRECTIONS}, not {corrections!r}"
            )
        corrections = int(corrections)
    if isinstance(log_density, Model):
        return Fit(
            log_density, _point(0 if start is None else start, "start", len(log_density.names)), corrections
        )
    if start is None:
        raise TensorlapError("a log density needs a `start`, which also gives the number of parameters")
    point = parameter_vector(start, "start")
    return Fit(
        FunctionModel(JaxFunction.of(log_density, point, "log_density").scalar(), point.size),
        point,
        corrections,
    )
