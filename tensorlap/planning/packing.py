"""Works on the distinct entries of symmetric tensors, where that is quicker.

At d = 20 a sixth derivative has 64 million entries, and 177,100 different ones. Its trace against S
weights each of those by how often it occurs, times the average product of S over the pairings of its
indices. Those averages are Gaussian moments, and follow from Isserlis' recursion on the first index.
"""

from collections.abc import Container
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorlap.algebra.multigraphs import pairings
from tensorlap.planning.builder import Builder, Operand, whole
from tensorlap.planning.distinct import count, merged, multisets, occurrences, position_of, unpacking_table
from tensorlap.planning.nodes import (
    Contract,
    Gather,
    Labels,
    Node,
    Read,
    Shape,
    in_order,
    rewritten,
    users_of,
)
from tensorlap.planning.tables import Integers, Table, composed

# ---- Traces of an input


class _Trace(NamedTuple):
    tensor: Node
    metric: Node
    loops: int


def with_traces_packed(builder: Builder, results: list[Node]) -> list[Node]:
    users = users_of(in_order(results))
    traces: dict[Node, _Trace] = {}

    def time(node: Node, *known: Node) -> float:
        return sum(map(builder.costs.time, in_order([node], known)))

    def rule(old: Node, new: Node) -> Node:
        if not _traces_one_pair(old):
            return new
        # The last pair is traced by a product of two matrices, which may stand in either order.
        side = int(not old.rank and old.operands[1] in traces)
        inner, metric = old.operands[side], new.operands[1 - side]
        if isinstance(inner, Read) and inner.rank > 2:
            traces[old] = _Trace(inner, metric, 1)
        elif inner in traces and traces[inner].metric is metric and users[inner] == [old]:
            traces[old] = traces[inner]._replace(loops=traces[inner].loops + 1)
        else:
            return new
        return min(new, _packed_trace(builder, *traces[old]), key=lambda way: time(way, metric))

    return rewritten(results, rule)


def _traces_one_pair(node: Node) -> bool:
    if not isinstance(node, Contract) or len(node.operands) != 2:
        return False
    tensor, metric = node.operands
    is_symmetric = set(tensor.groups) == {0} and metric.groups == (0, 0)
    return is_symmetric and node.rank == tensor.rank - 2 and min(node.subscripts[1]) >= node.rank


def _packed_trace(builder: Builder, tensor: Node, metric: Node, loops: int) -> Node:
    size, rank = tensor.shape[0], tensor.rank - 2 * loops
    moments = whole(builder.gather(metric, Table((count(size, 2),), _partners, (size, 2))))
    for order in range(4, 2 * loops + 1, 2):
        shape: Shape = (order - 1, count(size, order))
        pairs = builder.gather(metric, Table(shape, _partners, (size, order)))
        rests = builder.gather(moments.node, Table(shape, _rests, (size, order)))
        moments = builder.multiply(whole(pairs), whole(rests), [1])
    weights = builder.tabulated(Table(moments.node.shape, _weights, (size, 2 * loops)))
    weighted = Operand(builder.times(whole(moments.node), whole(weights)).node, ("traced",))
    shape = (count(size, rank),) * (rank > 0) + weights.shape
    entries = builder.gather(tensor, Table(shape, _offsets, (size, rank, 2 * loops), "distinct entries"))
    packed = builder.multiply(Operand(entries, ("kept", "traced")[-len(shape) :]), weighted, ["kept"]).node
    return (
        builder.symmetric(builder.gather(packed, unpacking_table(size, rank)), (0,) * rank)
        if rank > 1
        else packed
    )


def _partners(size: int, rank: int) -> Integers:
    """For each partner of the first index, their entry of S."""
    table = multisets(size, rank)
    return table[0] * size + table[1:]


def _rests(size: int, rank: int) -> Integers:
    """For each partner of the first index, the moment of the indices that are left."""
    table = multisets(size, rank)
    return np.array([position_of(np.delete(table, (0, partner), axis=0), size) for partner in range(1, rank)])


def _weights(size: int, rank: int) -> NDArray[np.float64]:
    return occurrences(multisets(size, rank)) / pairings(rank)


def _offsets(size: int, kept: int, traced: int) -> Integers:
    return np.ravel_multi_index(tuple(merged(size, kept, traced)), (size,) * (kept + traced))


# ---- Products in a stack of small problems, where moving an entry costs less than a product


