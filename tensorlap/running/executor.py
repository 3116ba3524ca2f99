"""Runs nodes. Everything that can be decided from shapes is decided once, before the first call."""

from collections.abc import Callable

from tensorlap.planning.costs import released_after
from tensorlap.planning.nodes import Ask, Node, Read, in_order, users_of, viewed
from tensorlap.planning.physical import Loop, Pick
from tensorlap.running.kernels import Kernels
from tensorlap.running.script import Code, Kernel, Runner, Script
from tensorlap.running.sources import Array

#: Given a node's number, the node and its users: what to do to its value, if anything.
Disturbance = Callable[[int, Node, list[Node]], Kernel | None]


def runner(results: list[Node], kernels: Kernels, disturbance: Disturbance | None = None) -> Runner:
    plan = in_order(results)
    released, users = released_after(plan, results), users_of(plan)
    handed_on = [operand for node in plan if isinstance(node, Ask | Loop) for operand in node.operands]
    script = Script(kernels.permute, set(map(viewed, results + handed_on)))
    for number, node in enumerate(plan):
        match node:
            case Read():
                code = Code(f"arguments[{node.position}]")
            case Pick():
                code = Code(f"{script.view(node.operands[0])}[{node.position}]")
            case Loop():
                code = script.call(_looped(node, kernels, disturbance), node)
            case _:
                code = kernels.code(node, script)
        if disturbance and (disturb := disturbance(number, node, users[node])):
            code = Code(f"{script.constant(disturb)}({code.text})", code.shape)
        script.define(node, code)
        for operand in released[node]:
            script.release(operand)
    return script.finished([script.view(node) for node in results])


def _looped(loop: Loop, kernels: Kernels, disturbance: Disturbance | None) -> Kernel:
    bodies = {width: runner(body, kernels, disturbance) for width, body in loop.bodies.items()}
    whole = slice(None)

    def run(*operands: Array) -> list[Array]:
        gathered: list[list[Array]] = [[] for _ in loop.joined]
        for number, width in enumerate(loop.widths):
            rows = slice(number * loop.width, number * loop.width + width)
            parts = [
                array[tuple(rows if axis in axes else whole for axis in range(max(axes) + 1))]
                if axes
                else array
                for array, axes in zip(operands, loop.sliced)
            ]
            for pieces, axis, piece in zip(gathered, loop.joined, bodies[width](parts)):
                pieces.append(pieces.pop() + piece if axis is None and pieces else piece)
        return [
            pieces[0] if axis is None else kernels.xp.concatenate(pieces, axis)
            for pieces, axis in zip(gathered, loop.joined)
        ]

    return run
