"""The distinct entries of a symmetric tensor: how many, where they stand, and what each stands for."""

from functools import lru_cache
from itertools import pairwise
from math import comb, factorial

import numpy as np
from numpy.typing import NDArray

from tensorlap.planning.tables import Integers, Table


def count(size: int, rank: int) -> int:
    return comb(size + rank - 1, rank)


@lru_cache(maxsize=16)
def multisets(size: int, rank: int) -> Integers:
    """Every sorted tuple of `rank` indices below `size`, one a column, in the order of memory."""
    table = np.zeros((0, 1), np.intp)
    last = np.zeros(1, np.intp)
    for _ in range(rank):
        counts = size - last
        last = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - size, counts)
        table = np.vstack([np.repeat(table, counts, axis=1), last])
    return table


def position_of(table: Integers, size: int) -> Integers:
    """Where each sorted column stands in `multisets`."""
    rank = len(table)
    position = np.full(table.shape[1:], comb(size + rank - 1, rank) - 1)
    for place, indices in enumerate(table):
        left = rank - place
        position -= np.array([comb(size - index + left - 2, left) for index in range(size)])[indices]
    return position


def unpacking(size: int, rank: int) -> Integers:
    """For each entry of a symmetric tensor, its place among the distinct ones."""
    places = np.zeros((), np.intp)
    for degree in range(rank):
        places = successors(size, degree)[places]
    return places


def successors(size: int, rank: int) -> Integers:
    """For each sorted tuple and each index, the place of the longer tuple that has that index too."""
    return unions(size, rank, 1)


def unions(size: int, first: int, second: int) -> Integers:
    """For each two sorted tuples of these lengths, the place of the one that has the indices of both."""
    return position_of(merged(size, first, second), size).reshape(count(size, first), -1)


def merged(size: int, first: int, second: int) -> Integers:
    left, right = multisets(size, first), multisets(size, second)
    return np.sort(
        np.vstack([np.repeat(left, right.shape[1], axis=1), np.tile(right, left.shape[1])]), axis=0
    )


def occurrences(table: Integers) -> NDArray[np.float64]:
    """How many entries each sorted column stands for."""
    repeats, run = np.ones(table.shape[1]), np.ones(table.shape[1])
    for earlier, later in pairwise(table):
        run = np.where(earlier == later, run + 1, 1)
        repeats *= run
    return factorial(len(table)) / repeats


def unpacking_table(size: int, rank: int) -> Table:
    return Table((size,) * rank, unpacking, (size, rank), "all entries, from the distinct ones")


def classes_of(places: Table, size: int, rank: int) -> Table:
    """For some entries of a symmetric tensor, their places among the distinct ones."""
    return Table(places.shape, _classes, (places, size, rank))


def _classes(places: Table, size: int, rank: int) -> Integers:
    return position_of(np.sort(np.unravel_index(places.values, (size,) * rank), axis=0), size)


def union_table(size: int, first: int, second: int) -> Table:
    return Table((count(size, first), count(size, second)), unions, (size, first, second))


def factor_table(size: int, rank: int, place: int) -> Table:
    """The index at one place of each sorted tuple."""
    return Table((count(size, rank),), _factor, (size, rank, place), "factors of the distinct products")


def _factor(size: int, rank: int, place: int) -> Integers:
    return multisets(size, rank)[place]
