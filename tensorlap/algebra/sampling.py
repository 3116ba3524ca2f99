"""Evaluates an expanded polynomial at a few small random points, for `witness`. It never proves a claim."""

from functools import reduce
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorlap.algebra.diagram import Diagram, Index
from tensorlap.algebra.heads import PARAMETERS, Constant, Delta, Head, slot_labels
from tensorlap.algebra.operations import FIRST, SECOND, Function, Inverse
from tensorlap.algebra.polynomial import Compound, Polynomial

Floats = NDArray[np.float64]

_DIMENSIONS = (1, 2, 3)
_SAMPLES = 12
_MARGIN = 1e-11
_MOST_ENTRIES = 10**5


class _NoValue(Exception):
    """The point is outside the expression's domain, or too large to try."""


@np.errstate(all="ignore")
def is_regular_at_samples(leading: Polynomial, pair: tuple[str, ...]) -> bool:
    ranges = leading.labels
    if not all(label in ranges for label in pair):
        return False
    axes = {label: ranges[label] for label in (*(label for label in ranges if label not in pair), *pair)}
    defined = False
    for dimension, seed in product(_DIMENSIONS, range(_SAMPLES)):
        try:
            terms = _Point(dimension, seed).terms(leading, axes)
        except _NoValue:
            continue
        if np.isfinite(terms).all():
            defined = True
            value, size = terms.sum(axis=0), np.abs(terms).sum(axis=0)
            if pair:
                value, size = np.linalg.svd(value, compute_uv=False)[..., -1], size.max(axis=(-2, -1))
            if (np.abs(value) <= _MARGIN * size).any():
                return False
    return defined


class _Point:
    """Every third point is positive, so that logs and roots have values somewhere."""

    def __init__(self, dimension: int, seed: int) -> None:
        self._random = np.random.default_rng([dimension, seed])
        self._positive = seed % 3 == 0
        self._sizes = {PARAMETERS: dimension}
        self._heads: dict[Head, Floats] = {}

    def _size(self, range_: str) -> int:
        """Rows outnumber parameters, as they do in data, and no two ranges are equal."""
        return self._sizes.setdefault(range_, self._sizes[PARAMETERS] + len(self._sizes))

    def terms(self, polynomial: Polynomial, axes: dict[str, str]) -> Floats:
        shape = [self._size(range_) for range_ in axes.values()]
        terms = []
        for term, coefficient in sorted(polynomial, key=lambda term: term[0].key):
            parts = sorted(term.parts, key=lambda part: part[0].key)
            factors = [self._diagram(diagram, list(axes)) ** float(exponent) for diagram, exponent in parts]
            terms.append(
                reduce(np.multiply, factors, np.full(shape, float(coefficient) * 1.37 ** float(term.power)))
            )
        return np.array(terms or [np.zeros(shape)])

    def _diagram(self, diagram: Diagram, axes: list[str]) -> Floats:
        indices = dict.fromkeys(index for _, held in diagram.factors for index in held)
        number: dict[Index, int] = {index: k for k, index in enumerate(indices)}
        operands: list[Any] = [
            x for head, held in diagram.factors for x in (self._head(head), [number[i] for i in held])
        ]
        try:
            value = np.einsum(*operands, [number[axis] for axis in axes if axis in number], optimize="greedy")
        except (ValueError, IndexError):
            raise _NoValue from None
        return np.expand_dims(value, [k for k, axis in enumerate(axes) if axis not in number])

    def _head(self, head: Head) -> Floats:
        if head not in self._heads:
            self._heads[head] = self._computed(head) if isinstance(head, Compound) else self._drawn(head)
        return self._heads[head]

    def _drawn(self, head: Head) -> Floats:
        shape = [self._size(range_) for range_ in head.ranges]
        if isinstance(head, Constant):
            return np.array(np.pi if head.name == "pi" else float(self._size(head.name)))
        if isinstance(head, Delta):
            return np.eye(shape[0])
        if np.prod(shape, dtype=float) > _MOST_ENTRIES:
            raise _NoValue
        array = np.array(self._random.uniform(0.2 if self._positive else -2, 2, shape))
        # Each entry takes the value of the one whose indices are sorted within their groups.
        places = np.indices(shape)
        for group in set(head.groups):
            slots = [slot for slot, each in enumerate(head.groups) if each == group]
            places[slots] = np.sort(places[slots], axis=0)
        is_square = head.rank == 2 and shape[0] == shape[1]
        return array[tuple(places)] + (2 * shape[0] * np.eye(shape[0]) if is_square and self._positive else 0)

    def _computed(self, head: Compound) -> Floats:
        axes = dict(zip(slot_labels(head.rank), head.ranges))
        if isinstance(head, Function) and head.over:
            axes |= {FIRST: head.over, SECOND: head.over}
        inside = self.terms(head.argument, axes).sum(axis=0)
        if isinstance(head, Function):
            return (
                np.exp(inside)
                if head.name == "exp"
                else np.log(np.linalg.det(inside) if head.over else inside)
            )
        if isinstance(head, Inverse):
            matrices = np.moveaxis(inside, (0, 1), (-2, -1))
            if not np.isfinite(matrices).all() or np.linalg.cond(matrices).max() > 1e4:
                raise _NoValue
            return np.moveaxis(np.linalg.inv(matrices), (-2, -1), (0, 1))
        return inside
