"""A formula as planning sees it: expanded results, and the conditions on their inputs."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tensorlap.algebra.conditions import Condition
from tensorlap.algebra.heads import Constant, Input
from tensorlap.algebra.operations import Function, innermost_first
from tensorlap.algebra.polynomial import Polynomial

#: The large parameter, where a plan needs its value.
LARGE_PARAMETER = Input((), (), "n", None, False)


class Output(NamedTuple):
    polynomial: Polynomial
    #: The label and range of each axis.
    axes: dict[str, str]


@dataclass(frozen=True)
class Program:
    outputs: tuple[Output, ...]
    conditions: tuple[Condition, ...] = ()

    @cached_property
    def _polynomials(self) -> list[Polynomial]:
        outer = [*(o.polynomial for o in self.outputs), *(c.subject for c in self.conditions)]
        return outer + [head.argument for head in innermost_first(outer)]

    @cached_property
    def inputs(self) -> tuple[Input, ...]:
        """The arrays that it needs, `n` last."""
        found = {
            head for polynomial in self._polynomials for head in polynomial.heads if isinstance(head, Input)
        }
        uses_n = any(term.power for polynomial in self._polynomials for term, _ in polynomial)
        return (*sorted(found, key=lambda head: (head.name, head.rank)), *[LARGE_PARAMETER] * uses_n)

    @cached_property
    def ranges(self) -> frozenset[str]:
        """The ranges whose sizes it needs."""
        ranges = {range_ for output in self.outputs for range_ in output.axes.values()}
        ranges.update(condition.over for condition in self.conditions if condition.over)
        for head in {head for polynomial in self._polynomials for head in polynomial.heads}:
            ranges.update(head.ranges)
            if isinstance(head, Constant) and head.name != "pi":
                ranges.add(head.name)
            elif isinstance(head, Function) and head.over:
                ranges.add(head.over)
        return frozenset(ranges)
