"""The expansion of a group of blocks about their modes."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorlap.errors import TensorlapError
from tensorlap.models.arguments import shown
from tensorlap.models.density import Blocks, Indices
from tensorlap.models.formulas import Series, log_standard
from tensorlap.models.mode import find_mode, flat_direction
from tensorlap.models.newton import newton
from tensorlap.models.plateaus import plateaus
from tensorlap.models.rivals import Mode, other_modes
from tensorlap.models.slices import Slices
from tensorlap.running.sources import Floats

#: In standard deviations. A moment's smaller corrections need not shrink.
NEGLIGIBLE_SHIFT = 0.02
#: In standard deviations: where the Hessian shows a density's own axes, and where an improper one shows.
_PROBE = 0.05
_REMOTE = 1e4
_RAYS = 2
#: On the log scale: a start this little below the mode may lead to a rival. So many blocks are searched.
_SUSPECT = 20
_MOST_APART = 128


def is_definite(matrices: Floats) -> NDArray[np.bool_]:
    return np.linalg.eigvalsh(matrices)[:, 0] > 0


def whitening(hessian: Floats) -> Floats:
    """Triangular L with L L' the inverse Hessian. Its columns do not depend on the parameters' units."""
    scale = np.sqrt(np.einsum("zii->zi", hessian))[:, :, None]
    return np.linalg.inv(np.linalg.cholesky(hessian / scale / scale.mT).mT) / scale


def _triangular(axes: Floats) -> Floats:
    """The same L, from any other matrix whose product with its transpose is the inverse Hessian."""
    upper = np.asarray(np.linalg.qr(axes[:, ::-1].mT, mode="r")).mT[:, ::-1, ::-1]
    return upper * np.sign(np.einsum("zii->zi", upper))[:, None]


def axes_of(basis: Floats) -> Floats:
    """Each block's columns, as directions of shape (d, B, d)."""
    return np.moveaxis(basis, 2, 0)


def on_lines(derivatives: Mapping[int, Floats]) -> dict[int, Floats]:
    """Derivatives along lines, as a batch of one-dimensional problems."""
    return {order: array.reshape(array.shape + (1,) * order) for order, array in derivatives.items()}


class Rival(NamedTuple):
    """Another mode and its basis, in the coordinates z, and the log of its mass over that of the first."""

    centre: Floats
    basis: Floats
    log_mass: float
    #: It may instead be a plateau.
    is_mode: bool = True


