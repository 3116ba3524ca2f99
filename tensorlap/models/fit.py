"""`laplace`, and what it returns."""

from collections.abc import Callable, Sequence
from functools import cached_property
from math import prod
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorlap.errors import TensorlapError
from tensorlap.models import marginals
from tensorlap.models.alerts import quietly, warn
from tensorlap.models.autodiff import HIGHEST_ORDER
from tensorlap.models.density import FunctionModel, Model
from tensorlap.models.distribution import Marginal, Summary
from tensorlap.models.evidence import Evidence
from tensorlap.models.expectations import Estimate, Quantity
from tensorlap.models.formulas import Series
from tensorlap.models.functions import JaxFunction
from tensorlap.models.parameters import layout_of
from tensorlap.models.peak import is_definite
from tensorlap.models.progress import steps
from tensorlap.running.sources import Floats

_LARGEST_COVARIANCE = 2**14
_MOST_CORRECTIONS = HIGHEST_ORDER // 2 - 1


class Fit(Evidence):
    """An integral, and the posterior that it normalises. Everything else is computed on demand."""

    def _vector(self, parts: list[Floats]) -> Floats:
        vector = np.empty(len(self._model.layout.names))
        for peak, part in zip(self._peaks, parts):
            vector[peak.blocks.columns] = part
        return vector

    @property
    def _mode(self) -> Floats:
        return self._vector([peak.mode for peak in self._peaks])

    @property
    def mode(self) -> Any:
        constraint = self._model.constraint
        return self._model.reported.result(constraint.values(self._mode) if constraint else self._mode)

    @cached_property
    def mean(self) -> Any:
        if self._model.constraint:
            return self._model.reported.result(np.array([row.mean for row in self.summary().values()]))
        shifts = self._moment(Series.MEAN)
        mean = self._vector([peak.points(shift[None])[0] for peak, shift in zip(self._peaks, shifts)])
        return self._model.layout.result(mean)

    @cached_property
    def covariance(self) -> Floats:
        """A matrix over the parameters, in the order of `names`."""
        if self._model.constraint:
            return self._constrained_covariance(self._model.constraint)
        size = len(self._model.layout.names)
        if size > _LARGEST_COVARIANCE:
            raise TensorlapError(
                f"the covariance of {size:,} parameters would take {8 * size**2 / 1e9:,.0f} GB. "
                "`sd` has the standard deviations"
            )
        matrix = np.zeros((size, size))
        for peak, blocks in zip(self._peaks, self._covariances):
            matrix[peak.blocks.columns[:, :, None], peak.blocks.columns[:, None, :]] = blocks
        return matrix

    @property
    def sd(self) -> Any:
        """Each parameter's posterior standard deviation."""
        if self._model.constraint:
            return self._model.reported.result(np.array([row.sd for row in self.summary().values()]))
        variances = self._vector([np.einsum("zii->zi", blocks) for blocks in self._covariances])
        return self._model.layout.result(np.sqrt(variances))

    @property
    def names(self) -> list[str]:
        """What `marginal` and `summary` call the parameters."""
        return list(self._model.reported.names)

    @quietly
    def _constrained_covariance(self, constraint: JaxFunction) -> Floats:
        """The marginals' standard deviations, with the correlations of draws."""
        peak, draws = self._peaks[0], self._groups[0].draws
        if not draws.trusted:
            self._warn_unsettled("to the covariance")
        kept = draws.weights > 0
        values = constraint.values(peak.points(draws.z[kept, None])[:, 0])
        matrix = np.atleast_2d(np.cov(values.T, aweights=draws.weights[kept]))
        sd = np.array([row.sd for row in self.summary().values()])
        scale = np.divide(sd, np.sqrt(np.diagonal(matrix)), out=np.zeros_like(sd), where=sd != 0)
        return matrix * scale * scale[:, None]

    @cached_property
    def _covariances(self) -> list[Floats]:
        covariances = []
        for peak, change in zip(self._peaks, self._moment(Series.COVARIANCE)):
            whitened = np.eye(peak.dimension) + change
            if not is_definite(whitened).all():
                raise TensorlapError(
                    "the corrected covariance is not positive definite. Ask for fewer corrections"
                )
            blocks = peak.basis @ whitened @ peak.basis.mT
            covariances.append((blocks + blocks.mT) / 2)
        return covariances

    @quietly
    def _moment(self, series: Series) -> list[Floats]:
        """Each group's correction, in its coordinates z."""
        if not self._count and not self._automatic:
            return [peak.corrections(series, 0).sum(axis=0) for peak in self._peaks]
        moments = [
            each.moment(series, self._count, self._automatic, self._is_rescued) for each in self._groups
        ]
        if doubtful := sum(blocks * peak.dimension for (_, blocks), peak in zip(moments, self._peaks)):
            self._warn_unsettled(f"to the {series.name.lower()} of {doubtful} parameter(s)")
        return [total for total, _ in moments]

    @quietly
    def marginal(self, g: int | str | Callable[[Any], Any]) -> Marginal:
        """The posterior of a parameter, given by its position or name, or of a scalar JAX function."""
        outcome = self._marginal(
            self._model.function(g).scalar() if callable(g) else self._model.reported.position(g)
        )
        if not outcome.trusted:
            self._warn_unsettled("to this marginal")
        return outcome.marginal

    def summary(self) -> Summary:
        """Each parameter's mean, standard deviation and 95% interval, from its marginal."""
        return self._summary

    @cached_property
    @quietly
    def _summary(self) -> Summary:
        names, doubtful = self.names, []
        if len(set(names)) < len(names):
            names = [f"{name} ({position})" for position, name in enumerate(names)]

        def marginal(position: int) -> Marginal:
            outcome = self._marginal(position)
            doubtful.extend([] if outcome.trusted else [position])
            return outcome.marginal

        summary = Summary((names[k], marginal(k)) for k in steps(range(len(names)), "marginals"))
        if doubtful:
            self._warn_unsettled(f"to the marginals of {len(doubtful)} parameter(s)")
        return summary

    @cached_property
    def _places(self) -> NDArray[np.intp]:
        """For each parameter: its group, its block in that, and its column in that."""
        places = np.empty((len(self._model.layout.names), 3), np.intp)
        for number, peak in enumerate(self._peaks):
            blocks, columns = np.indices(peak.mode.shape)
            places[peak.blocks.columns] = np.dstack([np.full_like(blocks, number), blocks, columns])
        return places

    def _marginal(self, g: int | JaxFunction) -> marginals.Outcome:
        is_parameter = isinstance(g, int)
        if isinstance(g, int) and self._model.constraint:
            g = self._model.constraint.entry(g)
        if isinstance(g, int):
            number, block, column = self._places[g].tolist()
            group = self._groups[number]
            return marginals.of_parameter(group.block(block), column, self._choice(group.settled[block]))
        quantity = Quantity(g, self._model, self._groups, self._mode)
        marginal, trusted = marginals.of_function(quantity, self._choice(quantity.settled))
        # A constrained parameter is a function too, but one with no pole.
        return marginals.Outcome(marginal.with_moments(2 if is_parameter else quantity.moments), trusted)

    def _choice(self, settled: bool) -> marginals.Choice:
        is_whole = sum(peak.count for peak in self._peaks) == 1
        settled = bool(self.settling if is_whole else settled)
        return marginals.Choice(self._count, self._automatic, settled, is_whole and self._is_rescued)

    def expect(self, g: Callable[[Any], Any]) -> Any:
        """The posterior mean of a JAX function of the parameters: a float, or an array like g's."""
        return self._average(self._model.function(g), self._expected)

    def _expected(self, quantity: Quantity) -> Estimate:
        """By the series. Where that cannot follow g closely, the default takes the mean of g's marginal."""
        estimate = quantity.expect(self._count)
        if not self._automatic or (estimate.reliable and not estimate.doubt):
            return estimate
        marginal, trusted = marginals.of_function(quantity, self._choice(quantity.settled))
        mean = marginal.mean()
        if not trusted or (estimate.reliable and abs(mean - estimate.corrected) < estimate.doubt):
            return estimate
        if np.isnan(mean):
            raise TensorlapError(
                "the posterior mean of `g` is infinite, or is owed to very rare values. `marginal(g)` gives "
                "its median and intervals"
            )
        return Estimate(mean, mean, reliable=True)

    def fully_exponential(self, g: Callable[[Any], Any], *, estimate: Any = None) -> Any:
        """The posterior mean of a positive JAX function, by Theorem 6: one Newton step, and 1 + c.

        With `corrections=0` the factor 1 + c is left out. Given an `estimate` within O(1/n) of the mode,
        such as the maximum likelihood one, it expands about the asymptotic mode one Newton step away.
        """
        point = None if estimate is None else self._model.point(estimate, "estimate")
        return self._average(self._model.function(g), lambda quantity: quantity.fully_exponential(point))

    @quietly
    def _average(self, g: JaxFunction, method: Callable[[Quantity], Estimate]) -> Any:
        quantities = (
            Quantity(g.entry(k), self._model, self._groups, self._mode) for k in range(prod(g.shape))
        )
        results = np.reshape([self._chosen(quantity, method) for quantity in quantities], g.shape)
        return results if results.ndim else float(results)

    def _chosen(self, quantity: Quantity, method: Callable[[Quantity], Estimate]) -> float:
        if not self._automatic and not self._count:
            return method(quantity).plain
        if not quantity.moments:
            cause = "`g` has a pole, as a ratio does where its denominator is 0, and so no posterior mean"
            if self._automatic:
                raise TensorlapError(f"{cause}. `marginal(g)` gives its median and intervals")
            warn(f"{cause}. The series is summed as asked")
            return method(quantity).corrected
        if self._is_rescued and (direct := quantity.direct_mean()) is not None:
            return direct
        estimate = method(quantity)
        if quantity.settled and not estimate.reliable and self._automatic:
            raise TensorlapError(
                "the approximation cannot give this mean: `g` is not smooth, or changes too much within a "
                "few standard deviations. For a positive `g`, try both `expect` and `fully_exponential`"
            )
        if not (quantity.settled and estimate.reliable):
            self._warn_unsettled("to the mean of `g`")
        return estimate.plain if self._automatic and not quantity.settled else estimate.corrected


