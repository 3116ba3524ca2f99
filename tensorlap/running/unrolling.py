"""Runs a long stack of tiny problems an entry at a time, so that every call to NumPy is on plain vectors.

Views and lookups then cost nothing. Nor do a triangle's zeros, or the equal entries of a symmetric array.
"""

from collections.abc import Container
from functools import partial, reduce
from math import prod
from typing import Any

import numpy as np

from tensorlap.planning import nodes
from tensorlap.planning.costs import peak_entries, total
from tensorlap.planning.distinct import multisets
from tensorlap.planning.nodes import Node, Read, Shape, depending_on, in_order, unknown
from tensorlap.planning.physical import Copy, Plan
from tensorlap.running.entries import Entries, Entry
from tensorlap.running.kernels import Kernels, raising
from tensorlap.running.numpy_costs import time_on_vectors
from tensorlap.running.script import Runner
from tensorlap.running.sources import Array

#: With fewer problems, or more products and entries in each, the source would not repay being written.
_FEWEST_PROBLEMS = 2000
_MOST_WORK = 8000
_LEAVES = Read | nodes.Fill | nodes.Identity | nodes.Tabulated
_ARITHMETIC = nodes.Contract | nodes.Sum | nodes.Magnitude | nodes.Power | nodes.Map | nodes.Largest


def unrolled(plan: Plan, varying: frozenset[int], kernels: Kernels) -> Runner | None:
    """A runner for the plan's varying part, if that is quicker and needs no more memory."""
    order = in_order(plan.varying)
    if plan.chunk < _FEWEST_PROBLEMS or not all(map(_has_rule, order)):
        return None
    unroller = _Unroller(kernels, depending_on(varying, order))
    if sum(prod(unroller.extents(node)) for node in order) > _MOST_WORK:
        return None
    for node in order:
        unroller.add(node)
    run, operations, most_live = unroller.entries.finished(list(map(unroller.assembled, plan.varying)))
    is_quicker = time_on_vectors(operations, plan.chunk) < total(plan.varying, kernels.costs.time)
    return run if is_quicker and most_live * plan.chunk <= peak_entries(plan.varying, kernels.costs) else None


def _has_rule(node: Node) -> bool:
    if isinstance(node, nodes.Root | nodes.Invert | nodes.LogDet):
        return node.operands[0].rank == 3 and (isinstance(node, nodes.Root) or len(node.operands) == 2)
    return isinstance(node, _LEAVES | _ARITHMETIC | nodes.Gather | nodes.Monomials | Copy)


