"""What a plan costs. Flops are a fact about a node; time and scratch memory belong to the back end."""

from collections.abc import Callable, Iterable
from math import prod
from typing import Protocol

from tensorlap.planning import nodes
from tensorlap.planning.nodes import Node, Read, in_order, is_view, unknown, viewed
from tensorlap.planning.physical import Copy, Loop, Pick


class Costs(Protocol):
    @property
    def item_bytes(self) -> int: ...

    @property
    def is_native(self) -> bool:
        """Whether the back end has Cholesky factors, lookups by table, and stacks of problems."""

    def time(self, node: Node) -> float:
        """An estimate in nanoseconds, by which plans are compared."""

    def scratch(self, node: Node) -> int:
        """The entries of its temporary arrays."""

    def in_a_stack(self) -> "Costs":
        """The costs for each of many problems that run at once."""


def flops(node: Node) -> int:
    match node:
        case nodes.Contract():
            return 0 if is_view(node) else prod(node.extents.values()) * (len(node.operands) - 1 + node.sums)
        case nodes.Sum() | nodes.Magnitude():
            return 2 * len(node.operands) * node.size
        case nodes.Power() | nodes.Map() | nodes.Largest() | nodes.Scatter():
            return node.operands[0].size
        case nodes.Monomials():
            return node.size * (node.degree - 1)
        case nodes.SparseProduct():
            return 2 * node.sources.size * node.size // prod(node.new_shape)
        case nodes.LogDet() if len(node.operands) == 2:
            return node.size * node.operands[0].shape[0]
        case nodes.Invert() if len(node.operands) == 1:
            return 6 * node.size * node.shape[0]
        case _ if isinstance(node, nodes.MatrixNode):
            return node.operands[0].size * node.operands[0].shape[0]
        case Loop():
            return int(over_passes(node, flops))
        case Read() | nodes.Fill() | nodes.Pi() | nodes.Identity() | nodes.Tabulated() | nodes.Ask():
            return 0
        case nodes.Gather() | nodes.SparseMatrix() | Copy() | Pick():
            return 0
    raise unknown(node, "counting flops")


def total(results: Iterable[Node], cost: Callable[[Node], float]) -> float:
    return sum(map(cost, in_order(results)))


def over_passes(loop: Loop, cost: Callable[[Node], float]) -> float:
    each = {width: total(body, cost) for width, body in loop.bodies.items()}
    return sum(each[width] for width in loop.widths)


def released_after(ordered: list[Node], results: Iterable[Node]) -> dict[Node, list[Node]]:
    """For each node, the arrays that nothing needs once it is done. A view keeps its array alive."""
    last_user = {held: node for node in ordered for a in node.operands for held in (a, viewed(a))}
    for result in results:
        last_user.pop(result, None)
        last_user.pop(viewed(result), None)
    released: dict[Node, list[Node]] = {node: [] for node in ordered}
    for operand, node in last_user.items():
        released[node].append(operand)
    return released


def held(node: Node) -> int:
    """The entries of memory that it owns."""
    return 0 if isinstance(node, Read | nodes.Fill | nodes.Tabulated) or is_view(node) else node.size


def peak_entries(results: list[Node], costs: Costs) -> int:
    """The most entries that are held at once, not counting the arguments."""
    ordered = in_order(results)
    released = released_after(ordered, results)
    live = peak = 0
    for node in ordered:
        live += held(node)
        peak = max(
            peak, live + (_loop_scratch(node, costs) if isinstance(node, Loop) else costs.scratch(node))
        )
        live -= sum(map(held, released[node]))
    return peak


def _loop_scratch(loop: Loop, costs: Costs) -> int:
    body = loop.bodies[loop.width]
    strided = [node for node in in_order(body) if isinstance(node, Read) and loop.sliced[node.position] - {0}]
    pieces = sum(prod(shape) for shape, axis in zip(loop.shapes, loop.joined) if axis is not None)
    return peak_entries(body, costs) + pieces + sum(node.size for node in [*body, *strided])
