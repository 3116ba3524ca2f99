"""A plan written out as a straight-line Python function.

A small problem is sixty NumPy calls of half a microsecond each, so an interpreter between them would
double its time. The source holds only generated names, shapes and numbers, never any of the user's text.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tensorlap.planning.steps import Step
from tensorlap.running.sources import Array

Runner = Callable[[Sequence[Array]], list[Array]]
Shape = tuple[int, ...]
Kernel = Callable[..., Array]

_SMALL = 4096


class Code(NamedTuple):
    """An expression for a step's value, and its shape if axes are left merged. -1 is the batch."""

    text: str
    shape: Shape | None = None


def shape_of(step: Step) -> Shape:
    return (*step.shape, -1) if step.batched else step.shape


class Script:
    def __init__(self, permute: str) -> None:
        """`permute` is the name of the library's method that reorders axes."""
        self._permute = permute
        self._lines: list[str] = []
        self._names: dict[str, Any] = {}
        #: For each step, the variable that holds it in each other shape.
        self._views: dict[Step, dict[Shape, str]] = {}
        self._stored: dict[Step, tuple[str, Shape]] = {}

    def constant(self, value: object) -> str:
        name = f"c{len(self._names)}"
        self._names[name] = value
        return name

    def variable(self, text: str, name: str | None = None) -> str:
        name = name or f"v{len(self._lines)}"
        self._lines.append(f"{name} = {text}")
        return name

    def define(self, step: Step, code: Code) -> None:
        name = code.text if code.text.isidentifier() else self.variable(code.text)
        self._stored[step] = name, shape_of(step) if code.shape is None else code.shape
        self._views[step] = {}

    def release(self, step: Step) -> None:
        if step.operands and (step.size > _SMALL // 16 or step.batched):
            self._lines.append(f"del {', '.join([self._stored[step][0], *self._views[step].values()])}")

    def view(self, step: Step, shape: Shape | None = None) -> str:
        """The step's array in the given shape, or else in its own."""
        name, stored = self._stored[step]
        shape = shape_of(step) if shape is None else shape
        if shape == stored:
            return name
        text = f"{name}.reshape({shape})"
        if step.size > _SMALL or step.batched:
            return text  # Reshaping may copy, and a large copy must not outlive its use.
        if shape not in self._views[step]:
            self._views[step][shape] = self.variable(text)
        return self._views[step][shape]

    def permuted(self, step: Step, order: Sequence[int], shape: Shape) -> str:
        """The step's array with its axes in the given order, and then in the given shape."""
        if list(order) == sorted(order):
            return self.view(step, shape)
        own = shape_of(step)
        text = f"{self.view(step)}.{self._permute}({tuple(order)})"
        return text if shape == tuple(own[axis] for axis in order) else f"{text}.reshape({shape})"

    def call(self, function: Kernel, step: Step) -> Code:
        return Code(
            f"{self.constant(function)}({', '.join(self.view(operand) for operand in step.operands)})"
        )

    def finished(self, results: Sequence[Step]) -> Runner:
        returned = f"return [{', '.join([self.view(step) for step in results])}]"
        source = "\n    ".join(["def run(arguments):", *self._lines, returned])
        exec(compile(source, "<tensorlap plan>", "exec"), self._names)
        return self._names["run"]
