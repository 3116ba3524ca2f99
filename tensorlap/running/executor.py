"""Runs steps. Everything that can be decided from shapes is decided once, before the first call."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Protocol

from tensorlap.planning.slicing import Loop
from tensorlap.planning.steps import Step, in_order, released_after
from tensorlap.running.sources import Array

Kernel = Callable[..., Array]
Runner = Callable[[Sequence[Array]], list[Array]]

_WORTH_FREEING = 256


class Library(Protocol):
    """An array library, at one precision."""

    def kernel(self, step: Step) -> Kernel:
        """The function from a step's operands to its result."""

    def concatenate(self, arrays: Sequence[Array], axis: int) -> Array: ...


def runner(results: list[Step], library: Library) -> Runner:
    steps = in_order(results)
    released = released_after(steps, results)
    register = {step: number for number, step in enumerate(steps)}
    loads = [(register[step], step.detail) for step in steps if step.operation == "input"]
    program = []
    for step in steps:
        if step.operation != "input":
            freed = [register[a] for a in released[step] if a.batched or a.size > _WORTH_FREEING]
            fetch = _getter([register[operand] for operand in step.operands])
            program.append((register[step], _kernel(step, library), fetch, freed))
    fetch_results = _getter([register[step] for step in results])

    def run(arguments: Sequence[Array]) -> list[Array]:
        registers: list[Array] = [None] * len(steps)
        for target, position in loads:
            registers[target] = arguments[position]
        for target, kernel, fetch, freed in program:
            registers[target] = kernel(*fetch(registers))
            for dead in freed:
                registers[dead] = None
        return list(fetch_results(registers))

    return run


def _getter(positions: list[int]) -> Callable[[list[Array]], Sequence[Array]]:
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


def _kernel(step: Step, library: Library) -> Kernel:
    if step.operation == "loop":
        return _loop(step.detail, library)
    return itemgetter(step.detail) if step.operation == "pick" else library.kernel(step)


def _loop(loop: Loop, library: Library) -> Kernel:
    bodies = {width: runner(body, library) for width, body in loop.bodies.items()}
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
            pieces[0] if axis is None else library.concatenate(pieces, axis)
            for pieces, axis in zip(gathered, loop.joined)
        ]

    return run
