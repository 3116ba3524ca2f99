"""The expansion of a group of blocks about their modes."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from tensorlap.errors import TensorlapError
from tensorlap.models.accuracy import Diagnosis
from tensorlap.models.density import Blocks
from tensorlap.models.formulas import Series, log_leading
from tensorlap.models.slices import Slices
from tensorlap.running.sources import Floats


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


class Peak:
    """Works in the coordinates z of mode + basis z, in which the Hessian is the identity.

    Contracting raw derivatives would lose digits as a power of the Hessian's condition number.
    """

    def __init__(self, blocks: Blocks, mode: Floats) -> None:
        self.blocks = blocks
        self.mode = mode
        self.basis = whitening(blocks.slope(mode)[1])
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
            where = np.array2string(self.mode[0], threshold=8, precision=6)
            raise TensorlapError(
                f"the posterior is improper: it has a local mode at {where}, but far from there the density "
                "does not fall fast enough to have an integral. Use a proper prior, or return -inf outside "
                "the range that you mean"
            )

    def diagnosis(self, count: int) -> Diagnosis:
        corrections = self.corrections(Series.LOG_INTEGRAL, count)
        h = on_lines(self.blocks.along(self.mode, axes_of(self.basis), 2 * count + 2))
        slices = self.axis_slices
        lines = np.array(Series.LOG_INTEGRAL.corrections(count, h=h))
        # The lines' curvature is 1 only to the rounding of the basis.
        sums = np.cumsum([-np.log(h[2][..., 0, 0]) / 2, *lines], axis=0)
        misses = (np.abs(slices.gap - sums) + slices.doubt).sum(axis=1)
        rounding = self.blocks.rounding(self.energy)
        return Diagnosis(corrections, corrections - lines.sum(axis=1), misses, rounding, self.mode.shape[1])
