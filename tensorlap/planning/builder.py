"""Makes nodes, and never the same one twice.

A product of two arrays is keyed by how their symmetric groups of axes meet, not by index names or by
operand order. So equal sub-diagrams are one node, across all terms and all outputs.
"""

from collections.abc import Collection, Hashable, Mapping, Sequence
from math import inf
from typing import NamedTuple

from tensorlap.algebra.heads import groups_of, in_slots
from tensorlap.algebra.polynomial import Rational
from tensorlap.planning import distinct, nodes
from tensorlap.planning.costs import Costs
from tensorlap.planning.nodes import Contract, Elementwise, Labels, Node, Shape, in_order
from tensorlap.planning.tables import Table

_ABSENT = -1
_SMALL_SUM = 4096

#: A diagram's own indices are numbers and labels. Those that planning adds are `Added`, so none can clash.
Index = Hashable


class Added(NamedTuple):
    purpose: str
    which: Hashable


class Operand(NamedTuple):
    """A node with an index on each axis."""

    node: Node
    indices: tuple[Index, ...]

    @property
    def extents(self) -> dict[Index, int]:
        return dict(zip(self.indices, self.node.shape))

    def seat(self, index: Index) -> list[int]:
        """The groups of the axes that hold an index. Indices with equal seats are interchangeable."""
        return sorted(group for group, held in zip(self.node.groups, self.indices) if held == index)


def whole(node: Node) -> Operand:
    """The node, with each axis indexed by its own number."""
    return Operand(node, node.axes)


class _Role(NamedTuple):
    """What an index does in a product of two arrays. Roles sort into the order of the node's labels."""

    summed: bool
    right_only: bool
    left_only: bool
    left_group: int
    right_group: int


