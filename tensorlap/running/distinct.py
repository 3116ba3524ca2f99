"""Traces and products of symmetric tensors, from their distinct entries.

At d = 20 a sixth derivative has 64 million entries, and 177,100 different ones. Its trace against S
weights each of those by how often it occurs, times the average product of S over the pairings of its
indices. Those averages are Gaussian moments, and follow from Isserlis' recursion on the first index.
"""

from functools import lru_cache
from itertools import pairwise
from math import comb, factorial, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorlap.algebra.multigraphs import pairings
from tensorlap.planning.steps import Step
from tensorlap.running.script import Kernel
from tensorlap.running.sources import Array

Table = NDArray[np.intp]

#: Moving an entry costs this share of a product, and the saving must leave this share of the work.
_MOVE = 0.35
_WORTHWHILE = 0.8


@lru_cache(maxsize=16)
def multisets(size: int, rank: int) -> Table:
    """Every sorted tuple of `rank` indices below `size`, one a column, in the order of memory."""
    table = np.zeros((0, 1), np.intp)
    last = np.zeros(1, np.intp)
    for _ in range(rank):
        counts = size - last
        last = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - size, counts)
        table = np.vstack([np.repeat(table, counts, axis=1), last])
    return table


def position_of(table: Table, size: int) -> Table:
    """Where each sorted column stands in `multisets`."""
    rank = len(table)
    position = np.full(table.shape[1:], comb(size + rank - 1, rank) - 1)
    for place, indices in enumerate(table):
        left = rank - place
        position -= np.array([comb(size - index + left - 2, left) for index in range(size)])[indices]
    return position


def unpacking(size: int, rank: int) -> Table:
    """For each entry of a symmetric tensor, its place among the distinct ones."""
    return position_of(np.sort(np.indices((size,) * rank), axis=0), size)


def occurrences(table: Table) -> Array:
    """How many entries each sorted column stands for."""
    repeats, run = np.ones(table.shape[1]), np.ones(table.shape[1])
    for earlier, later in pairwise(table):
        run = np.where(earlier == later, run + 1, 1)
        repeats *= run
    return factorial(len(table)) / repeats


def _recursion(size: int, rank: int) -> tuple[Table, Table]:
    """For each partner of the first index: their entry of S, and the moment of the indices left."""
    table = multisets(size, rank)
    rests = [position_of(np.delete(table, (0, partner), axis=0), size) for partner in range(1, rank)]
    return table[0] * size + table[1:], np.array(rests)


def tracer(step: Step, dtype: np.dtype[Any]) -> Kernel:
    """A batched tensor has its batch axis first, and a batched metric or result has it last."""
    shape, loops, kept_rank = step.operands[0].shape, step.detail, step.rank
    size = shape[0]
    tensor_batched, metric_batched = (operand.batched for operand in step.operands)
    kept, traced = multisets(size, kept_rank), multisets(size, 2 * loops)
    both = [
        np.broadcast_to(t, (len(t), kept.shape[1], traced.shape[1]))
        for t in (kept[:, :, None], traced[:, None])
    ]
    offsets = np.ravel_multi_index(tuple(np.sort(np.concatenate(both), axis=0)), shape)
    first_pairs = _recursion(size, 2)[0][0]
    levels = [_recursion(size, 2 * level) for level in range(2, loops + 1)]
    weights = (occurrences(traced) / pairings(2 * loops)).astype(dtype).reshape(-1, *[1] * metric_batched)
    unpack = unpacking(size, kept_rank)
    equation = f"kt{'Z' * tensor_batched},t{'Z' * metric_batched}->kZ"

    def entries(tensor: Array) -> Array:
        if not tensor.flags.c_contiguous:
            places = np.unravel_index(offsets, shape)
            return np.moveaxis(tensor, 0, -1)[places] if tensor_batched else tensor[places]
        return tensor.reshape(len(tensor), -1).T[offsets] if tensor_batched else tensor.take(offsets)

    def run(tensor: Array, metric: Array) -> Array:
        flat = metric.reshape(size * size, *metric.shape[2:])
        moments = flat.take(first_pairs, axis=0)
        for pairs, rests in levels:
            products = flat.take(pairs, axis=0)
            products *= moments.take(rests, axis=0)
            moments = np.add.reduce(products)
        moments *= weights
        if tensor_batched or metric_batched:
            return np.einsum(equation, entries(tensor), moments).take(unpack, axis=0)
        return entries(tensor).dot(moments).take(unpack)

    return run


