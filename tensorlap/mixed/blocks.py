"""Splits the random effects into independent blocks, and does the linear algebra of each batch of them.

A batch has B blocks of n rows and d effects. Small blocks are padded to one shape, with rows that add
nothing and effects that no row has. A large block is a batch of its own, with a sparse design.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from tensorlap import limits
from tensorlap.errors import TensorlapError
from tensorlap.mixed.design import Design
from tensorlap.mixed.schur import Layout, Schur
from tensorlap.models.density import Indices
from tensorlap.models.regression import members
from tensorlap.running.sources import Array, Floats

#: Blocks of up to this many effects can be integrated by quadrature.
SMALL = 3
#: The operations of one dense block's first correction, past which a sparse plan pays for its making.
_DENSE_WORK = 2e8
#: A batch's fixed cost, as a number of entries of its design, and its most entries.
_OVERHEAD = 3000
_MOST_ENTRIES = 2**16


class Factor(Protocol):
    """Of the Hessians A' W A + I."""

    def solve(self, vectors: Floats) -> Floats:
        """For shape (B, d, m)."""

    def logdet(self) -> Floats: ...

    def covariances(self) -> Floats:
        """The inverse among the k effects of each real row, as shape (k, k, rows)."""


class _DenseFactor(NamedTuple):
    H: Floats
    batch: "DenseBatch"

    def solve(self, vectors: Floats) -> Floats:
        solved: Array = vectors / self.H if self.H.shape[1] == 1 else np.linalg.solve(self.H, vectors)
        return solved

    def logdet(self) -> Floats:
        return np.log(self.H[:, 0, 0]) if self.H.shape[1] == 1 else np.linalg.slogdet(self.H)[1]

    def covariances(self) -> Floats:
        inverse: Array = 1 / self.H if self.H.shape[1] == 1 else np.linalg.inv(self.H)
        return inverse.ravel()[self.batch.pairs]


class Batch(ABC):
    def __init__(self, rows: Indices, effects: Indices, design: Design) -> None:
        #: Shapes (B, n) and (B, d): places among all rows and all effects, or -1.
        self.rows, self.effects = rows, effects
        self.is_real = rows >= 0
        self.real_rows = rows[self.is_real]
        position = np.empty(design.counts.sum() + 1, np.intp)
        position[effects] = np.arange(effects.shape[1])
        #: For each entry of each real row, its column in the block.
        self._columns = position[design.places[self.real_rows]]
        #: The number of axes of a grid that integrates a block, if there is such a grid.
        self.axes: int | None = None

    @cached_property
    def _places(self) -> Indices:
        return np.nonzero(self.is_real)[0] * self.effects.shape[1] + self._columns.T

    def of_rows(self, effects: Floats) -> Floats:
        """From a value for each effect to shape (k, real rows)."""
        return effects.ravel()[self._places]

    def by_effect(self, entries: Floats) -> Floats:
        """Adds shape (k, real rows) up into (B, d)."""
        totals: Array = np.bincount(self._places.ravel(), entries.ravel(), self.effects.size)
        return totals.reshape(self.effects.shape)

    def padded(self, real: Floats) -> Floats:
        """From the real rows to shape (B, n)."""
        whole = np.zeros(self.rows.shape)
        whole[self.is_real] = real
        return whole

    @abstractmethod
    def matrix(self, entries: Floats) -> Any:
        """The design A, from the entries of all rows."""

    @abstractmethod
    def entries(self, matrix: Any) -> Floats:
        """The reverse, for the real rows."""

    @abstractmethod
    def times(self, A: Any, vectors: Floats) -> Floats:
        """From shape (B, d, m) to (B, n, m)."""

    @abstractmethod
    def transposed_times(self, A: Any, vectors: Floats) -> Floats:
        """From shape (B, n, m) to (B, d, m)."""

    @abstractmethod
    def factor(self, A: Any, weights: Floats) -> Factor:
        """Raises `LinAlgError` unless every Hessian is positive definite."""

    @abstractmethod
    def inputs(self, A: Any, w: list[Floats]) -> dict[str, Any]:
        """For the formulas of `shun_mccullagh`, from the rows' derivatives of order 0 and up."""


