"""The logical plan: what is computed for one problem, as a graph of frozen nodes.

A node says nothing of batches, memory or any array library. `physical.py` has the kinds that do.
"""

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Literal

from tensorlap.algebra.polynomial import Rational
from tensorlap.planning.tables import Pattern, Table

Labels = tuple[int, ...]
Shape = tuple[int, ...]
#: The last three mark with 1 each entry that breaks the requirement.
Elementwise = Literal["exp", "log", "abs", "nonzero", "positive", "nonnegative"]


@dataclass(frozen=True, eq=False)
class Node:
    operands: tuple["Node", ...]
    shape: Shape
    #: For each axis, the first axis that it is symmetric with.
    groups: tuple[int, ...]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def axes(self) -> Labels:
        return tuple(range(len(self.shape)))

    @cached_property
    def size(self) -> int:
        return prod(self.shape)


# ---- Leaves


@dataclass(frozen=True, eq=False)
class Read(Node):
    """One of the arguments that the plan is called with."""

    position: int


@dataclass(frozen=True, eq=False)
class Fill(Node):
    value: Rational


@dataclass(frozen=True, eq=False)
class Size(Fill):
    """The size of a range, which exported source must find for itself."""


@dataclass(frozen=True, eq=False)
class Pi(Node):
    pass


@dataclass(frozen=True, eq=False)
class Identity(Node):
    pass


@dataclass(frozen=True, eq=False)
class Tabulated(Node):
    """Constants, none of them negative."""

    table: Table


# ---- Nodes in index notation


@dataclass(frozen=True, eq=False)
class Indexed(Node):
    #: The labels of each operand's axes. Axis k of the result has label k, and higher labels are summed.
    subscripts: tuple[Labels, ...]

    @cached_property
    def extents(self) -> dict[int, int]:
        """The length of each label."""
        pairs = zip((self.axes, *self.subscripts), (self, *self.operands))
        return {label: length for labels, node in pairs for label, length in zip(labels, node.shape)}

    @property
    def sums(self) -> bool:
        return len(self.extents) > self.rank


@dataclass(frozen=True, eq=False)
class Contract(Indexed):
    """A product of one or two operands."""


@dataclass(frozen=True, eq=False)
class Sum(Indexed):
    coefficients: tuple[Rational, ...]


@dataclass(frozen=True, eq=False)
class Magnitude(Indexed):
    """A sum of the absolute values of scalars."""

    coefficients: tuple[Rational, ...]


@dataclass(frozen=True, eq=False)
class Power(Indexed):
    exponent: Rational


@dataclass(frozen=True, eq=False)
class Map(Indexed):
    function: Elementwise


@dataclass(frozen=True, eq=False)
class Largest(Indexed):
    """The maximum over the labels that the result lacks. Made in slices, it is only an upper bound."""


@dataclass(frozen=True, eq=False)
class Lookup(Indexed):
    """Flattens `count` axes of the first operand, from `axis` on, and puts new axes in their place."""

    axis: int
    count: int

    @property
    def old_shape(self) -> Shape:
        return self.operands[0].shape[self.axis : self.axis + self.count]

    @property
    def new_shape(self) -> Shape:
        return self.shape[self.axis : self.axis + self.count + self.rank - self.operands[0].rank]


@dataclass(frozen=True, eq=False)
class Gather(Lookup):
    """`new[p] = old[sources[p]]`."""

    sources: Table


@dataclass(frozen=True, eq=False)
class Monomials(Lookup):
    """Along the first axis, the product of `degree` entries for each sorted tuple of their indices."""

    degree: int


@dataclass(frozen=True, eq=False)
class Scatter(Lookup):
    """`new[targets[p]] += old[p]`."""

    targets: Table


@dataclass(frozen=True, eq=False)
class SparseProduct(Lookup):
    """`new[targets[p]] += weights[p] old[sources[p]]`. The weights are the second operand."""

    sources: Table
    targets: Table


@dataclass(frozen=True, eq=False)
class SparseMatrix(Node):
    """The dense form of a matrix whose stored entries are the operand. A good plan never makes it."""

    pattern: Pattern


# ---- Matrices: the first two axes of the first operand. Any further axes stack them.


@dataclass(frozen=True, eq=False)
class Root(Node):
    """L, where L L' is the matrix, or its inverse. It fails unless the matrix is positive definite."""

    inverted: bool


@dataclass(frozen=True, eq=False)
class Invert(Node):
    """A second operand, if there is one, is the matrix's inverted `Root`."""


@dataclass(frozen=True, eq=False)
class LogDet(Node):
    """A second operand, if there is one, is the matrix's inverted `Root`."""


@dataclass(frozen=True, eq=False)
class Determinant(Node):
    pass


@dataclass(frozen=True, eq=False)
class Cofactors(Node):
    """The gradient of the determinant, which a singular matrix has too."""


@dataclass(frozen=True, eq=False)
class Sandwich(Node):
    """From a matrix, its inverted `Root`, its inverse S and any G: one with the symmetric part of S G S."""


@dataclass(frozen=True, eq=False)
class Conditioning(Node):
    """The condition number of a covariance on its range, or infinity if it has a negative eigenvalue."""


@dataclass(frozen=True, eq=False)
class Ask(Node):
    """A derivative from a source, with `loops` pairs of axes traced by the second operand."""

    order: int
    loops: int


MatrixNode = Root | Invert | LogDet | Determinant | Cofactors | Sandwich | Conditioning


def unknown(node: Node, where: str) -> TypeError:
    return TypeError(f"{where} has no rule for a {type(node).__name__} node")


def is_view(node: Node) -> bool:
    """Whether it only reorders the axes of its operand, or takes a diagonal."""
    return isinstance(node, Contract) and len(node.operands) == 1 and not node.sums


def viewed(node: Node) -> Node:
    """The node whose entries this one shows."""
    while is_view(node):
        node = node.operands[0]
    return node


def in_order(results: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """The nodes that the results need, apart from the known ones, each after its operands."""
    ordered: dict[Node, None] = {}
    stack = [(node, False) for node in reversed(list(results))]
    while stack:
        node, ready = stack.pop()
        if ready:
            ordered[node] = None
        elif node not in ordered and node not in known:
            stack.append((node, True))
            stack += [(operand, False) for operand in reversed(node.operands)]
    return list(ordered)


def users_of(nodes: Iterable[Node]) -> dict[Node, list[Node]]:
    users: dict[Node, list[Node]] = {node: [] for node in nodes}
    for node in users:
        for operand in node.operands:
            users[operand].append(node)
    return users


def depending_on(positions: Container[int], nodes: Iterable[Node]) -> set[Node]:
    """Those of the nodes, which are in order, that are made from one of these arguments."""
    found: set[Node] = set()
    for node in nodes:
        if node.position in positions if isinstance(node, Read) else not found.isdisjoint(node.operands):
            found.add(node)
    return found


def rewritten(results: list[Node], rule: Callable[[Node, Node], Node]) -> list[Node]:
    """The plan with `rule(old, new)` in place of each node, where `new` has the rewritten operands."""
    done: dict[Node, Node] = {}
    for node in in_order(results):
        operands = tuple([done[operand] for operand in node.operands])
        done[node] = rule(node, node if operands == node.operands else replace(node, operands=operands))
    return [done[result] for result in results]