def monomials(step: Step) -> Kernel:
    rows_first = step.subscripts[0][0] == 1
    first, *others = multisets(step.extents[2], step.detail)

    def run(matrix: Array) -> Array:
        columns = np.ascontiguousarray(matrix.T if rows_first else matrix)
        products = columns.take(first, axis=0)
        for indices in others:
            products *= columns.take(indices, axis=0)
        return products

    return run


def unpacker(step: Step) -> Kernel:
    size = step.shape[0]
    left, right = (unpacking(size, degree) for degree in step.detail)
    return lambda packed: packed.take(left, axis=0).take(right, axis=-1)


class _Block:
    """Some labels of a product, of which only one of each set of symmetric entries is visited."""

    def __init__(self, labels: list[int], step: Step) -> None:
        seats = [dict(zip(held, operand.groups)) for held, operand in zip(step.subscripts, step.operands)]
        sets: dict[tuple[int | None, ...], list[int]] = {}
        for label in labels:
            sets.setdefault(tuple(seat.get(label) for seat in seats), []).append(label)
        self._sets = list(sets.values())
        self._tables = [multisets(step.extents[same[0]], len(same)) for same in self._sets]
        self._counts = [table.shape[1] for table in self._tables]
        self.count = prod(self._counts)

    def indices(self) -> dict[int, Table]:
        """The value of each label at each entry that is visited."""
        return {
            label: values
            for same, table, chosen in zip(self._sets, self._tables, self._choices())
            for label, values in zip(same, table[:, chosen])
        }

    def occurrences(self) -> Array:
        each = [occurrences(table)[chosen] for table, chosen in zip(self._tables, self._choices())]
        return np.prod(each, axis=0)

    def places(self, indices: Table, step: Step) -> Table:
        """For any values of the labels, the visited entry that equals that one."""
        place = np.zeros(indices.shape[1:], np.intp)
        for same, count in zip(self._sets, self._counts):
            place = place * count + position_of(np.sort(indices[same], axis=0), step.extents[same[0]])
        return place

    def _choices(self) -> Table:
        return np.indices(self._counts).reshape(len(self._counts), self.count)


def multiplier(step: Step, dtype: np.dtype[Any]) -> Kernel | None:
    """A product of two batched arrays over their distinct entries, or None if that would not pay."""
    held = [set(labels) for labels in step.subscripts]
    if (
        len(held) != 2
        or not all(a.batched for a in step.operands)
        or min(held[0] & held[1], default=0) < step.rank
    ):
        return None
    left, right, summed = (
        _Block(sorted(labels), step) for labels in (held[0] - held[1], held[1] - held[0], held[0] & held[1])
    )
    moved = (left.count + right.count) * summed.count + step.size
    if left.count * right.count * summed.count + moved * _MOVE > prod(step.extents.values()) * _WORTHWHILE:
        return None
    offsets = []
    for block, labels, operand in zip((left, right), step.subscripts, step.operands):
        values = {**{label: column[:, None] for label, column in block.indices().items()}, **summed.indices()}
        places = np.ravel_multi_index(tuple(values[label] for label in labels), operand.shape)
        offsets.append(np.broadcast_to(places, (block.count, summed.count)).copy())
    weights = summed.occurrences().astype(dtype)[:, None]
    weighted = int(right.count < left.count) if (weights != 1).any() else None
    entries = np.indices(step.shape)
    unpack = left.places(entries, step) * right.count + right.places(entries, step)

    def run(*arrays: Array) -> Array:
        problems = arrays[0].shape[-1]
        parts = [array.reshape(-1, problems).take(at, axis=0) for array, at in zip(arrays, offsets)]
        if weighted is not None:
            parts[weighted] *= weights
        return np.einsum("asZ,bsZ->abZ", *parts).reshape(-1, problems).take(unpack, axis=0)

    return run
