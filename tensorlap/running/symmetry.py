"""Checks that an array is finite and has its declared symmetry, in about two passes over it.

A quick test contracts the array with fixed probes that give zero for a symmetric one. It only ever
accepts. Whatever it doubts goes to the careful test, which compares entries and can name one.

Entries are compared in units in which every parameter has the same scale, so that a change of units
changes no verdict. The scales come from a Hessian or a second cumulant, or else the array's own diagonal.
"""

from functools import lru_cache
from itertools import pairwise
from math import isfinite, prod
from typing import NamedTuple

import numpy as np

from tensorlap.running.distinct import unpacking
from tensorlap.running.sources import Array

#: Relative asymmetry that rounding may explain, by the bytes in a float.
_TOLERANCE = {4: 1e-3, 8: 1e-8}
#: The quick test is this much stricter, as a probe may happen to be small at the wrong entry.
_MARGIN = 30
_ROUNDINGS = 64
_LARGEST_TRUSTED = 100
_SMALL = 2**14
_BLOCK = 2**20


class Asymmetry(NamedTuple):
    """Two entries that should be equal."""

    first: tuple[int, ...]
    second: tuple[int, ...]


def first_nonfinite(array: Array) -> tuple[int, ...] | None:
    if array.dtype == object:
        bad = np.array([isinstance(x, float) and not np.isfinite(x) for x in array.flat]).reshape(array.shape)
    else:
        flat = array.reshape(-1) if array.flags.c_contiguous else None
        if isfinite(array.sum() if flat is None else flat.dot(flat)):
            return None
        bad = ~np.isfinite(array)
    return first_true(bad)


def first_true(mask: Array) -> tuple[int, ...] | None:
    return tuple(map(int, np.unravel_index(np.argmax(mask), np.shape(mask)))) if np.any(mask) else None


def symmetric_sets(groups: tuple[int, ...]) -> list[list[int]]:
    """The sets of two or more interchangeable axes, counted from the end as batch axes come first."""
    sets = [[axis - len(groups) for axis, g in enumerate(groups) if g == group] for group in set(groups)]
    return [axes for axes in sets if len(axes) > 1]


def _diagonal(array: Array, rank: int) -> Array:
    return np.abs(np.einsum(array, [..., *[0] * rank], [..., 0]))


def matches_its_twins(array: Array, groups: tuple[int, ...]) -> bool:
    """The quickest test for a small array: entries that agree digit for digit do so in any units."""
    if array.dtype == object or not 0 < array.size <= _SMALL or len(set(groups)) > 1:
        return False
    twins = _twins(array.shape[-1], len(groups))
    flat = array.reshape(-1, len(twins))
    first = flat.take(twins, axis=1)
    return bool((np.abs(flat - first) <= np.abs(first) * _TOLERANCE[array.itemsize]).all())


