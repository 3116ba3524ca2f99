"""Adaptive Gauss-Hermite quadrature, with the exact derivatives of the rule itself.

The nodes are u + S z, where u is the mode, S is triangular, and S S' is the inverse of the Hessian. The
grid is fixed in z, so the value is smooth in the parameters, as that of a rule that refines itself is not.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import roots_hermitenorm

from tensorlap.mixed.blocks import DenseBatch
from tensorlap.mixed.mode import Mode, Partials
from tensorlap.running.sources import Array, Floats

#: Ever finer rules, by their nodes on each axis.
NODES = (5, 7, 10, 14, 20, 28, 40, 56, 80, 112, 160, 224)
#: This many predictors are taken at a time, and stay in the cache.
_PIECE = 2**14


@cache
def hermite_grid(count: int, d: int) -> tuple[Floats, Floats]:
    """Nodes z, and the logs of weights for integrating against dz / (2 pi)^(d/2)."""
    z, weights = roots_hermitenorm(count)
    logs = np.log(weights / weights.sum()) + z**2 / 2
    choices = np.indices((count,) * d).reshape(d, -1).T
    return z[choices], logs[choices].sum(axis=1)


class _Sums(NamedTuple):
    """Over the nodes, each weighted by its mass over Laplace's value. The first axis is the block's."""

    total: Floats
    #: Of z, as a column, and of z z'.
    first: Floats
    second: Floats
    #: Of each row's slope w1 times (1, z), and of the energy's slope in the log of the size.
    slopes: Floats
    by_size: Floats

    @classmethod
    def zeros(cls, count: int, n: int, d: int) -> "_Sums":
        return cls(*(np.zeros((count, *shape)) for shape in [(), (d, 1), (d, d), (n, d + 1), ()]))


@dataclass(frozen=True)
class Quadrature:
    nodes: int
    order = 3

    def values(self, mode: Mode) -> Floats:
        return mode.plain + np.log(self._sums(mode, 0)[1].total)

    def partials(self, mode: Mode) -> Partials:
        A, w = mode.A, mode.derivatives(3)
        S, sums = self._sums(mode, 1)
        mean, second, slopes = (each / sums.total[:, None, None] for each in sums[1:4])
        # The nodes move with the Hessian, through its Cholesky factor. An exact rule would not notice.
        by_S = -(A.mT @ slopes[..., 1:] + mode.u @ mean.mT + S @ second)
        upper = np.triu(S.mT @ by_S + np.eye(S.shape[1])) * (1 - np.eye(S.shape[1]) / 2)
        pulled = A @ (-S @ (upper + upper.mT) @ S.mT / 2)
        by_w2 = np.vecdot(pulled, A)
        by_size = 0.0
        if mode.size is not None:
            by_size = (by_w2 * mode.by_log_size(mode.eta, w)[2]).sum() - (sums.by_size / sums.total).sum()
        by_A = mode.batch.entries(2 * w[2][..., None] * pulled - slopes[..., 1:] @ S.mT)
        by_eta = by_w2 * w[3] - slopes[..., 0]
        return Partials(mode.plain + np.log(sums.total), by_eta, -mode.u - S @ mean, by_A, by_size)

    def _sums(self, mode: Mode, highest: int) -> tuple[Floats, _Sums]:
        """S and the sums, of which only the total is found if the highest derivative is 0."""
        assert isinstance(mode.batch, DenseBatch)
        H = mode.batch.hessian(mode.A, mode.w[2])
        S = H**-0.5 if H.shape[1] == 1 else np.linalg.inv(np.linalg.cholesky(H)).mT
        if mode.batch.nesting:
            return S, _nested(mode, S, self.nodes, highest, *mode.batch.nesting)
        return S, _whole(mode, S, self.nodes, highest)


def _whole(mode: Mode, S: Floats, nodes: int, highest: int) -> _Sums:
    (count, n), d = mode.eta.shape, S.shape[1]
    z, logs = hermite_grid(nodes, d)
    powers = np.column_stack([np.ones(len(z)), z])
    lines = np.vstack([mode.eta.ravel(), (mode.A @ S).reshape(-1, d).T])
    squares = (z[:, :, None] * z[:, None]).reshape(len(z), -1)
    pull, stiffness = (S.mT @ mode.u)[..., 0].T, (S.mT @ S).reshape(count, -1).T
    sums, ones, at_mode = _Sums.zeros(count, n, d), np.ones(n), mode.w[0].sum(axis=1)
    step = max(1, _PIECE // (count * n))
    for part in (slice(start, start + step) for start in range(0, len(z), step)):
        eta = (powers[part] @ lines).reshape(-1, count, n)
        w = mode.likelihood.energies(eta, highest)
        rise = w[0] @ ones - at_mode + z[part] @ pull + squares[part] @ stiffness / 2
        # Far nodes overflow, and have no mass.
        mass = np.fmax(np.exp(logs[part, None] - rise), 0)
        sums.total[:] += mass.sum(axis=0)
        if not highest:
            continue
        weighted = mass[..., None] * w[1]
        weighted[mass == 0] = 0
        sums.first[..., 0] += mass.T @ z[part]
        sums.second[:] += (mass.T @ squares[part]).reshape(S.shape)
        sums.slopes[:] += (weighted.reshape(len(eta), -1).T @ powers[part]).reshape(count, n, -1)
        if mode.size is not None:
            sums.by_size[:] += (mass * (mode.by_log_size(eta, w)[0] @ ones)).sum(axis=0)
    return sums


def _nested(mode: Mode, S: Floats, nodes: int, highest: int, is_outer: Array, inner: Floats) -> _Sums:
    """The same grid, whose sum is a product over the inner effects at each node of the outer one.

    S is diagonal but for the outer effect's column, so sums that join two inner effects are never used.
    """
    grid, logs = hermite_grid(nodes, 1)
    z, outer, u = grid[:, 0], is_outer[..., None] * 1.0, mode.u
    lines, own, shared = mode.A @ S, np.diagonal(S, 0, 1, 2)[..., None] * (1 - outer), S @ outer
    # Shapes (nodes, B, n) and (B, d, nodes).
    spread, moves = mode.eta + z[:, None, None] * np.vecdot(lines, inner), own * z
    sums, shift = _Sums.zeros(*inner.shape), (lines @ outer)[..., 0]
    for node, log_weight in zip(z, logs):
        eta, move = spread + node * shift, moves + node * shared
        w = mode.likelihood.energies(eta, highest)
        rise = inner.mT @ np.fmin(w[0] - mode.w[0], 1e100).transpose(1, 2, 0) + move * (u + move / 2)
        # The outer effect's place holds its prior at every node, and so takes weights that add up to 1.
        terms = np.where(is_outer[..., None], -np.log(nodes), logs) - rise
        top = terms.max(axis=2, keepdims=True)
        shares = np.exp(terms - top)
        totals = shares.sum(axis=2, keepdims=True)
        mass = np.exp(log_weight + (top + np.log(totals)).sum(axis=1, keepdims=True))
        sums.total[:] += mass[:, 0, 0]
        if not highest:
            continue
        shares *= mass / totals
        first = shares @ grid + node * mass * outer
        sums.first[:] += first
        sums.second[:] += node * (first * outer.mT + outer * (first * (1 - outer)).mT)
        sums.second[:] += shares @ grid**2 * (1 - outer) * np.eye(S.shape[1])
        by_row = inner @ shares
        weighted = np.where(by_row > 0, by_row * w[1].transpose(1, 2, 0), 0)
        slopes = weighted.sum(axis=2, keepdims=True)
        sums.slopes[:] += np.concatenate([slopes, weighted @ grid * inner + node * slopes * outer.mT], axis=2)
        if mode.size is not None:
            sums.by_size[:] += (by_row * mode.by_log_size(eta, w)[0].transpose(1, 2, 0)).sum(axis=(1, 2))
    return sums