class DenseBatch(Batch):
    def __init__(self, rows: Indices, effects: Indices, design: Design) -> None:
        super().__init__(rows, effects, design)
        self._slots = np.flatnonzero(self.is_real)[:, None] * effects.shape[1] + self._columns
        self._identity = np.eye(effects.shape[1])
        self.axes = effects.shape[1] if effects.shape[1] <= SMALL else None
        #: If each block is one outer effect over inner ones that share no row: which is the outer, with
        #: shape (B, d), and which is each row's inner one, with shape (B, n, d).
        self.nesting: tuple[Array, Floats] | None = None
        if len(design.order) == 2 and effects.shape[1] > 2:
            is_outer = effects >= design.starts.max()
            if (is_outer.sum(axis=1) == 1).all():
                self.axes = 2
                self.nesting = is_outer, self.matrix(np.broadcast_to(design.starts == 0, design.Z.shape))

    @cached_property
    def pairs(self) -> Indices:
        """Shape (k, k, rows): where each two effects of a real row meet in the flattened Hessians."""
        return np.ascontiguousarray(self._places[:, None] * self.effects.shape[1] + self._columns.T)

    def matrix(self, entries: Array) -> Floats:
        A = np.zeros(self.rows.size * len(self._identity))
        A[self._slots] = entries[self.real_rows]
        return A.reshape(*self.rows.shape, -1)

    def entries(self, matrix: Floats) -> Floats:
        return matrix.ravel()[self._slots]

    def times(self, A: Floats, vectors: Floats) -> Floats:
        return A * vectors if A.shape[2] == 1 else A @ vectors

    def transposed_times(self, A: Floats, vectors: Floats) -> Floats:
        return A.mT @ vectors

    def hessian(self, A: Floats, weights: Floats) -> Floats:
        return A.mT @ (weights[..., None] * A) + self._identity

    def factor(self, A: Floats, weights: Floats) -> Factor:
        H = self.hessian(A, weights)
        if weights.min() < 0:
            np.linalg.cholesky(H)
        return _DenseFactor(H, self)

    def inputs(self, A: Floats, w: list[Floats]) -> dict[str, Any]:
        return {"X": A, "P": self._identity} | {f"w{k}": w[k] for k in range(2, len(w))}


class SparseBatch(Batch):
    def __init__(self, rows: Indices, effects: Indices, design: Design) -> None:
        super().__init__(rows, effects, design)
        self._order, self._layout = design.order, Layout(self._columns.T, design.owners)
        count, width = self._columns.shape
        columns = self._columns[:, self._order].ravel().astype(np.int32)
        self._pattern = columns, np.arange(count + 1, dtype=np.int32) * width
        self._identity = sparse.eye_array(effects.size, format="csr")

    def matrix(self, entries: Floats) -> Any:
        shape = self.rows.size, self.effects.size
        return sparse.csr_array((entries[self.real_rows][:, self._order].ravel(), *self._pattern), shape)

    def entries(self, matrix: Any) -> Floats:
        return matrix.tocsr().data.reshape(self._columns.shape)[:, np.argsort(self._order)]

    def times(self, A: Any, vectors: Floats) -> Floats:
        return (A @ vectors[0])[None]

    def transposed_times(self, A: Any, vectors: Floats) -> Floats:
        return (A.T @ vectors[0])[None]

    def factor(self, A: Any, weights: Floats) -> Factor:
        return Schur(self._layout, self.entries(A).T, weights[0])

    def inputs(self, A: Any, w: list[Floats]) -> dict[str, Any]:
        return {"X": A, "P": self._identity} | {f"w{k}": w[k][0] for k in range(2, len(w))}


def batches_of(design: Design, dense_up_to: int) -> list[Batch]:
    """Effects share a block if a chain of rows joins them."""
    places, total = design.places, design.counts.sum()
    links = np.repeat(places[:, 0], places.shape[1]), places.ravel()
    labels = connected_components(sparse.coo_array((np.ones(places.size), links), (total, total)), False)[1]
    row_labels = labels[places[:, 0]]
    heights, widths = np.bincount(row_labels), np.bincount(labels)
    if widths.max() > limits.JOINED_EFFECTS:
        raise TensorlapError(
            f"{widths.max():,} random effects are joined by crossed or nested groups, and the limit is "
            f"{limits.JOINED_EFFECTS:,}"
        )
    work = heights * 1.0 * widths * np.minimum(heights, widths**2)
    is_dense = (work <= _DENSE_WORK) | (widths <= max(dense_up_to, 3 * places.shape[1]))
    # A few small blocks among larger ones gain nothing from batches of their own.
    is_apart = (widths <= SMALL) & (2 * heights[widths <= SMALL].sum() >= len(places))
    kinds = np.where(is_dense, np.where(is_apart, widths, 0), -1)
    batches: list[Batch] = []
    for kind in np.unique(kinds):
        chosen = np.flatnonzero(kinds == kind)
        for alike in chosen[:, None] if kind < 0 else _alike(chosen, heights, widths):
            rows, effects = members(row_labels, heights, alike), members(labels, widths, alike)
            count = max(1, _MOST_ENTRIES // (rows.shape[1] * effects.shape[1]))
            for start in range(0, len(alike), count):
                part = slice(start, start + count)
                batches.append((SparseBatch if kind < 0 else DenseBatch)(rows[part], effects[part], design))
    return batches


def _alike(chosen: Indices, heights: Indices, widths: Indices) -> Iterator[Indices]:
    """Runs of blocks, largest first, in each of which padding wastes little."""
    chosen = chosen[np.argsort(-(heights * widths)[chosen], kind="stable")]
    while len(chosen):
        n, d = heights[chosen], widths[chosen]
        padded = np.maximum.accumulate(n) * np.maximum.accumulate(d) * np.arange(1, len(n) + 1)
        count = np.count_nonzero(np.logical_and.accumulate(padded <= 1.25 * np.cumsum(n * d) + _OVERHEAD))
        yield chosen[:count]
        chosen = chosen[count:]
