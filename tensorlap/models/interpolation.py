"""Derivatives of orders 3 to 6 of a long program, from its exact Hessian at nearby points.

Nested differentiation doubles a program with each order, and compiling that can take hours. Along a line the
Hessian is a smooth curve, which a polynomial through Chebyshev points follows to about ten digits. The lines
along each axis, and each sum and difference of two, give every trace that two corrections need.
"""

from functools import cached_property
from math import factorial

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from tensorlap.models.arguments import shown
from tensorlap.models.autodiff import Derivatives, symmetric
from tensorlap.models.functions import JaxFunction, OutOfReach
from tensorlap.models.progress import steps
from tensorlap.running.sources import Array, Floats

NODES = np.sin(np.linspace(-np.pi / 2, np.pi / 2, 11))
_ORDERS = np.arange(5)
#: From values at the nodes: the derivatives at 0, and the last two Chebyshev coefficients.
_DERIVE = np.linalg.inv(polynomial.polyvander(NODES, 10))[:5] * [[factorial(k)] for k in _ORDERS]
_TAIL = np.linalg.inv(chebyshev.chebvander(NODES, 10))[-2:]
#: In standard deviations. The first that makes the tail small is taken, and else the best.
_RADII = (0.4, 0.15, 0.05, 0.015)
#: Limits on the tail over radius^4, to which the error in the sixth derivative is proportional.
_RESOLVED = 1e-7
_TOLERABLE = 1e-4
_PIECE = 2**9


class Interpolated(Derivatives):
    """The columns of the basis must be about a standard deviation long."""

    def traced(self, order: int, loops: int, metric: Floats) -> Floats:
        is_plain = not loops or np.abs(metric - np.eye(self.dimension)).max() < 1e-9
        if order == 2:
            tensor, done = self._on_axes[0, 0], 0
        elif order == 3:
            tensor, done = self._on_axes[:, 1], 0
        elif order == 4 and loops and np.abs(metric - np.diag(np.diagonal(metric))).max() < 1e-9:
            tensor, done = np.tensordot(np.diagonal(metric), self._on_axes[:, 2], 1), 1
        elif order == 4 or (order in (5, 6) and loops >= order - 4 and is_plain):
            tensor, done = self._mixed[order], order - 4
        elif order in (5, 6) and loops >= order - 4 and np.linalg.eigvalsh(metric)[0] > 0:
            return self._rewhitened(order, loops, np.linalg.cholesky(metric))
        else:
            return super().traced(order, loops, metric)
        tensor = symmetric(tensor)
        for _ in range(loops - done):
            tensor = np.tensordot(tensor, metric)
        return tensor

    def _rewhitened(self, order: int, loops: int, root: Array) -> Floats:
        """Traced in the basis in which the metric is the identity, and then carried back."""
        other = Interpolated(self._function, self._point, self._basis @ root, self._factor)
        tensor = other.traced(order, loops, np.eye(self.dimension))
        for _ in range(tensor.ndim):
            tensor = np.tensordot(tensor, np.linalg.inv(root), (0, 0))
        return tensor

    def _on_lines(self, directions: Floats) -> Floats:
        return self._factor * _curves(self._function, self._point, directions @ self._basis.T, self._basis)

    @cached_property
    def _on_axes(self) -> Floats:
        axes = np.eye(self.dimension)
        pieces = steps(_pieces(axes, self.dimension), "derivatives")
        return np.concatenate([self._on_lines(piece) for piece in pieces])

    @cached_property
    def _mixed(self) -> dict[int, Floats]:
        """By polarisation: the whole fourth derivative, the fifth traced once and the sixth twice."""
        d, own = self.dimension, self._on_axes
        axes = np.eye(d) / np.sqrt(2)
        fourth, fifth, sixth = np.empty((d,) * 4), own[:, 3].copy(), own[:, 4].sum(axis=0)
        fourth[range(d), range(d)] = own[:, 2]
        for pairs in steps(_pieces(np.transpose(np.triu_indices(d, 1)), d), "derivatives"):
            a, b = pairs.T
            plus, minus = np.split(self._on_lines(np.vstack([axes[a] + axes[b], axes[a] - axes[b]])), 2)
            fourth[a, b] = fourth[b, a] = (plus[:, 2] - minus[:, 2]) / 2
            np.add.at(fifth, a, (np.sqrt(2) * (plus[:, 3] + minus[:, 3]) - own[a, 3]) / 3)
            np.add.at(fifth, b, (np.sqrt(2) * (plus[:, 3] - minus[:, 3]) - own[b, 3]) / 3)
            sixth += (2 * (plus[:, 4] + minus[:, 4]) - own[a, 4] - own[b, 4]).sum(axis=0) / 3
        return {4: fourth, 5: fifth, 6: sixth}


def curvatures_along(function: JaxFunction, point: Floats, moves: Floats) -> Floats:
    """Shape (m, 5): the derivatives of orders 2 to 6 along each row of `moves`."""
    pieces = _pieces(moves, len(point), most=len(point))
    return np.concatenate([np.einsum("mkmm->mk", _curves(function, point, each, each.T)) for each in pieces])


def _pieces(rows: Array, d: int, most: int = _PIECE) -> list[Array]:
    """Few enough lines that their Hessians fit in the cache, and that progress can be shown."""
    size = max(1, min(most, _PIECE // d**2))
    return [rows[first : first + size] for first in range(0, len(rows), size)]


def _curves(function: JaxFunction, point: Floats, moves: Floats, basis: Floats) -> Floats:
    """Shape (m, 5, k, k): the Hessian in the basis, and its first four derivatives along each move."""
    k = basis.shape[1]
    curves, doubts = np.empty((len(moves), len(_ORDERS), k * k)), np.full(len(moves), np.inf)
    waiting = np.arange(len(moves))
    for source in dict.fromkeys([function, function.careful()]):
        before, is_noisy = np.full(len(moves), np.inf), np.zeros(len(moves), bool)
        for radius in _RADII:
            if not len(waiting):
                break
            curve, doubt = _fitted(source, point, moves[waiting], basis, radius)
            is_better = doubt < doubts[waiting]
            curves[waiting[is_better]], doubts[waiting[is_better]] = curve[is_better], doubt[is_better]
            is_noisy[waiting], before[waiting] = doubt > before[waiting], doubt
            waiting = waiting[~is_noisy[waiting] & (doubt >= _RESOLVED)]
        # Mended Hessians cost more, so they are for the lines on which shorter steps did worse.
        waiting = np.flatnonzero(is_noisy & (doubts > _TOLERABLE / 10))
    if not doubts.max() < _TOLERABLE:
        raise OutOfReach(
            f"the Hessian of `{function.name}` is not smooth enough near {shown(point)} to "
            "give higher derivatives. Look for a kink, or tighten the tolerance of a solver"
        )
    return curves.reshape(len(moves), -1, k, k)


def _fitted(
    function: JaxFunction, point: Floats, moves: Floats, basis: Floats, radius: float
) -> tuple[Floats, Floats]:
    """The curves from nodes within that radius, and each one's tail over radius^4."""
    points = (point + radius * NODES[:, None] * moves[:, None]).reshape(-1, len(point))
    hessians = function.curvatures(points, basis)[1].reshape(len(moves), len(NODES), -1)
    centre = hessians[:, len(NODES) // 2]
    changes = hessians - centre[:, None]
    curves = _DERIVE / radius ** _ORDERS[:, None] @ changes
    curves[:, 0] = centre
    return curves, np.fmin(np.abs(_TAIL @ changes).max(axis=(1, 2)) / radius**4, np.inf)
