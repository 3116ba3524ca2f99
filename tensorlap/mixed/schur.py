"""Factors the Hessian of one large block, by eliminating its largest group first.

No row has two levels of one group, so that group's part of the Hessian is block diagonal. Only the Schur
complement on the rest is dense, and the border between them has an entry only where two levels meet.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve, cholesky, lapack

from tensorlap.models.density import Indices
from tensorlap.running.sources import Floats

#: Past this share of its entries, the border is quicker as a dense matrix.
_CROWDED = 0.06


class Layout:
    """From `columns`, the effects of each row as shape (k, n), and the group that owns each of the k."""

    def __init__(self, columns: Indices, owners: Indices) -> None:
        counts = np.bincount(owners, [np.count_nonzero(np.bincount(column)) for column in columns])
        self.lead, self.others = (
            np.flatnonzero(test(owners, counts.argmax())) for test in (np.equal, np.not_equal)
        )
        _, rows, self.level = np.unique(columns[self.lead[0]], return_index=True, return_inverse=True)
        #: The effects of the leading group, as shape (levels, q), and the rest.
        self.first = columns[self.lead][:, rows].T
        self.rest, self.place = np.unique(columns[self.others], return_inverse=True)
        #: A cell is a level of the leading group with one of the rest that it meets.
        cells, self.cell = np.unique(self.level * len(self.rest) + self.place, return_inverse=True)
        self.cell_level, self.cell_place = np.divmod(cells, len(self.rest))
        self.corner = self.place[:, None] * len(self.rest) + self.place
        lengths = np.tile(np.bincount(self.cell_level), len(self.lead))
        self._pattern = np.tile(self.cell_place, len(self.lead)), np.append(0, np.cumsum(lengths))

    def border(self, values: Floats) -> Any:
        """From shape (q, cells) to a matrix with a row for each of the q and each level."""
        matrix = sparse.csr_array((values.ravel(), *self._pattern), (self.first.size, len(self.rest)))
        return matrix.toarray() if values.size > _CROWDED * self.first.size * len(self.rest) else matrix


def _added(places: Indices, values: Floats, count: int) -> Floats:
    """Adds up the last axes of `values`, which have the shape of `places`."""
    totals = [np.bincount(places.ravel(), each, count) for each in values.reshape(-1, places.size)]
    return np.reshape(totals, (*values.shape[: -places.ndim], count))


class Schur:
    """Of A' W A + I, from A's entries as shape (k, n). It must be positive definite."""

    def __init__(self, layout: Layout, entries: Floats, weights: Floats) -> None:
        self._layout = layout
        lead, others, size = entries[layout.lead], entries[layout.others], len(layout.rest)
        weighted = (weights * lead)[:, None]
        blocks = _added(layout.level, weighted * lead, len(layout.first)).T + np.eye(len(lead))
        #: Shape (levels, q, q). It whitens the leading effects.
        self._root = blocks**-0.5 if len(lead) == 1 else np.linalg.inv(np.linalg.cholesky(blocks))
        if not np.isfinite(self._root).all():
            raise np.linalg.LinAlgError
        cells = _added(layout.cell, weighted * others, len(layout.cell_level))
        self._cells = np.einsum("cij,jc->ic", self._root[layout.cell_level], cells)
        self._border = layout.border(self._cells)
        complement = _added(layout.corner, (weights * others)[:, None] * others, size**2).reshape(size, size)
        square = self._border.T @ self._border
        complement -= square.toarray(order="C") if sparse.issparse(square) else square
        complement[np.diag_indices(size)] += 1
        self._cholesky = cholesky(complement.T, lower=True, overwrite_a=True, check_finite=False)

    def logdet(self) -> Floats:
        pivots = np.log(np.diag(self._cholesky)).sum() - np.log(np.diagonal(self._root, 0, 1, 2)).sum()
        return np.array([2 * pivots])

    def solve(self, vectors: Floats) -> Floats:
        first, rest, result = self._layout.first, self._layout.rest, np.empty_like(vectors[0])
        white = (self._root @ vectors[0, first]).swapaxes(0, 1)
        reduced = vectors[0, rest] - self._border.T @ white.reshape(first.size, -1)
        result[rest] = cho_solve((self._cholesky, True), reduced, check_finite=False)
        white = white - (self._border @ result[rest]).reshape(white.shape)
        result[first] = self._root.mT @ white.swapaxes(0, 1)
        return result[None]

    def covariances(self) -> Floats:
        layout, root = self._layout, self._root
        lead, others, (levels, q) = layout.lead, layout.others, layout.first.shape
        lower = lapack.dpotri(self._cholesky, lower=True)[0]
        inverse = np.add(lower, lower.T, order="C")
        inverse[np.diag_indices(len(inverse))] /= 2
        pulled = (self._border @ inverse).reshape(q, levels, -1)[:, layout.cell_level, layout.cell_place]
        white = _added(layout.cell_level, pulled[:, None] * self._cells, levels).T + np.eye(q)
        between = -np.einsum("cji,jc->ic", root[layout.cell_level], pulled)[:, layout.cell]
        result = np.empty((q + len(others), q + len(others), len(layout.level)))
        result[np.ix_(lead, lead)] = (root.mT @ white @ root).T[..., layout.level]
        result[np.ix_(lead, others)], result[np.ix_(others, lead)] = between, between.swapaxes(0, 1)
        result[np.ix_(others, others)] = inverse.ravel()[layout.corner]
        return result
