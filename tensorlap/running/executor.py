"""Runs steps. Everything that can be decided from shapes is decided once, before the first call."""

from tensorlap.planning.slicing import Loop
from tensorlap.planning.steps import Step, in_order, released_after
from tensorlap.running.kernels import Kernels
from tensorlap.running.script import Code, Kernel, Runner, Script
from tensorlap.running.sources import Array


def runner(results: list[Step], kernels: Kernels) -> Runner:
    steps = in_order(results)
    released = released_after(steps, results)
    script = Script(kernels.permute)
    for step in steps:
        script.define(step, _code(step, script, kernels))
        for operand in released[step]:
            script.release(operand)
    return script.finished(results)


def _code(step: Step, script: Script, kernels: Kernels) -> Code:
    match step.operation:
        case "input":
            return Code(f"arguments[{step.detail}]")
        case "pick":
            return Code(f"{script.view(step.operands[0])}[{step.detail}]")
        case "loop":
            return script.call(_loop(step.detail, kernels), step)
    return getattr(kernels, step.operation)(step, script)


def _loop(loop: Loop, kernels: Kernels) -> Kernel:
    bodies = {width: runner(body, kernels) for width, body in loop.bodies.items()}
    whole = slice(None)

    def run(*operands: Array) -> list[Array]:
        gathered: list[list[Array]] = [[] for _ in loop.joined]
        for number, width in enumerate(loop.widths()):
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
