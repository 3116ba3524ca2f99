"""Traces of a symmetric tensor, read from its distinct entries.

At d = 20 a sixth derivative has 64 million entries, and 177,100 different ones. Its trace against S
weights each of those by how often it occurs, times the average product of S over the pairings of its
indices. Those averages are Gaussian moments, and follow from Isserlis' recursion on the first index.
"""

from functools import lru_cache
from math import comb, factorial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorlap.algebra.multigraphs import pairings
from tensorlap.running.executor import Kernel
from tensorlap.running.sources import Array

Table = NDArray[np.intp]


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


def _occurrences(table: Table) -> Array:
    repeats, run = np.ones(table.shape[1]), np.ones(table.shape[1])
    for earlier, later in zip(table, table[1:]):  # noqa: RUF007
        run = np.where(earlier == later, run + 1, 1)
        repeats *= run
    return factorial(len(table)) / repeats


def _recursion(size: int, rank: int) -> tuple[Table, Table]:
    """For each partner of the first index: their entry of S, and the moment of the indices left."""
    table = multisets(size, rank)
    rests = [position_of(np.delete(table, (0, partner), axis=0), size) for partner in range(1, rank)]
    return table[0] * size + table[1:], np.array(rests)


def tracer(
    shape: tuple[int, ...], loops: int, tensor_batched: bool, metric_batched: bool, dtype: np.dtype[Any]
) -> Kernel:
    """The kernel. A batched tensor has its batch axis first, and a batched metric or result has it last."""
    size, kept_rank = shape[0], len(shape) - 2 * loops
    kept, traced = multisets(size, kept_rank), multisets(size, 2 * loops)
    both = [
        np.broadcast_to(t, (len(t), kept.shape[1], traced.shape[1]))
        for t in (kept[:, :, None], traced[:, None])
    ]
    offsets = np.ravel_multi_index(tuple(np.sort(np.concatenate(both), axis=0)), shape)
    first_pairs = _recursion(size, 2)[0][0]
    levels = [_recursion(size, 2 * level) for level in range(2, loops + 1)]
    weights = (_occurrences(traced) / pairings(2 * loops)).astype(dtype).reshape(-1, *[1] * metric_batched)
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
            moments = np.einsum("p...,p...->...", flat.take(pairs, axis=0), moments.take(rests, axis=0))
        moments *= weights
        if tensor_batched or metric_batched:
            return np.einsum(equation, entries(tensor), moments, order="C").take(unpack, axis=0)
        return (entries(tensor) @ moments).take(unpack)

    return run