class Builder:
    """`room` is the number of entries that memory can hold."""

    def __init__(self, costs: Costs, room: int, has_sparse_plans: bool) -> None:
        self.costs = costs
        self.room = room
        self.has_sparse_plans = has_sparse_plans
        self._nodes: dict[object, Node] = {}
        self._products: dict[Hashable, tuple[Node, list[int]]] = {}
        self._age: dict[Node, int] = {}
        self._times: dict[Node, float] = {}
        #: For a node that has turned out to be more symmetric than it says, the view that says so.
        self._symmetric: dict[Node, Node] = {}
        #: The nodes that the plan will run. Others were made only to compare their cost.
        self.committed: set[Node] = set()

    def shared(self, fresh: Node) -> Node:
        """The one node that equals a newly made one."""
        node = self._nodes.setdefault((type(fresh), *vars(fresh).values()), fresh)
        return self._symmetric.get(node, node)

    def commit(self, node: Node) -> None:
        self.committed.update(in_order([node], self.committed))

    def added_time(self, node: Node) -> float:
        return sum(map(self._time, in_order([node], self.committed)))

    def cheapest(self, *ways: Operand | None) -> Operand:
        return min((way for way in ways if way), key=lambda way: self.added_time(way.node))

    def _time(self, node: Node) -> float:
        if node not in self._times:
            is_unsliced = isinstance(node, nodes.SparseMatrix | nodes.Scatter)
            self._times[node] = inf if is_unsliced and node.size > self.room // 2 else self.costs.time(node)
        return self._times[node]

    # ---- Nodes that keep their operand's axes

    def fill(self, value: Rational, shape: Shape = ()) -> Node:
        return self.shared(nodes.Fill((), shape, _distinct(shape), value))

    def identity(self, size: int) -> Node:
        return self.shared(nodes.Identity((), (size, size), (0, 0)))

    def tabulated(self, table: Table) -> Node:
        return self.shared(nodes.Tabulated((), table.shape, _distinct(table.shape), table))

    def map(self, node: Node, function: Elementwise) -> Node:
        return self.shared(nodes.Map((node,), node.shape, node.groups, (node.axes,), function))

    def power(self, node: Node, exponent: Rational) -> Node:
        if exponent == 1:
            return node
        return self.shared(nodes.Power((node,), node.shape, node.groups, (node.axes,), exponent))

    def symmetric(self, node: Node, groups: tuple[int, ...]) -> Node:
        """The same array, known to have these groups."""
        if len(set(groups)) >= len(set(node.groups)):
            return node
        self._symmetric[node] = self.shared(Contract((node,), node.shape, groups, (node.axes,)))
        return self._symmetric[node]

    def root(self, matrix: Node, inverted: bool) -> Node:
        return self.shared(nodes.Root((matrix,), matrix.shape, matrix.axes, inverted))

    def invert(self, matrix: Node, *root: Node) -> Node:
        groups = (0, 0) if matrix.groups[:2] == (0, 0) else (0, 1)
        return self.shared(nodes.Invert((matrix, *root), matrix.shape, groups + matrix.axes[2:]))

    def cofactors(self, matrix: Node) -> Node:
        return self.shared(nodes.Cofactors((matrix,), matrix.shape, matrix.axes))

    # ---- Lookups, in place of `count` axes from `axis` on

    def gather(self, node: Node, sources: Table, axis: int = 0, count: int | None = None) -> Node:
        count = node.rank - axis if count is None else count
        shape, labels = _looked_up(node, axis, count, sources.shape)
        return self.shared(nodes.Gather((node,), shape, _distinct(shape), (labels,), axis, count, sources))

    def monomials(self, node: Node, degree: int) -> Node:
        if degree == 1:
            return node
        shape, labels = _looked_up(node, 0, 1, (distinct.count(node.shape[0], degree),))
        return self.shared(nodes.Monomials((node,), shape, _distinct(shape), (labels,), 0, 1, degree))

    def scatter(self, node: Node, targets: Table, into: Shape, axis: int = 0) -> Node:
        count = len(targets.shape)
        shape, labels = _looked_up(node, axis, count, into)
        return self.shared(nodes.Scatter((node,), shape, _distinct(shape), (labels,), axis, count, targets))

    def sparse_product(self, node: Node, weights: Node, sources: Table, targets: Table, length: int) -> Node:
        """Acts on the first axis."""
        shape, labels = _looked_up(node, 0, 1, (length,))
        subscripts = (labels, (len(shape) + 1,))
        return self.shared(
            nodes.SparseProduct((node, weights), shape, _distinct(shape), subscripts, 0, 1, sources, targets)
        )

    # ---- Sums and products

    def arranged(self, operand: Operand, order: Sequence[Index]) -> Node:
        """The array whose axes are these indices: its diagonals are taken, and other indices summed."""
        node, indices = operand
        label = {index: k for k, index in enumerate(dict.fromkeys((*order, *indices)))}
        labels = _sorted_in_groups(node, [label[index] for index in indices])
        if labels == node.axes and len(order) == node.rank:
            return node
        groups = groups_of([operand.seat(index) for index in order])
        shape = tuple([node.shape[indices.index(index)] for index in order])
        return self.shared(Contract((node,), shape, groups, (labels,)))

    def reduce(self, operand: Operand, keep: Collection[Index]) -> Operand:
        """Takes diagonals, and sums the indices that are not kept."""
        kept = tuple(dict.fromkeys(index for index in operand.indices if index in keep))
        return operand if kept == operand.indices else Operand(self.arranged(operand, kept), kept)

    def combine(self, terms: Sequence[tuple[Rational, Operand]], extents: Mapping[Index, int]) -> Node:
        """A sum with coefficients, whose axes are the indices of `extents`. A term may lack some."""
        label = {index: k for k, index in enumerate(extents)}
        shape = tuple(extents.values())
        if not terms or label.keys() != {index for _, term in terms for index in term.indices}:
            terms = [*terms, (1, Operand(self.fill(0, shape), tuple(extents)))]
        if len(terms) == 1 and terms[0][0] == 1:
            return self.arranged(terms[0][1], tuple(extents))
        # Large terms are added one at a time, so that each can be freed.
        if len(terms) > 2 and max(term.node.size for _, term in terms) > _SMALL_SUM:
            running = terms[0]
            for term in terms[1:]:
                present = {i: n for i, n in extents.items() if i in (*running[1].indices, *term[1].indices)}
                running = (1, Operand(self.combine([running, term], present), tuple(present)))
            return running[1].node
        subscripts = tuple([_sorted_in_groups(t.node, [label[i] for i in t.indices]) for _, t in terms])
        groups = groups_of([[term.seat(index) for _, term in terms] for index in extents])
        operands, coefficients = tuple([term.node for _, term in terms]), tuple([c for c, _ in terms])
        return self.shared(nodes.Sum(operands, shape, groups, subscripts, coefficients))

    def multiply(self, left: Operand, right: Operand, keep: Collection[Index]) -> Operand:
        """The product, summed over the indices that are not kept."""
        indices = left.indices + right.indices
        key = (left.node, right.node, tuple([(indices.index(index), index in keep) for index in indices]))
        if key not in self._products:
            node, kept = self._product(left, right, keep)
            self._products[key] = node, [indices.index(index) for index in kept]
        node, places = self._products[key]
        return Operand(self._symmetric.get(node, node), tuple([indices[place] for place in places]))

    def times(self, left: Operand, right: Operand) -> Operand:
        """The product, with nothing summed."""
        return self.multiply(left, right, left.indices + right.indices)

    def _precedence(self, operand: Operand, keep: Collection[Index]) -> tuple[int, int, int]:
        """Which operand's axes come first in a product: rows lead."""
        node = operand.node
        longest = max((n for index, n in zip(operand.indices, node.shape) if index in keep), default=0)
        return -longest, -node.size, self._age.setdefault(node, len(self._age))

    def _product(self, left: Operand, right: Operand, keep: Collection[Index]) -> Operand:
        left = self.reduce(left, {*keep, *right.indices})
        right = self.reduce(right, {*keep, *left.indices})
        if left.node is right.node:
            roles = min(_roles(left, right, keep), _roles(right, left, keep), key=lambda r: list(r.values()))
        else:
            left, right = sorted((left, right), key=lambda operand: self._precedence(operand, keep))
            roles = _roles(left, right, keep)
        order = list(roles.values())
        kept = tuple(index for index, role in roles.items() if not role.summed)
        extents = left.extents | right.extents
        mirrored = left.node is right.node and _is_gram(order)
        groups = groups_of(
            [None if mirrored and r.left_only != r.right_only else r for r in order[: len(kept)]]
        )
        subscripts = (
            _laid_out(left.node, [role.left_group for role in order], len(kept)),
            _laid_out(right.node, [role.right_group for role in order], len(kept)),
        )
        shape = tuple([extents[index] for index in kept])
        return Operand(self.shared(Contract((left.node, right.node), shape, groups, subscripts)), kept)