class Peak:
    """Works in the coordinates z of mode + basis z, in which the Hessian is the identity.

    Contracting raw derivatives would lose digits as a power of the Hessian's condition number.
    """

    def __init__(self, blocks: Blocks, mode: Floats, basis: Floats) -> None:
        self.blocks = blocks
        self.mode = mode
        self.basis = basis
        self.energy = blocks.energy(mode)
        self.count, self.dimension = mode.shape
        self._corrections: dict[tuple[Series, int], Floats] = {}
        self._inputs: dict[int, tuple[Mapping[int, Any], bool]] = {}
        self._along_axes: dict[int, dict[int, Floats]] = {}

    @staticmethod
    def at(blocks: Blocks, mode: Floats) -> "Peak":
        rough = _triangular(newton(blocks, mode).axes)
        # Taken afresh in the rough coordinates, the Hessian has the digits that collinearity cost it.
        hessian = blocks.slope(mode, rough)[1]
        if np.linalg.eigvalsh(hessian).min() < 0.5:
            raise flat_direction()
        basis = rough @ whitening(hessian)
        peak = Peak(blocks.guarded(mode, basis), mode, basis)
        if not blocks.convex:
            remote = _REMOTE * np.concatenate([np.eye(peak.dimension), -np.eye(peak.dimension)])
            if (peak.rise(remote[:, None]) < 40).any():
                peak.refuse_improper(peak.slices(axes_of(peak.basis)), peak.axis_slices)
        return peak

    def take(self, chosen: Indices) -> "Peak":
        if len(chosen) == self.count:
            return self
        return Peak(self.blocks.take(chosen), self.mode[chosen], self.basis[chosen])

    def apart(self) -> "list[Peak]":
        """With each block that may have a distant mode as a peak of its own, so that it is searched."""
        if self.count == 1 or not len(starts := self.blocks.starts(self.mode, self.basis)):
            return [self]
        is_distant = (
            np.linalg.norm(np.linalg.solve(self.basis, (starts - self.mode)[..., None]), axis=(2, 3)) > 6
        )
        rises = np.where(is_distant, self.blocks.energy(starts) - self.energy, np.inf)
        lowest = np.fmin.reduce(rises)
        suspects = np.argsort(lowest)[: min(_MOST_APART, (lowest < _SUSPECT).sum())]
        rest = np.setdiff1d(np.arange(self.count), suspects)
        return [self.take(part) for part in (*suspects[:, None], rest) if len(part)]

    def points(self, z: Floats) -> Floats:
        """From shape (S, B, d), or (S, 1, d) for the same z in every block."""
        return self.mode + (z.swapaxes(0, 1) @ self.basis.mT).swapaxes(0, 1)

    def rise(self, z: Floats) -> Floats:
        """Shape (S, B): the energy above the mode's, which is infinite outside the support."""
        rise = self.blocks.energy(self.points(z)) - self.energy
        return np.where(np.isfinite(rise), rise, np.inf)

    def _series_inputs(self, corrections: int) -> tuple[Mapping[int, Any], bool]:
        if corrections not in self._inputs:
            self._inputs[corrections] = self.blocks.series_inputs(self.mode, self.basis, 2 * corrections + 2)
        return self._inputs[corrections]

    def derivatives(self, corrections: int) -> Mapping[int, Any]:
        h, is_whitened = self._series_inputs(corrections)
        return h if is_whitened else self.blocks.derivatives(self.mode, self.basis, 2 * corrections + 2)

    @cached_property
    def plain(self) -> Floats:
        """Each block's plain Laplace approximation, on the log scale."""
        log_jacobian = np.log(np.einsum("zii->zi", self.basis)).sum(axis=1)
        return log_standard(self.dimension) + log_jacobian - self.energy

    @cached_property
    def rounding(self) -> Floats:
        """Of the log integral. Badly centred parameters cancel, and so cost digits in every row."""
        resolution = np.vecdot(np.abs(np.linalg.inv(self.basis)), np.spacing(np.abs(self.mode))[:, None])
        return self.blocks.rounding(self.energy) + 4 * resolution.sum(axis=1)

    def corrections(self, series: Series, count: int) -> Floats:
        """Shape (count, B, ...), with any further axes in the coordinates z."""
        if (series, count) not in self._corrections:
            shape = (self.dimension,) * {Series.MEAN: 1, Series.COVARIANCE: 2}.get(series, 0)
            h, is_whitened = self._series_inputs(count) if count else ({}, True)
            terms = np.reshape(
                series.corrections(count, is_whitened=is_whitened, h=h), (count, self.count, *shape)
            )
            for _ in range(0 if is_whitened else len(shape)):
                terms = np.moveaxis(terms @ np.linalg.inv(self.basis[0]).T, -1, 2)
            self._corrections[series, count] = terms
        return self._corrections[series, count]

    @cached_property
    def turn(self) -> Floats:
        """Shape (B, d, d): orthonormal axes in z along which each density is as near a product as may be.

        Where it is one, as in a saturated regression, the Hessian is diagonal on those axes at every point.
        Other lines mix many skewed directions, and so look normal.
        """
        identity = np.tile(np.eye(self.dimension), (self.count, 1, 1))
        if self.dimension == 1:
            return identity
        z = np.random.default_rng(0).standard_normal((1, 1, self.dimension))
        try:
            hessian = self.blocks.slope(self.points(_PROBE * z / np.linalg.norm(z))[0], self.basis)[1]
        except TensorlapError:
            return identity
        return np.linalg.eigh(np.where(np.isfinite(hessian), hessian, identity))[1]

    def slices(self, directions: Floats) -> Slices:
        return Slices(self.blocks.energy, self.mode, directions, self.blocks.convex)

    @cached_property
    def axis_slices(self) -> Slices:
        return self.slices(axes_of(self.basis @ self.turn))

    def on_axes(self, count: int) -> dict[int, Floats]:
        """What that many corrections need on each of those lines."""
        if count not in self._along_axes:
            along = self.blocks.along(self.mode, self.axis_slices.directions, 2 * count + 2)
            self._along_axes[count] = on_lines(along)
        return self._along_axes[count]

    @cached_property
    def rays(self) -> Slices:
        """Lines in no special direction, each standing for the whole sphere."""
        z = np.random.default_rng(1).standard_normal((_RAYS, 1, self.dimension))
        directions = self.points(z / np.linalg.norm(z, axis=2, keepdims=True)) - self.mode
        return Slices(self.blocks.energy, self.mode, directions, convex=False, power=self.dimension - 1)

    def refuse_improper(self, *lines: Slices) -> None:
        for block in np.flatnonzero(np.vstack([each.improper for each in lines]).any(axis=0))[:1]:
            raise _improper(self.mode[block])

    @cached_property
    def rivals(self) -> list[Rival]:
        if self.blocks.convex or self.count > 1:
            return []
        mode, rivals = Mode(self.mode[0], self.basis[0]), []
        inverse: Floats = np.linalg.inv(mode.basis).astype(np.float64)

        def add(place: Mode, log_mass: float, is_mode: bool) -> None:
            centre, basis = inverse @ (place.point - mode.point), inverse @ place.basis
            rivals.append(Rival(centre, basis, float(log_mass - np.linalg.slogdet(mode.basis)[1]), is_mode))

        for other in other_modes(self.blocks, mode, self.blocks.starts(self.mode, self.basis)[:, 0]):
            height = (self.energy - self.blocks.energy(other.point[None])).item()
            add(other, height + np.linalg.slogdet(other.basis)[1], is_mode=True)
        if self.dimension == 1:  # The only line has seen any plateau.
            return rivals
        for plateau in plateaus(self.blocks, mode):
            if plateau.is_endless:
                raise _improper(mode.point)
            centre = inverse @ (plateau.place.point - mode.point)
            if all(np.linalg.norm(np.linalg.solve(each.basis, centre - each.centre)) > 2 for each in rivals):
                add(plateau.place, plateau.log_mass, is_mode=False)
        return rivals

    @cached_property
    def is_alone(self) -> bool:
        """Whether the other modes that were found are too light and too near to move the moments."""
        pull = sum(np.exp(rival.log_mass) * (1 + rival.centre @ rival.centre) for rival in self.rivals)
        return bool(pull < NEGLIGIBLE_SHIFT)


def _improper(mode: Floats) -> TensorlapError:
    return TensorlapError(
        f"the posterior is improper: it has a local mode at {shown(mode)}, but far from there the density "
        "does not fall fast enough to have an integral. Use a proper prior, or return -inf outside the range "
        "that you mean"
    )


def find_peak(blocks: Blocks, start: Floats, names: Sequence[str]) -> Peak:
    """Where the derivatives lose digits, it searches again with mended ones, which cost more."""
    careful = blocks.careful()
    try:
        peak = Peak.at(blocks, find_mode(blocks, start, names))
    except TensorlapError:
        if careful is not blocks:
            with suppress(TensorlapError):
                return Peak.at(careful, find_mode(careful, start, names))
        raise
    if careful is blocks or blocks.is_sound(peak.mode, peak.basis):
        return peak
    return Peak.at(careful, find_mode(careful, peak.mode, names))
