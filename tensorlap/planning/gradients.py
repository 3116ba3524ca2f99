"""Reverse-mode differentiation of a logical plan: more nodes of the same kinds.

A plan may read a symmetric array in any order of its axes, so the gradient for one is right only once it
is symmetrised. That is left to the end, as it changes nothing for the inputs behind such an array.
"""

from collections.abc import Container, Mapping, Sequence
from fractions import Fraction
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from tensorlap.algebra.heads import Head
from tensorlap.algebra.polynomial import Rational
from tensorlap.planning import distinct, nodes
from tensorlap.planning.builder import Builder, Index, Operand, whole
from tensorlap.planning.layouts import Argument, Layout
from tensorlap.planning.nodes import Node, Read, Shape, depending_on, in_order, unknown
from tensorlap.planning.tables import Table

#: From this size, it pays to let the back end look for structure in a matrix.
_LARGE_MATRIX = 200
_FEW = 1000

#: Part of the gradient for a node, indexed by that node's axes. It is constant along those that it lacks.
Share = tuple[Rational, Operand]


def gradients(
    builder: Builder, result: Node, wanted: Sequence[Argument], symmetric: Container[int]
) -> list[Node]:
    """The gradient of a scalar for each argument. For those in `symmetric`, only its distinct entries."""
    plan = in_order([result])
    active = depending_on({argument.position for argument in wanted}, plan)
    shares: dict[Node, list[Share]] = {result: [(1, whole(builder.fill(1)))]}
    by_position: dict[int, list[Share]] = {}
    for node in reversed(plan):
        if node not in active or node not in shares:
            continue
        if isinstance(node, Read):
            by_position.setdefault(node.position, []).extend(shares[node])
            continue
        scale, gradient = _added(builder, [_in_group_order(share, node) for share in shares.pop(node)], node)
        # An inverse's root is only a way to compute it.
        count = 1 if isinstance(node, nodes.Invert | nodes.LogDet) else len(node.operands)
        for place, operand in enumerate(node.operands[:count]):
            if operand in active:
                factor, share = _share(builder, node, place, gradient)
                shares.setdefault(operand, []).append((scale * factor, share))
    results = []
    for position, shape, pattern in wanted:
        own = by_position.get(position, [])
        if position in symmetric:
            results.append(_symmetrised(builder, own, shape))
        else:
            results.append(builder.combine(own, dict(enumerate((pattern.count,) if pattern else shape))))
    return results


def packed_in_gradients(layouts: Mapping[Head, Layout]) -> set[int]:
    """The positions of the dense symmetric tensors."""
    tensors = [at for head, at in layouts.items() if head.rank > 2 and len(set(head.groups)) == 1]
    return {at.position for at in tensors if isinstance(at, Argument)}


def _in_group_order(share: Share, node: Node) -> Share:
    """Symmetric axes may trade places, so they are taken in the order in which the share lies."""
    coefficient, (array, axes) = share
    free = {group: [axis for axis in node.axes if node.groups[axis] == group] for group in node.groups}
    group_of: dict[Index, int] = dict(enumerate(node.groups))
    return coefficient, Operand(array, tuple([free[group_of[axis]].pop(0) for axis in axes]))


def _symmetrised(builder: Builder, shares: list[Share], shape: Shape) -> Node:
    size, rank = shape[0], len(shape)
    packed = (distinct.count(size, rank),)
    parts = []
    for coefficient, share in shares:
        full = (
            share.node
            if len(share.indices) == rank
            else builder.combine([(1, share)], dict(enumerate(shape)))
        )
        parts.append((coefficient, whole(_by_distinct_entry(builder, full, size))))
    shares_of_each = whole(builder.tabulated(Table(packed, _reciprocal_occurrences, (size, rank))))
    return builder.times(whole(builder.combine(parts, {0: packed[0]})), shares_of_each).node


def _by_distinct_entry(builder: Builder, node: Node, size: int) -> Node:
    """Adds up the entries whose indices differ only in order, if possible without making them."""
    if node.rank < 2:
        return node
    classes, packed = distinct.unpacking_table(size, node.rank), (distinct.count(size, node.rank),)
    if isinstance(node, nodes.Scatter) and node.count == node.operands[0].rank:
        return builder.scatter(node.operands[0], distinct.classes_of(node.targets, size, node.rank), packed)
    if (
        isinstance(node, nodes.Contract)
        and sorted(sum(node.subscripts, ())) == list(node.axes)
        and node.size > _FEW
    ):
        if len(node.operands) == 1:
            return _by_distinct_entry(builder, node.operands[0], size)
        left, right = (_by_distinct_entry(builder, operand, size) for operand in node.operands)
        ranks = [operand.rank for operand in node.operands]
        product = builder.times(Operand(left, ("l",)[: left.rank]), Operand(right, ("r",)[: right.rank]))
        if not all(ranks):
            return product.node
        first, second = ranks if product.indices[0] == "l" else ranks[::-1]
        return builder.scatter(product.node, distinct.union_table(size, first, second), packed)
    return builder.scatter(node, classes, packed)


def _reciprocal_occurrences(size: int, rank: int) -> NDArray[np.float64]:
    return 1 / distinct.occurrences(distinct.multisets(size, rank))