def _distinct(shape: Shape) -> tuple[int, ...]:
    return tuple(range(len(shape)))


def _looked_up(node: Node, axis: int, count: int, new: Shape) -> tuple[Shape, Labels]:
    """The shape of a lookup, and its operand's labels."""
    shape = node.shape[:axis] + new + node.shape[axis + count :]
    return shape, (*range(axis), *range(len(shape), len(shape) + count), *range(axis + len(new), len(shape)))


def _roles(left: Operand, right: Operand, keep: Collection[Index]) -> dict[Index, _Role]:
    on_left = dict(zip(left.indices, left.node.groups))
    on_right = dict(zip(right.indices, right.node.groups))
    roles = {
        i: _Role(
            i not in keep,
            i not in on_left,
            i not in on_right,
            on_left.get(i, _ABSENT),
            on_right.get(i, _ABSENT),
        )
        for i in {**on_left, **on_right}
    }
    return dict(sorted(roles.items(), key=lambda item: item[1]))


def _is_gram(roles: Sequence[_Role]) -> bool:
    """Whether an array times itself is like `X_ai X_bi`, and so symmetric in its two outer indices."""
    shared = [role for role in roles if not (role.left_only or role.right_only)]
    return len(roles) == len(shared) + 2 and all(role.left_group == role.right_group for role in shared)


def _sorted_in_groups(node: Node, labels: Sequence[int]) -> Labels:
    return in_slots(node.groups, sorted(zip(node.groups, labels)))


def _laid_out(node: Node, groups: Sequence[int], rank: int) -> Labels:
    """Uses symmetry to put the summed labels last, or else first, so that no copy is needed."""
    labels = [label for label, group in enumerate(groups) if group != _ABSENT]
    summed_first = sorted(labels, key=lambda label: label < rank)
    for order in (labels, summed_first):
        if [groups[label] for label in order] == list(node.groups):
            return tuple(order)
    return in_slots(node.groups, [(groups[label], label) for label in labels])