class _Unroller:
    """Each node has an array of its entries' places in one list. The axis over problems has a length of 1."""

    def __init__(self, kernels: Kernels, varies: Container[Node]) -> None:
        self.entries = Entries(kernels.dtype.type)
        self._kernels, self._varies = kernels, varies
        self._list: list[Entry] = []
        self._places: dict[Node, Array] = {}

    def extents(self, node: Node) -> Shape:
        """The lengths of its axes, and then of any labels that it sums."""
        lengths = node.extents if isinstance(node, _ARITHMETIC) else {}
        return (*self._shape(node), *(lengths[label] for label in range(node.rank, len(lengths))))

    def add(self, node: Node) -> None:
        shape = self._shape(node)
        indices = np.indices(shape).reshape(len(shape), prod(shape))
        for group in set(node.groups):
            axes = np.equal(node.groups, group)
            indices[axes] = np.sort(indices[axes], axis=0)
        twins = np.arange(prod(shape)).reshape(shape)[tuple(indices)]
        distinct, repeats = np.unique(twins, return_inverse=True)
        self._places[node] = np.reshape(len(self._list) + repeats, shape)
        self._list += self._made(node, distinct)

    def assembled(self, node: Node) -> Entry:
        assemble = partial(_assembled, node.shape, self._kernels.dtype)
        return self.entries.call(assemble, *self._at(self._places[node]))

    def _shape(self, node: Node) -> Shape:
        if node not in self._varies:
            return node.shape
        return (1, *node.shape[1:]) if isinstance(node, Read) else (*node.shape[:-1], 1)

    def _at(self, places: Array) -> list[Entry]:
        return [self._list[place] for place in np.ravel(places).tolist()]

    def _made(self, node: Node, distinct: Array) -> list[Entry]:
        """Its entries at these places of the flat array."""
        entries, operands = self.entries, [self._places[operand] for operand in node.operands]
        match node:
            case Read() if node in self._varies:
                texts = (", ".join([":", *map(str, index)]) for index in np.ndindex(node.shape[1:]))
                return [entries.argument(f"[{node.position}][{text}].copy()") for text in texts]
            case Read():
                return [entries.argument(f"[{node.position}].flat[{place}]") for place in distinct]
            case nodes.Fill():
                return [Entry(self._kernels.number(node.value))] * len(distinct)
            case nodes.Identity():
                return [Entry(float(each)) for each in np.eye(node.shape[0]).ravel()[distinct]]
            case nodes.Tabulated():
                return [Entry(float(each)) for each in node.table.values.ravel()[distinct]]
            case Copy():
                return self._at(operands[0].take(distinct))
            case nodes.Gather():
                before, after = operands[0].shape[: node.axis], operands[0].shape[node.axis + node.count :]
                flat = operands[0].reshape(*before, -1, *after)
                return self._at(flat.take(node.sources.values, node.axis).take(distinct))
            case nodes.Monomials():
                factors = operands[0].take(multisets(len(operands[0]), node.degree), 0)
                columns = factors.reshape(node.degree, -1)[:, distinct].T
                return [entries.total([(1, self._at(column))]) for column in columns]
            case nodes.Root():
                return entries.root(list(map(self._at, operands[0])), node.inverted)
            case nodes.Invert():
                root = list(map(self._at, operands[1]))
                pairs = zip(*np.divmod(distinct, len(root)))
                return [entries.total((1, factors) for factors in zip(root[i], root[j])) for i, j in pairs]
            case nodes.LogDet():
                diagonal = self._at(operands[1].diagonal())
                return [entries.total((-2, [entries.call(np.log, entry)]) for entry in diagonal)]
            case nodes.Indexed():
                extents, count = self.extents(node), prod(self._shape(node))
                grid = np.indices(extents).reshape(len(extents), count, prod(extents) // count)[:, distinct]
                aligned = [
                    map(self._at, np.broadcast_to(places[tuple(grid[list(labels)])], grid.shape[1:]))
                    for places, labels in zip(operands, node.subscripts)
                ]
                return [self._entry(node, parts) for parts in zip(*aligned)]
        raise unknown(node, "unrolling")

    def _entry(self, node: nodes.Indexed, parts: tuple[list[Entry], ...]) -> Entry:
        """`parts` has, for each operand, the entries that go into this one."""
        entries, kernels = self.entries, self._kernels
        match node:
            case nodes.Contract():
                return entries.total((1, factors) for factors in zip(*parts))
            case nodes.Sum():
                return entries.total(zip(map(kernels.number, node.coefficients), parts))
            case nodes.Magnitude():
                sizes = [
                    [Entry(abs(coefficient), name and entries.call(abs, Entry(1.0, name)).name)]
                    for [(coefficient, name)] in parts
                ]
                return entries.total(zip(map(kernels.number, node.coefficients), sizes))
            case nodes.Power(exponent=2):
                return entries.total([(1, parts[0] * 2)])
            case nodes.Power():
                return entries.call(raising(node.exponent), *parts[0])
            case nodes.Map():
                return entries.call(kernels.elementwise(node.function), *parts[0])
            case nodes.Largest():
                return reduce(partial(entries.call, np.maximum), parts[0])
        raise unknown(node, "unrolling")


def _assembled(shape: Shape, dtype: np.dtype[Any], *entries: Array) -> Array:
    result = np.empty((len(entries), shape[-1]), dtype)
    for row, entry in zip(result, entries):
        row[:] = entry
    return result.reshape(shape)
