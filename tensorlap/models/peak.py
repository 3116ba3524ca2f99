"""The expansion of a group of blocks about their modes."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorlap.errors import TensorlapError
from tensorlap.models.accuracy import Diagnosis, settled
from tensorlap.models.arguments import shown
from tensorlap.models.density import Blocks
from tensorlap.models.formulas import Series, log_leading
from tensorlap.models.mode import flat_direction, other_modes
from tensorlap.models.slices import Slices
from tensorlap.running.sources import Floats

#: In standard deviations. A moment's smaller corrections need not shrink.
_NEGLIGIBLE_SHIFT = 0.02


def is_definite(matrices: Floats) -> NDArray[np.bool_]:
    return np.linalg.eigvalsh(matrices)[:, 0] > 0


def whitening(hessian: Floats) -> Floats:
    """Triangular L with L L' the inverse Hessian. Its columns do not depend on the parameters' units."""
    scale = np.sqrt(np.einsum("zii->zi", hessian))[:, :, None]
    return np.linalg.inv(np.linalg.cholesky(hessian / scale / scale.mT).mT) / scale


def axes_of(basis: Floats) -> Floats:
    """Each block's columns, as directions of shape (d, B, d)."""
    return np.moveaxis(basis, 2, 0)


def on_lines(derivatives: Mapping[int, Floats]) -> dict[int, Floats]:
    """Derivatives along lines, as a batch of one-dimensional problems."""
    return {order: array.reshape(array.shape + (1,) * order) for order, array in derivatives.items()}


class Rival(NamedTuple):
    """Another mode, and the log of its mass over that of the mode expanded about."""

    mode: Floats
    log_mass: float


class Peak:
    """Works in the coordinates z of mode + basis z, in which the Hessian is the identity.

    Contracting raw derivatives would lose digits as a power of the Hessian's condition number.
    """

    def __init__(self, blocks: Blocks, mode: Floats) -> None:
        self.blocks = blocks
        self.mode = mode
        rough = whitening(blocks.slope(mode)[1])
        # Taken afresh in the rough coordinates, the Hessian has the digits that collinearity cost it.
        hessian = blocks.derivatives(mode, rough, 2)[2].reshape(rough.shape)
        if np.linalg.eigvalsh(hessian).min() < 0.5:
            raise flat_direction()
        self.basis = rough @ whitening(hessian)
        self.energy = blocks.energy(mode)
        self._corrections: dict[tuple[Series, int], Floats] = {}
        self._refuse_improper()

    def derivatives(self, corrections: int) -> Mapping[int, Any]:
        return self.blocks.derivatives(self.mode, self.basis, 2 * corrections + 2)

    @cached_property
    def plain(self) -> Floats:
        """Each block's plain Laplace approximation, on the log scale."""
        log_jacobian = np.linalg.slogdet(self.basis)[1]
        return log_leading({0: self.energy - log_jacobian, 1: 0 * self.mode, 2: self.derivatives(0)[2]})

    def corrections(self, series: Series, count: int) -> Floats:
        """Shape (count, B, ...), with any further axes in the coordinates z."""
        if (series, count) not in self._corrections:
            blocks, d = self.mode.shape
            shape = (d,) * {Series.MEAN: 1, Series.COVARIANCE: 2}.get(series, 0)
            terms = series.corrections(count, h=self.derivatives(count))
            self._corrections[series, count] = np.reshape(terms, (count, blocks, *shape))
        return self._corrections[series, count]

    def slices(self, directions: Floats) -> Slices:
        return Slices(self.blocks.energy, self.mode, directions, self.blocks.convex)

    @cached_property
    def axis_slices(self) -> Slices:
        return self.slices(axes_of(self.basis))

    def _refuse_improper(self) -> None:
        if not self.blocks.convex and self.axis_slices.improper.any():
            raise TensorlapError(
                f"the posterior is improper: it has a local mode at {shown(self.mode[0])}, but far from "
                "there the density does not fall fast enough to have an integral. Use a proper prior, or "
                "return -inf outside the range that you mean"
            )

    @cached_property
    def rivals(self) -> list[Rival]:
        found = [] if self.blocks.convex else other_modes(self.blocks, self.mode, self.basis)
        return [
            Rival(
                mode,
                (log_leading({0: self.blocks.energy(mode), 1: 0 * mode, 2: hessian}) - self.plain).item(),
            )
            for mode, hessian in found
        ]

    @cached_property
    def is_alone(self) -> bool:
        """Whether the other modes that were found are too light and too near to move the moments."""
        pull = sum(
            np.exp(log_mass) * np.sum(np.linalg.solve(self.basis[0], (mode - self.mode)[0]) ** 2)
            for mode, log_mass in self.rivals
        )
        return bool(pull < _NEGLIGIBLE_SHIFT)

    def _on_axes(self, count: int) -> dict[int, Floats]:
        return on_lines(self.blocks.along(self.mode, axes_of(self.basis), 2 * count + 2))

    def diagnosis(self, count: int) -> Diagnosis:
        corrections = self.corrections(Series.LOG_INTEGRAL, count)
        slices = self.axis_slices
        lines = np.array(Series.LOG_INTEGRAL.corrections(count, h=self._on_axes(count)))
        sums = np.cumsum([0 * slices.gap, *lines], axis=0)
        elsewhere = np.logaddexp.reduce([0, *(rival.log_mass for rival in self.rivals)])
        misses = np.maximum((np.abs(slices.gap - sums) + slices.doubt).sum(axis=1), elsewhere)
        rounding = self.blocks.rounding(self.energy)
        return Diagnosis(corrections, corrections - lines.sum(axis=1), misses, rounding, self.mode.shape[1])

    def moment_settled(self, series: Series, count: int) -> NDArray[np.bool_]:
        """Whether each block's corrections to the mean or the covariance shrink, and match the lines'."""
        terms = self.corrections(series, count)
        sizes = np.linalg.norm(terms.reshape(*terms.shape[:3], -1), 2, axis=(2, 3))
        z, weights = self.axis_slices.nodes, np.moveaxis(self.axis_slices.weights, 0, -1)
        exact = weights @ z if series is Series.MEAN else weights @ z**2 - (weights @ z) ** 2 - 1
        lines = np.sum(series.corrections(count, h=self._on_axes(count)), axis=0).reshape(exact.shape)
        trusted = settled(sizes, np.abs(exact - lines).max(axis=0), _NEGLIGIBLE_SHIFT) & self.is_alone
        if series is Series.COVARIANCE:
            trusted &= is_definite(np.eye(terms.shape[-1]) + terms.sum(axis=0))
        return trusted
