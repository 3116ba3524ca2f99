"""Arithmetic on single entries, written out as source. Zeros vanish, and equal sums are made once.

When the source runs, an entry is a Python float, or an array that has it for each problem of a stack.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from math import inf, sqrt
from typing import Any, NamedTuple

import numpy as np

from tensorlap.running.script import Kernel, Runner, Script
from tensorlap.running.sources import Array

#: A coefficient further from 1 than this is applied at once, so that no product of them leaves the range.
_MODERATE = 2.0**12


class NotDefinite(Exception):
    """A plan counted on a Cholesky factor that does not exist."""


class Entry(NamedTuple):
    """A multiple of a variable, or with no name a constant."""

    coefficient: float
    name: str = ""


class _Definition(NamedTuple):
    #: Expressions to add up. The first makes a new array, so the others can be added in place.
    terms: tuple[str, ...]
    uses: tuple[str, ...]


ZERO = Entry(0.0)


class Entries:
    def __init__(self, number: Callable[[float], Any]) -> None:
        """`number` makes a constant: it is `float`, or for a stack the type of its entries."""
        self._script = Script()
        self._is_stack = number is not float
        self._number = cache(lambda value: self._script.constant(number(value)))
        self._variables: dict[_Definition, str] = {}
        self._checks: list[str] = []

    def argument(self, place: str) -> Entry:
        return self._variable([f"arguments{place}"], [])

    def call(self, function: Kernel, *operands: Entry) -> Entry:
        names = list(map(self._name, operands))
        return self._variable([f"{self._script.constant(function)}({', '.join(names)})"], names)

    def total(self, terms: Iterable[tuple[float, Sequence[Entry]]]) -> Entry:
        """A sum of products, each with its coefficient."""
        merged: dict[tuple[str, ...], float] = {}
        for coefficient, factors in terms:
            for factor in factors:
                coefficient *= factor.coefficient
            names = tuple(sorted([factor.name for factor in factors if factor.name]))
            merged[names] = merged.get(names, 0.0) + coefficient
        # Products with the same coefficient are added first, and one coefficient is left to the sum's users.
        alike: dict[float, list[tuple[str, ...]]] = {}
        for names in sorted(merged, key=lambda names: (-len(names), names)):
            if merged[names]:
                alike.setdefault(merged[names], []).append(names)
        if not alike:
            return ZERO
        scale = next((each for each in alike if 1 / _MODERATE < abs(each) < _MODERATE), 1.0)
        products = alike.pop(scale, [])
        products += [(self._number(each / scale), self._sum(same)) for each, same in alike.items()]
        return Entry(scale, "" if products == [()] else self._sum(products))

    def root(self, matrix: Sequence[Sequence[Entry]], inverted: bool) -> list[Entry]:
        """By rows: the lower triangle L with L L' the matrix, or the upper one with L L' its inverse."""
        size = len(matrix)
        lower, upper = ([[ZERO] * size for _ in matrix] for _ in range(2))
        for j in range(size):
            pivot, *column = (
                self.total([(1, [matrix[i][j]]), *((-1, [lower[i][k], lower[j][k]]) for k in range(j))])
                for i in range(j, size)
            )
            _, name = lower[j][j] = self.call(np.sqrt if self._is_stack else sqrt, pivot)
            scale = upper[j][j] = self._variable([f"1.0 / {name}"], [name])
            for i, entry in enumerate(column, j + 1):
                lower[i][j] = self.total([(1, [entry, scale])])
            for i in range(j):
                row = self.total((1, [upper[i][k], lower[j][k]]) for k in range(i, j))
                upper[i][j] = self.total([(-1, [row, scale])])
            # A pivot that is not positive spoils each later one that it is joined to.
            if all(lower[i][j] == ZERO for i in range(j + 1, size)):
                require = _require_all_positive if self._is_stack else _require_positive
                self._checks.append(self.call(require, scale).name)
        return [entry for row in (upper if inverted else lower) for entry in row]

    def finished(self, results: Sequence[Entry]) -> "WrittenOut":
        names = list(map(self._name, results))
        order = self._in_order([*self._checks, *names])
        uses = Counter([*names, *(used for definition in order.values() for used in definition.uses)])
        operations = live = most_live = 0
        for name, (terms, operands) in order.items():
            self._script.sum(name, terms)
            operations += 2 * len(terms) - 1
            uses.subtract(operands)
            ended = [each for each in dict.fromkeys(operands) if each in order and not uses[each]]
            most_live, live = max(most_live, live + 2), live + 1 - len(ended)
            if self._is_stack:
                self._script.free(ended)
        return WrittenOut(self._script.finished(names), operations, most_live)

    def _in_order(self, names: Sequence[str]) -> dict[str, _Definition]:
        """What these need, each just before its first use, which keeps the cache warm."""
        definitions = {name: definition for definition, name in self._variables.items()}
        order: dict[str, _Definition] = {}
        stack = [(name, False) for name in reversed(names)]
        while stack:
            name, is_ready = stack.pop()
            if is_ready:
                order[name] = definitions[name]
            elif name in definitions and name not in order:
                stack += [(name, True), *((used, False) for used in reversed(definitions[name].uses))]
        return order

    def _variable(self, terms: Iterable[str], uses: Iterable[str]) -> Entry:
        definition = _Definition(tuple(terms), tuple(uses))
        return Entry(1.0, self._variables.setdefault(definition, f"e{len(self._variables)}"))

    def _name(self, entry: Entry) -> str:
        """With the coefficient applied."""
        if not entry.name:
            return self._number(entry.coefficient)
        return entry.name if entry.coefficient == 1 else self._sum([(self._number(entry[0]), entry.name)])

    def _sum(self, products: Sequence[tuple[str, ...]]) -> str:
        first, *others = (" * ".join(names) or self._number(1.0) for names in products)
        if first.isidentifier():
            if not others:
                return first
            first += f" + {others.pop()}"
        return self._variable([first, *others], [name for names in products for name in names]).name


class WrittenOut(NamedTuple):
    run: Runner
    operations: int
    #: How many entries are held at once.
    most_live: int


def _require_positive(number: float) -> None:
    if not 0 < number < inf:
        raise NotDefinite


def _require_all_positive(array: Array) -> None:
    if not 0 < array.min() <= array.max() < inf:
        raise NotDefinite
