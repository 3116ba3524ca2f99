"""One term of an expansion, as users hold it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import TYPE_CHECKING

from tensorlap.algebra.expander import Order
from tensorlap.algebra.heads import Input
from tensorlap.algebra.polynomial import Monomial
from tensorlap.printing.notation import Writer
from tensorlap.printing.styles import LATEX, TEXT, Text

if TYPE_CHECKING:
    import networkx


@dataclass(frozen=True)
class Context:
    """What printing needs to know about the file and the expression."""

    axes: Mapping[str, str]
    rows: Mapping[str, str]
    assumptions: Mapping[tuple[str, int], Order]

    def writer(self, style: Text) -> Writer:
        return Writer(style, self.rows, self.axes)

    def order(self, term: Monomial) -> Order:
        """k, for a term that is O(n^-k) under the file's assumptions."""
        return -term.power + sum(
            exponent * self.assumptions.get((head.name, head.rank), 0)
            for diagram, exponent in term.parts
            if self.assumptions
            for head, _ in diagram.factors
            if isinstance(head, Input)
        )


@dataclass(frozen=True)
class Term:
    """`coefficient` times n to the `power` times a product of tensors."""

    coefficient: Fraction
    monomial: Monomial
    _context: Context = field(compare=False)

    @property
    def power(self) -> Fraction:
        return Fraction(self.monomial.power)

    def __str__(self) -> str:
        return self._context.writer(TEXT).terms([(self.monomial, self.coefficient)])[0]

    __repr__ = __str__

    def latex(self) -> str:
        return self._context.writer(LATEX).terms([(self.monomial, self.coefficient)])[0]

    def _repr_latex_(self) -> str:
        return f"$\\displaystyle {self.latex()}$"

    def graph(self) -> "networkx.MultiGraph":
        """The term's diagram. docs/cli.md describes its nodes and edges."""
        from tensorlap.printing.graphs import graph_of

        return graph_of(self.monomial, self.coefficient)