def surely_fine(array: Array, groups: tuple[int, ...], units: Array | None) -> bool:
    """The quick test, for finiteness as well as symmetry. `units` has a scale for each parameter."""
    if array.dtype == object or not array.size:
        return False
    for axes in symmetric_sets(groups):
        rank = len(axes)
        moved = np.moveaxis(array, axes, range(-rank, 0))
        if not moved.flags.c_contiguous and moved.ndim == rank and moved.flags.f_contiguous:
            moved = moved.T
        stack = moved.reshape(-1, *moved.shape[-rank:])
        diagonal = _diagonal(stack, rank).T.copy()
        scales = diagonal ** (1 / rank) if units is None else units.reshape(len(stack), -1).T.copy()
        if stack[0].size <= _SMALL:
            # The probe is shared, so a problem whose units differ from the typical ones must do better.
            typical = np.exp(np.log(scales[:, :: max(1, len(stack) // 16)]).mean(axis=1))
            gaps = np.abs(stack.reshape(len(stack), -1) @ _null_probe(typical, rank).astype(array.dtype))
            gaps /= (scales / typical[:, None]).min(axis=0) ** rank
        else:
            gaps = np.array([_reduced_gap(tensor, own) for tensor, own in zip(stack, scales.T)])
        size = np.minimum((diagonal / scales**rank).max(axis=0), _LARGEST_TRUSTED)
        doubtful = ~(gaps <= size * (_TOLERANCE[array.itemsize] / _MARGIN))
        if doubtful.all() or (doubtful.any() and not _all_fine(stack[doubtful], scales.T[doubtful])):
            return False
    return True


def _all_fine(stack: Array, scales: Array) -> bool:
    axes = list(range(1 - stack.ndim, 0))
    return first_nonfinite(stack) is None and _compare(stack, axes, stack.ndim - 1, scales, 0) is None


@lru_cache(maxsize=64)
def _twins(size: int, rank: int) -> Array:
    """For each entry, the first one that symmetry makes equal to it."""
    classes = unpacking(size, rank).reshape(-1)
    return np.unique(classes, return_index=True)[1][classes]


@lru_cache(maxsize=64)
def _probe(size: int, rank: int) -> Array:
    """Numbers that sum to zero over each set of entries that symmetry makes equal."""
    classes = unpacking(size, rank).reshape(-1)
    values = np.random.default_rng(0).uniform(-2, 2, classes.size)
    return values - (np.bincount(classes, values) / np.bincount(classes))[classes]


def _null_probe(scales: Array, rank: int) -> Array:
    units = scales
    for _ in range(rank - 1):
        units = np.multiply.outer(units, scales)
    return _probe(len(scales), rank) / units.reshape(-1)


def _reduced_gap(tensor: Array, scales: Array) -> float:
    """Contracts the last axes with a probe, and the first axes too. Both must give one symmetric array."""
    size, rank = len(scales), tensor.ndim
    if tensor.size <= _SMALL or rank == 1:
        return float(abs(tensor.reshape(-1) @ _null_probe(scales, rank))) if rank > 1 else 0.0
    # Symmetry of the two overlapping ends gives that of the whole, so fewer than half may be contracted.
    count = max(1, (rank - 1) // 2)
    vectors = np.random.default_rng(rank).uniform(1, 2, (count, size)) / scales / size**0.5
    probe = vectors[0]
    for vector in vectors[1:]:
        probe = np.multiply.outer(probe, vector)
    probe = probe.reshape(-1).astype(tensor.dtype)
    from_last = (tensor.reshape(-1, probe.size) @ probe).reshape((size,) * (rank - count))
    difference = from_last - (probe @ tensor.reshape(probe.size, -1)).reshape(from_last.shape)
    for axis in range(difference.ndim):
        difference /= scales.reshape(-1, *[1] * axis)
    return float(np.maximum(np.abs(difference).max(), _reduced_gap(from_last, scales))) * size ** (count / 2)


def find_asymmetry(array: Array, groups: tuple[int, ...], units: Array | None) -> Asymmetry | None:
    """The careful test, for an array that is finite."""
    for axes in symmetric_sets(groups) if array.size else ():
        if array.dtype == object:
            found = _compare_exactly(array, axes)
        elif units is not None:
            # In a Hessian's units, a tensor this small is rounding noise around an exact zero.
            found = _compare(array, axes, len(groups), units, 100 * np.finfo(array.dtype).eps * units.all())
        else:
            diagonal = _diagonal(np.moveaxis(array, axes, range(-len(axes), 0)), len(axes))
            others = tuple(range(array.ndim - len(groups), array.ndim - len(axes)))
            found = _compare(array, axes, len(groups), diagonal.max(axis=others) ** (1 / len(axes)), 0)
        if found:
            return found
    return None


def _swapped(entry: tuple[int, ...], p: int, q: int) -> Asymmetry:
    other = list(entry)
    other[p], other[q] = other[q], other[p]
    return Asymmetry(entry, tuple(other))


def _compare_exactly(array: Array, axes: list[int]) -> Asymmetry | None:
    for p, q in pairwise(axes):
        if entry := first_true(array != array.swapaxes(p, q)):
            return _swapped(entry, p, q)
    return None


def _compare(array: Array, axes: list[int], rank: int, scales: Array, noise: float) -> Asymmetry | None:
    batch = array.shape[: array.ndim - rank]
    scales = np.broadcast_to(scales, (*batch, array.shape[axes[0]]))
    scaled = _in_units(array, axes, rank, np.where(scales > 0, scales, 1))
    index_axes = tuple(range(-rank, 0))
    # Where the diagonal is zero, the largest entries along each index stand in for it.
    for _ in range(0 if scales.all() else 4 * len(axes)):
        largest = np.abs(scaled).max(axis=tuple(axis for axis in index_axes if axis != axes[0]))
        scaled = _in_units(scaled, axes, rank, np.where(largest > 0, largest, 1) ** (1 / len(axes)))
    largest = np.maximum(
        scaled.max(axis=index_axes, keepdims=True), -scaled.min(axis=index_axes, keepdims=True)
    )
    # A diagonal entry near zero makes its neighbours huge in these units, and they must not excuse the
    # rest: an entry is held to its own size or the diagonal's, unless it is lost in the largest's rounding.
    tolerance, rounding = _TOLERANCE[array.itemsize], _ROUNDINGS * np.finfo(array.dtype).eps
    floor = np.broadcast_to(tolerance * np.minimum(largest, 1) + rounding * largest + noise, array.shape)
    rows = max(1, _BLOCK // prod(array.shape[1:]))
    for p, q in pairwise(axes):
        for start in range(0, len(array), rows):
            block = slice(start, start + rows)
            gaps = np.abs(scaled[block] - scaled.swapaxes(p, q)[block])
            if entry := first_true(gaps > tolerance * np.abs(scaled[block]) + floor[block]):
                return _swapped((entry[0] + start, *entry[1:]), p, q)
    return None


def _in_units(array: Array, axes: list[int], rank: int, scales: Array) -> Array:
    scaled = array.astype(np.float64)
    for axis in axes:
        scaled /= scales.reshape(*scales.shape[:-1], *[1] * (rank + axis), -1, *[1] * (-1 - axis))
    return scaled
