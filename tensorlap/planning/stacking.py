"""Splits a plan into what a batch shares and what varies, and gives what varies an axis over problems.

That axis is last, so that NumPy's inner loops run along it. From here on it is an index like any other.
"""

from dataclasses import replace

from tensorlap.planning import nodes
from tensorlap.planning.layouts import Batch
from tensorlap.planning.nodes import Node, Read, depending_on, in_order, rewritten, unknown, users_of
from tensorlap.planning.physical import Copy, Plan

#: An argument whose last axis is this long is quick to read as it lies, a problem at a time.
_LONG_ROW = 8
#: Smaller matrices do not repay a call to BLAS each.
SHORTEST_SIDE = 4


def split(results: list[Node], batch: Batch) -> Plan:
    plan = in_order(results)
    varies = depending_on(batch.varying, plan)
    operands = [operand for node in plan if node in varies for operand in node.operands]
    constants = {node for node in operands if isinstance(node, nodes.Fill | nodes.Identity | nodes.Tabulated)}
    needed = dict.fromkeys([*results, *(node for node in operands if node not in constants)])
    shared = [node for node in needed if node not in varies]
    varying = [node for node in dict.fromkeys(results) if node in varies]
    places = {node: place for place, node in enumerate(shared + varying)}

    def rule(old: Node, new: Node) -> Node:
        if old in varies or old in constants or old not in places:
            return new
        return Read((), old.shape, old.groups, batch.arguments + places[old])

    return Plan(shared, rewritten(varying, rule), [places[node] for node in results], batch.problems, 0)


def can_stack(plan: Plan, batch: Batch) -> bool:
    varies = depending_on(batch.varying, in_order(plan.varying))
    weights = {node.operands[1] for node in varies if isinstance(node, nodes.SparseProduct)}
    return varies.isdisjoint(weights) and not any(
        isinstance(node, nodes.Ask | nodes.Sandwich) for node in varies
    )


def stacked(plan: Plan, batch: Batch, chunk: int) -> Plan:
    users = users_of(in_order(plan.varying))
    varies = depending_on(batch.varying, users)

    def rule(old: Node, new: Node) -> Node:
        if old not in varies:
            return new
        shape, groups, rank = (*old.shape, chunk), (*old.groups, old.rank), old.rank
        match new:
            case Read():
                read = Read((), (chunk, *old.shape), tuple(range(rank + 1)), new.position)
                view = nodes.Contract((read,), shape, groups, ((rank, *old.axes),))
                is_slow = rank > 0 and old.shape[-1] < _LONG_ROW and not all(map(_reads_in_place, users[old]))
                return Copy((view,), shape, groups) if is_slow else view
            case nodes.Indexed():
                subscripts = tuple(
                    (*(label + (label >= rank) for label in labels), *[rank] * (operand in varies))
                    for labels, operand in zip(new.subscripts, old.operands)
                )
                return replace(new, shape=shape, groups=groups, subscripts=subscripts)
            case _ if isinstance(new, nodes.MatrixNode):
                return replace(new, shape=shape, groups=groups)
        raise unknown(new, "stacking")

    return plan._replace(varying=rewritten(plan.varying, rule), chunk=chunk)


def _reads_in_place(node: Node) -> bool:
    """Whether it picks a few entries, or is a product of two arguments that BLAS can take as they lie."""
    if isinstance(node, nodes.Contract) and all(isinstance(operand, Read) for operand in node.operands):
        return len(node.operands) == 2 and node.sums and node.rank > 1 and min(node.shape) >= SHORTEST_SIDE
    return isinstance(node, nodes.Gather) and node.size < node.operands[0].size
