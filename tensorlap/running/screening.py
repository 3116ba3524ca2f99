"""The quick test that an array is finite and symmetric: one pass, and it only ever accepts.

The array is contracted with a probe that sums to zero over each set of entries that should be equal. The
probe is an outer product of random vectors, less a correction at each distinct entry, so a large one is
never formed. Whatever it doubts goes to the careful test in `symmetry.py`, whose units it shares.
"""

from collections.abc import Sequence
from functools import cached_property, lru_cache, reduce
from math import sqrt
from typing import Any

import numpy as np

from tensorlap.algebra.heads import Input
from tensorlap.planning.distinct import multisets, successors, unpacking
from tensorlap.planning.layouts import Argument, FactoredArgument
from tensorlap.planning.program import LARGE_PARAMETER
from tensorlap.running.binding import Binding
from tensorlap.running.sources import Array
from tensorlap.running.symmetry import TOLERANCE, is_finite, symmetric_sets

#: The quick test is this much stricter, as a probe may happen to be small at the wrong entry.
_MARGIN = 30
_LARGEST_TRUSTED = 100.0
_FEW = 100
#: A probe with up to this many entries is formed, and repays reading it for a stack of problems.
_FORMED = 2**16
#: The squares of scales that can be raised to any rank.
_LEAST, _MOST = 1e-24, 1e24


def _outer(vectors: Sequence[Array]) -> Array:
    return reduce(np.multiply.outer, vectors).reshape(-1)


class _Probe:
    def __init__(self, size: int, rank: int, dtype: np.dtype[Any]) -> None:
        random = np.random.default_rng(rank)
        vectors = random.uniform(0.7, 1.4, (rank, size)) * random.choice([-1, 1], (rank, size))
        vectors = vectors.astype(dtype).astype(float)
        # The sum of the outer product over each set is a coefficient of the product of the linear forms.
        sums: Array = np.ones(1)
        for degree, vector in enumerate(vectors):
            sums = np.bincount(successors(size, degree).reshape(-1), np.outer(sums, vector).reshape(-1))
        self._size, self._rank, self._half = size, rank, rank // 2
        self._left, self._right = _outer(vectors[: self._half]), _outer(vectors[self._half :]).astype(dtype)
        self._places, self._sums = np.ravel_multi_index(tuple(multisets(size, rank)), (size,) * rank), sums
        self.formed = None
        if size**rank <= _FORMED:
            formed = _outer(list(vectors))
            formed[self._places] -= sums
            self.formed = formed.astype(dtype)
        self._is_small = size**rank <= _FORMED // 8
        #: The gap of one flat array, in the units that it has.
        self.plain_gap = self.formed.dot if self.formed is not None and self._is_small else self.gap
        tolerance, rounding = TOLERANCE[dtype.itemsize], float(np.finfo(dtype).eps) * sqrt(size**rank)
        #: The largest gap to accept, for a diagonal of size 1.
        self.limit = min(max(tolerance / _MARGIN, rounding), tolerance)
        #: How far the parameters' scales may differ before the rounding of the largest passes that.
        self.spread = (self.limit / rounding) ** (1 / rank)

    def gap(self, flat: Array, scales: Array | None = None) -> Array:
        """The contraction along the last axis, with each parameter divided by its scale."""
        if self.formed is not None and (flat.ndim > 1 or self._is_small):
            assert scales is not None
            return flat @ (self.formed * _outer([1 / scales] * self._rank)).astype(flat.dtype)
        left, right, sums = self._left, self._right, self._sums
        if scales is not None:
            first, second = (_outer([1 / scales] * count) for count in (self._half, self._rank - self._half))
            rows, columns = self._split_places
            left, right, sums = (
                left * first,
                (right * second).astype(flat.dtype),
                sums * first[rows] * second[columns],
            )
        if flat.ndim == 1:
            return left.dot(flat.reshape(-1, len(right)).dot(right)) - sums.dot(flat.take(self._places))
        halves = flat.reshape(len(flat), len(left), len(right))
        return halves @ right @ left - flat.take(self._places, axis=-1) @ sums

    def has_twins(self, stack: Array) -> bool:
        """Entries that agree digit for digit do so in any units."""
        first = stack.take(self._twins, axis=-1)
        return is_finite(first) and bool(
            (np.abs(stack - first) <= np.abs(first) * TOLERANCE[stack.itemsize]).all()
        )

    @cached_property
    def _twins(self) -> Array:
        return self._places[unpacking(self._size, self._rank).reshape(-1)]

    @cached_property
    def _split_places(self) -> tuple[Array, Array]:
        return np.divmod(self._places, len(self._right))


_probe = lru_cache(maxsize=32)(_Probe)