def _added(builder: Builder, shares: list[Share], node: Node) -> Share:
    """Equal shares are merged, and a lone one keeps its coefficient apart, to spare passes over arrays."""
    merged: dict[Operand, Rational] = {}
    for coefficient, share in shares:
        merged[share] = merged.get(share, 0) + coefficient
    (first, scale), *others = merged.items()
    if not others:
        return scale, first
    scale = scale or 1
    extents: dict[Index, int] = {
        k: n for k, n in enumerate(node.shape) if any(k in s.indices for s in merged)
    }
    total = builder.combine([(Fraction(c) / scale, share) for share, c in merged.items()], extents)
    return scale, Operand(total, tuple(extents))


def _share(builder: Builder, node: Node, place: int, gradient: Operand) -> Share:
    """What the gradient for a node gives the operand at `place`."""
    operand = node.operands[place]

    def in_full() -> Node:
        return builder.combine([(1, gradient)], whole(node).extents)

    match node:
        case nodes.Contract():
            if len(node.operands) == 2:
                other = Operand(node.operands[1 - place], node.subscripts[1 - place])
                is_one = gradient.node is builder.fill(1)
                labels = node.subscripts[place]
                gradient = (
                    builder.reduce(other, labels) if is_one else builder.multiply(gradient, other, labels)
                )
            return 1, _onto_axes(builder, gradient, node.subscripts[place], operand)
        case nodes.Sum():
            labels, scale = node.subscripts[place], node.coefficients[place]
            for axis, length in enumerate(node.shape):
                scale *= 1 if axis in labels or axis in gradient.indices else length
            return scale, _onto_axes(builder, builder.reduce(gradient, labels), labels, operand)
        case nodes.Power():
            return node.exponent, builder.times(gradient, whole(builder.power(operand, node.exponent - 1)))
        case nodes.Map(function="exp"):
            return 1, builder.times(gradient, whole(node))
        case nodes.Map(function="log"):
            return 1, builder.times(gradient, whole(builder.power(operand, -1)))
        case nodes.Gather():
            return 1, whole(builder.scatter(in_full(), node.sources, node.old_shape, node.axis))
        case nodes.Monomials():
            tables = [distinct.factor_table(operand.shape[0], node.degree, k) for k in range(node.degree)]
            factors = [whole(builder.gather(operand, table, 0, 1)) for table in tables]
            parts = []
            for k, table in enumerate(tables):
                product = reduce(builder.times, factors[:k] + factors[k + 1 :], whole(in_full()))
                added = builder.scatter(builder.arranged(product, node.axes), table, node.old_shape)
                parts.append((1, whole(added)))
            return 1, whole(builder.combine(parts, whole(operand).extents))
        case nodes.Scatter():
            return 1, whole(builder.gather(in_full(), node.targets, node.axis, len(node.new_shape)))
        case nodes.SparseMatrix():
            return 1, whole(builder.gather(in_full(), node.pattern.places(0, 1)))
        case nodes.SparseProduct() if place == 0:
            weights, length = node.operands[1], operand.shape[0]
            return 1, whole(builder.sparse_product(in_full(), weights, node.targets, node.sources, length))
        case nodes.SparseProduct():
            at_targets = builder.gather(in_full(), node.targets, 0, 1)
            at_sources = builder.gather(node.operands[0], node.sources, 0, 1)
            return 1, builder.multiply(whole(at_targets), whole(at_sources), [0])
        case nodes.LogDet() | nodes.Determinant():
            stacked = Operand(
                gradient.node, tuple(operand.axes[2:][node.axes.index(k)] for k in gradient.indices)
            )
            if isinstance(node, nodes.Determinant):
                return 1, builder.times(stacked, whole(builder.cofactors(operand)))
            return 1, builder.times(
                stacked, Operand(builder.invert(*node.operands), (1, 0, *operand.axes[2:]))
            )
        case nodes.Invert() if len(node.operands) == 2 and node.shape[0] >= _LARGE_MATRIX:
            return -1, whole(
                builder.shared(nodes.Sandwich((*node.operands, node, in_full()), node.shape, (0, 1)))
            )
        case nodes.Invert():
            stack = node.axes[2:]
            left, middle = Operand(node, ("i", 0, *stack)), Operand(in_full(), ("i", "j", *stack))
            half = builder.multiply(left, middle, (0, "j", *stack))
            return -1, builder.multiply(half, Operand(node, (1, "j", *stack)), node.axes)
        case nodes.Root():
            # A plan depends on L only through L L', so any change of L that gives the right L L' will do.
            if not node.inverted:
                inverse = Operand(builder.invert(node), ("k", 1))
                return Fraction(1, 2), builder.multiply(Operand(in_full(), (0, "k")), inverse, (0, 1))
            inner = builder.multiply(Operand(in_full(), ("i", "k")), Operand(node, (1, "k")), ("i", 1))
            return Fraction(-1, 2), builder.multiply(
                Operand(builder.invert(operand, node), (0, "i")), inner, (0, 1)
            )
    raise unknown(node, "differentiation")


def _onto_axes(builder: Builder, share: Operand, labels: Sequence[int], operand: Node) -> Operand:
    """From a node's labels to its operand's axes. A label on two axes puts the share on a diagonal."""
    result = Operand(share.node, tuple(labels.index(label) for label in share.indices))
    for axis, label in enumerate(labels):
        if labels.index(label) != axis:
            result = builder.times(
                result, Operand(builder.identity(operand.shape[axis]), (labels.index(label), axis))
            )
    return result
