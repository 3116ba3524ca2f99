"""The blocks of a regression, whose derivatives of every order are one weight for each row."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorlap.errors import TensorlapError
from tensorlap.models.density import ROUNDINGS, Blocks, Indices
from tensorlap.models.families import Likelihood
from tensorlap.models.formulas import Series
from tensorlap.models.guard import Guard
from tensorlap.running.sources import Factored, Floats

#: Many points are evaluated in pieces of about this many predictors.
_PIECE = 2**18
#: Roughly: the nanoseconds of one row's likelihood, and the operations that matrix products do in one.
_ROW_WORK = 30
_FLOPS = 10
#: With fewer parameters the corrections are too cheap to be worth planning just for their cost.
_FEW = 12
#: Past this variance inflation, a sparse design loses too many digits unless it is whitened.
_COLLINEAR = 1e4
#: A row is an outlier if its log likelihood could be this much higher.
_OUTLYING = 3
_STARTS = 7


@dataclass(eq=False)
class RegressionBlocks(Blocks):
    """`X` has shape (B, N, d), padded with rows that add nothing. `precision` has shape (B, d, d)."""

    columns: Indices
    X: Floats
    likelihood: Likelihood
    precision: Floats
    #: Minus the log of the prior's normalising constant.
    prior_constant: Floats
    guard: Guard | None = None

    def __post_init__(self) -> None:
        self.convex = self.likelihood.concave
        self.proper = self.convex and bool(self.precision.any())

    def take(self, chosen: Indices) -> Blocks:
        arrays = {
            name: getattr(self, name)[chosen] for name in ("columns", "X", "precision", "prior_constant")
        }
        guard = self.guard.take(chosen) if self.guard else None
        return replace(self, likelihood=self.likelihood.take(chosen), guard=guard, **arrays)

    def _predictors(self, vectors: Floats) -> Floats:
        """From shape (..., B, d) to (..., B, N)."""
        return _applied(self.X, vectors)

    def _rows(self, basis: Floats) -> Floats:
        return self.X @ basis

    def _row_energies(self, points: Floats, highest: int) -> list[Floats]:
        return self.likelihood.energies(self._predictors(points), highest)

    def energy(self, points: Floats) -> Floats:
        flat = points.reshape(-1, *self.columns.shape)
        rows = self._summed(flat, lambda predictors: self.likelihood.energies(predictors, 0)[0])
        prior = np.vecdot(flat, _applied(self.precision, flat)) / 2 + self.prior_constant
        energy = (rows + prior).reshape(points.shape[:-1])
        if not self.guard:
            return energy
        return self.guard.screened(points, energy, lambda far: self._summed(far, self.likelihood.errors))

    def _summed(self, points: Floats, of_rows: Callable[[Floats], Floats]) -> Floats:
        """From shape (S, B, d) to (S, B): the sum over the rows of a function of their predictors."""
        count = min(len(points), 1 + len(points) * len(self.columns) * self.X.shape[-2] // _PIECE)
        pieces = np.array_split(points, count)
        return np.concatenate([of_rows(self._predictors(piece)).sum(axis=-1) for piece in pieces])

    @property
    def may_cancel(self) -> bool:
        return self.likelihood.may_cancel

    def slope(self, point: Floats, basis: Floats | None = None) -> tuple[Floats, Floats]:
        _, first, second = self._row_energies(point, 2)
        rows, pull, precision = self.X, _applied(self.precision, point), self.precision
        if basis is not None:
            rows, pull, precision = self._rows(basis), _applied(basis.mT, pull), basis.mT @ precision @ basis
        return _applied(rows.mT, first) + pull, _gram(rows, second) + precision

    def derivatives(self, point: Floats, basis: Floats, highest: int) -> dict[int, Any]:
        rows, weights = self._rows(basis), self._row_energies(point, highest)
        hessian = _gram(rows, weights[2]) + basis.mT @ self.precision @ basis
        return {2: (hessian + hessian.mT) / 2} | {
            k: Factored(rows, weights[k]) for k in range(3, highest + 1)
        }

    def along(self, point: Floats, directions: Floats, highest: int) -> dict[int, Floats]:
        power = rates = self._predictors(directions)
        derivatives = {}
        for order, weights in list(enumerate(self._row_energies(point, highest)))[2:]:
            power = power * rates
            derivatives[order] = np.vecdot(power, weights)
        derivatives[2] += np.vecdot(directions, _applied(self.precision, directions))
        return derivatives

    def starts(self, mode: Floats, basis: Floats) -> Floats:
        """A robust likelihood may have another mode, which fits the rows that this one takes for outliers."""
        if not (guesses := self.likelihood.guesses()):
            return super().starts(mode, basis)
        here = self._predictors(mode)
        trials = np.nan_to_num([here, *guesses], posinf=0, neginf=0)
        energies = np.nan_to_num(self.likelihood.energies(trials, 0)[0], nan=np.inf)
        is_outlier = energies[0] - energies.min(axis=0) > _OUTLYING
        shifts = (np.take_along_axis(trials, energies.argmin(axis=0)[None], 0)[0] - here) * is_outlier
        # Outliers from all over their range are fitted one at a time, and then all together.
        ranks = (np.linspace(0, 0.999, _STARTS)[:, None] * is_outlier.sum(axis=1)).astype(np.intp)
        blocks, rows = np.arange(len(mode)), self._rows(basis)
        chosen = np.argsort(np.where(is_outlier, shifts, np.inf))[blocks, ranks]
        own = rows[blocks, chosen]
        single = np.nan_to_num(own * (shifts[blocks, chosen] / np.vecdot(own, own))[..., None])
        inverse: Any = np.linalg.pinv(_gram(rows, 1.0 * is_outlier))
        joint = _applied(inverse, _applied(rows.mT, shifts))
        return mode + _applied(basis, np.concatenate([single, joint[None]]))

    def rounding(self, energy: Floats) -> Floats:
        # The normalising constants of large counts cancel against the rest of the likelihood.
        magnitude = 1 + np.abs(energy) + self.likelihood.cancelling.sum(axis=-1)
        return ROUNDINGS * self.likelihood.epsilon * magnitude

    @property
    def work(self) -> float:
        _, rows, d = self.X.shape
        return rows * _ROW_WORK + (rows + d) * d / _FLOPS

    def series_work(self, point: Floats, basis: Floats, corrections: int) -> float:
        rows, d = self.X.shape[-2], basis.shape[-1]
        if d < _FEW:
            return (rows + 100) * d ** (2 * corrections + 1) / _FLOPS
        first = self.take(np.zeros(1, np.intp))
        h = first.series_inputs(point[:1], basis[:1], 2 * corrections + 2)[0]
        try:
            return Series.LOG_INTEGRAL.formula(corrections).explain(h=h).seconds * 1e9
        except TensorlapError:
            return np.inf


class SparseBlock(RegressionBlocks):
    """One large block, whose `X` is a SciPy sparse matrix of shape (N, d), as with crossed factors."""

    X: Any

    def take(self, chosen: Indices) -> Blocks:
        return self

    def _predictors(self, vectors: Floats) -> Floats:
        return (self.X @ vectors.reshape(-1, vectors.shape[-1]).T).T.reshape(*vectors.shape[:-1], -1)

    def _rows(self, basis: Floats) -> Floats:
        return (self.X @ basis[0])[None]

    def slope(self, point: Floats, basis: Floats | None = None) -> tuple[Floats, Floats]:
        _, (first,), (second,) = self._row_energies(point, 2)
        gradient = first @ self.X + _applied(self.precision, point)
        hessian = (self.X.T @ self.X.multiply(second[:, None])).toarray() + self.precision
        if basis is None:
            return gradient, hessian
        if _is_collinear(hessian, basis):
            return super().slope(point, basis)
        return _applied(basis.mT, gradient), basis.mT @ hessian @ basis

    def series_inputs(self, point: Floats, basis: Floats, highest: int) -> tuple[Mapping[int, Any], bool]:
        hessian = self.slope(point)[1]
        if basis.shape[-1] < point.shape[-1] or _is_collinear(hessian, basis):
            return super().series_inputs(point, basis, highest)
        weights = self._row_energies(point, highest)
        higher = {k: Factored(self.X, weights[k][0]) for k in range(3, highest + 1)}
        return {2: (hessian[0] + hessian[0].T) / 2, **higher}, False

    @property
    def work(self) -> float:
        return self.X.shape[0] * _ROW_WORK + self.X.nnz + 2 * self.precision.size / _FLOPS


def _is_collinear(hessian: Floats, basis: Floats) -> bool:
    return bool((np.einsum("zii->zi", hessian) * np.vecdot(basis, basis)).max() > _COLLINEAR)


def _applied(matrices: Floats, vectors: Floats) -> Floats:
    """Each block's matrix times its vectors: shapes (B, r, c) and (..., B, c) give (..., B, r)."""
    stacked = vectors.reshape(-1, *vectors.shape[-2:]).swapaxes(0, 1)
    return (stacked @ matrices.mT).swapaxes(0, 1).reshape(*vectors.shape[:-1], matrices.shape[1])


def _gram(rows: Floats, weights: Floats) -> Floats:
    return rows.mT @ (weights[..., None] * rows)