class Screen:
    """All the quick tests for one problem, with as few calls to NumPy as can be."""

    def __init__(self, binding: Binding) -> None:
        dtype = np.dtype(binding.back_end)
        self._finite: list[int] = []
        self._positive: list[int] = []
        self._partly_symmetric: list[tuple[int, tuple[int, ...]]] = []
        #: For each array whose diagonal gives units, and its rank: the tensors that are judged in them.
        self._symmetric: dict[tuple[int, int], list[tuple[int, int, _Probe]]] = {}
        dense = {
            h: at for h, at in binding.layouts.items() if isinstance(h, Input) and isinstance(at, Argument)
        }
        hessians = {head.name: at.position for head, at in dense.items() if head.entry == head.rank == 2}
        for layout in binding.layouts.values():
            if isinstance(layout, FactoredArgument):
                self._finite += [part.position for part in layout if part.position not in self._finite]
        for head, (position, shape, _) in dense.items():
            if len(set(head.groups)) == head.rank or max(shape) == 1:
                self._finite.append(position)
                self._positive += [position] * (head is LARGE_PARAMETER)
            elif len(set(head.groups)) > 1:
                self._partly_symmetric.append((position, head.groups))
            else:
                has_units = head.entry == head.rank and head.name in hessians
                source = (hessians[head.name], 2) if has_units else (position, head.rank)
                self._symmetric.setdefault(source, []).append(
                    (position, head.rank, _probe(shape[0], head.rank, dtype))
                )

    def passes(self, arrays: Sequence[Array]) -> bool:
        for (source, order), tensors in self._symmetric.items():
            if order == 2:
                squares = arrays[source].diagonal().tolist()
            else:
                squares = (np.abs(np.einsum(arrays[source], [0] * order, [0])) ** (2 / order)).tolist()
            ordered = sorted(squares)
            if ordered[0] < 0.0:
                squares = [abs(square) for square in squares]
                ordered = sorted(squares)
            least, most = ordered[0], ordered[-1]
            if not _LEAST < least <= most < _MOST:
                return False
            first, spread, least = sqrt(squares[0]), sqrt(most / least), sqrt(least)
            for position, rank, probe in tensors:
                flat = arrays[position].ravel("K")
                if spread > probe.spread:
                    gap = abs(float(probe.gap(flat, np.sqrt(squares)))) / probe.limit
                else:
                    gap = abs(float(probe.plain_gap(flat))) / (probe.limit * least**rank)
                if not gap <= _LARGEST_TRUSTED:
                    return False
                if gap * first**rank > abs(flat.item(0)):  # Perhaps only the first entry is small.
                    diagonal = flat[:: (len(flat) - 1) // (len(squares) - 1)].tolist()
                    if gap > max(abs(each) / square ** (rank / 2) for each, square in zip(diagonal, squares)):
                        return False
        for position in self._finite:
            if not is_finite(arrays[position]):
                return False
        for position in self._positive:
            if not arrays[position] > 0:
                return False
        partly = self._partly_symmetric
        return not partly or all(surely_fine(arrays[at], groups, None) for at, groups in partly)


class Units:
    """The scale of each parameter in each problem, from squares with the parameters' axis last."""

    def __init__(self, squares: Array) -> None:
        self._shape = squares.shape
        #: With the parameters' axis first, and one axis over problems.
        self.scales = np.sqrt(np.abs(squares.reshape(-1, squares.shape[-1]).T, order="C"))

    @property
    def by_problem(self) -> Array:
        return self.scales.T.reshape(self._shape)

    @cached_property
    def typical(self) -> Array:
        return np.exp(np.log(self.scales[:, :: max(1, self.scales.shape[1] // 16)]).mean(axis=1))

    def allowance(self, corners: Array, rank: int, limit: float) -> Array:
        """That share of the size of each tensor whose first entry is given, in the typical units.

        A probe is shared, so a problem whose scales are below the typical ones must do better.
        """
        while len(self._powers) < rank:
            self._powers.append(self._powers[-1] * self._powers[0])
        least, over_first = self._powers[rank - 1]
        sizes = corners * over_first
        np.minimum(np.abs(sizes, out=sizes), _LARGEST_TRUSTED * least, out=sizes)
        return np.multiply(sizes, limit, out=sizes)

    @cached_property
    def _powers(self) -> list[Array]:
        least = (self.scales * (1 / self.typical)[:, None]).min(axis=0)
        return [np.array([least, least / self.scales[0]])]


def surely_fine(array: Array, groups: tuple[int, ...], units: Units | None) -> bool:
    """The quick test for any stack of arrays."""
    if array.dtype == object or not array.size:
        return False
    for axes in symmetric_sets(groups):
        rank, size = len(axes), array.shape[axes[0]]
        last = array if axes[0] == -rank else np.moveaxis(array, axes, range(-rank, 0))
        stack = last.reshape(-1, size**rank)
        diagonal = stack[:, :: sum(size**k for k in range(rank))]
        own = units or Units(np.abs(diagonal) ** (2 / rank))
        probe = _probe(size, rank, array.dtype)
        gaps = np.abs(probe.gap(stack, own.typical))
        corners = diagonal[:, 0]
        if len(stack) <= _FEW:  # The first entry may be 0, and any other on the diagonal would do.
            corners = np.abs(diagonal.T * (own.scales[0] / own.scales) ** rank).max(axis=0)
        are_fine = gaps <= own.allowance(corners, rank, probe.limit)
        if not are_fine.all() and not (are_fine.any() and probe.has_twins(stack[~are_fine])):
            return False
    return True