def _count(corrections: Any) -> int:
    is_whole = isinstance(corrections, Integral) and not isinstance(corrections, bool)
    if not is_whole or corrections not in range(_MOST_CORRECTIONS + 1):
        raise TensorlapError(
            f"`corrections` is a whole number from 0 to {_MOST_CORRECTIONS}, not {corrections!r}"
        )
    return int(corrections)


@quietly
def laplace(
    log_density: Callable[..., Any] | Model,
    start: Any = None,
    *,
    args: Sequence[Any] = (),
    corrections: int | None = None,
) -> Fit:
    """The integral of exp(log_density) over all its parameters, and the posterior that it normalises.

    `log_density(parameters, *args)` is a JAX function, whose mode is sought from `start`: a number, an array
    or any pytree. New `args` of the same shapes compile nothing again. It may also be a `glm`.
    `corrections=k` sums exactly k corrections. By default up to two are computed, and if they are not
    settling the answer comes from quadrature or importance sampling.
    """
    count = None if corrections is None else _count(corrections)
    if not isinstance(args, tuple | list):
        raise TensorlapError(
            f"`args` is a tuple, not {type(args).__name__}. For one argument, write `args=(y,)`"
        )
    if isinstance(log_density, Model):
        if args:
            raise TensorlapError("`args` is for a function. This model already holds its data")
        return Fit(log_density, log_density.point(start, "start"), count)
    if start is None:
        raise TensorlapError("a log density needs a `start`, which also gives the number of parameters")
    layout, point = layout_of(start)
    function = JaxFunction.of(log_density, point.size, "log_density", layout.argument, args)
    return Fit(FunctionModel(function, layout), point, count)
