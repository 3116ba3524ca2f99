"""Evaluates a difference exactly at seeded points: for counterexamples, and to find where a slip hides."""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from itertools import takewhile
from math import prod
from random import Random
from typing import Any, NamedTuple

import numpy as np

from tensorlap import limits
from tensorlap.algebra.heads import PARAMETERS, Input
from tensorlap.errors import TensorlapError
from tensorlap.planning.program import LARGE_PARAMETER, Program
from tensorlap.running.arguments import Interface
from tensorlap.running.compiled import Compiled

_LARGEST_DIMENSION = 5
_MOST_FLOPS = 3_000_000
_MOST_ENTRIES = 20_000
_TRIES = 12
#: Squares keep roots rational, and 0 and 1 do the same for `exp` and `log`.
_SIMPLE = (1, 4, -1, 0, 9, 2, -4, 3)


class Point(NamedTuple):
    dimension: int
    inputs: dict[Input, Any]
    #: The largest entry of the difference there: a Fraction if it is exact.
    gap: Fraction | float


def _array(head: Input, size: Callable[[str], int], draw: Callable[[], int], dominant: int) -> Any:
    shape = tuple(map(size, head.ranges))
    if prod(shape) > _MOST_ENTRIES:
        raise TensorlapError("too large to try")
    array = np.empty(shape, object)
    drawn: dict[tuple[tuple[int, int], ...], Fraction] = {}
    for entry in np.ndindex(shape):
        key = tuple(sorted(zip(head.groups, entry)))
        # A heavy diagonal makes a matrix positive definite, as most conditions want.
        heavy = dominant * shape[0] if head.rank == 2 and entry[0] == entry[1] else 0
        array[entry] = drawn.setdefault(key, Fraction(draw() + heavy))
    return array


def _points(
    program: Program, dimension: int, draws: Sequence[tuple[Callable[[], int], int]]
) -> Iterator[Point]:
    """The difference at each point where the claim has a value."""

    def size(range_: str) -> int:
        return dimension if range_ == PARAMETERS else dimension + 2

    names = {head.name: () for head in program.inputs}
    compiled = Compiled(program, Interface(names, program.ranges), True, limits.DEFAULT_MEMORY)
    for draw, dominant in draws:
        given: dict[str, Any] = {range_: size(range_) for range_ in program.ranges}
        try:
            inputs = {head: _array(head, size, draw, dominant) for head in program.inputs}
            if LARGE_PARAMETER in inputs:
                inputs[LARGE_PARAMETER] = np.array(Fraction(2**12))
            for head, array in inputs.items():
                given[head.name] = (
                    array if head.entry is None else {**given.get(head.name, {}), head.entry: array}
                )
            if not inputs or compiled.explain(**given).flops > _MOST_FLOPS:
                return
            results = compiled(**given)
        except TensorlapError:
            continue
        entries = [
            x for result in (results if isinstance(results, tuple) else [results]) for x in np.ravel(result)
        ]
        exact = [abs(Fraction(x)) for x in entries if not isinstance(x, float) and x]
        yield Point(dimension, inputs, max(exact or [abs(x) for x in entries]))


def widest_gap(program: Program) -> Point | None:
    """A point where the difference is exactly non-zero, or else the one where it looks largest."""
    random = Random(0)
    draws = [(lambda: random.choice(_SIMPLE), 10 * (attempt % 2)) for attempt in range(_TRIES)]
    widest = None
    for dimension in (1, 2, 3) if program.ranges else (1,):
        for point in _points(program, dimension, draws * (1 if program.ranges else 3)):
            if point.gap and not isinstance(point.gap, float):
                return point
            widest = max(widest or point, point, key=lambda tried: tried.gap)
    return widest


def dimensions_where_true(program: Program) -> int:
    """The d up to which the difference is exactly zero at two random points with large entries."""
    random = Random(0)
    draws = [(lambda: random.randint(1, 10**6), 10**6)] * 2
    for dimension in range(1, _LARGEST_DIMENSION + 1) if PARAMETERS in program.ranges else ():
        zeros = takewhile(
            lambda p: p.gap == 0 and not isinstance(p.gap, float), _points(program, dimension, draws)
        )
        if len(list(zeros)) < len(draws):
            return dimension - 1
    return _LARGEST_DIMENSION if PARAMETERS in program.ranges else 0