class _Block(NamedTuple):
    """Some labels of a product, in sets that are symmetric. One of each set of equal entries is visited."""

    sets: tuple[Labels, ...]
    sizes: Shape

    @property
    def counts(self) -> list[int]:
        return [count(size, len(labels)) for labels, size in zip(self.sets, self.sizes)]

    def tables(self) -> list[Integers]:
        """For each set, the values of its labels at each entry that is visited."""
        choices = np.indices(self.counts).reshape(len(self.sets), prod(self.counts))
        return [multisets(n, len(labels))[:, at] for labels, n, at in zip(self.sets, self.sizes, choices)]

    def offsets(self, labels: Labels, shape: Shape) -> Integers:
        """What the entries that are visited add to a place in an array with these labels."""
        offsets = np.zeros(prod(self.counts), np.intp)
        for same, table in zip(self.sets, self.tables()):
            for label, values in zip(same, table):
                offsets += values * prod(shape[labels.index(label) + 1 :])
        return offsets

    def occurrences(self) -> NDArray[np.float64]:
        return np.prod([occurrences(table) for table in self.tables()], axis=0)

    def places(self, indices: Integers) -> Integers:
        """For any values of the labels, the visited entry that equals that one."""
        place = np.zeros(indices.shape[1:], np.intp)
        for same, size, entries in zip(self.sets, self.sizes, self.counts):
            place = place * entries + position_of(np.sort(indices[list(same)], axis=0), size)
        return place


def with_products_packed(builder: Builder, results: list[Node], varying: Container[Node]) -> list[Node]:
    known: set[Node] = set()

    def rule(old: Node, new: Node) -> Node:
        if isinstance(new, Gather):
            return (
                _gathered(builder, new.operands[0], new.sources) if new.count == new.operands[0].rank else new
            )
        if (
            not isinstance(new, Contract)
            or len(new.operands) != 2
            or not all(a in varying for a in old.operands)
        ):
            return new
        if min(set(new.subscripts[0]) & set(new.subscripts[1]), default=-1) < new.rank:
            return new
        packed = _packed_product(builder, new)
        known.update(in_order(new.operands, known))
        added = sum(map(builder.costs.time, in_order([packed], known)))
        return packed if added < builder.costs.time(new) else new

    return rewritten(results, rule)


def _packed_product(builder: Builder, node: Contract) -> Node:
    seats = [dict(zip(labels, operand.groups)) for labels, operand in zip(node.subscripts, node.operands)]

    def block(labels: set[int]) -> _Block:
        sets: dict[tuple[int | None, ...], list[int]] = {}
        for label in sorted(labels):
            sets.setdefault(tuple(seat.get(label) for seat in seats), []).append(label)
        return _Block(
            tuple(map(tuple, sets.values())), tuple(node.extents[same[0]] for same in sets.values())
        )

    held = [set(labels) for labels in node.subscripts]
    sides, summed = [block(held[0] - held[1]), block(held[1] - held[0])], block(held[0] & held[1])
    parts = []
    for name, side, labels, operand in zip(("left", "right"), sides, node.subscripts, node.operands):
        shape = (prod(side.counts), prod(summed.counts))
        table = Table(shape, _matrix, (side, summed, labels, operand.shape), "distinct entries")
        parts.append(Operand(_gathered(builder, operand, table), (name, "summed")))
    if any(len(same) > 1 for same in summed.sets):
        weights = builder.tabulated(Table((prod(summed.counts),), _Block.occurrences, (summed,)))
        parts.sort(key=lambda part: part.node.size)
        subscripts = ((0, 1), (1,))
        weighted = builder.shared(Contract((parts[0].node, weights), parts[0].node.shape, (0, 1), subscripts))
        parts[0] = parts[0]._replace(node=weighted)
    product = builder.multiply(parts[0], parts[1], ("left", "right"))
    order = sides if product.indices[0] == "left" else sides[::-1]
    table = Table(node.shape, _unpacking, (*order, node.shape), "all entries, from the distinct ones")
    return replace(builder.gather(product.node, table), groups=node.groups)


def _gathered(builder: Builder, node: Node, table: Table) -> Node:
    """A lookup in a lookup is one lookup, so that a tensor stays packed from one product to the next."""
    while isinstance(node, Contract) and node.subscripts == (node.axes,):
        node = node.operands[0]
    if (
        isinstance(node, Gather)
        and node.count == node.operands[0].rank
        and node.size >= node.operands[0].size
    ):
        return builder.gather(node.operands[0], composed(node.sources, table))
    return builder.gather(node, table)


def _matrix(rows: _Block, columns: _Block, labels: Labels, shape: Shape) -> Integers:
    return rows.offsets(labels, shape)[:, None] + columns.offsets(labels, shape)


def _unpacking(rows: _Block, columns: _Block, shape: Shape) -> Integers:
    entries = np.indices(shape, np.intp)
    return rows.places(entries) * prod(columns.counts) + columns.places(entries)
